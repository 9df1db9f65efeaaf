"""Applies the batches, heartbeats and snapshots of a live site's cameras and nodes to its state."""

import logging
from typing import NamedTuple

from common.protocol.messages import (
    Batch,
    Heartbeat,
    HeartbeatReply,
    Message,
    NodeHeartbeat,
    NodeHeartbeatReply,
    SnapshotReply,
    SnapshotRequest,
)
from coordinator.ingest.cursors import BatchCursors
from coordinator.ingest.order import ArrivalOrder
from coordinator.ingest.receiver import AcceptedBatch, BatchReceiver
from coordinator.ingest.validation import MessageValidator
from coordinator.records.alerts import Alert
from coordinator.service.cameras import CameraState
from coordinator.service.clock import ClockReading
from coordinator.service.state import SiteState
from coordinator.storage.alerts import save_alert_snapshot

FAILURES_PER_LOG_ENTRY = 1000  # so that a persistent evaluation failure does not fill the log
MAX_NODE_COUNT = 5000

log = logging.getLogger("crowdwatch")


class NodeState(NamedTuple):
    """What a node reported in its last heartbeat, which arrived at `last_heartbeat_s` (monotonic seconds)."""

    boot_id: str
    versions: str
    clock_skew_s: float
    last_heartbeat_s: float


class MessageReceiver:
    """Applies incoming messages to `state`. Each node's heartbeat is answered with `node_heartbeat_reply`."""

    def __init__(self, state: SiteState, node_heartbeat_reply: NodeHeartbeatReply) -> None:
        self._state = state
        self.node_heartbeat_reply = node_heartbeat_reply
        self._batch_receiver = BatchReceiver(self._find_cursors, ArrivalOrder(), MessageValidator())
        self.dropped_counts = self._batch_receiver.dropped_counts
        self.nodes: dict[str, NodeState] = {}
        self.snapshots: dict[str, tuple[float, bytes | None]] = {}
        """By camera name: the monotonic time at which its current frame last arrived, and that JPEG."""
        # By camera name and sequence number: the ids of the alerts that await that batch's snapshot.
        self._snapshot_requests: dict[tuple[str, int], list[str]] = {}

    def receive_message(self, routing_id: bytes, payload: bytes, now: ClockReading) -> None:
        """Validate and process the `payload` that the peer `routing_id` sent, received at `now`."""
        message = self._batch_receiver.receive_message(routing_id, payload, now.monotonic_s)
        match message:
            case None:  # A batch was queued, or the message was dropped.
                while accepted := self._batch_receiver.pop_batch():
                    self._handle_batch(accepted, now)
            case Heartbeat():
                self._handle_heartbeat(routing_id, message, now)
            case SnapshotReply():
                self._handle_snapshot(message, now)
            case NodeHeartbeat(name, boot_id, versions, node_time_s) if (
                name in self.nodes or len(self.nodes) < MAX_NODE_COUNT
            ):
                self.nodes[name] = NodeState(boot_id, versions, node_time_s - now.wall_s, now.monotonic_s)
                self._batch_receiver.enqueue_reply(routing_id, self.node_heartbeat_reply)
            case _:
                self.dropped_counts["malformed"] += 1

    def request_current_snapshot(self, camera_name: str) -> bool:
        """Request the current frame of `camera_name`. Return False if that camera has never connected."""
        return self._batch_receiver.enqueue_camera_message(camera_name, SnapshotRequest(0))

    def drain_replies(self) -> list[tuple[bytes, Message]]:
        """Remove and return the queued replies, each after its routing id."""
        return self._batch_receiver.drain_replies()

    def acknowledge_batches(self, *, is_committed: bool) -> None:
        """Queue an `Ack` for each camera that sent batches. Its stored position advances only if `is_committed`."""
        if is_committed:
            self._state.measure_log.clear_pending_rows()
        has_capacity = self._state.store.has_bulk_capacity
        self._batch_receiver.acknowledge_batches(is_committed=is_committed, has_capacity=has_capacity)

    def clear_snapshot_requests(self) -> None:
        """Discard the unanswered snapshot requests of alerts."""
        self._snapshot_requests.clear()

    def _find_cursors(self, camera_name: str) -> BatchCursors | None:
        camera = self._state.cameras.get(camera_name)
        return camera.cursors if camera else None

    def _resolve_camera(self, camera_name: str) -> CameraState | None:
        """Return the camera `camera_name`. If it is unknown, count the message as dropped and return None."""
        camera = self._state.cameras.get(camera_name)
        if camera is None:
            self.dropped_counts["unknown_camera"] += 1
        return camera

    def _handle_heartbeat(self, routing_id: bytes, heartbeat: Heartbeat, now: ClockReading) -> None:
        camera = self._resolve_camera(heartbeat.camera_name)
        if camera is None:
            return
        self._batch_receiver.set_routing_id(camera.name, routing_id)
        camera.telemetry = heartbeat.telemetry
        assignment = camera.build_assignment() if heartbeat.needs_assignment else None
        reply = HeartbeatReply(heartbeat.echo_timestamp_s, now.wall_s, camera.ack, assignment)
        self._batch_receiver.enqueue_reply(routing_id, reply)

    def _handle_batch(self, accepted: AcceptedBatch, now: ClockReading) -> None:
        camera = self._state.cameras[accepted.batch.camera]
        if accepted.needs_evaluation:
            self._process_batch(camera, accepted.batch, now)
        if accepted.needs_storage and self._state.store.has_bulk_capacity:
            camera.store_batch(accepted.batch, accepted.packed_batch)

    def _process_batch(self, camera: CameraState, batch: Batch, now: ClockReading) -> None:
        """Evaluate `batch`, publish its alerts, and request snapshots for the new ones."""
        changed_alerts = self._evaluate_batch(camera, batch)
        camera.record_batch(batch, now)
        new_alerts = self._state.alerts.publish_batch_alerts(camera.name, changed_alerts, now.wall_s)
        if not self._state.site.pictures:
            return
        alert_ids_by_sequence: dict[int, list[str]] = {}
        for alert in new_alerts:
            sequence_number = self._state.alerts.get_snapshot_sequence(alert, batch)
            alert_ids_by_sequence.setdefault(sequence_number, []).append(alert.id)
        for sequence_number, alert_ids in alert_ids_by_sequence.items():
            self._snapshot_requests.setdefault((camera.name, sequence_number), []).extend(alert_ids)
            self._batch_receiver.enqueue_camera_message(camera.name, SnapshotRequest(sequence_number))

    def _evaluate_batch(self, camera: CameraState, batch: Batch) -> list[Alert]:
        try:
            alerts = self._state.pipeline.process_batch(batch)
        except Exception:
            # After a crash the batch would be retransmitted, so no camera would ever be monitored again.
            if self.dropped_counts["unjudged"] % FAILURES_PER_LOG_ENTRY == 0:
                log.exception("Evaluating the batch at position %s of camera %r failed", batch.position, camera.name)
            self.dropped_counts["unjudged"] += 1
            camera.stages.invalidate_epoch()
            return []
        self._state.measure_log.record_batch(batch, camera.stages)
        return alerts

    def _handle_snapshot(self, reply: SnapshotReply, now: ClockReading) -> None:
        if self._resolve_camera(reply.camera) is None:
            return
        if not reply.sequence_number:  # 0 denotes the current frame.
            self.snapshots[reply.camera] = now.monotonic_s, reply.jpeg
        if reply.jpeg and self._state.store.has_bulk_capacity:
            for alert_id in self._snapshot_requests.pop((reply.camera, reply.sequence_number), []):
                save_alert_snapshot(self._state.store, alert_id, reply.jpeg)
                self._state.alerts.record_snapshot(alert_id, now.wall_s)
