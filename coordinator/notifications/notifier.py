"""Sends events to MQTT and webhooks from one thread per channel, so that delivery never blocks detection."""

import logging
import threading
import time
from collections.abc import Callable
from itertools import groupby

from common.config.site import Mqtt, Site, Webhook
from common.runtime.errors import CrowdwatchError
from coordinator.notifications.channel import (
    ChannelSender,
    DeliveryDeniedError,
    DeliveryError,
    MessageRejectedError,
    NotificationMessage,
)
from coordinator.notifications.mqtt import MqttSender
from coordinator.notifications.outbox import Outbox, OutboxEvent
from coordinator.notifications.webhook import WebhookSender
from coordinator.records.export import format_iso_time
from coordinator.records.measure import Measure

# The retry delay doubles after each failure, between these bounds.
MIN_RETRY_DELAY_S = 1.0
MAX_RETRY_DELAY_S = 10.0
HEARTBEAT_INTERVAL_S = 30.0
MEASURES_INTERVAL_S = 5.0
EVENT_POLL_TIMEOUT_S = 0.5  # an idle thread wakes this often to serve its connection and to check for shutdown

log = logging.getLogger("crowdwatch")


def create_sender(channel: str, settings: Mqtt | Webhook) -> ChannelSender:
    """Return the sender for `settings`. `channel` is their key in the site file, for error messages."""
    if isinstance(settings, Mqtt):
        return MqttSender(settings)
    return WebhookSender(channel, settings)


def validate_channels(site: Site) -> None:
    """Raise CrowdwatchError if a channel of `site` has invalid settings. Nothing is sent."""
    for channel, settings in site.get_channels().items():
        create_sender(channel, settings)


def describe_delivery_error(error: Exception) -> str:
    """Describe `error` for a warning. An unexpected exception's message is omitted: it may contain a password."""
    if isinstance(error, DeliveryError | CrowdwatchError):
        return str(error).rstrip(".")
    return f"sending fails with {type(error).__name__}"


class Notifier:
    """Runs a delivery thread for each channel of `site`.

    Any failure of a channel is recorded in `Outbox.channel_errors`, and the delivery is retried.
    """

    def __init__(self, site: Site) -> None:
        self._channels = site.get_channels()
        self._stop_event = threading.Event()
        self._threads: list[threading.Thread] = []

    def start(
        self,
        outbox: Outbox,
        get_heartbeat_fields: Callable[[], NotificationMessage],
        get_measures: Callable[[], list[Measure]],
    ) -> None:
        """Start delivering the events in `outbox`.

        `get_heartbeat_fields` returns the status fields of a heartbeat, and `get_measures` the current measures,
        grouped by camera.
        """
        for channel, settings in self._channels.items():
            worker = _ChannelWorker(channel, settings, outbox, get_heartbeat_fields, get_measures, self._stop_event)
            thread = threading.Thread(target=worker.run_delivery_loop, daemon=True)
            self._threads.append(thread)
            thread.start()

    def stop(self, *, timeout_s: float = 0.0) -> None:
        """Signal the threads to stop, and wait at most `timeout_s` seconds for each."""
        self._stop_event.set()
        for thread in self._threads:
            thread.join(timeout_s)


class _ChannelWorker:
    """The state of one channel's delivery thread. Its due times are on the monotonic clock."""

    def __init__(
        self,
        channel: str,
        settings: Mqtt | Webhook,
        outbox: Outbox,
        get_heartbeat_fields: Callable[[], NotificationMessage],
        get_measures: Callable[[], list[Measure]],
        stop_event: threading.Event,
    ) -> None:
        self._channel = channel
        self._settings = settings
        self._outbox = outbox
        self._get_heartbeat_fields = get_heartbeat_fields
        self._get_measures = get_measures
        self._stop_event = stop_event
        self._heartbeat_due_s = time.monotonic() + MIN_RETRY_DELAY_S
        self._denied_retry_due_s = 0.0
        self._measures_due_s = 0.0
        self._retry_delay_s = MIN_RETRY_DELAY_S
        self._denial_reasons: dict[tuple[str, str], str] = {}
        """Keyed by camera name and alert kind."""
        self._heartbeat_denial_reason: str | None = None

    def run_delivery_loop(self) -> None:
        """Deliver until the stop event is set, with exponential backoff after any exception."""
        sender = None
        while not self._stop_event.is_set():
            try:
                if sender is None:
                    sender = create_sender(self._channel, self._settings)
                self._send_due_messages(sender)
            except Exception as error:
                self._set_channel_error(describe_delivery_error(error))
                self._heartbeat_due_s = min(self._heartbeat_due_s, time.monotonic() + MAX_RETRY_DELAY_S)
                self._stop_event.wait(self._retry_delay_s)
                self._retry_delay_s = min(2 * self._retry_delay_s, MAX_RETRY_DELAY_S)
        if sender:
            sender.close()

    def _send_due_messages(self, sender: ChannelSender) -> None:
        if time.monotonic() >= self._denied_retry_due_s:
            self._denied_retry_due_s = time.monotonic() + MAX_RETRY_DELAY_S
            self._outbox.reset_cursor(self._channel)
            self._denial_reasons.clear()

        event = self._outbox.wait_for_event(self._channel, timeout_s=EVENT_POLL_TIMEOUT_S)
        if self._stop_event.is_set():
            return
        sender.ensure_connection()
        if event:
            self._send_event(sender, event)
            self._retry_delay_s = MIN_RETRY_DELAY_S
            self._report_denials()
        elif isinstance(sender, MqttSender) and time.monotonic() >= self._measures_due_s:
            self._publish_measures(sender)

        if not self._settings.should_send_event("heartbeat"):
            self._report_denials()  # This iteration succeeded, and no heartbeat will clear an earlier error.
        elif time.monotonic() >= self._heartbeat_due_s:
            self._send_heartbeat(sender)
            self._report_denials()

    def _send_event(self, sender: ChannelSender, event: OutboxEvent) -> None:
        """Send `event`. If it is denied, skip it and later events of its camera and kind, to preserve their order."""
        message = event.to_message(time.time())
        denial_key = (message["alert"]["camera"], message["alert"]["kind"])
        if denial_key in self._denial_reasons:
            self._outbox.skip_event(self._channel, event)
            return
        try:
            sender.send_message(message)
        except DeliveryDeniedError as denial:
            self._denial_reasons[denial_key] = str(denial)
            self._outbox.skip_event(self._channel, event)
        except MessageRejectedError as rejection:
            log.error("The event %s is not sent to %s again: %s", event.id, self._channel, rejection)
            self._outbox.drop_event(self._channel, event, str(rejection))
        else:
            self._outbox.mark_delivered(self._channel, event)

    def _send_heartbeat(self, sender: ChannelSender) -> None:
        self._heartbeat_due_s = time.monotonic() + HEARTBEAT_INTERVAL_S
        now_s = time.time()
        header = {"version": 1, "id": f"heartbeat-{now_s:.0f}", "event": "heartbeat", "at": format_iso_time(now_s)}
        try:
            sender.send_message(header | self._get_heartbeat_fields())
        except DeliveryDeniedError as denial:
            self._heartbeat_denial_reason = str(denial)
        else:
            self._heartbeat_denial_reason = None

    def _publish_measures(self, sender: MqttSender) -> None:
        """Publish the current measures, without retries. Called only while no event is pending."""
        self._measures_due_s = time.monotonic() + MEASURES_INTERVAL_S
        header = {"version": 1, "event": "measures", "at": format_iso_time(time.time())}
        measures = (
            measure
            for measure in self._get_measures()
            if self._outbox.is_camera_in_scope(self._settings, measure.camera)
        )
        messages = [
            header | {"camera": camera, "places": list(camera_measures)}
            for camera, camera_measures in groupby(measures, key=lambda measure: measure.camera)
        ]
        sender.publish_measures(messages)

    def _report_denials(self) -> None:
        """Set the channel's error to the first denial, or clear it if there is none."""
        first_reason = next(iter(self._denial_reasons.values()), self._heartbeat_denial_reason)
        self._set_channel_error(first_reason)

    def _set_channel_error(self, error_message: str | None) -> None:
        if self._stop_event.is_set():  # After a reload, the channel may be removed or belong to another thread.
            return
        if error_message is None:
            self._outbox.channel_errors.pop(self._channel, None)
        elif self._outbox.channel_errors.get(self._channel) != error_message:
            log.warning("Alerts are not reaching %s: %s", self._channel, error_message)
            self._outbox.channel_errors[self._channel] = error_message
