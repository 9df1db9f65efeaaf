"""The network namespaces that the multi-machine tests use."""

import subprocess
import sys

import pytest

from tests.support.network import HOST_ADDRESSES, NamespaceNetwork

RECEIVER_SCRIPT = """
import socket
listener = socket.socket(type=socket.SOCK_DGRAM)
listener.bind(("", 7600))
listener.settimeout(20)
print(flush=True)
while (word := listener.recv(100).decode()) != "end":
    print(word)
"""
SENDER_SCRIPT = (
    "import socket, sys; socket.socket(type=socket.SOCK_DGRAM).sendto(sys.argv[1].encode(), (sys.argv[2], 7600))"
)


@pytest.mark.root
def test_partition_blocks_packets_after_the_arp_cache_is_flushed(program):
    program("ip")
    with NamespaceNetwork() as network:

        def send_datagram(host, payload):
            subprocess.run(
                [
                    *network.get_command_prefix(host),
                    sys.executable,
                    "-c",
                    SENDER_SCRIPT,
                    payload,
                    HOST_ADDRESSES["head"],
                ],
                check=True,
            )

        with subprocess.Popen(
            [*network.get_command_prefix("head"), sys.executable, "-c", RECEIVER_SCRIPT], stdout=subprocess.PIPE
        ) as head:
            head.stdout.readline()
            send_datagram("north", "before")
            network.disconnect_host("north")
            subprocess.run(
                [*network.get_command_prefix("north"), "ip", "neighbour", "flush", "all"], check=True
            )  # as when the entries expire, after about 30 s
            send_datagram("north", "during")
            send_datagram("south", "end")
            assert head.stdout.read().split() == [b"before"]
