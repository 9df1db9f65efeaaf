"""Detects a frozen, covered or moved camera, so that a camera fault is not reported as an empty corridor."""

import math
import zlib
from collections import deque

import cv2
import numpy as np
from cv2.typing import MatLike

from common.geometry.arrays import ByteArray, FloatArray
from common.protocol.messages import FROZEN_TIMEOUT_S, CameraFault, FaultCause

THUMBNAIL_SIZE_PX = 96, 72
CHECK_INTERVAL_S = 1.0
CHANGED_PIXEL_RATIO_THRESHOLD = 0.08  # a frame is new if this fraction of its pixels has changed at all
MOTION_LUMA_THRESHOLD = 25  # or if any pixel has changed by this many grey levels
FAULT_REPORT_DELAY_S = 3.0  # a shorter occlusion of the lens, or a shorter shaking, is not reported
COVERED_DETAIL_RATIO = 0.2  # of the baseline's detail; a frame with less is covered or dark
MIN_DETAIL_STD = 0.004  # in log grey levels; a frame with less is covered, whatever the baseline
MOVED_OFFSET_RATIO = 0.0125  # of the frame width; a smaller offset is stabilised, and zones remain valid
MOVED_REPORT_DELAY_S = 2.0  # for which the offset must persist; after an impact the camera may return
SAME_VIEW_CORRELATION = 0.6  # of two detail images; above it, they show the same view
CHANGED_VIEW_CORRELATION = 0.2  # below it, they show different views
SUDDEN_CHANGE_WINDOW_S = 4.0  # a crowd takes longer than this to occlude the whole scene
JOLT_OFFSET_RATIO = 0.04  # of the frame width, between two frames; it blurs them and crops too much of the view
SHAKING_RESOLVE_TIMEOUT_S = 10.0  # without a jolt, before the shaking ends
BASELINE_LEARNING_RATE = 0.03  # the fraction of the baseline that each check replaces; at first it is a mean


class CameraHealthMonitor:
    """Compares each frame with a baseline of the view, and with the previous frames."""

    def __init__(self) -> None:
        self._baseline_detail: MatLike | None = None
        self._freeze_detector = _FreezeDetector()
        self._displacement_start: tuple[float, float, float] | None = None  # time_s, and the offset's x and y
        self._last_uncovered_s = -math.inf
        self._last_same_view_s = -math.inf
        self._last_check_s = -math.inf
        self._view_changed_s = math.inf
        self._is_other_view = False
        self._previous_detail: MatLike | None = None
        self._baseline_frame_count = 0
        self._is_low_detail = False
        self._time_s = -math.inf
        self._last_jolt_s = -math.inf
        self._shaking_start_s = -math.inf
        self._offset_ratio = 0.0, 0.0

    @property
    def fault_cause(self) -> FaultCause | None:
        has_recent_jolt = self._time_s - self._last_jolt_s < SHAKING_RESOLVE_TIMEOUT_S
        if has_recent_jolt and self._last_jolt_s - self._shaking_start_s >= FAULT_REPORT_DELAY_S:
            return "shaking"
        return None

    @property
    def is_frame_unreliable(self) -> bool:
        """Whether the frame must be neither learned nor tracked, even if it is too early to report a fault."""
        has_view_changed = self._view_changed_s < math.inf
        return self._is_low_detail or has_view_changed or self._time_s - self._last_jolt_s < CHECK_INTERVAL_S

    def detect_fault(
        self, time_s: float, luma: ByteArray, offset_px: FloatArray, *, is_registered: bool
    ) -> CameraFault | None:
        """Return the camera's fault, given the stabilised `luma` plane of the frame at `time_s` (seconds).

        `offset_px` is the translation that the stabiliser removed; it is evidence of a move only if the frame
        `is_registered`. After `moved`, create a new monitor.
        """
        self._time_s = time_s
        dx, dy = offset_px.tolist()
        offset_ratio = dx / luma.shape[1], dy / luma.shape[1]
        if math.dist(offset_ratio, self._offset_ratio) > JOLT_OFFSET_RATIO:
            if time_s - self._last_jolt_s >= SHAKING_RESOLVE_TIMEOUT_S:
                self._shaking_start_s = time_s
            self._last_jolt_s = time_s
        self._offset_ratio = offset_ratio

        if self._last_check_s == -math.inf:
            self._last_uncovered_s = time_s
        if time_s - self._last_check_s >= CHECK_INTERVAL_S:
            self._last_check_s = time_s
            self._freeze_detector.update(time_s, luma)
            self._compare_with_baseline(time_s, _compute_detail_image(luma))

        if self._is_low_detail:
            return "covered" if time_s - self._last_uncovered_s >= FAULT_REPORT_DELAY_S else None
        if self.fault_cause:
            self._displacement_start = None
            self._view_changed_s = math.inf
            self._is_other_view = False
        elif self._detect_displacement(time_s, offset_ratio, is_registered) or self._is_other_view:
            return "moved"
        return "frozen" if self._freeze_detector.is_frozen else None

    def _detect_displacement(self, time_s: float, offset_ratio: tuple[float, float], is_registered: bool) -> bool:
        """Return whether `offset_ratio` has persisted. A swaying camera's offset passes zero or reverses."""
        x, y = offset_ratio
        start_s, start_x, start_y = self._displacement_start or (time_s, x, y)
        has_same_direction = x * start_x + y * start_y > 0
        is_displaced = math.hypot(x, y) >= MOVED_OFFSET_RATIO and has_same_direction
        self._displacement_start = (start_s, start_x, start_y) if is_displaced else None
        return is_displaced and is_registered and time_s - start_s >= MOVED_REPORT_DELAY_S

    def _compare_with_baseline(self, time_s: float, detail: MatLike) -> None:
        detail_std = cv2.meanStdDev(detail)[1].item()
        baseline_std = 0.0 if self._baseline_detail is None else cv2.meanStdDev(self._baseline_detail)[1].item()
        self._is_low_detail = detail_std < max(MIN_DETAIL_STD, COVERED_DETAIL_RATIO * baseline_std)
        if self._is_low_detail:
            self._last_same_view_s = time_s
            self._view_changed_s = math.inf
            return

        self._last_uncovered_s = time_s
        previous_detail = self._previous_detail
        self._previous_detail = detail
        if self._baseline_detail is None or previous_detail is None:
            self._baseline_detail = detail
            return

        # A crowd also replaces the view, but unlike a scene it differs from one second to the next.
        correlation = _compute_correlation(detail, self._baseline_detail)
        if self._view_changed_s < math.inf:
            is_suspect = _compute_correlation(detail, previous_detail) > SAME_VIEW_CORRELATION
        else:
            is_suspect = time_s - self._last_same_view_s < SUDDEN_CHANGE_WINDOW_S
            is_suspect |= time_s - self._last_jolt_s < CHECK_INTERVAL_S
        if correlation < CHANGED_VIEW_CORRELATION and is_suspect:
            self._view_changed_s = min(self._view_changed_s, time_s)
            self._is_other_view = time_s - self._view_changed_s >= MOVED_REPORT_DELAY_S
        else:
            self._view_changed_s = math.inf
            self._baseline_frame_count += 1
            weight = max(BASELINE_LEARNING_RATE, 1 / (self._baseline_frame_count + 1))
            self._baseline_detail = self._baseline_detail + weight * (detail - self._baseline_detail)
        if correlation > SAME_VIEW_CORRELATION:
            self._last_same_view_s = time_s


class _FreezeDetector:
    """Ignores the top and bottom eighths of the frame, where cameras and recorders overlay a timestamp."""

    def __init__(self) -> None:
        self.is_frozen = False
        self._previous_crop: ByteArray | None = None
        self._checksums: deque[int] = deque(maxlen=8)  # a re-encoded frozen frame cycles through a few values
        self._last_new_frame_s = -math.inf

    def update(self, time_s: float, luma: ByteArray) -> None:
        margin_px = len(luma) // 8
        crop = luma[margin_px : len(luma) - margin_px].copy()
        previous_crop = ~crop if self._previous_crop is None else self._previous_crop
        self._previous_crop = crop
        difference = cv2.absdiff(crop, previous_crop)
        has_motion = difference.max() > MOTION_LUMA_THRESHOLD
        has_changed = has_motion or cv2.countNonZero(difference) > CHANGED_PIXEL_RATIO_THRESHOLD * difference.size
        checksum = zlib.crc32(crop.data)
        if has_changed and checksum not in self._checksums:
            self._checksums.append(checksum)
            # One key frame of the same image does not end a freeze; motion does, or a second new frame.
            if has_motion or time_s - self._last_new_frame_s < FROZEN_TIMEOUT_S:
                self.is_frozen = False
            self._last_new_frame_s = time_s
        if time_s - self._last_new_frame_s >= FROZEN_TIMEOUT_S:
            self.is_frozen = True


def _compute_correlation(first_detail: MatLike, second_detail: MatLike) -> float:
    return float(np.vdot(first_detail, second_detail) / (cv2.norm(first_detail) * cv2.norm(second_detail)))


def _compute_detail_image(luma: ByteArray) -> MatLike:
    """Return a high-pass thumbnail of the logarithm of `luma`, which is nearly invariant to illumination."""
    width, height = THUMBNAIL_SIZE_PX
    thumbnail = cv2.resize(cv2.resize(luma, (2 * width, 2 * height)), THUMBNAIL_SIZE_PX)
    log_luma = cv2.log(thumbnail.astype(np.float32) + 8)
    return log_luma - cv2.blur(log_luma, (7, 7))
