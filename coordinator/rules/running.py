"""`running`: for two seconds, a person is above the speed threshold, nearby people and the typical speed."""

import math
from dataclasses import replace
from statistics import median

import numpy as np

from common.config.camera import Thresholds
from common.geometry.arrays import BoolArray, FloatArray
from common.protocol.messages import GRID_COLUMNS, GRID_ROWS, MIN_TRACKING_FPS
from common.trajectories.speed import SPEED_WINDOW_S, WALKING_THRESHOLD_MPS
from common.trajectories.track_array import TrackArray
from common.trajectories.track_buffer import TrackView
from coordinator.models.rarity import SIMILAR_SPEED_RATIO
from coordinator.records.findings import (
    AlertPolicy,
    Finding,
    TrackedPerson,
)
from coordinator.records.formatting import format_duration
from coordinator.rules.context import FREE_FLOW_SPEED_MPS, WALKING_SPEED_MESSAGE, RuleContext
from coordinator.rules.rule import HYSTERESIS_RATIO, PersonRule

TYPICAL_RUNNING_FRACTION = 0.0005  # of the observed people must have run at a similar speed for that to be typical
GROUP_DELAY_S = 1.5  # for a group of runners to be classified as a stampede instead
MIN_NEIGHBOUR_SPEED_RATIO = 1.5  # times the median speed of the other people
MIN_WALKING_SPEED_RATIO = 2.0  # times the camera's median speed; an error in a learned scale affects all speeds
MAX_SCALE_ERROR_RATIO = 1.12  # by which a learned scale may overestimate a speed
RELIABLE_RELATIVE_SCALE = 0.75  # of person size at the frame centre; below it, a learned scale's uncertainty grows
MIN_RELATIVE_SCALE = 0.4  # below it, near the horizon, one pixel of jitter is a metre
MAX_OCCLUSION_GAP_S = 1.5  # without a point; interpolation across a longer gap may join two people
TRACK_SWAP_RADIUS_M = 2.0  # a track that came this close to another may have switched identity
CONFIRMATION_WINDOW_S = 3.0  # such a track must exceed the threshold for this long, in a straight line
MIN_FLOW_SPEED_RATIO = 0.8  # of the track's speed, which the faster points there must confirm
UNCONFIRMED_THRESHOLD_RATIO = 1.25  # times the threshold otherwise: flow loses a partly occluded sprinter
CANDIDATE_SPEED_RATIO = 0.6  # of the threshold; a slower person cannot have run since the last evaluation
MEDIAN_STEP_MPS = 0.01  # by which each walking person moves the running median of the speeds
MIN_NEIGHBOUR_COUNT = 3  # other people, before their speed is quoted as the baseline


class RunningRule(PersonRule):
    kind = "running"
    policy = AlertPolicy(merge_radius_m=10.0)

    def __init__(self) -> None:
        self._walking_mps = FREE_FLOW_SPEED_MPS
        self._pending: dict[int, tuple[float, Finding]] = {}  # by track id: the first report time and delayed finding
        self._peak_speeds: dict[int, list[float]] = {}  # by track index: a candidate's peak speed and its timestamp
        self._reappeared_s = TrackArray(-math.inf)  # the end of each track's last occlusion

    def evaluate(self, context: RuleContext) -> list[Finding]:
        """Return the runners in `context`. A group is delayed, because it may be the start of a stampede."""
        time_s = context.batch.until_s
        if "stampede" in context.inhibitions.active_kinds:
            self._pending = {}
        for finding in super().evaluate(context):
            for track_id in finding.track_ids:
                start_s = self._pending[track_id][0] if track_id in self._pending else time_s
                self._pending[track_id] = start_s, finding
        if not self._pending:
            return []
        for track_id, (start_s, finding) in self._pending.items():
            if finding.person:
                person = context.people.get_latest_state(finding.person)
                self._pending[track_id] = start_s, replace(finding, person=person)
        thresholds = context.settings.floors
        # The negated comparison also counts the people whose speed is NaN.
        fast_count = np.count_nonzero(context.present_mask & ~(context.tracks.speeds_mps <= thresholds.running_mps))
        is_group = fast_count >= thresholds.stampede_people / 2
        delay_s = GROUP_DELAY_S if is_group and not context.batch.is_last else 0
        due_track_ids = [track_id for track_id, (start_s, _) in self._pending.items() if time_s - start_s >= delay_s]
        return [self._pending.pop(track_id)[1] for track_id in due_track_ids]

    def select_candidates(self, context: RuleContext, eligible_mask: BoolArray) -> BoolArray:
        """Return those in `eligible_mask` whose sustained speed exceeded the threshold since their last evaluation."""
        tracks = context.tracks
        speeds_mps = context.tracks.speeds_mps
        evaluated_s = context.people.last_evaluated_s
        self._walking_mps = _update_running_median(self._walking_mps, speeds_mps[eligible_mask])
        search_start_s = np.nextafter(evaluated_s, math.inf)
        if context.batch.view.has_frames:
            reappeared_s = self._reappeared_s.align_values(tracks)
            first_new_s = context.tracks.first_new_s
            occluded_mask = eligible_mask & (first_new_s - evaluated_s > MAX_OCCLUSION_GAP_S) & np.isfinite(evaluated_s)
            reappeared_s[occluded_mask] = first_new_s[occluded_mask]
            search_start_s = np.maximum(search_start_s, reappeared_s + SPEED_WINDOW_S)
        threshold_mps = context.get_threshold_per_person(lambda thresholds: thresholds.running_mps)
        fast_mask = speeds_mps >= CANDIDATE_SPEED_RATIO * threshold_mps
        overdue_mask = context.tracks.last_observed_s - evaluated_s >= SPEED_WINDOW_S
        candidate_mask = eligible_mask & (fast_mask | overdue_mask)
        indices = candidate_mask.nonzero()[0]
        if len(indices):
            peaks = tracks.compute_peak_speeds(context.calibration, indices, search_start_s)
            self._peak_speeds = dict(zip(indices.tolist(), peaks.tolist(), strict=True))
            peak_mps = np.zeros(len(eligible_mask))
            peak_mps[indices] = peaks[:, 0]
            candidate_mask &= (peak_mps > threshold_mps) & ~context.inhibitions.get_alerted_mask(self.kind)
        return np.asarray(candidate_mask)

    def evaluate_candidate(self, context: RuleContext, person: TrackedPerson) -> Finding | None:
        thresholds = context.get_thresholds(person.track.foot_px)
        speed_mps, until_s = self._peak_speeds[person.track_index]
        threshold_mps = self._compute_threshold_mps(context, person.track, until_s, thresholds)
        if speed_mps <= threshold_mps:
            return None
        if context.batch.view.has_frames and _is_tracker_error(context, person, speed_mps, until_s, threshold_mps):
            return None
        motion_model = context.models.get_motion_model(context.phase, context.batch.camera)
        rarity = motion_model.compute_speed_rarity(SIMILAR_SPEED_RATIO * speed_mps)
        if rarity.is_typical(TYPICAL_RUNNING_FRACTION):
            return None
        neighbour_mask = context.present_mask & (context.tracks.speeds_mps <= thresholds.running_mps)
        neighbour_mask[person.track_index] = False
        neighbour_speeds_mps = context.tracks.speeds_mps[neighbour_mask].tolist()
        median_mps = median(neighbour_speeds_mps or [0])
        is_crowd = len(neighbour_speeds_mps) + 1 >= thresholds.stampede_people
        if is_crowd and speed_mps < MIN_NEIGHBOUR_SPEED_RATIO * median_mps:
            return None

        baseline_text = WALKING_SPEED_MESSAGE
        if len(neighbour_speeds_mps) >= MIN_NEIGHBOUR_COUNT:
            baseline_text = f"People around move at {median_mps:.1f} m/s."
        if rarity.total_count:
            baseline_text += f" {rarity.format_frequency('ran as fast here')}"
        behaviour_text = self._describe_run(context, person.track, speed_mps, thresholds)
        return self.build_finding(
            context,
            person,
            until_s - SPEED_WINDOW_S,
            behaviour_text=behaviour_text,
            baseline_text=baseline_text,
            rarity=rarity,
        )

    def _describe_run(self, context: RuleContext, track: TrackView, speed_mps: float, thresholds: Thresholds) -> str:
        fast_people = context.people.select_by_mask(
            context.present_mask & (context.tracks.speeds_mps > thresholds.running_mps)
        )
        distances_m = (context.compute_distance_m(track.foot_px, other.track.foot_px) for other in fast_people)
        runner_count = sum(distance_m < self.policy.merge_radius_m for distance_m in distances_m)
        duration = format_duration(SPEED_WINDOW_S)
        if runner_count > 1:
            return f"{runner_count} people have run, at up to {speed_mps:.1f} m/s, for {duration}"
        return f"Someone has run at {speed_mps:.1f} m/s for {duration}"

    def is_ongoing(self, context: RuleContext, person: TrackedPerson) -> bool:
        return (person.track.speed_mps or 0) > HYSTERESIS_RATIO * context.get_thresholds(
            person.track.foot_px
        ).running_mps

    def _compute_threshold_mps(
        self, context: RuleContext, track: TrackView, until_s: float, thresholds: Thresholds
    ) -> float:
        """Return the running threshold for `track` at `until_s`, raised by the possible error of a learned scale."""
        if context.calibration.source != "learned":
            return thresholds.running_mps
        relative_scale = min(
            context.calibration.compute_relative_scale(*track.interpolate_position(time_s))
            for time_s in (until_s - SPEED_WINDOW_S, until_s)
        )
        if relative_scale < MIN_RELATIVE_SCALE:
            return math.inf
        error_ratio = max(MAX_SCALE_ERROR_RATIO, RELIABLE_RELATIVE_SCALE / relative_scale)
        return max(error_ratio * thresholds.running_mps, MIN_WALKING_SPEED_RATIO * self._walking_mps)


def _update_running_median(median_mps: float, speeds_mps: FloatArray) -> float:
    """Return `median_mps` moved one step towards each walking speed in `speeds_mps`."""
    for speed_mps in speeds_mps.tolist():
        if speed_mps > WALKING_THRESHOLD_MPS:
            median_mps += math.copysign(MEDIAN_STEP_MPS, speed_mps - median_mps)
    return median_mps


def _is_tracker_error(
    context: RuleContext, person: TrackedPerson, speed_mps: float, until_s: float, threshold_mps: float
) -> bool:
    """Return whether foot-point jitter or an identity switch could explain `speed_mps`, measured at `until_s`."""
    if person.track.compute_speed_mps(context.calibration, until_s, SPEED_WINDOW_S) <= threshold_mps:
        return True
    is_confirmed_by_flow = _get_flow_speed_mps(context, person) >= MIN_FLOW_SPEED_RATIO * speed_mps
    if not is_confirmed_by_flow:
        threshold_mps *= UNCONFIRMED_THRESHOLD_RATIO
    is_sustained = person.track.compute_speed_mps(context.calibration, until_s, CONFIRMATION_WINDOW_S) > threshold_mps
    if is_sustained and context.batch.view.fps >= MIN_TRACKING_FPS:
        return False
    return not is_confirmed_by_flow or _has_passed_other_track(context, person, until_s)


def _has_passed_other_track(context: RuleContext, person: TrackedPerson, until_s: float) -> bool:
    """Return whether `person` came close to another track in the speed window that ends at `until_s`."""
    start_s = until_s - SPEED_WINDOW_S
    tracks = context.tracks
    concurrent_mask = (tracks.first_observed_s <= until_s) & (tracks.last_observed_s >= start_s)
    for other in context.people.select_by_mask(concurrent_mask):
        if other.track_index == person.track_index:
            continue
        for time_s in (start_s, until_s - SPEED_WINDOW_S / 2, until_s):
            if not other.track.first_point[0] <= time_s <= other.track.last_observed_s:
                continue
            position_px = person.track.interpolate_position(time_s)
            if context.compute_distance_m(position_px, other.track.interpolate_position(time_s)) < TRACK_SWAP_RADIUS_M:
                return True
    return False


def _get_flow_speed_mps(context: RuleContext, person: TrackedPerson) -> float:
    """Return the highest optical-flow speed in the region of the foot point of `person` and the region above."""
    x, y = person.track.foot_px
    width, height = context.batch.view.size or (1, 1)
    row = min(int(GRID_ROWS * y / height), GRID_ROWS - 1)
    foot_cell_index = row * GRID_COLUMNS + int(GRID_COLUMNS * x / width)
    cell_indices = foot_cell_index, foot_cell_index - GRID_COLUMNS
    regions = context.batch.regions or ()
    return max((region.speed_dmps / 10 for region in regions if region.cell_index in cell_indices), default=0.0)


RULE = RunningRule
