"""Tracks people from frame to frame: `predict` yields a prior for the detector, and `update` takes its detections.

A tracklet is *tentative* until it has moved like a person, then *visible* or *occluded*, and finally *lost*: no longer
predicted, but kept for some seconds so that a new tracklet can be re-identified as the same person.
"""

import math
from collections.abc import Iterator

import numpy as np

from common.geometry.arrays import ByteArray, FloatArray
from common.trajectories.trajectory import POINT_COLUMN_COUNT
from edge.records.appearance import (
    BODY_BAND_COUNT,
    COLOUR_BIN_COUNT,
    UNIFORM_APPEARANCE,
    blend_mean_appearance,
)
from edge.records.detections import (
    DETECTION_FIELD_COUNT,
    FOREGROUND_RATIO,
    VISIBILITY,
    DetectionPrior,
    Detections,
)
from edge.records.inference import INFERENCE_TIMEOUT_S, NeuralDetections
from edge.tracking.association import match_detections
from edge.tracking.identity import IdentitySwitchDetector
from edge.tracking.inference_priority import compute_inference_priority
from edge.tracking.neural_fusion import NeuralFusion
from edge.tracking.optical_flow import update_velocities
from edge.tracking.protected_mask import draw_protected_mask
from edge.tracking.reidentification import REID_TIMEOUT_S, compute_reid_timeout_s, match_missing_tracklets
from edge.tracking.tracklet import (
    CONFIRMATION_DELAY_S,
    OCCLUSION_TIMEOUT_S,
    STATIONARY_TIMEOUT_S,
    Tracklet,
)

MIN_TENTATIVE_VISIBILITY = 0.48  # the fraction of a person that must be visible to update a tentative tracklet
OCCLUSION_FOREGROUND_RATIO = 0.22  # an unmatched person is occluded if this fraction of the silhouette is foreground
ESTABLISHMENT_TIMEOUT_S = 20.0  # a tracklet not established by then is no person, even if never static, like a flag
ABSENCE_TIMEOUT_S = 0.35  # on background, before a tracklet is lost
MAX_BACKFILL_S = 8.0  # of a tentative tracklet's observations that are emitted once it is confirmed
NEURAL_DETECTION_TIMEOUT_S = 0.3  # for which a neural detection alone keeps a tracklet
DETECTOR_CONFIRMATION_TIMEOUT_S = 1.5  # the longest that a new tracklet waits for a neural detection
MEAN_APPEARANCE_TIME_CONSTANT_S = 60.0


class Tracker:
    """Tracks people in frames of `frame_size` (width and height in pixels), with ids drawn from `track_ids`.

    For each frame, call `predict` and then `update`.
    """

    def __init__(self, frame_size: tuple[int, int], track_ids: Iterator[int]) -> None:
        self.tracklets: list[Tracklet] = []
        self.needs_high_frame_rate = False
        """Whether a person is fast, or too new for their speed to be known, so that the next frame is needed soon."""
        self.inference_priority: float | None = None
        """How urgently the tracklets need a neural inference, from 0 to 1. None without usable neural detections."""
        self._frame_size = frame_size
        self._frame_width_px = frame_size[0]
        self._track_ids = track_ids
        self._lost_tracklets: list[Tracklet] = []
        self._neural_fusion = NeuralFusion(self._frame_width_px)
        self._switch_detector = IdentitySwitchDetector()
        self._mean_appearance = UNIFORM_APPEARANCE.copy()
        self._appearance_frame_count = 0
        self._time_s = 0.0
        self._interval_s = 0.0
        self._resumed_s = -math.inf
        self._prior: DetectionPrior | None = None
        self._has_lighting_changed = False
        self._previous_luma: tuple[float, ByteArray] | None = None
        self._pending_points: list[tuple[float, ...]] = []
        self._ended_track_ids: list[int] = []

    @property
    def established_tracklet_count(self) -> int:
        """The number of active tracklets that have moved far enough, or that a neural detector has confirmed."""
        return sum(tracklet.is_established(self._frame_width_px) for tracklet in self.tracklets)

    def predict(self, time_s: float, *, has_lighting_changed: bool = False) -> DetectionPrior:
        """Advance the tracklets to the frame at `time_s` (seconds), and return where to expect them.

        `has_lighting_changed` resets all appearance descriptors.
        """
        self._interval_s = min(time_s - self._time_s, REID_TIMEOUT_S)  # The first `time_s` is arbitrary.
        self._time_s = time_s
        self._has_lighting_changed = has_lighting_changed
        for tracklet in self.tracklets:
            tracklet.predict(self._interval_s)
        predictions = np.array([tracklet.to_detection() for tracklet in self.tracklets])
        predictions = predictions.reshape(-1, DETECTION_FIELD_COUNT)
        appearances = np.array([tracklet.appearance for tracklet in self.tracklets])
        appearances = appearances.reshape(-1, BODY_BAND_COUNT, COLOUR_BIN_COUNT)
        if has_lighting_changed:
            appearances[:] = UNIFORM_APPEARANCE
            self._mean_appearance = UNIFORM_APPEARANCE.copy()
            self._appearance_frame_count = 0
        self._prior = DetectionPrior(predictions, appearances, self._mean_appearance)
        return self._prior

    def update(self, detections: Detections, neural: NeuralDetections | None = None) -> None:
        """Apply the `detections` in the frame of the last `predict`, and then the `neural` ones, which may be late."""
        if self._prior is None:
            raise RuntimeError(f"The frame at time_s={self._time_s} has no prior. Call predict before each update.")
        prior = self._prior
        self._prior = None
        if self._has_lighting_changed:
            prior = self._replace_appearances(prior, detections)

        # Associate.
        matches = match_detections(self.tracklets, prior, detections, time_s=self._time_s, interval_s=self._interval_s)
        self._apply_matches(matches, detections)
        new_tracklets = self._create_tracklets(matches, detections)
        self.tracklets += new_tracklets
        if neural:
            self._apply_neural_detections(neural)

        # Advance the life cycles.
        self._prune_active_tracklets()
        self._prune_lost_tracklets()
        self._assign_track_ids(requires_confirmation=bool(neural and neural.requires_confirmation))
        for tracklet in self.tracklets:
            self._emit_points(tracklet)
            if tracklet.created_s - self._resumed_s < CONFIRMATION_DELAY_S:  # It entered during the gap.
                tracklet.max_displacement_heights = math.inf

        # Prepare the next frame.
        self.needs_high_frame_rate = bool(new_tracklets) or any(tracklet.is_fast for tracklet in self.tracklets)
        self._update_mean_appearance(detections.appearances)

    def correct_velocities(self, time_s: float, luma: ByteArray) -> None:
        """Measure by optical flow the velocity of the tracklets that have a recent neural detection.

        `luma` is the plane of the frame at `time_s` (seconds). Call this before `predict`, for every frame or for none.
        """
        if self._previous_luma:
            previous_time_s, previous_luma = self._previous_luma
            detected_tracklets = [
                tracklet for tracklet in self.tracklets if time_s - tracklet.last_detected_s < INFERENCE_TIMEOUT_S
            ]
            update_velocities(detected_tracklets, previous_luma, luma, time_s - previous_time_s)
        self._previous_luma = time_s, luma

    def build_protected_mask(self) -> ByteArray:
        """Return a mask of the established people, whom the background model must not absorb."""
        boxes = [
            tracklet.box
            for tracklet in self.tracklets
            if tracklet.track_id and tracklet.is_established(self._frame_width_px)
        ]
        return draw_protected_mask(np.array(boxes).reshape(-1, 4), *self._frame_size)

    def resume_after_gap(self, time_s: float) -> None:
        """Resume at `time_s` (seconds) after a gap in the frames. Only stationary people keep their tracks."""
        stationary_tracklets = [tracklet for tracklet in self.tracklets if tracklet.track_id and tracklet.is_stationary]
        self.tracklets = [tracklet for tracklet in self.tracklets if tracklet not in stationary_tracklets]
        self.end_all_tracks()
        self.tracklets = stationary_tracklets
        self._time_s = time_s - CONFIRMATION_DELAY_S
        self._resumed_s = time_s
        for tracklet in stationary_tracklets:
            tracklet.last_observed_s = self._time_s

    def split_switched_tracks(self) -> None:
        """Start a new track for each tracklet that may have passed to another person. Call it about once a second."""
        for tracklet in self._switch_detector.find_switched_tracklets(self.tracklets):
            if tracklet.track_id:
                self._ended_track_ids.append(tracklet.track_id)
                tracklet.track_id = next(self._track_ids)

    def end_all_tracks(self) -> None:
        """End every active and lost tracklet."""
        all_tracklets = self.tracklets + self._lost_tracklets
        self._ended_track_ids += [tracklet.track_id for tracklet in all_tracklets if tracklet.track_id]
        self.tracklets = []
        self._lost_tracklets = []

    def drain_points(self) -> tuple[FloatArray, list[int]]:
        """Return and clear the new points and the ids of the ended tracks."""
        points = np.array(self._pending_points).reshape(-1, POINT_COLUMN_COUNT)
        ended_track_ids = self._ended_track_ids
        self._switch_detector.discard_tracks(ended_track_ids)
        self._pending_points = []
        self._ended_track_ids = []
        return points, ended_track_ids

    def _replace_appearances(self, prior: DetectionPrior, detections: Detections) -> DetectionPrior:
        """Give each tracklet the descriptor observed for it in `detections`, and return `prior` with those."""
        appearances = detections.appearances[: len(self.tracklets)]
        for tracklet, appearance in zip(self.tracklets, appearances, strict=True):
            tracklet.appearance = appearance.copy()
            tracklet.observation_count = 1
        return prior._replace(appearances=appearances)

    def _apply_matches(self, matches: list[int], detections: Detections) -> None:
        """Update each tracklet from its index into `detections` in `matches`, or count its absence."""
        rows = detections.rows.tolist()
        for tracklet, fitted_row, index in zip(self.tracklets, rows, matches, strict=False):
            is_verified = tracklet.track_id or tracklet.last_detected_s > -math.inf
            if index >= 0 and (is_verified or rows[index][VISIBILITY] >= MIN_TENTATIVE_VISIBILITY):
                tracklet.update(self._time_s, self._interval_s, rows[index], detections.appearances[index])
            elif fitted_row[FOREGROUND_RATIO] < OCCLUSION_FOREGROUND_RATIO:
                tracklet.absence_duration_s += self._interval_s

    def _create_tracklets(self, matches: list[int], detections: Detections) -> list[Tracklet]:
        """Return a tracklet for each of the new `detections` whose index is not in `matches`."""
        return [
            Tracklet(self._time_s, detections.rows[index].tolist(), detections.appearances[index])
            for index in range(len(matches), len(detections.rows))
            if index not in matches
        ]

    def _apply_neural_detections(self, neural: NeuralDetections) -> None:
        """Correct, reject and start tracklets from `neural`. A rejected track can still be re-identified."""
        self.tracklets, rejected_tracklets = self._neural_fusion.update(
            self._time_s, self.tracklets, neural, self._mean_appearance
        )
        self._lost_tracklets += [tracklet for tracklet in rejected_tracklets if tracklet.track_id]
        self.inference_priority = None
        if neural.height_map:
            self.inference_priority = compute_inference_priority(self.tracklets, neural.height_map, self._time_s)

    def _update_mean_appearance(self, appearances: FloatArray) -> None:
        if len(appearances):
            self._appearance_frame_count += 1
            weight = max(self._interval_s / MEAN_APPEARANCE_TIME_CONSTANT_S, 1 / (self._appearance_frame_count + 1))
            blend_mean_appearance(self._mean_appearance, appearances, weight)

    def _prune_active_tracklets(self) -> None:
        """Drop, end or mark as lost the tracklets that have timed out or left the frame."""
        active_tracklets = []
        for tracklet in self.tracklets:
            unobserved_s = self._time_s - tracklet.last_observed_s
            age_s = self._time_s - tracklet.first_observation[0]
            timeout_s = STATIONARY_TIMEOUT_S if tracklet.is_stationary else OCCLUSION_TIMEOUT_S
            has_recent_detection = self._time_s - tracklet.last_detected_s < NEURAL_DETECTION_TIMEOUT_S
            if has_recent_detection and not (tracklet.track_id and tracklet.detect_exit(self._frame_size)):
                active_tracklets.append(tracklet)
            elif not tracklet.track_id:
                if unobserved_s < CONFIRMATION_DELAY_S / 2:
                    active_tracklets.append(tracklet)
            elif age_s > ESTABLISHMENT_TIMEOUT_S and not tracklet.is_established(self._frame_width_px):
                self._ended_track_ids.append(tracklet.track_id)
            elif (
                tracklet.absence_duration_s > ABSENCE_TIMEOUT_S
                or unobserved_s > timeout_s
                or tracklet.detect_exit(self._frame_size)
            ):
                self._lost_tracklets.append(tracklet)
            else:
                active_tracklets.append(tracklet)
        self.tracklets = active_tracklets

    def _prune_lost_tracklets(self) -> None:
        """End the lost tracklets that can no longer be re-identified."""
        lost_tracklets = []
        for tracklet in self._lost_tracklets:
            if self._time_s - tracklet.last_observed_s <= compute_reid_timeout_s(tracklet, self._frame_size):
                lost_tracklets.append(tracklet)
            elif tracklet.track_id:
                self._ended_track_ids.append(tracklet.track_id)
        self._lost_tracklets = lost_tracklets

    def _assign_track_ids(self, *, requires_confirmation: bool) -> None:
        """Give each tentative tracklet that is old enough the id of a matching missing one, or else a new id.

        If `requires_confirmation`, a new id waits briefly for a neural detection.
        """
        candidates = [
            tracklet
            for tracklet in self.tracklets
            if not tracklet.track_id
            and tracklet.last_observed_s == self._time_s
            and tracklet.last_observed_s - tracklet.created_s >= CONFIRMATION_DELAY_S
        ]
        if not candidates:
            return
        occluded_tracklets = [
            tracklet
            for tracklet in self.tracklets
            if tracklet.track_id and self._time_s - tracklet.last_observed_s > CONFIRMATION_DELAY_S
        ]
        missing_tracklets = self._lost_tracklets + occluded_tracklets
        for candidate, index in zip(candidates, match_missing_tracklets(candidates, missing_tracklets), strict=True):
            is_awaiting_detector = requires_confirmation and self._may_await_detector(candidate)
            if index >= 0:
                self._remove_tracklet(missing_tracklets[index])
                candidate.continue_track(missing_tracklets[index])
            elif candidate.is_high_confidence or (candidate.has_moved and not is_awaiting_detector):
                candidate.track_id = next(self._track_ids)
            else:
                candidate.discard_observations(until_s=self._time_s - MAX_BACKFILL_S)

    def _may_await_detector(self, tracklet: Tracklet) -> bool:
        age_s = self._time_s - tracklet.created_s
        return not any(tracklet.detection_scores) and age_s < DETECTOR_CONFIRMATION_TIMEOUT_S

    def _remove_tracklet(self, tracklet: Tracklet) -> None:
        if tracklet in self._lost_tracklets:
            self._lost_tracklets.remove(tracklet)
        else:
            self.tracklets.remove(tracklet)

    def _emit_points(self, tracklet: Tracklet) -> None:
        """Queue the pending observations of a confirmed `tracklet` whose box centre is inside the frame."""
        if not (tracklet.track_id and tracklet.pending_observations):
            return
        frame_width, frame_height = self._frame_size
        for time_s, x, y, width, height in tracklet.pending_observations:
            if 0 <= x <= frame_width and 0 <= y - height / 2 <= frame_height:
                self._pending_points.append((tracklet.track_id, time_s, x, y, width, height))
        tracklet.pending_observations.clear()
