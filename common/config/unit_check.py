"""Checks, from the people in a camera's view, whether its `floor_points` are in metres.

Two signals must agree: person size and speed. Runners are fast but of typical size, and a group that is detected as one
person is large but of typical speed.
"""

from collections import deque
from typing import Literal

import numpy as np

from common.config.camera import CameraSettings
from common.geometry.arrays import FloatArray
from common.geometry.calibration import Calibration
from common.protocol.messages import FaultCause
from common.trajectories.trajectory import (
    FOOT_COLUMNS,
    HEIGHT_COLUMN,
    TIME_COLUMN,
    TRACK_ID_COLUMN,
    WIDTH_COLUMN,
    sort_by_track,
    split_by_track,
)

# The side of a square as large as a person's box is about 1 m, and 0.7 m from above. In feet it is 3.3 times that.
MIN_SIZE_M = 0.25
MAX_SIZE_M = 1.8
MAX_GROUP_SIZE_M = 2.4  # up to this size, a typical speed validates the points; above it may be a slow crowd in feet
# The range of the upper quartile of walking speeds. In feet it is about 4.5.
MIN_WALKING_MPS = 0.4
MAX_WALKING_MPS = 2.2
WALKING_THRESHOLD_SIZES_PER_S = 0.3  # slower people are stationary; this measure needs no scale
MIN_SPEED_INTERVAL_S = 0.9  # over which a speed is measured; slightly less than the batch interval
# The evidence that is required before speed is evaluated.
MIN_SPEED_SAMPLE_COUNT = 8
MIN_WALKING_TRACK_COUNT = 2
CONFIRMATION_TRACK_COUNT = 30  # once this many walking tracks agree with the points, the result is final
UNCERTAINTY_TIMEOUT_S = 60  # with people in view; nobody is evaluated meanwhile, so it must be reported
MAX_SAMPLE_COUNT = 600
MAX_METRES_PER_PIXEL = 0.4  # a person would be 4 pixels tall
NOT_METRES_MESSAGE = (
    "its floor points are not in metres: by them, people would have an impossible size; "
    "convert floor_points from feet, centimetres or any other unit"
)
SIZE_MISMATCH_MESSAGE = "people's size does not fit its floor points; check that floor_points are in metres"

UnitCheckResult = Literal["plausible", "doubtful", "wrong"]


class UnitCheck:
    """Accumulates person sizes and speeds under `calibration`, and evaluates whether its unit is metres."""

    def __init__(self, calibration: Calibration) -> None:
        self.result: UnitCheckResult = "plausible"
        """`doubtful` means that people's size is impossible, and their speed is inconclusive."""
        self._calibration = calibration
        self._sizes_m: deque[float] = deque(maxlen=MAX_SAMPLE_COUNT)
        self._speed_samples: deque[tuple[float, float]] = deque(maxlen=MAX_SAMPLE_COUNT)  # track id, m/s
        self._start_point_by_track_id: dict[float, FloatArray] = {}  # of the next speed sample
        self._is_confirmed = False
        self._uncertainty_duration_s = 0

    @property
    def fault_cause(self) -> FaultCause | None:
        if self.result == "wrong":
            return "not_metres"
        return "size_misfit" if self._uncertainty_duration_s >= UNCERTAINTY_TIMEOUT_S else None

    def update(self, points: FloatArray, ended_track_ids: list[int]) -> None:
        """Process about one second of new `points` (a point table), and drop the state of `ended_track_ids`."""
        if self._is_confirmed:
            return
        boxes = points[(points[:, WIDTH_COLUMN] > 0) & (points[:, HEIGHT_COLUMN] > 0)]
        for _, track_points in split_by_track(sort_by_track(boxes)):
            self._record_samples(track_points)
        for track_id in ended_track_ids:
            self._start_point_by_track_id.pop(track_id, None)
        if len(boxes):
            walking_track_count = len({track_id for track_id, _ in self._speed_samples})
            self.result = self._evaluate_samples(walking_track_count)
            self._is_confirmed = self.result == "plausible" and walking_track_count >= CONFIRMATION_TRACK_COUNT
            if self.result == "doubtful":
                self._uncertainty_duration_s += 1
            else:
                self._uncertainty_duration_s = 0

    def _record_samples(self, track_points: FloatArray) -> None:
        start = self._start_point_by_track_id.setdefault(track_points[0, TRACK_ID_COLUMN], track_points[0])
        end = track_points[-1]
        size_px = float(np.sqrt(end[WIDTH_COLUMN] * end[HEIGHT_COLUMN]))
        lateral_m_per_px, _ = self._calibration.compute_metres_per_pixel(end[FOOT_COLUMNS])
        size_m = size_px * lateral_m_per_px
        self._sizes_m.append(size_m)
        interval_s = end[TIME_COLUMN] - start[TIME_COLUMN]
        if interval_s >= MIN_SPEED_INTERVAL_S:
            self._start_point_by_track_id[end[TRACK_ID_COLUMN]] = end
            start_m = self._calibration.project_points(start[FOOT_COLUMNS])
            end_m = self._calibration.project_points(end[FOOT_COLUMNS])
            speed_mps = float(np.hypot(*(end_m - start_m)) / interval_s)
            if speed_mps > WALKING_THRESHOLD_SIZES_PER_S * size_m:
                self._speed_samples.append((end[TRACK_ID_COLUMN], speed_mps))

    def _evaluate_samples(self, walking_track_count: int) -> UnitCheckResult:
        size_m = np.median(self._sizes_m)
        is_too_large = size_m > MAX_SIZE_M
        is_too_small = size_m < MIN_SIZE_M
        if len(self._speed_samples) < MIN_SPEED_SAMPLE_COUNT or walking_track_count < MIN_WALKING_TRACK_COUNT:
            return "doubtful" if is_too_large or is_too_small else "plausible"
        speed_mps = np.quantile([speed for _, speed in self._speed_samples], 0.75)
        is_too_fast = speed_mps > MAX_WALKING_MPS
        is_too_slow = speed_mps < MIN_WALKING_MPS
        # After a "wrong" result, the speed must become typical too: fragmented detections can lower the size.
        if (is_too_fast and (is_too_large or self.result == "wrong")) or (is_too_slow and is_too_small):
            return "wrong"
        return "doubtful" if size_m > MAX_GROUP_SIZE_M else "plausible"


def has_implausible_scale(settings: CameraSettings) -> bool:
    """Return whether, by `settings` alone, a person would be a few pixels tall even at the nearest measured point."""
    if not (calibration := settings.fit_calibration()):
        return False
    scales = (calibration.compute_metres_per_pixel(np.array(point.pixel))[0] for point in settings.floor_points)
    return min(scales) > MAX_METRES_PER_PIXEL
