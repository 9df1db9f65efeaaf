"""The Ray actor that hosts the coordinator for recordings."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from common.clustering.paper import Paper
from common.config.site import Site
from common.protocol.link import KeyPair, LinkConfig
from common.protocol.messages import INITIAL_POSITION, Batch, Message, SnapshotReply, SnapshotRequest
from common.runtime.process import ProcessRole, configure_process
from coordinator.ingest.cursors import BatchCursors
from coordinator.ingest.listener import CameraListener
from coordinator.ingest.order import TimestampOrder
from coordinator.ingest.receiver import BatchReceiver
from coordinator.ingest.validation import MessageDecoder
from coordinator.reports.analysis.results import Results
from coordinator.service.analysis import ReceivedBatch, RecordingAnalysis


class RecordingCoordinatorActor:
    """Runs a `RecordingAnalysis` of `camera_names`, `site`, `paper` and `output_directory`.

    It listens on loopback, with newly generated keys, for the camera actors that are given its link.
    """

    def __init__(self, camera_names: list[str], site: Site, paper: Paper | None, output_directory: Path) -> None:
        configure_process(ProcessRole.COORDINATOR_ACTOR)
        server_keys = KeyPair.generate()
        camera_keys = KeyPair.generate()
        self._listener = CameraListener("tcp://127.0.0.1:*", server_keys, camera_keys.public, lossless=True)
        self._link = LinkConfig(self._listener.address, server_keys.public, camera_keys)
        self._cursors = {name: BatchCursors(INITIAL_POSITION, INITIAL_POSITION) for name in camera_names}
        self._order = TimestampOrder(camera_names)
        self._receiver = BatchReceiver(self._cursors.get, self._order, MessageDecoder())
        self._analysis = RecordingAnalysis(camera_names, site, paper, output_directory)

    def __repr__(self) -> str:
        return "coordinator"

    def get_link(self) -> LinkConfig:
        """Return the address and keys with which the camera actors connect."""
        return self._link

    def get_progress(self) -> dict[str, tuple[int, bool]]:
        """Return, by camera name, the number of frames processed and whether the camera has finished."""
        return self._analysis.get_progress()

    def run_analysis(self) -> Results:
        """Block until every camera has sent its last batch, and return the results."""
        return self._analysis.process_batches(self._iter_batches())

    def _iter_batches(self) -> Iterator[ReceivedBatch]:
        """Yield each batch, and acknowledge it once it is evaluated. This limits the cameras to the evaluation rate."""
        while not self._order.is_finished:
            accepted = self._receiver.pop_batch()
            if accepted is None:
                self._receive_message()
                continue
            batch = accepted.batch
            yield ReceivedBatch(batch, partial(self._fetch_snapshot, batch))
            cursors = self._cursors[batch.camera]
            cursors.evaluated_position = batch.position
            cursors.written_position = batch.position  # There is no store to wait for.
            self._receiver.acknowledge_batches()
            self._send_replies()

    def _fetch_snapshot(self, batch: Batch) -> bytes | None:
        """Request the JPEG of `batch` from its camera, and block until it arrives."""
        self._receiver.enqueue_camera_message(batch.camera, SnapshotRequest(batch.sequence_number))
        self._send_replies()
        while True:
            message = self._receive_message()
            if isinstance(message, SnapshotReply):
                return message.jpeg

    def _receive_message(self) -> Message | None:
        """Block until any camera sends a message. Return it, unless it is a batch, which is queued."""
        received = self._listener.receive_message()
        assert received  # There is no timeout.
        routing_id, payload = received
        return self._receiver.receive_message(routing_id, payload, time.monotonic())

    def _send_replies(self) -> None:
        for routing_id, reply in self._receiver.drain_replies():
            self._listener.send_message(routing_id, reply)
