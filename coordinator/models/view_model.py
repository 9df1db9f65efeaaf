"""The learned models: the merged clusters of each camera's view and of the whole site, for each phase."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from common.clustering import features
from common.clustering.encodings import SparseVector
from common.clustering.features import (
    CLUSTER_RADIUS_BY_SPACE,
    DWELL_SPACE,
    FLOW_SPACE,
    SAME_POSITION_DISTANCE_THRESHOLD,
    SITE_SPACE,
)
from common.clustering.hyperspheres import Cluster, ClusterModel
from common.geometry.calibration import Point
from common.protocol.messages import ClusterSummary
from coordinator.models.rarity import SIMILAR_SPEED_RATIO, MotionModel

SURGE_MODEL = "surges"  # one vector for each surge: the logarithm of its peak
CAMERA_MOTION_MODEL = "manner"  # the site model's vectors once more, for each camera
PERSON_COUNT_MODEL = "people"  # one cluster, whose count is the number of people that a camera has observed
# Each version is incremented when the meaning of that model's vectors changes.
SPACE_VERSIONS = {DWELL_SPACE: 1, FLOW_SPACE: 1, SITE_SPACE: 1, SURGE_MODEL: 1, PERSON_COUNT_MODEL: 1}
MAX_CLUSTER_COUNT = 1000  # per model
PRUNED_CLUSTER_COUNT = 800  # the largest clusters, kept when that limit is exceeded; the margin makes pruning rare
CAMERA_HALF_LIFE_PEOPLE = 20_000  # observed people, after which a camera's weights have halved
SITE_HALF_LIFE_PEOPLE = 200_000  # the same for the site model
DECAY_STEPS_PER_HALF_LIFE = 20
SURGE_DECAY_RATIO = 0.1  # of the normal decay rate: surges are few, and each adds many people
DEFAULT_CLUSTER_RADIUS = 0.2  # for the models that no camera sends; surges merge if their peaks are within 10%
MIN_CLUSTER_WEIGHT = 0.2  # people; a cluster that decays below this is dropped
GROUP_DISTANCE_THRESHOLD = 1.2 * SAME_POSITION_DISTANCE_THRESHOLD  # a group covers more than one position
MAX_GROUP_WEIGHT = 2.0  # people; the total for those who dwell at one position, or run alike, in the same minute
RUNNING_THRESHOLD_MPS = 3.0  # faster people are so few that one group would bias the model
NEIGHBOURHOOD_KEY_OFFSETS = [features.encode_block_key((dx, dy)) for dx in (-1, 0, 1) for dy in (-1, 0, 1)]
_EMPTY_MODEL = ClusterModel()


class ModelKey(NamedTuple):
    phase: str
    camera: str
    """Empty for the site model."""
    model: str


class Silence(NamedTuple):
    """An operator's marking of an alert's behaviour as normal at `position_px`; kept outside the models, for undo."""

    alert_id: str
    camera: str
    kind: str
    phase: str
    position_px: Point


class DwellStatistics(NamedTuple):
    """The number of people who have dwelt at a position, and the geometric mean of their durations."""

    person_count: float
    typical_duration_s: float


class ModelRegistry:
    """All cluster models by `ModelKey`, initialised from `stored_clusters`."""

    def __init__(self, stored_clusters: dict[ModelKey, list[Cluster]] | None = None) -> None:
        self._models = {key: ClusterModel(clusters) for key, clusters in (stored_clusters or {}).items()}
        self._phases = sorted({key.phase for key in self._models})
        self._changed_keys: set[ModelKey] = set()
        self._person_counts_since_decay: Counter[tuple[str, str]] = Counter()
        self._flow_count_cache: dict[ModelKey, dict[int, list[float]]] = {}
        self._motion_model_cache: dict[ModelKey, MotionModel] = {}

    def get_model(self, phase: str, camera: str, model: str) -> ClusterModel:
        """Return the model named `model` of `camera` in `phase`. The caller must not modify it."""
        return self._models.get(ModelKey(phase, "" if model == SITE_SPACE else camera, model), _EMPTY_MODEL)

    def list_models(self) -> Iterable[tuple[ModelKey, ClusterModel]]:
        """Return every model with its key."""
        return self._models.items()

    def drain_changes(self) -> dict[ModelKey, list[Cluster]]:
        """Return the clusters of each model that has changed since the previous call."""
        changed_keys = self._changed_keys
        self._changed_keys = set()
        return {key: self._models[key].clusters for key in changed_keys}

    def merge_summary(self, phase: str, camera: str, summary: ClusterSummary) -> None:
        """Merge `summary` from `camera` into the models of `phase`. A summary of an unknown model is ignored."""
        if summary.model not in (*CLUSTER_RADIUS_BY_SPACE, CAMERA_MOTION_MODEL):
            return
        clusters = summary.clusters
        if summary.model == DWELL_SPACE:
            clusters = _limit_dwell_weights(clusters)
        elif summary.model == CAMERA_MOTION_MODEL:
            clusters = _limit_running_weights(clusters)
        self.add_clusters(ModelKey(phase, "" if summary.model == SITE_SPACE else camera, summary.model), clusters)
        if summary.model == SITE_SPACE:
            person_count = sum(cluster.count for cluster in clusters)
            self.add_clusters(ModelKey(phase, camera, PERSON_COUNT_MODEL), [Cluster(person_count, {})])
            self._decay_models(phase, camera, person_count, CAMERA_HALF_LIFE_PEOPLE)
            self._decay_models(phase, "", person_count, SITE_HALF_LIFE_PEOPLE)

    def add_clusters(self, key: ModelKey, clusters: list[Cluster]) -> None:
        """Merge `clusters` into the model at `key`, and prune it if it exceeds `MAX_CLUSTER_COUNT`."""
        model = self._models.get(key) or ClusterModel()
        space = SITE_SPACE if key.model == CAMERA_MOTION_MODEL else key.model
        merge_distance = CLUSTER_RADIUS_BY_SPACE.get(space, DEFAULT_CLUSTER_RADIUS) / 2
        for cluster in clusters:
            model.merge_cluster(cluster, merge_distance=merge_distance)
        if len(model) > MAX_CLUSTER_COUNT:
            largest_first = sorted(model.clusters, key=lambda cluster: -cluster.count)
            model = ClusterModel(largest_first[:PRUNED_CLUSTER_COUNT])
        self._set_model(key, model)

    def reset_camera(self, camera: str) -> None:
        """Clear the models of `camera` in every phase."""
        for key in [key for key in self._models if key.camera == camera]:
            self._set_model(key, ClusterModel())

    def reset_phase(self, phase: str) -> None:
        """Clear every model of `phase`."""
        for key in [key for key in self._models if key.phase == phase]:
            self._set_model(key, ClusterModel())

    def count_people(self, phase: str, camera: str, model: str = PERSON_COUNT_MODEL) -> float:
        """Return the total weight, in people, of the model named `model` of `camera` in `phase`."""
        return float(self.get_model(phase, camera, model).counts.sum())

    def list_dwell_phases(self, camera: str) -> list[str]:
        """Return the phases in which `camera` has a dwell model."""
        return [phase for phase in self._phases if ModelKey(phase, camera, DWELL_SPACE) in self._models]

    def compute_dwell_statistics(self, phase: str, camera: str, vector: SparseVector) -> DwellStatistics:
        """Summarise the dwells of `camera` in `phase` at the position of the dwell vector `vector`."""
        model = self.get_model(phase, camera, DWELL_SPACE)
        nearby_clusters = [
            model.clusters[index]
            for index in np.flatnonzero(model.compute_distances(vector) < SAME_POSITION_DISTANCE_THRESHOLD)
        ]
        person_count = sum(cluster.count for cluster in nearby_clusters)
        log_duration_sum = sum(
            cluster.count * math.log(features.decode_dwell_duration_s(cluster.centroid)) for cluster in nearby_clusters
        )
        return DwellStatistics(person_count, math.exp(log_duration_sum / person_count) if person_count else 0.0)

    def get_flow_counts(self, phase: str, camera: str) -> dict[int, list[float]]:
        """Return the transition counts of `camera` in `phase`, by block key.

        They are summed over the block's neighbourhood, in the order right, left, down, up in the frame.
        """
        key = ModelKey(phase, camera, FLOW_SPACE)
        if key not in self._flow_count_cache:
            counts_by_block: dict[int, list[float]] = defaultdict(lambda: [0.0] * 4)
            for cluster in self.get_model(*key).clusters:
                (first_key, first_order), (second_key, second_order) = cluster.linear_sum.items()
                source_key, target_key = (
                    (first_key, second_key) if first_order < second_order else (second_key, first_key)
                )
                dx, dy = features.decode_block_key(target_key - source_key)
                counts_by_block[target_key][_get_direction_index(dx, dy)] += cluster.count
            self._flow_count_cache[key] = _sum_over_neighbourhoods(counts_by_block)
        return self._flow_count_cache[key]

    def get_motion_model(self, phase: str, camera: str = "") -> MotionModel:
        """Return the motion model of `camera` in `phase`, or the site's if `camera` is empty."""
        key = ModelKey(phase, camera, CAMERA_MOTION_MODEL if camera else SITE_SPACE)
        if key not in self._motion_model_cache:
            self._motion_model_cache[key] = MotionModel(self.get_model(*key).clusters)
        return self._motion_model_cache[key]

    def compute_anomaly_score(self, phase: str, vector: SparseVector) -> float:
        """Return the K-NN distance of the motion features `vector` in the site model of `phase`."""
        return self.get_motion_model(phase).compute_knn_distance(vector)

    def _set_model(self, key: ModelKey, model: ClusterModel) -> None:
        self._models[key] = model
        self._phases = sorted({*self._phases, key.phase})
        self._changed_keys.add(key)
        self._flow_count_cache.pop(key, None)
        self._motion_model_cache.pop(key, None)

    def _decay_models(self, phase: str, camera: str, person_count: float, half_life: float) -> None:
        """Decay by `person_count`, not by time, so that a closed stadium keeps its models. `half_life` is in people."""
        self._person_counts_since_decay[phase, camera] += round(person_count)
        if self._person_counts_since_decay[phase, camera] < half_life / DECAY_STEPS_PER_HALF_LIFE:
            return
        decay_factor = 0.5 ** (self._person_counts_since_decay.pop((phase, camera)) / half_life)
        for key in [key for key in self._models if key[:2] == (phase, camera)]:
            factor = decay_factor**SURGE_DECAY_RATIO if key.model == SURGE_MODEL else decay_factor
            decayed_clusters = (cluster.scale_weight(factor) for cluster in self._models[key].clusters)
            self._set_model(
                key, ClusterModel(cluster for cluster in decayed_clusters if cluster.count > MIN_CLUSTER_WEIGHT)
            )


def _get_direction_index(dx: int, dy: int) -> int:
    """Return the index of the block transition (`dx`, `dy`) in the order right, left, down, up."""
    if dx > 0:
        return 0
    if dx < 0:
        return 1
    return 2 if dy > 0 else 3


def _sum_over_neighbourhoods(counts_by_block: dict[int, list[float]]) -> dict[int, list[float]]:
    """Add each block's entry in `counts_by_block` to that block and its eight neighbours."""
    target_keys = np.add.outer(np.array(list(counts_by_block), np.int64), NEIGHBOURHOOD_KEY_OFFSETS).ravel()
    unique_keys, inverse_indices = np.unique(target_keys, return_inverse=True)
    column_sums = [
        np.bincount(inverse_indices, np.repeat(column, len(NEIGHBOURHOOD_KEY_OFFSETS))).tolist()
        for column in zip(*counts_by_block.values(), strict=True)
    ]
    rows = map(list, zip(*column_sums, strict=True))
    return dict(zip(unique_keys.tolist(), rows, strict=True))


def _limit_running_weights(clusters: list[Cluster]) -> list[Cluster]:
    """Scale down one window's fast `clusters`, so that a group that runs once does not make its speed typical."""
    speeds_mps = [features.decode_speed_mps(cluster.centroid) for cluster in clusters]
    if max(speeds_mps, default=0) <= RUNNING_THRESHOLD_MPS:
        return clusters
    window_model = MotionModel(clusters)
    limited_clusters = []
    for cluster, speed_mps in zip(clusters, speeds_mps, strict=True):
        if speed_mps > RUNNING_THRESHOLD_MPS:
            group_size = window_model.compute_speed_rarity(SIMILAR_SPEED_RATIO * speed_mps).similar_count
            limited_clusters.append(cluster.scale_weight(min(MAX_GROUP_WEIGHT / group_size, 1)))
        else:
            limited_clusters.append(cluster)
    return limited_clusters


def _limit_dwell_weights(clusters: list[Cluster]) -> list[Cluster]:
    """Scale down one window's `clusters`, so that one dwelling group of any size does not make a position typical."""
    window_model = ClusterModel(clusters)
    limited_clusters = []
    for cluster in clusters:
        group_mask = window_model.compute_distances(cluster.centroid) < GROUP_DISTANCE_THRESHOLD
        group_size = float(window_model.counts[group_mask].sum())
        limited_clusters.append(cluster.scale_weight(min(MAX_GROUP_WEIGHT / group_size, 1)))
    return limited_clusters
