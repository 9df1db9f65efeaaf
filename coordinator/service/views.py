"""The console's view of the cameras and the models. Positions are in pixels of the reference frame."""

from itertools import pairwise
from typing import Any

import numpy as np
from numba import njit

from common.clustering import features
from common.clustering.hyperspheres import Cluster
from common.geometry.arrays import BoolArray, FloatArray, IntArray
from common.runtime.errors import CrowdwatchError, find_closest_match
from common.trajectories.track_record import RecordArray, get_track_path
from coordinator.models.listing import decode_motion_features
from coordinator.models.view_model import CAMERA_MOTION_MODEL, ModelKey
from coordinator.rules import POLICIES
from coordinator.service.cameras import CameraState
from coordinator.service.state import SiteState

SILENCEABLE_KINDS = sorted(kind for kind, policy in POLICIES.items() if policy.silence_radius_m is not None)
TRAIL_DURATION_S = 4.0
MAX_TRAIL_POINT_COUNT = 12
TRAIL_TIMEOUT_S = 2.0  # a person who is unobserved for longer has no trail


def build_trails(camera: CameraState) -> list[list[tuple[int, int]]]:
    """Return the last `TRAIL_DURATION_S` of each visible track of `camera`."""
    if not camera.is_monitoring:
        return []
    tracks = camera.stages.tracks
    since_s = (camera.last_monitored_s or 0.0) - TRAIL_TIMEOUT_S
    points, offsets = extract_trail_points(tracks.records, tracks.paths, tracks.compute_active_mask(), since_s)
    foot_points_px = list(zip(*points.T.tolist(), strict=True))
    return [foot_points_px[start:end] for start, end in pairwise(offsets.tolist())]


@njit(cache=True)
def extract_trail_points(
    records: RecordArray, paths: FloatArray, active_mask: BoolArray, since_s: float
) -> tuple[IntArray, IntArray]:
    """Return the concatenated trails of the tracks in `active_mask` observed after `since_s`, and their row offsets.

    `records` and `paths` are a `TrackBuffer`'s arrays. Trail i is `points[offsets[i] : offsets[i + 1]]`.
    """
    points = np.empty((len(active_mask) * MAX_TRAIL_POINT_COUNT, 2), np.int64)
    offsets = np.empty(len(active_mask) + 1, np.int64)
    offsets[0] = 0
    point_count = 0
    trail_count = 0
    for index in range(len(active_mask)):
        last_observed_s = records[index].last_observed_s
        if active_mask[index] and last_observed_s > since_s:
            for point in get_track_path(records[index], paths)[-MAX_TRAIL_POINT_COUNT:]:
                if point[0] >= last_observed_s - TRAIL_DURATION_S:
                    points[point_count, 0] = int(point[1])
                    points[point_count, 1] = int(point[2])
                    point_count += 1
            trail_count += 1
            offsets[trail_count] = point_count
    return points[:point_count], offsets[: trail_count + 1]


def build_camera_view(state: SiteState, camera_name: str, now_s: float) -> dict[str, Any]:
    """Return the settings, models and charts of `camera_name` in `state`, for the phase at `now_s` (Unix seconds)."""
    camera = state.cameras[camera_name]
    phase = state.phases.get_phase_at(now_s)
    settings = state.site.get_camera_settings(camera_name).model_dump(
        mode="json", include={"masks", "zones", "lines", "floor_points"}, exclude_unset=True
    )
    return {
        "name": camera_name,
        "label": state.site.get_camera_label(camera_name),
        "size": camera.frame_size,
        "phase": phase,
        "settings": settings,
        "learned": _serialize_view_model(state, camera, phase),
        "charts": camera.recent_measures.get_charts(now_s),
    }


def _serialize_view_model(state: SiteState, camera: CameraState, phase: str) -> dict[str, Any]:
    models = state.pipeline.models
    block_size_px = features.compute_block_size_px(camera.frame_size)
    flows = []
    for cluster in models.get_model(phase, camera.name, features.FLOW_SPACE).clusters:
        blocks = features.decode_flow_blocks(cluster.centroid)
        centres_px = [((column + 0.5) * block_size_px, (row + 0.5) * block_size_px) for column, row in blocks]
        flows.append({"people": cluster.count, "path": centres_px})
    dwells = [
        {
            "people": cluster.count,
            "seconds": features.decode_dwell_duration_s(cluster.centroid),
            "at": features.decode_dwell_position(cluster.centroid, block_size_px),
        }
        for cluster in models.get_model(phase, camera.name, features.DWELL_SPACE).clusters
    ]
    motion_clusters = [
        {"people": cluster.count, **decode_motion_features(cluster.centroid)}
        for cluster in models.get_model(phase, camera.name, CAMERA_MOTION_MODEL).clusters
    ]
    silences = [
        {"alert": silence.alert_id, "kind": silence.kind, "phase": silence.phase, "spot_px": silence.position_px}
        for silence in state.alerts.silences.values()
        if silence.camera == camera.name
    ]
    return {
        "people": models.count_people(phase, camera.name),
        "block_px": block_size_px,
        "flows": flows,
        "waits": dwells,
        "manners": motion_clusters,
        "normal": silences,
    }


def select_models(
    state: SiteState, camera_name: str | None, phase: str | None
) -> tuple[list[tuple[ModelKey, list[Cluster]]], dict[str, float]]:
    """Return copies of the models in `state` for `camera_name` and `phase`, and each camera's block size in pixels.

    A filter of None matches all. The site-wide models match every `camera_name`.
    """
    models = [
        (key, model)
        for key, model in state.pipeline.models.list_models()
        if not key.camera or key.camera in state.cameras
    ]
    phase_names = {name for _, name in state.phases.changes} | {key.phase for key, _ in models}
    _validate_filter("camera", camera_name, set(state.cameras))
    _validate_filter("phase", phase, phase_names)

    selected_models = []
    for key, model in models:
        matches_phase = phase is None or key.phase == phase
        matches_camera = camera_name is None or key.camera in ("", camera_name)
        if matches_phase and matches_camera:
            selected_models.append((key, list(model.clusters)))
    block_sizes_px = {name: features.compute_block_size_px(camera.frame_size) for name, camera in state.cameras.items()}
    return sorted(selected_models), block_sizes_px


def _validate_filter(filter_name: str, value: str | None, valid_values: set[str]) -> None:
    if value is None or value in valid_values:
        return
    hint = f" Did you mean {find_closest_match(value, valid_values)!r}?" if valid_values else ""
    raise CrowdwatchError(f"There is no {filter_name} {value!r}.{hint}")
