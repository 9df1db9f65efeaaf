"""Minimum-cost matching: of detections, neural boxes and re-identification candidates alike."""

import numpy as np
from lap import lapjv
from numba import njit

from common.geometry.arrays import FloatArray, IntArray


def solve_assignment(costs: FloatArray, gate: float) -> list[int]:
    """Return each row's column in the minimum-cost matching of `costs`, or -1 if none costs less than `gate`."""
    if not costs.size:
        return [-1] * len(costs)
    columns: list[int] = _find_min_cost_columns(costs, gate).tolist()
    matched_row_count = len(columns) - columns.count(-1)
    if len(set(columns) - {-1}) == matched_row_count:  # Usually no two rows have the same best column.
        return columns
    assignment = lapjv(costs, extend_cost=True, cost_limit=gate, return_cost=False)[0].tolist()
    return [column if costs[row, column] < gate else -1 for row, column in enumerate(assignment)]


@njit(cache=True)
def _find_min_cost_columns(costs: FloatArray, gate: float) -> IntArray:
    columns = np.full(len(costs), -1)
    for row in range(len(costs)):
        min_cost = gate
        for column in range(costs.shape[1]):
            if costs[row, column] < min_cost:
                min_cost = costs[row, column]
                columns[row] = column
    return columns
