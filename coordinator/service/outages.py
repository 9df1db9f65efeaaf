"""Records one camera's outages: in every second it was either monitoring, or a stored row gives the cause."""

from common.protocol.messages import FROZEN_TIMEOUT_S, MAX_BATCH_GAP_S, Batch
from coordinator.storage import cameras as camera_storage
from coordinator.storage.store import Store

# The causes of an outage, in addition to the camera faults.
NOT_RUNNING = "not running"  # a gap between two epochs
STALLED = "stalled"  # a gap within one epoch
STARTING = "starting"  # batches arrive, but the camera evaluates no frames yet and reports no fault
NOT_ANSWERING = "not answering"  # provisional: it may be disconnected but monitoring, and send its batches later


class OutageRecorder:
    """Writes the outages of `camera_name` to `store`, continuing from `recorded_until_s` (Unix seconds)."""

    def __init__(self, camera_name: str, store: Store, recorded_until_s: float) -> None:
        self._camera_name = camera_name
        self._store = store
        self.recorded_until_s = recorded_until_s
        """Every second up to this time is recorded, as monitored or as an outage."""
        # The open outage is a start time and a cause, or None.
        self._open_outage, self._last_end_s = camera_storage.load_latest_outage(store.database, camera_name)

    def record_batch(self, batch: Batch, *, is_monitoring: bool, has_restarted: bool) -> None:
        """Record the time up to `batch`, in which the camera `is_monitoring` or not.

        `has_restarted` selects the cause of a gap before the batch.
        """
        if self._open_outage:
            open_start_s, open_cause = self._open_outage
            if open_cause == NOT_ANSWERING:
                camera_storage.delete_outage(self._store, self._camera_name, open_start_s)
                self._open_outage = None

        start_s = min(self.recorded_until_s, batch.until_s)
        if batch.until_s - start_s > MAX_BATCH_GAP_S:
            self._start_outage(start_s, NOT_RUNNING if has_restarted else STALLED)
            start_s = batch.until_s
        if is_monitoring:
            self.end_outage(batch.until_s)
        elif batch.fault:
            if batch.fault == "frozen" and not self._open_outage:
                start_s -= FROZEN_TIMEOUT_S  # A freeze is detected only after this timeout.
            self._start_outage(start_s, batch.fault)
        elif not self._open_outage:
            self._start_outage(start_s, STARTING)
        self.recorded_until_s = batch.until_s

    def mark_unresponsive(self) -> bool:
        """Start a `NOT_ANSWERING` outage. Return False if one was already open."""
        previous_outage = self._open_outage
        self._start_outage(self.recorded_until_s, NOT_ANSWERING)
        return self._open_outage != previous_outage

    def record_removal(self, now_s: float) -> None:
        """Record the time up to `now_s` (Unix seconds), at which the camera was removed from the site."""
        if now_s - self.recorded_until_s > MAX_BATCH_GAP_S:
            self.mark_unresponsive()
        self.end_outage(now_s)
        self.recorded_until_s = now_s

    def end_outage(self, end_s: float) -> None:
        """End the open outage, if any, at `end_s` (Unix seconds). One without a positive duration is deleted."""
        if not self._open_outage:
            return
        start_s, cause = self._open_outage
        self._open_outage = None
        self._last_end_s = max(end_s, start_s)
        if end_s > start_s:
            camera_storage.save_outage(self._store, self._camera_name, start_s, end_s, cause)
        else:
            camera_storage.delete_outage(self._store, self._camera_name, start_s)

    def _start_outage(self, start_s: float, cause: str) -> None:
        if self._open_outage:
            _, open_cause = self._open_outage
            if open_cause == cause:
                return
        self.end_outage(start_s)
        # Rows never overlap, unless the clock has been set back.
        earliest_start_s = min(self._last_end_s, self.recorded_until_s)
        start_s = max(start_s, earliest_start_s)
        self._open_outage = start_s, cause
        camera_storage.save_outage(self._store, self._camera_name, start_s, None, cause)
