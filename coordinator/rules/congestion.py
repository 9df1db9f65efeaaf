"""`congestion`: many people are dense and slow, an area is filling, or a zone is over its capacity.

Learning never silences it. Its severity rises with the density.
"""

import math
from collections import deque
from statistics import median

import numpy as np

from common.clustering.features import DWELL_SPACE
from common.config.camera import Severity
from common.geometry.arrays import BoolArray, FloatArray
from common.geometry.quantile import compute_quantile
from coordinator.measures.crowd import CrowdEstimate
from coordinator.measures.regions import (
    REGION_MOVING_RATIO,
    REGION_OCCUPANCY_PERCENT,
    REGION_PERSON_COUNT,
    REGION_SPEED_MPS,
    SATURATED_OCCUPANCY_PERCENT,
)
from coordinator.records.findings import (
    WHOLE_VIEW_RADIUS_M,
    AlertPolicy,
    Finding,
    Inhibition,
)
from coordinator.records.formatting import format_duration
from coordinator.records.measure import Measure
from coordinator.rules.context import WALKING_SPEED_MESSAGE, RuleContext
from coordinator.rules.crowd import CrowdRule
from coordinator.rules.rule import HYSTERESIS_RATIO
from coordinator.rules.trend import LinearTrend
from coordinator.tracks.boxes import compute_bounding_box

SLOW_THRESHOLD_MPS = 0.65  # half of the free-flow speed
MIN_PERSON_COUNT = 8.0  # fewer people are a group, not a crowd
MIN_DURATION_S = 5.0  # of congestion, before it is reported
MIN_REGION_DURATION_S = 10.0  # the same when measured by regions, which are less accurate
DENSITY_QUANTILE = 0.75  # of slow people's local densities, to represent the crowd; its boundary is less dense
MEDIAN_FILTER_LENGTH = 3  # batches whose median is the reported density
WARNING_HORIZON_S = 120.0  # warn when the critical density is forecast within this time
MIN_FORECAST_DENSITY_RATIO = 0.3  # of the critical density; a sparser crowd is not forecast
PEAK_REPORT_MARGIN_PER_M2 = 0.5  # by which the peak must exceed the current density for the reason to mention it


class CongestionRule(CrowdRule):
    kind = "congestion"
    base_score = 10.0
    biased_models = (DWELL_SPACE,)
    policy = AlertPolicy(
        merge_radius_m=WHOLE_VIEW_RADIUS_M,
        resolve_timeout_s=15.0,  # congestion comes in stop-and-go waves
        resume_timeout_s=300.0,
        silence_radius_m=None,
    )

    def __init__(self) -> None:
        self._start_s = 0.0
        self._peak_per_m2 = 0.0
        self._last_active_s = -math.inf
        self._is_reported = False
        self._inhibitions: list[Inhibition] = []
        self._densities: deque[float] = deque(maxlen=MEDIAN_FILTER_LENGTH)
        self._density_trend = LinearTrend()
        self._count_trend = LinearTrend()

    def evaluate(self, context: RuleContext) -> list[Finding]:
        """Return the congestion in `context`. The people whom it blocks get an inhibition."""
        time_s = context.batch.until_s
        hysteresis = HYSTERESIS_RATIO if self._is_reported else 1.0
        slow_mask, densities = _compute_slow_densities(context, hysteresis)
        threshold_per_m2 = context.get_threshold_per_person(lambda thresholds: thresholds.congestion_per_m2)
        congested_mask = slow_mask & (densities >= hysteresis * threshold_per_m2)
        region_crowd = context.crowd.estimate_from_regions(_select_congested_regions(context, hysteresis))
        congested_crowd = max(context.crowd.estimate_from_tracks(congested_mask), region_crowd)
        slow_crowd = max(context.crowd.estimate_from_tracks(slow_mask), region_crowd)
        density, time_to_critical_s = self._update_density(context, slow_crowd, densities[slow_mask].tolist())
        overfull_zone = _find_zone_over_capacity(context)
        is_congested = congested_crowd.person_count >= MIN_PERSON_COUNT * hysteresis
        is_filling = time_to_critical_s < WARNING_HORIZON_S
        if not (is_congested or is_filling or overfull_zone):
            self.is_active = False
            self._is_reported = False
            return []

        if not self.is_active:
            self._start_s = time_s
        self.is_active = True
        self._update_peak(density, time_s)
        if is_congested:
            blocked_mask = _compute_blocked_mask(context, congested_crowd, congested_mask)
            self._inhibitions.append(Inhibition(blocked_mask.nonzero()[0].tolist(), "event", time_s))

        is_region_based = is_congested and congested_crowd is region_crowd
        min_duration_s = MIN_REGION_DURATION_S if is_region_based else MIN_DURATION_S
        if time_s - self._start_s < min_duration_s:
            return []
        self._is_reported = True
        if overfull_zone and not (is_congested or is_filling):
            return [self._build_over_capacity_finding(context, overfull_zone)]
        crowd = context.crowd.include_occluded_people(congested_crowd if is_congested else slow_crowd)
        return [self._build_density_finding(context, crowd, density, time_to_critical_s)]

    def drain_inhibitions(self) -> list[Inhibition]:
        inhibitions = self._inhibitions
        self._inhibitions = []
        return inhibitions

    def _update_peak(self, density_per_m2: float | None, time_s: float) -> None:
        """Record `density_per_m2` (people/m², None if unknown) at `time_s` (seconds)."""
        if time_s - self._last_active_s > self.policy.resolve_timeout_s:
            self._peak_per_m2 = 0.0
        if density_per_m2 is not None:
            self._peak_per_m2 = max(self._peak_per_m2, density_per_m2)
        self._last_active_s = time_s

    def _update_density(
        self, context: RuleContext, crowd: CrowdEstimate, local_densities: list[float]
    ) -> tuple[float | None, float]:
        """Return the highest density (people/m²) of the slow `crowd`, and the forecast seconds until it is critical."""
        measures = context.measures.values()
        estimates = [
            measure.density_per_m2 for measure in measures if measure.density_per_m2 and _is_slow_crowd(measure)
        ]
        if local_densities:
            estimates.append(compute_quantile(local_densities, DENSITY_QUANTILE))
        if not estimates:
            self._densities.clear()
            self._density_trend = LinearTrend()
            self._count_trend = LinearTrend()
            return None, math.inf
        self._densities.append(max(estimates))
        density = median(self._densities)
        person_count = max(crowd.person_count, *(measure.people or 0 for measure in measures), 0)
        self._density_trend.add_sample(context.batch.until_s, density)
        self._count_trend.add_sample(context.batch.until_s, person_count)
        critical_per_m2 = context.get_thresholds(crowd.centroid_px).critical_per_m2
        if density < MIN_FORECAST_DENSITY_RATIO * critical_per_m2 or (self._count_trend.slope_per_s or 0) <= 0:
            return density, math.inf
        return density, self._density_trend.predict_time_to_reach_s(critical_per_m2)

    def _build_density_finding(
        self, context: RuleContext, crowd: CrowdEstimate, density: float | None, time_to_critical_s: float
    ) -> Finding:
        critical_per_m2 = context.get_thresholds(crowd.centroid_px).critical_per_m2
        is_critical = (density or 0) >= critical_per_m2
        is_early_warning = time_to_critical_s < WARNING_HORIZON_S
        if is_critical:
            detail = f"That is critical: from {critical_per_m2:g} to the square metre, people can be crushed."
        elif is_early_warning:
            forecast = format_duration(max(time_to_critical_s, 1))
            detail = f"More go in than come out: at this rate it is critical in about {forecast}."
        elif self._peak_per_m2 > (density or 0) + PEAK_REPORT_MARGIN_PER_M2:
            detail = f"At its worst it was {self._peak_per_m2:.1f}."
        else:
            detail = WALKING_SPEED_MESSAGE
        density_text = "packed together" if density is None else f"{density:.1f} to the square metre"
        duration = format_duration(context.batch.until_s - self._start_s)
        reason = (
            f"About {crowd.person_count:.0f} people, {density_text}, have moved at {crowd.speed_mps:.1f} m/s "
            f"for {duration} {context.describe_location(crowd.centroid_px)}. {detail}"
        )
        severity: Severity = "critical" if is_critical else "high"
        slope_per_s = self._density_trend.slope_per_s
        return self.build_finding(
            crowd,
            self._start_s,
            reason,
            severity=severity,
            is_early_warning=is_early_warning,
            density_per_m2=None if density is None else round(density, 1),
            peak_per_m2=round(self._peak_per_m2, 1) or None,
            trend_per_m2_min=None if slope_per_s is None else round(60 * slope_per_s, 1),
        )

    def _build_over_capacity_finding(self, context: RuleContext, zone: Measure) -> Finding:
        corners_px = np.multiply(context.settings.zones[zone.place].polygon, context.batch.view.px_per_unit)
        x, y = corners_px.mean(axis=0).tolist()
        prefix = "About " if zone.estimate else ""
        duration = format_duration(context.batch.until_s - self._start_s)
        reason = (
            f"{prefix}{zone.people:.0f} people are in {zone.place} at {context.location_name}, "
            f"which holds {zone.capacity}. It has been over for {duration}."
        )
        area_px = compute_bounding_box(corners_px.tolist())
        crowd = CrowdEstimate(zone.people or 1, (x, y), zone.speed_mps or 0.0, area_px)
        return self.build_finding(crowd, self._start_s, reason, density_per_m2=zone.density_per_m2)


def _find_zone_over_capacity(context: RuleContext) -> Measure | None:
    for measure in context.measures.values():
        if measure.capacity and (measure.people or 0) > measure.capacity:
            return measure
    return None


def _is_slow_crowd(measure: Measure) -> bool:
    if measure.speed_mps is None:
        return False
    return (measure.people or 0) >= MIN_PERSON_COUNT and measure.speed_mps < SLOW_THRESHOLD_MPS


def _compute_slow_densities(context: RuleContext, hysteresis: float) -> tuple[BoolArray, FloatArray]:
    """Return the mask of slow people (empty if too few), and each one's local density in people/m²."""
    slow_mask = context.present_mask & (context.tracks.speeds_mps < SLOW_THRESHOLD_MPS / hysteresis)
    if np.count_nonzero(slow_mask) < MIN_PERSON_COUNT * hysteresis:
        return np.zeros(len(slow_mask), np.bool_), np.zeros(len(slow_mask))
    return slow_mask, context.crowd.compute_local_densities(slow_mask)


def _select_congested_regions(context: RuleContext, hysteresis: float) -> FloatArray:
    """Return the rows of `context.crowd.regions` that are slow and dense."""
    regions = context.crowd.regions
    occupied_mask = regions[:, REGION_OCCUPANCY_PERCENT] >= SATURATED_OCCUPANCY_PERCENT / 2
    if not np.count_nonzero(occupied_mask):
        return regions[:0]
    mean_speeds_mps = regions[:, REGION_MOVING_RATIO] * regions[:, REGION_SPEED_MPS]
    slow_regions = regions[occupied_mask & (mean_speeds_mps < SLOW_THRESHOLD_MPS / hysteresis)]
    if slow_regions[:, REGION_PERSON_COUNT].sum() < MIN_PERSON_COUNT * hysteresis:
        return slow_regions[:0]
    centres_px = slow_regions[:, :2]
    thresholds_per_m2 = np.array([context.get_thresholds((x, y)).congestion_per_m2 for x, y in centres_px.tolist()])
    dense_mask = context.crowd.compute_region_densities(slow_regions) >= hysteresis * thresholds_per_m2
    saturated_mask = slow_regions[:, REGION_OCCUPANCY_PERCENT] >= SATURATED_OCCUPANCY_PERCENT * math.sqrt(hysteresis)
    return slow_regions[np.flatnonzero(dense_mask | saturated_mask)]


def _compute_blocked_mask(context: RuleContext, crowd: CrowdEstimate, congested_mask: BoolArray) -> BoolArray:
    """Return the mask of people who are adjacent to one in `congested_mask`, or within the extent of `crowd`."""
    offsets_m = context.crowd.positions_m - context.calibration.project_point(*crowd.centroid_px)
    inside_mask = np.hypot(*offsets_m.T) < math.sqrt(crowd.person_count)
    adjacent_mask = context.crowd.compute_adjacent_mask(congested_mask)
    return np.asarray(context.present_mask & (inside_mask | adjacent_mask))


RULE = CongestionRule
