"""Each alert kind from trajectories: one event raises one alert, and behaviour below the thresholds raises none."""

import re

import numpy as np
import pytest

import crowdwatch
from tests.support.inputs import (
    analyze_paths,
    get_alert_kinds,
    interpolate_path,
    make_congestion_paths,
    make_crossing_path,
    make_pacing_path,
    make_standing_path,
    make_surge_paths,
    make_walking_paths,
    write_paths_csv,
)

# For each kind: a path factory, the expected ranges of `raised_s` and `end_s`, and a pattern for the reason.
EVENTS = {
    "standing": (
        lambda rate_hz: [make_standing_path(200, 90, rate_hz=rate_hz)],
        (228, 232),
        (290, 294),
        "stood still.*none spent time",
    ),
    "loitering": (
        lambda rate_hz: [make_pacing_path(200, 90, rate_hz=rate_hz)],
        (251, 258),
        (295, 298),
        "coming back.*none spent time",
    ),
    "running": (
        lambda rate_hz: [make_crossing_path(200, 4, rate_hz=rate_hz)],
        (202, 204),
        (204, 206),
        "4.0 m/s.*around move at 1.[234]",
    ),
    "wrong_way": (
        lambda rate_hz: [make_crossing_path(200, 1.3, reverse=True, rate_hz=rate_hz)],
        (203, 207),
        (214, 216),
        "against.*100%",
    ),
    "surge": (
        lambda rate_hz: make_surge_paths(200, rate_hz=rate_hz),
        (204, 210),
        (215, 226),
        "rose from [34] to.*usual",
    ),
    "congestion": (
        lambda rate_hz: make_congestion_paths(200, 90, rate_hz),
        (204, 210),
        (289, 294),
        "12 people.*square metre.*Walking is",
    ),
    "stampede": (
        lambda rate_hz: make_surge_paths(200, 10, 4, 2, rate_hz),
        (202, 205),
        (204, 208),
        "running together.*Walking is",
    ),
}


def make_event_paths(kind, rate_hz=10):
    return [*EVENTS[kind][0](rate_hz), *make_walking_paths(80, one_way=kind == "wrong_way", rate_hz=rate_hz)]


@pytest.mark.parametrize("rate_hz", [25, 10, 5, 2, 1])
@pytest.mark.parametrize("kind", EVENTS)
@pytest.mark.slow
def test_event_opens_and_closes_one_alert_at_any_sample_rate(tmp_path, kind, rate_hz):
    _, raised_range_s, end_range_s, reason_pattern = EVENTS[kind]
    alerts = analyze_paths(tmp_path, make_event_paths(kind, rate_hz))
    assert get_alert_kinds(alerts) == [kind]
    assert raised_range_s[0] <= alerts[0].raised_s <= raised_range_s[1]
    assert end_range_s[0] <= alerts[0].end_s <= end_range_s[1]
    assert re.search(reason_pattern, alerts[0].reason)
    assert re.search(r"\d s,? at hall", alerts[0].reason)


@pytest.mark.parametrize("degrees", [45, 110])
@pytest.mark.parametrize("kind", EVENTS)
@pytest.mark.slow
def test_alert_is_invariant_to_reflection_rotation_translation_and_noise(tmp_path, kind, degrees):
    rng = np.random.default_rng(0)
    paths = make_event_paths(kind, 5)
    for path in paths:
        positions = (path[:, 1] - 1j * path[:, 2]) * np.exp(1j * np.radians(degrees)) - 500 + 70j
        path[:, 1:] = rng.normal(np.column_stack([positions.real, positions.imag]), 0.05)
    assert get_alert_kinds(analyze_paths(tmp_path, paths)) == [kind]


@pytest.mark.parametrize("kind", EVENTS)
@pytest.mark.slow
def test_file_truncated_after_an_alert_raises_the_same_alert(tmp_path, kind):
    paths = make_event_paths(kind, 5)
    (full_alert,) = analyze_paths(tmp_path, paths)
    (truncated_alert,) = analyze_paths(tmp_path, [path[path[:, 0] <= full_alert.raised_s + 0.01] for path in paths])
    assert (
        truncated_alert.kind,
        truncated_alert.raised_s,
        truncated_alert.x,
        truncated_alert.y,
        truncated_alert.end_s,
    ) == (kind, full_alert.raised_s, full_alert.x, full_alert.y, None)
    assert truncated_alert.reason == full_alert.reason or full_alert.figures  # A crowd's reason stays current.


def test_behaviour_below_thresholds_raises_no_alert(tmp_path):
    round_trip = interpolate_path((300, 0, 1), (312, 15, 1), (324, 0, 1))
    subthreshold_paths = [
        make_standing_path(30, 25),
        make_pacing_path(80, 35),
        make_crossing_path(150, 2.3),
        make_crossing_path(170, 0.25),
        round_trip,
    ]
    assert (
        analyze_paths(tmp_path, [*subthreshold_paths, *make_surge_paths(350, count=11), *make_walking_paths(100)]) == []
    )


def test_a_group_that_runs_through_a_larger_crowd_is_one_stampede(tmp_path):
    alerts = analyze_paths(
        tmp_path, [*make_walking_paths(200, interval_s=0.5, rate_hz=5), *make_surge_paths(60, 8, 4, 3, 5)]
    )
    assert get_alert_kinds(alerts, after_s=30) == ["stampede"]


def test_two_adjacent_runners_raise_one_running_alert(tmp_path):
    assert get_alert_kinds(
        analyze_paths(tmp_path, [make_crossing_path(20, 4), make_crossing_path(20, 4, y=3), *make_walking_paths(10)])
    ) == ["running"]


def test_crowd_alerts_score_higher_than_person_alerts(tmp_path):
    alerts = analyze_paths(
        tmp_path, a=[make_standing_path(20, 60)], b=make_surge_paths(20, 10, 4, 2), c=make_congestion_paths(20, 60)
    )
    assert [alert.kind for alert in sorted(alerts, key=lambda alert: -alert.score)] == [
        "stampede",
        "congestion",
        "standing",
    ]


def test_long_standing_with_periodic_occlusion_raises_one_alert(tmp_path):
    path = make_standing_path(20, 600, rate_hz=2)
    (alert,) = analyze_paths(tmp_path, [path[path[:, 0] % 15 > 2], *make_walking_paths(160, rate_hz=2)])
    assert (alert.kind, alert.track, round(alert.x), round(alert.y)) == ("standing", "1", 10, 2)
    assert 620 <= alert.end_s <= 625


def test_stationary_person_with_fragmented_track_raises_one_alert(tmp_path):
    path = make_standing_path(20, 150)
    (alert,) = analyze_paths(tmp_path, [path[path[:, 0] < 80], path[path[:, 0] > 82], *make_walking_paths(50)])
    assert alert.end_s >= 170


def test_person_in_first_frame_who_leaves_raises_no_alert(tmp_path):
    assert (
        analyze_paths(tmp_path, [interpolate_path((0, 10, 2), (10, 10, 2), (18, 20, 2)), *make_walking_paths(30)]) == []
    )


def test_loitering_with_periodic_occlusion_raises_one_alert_without_delay(tmp_path):
    path = make_pacing_path(20, 150)
    (alert,) = analyze_paths(tmp_path, [path[path[:, 0] % 20 > 2], *make_walking_paths(50)])
    assert alert.kind == "loitering"
    assert alert.raised_s <= 78
    assert alert.end_s >= 170


def test_successive_people_at_one_position_raise_no_alert(tmp_path):
    desk_paths = [make_standing_path(20 + 15 * index, 14, y=6, rate_hz=2) for index in range(20)]
    assert (
        analyze_paths(tmp_path, [*desk_paths, *(make_crossing_path(3 * index, 1.3, rate_hz=2) for index in range(100))])
        == []
    )


@pytest.mark.parametrize("jump_m", [5, 10])
@pytest.mark.parametrize("rate_hz", [10, 2, 1])
def test_position_jump_raises_no_running_alert(tmp_path, rate_hz, jump_m):
    path = interpolate_path((0, 0, 2), (5, 6.5, 2), (5.01, 6.5 + jump_m, 2), (10, 13 + jump_m, 2), rate_hz=rate_hz)
    assert analyze_paths(tmp_path, [path]) == []


@pytest.mark.slow
def test_long_stationary_congestion_raises_one_alert(tmp_path):
    (alert,) = analyze_paths(tmp_path, make_congestion_paths(20, 600, rate_hz=1))
    assert alert.kind == "congestion"
    assert alert.end_s >= 620


@pytest.mark.parametrize("pause_s", [0.1, 3, 30])
def test_reused_track_id_is_treated_as_a_new_person(tmp_path, pause_s):
    reused_id_path = np.vstack([make_crossing_path(index * (16 + pause_s), 1.25) for index in range(12)])
    assert analyze_paths(tmp_path, [reused_id_path]) == []


def test_reused_track_id_can_raise_a_second_alert(tmp_path):
    assert (
        get_alert_kinds(analyze_paths(tmp_path, [np.vstack([make_standing_path(20, 50), make_standing_path(200, 50)])]))
        == ["standing"] * 2
    )


def test_thresholds_apply_per_site_camera_and_zone(tmp_path):
    site = """
        floors = {standing_s = 50}
        [cameras.gate]
        floors = {standing_s = 20}
        zones."the fire door" = {polygon = [[0, 0], [6, 0], [6, 4], [0, 4]], floors = {standing_s = 10}}
        zones.post = {polygon = [[14, 0], [18, 0], [18, 4], [14, 4]], floors = {exempt = ["standing"]}}
    """
    standing_paths = [make_standing_path(20, 70, x) for x in (4, 10, 16)]
    alerts = analyze_paths(tmp_path, site_toml=site, hall=standing_paths[:1], gate=standing_paths)
    assert [(alert.camera, round(alert.x)) for alert in alerts] == [("gate", 4), ("gate", 10), ("hall", 4)]
    assert [alert.raised_s for alert in alerts] == pytest.approx([30, 40, 70], abs=2)
    assert "in the fire door" in alerts[0].reason


@pytest.mark.parametrize("px_per_m", [20, 60])
def test_pixel_boxes_are_evaluated_with_scale_learned_from_heights(tmp_path, px_per_m):
    paths = [
        make_standing_path(60, 50),
        make_crossing_path(130, 4),
        make_crossing_path(145, 2),
        *make_walking_paths(40),
    ]
    rows = sorted(
        (round(10 * time_s) + 1, index, *(px_per_m * value for value in (x, 1 + y / 2, 0.5, 1.7)))
        for index, path in enumerate(paths, 1)
        for time_s, x, y in path
    )
    np.savetxt(tmp_path / "boxes.txt", rows, "%d,%d,%.1f,%.1f,%.1f,%.1f,1,-1,-1,-1")
    alerts = crowdwatch.analyze(tmp_path / "boxes.txt", tmp_path, fps=10, size=(21 * px_per_m, 6 * px_per_m)).alerts
    assert [(alert.kind, alert.track) for alert in alerts] == [("standing", "1"), ("running", "2")]


def test_alert_stays_open_if_input_ends_during_the_event(tmp_path):
    source = write_paths_csv(tmp_path / "hall.csv", [interpolate_path((0, 5, 2), (60, 5, 2))])
    (alert,) = crowdwatch.analyze(source, tmp_path).alerts
    assert (alert.start_s, alert.raised_s, alert.end_s) == (0, 30, None)
