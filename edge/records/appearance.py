"""The appearance descriptor: one colour histogram for the upper body and one for the lower."""

import numpy as np
from numba import njit

from common.geometry.arrays import ByteArray, FloatArray

LUMA_BIN_COUNT = 7
CHROMA_BIN_COUNT = 5  # for U, and again for V
COLOUR_BIN_COUNT = LUMA_BIN_COUNT * CHROMA_BIN_COUNT**2
BODY_BAND_COUNT = 2
UNIFORM_APPEARANCE: FloatArray = np.full((BODY_BAND_COUNT, COLOUR_BIN_COUNT), 1 / COLOUR_BIN_COUNT)
_LUMA_BINS = np.digitize(np.arange(256), [36, 52, 74, 104, 144, 196])
_CHROMA_BINS = np.digitize(np.arange(256), [112, 124, 133, 145])
_LUMA_BIN_STRIDE = CHROMA_BIN_COUNT**2


@njit(cache=True, inline="always")
def get_colour_bin(planes: ByteArray, row: int, column: int) -> np.uint8:
    """Return the histogram bin of the pixel at `row` and `column` of the Y, U and V `planes`."""
    y = np.uint64(row)  # Unsigned indices avoid numba's check for negative ones.
    x = np.uint64(column)
    luma_bin = _LUMA_BINS[planes[0, y, x]]
    u_bin = _CHROMA_BINS[planes[1, y, x]]
    v_bin = _CHROMA_BINS[planes[2, y, x]]
    return np.uint8(luma_bin * _LUMA_BIN_STRIDE + u_bin * CHROMA_BIN_COUNT + v_bin)


@njit(cache=True)
def blend_appearance(appearance: FloatArray, observed: FloatArray, weight: float) -> None:
    """Move `appearance`, in place, towards the `observed` descriptor by the fraction `weight`."""
    for band in range(BODY_BAND_COUNT):
        for colour_bin in range(COLOUR_BIN_COUNT):
            appearance[band, colour_bin] += weight * (observed[band, colour_bin] - appearance[band, colour_bin])


@njit(cache=True)
def blend_mean_appearance(appearance: FloatArray, observed_appearances: FloatArray, weight: float) -> None:
    """Move `appearance`, in place, towards the mean of `observed_appearances` by the fraction `weight`."""
    mean_appearance = np.zeros_like(appearance)
    for index, observed in enumerate(observed_appearances):
        blend_appearance(mean_appearance, observed, 1 / (index + 1))
    blend_appearance(appearance, mean_appearance, weight)


@njit(cache=True, fastmath=True)
def compute_similarity(first: FloatArray, second: FloatArray) -> float:
    """Return the Bhattacharyya coefficient of the descriptors `first` and `second`: 1 if equal, 0 if disjoint."""
    total = 0.0
    for band in range(BODY_BAND_COUNT):
        for colour_bin in range(COLOUR_BIN_COUNT):
            total += np.sqrt(first[band, colour_bin] * second[band, colour_bin])
    return total / BODY_BAND_COUNT
