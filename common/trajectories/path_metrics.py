"""Compiled measurements of one path: rows of time, foot x and foot y in pixels, in the order of time.

Points are projected to metres only when they are compared, so a refined scale never appears as a displacement.
"""

import math

import numpy as np
from numba import njit

from common.geometry.arrays import FloatArray
from common.geometry.calibration import Homography, Point, project_to_ground

project_to_ground_jit = njit(cache=True)(project_to_ground)


@njit(cache=True)
def compute_distance_m(homography: Homography, first_px: Point, second_px: Point) -> float:
    """Return the ground distance, in metres by `homography`, between `first_px` and `second_px`."""
    x0, y0 = project_to_ground_jit(homography, first_px[0], first_px[1])
    x1, y1 = project_to_ground_jit(homography, second_px[0], second_px[1])
    return math.sqrt((x1 - x0) ** 2 + (y1 - y0) ** 2)


@njit(cache=True)
def find_index_at(path: FloatArray, time_s: float) -> int:
    """Return the index of the first row of `path` at or after `time_s`, or of the last row if there is none."""
    low = 0
    high = len(path) - 1
    while low < high:
        middle = (low + high) // 2
        if path[middle, 0] < time_s:
            low = middle + 1
        else:
            high = middle
    return low


@njit(cache=True)
def interpolate_position(path: FloatArray, time_s: float) -> Point:
    """Return the foot point of `path`, in pixels, at `time_s`, which must not be after the last row."""
    next_row = find_index_at(path, time_s)
    previous_row = max(next_row - 1, 0)
    span_s = path[next_row, 0] - path[previous_row, 0]
    fraction = (time_s - path[previous_row, 0]) / span_s if span_s > 0 else 0.0
    x, y = path[previous_row, 1], path[previous_row, 2]
    return x + fraction * (path[next_row, 1] - x), y + fraction * (path[next_row, 2] - y)


@njit(cache=True)
def resample_path(path: FloatArray, since_s: float, until_s: float, interval_s: float) -> FloatArray:
    """Return foot points of `path` every `interval_s` seconds, from `since_s` and ending at `until_s`.

    Both limits are clipped to the time range of `path`.
    """
    last_s = min(until_s, path[-1, 0])
    interval_count = max(int((last_s - max(since_s, path[0, 0])) / interval_s), 0)
    foot_points_px = np.empty((interval_count + 1, 2))
    for row in range(interval_count + 1):
        foot_points_px[row, 0], foot_points_px[row, 1] = interpolate_position(
            path, last_s - interval_s * (interval_count - row)
        )
    return foot_points_px
