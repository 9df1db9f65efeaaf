"""The published method at the coordinator: merge each view's summaries, and score its clusters when the input ends."""

from typing import NamedTuple

import numpy as np

from common.clustering.encodings import SparseVector
from common.clustering.hyperspheres import Cluster, ClusterModel
from common.clustering.paper import Paper
from common.protocol.messages import Batch
from common.trajectories.trajectory import Trajectory, TrajectoryAssembler
from coordinator.records.alerts import Alert, downsample_path

RELATIVE_TOLERANCE = 1e-9  # of the threshold, so that rounding errors in equal scores cannot exceed it
POSITION_SAMPLE_COUNT = 101  # evenly spaced in time; their median is the alert's position


class ClusterMember(NamedTuple):
    label: str
    start_s: float
    end_s: float
    cluster_index: int
    """An index into `ScoredClusters.clusters`."""


class ScoredClusters(NamedTuple):
    """One camera's merged clusters with their scores, and its members in the order in which their tracks ended."""

    clusters: list[Cluster]
    scores: list[float]
    threshold: float
    members: list[ClusterMember]

    def is_anomalous(self, cluster_index: int) -> bool:
        """Return whether the score at `cluster_index` exceeds the threshold."""
        return self.scores[cluster_index] > self.threshold * (1 + RELATIVE_TOLERANCE)


class PaperScorer:
    """Scores each camera separately with the parameters in `paper`, because blocks are specific to a view."""

    def __init__(self, paper: Paper) -> None:
        self._paper = paper
        self._camera_models: dict[str, _CameraModel] = {}
        self.clusters_by_camera: dict[str, ScoredClusters] = {}
        """For each camera whose input has ended."""

    def process_batch(self, batch: Batch) -> list[Alert]:
        """Merge the summaries of `batch`. If it is its camera's last, return that camera's alerts."""
        if batch.camera not in self._camera_models:
            self._camera_models[batch.camera] = _CameraModel(self._paper)
        self._camera_models[batch.camera].add_batch(batch)
        if not batch.is_last:
            return []
        model = self._camera_models.pop(batch.camera)
        scored_clusters = model.score_clusters()
        self.clusters_by_camera[batch.camera] = scored_clusters
        return model.build_alerts(batch, scored_clusters)


class _CameraModel:
    def __init__(self, paper: Paper) -> None:
        self._paper = paper
        self._merged_model = ClusterModel()
        self._assembler = TrajectoryAssembler()
        self._encoded_trajectories: list[tuple[Trajectory, SparseVector]] = []
        self._labels: dict[int, str] = {}

    def add_batch(self, batch: Batch) -> None:
        self._labels |= batch.labels
        for trajectory in self._assembler.update(batch.points, batch.ended_track_ids):
            self._encoded_trajectories.append(
                (trajectory, self._paper.encode_trajectory(trajectory, fps=batch.view.fps))
            )
        for summary in batch.summaries:
            for cluster in summary.clusters:
                self._merged_model.merge_cluster(cluster, merge_distance=self._paper.merge_distance)

    def score_clusters(self) -> ScoredClusters:
        """Step 6. A summary does not name its members, so each person belongs to the nearest merged centre."""
        if not self._merged_model:
            return ScoredClusters([], [], 0.0, [])
        scores = self._merged_model.compute_knn_distances(k=self._paper.k)
        threshold = float(scores.mean() + self._paper.psi * scores.std())
        members = [
            ClusterMember(
                self._get_label(path), path.start_s, path.end_s, self._merged_model.find_nearest_cluster(vector)[0]
            )
            for path, vector in self._encoded_trajectories
        ]
        return ScoredClusters(self._merged_model.clusters, scores.tolist(), threshold, members)

    def build_alerts(self, batch: Batch, scored_clusters: ScoredClusters) -> list[Alert]:
        anomalies = [
            (trajectory, scored_clusters.scores[member.cluster_index])
            for (trajectory, _), member in zip(self._encoded_trajectories, scored_clusters.members, strict=False)
            if scored_clusters.is_anomalous(member.cluster_index)
        ]
        anomalies.sort(key=lambda anomaly: (anomaly[0].start_s, anomaly[0].track_id))
        return [
            self._build_alert(batch, alert_number, trajectory, score, scored_clusters.threshold)
            for alert_number, (trajectory, score) in enumerate(anomalies, start=1)
        ]

    def _get_label(self, path: Trajectory) -> str:
        return self._labels.get(path.track_id, str(path.track_id))

    def _build_alert(self, batch: Batch, alert_number: int, path: Trajectory, score: float, threshold: float) -> Alert:
        sample_times_s = np.linspace(path.start_s, path.end_s, POSITION_SAMPLE_COUNT)
        samples_px = Trajectory(path.interpolate_points(sample_times_s)).foot_points_px
        ((x, y),) = downsample_path(np.median(samples_px, axis=0, keepdims=True), batch.view)
        label = self._get_label(path)
        return Alert(
            id=f"{batch.camera}-{alert_number}",
            camera=batch.camera,
            kind="anomalous",
            start_s=path.start_s,
            raised_s=round(max(batch.until_s, path.end_s), 3),
            end_s=path.end_s,
            x=x,
            y=y,
            score=round(float(score), 3),
            reason=f"Person {label}, in view for {path.end_s - path.start_s:.0f} s, took a path whose cluster lies "
            f"{round(score, 3):.1f} from its nearest neighbours; the threshold here is {threshold:.1f}.",
            track=label,
            path=downsample_path(path.foot_points_px, batch.view),
        )
