"""Detects upright people in the foreground, also where their blobs have merged or fragmented.

A person is a silhouette with the height map's height at that position. One is fitted near each prediction, and
unexplained foreground is then searched for new people.
"""

import numpy as np
from numba import njit

from common.geometry.arrays import ByteArray, FloatArray, IntArray
from edge.detection.background.silhouette_fit import NEW_POSITION_STD_PX, fit_detection
from edge.detection.interface import DetectorInput
from edge.records.appearance import BODY_BAND_COUNT, COLOUR_BIN_COUNT
from edge.records.blobs import AREA
from edge.records.detections import (
    DETECTION_FIELD_COUNT,
    FOREGROUND_RATIO,
    HEIGHT,
    HEIGHT_RATIO,
    MAX_DETECTION_COUNT,
    PERSON_ASPECT_RATIO,
    POSITION_STD,
    VISIBILITY,
    WIDTH,
    DetectionPrior,
    Detections,
    X,
    Y,
)
from edge.records.foreground import NON_SHADOW_BIT
from edge.records.height_map import RELATIVE_HEIGHT_STD, HeightMap, predict_height_px
from edge.records.silhouette import (
    BODY_AREA_RATIO,
    TORSO,
    compute_half_width,
)

SEARCH_RADIUS_STDS = 1.8  # around the predicted position
MAX_SEARCH_RADIUS_HEIGHTS = 0.6  # however uncertain the prediction
VERTICAL_SEARCH_RATIO = 0.7  # the vertical search radius over the horizontal one
MIN_UNEXPLAINED_AREA_RATIO = 0.33  # of a person's area must be unexplained in a blob before it is searched
MIN_NEW_VISIBILITY = 0.38  # for a new detection
MIN_NEW_FOREGROUND_RATIO = 0.46
# A new person's feet are searched from this far below the blob's top to this far below its bottom.
FOOT_SEARCH_TOP_HEIGHTS = 0.6
FOOT_SEARCH_BOTTOM_HEIGHTS = 0.1
FULL_HEIGHT_RATIO = 1 - 2 * RELATIVE_HEIGHT_STD  # a blob this tall, relative to the height map, ends at the feet
MIN_REFLECTION_AREA_RATIO = 0.5  # of the blob's area; the contact shadow at the feet is far smaller
MAX_NEW_DETECTION_COUNT = 40  # per frame


def detect_upright_people(frame: DetectorInput, prior: DetectionPrior) -> Detections | None:
    """Fit the predictions of `prior` to `frame`, the nearest first, and then search for new people.

    Return None unless the view has an upright height map.
    """
    if not (frame.height_map and frame.height_map.is_upright):
        return None
    nearest_first = (-prior.predictions[:, Y]).argsort(kind="stable")
    rows, appearances = _detect_people(
        frame.foreground.planes,
        frame.foreground.pixel_flags,
        frame.blobs,
        frame.height_map,
        prior.predictions,
        nearest_first,
        prior.appearances,
        prior.mean_appearance,
    )
    return Detections(rows, appearances)


@njit(cache=True)
def _detect_people(
    planes: ByteArray,
    pixel_flags: ByteArray,
    blobs: FloatArray,
    height_map: HeightMap,
    predictions: FloatArray,
    fit_order: IntArray,
    track_appearances: FloatArray,
    mean_appearance: FloatArray,
) -> tuple[FloatArray, FloatArray]:
    """Fit `predictions` in `fit_order`, then add new people. Return the detections and their observed appearances."""
    pixel_flags = _remove_reflections(pixel_flags, blobs, height_map)
    detection_count = len(predictions)
    capacity = min(detection_count + MAX_NEW_DETECTION_COUNT, max(detection_count, MAX_DETECTION_COUNT))
    detections = np.zeros((capacity, DETECTION_FIELD_COUNT))
    appearances = np.empty((capacity, BODY_BAND_COUNT, COLOUR_BIN_COUNT))
    observed_appearances = np.empty((capacity, BODY_BAND_COUNT, COLOUR_BIN_COUNT))
    _copy_to_prefix(predictions, detections)
    _copy_to_prefix(track_appearances, appearances)
    for detection in detections[:detection_count]:
        detection[HEIGHT] = detection[HEIGHT_RATIO] * predict_height_px(height_map, detection[X], detection[Y])
    for index in fit_order:
        x, y = predictions[index, X], predictions[index, Y]
        max_radius = MAX_SEARCH_RADIUS_HEIGHTS * predictions[index, HEIGHT]
        radius = min(SEARCH_RADIUS_STDS * predictions[index, POSITION_STD] + 1, max_radius)
        window = x - radius, x + radius, y - VERTICAL_SEARCH_RATIO * radius, y + VERTICAL_SEARCH_RATIO * radius
        fit_detection(
            planes,
            pixel_flags,
            height_map,
            detections[:detection_count],
            appearances,
            mean_appearance,
            index,
            window,
            observed_appearances[index],
        )

    for blob in blobs:
        height = predict_height_px(height_map, blob[X], blob[Y])
        if height < height_map.min_height_px or blob[AREA] <= MIN_UNEXPLAINED_AREA_RATIO * BODY_AREA_RATIO * height**2:
            continue
        blob_top = blob[Y] - blob[HEIGHT]
        window_top = min(blob_top + FOOT_SEARCH_TOP_HEIGHTS * height, blob[Y])
        window_bottom = max(blob_top + height, blob[Y] + FOOT_SEARCH_BOTTOM_HEIGHTS * height)
        window = blob[X] - blob[WIDTH] / 2, blob[X] + blob[WIDTH] / 2, window_top, window_bottom
        farthest_height = predict_height_px(height_map, blob[X], window_top)
        min_unexplained_px = MIN_UNEXPLAINED_AREA_RATIO * BODY_AREA_RATIO * farthest_height**2
        while detection_count < capacity:
            index = detection_count
            if _count_unexplained_pixels(pixel_flags, blob, detections[:index]) < min_unexplained_px:
                break
            width = PERSON_ASPECT_RATIO * height
            detections[index] = blob[X], blob[Y], width, height, NEW_POSITION_STD_PX, 0.5, 0.0, 0.0, 1.0
            _copy_to_prefix(mean_appearance, appearances[index])
            fit_detection(
                planes,
                pixel_flags,
                height_map,
                detections[: index + 1],
                appearances,
                mean_appearance,
                index,
                window,
                observed_appearances[index],
            )
            if detections[index, VISIBILITY] < MIN_NEW_VISIBILITY:
                break
            if detections[index, FOREGROUND_RATIO] < MIN_NEW_FOREGROUND_RATIO:
                break
            _copy_to_prefix(observed_appearances[index], appearances[index])
            detection_count += 1
    return detections[:detection_count], observed_appearances[:detection_count]


@njit(cache=True)
def _remove_reflections(pixel_flags: ByteArray, blobs: FloatArray, height_map: HeightMap) -> ByteArray:
    """Return a copy of `pixel_flags` without the reflections below those `blobs` that have a person's height.

    A reflection consists of shadow-like pixels. Elsewhere those may be grey clothing and count as foreground, so it
    would pull the silhouette downwards.
    """
    cleaned_flags = pixel_flags.copy()
    for blob in blobs:
        height = predict_height_px(height_map, blob[X], blob[Y])
        if blob[HEIGHT] < FULL_HEIGHT_RATIO * height:
            continue
        left, right = int(blob[X] - blob[WIDTH] / 2), int(blob[X] + blob[WIDTH] / 2)
        rows_below = cleaned_flags[int(blob[Y]) : int(blob[Y] + height)]
        shadow_pixel_count = 0
        for row in rows_below:
            for flags in row[left:right]:
                if flags and not flags & NON_SHADOW_BIT:
                    shadow_pixel_count += 1
        if shadow_pixel_count < MIN_REFLECTION_AREA_RATIO * blob[AREA]:
            continue
        for row in rows_below:
            for column in range(left, right):
                if not row[column] & NON_SHADOW_BIT:
                    row[column] = 0
    return cleaned_flags


@njit(cache=True)
def _copy_to_prefix(source: FloatArray, destination: FloatArray) -> None:
    """Copy `source` to the start of `destination`. Slice assignment is slower, and takes numba seconds to compile."""
    flat_destination = destination.ravel()
    for index, value in enumerate(source.ravel()):
        flat_destination[index] = value


@njit(cache=True)
def _count_unexplained_pixels(pixel_flags: ByteArray, blob: FloatArray, detections: FloatArray) -> int:
    """Count the non-shadow pixels of `blob` that are outside the boxes of all `detections`."""
    left, top = int(blob[X] - blob[WIDTH] / 2), int(blob[Y] - blob[HEIGHT])
    unexplained_mask = pixel_flags[top : int(blob[Y]), left : left + int(blob[WIDTH])] & np.uint8(NON_SHADOW_BIT)
    for detection in detections:
        x, y = detection[X] - left, detection[Y] - top
        half_width = compute_half_width(detection[HEIGHT], TORSO)
        box_top, box_bottom = max(int(y - detection[HEIGHT]), 0), max(int(y), 0)
        box_left, box_right = max(int(x - half_width), 0), max(int(x + half_width + 1), 0)
        unexplained_mask[box_top:box_bottom, box_left:box_right] = 0
    return int(np.count_nonzero(unexplained_mask))
