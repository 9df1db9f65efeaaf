"""The coordinator's end of the ZeroMQ link. The handshake accepts only peers that have the cameras' key."""

import zmq
from zmq.auth.thread import ThreadAuthenticator

from common.config.site import MAX_CAMERAS
from common.protocol.link import (
    HEARTBEAT_INTERVAL_MS,
    HEARTBEAT_TIMEOUT_MS,
    KeyPair,
    open_socket,
    raise_open_file_limit,
)
from common.protocol.messages import Message, pack_message
from common.runtime.errors import CrowdwatchError

RECEIVE_HIGH_WATER_MARK = 100  # messages queued for each peer; bounds the memory that one camera can use


class CameraListener:
    """A CURVE ROUTER socket bound to `address`, which uses `server_keys` and accepts only `camera_public_key`.

    `lossless` disables ZeroMQ's heartbeats, so that a slow peer is never disconnected.
    """

    def __init__(self, address: str, server_keys: KeyPair, camera_public_key: str, *, lossless: bool = False) -> None:
        raise_open_file_limit()
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        self._authenticator = ThreadAuthenticator(self._context)
        self._authenticator.start()
        self._authenticator.certs["*"] = {camera_public_key.encode(): True}
        self._socket = open_socket(self._context, zmq.ROUTER)
        self._socket.set(zmq.CURVE_SERVER, 1)
        self._socket.set_string(zmq.CURVE_SECRETKEY, server_keys.secret)
        self._socket.set(zmq.RCVHWM, RECEIVE_HIGH_WATER_MARK)
        self._socket.set(zmq.BACKLOG, MAX_CAMERAS)  # After a restart, all cameras connect simultaneously.
        if not lossless:
            self._socket.set(zmq.HEARTBEAT_IVL, 3 * HEARTBEAT_INTERVAL_MS)
            self._socket.set(zmq.HEARTBEAT_TIMEOUT, 3 * HEARTBEAT_TIMEOUT_MS)
        try:
            self._socket.bind(address)
        except zmq.ZMQError as error:
            self.close()
            reason = zmq.strerror(error.errno or 0)
            raise CrowdwatchError(f"Cannot listen for cameras on {address}: {reason}.") from None
        self.address = self._socket.getsockopt_string(zmq.LAST_ENDPOINT)

    def receive_message(self, timeout_s: float | None = None) -> tuple[bytes, bytes] | None:
        """Return the sender's routing id and the payload, or None after `timeout_s` seconds (None: no timeout).

        The protocol has no multipart messages, so one is returned with an empty payload.
        """
        # Polling first, or using pyzmq's multipart calls, would cost more than the rest of this method.
        timeout_ms = -1 if timeout_s is None else int(1000 * timeout_s)
        self._socket.set(zmq.RCVTIMEO, timeout_ms)
        try:
            routing_id = self._socket.recv()
        except zmq.Again:
            return None
        frame = self._socket.recv(copy=False)
        if frame.more:
            self._socket.recv_multipart()
            return routing_id, b""
        return routing_id, frame.bytes

    def send_message(self, routing_id: bytes, message: Message) -> None:
        """Send `message` to the peer `routing_id` without blocking. A camera repeats a request whose reply is lost."""
        payload = pack_message(message)
        self._socket.send(routing_id, zmq.SNDMORE)
        self._socket.send(payload)

    def close(self) -> None:
        """Release the socket, the authenticator's thread and the context."""
        self._socket.close()
        self._authenticator.stop()
        self._context.term()
