"""The state of one track. A `TrackBuffer` stores one record for each track, in an array that kernels can read."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from common.geometry.arrays import FloatArray


@dataclass(slots=True)
class TrackRecord:
    """The fields of a `RecordArray`'s element. Positions are foot points."""

    track_id: int

    # The first point.
    first_observed_s: float
    first_x_px: float
    first_y_px: float

    # The last point.
    last_observed_s: float
    x_px: float
    y_px: float
    width_px: float
    height_px: float
    speed_mps: float
    """NaN while unknown."""

    # The current dwell.
    dwell_start_s: float
    dwell_end_s: float
    dwell_x_px: float
    dwell_y_px: float
    pause_count: int
    """Completed pauses only."""

    # The latest batch.
    first_new_s: float
    """The time of the track's first point in it; NaN if it had none."""
    new_point_count: int
    """The rows that it appended to the path."""

    # The track's rows of `TrackBuffer.paths`.
    path_start: int
    path_end: int


RECORD_DTYPE = np.dtype([(field.name, field.type) for field in fields(TrackRecord)], align=True)
RecordArray = NDArray[Any]  # of `RECORD_DTYPE`, sorted by track id


@njit(cache=True)
def get_track_path(record: TrackRecord, paths: FloatArray) -> FloatArray:
    """Return the rows of `paths` that belong to `record`."""
    return paths[record.path_start : record.path_end]
