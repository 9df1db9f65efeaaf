"""Point tracks on generated textures, and their conversion to the speeds of regions."""

import cv2
import numpy as np
import pytest

from common.geometry.calibration import Calibration
from common.protocol.messages import GRID_COLUMNS, GRID_ROWS
from edge.motion.point_tracks import compute_velocity_field
from edge.motion.region_speeds import compute_region_speeds_mps
from edge.records.height_map import HeightMap
from edge.records.velocity_field import VelocityField

FRAME_SIZE = 240, 180
FRAME_INTERVAL_S = 0.1
FULL_MASK = np.full(FRAME_SIZE[::-1], 255, np.uint8)
OVERHEAD_HEIGHT_MAP = HeightMap(10.0, 0.0, 0.0, is_upright=False)
CALIBRATION = Calibration.from_matrix(np.diag([0.05, 0.05, 1]), "measured")


def make_texture(rng, width, height):
    noise = cv2.GaussianBlur(rng.random((height, width)), (0, 0), 2.5)
    return cv2.normalize(noise, None, 20, 235, cv2.NORM_MINMAX).astype(np.uint8)


def render_moving_patch(rng, step_px):
    """Return five timed frames in which a textured patch moves by `step_px` (dx, dy) over another texture."""
    background = make_texture(rng, *FRAME_SIZE)
    patch = make_texture(rng, 50, 70)
    frames = []
    for index in range(5):
        left, top = np.add((95, 55), index * np.array(step_px))
        luma = background.copy()
        luma[top : top + 70, left : left + 50] = patch
        frames.append((index * FRAME_INTERVAL_S, luma))
    return frames


@pytest.mark.parametrize("seed", range(8))
def test_median_velocity_is_that_of_the_moving_patch(seed):
    rng = np.random.default_rng(seed)
    step_px = rng.choice([-1, 1], 2) * rng.integers(1, 7, 2)
    field = compute_velocity_field(render_moving_patch(rng, step_px), FULL_MASK)
    assert len(field.positions_px) >= 30
    assert np.median(field.velocities_px_per_s, axis=0) == pytest.approx(step_px / FRAME_INTERVAL_S, rel=0.05)


def test_static_or_masked_view_has_no_points():
    rng = np.random.default_rng(0)
    assert not len(compute_velocity_field(render_moving_patch(rng, (0, 0)), FULL_MASK).positions_px)
    assert not len(compute_velocity_field(render_moving_patch(rng, (3, 0)), 0 * FULL_MASK).positions_px)


@pytest.mark.parametrize("frame_count", [0, 1, 2])
def test_too_few_frames_have_no_points(frame_count):
    frames = render_moving_patch(np.random.default_rng(0), (3, 0))[:frame_count]
    assert not len(compute_velocity_field(frames, FULL_MASK).positions_px)


@pytest.mark.parametrize("seed", range(4))
def test_rain_has_few_points(seed):
    rng = np.random.default_rng(seed)
    frames = render_moving_patch(rng, (0, 0))
    for _, luma in frames:
        for x, y in rng.integers(0, FRAME_SIZE, (60, 2)).tolist():
            cv2.line(luma, (x, y), (x + 2, y + 12), 255)
    assert len(compute_velocity_field(frames, FULL_MASK).positions_px) < 10


def compute_speeds_in_first_region(velocities_px_per_s, occupancy=0.1):
    field = VelocityField(np.full((len(velocities_px_per_s), 2), 10.0), np.array(velocities_px_per_s, float))
    occupancies = np.full(GRID_ROWS * GRID_COLUMNS, occupancy)
    return compute_region_speeds_mps(field, occupancies, np.empty((0, 7)), OVERHEAD_HEIGHT_MAP, CALIBRATION, FRAME_SIZE)


@pytest.mark.parametrize(("occupancy", "expected_mps"), [(0.9, 0.3), (0.1, 0.5)])
def test_sway_cancels_only_in_a_crowded_region(occupancy, expected_mps):
    assert compute_speeds_in_first_region([(6, 8), (6, -8)] * 3, occupancy)[0] == pytest.approx(expected_mps)


def test_only_adjacent_regions_inherit_a_speed():
    speeds_mps = compute_speeds_in_first_region([(20, 0)] * 3)
    assert np.flatnonzero(speeds_mps).tolist() == [0, 1, GRID_COLUMNS, GRID_COLUMNS + 1]
