"""Converts a neural detector's output to boxes in the analysed frame, and those to height samples."""

import numpy as np

from common.geometry.arrays import ByteArray, FloatArray
from edge.records.boxes import (
    HIGH_SCORE_THRESHOLD,
    MIN_HEIGHT_RATIO,
    SCORE,
    compute_height_ratios,
    compute_iou_matrix,
    compute_occlusion_ratios,
)
from edge.records.detections import HEIGHT, PERSON_ASPECT_RATIO, WIDTH, X, Y
from edge.records.height_map import UPRIGHT_ASPECT_RATIO_RANGE, HeightMap
from edge.records.silhouette import BODY_AREA_RATIO

MAX_SAMPLE_OCCLUSION_RATIO = 0.3  # a more occluded person is not used as a height sample
MIN_WIDTH_RATIO = 0.2  # of the full height; a narrower box is not the upper part of a person of that height
NMS_IOU_THRESHOLD = 0.55  # from this IoU, two boxes show the same person


def postprocess_detections(detections: FloatArray, valid_mask: ByteArray) -> FloatArray:
    """Convert normalised `detections` to pixel boxes, sorted by descending score, with non-maximum suppression.

    Boxes whose foot point is zero in `valid_mask` are dropped.
    """
    row_count, column_count = valid_mask.shape
    left, top, right, bottom = (
        np.clip(detections[:, :SCORE], 0, 1).T * np.array([column_count, row_count, column_count, row_count])[:, None]
    )
    boxes = np.column_stack([(left + right) / 2, bottom, right - left, bottom - top, detections[:, SCORE]])
    boxes = boxes[(boxes[:, WIDTH] >= 1) & (boxes[:, HEIGHT] >= 1)]
    boxes = boxes[valid_mask[np.minimum(boxes[:, Y].astype(int), row_count - 1), boxes[:, X].astype(int)] > 0]
    boxes = boxes[np.argsort(-boxes[:, SCORE], kind="stable")]
    iou = compute_iou_matrix(boxes, boxes)
    kept_indices: list[int] = []
    for index in range(len(boxes)):
        if iou[index, kept_indices].max(initial=0) < NMS_IOU_THRESHOLD:
            kept_indices.append(index)
    return np.asarray(boxes[kept_indices])


def extend_truncated_boxes(boxes: FloatArray, height_map: HeightMap, row_count: int, column_count: int) -> FloatArray:
    """Return `boxes` extended by the parts that the frame border truncates, and by occluded legs.

    `height_map` gives the expected heights; `row_count` and `column_count` are the frame size in pixels.
    """
    boxes = boxes.copy()
    top = boxes[:, Y] - boxes[:, HEIGHT]
    at_right_border = boxes[:, X] + boxes[:, WIDTH] / 2 > column_count - 2
    at_left_border = boxes[:, X] < boxes[:, WIDTH] / 2 + 2
    border_direction = np.subtract(at_right_border, at_left_border, dtype=float)
    missing_width = abs(border_direction) * np.maximum(PERSON_ASPECT_RATIO * boxes[:, HEIGHT] - boxes[:, WIDTH], 0)
    boxes[:, X] += border_direction * missing_width / 2
    boxes[:, WIDTH] += missing_width
    if height_map.is_camera_low:
        return boxes
    height_at_top = height_map.intercept_px + height_map.slope_x * boxes[:, X] + height_map.slope_y * top
    full_height = height_at_top / (1 - height_map.slope_y)
    is_truncated = (boxes[:, Y] > row_count - 2) | (compute_height_ratios(boxes, height_map) < MIN_HEIGHT_RATIO)
    is_truncated &= (full_height > boxes[:, HEIGHT]) & (boxes[:, WIDTH] > MIN_WIDTH_RATIO * full_height)
    boxes[is_truncated, Y] = (top + full_height)[is_truncated]
    boxes[is_truncated, HEIGHT] = full_height[is_truncated]
    return boxes


def to_height_samples(boxes: FloatArray, image: ByteArray) -> FloatArray:
    """Return as height samples those `boxes` that show one unoccluded, upright person entirely within `image`."""
    row_count, column_count = image.shape
    x, y, width, height, score = boxes.T
    is_inside = (y < row_count - 2) & (y - height > 1) & (x - width / 2 > 1) & (x + width / 2 < column_count - 1)
    is_usable = (
        is_inside
        & (score >= HIGH_SCORE_THRESHOLD)
        & (width < UPRIGHT_ASPECT_RATIO_RANGE[1] * height)
        & (compute_occlusion_ratios(boxes, boxes) < MAX_SAMPLE_OCCLUSION_RATIO)
    )
    blobs = np.column_stack(
        [x, y, PERSON_ASPECT_RATIO * height, height, BODY_AREA_RATIO * height**2, np.ones(len(x)), score]
    )
    return np.asarray(blobs[is_usable])


def get_box_slices(box: FloatArray) -> tuple[slice, slice]:
    """Return the row slice and the column slice of `box`, clipped at 0."""
    x, y, width, height = box[:SCORE].tolist()
    row_slice = slice(max(round(y - height), 0), max(round(y), 0))
    column_slice = slice(max(round(x - width / 2), 0), max(round(x + width / 2), 0))
    return row_slice, column_slice
