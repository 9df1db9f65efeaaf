"""Locates on the ground the people whom each region shows. In an oblique view their feet are below that region."""

import numpy as np
from numba import njit

from common.geometry.arrays import ByteArray, FloatArray
from common.protocol.messages import GRID_COLUMNS, GRID_ROWS
from edge.records.foreground import NON_SHADOW_BIT
from edge.records.height_map import LOW_CAMERA_SLOPE_THRESHOLD, HeightMap, predict_height_px

COLUMN_STRIDE_PX = 2
SHORT_RUN_EXPONENT = 4  # a run's weight is its fraction of a person's height to this power
MAX_GAP_HEIGHTS = 0.25  # within one run of foreground; a belt or a neck may match the ground


@njit(cache=True)
def estimate_foot_rows_px(pixel_flags: ByteArray, height_map: HeightMap) -> FloatArray:
    """Return, for each region, the rows of the farthest and of the nearest feet of the people in `pixel_flags`.

    Each vertical run of foreground reaches from the head of its farthest person to the feet of its nearest one.
    `height_map` gives the feet below a head. The shape is (regions, 2); a region without foreground has zeros.
    """
    row_count, column_count = pixel_flags.shape
    row_sums = np.zeros((GRID_ROWS * GRID_COLUMNS, 2))
    squared_sums = np.zeros((GRID_ROWS * GRID_COLUMNS, 2))
    weight_sums = np.zeros((GRID_ROWS * GRID_COLUMNS, 1))
    for column in range(0, column_count, COLUMN_STRIDE_PX):
        top = 0
        while top < row_count:
            if not pixel_flags[top, column] & NON_SHADOW_BIT:
                top += 1
                continue
            bottom = _find_run_bottom(pixel_flags, height_map, column, top)
            farthest_px = _compute_foot_row_px(height_map, column, top, bottom)
            # A run that is much shorter than a person is an arm or a leg, and says little about the feet.
            weight = ((bottom - top) / max(farthest_px - top, bottom - top)) ** SHORT_RUN_EXPONENT
            farthest_px = min(farthest_px, bottom)
            for row in range(top, bottom):
                region = row * GRID_ROWS // row_count * GRID_COLUMNS + column * GRID_COLUMNS // column_count
                far_px = max(farthest_px, float(row))
                near_px = min(float(bottom), _compute_foot_row_px(height_map, column, row, bottom))
                for side, foot_row_px in enumerate((far_px, near_px)):
                    row_sums[region, side] += weight * foot_row_px
                    squared_sums[region, side] += weight * foot_row_px**2
                weight_sums[region, 0] += weight
            top = bottom
    divisors = np.maximum(weight_sums, 1e-12)
    means_px = row_sums / divisors
    deviations_px = np.sqrt(np.maximum(squared_sums / divisors - means_px**2, 0))
    # Most runs start at a shoulder or end between two legs, so the means are widened.
    return np.asarray(means_px + deviations_px * np.array([-1.0, 1.0]))


@njit(cache=True, inline="always")
def _find_run_bottom(pixel_flags: ByteArray, height_map: HeightMap, column: int, top: int) -> int:
    """Return the row below the run of foreground in `column` that starts at `top`."""
    max_gap_px = MAX_GAP_HEIGHTS * predict_height_px(height_map, column, top)
    bottom = top + 1
    row = bottom
    while row < len(pixel_flags) and row - bottom <= max_gap_px:
        if pixel_flags[row, column] & NON_SHADOW_BIT:
            bottom = row + 1
        row += 1
    return bottom


@njit(cache=True, inline="always")
def _compute_foot_row_px(height_map: HeightMap, column: int, head_row: int, run_bottom: int) -> float:
    """Return the row of the feet below a head at `column` and `head_row`, in a run that ends at `run_bottom`."""
    if not height_map.is_upright:
        return float(head_row)
    if height_map.slope_y >= LOW_CAMERA_SLOPE_THRESHOLD:
        return float(run_bottom)
    return head_row + predict_height_px(height_map, column, head_row) / (1 - height_map.slope_y)
