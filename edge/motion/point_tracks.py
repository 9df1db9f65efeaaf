"""Tracks moving corners through a few frames by Lucas-Kanade flow, without a background model or a person size."""

from collections.abc import Sequence

import cv2
import numpy as np
from numba import njit
from numpy.typing import NDArray

from common.geometry.arrays import BoolArray, ByteArray, FloatArray
from edge.records.velocity_field import EMPTY_FIELD, VelocityField

FIELD_FRAME_COUNT = 5  # for two sets of points; each lasts three frames, since few points on a runner last longer
MAX_POINT_COUNT = 150  # in each set
MIN_CROWD_CORNER_COUNT = 30  # in the first set; with fewer, the second is not worth its cost
CHANGE_THRESHOLD = 7  # grey levels between two frames; stationary people and lighting change less
CORNER_QUALITY_RATIO = 0.003  # of the strongest corner's response; dark clothing has little contrast
MIN_CORNER_DISTANCE_PX = 4
WINDOW_SIZE_PX = 8, 8  # about the width of a small person's torso
PYRAMID_LEVEL_COUNT = 3  # of the first step, which finds a point up to about 40 pixels away
TERMINATION_CRITERIA = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 6, 0.05
MAX_ROUND_TRIP_ERROR_PX = 1.0  # tracked backwards, a point must end this close to its start
# The second step may differ from the prediction by this fraction of its length, plus these pixels. Rain does not.
STEP_TOLERANCE_RATIO = 0.6
STEP_TOLERANCE_PX = 0.5
MIN_DISPLACEMENT_PX = 0.7  # a point with less is on the background
# A point counts if another within this radius has the same velocity, within this fraction.
SUPPORT_RADIUS_PX = 24
SUPPORT_TOLERANCE_RATIO = 0.35

TimedLuma = tuple[float, ByteArray]
PointArray = NDArray[np.float32]


def compute_velocity_field(frames: Sequence[TimedLuma], roi_mask: ByteArray) -> VelocityField:
    """Return the points that move steadily in the last of `frames`: pairs of time (seconds) and luma plane.

    Points start where `roi_mask` is 255. The last three frames are used, and in a crowd also the two before them.
    """
    frame_height, frame_width = roi_mask.shape
    positions_px = [EMPTY_FIELD.positions_px]
    velocities_px_per_s = [EMPTY_FIELD.velocities_px_per_s]
    for end_index in range(len(frames), max(len(frames) - FIELD_FRAME_COUNT, 0) + 2, -2):
        first, second, third = frames[end_index - 3 : end_index]
        corners_px = _find_moving_corners(first[1], second[1], roi_mask)
        starts_px, ends_px = _track_corners(corners_px, first, second, third)
        velocities_px_per_s.append((ends_px - starts_px).astype(float) / (third[0] - first[0]))
        positions_px.append(ends_px + velocities_px_per_s[-1] * (frames[-1][0] - third[0]))
        if len(corners_px) < MIN_CROWD_CORNER_COUNT:
            break
    clipped_positions_px = np.concatenate(positions_px).clip(0, (frame_width - 1, frame_height - 1))
    field = VelocityField(clipped_positions_px, np.concatenate(velocities_px_per_s))
    is_supported = _find_supported_points(*field)
    return VelocityField(field.positions_px[is_supported], field.velocities_px_per_s[is_supported])


@njit(cache=True)
def _find_supported_points(positions_px: FloatArray, velocities_px_per_s: FloatArray) -> BoolArray:
    """Return which of `positions_px` have a neighbour of similar `velocities_px_per_s`. A mismatch rarely has one."""
    is_supported = np.zeros(len(positions_px), np.bool_)
    for index in range(len(positions_px)):
        x, y = positions_px[index]
        vx, vy = velocities_px_per_s[index]
        squared_tolerance = SUPPORT_TOLERANCE_RATIO**2 * (vx**2 + vy**2)
        for other in range(len(positions_px)):
            is_near = (positions_px[other, 0] - x) ** 2 + (positions_px[other, 1] - y) ** 2 < SUPPORT_RADIUS_PX**2
            squared_difference = (velocities_px_per_s[other, 0] - vx) ** 2 + (velocities_px_per_s[other, 1] - vy) ** 2
            if other != index and is_near and squared_difference < squared_tolerance:
                is_supported[index] = True
                break
    return is_supported


def _track_corners(
    corners_px: PointArray, first: TimedLuma, second: TimedLuma, third: TimedLuma
) -> tuple[PointArray, PointArray]:
    """Return those `corners_px` of the `first` frame that move steadily, and their positions in the `third`."""
    (first_s, first_luma), (second_s, second_luma), (third_s, third_luma) = first, second, third
    middles_px = _track_points(first_luma, second_luma, corners_px, corners_px, PYRAMID_LEVEL_COUNT)
    returned_px = _track_points(second_luma, first_luma, middles_px, middles_px, PYRAMID_LEVEL_COUNT)
    is_reversible = np.hypot(*(returned_px - corners_px).T) < MAX_ROUND_TRIP_ERROR_PX
    starts_px = corners_px[is_reversible]
    middles_px = middles_px[is_reversible]

    # The second step is predicted, and needs no pyramid, whose coarse levels follow the background.
    steps_px = (middles_px - starts_px) * np.float32((third_s - second_s) / (second_s - first_s))
    predicted_px = middles_px + steps_px
    ends_px = _track_points(second_luma, third_luma, middles_px, predicted_px, 0)
    tolerances_px = STEP_TOLERANCE_RATIO * np.hypot(*steps_px.T) + STEP_TOLERANCE_PX
    is_steady = np.hypot(*(ends_px - predicted_px).T) < tolerances_px
    is_steady &= np.hypot(*(ends_px - starts_px).T) >= MIN_DISPLACEMENT_PX
    return starts_px[is_steady], ends_px[is_steady]


def _find_moving_corners(luma: ByteArray, next_luma: ByteArray, roi_mask: ByteArray) -> PointArray:
    """Return corners of `luma` that differ in `next_luma`. They are sought at half resolution, where anything moves."""
    half_size = (luma.shape[1] + 1) // 2, (luma.shape[0] + 1) // 2
    differences = cv2.resize(cv2.bitwise_and(cv2.absdiff(luma, next_luma), roi_mask), half_size)
    _, changed_mask = cv2.threshold(differences, CHANGE_THRESHOLD, 255, cv2.THRESH_BINARY)
    left, top, width, height = cv2.boundingRect(changed_mask)
    if not width:
        return np.empty((0, 2), np.float32)
    box = np.s_[top : top + height, left : left + width]
    corners = cv2.goodFeaturesToTrack(
        cv2.resize(luma, half_size)[box],
        MAX_POINT_COUNT,
        CORNER_QUALITY_RATIO,
        MIN_CORNER_DISTANCE_PX / 2,
        mask=changed_mask[box],
    )
    half_corners_px = np.reshape(() if corners is None else corners, (-1, 2)) + np.array([left, top])
    return np.asarray(2 * half_corners_px + 0.5, np.float32)


def _track_points(
    luma: ByteArray, next_luma: ByteArray, points_px: PointArray, predicted_px: PointArray, level_count: int
) -> PointArray:
    """Return where `points_px` of `luma` are in `next_luma`, searching from `predicted_px` on `level_count` levels.

    A point that is lost is returned far outside the frame.
    """
    if not len(points_px):
        return points_px
    next_points_px, status, _ = cv2.calcOpticalFlowPyrLK(
        luma,
        next_luma,
        points_px,
        predicted_px.copy(),
        winSize=WINDOW_SIZE_PX,
        maxLevel=level_count,
        criteria=TERMINATION_CRITERIA,
        flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
    )
    return np.where(status.reshape(-1, 1), next_points_px, -max(luma.shape)).astype(np.float32)
