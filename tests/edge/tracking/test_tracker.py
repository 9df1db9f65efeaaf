"""The tracker on synthetic boxes, without any video: crossing, occlusion and late neural detections."""

from collections import defaultdict
from itertools import count

import numpy as np
import pytest

from common.trajectories.trajectory import X_COLUMN
from edge.records.appearance import UNIFORM_APPEARANCE
from edge.records.detections import FOREGROUND_RATIO, PERSON_ASPECT_RATIO, Detections, X
from edge.records.height_map import HeightMap
from edge.records.inference import (
    IDLE_PRIORITY,
    INFERENCE_TIMEOUT_S,
    ROUTINE_PRIORITY,
    InferenceResult,
    NeuralDetections,
)
from edge.tracking.reidentification import REID_TIMEOUT_S
from edge.tracking.tracker import Tracker

FRAME_SIZE = 480, 270
FPS = 10
HEIGHT_PX = 40.0
FOOT_Y_PX = 150.0
SPEED_PX_PER_S = 30.0
HEIGHT_MAP = HeightMap(HEIGHT_PX, 0.0, 0.0, is_upright=True)
BLANK_LUMA = np.zeros(FRAME_SIZE[::-1], np.uint8)


@pytest.fixture
def tracker():
    return Tracker(FRAME_SIZE, count(1))


def make_boxes(foot_xs):
    return np.array([(x, FOOT_Y_PX, PERSON_ASPECT_RATIO * HEIGHT_PX, HEIGHT_PX) for x in foot_xs]).reshape(-1, 4)


def make_result(time_s, foot_xs, luma=BLANK_LUMA):
    return InferenceResult(time_s, np.column_stack([make_boxes(foot_xs), np.ones(len(foot_xs))]), luma)


def make_neural_detections(*results, luma=BLANK_LUMA, **options):
    return NeuralDetections(luma=luma, height_map=HEIGHT_MAP, results=results, **options)


def list_frame_times_s(start_s, end_s):
    return [frame_number / FPS for frame_number in range(round(start_s * FPS), round(end_s * FPS))]


def compute_foot_x(time_s):
    return 100 + SPEED_PX_PER_S * time_s


def process_frame(tracker, time_s, foot_xs, neural=None):
    prior = tracker.predict(time_s)
    tracker.update(Detections.from_boxes(make_boxes(foot_xs), prior), neural)


def track_walking_person(tracker, start_s, end_s, neural=None):
    for time_s in list_frame_times_s(start_s, end_s):
        process_frame(tracker, time_s, [compute_foot_x(time_s)], neural)


def drain_foot_xs_by_track_id(tracker):
    foot_xs_by_track_id = defaultdict(list)
    for point in tracker.drain_points()[0].tolist():
        foot_xs_by_track_id[int(point[0])].append(point[X_COLUMN])
    return foot_xs_by_track_id


def test_prior_extrapolates_velocity(tracker):
    track_walking_person(tracker, 0, 2)
    prior = tracker.predict(2.5)
    assert prior.predictions[:, X] == pytest.approx([compute_foot_x(2.5)], abs=0.5)


def test_lighting_change_resets_prior_appearances(tracker):
    process_frame(tracker, 0.0, [100])
    tracker.tracklets[0].appearance[:] = 0
    prior = tracker.predict(0.1, has_lighting_changed=True)
    assert np.array_equal(prior.appearances, [UNIFORM_APPEARANCE])


def test_second_update_after_one_prediction_raises(tracker):
    detections = Detections.from_boxes(make_boxes([]), tracker.predict(0.0))
    tracker.update(detections)
    with pytest.raises(RuntimeError, match="Call predict"):
        tracker.update(detections)


def test_box_that_never_moves_gets_no_track(tracker):
    for time_s in list_frame_times_s(0, 5):
        process_frame(tracker, time_s, [100])
    assert not drain_foot_xs_by_track_id(tracker)


def test_crossing_people_keep_their_track_ids(tracker):
    frame_times_s = list_frame_times_s(0, 6)
    rightward_xs = [compute_foot_x(time_s) for time_s in frame_times_s]
    leftward_xs = [compute_foot_x(6 - time_s) for time_s in frame_times_s]
    for time_s, *foot_xs in zip(frame_times_s, rightward_xs, leftward_xs, strict=True):
        process_frame(tracker, time_s, sorted(foot_xs))
    assert drain_foot_xs_by_track_id(tracker) == {
        1: pytest.approx(rightward_xs, abs=1),
        2: pytest.approx(leftward_xs, abs=1),
    }


def test_person_occluded_by_foreground_stays_active_and_keeps_track_id(tracker):
    track_walking_person(tracker, 0, 2)
    (tracklet,) = tracker.tracklets
    for time_s in list_frame_times_s(2, 4):
        detections = Detections.from_boxes(make_boxes([]), tracker.predict(time_s))
        detections.rows[:, FOREGROUND_RATIO] = 1
        tracker.update(detections)
    track_walking_person(tracker, 4, 5)
    assert tracker.tracklets == [tracklet]
    assert list(drain_foot_xs_by_track_id(tracker)) == [1]


@pytest.mark.parametrize(
    ("gap_s", "expected_track_id", "expected_ended_ids"), [(2, 1, []), (REID_TIMEOUT_S + 1, 2, [1])]
)
def test_person_occluded_by_background_is_reidentified_until_timeout(
    tracker, gap_s, expected_track_id, expected_ended_ids
):
    track_walking_person(tracker, 0, 2)
    for time_s in list_frame_times_s(2, 2 + gap_s):
        process_frame(tracker, time_s, [])
    assert tracker.tracklets == []
    track_walking_person(tracker, 2 + gap_s, 3 + gap_s)
    assert [tracklet.track_id for tracklet in tracker.tracklets] == [expected_track_id]
    assert tracker.drain_points()[1] == expected_ended_ids


@pytest.mark.parametrize(("delay_s", "expected_scores"), [(1.5, [1.0]), (INFERENCE_TIMEOUT_S + 0.5, [])])
def test_late_result_is_matched_in_its_own_frame_until_timeout(tracker, delay_s, expected_scores):
    track_walking_person(tracker, 0, 2)
    process_frame(tracker, 2.0, [compute_foot_x(2)], make_neural_detections(is_frame_submitted=True))
    arrival_s = 2 + delay_s
    track_walking_person(tracker, 2.1, arrival_s, make_neural_detections())
    late_result = make_result(2.0, [compute_foot_x(2)])
    process_frame(tracker, arrival_s, [compute_foot_x(arrival_s)], make_neural_detections(late_result))
    (tracklet,) = tracker.tracklets
    assert list(tracklet.detection_scores) == expected_scores
    assert tracklet.box[X] == pytest.approx(compute_foot_x(arrival_s), abs=0.5)


def test_late_result_starts_tracklet_at_current_position(tracker):
    luma = np.random.default_rng(0).integers(0, 256, BLANK_LUMA.shape, np.uint8)
    process_frame(tracker, 0.0, [], make_neural_detections(luma=luma, is_frame_submitted=True))
    shifted_luma = np.roll(luma, 2, axis=1)
    process_frame(tracker, 0.1, [], make_neural_detections(make_result(0.0, [200], luma), luma=shifted_luma))
    assert [tracklet.box[X] for tracklet in tracker.tracklets] == pytest.approx([202], abs=0.2)


def test_neural_detections_alone_confirm_stationary_person(tracker):
    for time_s in list_frame_times_s(0, 1):
        process_frame(tracker, time_s, [], make_neural_detections(make_result(time_s, [200]), is_frame_submitted=True))
    assert drain_foot_xs_by_track_id(tracker) == {1: pytest.approx([200] * FPS)}


@pytest.mark.parametrize("may_reject", [False, True])
def test_repeated_misses_reject_tracklet_only_if_allowed(tracker, may_reject):
    process_frame(tracker, 0.0, [200])
    (tracklet,) = tracker.tracklets
    for time_s in list_frame_times_s(0.1, 2):
        neural = make_neural_detections(make_result(time_s, []), is_frame_submitted=True, may_reject=may_reject)
        process_frame(tracker, time_s, [200], neural)
    assert (tracklet not in tracker.tracklets) is may_reject


def test_inference_priority_rises_with_tracks_and_is_none_for_unusable_detector(tracker):
    process_frame(tracker, 0.0, [], make_neural_detections())
    assert tracker.inference_priority == IDLE_PRIORITY
    track_walking_person(tracker, 0.1, 2, make_neural_detections())
    assert tracker.inference_priority == ROUTINE_PRIORITY
    track_walking_person(tracker, 2, 2.1, NeuralDetections(luma=BLANK_LUMA, height_map=None))
    assert tracker.inference_priority is None
