"""The priority of a camera's next neural inference: how much its tracklets would gain from one."""

import numpy as np

from edge.records.boxes import compute_occlusion_ratios
from edge.records.height_map import HeightMap
from edge.records.inference import ELEVATED_PRIORITY, IDLE_PRIORITY, ROUTINE_PRIORITY, URGENT_PRIORITY
from edge.tracking.tracklet import CONFIRMATION_SCORE_THRESHOLD, MIN_CONFIRMATION_COUNT, Tracklet

VERIFICATION_TIMEOUT_S = 4.0  # without inference, for a stationary person, who may be close to an alert
CROWDED_OCCLUSION_COUNT = 3  # this many partly occluded people make a view crowded


def compute_inference_priority(tracklets: list[Tracklet], height_map: HeightMap, time_s: float) -> float:
    """Return the priority, from 0 to 1, for `tracklets` at `time_s` (seconds). A steep `height_map` raises it."""
    confirmed_tracklets = [tracklet for tracklet in tracklets if tracklet.track_id]
    if any(_is_near_alert(tracklet, time_s) for tracklet in confirmed_tracklets):
        return URGENT_PRIORITY
    if any(_needs_confirmation(tracklet) for tracklet in tracklets if not tracklet.track_id):
        return ELEVATED_PRIORITY
    if not confirmed_tracklets:
        return IDLE_PRIORITY
    boxes = np.array([tracklet.box for tracklet in confirmed_tracklets])
    is_crowded = np.count_nonzero(compute_occlusion_ratios(boxes, boxes)) >= CROWDED_OCCLUSION_COUNT
    return ELEVATED_PRIORITY if is_crowded or height_map.is_camera_low else ROUTINE_PRIORITY


def _is_near_alert(tracklet: Tracklet, time_s: float) -> bool:
    """Return whether `tracklet` is stationary or fast at `time_s`, and the detector has yet to verify it."""
    is_overdue = time_s - max(tracklet.last_inference_s, tracklet.created_s) > VERIFICATION_TIMEOUT_S
    return (is_overdue and tracklet.is_stationary) or (tracklet.is_fast and not tracklet.is_detector_confirmed)


def _needs_confirmation(tracklet: Tracklet) -> bool:
    """Return whether a tentative `tracklet` has moved, or may be a person who has been stationary since the start."""
    scores = tracklet.detection_scores
    if not scores:
        return tracklet.has_moved
    return scores[-1] >= CONFIRMATION_SCORE_THRESHOLD and len(scores) < MIN_CONFIRMATION_COUNT
