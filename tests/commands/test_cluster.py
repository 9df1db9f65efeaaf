"""A coordinator and two nodes, each in its own network namespace, through partitions and crashes."""

import json
import re
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import msgspec
import pytest

from common.protocol.link import KeyPair
from common.protocol.messages import unpack_message
from common.runtime.names import escape_non_ascii
from crowdwatch.cluster.keys import NodeKey, read_keys, write_keys
from crowdwatch.synthetic import create_demo_scenes, write_video
from tests.support.inputs import run_crowdwatch
from tests.support.network import HOST_ADDRESSES, NamespaceNetwork
from tests.support.processes import CommandProcess, SiteClient
from tests.support.servers import PASSWORD_MARKER, MediaServer, start_subprocess, wait_until

NAME_MARKER = "corridor-of-marker-eight"  # appears in every batch
NODE_NAME_BY_HOST = {"north": "north", "south": "Süd €"}  # by machine
STANDING_ALERT_S = 48  # into the video, by when its stationary person has been an alert for some seconds
FETCH_SCRIPT = """
import sys, urllib.request as web
print(web.urlopen(web.Request(sys.argv[1], headers={"Authorization": sys.argv[2]})).read().decode())
"""


class Cluster(ExitStack):
    """A site in `directory`. The node north has a password-protected RTSP camera; south plays a file."""

    def __init__(self, directory):
        super().__init__()
        self.directory = directory
        self.cameras = {"north": NAME_MARKER, "south": "south-hall"}

    def start(self):
        directory = self.directory
        self.network = self.enter_context(NamespaceNetwork())
        write_video(create_demo_scenes()[0], directory / "hall.mp4")
        server = self.enter_context(MediaServer(directory, self.network.get_command_prefix("north")))
        north_settings = f'[cameras.{NAME_MARKER}]\nnode = "north"\nsource = "{server.build_stream_url("hall")}"\n'
        self.site = SiteClient(
            directory, north_settings + '[cameras.south-hall]\nnode = "Süd €"\nsource = "hall.mp4"\nloop = true'
        )
        self.site.run_site_command("keys", "--out", directory / "node.key")
        capture = ["tcpdump", "-Z", "root", "-U", "-i", "lan", "-w", directory / "link.pcap"]
        self.enter_context(start_subprocess(*self.network.get_command_prefix("head"), *capture))
        self.nodes = {"south": self.start_node("south")}  # A node may start first.
        self.head = self.enter_context(
            CommandProcess(
                "coordinator",
                self.site.path,
                "--address",
                HOST_ADDRESSES["head"],
                prefix=self.network.get_command_prefix("head"),
            )
        )
        self.head.wait_for_output("Console")
        wait_until(lambda: self.site.query_store("SELECT 1 FROM cameras"), 240, "south's camera")
        assert "Node north is missing" in self.site.run_site_command("status")
        # The video starts at the camera's first attempt, so that its next one, a second later, sees the person arrive.
        self.nodes["north"] = self.start_node("north")
        server.wait_for_client()
        server.publish_video(directory / "hall.mp4", "hall")
        self.published_s = time.time()
        self.wait_until_watching()

    def start_node(self, host, *, name=None, key="node.key"):
        arguments = [
            "node",
            name or NODE_NAME_BY_HOST[host],
            "--join",
            HOST_ADDRESSES["head"],
            "--key",
            self.directory / key,
        ]
        return self.enter_context(
            CommandProcess(
                *arguments, "--data-dir", self.directory / (name or host), prefix=self.network.get_command_prefix(host)
            )
        )

    def wait_until_watching(self):
        """Wait for a new observation from every camera, and return the elapsed seconds."""
        since_s = time.time()
        wait_until(lambda: self.site.has_observations_since(since_s + 1, *self.cameras.values()), 240, "watching")
        return time.time() - since_s

    def read_batches(self, host):
        return [
            unpack_message(data)
            for (data,) in self.site.query_store(
                "SELECT data FROM batches WHERE camera = ? ORDER BY id", self.cameras[host]
            )
        ]

    def query_dashboard(self, path):
        url, token_file = self.head.wait_for_output(r"dashboard: (\S+)\s.*token from (\S+)").groups()
        fetch_command = [
            *self.network.get_command_prefix("head"),
            sys.executable,
            "-c",
            FETCH_SCRIPT,
            url + path,
            f"Bearer {Path(token_file).read_text()}",
        ]
        return json.loads(subprocess.run(fetch_command, capture_output=True, check=True).stdout)["data"]["result"][
            "result"
        ]

    def partition_and_recover(self, duration_s):
        """Disconnect north for at least `duration_s` seconds, and return the alerts raised for that period."""
        self.network.disconnect_host("north")
        partition_s = time.time()
        end_s = max(partition_s + duration_s, self.published_s + STANDING_ALERT_S)
        wait_until(lambda: self.read_batches("south")[-1].until_s > end_s, duration_s + 240, "the other node's batches")
        assert self.read_batches("north")[-1].until_s < partition_s + 1
        self.network.reconnect_host("north")
        self.wait_until_watching()
        batches = self.read_batches("north")
        assert [batch.position for batch in batches] == [(1, index + 1) for index in range(len(batches))]
        assert all(batch.point_deltas for batch in batches if partition_s < batch.until_s < partition_s + duration_s)
        alerts = self.site.list_stored_alerts("--camera", self.cameras["north"])
        assert [
            bool(alert["end"])
            for alert in alerts
            if alert["kind"] == "camera_offline" and alert["raised_s"] > partition_s
        ] == [True]
        assert not any(alert["unobserved"] for alert in alerts)
        assert "0 would go (-), 0 would come (+)" in self.site.run_site_command("replay")
        return [alert for alert in alerts if alert["raised_s"] > partition_s and alert["kind"] != "camera_offline"]

    def kill_and_recover(self, command):
        """Kill and restart `command`, and return the seconds from the restart until every camera reports."""
        batches_before = {host: self.read_batches(host) for host in self.cameras}
        command.kill_all_processes()
        command.start_process()
        duration_s = self.wait_until_watching()
        if command is self.head:  # Until their Ray nodes are replaced, the old cameras still report.
            since_s = time.time() - duration_s

            def has_new_epoch(host):
                last_batch = self.read_batches(host)[-1]
                return last_batch.epoch > batches_before[host][-1].epoch and last_batch.regions is not None

            wait_until(lambda: all(map(has_new_epoch, self.cameras)), 240, "rejoining")
            duration_s = time.time() - since_s
        assert all(self.read_batches(host)[: len(stored)] == stored for host, stored in batches_before.items())
        return duration_s


@pytest.fixture(scope="module")
def cluster(program, tmp_path_factory):
    for name in ("ip", "tcpdump", "mediamtx", "ffmpeg", "openssl"):
        program(name)
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.start()
        yield cluster


@pytest.mark.ray
@pytest.mark.root
def test_each_camera_actor_runs_on_its_configured_node(cluster):
    nodes = {node["node_id"]: node["node_name"] for node in cluster.query_dashboard("/api/v0/nodes")}
    node_by_actor = {actor["name"]: nodes[actor["node_id"]] for actor in cluster.query_dashboard("/api/v0/actors")}
    assert node_by_actor == {"coordinator": HOST_ADDRESSES["head"]} | {
        f"camera:{name}": escape_non_ascii(NODE_NAME_BY_HOST[host]) for host, name in cluster.cameras.items()
    }


@pytest.mark.ray
@pytest.mark.root
def test_partition_loses_no_batch_and_a_node_with_a_wrong_key_is_rejected(cluster):
    key = read_keys(cluster.directory / "node.key", NodeKey)
    write_keys(msgspec.structs.replace(key, camera_keys=KeyPair.generate()), cluster.directory / "wrong.key")
    unauthorised_node = cluster.start_node("south", name="unauthorised", key="wrong.key")
    assert [alert["kind"] for alert in cluster.partition_and_recover(40)] == ["standing"]
    unauthorised_node.wait_for_output("this key is not the site's")
    assert [node["name"] for node in json.loads(cluster.site.run_site_command("status", "--json"))["nodes"]] == [
        "Süd €",
        "north",
    ]
    assert len(cluster.query_dashboard("/api/v0/nodes")) == 3
    assert unauthorised_node.stop_with_signal() == 0


@pytest.mark.ray
@pytest.mark.root
def test_summaries_from_both_nodes_are_merged_into_one_site_model(cluster):
    def count_sent_people(host):
        summaries = [
            summary for batch in cluster.read_batches(host) for summary in batch.summaries if summary.model == "site"
        ]
        return sum(local_cluster.count for summary in summaries for local_cluster in summary.clusters)

    def count_merged_people():
        return json.loads(cluster.site.run_site_command("status", "--json"))["people_in_site_model"]

    wait_until(lambda: count_sent_people("north") and count_sent_people("south"), 120)
    wait_until(lambda: count_merged_people() == count_sent_people("north") + count_sent_people("south"), 10)


@pytest.mark.ray
@pytest.mark.root
def test_cameras_recover_after_sigkill_of_a_node_and_of_the_head(cluster):
    cluster.nodes["south"].list_processes("ray::LiveCamera")[0].kill()
    cluster.nodes["south"].wait_for_output("Camera south-hall died, and is started again: it was killed")
    cluster.kill_and_recover(cluster.nodes["south"])
    cluster.kill_and_recover(cluster.head)
    assert cluster.nodes["north"].process.poll() is None


@pytest.mark.ray
@pytest.mark.root
def test_captured_traffic_has_no_plaintext_password_token_snapshot_or_batch(cluster):
    capture = (cluster.directory / "link.pcap").read_bytes()
    token = read_keys(cluster.directory / "node.key", NodeKey).ray_token
    assert cluster.site.query_store("SELECT 1 FROM pictures")
    assert b"CURVE" in capture
    assert [
        secret for secret in (PASSWORD_MARKER, NAME_MARKER, token, "\0\x10JFIF\0") if secret.encode() in capture
    ] == []
    assert not re.search(rb"PRI \* HTTP/2|HTTP/1\.1", capture)


@pytest.mark.slow
def test_keys_are_stable_until_replaced_and_overwrite_no_other_file(tmp_path):
    site = SiteClient(tmp_path, "")
    key_path = tmp_path / "node.key"
    key_file_contents = []
    for options in ((), (), ("--replace",)):
        assert site.run_site_command("keys", "--out", key_path, *options)
        key_file_contents.append(key_path.read_text())
    assert key_file_contents[0] == key_file_contents[1] != key_file_contents[2]
    assert key_path.stat().st_mode & 0o077 == 0
    assert "not a key file" in run_crowdwatch("keys", site.path, "--out", site.path).stderr
    assert "not a key file" in run_crowdwatch("node", "north", "--join", "192.0.2.1", "--key", site.path).stderr
