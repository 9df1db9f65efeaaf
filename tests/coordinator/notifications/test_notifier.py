"""Delivery of alerts to a real MQTT broker and a real HTTP server."""

import base64
import hmac
import json
import socket
from contextlib import ExitStack

import pytest

from coordinator.notifications import notifier, outbox
from coordinator.notifications.mqtt import MqttSender
from coordinator.records.alerts import Alert
from tests.support.channels import (
    parse_events,
    start_mqtt_broker,
    start_mqtt_subscriber,
    start_notifier,
    start_webhook_server,
)
from tests.support.inputs import make_standing_path
from tests.support.servers import find_free_port, wait_until
from tests.support.simulation import SiteSimulation, generate_observations


def deliver_after_outage(program, directory):
    """Raise alerts while both channels are down, restart the coordinator, and assert that all events arrive.

    Return the webhook's requests.
    """
    mqtt_port = find_free_port()
    webhook_port = find_free_port()
    webhook_config = f"[webhooks.radio]\nurl = 'http://127.0.0.1:{webhook_port}/'\nsecret = 's3'"
    site = SiteSimulation(directory, f"mqtt.url = 'mqtt://127.0.0.1:{mqtt_port}'\n{webhook_config}")
    with ExitStack() as stack:
        with start_mqtt_broker(program, directory, mqtt_port):
            mqtt_messages = stack.enter_context(start_mqtt_subscriber(mqtt_port))
        with start_notifier(site):
            site.replay_observations(
                generate_observations([make_standing_path(20, 40), make_standing_path(100, 40)], 200)
            )
            assert len(site.list_stored_alerts()) == 2  # Detection is not blocked.
            wait_until(lambda: len(site.outbox.channel_errors) == 2)
        site.restart_coordinator()
        stack.enter_context(start_notifier(site))
        stack.enter_context(start_mqtt_broker(program, directory, mqtt_port))
        webhook_requests = stack.enter_context(start_webhook_server(webhook_port))

        def has_received_all_events():
            webhook_event_count = len(parse_events(body for _, body in webhook_requests))
            mqtt_event_count = sum("alerts" in topic for topic, _ in mqtt_messages)
            return webhook_event_count == mqtt_event_count == 4

        def advance_and_check_outbox_empty():
            site.advance_one_second()
            return not site.query_store("SELECT * FROM outbox")

        wait_until(has_received_all_events)
        wait_until(advance_and_check_outbox_empty)
    expected_ids = [
        f"{alert.id}-{event_name}"
        for alert in site.list_stored_alerts("standing")
        for event_name in ("opened", "closed")
    ]
    webhook_bodies = [body for _, body in webhook_requests]
    mqtt_bodies = [body for topic, body in mqtt_messages if "alerts" in topic]
    for bodies in (webhook_bodies, mqtt_bodies):
        assert [event["id"] for event in parse_events(bodies)] == expected_ids
    return webhook_requests


def test_every_event_is_delivered_after_an_outage_signed_and_marked_late(program, tmp_path, monkeypatch):
    monkeypatch.setattr(outbox, "LATE_THRESHOLD_S", -1e12)  # The simulated clock differs from the wall clock.
    webhook_requests = deliver_after_outage(program, tmp_path)
    assert all(event["late"] for event in parse_events(body for _, body in webhook_requests))
    for headers, body in webhook_requests:
        signed_content = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
        assert (
            headers["webhook-signature"]
            == "v1," + base64.b64encode(hmac.digest(b"s3", signed_content, "sha256")).decode()
        )


def test_event_is_late_only_after_ten_seconds():
    assert [outbox.OutboxEvent("id", 100, "{}").to_message(now_s)["late"] for now_s in (101, 111)] == [False, True]


def test_camera_name_is_one_topic_level_and_a_crash_publishes_offline(program, tmp_path, monkeypatch):
    port = find_free_port()
    site = SiteSimulation(tmp_path, f"mqtt.url = 'mqtt://127.0.0.1:{port}'")
    sender = MqttSender(site.site.mqtt)
    monkeypatch.setattr(notifier, "create_sender", lambda *_: sender)
    with start_mqtt_broker(program, tmp_path, port), start_mqtt_subscriber(port) as mqtt_messages, start_notifier(site):
        for index, name in enumerate(("<b>Süd</b>", "=1+1", "a/#")):
            fields = {"start_s": 0, "raised_s": 0, "end_s": None, "x": 0, "y": 0, "score": 1, "reason": ""}
            site.service.publish_alert(Alert(id=str(index), camera=name, kind="surge", **fields), site.now)
        site.service.commit_changes()
        wait_until(lambda: len(mqtt_messages) >= 5)
        assert {topic: json.loads(body)["alert"]["camera"] for topic, body in mqtt_messages if "alerts" in topic} == {
            "crowdwatch/alerts/%3Cb%3ES%C3%BCd%3C%2Fb%3E/surge": "<b>Süd</b>",
            "crowdwatch/alerts/%3D1%2B1/surge": "=1+1",
            "crowdwatch/alerts/a%2F%23/surge": "a/#",
        }
        assert json.loads(dict(mqtt_messages)["crowdwatch/heartbeat"])["blind_cameras"] == 3
        assert dict(mqtt_messages)["crowdwatch/status"] == "online"
        sender._client.socket().shutdown(socket.SHUT_RDWR)  # As in a crash: no DISCONNECT packet.
        wait_until(lambda: ("crowdwatch/status", "offline") in mqtt_messages)


@pytest.mark.parametrize(
    ("site_settings", "webhook_settings", "expected_kinds"),
    [("", "", ["standing", "test"]), ("commissioning = true", "", ["test"]), ("", "kinds = ['stampede']", ["test"])],
)
@pytest.mark.slow
def test_kind_filter_and_commissioning_select_events_but_test_alerts_always_pass(
    tmp_path, site_settings, webhook_settings, expected_kinds
):
    site = SiteSimulation(
        tmp_path, f"{site_settings}\n[webhooks.radio]\nurl = 'http://127.0.0.1:9/'\nsecret = 's'\n{webhook_settings}"
    )
    site.replay_observations(generate_observations([make_standing_path(20, 40)], 80))
    site.operator.raise_test_alert()
    pending_events = parse_events((event.body for event in site.outbox.pending_events["webhooks.radio"]), ["opened"])
    assert [event["alert"]["kind"] for event in pending_events] == expected_kinds
    assert len(site.list_stored_alerts()) == 2
