"""Samples the tracks at one timestamp. Measures lag behind the batches, so that includes tracks that have ended."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np
from numba import njit

from common.geometry.arrays import FloatArray
from common.geometry.calibration import Calibration, Homography
from common.trajectories.path_metrics import interpolate_position
from common.trajectories.speed import MAX_PLAUSIBLE_SPEED_MPS, compute_speed_mps
from common.trajectories.track_buffer import UNKNOWN_HOMOGRAPHY, TrackBuffer
from common.trajectories.track_record import RecordArray, get_track_path

MAX_SAMPLE_INTERVAL_S = 1.0  # since the previous sample; after a longer one, speeds are unknown
MAX_RETAINED_BATCH_COUNT = 32  # whose ended tracks are retained; the lag is a few batches


class TrackSample(NamedTuple):
    """The tracks that exist at one timestamp, in ascending order of id."""

    track_ids: FloatArray
    feet_px: FloatArray
    speeds_mps: FloatArray
    """Since the previous sample. NaN for a track that was not in it, and for an implausible speed."""


class _EndedTracks(NamedTuple):
    """The tracks that one batch ended."""

    records: RecordArray
    paths: FloatArray
    last_observed_s: float


class TrackSampler:
    """Interpolates the tracks of a `TrackBuffer` at increasing timestamps. Samples before `start_s` are empty."""

    def __init__(self, start_s: float = -math.inf) -> None:
        self._start_s = start_s
        self._ended_tracks: deque[_EndedTracks] = deque(maxlen=MAX_RETAINED_BATCH_COUNT)
        self._previous_s = -math.inf
        self._previous_track_ids = np.empty(0)

    def retain_ended_tracks(self, tracks: TrackBuffer) -> None:
        """Retain those of `tracks` that its next update removes. Call it once per batch, after the batch's samples."""
        if tracks.ended_indices:
            last_observed_s = max(map(tracks.last_observed_s.item, tracks.ended_indices))
            records = tracks.records.take(sorted(tracks.ended_indices))
            self._ended_tracks.append(_EndedTracks(records, tracks.paths, last_observed_s))

    def sample_tracks(self, tracks: TrackBuffer, time_s: float, calibration: Calibration | None) -> TrackSample:
        """Return `tracks` and the retained tracks at `time_s` (seconds). Without `calibration`, speeds are NaN."""
        if time_s < self._start_s:
            return TrackSample(np.empty(0), np.empty((0, 2)), np.empty(0))
        while self._ended_tracks and self._ended_tracks[0].last_observed_s < time_s:
            self._ended_tracks.popleft()

        interval_s = time_s - self._previous_s
        previous_track_ids = self._previous_track_ids if 0 < interval_s <= MAX_SAMPLE_INTERVAL_S else np.empty(0)
        homography = calibration.homography if calibration else UNKNOWN_HOMOGRAPHY
        query = float(time_s), float(interval_s), previous_track_ids, homography
        table = _sample_records(tracks.records, tracks.paths, *query)
        if self._ended_tracks:
            ended_tables = [_sample_records(ended.records, ended.paths, *query) for ended in self._ended_tracks]
            table = np.concatenate([table, *ended_tables])
            table = table.take(table[:, 0].argsort(), axis=0)

        sample = TrackSample(table[:, 0].copy(), table[:, 1:3].copy(), table[:, 3])
        self._previous_s = time_s
        self._previous_track_ids = sample.track_ids
        return sample


@njit(cache=True)
def _sample_records(
    records: RecordArray,
    paths: FloatArray,
    time_s: float,
    window_s: float,
    previous_track_ids: FloatArray,
    homography: Homography,
) -> FloatArray:
    """Return a row of track id, x, y and speed for each of `records` that exists at `time_s`.

    Only the tracks in the sorted `previous_track_ids` have a speed, which is measured over `window_s` seconds.
    """
    table = np.empty((len(records), 4))
    row = previous_index = 0
    for index in range(len(records)):
        record = records[index]
        if not record.first_observed_s <= time_s <= record.last_observed_s:
            continue
        path = get_track_path(record, paths)
        table[row, 0] = record.track_id
        table[row, 1], table[row, 2] = interpolate_position(path, time_s)
        table[row, 3] = math.nan
        while previous_index < len(previous_track_ids) and previous_track_ids[previous_index] < record.track_id:
            previous_index += 1
        if previous_index < len(previous_track_ids) and previous_track_ids[previous_index] == record.track_id:
            speed_mps = compute_speed_mps(path, homography, time_s, window_s)
            if speed_mps < MAX_PLAUSIBLE_SPEED_MPS:
                table[row, 3] = speed_mps
        row += 1
    return table[:row]
