"""Collects a recording's local clusters and people, then assigns each person a merged cluster and a score."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from common.clustering import features
from common.clustering.encodings import SparseVector
from common.clustering.paper import Paper
from common.protocol.messages import Batch
from common.trajectories.trajectory import Trajectory
from coordinator.models.listing import PAPER_MODEL, LocalCluster, MergedCluster, describe_cluster, list_merged_clusters
from coordinator.models.paper import PaperScorer, ScoredClusters
from coordinator.models.typical_paths import extract_motion_features
from coordinator.pipeline import SitePipeline
from coordinator.records.alerts import Alert
from coordinator.reports.analysis.packed_list import CompressedList
from coordinator.reports.analysis.results import ClusterResults, PersonResult


class _UnscoredPerson(NamedTuple):
    person: PersonResult
    motion_features: SparseVector | None


class ClusterCollector:
    """Collects the cluster results of `scorer`. `paper` is the published method's parameters, or None.

    People are scored at the end, so that their scores refer to the final clusters.
    """

    def __init__(self, scorer: SitePipeline | PaperScorer, paper: Paper | None) -> None:
        self._scorer = scorer
        self._paper = paper
        self._block_sizes: dict[str, float] = {}  # by camera, in the units of its input
        self._local_clusters = CompressedList(LocalCluster)
        self._unscored_people = CompressedList(_UnscoredPerson)

    def add_batch(self, batch: Batch, ended_trajectories: Iterable[tuple[str, Trajectory]]) -> None:
        """Add the clusters of `batch`, and the `ended_trajectories` that it completes, each with its track label."""
        block_size_px = self._paper.block_px if self._paper else features.compute_block_size_px(batch.view.size)
        block_size = block_size_px / batch.view.px_per_unit
        self._block_sizes[batch.camera] = block_size
        self._local_clusters.extend(
            LocalCluster(
                camera=batch.camera,
                start_s=round(summary.start_s, 3),
                end_s=round(batch.until_s, 3),
                **describe_cluster(summary.model, cluster, block_size),
            )
            for summary in batch.summaries
            for cluster in summary.clusters
        )
        if not self._paper:
            self._unscored_people.extend(
                _UnscoredPerson(
                    PersonResult(camera=batch.camera, track=label, start_s=trajectory.start_s, end_s=trajectory.end_s),
                    extract_motion_features(trajectory, batch.calibration),
                )
                for label, trajectory in ended_trajectories
            )

    def build_results(self, alerts: Iterable[Alert]) -> tuple[CompressedList[PersonResult], ClusterResults]:
        """Return the scored people, each with the kinds of the `alerts` on their track, and the clusters."""
        merged_clusters: list[MergedCluster] = []
        if isinstance(self._scorer, PaperScorer):
            people = self._score_by_paper_method(self._scorer.clusters_by_camera, merged_clusters)
        else:
            clusters_by_model = sorted((key, model.clusters) for key, model in self._scorer.models.list_models())
            merged_clusters = list_merged_clusters(clusters_by_model, self._block_sizes)
            people = self._score_by_rarity(self._scorer, merged_clusters)
        person_results = CompressedList(PersonResult, _attach_alert_kinds(people, alerts))
        return person_results, ClusterResults(local=self._local_clusters, merged=merged_clusters)

    def _score_by_rarity(self, scorer: SitePipeline, merged_clusters: list[MergedCluster]) -> Iterator[PersonResult]:
        site_clusters_by_phase = defaultdict(list)
        for cluster in merged_clusters:
            if cluster.model == features.SITE_SPACE:
                site_clusters_by_phase[cluster.phase].append(cluster)
        for person, motion_features in self._unscored_people:
            phase = scorer.phases.get_phase_at(person.end_s)
            site_clusters = site_clusters_by_phase[phase]
            if motion_features is None or not site_clusters:
                yield replace(person, phase=phase)
                continue
            site_model = scorer.models.get_model(phase, "", features.SITE_SPACE)
            cluster_index = site_model.find_nearest_cluster(motion_features)[0]
            cluster = site_clusters[cluster_index]
            motion_model = scorer.models.get_motion_model(phase)
            score = motion_model.compute_knn_distance(motion_features)
            yield replace(
                person,
                phase=phase,
                cluster=cluster.id,
                cluster_size=cluster.count,
                score=round(score, 3),
                one_in=round(motion_model.compute_distance_rarity(score).inverse_frequency, 1),
            )

    def _score_by_paper_method(
        self, clusters_by_camera: dict[str, ScoredClusters], merged_clusters: list[MergedCluster]
    ) -> Iterator[PersonResult]:
        """Yield the members of `clusters_by_camera`, and append each camera's clusters to `merged_clusters`."""
        for camera, scored_clusters in clusters_by_camera.items():
            first_index = len(merged_clusters)
            merged_clusters.extend(
                MergedCluster(
                    id=first_index + index + 1,
                    camera=camera,
                    phase=None,
                    score=round(scored_clusters.scores[index], 3),
                    threshold=round(scored_clusters.threshold, 3),
                    anomalous=scored_clusters.is_anomalous(index),
                    **describe_cluster(PAPER_MODEL, cluster, self._block_sizes[camera]),
                )
                for index, cluster in enumerate(scored_clusters.clusters)
            )
            for member in scored_clusters.members:
                cluster = merged_clusters[first_index + member.cluster_index]
                yield PersonResult(
                    camera=camera,
                    track=member.label,
                    start_s=member.start_s,
                    end_s=member.end_s,
                    cluster=cluster.id,
                    cluster_size=cluster.count,
                    score=cluster.score,
                )


def _attach_alert_kinds(people: Iterable[PersonResult], alerts: Iterable[Alert]) -> Iterator[PersonResult]:
    alerts_by_track = defaultdict(list)
    for alert in alerts:
        alerts_by_track[alert.camera, alert.track].append(alert)
    for person in people:
        # An input may reuse a track id for several visits, so the times must overlap too.
        alert_kinds = {
            alert.kind
            for alert in alerts_by_track.get((person.camera, person.track), ())
            if alert.start_s <= person.end_s and (alert.end_s is None or alert.end_s >= person.start_s)
        }
        yield replace(person, alerts=tuple(sorted(alert_kinds)))
