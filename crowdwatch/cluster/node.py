"""Runs this machine as a worker node of a site, and rejoins whenever the head restarts."""

import json
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from common.config.model_names import resolve_model_name
from common.protocol.link import Uplink
from common.protocol.messages import InvalidMessageError, NodeHeartbeat, NodeHeartbeatReply
from common.runtime.crash_reports import drain_crash_reports
from common.runtime.names import escape_non_ascii
from crowdwatch.cluster import data_directory
from crowdwatch.cluster.head import CLEANUP_INTERVAL_S, format_versions
from crowdwatch.cluster.keys import NodeKey, configure_tls
from crowdwatch.cluster.ray_launcher import ACTOR_RESOURCE_CAPACITY, ACTOR_RESOURCE_NAME, OBJECT_STORE_BYTES
from edge.detection.neural.models.loading import load_network

HEARTBEAT_INTERVAL_S = 1.0
REPLY_WARNING_TIMEOUT_S = 10.0  # without a heartbeat reply, before a warning is printed
RESTART_DELAY_S = 3.0  # after Ray has exited
RAY_LOG_FILE_NAME = "ray-start.log"


class WorkerNode:
    """The node `name` of the site whose head is at `head_address`, authenticated by `node_key`.

    `data_dir` holds the spool, and `print_message` receives status messages. `detector` is this machine's copy of the
    site's model, if it has another name here.
    """

    def __init__(
        self,
        name: str,
        head_address: str,
        node_key: NodeKey,
        data_dir: Path,
        print_message: Callable[[str], None],
        detector: str | None = None,
    ) -> None:
        self._detector = resolve_model_name(detector, Path()) if detector else None
        self._name = name
        self._head_address = head_address
        self._node_key = node_key
        self._data_dir = data_dir
        self._print_message = print_message
        self._last_status_message = ""
        self._last_reply_s = time.monotonic()

    def run(self) -> None:
        """Join the head whenever it replies with matching versions. Runs until interrupted."""
        if self._detector:
            load_network(self._detector)
        with (
            data_directory.lock_data_directory(self._data_dir),
            closing(Uplink(self._node_key.create_link(self._head_address))) as uplink,
        ):
            while True:
                reply = self._send_heartbeat(uplink, boot_id="")
                if not reply:
                    continue
                if reply.versions == format_versions():
                    self._run_ray_node(uplink, reply.cluster_id)
                else:
                    self._report_status(
                        f"Not joining: this node has {format_versions()}, and the coordinator {reply.versions}."
                    )

    def _run_ray_node(self, uplink: Uplink, cluster_id: str) -> None:
        """Run one Ray node, until it exits or the head's `cluster_id` changes. Missing replies do not stop it."""
        boot_id = secrets.token_hex(8)
        local_address = self._find_local_address()
        last_cleanup_s = time.monotonic()
        with data_directory.create_service_home_directory(
            self._data_dir, token=self._node_key.ray_token, is_distributed=True
        ) as home_directory:
            configure_tls(self._node_key, local_address, home_directory)
            node = data_directory.export_node_context(self._data_dir, home_directory, self._detector)
            ray_process = self._start_ray_process(boot_id, local_address, home_directory)
            while ray_process.poll() is None:
                for crash_report in drain_crash_reports(node.crash_directory):
                    self._print_message(crash_report)
                reply = self._send_heartbeat(uplink, boot_id)
                if reply and reply.cluster_id != cluster_id:
                    self._report_status("The coordinator has restarted. Joining it again.")
                    return
                if reply:
                    self._report_status(
                        f"Node {self._name} has joined {self._head_address}. Its cameras are the site file's to name."
                    )
                if time.monotonic() - last_cleanup_s > CLEANUP_INTERVAL_S:
                    last_cleanup_s = time.monotonic()
                    data_directory.clean_up_home_directory(home_directory)
            log_text = (home_directory / RAY_LOG_FILE_NAME).read_text(errors="replace")
        last_line = log_text.strip().rpartition("\n")[2]
        self._report_status(f"Ray has stopped on this node ({last_line}). Starting it again.")
        time.sleep(RESTART_DELAY_S)

    def _start_ray_process(self, boot_id: str, local_address: str, home_directory: Path) -> subprocess.Popen[bytes]:
        command = [
            sys.executable,
            "-m",
            "ray.scripts.scripts",
            "start",
            "--block",
            "--disable-usage-stats",
            f"--address={self._head_address}:{self._node_key.port + 1}",
            f"--node-ip-address={local_address}",
            f"--node-name={escape_non_ascii(self._name)}",
            f"--labels=crowdwatch={boot_id}",
            f"--temp-dir={home_directory / 'ray'}",
            "--num-cpus=0",
            "--num-gpus=0",
            f"--object-store-memory={OBJECT_STORE_BYTES}",
            f"--resources={json.dumps({ACTOR_RESOURCE_NAME: ACTOR_RESOURCE_CAPACITY})}",
            "--dashboard-agent-listen-port=0",
            "--min-worker-port=0",
            "--max-worker-port=0",
        ]
        with (home_directory / RAY_LOG_FILE_NAME).open("w") as log_file:
            return subprocess.Popen(
                command, cwd=home_directory, stdin=subprocess.DEVNULL, stdout=log_file, stderr=log_file, process_group=0
            )

    def _send_heartbeat(self, uplink: Uplink, boot_id: str) -> NodeHeartbeatReply | None:
        """Send a heartbeat, and return the last reply received within `HEARTBEAT_INTERVAL_S`."""
        uplink.send(NodeHeartbeat(self._name, boot_id, format_versions(), time.time()))
        reply = None
        deadline_s = time.monotonic() + HEARTBEAT_INTERVAL_S
        while (remaining_s := deadline_s - time.monotonic()) > 0:
            with suppress(InvalidMessageError):
                message = uplink.receive(remaining_s + 0.001)
                if isinstance(message, NodeHeartbeatReply):
                    reply = message
                    self._last_reply_s = time.monotonic()
        if time.monotonic() - self._last_reply_s > REPLY_WARNING_TIMEOUT_S:
            endpoint = f"{self._head_address} port {self._node_key.port}"
            self._report_status(
                f"No answer from {endpoint}: it is down or cut off, or this key is not the site's. Still trying."
            )
        return reply

    def _find_local_address(self) -> str:
        """Return the IP address of the interface that routes to the head. No packet is sent."""
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as udp_socket:
            udp_socket.connect((self._head_address, self._node_key.port))
            return str(udp_socket.getsockname()[0])

    def _report_status(self, message: str) -> None:
        """Print `message`, unless it repeats the previous status."""
        if message != self._last_status_message:
            self._last_status_message = message
            self._print_message(message)
