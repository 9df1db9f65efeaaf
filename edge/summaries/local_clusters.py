"""Local clustering: a camera sends clusters of its feature vectors, never the vectors themselves."""

from collections import Counter

from common.clustering.encodings import SparseVector
from common.clustering.features import CLUSTER_RADIUS_BY_SPACE, DWELL_SPACE, FLOW_SPACE, SITE_SPACE, compute_flow_vector
from common.clustering.hyperspheres import Cluster, ClusterModel
from common.clustering.paper import Paper
from common.protocol.messages import Batch, ClusterSummary
from common.trajectories.trajectory import TrajectoryAssembler
from edge.summaries.vectors import BlockTransition, FeatureExtractor

WINDOW_DURATION_S = 60.0  # Seconds by which training lags. A longer window would give less summary data.


class ClusterWindow:
    """The clusters that one model has accumulated since its last summary."""

    def __init__(self, model_name: str, *, radius: float) -> None:
        """Cluster vectors for the model `model_name`, in hyperspheres of `radius` (units of its vector space)."""
        self._model_name = model_name
        self._radius = radius
        self._clusters = ClusterModel()
        self._start_s = 0.0

    def add_vector(self, vector: SparseVector, time_s: float) -> None:
        """Add `vector`, observed at `time_s` (seconds). The first vector starts the window."""
        if not self._clusters:
            self._start_s = time_s
        self._clusters.add_vector(vector, radius=self._radius)

    def drain_due_summaries(self, batch: Batch) -> list[ClusterSummary]:
        """Return the summary and reset the window if `batch` ends it; otherwise return no summary."""
        if not self._clusters or not _has_window_ended(self._start_s, batch):
            return []
        summary = ClusterSummary(self._model_name, self._clusters.clusters, self._start_s)
        self._clusters = ClusterModel()
        return [summary]


class FlowWindow:
    """Counts block transitions. That equals clustering: distinct flow vectors never share a cluster radius."""

    def __init__(self) -> None:
        self._counts = Counter[BlockTransition]()
        self._start_s = 0.0

    def add_transitions(self, transitions: list[BlockTransition], time_s: float) -> None:
        """Count `transitions`, observed at `time_s` (seconds). The first one starts the window."""
        if not self._counts:
            self._start_s = time_s
        self._counts.update(transitions)

    def drain_due_summaries(self, batch: Batch) -> list[ClusterSummary]:
        """Return the summary and reset the window if `batch` ends it; otherwise return no summary."""
        if not self._counts or not _has_window_ended(self._start_s, batch):
            return []
        clusters = []
        for transition, transition_count in self._counts.items():
            # The values are whole numbers. As integers, they take one byte in msgpack rather than nine.
            vector: SparseVector = {key: round(order) for key, order in compute_flow_vector(*transition).items()}
            clusters.append(Cluster(1, vector).scale_weight(transition_count))
        self._counts = Counter()
        return [ClusterSummary(FLOW_SPACE, clusters, self._start_s)]


def _has_window_ended(start_s: float, batch: Batch) -> bool:
    return batch.is_last or batch.until_s - start_s >= WINDOW_DURATION_S


class PaperSummariser:
    """Step 5 of the published method, on the trajectories that end in each window."""

    def __init__(self, paper: Paper) -> None:
        """`paper` gives the encoding and the cluster radius."""
        self._paper = paper
        self._assembler = TrajectoryAssembler()
        self._window = ClusterWindow("paper", radius=paper.w)

    def update(self, batch: Batch) -> list[ClusterSummary]:
        """Cluster the trajectories that end in `batch`, and return the summaries to send with it."""
        for trajectory in self._assembler.update(batch.points, batch.ended_track_ids):
            self._window.add_vector(self._paper.encode_trajectory(trajectory, fps=batch.view.fps), batch.until_s)
        return self._window.drain_due_summaries(batch)


class Summariser:
    """Local clustering in the default method's vector spaces."""

    def __init__(self) -> None:
        self._feature_extractor = FeatureExtractor()
        self._windows = {
            space: ClusterWindow(space, radius=CLUSTER_RADIUS_BY_SPACE[space]) for space in (DWELL_SPACE, SITE_SPACE)
        }
        self._flow_window = FlowWindow()

    def update(self, batch: Batch) -> list[ClusterSummary]:
        """Cluster the feature vectors of `batch`, and return the summaries to send with it."""
        for space, vector in self._feature_extractor.extract_vectors(batch):
            self._windows[space].add_vector(vector, batch.until_s)
        self._flow_window.add_transitions(self._feature_extractor.block_transitions, batch.until_s)
        return (
            self._windows[DWELL_SPACE].drain_due_summaries(batch)
            + self._flow_window.drain_due_summaries(batch)
            + self._windows[SITE_SPACE].drain_due_summaries(batch)
        )
