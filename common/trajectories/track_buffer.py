"""The recent path and derived state of every track in a view, which both the camera and the coordinator need.

`TrackBuffer` has named arrays with one entry per track, so that a query over all tracks is one array operation.
A `TrackView` holds one track's fields, for the few candidates that are evaluated individually.
"""

import math
from collections.abc import Iterable

import numpy as np
from numba import njit
from numpy.typing import NDArray

from common.geometry.arrays import BoolArray, FloatArray, IntArray
from common.geometry.calibration import Calibration, Homography, Point
from common.trajectories import path_metrics, speed
from common.trajectories.dwell import Dwell, update_dwell
from common.trajectories.track_record import RECORD_DTYPE, RecordArray, TrackRecord, get_track_path
from common.trajectories.trajectory import HEIGHT_COLUMN, TIME_COLUMN, TRACK_ID_COLUMN, WIDTH_COLUMN, X_COLUMN, Y_COLUMN

PATH_HISTORY_S = 120.0  # twice the longest default threshold
PATH_TRIM_THRESHOLD_S = 150.0  # the margin over PATH_HISTORY_S makes trimming rare
UNKNOWN_HOMOGRAPHY = (math.nan,) * 9  # for a kernel, in place of a missing calibration; distances are then NaN


class TrackView:
    """One track as of one batch, from its `record` and its rows of `paths`. Later batches do not change it."""

    def __init__(self, record: TrackRecord, paths: FloatArray) -> None:
        self.track_id = record.track_id
        self.last_observed_s = record.last_observed_s
        self.foot_px = record.x_px, record.y_px
        self.first_point = record.first_observed_s, record.first_x_px, record.first_y_px
        self.dwell = Dwell(record.dwell_start_s, record.dwell_end_s, record.dwell_x_px, record.dwell_y_px)
        self.pause_count = record.pause_count
        self.speed_mps = None if math.isnan(record.speed_mps) else record.speed_mps
        self.path = paths[record.path_start : record.path_end]

    def interpolate_position(self, time_s: float) -> Point:
        """Return the foot point, in pixels, at `time_s`, which must not be after `last_observed_s`."""
        return path_metrics.interpolate_position(self.path, time_s)

    def compute_speed_mps(self, calibration: Calibration, until_s: float, window_s: float) -> float:
        """Return the speed, in m/s by `calibration`, in the `window_s` seconds that end at `until_s`."""
        return speed.compute_speed_mps(self.path, calibration.homography, until_s, window_s)

    def resample_path_px(
        self, since_s: float = -math.inf, *, interval_s: float, until_s: float = math.inf
    ) -> FloatArray:
        """Return foot points every `interval_s` seconds from `since_s` to `until_s`, within the retained path."""
        return path_metrics.resample_path(self.path, since_s, until_s, interval_s)


class TrackBuffer:
    """All tracks in one camera's view, sorted by id. A track that a batch ends remains until the next batch.

    Only `update` writes, and it replaces the arrays, so a caller may retain them. Private state needs a `TrackArray`.
    """

    def __init__(self) -> None:
        self.paths = np.empty((0, 3))
        """The concatenated paths: rows of time (seconds), x and y (pixels)."""
        self.ended_indices: list[int] = []
        """The indices of the tracks that the latest batch ended."""
        self.ended_pauses: list[tuple[int, Dwell]] = []
        """The pauses that ended in the latest batch, as pairs of track index and dwell."""
        self._set_records(np.empty(0, RECORD_DTYPE))

    def _set_records(self, records: RecordArray) -> None:
        """Expose the fields of `records`, which `TrackRecord` documents, as named arrays."""
        self.records = records
        self.track_ids: IntArray = records["track_id"]
        self.first_observed_s: FloatArray = records["first_observed_s"]
        self.first_new_s: FloatArray = records["first_new_s"]
        self.last_observed_s: FloatArray = records["last_observed_s"]
        self.xs_px: FloatArray = records["x_px"]
        self.ys_px: FloatArray = records["y_px"]
        self.dwell_start_s: FloatArray = records["dwell_start_s"]
        self.dwell_end_s: FloatArray = records["dwell_end_s"]
        self.pause_counts: IntArray = records["pause_count"]
        self.speeds_mps: FloatArray = records["speed_mps"]
        self.updated_mask: BoolArray = np.isfinite(self.first_new_s)
        """Which tracks have points in the latest batch."""
        self.index_by_track_id: dict[int, int] = dict(zip(self.track_ids.tolist(), range(len(records)), strict=True))
        self._matched_records: RecordArray | None = None
        self._previous_indices: IntArray = self.track_ids[:0]

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, index: int) -> TrackView:
        return TrackView(TrackRecord(*self.records.item(index)), self.paths)

    def update(self, points: FloatArray, ended_track_ids: Iterable[int], calibration: Calibration | None) -> None:
        """Remove the tracks that the previous batch ended, and merge the next batch's point table `points`.

        `ended_track_ids` are the tracks that this batch ends. Without a `calibration`, no dwell or speed is computed.
        """
        if not (len(points) or self.index_by_track_id):
            return
        homography = calibration.homography if calibration else UNKNOWN_HOMOGRAPHY
        records, self.paths, ended_pauses = _merge_points(
            self.records, self.paths, self.compute_active_mask(), points, homography
        )
        self._set_records(records)
        self.ended_indices = [
            self.index_by_track_id[track_id]
            for track_id in dict.fromkeys(ended_track_ids)
            if track_id in self.index_by_track_id
        ]
        self.ended_pauses = [(int(index), Dwell(*dwell_fields)) for index, *dwell_fields in ended_pauses.tolist()]

    def list_paths(self, indices: IntArray) -> list[FloatArray]:
        """Return the rows of `paths` of each track at `indices`."""
        starts = self.records["path_start"][indices].tolist()
        ends = self.records["path_end"][indices].tolist()
        return [self.paths[start:end] for start, end in zip(starts, ends, strict=True)]

    def find_previous_indices(self, old_records: RecordArray) -> IntArray:
        """Return each track's index in `old_records`, an earlier value of `records`, or -1 if it is not there."""
        if not len(old_records):
            return np.full(len(self), -1)
        if old_records is not self._matched_records:  # Every `TrackArray` asks about the previous batch.
            indices = old_records["track_id"][:-1].searchsorted(self.track_ids)
            is_other_id = old_records["track_id"][indices] != self.track_ids
            is_reused_id = old_records["first_observed_s"][indices] != self.first_observed_s
            indices[is_other_id | is_reused_id] = -1
            self._matched_records = old_records
            self._previous_indices = indices
        return self._previous_indices

    def compute_active_mask(self) -> BoolArray:
        """Return which tracks have not ended."""
        active_mask = np.full(len(self), True)
        for index in self.ended_indices:
            active_mask[index] = False
        return active_mask

    def compute_positions_m(self, calibration: Calibration) -> FloatArray:
        """Return every track's last position, in metres by `calibration`, with shape (tracks, 2)."""
        return calibration.project_points(np.array((self.xs_px, self.ys_px)).T.copy())

    def compute_speeds_mps(self, calibration: Calibration, window_s: float) -> FloatArray:
        """Return every track's speed, in m/s by `calibration`, over its last `window_s` seconds."""
        return _compute_speeds_mps(self.records, self.paths, calibration.homography, window_s)

    def compute_displacements_px(self, indices: IntArray, window_s: float) -> NDArray[np.complex128]:
        """Return the displacement, as dx + i dy, of the tracks at `indices` over their last `window_s` seconds."""
        return _compute_displacements_px(self.records, self.paths, indices, window_s).view(np.complex128)[:, 0]

    def compute_peak_speeds(self, calibration: Calibration, indices: IntArray, since_s: FloatArray) -> FloatArray:
        """Return the peak sustained speed (m/s by `calibration`) and its time, for each track at `indices`.

        Only points from `since_s` on count; it has one entry for every track in the buffer.
        """
        return _compute_peak_speeds(self.records, self.paths, calibration.homography, indices, since_s[indices])


@njit(cache=True)
def _merge_points(
    old_records: RecordArray, old_paths: FloatArray, active_mask: BoolArray, points: FloatArray, homography: Homography
) -> tuple[RecordArray, FloatArray, FloatArray]:
    """Merge `points` into `old_records`, both sorted by track. Return the records, the paths and the ended pauses."""
    records = np.empty(len(old_records) + len(points), RECORD_DTYPE)
    paths = np.empty((len(old_paths) + len(points), 3))
    ended_pauses = np.empty((len(points), 5))  # the track's index, then the fields of a `Dwell`
    old_index = row = track_count = path_end = pause_count = np.int64(0)  # A literal 0 would compile callees twice.
    while old_index < len(old_records) or row < len(points):
        has_old_record = old_index < len(old_records)
        if has_old_record and not active_mask[old_index]:
            old_index += 1
            continue

        # Take the track with the next id, from either input.
        record = records[track_count]
        if has_old_record and (row == len(points) or old_records[old_index].track_id <= points[row, TRACK_ID_COLUMN]):
            records[track_count] = old_records[old_index]
            old_index += 1
        else:
            _initialize_record(record, points[row])
        _copy_path(record, old_paths, paths, int(path_end))

        # Append its new points.
        record.first_new_s = math.nan
        record.new_point_count = 0
        while row < len(points) and points[row, TRACK_ID_COLUMN] == record.track_id:
            dwell_fields = record.dwell_start_s, record.dwell_end_s, record.dwell_x_px, record.dwell_y_px
            is_appended = _append_point(record, paths, points[row])
            if is_appended and not math.isnan(homography[0]) and update_dwell(record, homography):
                ended_pauses[pause_count, 0] = track_count
                for field_index, value in enumerate(dwell_fields):
                    ended_pauses[pause_count, 1 + field_index] = value
                pause_count += 1
            row += 1

        if not math.isnan(record.first_new_s):
            if record.last_observed_s - paths[record.path_start, 0] > PATH_TRIM_THRESHOLD_S:
                history_start_s = record.last_observed_s - PATH_HISTORY_S
                record.path_start += path_metrics.find_index_at(get_track_path(record, paths), history_start_s) - 1
            path = get_track_path(record, paths)
            record.speed_mps = speed.compute_latest_speed_mps(path, homography, speed.SPEED_WINDOW_S)
        path_end = record.path_end
        track_count += 1
    return records[:track_count], paths[:path_end], ended_pauses[:pause_count]


@njit(cache=True)
def _initialize_record(record: TrackRecord, point: FloatArray) -> None:
    """Start an empty track in `record`, at the point table's row `point`. `_append_point` sets its last point."""
    record.track_id = int(point[TRACK_ID_COLUMN])
    record.first_observed_s = record.dwell_start_s = record.dwell_end_s = point[TIME_COLUMN]
    record.first_x_px = record.dwell_x_px = point[X_COLUMN]
    record.first_y_px = record.dwell_y_px = point[Y_COLUMN]
    record.last_observed_s = -math.inf
    record.pause_count = record.path_start = record.path_end = 0


@njit(cache=True)
def _copy_path(record: TrackRecord, old_paths: FloatArray, paths: FloatArray, path_start: int) -> None:
    """Copy the path of `record` from `old_paths` to the row `path_start` of `paths`, and point `record` to it."""
    row_count = record.path_end - record.path_start
    old_start = record.path_start
    for row in range(row_count):
        for column in range(3):
            paths[path_start + row, column] = old_paths[old_start + row, column]
    record.path_start = path_start
    record.path_end = path_start + row_count


@njit(cache=True)
def _append_point(record: TrackRecord, paths: FloatArray, point: FloatArray) -> bool:
    """Apply the point table's row `point` to `record`. Return whether it is later than the path, and was appended."""
    time_s = point[TIME_COLUMN]
    record.width_px = point[WIDTH_COLUMN]
    record.height_px = point[HEIGHT_COLUMN]
    if math.isnan(record.first_new_s):
        record.first_new_s = time_s
    if time_s <= record.last_observed_s:
        return False
    record.last_observed_s = paths[record.path_end, 0] = time_s
    record.x_px = paths[record.path_end, 1] = point[X_COLUMN]
    record.y_px = paths[record.path_end, 2] = point[Y_COLUMN]
    record.path_end += 1
    record.new_point_count += 1
    return True


@njit(cache=True)
def _compute_speeds_mps(records: RecordArray, paths: FloatArray, homography: Homography, window_s: float) -> FloatArray:
    speeds_mps = np.empty(len(records))
    for index in range(len(records)):
        speeds_mps[index] = speed.compute_latest_speed_mps(get_track_path(records[index], paths), homography, window_s)
    return speeds_mps


@njit(cache=True)
def _compute_displacements_px(
    records: RecordArray, paths: FloatArray, indices: IntArray, window_s: float
) -> FloatArray:
    displacements_px = np.empty((len(indices), 2))
    for row, index in enumerate(indices):
        record = records[index]
        x, y = path_metrics.interpolate_position(get_track_path(record, paths), record.last_observed_s - window_s)
        displacements_px[row, 0] = record.x_px - x
        displacements_px[row, 1] = record.y_px - y
    return displacements_px


@njit(cache=True)
def _compute_peak_speeds(
    records: RecordArray, paths: FloatArray, homography: Homography, indices: IntArray, since_s: FloatArray
) -> FloatArray:
    peaks = np.empty((len(indices), 2))
    for row, index in enumerate(indices):
        path = get_track_path(records[index], paths)
        peaks[row, 0], peaks[row, 1] = speed.find_peak_speed(path, homography, since_s[row])
    return peaks
