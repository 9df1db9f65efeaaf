"""What the tracker and a neural detector exchange: results in one direction, and a priority in the other."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from common.geometry.arrays import ByteArray, FloatArray
from edge.records.height_map import HeightMap

INFERENCE_TIMEOUT_S = 2.0  # after this, the tracklets have moved too far for a result to apply

# The priorities of a camera's next inference.
URGENT_PRIORITY = 1.0
ELEVATED_PRIORITY = 0.5
ROUTINE_PRIORITY = 0.1
IDLE_PRIORITY = 0.02


class InferenceResult(NamedTuple):
    """The people that a neural detector found in the frame at `time_s` (seconds), which may be an earlier one."""

    time_s: float
    boxes: FloatArray
    luma: ByteArray
    """That frame's luma plane, from which optical flow moves a new person's box to the current frame."""


@dataclass(frozen=True, kw_only=True)
class NeuralDetections:
    """What a neural detector contributes to the current frame."""

    luma: ByteArray
    """The current frame's luma plane."""
    height_map: HeightMap | None
    """None if the detector is unusable in this view. `results` is then empty."""
    results: Sequence[InferenceResult] = ()
    """The results that have arrived since the previous frame, the oldest first."""
    is_frame_submitted: bool = False
    """Whether inference was requested on the current frame, so that a result may refer to it."""
    may_reject: bool = False
    """Whether repeated misses reject a tracklet."""
    requires_confirmation: bool = False
    """Whether a new tracklet waits briefly for a neural detection before it gets a track id."""
