"""The learned model decides which behaviour raises an alert, and the rate limiter which alerts are audible."""

import numpy as np
import pytest
from msgspec.structs import replace

from coordinator.alerts.suppression import HOUR_S, AlarmRateLimiter
from coordinator.records.alerts import Alert
from tests.support.evaluation import alerts, summaries
from tests.support.inputs import (
    analyze_paths,
    get_alert_kinds,
    make_crossing_path,
    make_standing_path,
    make_surge_paths,
    make_walking_paths,
)
from tests.support.simulation import SiteSimulation, generate_observations


@pytest.mark.slow
def test_typical_speed_is_suppressed_per_camera_and_a_sprint_is_not(tmp_path):
    fast_paths = [make_crossing_path(20 + 25 * index, 2.8 + index % 3 / 10, rate_hz=2) for index in range(24)]
    crowd_paths = make_walking_paths(160, rate_hz=2)
    raised_alerts = analyze_paths(
        tmp_path,
        hall=[make_crossing_path(610, 5, rate_hz=2), *fast_paths, *crowd_paths],
        gate=[make_crossing_path(600, 2.9), *crowd_paths],
    )
    assert len([alert for alert in raised_alerts if alert.raised_s < 120]) >= 3
    late_alerts = [alert for alert in raised_alerts if alert.raised_s > 300]
    assert [(alert.camera, alert.track, alert.kind) for alert in late_alerts] == [
        ("gate", "1", "running"),
        ("hall", "1", "running"),
    ]
    assert late_alerts[1].one_in > 100 and "none ran as fast here" in late_alerts[1].reason


def test_running_groups_do_not_make_running_typical(tmp_path):
    training_paths = [
        *make_surge_paths(20, 4, 4, 0.1, 2),
        *make_surge_paths(200, 4, 4, 0.1, 2),
        *make_surge_paths(400, 20, 4, 2, 2),
    ]
    assert get_alert_kinds(
        analyze_paths(tmp_path, [*training_paths, make_crossing_path(700, 4), *make_walking_paths(190, rate_hz=2)]),
        after_s=600,
    ) == ["running"]


@pytest.mark.long
def test_model_finds_station_events_with_ten_times_fewer_false_alerts_than_thresholds(data):
    hall = [data / "concourse" / "grand-central.csv"]
    learned_scores = alerts.evaluate_method(alerts.run_default_method, hall)
    threshold_scores = alerts.evaluate_method(alerts.run_thresholds_only, hall)
    assert (learned_scores["found"], learned_scores["events"]) == (6, 6), learned_scores["files"]
    assert learned_scores["false"] <= 2, learned_scores["files"]
    assert threshold_scores["false"] >= 10 * max(learned_scores["false"], 2)


@pytest.mark.long
def test_distributed_clustering_matches_central_and_rarity_is_calibrated(data):
    comparison = summaries.compare_with_central_clustering(data / "concourse" / "grand-central.csv")
    assert comparison.rarest_overlap_count >= 90
    assert comparison.vector_bytes > 1.5 * comparison.summary_bytes
    for one_in, fraction in comparison.exceedance_fractions.items():
        assert 0.5 < fraction * one_in < 2


def test_rate_limiter_passes_highest_scores_at_about_the_configured_rate():
    rng = np.random.default_rng(0)
    rate_limiter = AlarmRateLimiter()
    high_severity_flags = []
    times_s = np.sort(rng.uniform(0, 10 * HOUR_S, 2000))
    scores = rng.exponential(0.5, 2000)
    for time_s, score in zip(times_s, scores, strict=True):
        alert = Alert(id="", camera="", kind="", start_s=time_s, raised_s=time_s, score=score, reason="", one_in=100)
        high_severity_flags.append(rate_limiter.compute_severity(alert, 6) == "high")
        rate_limiter.record_alert(replace(alert, severity="high" if high_severity_flags[-1] else "low"))
    assert 25 <= sum(high_severity_flags) <= 66
    assert np.array(high_severity_flags)[scores.argsort()[-10:]].mean() >= 0.9


def test_low_severity_alerts_are_stored_and_sent_only_to_subscribed_channels(tmp_path):
    webhooks_toml = "".join(
        f"[webhooks.{severity}]\nurl = 'http://127.0.0.1:9/'\nsecret = 's'\nseverity = '{severity}'\n"
        for severity in ("low", "high")
    )
    site = SiteSimulation(tmp_path, f"alarms_per_hour = 1\n{webhooks_toml}")
    paths = [
        make_standing_path(10, 35, x=3),
        make_standing_path(70, 35, x=9),
        make_standing_path(130, 35, x=15),
        *make_surge_paths(200, 10, 4, 2),
    ]
    for observation in generate_observations(paths, 180):
        site.advance_one_second(observation)
        if site.elapsed_s == 120:
            site.restart_coordinator()
    assert [alert.severity for alert in site.list_stored_alerts("standing")] == ["high", "low", "low"]
    assert {name: len(events) for name, events in site.outbox.pending_events.items()} == {
        "webhooks.low": 6,
        "webhooks.high": 2,
    }
