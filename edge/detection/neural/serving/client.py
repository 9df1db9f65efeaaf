"""A live camera's client of its node's inference server. It never blocks: a message that cannot be sent is dropped."""

import math
import time
from collections.abc import Callable

import zmq

from common.geometry.arrays import ByteArray, FloatArray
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

SLOT_REQUEST_INTERVAL_S = 0.4  # unless the priority has risen; each request uses some of the CPU budget
RESPONSE_TIMEOUT_S = 30.0  # before an unresponsive server is reported; a restart takes less
MAX_QUEUED_MESSAGE_COUNT = 8  # for a server that has stopped reading


class SocketInferenceClient:
    """An `InferenceClient` for the server at the ZeroMQ `address`."""

    def __init__(self, address: str) -> None:
        self._socket = create_local_socket(zmq.DEALER)
        self._socket.set(zmq.IMMEDIATE, 1)
        self._socket.set(zmq.SNDHWM, MAX_QUEUED_MESSAGE_COUNT)
        self._socket.connect(address)
        self._slot_deadline_s = self._last_request_s = -math.inf
        self._unanswered_since_s = math.inf
        self._priority = 0.0
        self._request_id = 0
        self._detections: FloatArray | None = None
        self._server_error: str | None = None
        self.inference_count = 0
        """The number of completed inferences."""

    def request_inference(self, priority: float, get_image: Callable[[], ByteArray]) -> bool:
        """Send the frame from `get_image` if a slot has been granted; otherwise request a slot with `priority`."""
        self._receive_messages()
        time_s = time.monotonic()
        if time_s < self._slot_deadline_s:
            self._slot_deadline_s = self._last_request_s = -math.inf
            self._request_id += 1
            self._detections = None
            return self._send_message(InferenceRequest.from_image(get_image(), self._request_id))
        is_request_due = time_s - self._last_request_s >= SLOT_REQUEST_INTERVAL_S or priority > self._priority
        if is_request_due and self._send_message(SlotRequest(float(priority))):
            self._last_request_s = time_s
            self._priority = priority
        return False

    def poll_result(self) -> FloatArray | None:
        self._receive_messages()
        detections = self._detections
        self._detections = None
        return detections

    def check_health(self) -> str | None:
        """Return the server's error, if any, and ping it again. Call this about once a second."""
        self._receive_messages()
        self._send_message(Ping())
        time_s = time.monotonic()
        self._unanswered_since_s = min(self._unanswered_since_s, time_s)
        if time_s - self._unanswered_since_s > RESPONSE_TIMEOUT_S:
            return "The detector does not answer."
        return self._server_error

    def close(self) -> None:
        self._socket.close()

    def _send_message(self, message: InferenceMessage) -> bool:
        try:
            self._socket.send(encode_message(message), zmq.DONTWAIT, copy=False)
        except zmq.Again:
            return False
        return True

    def _receive_messages(self) -> None:
        while self._socket.poll(0):
            self._unanswered_since_s = math.inf
            match decode_message(self._socket.recv()):
                case SlotGrant(deadline_s):
                    self._slot_deadline_s = deadline_s
                case InferenceResponse() as response if response.request_id == self._request_id:
                    self._detections = response.detections
                    self.inference_count += 1
                case InferenceStatus(error):
                    self._server_error = error
