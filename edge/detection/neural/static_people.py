"""People who have not moved since the first frame are in the background model. This marks them as foreground.

Mannequins and posters are in the background too, so the score threshold is higher than for a moving person.
"""

import numpy as np

from common.geometry.arrays import BoolArray, ByteArray, FloatArray
from edge.detection.neural.boxes import get_box_slices
from edge.records.boxes import (
    HIGH_SCORE_THRESHOLD,
    SCORE,
    STATIC_PERSON_SCORE_THRESHOLD,
    compute_intersection_areas,
    compute_iou_matrix,
)
from edge.records.detections import HEIGHT, X, Y
from edge.records.foreground import FOREGROUND_BIT, NON_SHADOW_BIT, STATIC_BIT, STATIC_DIFFERENCE_THRESHOLD, Foreground
from edge.records.silhouette import BODY_AREA_RATIO, BODY_PARTS, compute_part_bounds

MIN_FOREGROUND_RATIO = 0.3  # of the body area; a person with less foreground is in the background model
CROWD_NEIGHBOUR_COUNT = (
    3  # other boxes that intersect one; with this many no high score is required, as crowds rarely get one
)
SAME_PERSON_IOU_THRESHOLD = 0.5  # with a box of the previous inference
MIN_UNCHANGED_RATIO = 0.6  # of a person's pixels must match the template; otherwise the person has left


class StaticPersonModel:
    def __init__(self) -> None:
        self._boxes: FloatArray = np.empty((0, SCORE + 1))
        self._templates: list[list[tuple[tuple[slice, slice], ByteArray]]] = []
        """For each body part of each person, its slices and its greyscale pixels."""

    def update(self, boxes: FloatArray, has_person_height: BoolArray, foreground: Foreground) -> BoolArray:
        """Replace the static people by those among `boxes`, an inference's result on the frame of `foreground`.

        `has_person_height` marks the boxes of plausible size. Return a mask of the boxes that are people: those that
        are foreground already, and those that will be marked as such.
        """
        foreground_areas = np.array([np.count_nonzero(foreground.pixel_flags[get_box_slices(box)]) for box in boxes])
        is_foreground = foreground_areas >= MIN_FOREGROUND_RATIO * BODY_AREA_RATIO * boxes[:, HEIGHT] ** 2
        is_known = compute_iou_matrix(boxes, self._boxes).max(axis=1, initial=0) > SAME_PERSON_IOU_THRESHOLD
        in_crowd = np.count_nonzero(compute_intersection_areas(boxes, boxes), axis=1) > CROWD_NEIGHBOUR_COUNT
        score_thresholds = np.where(is_known, HIGH_SCORE_THRESHOLD, STATIC_PERSON_SCORE_THRESHOLD)
        is_person = has_person_height & (in_crowd | (boxes[:, SCORE] >= score_thresholds))
        self._boxes = boxes[is_person & ~is_foreground]
        self._templates = [
            [(part, foreground.planes[0][part]) for part in _compute_part_slices(box, foreground.pixel_flags)]
            for box in self._boxes
        ]
        return np.asarray(is_foreground | is_person)

    def mark_foreground(self, foreground: Foreground) -> None:
        """Set the pixel flags in `foreground` for each static person who still matches their template."""
        for parts in self._templates:
            unchanged_masks = [
                abs(foreground.planes[0][part].astype(np.int16) - template) < STATIC_DIFFERENCE_THRESHOLD
                for part, template in parts
            ]
            if sum(map(np.count_nonzero, unchanged_masks)) >= MIN_UNCHANGED_RATIO * sum(
                mask.size for mask in unchanged_masks
            ):
                for part, _ in parts:
                    foreground.pixel_flags[part] |= FOREGROUND_BIT | NON_SHADOW_BIT | STATIC_BIT


def _compute_part_slices(box: FloatArray, image: ByteArray) -> list[tuple[slice, slice]]:
    part_bounds = (
        compute_part_bounds(box[X], box[Y], box[HEIGHT], part, *image.shape) for part in range(len(BODY_PARTS))
    )
    return [np.s_[top:bottom, left:right] for top, bottom, left, right in part_bounds]
