"""Bounding boxes of people and crowds in snapshots. A camera keeps only the last frame of each batch."""

import math
from collections.abc import Iterable

import numpy as np
from numba import njit

from common.geometry.arrays import FloatArray
from common.geometry.calibration import Point
from common.protocol.messages import Batch
from common.trajectories.path_metrics import interpolate_position
from common.trajectories.track_array import TrackArray
from common.trajectories.track_buffer import TrackBuffer
from common.trajectories.track_record import RecordArray, get_track_path
from coordinator.records.alerts import Box
from coordinator.records.findings import BoxObservation

MAX_OBSERVATION_AGE_S = 0.2  # a camera's longest frame interval; a person with an older point may not be in the frame
MAX_SNAPSHOT_AGE_BATCHES = 2  # before the person's last observation; a camera keeps only a few snapshots
VELOCITY_WINDOW_S = 0.5  # over which velocity is measured, to extrapolate a box to the snapshot's timestamp
DEFAULT_BOX_SIZE_M = 0.8  # the side of a person's box when the input has no sizes


class BoxRecorder:
    """Each track's box in the best of the recent snapshots."""

    def __init__(self) -> None:
        # The batch's sequence number, the age of the track's last point in its snapshot (seconds), and the box.
        self._observations = TrackArray(-math.inf, 0, 0, 0, 0, 0)

    def record_observations(self, tracks: TrackBuffer, batch: Batch) -> None:
        """Record the box of each updated one of `tracks` in the snapshot of `batch`, unless an earlier is better."""
        frame_time_s = float(batch.until_s) if batch.view.has_frames else math.nan
        observations = self._observations.align_rows(tracks)
        _update_observation_table(observations, tracks.records, tracks.paths, batch.sequence_number, frame_time_s)

    def get_observation(self, tracks: TrackBuffer, index: int) -> BoxObservation:
        """Return the recorded box of the track at `index` in `tracks`."""
        sequence, _, left, top, right, bottom = self._observations.align_rows(tracks)[index].tolist()
        return BoxObservation(int(sequence), (left, top, right, bottom))


@njit(cache=True)
def _update_observation_table(
    observations: FloatArray, records: RecordArray, paths: FloatArray, sequence: int, frame_time_s: float
) -> None:
    """Update `observations` in place. `frame_time_s` is NaN for an input without frames."""
    for index in range(len(records)):
        record = records[index]
        age_s = 0.0 if math.isnan(frame_time_s) else frame_time_s - record.last_observed_s
        is_previous_available = sequence - observations[index, 0] <= MAX_SNAPSHOT_AGE_BATCHES
        if is_previous_available and age_s > max(observations[index, 1], MAX_OBSERVATION_AGE_S):
            continue
        if math.isnan(record.first_new_s):
            continue
        x = record.x_px
        y = record.y_px
        if age_s > 0:
            path = get_track_path(record, paths)
            earlier_x, earlier_y = interpolate_position(path, record.last_observed_s - VELOCITY_WINDOW_S)
            fraction = min(age_s, MAX_OBSERVATION_AGE_S) / VELOCITY_WINDOW_S
            x += fraction * (x - earlier_x)
            y += fraction * (y - earlier_y)
        values = float(sequence), age_s, x - record.width_px / 2, y - record.height_px, x + record.width_px / 2, y
        for column, value in enumerate(values):
            observations[index, column] = value


def compute_bounding_box(points: Iterable[Point]) -> Box:
    """Return the smallest axis-aligned box that contains `points`."""
    xs, ys = zip(*points, strict=True)
    return min(xs), min(ys), max(xs), max(ys)


def expand_box_to_people(area_px: Box, people: Iterable[tuple[Point, BoxObservation]]) -> Box:
    """Expand `area_px` to contain the box of each of `people` whose foot point is inside it."""
    left, top, right, bottom = area_px
    boxes_px = [area_px]
    for (x, y), observation in people:
        if left <= x <= right and top <= y <= bottom:
            boxes_px.append(observation.box_px)
    return compute_bounding_box(corner for box in boxes_px for corner in (box[:2], box[2:]))


def convert_box_to_input_units(box_px: Box, batch: Batch) -> Box:
    """Convert `box_px` to the input units of `batch`, with a non-zero size and clipped to the frame."""
    corners = np.reshape(np.array(box_px, float), (2, 2))
    if batch.calibration and not batch.view.has_frames:
        px_per_m = 1 / math.sqrt(batch.calibration.compute_pixel_area_m2(corners[1]).item())
        padding_px = np.where(corners[0] == corners[1], DEFAULT_BOX_SIZE_M * px_per_m, 0.0)
        corners += np.outer((-0.5, 0.5), padding_px)
    if batch.view.has_frames and batch.view.size:
        corners = corners.clip(0, batch.view.size)
    left, top, right, bottom = (corners / batch.view.px_per_unit).round(2).ravel().tolist()
    return left, top, right, bottom
