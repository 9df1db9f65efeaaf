"""Crowd alerts that are one event are one incident: from `analyze`, live, after a restart and on MQTT."""

import json
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

from common.config.site import Site
from common.protocol.messages import BatchEnvelope, ViewMetadata, pack_message
from coordinator.alerts import incidents
from coordinator.alerts.incidents import INCIDENT_RETENTION_S, MAX_ALERT_GAP_S, IncidentCorrelator
from coordinator.records.alerts import Alert
from edge.batcher import Batcher
from tests.support.channels import start_mqtt_broker, start_mqtt_subscriber, start_notifier
from tests.support.inputs import (
    analyze_paths,
    make_congestion_paths,
    make_surge_paths,
    make_walking_paths,
    read_alerts,
    run_crowdwatch,
    write_paths_csv,
)
from tests.support.servers import find_free_port, wait_until
from tests.support.simulation import SiteSimulation, generate_observations

SITE_SETTINGS = """
[cameras]
north = { source = "a.mp4", label = "North gate", group = "North stand", neighbours = ["stairs"] }
stairs = { source = "a.mp4", label = "Stairs 2" }
level = { source = "a.mp4", label = "Level 1 east", neighbours = ["stairs"] }
south = { source = "a.mp4", label = "South gate" }
"""
EXPECTED_SPREAD = "Spreading from North gate to Stairs 2 to Level 1 east."
TRACKS_ONLY_VIEW = ViewMetadata((640, 360), 10)  # in a video, optical flow would have to confirm a stampede
STAMPEDE_START_TIMES_S = {"north": 20, "stairs": 26, "level": 32, "south": 22}


def make_stampede_paths(start_times_s):
    return {
        name: [*make_surge_paths(start_s, 10, 4, 2), *make_walking_paths(12)] for name, start_s in start_times_s.items()
    }


def send_batches(site, paths, durations_s, restart_s=None):
    """Send each camera's batches to the service. A camera stops sending after its entry in `durations_s`."""
    feeds = {
        name: (Batcher(name, None, epoch=1), generate_observations(paths[name], durations_s[name])) for name in paths
    }
    last_positions = dict.fromkeys(paths, (0, 0))
    for second in range(max(durations_s.values())):
        if second == restart_s:
            site.restart_coordinator()
        for name, (batcher, observations) in feeds.items():
            if second < durations_s[name]:
                batch = batcher.build_batch(replace(next(observations), view=TRACKS_ONLY_VIEW, regions=None))
                envelope = BatchEnvelope(last_positions[name], pack_message(batch))
                site.service.receive_message(name.encode(), pack_message(envelope), site.now)
                last_positions[name] = batch.position
        site.advance_one_second()


@pytest.mark.slow
def test_analyze_groups_neighbouring_stampedes_and_separates_a_distant_one(tmp_path):
    (tmp_path / "site.toml").write_text(SITE_SETTINGS)
    inputs = [
        write_paths_csv(tmp_path / f"{name}.csv", paths)
        for name, paths in make_stampede_paths(STAMPEDE_START_TIMES_S).items()
    ]
    process = run_crowdwatch(
        "analyze", *inputs, "--config", tmp_path / "site.toml", "--out", tmp_path / "out", "--no-ray"
    )
    alerts_by_camera = {
        alert["camera"]: alert for alert in read_alerts(tmp_path / "out") if alert["kind"] == "stampede"
    }
    assert {name: (alert["incident"], alert["spread"]) for name, alert in alerts_by_camera.items()} == {
        **dict.fromkeys(("north", "stairs", "level"), (alerts_by_camera["north"]["id"], EXPECTED_SPREAD)),
        "south": (alerts_by_camera["south"]["id"], None),
    }
    assert "at North gate (North stand). " in alerts_by_camera["north"]["reason"]
    assert (alerts_by_camera["north"]["label"], alerts_by_camera["north"]["group"]) == ("North gate", "North stand")
    assert "One incident of 3 alerts (stampede), " in process.stdout
    assert EXPECTED_SPREAD in " ".join(process.stdout.split())


def test_cameras_without_neighbours_are_never_correlated(tmp_path):
    alerts = analyze_paths(tmp_path, **make_stampede_paths({"north": 20, "stairs": 20}))
    assert [(alert.incident, alert.spread) for alert in alerts] == [(alert.id, None) for alert in alerts] != []


@pytest.mark.parametrize("restart_s", [None, 30, 44])
def test_linking_alert_merges_two_closed_incidents_across_a_restart(tmp_path, restart_s):
    site = SiteSimulation(tmp_path, SITE_SETTINGS)
    start_times_s = {"north": 20, "level": 24, "stairs": 46}
    send_batches(site, make_stampede_paths(start_times_s), dict.fromkeys(start_times_s, 65), restart_s)
    north, level, stairs = site.list_stored_alerts("stampede")
    assert max(north.end_s, level.end_s) < stairs.start_s
    expected_spread = "Spreading from North gate and Level 1 east to Stairs 2."
    assert {(alert.incident, alert.spread) for alert in (north, level, stairs)} == {(north.id, expected_spread)}


def test_unobserved_alert_stays_unobserved_when_its_incident_spreads(tmp_path):
    site = SiteSimulation(tmp_path, SITE_SETTINGS)
    send_batches(
        site,
        {"north": make_congestion_paths(10, 90), "stairs": make_congestion_paths(40, 90)},
        {"north": 25, "stairs": 55},
    )
    north, stairs = site.list_stored_alerts("congestion")
    assert north.unobserved
    assert north.spread == stairs.spread == "Spreading from North gate to Stairs 2."


def test_mqtt_alerts_share_an_incident_only_among_neighbours(program, tmp_path):
    port = find_free_port()
    site = SiteSimulation(tmp_path, f"mqtt.url = 'mqtt://127.0.0.1:{port}'\n{SITE_SETTINGS}")

    def get_published_alerts(event):
        bodies = [json.loads(body) for topic, body in list(received_messages) if topic.endswith("/stampede")]
        return {body["alert"]["camera"]: body["alert"] for body in bodies if body["event"] == event}

    with (
        start_mqtt_broker(program, tmp_path, port),
        start_mqtt_subscriber(port) as received_messages,
        start_notifier(site),
    ):
        send_batches(site, make_stampede_paths(STAMPEDE_START_TIMES_S), dict.fromkeys(STAMPEDE_START_TIMES_S, 55))
        wait_until(lambda: len(get_published_alerts("closed")) == 4, 10)
    opened_alerts = get_published_alerts("opened")
    assert {opened_alerts[name]["incident"] for name in ("north", "stairs", "level")} == {opened_alerts["north"]["id"]}
    assert opened_alerts["south"]["incident"] == opened_alerts["south"]["id"]
    assert opened_alerts["level"]["spread"] == get_published_alerts("closed")["north"]["spread"] == EXPECTED_SPREAD


def make_corridor_site(camera_count):
    """Return a site of `camera_count` cameras, each a neighbour of the previous one."""
    return Site(
        cameras={f"c{index}": {"neighbours": [f"c{index - 1}"] if index else []} for index in range(camera_count)}
    )


def make_crowd_alert(alert_id, camera, start_s, end_s):
    times = {"start_s": start_s, "raised_s": start_s, "end_s": end_s}
    return Alert(id=str(alert_id), camera=f"c{camera}", kind="surge", x=0, y=0, score=1, reason="", **times)


def correlate_alerts(correlator, alerts):
    alerts_by_id = {}
    for alert in alerts:
        alerts_by_id |= {updated.id: updated for updated in correlator.correlate_alert(alert, alert.end_s)}
    return alerts_by_id


@pytest.mark.parametrize("seed", range(20))
def test_incidents_are_connected_components_regardless_of_arrival_order(seed):
    rng = np.random.default_rng(seed)
    samples = zip(rng.integers(8, size=30), rng.uniform(0, 700, 30), rng.uniform(1, 60, 30), strict=True)
    alerts = [
        make_crowd_alert(index, camera, start_s, start_s + duration_s)
        for index, (camera, start_s, duration_s) in enumerate(samples)
    ]
    expected_groups = {alert.id: {alert.id} for alert in alerts}
    for first, second in combinations(alerts, 2):
        camera_distance = abs(int(first.camera[1]) - int(second.camera[1]))
        gap_s = max(first.start_s - second.end_s, second.start_s - first.end_s)
        if camera_distance <= 1 and gap_s <= MAX_ALERT_GAP_S:
            merged_group = expected_groups[first.id] | expected_groups[second.id]
            expected_groups |= dict.fromkeys(merged_group, merged_group)
    alerts_by_id = correlate_alerts(IncidentCorrelator(make_corridor_site(8)), alerts)
    for alert in alerts_by_id.values():
        assert {other.id for other in alerts_by_id.values() if other.incident == alert.incident} == expected_groups[
            alert.id
        ]
        assert alert.spread == alerts_by_id[alert.incident].spread


@pytest.mark.parametrize(
    ("start_times_s", "expected_spread"),
    [
        ([5, 0, 6], "Spreading from c1 to c0 and c2."),
        ([0, 0.5], "At c0 and c1 at the same time."),
        ([0, 0.7, 1.4], "At c0, c1 and c2."),
        (range(0, 45, 5), "Spreading from c0 to c1, and on as far as c8."),
    ],
)
def test_spread_orders_only_distinguishable_start_times(start_times_s, expected_spread):
    alerts = [make_crowd_alert(index, index, start_s, 60) for index, start_s in enumerate(start_times_s)]
    assert {alert.spread for alert in correlate_alerts(IncidentCorrelator(make_corridor_site(9)), alerts).values()} == {
        expected_spread
    }


def test_expired_incidents_and_excess_alerts_are_evicted(monkeypatch):
    monkeypatch.setattr(incidents, "MAX_INCIDENT_ALERT_COUNT", 10)
    correlator = IncidentCorrelator(make_corridor_site(2))
    correlate_alerts(correlator, [make_crowd_alert(index, 0, 10 * index, 10 * index + 5) for index in range(50)])
    assert len(correlator.correlate_alert(make_crowd_alert("neighbour", 1, 500, 505), 505)) == 10
    correlate_alerts(correlator, [make_crowd_alert("later", 0, 600 + INCIDENT_RETENTION_S, 605 + INCIDENT_RETENTION_S)])
    assert [alert.incident for alert in correlator.correlate_alert(make_crowd_alert("late", 0, 500, 505), 505)] == [
        "late"
    ]
