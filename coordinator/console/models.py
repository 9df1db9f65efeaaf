"""The routes that expose the learned models."""

from fastapi import APIRouter
from fastapi.responses import Response

from common.trajectories.trajectory import TrajectoryAssembler
from coordinator.console.dependencies import RuntimeDependency, build_json_response
from coordinator.console.evidence import AlertDependency
from coordinator.console.records import DatabaseDependency
from coordinator.console.schema import build_response_schemas
from coordinator.models.listing import MergedCluster, list_merged_clusters
from coordinator.models.typical_paths import Polyline, TypicalPathIndex, extract_motion_features
from coordinator.records.alerts import downsample_path
from coordinator.storage import history
from coordinator.storage.cameras import load_batches_between

TYPICAL_PATH_WINDOW_S = 300.0  # seconds before an alert in which typical paths are searched
MAX_CANDIDATE_PATH_COUNT = 200  # only the latest are used, because each has to be scored

router = APIRouter(prefix="/api")


@router.get("/models", responses=build_response_schemas(list[MergedCluster]), name="models")
def list_models(runtime: RuntimeDependency, camera: str | None = None, phase: str | None = None) -> Response:
    """Every merged cluster. With `camera`, that camera's own and those that all cameras share. Places are pixels."""
    with runtime.lock_service() as service:
        selected_models, frame_sides = service.get_models(camera, phase)
    return build_json_response(list_merged_clusters(selected_models, frame_sides))


@router.get("/alerts/{alert}/usual-paths", responses=build_response_schemas(list[Polyline]), name="usual_paths")
def find_typical_paths(
    runtime: RuntimeDependency, database: DatabaseDependency, live_alert: AlertDependency
) -> Response:
    """The three usual paths that are most like an alert's, of those that ended in the five minutes before it."""
    since_s = live_alert.raised_s - TYPICAL_PATH_WINDOW_S
    history_filter = history.HistoryFilter(since_s=since_s, until_s=live_alert.raised_s, cameras=(live_alert.camera,))
    alerted_tracks = {alert.track for alert in history.query_alerts(database, history_filter)}
    alerted_tracks.add(live_alert.track)
    batches = load_batches_between(database, live_alert.camera, since_s, live_alert.raised_s)
    assembler = TrajectoryAssembler()
    labels: dict[int, str] = {}
    ended_trajectories = []
    for batch in batches:
        if batch.epoch == batches[-1].epoch:  # Track ids are unique only within an epoch.
            labels |= batch.labels
            for trajectory in assembler.update(batch.points, batch.ended_track_ids):
                ended_trajectories.append((batch, trajectory))
    candidates = []
    for batch, trajectory in ended_trajectories[-MAX_CANDIDATE_PATH_COUNT:]:
        if labels.get(trajectory.track_id, str(trajectory.track_id)) in alerted_tracks:
            continue
        path = downsample_path(trajectory.foot_points_px, batch.view)
        motion_features = extract_motion_features(trajectory, batch.calibration)
        if motion_features:
            candidates.append((path, motion_features))
    with runtime.lock_service() as service:
        scored_paths = [(path, service.compute_rarity(live_alert.phase, features)) for path, features in candidates]
    return build_json_response(TypicalPathIndex(scored_paths).find_nearest_paths(live_alert.path))
