"""Geometry of the neural detector's boxes. Each is a row of foot x, foot y, width and height in pixels, and a score."""

import numpy as np

from common.geometry.arrays import BoolArray, FloatArray
from edge.records.detections import HEIGHT, WIDTH, X, Y
from edge.records.height_map import HeightMap

SCORE = 4  # the column after the bounding box
LOW_SCORE_THRESHOLD = 0.5  # sufficient to confirm an existing tracklet
HIGH_SCORE_THRESHOLD = 0.9  # sufficient to start a new one
STATIC_PERSON_SCORE_THRESHOLD = 0.97  # a mannequin rarely sustains this mean score
# Relative to the expected height at the position. A box outside this range shows part of a person, or several people.
MIN_HEIGHT_RATIO = 0.7
MAX_HEIGHT_RATIO = 1.3


def compute_intersection_areas(first_boxes: FloatArray, second_boxes: FloatArray) -> FloatArray:
    """Return the intersection area, in px², of each of `first_boxes` (rows) with each of `second_boxes` (columns)."""
    a, b = first_boxes[:, None], second_boxes[None]
    left = np.maximum(a[..., X] - a[..., WIDTH] / 2, b[..., X] - b[..., WIDTH] / 2)
    right = np.minimum(a[..., X] + a[..., WIDTH] / 2, b[..., X] + b[..., WIDTH] / 2)
    top = np.maximum(a[..., Y] - a[..., HEIGHT], b[..., Y] - b[..., HEIGHT])
    bottom = np.minimum(a[..., Y], b[..., Y])
    return np.asarray(np.maximum(right - left, 0) * np.maximum(bottom - top, 0))


def compute_box_areas(boxes: FloatArray) -> FloatArray:
    """Return the area of each of `boxes`, in px²."""
    return boxes[:, WIDTH] * boxes[:, HEIGHT]


def compute_iou_matrix(first_boxes: FloatArray, second_boxes: FloatArray) -> FloatArray:
    """Return the intersection over union of each of `first_boxes` (rows) with each of `second_boxes` (columns)."""
    intersections = compute_intersection_areas(first_boxes, second_boxes)
    return intersections / np.maximum(
        compute_box_areas(first_boxes)[:, None] + compute_box_areas(second_boxes) - intersections, 1e-9
    )


def compute_occlusion_ratios(boxes: FloatArray, occluders: FloatArray) -> FloatArray:
    """Return the fraction of each of `boxes` that is covered by those `occluders` that are nearer to the camera."""
    is_nearer = occluders[:, Y] > boxes[:, Y, None] + 1
    occluded_areas = np.where(is_nearer, compute_intersection_areas(boxes, occluders), 0).sum(axis=1)
    return np.asarray(np.minimum(occluded_areas / np.maximum(compute_box_areas(boxes), 1), 1))


def compute_height_ratios(boxes: FloatArray, height_map: HeightMap) -> FloatArray:
    """Return the height of each of `boxes`, relative to what `height_map` predicts at its foot point."""
    return np.array([height / height_map.predict_height_px(x, y) for x, y, height in boxes[:, [X, Y, HEIGHT]].tolist()])


def has_person_height(boxes: FloatArray, height_map: HeightMap) -> BoolArray:
    """Return which of `boxes` have a plausible height for one person, by `height_map`."""
    height_ratios = compute_height_ratios(boxes, height_map)
    return (height_ratios > MIN_HEIGHT_RATIO) & (height_ratios < MAX_HEIGHT_RATIO)
