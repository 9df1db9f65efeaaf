"""A recorded camera's end of the link. It blocks where a live camera would spool."""

from common.protocol.link import Uplink
from common.protocol.messages import (
    INITIAL_POSITION,
    SNAPSHOT_BATCH_COUNT,
    Ack,
    Batch,
    BatchEnvelope,
    SnapshotReply,
    SnapshotRequest,
    pack_message,
)
from edge.records.frames import Frame


class RecordingSender:
    """Sends the batches of `camera` over the lossless `uplink`, so none needs retransmission."""

    def __init__(self, camera: str, uplink: Uplink) -> None:
        self._camera = camera
        self._uplink = uplink
        self._sent_position = INITIAL_POSITION
        self._pending_count = 0
        self._frames_by_sequence_number: dict[int, Frame | None] = {}

    def submit_batch(self, batch: Batch, frame: Frame | None) -> None:
        """Send `batch`, and retain `frame` for as long as an alert may need its snapshot."""
        self._uplink.send(BatchEnvelope(self._sent_position, pack_message(batch)))
        self._sent_position = batch.position
        self._pending_count += 1
        self._frames_by_sequence_number[batch.sequence_number] = frame

    def wait_for_acks(self, max_pending_count: int) -> None:
        """Answer snapshot requests until at most `max_pending_count` batches are unacknowledged."""
        while self._pending_count > max_pending_count:
            match self._uplink.receive():
                case Ack(evaluated_position=(_, sequence_number)):
                    self._handle_ack(sequence_number)
                case SnapshotRequest(sequence_number):
                    frame = self._frames_by_sequence_number.get(sequence_number)
                    snapshot = frame.to_jpeg() if frame else None
                    self._uplink.send(SnapshotReply(self._camera, sequence_number, snapshot))

    def _handle_ack(self, evaluated_sequence_number: int) -> None:
        """Release the frames that no alert of a batch after `evaluated_sequence_number` can request."""
        _, sent_sequence_number = self._sent_position
        self._pending_count = sent_sequence_number - evaluated_sequence_number
        max_frame_count = self._pending_count + SNAPSHOT_BATCH_COUNT - 1
        while len(self._frames_by_sequence_number) > max_frame_count:
            oldest_sequence_number = next(iter(self._frames_by_sequence_number))
            del self._frames_by_sequence_number[oldest_sequence_number]
