"""Accuracy gates: the recordings, a generated match day and the demo."""

from itertools import takewhile

import numpy as np
import pytest

import crowdwatch
from crowdwatch.commands import demo
from crowdwatch.synthetic import create_demo_scenes, write_video
from edge.runners.recording import Recording
from tests.support.evaluation import alerts, matchday
from tests.support.recordings import analysed  # noqa: F401

pytestmark = pytest.mark.long


def score_inputs(analyse, inputs):
    return alerts.score_alerts([alert for source in inputs for alert in analyse(source.stem)[0].alerts], inputs)


def test_every_event_on_video_is_found_with_max_one_false_alert(data, analysed):  # noqa: F811
    scores = score_inputs(analysed, sorted(data.glob("video/*.mp4")))
    assert (scores["found"], scores["events"]) == (10, 10), scores["files"]
    assert scores["false"] <= 1, scores["files"]


def test_every_event_in_the_tracks_is_found_with_max_one_false_alert(data, analysed):  # noqa: F811
    scores = score_inputs(analysed, sorted(data.glob("tracks/*.csv")))
    assert (scores["found"], scores["events"]) == (8, 8), scores["files"]
    assert scores["false"] <= 1, scores["files"]


def test_learning_suppresses_kiosk_alerts_that_thresholds_alone_raise(data, analysed):  # noqa: F811
    kiosk = [data / "tracks" / "staged-kiosk.csv"]
    learned_scores = score_inputs(analysed, kiosk)
    assert (learned_scores["found"], learned_scores["false"]) == (2, 0)
    assert alerts.evaluate_method(alerts.run_thresholds_only, kiosk)["false"] >= 20


def test_video_truncated_after_an_alert_raises_the_same_alert(data, analysed, tmp_path, monkeypatch):  # noqa: F811
    iter_frames = Recording.iter_frames
    for name in ("umn-1-1", "staged-running", "staged-standing"):
        full_alert = analysed(name)[0].alerts[0]
        with monkeypatch.context() as patch:
            last_s = full_alert.raised_s + 0.01
            patch.setattr(
                Recording,
                "iter_frames",
                lambda recording, end_s=last_s, **options: takewhile(
                    lambda frame: frame.time_s <= end_s, iter_frames(recording, **options)
                ),
            )
            (truncated_alert,) = crowdwatch.analyze(data / "video" / f"{name}.mp4", tmp_path).alerts
        assert (truncated_alert.kind, truncated_alert.raised_s, truncated_alert.x, truncated_alert.y) == (
            full_alert.kind,
            full_alert.raised_s,
            full_alert.x,
            full_alert.y,
        )
        assert truncated_alert.reason == full_alert.reason or full_alert.figures  # A crowd's reason stays current.


def test_a_generated_day_on_two_cameras_has_its_events_and_no_other_alert(data, tmp_path):
    rng = np.random.default_rng(0)
    inputs = [
        matchday.write_tracks(tmp_path, name, matchday.TRAFFIC_PROFILES[name], rng, 4200)
        for name in ("food-court", "ramp")
    ]
    scores = matchday.evaluate_match_day(tmp_path, inputs)
    assert scores["found"] >= 0.95 * scores["events"] > 0, scores["files"]
    assert scores["false"] == 0, scores["files"]


def test_demo_raises_standing_loitering_and_running_alerts_with_snapshot_and_path(tmp_path):
    for scene in create_demo_scenes():
        write_video(scene, tmp_path / f"{scene.name}.mp4")
    results = crowdwatch.analyze(sorted(tmp_path.glob("*.mp4")), tmp_path / "out", use_ray=False)
    assert sorted((alert.camera, alert.kind) for alert in results.alerts) == [
        ("east-tunnel", "running"),
        ("east-tunnel", "running"),
        ("gate-3", "loitering"),
        ("north-concourse", "standing"),
    ]
    assert all(results.pictures[alert.id].startswith(b"\xff\xd8") and alert.path for alert in results.alerts)


def test_demo_congestion_warns_and_escalates_to_critical_within_120_s(tmp_path):
    *_, gate = demo.generate_demo_site(tmp_path)
    results = crowdwatch.analyze(gate, tmp_path / "out", config=tmp_path / demo.SITE_FILE_NAME)
    surge, congestion = results.alerts
    assert (surge.kind, congestion.kind, congestion.incident) == ("surge", "congestion", surge.id)
    assert [escalation.severity for escalation in congestion.escalations] == [
        "high",
        "critical",
    ] and congestion.escalations[-1].at_s < 120
    assert {measure.place for measure in results.measures} == {"", "the way in", "the turnstile queue"}
