"""Private per-track state, which follows the tracks of a `TrackBuffer` without writing to it."""

import numpy as np

from common.geometry.arrays import FloatArray
from common.trajectories.track_buffer import TrackBuffer
from common.trajectories.track_record import RECORD_DTYPE


class TrackArray:
    """One row of values for each track. A row starts as `defaults`, and is dropped with its track."""

    def __init__(self, *defaults: float) -> None:
        self._defaults = np.array([defaults], float)
        self._rows = np.empty((0, len(defaults)))
        self._records = np.empty(0, RECORD_DTYPE)  # of the tracks to which `_rows` belong

    def align_rows(self, tracks: TrackBuffer) -> FloatArray:
        """Return the writable rows in the current order of `tracks`. They are valid until its next update."""
        if tracks.records is not self._records:
            rows_and_defaults = np.concatenate([self._rows, self._defaults])  # A new track's index is -1.
            self._rows = rows_and_defaults.take(tracks.find_previous_indices(self._records), axis=0)
            self._records = tracks.records
        return self._rows

    def align_values(self, tracks: TrackBuffer) -> FloatArray:
        """Return the first column of `align_rows`, for an array with one value for each of `tracks`."""
        return self.align_rows(tracks)[:, 0]
