"""Writes the results of an analysis as one self-contained HTML file."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from coordinator.models.listing import MergedCluster
from coordinator.reports.analysis.results import CameraResult, Results
from coordinator.reports.standalone import render_scripted_page

STYLESHEETS = ("shared/style.css",)
ENTRY_MODULE = "analysis_report/report.js"
MAX_POINT_COUNT = 500_000  # in the typical paths of all cameras: about 8 MB, which a browser parses quickly
MAX_CLUSTER_COUNT = 100_000  # in all models: about 7 MB
DOWNSAMPLED_PATH_POINT_COUNT = 40  # per path when MAX_POINT_COUNT is exceeded; enough for a background line


def write_analysis_report(results: Results, path: Path) -> None:
    """Write the report of `results` to `path`."""
    cameras = [_downsample_paths(camera, MAX_POINT_COUNT // len(results.cameras)) for camera in results.cameras]
    page_data = {
        "method": results.method,
        "cameras": cameras,
        "alerts": results.alerts,
        "pictures": results.pictures,
        "usual_paths": results.usual_paths,
        "models": _serialize_models(results.clusters.merged),
    }
    path.write_bytes(render_scripted_page("analysis_report.html", STYLESHEETS, ENTRY_MODULE, page_data))


def _serialize_models(merged_clusters: Iterable[MergedCluster]) -> list[dict[str, Any]]:
    """Group the cameras' `merged_clusters` by model. Above the limit, the anomalous and the largest are kept."""
    clusters_by_model = defaultdict(list)
    for cluster in merged_clusters:
        if cluster.camera is not None and cluster.meaning:
            clusters_by_model[cluster.camera, cluster.phase, cluster.model].append(cluster)

    models = []
    for (camera, phase, model), clusters in clusters_by_model.items():
        max_cluster_count = MAX_CLUSTER_COUNT // len(clusters_by_model)
        retained_clusters = sorted(clusters, key=_get_priority_key)[:max_cluster_count]
        models.append(
            {
                "camera": camera,
                "phase": phase,
                "model": model,
                "total": len(clusters),
                "clusters": [_serialize_cluster(cluster) for cluster in retained_clusters],
            }
        )
    return models


def _serialize_cluster(cluster: MergedCluster) -> dict[str, Any]:
    fields: dict[str, Any] = {"people": cluster.count, **cluster.meaning}
    if cluster.score is not None:
        fields["score"] = cluster.score
        fields["anomalous"] = cluster.anomalous
    return fields


def _get_priority_key(cluster: MergedCluster) -> tuple[bool, float]:
    return not cluster.anomalous, -cluster.count


def _downsample_paths(camera: CameraResult, max_point_count: int) -> CameraResult:
    """Reduce the paths of `camera` to about `max_point_count` points: first drop points, then whole paths."""
    if sum(map(len, camera.paths)) <= max_point_count:
        return camera
    downsampled_paths = []
    for path in camera.paths:
        point_stride = math.ceil(len(path) / DOWNSAMPLED_PATH_POINT_COUNT)
        downsampled_paths.append(path[:-1:point_stride] + path[-1:])
    path_stride = math.ceil(sum(map(len, downsampled_paths)) / max_point_count)
    return replace(camera, paths=downsampled_paths[::path_stride])
