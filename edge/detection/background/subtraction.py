"""Background subtraction.

ViBe classifies the luma plane. A colour background image complements it, to detect people with the ground's luma and to
classify shadows. A per-pixel count of static frames lets ghosts and moved objects be absorbed.
"""

import cv2
import numpy as np
from cv2.typing import MatLike
from numba import njit

from common.geometry.arrays import ByteArray, FloatArray
from edge.detection.background import illumination
from edge.detection.background.filters import apply_gaussian_blur
from edge.detection.background.ghosts import compute_ghost_edge_ratio
from edge.detection.background.mog2 import Mog2
from edge.detection.background.vibe import ViBe
from edge.records.foreground import NON_SHADOW_BIT, STATIC_BIT, STATIC_DIFFERENCE_THRESHOLD, Foreground

BACKGROUND_MODELS: dict[str, type[ViBe | Mog2]] = {"vibe": ViBe, "mog2": Mog2}
CHROMA_DIFFERENCE_THRESHOLD = 14  # levels of U plus V that make a pixel foreground, whatever its luma
SHADOW_CHROMA_THRESHOLD = 10  # a shadow changes them by less
SHADOW_LUMA_RATIO_EIGHTHS = 5  # and leaves more than this fraction of the luma
MONOCHROME_SHADOW_LUMA_RATIO_EIGHTHS = 6  # the same in infrared, where chroma cannot separate grey clothing from shadow
DARK_LUMA_THRESHOLD = 100  # below this grey level, contrast is too low for ViBe's radius
DARK_DIFFERENCE_THRESHOLD = 6  # there, these levels plus an eighth of the luma make a pixel foreground
STATIC_DELAY_S = 1.0  # even a slowly walking person has left a pixel by then
ABSORPTION_DELAY_S = 12.0  # unprotected static foreground then becomes background, well before a `standing` alert
TRUST_DELAY_S = 2.5  # until a pixel has matched the background for this long, any static value replaces it
FOREGROUND_JUMP_THRESHOLD = 0.08  # people do not add this fraction of the frame to the foreground in one frame
MAINTENANCE_INTERVAL_S = 0.6  # between checks for ghosts and for uneven lighting
GHOST_EDGE_RATIO_THRESHOLD = 1.15  # a ghost's contour is this much sharper in the background image than in the frame
PROTECTED_THRESHOLD_FACTOR = 2.5  # multiplies the edge ratio and contour length that override the protected mask
MIN_CONTOUR_LENGTH_PX = 12  # ViBe itself absorbs smaller components from their edges
DENOISE_KERNEL_SIZES_PX = 3, 5, 5  # of the box filters for the Y, U and V of a noisy frame
REFRESH_INTERVAL_FRAMES = 4  # in which the background image moves one level towards the frame
MAX_COUNTED_FRAMES = 250  # the per-pixel counters are bytes
TRUSTED = 255  # the saturated value of a pixel's trust counter


class BackgroundSubtractor:
    """Classifies each frame's pixels, and maintains the background model and `background_image`."""

    def __init__(
        self, background: ByteArray, *, model_name: str, roi_mask: ByteArray, frame_interval_s: float, is_trusted: bool
    ) -> None:
        """Initialise the model `model_name` from the Y, U and V planes of `background`.

        Only pixels where `roi_mask` is 255 can be foreground. `frame_interval_s` converts seconds to frames. Unless
        `is_trusted`, whatever is static in the first seconds replaces `background`.
        """
        self._exposure = illumination.ExposureCompensator(background[0])
        row_gains = np.full(len(roi_mask), self._exposure.gain)
        self.background_image = _preprocess_planes(background, row_gains, is_noisy=False)
        self._model = BACKGROUND_MODELS[model_name](self.background_image[0])
        self._roi_mask = roi_mask
        self._frame_interval_s = frame_interval_s
        self._static_values, self._static_counts, self._trust_counts = np.zeros((3, *roi_mask.shape), np.uint8)
        if is_trusted:
            self._trust_counts[:] = TRUSTED
        self._frame_count = 0
        self._is_noisy = False
        self._shadow_eighths = SHADOW_LUMA_RATIO_EIGHTHS
        self._foreground_ratio = 1.0  # of the previous frame

    def update(self, planes: ByteArray, *, protected_mask: ByteArray, is_after_gap: bool = False) -> Foreground:
        """Classify the Y, U and V `planes` of the next frame, and update the model from them.

        Static foreground does not time out where `protected_mask` is set. If `is_after_gap`, a jump in the foreground
        area does not count as a lighting change.
        """
        self._frame_count += 1
        is_maintenance_due = self._frame_count % self._to_frame_count(MAINTENANCE_INTERVAL_S) == 0
        self._exposure.update_gain(planes[0], self.background_image[0])
        if is_maintenance_due or self._frame_count == 1:
            self._measure_image_quality(planes, protected_mask)
        row_gains = illumination.compute_row_gains(planes[0], self.background_image[0], self._exposure.gain)
        planes = _preprocess_planes(planes, row_gains, is_noisy=self._is_noisy)
        pixel_flags = self._classify_pixels(planes, protected_mask)

        foreground_ratio = cv2.countNonZero(pixel_flags) / pixel_flags.size
        has_lighting_changed = (
            foreground_ratio - self._foreground_ratio > FOREGROUND_JUMP_THRESHOLD and not is_after_gap
        )
        if is_maintenance_due and not has_lighting_changed:
            has_lighting_changed = illumination.is_lighting_uneven(planes[0], self.background_image[0], protected_mask)
        if has_lighting_changed:
            self._reset_background(planes, protected_mask)
            pixel_flags = self._classify_pixels(planes, protected_mask)
        else:
            self._foreground_ratio = foreground_ratio

        min_static_count = self._to_frame_count(STATIC_DELAY_S)
        _mark_static_pixels(pixel_flags, planes[0], self._static_values, self._static_counts, min_static_count)
        min_trust_count = self._to_frame_count(TRUST_DELAY_S / REFRESH_INTERVAL_FRAMES)
        _refresh_background(
            self.background_image, self._trust_counts, planes, pixel_flags, self._frame_count, min_trust_count
        )
        if is_maintenance_due:
            self._absorb_static_components(planes, pixel_flags, protected_mask)
        return Foreground(planes, pixel_flags, has_lighting_changed)

    def _to_frame_count(self, duration_s: float) -> int:
        """Return `duration_s` in frames, clamped to the range of the per-pixel counters."""
        return min(max(round(duration_s / self._frame_interval_s), 2), MAX_COUNTED_FRAMES)

    def _measure_image_quality(self, planes: ByteArray, protected_mask: ByteArray) -> None:
        is_monochrome = illumination.is_monochrome(planes)
        self._shadow_eighths = MONOCHROME_SHADOW_LUMA_RATIO_EIGHTHS if is_monochrome else SHADOW_LUMA_RATIO_EIGHTHS
        self._is_noisy = illumination.is_noisy(planes[0], self.background_image[0], self._exposure.gain, protected_mask)

    def _classify_pixels(self, planes: ByteArray, protected_mask: ByteArray) -> ByteArray:
        pixel_flags = self._model.update(planes[0], protected_mask)
        _set_foreground_flags(pixel_flags, planes, self.background_image, self._roi_mask, self._shadow_eighths)
        return pixel_flags

    def _reset_background(self, planes: ByteArray, protected_mask: ByteArray) -> None:
        """Reinitialise from `planes`, after lamps were switched or dimmed, or the camera changed to infrared."""
        self.background_image = illumination.relight_background(self.background_image, planes, protected_mask)
        self._model = type(self._model)(self.background_image[0])
        self._trust_counts[protected_mask == 0] = 0

    def _absorb_static_components(self, planes: ByteArray, pixel_flags: ByteArray, protected_mask: ByteArray) -> None:
        """Absorb each static component that is a ghost (the hole that an object left), or that has timed out."""
        static_mask = pixel_flags & STATIC_BIT
        for contour in _find_contours(static_mask):
            if len(contour) < MIN_CONTOUR_LENGTH_PX:
                continue
            left, top, width, height = cv2.boundingRect(contour)
            box = np.s_[top : top + height, left : left + width]
            component_mask = np.zeros((height, width), np.uint8)
            cv2.drawContours(component_mask, [contour], 0, STATIC_BIT, cv2.FILLED, offset=(-left, -top))
            absorbed_mask = (component_mask & static_mask[box]) > 0
            threshold_factor = PROTECTED_THRESHOLD_FACTOR if protected_mask[box][absorbed_mask].any() else 1
            is_ghost = False
            if len(contour) >= MIN_CONTOUR_LENGTH_PX * threshold_factor:
                edge_ratio = compute_ghost_edge_ratio(planes, self.background_image, contour, pixel_flags)
                is_ghost = edge_ratio >= GHOST_EDGE_RATIO_THRESHOLD * threshold_factor
            if not is_ghost:
                has_timed_out = self._static_counts[box] >= self._to_frame_count(ABSORPTION_DELAY_S)
                is_untrusted = self._trust_counts[box] < TRUSTED
                absorbed_mask &= (has_timed_out & (protected_mask[box] == 0)) | is_untrusted
            if absorbed_mask.any():
                self._model.absorb_pixels(planes[0], box, absorbed_mask)
                np.copyto(self.background_image[:, *box], planes[:, *box], where=absorbed_mask)
                pixel_flags[box][absorbed_mask] = 0


def _find_contours(mask: MatLike) -> list[MatLike]:
    """Return the outer contours of `mask`, searching only its bounding box."""
    left, top, width, height = cv2.boundingRect(mask)
    if not height:
        return []
    crop = mask[top : top + height, left : left + width]
    contours, _ = cv2.findContours(crop, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE, offset=(left, top))
    return list(contours)


def _preprocess_planes(planes: ByteArray, row_gains: FloatArray, *, is_noisy: bool) -> ByteArray:
    output_planes = illumination.apply_gains(planes, row_gains)
    if is_noisy:
        for plane, kernel_size in zip(output_planes, DENOISE_KERNEL_SIZES_PX, strict=True):
            cv2.blur(plane, (kernel_size, kernel_size), dst=plane)
    apply_gaussian_blur(output_planes[0])
    return output_planes


@njit(cache=True, inline="always")
def _compute_absdiff(first: np.uint8, second: np.uint8) -> np.uint8:
    return np.uint8(max(first, second) - min(first, second))


@njit(cache=True)
def _set_foreground_flags(
    pixel_flags: ByteArray, planes: ByteArray, background: ByteArray, roi_mask: ByteArray, shadow_eighths: int
) -> None:
    """Replace the model's 0 or 1 in `pixel_flags` by `FOREGROUND_BIT` and `NON_SHADOW_BIT`.

    The loop is branch-free, so that it is vectorised.
    """
    flat_flags = pixel_flags.ravel()
    flat_roi = roi_mask.ravel()
    shadow_factor = np.int16(shadow_eighths)
    y, u, v = planes[0].ravel(), planes[1].ravel(), planes[2].ravel()
    background_y, background_u, background_v = background[0].ravel(), background[1].ravel(), background[2].ravel()
    for index in range(len(flat_flags)):
        u_difference = np.int16(_compute_absdiff(u[index], background_u[index]))
        v_difference = np.int16(_compute_absdiff(v[index], background_v[index]))
        chroma_difference = u_difference + v_difference
        luma = np.int16(y[index])
        background_luma = np.int16(background_y[index])
        has_shadow_luma = (luma <= background_luma) & (np.int16(luma * 8) > np.int16(background_luma * shadow_factor))
        is_shadow = has_shadow_luma & (chroma_difference < SHADOW_CHROMA_THRESHOLD)
        luma_difference = np.int16(_compute_absdiff(y[index], background_y[index]))
        dark_threshold = np.int16(DARK_DIFFERENCE_THRESHOLD + (background_luma >> 3))
        is_dark_foreground = (background_luma < DARK_LUMA_THRESHOLD) & (luma_difference > dark_threshold)
        is_foreground = (
            (flat_flags[index] != 0) | (chroma_difference > CHROMA_DIFFERENCE_THRESHOLD) | is_dark_foreground
        )
        non_shadow_flag = np.uint8(is_foreground & ~is_shadow) * np.uint8(NON_SHADOW_BIT)
        flat_flags[index] = (np.uint8(is_foreground) | non_shadow_flag) & flat_roi[index]


@njit(cache=True, inline="always")
def _update_counter(count: np.uint8, is_match: bool) -> np.uint8:
    """Add 1 to `count` if `is_match`, else subtract 4: a brief interruption costs little, and flicker never adds up."""
    decremented = np.uint8(max(count, np.uint8(4)) - np.uint8(4))
    incremented = np.uint8(min(count, np.uint8(254)) + np.uint8(1))
    return incremented if is_match else decremented


@njit(cache=True)
def _mark_static_pixels(
    pixel_flags: ByteArray, luma: ByteArray, static_values: ByteArray, static_counts: ByteArray, min_static_count: int
) -> None:
    """Set `STATIC_BIT` in `pixel_flags` where `luma` has matched `static_values` for `min_static_count` frames.

    Each pixel keeps one value and a counter, so a brief occlusion does not reset it. The loop is branch-free, so that
    it is vectorised.
    """
    flat_flags = pixel_flags.ravel()
    flat_luma = luma.ravel()
    flat_values = static_values.ravel()
    flat_counts = static_counts.ravel()
    min_count = np.uint8(min_static_count)
    for index in range(len(flat_flags)):
        flags = flat_flags[index]
        value = flat_luma[index]
        stored_value = flat_values[index]
        is_match = (flags != 0) & (_compute_absdiff(value, stored_value) < np.uint8(STATIC_DIFFERENCE_THRESHOLD))
        count = _update_counter(flat_counts[index], is_match)
        flat_counts[index] = count
        replace_mask = np.uint8(-np.int8(count == 0))  # all ones where `value` replaces `stored_value`
        flat_values[index] = stored_value ^ ((stored_value ^ value) & replace_mask)
        static_flag = np.uint8(is_match & (count >= min_count)) * np.uint8(STATIC_BIT)
        flat_flags[index] = flags | static_flag


@njit(cache=True)
def _refresh_background(
    background: ByteArray,
    trust_counts: ByteArray,
    planes: ByteArray,
    pixel_flags: ByteArray,
    frame_number: int,
    min_trust_count: int,
) -> None:
    """In the rows of `frame_number`, move `background` one level towards `planes`, and update `trust_counts`.

    The loops are branch-free, so that they are vectorised.
    """
    for row in range(frame_number % REFRESH_INTERVAL_FRAMES, pixel_flags.shape[0], REFRESH_INTERVAL_FRAMES):
        row_flags = pixel_flags[row]
        row_counts = trust_counts[row]
        for column in range(len(row_flags)):
            count = _update_counter(row_counts[column], row_flags[column] == 0)
            saturated_count = np.uint8(row_counts[column] >= np.uint8(min_trust_count)) * np.uint8(TRUSTED)
            row_counts[column] = max(count, saturated_count)
        for plane in range(3):
            background_row = background[plane, row]
            frame_row = planes[plane, row]
            for column in range(len(row_flags)):
                is_background = row_flags[column] == 0
                increment = np.uint8(is_background & (frame_row[column] > background_row[column]))
                decrement = np.uint8(is_background & (frame_row[column] < background_row[column]))
                background_row[column] += increment - decrement
