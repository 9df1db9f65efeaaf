"""A faulty camera must not be reported as an empty corridor, nor a working camera as faulty."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from common.config.camera import CameraSettings
from crowdwatch.synthetic import SyntheticScene
from edge.camera import CameraPipeline
from tests.support.video import (
    SMALL_CORRIDOR,
    convert_to_frames,
    encode_and_decode_video,
    make_concourse_scene,
    process_images,
)

pytestmark = pytest.mark.slow

FPS = 5


@pytest.fixture(scope="module")
def images():
    return list(make_concourse_scene(40, fps=FPS).render_frames())


def process_with_transform_from_15_s(images, transform):
    return process_images([*images[: 15 * FPS], *map(transform, images[15 * FPS :])], FPS)


def shift_image(image, dx_px):
    return cv2.warpAffine(
        image, np.array([[1.0, 0, dx_px], [0, 1, 0]]), SMALL_CORRIDOR.frame_size, borderMode=cv2.BORDER_REFLECT
    )


@pytest.mark.parametrize("is_encoded", [False, True], ids=["raw", "re-encoded with key frames"])
def test_frozen_frame_is_reported_and_ends_tracks(images, is_encoded, tmp_path):
    frozen_images = images[: 15 * FPS] + [images[15 * FPS]] * (45 * FPS)
    input_images = (
        encode_and_decode_video(frozen_images, tmp_path / "a.mp4", FPS, g="10", crf="28")
        if is_encoded
        else frozen_images
    )
    output = process_images(input_images[: 50 * FPS], FPS)  # An encoder treats a file's last seconds differently.
    assert list(output.fault_times_s) == ["frozen"]
    assert 25 <= output.fault_times_s["frozen"][0] <= 36 and output.fault_times_s["frozen"][-1] > 49
    assert max(track.end_s for track in output.tracks) < 36
    assert output.alert_kinds == ["camera_frozen"]
    assert "The picture was frozen" in output.notes


@pytest.mark.parametrize(
    "cover_image",
    [lambda image: cv2.blur(image, (151, 151)), lambda image: cv2.convertScaleAbs(image, alpha=0.01)],
    ids=["cloth", "darkness"],
)
def test_covered_camera_is_reported_and_recovers(images, cover_image):
    output = process_images(
        [cover_image(image) if 15 <= index / FPS < 25 else image for index, image in enumerate(images)], FPS
    )
    assert list(output.fault_times_s) == ["covered"]
    assert output.fault_times_s["covered"][0] <= 19 and output.fault_times_s["covered"][-1] <= 26
    assert output.alert_kinds == ["camera_covered"]
    assert output.compute_recall(make_concourse_scene(40), 28, 39) > 0.9


def test_black_video_is_reported_as_covered():
    output = process_images([np.zeros((180, 320, 3), np.uint8)] * 100, FPS)
    assert list(output.fault_times_s) == ["covered"]
    assert "The picture was covered" in output.notes


@pytest.mark.parametrize(
    "move_image",
    [lambda image: shift_image(image, 8), lambda image: np.roll(cv2.flip(image, 1), 25, axis=0)],
    ids=["small offset", "different view"],
)
def test_moved_camera_is_reported_once_and_tracking_resumes(images, move_image):
    output = process_with_transform_from_15_s(images, move_image)
    assert list(output.fault_times_s) == ["moved"]
    (moved_s,) = output.fault_times_s["moved"]
    assert 15 <= moved_s <= 18
    assert not any(track.start_s < 14 and track.end_s > moved_s for track in output.tracks)
    assert sum(track.start_s > moved_s for track in output.tracks) > 5
    assert "The camera moved once" in output.notes


@pytest.mark.parametrize("speed_px_per_s", [2, 10, 40])
def test_panning_camera_raises_only_camera_moved_alerts(images, speed_px_per_s):
    output = process_images(
        [shift_image(image, speed_px_per_s * index / FPS) for index, image in enumerate(images)], FPS
    )
    assert len(output.fault_times_s["moved"]) >= 5
    assert set(output.alert_kinds) == {"camera_moved"}
    assert "it must be fixed" in output.notes


def test_camera_sway_is_not_a_fault(images):
    output = process_images([shift_image(image, np.sin(index)) for index, image in enumerate(images)], FPS)
    assert output.fault_times_s == {}
    assert output.alert_kinds == []


@pytest.mark.parametrize("encoder_options", [{"crf": "40"}, {"b": "20k"}], ids=["by quality", "by bit rate"])
def test_empty_corridor_at_low_bit_rate_is_not_a_fault(encoder_options, tmp_path):
    empty_images = list(SyntheticScene("test", SMALL_CORRIDOR, [], 50, FPS).render_frames())
    output = process_images(
        encode_and_decode_video(empty_images, tmp_path / "a.mp4", FPS, g="20", **encoder_options), FPS
    )
    assert output.fault_times_s == {}
    assert output.tracks == []
    assert "No scale yet" in output.notes


def test_short_recording_notes_unevaluated_alert_kinds(images):
    assert "Too short to judge standing or loitering" in process_images(images[: 12 * FPS], FPS).notes
    assert "Too short to judge loitering" in process_images(images, FPS).notes


def test_fault_free_recording_has_no_notes():
    assert process_images(replace(make_concourse_scene(65), fps=FPS).render_frames(), FPS).notes == ""


@pytest.mark.parametrize("arrival_s", [0, 15])
def test_crowd_that_fills_the_view_is_not_a_camera_move(images, arrival_s):
    rng = np.random.default_rng(0)
    height, width = images[0].shape[:2]
    # Eighteen lanes of texture move at different speeds, and hide every fixed point.
    texture = cv2.resize(rng.integers(0, 256, (height // 6, 200, 3), np.uint8), None, fx=6, fy=6)
    steps_px = np.repeat(rng.uniform(2, 6, height // 10), 10)

    def draw_crowd(index):
        columns = np.arange(width) + (steps_px[:, None] * index).astype(int)
        return np.ascontiguousarray(texture[np.arange(height)[:, None], columns])

    output = process_images([*images[: arrival_s * FPS], *map(draw_crowd, range(15 * FPS))], FPS)
    assert "moved" not in output.fault_times_s


@pytest.mark.parametrize(
    ("change_image", "expected_faults"),
    [
        (lambda image: image, []),
        (lambda image: cv2.resize(image, None, fx=1.2, fy=1.2), []),
        (lambda image: cv2.convertScaleAbs(image, alpha=0.5), []),
        (lambda image: shift_image(image, 8), ["moved"]),
        (lambda image: shift_image(image, 90), ["moved"]),
        (lambda image: cv2.rotate(image, cv2.ROTATE_180), ["moved"]),
        (lambda image: cv2.rotate(image, cv2.ROTATE_90_CLOCKWISE), ["moved"]),
    ],
    ids=["unchanged", "other resolution", "darker", "small offset", "large offset", "upside down", "quarter turn"],
)
def test_move_while_stopped_is_reported_at_the_start(images, change_image, expected_faults):
    first_camera = CameraPipeline(CameraSettings())
    for frame in convert_to_frames(images[: 12 * FPS], FPS):
        first_camera.process_frame(frame)
    restarted_camera = CameraPipeline(CameraSettings(), first_camera.vision_pipeline.view_model, is_state_recent=True)
    frames = convert_to_frames([change_image(image) for image in images[20 * FPS : 26 * FPS]], FPS)
    observations = filter(None, map(restarted_camera.process_frame, frames))
    assert [observation.fault for observation in observations if observation.fault] == expected_faults


def test_outage_does_not_lower_the_frame_rate_below_the_tracking_limit(images):
    camera = CameraPipeline(CameraSettings())
    for start_s in (0, 600):
        for frame in convert_to_frames(images[: 10 * FPS], FPS, start_s):
            camera.process_frame(frame)
    assert camera.finish_stream().view.fps == pytest.approx(FPS, rel=0.15)


def test_low_frame_rate_notes_that_stampedes_are_not_evaluated(images):
    assert "A stampede cannot be judged at 2.5 frames a second" in process_images(images[:60:2], FPS / 2).notes
