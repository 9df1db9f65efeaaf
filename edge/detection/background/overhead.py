"""Detects people without a silhouette model: in an overhead view, or before there is a height map.

A morphological opening cuts thin links between blobs. Each remaining core is one person, unless several are predicted
in it. Each nearby foreground pixel is then assigned to the nearest person.
"""

import cv2
import numpy as np
from numba import njit

from common.geometry.arrays import ByteArray, FloatArray
from edge.detection.background.blobs import measure_blobs
from edge.detection.interface import DetectorInput
from edge.records.appearance import BODY_BAND_COUNT, COLOUR_BIN_COUNT, get_colour_bin
from edge.records.blobs import AREA
from edge.records.detections import (
    DETECTION_FIELD_COUNT,
    HEIGHT,
    HEIGHT_RATIO,
    MAX_DETECTION_COUNT,
    WIDTH,
    DetectionPrior,
    Detections,
    X,
    Y,
)
from edge.records.foreground import NON_SHADOW_BIT, SHADOW_PIXEL_WEIGHT, STATIC_BIT

DEFAULT_PERSON_AREA_RATIO = 0.003  # of the frame: a person's area until there is a height map
OPENING_KERNEL = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (3, 3))  # thinner links are cut
MAX_ASSIGNMENT_RADIUS = 2.5  # half-widths and half-heights from a box's centre, within which a point belongs to it
PREDICTION_MARGIN_RATIO = 0.3  # of a prediction's width, added to those half-sizes when it is assigned
PIXEL_MARGIN_PX = 2.0  # added to them when a pixel is assigned
MIN_SEPARATION_RATIO = 0.5  # of their size; two people's centres are never closer
MIN_NEW_AREA_RATIO = 0.08  # of the typical person's area, for a core to be a new detection
SUM_WEIGHT, SUM_STATIC, SUM_X, SUM_Y, SUM_XX, SUM_YY = range(6)  # a detection's pixel moments
BOX_SIDE_STDS = 4.7  # an ellipse is four standard deviations wide, and limbs extend beyond it


def detect_overhead_people(frame: DetectorInput, prior: DetectionPrior) -> Detections:
    """Divide the foreground of `frame` among the predictions of `prior` and new people. This applies to any view."""
    planes, pixel_flags = frame.foreground.planes, frame.foreground.pixel_flags
    if frame.height_map:
        typical_area_px = frame.height_map.intercept_px**2
    else:
        typical_area_px = DEFAULT_PERSON_AREA_RATIO * pixel_flags.size
    denoised_mask = cv2.medianBlur(pixel_flags & NON_SHADOW_BIT, 3)
    core_mask = cv2.morphologyEx(denoised_mask, cv2.MORPH_OPEN, OPENING_KERNEL)
    contours, _ = cv2.findContours(core_mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    rectangles = np.array([cv2.boundingRect(contour) for contour in contours], np.int64).reshape(-1, 4)
    seeds = _select_seeds(measure_blobs(rectangles, pixel_flags), prior.predictions, typical_area_px)
    rows, appearances = _measure_detections(planes, pixel_flags, seeds, typical_area_px, prior.mean_appearance)
    return Detections(rows, appearances)


@njit(cache=True)
def _select_seeds(cores: FloatArray, predictions: FloatArray, typical_area_px: float) -> FloatArray:
    """Return a box for each of `predictions` (empty if it is absent), and one for each unassigned core."""
    core_indices = [
        _find_nearest_box(cores, box[X], box[Y] - box[HEIGHT] / 2, PREDICTION_MARGIN_RATIO * box[WIDTH])
        for box in predictions
    ]
    for index, core_index in enumerate(core_indices):
        # The oldest tracklets come first, and take precedence over a younger one at the same position.
        if core_index >= 0 and not _is_separated(predictions, core_indices[: index + 1], core_index):
            core_indices[index] = -1
    seeds = np.zeros((len(predictions) + len(cores), 4))
    for index, core_index in enumerate(core_indices):
        if core_index >= 0:
            seeds[index] = cores[core_index, :4] if core_indices.count(core_index) == 1 else predictions[index, :4]
    seed_count = len(predictions)
    for index, core in enumerate(cores):
        is_large = core[AREA] > MIN_NEW_AREA_RATIO * typical_area_px
        if index not in core_indices and is_large and seed_count < MAX_DETECTION_COUNT:
            seeds[seed_count] = core[:4]
            seed_count += 1
    return seeds[:seed_count]


@njit(cache=True)
def _is_separated(predictions: FloatArray, core_indices: list[int], core_index: int) -> bool:
    """Return whether the last prediction of `core_indices` is far enough from the earlier ones in `core_index`."""
    last = predictions[len(core_indices) - 1]
    for index in range(len(core_indices) - 1):
        if core_indices[index] != core_index:
            continue
        other = predictions[index]
        distance_px = np.hypot(last[X] - other[X], last[Y] - last[HEIGHT] / 2 - other[Y] + other[HEIGHT] / 2)
        size_px = np.sqrt(max(last[WIDTH] * last[HEIGHT], other[WIDTH] * other[HEIGHT]))
        if distance_px < MIN_SEPARATION_RATIO * size_px:
            return False
    return True


@njit(cache=True)
def _measure_detections(
    planes: ByteArray, pixel_flags: ByteArray, seeds: FloatArray, typical_area_px: float, mean_appearance: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return a detection and an appearance descriptor from the pixels nearest to each of `seeds`."""
    detections = np.zeros((len(seeds), DETECTION_FIELD_COUNT))
    appearances = np.zeros((len(seeds), BODY_BAND_COUNT, COLOUR_BIN_COUNT))
    for index, (x, y, seed_width, seed_height) in enumerate(seeds):
        moments = np.zeros(6)
        for row in range(max(int(y - 1.5 * seed_height), 0), min(int(y + seed_height / 2), pixel_flags.shape[0])):
            for column in range(max(int(x - seed_width), 0), min(int(x + seed_width), pixel_flags.shape[1])):
                flags = pixel_flags[row, column]
                pixel_x, pixel_y = column + 0.5, row + 0.5
                if flags and _find_nearest_box(seeds, pixel_x, pixel_y, PIXEL_MARGIN_PX) == index:
                    weight = 1.0 if flags & NON_SHADOW_BIT else SHADOW_PIXEL_WEIGHT
                    static_value = 1.0 if flags & STATIC_BIT else 0.0
                    for field, value in enumerate((1.0, static_value, pixel_x, pixel_y, pixel_x**2, pixel_y**2)):
                        moments[field] += weight * value
                    appearances[index, :, get_colour_bin(planes, row, column)] += weight
        appearances[index] = (appearances[index] + mean_appearance) / (moments[SUM_WEIGHT] + 1)
        means = moments / max(moments[SUM_WEIGHT], 1.0)
        width = BOX_SIDE_STDS * np.sqrt(max(means[SUM_XX] - means[SUM_X] ** 2, 1.0))
        height = BOX_SIDE_STDS * np.sqrt(max(means[SUM_YY] - means[SUM_Y] ** 2, 1.0))
        foot_x, foot_y = means[SUM_X], means[SUM_Y] + height / 2
        visibility = min(moments[SUM_WEIGHT] / typical_area_px, 1.0)
        detections[index, :HEIGHT_RATIO] = foot_x, foot_y, width, height, 0.0, means[SUM_STATIC], visibility, visibility
    return detections, appearances


@njit(cache=True)
def _find_nearest_box(boxes: FloatArray, x: float, y: float, margin_px: float) -> int:
    """Return the index of the box nearest to `x`, `y`, relative to its half-size plus `margin_px`, or -1."""
    nearest_index = -1
    min_squared_distance = MAX_ASSIGNMENT_RADIUS**2
    for index in range(len(boxes)):
        dx = (x - boxes[index, X]) / (boxes[index, WIDTH] / 2 + margin_px)
        dy = (y - boxes[index, Y] + boxes[index, HEIGHT] / 2) / (boxes[index, HEIGHT] / 2 + margin_px)
        squared_distance = dx**2 + dy**2
        if boxes[index, WIDTH] and squared_distance < min_squared_distance:
            nearest_index = index
            min_squared_distance = squared_distance
    return nearest_index
