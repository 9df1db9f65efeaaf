"""Dwells: the intervals that a person spends around one position."""

from typing import NamedTuple

from numba import njit

from common.geometry.calibration import Homography
from common.trajectories.path_metrics import compute_distance_m
from common.trajectories.track_record import TrackRecord

DWELL_RADIUS_M = 1.0  # a person who remains within this distance of one position is dwelling there
DWELL_EXIT_TIMEOUT_S = 1.5  # a shorter excursion beyond the dwell radius is a tracking error
MIN_PAUSE_DURATION_S = 8.0  # a dwell this long is a pause, not slow walking
FIRST_POINT_WEIGHT_S = 0.5  # the weight of a dwell's first point in its mean position


class Dwell(NamedTuple):
    """The interval from `start_s` to `end_s` that a person spent around the mean position (`x`, `y`), in pixels."""

    start_s: float
    end_s: float
    x: float
    y: float

    @property
    def duration_s(self) -> float:
        return self.end_s - self.start_s


@njit(cache=True)
def update_dwell(record: TrackRecord, homography: Homography) -> bool:
    """Extend the dwell of `record` by its last point, or start a new dwell. Return whether that ends a pause."""
    time_s = record.last_observed_s
    duration_s = record.dwell_end_s - record.dwell_start_s
    distance_m = compute_distance_m(homography, (record.x_px, record.y_px), (record.dwell_x_px, record.dwell_y_px))
    if distance_m <= DWELL_RADIUS_M:
        weight = (time_s - record.dwell_end_s) / (time_s - record.dwell_start_s + FIRST_POINT_WEIGHT_S)
        record.dwell_x_px += weight * (record.x_px - record.dwell_x_px)
        record.dwell_y_px += weight * (record.y_px - record.dwell_y_px)
        record.dwell_end_s = time_s
        return False
    if duration_s >= MIN_PAUSE_DURATION_S / 2 and time_s - record.dwell_end_s <= DWELL_EXIT_TIMEOUT_S:
        return False

    record.dwell_start_s = record.dwell_end_s = time_s
    record.dwell_x_px = record.x_px
    record.dwell_y_px = record.y_px
    was_pause = duration_s >= MIN_PAUSE_DURATION_S
    if was_pause:
        record.pause_count += 1
    return was_pause
