"""The Ray actors for cameras and the neural detector, each in a recorded and a live variant."""

from contextlib import closing

import cv2

from common.clustering.paper import Paper
from common.protocol.link import LinkConfig, Uplink
from common.runtime.crash_reports import register_actor
from common.runtime.node_context import NodeContext
from common.runtime.process import ProcessRole, configure_process
from common.runtime.threads import configure_actor_logging, start_critical_thread
from edge.detection.neural.models.loading import load_network
from edge.detection.neural.serving.client import SocketInferenceClient
from edge.detection.neural.serving.server import InferenceServer
from edge.detection.neural.serving.shared import serve_inference
from edge.runners.chunks import ProcessSemaphore
from edge.runners.live import LiveCameraRunner
from edge.runners.recording import Recording
from edge.runners.scene_file import SceneCheckpoint
from edge.runners.warmup import warm_up_kernels
from edge.uplink.recording_sender import RecordingSender
from edge.uplink.sender import BatchSender
from edge.uplink.spool import Spool

# Unacknowledged batches allowed beyond one chunk, because the chunks of different cameras end at different times.
EXTRA_PENDING_BATCH_COUNT = 5


class CameraActor:
    """Processes one `recording`, and sends its batches to the coordinator."""

    def __init__(self, recording: Recording) -> None:
        configure_process(ProcessRole.RECORDED_CAMERA_ACTOR)
        if not recording.is_trajectory_file:
            warm_up_kernels()
        self._recording = recording

    def __repr__(self) -> str:
        return self._recording.name

    def stream_batches(self, paper: Paper | None, link: LinkConfig, semaphore: ProcessSemaphore) -> None:
        """Send the whole recording over `link`. `paper` selects the published method.

        Each chunk is computed in a slot of `semaphore`, while the coordinator evaluates the previous one and no sooner.
        """
        with closing(Uplink(link, lossless=True)) as uplink:
            sender = RecordingSender(self._recording.name, uplink)
            chunks = self._recording.iter_batch_chunks(paper)
            is_finished = False
            while not is_finished:
                with semaphore.acquire_slot():
                    chunk = next(chunks)
                for batch, frame in chunk:
                    sender.submit_batch(batch, frame)
                    is_finished = batch.is_last
                max_pending_count = 0 if is_finished else len(chunk) + EXTRA_PENDING_BATCH_COUNT
                sender.wait_for_acks(max_pending_count)


class LiveCameraActor:
    """Runs the live camera `name`, with the node's neural detector if `has_detector`.

    It starts in its constructor, so a restart by Ray needs no further call. Its settings arrive over `link`, never
    through Ray.
    """

    def __init__(self, name: str, link: LinkConfig, has_detector: bool) -> None:
        configure_process(ProcessRole.LIVE_CAMERA_ACTOR)
        self._name = name
        self._node = NodeContext.from_environment()
        _configure_live_actor(f"Camera {name}", self._node)
        start_critical_thread(lambda: self._run_camera(link, has_detector))

    def __repr__(self) -> str:
        return self._name

    def _run_camera(self, link: LinkConfig, has_detector: bool) -> None:
        warm_up_kernels()
        spool_directory = self._node.spool_directory
        sender = BatchSender(self._name, link, Spool(spool_directory, self._name))
        start_critical_thread(sender.run)
        inference_client = SocketInferenceClient(self._node.detector_address) if has_detector else None
        LiveCameraRunner(self._name, sender, SceneCheckpoint(spool_directory, self._name), inference_client).run()


class DetectorActor:
    """Runs the neural detector for recordings."""

    def __repr__(self) -> str:
        return "detector"

    def serve_requests(self, model: str, address: str) -> None:
        """Load `model` and serve inference requests on the socket at `address`. Never returns."""
        cv2.setNumThreads(1)
        serve_inference(load_network(model), address)


class LiveDetectorActor:
    """Serves `model` to the cameras of its node over a socket, within a CPU budget of `cores`.

    It starts in its constructor, like `LiveCameraActor`.
    """

    def __init__(self, model: str, cores: float) -> None:
        node = NodeContext.from_environment()
        _configure_live_actor("The detector", node)
        server = InferenceServer(node.detector_model or model, cores, node.detector_address)
        start_critical_thread(server.run)

    def __repr__(self) -> str:
        return "detector"


def _configure_live_actor(title: str, node: NodeContext) -> None:
    import ray  # Deferred: this module is imported before Ray's settings are applied.

    configure_actor_logging()
    register_actor(title, str(ray.get_runtime_context().get_actor_id()), node.crash_directory)
    cv2.setNumThreads(1)
