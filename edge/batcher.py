"""Converts a camera's observations to numbered batches of compressed trajectories and cluster summaries."""

from itertools import count

import numpy as np
from msgspec.structs import replace

from common.clustering.paper import Paper
from common.geometry.calibration import Calibration
from common.protocol.messages import Batch, ViewMetadata
from common.trajectories import compression
from edge.records.observation import Observation
from edge.summaries.local_clusters import PaperSummariser, Summariser

REFERENCE_WIDTH_PX = 440  # Frame width (pixels) with a 1 px tolerance. Wider frames are tracked no more precisely.


class Batcher:
    def __init__(self, camera: str, paper: Paper | None, *, epoch: int = 0) -> None:
        """Build batches of `camera` in `epoch`. `paper` selects the published method; None is the default one."""
        self._camera = camera
        self._epoch = epoch
        self._sequence_numbers = count(1)
        self._simplifier = compression.TrajectorySimplifier()
        self._summariser = PaperSummariser(paper) if paper else Summariser()

    def build_batch(self, observation: Observation) -> Batch:
        """Return the next batch: `observation` with its points compressed, and any summaries that are due."""
        tolerance_px = _compute_tolerance_px(observation.view)
        points = self._simplifier.update(observation.points, observation.ended_track_ids, tolerance_px=tolerance_px)
        batch = Batch(
            camera=self._camera,
            epoch=self._epoch,
            sequence_number=next(self._sequence_numbers),
            until_s=observation.until_s,
            view=observation.view,
            point_deltas=compression.encode_points(points),
            ended_track_ids=observation.ended_track_ids,
            calibration=observation.calibration,
            regions=observation.regions,
            fault=observation.fault,
            fault_cause=observation.fault_cause,
            count_correction_percent=observation.count_correction_percent,
            foot_offsets=observation.foot_offsets,
            labels=observation.track_labels,
            frame_times_s=observation.frame_times_s,
            is_last=observation.is_last,
            error=observation.error,
        )
        # Cluster the compressed points, so that camera and coordinator compute identical vectors.
        summaries = self._summariser.update(batch)
        return replace(batch, summaries=summaries) if summaries else batch


def warm_up_batcher() -> None:
    """Compile or load every kernel of `Batcher`, with a batch of two tracks that are stationary for 30 s."""
    points = np.array([(track_id, time_s, 0, 0, 0, 0) for track_id in (1, 2) for time_s in (0, 30)], float)
    calibration = Calibration.from_matrix(np.eye(3), "given")
    Batcher("", None).build_batch(
        Observation(
            until_s=30, view=ViewMetadata(None, 1), points=points, ended_track_ids=[1, 2], calibration=calibration
        )
    )


def _compute_tolerance_px(view: ViewMetadata) -> float:
    return max(1.0, view.size[0] / REFERENCE_WIDTH_PX) if view.size else 1.0
