"""Tracks boxes from one frame to another by sparse optical flow."""

import math

import cv2
import numpy as np

from common.geometry.arrays import ByteArray, FloatArray
from edge.records.boxes import compute_occlusion_ratios
from edge.records.detections import HEIGHT, WIDTH, X, Y
from edge.tracking.tracklet import Tracklet

# Points on the head and the torso, which move rigidly with the person: x in box widths, y in heights above the feet.
SAMPLE_POINT_OFFSETS = np.array(
    [(0, 0.9), *((dx, elevation) for dx in (-0.15, 0, 0.15) for elevation in (0.78, 0.66, 0.54))]
)
MAX_ROUND_TRIP_ERROR_PX = 1.0  # a point is valid if tracking it backwards ends this close to its start
MIN_VALID_POINT_COUNT = 4  # per box, for a robust median
VELOCITY_STD_PX_PER_S = 20.0  # the measurement noise of the flow
OCCLUSION_THRESHOLD = 0.3  # the occluded fraction above which the points may lie on another person
MAX_FRAME_INTERVAL_S = 0.3  # over a longer interval, points are matched to the wrong person


def update_velocities(
    tracklets: list[Tracklet], previous_image: ByteArray, current_image: ByteArray, interval_s: float
) -> None:
    """Correct the velocity of `tracklets` by the flow from `previous_image` to `current_image`.

    `interval_s` is the time between the two images, in seconds.
    """
    if not tracklets or interval_s > MAX_FRAME_INTERVAL_S:
        return
    boxes = np.array([tracklet.box for tracklet in tracklets])
    velocities = (compute_displacements_px(previous_image, current_image, boxes) / interval_s).tolist()
    occluded_mask = compute_occlusion_ratios(boxes, boxes) > OCCLUSION_THRESHOLD
    for tracklet, (dx, dy), is_occluded in zip(tracklets, velocities, occluded_mask, strict=True):
        if not (is_occluded or math.isnan(dx)):
            tracklet.kalman_filter.correct_velocity(dx, dy, measurement_std=VELOCITY_STD_PX_PER_S)


def compute_displacements_px(previous_image: ByteArray, current_image: ByteArray, boxes: FloatArray) -> FloatArray:
    """Return dx and dy of each of `boxes` from `previous_image` to `current_image`, or NaN where flow fails."""
    displacements_px = np.full((len(boxes), 2), np.nan)
    if not len(boxes):
        return displacements_px
    offsets = SAMPLE_POINT_OFFSETS * boxes[:, None, [WIDTH, HEIGHT]] * (1, -1)
    start_points = (boxes[:, None, [X, Y]] + offsets).reshape(-1, 2).astype(np.float32)
    end_points, status, _ = cv2.calcOpticalFlowPyrLK(
        previous_image, current_image, start_points, start_points.copy(), winSize=(9, 9), maxLevel=3
    )
    returned_points = cv2.calcOpticalFlowPyrLK(
        current_image, previous_image, end_points, end_points.copy(), winSize=(9, 9), maxLevel=3
    )[0]
    is_valid = (status[:, 0] > 0) & (np.hypot(*(returned_points - start_points).T) < MAX_ROUND_TRIP_ERROR_PX)
    point_displacements = np.where(is_valid[:, None], end_points - start_points, np.nan).reshape(
        len(boxes), len(SAMPLE_POINT_OFFSETS), 2
    )
    has_enough_points = is_valid.reshape(len(boxes), -1).sum(axis=1) >= MIN_VALID_POINT_COUNT
    displacements_px[has_enough_points] = np.nanmedian(point_displacements[has_enough_points], axis=1)
    return displacements_px
