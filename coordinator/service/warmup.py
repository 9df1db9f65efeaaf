"""Compiles or loads every kernel before the first real batch, so that compilation never delays an alert."""

import numpy as np

from common.clustering import features
from common.clustering.hyperspheres import Cluster
from common.config.site import Site
from common.geometry.calibration import Calibration
from common.protocol.messages import Batch, ClusterSummary, Region, ViewMetadata
from common.trajectories import compression
from common.trajectories.track_buffer import TrackBuffer
from coordinator.measures.lines import build_new_segments
from coordinator.measures.regions import count_people_by_region
from coordinator.models.phases import DEFAULT_PHASE, PhaseSchedule
from coordinator.models.view_model import ModelRegistry
from coordinator.pipeline import SitePipeline
from coordinator.service.views import extract_trail_points

DURATION_S = 80
STATIONARY_PERSON_COUNT = 9
VIEW = ViewMetadata((640, 360), 5, has_frames=True)
CALIBRATION = Calibration.from_matrix(np.diag([0.025, 0.025, 1]), "measured")


def warm_up_kernels() -> None:
    """Evaluate a synthetic camera, with a stationary crowd and one person who runs back and forth."""
    pipeline = SitePipeline(Site(), PhaseSchedule(Site()), ModelRegistry())
    tracks = TrackBuffer()
    baseline_cluster = Cluster(1, features.BASELINE_MOTION_VECTOR).scale_weight(1000)
    summaries = [ClusterSummary(features.SITE_SPACE, [baseline_cluster] * 2, 0)]
    for time_s in range(DURATION_S):
        batch = _build_synthetic_batch(time_s, summaries)
        pipeline.process_batch(batch)
        tracks.update(batch.points, batch.ended_track_ids, batch.calibration)
    count_people_by_region(tracks.records, tracks.compute_active_mask(), 0.0, 1, 1)
    extract_trail_points(tracks.records, tracks.paths, tracks.compute_active_mask(), 0.0)

    # The batches do not reach these kernels, which only lines, one-way flows, runners and scores use.
    build_new_segments(tracks.records, tracks.paths)
    tracks[0].compute_speed_mps(CALIBRATION, 2.0, 1.0)
    tracks.compute_speeds_mps(CALIBRATION, 1.0)
    tracks.compute_displacements_px(np.arange(1), 1.0)
    motion_model = pipeline.models.get_motion_model(DEFAULT_PHASE)
    motion_vector = features.compute_motion_vector(tracks[0].path, CALIBRATION)
    motion_model.compute_distance_rarity(motion_model.compute_knn_distance(motion_vector))
    motion_model.compute_feature_residuals(motion_vector)


def _build_synthetic_batch(time_s: int, summaries: list[ClusterSummary]) -> Batch:
    runner_position_px = (40 + 150 * abs(time_s % 6 - 3), 300)
    stationary_positions_px = [(60 * index, 100) for index in range(STATIONARY_PERSON_COUNT)]
    positions_px = [runner_position_px, *stationary_positions_px]
    points = np.array([(track_id, time_s, x, y, 20, 60) for track_id, (x, y) in enumerate(positions_px)], float)
    point_deltas = compression.encode_points(points)
    regions = [Region(0, 9, 9, 9, 9)]
    return Batch("", 1, time_s + 1, time_s, VIEW, point_deltas, [], summaries, CALIBRATION, regions)
