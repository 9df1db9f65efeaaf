"""`wrong_way`: a person moves against a locally one-way flow."""

from collections import deque
from typing import NamedTuple

import numpy as np

from common.clustering import features
from common.geometry.arrays import BoolArray
from common.trajectories.speed import SPEED_WINDOW_S, WALKING_THRESHOLD_MPS
from common.trajectories.track_array import TrackArray
from coordinator.models.rarity import Rarity
from coordinator.records.findings import (
    AlertPolicy,
    Finding,
    TrackedPerson,
)
from coordinator.records.formatting import format_duration
from coordinator.rules.context import RuleContext
from coordinator.rules.rule import PersonRule

TRANSITIONS_PER_PERSON = 3.75  # block transitions in the 3-by-3 neighbourhood of one block
MIN_ONE_WAY_PERSON_COUNT = 20  # before a block can be classified as one-way
TYPICAL_COUNTERFLOW_FRACTION = 0.005  # of the people must have gone the other way for that to be typical
MAX_COUNTERFLOW_RATIO = 0.08  # of the main flow, at any count: a sparse two-way flow is often unbalanced by chance
COUNTERFLOW_THRESHOLD_M = 4.0  # a shorter distance is a step backwards
MAX_HEADING_COSINE = -0.6  # between a heading and the flow; crossing the flow is not counterflow
POST_CONGESTION_DELAY_S = 15.0  # after congestion, during which tracks switch identity
MAX_COUNTERFLOW_PERSON_COUNT = 3  # more within REVERSAL_WINDOW_S mean that the flow has reversed
REVERSAL_WINDOW_S = 120.0


class _OneWayFlow(NamedTuple):
    direction: complex
    """The unit direction of the net flow."""
    aligned_fraction: float
    """The fraction of the block transitions that follow `direction`."""
    rarity: Rarity


class WrongWayRule(PersonRule):
    kind = "wrong_way"
    policy = AlertPolicy(merge_radius_m=4.0)

    def __init__(self) -> None:
        self._violation_times_s: deque[float] = deque(maxlen=MAX_COUNTERFLOW_PERSON_COUNT + 1)
        self._counterflow_distances_m = TrackArray(0)
        self._flow_counts: dict[int, list[float]] = {}
        self._flow_by_block: dict[int, _OneWayFlow] = {}  # the one-way blocks, cached for `_flow_counts`
        self._flow_by_track_index: dict[int, _OneWayFlow] = {}

    def is_ongoing(self, context: RuleContext, person: TrackedPerson) -> bool:
        return bool(self._counterflow_distances_m.align_values(context.tracks)[person.track_index])

    def select_candidates(self, context: RuleContext, eligible_mask: BoolArray) -> BoolArray:
        """Return the people in `eligible_mask` who move against a one-way flow. Moving with it resets the distance."""
        candidate_mask = np.zeros(len(eligible_mask), np.bool_)
        if not context.is_view_trusted:
            return candidate_mask
        flow_by_block = self._get_one_way_blocks(context)
        if not flow_by_block:
            return candidate_mask
        tracks = context.tracks
        uninhibited_mask = tracks.last_observed_s - context.inhibitions.event_until_s >= POST_CONGESTION_DELAY_S
        indices = (eligible_mask & uninhibited_mask & (tracks.speeds_mps >= WALKING_THRESHOLD_MPS)).nonzero()[0]
        block_size_px = features.compute_block_size_px(context.batch.view.size)
        block_keys = features.compute_block_keys(tracks.xs_px[indices], tracks.ys_px[indices], block_size_px)
        self._flow_by_track_index = {
            index: flow_by_block[key]
            for index, key in zip(indices.tolist(), block_keys.tolist(), strict=True)
            if key in flow_by_block
        }
        if self._flow_by_track_index:
            indices = np.array(list(self._flow_by_track_index))
            displacements_px = context.tracks.compute_displacements_px(indices, SPEED_WINDOW_S)
            directions = np.array([flow.direction for flow in self._flow_by_track_index.values()])
            projections_px = (displacements_px * directions.conj()).real
            self._counterflow_distances_m.align_values(context.tracks)[indices[projections_px > 0]] = 0
            candidate_mask[indices] = projections_px <= MAX_HEADING_COSINE * abs(displacements_px)
        return candidate_mask

    def evaluate_candidate(self, context: RuleContext, person: TrackedPerson) -> Finding | None:
        track = person.track
        speed_mps = track.speed_mps or 0
        distances_m = self._counterflow_distances_m.align_values(context.tracks)
        previous_m = float(distances_m[person.track_index])
        evaluated_s = float(context.people.last_evaluated_s[person.track_index])
        distance_m = previous_m + speed_mps * min(track.last_observed_s - evaluated_s, SPEED_WINDOW_S)
        distances_m[person.track_index] = distance_m
        if not previous_m < COUNTERFLOW_THRESHOLD_M <= distance_m:
            return None
        self._violation_times_s.append(track.last_observed_s)
        if self._has_flow_reversed():
            return None
        flow = self._flow_by_track_index[person.track_index]
        duration_s = min(distance_m / speed_mps, track.last_observed_s - track.first_point[0])
        behaviour_text = f"Someone has gone {distance_m:.0f} m against the flow, for {format_duration(duration_s)},"
        baseline_text = f"{flow.aligned_fraction:.0%} of people here go the other way."
        start_s = track.last_observed_s - duration_s
        return self.build_finding(
            context, person, start_s, behaviour_text=behaviour_text, baseline_text=baseline_text, rarity=flow.rarity
        )

    def _has_flow_reversed(self) -> bool:
        times_s = self._violation_times_s
        return len(times_s) > MAX_COUNTERFLOW_PERSON_COUNT and times_s[-1] - times_s[0] < REVERSAL_WINDOW_S

    def _get_one_way_blocks(self, context: RuleContext) -> dict[int, _OneWayFlow]:
        flow_counts = context.models.get_flow_counts(context.phase, context.batch.camera)
        if flow_counts is not self._flow_counts:
            self._flow_counts = flow_counts
            self._flow_by_block = {}
            for block_key, counts in flow_counts.items():
                if flow := _classify_flow(*counts):
                    self._flow_by_block[block_key] = flow
        return self._flow_by_block


def _classify_flow(right: float, left: float, down: float, up: float) -> _OneWayFlow | None:
    """Return a block's flow from its transition counts `right`, `left`, `down` and `up`; None unless it is one-way."""
    net_flow = complex(right - left, down - up)
    direction = net_flow / abs(net_flow) if net_flow else 0j
    x_weight = abs(direction.real)
    y_weight = abs(direction.imag)
    aligned_count = x_weight * max(right, left) + y_weight * max(down, up)
    opposed_count = x_weight * min(right, left) + y_weight * min(down, up)
    total_count = aligned_count + opposed_count
    rarity = Rarity(opposed_count / TRANSITIONS_PER_PERSON, total_count / TRANSITIONS_PER_PERSON)
    if (
        opposed_count > MAX_COUNTERFLOW_RATIO * aligned_count
        or rarity.total_count < MIN_ONE_WAY_PERSON_COUNT
        or rarity.is_typical(TYPICAL_COUNTERFLOW_FRACTION)
    ):
        return None
    return _OneWayFlow(direction, aligned_count / total_count, rarity)


RULE = WrongWayRule
