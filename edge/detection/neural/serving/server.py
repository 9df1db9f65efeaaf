"""A live node's inference server: grants slots to cameras within a CPU budget, and runs inference on their frames."""

import logging
import math
import os
import threading
import time

import zmq

from common.runtime.errors import CrowdwatchError
from common.runtime.threads import start_critical_thread
from edge.detection.neural.models.loading import load_network
from edge.detection.neural.models.network import DetectionNetwork
from edge.detection.neural.serving.scheduler import CpuBudget, InferenceScheduler
from edge.detection.neural.serving.wire import (
    InferenceMessage,
    InferenceRequest,
    InferenceResponse,
    InferenceStatus,
    Ping,
    SlotGrant,
    SlotRequest,
    create_local_socket,
    decode_message,
    encode_message,
)

SLOT_TIMEOUT_S = 0.7  # for the camera to send a frame, before the slot passes to another camera
POLL_TIMEOUT_S = 0.5  # bounds the delay in noticing a stop request or a loaded model
SLOW_LOAD_THRESHOLD_S = 30.0  # a model that takes longer to load is reported
LOAD_RETRY_INTERVAL_S = 30.0  # after the model could not be loaded
ERROR_RETENTION_S = 60.0  # for which a failed inference is reported
NICENESS = 5  # on a busy machine, the cameras take precedence

log = logging.getLogger("crowdwatch")


class InferenceServer:
    """Serves `model` at the ZeroMQ `address`, using at most `cores` (a fraction of one core)."""

    def __init__(self, model: str, cores: float, address: str) -> None:
        self._model = model
        self._cores = cores
        self._address = address
        self._start_s = time.monotonic()
        self._scheduler = InferenceScheduler(self._start_s)
        self._network: DetectionNetwork | None = None
        self._last_error: str | None = None
        self._last_error_s = -math.inf
        self._active_slot: tuple[bytes, float] | None = None  # camera id and deadline
        self._stop_event = threading.Event()

    def run(self) -> None:
        os.nice(NICENESS)
        start_critical_thread(self._load_network)
        with create_local_socket(zmq.ROUTER) as self._socket:
            self._socket.bind(self._address)
            while not (self._network or self._stop_event.is_set()):
                self._receive_messages(POLL_TIMEOUT_S)
            budget = CpuBudget(self._cores, time.monotonic(), time.process_time())
            while not self._stop_event.is_set():
                self._receive_messages(self._grant_slot(budget))

    def stop(self) -> None:
        self._stop_event.set()

    def _load_network(self) -> None:
        """Load the model, with retries. Runs in a separate thread, so that pings are answered during a download."""
        while not (self._network or self._stop_event.is_set()):
            try:
                self._network = load_network(self._model)
                self._last_error = None
                log.info("Running %s on the %s, within %g of a core", self._model, self._network.device, self._cores)
            except CrowdwatchError as error:
                self._record_error(str(error))
                self._stop_event.wait(LOAD_RETRY_INTERVAL_S)

    def _grant_slot(self, budget: CpuBudget) -> float:
        """Grant the next slot if `budget` allows it. Return the timeout, in seconds, for the next poll."""
        time_s = time.monotonic()
        delay_s = budget.compute_delay_s(time_s, time.process_time())
        if self._active_slot and time_s < self._active_slot[1]:
            return self._active_slot[1] - time_s
        if delay_s:
            return min(delay_s, POLL_TIMEOUT_S)
        if camera_id := self._scheduler.select_next_camera(time_s):
            self._active_slot = camera_id, time_s + SLOT_TIMEOUT_S
            self._send_message(camera_id, SlotGrant(time_s + SLOT_TIMEOUT_S))
        return POLL_TIMEOUT_S

    def _receive_messages(self, timeout_s: float) -> None:
        """Wait up to `timeout_s` for a message, then drain the socket, so that scheduling uses the latest requests."""
        is_readable = self._socket.poll(math.ceil(1000 * timeout_s))
        while is_readable:
            camera_id, data = self._socket.recv_multipart()
            match decode_message(data):
                case SlotRequest(priority):
                    self._scheduler.request_slot(camera_id, priority, time.monotonic())
                case Ping():
                    self._send_message(camera_id, InferenceStatus(self._get_error()))
                case InferenceRequest() as request:
                    self._run_inference(camera_id, request)
            is_readable = self._socket.poll(0)

    def _run_inference(self, camera_id: bytes, request: InferenceRequest) -> None:
        self._scheduler.cancel_request(camera_id)
        if self._active_slot and self._active_slot[0] == camera_id:
            self._active_slot = None
        try:
            if self._network:  # Otherwise the slot was granted before a restart.
                detections = self._network.detect_people(request.image)
                self._send_message(camera_id, InferenceResponse(request.request_id, detections.tolist()))
        except CrowdwatchError as error:
            self._record_error(f"An inference failed: {error}.")

    def _record_error(self, error_message: str) -> None:
        if error_message != self._last_error:
            log.warning("%s", error_message)
        self._last_error = error_message
        self._last_error_s = time.monotonic()

    def _get_error(self) -> str | None:
        time_s = time.monotonic()
        if self._network:
            return self._last_error if time_s - self._last_error_s < ERROR_RETENTION_S else None
        if self._last_error:
            return self._last_error
        if time_s - self._start_s > SLOW_LOAD_THRESHOLD_S:
            return f"The detector is still downloading or loading {self._model}."
        return None

    def _send_message(self, camera_id: bytes, message: InferenceMessage) -> None:
        # A ROUTER socket drops a message that it cannot deliver.
        self._socket.send_multipart([camera_id, encode_message(message)])
