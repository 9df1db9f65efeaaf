"""Converts a velocity field to the ground speeds in each region of the frame."""

import math
from collections import defaultdict
from itertools import product
from statistics import median

import numpy as np

from common.geometry.arrays import FloatArray
from common.geometry.calibration import Calibration
from common.geometry.quantile import compute_quantile
from common.protocol.messages import GRID_COLUMNS, GRID_ROWS
from common.trajectories.speed import MAX_PLAUSIBLE_SPEED_MPS
from edge.records.detections import HEIGHT, WIDTH, X, Y
from edge.records.height_map import HeightMap
from edge.records.velocity_field import VelocityField

POINT_ELEVATION_HEIGHTS = 0.7  # points that move steadily are on the torso and the head
PROJECTION_INTERVAL_S = 0.2  # a velocity is projected to the ground as the displacement in this time
MIN_REGION_POINT_COUNT = 2  # for a region to have its own speed
CROWD_OCCUPANCY_THRESHOLD = 0.4
UPPER_SPEED_QUANTILE = 0.75  # points on a runner are lost more often, and the background slows those on an outline


def compute_region_speeds_mps(
    field: VelocityField,
    occupancies: FloatArray,
    blobs: FloatArray,
    height_map: HeightMap,
    calibration: Calibration,
    frame_size: tuple[int, int],
) -> FloatArray:
    """Return the speed, in m/s, of each region of a frame of `frame_size` pixels; 0 where `field` has no points.

    A region with a crowd, by `occupancies`, has the speed of its median velocity, in which gait and sway cancel.
    Any other has that of its faster points. `blobs` and `height_map` locate the points' feet, and `calibration`
    converts those to metres.
    """
    speeds_mps = np.zeros(GRID_ROWS * GRID_COLUMNS)
    if not len(field.positions_px):
        return speeds_mps
    xs_px = field.positions_px[:, 0]
    foot_ys_px = _estimate_foot_rows_px(field.positions_px, blobs, height_map)
    feet_px = np.column_stack([xs_px, foot_ys_px])
    # The lower the camera, the less vertical flow comes from walking, and the more from the gait's oscillation.
    vertical_weight = max(1 - height_map.slope_y**2, 0)
    if not height_map.is_camera_low:
        vertical_weight /= 1 - POINT_ELEVATION_HEIGHTS * height_map.slope_y  # The feet move further than the torso.
    steps_px = field.velocities_px_per_s * (PROJECTION_INTERVAL_S, vertical_weight * PROJECTION_INTERVAL_S)
    steps_m = calibration.project_points(feet_px + steps_px) - calibration.project_points(feet_px)
    velocities_mps = steps_m @ (1, 1j) / PROJECTION_INTERVAL_S

    heights_px = height_map.intercept_px + height_map.slope_x * xs_px + height_map.slope_y * foot_ys_px
    is_valid = (heights_px >= height_map.min_height_px) & (abs(velocities_mps) < MAX_PLAUSIBLE_SPEED_MPS)
    grouped_velocities = _group_by_region(field.positions_px[is_valid], velocities_mps[is_valid].tolist(), frame_size)
    for region, region_velocities_mps in grouped_velocities.items():
        if occupancies[region] >= CROWD_OCCUPANCY_THRESHOLD:
            median_vx = median(velocity.real for velocity in region_velocities_mps)
            median_vy = median(velocity.imag for velocity in region_velocities_mps)
            speeds_mps[region] = math.hypot(median_vx, median_vy)
        else:
            speeds_mps[region] = compute_quantile(map(abs, region_velocities_mps), UPPER_SPEED_QUANTILE)
    return speeds_mps


def _group_by_region(
    positions_px: FloatArray, velocities: list[complex], frame_size: tuple[int, int]
) -> dict[int, list[complex]]:
    """Return the `velocities` of the points at `positions_px` by region index, in a frame of `frame_size` pixels.

    A region with too few points also gets those of the adjacent regions, and is omitted if they are still too few.
    """
    own_velocities = defaultdict[tuple[int, int], list[complex]](list)
    cells = (positions_px * (GRID_COLUMNS, GRID_ROWS) // frame_size).astype(int).tolist()
    for (column, row), velocity in zip(cells, velocities, strict=True):
        own_velocities[row, column].append(velocity)
    nearby_velocities = defaultdict[tuple[int, int], list[complex]](list)
    for (row, column), cell_velocities in own_velocities.items():
        nearby_rows = range(max(row - 1, 0), min(row + 2, GRID_ROWS))
        nearby_columns = range(max(column - 1, 0), min(column + 2, GRID_COLUMNS))
        for cell in product(nearby_rows, nearby_columns):
            nearby_velocities[cell] += cell_velocities

    velocities_by_region = {}
    for (row, column), cell_velocities in nearby_velocities.items():
        if len(own_velocities[row, column]) >= MIN_REGION_POINT_COUNT:
            velocities_by_region[row * GRID_COLUMNS + column] = own_velocities[row, column]
        elif len(cell_velocities) >= MIN_REGION_POINT_COUNT:
            velocities_by_region[row * GRID_COLUMNS + column] = cell_velocities
    return velocities_by_region


def _estimate_foot_rows_px(positions_px: FloatArray, blobs: FloatArray, height_map: HeightMap) -> FloatArray:
    """Return the row of the feet of the person on whom each of `positions_px` lies; -1 if unknown."""
    xs_px, ys_px = positions_px.T
    if not height_map.is_upright:
        return np.asarray(ys_px)
    if height_map.is_camera_low:
        # All heads are near the horizon, so only the bottom of the point's blob gives the distance.
        is_in_columns = abs(xs_px[:, None] - blobs[:, X]) <= blobs[:, WIDTH] / 2
        is_in_rows = abs(ys_px[:, None] - (blobs[:, Y] - blobs[:, HEIGHT] / 2)) <= blobs[:, HEIGHT] / 2
        return np.asarray(np.where(is_in_columns & is_in_rows, blobs[:, Y], -1).max(axis=1, initial=-1))
    local_heights_px = height_map.intercept_px + height_map.slope_x * xs_px + height_map.slope_y * ys_px
    heights_px = local_heights_px / (1 - POINT_ELEVATION_HEIGHTS * height_map.slope_y)
    return np.asarray(ys_px + POINT_ELEVATION_HEIGHTS * heights_px)
