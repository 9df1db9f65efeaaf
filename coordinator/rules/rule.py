"""The rule interface: a rule reads a context, keeps private state, and returns the events of one kind."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from common.geometry.arrays import BoolArray
from common.geometry.calibration import Point
from coordinator.models.rarity import Rarity
from coordinator.records.findings import AlertPolicy, EventUpdate, Finding, Inhibition, TrackedEvent, TrackedPerson
from coordinator.rules.context import RuleContext

HYSTERESIS_RATIO = 0.7  # fraction of a threshold down to which an active event continues


class Rule(ABC):
    """One instance per camera. It writes only to its own attributes."""

    kind: ClassVar[str]
    policy: ClassVar[AlertPolicy] = AlertPolicy()
    needs_scale: ClassVar[bool] = True
    """Whether it uses metres, and so cannot run until the camera has a calibration."""

    @abstractmethod
    def evaluate(self, context: RuleContext) -> list[Finding]:
        """Return the events in `context`. It is called once for each batch."""

    @abstractmethod
    def track_event(self, context: RuleContext, event: TrackedEvent) -> EventUpdate:
        """Return the state in `context` of `event`, which has an open alert of this kind."""

    def drain_inhibitions(self) -> Sequence[Inhibition]:
        """Remove and return the inhibitions for the people whose behaviour `evaluate` has explained."""
        return ()


class PersonRule(Rule):
    """A rule that selects candidates with array operations, and then evaluates them one at a time."""

    @abstractmethod
    def select_candidates(self, context: RuleContext, eligible_mask: BoolArray) -> BoolArray:
        """Return the mask of people in `eligible_mask` to evaluate. It covers every track, so it must be vectorised."""

    @abstractmethod
    def evaluate_candidate(self, context: RuleContext, person: TrackedPerson) -> Finding | None:
        """Return the finding, if any, about `person`, one of the candidates in `context`."""

    def is_ongoing(self, context: RuleContext, person: TrackedPerson) -> bool:
        """Return whether `person` still shows the behaviour that raised their alert."""
        return True

    def evaluate(self, context: RuleContext) -> list[Finding]:
        eligible_mask = context.inhibitions.get_eligible_mask(self.policy)
        if not np.count_nonzero(eligible_mask):
            return []
        candidates = context.people.select_by_mask(self.select_candidates(context, eligible_mask))
        return [finding for person in candidates if (finding := self.evaluate_candidate(context, person))]

    def track_event(self, context: RuleContext, event: TrackedEvent) -> EventUpdate:
        members = context.people.select_by_track_ids(event.track_ids)
        if members:
            event = event._replace(position_px=members[-1].track.foot_px)
        observed_times_s = [person.track.last_observed_s for person in members if self.is_ongoing(context, person)]
        return EventUpdate(event, max(observed_times_s, default=None))

    def build_finding(
        self,
        context: RuleContext,
        person: TrackedPerson,
        start_s: float,
        *,
        behaviour_text: str,
        baseline_text: str,
        rarity: Rarity,
        foot_px: Point | None = None,
    ) -> Finding:
        """Return a finding about `person` that started at `start_s` (seconds) and has the given `rarity`.

        Its reason joins `behaviour_text`, the location and `baseline_text`. `foot_px` is the position of a dwell;
        without it the person is moving, and the reason includes their heading.
        """
        heading = "" if foot_px else context.describe_heading(person.track)
        foot_px = foot_px or person.track.foot_px
        return Finding(
            kind=self.kind,
            start_s=start_s,
            foot_px=foot_px,
            reason=f"{behaviour_text} {context.describe_location(foot_px)}{heading}. {baseline_text}",
            person=person,
            one_in=round(rarity.inverse_frequency),
        )
