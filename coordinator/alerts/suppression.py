"""The three stages that limit alerts, in the order in which they apply.

1. Inhibition: a behaviour that another event explains yields no finding.
2. Silence: a finding that the site file or an operator has marked as normal opens no alert.
3. Rate limit: a person alert beyond the hourly limit is listed, but does not sound.
"""

import math
from collections import deque
from collections.abc import Iterable, Set
from typing import NamedTuple

import numpy as np

from common.config.camera import Severity
from common.geometry.arrays import BoolArray, FloatArray
from common.trajectories.track_array import TrackArray
from common.trajectories.track_buffer import TrackBuffer
from coordinator.models.view_model import Silence
from coordinator.records.alerts import Alert
from coordinator.records.findings import AlertPolicy, Finding, Inhibition, TrackedEvent
from coordinator.tracks.view import ViewContext

PATH_SAMPLE_INTERVAL_S = 0.25  # between the path positions that are compared with a silence
HOUR_S = 3600.0
RARITY_OVERRIDE_MARGIN = 0.5  # log10 units: three times as rare, or a just noticeable difference in the score
MAX_HISTORY_LENGTH = 5000  # alerts


class Inhibitor:
    """Records what explains the behaviour of the people in `tracks`. The rules read it as an `InhibitionState`."""

    def __init__(self, tracks: TrackBuffer) -> None:
        self._tracks = tracks
        self._event_until_s = TrackArray(-math.inf)
        self._event_pause_counts = TrackArray(0)
        self._queue_until_s = TrackArray(-math.inf)
        self.start_batch(frozenset())

    @property
    def event_until_s(self) -> FloatArray:
        return self._event_until_s.align_values(self._tracks)

    @property
    def event_pause_counts(self) -> FloatArray:
        return self._event_pause_counts.align_values(self._tracks)

    @property
    def queue_until_s(self) -> FloatArray:
        return self._queue_until_s.align_values(self._tracks)

    def start_batch(self, open_kinds: Set[str]) -> None:
        """Make the people with new points eligible. `open_kinds` are the kinds that have an open, observed alert."""
        self.active_kinds = set(open_kinds)
        self._eligible_mask = self._tracks.updated_mask.copy()
        self._alerted_indices_by_kind: dict[str, list[int]] = {}

    def record_active_kind(self, kind: str) -> None:
        """Record that the view is in an event of `kind` during this batch."""
        self.active_kinds.add(kind)

    def record_inhibition(self, inhibition: Inhibition) -> None:
        """Store `inhibition`, replacing its people's previous one of the same cause."""
        indices = list(inhibition.track_indices)
        if inhibition.cause == "queue":
            self.queue_until_s[indices] = inhibition.until_s
        else:
            self.event_until_s[indices] = inhibition.until_s
            self.event_pause_counts[indices] = self._tracks.pause_counts[indices]

    def record_open_event(self, kind: str, event: TrackedEvent) -> None:
        """Record that the members of `event` have an open alert of `kind` during this batch."""
        self._alerted_indices_by_kind.setdefault(kind, []).extend(self._find_indices(event.track_ids))

    def record_closed_event(self, policy: AlertPolicy, event: TrackedEvent) -> None:
        """If `policy` requires it, exclude the duration of `event` from its members' later alerts."""
        if policy.inhibits_after_closing:
            self.record_inhibition(Inhibition(self._find_indices(event.track_ids), "event", event.last_observed_s))

    def record_finding(self, finding: Finding) -> None:
        """Make the person of `finding` ineligible: each has at most one finding per batch, from the first rule."""
        for index in self._find_indices(finding.track_ids):
            self._eligible_mask[index] = False

    def get_eligible_mask(self, policy: AlertPolicy) -> BoolArray:
        """Return the people who have new points and no finding; nobody during an event that inhibits `policy`."""
        if policy.inhibiting_kinds.isdisjoint(self.active_kinds):
            return self._eligible_mask
        return np.zeros_like(self._eligible_mask)

    def get_alerted_mask(self, *kinds: str) -> BoolArray:
        """Return the people who are part of an open alert of one of `kinds`."""
        alerted_mask = np.zeros(len(self._tracks), np.bool_)
        for kind in kinds:
            for index in self._alerted_indices_by_kind.get(kind, ()):
                alerted_mask[index] = True
        return alerted_mask

    def _find_indices(self, track_ids: Iterable[int]) -> list[int]:
        index_by_track_id = self._tracks.index_by_track_id
        return [index_by_track_id[track_id] for track_id in track_ids if track_id in index_by_track_id]


def is_silenced(view: ViewContext, finding: Finding, policy: AlertPolicy, silences: Iterable[Silence]) -> bool:
    """Return whether an exemption in the settings of `view`, or one of `silences`, covers `finding` under `policy`."""
    if finding.kind in view.get_thresholds(finding.foot_px).exempt:
        return True
    if policy.silence_radius_m is None or not view.is_view_trusted:
        return False
    scope = view.batch.camera, finding.kind, view.phase
    matching_silences = [silence for silence in silences if (silence.camera, silence.kind, silence.phase) == scope]
    if not matching_silences:
        return False

    positions_px = [finding.foot_px]
    if finding.person and policy.is_silenced_along_path:
        positions_px += finding.person.track.resample_path_px(interval_s=PATH_SAMPLE_INTERVAL_S).tolist()
    return any(
        view.is_within_radius(silence.position_px, position_px, policy.silence_radius_m)
        for silence in matching_silences
        for position_px in positions_px
    )


class _HistoryEntry(NamedTuple):
    raised_s: float
    rarity: float
    has_sounded: bool


class AlarmRateLimiter:
    """Ranks each new person alert against those of the last hour."""

    def __init__(self) -> None:
        self._history: deque[_HistoryEntry] = deque(maxlen=MAX_HISTORY_LENGTH)

    def compute_severity(self, alert: Alert, alarms_per_hour: int) -> Severity:
        """Return "high" if `alert` should sound under the limit `alarms_per_hour`, and "low" otherwise.

        Below the limit every alert sounds; above it, only the rarest of the last hour. An alert that is far rarer than
        all of them always sounds, unless the limit is 0, so that earlier, common alerts cannot suppress it.
        """
        recent_entries = [entry for entry in self._history if abs(alert.raised_s - entry.raised_s) < HOUR_S]
        if len(recent_entries) < alarms_per_hour:
            return "high"

        # The fewer alarms remain, the higher an alert must rank, which reserves some for the rarest.
        rarity = _compute_rarity(alert)
        remaining_alarm_count = alarms_per_hour - sum(entry.has_sounded for entry in recent_entries)
        rarer_count = sum(entry.rarity >= rarity for entry in recent_entries)
        if rarer_count < remaining_alarm_count:
            return "high"

        is_far_rarer = all(rarity > entry.rarity + RARITY_OVERRIDE_MARGIN for entry in recent_entries)
        if is_far_rarer and alarms_per_hour > 0:
            return "high"
        return "low"

    def record_alert(self, alert: Alert) -> None:
        """Add `alert`, with its final severity, to the history."""
        has_sounded = alert.severity != "low"
        self._history.append(_HistoryEntry(alert.raised_s, _compute_rarity(alert), has_sounded))


def _compute_rarity(alert: Alert) -> float:
    """Return log10(`one_in`) + `score`. `one_in` saturates at the number of people observed; `score` does not."""
    return math.log10(alert.one_in or 1) + alert.score
