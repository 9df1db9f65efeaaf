"""Selects the batches that a live camera sends and retransmits, until the coordinator has each exactly once."""

from bisect import bisect_right
from itertools import islice

from common.protocol.messages import Ack, BatchEnvelope, StreamPosition
from edge.uplink.spool import Spool

MAX_IN_FLIGHT_COUNT = 50  # Batches sent beyond the last acknowledged one.
RETRANSMIT_TIMEOUT_S = 3.0  # Seconds without progress, after which the batches in flight count as lost.


class SendWindow:
    """Two sliding windows over `spool`: batches to evaluate, and evaluated batches that remain to be stored."""

    def __init__(self, spool: Spool) -> None:
        self.spool = spool
        self._evaluation_window = _SlidingWindow(spool)
        self._storage_window = _SlidingWindow(spool)

    @property
    def evaluated_position(self) -> StreamPosition | None:
        """The last batch that the coordinator has evaluated, or None before its first acknowledgement."""
        return self._evaluation_window.acknowledged_position

    def handle_ack(self, ack: Ack, time_s: float) -> None:
        """Release stored batches and advance both windows by `ack`, received at `time_s` (monotonic seconds)."""
        self.spool.release_batches(ack.stored_position)
        self._evaluation_window.advance_position(ack.evaluated_position, time_s)
        self._storage_window.advance_position(ack.resend_after_position, time_s)

    def collect_due_envelopes(self, time_s: float) -> list[BatchEnvelope]:
        """Return the envelopes to send at `time_s` (monotonic seconds).

        New batches come first, so that recovery from a full disk delays no alert.
        """
        return self._evaluation_window.collect_due_envelopes(time_s) + self._storage_window.collect_due_envelopes(
            time_s
        )


class _SlidingWindow:
    """Sends the batches that follow the last acknowledged one."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self.acknowledged_position: StreamPosition | None = None
        self._in_flight_positions: list[StreamPosition] = []
        self._last_progress_s = 0.0

    def advance_position(self, position: StreamPosition | None, time_s: float) -> None:
        """Record that the coordinator acknowledged `position` at `time_s` (seconds)."""
        if position == self.acknowledged_position:
            return
        if position and position in self._in_flight_positions:
            self._in_flight_positions = self._in_flight_positions[self._in_flight_positions.index(position) + 1 :]
        else:
            # A restarted coordinator may acknowledge an earlier position, which no batch in flight follows.
            self._in_flight_positions = []
        self.acknowledged_position = position
        self._last_progress_s = time_s

    def collect_due_envelopes(self, time_s: float) -> list[BatchEnvelope]:
        """Return the envelopes to send or retransmit at `time_s` (seconds), and mark them as in flight."""
        if self.acknowledged_position is None:
            return []
        if not self._in_flight_positions or time_s - self._last_progress_s > RETRANSMIT_TIMEOUT_S:
            self._in_flight_positions = []
            self._last_progress_s = time_s
        previous_position = self._in_flight_positions[-1] if self._in_flight_positions else self.acknowledged_position
        start_index = bisect_right(self._spool.pending_batches, previous_position, key=lambda entry: entry[0])
        end_index = start_index + MAX_IN_FLIGHT_COUNT - len(self._in_flight_positions)
        envelopes = []
        for position, packed_batch in islice(self._spool.pending_batches, start_index, end_index):
            envelopes.append(BatchEnvelope(previous_position, packed_batch))
            self._in_flight_positions.append(position)
            previous_position = position
        return envelopes
