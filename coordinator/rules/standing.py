"""`standing`: a person is stationary at a position where dwelling is rare."""

from dataclasses import replace

import numpy as np

from common.geometry.arrays import BoolArray, FloatArray
from common.geometry.calibration import Point
from common.trajectories.track_buffer import TrackView
from coordinator.records.findings import (
    EventUpdate,
    Finding,
    TrackedEvent,
    TrackedPerson,
)
from coordinator.records.formatting import format_duration
from coordinator.rules.context import RuleContext
from coordinator.rules.dwell import DWELL_POLICY, MIN_REASSOCIATION_DURATION_S, DwellRule

DEPARTURE_RADIUS_M = 2.0  # from the alert's position; beyond it the person has left


class StandingRule(DwellRule):
    kind = "standing"
    policy = replace(
        DWELL_POLICY,
        merge_radius_m=1.5,
        inhibiting_kinds=frozenset(),  # A person who is stationary during a stampede may have fallen.
        inhibits_after_closing=True,
    )

    def select_candidates(self, context: RuleContext, eligible_mask: BoolArray) -> BoolArray:
        dwell_s = context.tracks.dwell_end_s - _compute_dwell_start_s(context)
        threshold_s = context.get_threshold_per_person(lambda thresholds: thresholds.standing_s)
        return self.select_due(context, eligible_mask & (dwell_s >= threshold_s))

    def evaluate_candidate(self, context: RuleContext, person: TrackedPerson) -> Finding | None:
        dwell = person.track.dwell
        threshold_s = context.get_thresholds(person.track.foot_px).standing_s
        start_s = float(_compute_dwell_start_s(context)[person.track_index])
        behaviour_text = f"Someone has stood still for {format_duration(dwell.end_s - start_s)}"
        return self.evaluate_dwell(
            context, person, behaviour_text, start_s=start_s, threshold_s=threshold_s, position_px=(dwell.x, dwell.y)
        )

    def track_event(self, context: RuleContext, event: TrackedEvent) -> EventUpdate:
        event = self.reassociate_tracks(context, event, lambda track: track.dwell.duration_s)
        tracks = [person.track for person in context.people.select_by_track_ids(event.track_ids)]
        observed_s = _find_last_observed_s(context, tracks, event.position_px)
        if observed_s is None:
            # A person who moves a few steps and stops again continues the same event.
            dwells = [track.dwell for track in tracks if track.dwell.duration_s > MIN_REASSOCIATION_DURATION_S]
            if dwells:
                event = event._replace(position_px=(dwells[0].x, dwells[0].y))
                observed_s = _find_last_observed_s(context, tracks, event.position_px)
        return EventUpdate(event, observed_s)


def _find_last_observed_s(context: RuleContext, tracks: list[TrackView], position_px: Point) -> float | None:
    """Return the newest timestamp among the `tracks` that are at `position_px`, or None if all have left."""
    remaining_tracks = [
        track for track in tracks if context.is_within_radius(track.foot_px, position_px, DEPARTURE_RADIUS_M)
    ]
    return max((track.last_observed_s for track in remaining_tracks), default=None)


def _compute_dwell_start_s(context: RuleContext) -> FloatArray:
    """Return the time, in seconds, from which each person's dwell counts. Inhibited time belongs to another event."""
    inhibited_until_s = context.inhibitions.event_until_s
    return np.asarray(np.maximum(context.tracks.dwell_start_s, inhibited_until_s))


RULE = StandingRule
