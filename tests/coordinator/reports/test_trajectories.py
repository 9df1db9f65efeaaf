"""Exported trajectories survive a round trip through PedPy and through `analyze`."""

from dataclasses import replace

import numpy as np
import pedpy
import pytest

import crowdwatch
from coordinator.records.export import format_iso_time
from tests.support.inputs import make_crossing_path, make_standing_path, run_crowdwatch
from tests.support.simulation import START_TIME_S, SiteSimulation, generate_observations

FIRST_EPOCH_PATHS = [make_crossing_path(2, 1.3, y=1), make_standing_path(20, 45)]
LATER_EPOCH_PATHS = [make_crossing_path(3, 1.3, y=3, reverse=True)]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A site whose camera has three epochs, each with track ids from 1. The last epoch has no calibration."""
    site = SiteSimulation(tmp_path_factory.mktemp("site"))
    site.replay_observations(generate_observations(FIRST_EPOCH_PATHS, 80))
    site.restart_camera(2)
    site.replay_observations(generate_observations(LATER_EPOCH_PATHS, 30, start_s=START_TIME_S + 80))
    site.restart_camera(3)
    observations = generate_observations(LATER_EPOCH_PATHS, 30, start_s=START_TIME_S + 110)
    site.replay_observations(replace(observation, calibration=None) for observation in observations)
    return site


@pytest.fixture(scope="module")
def exported_file(site):
    result = run_crowdwatch(
        "export", site.site_directory / "site.toml", "--since", format_iso_time(START_TIME_S), cwd=site.site_directory
    )
    assert result.stdout.splitlines() == [
        "gate: 3 people in trajectories/gate.txt",
        "gate: 1 left out, because it had no scale then",
    ]
    return site.site_directory / "trajectories" / "gate.txt"


@pytest.mark.slow
def test_pedpy_reads_every_track_with_a_unique_id(exported_file):
    pedpy_trajectories = pedpy.load_trajectory(trajectory_file=exported_file)
    expected_paths = [*FIRST_EPOCH_PATHS, LATER_EPOCH_PATHS[0] + (80, 0, 0)]
    for (_, person), path in zip(pedpy_trajectories.data.groupby("id"), expected_paths, strict=True):
        assert np.c_[person.frame / pedpy_trajectories.frame_rate, person.x, person.y] == pytest.approx(path, abs=0.06)


def test_analysis_of_the_export_reproduces_the_live_alert(site, exported_file):
    (replayed_alert,) = crowdwatch.analyze([exported_file], site.site_directory / "out", use_ray=False).alerts
    (live_alert,) = site.list_stored_alerts()
    assert replayed_alert.kind == live_alert.kind == "standing"
    assert replayed_alert.raised_s == pytest.approx(live_alert.raised_s - START_TIME_S, abs=1.5)


@pytest.mark.slow
def test_trajectories_are_clipped_to_the_period(site, tmp_path):
    run_crowdwatch(
        "export",
        site.site_directory / "site.toml",
        "--since",
        format_iso_time(START_TIME_S + 30),
        "--until",
        format_iso_time(START_TIME_S + 40),
        "--out",
        tmp_path,
    )
    assert np.loadtxt(tmp_path / "gate.txt").tolist() == [[1, frame, 10, 2, 0] for frame in range(100)]
