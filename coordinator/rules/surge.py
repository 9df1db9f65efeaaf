"""`surge`: the person count multiplies, by more than is typical in the current phase."""

import math
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

from common.clustering.features import FLOW_SPACE
from common.clustering.hyperspheres import Cluster
from common.config.camera import Thresholds
from coordinator.measures.crowd import CrowdEstimate
from coordinator.models.view_model import SURGE_MODEL, ModelKey
from coordinator.records.findings import (
    WHOLE_VIEW_RADIUS_M,
    AlertPolicy,
    Finding,
)
from coordinator.records.formatting import format_duration
from coordinator.rules.context import RuleContext
from coordinator.rules.crowd import CrowdRule, TrainingSample
from coordinator.rules.rule import HYSTERESIS_RATIO

GROWTH_WINDOW_S = 30.0  # within which the count must grow
MIN_GROWTH_RATIO = 3.0  # times the minimum count in that window
MEAN_WINDOW_S = 60.0  # over which the baseline person count is averaged
MIN_STANDARD_DEVIATIONS = 7.0  # of a Poisson count; a stream of groups fluctuates by this much
MAX_SURGE_DURATION_S = 120.0  # after which the crowd is a steady state
MIN_TYPICAL_SURGE_COUNT = 3  # surges of one size, after which that size is typical in the phase
MAX_SIMILAR_PEAK_RATIO = 1.5  # times a past peak; a larger surge is not of the same size
MIN_TRAINING_INTERVAL_S = 600.0  # surges closer together count as one occurrence


class _CountSample(NamedTuple):
    time_s: float
    person_count: float
    mean_count: float
    """The mean person count over the preceding `MEAN_WINDOW_S`."""


@dataclass
class _Surge:
    start_s: float
    initial_count: float
    peak_count: float
    peak_s: float


class SurgeRule(CrowdRule):
    kind = "surge"
    base_score = 5.0
    biased_models = (FLOW_SPACE,)
    policy = AlertPolicy(
        merge_radius_m=WHOLE_VIEW_RADIUS_M, resolve_timeout_s=5.0, silence_radius_m=WHOLE_VIEW_RADIUS_M
    )

    def __init__(self) -> None:
        self._recent_counts: deque[float] = deque(maxlen=2)
        self._minima: deque[_CountSample] = deque()  # a monotonic queue: the first is the window's minimum
        self._surge: _Surge | None = None
        self._last_trained_s = -math.inf
        self._training_samples: list[TrainingSample] = []
        self._mean_count = 0.0
        self._mean_span_s = 0.0

    def evaluate(self, context: RuleContext) -> list[Finding]:
        """Update the surge state from `context`, and return a surge that is not typical."""
        time_s = context.batch.until_s
        crowd = context.crowd.estimate_whole_crowd()
        # A count must persist for two batches, at both ends of the rise, so that one bad frame has no effect.
        self._recent_counts.append(crowd.person_count)
        person_count = min(self._recent_counts)
        minimum = self._update_minimum(time_s, max(self._recent_counts))
        if surge := self._surge:
            if person_count > surge.peak_count:
                surge.peak_count = person_count
                surge.peak_s = time_s
            end_threshold = HYSTERESIS_RATIO * (surge.initial_count + surge.peak_count) / 2
            if time_s - surge.start_s > MAX_SURGE_DURATION_S or person_count < end_threshold:
                self._end_surge(context, surge)
        elif person_count >= _compute_count_threshold(minimum, context.get_thresholds(crowd.centroid_px)):
            self._surge = _Surge(minimum.time_s, minimum.person_count, person_count, time_s)
        self.is_active = self._surge is not None
        if self._surge and not _is_typical_surge(context, person_count):
            return [self._build_surge_finding(context, crowd, self._surge)]
        return []

    def drain_training_samples(self) -> list[TrainingSample]:
        samples = self._training_samples
        self._training_samples = []
        return samples

    def _build_surge_finding(self, context: RuleContext, crowd: CrowdEstimate, surge: _Surge) -> Finding:
        duration = format_duration(surge.peak_s - surge.start_s)
        reason = (
            f"The people in view rose from {surge.initial_count:.0f} to {surge.peak_count:.0f} in {duration} "
            f"at {context.location_name}. Such a rush is not known to be usual there at this time."
        )
        return self.build_finding(crowd, surge.start_s, reason)

    def _update_minimum(self, time_s: float, person_count: float) -> _CountSample:
        """Record `person_count` at `time_s` (seconds), and return the minimum of the growth window."""
        interval_s = time_s - self._minima[-1].time_s if self._minima else 0.0
        if interval_s > 0:
            self._mean_span_s = min(self._mean_span_s + interval_s, MEAN_WINDOW_S)
            self._mean_count += min(interval_s / self._mean_span_s, 1) * (person_count - self._mean_count)
        while self._minima and self._minima[-1].person_count >= person_count:
            self._minima.pop()
        self._minima.append(_CountSample(time_s, person_count, self._mean_count))
        while time_s - self._minima[0].time_s > GROWTH_WINDOW_S:
            self._minima.popleft()
        return self._minima[0]

    def _end_surge(self, context: RuleContext, surge: _Surge) -> None:
        """Reset the state, and keep the peak of `surge` as a training sample."""
        self._surge = None
        self._minima.clear()
        if context.batch.until_s - self._last_trained_s >= MIN_TRAINING_INTERVAL_S and context.is_view_trusted:
            self._last_trained_s = context.batch.until_s
            key = ModelKey(context.phase, context.batch.camera, SURGE_MODEL)
            self._training_samples.append(TrainingSample(key, Cluster(1, {0: math.log(surge.peak_count)})))


def _compute_count_threshold(minimum: _CountSample, thresholds: Thresholds) -> float:
    """Return the person count that exceeds `minimum` by `thresholds` and by more than random fluctuation."""
    return max(
        MIN_GROWTH_RATIO * minimum.person_count,
        minimum.person_count + thresholds.surge_people,
        minimum.mean_count + MIN_STANDARD_DEVIATIONS * math.sqrt(minimum.mean_count),
    )


def _is_typical_surge(context: RuleContext, person_count: float) -> bool:
    clusters = context.models.get_model(context.phase, context.batch.camera, SURGE_MODEL).clusters
    similar_count = sum(
        cluster.count for cluster in clusters if MAX_SIMILAR_PEAK_RATIO * math.exp(cluster.centroid[0]) >= person_count
    )
    # Counts decay, so they are rounded.
    return context.is_view_trusted and round(similar_count) >= MIN_TYPICAL_SURGE_COUNT


RULE = SurgeRule
