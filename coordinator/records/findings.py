"""What the rules pass to the alerts: findings, event updates and inhibitions, and each kind's policy."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from common.config.camera import Severity
from common.geometry.calibration import Point
from common.trajectories.track_buffer import TrackView
from coordinator.records.alerts import Box, CrowdMetrics

WHOLE_VIEW_RADIUS_M = math.inf


@dataclass(frozen=True, kw_only=True)
class AlertPolicy:
    """How the alerts of one kind merge, end and are suppressed. The defaults suit an alert about a moving person."""

    merge_radius_m: float = 2.0
    """A finding within this distance of an open alert, and with the same `zone`, is the same event."""
    resolve_timeout_s: float = 2.5
    """Seconds for which an event may appear to have ended before its alert closes."""
    resume_timeout_s: float = 15.0
    """Seconds for which an event may be unobserved and still be resumed."""
    inhibiting_kinds: frozenset[str] = frozenset({"stampede"})
    """The kinds of event during which no person is eligible for this kind."""
    inhibits_after_closing: bool = False
    """Whether the time that people spent in a closed alert is excluded from their later alerts."""
    silence_radius_m: float | None = 2.0
    """Around an operator's "this is normal here". None if the kind can never be silenced."""
    is_silenced_along_path: bool = True
    """Whether a silence anywhere on the person's path applies, and not only one at the finding's position."""


class BoxObservation(NamedTuple):
    sequence: int
    """The sequence number of the batch whose snapshot shows the person."""
    box_px: Box


class TrackedPerson(NamedTuple):
    """One person's `track`, display `label` and best box `observation`."""

    track: TrackView
    label: str
    track_index: int
    """The index in the per-person arrays; valid until the next batch."""
    observation: BoxObservation


@dataclass(frozen=True, kw_only=True)
class Finding:
    """An event that the rule for `kind` has found. It opens an alert, or joins one that is open."""

    kind: str
    start_s: float
    foot_px: Point
    reason: str
    score: float = 0.0
    severity: Severity = "high"
    is_early_warning: bool = False
    """Whether the event is forecast to become critical."""
    zone: str | None = None
    """The zone to which the event is confined, if any."""
    crowd_metrics: CrowdMetrics | None = None
    area_px: Box | None = None
    """The bounding box of a crowd."""
    person: TrackedPerson | None = None
    one_in: int | None = None
    """One in this many people behaves the same way. If set, the site model scores the alert, and it is rate-limited."""

    @property
    def track_ids(self) -> frozenset[int]:
        return frozenset([self.person.track.track_id] if self.person else [])


class TrackedEvent(NamedTuple):
    """The location and the members of an open alert's event."""

    origin_px: Point
    position_px: Point
    track_ids: frozenset[int]
    last_observed_s: float
    """The last time at which the event was observed to continue."""
    zone: str | None = None


class EventUpdate(NamedTuple):
    """An `event` with its current position and members."""

    event: TrackedEvent
    observed_s: float | None
    """The newest time at which a member shows the behaviour; None if the event appears to have ended."""


class Inhibition(NamedTuple):
    """Excludes from alerts the time before `until_s` of the people at `track_indices`.

    `cause` is another event or a queue.
    """

    track_indices: Sequence[int]
    cause: Literal["event", "queue"]
    until_s: float
