"""Associates one frame's detections with the tracklets, by position and appearance."""

import numpy as np
from numba import njit

from common.geometry.arrays import FloatArray
from edge.records.appearance import compute_similarity
from edge.records.detections import FOREGROUND_RATIO, HEIGHT, POSITION_STD, VISIBILITY, DetectionPrior, Detections, X, Y
from edge.tracking.assignment import solve_assignment
from edge.tracking.tracklet import Tracklet

MIN_VISIBILITY = 0.27  # the fraction of a person that must be visible for an observation
MIN_UNOCCLUDED_VISIBILITY = 0.6  # the same for a person to count as unoccluded
MIN_UNOCCLUDED_EXCLUSIVITY = 0.9  # and the fraction of the foreground there that must be assigned to that person
PREVIOUS_FRAME_INTERVALS = 1.5  # an observation less than this many frame intervals old is from the previous frame

# Association costs.
DETECTION_SWAP_COST = 0.5  # for a detection that was fitted to another tracklet's prediction
APPEARANCE_COST = 4.8  # for descriptors with no colour in common
MAX_ASSOCIATION_COST = 2.3
UNIT_DISTANCE_STDS = 2.5  # the distance that costs 1 is this many standard deviations
UNIT_DISTANCE_HEIGHTS = 0.05  # plus this many heights


def match_detections(
    tracklets: list[Tracklet], prior: DetectionPrior, detections: Detections, *, time_s: float, interval_s: float
) -> list[int]:
    """Return the index in `detections` for each of `tracklets`, whose predictions are in `prior`, or -1 for no match.

    The frame is at `time_s`, `interval_s` seconds after the previous one.
    """
    costs = _compute_association_costs(prior.predictions, prior.appearances, detections.rows, detections.appearances)
    matches = solve_assignment(costs, MAX_ASSOCIATION_COST)
    # A person who is still fully visible keeps their own detection, even if the lighting has changed their colours.
    for index, tracklet in enumerate(tracklets):
        if matches[index] >= 0 or index in matches:
            continue
        detection = detections.rows[index]
        min_visibility = max(MIN_UNOCCLUDED_VISIBILITY, MIN_UNOCCLUDED_EXCLUSIVITY * detection[FOREGROUND_RATIO])
        was_in_previous_frame = time_s - tracklet.last_observed_s < PREVIOUS_FRAME_INTERVALS * interval_s
        if detection[VISIBILITY] >= min_visibility and was_in_previous_frame:
            matches[index] = index
    return matches


@njit(cache=True)
def _compute_association_costs(
    predictions: FloatArray, track_appearances: FloatArray, detections: FloatArray, appearances: FloatArray
) -> FloatArray:
    costs = np.full((len(predictions), len(detections)), 2 * MAX_ASSOCIATION_COST)
    for row in range(len(predictions)):
        height = predictions[row, HEIGHT]
        unit_distance_px = UNIT_DISTANCE_STDS * predictions[row, POSITION_STD] + UNIT_DISTANCE_HEIGHTS * height
        for column in range(len(detections)):
            dx = predictions[row, X] - detections[column, X]
            dy = predictions[row, Y] - height / 2 - detections[column, Y] + detections[column, HEIGHT] / 2
            distance_cost = np.hypot(dx, dy) / unit_distance_px
            if distance_cost < MAX_ASSOCIATION_COST and detections[column, VISIBILITY] >= MIN_VISIBILITY:
                dissimilarity = 1 - compute_similarity(track_appearances[row], appearances[column])
                costs[row, column] = distance_cost + APPEARANCE_COST * dissimilarity
                if row != column:
                    costs[row, column] += DETECTION_SWAP_COST
    return costs
