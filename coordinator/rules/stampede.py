"""`stampede`: many people run together. Learning never silences it.

On video their speed is that of the camera's point tracks, because person tracks switch identity in a crowd.
"""

import math
from collections import deque
from statistics import median

import numpy as np

from common.clustering.features import FLOW_SPACE
from common.geometry.arrays import FloatArray
from common.protocol.messages import MIN_TRACKING_FPS
from common.trajectories.speed import MAX_TYPICAL_WALKING_MPS, MIN_SPEED_WINDOW_S
from coordinator.measures.crowd import EMPTY_CROWD, CrowdEstimate
from coordinator.measures.regions import REGION_MOVING_RATIO, REGION_OCCUPANCY_PERCENT, REGION_SPEED_MPS
from coordinator.models.view_model import CAMERA_MOTION_MODEL
from coordinator.records.findings import WHOLE_VIEW_RADIUS_M, AlertPolicy, Finding
from coordinator.records.formatting import format_duration
from coordinator.rules.context import WALKING_SPEED_MESSAGE, RuleContext
from coordinator.rules.crowd import CrowdRule
from coordinator.rules.rule import HYSTERESIS_RATIO

# In trajectory files.
TRACK_SPEED_RATIO = 0.85  # of the running threshold; a crowd cannot sprint
MIN_RUNNING_TRACK_FRACTION = 0.3
SPRINT_SPEED_RATIO = 1.2  # of the running threshold, for a small group in a crowd: any crowd has some fast people
GROUP_RADIUS_M = 10.0  # around one member of such a group

# On video.
MIN_RUNNING_AREA_FRACTION = 0.4  # of what moves
MIN_FAST_REGION_COUNT = 5  # a distant vehicle has the area of several people, but is more compact

# A learned scale may be wrong, so the threshold follows the view's walking speed, down to a limit.
MIN_SPEEDUP = 1.8
MIN_LEARNED_SPEED_RATIO = 0.64  # of the running threshold
WALKING_SAMPLE_COUNT = 240  # batches with a crowd that is neither congested nor running
ONSET_BATCH_COUNT = 2  # the latest of those are ignored, because the crowd may be starting to run


class StampedeRule(CrowdRule):
    kind = "stampede"
    base_score = 20.0
    biased_models = (FLOW_SPACE, CAMERA_MOTION_MODEL)
    policy = AlertPolicy(merge_radius_m=WHOLE_VIEW_RADIUS_M, resolve_timeout_s=10.0, silence_radius_m=None)

    def __init__(self) -> None:
        self._walking_speeds_mps: deque[float] = deque(maxlen=WALKING_SAMPLE_COUNT)
        self._previous_runners = EMPTY_CROWD
        self._peak_runners = EMPTY_CROWD
        self._onset_s = math.inf

    def evaluate(self, context: RuleContext) -> list[Finding]:
        """Return a stampede in `context`, or else record the view's walking speed."""
        time_s = context.batch.until_s
        threshold_mps = self._compute_threshold_mps(context)
        estimate_runners = _estimate_from_regions if context.batch.view.has_frames else _estimate_from_tracks
        mean_speed_mps, runners = estimate_runners(context, threshold_mps)
        is_walking = mean_speed_mps > 0 and runners.speed_mps < threshold_mps
        if is_walking and "congestion" not in context.inhibitions.active_kinds:
            self._walking_speeds_mps.append(mean_speed_mps)

        # One batch can be an outlier, so the mean of two must exceed the threshold, and both must be near it.
        speeds_mps = self._previous_runners.speed_mps, runners.speed_mps
        is_running = sum(speeds_mps) / 2 > threshold_mps and min(speeds_mps) > HYSTERESIS_RATIO * threshold_mps
        crowd = max(self._previous_runners, runners)
        self._previous_runners = runners
        was_active = self.is_active
        self.is_active = is_running and crowd.person_count >= context.get_thresholds(crowd.centroid_px).stampede_people
        if not self.is_active:
            return []
        if not was_active:
            self._onset_s = time_s - ONSET_BATCH_COUNT * MIN_SPEED_WINDOW_S
            self._peak_runners = EMPTY_CROWD
        self._peak_runners = max(self._peak_runners, crowd._replace(speed_mps=max(speeds_mps)))
        reason = (
            f"About {self._peak_runners.person_count:.0f} people have been running together, "
            f"at {self._peak_runners.speed_mps:.1f} m/s, for {format_duration(time_s - self._onset_s)} "
            f"{context.describe_location(runners.centroid_px)}. {WALKING_SPEED_MESSAGE}"
        )
        crowd = self._peak_runners._replace(centroid_px=runners.centroid_px, area_px=runners.area_px)
        return [self.build_finding(crowd, self._onset_s, reason, severity="critical")]

    def _compute_threshold_mps(self, context: RuleContext) -> float:
        running_mps = context.settings.floors.running_mps
        if context.calibration.source == "learned" and len(self._walking_speeds_mps) > ONSET_BATCH_COUNT:
            walking_mps = median(list(self._walking_speeds_mps)[:-ONSET_BATCH_COUNT])
            return max(MIN_SPEEDUP * walking_mps, MIN_LEARNED_SPEED_RATIO * running_mps)
        return running_mps if context.batch.view.has_frames else TRACK_SPEED_RATIO * running_mps


def _estimate_from_regions(context: RuleContext, threshold_mps: float) -> tuple[float, CrowdEstimate]:
    """Return the mean speed (m/s) of what moves in a video, and the people near or above `threshold_mps`.

    Their speed is that which `MIN_RUNNING_AREA_FRACTION` of the moving area reaches.
    """
    regions = context.crowd.regions
    speeds_mps = regions[:, REGION_SPEED_MPS]
    # Regions are weighted by area, not by people: where the scale is too small, both count and speed are too high.
    areas = regions[:, REGION_OCCUPANCY_PERCENT] * regions[:, REGION_MOVING_RATIO] * np.sign(speeds_mps)
    total_area = float(areas.sum())
    if not total_area or context.batch.view.fps < MIN_TRACKING_FPS:
        return 0.0, EMPTY_CROWD
    mean_speed_mps = float(areas @ speeds_mps) / total_area
    fast_regions = regions[speeds_mps > HYSTERESIS_RATIO * threshold_mps]
    if len(fast_regions) < MIN_FAST_REGION_COUNT:
        return mean_speed_mps, EMPTY_CROWD
    fastest_first = np.argsort(-speeds_mps)
    rank = areas[fastest_first].cumsum().searchsorted(MIN_RUNNING_AREA_FRACTION * total_area)
    runners = context.crowd.estimate_from_regions(fast_regions, moving_only=True)
    moving_crowd = context.crowd.estimate_from_regions(regions, moving_only=True)
    running_speed_mps = speeds_mps.item(fastest_first[rank])
    return mean_speed_mps, runners._replace(speed_mps=running_speed_mps, area_px=moving_crowd.area_px)


def _estimate_from_tracks(context: RuleContext, threshold_mps: float) -> tuple[float, CrowdEstimate]:
    """Return the tracks' mean speed (m/s), and the runners: many above `threshold_mps`, or a group that sprints."""
    # A stampede may last only 3 s, so the speed of anybody who is fast is measured over the shortest window.
    latest_speeds_mps = context.tracks.compute_speeds_mps(context.calibration, MIN_SPEED_WINDOW_S)
    is_fast = context.tracks.speeds_mps >= MAX_TYPICAL_WALKING_MPS
    speeds_mps = np.where(is_fast, latest_speeds_mps, context.tracks.speeds_mps)
    whole_crowd = context.crowd.estimate_from_tracks(context.present_mask, speeds_mps)
    runners = context.crowd.estimate_from_tracks(context.present_mask & (speeds_mps > threshold_mps), speeds_mps)
    if runners.person_count < context.settings.floors.stampede_people:
        return whole_crowd.speed_mps, EMPTY_CROWD
    if runners.person_count < MIN_RUNNING_TRACK_FRACTION * whole_crowd.person_count:
        return whole_crowd.speed_mps, _find_sprinting_group(context, speeds_mps)
    return whole_crowd.speed_mps, runners


def _find_sprinting_group(context: RuleContext, speeds_mps: FloatArray) -> CrowdEstimate:
    """Return the largest group of nearby people who sprint, according to `speeds_mps`."""
    sprint_mask = context.present_mask & (speeds_mps > SPRINT_SPEED_RATIO * context.settings.floors.running_mps)
    positions_m = context.crowd.positions_m
    groups = []
    for centre_m in positions_m[sprint_mask]:
        nearby_mask = np.hypot(*(positions_m - centre_m).T) < GROUP_RADIUS_M
        groups.append(context.crowd.estimate_from_tracks(sprint_mask & nearby_mask, speeds_mps))
    return max(groups, default=EMPTY_CROWD)


RULE = StampedeRule
