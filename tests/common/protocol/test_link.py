"""The client socket of the link, which nodes and cameras both use."""

import socket
from contextlib import suppress

import pytest

from common.protocol import link
from common.protocol.link import KeyPair, LinkConfig, Uplink
from common.protocol.messages import NodeHeartbeat
from coordinator.ingest.listener import CameraListener
from tests.support.servers import wait_until

GREETING_WITHOUT_CURVE = b"\xff" + bytes(8) + b"\x7f\x03\x00" + b"NULL".ljust(52, b"\0")


@pytest.mark.parametrize("reply", [b"HTTP/1.1 400 Bad Request\r\n\r\n", GREETING_WITHOUT_CURVE], ids=["web", "other"])
@pytest.mark.slow
def test_uplink_reconnects_after_reply_in_other_protocol(reply, monkeypatch):
    monkeypatch.setattr(link, "HEARTBEAT_TIMEOUT_MS", 1000)
    coordinator_keys = KeyPair.generate()
    camera_keys = KeyPair.generate()
    heartbeat = NodeHeartbeat("north", "", "", 0.0)
    with socket.create_server(("127.0.0.1", 0)) as other_server:
        address = f"tcp://127.0.0.1:{other_server.getsockname()[1]}"
        uplink = Uplink(LinkConfig(address, coordinator_keys.public, camera_keys))
        with other_server.accept()[0] as connection, suppress(ConnectionResetError):
            connection.sendall(reply)
            while connection.recv(4096):
                pass
    listener = CameraListener(address, coordinator_keys, camera_keys.public)
    try:
        wait_until(lambda: uplink.send(heartbeat) and listener.receive_message(0.1), 10, "a new connection")
    finally:
        uplink.close()
        listener.close()
