"""The tests' fault-injection scenarios on a live site, at full duration and timed. Requires root and MediaMTX."""

import random
import shutil
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from tests.commands.test_cluster import Cluster
from tests.commands.test_live import kill_processes_and_recover
from tests.coordinator.notifications import test_notifier
from tests.support.channels import start_mqtt_broker
from tests.support.evaluation.environment import VIDEO_DIRECTORY
from tests.support.processes import CommandProcess, SiteClient
from tests.support.servers import MediaServer, wait_until

KILL_TARGETS = ["ray::LiveCamera"] * 7 + ["ray::LiveCoordinator"] * 7 + ["service"] * 6
PARTITION_DURATION_S = 300
OUTAGE_DURATION_S = 60


def measure_alert_latency(directory):
    """Print the latency from an RTSP frame's arrival to its stored alert, for a site in `directory`."""
    with MediaServer(directory) as server:
        site = SiteClient(directory, f'[cameras.plaza]\nsource = "{server.build_stream_url("plaza")}"')
        with CommandProcess("run", site.path) as service:
            service.wait_for_output("Console")
            wait_until(lambda: site.query_store("SELECT 1 FROM cameras"), 180)
            server.publish_video(VIDEO_DIRECTORY / "staged-standing.mp4", "plaza")
            rows = wait_until(lambda: site.query_store("SELECT raised_s FROM alerts WHERE kind = 'standing'"), 90)
            ((raised_s,),) = rows
            latency_s = time.time() - raised_s
            print(f"An alert over RTSP was stored {latency_s:.2f} s after its triggering frame arrived")


def measure_kill_recovery(directory):
    """Print the maximum recovery time per process type in `KILL_TARGETS`, for a site in `directory`."""
    shuffled_targets = random.Random(1).sample(KILL_TARGETS, len(KILL_TARGETS))
    recoveries = kill_processes_and_recover(directory, shuffled_targets, seed=1)
    for target in sorted(set(KILL_TARGETS)):
        durations_s = [duration_s for name, duration_s in recoveries if name == target]
        print(f"{len(durations_s)} kills of {target}: recovered after at most {max(durations_s):.0f} s")


def measure_cluster_recovery(directory):
    """Print how a cluster in `directory` recovers from a network partition, a killed node and a killed head."""
    with Cluster(directory) as cluster:
        cluster.start()
        alerts = cluster.partition_and_recover(PARTITION_DURATION_S)
        print(f"After a partition of {PARTITION_DURATION_S} s every batch arrived once, with {len(alerts)} alerts")
        node_recovery_s = cluster.kill_and_recover(cluster.nodes["south"])
        print(f"After kill -9 of a node: recovered in {node_recovery_s:.0f} s")
        head_recovery_s = cluster.kill_and_recover(cluster.head)
        print(f"After kill -9 of the head: recovered in {head_recovery_s:.0f} s")


def check_notification_outage(directory):
    """Check that a site in `directory` delivers every event after an outage of the broker and the webhook."""
    # The scenario starts the broker twice. The second start ends the outage, so delaying it extends the outage.
    start_delays_s = [0, OUTAGE_DURATION_S]

    def start_delayed_broker(*arguments):
        time.sleep(start_delays_s.pop(0))
        return start_mqtt_broker(*arguments)

    with patch.object(test_notifier, "start_mqtt_broker", start_delayed_broker):
        test_notifier.deliver_after_outage(shutil.which, directory)
    assert not start_delays_s, "the broker was not restarted"
    print(f"After {OUTAGE_DURATION_S} s without broker and webhook, every event arrived at both")


SCENARIOS = {
    "latency": measure_alert_latency,
    "kills": measure_kill_recovery,
    "cluster": measure_cluster_recovery,
    "outage": check_notification_outage,
}


def main(*scenario_names):
    """Run the `SCENARIOS` in `scenario_names`, or all of them if none is given."""
    for name, run_scenario in SCENARIOS.items():
        if not scenario_names or name in scenario_names:
            with TemporaryDirectory() as directory:
                run_scenario(Path(directory))
