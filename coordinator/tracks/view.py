"""One camera's view at one timestamp: its people, its zones and its geometry."""

import math
from dataclasses import dataclass

from common.config.camera import CameraSettings, Thresholds
from common.geometry.arrays import BoolArray
from common.geometry.calibration import Calibration, Point
from common.protocol.messages import Batch
from coordinator.tracks.people import TrackedPeople


@dataclass(frozen=True, kw_only=True)
class ViewContext:
    """One camera's state after `batch`. Its per-person arrays have one entry for each track."""

    batch: Batch
    calibration: Calibration
    settings: CameraSettings
    phase: str
    is_view_trusted: bool
    """False after the camera has moved: its zones and its learned positions are invalid."""
    people: TrackedPeople
    present_mask: BoolArray
    """Selects the people who are currently observed."""

    def get_thresholds(self, foot_px: Point) -> Thresholds:
        """Return the thresholds that apply at `foot_px`: its zone's, or else the camera's."""
        return self.find_zone_and_thresholds(foot_px)[1]

    def find_zone_and_thresholds(self, foot_px: Point) -> tuple[str | None, Thresholds]:
        """Return the name of the zone at `foot_px`, if any, and the thresholds that apply there."""
        if not (self.is_view_trusted and self.settings.zones):
            return None, self.settings.floors
        return self.settings.find_zone_and_thresholds(self.to_input_units(foot_px))

    def to_input_units(self, foot_px: Point) -> Point:
        """Convert `foot_px` from pixels to the input's units, rounded to two decimals."""
        px_per_unit = self.batch.view.px_per_unit
        return round(foot_px[0] / px_per_unit, 2), round(foot_px[1] / px_per_unit, 2)

    def compute_distance_m(self, first_px: Point, second_px: Point) -> float:
        """Return the ground-plane distance between `first_px` and `second_px`, in metres."""
        return math.dist(self.calibration.project_point(*first_px), self.calibration.project_point(*second_px))

    def is_within_radius(self, first_px: Point, second_px: Point, radius_m: float) -> bool:
        """Return whether `first_px` is closer than `radius_m` to `second_px`. An infinite radius covers the view."""
        return math.isinf(radius_m) or self.compute_distance_m(first_px, second_px) < radius_m
