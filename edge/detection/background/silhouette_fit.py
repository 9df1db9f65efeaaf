"""Fits one upright silhouette to the foreground.

Each foreground pixel is divided among the silhouettes that cover it, by appearance, depth order and motion. The fit is
the position at which the silhouette scores highest. With `fastmath`, reordering an expression can change the results.
"""

import numpy as np
from numba import njit

from common.geometry.arrays import ByteArray, FloatArray
from edge.records.appearance import BODY_BAND_COUNT, COLOUR_BIN_COUNT, get_colour_bin
from edge.records.detections import (
    FOREGROUND_RATIO,
    HEIGHT,
    HEIGHT_RATIO,
    PERSON_ASPECT_RATIO,
    POSITION_STD,
    STATIC_RATIO,
    VISIBILITY,
    WIDTH,
    X,
    Y,
)
from edge.records.foreground import NON_SHADOW_BIT, SHADOW_PIXEL_WEIGHT, STATIC_BIT
from edge.records.height_map import HeightMap, predict_height_px
from edge.records.silhouette import (
    BODY_AREA_RATIO,
    BODY_PARTS,
    TORSO,
    clamp_coordinate,
    compute_half_width,
    compute_part_bounds,
)

BACKGROUND_PIXEL_COST = 0.55  # within a silhouette, where a pixel that is certainly the person's scores 1
UNKNOWN_PERSON_WEIGHT = 0.07  # of an untracked person, among the candidates for a pixel
NEARER_PERSON_ODDS = 1.3  # that the nearer of two overlapping people is the visible one
DISTANCE_COST = 0.03  # of a silhouette's area, for a position one standard deviation from the prediction
SEARCH_STEPS_PER_HEIGHT = 40
GROUND_STRIP_HEIGHTS = 0.2  # of ground below the feet, at eye level; from higher up, fragments are too small to mislead
DEPTH_TOLERANCE_HEIGHTS = 0.17  # vertically between two foot points, within which the depth order is uncertain
LIMB_MARGIN_HEIGHTS = 0.08  # by which arms and legs extend beyond a silhouette
LIMB_MARGIN_WEIGHT = 0.4  # of a pixel in that margin
MIN_MOTION_WEIGHT = 0.15  # some pixels of a walking person are static, and some of a stationary person move
NEW_COLOUR_WEIGHT = 0.06  # a person may show a colour that is not yet in their descriptor
MIN_COMPETITOR_WEIGHT = 0.017  # so a competing detection has some weight for a pixel of any colour
NEW_POSITION_STD_PX = 1e6  # a new detection has no position prior

SearchWindow = tuple[float, float, float, float]  # left, right, top and bottom


@njit(cache=True, fastmath=True, error_model="numpy")
def fit_detection(
    planes: ByteArray,
    pixel_flags: ByteArray,
    height_map: HeightMap,
    detections: FloatArray,
    appearances: FloatArray,
    mean_appearance: FloatArray,
    index: int,
    window: SearchWindow,
    observed_appearance: FloatArray,
) -> None:
    """Move `detections[index]` to its best foot point in `window`, and fill `observed_appearance`.

    The other detections stay fixed.
    """
    detection = detections[index]
    intercept_px, slope_x, slope_y, is_upright, min_height_px = height_map
    height_ratio = detection[HEIGHT_RATIO]
    height_map = HeightMap(
        height_ratio * intercept_px, height_ratio * slope_x, height_ratio * slope_y, is_upright, min_height_px
    )

    # Crop the pixels that a silhouette in the window can cover.
    min_x, max_x, min_y, max_y = window
    max_height = max(predict_height_px(height_map, min_x, max_y), predict_height_px(height_map, max_x, max_y))
    half_width = PERSON_ASPECT_RATIO * max_height / 2
    left = max(int(min_x - half_width), 0)
    right = min(int(max_x + half_width) + 2, pixel_flags.shape[1])
    top = max(int(min_y - predict_height_px(height_map, detection[X], min_y)) - 2, 0)
    bottom = min(int(max_y + GROUND_STRIP_HEIGHTS * detection[HEIGHT]) + 2, pixel_flags.shape[0])
    row_count = bottom - top
    column_count = right - left
    detection[VISIBILITY] = detection[FOREGROUND_RATIO] = 0
    observed_appearance[:] = 0
    if row_count <= 0 or column_count <= 0:
        return
    crop_flags = np.empty((row_count, column_count), np.uint8)
    colour_bins = np.empty((row_count, column_count), np.uint8)
    for row in range(row_count):
        row_flags = pixel_flags[top + row, left:right]
        for column in range(column_count):
            crop_flags[row, column] = row_flags[column]
            colour_bins[row, column] = get_colour_bin(planes, top + row, left + column) if row_flags[column] else 0

    # Search for the best position.
    competitor_weights = _compute_competitor_weights(crop_flags, colour_bins, detections, appearances, index, top, left)
    integral_images = _compute_score_integrals(
        crop_flags, colour_bins, competitor_weights, appearances[index], mean_appearance, detection[STATIC_RATIO]
    )
    detection[X], detection[Y] = _find_best_position(integral_images, height_map, detection, window, top, left)
    detection[HEIGHT] = predict_height_px(height_map, detection[X], detection[Y])
    detection[WIDTH] = PERSON_ASPECT_RATIO * detection[HEIGHT]

    # Measure the silhouette at that position.
    assigned_area = foreground_area = static_area = in_frame_area = 0.0
    for part in range(len(BODY_PARTS)):
        part_top, part_bottom, part_left, part_right = compute_part_bounds(
            detection[X] - left, detection[Y] - top, detection[HEIGHT], part, row_count, column_count
        )
        band = BODY_PARTS[part][3]
        in_frame_area += (part_bottom - part_top) * (part_right - part_left)
        for row in range(np.uint64(part_top), np.uint64(part_bottom)):
            for column in range(np.uint64(part_left), np.uint64(part_right)):
                flags = crop_flags[row, column]
                if flags:
                    colour_bin = colour_bins[row, column]
                    competitor_weight = competitor_weights[row, column]
                    pixel_weight = 1.0 if flags & NON_SHADOW_BIT else SHADOW_PIXEL_WEIGHT
                    assigned_weight = pixel_weight
                    if competitor_weight:
                        motion_weight = _compute_motion_weight(flags, detection[STATIC_RATIO])
                        person_weight = appearances[index, band, colour_bin] * motion_weight
                        assigned_weight *= _compute_ownership(
                            person_weight, mean_appearance[band, colour_bin], competitor_weight
                        )
                    observed_appearance[band, colour_bin] += assigned_weight
                    assigned_area += assigned_weight
                    foreground_area += pixel_weight
                    if flags & STATIC_BIT:
                        static_area += assigned_weight
    for band in range(BODY_BAND_COUNT):
        scale = 1 / (observed_appearance[band].sum() + 1)
        for colour_bin in range(COLOUR_BIN_COUNT):
            smoothed_count = observed_appearance[band, colour_bin] + mean_appearance[band, colour_bin]
            observed_appearance[band, colour_bin] = smoothed_count * scale
    body_area = BODY_AREA_RATIO * detection[HEIGHT] ** 2
    if detection[HEIGHT] < height_map.min_height_px:
        return
    if detection[Y] > len(pixel_flags):  # The part below the frame does not count as missing.
        body_area = max(in_frame_area, body_area / 2)
    detection[STATIC_RATIO] = static_area / max(assigned_area, 1.0)
    detection[VISIBILITY] = assigned_area / body_area
    detection[FOREGROUND_RATIO] = foreground_area / body_area


@njit(cache=True, fastmath=True, error_model="numpy")
def _compute_score_integrals(
    crop_flags: ByteArray,
    colour_bins: ByteArray,
    competitor_weights: FloatArray,
    appearance: FloatArray,
    mean_appearance: FloatArray,
    static_ratio: float,
) -> FloatArray:
    """Return, for the upper and the lower body, an integral image of each pixel's score for `appearance`."""
    row_count, column_count = crop_flags.shape
    integral_images = np.zeros((BODY_BAND_COUNT, row_count + 1, column_count + 1))
    for row in range(row_count):
        upper_sum = lower_sum = 0.0
        for column in range(column_count):
            flags = crop_flags[row, column]
            if flags:
                colour_bin = colour_bins[row, column]
                competitor_weight = competitor_weights[row, column]
                motion_weight = _compute_motion_weight(flags, static_ratio)
                pixel_weight = 1.0 if flags & NON_SHADOW_BIT else SHADOW_PIXEL_WEIGHT
                upper_sum += pixel_weight * _compute_ownership(
                    appearance[0, colour_bin] * motion_weight, mean_appearance[0, colour_bin], competitor_weight
                )
                lower_sum += pixel_weight * _compute_ownership(
                    appearance[1, colour_bin] * motion_weight, mean_appearance[1, colour_bin], competitor_weight
                )
            else:
                upper_sum -= BACKGROUND_PIXEL_COST
                lower_sum -= BACKGROUND_PIXEL_COST
            integral_images[0, row + 1, column + 1] = integral_images[0, row, column + 1] + upper_sum
            integral_images[1, row + 1, column + 1] = integral_images[1, row, column + 1] + lower_sum
    return integral_images


@njit(cache=True, fastmath=True, error_model="numpy")
def _find_best_position(
    integral_images: FloatArray, height_map: HeightMap, detection: FloatArray, window: SearchWindow, top: int, left: int
) -> tuple[float, float]:
    """Return the foot point in `window` with the highest score. `integral_images` start at `top` and `left`."""
    row_count, column_count = integral_images.shape[1] - 1, integral_images.shape[2] - 1
    step_px = max(1.0, detection[HEIGHT] / SEARCH_STEPS_PER_HEIGHT)
    candidate_xs = np.arange(detection[X] - (detection[X] - window[0]) // step_px * step_px, window[1], step_px)
    silhouette_scores = np.empty(len(candidate_xs))
    strip_ratio = GROUND_STRIP_HEIGHTS * min(height_map.slope_y, 1.0)
    best_score = -np.inf
    best_x, best_y = detection[X], detection[Y]
    for y in np.arange(detection[Y] - (detection[Y] - window[2]) // step_px * step_px, window[3], step_px):
        height = predict_height_px(height_map, detection[X], y)
        silhouette_scores[:] = 0
        for part in range(len(BODY_PARTS)):
            part_top, part_bottom, _, _ = compute_part_bounds(0.0, y - top, height, part, row_count, column_count)
            top_sums = integral_images[BODY_PARTS[part][3], part_top]
            bottom_sums = integral_images[BODY_PARTS[part][3], part_bottom]
            half_width = compute_half_width(height, part)
            for index in range(len(candidate_xs)):
                start = np.uint64(clamp_coordinate(candidate_xs[index] - left - half_width, column_count))
                end = np.uint64(clamp_coordinate(candidate_xs[index] - left + half_width, column_count))
                silhouette_scores[index] += bottom_sums[end] - top_sums[end] - bottom_sums[start] + top_sums[start]

        # Foreground below the feet belongs to a larger person, of whom this silhouette would be a fragment.
        strip_top = clamp_coordinate(y - top, row_count)
        strip_bottom = clamp_coordinate(y - top + strip_ratio * height, row_count)
        half_width = compute_half_width(height, TORSO)
        for index in range(len(candidate_xs)):
            start = np.uint64(clamp_coordinate(candidate_xs[index] - left - half_width, column_count))
            end = np.uint64(clamp_coordinate(candidate_xs[index] - left + half_width, column_count))
            strip_score = (
                integral_images[1, strip_bottom, end]
                - integral_images[1, strip_top, end]
                - integral_images[1, strip_bottom, start]
                + integral_images[1, strip_top, start]
            )
            silhouette_scores[index] -= max(strip_score, 0.0)

        # A compromise between no normalisation and division by the area, which favours a small box in a large person.
        area_normaliser = 1 / (BODY_AREA_RATIO * height * detection[HEIGHT])
        distance_weight = DISTANCE_COST / detection[POSITION_STD] ** 2
        for index in range(len(candidate_xs)):
            squared_distance = (candidate_xs[index] - detection[X]) ** 2 + (y - detection[Y]) ** 2
            score = silhouette_scores[index] * area_normaliser - squared_distance * distance_weight
            if score > best_score:
                best_score = score
                best_x, best_y = candidate_xs[index], y
    return best_x, best_y


@njit(cache=True, inline="always")
def _compute_motion_weight(flags: int, static_ratio: float) -> float:
    return MIN_MOTION_WEIGHT + (static_ratio if flags & STATIC_BIT else 1 - static_ratio)


@njit(cache=True, inline="always")
def _compute_ownership(person_weight: float, mean_weight: float, competitor_weight: float) -> float:
    """Return the probability that a pixel is the person's. `mean_weight` is its colour's in the mean descriptor."""
    person_weight += NEW_COLOUR_WEIGHT * mean_weight
    return person_weight / (person_weight + UNKNOWN_PERSON_WEIGHT * mean_weight + competitor_weight)


@njit(cache=True, fastmath=True, error_model="numpy")
def _compute_competitor_weights(
    crop_flags: ByteArray,
    colour_bins: ByteArray,
    detections: FloatArray,
    appearances: FloatArray,
    index: int,
    top: int,
    left: int,
) -> FloatArray:
    """Return, for each pixel of the crop at `top` and `left`, the total weight of all `detections` except `index`."""
    row_count, column_count = crop_flags.shape
    weights = np.zeros((row_count, column_count))
    for other_index in range(len(detections)):
        x, y = detections[other_index, X] - left, detections[other_index, Y] - top
        height = detections[other_index, HEIGHT]
        width = PERSON_ASPECT_RATIO * height
        if other_index == index or not (-width < x < column_count + width and 0 < y < row_count + height):
            continue
        dy = detections[other_index, Y] - detections[index, Y]
        depth_order = min(max(dy / (DEPTH_TOLERANCE_HEIGHTS * height), -1.0), 1.0)
        odds = NEARER_PERSON_ODDS ** (1.0 if detections[index, POSITION_STD] >= NEW_POSITION_STD_PX else depth_order)
        for part in range(len(BODY_PARTS)):
            part_top, part_bottom, part_left, part_right = compute_part_bounds(
                x, y, height, part, row_count, column_count
            )
            margin_px = int(LIMB_MARGIN_HEIGHTS * height + 0.5) if part_right > part_left else 0
            histogram = appearances[other_index, BODY_PARTS[part][3]]
            start = np.uint64(max(part_left - margin_px, 0))
            end = np.uint64(min(part_right + margin_px, column_count))
            for row in range(np.uint64(part_top), np.uint64(part_bottom)):
                for column in range(start, end):
                    flags = crop_flags[row, column]
                    if flags:
                        is_inside = part_left <= np.int64(column) < part_right
                        position_weight = odds if is_inside else odds * LIMB_MARGIN_WEIGHT
                        colour_weight = histogram[colour_bins[row, column]] + MIN_COMPETITOR_WEIGHT
                        weight = colour_weight * _compute_motion_weight(flags, detections[other_index, STATIC_RATIO])
                        weights[row, column] += position_weight * weight
    return weights
