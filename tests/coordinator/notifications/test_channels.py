"""Delivery guarantees: only an acknowledged event is marked delivered, and no channel failure stops the coordinator."""

import base64
import json
import signal
import socket
import threading
from contextlib import suppress

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from common.config.site import load_site
from common.runtime.errors import CrowdwatchError
from coordinator.notifications import notifier, outbox
from coordinator.records.alerts import Alert
from coordinator.service.metrics import collect_status_metrics
from crowdwatch.commands.check import check_channels
from tests.support.channels import (
    parse_events,
    start_mqtt_broker,
    start_mqtt_subscriber,
    start_notifier,
    start_webhook_server,
)
from tests.support.inputs import run_crowdwatch
from tests.support.servers import (
    PASSWORD_MARKER,
    create_self_signed_certificate,
    find_free_port,
    start_scripted_server,
    wait_until,
)
from tests.support.simulation import SiteSimulation

RADIO_CHANNEL = "webhooks.radio"


@pytest.fixture(autouse=True)
def short_retry_delays(monkeypatch):
    monkeypatch.setattr(notifier, "MIN_RETRY_DELAY_S", 0.1)
    monkeypatch.setattr(notifier, "MAX_RETRY_DELAY_S", 0.5)


def format_webhook_config(url, secret="s3", extra_settings="", name="radio"):
    return f"[webhooks.{name}]\nurl = '{url}'\nsecret = '{secret}'\n{extra_settings}\n"


def publish_alerts(site, *kinds):
    """Publish an alert for each of `kinds`, with its index as its id."""
    for index, kind in enumerate(kinds):
        fields = {"start_s": 0, "raised_s": 0, "end_s": None, "x": 0, "y": 0, "score": 1, "reason": ""}
        site.service.publish_alert(Alert(id=str(index), camera="gate", kind=kind, **fields), site.now)
    site.service.commit_changes()


def get_alert_ids(mqtt_messages):
    return [json.loads(body)["alert"]["id"] for topic, body in mqtt_messages if "alerts" in topic]


def test_denied_event_is_retried_until_allowed_and_blocks_no_other_event(program, tmp_path):
    port = find_free_port()
    acl_path = tmp_path / "acl"
    acl_path.write_text("topic read #\ntopic write crowdwatch/alerts/+/stampede\n")
    site = SiteSimulation(tmp_path, f"mqtt.url = 'mqtt://127.0.0.1:{port}'")
    with (
        start_mqtt_broker(program, tmp_path, port, f"acl_file {acl_path}") as broker_process,
        start_mqtt_subscriber(port) as mqtt_messages,
        start_notifier(site),
    ):
        publish_alerts(site, "surge", "stampede", "surge")
        wait_until(lambda: get_alert_ids(mqtt_messages) == ["1"] and site.status.undelivered == {"mqtt": 2}, 10)
        assert "deny publishing to crowdwatch/alerts/gate/surge" in site.status.warnings[0]
        site.service.commit_changes()
        site.service.commit_changes()
        assert site.query_store("SELECT event FROM outbox ORDER BY event") == [("0-opened",), ("2-opened",)]
        acl_path.write_text("topic readwrite #\n")
        broker_process.send_signal(signal.SIGHUP)
        wait_until(lambda: site.status.undelivered == {"mqtt": 0} and len(get_alert_ids(mqtt_messages)) == 3, 10)
        assert get_alert_ids(mqtt_messages) == ["1", "0", "2"]
        assert site.status.dropped_events == {"mqtt": 0}


@pytest.mark.parametrize(
    "version_5_reply", [b"\x20\x02\x00\x01", b""], ids=["unsupported version", "connection closed"]
)
def test_mqtt_3_1_1_broker_receives_every_event(program, tmp_path, version_5_reply):
    def forward_bytes(source, target):
        with suppress(OSError):
            while data := source.recv(4096):
                target.sendall(data)

    def emulate_legacy_broker(client):
        connect_packet = client.recv(4096)
        if b"MQTT\x05" in connect_packet:
            client.sendall(version_5_reply)
            client.shutdown(socket.SHUT_RDWR)
            return
        with socket.create_connection(("127.0.0.1", port)) as broker_connection:
            broker_connection.sendall(connect_packet)
            threading.Thread(target=forward_bytes, args=(broker_connection, client), daemon=True).start()
            forward_bytes(client, broker_connection)

    port = find_free_port()
    with (
        start_mqtt_broker(program, tmp_path, port),
        start_mqtt_subscriber(port) as mqtt_messages,
        start_scripted_server(emulate_legacy_broker) as legacy_port,
    ):
        site = SiteSimulation(tmp_path, f"mqtt.url = 'mqtt://127.0.0.1:{legacy_port}'")
        with start_notifier(site):
            publish_alerts(site, "surge", "stampede")
            wait_until(
                lambda: get_alert_ids(mqtt_messages) == ["0", "1"] and site.status.undelivered == {"mqtt": 0}, 10
            )
            assert not site.status.warnings
        (check_result,) = check_channels(site.site)
        assert check_result.is_reachable
        assert "only MQTT 3.1.1" in check_result.message


PADDED_SECRET = "whsec_" + base64.b64encode(bytes(range(200, 232))).decode()
UNPADDED_SECRET = PADDED_SECRET.rstrip("=")


@pytest.mark.parametrize(
    ("secret", "receiver_secret"),
    [
        (PADDED_SECRET, PADDED_SECRET),
        (UNPADDED_SECRET, UNPADDED_SECRET),
        ("sü", "sü".encode()),
        ("whsec_!", b"whsec_!"),
    ],
)
@pytest.mark.slow
def test_reference_library_verifies_the_signature(tmp_path, secret, receiver_secret):
    def verify_signature(headers, body):
        try:
            Webhook(receiver_secret).verify(body, dict(headers))
        except WebhookVerificationError:
            return 400
        return 204

    port = find_free_port()
    site = SiteSimulation(tmp_path, format_webhook_config(f"http://127.0.0.1:{port}/", secret))
    with start_webhook_server(port, verify_signature) as webhook_requests, start_notifier(site):
        publish_alerts(site, "surge")
        wait_until(lambda: site.status.undelivered == {RADIO_CHANNEL: 0}, 10)
    assert len(parse_events(body for _, body in webhook_requests)) == 1
    assert site.status.dropped_events == {RADIO_CHANNEL: 0}


def assert_dropped(site, expected_count, reason):
    assert site.status.dropped_events == {RADIO_CHANNEL: expected_count}
    assert ("dropped_events", {"channel": RADIO_CHANNEL}, expected_count) in collect_status_metrics(site.status)
    assert (
        f"Events that {RADIO_CHANNEL} will never get: {expected_count}. The last was dropped because {reason}."
        in site.status.warnings
    )


@pytest.mark.slow
def test_permanently_rejected_event_is_counted_and_reported(tmp_path):
    port = find_free_port()
    site = SiteSimulation(tmp_path, format_webhook_config(f"http://127.0.0.1:{port}/"))
    with start_webhook_server(port, lambda _, body: 400 if b"surge" in body else 204), start_notifier(site):
        publish_alerts(site, "surge", "stampede")
        wait_until(lambda: site.status.undelivered == {RADIO_CHANNEL: 0}, 10)
    assert_dropped(site, 1, "it answers with status 400")


def test_event_evicted_from_a_full_outbox_is_counted_and_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(outbox, "MAX_PENDING_EVENT_COUNT", 3)
    site = SiteSimulation(tmp_path, format_webhook_config("http://127.0.0.1:9/"))
    publish_alerts(site, *["surge"] * 5)
    assert site.outbox.wait_for_event(RADIO_CHANNEL, timeout_s=0).id == "2-opened"
    assert_dropped(site, 2, "more than 3 were waiting")


def test_webhook_supports_a_custom_certificate_and_non_ascii_credentials(program, tmp_path):
    port = find_free_port()
    tls = create_self_signed_certificate(tmp_path, program("openssl"))
    url = f"https://jü:5€{PASSWORD_MARKER}@127.0.0.1:{port}/"
    site = SiteSimulation(
        tmp_path,
        format_webhook_config(url, extra_settings="certificate = 'server.pem'")
        + format_webhook_config(url, name="untrusted"),
    )
    with start_webhook_server(port, tls=tls) as webhook_requests, start_notifier(site):
        publish_alerts(site, "surge")
        wait_until(
            lambda: site.status.undelivered == {RADIO_CHANNEL: 0, "webhooks.untrusted": 1} and site.status.warnings, 10
        )
        assert [check_result.is_reachable for check_result in check_channels(site.site)] == [True, False]
    assert (
        base64.b64decode(webhook_requests[0][0]["authorization"].removeprefix("Basic ")).decode()
        == f"jü:5€{PASSWORD_MARKER}"
    )
    (warning,) = site.status.warnings
    assert "webhooks.untrusted: its certificate is not trusted" in warning
    assert PASSWORD_MARKER not in warning


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            format_webhook_config(f"http://u:{PASSWORD_MARKER}@dispatch..example/"),
            "webhooks.radio.url has no valid host name",
        ),
        (format_webhook_config("http:///path"), "webhooks.radio.url has no valid host name"),
        (format_webhook_config(f"http://u:{PASSWORD_MARKER}@[::1/"), "webhooks.radio.url must look like"),
        (format_webhook_config("http://127.0.0.1:99999/"), "webhooks.radio.url must look like"),
        (
            format_webhook_config("https://127.0.0.1:9/", extra_settings="certificate = 'missing.pem'"),
            "radio.certificate: .*No such file",
        ),
        ("mqtt.url = 'mqtt://broker..example'", "mqtt.url has no valid host name"),
        ("mqtt = {url = 'mqtts://127.0.0.1:9', certificate = 'site.toml'}", "mqtt.certificate: .*no certificate"),
    ],
)
def test_invalid_settings_fail_validation_and_are_a_warning_at_runtime(tmp_path, settings, message):
    site = SiteSimulation(tmp_path, settings)
    with pytest.raises(CrowdwatchError, match=message) as exception_info:
        notifier.validate_channels(site.site)
    assert PASSWORD_MARKER not in str(exception_info.value)
    with start_notifier(site):
        assert str(exception_info.value) in wait_until(lambda: site.status.warnings, 10)[0]


@pytest.mark.slow
def test_unexpected_exception_is_a_warning_and_the_event_is_retried(tmp_path, monkeypatch):
    def raise_lookup_error(*_, **__):
        raise LookupError(PASSWORD_MARKER)

    port = find_free_port()
    site = SiteSimulation(tmp_path, format_webhook_config(f"http://127.0.0.1:{port}/"))
    publish_alerts(site, "surge")
    monkeypatch.setattr("requests.post", raise_lookup_error)
    with start_webhook_server(port) as webhook_requests, start_notifier(site):
        warnings = wait_until(lambda: site.status.warnings, 10)
        assert warnings == [f"Alerts are not reaching {RADIO_CHANNEL}: sending fails with LookupError."]
        monkeypatch.undo()
        wait_until(lambda: parse_events(body for _, body in webhook_requests) and not site.status.warnings, 10)


def test_check_probes_every_channel_without_sending_messages(program, tmp_path):
    mqtt_port = find_free_port()
    webhook_port = find_free_port()
    site_file = tmp_path / "site.toml"
    reachable_webhook = format_webhook_config(f"http://127.0.0.1:{webhook_port}/")
    unreachable_webhook = format_webhook_config(f"http://u:{PASSWORD_MARKER}@127.0.0.1:{find_free_port()}", name="off")
    webhooks = reachable_webhook + unreachable_webhook
    site_file.write_text(f"mqtt.url = 'mqtt://127.0.0.1:{mqtt_port}'\n{webhooks}[cameras.gate]\nsource = 'missing.mp4'")
    with (
        start_mqtt_broker(program, tmp_path, mqtt_port),
        start_mqtt_subscriber(mqtt_port) as mqtt_messages,
        start_webhook_server(webhook_port) as webhook_requests,
    ):
        result = run_crowdwatch("check", site_file)
    assert (mqtt_messages, webhook_requests) == ([], [])
    assert (result.returncode, result.stderr) == (1, "Error: 1 of 1 cameras and 1 of 3 channels have a problem.\n")
    assert f"{RADIO_CHANNEL}: ok\n" in result.stdout
    assert "mqtt: ok\n  it takes the login\n" in result.stdout
    assert "webhooks.off: PROBLEM\n  it cannot be reached (connection refused)\n" in result.stdout
    with start_mqtt_broker(program, tmp_path, mqtt_port, "allow_anonymous false"):
        assert check_channels(load_site(site_file))[-1].message == "the broker refuses the login (Not authorized)"
