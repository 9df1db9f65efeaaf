"""The rarity of motion features: their K-NN distance, and how many people have at least that distance."""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from common.clustering import features
from common.clustering.encodings import SparseVector
from common.clustering.hyperspheres import Cluster
from common.geometry.arrays import FloatArray

NEIGHBOUR_COUNT = 10  # people, not clusters: after two similar outliers, a third still has eight distant neighbours
MERGE_DISTANCE = features.CLUSTER_RADIUS_BY_SPACE[features.SITE_SPACE] / 2  # centres closer than this merge
SIMILAR_SPEED_RATIO = 0.8  # a person who reaches this fraction of a speed counts as similar
MIN_TYPICAL_PERSON_COUNT = 6.0  # before a behaviour can be typical, so that one group or occasion has no effect
NO_BASELINE_MESSAGE = "What is usual here is not known yet."


class Rarity(NamedTuple):
    """Of `total_count` observed people, `similar_count` showed the same behaviour."""

    similar_count: float
    total_count: float

    @property
    def inverse_frequency(self) -> float:
        """The N of "1 in N". It includes the evaluated person, so it is bounded by the observed count."""
        return max(self.total_count + 1, 1) / (min(self.similar_count, self.total_count) + 1)

    def is_typical(self, min_fraction: float) -> bool:
        """Return whether the behaviour is typical. Counts grow over time, so it also needs `min_fraction` of all."""
        return self.similar_count >= max(MIN_TYPICAL_PERSON_COUNT, min_fraction * self.total_count)

    def format_frequency(self, verb_phrase: str) -> str:
        """Return a sentence for an alert's reason. `verb_phrase` is the behaviour, such as "moved like this"."""
        if not self.total_count:
            return NO_BASELINE_MESSAGE
        if not round(self.similar_count):
            return f"Of {self.total_count:,.0f} people seen, none {verb_phrase}."
        rounded_inverse_frequency = float(f"{self.inverse_frequency:.2g}")
        return f"About 1 in {rounded_inverse_frequency:,.0f} people {verb_phrase}."


class MotionModel:
    """An immutable array form of motion-feature `clusters`, for K-NN queries."""

    def __init__(self, clusters: list[Cluster]) -> None:
        rows = [_to_dense_row(cluster.centroid) for cluster in clusters]
        self._centres = np.reshape(rows, (-1, features.MOTION_FEATURE_COUNT))
        self._counts = np.array([cluster.count for cluster in clusters], float)
        self._centre_distances: FloatArray | None = None
        self.person_count = float(self._counts.sum())

    def compute_knn_distance(self, vector: SparseVector) -> float:
        """Return the mean distance from `vector` to its nearest people. The baseline vector replaces missing ones."""
        return float(self.compute_knn_distances(np.array([_to_dense_row(vector)]))[0])

    def compute_knn_distances(self, rows: FloatArray) -> FloatArray:
        """Return the K-NN distance of each of `rows`, the result of `features.compute_motion_matrix`."""
        return _compute_knn_distances(self._centres, self._counts, rows, False)

    def compute_distance_rarity(self, distance: float) -> Rarity:
        """Calibrate `distance`: count the people whose K-NN distance is at least as large.

        A cluster's members lie around its centre, so theirs exceed the centre's by up to `MERGE_DISTANCE`.
        """
        if self._centre_distances is None:
            self._centre_distances = _compute_knn_distances(self._centres, self._counts, self._centres, True)
        margins = self._centre_distances + (MERGE_DISTANCE - distance)
        similar_count = self._counts @ np.minimum(np.maximum(margins, 0), MERGE_DISTANCE) / MERGE_DISTANCE
        return Rarity(float(similar_count), self.person_count)

    def compute_speed_rarity(self, speed_mps: float) -> Rarity:
        """Count the people whose speed was at least `speed_mps`."""
        fast_mask = self._centres[:, features.SPEED_FEATURE] >= features.SPEED_WEIGHT * speed_mps
        return Rarity(float(self._counts[fast_mask].sum()), self.person_count)

    def compute_feature_residuals(self, vector: SparseVector) -> FloatArray:
        """Return `vector` minus the mean of its nearest people, for each motion feature."""
        row = np.array(_to_dense_row(vector))
        weights, _ = _find_nearest_neighbours(self._centres, self._counts, row, -1)
        neighbour_mean = (weights @ self._centres + (NEIGHBOUR_COUNT - weights.sum()) * _BASELINE_ROW) / NEIGHBOUR_COUNT
        return np.asarray(row - neighbour_mean)


def _to_dense_row(vector: SparseVector) -> list[float]:
    return [float(vector.get(key, 0)) for key in range(features.MOTION_FEATURE_COUNT)]


_BASELINE_ROW = np.array(_to_dense_row(features.BASELINE_MOTION_VECTOR))


@njit(cache=True)
def _compute_knn_distances(
    centres: FloatArray, counts: FloatArray, rows: FloatArray, rows_are_centres: bool
) -> FloatArray:
    """Return the K-NN distance of each of `rows`. With `rows_are_centres`, each row is one member of its cluster."""
    distances = np.empty(len(rows))
    for index in range(len(rows)):
        distances[index] = _find_nearest_neighbours(centres, counts, rows[index], index if rows_are_centres else -1)[1]
    return distances


@njit(cache=True)
def _find_nearest_neighbours(
    centres: FloatArray, counts: FloatArray, row: FloatArray, member_cluster_index: int
) -> tuple[FloatArray, float]:
    """Return how many people of each cluster are among the nearest to `row`, and the mean distance to them.

    `member_cluster_index` is the cluster that contains `row`, which is not its own neighbour; or -1.
    """
    squared_distances = np.empty(len(counts))
    weights = np.empty(len(counts))
    for index in range(len(counts)):
        squared_distance = 0.0
        for feature in range(features.MOTION_FEATURE_COUNT):
            squared_distance += (centres[index, feature] - row[feature]) ** 2
        squared_distances[index] = squared_distance
        weights[index] = 0.0
    remaining_count = float(NEIGHBOUR_COUNT)
    distance_sum = 0.0
    for _ in range(len(counts)):
        nearest_index = 0
        min_squared_distance = math.inf
        for index in range(len(counts)):
            if squared_distances[index] < min_squared_distance:
                nearest_index = index
                min_squared_distance = squared_distances[index]
        available_count = counts[nearest_index]
        if nearest_index == member_cluster_index:
            available_count -= 1
        weight = min(max(available_count, 0.0), remaining_count)
        weights[nearest_index] = weight
        squared_distances[nearest_index] = math.inf
        remaining_count -= weight
        distance_sum += weight * math.sqrt(min_squared_distance)
        if remaining_count <= 0:
            break
    baseline_squared_distance = 0.0
    for feature in range(features.MOTION_FEATURE_COUNT):
        baseline_squared_distance += (_BASELINE_ROW[feature] - row[feature]) ** 2
    return weights, (distance_sum + remaining_count * math.sqrt(baseline_squared_distance)) / NEIGHBOUR_COUNT
