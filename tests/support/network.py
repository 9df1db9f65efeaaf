"""Three hosts in network namespaces, connected by a bridge in a fourth, with no external route."""

import secrets
import subprocess
from contextlib import ExitStack

HOST_ADDRESSES = {"head": "10.77.0.1", "north": "10.77.0.2", "south": "10.77.0.3"}
# The bridge's namespace has no address: Linux would reply from it even on a port that is detached from the bridge.
SWITCH_HOST = "switch"


class NamespaceNetwork(ExitStack):
    def __init__(self):
        super().__init__()
        self._namespace_prefix = f"crowdwatch-{secrets.token_hex(3)}"
        for host in (SWITCH_HOST, *HOST_ADDRESSES):
            subprocess.run(["ip", "netns", "add", self._get_namespace_name(host)], check=True)
            self.callback(subprocess.run, ["ip", "netns", "delete", self._get_namespace_name(host)])
            self._run_ip_commands(host, "link set lo up")
        self._run_ip_commands(SWITCH_HOST, "link add lan type bridge", "link set lan up")
        for host in HOST_ADDRESSES:
            self._run_ip_commands(
                SWITCH_HOST,
                f"link add name {host} type veth peer name lan netns {self._get_namespace_name(host)}",
                f"link set dev {host} up",
            )
            self._run_ip_commands(host, f"address add {HOST_ADDRESSES[host]}/24 dev lan", "link set lan up")
            self.reconnect_host(host)

    def get_command_prefix(self, host):
        """Return the arguments that run a command in the namespace of `host`."""
        return ["ip", "netns", "exec", self._get_namespace_name(host)]

    def disconnect_host(self, host):
        """Drop all packets to and from `host`, without an error or a link-down event."""
        self._run_ip_commands(SWITCH_HOST, f"link set dev {host} nomaster")

    def reconnect_host(self, host):
        self._run_ip_commands(SWITCH_HOST, f"link set dev {host} master lan")

    def _get_namespace_name(self, host):
        return f"{self._namespace_prefix}-{host}"

    def _run_ip_commands(self, host, *commands):
        for command in commands:
            subprocess.run(["ip", "-n", self._get_namespace_name(host), *command.split()], check=True)
