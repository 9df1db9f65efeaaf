"""Clusters in their exported form: with named dimensions, and decoded to seconds, metres and positions."""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from msgspec import Struct

from common.clustering import features
from common.clustering.encodings import SparseVector
from common.clustering.hyperspheres import Cluster
from coordinator.models.view_model import CAMERA_MOTION_MODEL, PERSON_COUNT_MODEL, ModelKey

PAPER_MODEL = "paper"  # the published method's one model
MOTION_FEATURE_NAMES = ("dwell_1", "dwell_2", "dwell_3", "returns", "speed", "turning", "swerves")
DECIMAL_DIGITS = 4


class ListedCluster(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A hypersphere in one of the models."""

    camera: str | None
    """None for the model that all cameras share."""
    model: str
    count: float
    """The number of vectors in it, after decay."""
    centre: dict[str, float]
    """The dimensions that are omitted are 0."""
    meaning: dict[str, Any]
    """The centre decoded to physical units."""


class LocalCluster(ListedCluster, frozen=True, kw_only=True):
    """A cluster as a camera sent it, at the end of a time window."""

    start_s: float
    end_s: float


class MergedCluster(ListedCluster, frozen=True, kw_only=True):
    """A cluster of the coordinator's models."""

    id: int
    """Unique within one file or reply."""
    phase: str | None
    """None for the published method, which has no phases."""
    score: float | None = None
    """Only the published method scores whole clusters."""
    threshold: float | None = None
    anomalous: bool | None = None


def describe_cluster(model: str, cluster: Cluster, block_size: float) -> dict[str, Any]:
    """Return the `ListedCluster` fields, except `camera`, of `cluster` in the model named `model`.

    `block_size` is the side of a block, in the output's units.
    """
    describe = _describe_centre_cached if model == features.FLOW_SPACE else _describe_centre
    centre, meaning = describe(model, tuple(cluster.centroid.items()), block_size)
    return {"model": model, "count": round(float(cluster.count), DECIMAL_DIGITS), "centre": centre, "meaning": meaning}


def _describe_centre(
    model: str, centre: tuple[tuple[int, float], ...], block_size: float
) -> tuple[dict[str, float], dict[str, Any]]:
    named_centre = {_format_dimension_name(model, key): round(value, DECIMAL_DIGITS) for key, value in centre}
    return named_centre, _decode_centre(model, dict(centre), block_size)


_describe_centre_cached = lru_cache(maxsize=4096)(_describe_centre)  # The same block transitions recur in every window.


def list_merged_clusters(
    models: Iterable[tuple[ModelKey, list[Cluster]]], block_sizes: dict[str, float]
) -> list[MergedCluster]:
    """List the clusters of the default method's `models`. `block_sizes` has the side of a block for each camera."""
    keyed_clusters = (
        (key, cluster) for key, clusters in models if key.model != PERSON_COUNT_MODEL for cluster in clusters
    )
    return [
        MergedCluster(
            id=cluster_id,
            phase=key.phase,
            camera=key.camera or None,
            **describe_cluster(key.model, cluster, block_sizes.get(key.camera, features.DEFAULT_BLOCK_SIZE_PX)),
        )
        for cluster_id, (key, cluster) in enumerate(keyed_clusters, start=1)
    ]


def decode_motion_features(centre: SparseVector) -> dict[str, float]:
    """Convert the motion features `centre` to physical units, by inverting their weights and logarithms."""
    return {
        "speed_mps": round(features.decode_speed_mps(centre), 2),
        "longest_dwell_s": round(math.expm1(centre.get(features.DWELL_FEATURE, 0) / features.DWELL_WEIGHT), 2),
        "returns": round(math.expm1(centre.get(features.REVISIT_FEATURE, 0) / features.DWELL_WEIGHT), 2),
        "turning_deg_per_s": round(math.degrees(centre.get(features.MEAN_TURN_FEATURE, 0) / features.TURN_WEIGHT), 1),
    }


def _format_dimension_name(model: str, key: int) -> str:
    if model in (features.SITE_SPACE, CAMERA_MOTION_MODEL):
        return MOTION_FEATURE_NAMES[key]
    if model in (features.FLOW_SPACE, PAPER_MODEL):
        return _format_block_key(key)
    if model == features.DWELL_SPACE:
        if key == features.DWELL_DURATION_KEY:
            return "length"
        block_key, grid_index = divmod(key, len(features.GRID_OFFSETS))
        return f"{_format_block_key(block_key)},{grid_index}"
    return str(key)


def _format_block_key(key: int) -> str:
    column, row = features.decode_block_key(key)
    return f"{column},{row}"


def _decode_centre(model: str, centre: SparseVector, block_size: float) -> dict[str, Any]:
    if model in (features.SITE_SPACE, CAMERA_MOTION_MODEL):
        return decode_motion_features(centre)
    if model == features.DWELL_SPACE:
        position = [round(value, 2) for value in features.decode_dwell_position(centre, block_size)]
        return {"at": position, "seconds": round(features.decode_dwell_duration_s(centre), 1)}
    if model == features.FLOW_SPACE:
        return {"path": [_compute_block_centre(*block, block_size) for block in features.decode_flow_blocks(centre)]}
    if model == PAPER_MODEL:
        return {
            "at": _compute_block_centre(*features.decode_flow_blocks(centre)[-1], block_size),
            "blocks": len(centre),
        }
    return {}


def _compute_block_centre(column: int, row: int, block_size: float) -> list[float]:
    return [round((column + 0.5) * block_size, 2), round((row + 0.5) * block_size, 2)]
