"""About one second of a camera's output, before compression. Videos and trajectory files both produce it."""

from dataclasses import dataclass, field

from common.geometry.arrays import FloatArray
from common.geometry.calibration import Calibration
from common.protocol.messages import CameraFault, FaultCause, Region, ViewMetadata
from common.trajectories.trajectory import EMPTY_POINT_TABLE

BATCH_INTERVAL_S = 1.0  # Seconds. A camera sends a batch at least this often.


@dataclass(frozen=True, kw_only=True)
class Observation:
    """The uncompressed content of a `Batch`, whose fields have the same meaning."""

    until_s: float
    view: ViewMetadata
    points: FloatArray = field(default_factory=lambda: EMPTY_POINT_TABLE)
    ended_track_ids: list[int] = field(default_factory=list)
    calibration: Calibration | None = None
    regions: list[Region] | None = None
    fault: CameraFault | None = None
    fault_cause: FaultCause | None = None
    count_correction_percent: int = 100
    foot_offsets: list[int] = field(default_factory=list)
    track_labels: dict[int, str] = field(default_factory=dict)
    frame_times_s: list[float] = field(default_factory=list)
    is_last: bool = False
    error: str | None = None
