"""The messages between a camera and the coordinator, and their wire format: a version byte, then msgpack."""

from functools import cached_property
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from common.clustering.hyperspheres import Cluster
from common.geometry.arrays import FloatArray
from common.geometry.calibration import Calibration
from common.trajectories import compression

PROTOCOL_VERSION = 3
MAX_MESSAGE_BYTES = 64 << 20
MAX_ERROR_MESSAGE_LENGTH = 1000
SNAPSHOT_BATCH_COUNT = 4  # an alert may need the snapshot of any of a camera's latest batches, up to this many
GRID_COLUMNS, GRID_ROWS = 12, 9
FOOT_STEPS_PER_CELL = 20  # so that msgpack needs one byte for nearly every offset
# Without a new frame, before a camera is `frozen`. A live sensor's noise makes every key frame differ.
FROZEN_TIMEOUT_S = 10.0
MAX_BATCH_GAP_S = 3.0  # between two batches of video; a longer gap is an outage, in which every moving track is lost
MIN_TRACKING_FPS = 4.0  # at a lower frame rate, neither people nor points can be followed when they run

CameraFault = Literal["offline", "frozen", "covered", "moved", "unreliable"]
FaultCause = Literal["clutter", "shaking", "upside_down", "no_size", "not_metres", "size_misfit", "damaged"]
NonNegativeInt = Annotated[int, Meta(ge=0, le=1 << 53)]
EncodedDelta = Annotated[int, Meta(ge=-(1 << 53), le=1 << 53)]
Seconds = Annotated[float, Meta(ge=-1e12, le=1e12)]
FootOffset = Annotated[int, Meta(ge=-FOOT_STEPS_PER_CELL * GRID_ROWS, le=FOOT_STEPS_PER_CELL * GRID_ROWS)]
ShortString = Annotated[str, Meta(max_length=200)]
StreamPosition = tuple[NonNegativeInt, NonNegativeInt]  # a batch's epoch and sequence number
INITIAL_POSITION: StreamPosition = (0, 0)  # precedes every batch


class WireRecord(Struct, frozen=True, array_like=True):
    """Serialised as an array of its fields in order, without their names."""


class ViewMetadata(WireRecord, frozen=True):
    """The frame size, frame rate and unit of a camera's coordinates."""

    size: tuple[NonNegativeInt, NonNegativeInt] | None
    """The reference frame's width and height; None for a trajectory file that states none."""
    fps: Annotated[float, Meta(gt=0, le=1e6)]
    px_per_unit: Annotated[float, Meta(gt=0, le=1e6)] = 1  # An integer takes one byte rather than nine.
    """Pixels per input unit: 1, unless the input is in metres."""
    has_frames: bool = False
    """Whether the camera processes video frames, rather than a trajectory file."""


class Region(WireRecord, frozen=True, gc=False):
    """The crowd metrics of one grid cell of the frame. They remain valid when individuals cannot be tracked."""

    cell_index: Annotated[int, Meta(ge=0, lt=GRID_COLUMNS * GRID_ROWS)]
    """In row-major order."""
    occupied_percent: Annotated[int, Meta(ge=0, le=100)]
    person_count_tenths: Annotated[int, Meta(ge=0, le=100_000)]
    moving_percent: Annotated[int, Meta(ge=0, le=100)]
    speed_dmps: Annotated[int, Meta(ge=0, le=1000)]
    """The speed of the moving part, from point tracks, in decimetres per second."""


class ClusterSummary(WireRecord, frozen=True):
    """The clusters of one time window, for one model. It is a delta: merge it exactly once."""

    model: str
    clusters: list[Cluster]
    start_s: Seconds
    """When the window opened. It closed with the batch that carries it."""


class Batch(WireRecord, frozen=True, tag=0, dict=True):
    """One camera's output since its previous batch."""

    camera: str
    epoch: NonNegativeInt
    """Increases whenever the camera restarts. Sequence numbers and track ids are scoped to it."""
    sequence_number: NonNegativeInt
    until_s: Seconds
    """The timestamp up to which the camera has processed its input."""
    view: ViewMetadata
    point_deltas: list[EncodedDelta] = []
    """The new points, as `compression.encode_points` writes them."""
    ended_track_ids: list[NonNegativeInt] = []
    summaries: list[ClusterSummary] = []
    calibration: Calibration | None = None
    """None until the camera has a scale."""
    regions: list[Region] | None = None
    """The occupied regions; None if the camera is not evaluating frames."""
    fault: CameraFault | None = None
    labels: dict[NonNegativeInt, str] = {}
    """The trajectory file's original ids of the tracks that start in this batch."""
    frame_times_s: list[Seconds] = []
    """For a recorded video, the time of every frame since the last batch."""
    is_last: bool = False
    """The input ends here."""
    error: str | None = None
    """The error that ended the input early."""
    fault_cause: FaultCause | None = None
    """The cause of an `unreliable` fault."""
    count_correction_percent: Annotated[int, Meta(ge=100, le=1000)] = 100
    """The person count from the detector and the regions together, relative to the regions'. Only counts use it."""
    foot_offsets: list[FootOffset] = []
    """For each region, how far below its centre the farthest and then the nearest people whom it shows stand.

    Its height is `FOOT_STEPS_PER_CELL`. The list is empty while the people can be tracked individually.
    """

    @property
    def position(self) -> StreamPosition:
        return self.epoch, self.sequence_number

    @cached_property
    def points(self) -> FloatArray:
        return compression.decode_points(self.point_deltas)


class SnapshotReply(WireRecord, frozen=True, tag=1):
    """The response to a `SnapshotRequest`. `jpeg` is None if the camera has no frame."""

    camera: str
    sequence_number: NonNegativeInt
    jpeg: bytes | None


class Ack(WireRecord, frozen=True, tag=2):
    """The coordinator's progress in a camera's stream of batches."""

    stored_position: StreamPosition
    """Batches up to here are committed, and the camera may delete them."""
    evaluated_position: StreamPosition
    """Batches up to here need no retransmission yet. Ahead of `stored_position` only while the store is unwritable."""
    resend_after_position: StreamPosition | None = None
    """Set once the store is writable again: the evaluated batches after it must be resent, to be stored."""


class SnapshotRequest(WireRecord, frozen=True, tag=3):
    """Requests the snapshot of the batch `sequence_number`, if still cached, or of the current frame (0)."""

    sequence_number: NonNegativeInt


class BatchEnvelope(WireRecord, frozen=True, tag=4):
    """A packed batch, as live and recorded cameras send it.

    It is accepted only if `previous_position` is that of the last accepted batch, so none is lost or duplicated.
    """

    previous_position: StreamPosition
    packed_batch: bytes


class CameraTelemetry(WireRecord, frozen=True):
    fps: Annotated[float, Meta(ge=0, le=1e6)] = 0.0
    skipped_frame_count: NonNegativeInt = 0
    delay_s: Seconds = 0.0
    spooled_batch_count: NonNegativeInt = 0
    inference_count: NonNegativeInt | None = None
    """Completed inferences; None for a camera without a detector."""
    detector_error: Annotated[str, Meta(max_length=MAX_ERROR_MESSAGE_LENGTH)] | None = None


class Heartbeat(WireRecord, frozen=True, tag=5):
    """A live camera's heartbeat."""

    camera_name: ShortString
    echo_timestamp_s: float
    """Echoed in the reply, so that the sender can detect a delayed reply."""
    wall_clock_s: Seconds
    """The sender's wall clock. Used only to measure clock skew."""
    needs_assignment: bool = False
    telemetry: CameraTelemetry = CameraTelemetry()


class CameraAssignment(WireRecord, frozen=True):
    settings_json: str
    """A `CameraSettings` as JSON, without its source."""
    source: bytes
    """The URL with its password. No other message contains it."""
    size: tuple[NonNegativeInt, NonNegativeInt] | None
    """The size of the reference frame, if the camera has connected before."""

    def __repr__(self) -> str:
        return "CameraAssignment(...)"


class HeartbeatReply(WireRecord, frozen=True, tag=6):
    echo_timestamp_s: float
    wall_clock_s: Seconds
    """The coordinator's wall clock, which is the only time base for alerts."""
    ack: Ack
    assignment: CameraAssignment | None = None


class NodeHeartbeat(WireRecord, frozen=True, tag=7):
    node_name: ShortString
    boot_id: ShortString
    """Identifies the node's current Ray process; empty while it has none."""
    versions: ShortString
    wall_clock_s: Seconds


class NodeHeartbeatReply(WireRecord, frozen=True, tag=8):
    cluster_id: str
    """Changes when the head restarts, because that makes a new Ray cluster."""
    versions: str


Message = (
    Batch
    | SnapshotReply
    | Ack
    | SnapshotRequest
    | BatchEnvelope
    | Heartbeat
    | HeartbeatReply
    | NodeHeartbeat
    | NodeHeartbeatReply
)
_MESSAGE_DECODER: msgspec.msgpack.Decoder[Message] = msgspec.msgpack.Decoder(Message)
_BATCH_DECODER = msgspec.msgpack.Decoder(Batch)


class InvalidMessageError(ValueError):
    """The bytes are not a valid message of a supported protocol version."""


def pack_message(message: Message) -> bytes:
    """Serialise `message`, prefixed with the protocol version."""
    return bytes([PROTOCOL_VERSION]) + msgspec.msgpack.encode(message)


def unpack_message(data: bytes) -> Message:
    """Deserialise `data` from the link. Both ends run the same release, so only the current version is valid."""
    return _decode_versioned(data, _MESSAGE_DECODER, min_version=PROTOCOL_VERSION)


def unpack_batch(data: bytes) -> Batch:
    """Deserialise the batch in `data`, which an earlier release may have spooled or stored.

    A new version may only add fields at the end of a record, with defaults, so one decoder reads them all.
    """
    return _decode_versioned(data, _BATCH_DECODER, min_version=1)


def _decode_versioned[T](data: bytes, decoder: msgspec.msgpack.Decoder[T], *, min_version: int) -> T:
    if not data or not min_version <= data[0] <= PROTOCOL_VERSION:
        raise InvalidMessageError(f"not a message of version {PROTOCOL_VERSION}")
    try:
        return decoder.decode(data[1:])
    except (ValueError, RecursionError) as error:
        raise InvalidMessageError(str(error)) from error
