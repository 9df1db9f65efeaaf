"""Writes stored trajectories as PeTrack text, which `analyze` and PedPy read: one file for each camera, in metres."""

import math
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from common.geometry.arrays import IntArray
from common.geometry.calibration import Calibration
from common.protocol.messages import Batch
from common.runtime.errors import CrowdwatchError
from common.runtime.names import to_file_name
from common.trajectories.trajectory import (
    EMPTY_POINT_TABLE,
    FOOT_COLUMNS,
    TRACK_ID_COLUMN,
    Trajectory,
    TrajectoryAssembler,
)
from coordinator.records.export import format_iso_time
from coordinator.storage import history, periods
from coordinator.storage.periods import Period
from coordinator.storage.store import begin_read_transaction

EXPORT_FPS = 10
MAX_POINT_DELAY_S = 30.0  # a camera neither interpolates a longer gap nor buffers a point for longer
# PedPy searches every comment for the frame rate and the unit, so no comment may contain a camera's name.
HEADER_TEMPLATE = "# framerate: {fps} fps\n# frame 0 is {start}\n# id frame x/m y/m z/m\n"


class TrajectoryExport(NamedTuple):
    """The result of exporting one camera."""

    camera: str
    path: Path
    track_count: int
    """The number of exported tracks. If it is 0, no file is written."""
    uncalibrated_track_count: int
    """The number of tracks omitted because the camera had no calibration."""


def export_trajectories(
    database: sqlite3.Connection, history_filter: history.HistoryFilter, output_directory: Path
) -> list[TrajectoryExport]:
    """Write the trajectories in `database` that match `history_filter` to `output_directory`.

    Return a result for each camera with a track in the period. Frame 0 is the same time in all files.
    """
    begin_read_transaction(database)
    first_batch_s = periods.query_first_batch_time_s(database)
    if first_batch_s is None:
        raise CrowdwatchError("No trajectories are stored.")
    since_s = max(history_filter.since_s or -math.inf, math.floor(first_batch_s - MAX_POINT_DELAY_S))
    until_s = math.inf if history_filter.until_s is None else history_filter.until_s
    period = Period(since_s, until_s)
    batch_period = Period(since_s - MAX_POINT_DELAY_S, until_s + MAX_POINT_DELAY_S)

    exports = []
    for camera in dict.fromkeys(history_filter.cameras) or periods.query_camera_watermarks(database):
        batches = periods.iter_camera_batches(database, camera, batch_period)
        exports.append(_export_camera(camera, batches, period, output_directory))
    if any(export.track_count for export in exports):
        return [export for export in exports if export.track_count or export.uncalibrated_track_count]

    uncalibrated_cameras = ", ".join(repr(export.camera) for export in exports if export.uncalibrated_track_count)
    if uncalibrated_cameras:
        raise CrowdwatchError(f"Nothing can be given in metres: {uncalibrated_cameras} had no scale. Set floor_points.")
    raise CrowdwatchError(
        f"No trajectories are stored for that period. The oldest are from {format_iso_time(first_batch_s)}."
    )


def _export_camera(camera: str, batches: Iterable[Batch], period: Period, output_directory: Path) -> TrajectoryExport:
    """Write one camera's file. Tracks are renumbered from 1, because a camera reuses track ids after a restart."""
    path = output_directory / f"{to_file_name(camera)}.txt"
    track_count = 0
    uncalibrated_track_count = 0
    with ExitStack() as stack:
        for trajectory, calibration in _iter_trajectories(batches):
            frame_numbers = _compute_frame_numbers(trajectory, period)
            if not len(frame_numbers):
                continue
            if not calibration:
                uncalibrated_track_count += 1
                continue
            if not track_count:
                output_directory.mkdir(parents=True, exist_ok=True)
                file = stack.enter_context(path.open("w", encoding="utf-8"))
                file.write(HEADER_TEMPLATE.format(fps=EXPORT_FPS, start=format_iso_time(period.since_s)))
            track_count += 1
            points = trajectory.interpolate_points(period.since_s + frame_numbers / EXPORT_FPS)
            positions_m = calibration.project_points(points[:, FOOT_COLUMNS])
            values = tuple(np.column_stack([frame_numbers, positions_m]).ravel().tolist())
            row_format = f"{track_count} %d %.3f %.3f 0\n"
            file.write(row_format * len(frame_numbers) % values)
    return TrajectoryExport(camera, path, track_count, uncalibrated_track_count)


def _compute_frame_numbers(trajectory: Trajectory, period: Period) -> IntArray:
    """Return the numbers of the frames within both `trajectory` and `period`. Frame 0 is the start of `period`."""
    start_offset_s = max(trajectory.start_s - period.since_s, 0)
    end_offset_s = trajectory.end_s - period.since_s
    first_frame = math.ceil(round(start_offset_s * EXPORT_FPS, 3))
    last_frame = math.floor(round(end_offset_s * EXPORT_FPS, 3))
    frame_numbers = np.arange(first_frame, last_frame + 1)
    return frame_numbers[frame_numbers / EXPORT_FPS < period.until_s - period.since_s]


def _iter_trajectories(batches: Iterable[Batch]) -> Iterator[tuple[Trajectory, Calibration | None]]:
    """Yield each trajectory in `batches` with the calibration at its end, so that a recalibration causes no jump."""
    for _, epoch_batches in groupby(batches, key=lambda batch: batch.epoch):
        assembler = TrajectoryAssembler()
        calibration = None
        active_track_ids: set[int] = set()
        for batch in epoch_batches:
            calibration = batch.calibration or calibration
            active_track_ids.update(map(int, batch.points[:, TRACK_ID_COLUMN]))
            active_track_ids.difference_update(batch.ended_track_ids)
            for trajectory in assembler.update(batch.points, batch.ended_track_ids):
                yield trajectory, calibration
        for trajectory in assembler.update(EMPTY_POINT_TABLE, sorted(active_track_ids)):
            yield trajectory, calibration
