"""The encrypted ZeroMQ link between cameras and coordinator: its keys, and the client socket."""

import resource
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

import zmq

from common.protocol.messages import MAX_MESSAGE_BYTES, Message, pack_message, unpack_message

HEARTBEAT_INTERVAL_MS = 3000
HEARTBEAT_TIMEOUT_MS = 10_000  # a connection can stall without closing; after this timeout it is re-established
RECONNECT_INTERVAL_MS = 500
REQUIRED_OPEN_FILE_COUNT = 10_000  # for a site's maximum camera count, all reconnecting, and their nodes


@dataclass(frozen=True)
class KeyPair:
    """A CURVE key pair, in Z85."""

    public: str
    secret: str = field(repr=False)

    @classmethod
    def generate(cls) -> Self:
        public, secret = zmq.curve_keypair()
        return cls(public.decode(), secret.decode())


@dataclass(frozen=True)
class LinkConfig:
    """The coordinator's `address` and public `coordinator_key`, and the `camera_keys` that authenticate a camera."""

    address: str
    coordinator_key: str
    camera_keys: KeyPair


def raise_open_file_limit() -> None:
    """Raise the soft limit on file descriptors: each connection needs one, and the default is often 1,024."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    requested_limit = (
        REQUIRED_OPEN_FILE_COUNT if hard_limit == resource.RLIM_INFINITY else min(REQUIRED_OPEN_FILE_COUNT, hard_limit)
    )
    if soft_limit != resource.RLIM_INFINITY and soft_limit < requested_limit:
        resource.setrlimit(resource.RLIMIT_NOFILE, (requested_limit, hard_limit))


def open_socket(context: zmq.Context[zmq.Socket[bytes]], socket_type: int) -> zmq.Socket[bytes]:
    """Create a socket of `socket_type` in `context`, with no linger period and a bounded message size."""
    socket = context.socket(socket_type)
    socket.set(zmq.LINGER, 0)
    socket.set(zmq.MAXMSGSIZE, MAX_MESSAGE_BYTES)
    return socket


class Uplink:
    """The client socket that connects to the coordinator of `link`.

    If `lossless`, sending blocks and queues. Otherwise a message that cannot be sent at once is dropped, and the caller
    retries.
    """

    def __init__(self, link: LinkConfig, *, lossless: bool = False) -> None:
        self._flags = 0 if lossless else zmq.DONTWAIT
        self.socket = open_socket(zmq.Context.instance(), zmq.DEALER)
        self.socket.set_string(zmq.CURVE_SERVERKEY, link.coordinator_key)
        self.socket.set_string(zmq.CURVE_PUBLICKEY, link.camera_keys.public)
        self.socket.set_string(zmq.CURVE_SECRETKEY, link.camera_keys.secret)
        if not lossless:
            self.socket.set(zmq.IMMEDIATE, 1)
            self.socket.set(zmq.HEARTBEAT_IVL, HEARTBEAT_INTERVAL_MS)
            self.socket.set(zmq.HEARTBEAT_TIMEOUT, HEARTBEAT_TIMEOUT_MS)
            self.socket.set(zmq.CONNECT_TIMEOUT, HEARTBEAT_INTERVAL_MS)
            self.socket.set(zmq.HANDSHAKE_IVL, HEARTBEAT_TIMEOUT_MS)
            self.socket.set(zmq.RECONNECT_IVL, RECONNECT_INTERVAL_MS)
        self._address = link.address
        self._last_success_s = time.monotonic()
        self.socket.connect(link.address)

    def send(self, message: Message) -> bool:
        """Send `message`, and return whether the socket accepted it."""
        try:
            self.socket.send(pack_message(message), self._flags)
        except zmq.Again:
            self._reconnect_after_timeout()
            return False
        self._last_success_s = time.monotonic()
        return True

    def receive(self, timeout_s: float | None = None) -> Message | None:
        """Return the next message, or None after `timeout_s` seconds. With `timeout_s=None`, block indefinitely."""
        timeout_ms = None if timeout_s is None else int(1000 * timeout_s)
        is_readable = self.socket.poll(timeout_ms)
        return unpack_message(self.socket.recv()) if is_readable else None

    def close(self) -> None:
        self.socket.close()

    def _reconnect_after_timeout(self) -> None:
        """ZeroMQ reconnects by itself after a lost connection, but never after a reply that breaks its protocol."""
        if time.monotonic() - self._last_success_s > HEARTBEAT_TIMEOUT_MS / 1000:
            self._last_success_s = time.monotonic()
            with suppress(zmq.ZMQError):  # The socket may have dropped the endpoint already.
                self.socket.disconnect(self._address)
            self.socket.connect(self._address)
