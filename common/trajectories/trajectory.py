"""Trajectories, and the point table in which they are transmitted.

A *point table* has one row per observation and the columns named below. Positions are foot points in the pixels of the
camera's reference frame; between two points of a track, they are interpolated linearly in time.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from common.geometry.arrays import BoolArray, FloatArray, IntArray

TRACK_ID_COLUMN, TIME_COLUMN, X_COLUMN, Y_COLUMN, WIDTH_COLUMN, HEIGHT_COLUMN = range(6)
POINT_COLUMN_COUNT = 6
FOOT_COLUMNS = slice(X_COLUMN, Y_COLUMN + 1)
EMPTY_POINT_TABLE: FloatArray = np.empty((0, POINT_COLUMN_COUNT))


@dataclass(frozen=True)
class Trajectory:
    """One person's rows of a point table, in time order."""

    points: FloatArray

    @property
    def track_id(self) -> int:
        return int(self.points[0, TRACK_ID_COLUMN])

    @property
    def start_s(self) -> float:
        return float(self.points[0, TIME_COLUMN])

    @property
    def end_s(self) -> float:
        return float(self.points[-1, TIME_COLUMN])

    @property
    def foot_points_px(self) -> FloatArray:
        return self.points[:, FOOT_COLUMNS]

    def interpolate_points(self, times_s: FloatArray) -> FloatArray:
        """Return a point table with the person's box interpolated at each of `times_s`."""
        return np.column_stack([np.interp(times_s, self.points[:, TIME_COLUMN], column) for column in self.points.T])

    def resample_to_frames(self, fps: float) -> FloatArray:
        """Return a point table with one row for each frame, at `fps`, in which the person was in view."""
        frame_count = round((self.end_s - self.start_s) * fps) + 1
        return self.interpolate_points(self.start_s + np.arange(frame_count) / fps)


def sort_by_track(points: FloatArray) -> FloatArray:
    """Return the point table `points` sorted by track id, then time."""
    return points.take(np.lexsort((points[:, TIME_COLUMN], points[:, TRACK_ID_COLUMN])), axis=0)


def prepend_last_points(last_points: FloatArray, points: FloatArray) -> tuple[FloatArray, BoolArray, BoolArray]:
    """Insert each track's row of `last_points` before its rows of `points`. Both tables are sorted by track.

    Return the merged table, a mask of the rows from `points`, and a mask of each track's last row.
    """
    rows = np.concatenate([last_points, points])
    order = rows[:, TRACK_ID_COLUMN].argsort(kind="stable")
    rows = rows.take(order, axis=0)
    return rows, order >= len(last_points), _compute_boundary_mask(rows)[1:]


def drop_tracks(points: FloatArray, track_ids: list[int]) -> FloatArray:
    """Return the point table `points` without the rows of `track_ids`."""
    if not track_ids:
        return points
    dropped_ids = np.array(sorted(track_ids), float)
    point_ids = points[:, TRACK_ID_COLUMN]
    candidate_ids = dropped_ids.take(dropped_ids.searchsorted(point_ids), mode="clip")
    return points.compress(candidate_ids != point_ids, 0)


def split_by_track(points: FloatArray) -> Iterator[tuple[int, FloatArray]]:
    """Yield each track id and its rows of `points`, which must be sorted by track."""
    for start, end in pairwise(_find_track_boundaries(points).tolist()):
        yield int(points[start, TRACK_ID_COLUMN]), points[start:end]


def _find_track_boundaries(points: FloatArray) -> IntArray:
    """Return the index of each track's first row in `points`, followed by the row count."""
    return _compute_boundary_mask(points).nonzero()[0]


def _compute_boundary_mask(points: FloatArray) -> BoolArray:
    """Return which rows of `points` are the first of a track, followed by True."""
    is_boundary = np.full(len(points) + 1, True)
    is_boundary[1:-1] = points[1:, TRACK_ID_COLUMN] != points[:-1, TRACK_ID_COLUMN]
    return is_boundary


class TrajectoryAssembler:
    """Concatenates the track segments of consecutive batches into complete trajectories."""

    def __init__(self) -> None:
        # Appending to a bytearray is far cheaper than concatenating small arrays.
        self._bytes_by_track_id = defaultdict[float, bytearray](bytearray)

    def update(self, points: FloatArray, ended_track_ids: Iterable[int]) -> list[Trajectory]:
        """Append `points`, sorted by track, and return the complete trajectories of `ended_track_ids`."""
        boundaries = _find_track_boundaries(points)
        point_bytes = points.tobytes()
        buffers = self._bytes_by_track_id
        offsets = (boundaries * POINT_COLUMN_COUNT * points.itemsize).tolist()
        track_ids = points[boundaries[:-1], TRACK_ID_COLUMN].tolist()
        for track_id, start, end in zip(track_ids, offsets, offsets[1:], strict=False):
            buffers[track_id] += point_bytes[start:end]
        return [
            Trajectory(np.frombuffer(buffers.pop(track_id)).reshape(-1, POINT_COLUMN_COUNT))
            for track_id in ended_track_ids
            if track_id in buffers
        ]
