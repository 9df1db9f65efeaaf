"""The base class of the three crowd rules."""

import math
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from common.clustering.hyperspheres import Cluster
from common.config.camera import Severity
from coordinator.measures.crowd import CrowdEstimate
from coordinator.models.view_model import ModelKey
from coordinator.records.alerts import CrowdMetrics
from coordinator.records.findings import (
    EventUpdate,
    Finding,
    TrackedEvent,
)
from coordinator.rules.context import RuleContext
from coordinator.rules.rule import Rule


class TrainingSample(NamedTuple):
    """A `cluster` to add to the model at `key`."""

    key: ModelKey
    cluster: Cluster


class CrowdRule(Rule):
    """A rule about the whole view, with at most one open alert. It is evaluated before the person rules."""

    base_score: ClassVar[float]
    """The minimum score, which is above that of person alerts."""
    biased_models: ClassVar[tuple[str, ...]] = ()
    """The models that must not be trained on data from such an event."""
    is_active = False
    """Whether the last `evaluate` found the view in such an event, even one that is still too short for an alert."""

    def build_finding(
        self,
        crowd: CrowdEstimate,
        start_s: float,
        reason: str,
        *,
        severity: Severity = "high",
        is_early_warning: bool = False,
        **densities: float | None,
    ) -> Finding:
        """Return a finding about `crowd` that started at `start_s` (seconds), with its `reason` and `severity`.

        Every batch of the event needs one, to keep the alert current. `is_early_warning` marks a forecast of the
        critical density. `densities` are the density fields of `CrowdMetrics`.
        """
        return Finding(
            kind=self.kind,
            start_s=start_s,
            foot_px=crowd.centroid_px,
            reason=reason,
            score=self.base_score + math.log(crowd.person_count),
            severity=severity,
            is_early_warning=is_early_warning,
            crowd_metrics=CrowdMetrics(round(crowd.person_count), round(crowd.speed_mps, 1), **densities),
            area_px=crowd.area_px,
        )

    def track_event(self, context: RuleContext, event: TrackedEvent) -> EventUpdate:
        return EventUpdate(event, context.batch.until_s if self.is_active else None)

    def drain_training_samples(self) -> Sequence[TrainingSample]:
        """Remove and return what `evaluate` has measured for the models. The pipeline trains them."""
        return ()
