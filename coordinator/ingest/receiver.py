"""The coordinator's end of the batch protocol, for live cameras and recordings. It has no socket and no clock."""

from collections.abc import Callable
from typing import NamedTuple

from common.protocol.messages import Batch, BatchEnvelope, Message
from coordinator.ingest.cursors import BatchCursors
from coordinator.ingest.order import BatchOrder, QueuedBatch
from coordinator.ingest.validation import MessageDecoder


class AcceptedBatch(NamedTuple):
    """A valid `batch`, encoded as `packed_batch`. The caller advances its camera's cursors for each step it takes."""

    batch: Batch
    packed_batch: bytes
    needs_evaluation: bool
    needs_storage: bool


class BatchReceiver:
    """Decodes messages with `decoder`, returns each batch exactly once in `order`, and acknowledges it.

    `find_cursors` returns the cursors of the camera with a name, or None if there is no such camera.
    """

    def __init__(
        self, find_cursors: Callable[[str], BatchCursors | None], order: BatchOrder, decoder: MessageDecoder
    ) -> None:
        self._find_cursors = find_cursors
        self._order = order
        self._decoder = decoder
        self.dropped_counts = decoder.dropped_counts
        self._replies: list[tuple[bytes, Message]] = []
        # All three are keyed by camera name.
        self._routing_ids: dict[str, bytes] = {}
        self._unacknowledged_cursors: dict[str, BatchCursors] = {}
        self._uncommitted_cursors: dict[str, BatchCursors] = {}

    def receive_message(self, routing_id: bytes, payload: bytes, now_s: float) -> Message | None:
        """Decode `payload`, received from `routing_id` at `now_s` (monotonic seconds).

        A batch is queued for `pop_batch`. Any other valid message is returned.
        """
        message = self._decoder.decode_message(routing_id, payload, now_s)
        if not isinstance(message, BatchEnvelope):
            return message
        if batch := self._decoder.decode_batch(message):
            self._order.push_batch(QueuedBatch(batch, message, routing_id))
        return None

    def pop_batch(self) -> AcceptedBatch | None:
        """Return the next batch that needs evaluation or storage, or None if it has not arrived."""
        while queued := self._order.pop_batch():
            if accepted := self._accept_batch(queued):
                return accepted
        return None

    def acknowledge_batches(self, *, is_committed: bool = True, has_capacity: bool = True) -> None:
        """Queue an `Ack` for each camera whose batches were popped or committed since the last call.

        Stored positions advance only if `is_committed`. Retransmission is requested only if the store `has_capacity`.
        """
        if is_committed:
            self._unacknowledged_cursors |= self._uncommitted_cursors
            self._uncommitted_cursors.clear()
        for camera_name, cursors in self._unacknowledged_cursors.items():
            if is_committed:
                cursors.committed_position = cursors.written_position
            elif cursors.committed_position != cursors.written_position:
                self._uncommitted_cursors[camera_name] = cursors
            self.enqueue_camera_message(camera_name, cursors.build_ack(has_capacity=has_capacity))
        self._unacknowledged_cursors.clear()

    def set_routing_id(self, camera_name: str, routing_id: bytes) -> None:
        """Address the messages for `camera_name` to the peer `routing_id`."""
        self._routing_ids[camera_name] = routing_id

    def enqueue_camera_message(self, camera_name: str, message: Message) -> bool:
        """Queue `message` for `camera_name`. Return False, and drop it, if that camera has never connected."""
        routing_id = self._routing_ids.get(camera_name)
        if routing_id is None:
            return False
        self.enqueue_reply(routing_id, message)
        return True

    def enqueue_reply(self, routing_id: bytes, message: Message) -> None:
        """Queue `message` for the peer `routing_id`."""
        self._replies.append((routing_id, message))

    def drain_replies(self) -> list[tuple[bytes, Message]]:
        """Remove and return the queued messages, each after its routing id."""
        replies = self._replies
        self._replies = []
        return replies

    def _accept_batch(self, queued: QueuedBatch) -> AcceptedBatch | None:
        """Return the steps that `queued` needs, or None if it is invalid, a duplicate or out of sequence."""
        batch, envelope, routing_id = queued
        cursors = self._find_cursors(batch.camera)
        if cursors is None:
            self.dropped_counts["unknown_camera"] += 1
            return None
        self._unacknowledged_cursors[batch.camera] = cursors
        needs_evaluation = cursors.is_next_to_evaluate(envelope, batch)
        if not self._decoder.is_valid_batch(batch):
            if needs_evaluation:
                self.dropped_counts["malformed"] += 1
            cursors.skip_batch(envelope, batch)
            return None
        if needs_evaluation:
            self.set_routing_id(batch.camera, routing_id)
            needs_storage = cursors.written_position == cursors.evaluated_position
            return AcceptedBatch(batch, envelope.packed_batch, needs_evaluation=True, needs_storage=needs_storage)
        if cursors.is_next_to_store(envelope, batch):
            return AcceptedBatch(batch, envelope.packed_batch, needs_evaluation=False, needs_storage=True)
        return None
