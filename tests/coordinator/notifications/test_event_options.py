"""Channel options (filters, action and incident events, headers, body templates) and the links in events."""

import json
import random
import re
from pathlib import Path

import pytest
from msgspec.structs import replace
from pydantic import SecretStr
from standardwebhooks import Webhook

from common.config.site import Site
from common.runtime.errors import CrowdwatchError
from coordinator.notifications import notifier
from coordinator.notifications.links import build_alert_links, build_recorder_link
from coordinator.notifications.template import BodyTemplate
from coordinator.records.alerts import Alert, LiveAlert, OperatorAction
from coordinator.records.measure import Measure
from tests.support.channels import start_mqtt_broker, start_mqtt_subscriber, start_notifier, start_webhook_server
from tests.support.servers import PASSWORD_MARKER, find_free_port, wait_until
from tests.support.simulation import SiteSimulation

CAMERA_CONFIG = """
[cameras.north-1]
source = "a.mp4"
group = "North"
[cameras.south-1]
source = "a.mp4"
group = "South"
"""
ALERT_FIELDS = {
    "id": "a1",
    "camera": "gate",
    "kind": "surge",
    "start_s": 100.5,
    "raised_s": 110.5,
    "score": 1,
    "reason": "r",
}
ALERT = LiveAlert(**ALERT_FIELDS, x=0, y=0, phase="play")


@pytest.fixture(autouse=True)
def short_retry_delays(monkeypatch):
    monkeypatch.setattr(notifier, "MIN_RETRY_DELAY_S", 0.1)
    monkeypatch.setattr(notifier, "MAX_RETRY_DELAY_S", 0.5)


def format_webhook_config(settings, port=9, name="radio"):
    return f"[webhooks.{name}]\nurl = 'http://127.0.0.1:{port}/'\n{settings}\n"


def enqueue_alert(site, **fields):
    site.outbox.enqueue_alert_event(replace(ALERT, **fields), site.now.wall_s)
    site.service.commit_changes()


def get_pending_events(site, name="radio"):
    site.service.commit_changes()
    return [json.loads(event.body) for event in site.outbox.pending_events[f"webhooks.{name}"]]


@pytest.mark.parametrize(
    ("webhook_settings", "expected_cameras"),
    [
        ("", ["gate", "north-1", "south-1"]),
        ("cameras = ['gate']", ["gate"]),
        ("groups = ['North']", ["north-1"]),
        ("cameras = ['gate']\ngroups = ['South']", ["gate", "south-1"]),
        ("groups = ['North']\nkinds = ['stampede']", []),
        ("events = ['closed']", []),
    ],
)
def test_filters_select_events_but_test_alerts_always_pass(tmp_path, webhook_settings, expected_cameras):
    site = SiteSimulation(tmp_path, format_webhook_config(f"secret = 's'\n{webhook_settings}") + CAMERA_CONFIG)
    for camera in ("gate", "north-1", "south-1"):
        enqueue_alert(site, id=camera, camera=camera)
    site.operator.raise_test_alert()
    assert [event["alert"]["camera"] for event in get_pending_events(site) if event["event"] == "opened"] == [
        *expected_cameras,
        "test",
    ]


def test_mqtt_group_filter_applies_to_alerts_and_measures_and_follows_a_reload(program, tmp_path, monkeypatch):
    monkeypatch.setattr(notifier, "MEASURES_INTERVAL_S", 0.1)
    port = find_free_port()
    settings = f"mqtt = {{url = 'mqtt://127.0.0.1:{port}', groups = ['North'], events = ['opened']}}{CAMERA_CONFIG}"
    site = SiteSimulation(tmp_path, settings)
    for camera in ("south-1", "north-1"):
        enqueue_alert(site, id=camera, camera=camera)
    site_notifier = notifier.Notifier(site.site)
    with start_mqtt_broker(program, tmp_path, port), start_mqtt_subscriber(port) as mqtt_messages:
        site_notifier.start(
            site.outbox, dict, lambda: [Measure(camera=name, place="", t_s=0) for name in site.site.cameras]
        )
        wait_until(lambda: sum("measures" in topic for topic, _ in mqtt_messages) >= 2)
        topics = {topic.removeprefix("crowdwatch/") for topic, _ in mqtt_messages}
        site.configure_site(settings.replace("South", "North"))
        site.service.apply_config(site.site, site.now)
        wait_until(lambda: "crowdwatch/measures/south-1" in dict(mqtt_messages))
        site_notifier.stop(timeout_s=5)
    assert topics == {"status", "alerts/north-1/surge", "measures/north-1"}


def test_channel_error_clears_after_reconnection_without_heartbeats(program, tmp_path):
    port = find_free_port()
    site = SiteSimulation(tmp_path, f"mqtt = {{url = 'mqtt://127.0.0.1:{port}', events = ['opened']}}")
    with start_notifier(site):
        wait_until(lambda: site.outbox.channel_errors, 10)
        with start_mqtt_broker(program, tmp_path, port):
            wait_until(lambda: not site.outbox.channel_errors, 10)


def test_action_and_incident_events_are_opt_in_and_survive_a_restart(tmp_path):
    opt_in_webhook = format_webhook_config("secret = 's'\nevents = ['joined', 'acted']", name="log")
    site = SiteSimulation(tmp_path, format_webhook_config("secret = 's'") + opt_in_webhook)
    actions = [OperatorAction(1, "desk", "acknowledge"), OperatorAction(1, "desk", "note", PASSWORD_MARKER)]
    enqueue_alert(site, incident="i2")
    site.outbox.enqueue_incident_event(replace(ALERT, incident="i1"), 1)
    for count, action in enumerate(actions, 1):
        site.outbox.enqueue_action_event(replace(ALERT, acts=actions[:count]), action)
    enqueue_alert(site, incident="i1", acts=actions, end_s=120)
    site.restart_coordinator()
    default_events = get_pending_events(site)
    opt_in_events = get_pending_events(site, "log")
    assert [(event["id"], event["alert"]["incident"]) for event in default_events] == [
        ("a1-opened", "i2"),
        ("a1-closed", "i1"),
    ]
    assert PASSWORD_MARKER not in json.dumps(default_events)
    assert [event["id"] for event in opt_in_events] == ["a1-joined-i1", "a1-acted-1", "a1-acted-2"]
    assert opt_in_events[-1]["act"] == {"at_s": 1, "who": "desk", "action": "note", "detail": PASSWORD_MARKER}


@pytest.mark.slow
def test_custom_headers_and_signed_body_are_sent_without_heartbeats(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", f"{PASSWORD_MARKER}\n")
    monkeypatch.setenv("KEY", '"{id}')
    port = find_free_port()
    reason = 'Süd", "admin": "${TOKEN} {id} \\ \n'
    webhook_settings = """secret = 's3'
    headers = {Authorization = "Bearer ${TOKEN}", X-Stand = "Süd €", Content-Type = "application/x.chat+json"}
    body = '{"key": "${KEY}", "n": 5, "lines": ["{alert.label}: {alert.reason}", "{links.page}{act.who}"]}'"""
    site = SiteSimulation(tmp_path, format_webhook_config(webhook_settings, port))
    monkeypatch.setattr(notifier, "MIN_RETRY_DELAY_S", 0)  # A heartbeat would be due between the two events.
    enqueue_alert(site, reason=reason)
    enqueue_alert(site, reason=reason, end_s=120)
    with start_webhook_server(port) as webhook_requests, start_notifier(site):
        wait_until(lambda: len(webhook_requests) >= 2)
    assert [headers["webhook-id"] for headers, _ in webhook_requests] == ["a1-opened", "a1-closed"]
    headers, body = webhook_requests[0]
    lines = [f"gate: {reason}", "http://127.0.0.1:8080/#alert/a1"]
    assert Webhook(b"s3").verify(body, dict(headers)) == {"key": '"{id}', "n": 5, "lines": lines}
    assert headers["authorization"] == f"Bearer {PASSWORD_MARKER}"
    assert headers["x-stand"].encode("latin-1").decode() == "Süd €"
    assert headers.get_all("content-type") == ["application/x.chat+json"]


def test_template_preserves_arbitrary_field_text():
    rng = random.Random(1)
    fragments = ['"', "\\", "{", "}", "{id}", "${HOME}", "\\1", "\n", "\0", "ü", "門", ", "]
    settings = Site.model_validate({"webhooks": {"a": {"url": "", "body": '{"a": ["<{alert.reason}>{act.detail}"]}'}}})
    template = BodyTemplate(settings.webhooks["a"].body, config_key="body")
    for _ in range(300):
        reason = "".join(rng.choices(fragments, k=6))
        note = "".join(rng.choices(fragments, k=6))
        rendered_body = template.render_body({"id": "x", "alert": {"reason": reason}, "act": {"detail": note}})
        assert rendered_body == {"a": [f"<{reason}>{note}"]}


@pytest.mark.slow
def test_documented_chat_examples_are_rendered_and_sent_unsigned(tmp_path, monkeypatch):
    port = find_free_port()
    manual_text = (Path(__file__).parents[3] / "docs/notifications.md").read_text()
    examples = re.search(r"\[webhooks.ntfy\].*?(?=```)", manual_text, re.DOTALL)[0]
    monkeypatch.setenv("NTFY_TOKEN", "t")
    site = SiteSimulation(tmp_path, re.sub(r'(?m)^url = ".*"', f'url = "http://127.0.0.1:{port}/"', examples))
    enqueue_alert(site, label="Gate 3", reason="People push.")
    with start_webhook_server(port) as webhook_requests, start_notifier(site):
        wait_until(lambda: len(webhook_requests) == 3, 10)
    for headers, body in webhook_requests:
        assert "webhook-signature" not in headers
        assert all(text in json.dumps(json.loads(body)) for text in ("Gate 3", "People push.", "/#alert/a1"))


@pytest.mark.parametrize(
    ("webhook_settings", "message"),
    [
        ("", "webhooks.radio: secret is missing"),
        ("secret = 's'\ncameras = ['nort-1']", "radio.cameras: there is no camera 'nort-1'; did you mean 'north-1'"),
        ("secret = 's'\ngroups = ['north']", "radio.groups: there is no group 'north'; did you mean 'North'"),
        ("secret = 's'\ncameras = []", "radio.cameras: .*at least 1"),
        ("secret = 's'\nevents = ['acts']", "radio.events.0: .*'acted'"),
        (f'headers.A = "{PASSWORD_MARKER}\\r\\nB: 1"', "radio.headers.A must be one line"),
        ("headers.A = '${BROKEN}'", "radio.headers.A must be one line"),
        ("headers.A = '${NOT_SET}'", "radio.headers.A needs the environment variable NOT_SET"),
        (f"headers.'Authorization: {PASSWORD_MARKER}' = ''", "radio.headers: a name has a space"),
        ("headers.Webhook-Signature = 'v1,x'", "Webhook-Signature is set by Crowdwatch"),
        ("headers.Content-Length = '0'", "Content-Length is set by Crowdwatch"),
        ("headers = {a = '1', A = '2'}", "headers.A is already set"),
        (f"""body = '{{"{PASSWORD_MARKER}": {{alert.reason}}}}'""", "radio.body is not JSON, at its line 1, column"),
        ("""body = '["{alert.reson}"]'""", r"events have no \{alert.reson\}; did you mean \{alert.reason\}"),
        ("""body = '["${NOT_SET}"]'""", "radio.body needs the environment variable NOT_SET"),
        pytest.param(f"body = '{'[' * 5000}'", "radio.body is nested too deeply", id="deep"),
        pytest.param(f"body = '{'[' * 33}{']' * 33}'", "33 levels, and the limit is 32", id="one level too deep"),
        pytest.param(f"body = '{' ' * 20_001}'", "radio.body: .*at most 20000", id="long"),
        ("body = '[]'\nevents = ['heartbeat']", "events cannot name heartbeat"),
        (f"secret = 's'\n[console]\nurl = 'https://me:{PASSWORD_MARKER}@host/'", "console.url: must look like"),
    ],
)
def test_invalid_option_raises_a_one_line_error_without_the_secret(tmp_path, monkeypatch, webhook_settings, message):
    monkeypatch.setenv("BROKEN", f"{PASSWORD_MARKER}\nB: 1")
    with pytest.raises(CrowdwatchError, match=message) as exception_info:
        notifier.validate_channels(
            SiteSimulation(tmp_path, format_webhook_config(webhook_settings) + CAMERA_CONFIG).site
        )
    assert PASSWORD_MARKER not in str(exception_info.value)
    assert "\n" not in str(exception_info.value)


TLS_SETTINGS = {"users": {"a": "b"}, "certificate": "c", "key": "k"}


@pytest.mark.parametrize(
    ("console", "expected_base_url"),
    [
        ({}, "http://127.0.0.1:8080"),
        ({"address": "::1", "port": 81}, "http://[::1]:81"),
        ({"address": "192.0.2.1"} | TLS_SETTINGS, "https://192.0.2.1:8080"),
        ({"address": "0.0.0.0"} | TLS_SETTINGS, None),
        ({"port": 0}, None),
        ({"address": "0.0.0.0", "url": "https://watch.example/"} | TLS_SETTINGS, "https://watch.example"),
    ],
)
def test_links_use_the_console_url_if_it_is_known(console, expected_base_url):
    expected_links = {"page": None, "picture": None, "recorder": None}
    if expected_base_url:
        expected_links["page"] = f"{expected_base_url}/#alert/a1"
        expected_links["picture"] = f"{expected_base_url}/api/alerts/a1/picture"
    assert build_alert_links(Site.model_validate({"console": console}), ALERT) == expected_links
    assert build_alert_links(Site.model_validate({"console": console, "pictures": False}), ALERT)["picture"] is None


def test_recorder_link_contains_the_recorder_id_and_rounded_times_with_margins():
    template = "https://r.example/{camera}?{start}&{end}&{start_s}&{end_ms}&{other}"
    site = Site.model_validate(
        {"console": {"recorder_link": template}, "cameras": {"gate": {"recorder_id": "7/{end}"}}}
    )
    assert build_recorder_link(site, Alert(**ALERT_FIELDS)) == (
        "https://r.example/7%2F%7Bend%7D?1970-01-01T00%3A01%3A30Z&1970-01-01T00%3A02%3A01Z&90&121000&{other}"
    )
    assert re.search(r"/a%2F%23\?.*&210000&", build_recorder_link(site, replace(ALERT, camera="a/#", end_s=200)))


def test_body_at_the_nesting_limit_is_accepted_and_brackets_in_strings_are_ignored():
    body = "[" * 32 + json.dumps('"[[[\\') + "]" * 32
    assert BodyTemplate(SecretStr(body), config_key="body").render_body({}) == json.loads(body)
