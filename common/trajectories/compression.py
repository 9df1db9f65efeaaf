"""Trajectory compression: drop the points that linear interpolation in time predicts, and send integer deltas.

Decoded and interpolated, a track is within `tolerance_px + QUANTIZATION_STEP_PX / 2` of every original point in each of
x, y, width and height, at that point's time rounded to the millisecond.
"""

import numpy as np
from numba import njit

from common.geometry.arrays import BoolArray, FloatArray, IntArray
from common.trajectories.trajectory import (
    EMPTY_POINT_TABLE,
    POINT_COLUMN_COUNT,
    TIME_COLUMN,
    TRACK_ID_COLUMN,
    X_COLUMN,
    drop_tracks,
    prepend_last_points,
    sort_by_track,
)

QUANTIZATION_STEP_PX = 0.5
STEPS_PER_UNIT = np.array([1, 1000, *[1 / QUANTIZATION_STEP_PX] * 4])


class TrajectorySimplifier:
    """Simplifies tracks incrementally. Each track's last point is always kept, so none is delayed or revised."""

    def __init__(self) -> None:
        self._last_sent = EMPTY_POINT_TABLE  # of each open track

    def update(self, points: FloatArray, ended_track_ids: list[int], *, tolerance_px: float) -> FloatArray:
        """Return the subset of `points` that keeps the error within `tolerance_px`, quantised and sorted by track.

        The state of `ended_track_ids` is dropped.
        """
        if not (len(points) or ended_track_ids):
            return EMPTY_POINT_TABLE
        quantized_points = sort_by_track(np.rint(points * STEPS_PER_UNIT) / STEPS_PER_UNIT)
        rows, is_new, is_last = prepend_last_points(self._last_sent, quantized_points)
        self._last_sent = drop_tracks(rows.compress(is_last, axis=0), ended_track_ids)
        return rows.compress(_select_key_points(rows, is_last, float(tolerance_px)) & is_new, axis=0)


@njit(cache=True)
def _select_key_points(path: FloatArray, is_last: BoolArray, tolerance_px: float) -> BoolArray:
    """Douglas-Peucker with the time-synchronised distance to the chord, so that stops are preserved."""
    keep_mask = np.empty(len(path), np.bool_)
    for row in range(len(path)):  # Both ends of each track are kept, so no chord joins two people.
        keep_mask[row] = is_last[row] or is_last[row - 1]
    first_row = 0
    while first_row < len(path) - 1:
        last_row = first_row + 1
        while not keep_mask[last_row]:
            last_row += 1
        worst_row = first_row
        max_error_px = tolerance_px
        span_s = max(path[last_row, TIME_COLUMN] - path[first_row, TIME_COLUMN], 1e-9)
        for row in range(first_row + 1, last_row):
            fraction = (path[row, TIME_COLUMN] - path[first_row, TIME_COLUMN]) / span_s
            for column in range(X_COLUMN, POINT_COLUMN_COUNT):
                error_px = abs(
                    path[first_row, column] * (1 - fraction) + path[last_row, column] * fraction - path[row, column]
                )
                if error_px > max_error_px:
                    worst_row = row
                    max_error_px = error_px
        if worst_row == first_row:
            first_row = last_row
        keep_mask[worst_row] = True
    return keep_mask


def encode_points(points: FloatArray) -> list[int]:
    """Quantise `points` and delta-encode the rows. Deltas are small, so msgpack needs one byte for most."""
    deltas = np.rint(points * STEPS_PER_UNIT).astype(np.int64)
    deltas[1:] -= deltas[:-1].copy()
    flat_deltas: list[int] = deltas.ravel().tolist()
    return flat_deltas


def decode_points(deltas: list[int]) -> FloatArray:
    """Return the point table of `deltas`. Raise ValueError unless they are whole rows, sorted by track and time."""
    rows = np.fromiter(deltas, np.int64, len(deltas)).reshape(-1, POINT_COLUMN_COUNT)
    points, is_sorted = _accumulate_deltas(rows)
    if not is_sorted:
        raise ValueError("the points are out of order")
    return points


@njit(cache=True)
def _accumulate_deltas(deltas: IntArray) -> tuple[FloatArray, bool]:
    points = np.empty(deltas.shape)
    for column in range(POINT_COLUMN_COUNT):
        total = 0
        for row in range(len(deltas)):
            total += deltas[row, column]
            points[row, column] = total / STEPS_PER_UNIT[column]
    for row in range(1, len(deltas)):
        track_delta = deltas[row, TRACK_ID_COLUMN]
        if track_delta < 0 or (track_delta == 0 and deltas[row, TIME_COLUMN] < 0):
            return points, False
    return points, True
