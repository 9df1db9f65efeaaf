"""The rules on a video camera's batches: `stampede` from regions alone, and what runs without a scale."""

from dataclasses import replace

import msgspec
import pytest

from common.config.site import Site
from common.protocol.messages import Region
from coordinator.models.phases import PhaseSchedule
from coordinator.models.view_model import ModelRegistry
from coordinator.pipeline import SitePipeline
from edge.batcher import Batcher
from tests.support.evaluation.alerts import collect_alerts
from tests.support.inputs import make_standing_path
from tests.support.simulation import GROUND_CALIBRATION, VIEW, SiteSimulation, generate_observations

LEARNED_CALIBRATION = msgspec.structs.replace(GROUND_CALIBRATION, source="learned")


def list_alert_kinds(observations, site=None):
    site = site or Site()
    pipeline = SitePipeline(site, PhaseSchedule(site), ModelRegistry())
    return [alert.kind for alert in collect_alerts(pipeline, map(Batcher("gate", None).build_batch, observations))]


def make_regions(speed_mps, *, occupied_percent=30, region_count=12, person_count=12):
    speed_dmps = round(10 * speed_mps)
    person_count_tenths = 10 * person_count // region_count
    return [Region(36 + index, occupied_percent, person_count_tenths, 100, speed_dmps) for index in range(region_count)]


def evaluate_regions(regions_by_second, **fields):
    observations = generate_observations([], len(regions_by_second))
    return list_alert_kinds(
        replace(observation, regions=regions, **fields)
        for observation, regions in zip(observations, regions_by_second, strict=True)
    )


@pytest.mark.parametrize("calibration", [GROUND_CALIBRATION, LEARNED_CALIBRATION], ids=["measured", "learned"])
class TestStampede:
    def test_crowd_that_runs_from_the_first_batch_is_a_stampede(self, calibration):
        assert evaluate_regions([make_regions(3)] * 3, calibration=calibration) == ["stampede"]

    def test_one_fast_batch_is_no_stampede(self, calibration):
        walking = [make_regions(1.2)] * 10
        assert evaluate_regions([*walking, make_regions(6), *walking], calibration=calibration) == []

    def test_release_of_a_jam_is_no_stampede(self, calibration):
        jam = [make_regions(0.2, occupied_percent=90, person_count=40)] * 300
        assert evaluate_regions([*jam, *[make_regions(1.9)] * 10], calibration=calibration) == ["congestion"]

    def test_compact_fast_object_is_no_stampede(self, calibration):
        assert evaluate_regions([make_regions(4, region_count=3)] * 5, calibration=calibration) == []

    def test_low_frame_rate_raises_no_stampede(self, calibration):
        view = msgspec.structs.replace(VIEW, fps=2)
        assert evaluate_regions([make_regions(3)] * 5, calibration=calibration, view=view) == []


def test_threshold_follows_the_walking_speed_under_a_learned_scale():
    def evaluate_speedup(walking_mps, later_mps):
        regions_by_second = [make_regions(walking_mps)] * 20 + [make_regions(later_mps)] * 3
        return evaluate_regions(regions_by_second, calibration=LEARNED_CALIBRATION)

    assert evaluate_speedup(0.8, 2.0) == ["stampede"]
    assert evaluate_speedup(2.0, 2.8) == []
    assert evaluate_speedup(0.4, 1.4) == []


def test_only_intrusion_is_raised_without_a_scale():
    zones = {"tunnel": {"polygon": [(0, 0), (150, 0), (150, 360), (0, 360)], "closed": True}}
    site = Site.model_validate({"defaults": {"zones": zones}})
    observations = list(generate_observations([make_standing_path(10, 50)], 60))
    assert list_alert_kinds(observations, site) == ["intrusion", "standing"]
    unscaled_observations = [replace(observation, calibration=None) for observation in observations]
    assert list_alert_kinds(unscaled_observations, site) == ["intrusion"]


def test_camera_without_a_scale_is_not_watching(tmp_path):
    simulation = SiteSimulation(tmp_path)
    states = []
    for observation, calibration in zip(generate_observations([], 2), (None, GROUND_CALIBRATION), strict=True):
        simulation.advance_one_second(replace(observation, calibration=calibration))
        states.append(simulation.service.get_status(simulation.now).cameras[0].state)
    assert states == ["starting", "watching"]
