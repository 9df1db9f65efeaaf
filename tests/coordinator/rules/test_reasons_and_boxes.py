"""An alert's reason uses the site file's names, and its box locates the event in its snapshot."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

import crowdwatch
from common.protocol.messages import SnapshotRequest
from crowdwatch import synthetic
from tests.support.inputs import (
    analyze_paths,
    interpolate_path,
    make_congestion_paths,
    make_crossing_path,
    make_standing_path,
)
from tests.support.simulation import PX_PER_M, START_TIME_S, SiteSimulation, generate_observations
from tests.support.video import make_concourse_scene

LABEL_TOML = "[cameras.hall]\nlabel = 'North gate'\ngroup = 'Level 1'\n"
ZONE_TOML = "zones.'the fire door'.polygon = [[13, 0], [17, 0], [17, 4], [13, 4]]\n"


@pytest.mark.parametrize(
    ("site", "path", "expected_text"),
    [
        ("", make_standing_path(20, 40), "s at hall. "),
        (LABEL_TOML, make_standing_path(20, 40), "s at North gate (Level 1). "),
        (LABEL_TOML + ZONE_TOML, make_standing_path(20, 40, x=15), "at North gate (Level 1), in the fire door. "),
        (LABEL_TOML + ZONE_TOML, make_crossing_path(20, 4), "at North gate (Level 1), heading for the fire door. "),
        (LABEL_TOML + ZONE_TOML, interpolate_path((20, 12, 2), (25, -8, 2)), "at North gate (Level 1). "),
    ],
)
def test_reason_uses_configured_label_group_and_zone_names(tmp_path, site, path, expected_text):
    (alert,) = analyze_paths(tmp_path, [path], site)
    assert expected_text in alert.reason


def test_boxes_of_trajectories_are_in_input_units(tmp_path):
    alerts_by_kind = {
        alert.kind: alert
        for alert in analyze_paths(tmp_path, [*make_congestion_paths(20, 60), make_standing_path(20, 60, x=2)])
    }
    assert alerts_by_kind["standing"].box == pytest.approx((1.6, 1.6, 2.4, 2.4), abs=0.05)
    assert alerts_by_kind["congestion"].box == pytest.approx((9.4, 1.6, 10.6, 2.4), abs=0.05)


@pytest.mark.slow
def test_box_on_video_matches_ground_truth_in_the_snapshot(tmp_path):
    rng = np.random.default_rng(0)
    runners = [synthetic.create_running_person(rng, at_s, y=4.5) for at_s in (20, 32.4)]
    scene = make_concourse_scene(
        46, synthetic.create_stationary_person(rng, 11, 40, position_m=(0, 1)), *runners, per_minute=12
    )
    synthetic.write_video(scene, tmp_path / "hall.mp4")
    results = crowdwatch.analyze(tmp_path / "hall.mp4", tmp_path / "out")
    assert [alert.kind for alert in results.alerts] == ["running", "running", "standing"]
    frames = list(scene.render_frames())
    for alert, person_id in zip(results.alerts, (2, 3, 1), strict=True):
        snapshot = cv2.imdecode(np.frombuffer(results.pictures[alert.id], np.uint8), cv2.IMREAD_COLOR)
        frame_index = np.argmin([cv2.norm(snapshot, frame) for frame in frames])
        (true_box,) = [box for box in scene.compute_boxes(frame_index / scene.fps) if box.person_id == person_id]
        left, top, right, bottom = alert.box  # It is as wide as a body, not as a runner's stride.
        expected = true_box.left + true_box.width / 2, true_box.top, true_box.top + true_box.height
        assert ((left + right) / 2, top, bottom) == pytest.approx(expected, abs=0.2 * true_box.height)


def test_track_that_ends_within_a_batch_uses_the_previous_snapshot(tmp_path):
    site = SiteSimulation(tmp_path)
    messages = []
    drain_replies = site.service.drain_replies

    def drain_and_record_replies():
        replies = list(drain_replies())
        messages.extend(reply[1] for reply in replies)
        return replies

    site.service.drain_replies = drain_and_record_replies
    site.replay_observations(generate_observations([interpolate_path((10, 0, 2), (13.5, 14, 2))[9:]], 16))
    (alert,) = site.list_stored_alerts("running")
    assert alert.raised_s == START_TIME_S + 14
    assert SnapshotRequest(13) in messages
    assert SnapshotRequest(14) not in messages
    assert alert.box == pytest.approx((12 * PX_PER_M - 11, 6, 12 * PX_PER_M + 11, 64), abs=1)


def simulate_faults(directory, *faults):
    site = SiteSimulation(directory, "defaults.group = 'Level 1'")
    for observation, fault in zip(generate_observations([], len(faults)), faults, strict=True):
        site.advance_one_second(replace(observation, fault=fault))
    return site.list_stored_alerts()


def test_recovered_camera_reports_outage_duration(tmp_path):
    (alert,) = simulate_faults(tmp_path, None, *["covered"] * 10, None)
    assert (alert.reason, alert.group) == ("gate is back, blind for 10 s.", "Level 1")


def test_consecutive_faults_count_as_one_outage(tmp_path):
    first, second = simulate_faults(tmp_path, None, *["offline"] * 10, *["covered"] * 5, None)
    assert "back" not in first.reason and "another fault" in first.reason
    assert second.reason == "gate is back, blind for 15 s."


def test_disconnected_camera_reports_duration_until_reconnection(tmp_path):
    site = SiteSimulation(tmp_path)
    for second, observation in enumerate(generate_observations([], 60)):
        site.should_drop_message = lambda second=second: 5 <= second < 45
        site.advance_one_second(observation)
    (alert,) = site.list_stored_alerts()
    assert 39 <= alert.end_s - alert.start_s <= 45
    assert alert.reason == f"gate is back, out of contact for {alert.end_s - alert.start_s:.0f} s."
