"""The mask of people whom the background model must not absorb. ViBe would do so from the contour inwards."""

import numpy as np
from numba import njit

from common.geometry.arrays import ByteArray, FloatArray

# The protected box around a person.
PROTECTED_WIDTH_RATIO = 1.4
PROTECTED_HEIGHT_RATIO = 1.1
PROTECTED_BOTTOM_MARGIN_PX = 3.0


@njit(cache=True)
def draw_protected_mask(boxes: FloatArray, column_count: int, row_count: int) -> ByteArray:
    """Return a mask of `row_count` by `column_count` pixels that is 1 in and around each of `boxes`."""
    mask = np.zeros((row_count, column_count), np.uint8)
    for x, y, width, height in boxes:
        half_width = PROTECTED_WIDTH_RATIO * width / 2
        top = max(int(y - PROTECTED_HEIGHT_RATIO * height), 0)
        bottom = max(int(y + PROTECTED_BOTTOM_MARGIN_PX), 0)
        left = max(int(x - half_width), 0)
        right = max(int(x + half_width + 1), 0)
        for mask_row in mask[top:bottom]:
            mask_row[left:right] = 1
    return mask
