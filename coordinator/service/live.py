"""A live site's coordinator, without sockets or threads. It takes messages and the time, and returns replies."""

import math
import sqlite3
from contextlib import suppress
from typing import Any, NamedTuple

from common.clustering.encodings import SparseVector
from common.clustering.hyperspheres import Cluster
from common.config.site import Site
from common.protocol.messages import Message, NodeHeartbeatReply
from coordinator.models.view_model import ModelKey
from coordinator.notifications.outbox import Outbox
from coordinator.records.alerts import Alert, LiveAlert
from coordinator.reports.charts import Chart
from coordinator.service import views
from coordinator.service.actions import OperatorActionHandler
from coordinator.service.cameras import HEARTBEAT_TIMEOUT_S
from coordinator.service.clock import ClockReading
from coordinator.service.evidence import archive_held_evidence
from coordinator.service.head_counts import PeakCountRecorder
from coordinator.service.measures import SiteMeasures, aggregate_site_measures
from coordinator.service.receiver import MessageReceiver
from coordinator.service.state import SiteState
from coordinator.service.status import Status, build_status, get_camera_node
from coordinator.storage import retention
from coordinator.storage.models import save_model_snapshot_if_due, save_models
from coordinator.storage.store import Store, translate_database_errors

MAINTENANCE_INTERVAL_S = 60.0  # between runs of archiving, record retention and model snapshots


class CameraPlacement(NamedTuple):
    """Where a camera should run, and with which configuration. When this changes, the camera restarts."""

    boot_id: str | None
    """Identifies the Ray process of its node; None for the coordinator's machine."""
    fingerprint: str


class CoordinatorService:
    """The facade of a live `site`, which resumes from `store` at the time `now` and notifies through `outbox`.

    `node_heartbeat_reply` is sent to every node. Cameras are placed on their nodes only if `is_distributed`.
    """

    def __init__(
        self,
        site: Site,
        store: Store,
        outbox: Outbox,
        now: ClockReading,
        node_heartbeat_reply: NodeHeartbeatReply,
        *,
        is_distributed: bool = False,
    ) -> None:
        with translate_database_errors(site.data_dir):
            self._state = SiteState(site, store, outbox, now)
        self._receiver = MessageReceiver(self._state, node_heartbeat_reply)
        self._peak_count_recorder = PeakCountRecorder(store)
        self._is_distributed = is_distributed
        self._next_maintenance_s = now.monotonic_s
        with suppress(sqlite3.Error):
            save_model_snapshot_if_due(store.database, now.wall_s)

    @property
    def site(self) -> Site:
        return self._state.site

    @property
    def change_count(self) -> int:
        """Increased at each commit that changes an alert or records an operator action."""
        return self._state.change_count

    def apply_config(self, site: Site, now: ClockReading) -> dict[str, list[str]]:
        """Switch to the configuration `site` at `now`. Return the names of the cameras added, restarted and removed."""
        old_fingerprints = self._compute_fingerprints()
        with translate_database_errors(site.data_dir):
            self._state.apply_config(site, now)
        new_fingerprints = self._compute_fingerprints()
        retained_names = [name for name in new_fingerprints if name in old_fingerprints]
        return {
            "added": [name for name in new_fingerprints if name not in old_fingerprints],
            "restarted": [name for name in retained_names if old_fingerprints[name] != new_fingerprints[name]],
            "removed": [name for name in old_fingerprints if name not in new_fingerprints],
        }

    def receive_message(self, routing_id: bytes, payload: bytes, now: ClockReading) -> None:
        """Process the `payload` that the peer `routing_id` sent, received at `now`."""
        self._receiver.receive_message(routing_id, payload, now)

    def drain_replies(self) -> list[tuple[bytes, Message]]:
        """Remove and return the queued replies, each after its routing id."""
        return self._receiver.drain_replies()

    def publish_alert(self, alert: Alert, now: ClockReading) -> None:
        """Publish an `alert` that opened, changed or closed at `now`. The next commit stores it."""
        self._state.alerts.publish_alert(alert, now.wall_s)

    def commit_changes(self) -> None:
        """Commit what has been evaluated, and only then release its events and acknowledge its batches."""
        for camera in self._state.cameras.values():
            self._peak_count_recorder.record_measures(camera.recent_measures.drain_view_measures())
        self._state.dispatch_events()
        save_models(self._state.store, self._state.pipeline.models)
        is_committed = self._state.store.commit()
        self._state.outbox.release_events()
        self._receiver.acknowledge_batches(is_committed=is_committed)

    def run_periodic_tasks(self, now: ClockReading) -> None:
        """Run the timeouts, commit and retention that are due at `now`. Call this about once a second."""
        state = self._state
        for camera in state.cameras.values():
            if camera.detect_timeout(now):
                since_s = now.wall_s - HEARTBEAT_TIMEOUT_S
                position = camera.cursors.evaluated_position
                state.alerts.mark_unresponsive(camera.name, position, since_s=since_s, now_s=now.wall_s)
        state.alerts.end_expired_snoozes(now.wall_s)
        if not state.store.error_message:
            state.alerts.archive_expired_alerts(now.wall_s)
        self.commit_changes()
        with suppress(sqlite3.Error):  # The commit has already reported a full disk.
            retention.prune_trajectories(state.store.database, state.site.retention, now.wall_s)
            if now.monotonic_s >= self._next_maintenance_s:
                self._next_maintenance_s = now.monotonic_s + MAINTENANCE_INTERVAL_S
                self._run_maintenance(now.wall_s)

    def create_action_handler(self, operator_name: str, now: ClockReading) -> OperatorActionHandler:
        """Return a handler that applies actions as `operator_name` at the time `now`."""
        return OperatorActionHandler(self._state, self.commit_changes, operator_name, now)

    def get_status(self, now: ClockReading) -> Status:
        """Return the status of the cameras, nodes and channels at `now`."""
        return build_status(self._state, self._receiver, now, is_distributed=self._is_distributed)

    def get_measures(self, now: ClockReading) -> SiteMeasures:
        """Return the measures that are current at `now`, with the site's total."""
        camera_measures = [camera.get_current_measures(now) for camera in self._state.cameras.values()]
        return aggregate_site_measures(camera_measures, now.wall_s)

    def get_active_alerts(self) -> list[LiveAlert]:
        """Return the alerts that are open, unhandled or recently closed."""
        return self._state.alerts.list_active_alerts()

    def get_trails(self) -> dict[str, list[list[tuple[int, int]]]]:
        """Return, by camera name, the last few seconds of each visible track, in pixels."""
        return {name: views.build_trails(camera) for name, camera in self._state.cameras.items()}

    def get_camera_view(self, camera_name: str, now: ClockReading) -> dict[str, Any]:
        """Return the settings, models and charts of `camera_name`, for the phase at `now`."""
        return views.build_camera_view(self._state, camera_name, now.wall_s)

    def get_recent_charts(self, camera_name: str, now: ClockReading) -> list[Chart]:
        """Return the charts of `camera_name` up to `now`, or [] for an unknown camera."""
        camera = self._state.cameras.get(camera_name)
        return camera.recent_measures.get_charts(now.wall_s) if camera else []

    def get_models(
        self, camera_name: str | None, phase: str | None
    ) -> tuple[list[tuple[ModelKey, list[Cluster]]], dict[str, float]]:
        """Return the models of `camera_name` and `phase` (None for all), and each camera's block size in pixels."""
        return views.select_models(self._state, camera_name, phase)

    def compute_rarity(self, phase: str, motion_vector: SparseVector) -> float:
        """Return the anomaly score of `motion_vector` in the site-wide model of `phase`."""
        return self._state.pipeline.models.compute_anomaly_score(phase, motion_vector)

    def get_placements(self) -> dict[str, CameraPlacement | None]:
        """Return, by camera name, where the camera should run, or None if its node is absent."""
        placements: dict[str, CameraPlacement | None] = {}
        for name, camera in self._state.cameras.items():
            node_name = get_camera_node(self.site, name) if self._is_distributed else None
            node = self._receiver.nodes.get(node_name or "")
            boot_id = node.boot_id if node else None
            if node_name and not boot_id:
                placements[name] = None
            else:
                placements[name] = CameraPlacement(boot_id, camera.compute_fingerprint())
        return placements

    def request_snapshot(self, camera_name: str) -> bool:
        """Request the current frame of `camera_name`. Return whether the request was queued."""
        camera = self._state.cameras.get(camera_name)
        if not self.site.pictures or camera is None:
            return False
        if camera.is_unresponsive:
            return False
        return self._receiver.request_current_snapshot(camera_name)

    def get_snapshot(self, camera_name: str) -> tuple[float, bytes | None]:
        """Return the monotonic time of the last reply of `camera_name` to `request_snapshot`, and its JPEG."""
        return self._receiver.snapshots.get(camera_name, (-math.inf, None))

    def _compute_fingerprints(self) -> dict[str, str]:
        return {name: camera.compute_fingerprint() for name, camera in self._state.cameras.items()}

    def _run_maintenance(self, now_s: float) -> None:
        state = self._state
        self._receiver.clear_snapshot_requests()
        archive_held_evidence(state.store, now_s)
        for deleted_alert_id in retention.prune_records(state.store.database, state.site.retention, now_s):
            state.alerts.discard_alert(deleted_alert_id)
        if not state.store.error_message:
            save_model_snapshot_if_due(state.store.database, now_s)
