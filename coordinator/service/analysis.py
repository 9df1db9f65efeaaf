"""Analysis of recordings: evaluates the batches of all cameras in a deterministic order, and writes the results."""

import random
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from common.clustering.paper import Paper
from common.config.camera import Thresholds
from common.config.site import Site
from common.protocol.messages import SNAPSHOT_BATCH_COUNT, Batch, ViewMetadata
from common.trajectories.trajectory import TIME_COLUMN, Trajectory, TrajectoryAssembler
from coordinator.measures.meter import StandaloneMeasureCalculator
from coordinator.models.paper import PaperScorer
from coordinator.models.phases import PhaseSchedule
from coordinator.models.typical_paths import TypicalPathIndex
from coordinator.models.view_model import ModelRegistry
from coordinator.pipeline import SitePipeline
from coordinator.records.alerts import Alert, downsample_path
from coordinator.records.measure import Measure
from coordinator.reports.analysis.caveats import CaveatCollector
from coordinator.reports.analysis.cluster_files import write_clusters_json, write_people_csv
from coordinator.reports.analysis.measures_file import MeasuresFile
from coordinator.reports.analysis.page import write_analysis_report
from coordinator.reports.analysis.results import CameraResult, PersonResult, Results
from coordinator.reports.analysis.track_file import TrackFileWriter
from coordinator.reports.charts import CameraCharts
from coordinator.service.analysis_clusters import ClusterCollector

MAX_SNAPSHOT_COUNT = 500  # about 30 MB in the report
MAX_SAMPLED_PATH_COUNT = 1000  # per camera; more would cover the frame in the report
MAX_CHART_POINT_COUNT = 300  # per measurement site; about the width of a chart in pixels
MIN_CHART_POINT_COUNT = 10
MAX_TOTAL_CHART_POINT_COUNT = 100_000  # over all measurement sites; about 3 MB


class ReceivedBatch(NamedTuple):
    """A batch, with access to its snapshot."""

    batch: Batch
    fetch_snapshot: Callable[[], bytes | None]
    """Returns a JPEG of the camera's frame at this batch. Valid for the last `SNAPSHOT_BATCH_COUNT` batches."""


class RecordingAnalysis:
    """Analyses the cameras `camera_names` under the configuration `site`, and writes to `output_directory`.

    `paper` selects the published method and its parameters; None selects the default method.
    """

    def __init__(self, camera_names: list[str], site: Site, paper: Paper | None, output_directory: Path) -> None:
        self._method_name = str(paper or "the default method")
        self._site = site
        self._output_directory = output_directory
        self._scorer = PaperScorer(paper) if paper else SitePipeline(site, PhaseSchedule(site), ModelRegistry())
        self._camera_collectors = {
            name: _CameraResultCollector(name, site.get_camera_settings(name).floors, output_directory / "tracks")
            for name in camera_names
        }
        self._cluster_collector = ClusterCollector(self._scorer, paper)
        self._measure_calculators = {name: StandaloneMeasureCalculator(name) for name in camera_names}
        self._measures_file = MeasuresFile(output_directory / "measures.csv")
        chart_point_count = _compute_chart_point_count(site, camera_names)
        self._charts = {name: CameraCharts(max_point_count=chart_point_count) for name in camera_names}
        # Both are keyed by alert id.
        self._alerts: dict[str, Alert] = {}
        self._snapshots: dict[str, bytes] = {}

    def get_progress(self) -> dict[str, tuple[int, bool]]:
        """Return, by camera name, the number of frames processed and whether the camera has finished."""
        return {
            name: (collector.result.frames, collector.is_finished)
            for name, collector in self._camera_collectors.items()
        }

    def process_batches(
        self, batches: Iterable[ReceivedBatch], after_batch: Callable[[], None] = lambda: None
    ) -> Results:
        """Evaluate `batches`, which are in timestamp order, calling `after_batch` after each. Write the results."""
        for received in batches:
            batch = received.batch
            completed_trajectories = self._camera_collectors[batch.camera].add_batch(received)
            self._cluster_collector.add_batch(batch, completed_trajectories)
            for alert in self._scorer.process_batch(batch):
                self._record_alert(alert, batch)
            measures = self._compute_measures(batch)
            self._measures_file.add_measures(measures)
            self._charts[batch.camera].add_measures(measures)
            after_batch()
        self._measures_file.flush()

        camera_results = [self._finalize_camera_result(name) for name in self._camera_collectors]
        alerts = list(self._alerts.values())
        people, clusters = self._cluster_collector.build_results(alerts)
        results = Results(
            method=self._method_name,
            cameras=camera_results,
            alerts=alerts,
            pictures=self._snapshots,
            people=people,
            clusters=clusters,
            measures=self._measures_file,
            usual_paths=self._find_typical_paths(people),
        )
        (self._output_directory / "alerts.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(results.alerts))
        write_people_csv(people, self._output_directory / "people.csv")
        write_clusters_json(clusters, self._method_name, self._output_directory / "clusters.json")
        write_analysis_report(results, self._output_directory / "report.html")
        return results

    def _finalize_camera_result(self, camera_name: str) -> CameraResult:
        result = self._camera_collectors[camera_name].result
        settings = self._site.get_camera_settings(camera_name)
        result.label = settings.label
        result.zones = {name: zone.polygon for name, zone in settings.zones.items()}
        result.lines = {name: line.ends for name, line in settings.lines.items()}
        result.charts = list(self._charts[camera_name].by_measurement_site.values())
        if self._site.cameras and camera_name not in self._site.cameras:
            result.notes.append("The site file has no camera of this name, so only its defaults were used.")
        return result

    def _compute_measures(self, batch: Batch) -> list[Measure]:
        if isinstance(self._scorer, SitePipeline):
            # The default method has already computed them, for its rules.
            return self._scorer.get_camera_stages(batch.camera).measures
        return self._measure_calculators[batch.camera].update(batch, self._site.get_camera_settings(batch.camera))

    def _find_typical_paths(self, people: Iterable[PersonResult]) -> dict[str, list[list[tuple[float, float]]]]:
        """Return, by alert id, the nearest typical paths among the sampled paths of `people` without alerts."""
        sampled_paths = {
            (camera_name, label): path
            for camera_name, collector in self._camera_collectors.items()
            for label, path in collector.iter_sampled_paths()
        }
        scored_paths_by_camera = defaultdict(list)
        for person in people:
            path = sampled_paths.pop((person.camera, person.track), None)
            if path and not person.alerts and person.score is not None:
                scored_paths_by_camera[person.camera].append((path, person.score))
        alerted_camera_names = {alert.camera for alert in self._alerts.values()}
        path_indexes = {name: TypicalPathIndex(scored_paths_by_camera[name]) for name in alerted_camera_names}
        return {alert.id: path_indexes[alert.camera].find_nearest_paths(alert.path) for alert in self._alerts.values()}

    def _record_alert(self, alert: Alert, batch: Batch) -> None:
        if not isinstance(self._scorer, SitePipeline):
            # No snapshot: the published method alerts long after the person has left, so it would show somebody else.
            settings = self._site.get_camera_settings(alert.camera)
            alert = replace(alert, label=settings.label, group=settings.group)
        elif alert.id not in self._alerts and len(self._snapshots) < MAX_SNAPSHOT_COUNT:
            sequence_number = self._scorer.alerts.get_snapshot_sequence(alert, batch)
            if jpeg := self._camera_collectors[alert.camera].fetch_snapshot(sequence_number):
                self._snapshots[alert.id] = jpeg
        self._alerts[alert.id] = alert


def _compute_chart_point_count(site: Site, camera_names: list[str]) -> int:
    """Return the points per chart, by dividing `MAX_TOTAL_CHART_POINT_COUNT` among all views, zones and lines."""
    chart_count = 0
    for camera_name in camera_names:
        settings = site.get_camera_settings(camera_name)
        chart_count += 1 + len(settings.zones) + len(settings.lines)
    point_count = MAX_TOTAL_CHART_POINT_COUNT // max(chart_count, 1)
    return max(MIN_CHART_POINT_COUNT, min(MAX_CHART_POINT_COUNT, point_count))


class _CameraResultCollector:
    """Accumulates the `CameraResult` of `camera_name` in bounded memory, and writes its file in `tracks_directory`."""

    def __init__(self, camera_name: str, thresholds: Thresholds, tracks_directory: Path) -> None:
        self.result = CameraResult(name=camera_name)
        self.is_finished = False
        self._thresholds = thresholds
        self._tracks_directory = tracks_directory
        self._caveat_collector = CaveatCollector()
        self._track_writer: TrackFileWriter | None = None
        self._assembler = TrajectoryAssembler()
        self._labels_by_track_id: dict[int, str] = {}  # of the tracks that have not ended
        self._sampled_labels: list[str] = []  # parallel to `result.paths`
        self._rng = random.Random(0)
        self._start_s: float | None = None
        self._recent_batches: deque[ReceivedBatch] = deque(maxlen=SNAPSHOT_BATCH_COUNT)

    def fetch_snapshot(self, sequence_number: int) -> bytes | None:
        """Return the JPEG of the batch `sequence_number`, or None if that batch is no longer recent."""
        for received in self._recent_batches:
            if received.batch.sequence_number == sequence_number:
                return received.fetch_snapshot()
        return None

    def iter_sampled_paths(self) -> Iterable[tuple[str, list[tuple[float, float]]]]:
        """Return the sampled paths, each after the person's label."""
        return zip(self._sampled_labels, self.result.paths, strict=True)

    def add_batch(self, received: ReceivedBatch) -> list[tuple[str, Trajectory]]:
        """Record the batch `received`. Return the trajectories that it completes, each after the person's label."""
        batch = received.batch
        self._recent_batches.append(received)
        if batch.frame_times_s and not self._track_writer:
            self._tracks_directory.mkdir(exist_ok=True)
            self._track_writer = TrackFileWriter(self._tracks_directory / f"{self.result.name}.txt")
            self.result.picture = received.fetch_snapshot()
        if self._track_writer:
            self._track_writer.add_batch(batch)

        self._labels_by_track_id |= batch.labels
        completed_trajectories = []
        for trajectory in self._assembler.update(batch.points, batch.ended_track_ids):
            label = self._labels_by_track_id.pop(trajectory.track_id, str(trajectory.track_id))
            completed_trajectories.append((label, trajectory))
            self.result.people += 1
            self._sample_path(label, trajectory, batch.view)
        self._update_result(batch)
        return completed_trajectories

    def _sample_path(self, label: str, trajectory: Trajectory, view: ViewMetadata) -> None:
        """Apply reservoir sampling, so that every path is equally likely to be drawn, however long the recording."""
        if self.result.people <= MAX_SAMPLED_PATH_COUNT:
            self.result.paths.append(downsample_path(trajectory.foot_points_px, view))
            self._sampled_labels.append(label)
            return
        index = self._rng.randrange(self.result.people)
        if index < MAX_SAMPLED_PATH_COUNT:
            self.result.paths[index] = downsample_path(trajectory.foot_points_px, view)
            self._sampled_labels[index] = label

    def _update_result(self, batch: Batch) -> None:
        if self._start_s is None:
            # A video starts at 0, and a trajectory file at its first point.
            if self._track_writer:
                self._start_s = 0.0
            else:
                self._start_s = float(batch.points[:, TIME_COLUMN].min(initial=batch.until_s))
        result = self.result
        result.size = batch.view.size
        result.in_metres = batch.view.px_per_unit != 1
        result.duration_s = batch.until_s - self._start_s
        result.frames += len(batch.frame_times_s)
        result.error = batch.error
        self.is_finished = batch.is_last
        self._caveat_collector.add_batch(batch)
        if batch.is_last and (result.frames or result.people):
            result.notes = self._caveat_collector.format_notes(result.duration_s, self._thresholds)
