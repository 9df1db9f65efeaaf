"""Shared by `standing` and `loitering`: whether dwelling at a position is rare."""

from collections.abc import Callable

import numpy as np

from common.clustering import features
from common.clustering.encodings import SparseVector
from common.clustering.features import RESAMPLE_INTERVAL_S
from common.geometry.arrays import BoolArray
from common.geometry.calibration import Point
from common.trajectories.speed import WALKING_THRESHOLD_MPS
from common.trajectories.track_buffer import TrackView
from coordinator.models.rarity import NO_BASELINE_MESSAGE, Rarity
from coordinator.records.findings import (
    AlertPolicy,
    Finding,
    Inhibition,
    TrackedEvent,
    TrackedPerson,
)
from coordinator.records.formatting import format_duration
from coordinator.rules.context import RuleContext
from coordinator.rules.recheck import RecheckSchedule
from coordinator.rules.rule import PersonRule

TYPICAL_DWELL_FRACTION = 0.003  # of the observed people must have dwelt at a position for that to be typical
MAX_QUEUE_DWELL_RATIO = 8.0  # times the typical dwell; a longer dwell is rare even in a queue
MIN_QUEUE_ALERT_DWELL_S = 600.0  # the lower bound of that limit
OTHER_PHASE_THRESHOLD_RATIO = 2.0  # times the threshold where people dwell only in other phases: a queue may be forming
QUEUE_GAP_M = 1.4  # the maximum distance between neighbours in a queue
VIDEO_QUEUE_GAP_M = 2.5  # the same on video, where depth is uncertain
MAX_QUEUE_LENGTH = 12  # people who are examined, which bounds the computation
MAX_TRACK_OVERLAP_S = 2.0  # for which a lost track may coexist with the new track of the same person
MIN_REASSOCIATION_DURATION_S = 3.0  # of a new track, before it is treated as the same person
MAX_REASSOCIATION_DISTANCE_M = 5.0  # from the alert's origin; a track that starts further away is another person

DWELL_POLICY = AlertPolicy(
    resolve_timeout_s=6.0,  # a dwelling person may be occluded temporarily
    resume_timeout_s=120.0,
    is_silenced_along_path=False,
)


class DwellRule(PersonRule):
    """A person rule about time spent at one position."""

    def __init__(self) -> None:
        self._schedule = RecheckSchedule()
        self._inhibitions: list[Inhibition] = []

    def drain_inhibitions(self) -> list[Inhibition]:
        inhibitions = self._inhibitions
        self._inhibitions = []
        return inhibitions

    def select_due(self, context: RuleContext, selection_mask: BoolArray) -> BoolArray:
        """Return the people in `selection_mask` who are due and have no dwell alert, and reschedule them."""
        if not np.count_nonzero(selection_mask):
            return selection_mask
        alerted_mask = context.inhibitions.get_alerted_mask("standing", "loitering")
        return self._schedule.select_due(context.tracks, selection_mask & ~alerted_mask)

    def reassociate_tracks(
        self, context: RuleContext, event: TrackedEvent, get_duration_s: Callable[[TrackView], float]
    ) -> TrackedEvent:
        """Return `event` with the people whom the tracker lost and detected again under a new track id.

        `get_duration_s` returns the seconds for which a track has shown the rule's behaviour.
        """
        first_s = context.tracks.first_observed_s
        new_mask = first_s >= event.last_observed_s - MAX_TRACK_OVERLAP_S
        confirmed_mask = context.tracks.last_observed_s - first_s > MIN_REASSOCIATION_DURATION_S
        for person in context.people.select_by_mask(new_mask & confirmed_mask):
            track = person.track
            first_px = track.first_point[1:]
            if (
                get_duration_s(track) > MIN_REASSOCIATION_DURATION_S
                and context.is_within_radius(first_px, event.position_px, self.policy.merge_radius_m)
                and context.is_within_radius(first_px, event.origin_px, MAX_REASSOCIATION_DISTANCE_M)
            ):
                event = event._replace(track_ids=event.track_ids | {track.track_id})
        return event

    def evaluate_dwell(
        self,
        context: RuleContext,
        person: TrackedPerson,
        behaviour_text: str,
        *,
        start_s: float,
        threshold_s: float,
        position_px: Point,
    ) -> Finding | None:
        """Return a finding if the dwell of `person` at `position_px` is rare.

        The dwell counts from `start_s` and must last `threshold_s` (both seconds). `behaviour_text` starts the reason.
        """
        if context.is_view_trusted:
            dwell_vector = _compute_dwell_vector(context, person, start_s)
            baseline_text = self._compare_with_baseline(context, person, dwell_vector, start_s, threshold_s)
            if baseline_text is None:
                return None
            rarity = _compute_rarity(context, context.phase, dwell_vector)
        else:
            baseline_text = NO_BASELINE_MESSAGE
            rarity = Rarity(0, 0)
        return self.build_finding(
            context,
            person,
            start_s,
            behaviour_text=behaviour_text,
            baseline_text=baseline_text,
            rarity=rarity,
            foot_px=position_px,
        )

    def _compare_with_baseline(
        self,
        context: RuleContext,
        person: TrackedPerson,
        dwell_vector: SparseVector,
        start_s: float,
        threshold_s: float,
    ) -> str | None:
        """Return the sentence that explains why the dwell is rare, or None. A person in a queue gets an inhibition."""
        track = person.track
        # A dwell that spans a phase change is also evaluated against the earlier phase.
        phases = [context.phase, context.phases.get_phase_at(track.first_point[0])]
        typical_s = _find_typical_dwell_s(context, [dwell_vector], phases)
        if not typical_s:
            typical_s = _find_queue_dwell_s(context, person, dwell_vector)
        if not typical_s:
            queued_until_s = float(context.inhibitions.queue_until_s[person.track_index])
            unqueued_s = track.last_observed_s - max(start_s, queued_until_s)
            return _explain_rarity(context, dwell_vector, unqueued_s, threshold_s)

        self._inhibitions.append(Inhibition([person.track_index], "queue", track.last_observed_s))
        if track.last_observed_s - start_s > max(MAX_QUEUE_DWELL_RATIO * typical_s, MIN_QUEUE_ALERT_DWELL_S):
            return f"People do wait here, but for about {format_duration(typical_s)}."
        return None


def _explain_rarity(
    context: RuleContext, dwell_vector: SparseVector, unqueued_s: float, threshold_s: float
) -> str | None:
    """Return the sentence that explains why `unqueued_s` seconds outside a queue are rare, or None if they are not."""
    if unqueued_s < threshold_s:
        return None
    dwell_phases = context.models.list_dwell_phases(context.batch.camera)
    if not _find_typical_dwell_s(context, [dwell_vector], dwell_phases):
        return _compute_rarity(context, context.phase, dwell_vector).format_frequency("spent time here")
    if unqueued_s >= OTHER_PHASE_THRESHOLD_RATIO * threshold_s:
        return "People wait here only at other times of the day."
    return None


def _compute_rarity(context: RuleContext, phase: str, dwell_vector: SparseVector) -> Rarity:
    camera = context.batch.camera
    statistics = context.models.compute_dwell_statistics(phase, camera, dwell_vector)
    return Rarity(statistics.person_count, context.models.count_people(phase, camera))


def _find_queue_dwell_s(context: RuleContext, person: TrackedPerson, dwell_vector: SparseVector) -> float | None:
    """Return the typical dwell in seconds, if `person` is in a queue that reaches a queueing position of any phase."""
    phases = context.models.list_dwell_phases(context.batch.camera)
    slow_mask = context.tracks.speeds_mps < WALKING_THRESHOLD_MPS
    if not phases or not slow_mask[person.track_index]:
        return None
    max_gap_m = VIDEO_QUEUE_GAP_M if context.batch.view.has_frames else QUEUE_GAP_M
    slow_people = context.people.select_by_mask(context.present_mask & slow_mask)
    unvisited = [other for other in slow_people if other.track_index != person.track_index]
    queue = [person]
    for member in queue:  # Breadth-first search: `queue` grows during the iteration.
        foot_px = member.track.foot_px
        neighbours = [
            other for other in unvisited if context.compute_distance_m(foot_px, other.track.foot_px) < max_gap_m
        ]
        queue += neighbours[: MAX_QUEUE_LENGTH - len(queue)]
        unvisited = [other for other in unvisited if other not in neighbours]
    if len(queue) == 1:
        return None
    dwell_vectors = [_compute_dwell_vector(context, other, other.track.dwell.start_s) for other in queue[1:]]
    return _find_typical_dwell_s(context, [dwell_vector, *dwell_vectors], phases)


def _find_typical_dwell_s(context: RuleContext, dwell_vectors: list[SparseVector], phases: list[str]) -> float | None:
    """Return the typical dwell (seconds) at the busiest of `dwell_vectors`, if it is typical in one of `phases`."""
    models = context.models
    camera = context.batch.camera
    for phase in phases:
        busiest = max(models.compute_dwell_statistics(phase, camera, dwell_vector) for dwell_vector in dwell_vectors)
        if Rarity(busiest.person_count, models.count_people(phase, camera)).is_typical(TYPICAL_DWELL_FRACTION):
            return busiest.typical_duration_s
    return None


def _compute_dwell_vector(context: RuleContext, person: TrackedPerson, start_s: float) -> SparseVector:
    feet_px = person.track.resample_path_px(start_s, interval_s=RESAMPLE_INTERVAL_S)
    return features.compute_dwell_vector(
        feet_px, context.batch.view.size, duration_s=RESAMPLE_INTERVAL_S * len(feet_px)
    )
