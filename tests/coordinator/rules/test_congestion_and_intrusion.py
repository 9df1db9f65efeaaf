"""A filling area raises an early warning and then a critical alert; zones raise capacity and intrusion alerts."""

import json

import numpy as np
import pytest

from crowdwatch.synthetic import SyntheticScene, create_person_from_waypoints
from tests.support.inputs import (
    analyze_paths,
    get_alert_kinds,
    interpolate_path,
    make_crossing_path,
    make_standing_path,
    make_walking_paths,
)
from tests.support.simulation import START_TIME_S, SiteSimulation, generate_observations
from tests.support.video import SMALL_CORRIDOR, make_concourse_scene, process_scene

SIDE_M = 5.0
FINAL_DENSITY_PER_M2 = 6.5


def generate_unit_positions(person_count):
    """Return `person_count` positions in the unit square, as a low-discrepancy sequence."""
    return (0.5 + np.arange(person_count)[:, None] * (0.7548777, 0.5698403)) % 1


def compute_arrival_times_s(person_count, per_m2_min, area_m2):
    return 20 + 60 * np.arange(person_count) / (per_m2_min * area_m2)


def make_filling_area_paths(per_m2_min):
    """Return paths that enter from the left and stop, so that the density rises by `per_m2_min`."""
    person_count = int(FINAL_DENSITY_PER_M2 * SIDE_M**2)
    times_s = compute_arrival_times_s(person_count, per_m2_min, SIDE_M**2)
    positions_m = 5 + SIDE_M * generate_unit_positions(person_count)
    return [
        interpolate_path((time_s - x / 1.2, 0, y), (time_s, x, y), (times_s[-1] + 5, x, y), rate_hz=2)
        for time_s, (x, y) in zip(times_s, positions_m, strict=True)
    ]


def compute_time_at_density_s(density, per_m2_min):
    return 20 + 60 * density / per_m2_min


@pytest.mark.parametrize("per_m2_min", [0.5, 1, 2])
@pytest.mark.slow
def test_filling_area_warns_60_s_early_and_escalates_near_critical_density(tmp_path, per_m2_min):
    (alert,) = [
        alert for alert in analyze_paths(tmp_path, make_filling_area_paths(per_m2_min)) if alert.kind == "congestion"
    ]
    warning, critical = alert.escalations
    assert (warning.severity, critical.severity, alert.severity) == ("high", "critical", "critical")
    assert "More go in than come out" in warning.reason
    assert warning.at_s <= compute_time_at_density_s(4, per_m2_min) - 60
    assert compute_time_at_density_s(3.3, per_m2_min) < critical.at_s < compute_time_at_density_s(5, per_m2_min)
    assert (alert.figures.people, alert.figures.peak_per_m2) == pytest.approx((162, FINAL_DENSITY_PER_M2), rel=0.12)
    assert alert.figures.trend_per_m2_min == pytest.approx(per_m2_min, rel=0.5)


@pytest.mark.parametrize("action", ["dismiss", "snooze"])
@pytest.mark.slow
def test_each_escalation_reactivates_the_alert_and_notifies_channels(tmp_path, action):
    site = SiteSimulation(
        tmp_path, "[webhooks.radio]\nurl = 'http://127.0.0.1:9/'\nsecret = 's'\nkinds = ['congestion']"
    )
    handled_severities = []
    for observation in generate_observations(make_filling_area_paths(0.6), 500):
        site.advance_one_second(observation)
        if site.elapsed_s == 330:
            site.restart_coordinator()
        for alert in site.service.get_active_alerts():
            if (alert.kind, alert.state) == ("congestion", "new"):
                handled_severities.append(alert.severity)
                site.operator.apply_action(alert.id, action, snooze_minutes=60)
    events = [json.loads(event.body) for event in site.outbox.pending_events["webhooks.radio"]]
    assert [event["event"] for event in events] == ["opened", "escalated", "escalated"]
    assert handled_severities == [event["alert"]["severity"] for event in events] == ["high", "high", "critical"]
    assert events[-1]["alert"]["escalations"][-1]["at_s"] - START_TIME_S < compute_time_at_density_s(5, 0.6)


def test_dense_moving_crowd_raises_no_congestion(data, tmp_path):
    rows = np.loadtxt(data / "tracks" / "corridor-full-but-moving.csv", delimiter=",", skiprows=1)
    paths = [rows[rows[:, 0] == track_id, 1:] for track_id in set(rows[:, 0])]
    assert set(get_alert_kinds(analyze_paths(tmp_path, paths))) <= {"surge"}


def process_filling_area_video(per_m2_min):
    rng = np.random.default_rng(0)
    person_count = int(5.5 * 16)
    times_s = compute_arrival_times_s(person_count, per_m2_min, 16)
    people = [
        create_person_from_waypoints(rng, [(time_s - 12, x - 15, y), (time_s, x, y), (times_s[-1] + 60, x, y)])
        for time_s, (x, y) in zip(times_s, (-2, 1) + 4 * generate_unit_positions(person_count), strict=True)
    ]
    return process_scene(
        SyntheticScene("test", SMALL_CORRIDOR, [*make_concourse_scene(12).people, *people], times_s[-1] + 5, 5)
    )


@pytest.mark.long
def test_filling_area_on_video_warns_early_and_escalates_near_critical_density():
    (alert,) = [alert for alert in process_filling_area_video(1.5).results.alerts if alert.kind == "congestion"]
    warning, critical = alert.escalations
    assert warning.at_s <= compute_time_at_density_s(4, 1.5) - 60
    assert compute_time_at_density_s(3, 1.5) < critical.at_s < compute_time_at_density_s(5, 1.5)


@pytest.mark.long
def test_steady_queue_with_occluded_exit_on_video_is_not_critical():
    rng = np.random.default_rng(0)
    # Three abreast and 0.6 m apart, at 0.15 m/s: 2.4 people to the square metre.
    queue = [
        create_person_from_waypoints(rng, [(time_s - 10, -15, y), (time_s, -2, y), (time_s + 27, 2, y)])
        for time_s in range(15, 150, 4)
        for y in (2, 2.7, 3.4)
    ]
    alerts = process_scene(
        SyntheticScene("test", SMALL_CORRIDOR, [*make_concourse_scene(10).people, *queue], 140, 5)
    ).results.alerts
    assert "critical" not in [alert.severity for alert in alerts]


def test_zone_over_capacity_raises_congestion(tmp_path):
    zone_toml = "[defaults.zones.lift]\npolygon = [[4, 0], [16, 0], [16, 4], [4, 4]]\ncapacity = {}"
    paths = [make_standing_path(20, 20, x) for x in (5, 8, 11, 14)]
    assert analyze_paths(tmp_path, paths, zone_toml.format(4)) == []
    (alert,) = analyze_paths(tmp_path, paths, zone_toml.format(3))
    assert alert.kind == "congestion" and "4 people are in lift at hall, which holds 3" in alert.reason


def test_closed_zone_raises_one_intrusion_per_group_only_in_its_phases(tmp_path):
    site = """
        alarms_per_hour = 0
        schedule = [{ phase = "play", at = 100 }, { phase = "exit", at = 200 }]
        defaults.zones.tunnel = { polygon = [[8, 5], [14, 5], [14, 9], [8, 9]], closed = ["Play"] }
    """
    group_paths = [make_crossing_path(start_s, 1.3, y) for start_s in (20, 120, 220) for y in (6, 7)]
    (alert,) = analyze_paths(tmp_path, [*group_paths, *make_walking_paths(60)], site)
    assert (alert.kind, alert.severity) == ("intrusion", "high")
    assert 127 <= alert.raised_s <= 129 and 130 <= alert.end_s <= 131
    assert alert.reason == "Someone is in tunnel at hall, which is closed in the phase play."
    assert get_alert_kinds(analyze_paths(tmp_path, group_paths, site.replace('["Play"]', "true"))) == ["intrusion"] * 3
