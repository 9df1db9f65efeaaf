"""The read-only input of the rules: one camera at one timestamp."""

from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from common.config.camera import Thresholds
from common.geometry.arrays import BoolArray, FloatArray
from common.geometry.calibration import Point
from common.trajectories.speed import SPEED_WINDOW_S, WALKING_THRESHOLD_MPS
from common.trajectories.track_buffer import TrackBuffer, TrackView
from coordinator.measures.crowd import CrowdMeasures
from coordinator.models.phases import PhaseSchedule
from coordinator.models.view_model import ModelRegistry
from coordinator.records.findings import AlertPolicy
from coordinator.records.formatting import format_location_name
from coordinator.records.measure import Measure
from coordinator.tracks.view import ViewContext

FREE_FLOW_SPEED_MPS = 1.3  # unhindered walking
WALKING_SPEED_MESSAGE = f"Walking is about {FREE_FLOW_SPEED_MPS} m/s."
MIN_STRAIGHTNESS = 0.95  # displacement / path length; below it the person is turning, so the heading is unknown
LOOKAHEAD_FRACTIONS = (0.25, 0.5, 0.75, 1.0)  # of the last 2 s of displacement, extrapolated to find a zone ahead
FRAME_SECTOR_NAMES = (
    ("top left", "top", "top right"),
    ("left", "middle", "right"),
    ("bottom left", "bottom", "bottom right"),
)


class InhibitionState(Protocol):
    """What a rule may know of other rules and of the open alerts. Its arrays have one entry for each track."""

    @property
    def active_kinds(self) -> Set[str]:
        """The kinds of event that are active in the view, or have an open alert."""

    @property
    def event_until_s(self) -> FloatArray:
        """The time, in seconds, up to which each person's behaviour belongs to another event."""

    @property
    def event_pause_counts(self) -> FloatArray:
        """Each person's pause count at `event_until_s`."""

    @property
    def queue_until_s(self) -> FloatArray:
        """The last time, in seconds, at which each person was in a queue."""

    def get_eligible_mask(self, policy: AlertPolicy) -> BoolArray:
        """Return the people whom a rule with `policy` may evaluate."""

    def get_alerted_mask(self, *kinds: str) -> BoolArray:
        """Return the people who are part of an open alert of one of `kinds`."""


@dataclass(frozen=True, kw_only=True)
class RuleContext(ViewContext):
    """Everything that a rule reads. A rule never writes to it, or to anything that it references."""

    models: ModelRegistry
    phases: PhaseSchedule
    measures: Mapping[str, Measure]
    """The latest measure of each measurement site."""
    inhibitions: InhibitionState

    @property
    def tracks(self) -> TrackBuffer:
        return self.people.tracks

    @cached_property
    def crowd(self) -> CrowdMeasures:
        """The current person counts and densities."""
        return CrowdMeasures(self.batch, self.calibration, self.tracks, self.present_mask, self.measures.get(""))

    def get_threshold_per_person(self, get_threshold: Callable[[Thresholds], float]) -> FloatArray | float:
        """Apply `get_threshold` to the thresholds at each person's position. Without zones, return one scalar."""
        if not (self.is_view_trusted and self.settings.zones):
            return get_threshold(self.settings.floors)
        return np.array([get_threshold(thresholds) for thresholds in self._thresholds_by_person], float)

    @cached_property
    def _thresholds_by_person(self) -> list[Thresholds]:
        xs_px = self.tracks.xs_px.tolist()
        ys_px = self.tracks.ys_px.tolist()
        return [self.get_thresholds(foot_px) for foot_px in zip(xs_px, ys_px, strict=True)]

    def describe_heading(self, track: TrackView) -> str:
        """Return the phrase that names the zone that `track` is about to enter; empty unless its path is straight."""
        start_px, middle_px, end_px = (
            track.interpolate_position(track.last_observed_s - SPEED_WINDOW_S * fraction) for fraction in (1, 0.5, 0)
        )
        path_length_m = self.compute_distance_m(start_px, middle_px) + self.compute_distance_m(middle_px, end_px)
        min_displacement_m = max(MIN_STRAIGHTNESS * path_length_m, WALKING_THRESHOLD_MPS * SPEED_WINDOW_S)
        if self.compute_distance_m(start_px, end_px) < min_displacement_m:
            return ""
        current_zone, _ = self.find_zone_and_thresholds(end_px)
        dx = end_px[0] - start_px[0]
        dy = end_px[1] - start_px[1]
        for fraction in LOOKAHEAD_FRACTIONS:
            zone, _ = self.find_zone_and_thresholds((end_px[0] + fraction * dx, end_px[1] + fraction * dy))
            if zone not in (None, current_zone):
                return f", heading for {zone}"
        return ""

    @property
    def location_name(self) -> str:
        return format_location_name(self.batch.camera, self.settings)

    def describe_location(self, foot_px: Point) -> str:
        """Return a phrase that locates `foot_px` over a radio. It names a frame sector only without a zone or label."""
        zone, _ = self.find_zone_and_thresholds(foot_px)
        if zone:
            return f"at {self.location_name}, in {zone}"
        frame_size = self.batch.view.size
        if self.settings.label or not frame_size:
            return f"at {self.location_name}"
        x, y = self.to_input_units(foot_px)
        width, height = frame_size
        row = min(max(int(3 * y / height), 0), 2)
        column = min(max(int(3 * x / width), 0), 2)
        return f"at {self.location_name}, {FRAME_SECTOR_NAMES[row][column]} of the picture"
