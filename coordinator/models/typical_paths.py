"""Finds the typical paths that are most similar to an alert's path, for visual comparison."""

from collections.abc import Sequence

import numpy as np

from common.clustering import features
from common.clustering.encodings import SparseVector
from common.clustering.features import MIN_TRACK_DURATION_S
from common.geometry.arrays import FloatArray
from common.geometry.calibration import Calibration, Point
from common.trajectories.trajectory import TIME_COLUMN, Y_COLUMN, Trajectory

NEAREST_PATH_COUNT = 3  # returned per query
SAMPLE_COUNT = 16  # evenly spaced points per path; typical paths are smooth
TYPICAL_SCORE_QUANTILE = 0.9  # paths with a higher anomaly score are not examples of typical motion
SAMPLE_FRACTIONS = np.linspace(0, 1, SAMPLE_COUNT)

Polyline = list[Point]


def extract_motion_features(trajectory: Trajectory, calibration: Calibration | None) -> SparseVector | None:
    """Return the vector that the finished `trajectory` added to the site model under `calibration`, or None."""
    if not calibration or trajectory.end_s - trajectory.start_s < MIN_TRACK_DURATION_S:
        return None
    return features.compute_motion_vector(trajectory.points[:, TIME_COLUMN : Y_COLUMN + 1].copy(), calibration)


class TypicalPathIndex:
    def __init__(self, scored_paths: Sequence[tuple[Polyline, float]]) -> None:
        """Index `scored_paths`: the paths of people without an alert, each with its anomaly score."""
        max_score = np.quantile([score for _, score in scored_paths] or [0], TYPICAL_SCORE_QUANTILE, method="higher")
        self._polylines = np.reshape(
            [_resample_polyline(path) for path, score in scored_paths if score <= max_score], (-1, SAMPLE_COUNT, 2)
        )

    def find_nearest_paths(self, path: Polyline) -> list[Polyline]:
        """Return the paths with the smallest mean distance from `path`, in either direction; the nearest first."""
        if not path:
            return []
        samples = _resample_polyline(path)
        forward_distances = np.linalg.norm(self._polylines - samples, axis=2).mean(axis=1)
        reverse_distances = np.linalg.norm(self._polylines - samples[::-1], axis=2).mean(axis=1)
        indices = np.minimum(forward_distances, reverse_distances).argsort(kind="stable")[:NEAREST_PATH_COUNT]
        return [[(x, y) for x, y in points] for points in self._polylines[indices].round(2).tolist()]


def _resample_polyline(path: Polyline) -> FloatArray:
    points = np.array(path, float)
    cumulative_lengths = np.zeros(len(points))
    np.hypot(*(points[1:] - points[:-1]).T).cumsum(out=cumulative_lengths[1:])
    return np.array(
        [np.interp(SAMPLE_FRACTIONS * cumulative_lengths[-1], cumulative_lengths, axis) for axis in points.T]
    ).T
