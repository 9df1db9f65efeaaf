"""The coordinator's state of one live camera: its stream position, its settings and its health."""

import hashlib
from collections.abc import Iterable

from common.config.camera import CameraSettings
from common.config.site import PER_CAMERA_KEYS
from common.geometry.calibration import Calibration
from common.protocol.messages import Ack, Batch, CameraAssignment, CameraTelemetry
from common.trajectories.track_buffer import PATH_HISTORY_S
from coordinator.alerts.camera_faults import FAULT_CAUSE_DESCRIPTIONS, UNRESPONSIVE_DESCRIPTION
from coordinator.camera_stages import CameraStages
from coordinator.ingest.cursors import BatchCursors
from coordinator.service.clock import ClockReading
from coordinator.service.measures import CurrentCameraMeasures, RecentMeasures
from coordinator.service.outages import OutageRecorder
from coordinator.storage import cameras as camera_storage
from coordinator.storage.store import Store

HEARTBEAT_TIMEOUT_S = 15.0  # without a batch, after which a camera is offline
# Once a view has been empty for the timeout, one batch per interval is stored: enough for a replay to advance its time.
IDLE_TIMEOUT_S = 60.0
IDLE_STORE_INTERVAL_S = 20.0
RESTORED_BATCH_COUNT = int(PATH_HISTORY_S) + 10  # at one batch a second, this covers the history of every track
# The settings that the camera process uses. A change of any other key does not restart it.
CAMERA_KEYS = set(CameraSettings.model_fields) - PER_CAMERA_KEYS - {"group", "enabled", "floors", "zones", "lines"}


class CameraState:
    """The state of the camera `name`, resumed from `store` at the time `now`. Call `attach_stages` before use."""

    def __init__(self, name: str, store: Store, now: ClockReading) -> None:
        self.name = name
        self._store = store
        stored_camera = camera_storage.load_camera(store.database, name)
        self.last_monitored_s = stored_camera.last_monitored_s
        self.frame_size = stored_camera.frame_size
        self.cursors = BatchCursors(stored_camera.evaluated_position, stored_camera.stored_position)
        recorded_until_s = stored_camera.accounted_until_s
        if recorded_until_s is None:
            recorded_until_s = now.wall_s
        self._outage_recorder = OutageRecorder(name, store, recorded_until_s)
        self.source_url = ""
        """The stream's URL, including the password."""
        self.telemetry = CameraTelemetry()
        self.calibration: Calibration | None = None
        self.recent_measures = RecentMeasures()
        self.is_monitoring = False
        self.is_unresponsive = False
        self.fault_description: str | None = None
        self._restart_count = 0
        self._last_activity_s: float | None = None
        self._last_stored_s = 0.0

    def attach_stages(self, stages: CameraStages, now: ClockReading, *, deadline_s: float) -> None:
        """Join the site at `now` with `stages`. The first batch is due by `deadline_s` (monotonic seconds)."""
        self.stages = stages
        self._deadline_s = deadline_s
        self._last_received_s = now.monotonic_s
        self.is_unresponsive = False

    def load_latest_batches(self) -> Iterable[Batch]:
        """Return the stored batches from which the camera's tracks are rebuilt after a restart."""
        return camera_storage.load_latest_batches(self._store.database, self.name, RESTORED_BATCH_COUNT)

    def record_removal(self, now: ClockReading) -> None:
        """End any outage at `now`: a camera that is not in the site file has none."""
        self._outage_recorder.record_removal(now.wall_s)
        self._save_state()

    @property
    def ack(self) -> Ack:
        return self.cursors.build_ack(has_capacity=self._store.has_bulk_capacity)

    def build_assignment(self) -> CameraAssignment:
        """Return the settings, source URL and reference frame size that the camera process needs."""
        settings_json = self.stages.settings.model_dump_json(include=CAMERA_KEYS - {"source"})
        return CameraAssignment(settings_json, self.source_url.encode(), self.frame_size)

    def compute_fingerprint(self) -> str:
        """Return a hash that changes exactly when the camera must be restarted."""
        settings_json = self.stages.settings.model_dump_json(include=CAMERA_KEYS)
        return hashlib.blake2b(repr((settings_json, self.source_url, self._restart_count)).encode()).hexdigest()

    def get_current_measures(self, now: ClockReading) -> CurrentCameraMeasures:
        """Return the measures that are current at `now`."""
        return self.recent_measures.get_current_measures(
            self.name, self.stages.settings, now.wall_s, is_monitoring=self.is_monitoring
        )

    def request_restart(self) -> None:
        """Change the fingerprint, which restarts the camera process."""
        self._restart_count += 1

    def record_batch(self, batch: Batch, now: ClockReading) -> None:
        """Update the state from `batch`, which was received at `now` and just evaluated."""
        self.is_unresponsive = False
        self._last_received_s = now.monotonic_s
        self._deadline_s = now.monotonic_s + HEARTBEAT_TIMEOUT_S

        previous_epoch, _ = self.cursors.evaluated_position
        self.cursors.evaluated_position = batch.position
        self.frame_size = batch.view.size or self.frame_size
        self.calibration = batch.calibration
        self.is_monitoring = batch.regions is not None and not batch.fault
        self.fault_description = FAULT_CAUSE_DESCRIPTIONS[batch.fault_cause] if batch.fault_cause else batch.error
        if self.is_monitoring:
            self.last_monitored_s = batch.until_s
        has_restarted = batch.epoch != previous_epoch
        self._outage_recorder.record_batch(batch, is_monitoring=self.is_monitoring, has_restarted=has_restarted)
        self.recent_measures.add_measures(self.stages.measures)
        self._save_state()

    def store_batch(self, batch: Batch, packed_batch: bytes) -> None:
        """Pass the evaluated `batch`, encoded as `packed_batch`, to the store. Most idle batches are skipped."""
        has_content = any((batch.point_deltas, batch.ended_track_ids, batch.summaries, batch.regions))
        if self._last_activity_s is None or has_content or batch.fault == "moved":
            self._last_activity_s = batch.until_s
        is_active = abs(batch.until_s - self._last_activity_s) < IDLE_TIMEOUT_S
        if is_active or abs(batch.until_s - self._last_stored_s) >= IDLE_STORE_INTERVAL_S:
            self._last_stored_s = batch.until_s
            camera_storage.save_batch(self._store, batch, packed_batch)
        self.cursors.written_position = batch.position
        self._save_state()

    def detect_timeout(self, now: ClockReading) -> bool:
        """Update the outage state at `now`. Return whether the camera has just become unresponsive."""
        if now.monotonic_s - self._last_received_s > HEARTBEAT_TIMEOUT_S:
            is_new_outage = self._outage_recorder.mark_unresponsive()
            if is_new_outage:
                self._save_state()
        if self.is_unresponsive or now.monotonic_s <= self._deadline_s:
            return False

        self.is_unresponsive = True
        self.is_monitoring = False
        self.fault_description = UNRESPONSIVE_DESCRIPTION
        return True

    def _save_state(self) -> None:
        stored_camera = camera_storage.StoredCamera(
            self.cursors.evaluated_position,
            self.cursors.written_position,
            self.last_monitored_s,
            self._outage_recorder.recorded_until_s,
            self.frame_size,
        )
        camera_storage.save_camera(self._store, self.name, stored_camera)
