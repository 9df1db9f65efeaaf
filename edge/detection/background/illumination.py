"""Compensates for changes of lighting and exposure, so that the background model gets a constant brightness."""

import cv2
import numpy as np
from numba import njit

from common.geometry.arrays import ByteArray, FloatArray
from edge.records.median import compute_median_in_place

BLACK_LEVEL = 16  # of Y, in limited-range YUV
NEUTRAL_CHROMA = 128  # of U and V
TARGET_HIGHLIGHT_LEVEL = 200  # grey levels above black, to which a dim scene's highlights are amplified
HIGHLIGHT_QUANTILE = 0.98  # of the luma
MAX_INITIAL_GAIN = 3.0  # with more, noise would be classified as people
MAX_GAIN = 2 * MAX_INITIAL_GAIN
DRIFT_CORRECTION_EXPONENT = 0.02  # pulls the gain towards the initial brightness
# Between these grey levels, a pixel is proportional to the illumination.
MIN_UNCLIPPED_LUMA = BLACK_LEVEL + 4
MAX_UNCLIPPED_LUMA = 230
HISTOGRAM_BIN_COUNT = 200
HISTOGRAM_BIN_WIDTH = 0.025  # in log ratio; the histogram spans a factor of 12 either way
PEAK_WIDTH_BINS = 5  # noise spreads one ratio over this many
MIN_INLIER_RATIO = 0.2  # of the pixels; if fewer have one ratio, a crowd occludes the scene and the gain is kept
SAMPLE_STRIDE_PX = 9
TILES_PER_SIDE = 8  # of the frame, in the test for uneven lighting
SAMPLES_PER_TILE_SIDE = 8
LOG_RATIO_TOLERANCE = 0.04  # a changed tile's samples are this near one log ratio, which is twice as far from 0
UNIFORM_SAMPLE_RATIO = 0.7  # the fraction of a tile's or a row's samples that must agree
MIN_CHANGED_TILE_COUNT = 6  # more than one person's clothing covers
NOISE_THRESHOLD = 3  # grey levels; in a clean frame, a quarter of the gradients are this near the background's
VARIANCE_REGULARISER = 4.0  # squared grey levels; a flatter surface does not show how its contrast has changed
_LOG_LUMA = np.log(np.maximum(np.arange(256.0) - BLACK_LEVEL, 1))


class ExposureCompensator:
    """Estimates the global `gain`. The initial gain brightens the highlights of `background_luma`."""

    def __init__(self, background_luma: ByteArray) -> None:
        samples = background_luma[::SAMPLE_STRIDE_PX, ::SAMPLE_STRIDE_PX]
        highlight_level = int(np.quantile(samples, HIGHLIGHT_QUANTILE, method="lower"))
        gain = TARGET_HIGHLIGHT_LEVEL / max(highlight_level - BLACK_LEVEL, 1)
        self.gain = min(max(gain, 1.0), MAX_INITIAL_GAIN)
        self._initial_level: float | None = None

    def update_gain(self, luma: ByteArray, background_luma: ByteArray) -> None:
        """Set `gain` so that the frame's `luma` becomes as bright as `background_luma`."""
        gain, inlier_ratio, background_level = _estimate_modal_gain(luma, background_luma)
        if inlier_ratio < MIN_INLIER_RATIO:
            return
        if self._initial_level is None:
            self._initial_level = background_level
        # The background is updated from amplified frames, so small errors would otherwise accumulate.
        drift_correction = (self._initial_level / background_level) ** DRIFT_CORRECTION_EXPONENT
        self.gain = min(gain * drift_correction, MAX_GAIN)


def is_lighting_uneven(luma: ByteArray, background_luma: ByteArray, person_mask: ByteArray) -> bool:
    """Return whether, outside `person_mask`, whole tiles of `luma` are `background_luma` times another gain."""
    side = TILES_PER_SIDE * SAMPLES_PER_TILE_SIDE
    images = luma, background_luma, person_mask
    thumbnails = [np.asarray(cv2.resize(image, (side, side)), np.uint8) for image in images]
    return _count_changed_tiles(*thumbnails) >= MIN_CHANGED_TILE_COUNT


@njit(cache=True)
def _count_changed_tiles(luma: ByteArray, background_luma: ByteArray, person_mask: ByteArray) -> int:
    sample_count = SAMPLES_PER_TILE_SIDE**2
    log_ratios = np.empty(sample_count)
    is_visible = np.empty(sample_count, np.bool_)
    changed_tile_count = 0
    for tile in range(TILES_PER_SIDE**2):
        changed_sample_count = 0
        for index in range(sample_count):
            row = tile // TILES_PER_SIDE * SAMPLES_PER_TILE_SIDE + index // SAMPLES_PER_TILE_SIDE
            column = tile % TILES_PER_SIDE * SAMPLES_PER_TILE_SIDE + index % SAMPLES_PER_TILE_SIDE
            log_ratios[index] = _LOG_LUMA[luma[row, column]] - _LOG_LUMA[background_luma[row, column]]
            is_visible[index] = person_mask[row, column] == 0
            if abs(log_ratios[index]) > LOG_RATIO_TOLERANCE:
                changed_sample_count += 1
        if changed_sample_count > UNIFORM_SAMPLE_RATIO * sample_count:
            median_log_ratio = compute_median_in_place(log_ratios.copy())
            inlier_count = 0
            for index in range(sample_count):
                if is_visible[index] and abs(log_ratios[index] - median_log_ratio) < LOG_RATIO_TOLERANCE:
                    inlier_count += 1
            if abs(median_log_ratio) > 2 * LOG_RATIO_TOLERANCE and inlier_count > UNIFORM_SAMPLE_RATIO * sample_count:
                changed_tile_count += 1
    return changed_tile_count


@njit(cache=True)
def is_noisy(luma: ByteArray, background_luma: ByteArray, gain: float, person_mask: ByteArray) -> bool:
    """Return whether the sensor noise in `luma`, times `gain`, would be classified as people.

    Gradients outside `person_mask` are compared with those of `background_luma`.
    """
    inlier_count = 0
    sample_count = 0
    for row in range(0, len(luma), SAMPLE_STRIDE_PX):
        for column in range(2, luma.shape[1], SAMPLE_STRIDE_PX):
            if not person_mask[row, column]:
                # Lighting changes two nearby pixels equally, and noise does not.
                gradient = np.int64(luma[row, column]) - np.int64(luma[row, column - 2])
                background_gradient = np.int64(background_luma[row, column]) - np.int64(
                    background_luma[row, column - 2]
                )
                sample_count += 1
                if abs(gradient * gain - background_gradient) <= NOISE_THRESHOLD:
                    inlier_count += 1
    return inlier_count < sample_count / 4


def is_monochrome(planes: ByteArray) -> bool:
    """Return whether the U and V of `planes` are constant, as in infrared mode."""
    return all(cv2.meanStdDev(plane[::SAMPLE_STRIDE_PX])[1] < 1 for plane in planes[1:])


def relight_background(background: ByteArray, planes: ByteArray, person_mask: ByteArray) -> ByteArray:
    """Return the background image under new lighting: the frame's `planes`, except within `person_mask`.

    There, the old `background` is mapped by a local linear regression from old levels to new ones.
    """
    visible_mask = (person_mask == 0).astype(np.float32)
    kernel_size = (max(person_mask.shape[1] // 6, 1),) * 2
    visible_weight = cv2.blur(visible_mask, kernel_size) + 1e-6
    relit_planes = planes.copy()
    for old, new, relit in zip(background.astype(np.float32), planes.astype(np.float32), relit_planes, strict=True):
        old_mean, new_mean, old_square_mean, product_mean = (
            cv2.blur(moment * visible_mask, kernel_size) / visible_weight for moment in (old, new, old**2, old * new)
        )
        covariance = product_mean - old_mean * new_mean
        variance = old_square_mean - old_mean**2
        slope = (covariance + VARIANCE_REGULARISER) / (variance + VARIANCE_REGULARISER)
        estimate = (new_mean + slope * (old - old_mean)).round().clip(0, 255)
        np.copyto(relit, estimate, casting="unsafe", where=person_mask > 0)
    return relit_planes


@njit(cache=True)
def apply_gains(planes: ByteArray, row_gains: FloatArray) -> ByteArray:
    """Return the Y, U and V `planes` with each row's illumination multiplied by its entry in `row_gains`."""
    output_planes = np.empty_like(planes)
    for plane, zero_level in enumerate((BLACK_LEVEL, NEUTRAL_CHROMA, NEUTRAL_CHROMA)):
        for row, gain in enumerate(row_gains):
            input_row = planes[plane, row]
            output_row = output_planes[plane, row]
            scale = np.float32(gain)
            offset = np.float32(zero_level * (1 - gain) + 0.5)
            for column in range(len(input_row)):
                value = np.int32(np.float32(input_row[column]) * scale + offset)
                output_row[column] = min(max(value, np.int32(0)), np.int32(255))
    return output_planes


def compute_row_gains(luma: ByteArray, background_luma: ByteArray, gain: float) -> FloatArray:
    """Return, for each row of `luma`, the global `gain` corrected to match `background_luma`.

    Flickering lamps cause bands of brightness that roll through the frame.
    """
    rows, log_gains = _estimate_row_log_gains(luma, background_luma, gain)
    if sum(map(abs, log_gains.tolist())) <= len(log_gains) * LOG_RATIO_TOLERANCE / 2:
        return np.full(len(luma), gain)
    return np.asarray(gain * np.exp(np.interp(np.arange(len(luma)), rows, log_gains)))


@njit(cache=True)
def _estimate_row_log_gains(luma: ByteArray, background_luma: ByteArray, gain: float) -> tuple[FloatArray, FloatArray]:
    """Return the rows whose illumination is measurable, and the logarithm of the gain that each needs beyond `gain`."""
    rows = np.empty(len(luma))
    log_gains = np.empty(len(luma))
    valid_row_count = 0
    samples = np.empty(luma.shape[1] // SAMPLE_STRIDE_PX + 1)
    global_log_gain = np.log(gain)
    for row in range(0, len(luma), SAMPLE_STRIDE_PX):
        sample_count = 0
        for column in range(row % 7, luma.shape[1], SAMPLE_STRIDE_PX):
            value = luma[row, column]
            background_value = background_luma[row, column]
            if min(value, background_value) > MIN_UNCLIPPED_LUMA and max(value, background_value) < MAX_UNCLIPPED_LUMA:
                samples[sample_count] = _LOG_LUMA[background_value] - _LOG_LUMA[value] - global_log_gain
                sample_count += 1
        # People change each pixel by a different ratio, so a row that they fill has too few inliers.
        median_log_gain = compute_median_in_place(samples[:sample_count]) if sample_count else 0.0
        inlier_count = 0
        for sample in samples[:sample_count]:
            if abs(sample - median_log_gain) < 2 * LOG_RATIO_TOLERANCE:
                inlier_count += 1
        if inlier_count > UNIFORM_SAMPLE_RATIO * max(sample_count, len(samples) / 2):
            rows[valid_row_count] = row
            log_gains[valid_row_count] = median_log_gain
            valid_row_count += 1
    return rows[:valid_row_count], log_gains[:valid_row_count]


@njit(cache=True)
def _estimate_modal_gain(luma: ByteArray, background_luma: ByteArray) -> tuple[float, float, float]:
    """Return the mode of `background_luma` over `luma`, the fraction of pixels at it, and the background's mean level.

    Lighting changes all pixels by one ratio, and a crowd each by a different one, so the mode is the lighting's.
    """
    bin_counts = np.zeros(HISTOGRAM_BIN_COUNT)
    bin_sums = np.zeros(HISTOGRAM_BIN_COUNT)
    for row in range(0, luma.shape[0], SAMPLE_STRIDE_PX):
        for column in range(row % SAMPLE_STRIDE_PX, luma.shape[1], SAMPLE_STRIDE_PX):
            value = luma[row, column]
            background_value = background_luma[row, column]
            if min(value, background_value) > MIN_UNCLIPPED_LUMA and max(value, background_value) < MAX_UNCLIPPED_LUMA:
                log_ratio = _LOG_LUMA[background_value] - _LOG_LUMA[value]
                bin_index = int(log_ratio / HISTOGRAM_BIN_WIDTH + HISTOGRAM_BIN_COUNT / 2)
                bin_index = min(max(bin_index, 0), HISTOGRAM_BIN_COUNT - 1)
                bin_counts[bin_index] += 1
                bin_sums[bin_index] += log_ratio
    peak_count = 0.0
    peak_sum = 0.0
    for start in range(HISTOGRAM_BIN_COUNT - PEAK_WIDTH_BINS):
        window_count = bin_counts[start : start + PEAK_WIDTH_BINS].sum()
        if window_count > peak_count:
            peak_count = window_count
            peak_sum = bin_sums[start : start + PEAK_WIDTH_BINS].sum()
    gain = float(np.exp(peak_sum / max(peak_count, 1.0)))
    inlier_ratio = float(peak_count / max(bin_counts.sum(), 1.0))
    background_level = float(background_luma[::SAMPLE_STRIDE_PX, ::SAMPLE_STRIDE_PX].mean()) + 1
    return gain, inlier_ratio, background_level
