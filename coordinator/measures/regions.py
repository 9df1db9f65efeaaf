"""A frame's regions as a table, with one row per region, and the tracks counted on the same grid."""

from itertools import chain

import numpy as np
from msgspec.structs import astuple
from numba import njit

from common.geometry.arrays import BoolArray, FloatArray
from common.protocol.messages import FOOT_STEPS_PER_CELL, GRID_COLUMNS, GRID_ROWS, Batch
from common.trajectories.track_record import RecordArray

PRESENCE_TIMEOUT_S = 1.0  # a person who is unobserved for longer adds nothing to the heatmap
SATURATED_OCCUPANCY_PERCENT = 80  # in an oblique view, a region's occupancy saturates here before it is dense

# The columns of the table.
REGION_X = 0
REGION_Y = 1
REGION_OCCUPANCY_PERCENT = 2
REGION_PERSON_COUNT = 3
REGION_MOVING_RATIO = 4
REGION_SPEED_MPS = 5
REGION_COLUMN_COUNT = 6
_CELL_CENTRES = np.array([(column + 0.5, row + 0.5) for row in range(GRID_ROWS) for column in range(GRID_COLUMNS)])


def build_region_table(batch: Batch) -> FloatArray:
    """Return the occupied regions of `batch`. `REGION_X` and `REGION_Y` are their centres, in pixels."""
    if not batch.regions:
        return np.empty((0, REGION_COLUMN_COUNT))
    width, height = batch.view.size or (0, 0)
    fields = np.fromiter(chain.from_iterable(map(astuple, batch.regions)), np.int64).reshape(-1, 5)
    table = np.concatenate([_CELL_CENTRES.take(fields[:, 0], axis=0), fields[:, 1:]], axis=1)
    # Convert cells to pixels, and the message's fixed-point fields to people, a ratio and m/s.
    table *= width / GRID_COLUMNS, height / GRID_ROWS, 1, 0.1, 0.01, 0.1
    return table


def compute_foot_rows_px(batch: Batch, regions: FloatArray) -> FloatArray:
    """Return the rows of the farthest and the nearest feet in each of `regions`, the region table of `batch`.

    Where the camera has not measured them, both are the region's centre.
    """
    offsets = np.zeros((len(regions), 2))
    if len(batch.foot_offsets) == offsets.size:
        offsets = np.reshape(batch.foot_offsets, (-1, 2))
    _, height = batch.view.size or (0, 0)
    return regions[:, [REGION_Y]] + offsets * height / GRID_ROWS / FOOT_STEPS_PER_CELL


@njit(cache=True)
def count_people_by_region(
    records: RecordArray, active_mask: BoolArray, now_s: float, width_px: int, height_px: int
) -> FloatArray:
    """Count the foot points in each grid cell of a frame of `width_px` by `height_px`, in row-major order.

    A track of `records` counts if it is in `active_mask` and was observed within `PRESENCE_TIMEOUT_S` of `now_s`.
    """
    region_counts = np.zeros(GRID_ROWS * GRID_COLUMNS)
    for index in range(len(active_mask)):
        x = records[index].x_px
        y = records[index].y_px
        is_present = active_mask[index] and now_s - records[index].last_observed_s < PRESENCE_TIMEOUT_S
        if is_present and 0 <= x <= width_px and 0 <= y <= height_px:
            row = min(int(y / height_px * GRID_ROWS), GRID_ROWS - 1)
            column = min(int(x / width_px * GRID_COLUMNS), GRID_COLUMNS - 1)
            region_counts[row * GRID_COLUMNS + column] += 1
    return region_counts
