"""Illumination must not be detected as people: switches, fades, infrared, shadows, reflections and noise."""

import cv2
import numpy as np
import pytest
from numpy.random import default_rng

from common.protocol.messages import GRID_COLUMNS, GRID_ROWS
from crowdwatch.synthetic import SyntheticScene, create_stationary_person
from crowdwatch.synthetic.sprites import project_body
from tests.support.video import SMALL_CORRIDOR, make_concourse_scene, make_dense_crowd, process_images, process_scene

pytestmark = pytest.mark.slow

CHANGE_S = 20
FADE_DURATION_S = 6


@pytest.fixture(scope="module")
def standing_scene():
    scene = make_concourse_scene(48, create_stationary_person(default_rng(0), 14, 60), fps=5)
    return scene, list(scene.render_frames())


def apply_gain(image, gain):
    return cv2.convertScaleAbs(image, alpha=gain)


def apply_gain_to_left_half(image, gain):
    return (image * np.interp(np.arange(image.shape[1]), [130, 190], [gain, 1])[:, None]).astype(np.uint8)


def to_infrared(image):
    response_curve = (220 * np.linspace(0, 1, 256) ** 0.75).astype(np.uint8)
    return cv2.cvtColor(response_curve[image[..., 2]], cv2.COLOR_GRAY2BGR)


def compute_fade_gain(time_s):
    return np.interp(time_s, [CHANGE_S, CHANGE_S + FADE_DURATION_S], [1, 0.45])


LIGHTING_CHANGES = {
    "switched off": lambda time_s, image: apply_gain(image, 1 if time_s < CHANGE_S else 0.45),
    "switched on": lambda time_s, image: apply_gain(image, 0.4 if time_s < CHANGE_S else 1),
    "faded": lambda time_s, image: apply_gain(image, compute_fade_gain(time_s)),
    "half switched": lambda time_s, image: apply_gain_to_left_half(image, 1 if time_s < CHANGE_S else 0.55),
    "half faded": lambda time_s, image: apply_gain_to_left_half(image, compute_fade_gain(time_s)),
    "to infrared": lambda time_s, image: image if time_s < CHANGE_S else to_infrared(image),
    "to infrared and back": lambda time_s, image: to_infrared(image) if CHANGE_S - 5 < time_s < CHANGE_S else image,
}


@pytest.mark.parametrize("change", LIGHTING_CHANGES)
def test_lighting_change_raises_no_alert_and_keeps_stationary_track(standing_scene, change):
    scene, images = standing_scene
    output = process_images(
        (LIGHTING_CHANGES[change](index / scene.fps, image) for index, image in enumerate(images)), scene.fps
    )
    assert output.alert_kinds == ["standing"]
    assert output.compute_track_coverage(scene, scene.people[0], 14, 47) == 1
    change_end_s = CHANGE_S + FADE_DURATION_S if "faded" in change else CHANGE_S
    assert output.compute_recall(scene, change_end_s + 2, 47) > 0.8
    assert output.compute_false_track_duration_s(scene) <= 10
    assert output.fault_times_s == {}


def test_frame_filling_crowd_is_not_classified_as_lighting():
    # The lower part of the view, which is all ground.
    people = [
        *make_concourse_scene(10, per_minute=50).people,
        *make_dense_crowd(stop_s=28, x_m=(-5.5, 4.5), y_m=(-2.5, 4.5), per_m2=3),
    ]
    output = process_scene(
        SyntheticScene("test", SMALL_CORRIDOR, people, 30, fps=5), lambda _, image: image[50:150, 60:260].copy()
    )
    regions = output.observations[-2].regions
    assert sum(region.occupied_percent for region in regions) / (GRID_COLUMNS * GRID_ROWS) > 75
    assert output.fault_times_s == {}


@pytest.mark.parametrize(("gain", "noise_std"), [(0.3, 3), (0.3, 6), (0.15, 4)])
def test_low_light_sensor_noise_is_not_tracked(standing_scene, gain, noise_std):
    scene, images = standing_scene
    rng = default_rng(0)
    noise_image = rng.normal(0, noise_std, (600, 320, 3)).astype(np.float32)
    noisy_images = (
        cv2.addWeighted(image, gain, noise_image[rng.integers(400) :][:180], 1, 0, dtype=cv2.CV_8U) for image in images
    )
    output = process_images(noisy_images, scene.fps)
    assert output.alert_kinds == ["standing"]
    assert output.compute_recall(scene, 1, 47) > 0.9
    assert output.compute_false_track_duration_s(scene) <= 3


def process_with_ground_effect(scene, kind):
    def draw_ground_effect(time_s, image):
        """Project each person onto the ground: sheared and grey as a shadow, or mirrored as a reflection."""
        ground_image = image.copy()
        bodies_image = np.zeros_like(image)
        for box in scene.compute_boxes(time_s):
            person = scene.people[box.person_id - 1]
            body_image = np.zeros_like(image)
            foot_y = box.top + box.height
            project_body(person, person.compute_pose(time_s), SMALL_CORRIDOR).draw(body_image)
            shear, length_ratio = (0.9, 0.3) if kind == "shadow" else (0, 0.9)
            projected_image = cv2.warpAffine(
                body_image,
                np.array([[1, -shear, shear * foot_y], [0, -length_ratio, (1 + length_ratio) * foot_y]]),
                SMALL_CORRIDOR.frame_size,
            )
            effect_image = 0.7 * image if kind == "shadow" else 0.75 * image + 0.25 * projected_image
            np.copyto(ground_image, effect_image, "unsafe", projected_image.any(axis=2, keepdims=True))
            bodies_image |= body_image
        return np.where(bodies_image.any(axis=2, keepdims=True), image, ground_image)

    return process_scene(scene, draw_ground_effect)


@pytest.mark.parametrize("seed", range(1, 5))
def test_ground_reflections_barely_reduce_recall_across_seeds(seed):
    scene = make_concourse_scene(25, fps=5, seed=seed)
    recall = process_with_ground_effect(scene, "reflection").compute_recall(scene, 1, 24)
    baseline_recall = process_scene(scene).compute_recall(scene, 1, 24)
    assert recall > baseline_recall - 0.05


@pytest.mark.parametrize("kind", ["shadow", "reflection"])
def test_long_shadows_and_ground_reflections_are_not_tracked(kind):
    scene = make_concourse_scene(25, fps=5)
    output = process_with_ground_effect(scene, kind)
    assert output.compute_recall(scene, 1, 24) > 0.9
    assert len(output.tracks) <= len(process_scene(scene).tracks) + 2
    assert output.compute_median_speed_mps() == pytest.approx(1.3, rel=0.2)
