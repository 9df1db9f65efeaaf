"""The order in which batches are evaluated. Clustering depends on it."""

import heapq
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple, Protocol

from common.protocol.messages import Batch, BatchEnvelope


class QueuedBatch(NamedTuple):
    """A `batch`, decoded from the `envelope` that the peer `routing_id` sent."""

    batch: Batch
    envelope: BatchEnvelope
    routing_id: bytes


class BatchOrder(Protocol):
    """A queue of the batches of all cameras. Each camera's batches keep their order of arrival."""

    def push_batch(self, queued: QueuedBatch) -> None:
        """Add `queued`."""

    def pop_batch(self) -> QueuedBatch | None:
        """Remove and return the next batch, or return None if it has not arrived."""


class ArrivalOrder:
    """For live cameras: no camera delays the alerts of another."""

    def __init__(self) -> None:
        self._queue: deque[QueuedBatch] = deque()

    def push_batch(self, queued: QueuedBatch) -> None:
        self._queue.append(queued)

    def pop_batch(self) -> QueuedBatch | None:
        return self._queue.popleft() if self._queue else None


class TimestampOrder:
    """For recordings: waits for each of `camera_names` until its last batch, so results do not depend on timing.

    The queues are bounded by the cameras, which wait for acknowledgements.
    """

    def __init__(self, camera_names: Iterable[str]) -> None:
        self._queues = {name: deque[QueuedBatch]() for name in camera_names}  # of the unfinished cameras
        self._head_keys: list[tuple[float, str]] = []  # a heap with the first key of each non-empty queue

    @property
    def is_finished(self) -> bool:
        """Whether the last batch of every camera has been popped."""
        return not self._queues

    def push_batch(self, queued: QueuedBatch) -> None:
        queue = self._queues[queued.batch.camera]
        if not queue:
            heapq.heappush(self._head_keys, get_timestamp_key(queued.batch))
        queue.append(queued)

    def pop_batch(self) -> QueuedBatch | None:
        if self.is_finished or len(self._head_keys) < len(self._queues):
            return None
        _, camera_name = heapq.heappop(self._head_keys)
        queue = self._queues[camera_name]
        queued = queue.popleft()
        if queued.batch.is_last:
            del self._queues[camera_name]
        elif queue:
            heapq.heappush(self._head_keys, get_timestamp_key(queue[0].batch))
        return queued


def get_timestamp_key(batch: Batch) -> tuple[float, str]:
    """Return the sort key of `batch` in timestamp order. The camera's name breaks ties."""
    return batch.until_s, batch.camera
