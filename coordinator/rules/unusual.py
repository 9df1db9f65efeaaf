"""`unusual`: a strong outlier in the site-wide motion model that matches no other alert kind."""

import math

import numpy as np

from common.clustering import features
from common.geometry.arrays import BoolArray
from common.trajectories.dwell import MIN_PAUSE_DURATION_S
from common.trajectories.track_array import TrackArray
from coordinator.records.findings import (
    Finding,
    TrackedPerson,
)
from coordinator.records.formatting import format_duration
from coordinator.rules.context import RuleContext
from coordinator.rules.recheck import RECHECK_INTERVAL_S, RecheckSchedule
from coordinator.rules.rule import PersonRule

MIN_MODEL_PERSON_COUNT = 300.0  # in the site model, before it is used
DISTANCE_THRESHOLD = 1.2  # K-NN distance; more than two just-noticeable differences
MIN_TRACK_AGE_S = 6.0  # a shorter track has no reliable motion features
MAX_RUNNING_SPEED_RATIO = 0.9  # of the running threshold; a faster person is left to the `running` rule
MAX_BACKTRACK_M = 1.5  # towards the track's start; a person who returns further is left to the `loitering` rule
# For each motion feature, the phrases for a negative and for a positive residual from the nearest neighbours.
RESIDUAL_DESCRIPTIONS = {
    features.DWELL_FEATURE: ("never lingering", "creeping along"),
    features.REVISIT_FEATURE: ("never crossing their own path", "crossing their own path"),
    features.SPEED_FEATURE: ("going slowly", "going fast"),
    features.MEAN_TURN_FEATURE: ("keeping very straight", "turning at every step"),
    features.SHARP_TURN_FEATURE: ("keeping very straight", "swerving from side to side, again and again"),
}


class UnusualMotionRule(PersonRule):
    """Pausing, running and returning have separate rules, so below their thresholds they never raise this alert."""

    kind = "unusual"

    def __init__(self) -> None:
        self._schedule = RecheckSchedule()
        self._previous_distances = TrackArray(0)  # each track's K-NN distance at its last evaluation

    def select_candidates(self, context: RuleContext, eligible_mask: BoolArray) -> BoolArray:
        """Return the people in `eligible_mask` who are outliers in two consecutive evaluations; each only once."""
        tracks = context.tracks
        site_model = context.models.get_motion_model(context.phase)
        dwell_s = tracks.dwell_end_s - tracks.dwell_start_s
        unpaused_mask = (tracks.pause_counts == 0) & (dwell_s < MIN_PAUSE_DURATION_S)
        age_s = tracks.last_observed_s - tracks.first_observed_s
        due_mask = self._schedule.select_due(tracks, eligible_mask & unpaused_mask & (age_s >= MIN_TRACK_AGE_S))
        candidate_mask = np.zeros(len(due_mask), np.bool_)
        indices = due_mask.nonzero()[0]
        if site_model.person_count < MIN_MODEL_PERSON_COUNT or not len(indices):
            return candidate_mask
        distances = site_model.compute_knn_distances(
            features.compute_motion_matrix(tracks, indices, context.calibration)
        )
        previous_distances = self._previous_distances.align_values(tracks)
        candidate_mask[indices] = np.minimum(previous_distances[indices], distances) > DISTANCE_THRESHOLD
        previous_distances[indices] = distances
        # Clear inliers are the majority and dominate the cost, so they are evaluated half as often.
        self._schedule.postpone_tracks(tracks, indices[distances < DISTANCE_THRESHOLD / 4], RECHECK_INTERVAL_S)
        self._schedule.postpone_tracks(tracks, candidate_mask.nonzero()[0], math.inf)
        return candidate_mask

    def evaluate_candidate(self, context: RuleContext, person: TrackedPerson) -> Finding | None:
        track = person.track
        peak_mps = context.tracks.compute_peak_speeds(
            context.calibration, np.array([person.track_index]), context.tracks.first_observed_s
        )[0, 0]
        is_below_running = peak_mps <= MAX_RUNNING_SPEED_RATIO * context.get_thresholds(track.foot_px).running_mps
        if not is_below_running or _has_turned_back(context, person):
            return None
        site_model = context.models.get_motion_model(context.phase)
        vector = features.compute_motion_vector(track.path, context.calibration)
        residuals = site_model.compute_feature_residuals(vector)
        rarity = site_model.compute_distance_rarity(site_model.compute_knn_distance(vector))
        dominant_feature = max(RESIDUAL_DESCRIPTIONS, key=lambda feature: abs(residuals[feature]))
        negative_text, positive_text = RESIDUAL_DESCRIPTIONS[dominant_feature]
        motion_text = positive_text if residuals[dominant_feature] > 0 else negative_text
        start_s = track.first_point[0]
        duration = format_duration(track.last_observed_s - start_s)
        behaviour_text = f"Someone has moved in an unusual way, {motion_text}, for {duration}"
        baseline_text = rarity.format_frequency("across the site moved as unlike the others")
        return self.build_finding(
            context, person, start_s, behaviour_text=behaviour_text, baseline_text=baseline_text, rarity=rarity
        )


def _has_turned_back(context: RuleContext, person: TrackedPerson) -> bool:
    """Return whether `person` backtracked along the axis to their furthest point, which excludes lateral swerves."""
    positions_m = context.calibration.project_points(person.track.resample_path_px(interval_s=1.0))
    offsets_m = (positions_m - positions_m[0]) @ (1, 1j)
    furthest_m = offsets_m[np.abs(offsets_m).argmax()]
    progress_m = (offsets_m * np.exp(-1j * np.angle(furthest_m))).real
    return bool((np.maximum.accumulate(progress_m) - progress_m).max() > MAX_BACKTRACK_M)


RULE = UnusualMotionRule
