"""Streams a video's tracks to a MOTChallenge text file: one row per person and frame."""

from bisect import bisect_right
from pathlib import Path

import numpy as np

from common.geometry.arrays import FloatArray
from common.protocol.messages import Batch
from common.trajectories.trajectory import (
    EMPTY_POINT_TABLE,
    HEIGHT_COLUMN,
    TIME_COLUMN,
    TRACK_ID_COLUMN,
    WIDTH_COLUMN,
    X_COLUMN,
    Y_COLUMN,
    Trajectory,
    sort_by_track,
    split_by_track,
)

MAX_POINT_DELAY_S = 30.0  # a camera neither interpolates a longer gap nor buffers a point for longer
TIME_RESOLUTION_S = 0.001  # the timestamps of points are rounded to this
ROW_FORMAT = "%d,%d,%.1f,%.1f,%.1f,%.1f,1,-1,-1,-1\n"
OUTPUT_COLUMNS = [TIME_COLUMN, TRACK_ID_COLUMN, X_COLUMN, Y_COLUMN, WIDTH_COLUMN, HEIGHT_COLUMN]


class TrackFileWriter:
    """Writes one camera's tracks to `path`, which is truncated first."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._point_tables = [EMPTY_POINT_TABLE]
        self._pending_frame_times_s: list[float] = []
        self._written_frame_count = 0
        path.write_text("")

    def add_batch(self, batch: Batch) -> None:
        """Buffer `batch`, and periodically write the frames that no later batch can change."""
        self._point_tables.append(batch.points)
        self._pending_frame_times_s += batch.frame_times_s
        if not self._pending_frame_times_s:
            return
        if batch.is_last:
            self._write_frames(len(self._pending_frame_times_s))
        elif batch.until_s - self._pending_frame_times_s[0] > 2 * MAX_POINT_DELAY_S:
            self._write_frames(bisect_right(self._pending_frame_times_s, batch.until_s - MAX_POINT_DELAY_S))

    def _write_frames(self, frame_count: int) -> None:
        """Write the oldest `frame_count` pending frames, and retain only the points that later frames need."""
        if not frame_count:
            return
        frame_times_s = np.array(self._pending_frame_times_s[:frame_count])
        del self._pending_frame_times_s[:frame_count]

        box_tables = [EMPTY_POINT_TABLE]
        retained_tables = [EMPTY_POINT_TABLE]
        for _, points in split_by_track(sort_by_track(np.concatenate(self._point_tables))):
            trajectory = Trajectory(points)
            time_range_s = [trajectory.start_s - TIME_RESOLUTION_S, trajectory.end_s + TIME_RESOLUTION_S]
            start_index, stop_index = frame_times_s.searchsorted(time_range_s)
            boxes = trajectory.interpolate_points(frame_times_s[start_index:stop_index])
            boxes[:, TIME_COLUMN] = self._written_frame_count + 1 + np.arange(start_index, stop_index)
            box_tables.append(boxes)
            if trajectory.end_s > frame_times_s[-1] - MAX_POINT_DELAY_S:
                next_point_index = int(points[:, TIME_COLUMN].searchsorted(frame_times_s[-1]))
                retained_tables.append(points[max(next_point_index - 1, 0) :])
        self._point_tables = retained_tables
        self._written_frame_count += frame_count
        self._append_rows(np.concatenate(box_tables))

    def _append_rows(self, boxes: FloatArray) -> None:
        """Append `boxes`, a point table with frame numbers in its time column, in frame order."""
        rows = boxes[boxes[:, TIME_COLUMN].argsort(kind="stable")]
        # Convert the foot point to the top left corner.
        rows[:, X_COLUMN] -= rows[:, WIDTH_COLUMN] / 2
        rows[:, Y_COLUMN] -= rows[:, HEIGHT_COLUMN]
        values = tuple(rows[:, OUTPUT_COLUMNS].ravel().tolist())
        with self._path.open("a") as file:
            file.write(ROW_FORMAT * len(rows) % values)
