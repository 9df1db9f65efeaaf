"""A live camera's end of the link. It has its own thread, so that the network never blocks frame processing."""

import logging
import os
import queue
import threading
import time
from collections import deque

import zmq
from msgspec.structs import replace

from common.protocol.link import LinkConfig, Uplink
from common.protocol.messages import (
    SNAPSHOT_BATCH_COUNT,
    Ack,
    Batch,
    CameraAssignment,
    CameraTelemetry,
    Heartbeat,
    HeartbeatReply,
    InvalidMessageError,
    SnapshotReply,
    SnapshotRequest,
    pack_message,
)
from edge.records.frames import Frame
from edge.uplink.send_window import SendWindow
from edge.uplink.spool import Spool

HEARTBEAT_INTERVAL_S = 3.0
HEARTBEAT_RETRY_INTERVAL_S = HEARTBEAT_INTERVAL_S / 10  # Used before the assignment, and after a failed send.
MAX_ROUND_TRIP_S = 1.0  # Seconds. A slower reply gives no accurate clock offset.

log = logging.getLogger("crowdwatch")


class BatchSender:
    def __init__(self, camera: str, link: LinkConfig, spool: Spool) -> None:
        """Send the batches of `camera` over `link`, and keep them in `spool` until the coordinator stores them."""
        self._camera = camera
        self._link = link
        self._window = SendWindow(spool)
        self._submitted_batches: queue.SimpleQueue[Batch] = queue.SimpleQueue()
        self._retained_frames: deque[tuple[int, Frame]] = deque(maxlen=SNAPSHOT_BATCH_COUNT)
        self._wake_reader, self._wake_writer = os.pipe()
        self._assignment: CameraAssignment | None = None
        self._assignment_received = threading.Event()
        self._epoch = spool.pending_batches[-1][0][0] if spool.pending_batches else 0
        self.clock_offset_s = 0.0
        """The coordinator's time minus the local monotonic clock, in seconds. The local wall clock is never used."""
        self.telemetry = CameraTelemetry()

    def wait_for_assignment(self) -> CameraAssignment:
        """Block until the coordinator has sent the camera's assignment, and return it."""
        self._assignment_received.wait()
        assert self._assignment
        return self._assignment

    def start_epoch(self) -> int:
        """Return a new epoch, higher than any in the spool or evaluated by the coordinator."""
        evaluated_position = self._window.evaluated_position
        evaluated_epoch = evaluated_position[0] if evaluated_position else 0
        self._epoch = max(self._epoch, evaluated_epoch) + 1
        return self._epoch

    def submit_batch(self, batch: Batch, frame: Frame | None) -> None:
        """Queue `batch` for sending. `frame` is retained for snapshots; None discards the retained frames."""
        if frame:
            self._retained_frames.append((batch.sequence_number, frame))
        else:
            self._retained_frames.clear()
        self._submitted_batches.put(batch)
        os.write(self._wake_writer, b".")

    def run(self) -> None:
        """Send heartbeats and batches, and handle the replies. Never returns."""
        uplink = Uplink(self._link)
        poller = zmq.Poller()
        poller.register(uplink.socket, zmq.POLLIN)
        poller.register(self._wake_reader, zmq.POLLIN)
        next_heartbeat_s = 0.0
        while True:
            time_s = time.monotonic()
            if time_s >= next_heartbeat_s:
                is_sent = self._send_heartbeat(uplink, time_s)
                interval_s = HEARTBEAT_INTERVAL_S if is_sent and self._assignment else HEARTBEAT_RETRY_INTERVAL_S
                next_heartbeat_s = time_s + interval_s
            timeout_ms = int(1000 * max(next_heartbeat_s - time_s, 0)) + 1
            ready_sources = dict(poller.poll(timeout_ms))
            if self._wake_reader in ready_sources:
                self._store_submitted_batches()
            if uplink.socket in ready_sources:
                self._handle_message(uplink)
            for envelope in self._window.collect_due_envelopes(time.monotonic()):
                uplink.send(envelope)

    def _send_heartbeat(self, uplink: Uplink, time_s: float) -> bool:
        telemetry = replace(self.telemetry, spooled_batch_count=len(self._window.spool.pending_batches))
        needs_assignment = self._assignment is None
        return uplink.send(Heartbeat(self._camera, time_s, time.time(), needs_assignment, telemetry))

    def _store_submitted_batches(self) -> None:
        """Move queued batches to the spool. The wake-up pipe holds one byte per batch."""
        for _ in os.read(self._wake_reader, 4096):
            batch = self._submitted_batches.get()
            self._window.spool.append_batch(batch.position, pack_message(batch))

    def _handle_message(self, uplink: Uplink) -> None:
        try:
            message = uplink.receive()
            received_s = time.monotonic()
        except InvalidMessageError as error:
            log.warning("Dropped a message from the coordinator: %s", error)
            return
        match message:
            case Ack():
                self._window.handle_ack(message, received_s)
            case HeartbeatReply(sent_s, coordinator_time_s, ack, assignment):
                self._window.handle_ack(ack, received_s)
                if received_s - sent_s < MAX_ROUND_TRIP_S:
                    self.clock_offset_s = coordinator_time_s - (sent_s + received_s) / 2
                    self._assignment = self._assignment or assignment
                if self._assignment:
                    self._assignment_received.set()
            case SnapshotRequest(requested_number):
                # Sequence number 0 requests the latest frame.
                frames = [
                    frame
                    for sequence_number, frame in list(self._retained_frames)
                    if requested_number in (sequence_number, 0)
                ]
                snapshot = frames[-1].to_jpeg() if frames else None
                uplink.send(SnapshotReply(self._camera, requested_number, snapshot))
