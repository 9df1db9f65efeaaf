"""Associates one inference's boxes with the tracklets of the same frame: matches, misses and new people."""

from typing import NamedTuple

import numpy as np

from common.geometry.arrays import FloatArray
from edge.records.boxes import (
    HIGH_SCORE_THRESHOLD,
    MAX_HEIGHT_RATIO,
    MIN_HEIGHT_RATIO,
    SCORE,
    compute_height_ratios,
    compute_iou_matrix,
    compute_occlusion_ratios,
    has_person_height,
)
from edge.records.detections import HEIGHT, PERSON_ASPECT_RATIO, WIDTH, X, Y
from edge.records.height_map import HeightMap
from edge.tracking.assignment import solve_assignment
from edge.tracking.tracklet import Box, MatchResidual, Tracklet

MIN_MATCH_IOU = 0.25  # between a tracklet and the box that confirms it
# Terms of the assignment cost, in addition to 1 - IoU.
SCORE_WEIGHT = 0.3
TENTATIVE_COST = 0.1
UNMATCHED_COST = 1.2  # just above the highest cost, so that two poor matches do not outweigh a good one
OCCLUSION_THRESHOLD = 0.4  # the occluded fraction above which the detector is not expected to find a person
DUPLICATE_IOU_THRESHOLD = 0.4  # a box with a higher IoU with a matched box may show the same person


class AssociationResult(NamedTuple):
    matches: dict[Tracklet, MatchResidual]
    missed_tracklets: list[Tracklet]
    """The tracklets that were unoccluded, but not detected."""
    new_boxes: FloatArray
    """Boxes of people who have no tracklet."""


def associate_boxes(tracklet_boxes: dict[Tracklet, Box], boxes: FloatArray, height_map: HeightMap) -> AssociationResult:
    """Match `boxes` to `tracklet_boxes`, each tracklet's box in the inferred frame, by minimum-cost assignment.

    `height_map` decides which unmatched boxes are plausible as new people.
    """
    tracklets = list(tracklet_boxes)
    predicted_boxes = np.array(list(tracklet_boxes.values())).reshape(-1, SCORE)
    height_ratios = compute_height_ratios(boxes, height_map)
    # Both sets get the standard aspect ratio, because a stride or a bag widens a box.
    predicted_boxes[:, WIDTH] = PERSON_ASPECT_RATIO * predicted_boxes[:, HEIGHT]
    normalized_boxes = boxes.copy()
    normalized_boxes[:, WIDTH] = PERSON_ASPECT_RATIO * normalized_boxes[:, HEIGHT]
    iou = compute_iou_matrix(predicted_boxes, normalized_boxes)
    is_tentative = np.array([not tracklet.track_id for tracklet in tracklets], float).reshape(-1, 1)
    costs = 1 - iou + SCORE_WEIGHT * (1 - boxes[:, SCORE]) + TENTATIVE_COST * is_tentative
    box_indices = solve_assignment(np.where(iou < MIN_MATCH_IOU, UNMATCHED_COST, costs), UNMATCHED_COST)

    matches = {}
    for row, index in enumerate(box_indices):
        if index >= 0:
            x, y, width, height, score = boxes[index].tolist()
            predicted_x, predicted_y = predicted_boxes[row, [X, Y]].tolist()
            # A box that matches another tracklet nearly as well may show either person, or both.
            uniqueness = float(iou[row, index] ** 2 / (iou[:, index] ** 2).sum())
            height_ratio = float(np.clip(height_ratios[index], MIN_HEIGHT_RATIO, MAX_HEIGHT_RATIO))
            matches[tracklets[row]] = MatchResidual(
                x - predicted_x, y - predicted_y, height_ratio, width / height, score, uniqueness
            )
    occluded_mask = compute_occlusion_ratios(predicted_boxes, boxes) > OCCLUSION_THRESHOLD
    missed_tracklets = [
        tracklet
        for tracklet, is_occluded in zip(tracklets, occluded_mask, strict=True)
        if tracklet not in matches and not is_occluded
    ]
    matched_boxes = boxes[[index for index in box_indices if index >= 0]]
    is_distinct = compute_iou_matrix(boxes, matched_boxes).max(axis=1, initial=0) < DUPLICATE_IOU_THRESHOLD
    is_new = is_distinct & (boxes[:, SCORE] >= HIGH_SCORE_THRESHOLD) & has_person_height(boxes, height_map)
    return AssociationResult(matches, missed_tracklets, boxes[is_new])
