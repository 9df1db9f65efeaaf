import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from common.clustering.hyperspheres import Cluster, ClusterModel

VECTOR_LISTS = st.lists(st.dictionaries(st.integers(0, 5), st.floats(0, 20), max_size=4), min_size=1, max_size=80)


def to_dense(vector):
    return np.array([vector.get(key, 0.0) for key in range(6)])


@given(st.lists(VECTOR_LISTS, min_size=1, max_size=4), st.floats(0, 20))
@pytest.mark.slow
def test_clustering_and_merging_preserve_counts_and_sums(vectors_by_camera, radius):
    merged_model = ClusterModel()
    for vectors in vectors_by_camera:
        local_model = ClusterModel()
        for vector in vectors:
            local_model.add_vector(vector, radius=radius)
        for cluster in local_model.clusters:
            merged_model.merge_cluster(cluster, merge_distance=radius / 2)
    assert (
        merged_model.counts.sum()
        == sum(cluster.count for cluster in merged_model.clusters)
        == sum(map(len, vectors_by_camera))
    )
    expected_sum = sum(to_dense(vector) for vectors in vectors_by_camera for vector in vectors)
    assert sum(to_dense(cluster.linear_sum) for cluster in merged_model.clusters) == pytest.approx(expected_sum)


@given(VECTOR_LISTS, st.floats(0, 20))
@pytest.mark.slow
def test_sparse_distances_match_dense_distances(vectors, radius):
    model = ClusterModel()
    for vector in vectors:
        model.add_vector(vector, radius=radius)
        expected = [np.linalg.norm(to_dense(vector) - to_dense(cluster.centroid)) for cluster in model.clusters]
        assert model.compute_distances(vector) == pytest.approx(expected, abs=1e-5)


def test_centroid_update_extends_cluster_to_further_vectors():
    model = ClusterModel()
    for value in (0, 4, 7, 13):
        model.add_vector({0: value}, radius=5)
    assert model.clusters == [Cluster(3, {0: 11}), Cluster(1, {0: 13})]


def test_only_centroids_within_merge_distance_are_merged():
    model = ClusterModel([Cluster(2, {0: 20})])
    model.merge_cluster(Cluster(1, {0: 12.5}), merge_distance=2.5)
    model.merge_cluster(Cluster(3, {0: 24}), merge_distance=2.5)
    assert model.clusters == [Cluster(5, {0: 44}), Cluster(1, {0: 12.5})]
