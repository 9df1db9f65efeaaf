"""The coordinator's positions in one camera's stream of batches.

Evaluation and storage each consume the batches in order, exactly once, and normally together. While the disk is full,
evaluation continues alone, and the camera later retransmits the same batches for storage.
"""

from common.protocol.messages import Ack, Batch, BatchEnvelope, StreamPosition


class BatchCursors:
    """Three positions in a stream, which resume from `evaluated_position` and `stored_position`."""

    def __init__(self, evaluated_position: StreamPosition, stored_position: StreamPosition) -> None:
        self.evaluated_position = evaluated_position
        """The last batch that was evaluated."""
        self.written_position = stored_position
        """The last batch that was passed to the store."""
        self.committed_position = stored_position
        """The last batch that the store has committed."""

    def build_ack(self, *, has_capacity: bool) -> Ack:
        """Return the acknowledgement. If storage lags and the store `has_capacity`, it requests a retransmission."""
        retransmit_after = None
        if has_capacity and self.written_position < self.evaluated_position:
            retransmit_after = self.written_position
        return Ack(self.committed_position, self.evaluated_position, retransmit_after)

    def is_next_to_evaluate(self, envelope: BatchEnvelope, batch: Batch) -> bool:
        """Return whether `batch`, decoded from `envelope`, directly follows the last evaluated batch."""
        return envelope.previous_position == self.evaluated_position < batch.position

    def is_next_to_store(self, envelope: BatchEnvelope, batch: Batch) -> bool:
        """Return whether `batch`, decoded from `envelope`, is evaluated and directly follows the last written batch."""
        return envelope.previous_position == self.written_position < batch.position <= self.evaluated_position

    def skip_batch(self, envelope: BatchEnvelope, batch: Batch) -> None:
        """Advance past the invalid `batch` from `envelope`, which the camera would otherwise retransmit forever."""
        if self.is_next_to_evaluate(envelope, batch) and _is_plausible_successor(batch, self.evaluated_position):
            self.evaluated_position = batch.position
        if self.is_next_to_store(envelope, batch):
            self.written_position = batch.position


def _is_plausible_successor(batch: Batch, position: StreamPosition) -> bool:
    """Return whether `batch` can be the camera's next after `position`, in the same epoch or first in the next."""
    epoch, sequence_number = position
    return batch.position <= (epoch + 1, 1) and batch.sequence_number in (1, sequence_number + 1)
