"""Fixed-width clustering of sparse vectors, the merging of clusters, and distances to the nearest ones."""

import math
from collections.abc import Iterable
from itertools import repeat

import numpy as np
from msgspec import Struct
from numba import njit
from numpy.typing import NDArray

from common.clustering.encodings import SparseVector
from common.geometry.arrays import FloatArray

# An entry is a node in one dimension's linked list: a cluster that has the dimension, and the previous entry.
CLUSTER_INDEX_COLUMN, PREVIOUS_ENTRY_COLUMN = range(2)
# The statistics of a cluster: its vector count, and the squared norm of its linear sum.
COUNT_COLUMN, SQUARED_NORM_COLUMN = range(2)
NO_ENTRY = -1


class Cluster(Struct, frozen=True, array_like=True):
    """A `count` of vectors and their `linear_sum`, which suffice to compute the centroid and to merge clusters."""

    count: float
    linear_sum: SparseVector

    @property
    def centroid(self) -> SparseVector:
        return {key: value / self.count for key, value in self.linear_sum.items()}

    def scale_weight(self, factor: float) -> Cluster:
        """Return a cluster with the same centroid and `factor` times the weight."""
        return Cluster(self.count * factor, {key: value * factor for key, value in self.linear_sum.items()})


class ClusterModel:
    """A growing set of clusters, initially `clusters`.

    Vectors are high-dimensional and sparse, so each dimension has a linked list of the clusters that have it. The cost
    of the distances to all centroids then depends only on their overlap with the query vector.
    """

    def __init__(self, clusters: Iterable[Cluster] = ()) -> None:
        self.clusters: list[Cluster] = []
        self._statistics = np.zeros((0, 2))  # This array and the next two have spare capacity.
        self._entries = np.zeros((0, 2), np.int32)
        self._entry_sums = np.zeros(0)  # for each entry, its cluster's linear sum in its dimension
        self._entry_count = 0
        self._last_entry_by_key: dict[int, int] = {}  # the head of each dimension's list
        self._index_by_key_pair: dict[tuple[int, ...], int] = {}  # clusters created with exactly two dimensions
        for cluster in clusters:
            self._add_to_cluster(cluster, cluster_index=len(self))

    def __len__(self) -> int:
        return len(self.clusters)

    @property
    def counts(self) -> FloatArray:
        return self._statistics[: len(self), COUNT_COLUMN].copy()

    def add_vector(self, vector: SparseVector, *, radius: float) -> None:
        """Add `vector` to the nearest cluster if its centroid is within `radius`; otherwise create a cluster."""
        nearest_index, distance = self.find_nearest_cluster(vector)
        self._add_to_cluster(Cluster(1, vector), cluster_index=nearest_index if distance <= radius else len(self))

    def merge_cluster(self, cluster: Cluster, *, merge_distance: float) -> None:
        """Merge `cluster` into the nearest one if their centroids are closer than `merge_distance`, or append it."""
        nearest_index, distance = self.find_nearest_cluster(cluster.centroid)
        self._add_to_cluster(cluster, cluster_index=nearest_index if distance < merge_distance else len(self))

    def find_nearest_cluster(self, vector: SparseVector) -> tuple[int, float]:
        """Return the index of the centroid nearest to `vector`, and its distance (infinite for an empty model)."""
        if not self.clusters:
            return 0, np.inf
        index = self._index_by_key_pair.get(tuple(vector))
        if index is not None and self.clusters[index].centroid == vector:
            return index, 0.0  # Transitions between two blocks recur exactly, and need no search.
        distances = self.compute_distances(vector)
        index = int(distances.argmin())
        return index, float(distances[index])

    def compute_distances(self, vector: SparseVector) -> FloatArray:
        """Return the Euclidean distance from `vector` to every centroid."""
        return _compute_centroid_distances(
            self._entries, self._entry_sums, self._statistics, len(self.clusters), self._pack_terms(vector)
        )

    def compute_knn_distances(self, *, k: int) -> FloatArray:
        """Return each cluster's mean distance to the `k` nearest other centres, or to all if there are fewer."""
        k = min(k, len(self) - 1)
        scores = np.zeros(len(self))
        if k <= 0:
            return scores
        for index, cluster in enumerate(self.clusters):
            distances = self.compute_distances(cluster.centroid)
            distances[index] = np.inf
            scores[index] = np.partition(distances, k - 1)[:k].mean()
        return scores

    def _pack_terms(self, vector: SparseVector) -> FloatArray:
        """Return the list head of each dimension of `vector`, followed by the values of `vector`."""
        return np.fromiter(
            [*map(self._last_entry_by_key.get, vector, repeat(NO_ENTRY)), *vector.values()], float, 2 * len(vector)
        )

    def _add_to_cluster(self, cluster: Cluster, *, cluster_index: int) -> None:
        if cluster_index == len(self.clusters):
            self.clusters.append(Cluster(0, {}))
            if len(cluster.linear_sum) == 2:
                self._index_by_key_pair[tuple(cluster.linear_sum)] = cluster_index
            self._statistics = _ensure_capacity(self._statistics, cluster_index + 1)
        previous = self.clusters[cluster_index]
        linear_sum = previous.linear_sum.copy()
        if not linear_sum.keys() >= cluster.linear_sum.keys():
            self._add_entries(cluster_index, [key for key in cluster.linear_sum if key not in linear_sum])
        for key, value in cluster.linear_sum.items():
            linear_sum[key] = linear_sum.get(key, 0.0) + value
        self.clusters[cluster_index] = Cluster(previous.count + cluster.count, linear_sum)
        _accumulate_terms(
            self._entries,
            self._entry_sums,
            self._statistics,
            cluster_index,
            self._pack_terms(cluster.linear_sum),
            float(cluster.count),
        )

    def _add_entries(self, cluster_index: int, keys: list[int]) -> None:
        first_entry = self._entry_count
        self._entry_count += len(keys)
        self._entries = _ensure_capacity(self._entries, self._entry_count)
        self._entry_sums = _ensure_capacity(self._entry_sums, self._entry_count)
        self._entries[first_entry : self._entry_count, CLUSTER_INDEX_COLUMN] = cluster_index
        self._entries[first_entry : self._entry_count, PREVIOUS_ENTRY_COLUMN] = [
            self._last_entry_by_key.get(key, NO_ENTRY) for key in keys
        ]
        self._last_entry_by_key.update(zip(keys, range(first_entry, self._entry_count), strict=True))


def _ensure_capacity[Number: np.generic](table: NDArray[Number], row_count: int) -> NDArray[Number]:
    if row_count <= len(table):
        return table
    capacity = row_count + row_count // 2
    padding = np.zeros((capacity - len(table), *table.shape[1:]), table.dtype)
    return np.concatenate([table, padding])


@njit(cache=True)
def _accumulate_terms(
    entries: NDArray[np.int32],
    entry_sums: FloatArray,
    statistics: FloatArray,
    cluster_index: int,
    terms: FloatArray,
    count: float,
) -> None:
    """Add `terms` and `count` to the cluster at `cluster_index`, which has an entry in each of their dimensions."""
    statistics[cluster_index, COUNT_COLUMN] += count
    for term in range(len(terms) // 2):
        entry = int(terms[term])
        value = terms[len(terms) // 2 + term]
        while entries[entry, CLUSTER_INDEX_COLUMN] != cluster_index:
            entry = int(entries[entry, PREVIOUS_ENTRY_COLUMN])
        statistics[cluster_index, SQUARED_NORM_COLUMN] += value * (2 * entry_sums[entry] + value)
        entry_sums[entry] += value


@njit(cache=True, error_model="numpy")
def _compute_centroid_distances(
    entries: NDArray[np.int32], entry_sums: FloatArray, statistics: FloatArray, cluster_count: int, terms: FloatArray
) -> FloatArray:
    dot_products = np.zeros(cluster_count)
    squared_norm = 0.0
    for term in range(len(terms) // 2):
        entry = int(terms[term])
        value = terms[len(terms) // 2 + term]
        squared_norm += value * value
        while entry != NO_ENTRY:
            dot_products[entries[entry, CLUSTER_INDEX_COLUMN]] += entry_sums[entry] * value
            entry = int(entries[entry, PREVIOUS_ENTRY_COLUMN])
    distances = np.empty(cluster_count)
    for index in range(cluster_count):
        count = statistics[index, COUNT_COLUMN]
        squared_distance = (
            squared_norm + (statistics[index, SQUARED_NORM_COLUMN] / count - 2 * dot_products[index]) / count
        )
        distances[index] = math.sqrt(max(squared_distance, 0.0))
    return distances
