"""Parameter sweeps: every group size and pause duration raises one alert of the expected kind, in time."""

import numpy as np
import pytest

from tests.support.inputs import (
    analyze_paths,
    get_alert_kinds,
    interpolate_path,
    make_crossing_path,
    make_walking_paths,
)

pytestmark = pytest.mark.long

BACKGROUND_PATHS = {
    "empty": [],
    "sparse": make_walking_paths(25, rate_hz=5),
    "dense": make_walking_paths(250, interval_s=0.4, rate_hz=2),
}


@pytest.mark.parametrize("background", BACKGROUND_PATHS)
@pytest.mark.parametrize("sprinter_count", range(1, 13))
def test_any_number_of_sprinters_is_one_alert(tmp_path, sprinter_count, background):
    rng = np.random.default_rng(sprinter_count)
    spread_s = rng.choice([0, 0.5, 1])
    sprinters = [
        make_crossing_path(60 + rng.uniform(0, spread_s), rng.uniform(4.5, 5), 0.35 * index, rate_hz=5)
        for index in range(sprinter_count)
    ]
    (alert,) = [
        alert for alert in analyze_paths(tmp_path, [*sprinters, *BACKGROUND_PATHS[background]]) if alert.raised_s > 30
    ]
    assert alert.kind == ("running" if sprinter_count < 5 else "stampede")
    assert alert.raised_s <= 65


@pytest.mark.parametrize("shape", ["square", "oscillating", "straight"])
@pytest.mark.parametrize("pause_s", [0, 2, 5, 8, 10, 15, 20, 25, 27, 29, 31, 40, 60])
def test_periodic_pauses_raise_one_dwell_alert(tmp_path, pause_s, shape):
    positions = {"square": [(5, 1), (8, 1), (8, 4), (5, 4)], "oscillating": [(5, 1), (8, 1)]}.get(shape)
    waypoints = [(16, 0, 1)]
    period_s = pause_s + 2.5
    for segment_index in range(int(200 // period_s)):
        position = positions[segment_index % len(positions)] if positions else (5 + 3 * segment_index, 1)
        waypoints += [
            (20 + segment_index * period_s, *position),
            (20.001 + segment_index * period_s + pause_s, *position),
        ]
    alerts = analyze_paths(tmp_path, [interpolate_path(*waypoints, rate_hz=5), *make_walking_paths(50, rate_hz=2)])
    if shape == "straight" and pause_s <= 5:  # This is slow transit, not loitering.
        assert alerts == []
        return
    (alert,) = alerts
    if pause_s < 28:
        expected_kinds = ["loitering"]
    elif pause_s > 30:
        expected_kinds = ["standing"]
    else:
        expected_kinds = ["standing", "loitering"]
    assert alert.kind in expected_kinds
    assert alert.raised_s <= 20 + (35 if pause_s > 30 else max(70, 3 * period_s + 5))


def test_running_exemption_does_not_suppress_wrong_way(tmp_path):
    paths = [make_crossing_path(200, 4, reverse=True), *make_walking_paths(80, one_way=True)]
    assert get_alert_kinds(analyze_paths(tmp_path, paths, "floors.exempt = ['running']")) == ["wrong_way"]


def test_scattered_fast_people_in_a_large_crowd_raise_no_stampede(tmp_path):
    fast_paths = [make_crossing_path(60, 2.8, 30.0 * index, rate_hz=2) for index in range(6)]
    assert "stampede" not in get_alert_kinds(analyze_paths(tmp_path, [*fast_paths, *BACKGROUND_PATHS["dense"]]))
