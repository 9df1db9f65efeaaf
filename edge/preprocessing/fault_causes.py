"""Detects frames that arrive and show the corridor, but in which people cannot be detected."""

import math

from common.geometry.arrays import FloatArray
from common.protocol.messages import FaultCause
from edge.records.blobs import MOVING_RATIO
from edge.records.detections import HEIGHT, MIN_PERSON_HEIGHT_PX

CLUTTER_BLOB_THRESHOLD = 16  # mean noise blobs per frame; a busy mall at 2 frames per second has 5
NOISE_TIME_CONSTANT_S = 2.0  # of that moving average
CLUTTER_REPORT_DELAY_S = 5.0  # of continuous clutter, before it is reported
CLUTTER_RESOLVE_TIMEOUT_S = 30.0  # without clutter, before the fault ends; rain is intermittent
CALIBRATION_TIMEOUT_S = 60.0  # of moving blobs without a calibration, before `no_size` is reported
MOVING_RATIO_THRESHOLD = 0.5  # the fraction of moving pixels above which a blob is moving


class FaultCauseMonitor:
    """Sets `fault_cause` to `clutter` or `no_size` from the blobs of successive frames."""

    def __init__(self) -> None:
        self.fault_cause: FaultCause | None = None
        self._mean_noise_blob_count = 0.0
        self._uncalibrated_duration_s = 0.0
        self._time_s = -math.inf
        self._last_uncluttered_s = -math.inf
        self._last_cluttered_s = -math.inf

    @property
    def is_cluttered(self) -> bool:
        return self._mean_noise_blob_count > CLUTTER_BLOB_THRESHOLD

    def update(self, time_s: float, blobs: FloatArray, *, noise_blob_count: int, is_calibrated: bool) -> None:
        """Record the `blobs` of the frame at `time_s` (seconds), of which `noise_blob_count` have no predecessor.

        Until `is_calibrated`, time with moving blobs counts towards `CALIBRATION_TIMEOUT_S`.
        """
        interval_s = min(time_s - self._time_s, NOISE_TIME_CONSTANT_S / 4)
        self._time_s = time_s
        weight = interval_s / NOISE_TIME_CONSTANT_S
        self._mean_noise_blob_count += weight * (noise_blob_count - self._mean_noise_blob_count)
        if not self.is_cluttered:
            self._last_uncluttered_s = time_s
        elif time_s - self._last_uncluttered_s >= CLUTTER_REPORT_DELAY_S or self.fault_cause == "clutter":
            self._last_cluttered_s = time_s

        if not is_calibrated:
            is_moving = blobs[:, MOVING_RATIO] > MOVING_RATIO_THRESHOLD
            is_large = blobs[:, HEIGHT] >= MIN_PERSON_HEIGHT_PX / 2
            if (is_moving & is_large).any():
                self._uncalibrated_duration_s += interval_s

        if time_s - self._last_cluttered_s < CLUTTER_RESOLVE_TIMEOUT_S:
            self.fault_cause = "clutter"
        elif not is_calibrated and self._uncalibrated_duration_s >= CALIBRATION_TIMEOUT_S:
            self.fault_cause = "no_size"
        else:
            self.fault_cause = None
