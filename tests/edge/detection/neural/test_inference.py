"""A camera's output with a detector that is accurate, delayed, unreliable or unresponsive, and with the real one."""

from dataclasses import replace

import numpy as np
import pytest

import crowdwatch
from common.config.camera import CameraSettings
from crowdwatch.synthetic import (
    Corridor,
    SyntheticScene,
    create_person_from_waypoints,
    create_running_person,
    create_stationary_person,
    write_video,
)
from edge.camera import CameraPipeline
from edge.detection.neural.boxes import NMS_IOU_THRESHOLD, postprocess_detections
from edge.records.boxes import compute_iou_matrix
from tests.support.evaluation.tracking import find_video, score_tracking
from tests.support.video import SMALL_CORRIDOR, CameraOutput, convert_to_frames, make_concourse_scene, make_dense_crowd

pytestmark = pytest.mark.slow

# MOTA and IDF1, a few points below those in docs/detector.md.
MIN_ACCURACY_BY_VIDEO = {"rundle": (38, 50), "pets-s2l2": (62, 50), "caviar-lobby": (56, 72)}


class ScriptedInferenceClient:
    """Returns the ground-truth boxes of `scene`, modified by `transform`, after `delay_poll_count` polls."""

    def __init__(self, scene, transform=lambda time_s, boxes: boxes, delay_poll_count=0):
        self.scene = scene
        self.transform = transform
        self.delay_poll_count = delay_poll_count
        self.time_s = 0.0
        self.request_times_s = []
        self.pending_results = []

    def request_inference(self, priority, get_image):
        if self.pending_results:
            return False
        boxes = np.array(
            [
                (box.left, box.top, box.left + box.width, box.top + box.height, 1)
                for box in self.scene.compute_boxes(self.time_s)
            ]
        )
        normalized_boxes = boxes.reshape(-1, 5) / (*self.scene.corridor.frame_size * 2, 1)
        self.pending_results = [None] * self.delay_poll_count + [self.transform(self.time_s, normalized_boxes)]
        self.request_times_s.append(self.time_s)
        return True

    def poll_result(self):
        return self.pending_results.pop(0) if self.pending_results else None


def run_camera(scene, detector, **settings):
    camera = CameraPipeline(CameraSettings(**settings), inference_client=detector)
    observations = []
    for frame in convert_to_frames(scene.render_frames(), scene.fps):
        if detector:
            detector.time_s = frame.time_s
        observations.append(camera.process_frame(frame))
    return CameraOutput([*filter(None, observations), camera.finish_stream()]), camera


def make_static_person_scene(**options):
    return make_concourse_scene(
        42, create_stationary_person(np.random.default_rng(1), arrival_s=-10, dwell_s=60), per_minute=6, **options
    )


@pytest.mark.parametrize("delay_poll_count", [0, 4])
def test_static_person_raises_standing_even_with_delayed_results(delay_poll_count):
    scene = make_static_person_scene()
    detector = ScriptedInferenceClient(scene, delay_poll_count=delay_poll_count)
    output, _ = run_camera(scene, detector)
    assert output.alert_kinds == ["standing"]
    assert output.results.alerts[0].raised_s < 34
    assert len(detector.request_times_s) <= 1.3 * scene.duration_s
    assert len({int(2 * time_s) for time_s in detector.request_times_s}) == len(detector.request_times_s)


def test_low_score_or_masked_static_detection_raises_no_alert():
    scene = make_static_person_scene()
    assert (
        run_camera(scene, ScriptedInferenceClient(scene, lambda _, boxes: boxes * (1, 1, 1, 1, 0.93)))[0].alert_kinds
        == []
    )
    assert (
        run_camera(scene, ScriptedInferenceClient(scene), masks=[[(140, 60), (180, 60), (180, 130), (140, 130)]])[
            0
        ].alert_kinds
        == []
    )


def test_dense_crowd_from_first_frame_raises_congestion():
    scene = SyntheticScene("jam", SMALL_CORRIDOR, make_dense_crowd(stop_s=-5, x_m=(-3, 3), per_m2=3), 24, fps=5)
    assert "congestion" in run_camera(scene, ScriptedInferenceClient(scene))[0].alert_kinds


@pytest.mark.parametrize(
    ("transform", "expected_reliability"),
    [
        (lambda _, boxes: boxes[:0], False),
        (lambda _, boxes: np.array([[0.05, 0.05, 0.1, 0.3, 0.99]]), False),
        (lambda _, boxes: None, None),
    ],
    ids=["no detections", "false positives", "no response"],
)
def test_unreliable_detector_does_not_change_output(transform, expected_reliability):
    scene = make_concourse_scene(20, create_running_person(np.random.default_rng(2), crossing_time_s=12))
    output, camera = run_camera(scene, ScriptedInferenceClient(scene, transform))
    baseline_output, _ = run_camera(scene, None)
    assert camera.vision_pipeline.inference.is_detector_reliable is expected_reliability
    assert output.alert_kinds == baseline_output.alert_kinds == ["running"]
    assert [track.points.tolist() for track in output.tracks] == [
        track.points.tolist() for track in baseline_output.tracks
    ]


@pytest.mark.parametrize("result_after_failure", [None, np.empty((0, 5))], ids=["no response", "no detections"])
def test_standing_and_congestion_are_raised_after_reliable_detector_fails(result_after_failure):
    standing_scene = make_concourse_scene(
        50, create_stationary_person(np.random.default_rng(1), arrival_s=12, dwell_s=60)
    )
    congestion_scene = replace(make_concourse_scene(50, *make_dense_crowd(stop_s=30)), fps=5)
    for scene, kind in ((standing_scene, "standing"), (congestion_scene, "congestion")):
        detector = ScriptedInferenceClient(scene, lambda time_s, boxes: boxes if time_s < 16 else result_after_failure)
        output, _ = run_camera(scene, detector)
        assert kind in output.alert_kinds


def test_stationary_object_that_is_never_detected_raises_no_alert():
    scene = make_concourse_scene(
        55, create_stationary_person(np.random.default_rng(1), arrival_s=20, dwell_s=60), per_minute=40
    )
    scene_without_object = replace(scene, people=scene.people[1:])
    assert run_camera(scene, None)[0].alert_kinds == ["standing"]
    assert run_camera(scene, ScriptedInferenceClient(scene_without_object))[0].alert_kinds == []


@pytest.mark.parametrize("seed", range(20))
def test_postprocessing_gives_distinct_boxes_within_frame(seed):
    detections = np.random.default_rng(seed).uniform(-0.2, 1.2, (seed * 5, 5))
    boxes = postprocess_detections(detections, np.full((90, 160), 255, np.uint8))
    assert (boxes[:, :4] >= 0).all() and (boxes[:, :2] <= (160, 90)).all()
    assert (np.triu(compute_iou_matrix(boxes, boxes), 1) < NMS_IOU_THRESHOLD).all()


@pytest.mark.long
@pytest.mark.parametrize("name", MIN_ACCURACY_BY_VIDEO)
def test_real_detector_meets_accuracy_thresholds(data, detr, name, tmp_path):
    crowdwatch.analyze(find_video(name), tmp_path, detector=detr)
    metrics = score_tracking(tmp_path, find_video(name))
    assert metrics["MOTA"] >= MIN_ACCURACY_BY_VIDEO[name][0]
    assert metrics["IDF1"] >= MIN_ACCURACY_BY_VIDEO[name][1]


@pytest.mark.long
def test_real_detector_finds_static_person_and_congestion_from_first_frame(detr, tmp_path):
    rng = np.random.default_rng(1)
    positions_m = (-2.2, 1) + (0.5 + np.outer(np.arange(60), (0.755, 0.57))) % 1 * (4.4, 4)
    congestion_scene = SyntheticScene(
        "jam",
        Corridor(),
        [create_person_from_waypoints(rng, [(-5, x, y), (60, x, y)]) for x, y in positions_m.tolist()],
        24,
        fps=5,
    )
    for scene, kind in ((make_static_person_scene(corridor=Corridor()), "standing"), (congestion_scene, "congestion")):
        video = tmp_path / f"{kind}.mp4"
        write_video(scene, video)
        assert [alert.kind for alert in crowdwatch.analyze(video, tmp_path / kind, detector=detr).alerts] == [kind]
