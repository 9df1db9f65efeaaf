"""Validation of incoming messages. An invalid message is dropped and counted before it can reach a model."""

from collections import Counter
from collections.abc import Callable
from typing import override

import numpy as np

from common.clustering.features import CLUSTER_RADIUS_BY_SPACE, DWELL_DURATION_KEY, FLOW_SPACE
from common.protocol.messages import (
    Batch,
    BatchEnvelope,
    ClusterSummary,
    InvalidMessageError,
    Message,
    unpack_batch,
    unpack_message,
)
from common.trajectories.trajectory import TIME_COLUMN, X_COLUMN

MAX_MESSAGE_BYTES = 1 << 20  # a snapshot is about 50 kB, and a batch about 1 kB
# Each sender's token bucket, in messages. A camera sends 2 a second, or more while it drains its spool.
TOKEN_REFILL_PER_S = 100.0
TOKEN_BUCKET_CAPACITY = 300.0
MAX_SENDER_COUNT = 10_000  # token buckets; the least recently used is evicted

# Bounds that the batches of a working camera never exceed.
MAX_POINT_COUNT = 50_000  # per batch
MAX_CLUSTER_COUNT = 5000  # per summary
MAX_CLUSTER_WEIGHT = 1e6
MAX_FEATURE_VALUE = 1000
MAX_COORDINATE_PX = 1e6
MIN_POINT_AGE_S = -1
MAX_POINT_AGE_S = 600.0
MAX_TIMESTAMP_S = 4e9  # the year 2096


class MessageDecoder:
    """Decodes the messages of a job's own actors, without limits: a dropped batch would change its results.

    A malformed message raises `InvalidMessageError`. `dropped_counts` counts dropped messages by reason.
    """

    def __init__(self) -> None:
        self.dropped_counts: Counter[str] = Counter(malformed=0, oversized=0, too_frequent=0, unknown_camera=0)

    def decode_message(self, routing_id: bytes, payload: bytes, now_s: float) -> Message | None:
        """Decode `payload`, received from `routing_id` at `now_s` (monotonic seconds). Return None if it is dropped."""
        return unpack_message(payload)

    def decode_batch(self, envelope: BatchEnvelope) -> Batch | None:
        """Return the batch in `envelope`, or None if it is dropped."""
        return unpack_batch(envelope.packed_batch)

    def is_valid_batch(self, batch: Batch) -> bool:
        """Return whether the well-formed `batch` may be evaluated and stored."""
        return True


class MessageValidator(MessageDecoder):
    """Decodes the messages of live peers, and drops the malformed, oversized, too frequent and implausible ones."""

    def __init__(self) -> None:
        super().__init__()
        # By routing id, least recently used first: the token count, and the time of its last update.
        self._token_buckets: dict[bytes, tuple[float, float]] = {}

    @override
    def decode_message(self, routing_id: bytes, payload: bytes, now_s: float) -> Message | None:
        token_count, updated_s = self._token_buckets.pop(routing_id, (TOKEN_BUCKET_CAPACITY, now_s))
        token_count = min(token_count + TOKEN_REFILL_PER_S * (now_s - updated_s), TOKEN_BUCKET_CAPACITY)
        self._token_buckets[routing_id] = max(token_count - 1, 0), now_s
        if len(self._token_buckets) > MAX_SENDER_COUNT:
            oldest_routing_id = next(iter(self._token_buckets))
            del self._token_buckets[oldest_routing_id]

        if token_count < 1:
            self.dropped_counts["too_frequent"] += 1
            return None
        if len(payload) > MAX_MESSAGE_BYTES:
            self.dropped_counts["oversized"] += 1
            return None
        return self._try_decode(unpack_message, payload)

    @override
    def decode_batch(self, envelope: BatchEnvelope) -> Batch | None:
        return self._try_decode(unpack_batch, envelope.packed_batch)

    @override
    def is_valid_batch(self, batch: Batch) -> bool:
        return _has_plausible_values(batch)

    def _try_decode[T](self, decode: Callable[[bytes], T], payload: bytes) -> T | None:
        try:
            return decode(payload)
        except InvalidMessageError:
            self.dropped_counts["malformed"] += 1
            return None


def _has_plausible_values(batch: Batch) -> bool:
    """Return whether the values of a well-formed `batch` are ones that a camera could have produced."""
    try:
        points = batch.points
    except ValueError:
        return False
    if len(points) > MAX_POINT_COUNT:
        return False
    if not 0 <= batch.until_s < MAX_TIMESTAMP_S:
        return False
    if not all(0 < side_px < MAX_COORDINATE_PX for side_px in batch.view.size or ()):
        return False
    if len(points):
        ages_s = batch.until_s - points[:, TIME_COLUMN]
        if ages_s.min() < MIN_POINT_AGE_S or ages_s.max() > MAX_POINT_AGE_S:
            return False
        if np.abs(points[:, X_COLUMN:]).max() > MAX_COORDINATE_PX:
            return False
    return all(map(_is_valid_summary, batch.summaries))


def _is_valid_summary(summary: ClusterSummary) -> bool:
    if summary.model not in CLUSTER_RADIUS_BY_SPACE or len(summary.clusters) > MAX_CLUSTER_COUNT:
        return False
    for cluster in summary.clusters:
        if not 1 <= cluster.count <= MAX_CLUSTER_WEIGHT:
            return False
        if not all(0 <= value <= MAX_FEATURE_VALUE * cluster.count for value in cluster.linear_sum.values()):
            return False
        if cluster.linear_sum.get(DWELL_DURATION_KEY, 0) > cluster.count:
            return False
        # A flow is one step between two blocks, which are encoded as 1 and 2.
        if summary.model == FLOW_SPACE and sorted(cluster.centroid.values()) != [1, 2]:
            return False
    return True
