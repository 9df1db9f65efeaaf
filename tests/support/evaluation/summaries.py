"""Compares merged per-camera summaries with one central clustering of the same vectors."""

import heapq
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import msgspec
import numpy as np

from common.clustering.features import CLUSTER_RADIUS_BY_SPACE, SITE_SPACE, compute_flow_vector
from common.clustering.hyperspheres import ClusterModel
from coordinator.models.phases import DEFAULT_PHASE
from coordinator.models.rarity import MotionModel
from coordinator.models.view_model import ModelRegistry
from edge.runners.recording import Recording
from edge.summaries.vectors import FeatureExtractor

CAMERA_COUNT = 4
RAREST_COUNT = 100
WARMUP_S = 800  # rarity estimates before this time are not evaluated
INVERSE_FREQUENCY_THRESHOLDS = 3, 10, 100, 1000


class ClusteringComparison(NamedTuple):
    """The result of `compare_with_central_clustering`. Sizes are MessagePack bytes."""

    person_count: int
    vector_bytes: int
    summary_bytes: int
    rarest_overlap_count: int
    """How many of the `RAREST_COUNT` largest k-NN distances the merged and the central model have in common."""
    exceedance_fractions: dict[int, float]
    """By N, the fraction of people whom the model, as learned before them, rated 1 in N or rarer."""


def iter_partitioned_batches(source, directory):
    """Partition `source` by track ID into one file per camera in `directory`. Yield their batches in time order."""
    rows = np.loadtxt(source, delimiter=",", skiprows=1)
    streams = []
    for camera_index in range(CAMERA_COUNT):
        path = Path(directory, f"{camera_index}.csv")
        camera_rows = rows[rows[:, 0] % CAMERA_COUNT == camera_index]
        np.savetxt(path, camera_rows, "%d,%.2f,%.2f,%.2f", header="id,t,x,y", comments="")
        recording = Recording(path=path, name=path.stem)
        streams.append(batch for batch, _ in recording.iter_batches(None))
    yield from heapq.merge(*streams, key=lambda batch: batch.until_s)


def _count_encoded_bytes(value):
    return len(msgspec.msgpack.encode(value))


def _find_rarest_indices(model, vectors):
    distances = [model.compute_knn_distance(vector) for vector in vectors]
    return set(np.argsort(distances)[-RAREST_COUNT:])


def compare_with_central_clustering(source):
    """Compare the merged summaries of the trajectory file `source` with one clustering of all its vectors."""
    merged_models = ModelRegistry()
    central_model = ClusterModel()
    extractors = {str(camera_index): FeatureExtractor() for camera_index in range(CAMERA_COUNT)}
    motion_vectors = []
    inverse_frequencies = []
    vector_bytes = 0
    summary_bytes = 0
    with TemporaryDirectory() as directory:
        for batch in iter_partitioned_batches(source, directory):
            extractor = extractors[batch.camera]
            for space, vector in extractor.extract_vectors(batch):
                vector_bytes += _count_encoded_bytes(vector)
                if space != SITE_SPACE:
                    continue
                motion_vectors.append(vector)
                central_model.add_vector(vector, radius=CLUSTER_RADIUS_BY_SPACE[SITE_SPACE])
                anomaly_score = merged_models.compute_anomaly_score(DEFAULT_PHASE, vector)
                rarity = merged_models.get_motion_model(DEFAULT_PHASE).compute_distance_rarity(anomaly_score)
                if batch.until_s > WARMUP_S:
                    inverse_frequencies.append(rarity.inverse_frequency)
            for transition in extractor.block_transitions:
                vector_bytes += _count_encoded_bytes(compute_flow_vector(*transition))
            for summary in batch.summaries:
                summary_bytes += _count_encoded_bytes(summary)
                merged_models.merge_summary(DEFAULT_PHASE, batch.camera, summary)

    merged_rarest = _find_rarest_indices(merged_models.get_motion_model(DEFAULT_PHASE), motion_vectors)
    central_rarest = _find_rarest_indices(MotionModel(central_model.clusters), motion_vectors)
    exceedance_fractions = {
        threshold: float(np.mean(np.array(inverse_frequencies) >= threshold))
        for threshold in INVERSE_FREQUENCY_THRESHOLDS
    }
    return ClusteringComparison(
        person_count=len(motion_vectors),
        vector_bytes=vector_bytes,
        summary_bytes=summary_bytes,
        rarest_overlap_count=len(merged_rarest & central_rarest),
        exceedance_fractions=exceedance_fractions,
    )
