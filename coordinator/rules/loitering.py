"""`loitering`: a person repeatedly returns or pauses, at a position where dwelling is rare."""

import math

import numpy as np

from common.geometry.arrays import BoolArray, FloatArray
from common.geometry.calibration import Calibration
from common.trajectories.dwell import MIN_PAUSE_DURATION_S
from common.trajectories.track_buffer import PATH_HISTORY_S, TrackView
from coordinator.records.findings import (
    EventUpdate,
    Finding,
    TrackedEvent,
    TrackedPerson,
)
from coordinator.records.formatting import format_duration
from coordinator.rules.context import RuleContext
from coordinator.rules.dwell import DWELL_POLICY, DwellRule

MIN_PATH_LENGTH_M = 8.0  # of a path that counts as revisiting
SEGMENT_INTERVAL_S = 2.0  # at which the path is resampled to measure its length
MIN_SEGMENT_LENGTH_M = 0.4  # a shorter segment is movement on the spot, or tracker jitter
MIN_PAUSE_COUNT = 3  # a person with this many pauses is not in transit, even on a straight path
MIN_LENGTH_TO_EXTENT_RATIO = 2.5  # path length / diagonal of the covered area; one round trip gives 2


class LoiteringRule(DwellRule):
    kind = "loitering"
    policy = DWELL_POLICY

    def select_candidates(self, context: RuleContext, eligible_mask: BoolArray) -> BoolArray:
        tracks = context.tracks
        presence_s = tracks.last_observed_s - _compute_presence_start_s(context)
        threshold_s = context.get_threshold_per_person(lambda thresholds: thresholds.loitering_s)
        # A stationary person may still become `standing`, so they are evaluated when they move again.
        moving_mask = tracks.dwell_end_s - tracks.dwell_start_s < MIN_PAUSE_DURATION_S
        return self.select_due(context, eligible_mask & (presence_s >= threshold_s) & moving_mask)

    def evaluate_candidate(self, context: RuleContext, person: TrackedPerson) -> Finding | None:
        track = person.track
        start_s = float(_compute_presence_start_s(context)[person.track_index])
        pause_count = track.pause_count - int(context.inhibitions.event_pause_counts[person.track_index])
        history_start_s = max(start_s, track.last_observed_s - PATH_HISTORY_S)
        if _is_revisiting(track, context.calibration, history_start_s):
            motion_text = "walking about and coming back"
        elif pause_count >= MIN_PAUSE_COUNT:
            motion_text = f"walking and stopping, {pause_count} times,"
        else:
            return None
        x, y = np.median(track.resample_path_px(start_s, interval_s=1.0), axis=0).tolist()
        behaviour_text = f"Someone has been {motion_text} for {format_duration(track.last_observed_s - start_s)}"
        threshold_s = context.get_thresholds(track.foot_px).loitering_s
        return self.evaluate_dwell(
            context, person, behaviour_text, start_s=start_s, threshold_s=threshold_s, position_px=(x, y)
        )

    def track_event(self, context: RuleContext, event: TrackedEvent) -> EventUpdate:
        event = self.reassociate_tracks(context, event, lambda track: track.last_observed_s - track.first_point[0])
        return super().track_event(context, event)


def _compute_presence_start_s(context: RuleContext) -> FloatArray:
    """Return the time, in seconds, from which each person's presence counts. Inhibited time is excluded."""
    inhibited_until_s = context.inhibitions.event_until_s
    return np.asarray(np.maximum(context.tracks.first_observed_s, inhibited_until_s))


def _is_revisiting(track: TrackView, calibration: Calibration, start_s: float) -> bool:
    """Return whether the path of `track` since `start_s` is several times as long as the area that it covers."""
    positions_m = calibration.project_points(track.resample_path_px(start_s, interval_s=SEGMENT_INTERVAL_S))
    segments_m = np.hypot(*np.diff(positions_m, axis=0, prepend=positions_m[:1]).T)
    segments_m[segments_m <= MIN_SEGMENT_LENGTH_M] = 0
    cumulative_m = segments_m.cumsum()
    path_length_m = cumulative_m[-1]
    # The first quarter is excluded from the area, so that a long approach does not delay the alert.
    extent_m = math.hypot(*np.ptp(positions_m[cumulative_m >= path_length_m / 4], axis=0))
    return bool(path_length_m >= max(MIN_LENGTH_TO_EXTENT_RATIO * extent_m, MIN_PATH_LENGTH_M))


RULE = LoiteringRule
