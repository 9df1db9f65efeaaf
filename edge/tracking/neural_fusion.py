"""Applies a neural detector's results to the tracklets: corrects the matched, rejects the missed, and starts new ones.

A result is matched with the boxes that the tracklets had in its own frame, so it may arrive some frames later.
"""

import numpy as np

from common.geometry.arrays import FloatArray
from edge.records.boxes import SCORE, compute_height_ratios
from edge.records.detections import HEIGHT, PERSON_ASPECT_RATIO, X, Y
from edge.records.height_map import HeightMap
from edge.records.inference import INFERENCE_TIMEOUT_S, NeuralDetections
from edge.tracking.miss_rate import MissRateEstimator
from edge.tracking.neural_association import AssociationResult, associate_boxes
from edge.tracking.optical_flow import compute_displacements_px
from edge.tracking.tracklet import STATIONARY_RATIO_THRESHOLD, Box, MatchResidual, Tracklet

REJECTION_PROBABILITY_THRESHOLD = 0.01  # a run of misses that is less probable for a real person rejects a tracklet


class NeuralFusion:
    """Keeps the tracklets' boxes in each submitted frame, which is `frame_width_px` wide, until its result arrives."""

    def __init__(self, frame_width_px: int) -> None:
        self._frame_width_px = frame_width_px
        self._miss_rates = MissRateEstimator()
        self._tracklet_boxes_by_time_s: dict[float, dict[Tracklet, Box]] = {}

    def update(
        self, time_s: float, tracklets: list[Tracklet], neural: NeuralDetections, mean_appearance: FloatArray
    ) -> tuple[list[Tracklet], list[Tracklet]]:
        """Apply `neural` to the active `tracklets` at `time_s` (seconds). New tracklets get `mean_appearance`.

        Return the tracklets that are now active, and those that were rejected.
        """
        self._discard_expired_boxes(time_s)
        active_tracklets = list(tracklets)
        rejected_tracklets = []
        for result in neural.results:
            if result.time_s == time_s:
                self._record_boxes(time_s, active_tracklets)
            tracklet_boxes = self._tracklet_boxes_by_time_s.get(result.time_s)
            if tracklet_boxes is None or neural.height_map is None:
                continue

            association = associate_boxes(tracklet_boxes, result.boxes, neural.height_map)
            self._record_outcomes(association)
            for tracklet, residual in association.matches.items():
                if tracklet in active_tracklets:
                    tracklet.apply_residual(time_s, residual)
            for tracklet in association.missed_tracklets:
                tracklet.mark_missed(result.time_s)
                if neural.may_reject and tracklet in active_tracklets and self._is_false_positive(tracklet):
                    active_tracklets.remove(tracklet)
                    rejected_tracklets.append(tracklet)

            new_boxes = association.new_boxes
            if result.time_s < time_s:
                displacements_px = compute_displacements_px(result.luma, neural.luma, new_boxes)
                new_boxes[:, [X, Y]] += np.nan_to_num(displacements_px)
            active_tracklets += _create_tracklets(time_s, new_boxes, neural.height_map, mean_appearance)
        if neural.is_frame_submitted and time_s not in self._tracklet_boxes_by_time_s:
            self._record_boxes(time_s, active_tracklets)
        return active_tracklets, rejected_tracklets

    def _record_boxes(self, time_s: float, tracklets: list[Tracklet]) -> None:
        self._tracklet_boxes_by_time_s[time_s] = {tracklet: tracklet.box for tracklet in tracklets}

    def _discard_expired_boxes(self, time_s: float) -> None:
        for frame_time_s in list(self._tracklet_boxes_by_time_s):
            if time_s - frame_time_s > INFERENCE_TIMEOUT_S:
                del self._tracklet_boxes_by_time_s[frame_time_s]

    def _record_outcomes(self, association: AssociationResult) -> None:
        """Update the miss rates from those tracklets of `association` that are certainly people, as they walk."""
        for tracklet in (*association.matches, *association.missed_tracklets):
            if tracklet.track_id and tracklet.has_min_displacement(self._frame_width_px) and not tracklet.is_stationary:
                self._miss_rates.record_outcome(tracklet.height, is_missed=tracklet not in association.matches)

    def _is_false_positive(self, tracklet: Tracklet) -> bool:
        """Return whether the consecutive misses of `tracklet` are too improbable for a real person."""
        # A person who was observed to walk in and stop may now be sitting, or be occluded by a post.
        has_walked_in = tracklet.is_detector_confirmed and tracklet.has_min_displacement(self._frame_width_px)
        if has_walked_in and tracklet.is_stationary:
            return False
        miss_rate = self._miss_rates.estimate_miss_rate(tracklet.height)
        return miss_rate**tracklet.consecutive_miss_count < REJECTION_PROBABILITY_THRESHOLD


def _create_tracklets(
    time_s: float, boxes: FloatArray, height_map: HeightMap, appearance: FloatArray
) -> list[Tracklet]:
    """Return a tracklet with `appearance` for each of `boxes` at `time_s`, with its height relative to `height_map`."""
    tracklets = []
    for box, height_ratio in zip(boxes.tolist(), compute_height_ratios(boxes, height_map).tolist(), strict=True):
        detection = [box[X], box[Y], PERSON_ASPECT_RATIO * box[HEIGHT], box[HEIGHT], 0.0, STATIONARY_RATIO_THRESHOLD]
        tracklet = Tracklet(time_s, detection, appearance)
        tracklet.height_ratio = height_ratio
        tracklet.observation_count = 0
        tracklet.apply_residual(time_s, MatchResidual(0.0, 0.0, height_ratio, PERSON_ASPECT_RATIO, box[SCORE], 1.0))
        tracklets.append(tracklet)
    return tracklets
