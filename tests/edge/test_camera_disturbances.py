"""Disturbances of real cameras, on synthetic scenes: each is either compensated or reported as a fault."""

import cv2
import numpy as np
import pytest
from numpy.random import default_rng

from common.config.camera import CameraSettings
from crowdwatch.synthetic import SyntheticScene, create_stationary_person, create_walking_person
from edge.camera import CameraPipeline
from edge.runners.scene_file import MAX_BACKGROUND_AGE_S, SceneCheckpoint
from tests.support.video import (
    SMALL_CORRIDOR,
    CameraOutput,
    convert_to_frames,
    make_concourse_scene,
    make_dense_crowd,
    process_images,
    repeat_mirrored_sequence,
)

pytestmark = pytest.mark.slow

FPS = 5


@pytest.fixture(scope="module")
def standing_scene():
    scene = make_concourse_scene(60, create_stationary_person(default_rng(0), 14, 90), fps=FPS)
    return scene, list(scene.render_frames())


@pytest.fixture(scope="module")
def congestion_images():
    """10 s of sparse traffic, a crowd that arrives and stops at 26 s, and 40 s of that crowd stationary."""
    arrival_images = list(
        SyntheticScene(
            "test",
            SMALL_CORRIDOR,
            [*make_concourse_scene(10, per_minute=40).people, *make_dense_crowd(stop_s=26)],
            30,
            FPS,
        ).render_frames()
    )
    return [*arrival_images, *repeat_mirrored_sequence(arrival_images[-18:], 40 * FPS)]


def transform_images(images, transform):
    return [transform(index / FPS, image.copy()) for index, image in enumerate(images)]


def warp_image(image, x, y, degrees=0.0):
    matrix = cv2.getRotationMatrix2D((160, 90), degrees, 1) + np.array([[0, 0, x], [0, 0, y]])
    return cv2.warpAffine(image, matrix, SMALL_CORRIDOR.frame_size, borderMode=cv2.BORDER_REFLECT)


def add_flicker_bands(time_s, image):
    gains = 1 + 0.18 * np.sin(np.arange(len(image)) / 14 + 2 * time_s)
    return (image * gains[:, None, None]).clip(0, 255).astype(np.uint8)


def draw_flag(time_s, image):
    for x in range(30, 52):
        top = 125 + round(4 * np.sin(x / 3 + 7 * time_s))
        image[top : top + 18, x] = 30, 30, 200
        image[top + 18 : top + 40, x] = 30, 200, 220
    return image


def draw_timestamp(time_s, image):
    return cv2.putText(image, f"12:00:{time_s:04.1f}", (4, 16), 0, 0.55, (255, 255, 255), 2)


def draw_rain(time_s, image):
    drop_count = 70 if time_s > 20 else 0
    rng = default_rng(round(time_s * FPS))
    for x, y in rng.integers(0, SMALL_CORRIDOR.frame_size, (drop_count, 2)).tolist():
        cv2.line(image, (x, y), (x + 2, y + 14), (250, 250, 250), 2)
    return image


def shake_image(time_s, image):
    amplitude_px = 18 if time_s > 20 else 0
    dx, dy = amplitude_px * np.sin([11 * time_s, 7 * time_s])
    return warp_image(image, dx, dy)


COMPENSATED_DISTURBANCES = {
    "sway": lambda time_s, image: warp_image(
        image, 3 * np.sin(5 * time_s), 2 * np.sin(3 * time_s), 0.4 * np.sin(4 * time_s)
    ),
    "flicker bands": add_flicker_bands,
    "flag": draw_flag,
    "timestamp overlay": draw_timestamp,
    "infrared": lambda time_s, image: cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), cv2.COLOR_GRAY2BGR),
}
REPORTED_DISTURBANCES = {
    "clutter": draw_rain,
    "shaking": shake_image,
    "upside_down": lambda time_s, image: cv2.flip(image, -1),
}


@pytest.mark.parametrize("disturbance", COMPENSATED_DISTURBANCES)
def test_compensated_disturbance_leaves_only_standing_alert(standing_scene, disturbance):
    scene, images = standing_scene
    output = process_images(transform_images(images, COMPENSATED_DISTURBANCES[disturbance]), FPS)
    assert output.alert_kinds == ["standing"]
    assert output.compute_track_coverage(scene, scene.people[0], 15, 59) == 1
    assert output.compute_recall(scene, 1, 59) > 0.9


@pytest.mark.parametrize("fault_cause", REPORTED_DISTURBANCES)
def test_unreliable_frames_are_reported_with_fault_cause(standing_scene, fault_cause):
    output = process_images(transform_images(standing_scene[1], REPORTED_DISTURBANCES[fault_cause]), FPS)
    assert output.alert_kinds == ["camera_unreliable"]
    assert {observation.fault_cause for observation in output.observations[-25:]} == {fault_cause}
    assert "The picture was unreliable" in output.notes


def test_calibration_timeout_is_reported(congestion_images):
    output = process_images(repeat_mirrored_sequence(congestion_images[132:150], 75 * FPS), FPS)
    assert output.alert_kinds == ["camera_unreliable"]
    assert "size could not be learned" in output.results.alerts[0].reason


def test_rotation_and_pixel_aspect_settings_correct_the_frame(standing_scene):
    rotated_images = [
        cv2.resize(np.rot90(image), (180, 160), interpolation=cv2.INTER_AREA) for image in standing_scene[1]
    ]
    output = process_images(rotated_images, FPS, rotation=90, pixel_aspect=0.5)
    assert output.alert_kinds == ["standing"]
    assert output.observations[-1].view.size == (160, 180)
    assert output.compute_median_speed_mps() == pytest.approx(
        process_images(standing_scene[1], FPS).compute_median_speed_mps(), rel=0.1
    )


def test_frozen_frame_is_detected_under_timestamp_overlay(standing_scene):
    images = standing_scene[1][: 15 * FPS] + [standing_scene[1][15 * FPS]] * (20 * FPS)
    assert process_images(transform_images(images, draw_timestamp), FPS).alert_kinds == ["camera_frozen"]


def test_close_occluder_in_first_frame_is_not_a_camera_move(standing_scene):
    def draw_passing_occluder(time_s, image):
        image[:, round(150 * time_s) : round(150 * time_s) + 170] = standing_scene[1][0][::-1][:, :1] // 2
        return image

    assert (
        process_images(transform_images(standing_scene[1][: 20 * FPS], draw_passing_occluder), FPS).fault_times_s == {}
    )


def process_with_gap(images, start_s, gap_s):
    camera = CameraPipeline(CameraSettings())
    frames = (frame for frame in convert_to_frames(images, FPS) if not start_s < frame.time_s < start_s + gap_s)
    return CameraOutput([*filter(None, map(camera.process_frame, frames)), camera.finish_stream()])


@pytest.mark.parametrize(("start_s", "gap_s"), [(25, 3.5), (25, 10), (11, 9), (47, 10)])
def test_standing_alert_survives_frame_gap(standing_scene, start_s, gap_s):
    (alert,) = process_with_gap(standing_scene[1], start_s, gap_s).results.alerts
    assert (alert.kind, alert.end_s, alert.unobserved) == ("standing", None, False)


@pytest.mark.parametrize("gap_s", [3.5, 10])
def test_congestion_that_starts_during_gap_is_detected(congestion_images, gap_s):
    alerts = process_with_gap(congestion_images, 28 - gap_s, gap_s).results.alerts
    assert [alert.end_s for alert in alerts if alert.kind == "congestion"] == [None]


@pytest.mark.parametrize("downtime_s", [20, 5 * MAX_BACKGROUND_AGE_S])
def test_congestion_is_detected_after_restart(congestion_images, tmp_path, downtime_s):
    first_camera = CameraPipeline(CameraSettings())
    for frame in convert_to_frames(congestion_images[: 35 * FPS], FPS):
        first_camera.process_frame(frame)
    SceneCheckpoint(tmp_path, "hall").save_state(35, first_camera.vision_pipeline.view_model)
    view_model, is_recent = SceneCheckpoint(tmp_path, "hall").load_state(35 + downtime_s)
    mirrored_images = [cv2.flip(image, 1) for image in congestion_images[: 10 * FPS]]
    for images, expected_kinds in (
        (congestion_images[40 * FPS :], ["congestion"]),
        (mirrored_images, ["camera_moved"]),
    ):
        restarted_camera = CameraPipeline(CameraSettings(), view_model, is_state_recent=is_recent)
        output = CameraOutput(
            [
                *filter(None, map(restarted_camera.process_frame, convert_to_frames(images, FPS))),
                restarted_camera.finish_stream(),
            ]
        )
        assert output.alert_kinds == expected_kinds


def test_corrupt_scene_file_loads_as_no_state(tmp_path):
    checkpoint = SceneCheckpoint(tmp_path, "hall")
    checkpoint._path.write_bytes(b"PK\x03\x04 cut off")
    assert checkpoint.load_state(0) == (None, False)


@pytest.mark.parametrize("masked_ratio", [0.1, 0.5])
def test_person_with_masked_feet_raises_no_alert(standing_scene, masked_ratio):
    scene, images = standing_scene
    (x, y), (_, top) = scene.corridor.to_pixels(
        *scene.people[0].interpolate_position(30), [0, scene.people[0].height_m]
    )
    top = y - masked_ratio * (y - top)
    mask = [(x - 25, top), (x + 25, top), (x + 25, y + 12), (x - 25, y + 12)]
    assert process_images(images, FPS, masks=[mask]).alert_kinds == []


def test_stampede_is_detected_within_three_seconds_but_not_for_two_runners():
    def process_runners(runner_count):
        rng = default_rng(1)
        runners = [
            create_walking_person(rng, 22 + 0.1 * index, y=rng.uniform(0.5, 6), speed_mps=4)
            for index in range(runner_count)
        ]
        return process_images(make_concourse_scene(26, *runners).render_frames())

    (alert,) = [alert for alert in process_runners(14).results.alerts if alert.kind == "stampede"]
    assert alert.raised_s <= 23.5  # They enter the view about two seconds before they pass its centre.
    assert "stampede" not in process_runners(2).alert_kinds
