"""The messages between cameras and their node's inference server, over a Unix socket in a private directory."""

from typing import Self

import msgspec
import numpy as np
import zmq

from common.geometry.arrays import ByteArray, FloatArray
from common.protocol.messages import WireRecord


class SlotRequest(WireRecord, frozen=True, tag=0):
    """A live camera's request for an inference slot, with a `priority` from 0 to 1."""

    priority: float


class SlotGrant(WireRecord, frozen=True, tag=1):
    deadline_s: float
    """On the machine's monotonic clock. A frame may be sent until then."""


class InferenceRequest(WireRecord, frozen=True, tag=2):
    request_id: int
    shape: tuple[int, ...]
    pixels: bytes

    @classmethod
    def from_image(cls, image: ByteArray, request_id: int = 0) -> Self:
        """Create the request `request_id` for the BGR `image`."""
        return cls(request_id, image.shape, image.tobytes())

    @property
    def image(self) -> ByteArray:
        return np.frombuffer(self.pixels, np.uint8).reshape(self.shape)


class InferenceResponse(WireRecord, frozen=True, tag=3):
    request_id: int
    detection_rows: list[list[float]]

    @property
    def detections(self) -> FloatArray:
        return np.array(self.detection_rows, float).reshape(-1, 5)


class Ping(WireRecord, frozen=True, tag=4):
    """Requests an `InferenceStatus`."""


class InferenceStatus(WireRecord, frozen=True, tag=5):
    error: str | None


InferenceMessage = SlotRequest | SlotGrant | InferenceRequest | InferenceResponse | Ping | InferenceStatus
_MESSAGE_DECODER: msgspec.msgpack.Decoder[InferenceMessage] = msgspec.msgpack.Decoder(InferenceMessage)
encode_message = msgspec.msgpack.encode
decode_message = _MESSAGE_DECODER.decode


def create_local_socket(socket_type: int) -> zmq.Socket[bytes]:
    """Create a ZeroMQ socket of `socket_type` that discards unsent messages when closed."""
    socket: zmq.Socket[bytes] = zmq.Context.instance().socket(socket_type)
    socket.set(zmq.LINGER, 0)
    return socket
