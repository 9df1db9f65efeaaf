"""Re-identification: whether a new tracklet continues the track of a person who is occluded or lost."""

import math

import numpy as np

from edge.records.appearance import compute_similarity
from edge.tracking.assignment import solve_assignment
from edge.tracking.tracklet import CONFIRMATION_DELAY_S, OCCLUSION_TIMEOUT_S, STATIONARY_TIMEOUT_S, Tracklet

REID_TIMEOUT_S = 6.0  # before a lost tracklet ends
BORDER_REID_TIMEOUT_S = 2.0  # the same at the frame border

# Re-identification costs, of a new tracklet against a missing one.
MAX_REID_COST = 1.0
REID_POSITION_COST = 0.5  # for a position error equal to the tolerance
REID_TOLERANCE_HEIGHTS = 0.5
REID_TOLERANCE_GROWTH = 0.18  # heights/s of the gap
FORESHORTENING_RATIO = 1.5  # the ground distance of a vertical pixel over that of a horizontal one
REID_STOP_PENALTY_HEIGHTS = 0.35  # added to the position error, if the person stopped while occluded
REID_VELOCITY_COST = 0.35  # for a velocity change of one height/s
REID_APPEARANCE_COST = 2.4  # for descriptors with no colour in common


def match_missing_tracklets(candidates: list[Tracklet], missing_tracklets: list[Tracklet]) -> list[int]:
    """Return the index in `missing_tracklets` of the track that each of `candidates` continues, or -1."""
    costs = [[_compute_reid_cost(missing, candidate) for missing in missing_tracklets] for candidate in candidates]
    return solve_assignment(np.array(costs), MAX_REID_COST)


def compute_reid_timeout_s(tracklet: Tracklet, frame_size: tuple[int, int]) -> float:
    """Return the seconds for which a lost `tracklet` can be re-identified.

    They are fewer at the border of `frame_size` (pixels), where the next detection is usually a new person.
    """
    frame_width, frame_height = frame_size
    _, x, y, _, box_height = tracklet.last_observation
    is_interior = tracklet.width < x < frame_width - tracklet.width and box_height < y < frame_height
    timeout_s = REID_TIMEOUT_S if is_interior else BORDER_REID_TIMEOUT_S
    if tracklet.is_stationary:
        timeout_s += STATIONARY_TIMEOUT_S
    return timeout_s


def _compute_reid_cost(missing: Tracklet, candidate: Tracklet) -> float:
    """Return the cost of `candidate` continuing the track of `missing`; a match needs less than `MAX_REID_COST`."""
    gap_s = max(candidate.first_observation[0] - missing.last_observed_s, -CONFIRMATION_DELAY_S)
    dx = candidate.first_observation[1] - missing.last_observation[1]
    dy = candidate.first_observation[2] - missing.last_observation[2]
    old_vx, old_vy = missing.kalman_filter.vx, missing.kalman_filter.vy
    new_vx, new_vy = candidate.kalman_filter.vx, candidate.kalman_filter.vy

    # While occluded, the person kept the old velocity, or changed to the new one, or stopped.
    velocities = [(old_vx, old_vy), ((old_vx + new_vx) / 2, (old_vy + new_vy) / 2)]
    moving_error_px = min(
        math.hypot(dx - vx * gap_s, FORESHORTENING_RATIO * (dy - vy * gap_s)) for vx, vy in velocities
    )
    stopped_error_heights = math.hypot(dx, FORESHORTENING_RATIO * dy) / missing.scale_px + REID_STOP_PENALTY_HEIGHTS
    error_heights = min(moving_error_px / missing.scale_px, stopped_error_heights)
    drift_heights = REID_TOLERANCE_GROWTH * min(abs(gap_s), OCCLUSION_TIMEOUT_S) * (1 - missing.static_ratio)
    tolerance_heights = REID_TOLERANCE_HEIGHTS + drift_heights

    velocity_change = math.hypot(old_vx - new_vx, old_vy - new_vy) / missing.scale_px
    dissimilarity = 1 - compute_similarity(missing.appearance, candidate.appearance)
    return (
        REID_POSITION_COST * error_heights / tolerance_heights
        + REID_VELOCITY_COST * velocity_change
        + REID_APPEARANCE_COST * dissimilarity
    )
