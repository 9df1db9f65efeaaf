"""Publishes messages to an MQTT broker. MQTT 5 is preferred, because only it reports a denied message."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import quote

import msgspec
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.reasoncodes import ReasonCode

from common.config.site import Mqtt
from coordinator.notifications.channel import (
    DELIVERY_TIMEOUT_S,
    DeliveryDeniedError,
    DeliveryError,
    MessageRejectedError,
    NotificationMessage,
    create_tls_context,
    describe_connection_error,
    parse_channel_address,
)

DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883}
EXAMPLE_URL = "mqtt://host, or mqtts://user:${PASSWORD}@host:8883"
KEEPALIVE_INTERVAL_S = 15
CLOSE_TIMEOUT_S = 1.0  # for the final "offline" status, so that a slow broker does not delay shutdown
POLL_TIMEOUT_S = 0.5  # for one iteration of the network loop while a reply is awaited
NOT_AUTHORIZED_CODE = 0x87
UNSUPPORTED_VERSION_CODE = 0x84
PERMANENT_REJECTION_CODES = (0x90, 0x99)  # invalid topic name, invalid payload format
LEGACY_BROKER_WARNING = "the broker speaks only MQTT 3.1.1, so a message that its access rules deny will look delivered"

log = logging.getLogger("crowdwatch")


class BrokerDisconnectedError(DeliveryError):
    """The broker has closed the connection."""


class MqttSender:
    """The `ChannelSender` for the broker in `settings`.

    It runs paho's network loop in the caller's thread and creates a client for each connection, so that every failure
    is raised here.
    """

    def __init__(self, settings: Mqtt) -> None:
        self._address = parse_channel_address(
            settings.url, DEFAULT_PORTS, config_key="mqtt.url", example_url=EXAMPLE_URL
        )
        self._tls_context = None
        if self._address.url.scheme == "mqtts":
            self._tls_context = create_tls_context(settings.certificate, config_key="mqtt.certificate")
        self._topic_prefix = settings.topic.rstrip("/")
        self._client: Client | None = None

    def probe_connection(self) -> str:
        """Log in and disconnect without publishing, and return a description of the result."""
        client = self._connect_to_broker(with_will=False)
        client.disconnect()
        description = "it takes the login"
        if client.protocol != MQTTProtocolVersion.MQTTv5:
            description += f"; {LEGACY_BROKER_WARNING}"
        return description

    def ensure_connection(self) -> None:
        """Run the network loop once. If the connection is lost, reconnect and publish the status "online"."""
        if self._client and _poll_connection(self._client, timeout_s=0):
            return
        self._drop_connection()
        self._client = self._connect_to_broker(with_will=True)
        if self._client.protocol != MQTTProtocolVersion.MQTTv5:
            log.warning("Connected to mqtt, but %s", LEGACY_BROKER_WARNING)
        try:
            self._publish_payload("status", b"online", retain=True)
        except DeliveryDeniedError as denial:  # The alert topics may still be allowed.
            log.warning("Connected to mqtt, but %s", denial)

    def send_message(self, message: NotificationMessage) -> None:
        """Publish `message`, an alert event or a heartbeat, with QoS 1, and wait for the acknowledgement."""
        subtopic = "heartbeat"
        if alert := message.get("alert"):
            subtopic = f"alerts/{_escape_topic_level(alert['camera'])}/{alert['kind']}"
        self._publish_payload(subtopic, msgspec.json.encode(message))

    def publish_measures(self, messages: list[NotificationMessage]) -> None:
        """Publish `messages` with QoS 0, which is unacknowledged. Drop the rest when the send buffer is full."""
        for message in messages:
            if not self._client or self._client.want_write():
                return
            topic = f"{self._topic_prefix}/measures/{_escape_topic_level(message['camera'])}"
            self._client.publish(topic, msgspec.json.encode(message))

    def close(self) -> None:
        """Publish the status "offline" if possible, and disconnect."""
        with suppress(DeliveryError):
            self._publish_payload("status", b"offline", retain=True, timeout_s=CLOSE_TIMEOUT_S)
        if self._client:
            self._client.disconnect()

    def _connect_to_broker(self, *, with_will: bool) -> Client:
        # On MQTT 5, some old brokers close the connection, and others reply with UNSUPPORTED_VERSION_CODE.
        with suppress(BrokerDisconnectedError):
            return self._connect_with_protocol(MQTTProtocolVersion.MQTTv5, with_will=with_will)
        return self._connect_with_protocol(MQTTProtocolVersion.MQTTv311, with_will=with_will)

    def _create_client(self, protocol: MQTTProtocolVersion, *, with_will: bool) -> Client:
        client = Client(CallbackAPIVersion.VERSION2, protocol=protocol)
        if self._address.credentials:
            username, password = self._address.credentials
            client.username_pw_set(username.decode(errors="replace"), password.decode(errors="replace"))
        if self._tls_context:
            client.tls_set_context(self._tls_context)
        if with_will:
            client.will_set(f"{self._topic_prefix}/status", "offline", qos=1, retain=True)
        return client

    def _connect_with_protocol(self, protocol: MQTTProtocolVersion, *, with_will: bool) -> Client:
        client = self._create_client(protocol, with_will=with_will)
        reason_codes: list[ReasonCode] = []
        client.on_connect = lambda _client, _data, _flags, reason_code, _properties: reason_codes.append(reason_code)
        try:
            client.connect(self._address.host, self._address.port, KEEPALIVE_INTERVAL_S)
        except OSError as error:
            raise DeliveryError(describe_connection_error(error)) from None
        _wait_for_reply(client, lambda: bool(reason_codes), DELIVERY_TIMEOUT_S)

        reason_code = reason_codes[0]
        if not reason_code.is_failure:
            return client
        error_message = f"the broker refuses the login ({reason_code})"
        if reason_code.value == UNSUPPORTED_VERSION_CODE:
            raise BrokerDisconnectedError(error_message)
        raise DeliveryError(error_message)

    def _publish_payload(
        self, subtopic: str, payload: bytes, *, retain: bool = False, timeout_s: float = DELIVERY_TIMEOUT_S
    ) -> None:
        if not self._client:
            raise BrokerDisconnectedError("there is no connection to the broker")
        topic = f"{self._topic_prefix}/{subtopic}"
        reason_codes: dict[int, ReasonCode] = {}

        def record_reply(_client: Client, _data: object, reply_id: int, code: ReasonCode, _properties: object) -> None:
            reason_codes[reply_id] = code

        self._client.on_publish = record_reply
        message_id = self._client.publish(topic, payload, qos=1, retain=retain).mid
        try:
            _wait_for_reply(self._client, lambda: message_id in reason_codes, timeout_s)
        except DeliveryError:
            self._drop_connection()
            raise
        _check_publish_reply(reason_codes[message_id], topic)

    def _drop_connection(self) -> None:
        if self._client:
            connection = self._client.socket()
            if connection:
                connection.close()
        self._client = None


def _check_publish_reply(reason_code: ReasonCode, topic: str) -> None:
    """Raise the delivery error that matches `reason_code`, the broker's reply to a publish on `topic`."""
    if reason_code.value == NOT_AUTHORIZED_CODE:
        raise DeliveryDeniedError(f"the broker's access rules deny publishing to {topic}")
    if not reason_code.is_failure:
        return
    error_message = f"the broker answers: {reason_code}"
    if reason_code.value in PERMANENT_REJECTION_CODES:
        raise MessageRejectedError(error_message)
    raise DeliveryError(error_message)


def _escape_topic_level(camera_name: str) -> str:
    """Percent-encode `camera_name`, so that it is always exactly one topic level."""
    return quote(camera_name, safe="")


def _poll_connection(client: Client, timeout_s: float) -> bool:
    """Run the network loop of `client` for at most `timeout_s` seconds, and return whether it is still connected."""
    try:
        error_code = client.loop(timeout_s)
        return not error_code and client.socket() is not None
    except Exception:  # paho raises many exception types for a reply in an unexpected protocol version.
        return False


def _wait_for_reply(client: Client, has_reply: Callable[[], bool], timeout_s: float) -> None:
    deadline_s = time.monotonic() + timeout_s
    while not has_reply():
        if time.monotonic() > deadline_s:
            raise DeliveryError("the broker does not answer in time")
        is_connected = _poll_connection(client, POLL_TIMEOUT_S)
        if not is_connected and not has_reply():
            raise BrokerDisconnectedError("the broker closes the connection, or is no MQTT broker")
