"""Replays a trajectory file as one observation per second, like a camera that tracks its people."""

from collections.abc import Iterator

import numpy as np

from common.config.camera import CameraSettings
from common.config.unit_check import NOT_METRES_MESSAGE, SIZE_MISMATCH_MESSAGE, UnitCheck
from common.geometry.arrays import FloatArray, IntArray
from common.geometry.calibration import Calibration, is_inside_polygon
from common.protocol.messages import ViewMetadata
from common.trajectories.speed import MAX_PLAUSIBLE_SPEED_MPS
from common.trajectories.trajectory import (
    FOOT_COLUMNS,
    HEIGHT_COLUMN,
    TIME_COLUMN,
    TRACK_ID_COLUMN,
    WIDTH_COLUMN,
    X_COLUMN,
)
from edge.calibration.height import HeightEstimator
from edge.calibration.scale import ScaleEstimator
from edge.records.observation import BATCH_INTERVAL_S, Observation
from edge.sources.tables import TrajectoryTable

PX_PER_M = 40.0  # Maps the paper's blocks of 8, 16 and 32 pixels to 0.2, 0.4 and 0.8 m on the ground plane.
DEFAULT_FRAME_WIDTH_PX = 1280  # For boxes without a declared frame size.
BOX_FILL_RATIO = 0.5  # The fraction of a box's area that the person covers.
TRACK_TIMEOUT_S = 10.0  # Seconds without a row that end a track. If its id reappears, that is a new track.
TRACK_TIMEOUT_SAMPLE_COUNT = 3  # The same timeout in sampling intervals, for files with a very low rate.
# An id that jumps by more than this distance (metres), and faster than this speed (m/s), is a different person.
ID_REUSE_DISTANCE_M = 8.0
ID_REUSE_SPEED_MPS = 2.0
PERSON_HEIGHT_M = 1.7  # The assumed height of a box, as an approximate scale for that distance.


def replay_table(table: TrajectoryTable, settings: CameraSettings) -> Iterator[Observation]:
    """Yield the rows of `table` as observations, with the masks and calibration of `settings` applied."""
    view = ViewMetadata(table.size, table.fps, PX_PER_M if table.in_metres else 1.0)
    rows = table.points
    for polygon in settings.masks:
        is_unmasked = [not is_inside_polygon(polygon, (x, y)) for x, y in rows[:, FOOT_COLUMNS].tolist()]
        rows = rows[is_unmasked]
    if not len(rows):
        yield Observation(until_s=0, view=view, is_last=True)
        return

    calibration: Calibration | None
    if table.in_metres:
        calibration = Calibration.from_matrix(np.diag([1 / PX_PER_M, 1 / PX_PER_M, 1]), "given")
    else:
        calibration = settings.fit_calibration()
        unit_error = _find_unit_error(calibration, rows) if calibration else None
        if unit_error:
            yield Observation(until_s=0, view=view, is_last=True, error=unit_error)
            return
    yield from _replay_rows(rows, table, view, calibration)


def _replay_rows(
    rows: FloatArray, table: TrajectoryTable, view: ViewMetadata, calibration: Calibration | None
) -> Iterator[Observation]:
    """Yield `rows` of `table` in one-second observations. If `calibration` is None, it is estimated from the boxes."""
    timeout_s = max(TRACK_TIMEOUT_S, TRACK_TIMEOUT_SAMPLE_COUNT / table.fps)
    box_calibrator = _BoxCalibrator(table.size)
    times_s = rows[:, TIME_COLUMN].copy()  # Contiguous, or `searchsorted` would copy the column on every call.
    person_by_row, id_index_by_person = _assign_person_indices(rows, table)
    track_id_by_person = np.zeros(len(id_index_by_person), np.int64)  # 0 means not in view.
    last_observed_s = np.full(len(id_index_by_person), -np.inf)
    active_people = np.empty(0, np.int64)
    track_count = 0
    start_index = 0
    until_s = times_s[0]
    while start_index < len(times_s):
        until_s = until_s + BATCH_INTERVAL_S
        if not len(active_people):
            until_s = max(until_s, times_s[start_index])  # Skip an empty period, which may last hours.
        until_s = min(until_s, times_s[-1])
        end_index = int(times_s.searchsorted(until_s, side="right"))
        points = rows[start_index:end_index].copy()
        points[:, X_COLUMN:] *= view.px_per_unit
        batch_people = person_by_row[start_index:end_index]

        # Start a track for each person who has none, in order of appearance.
        has_no_track = track_id_by_person[batch_people] == 0
        new_people = list(dict.fromkeys(batch_people[has_no_track].tolist()))
        labels = {}
        if new_people:
            for track_id, person in enumerate(new_people, start=track_count + 1):
                labels[track_id] = table.source_ids[id_index_by_person[person]]
            track_id_by_person[new_people] = list(labels)
            active_people = np.concatenate([active_people, new_people])
            track_count += len(new_people)
        points[:, TRACK_ID_COLUMN] = track_id_by_person[batch_people]
        np.maximum.at(last_observed_s, batch_people, times_s[start_index:end_index])
        start_index = end_index

        # End the tracks that have timed out, or all of them after the last row.
        is_last = start_index == len(times_s)
        has_ended = (until_s - last_observed_s[active_people] > timeout_s) | is_last
        ended_people = active_people[has_ended]
        active_people = active_people[~has_ended]
        ended_track_ids = track_id_by_person[ended_people].tolist()
        track_id_by_person[ended_people] = 0
        yield Observation(
            until_s=float(until_s),
            view=view,
            points=points,
            ended_track_ids=ended_track_ids,
            calibration=calibration or box_calibrator.update(points),
            track_labels=labels,
            is_last=is_last,
        )


def _find_unit_error(calibration: Calibration, boxes: FloatArray) -> str | None:
    """Check the units of `calibration` against all `boxes` in advance, so that wrong units raise no alert."""
    unit_check = UnitCheck(calibration)
    batch_start_indices = np.flatnonzero(np.diff(boxes[:, TIME_COLUMN] // BATCH_INTERVAL_S)) + 1
    for batch_boxes in np.split(boxes, batch_start_indices):
        unit_check.update(batch_boxes, [])
    return {"wrong": NOT_METRES_MESSAGE, "doubtful": SIZE_MISMATCH_MESSAGE}.get(unit_check.result)


def _assign_person_indices(rows: FloatArray, table: TrajectoryTable) -> tuple[IntArray, list[int]]:
    """Return the person index of each of `rows`, and each person's index into `table.source_ids`.

    An id that reappears at an implausible distance has been reused, and starts a new person.
    """
    order = np.lexsort((rows[:, TIME_COLUMN], rows[:, TRACK_ID_COLUMN]))
    deltas = np.diff(rows[order], axis=0)
    min_jump_m = max(ID_REUSE_DISTANCE_M, MAX_PLAUSIBLE_SPEED_MPS / table.fps)
    jump_threshold_m = np.maximum(ID_REUSE_SPEED_MPS * deltas[:, TIME_COLUMN], min_jump_m)
    units_per_m = 1.0 if table.in_metres else rows[order[1:], HEIGHT_COLUMN] / PERSON_HEIGHT_M
    distances = np.hypot(*deltas[:, FOOT_COLUMNS].T)
    is_jump = (distances > jump_threshold_m * units_per_m) & (units_per_m > 0)
    is_new_person = np.append(True, (deltas[:, TRACK_ID_COLUMN] != 0) | is_jump)
    person_by_row = np.empty(len(rows), np.int64)
    person_by_row[order] = is_new_person.cumsum() - 1
    return person_by_row, rows[order[is_new_person], TRACK_ID_COLUMN].astype(np.int64).tolist()


class _BoxCalibrator:
    """Estimates a metric calibration from MOTChallenge boxes, as a camera does from its blobs."""

    def __init__(self, frame_size: tuple[int, int] | None) -> None:
        self._frame_size = frame_size
        self._max_foot_px = np.ones(2)
        self._height_estimator = HeightEstimator(frame_width_px=frame_size[0] if frame_size else DEFAULT_FRAME_WIDTH_PX)
        self._scale_estimator = ScaleEstimator()

    def update(self, points: FloatArray) -> Calibration | None:
        boxes = points[(points[:, WIDTH_COLUMN] > 0) & (points[:, HEIGHT_COLUMN] > 0)]
        ones = np.ones(len(boxes))
        areas_px = BOX_FILL_RATIO * boxes[:, WIDTH_COLUMN] * boxes[:, HEIGHT_COLUMN]
        self._height_estimator.add_samples(np.column_stack([boxes[:, X_COLUMN:], areas_px, ones, ones]))
        self._max_foot_px = np.vstack([self._max_foot_px, boxes[:, FOOT_COLUMNS]]).max(axis=0)
        frame_size = self._frame_size or (int(self._max_foot_px[0]), int(self._max_foot_px[1]))
        self._scale_estimator.update(points, self._height_estimator.height_map, frame_size)
        return self._scale_estimator.calibration
