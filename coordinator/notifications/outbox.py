"""The transactional outbox: events are committed with their alerts, and deleted once the receiver has them."""

import threading
from collections import Counter, deque
from typing import Any, NamedTuple

import msgspec

from common.config.camera import get_severity_rank
from common.config.site import Channel, EventName, Site
from coordinator.notifications.links import build_alert_links
from coordinator.records.alerts import LiveAlert, OperatorAction
from coordinator.records.export import serialize_alert
from coordinator.storage.alerts import delete_events, load_pending_events, save_event
from coordinator.storage.store import Store

MAX_PENDING_EVENT_COUNT = 20_000  # per channel, to bound memory during an outage; the oldest events are dropped
LATE_THRESHOLD_S = 10.0  # an event that is older than this when it is sent is marked `late`


class OutboxEvent(NamedTuple):
    """A pending event: its `id`, its Unix time `at_s` and its JSON `body`."""

    id: str
    at_s: float
    body: str

    def to_message(self, now_s: float) -> dict[str, Any]:
        """Decode the body, and add whether the event is late at the Unix time `now_s`."""
        body: dict[str, Any] = msgspec.json.decode(self.body)
        return body | {"late": now_s - self.at_s > LATE_THRESHOLD_S}


class Outbox:
    """One queue of events per channel, persisted in `store`.

    The delivery threads call `is_camera_in_scope` and the methods after it. Only the coordinator's thread calls the
    others.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._site = Site()
        self._unreleased_events: list[tuple[str, OutboxEvent]] = []
        self._pending_deletions: deque[tuple[str, str]] = deque()
        """The channel and id of each event that has left its queue but not yet the store."""
        self._queue_condition = threading.Condition()
        self.pending_events: dict[str, deque[OutboxEvent]] = {}
        self._cursors: Counter[str] = Counter()
        """The number of events at the front of each channel's queue that are skipped until `reset_cursor`."""
        self.channel_errors: dict[str, str] = {}
        self.dropped_counts: Counter[str] = Counter()
        """The number of events dropped from each channel since the coordinator started."""
        self.drop_reasons: dict[str, str] = {}
        """The reason for each channel's last dropped event since the site file was loaded."""
        for channel, event_id, at_s, body in load_pending_events(store.database):
            self.pending_events.setdefault(channel, deque()).append(OutboxEvent(event_id, at_s, body))

    def configure_channels(self, site: Site) -> None:
        """Use the channels of `site`, and delete the events of any channel that it no longer has."""
        self._site = site
        channels = site.get_channels()
        for removed_channel in self.pending_events.keys() - channels.keys():
            delete_events(self._store, removed_channel)
        with self._queue_condition:
            self.pending_events = {channel: self.pending_events.get(channel, deque()) for channel in channels}
        self.channel_errors = {}
        self.drop_reasons = {}

    def enqueue_alert_event(self, alert: LiveAlert, now_s: float, *, is_escalation: bool = False) -> None:
        """Enqueue `escalated` if `is_escalation`, else `opened` or `closed`, for `alert` at the Unix time `now_s`.

        An opening or escalation keeps its original time, so that an alert from a disconnected camera is late at once.
        """
        if is_escalation:
            escalated_s = min(now_s, alert.escalations[-1].at_s)
            self._enqueue_event("escalated", alert, escalated_s, id_suffix=f"-{len(alert.escalations)}")
            return

        # Operators can close an unobserved alert and reopen it. Each transition needs a distinct event id.
        id_suffix = f"-{len(alert.acts)}" if alert.reopened else ""
        if alert.end_s is None:
            opened_s = now_s if alert.reopened else min(now_s, alert.raised_s)
            self._enqueue_event("opened", alert, opened_s, id_suffix=id_suffix)
        else:
            self._enqueue_event("closed", alert, now_s, id_suffix=id_suffix)

    def enqueue_action_event(self, alert: LiveAlert, action: OperatorAction) -> None:
        """Enqueue `acted` for `action`, which must be the last operator action of `alert`."""
        self._enqueue_event("acted", alert, action.at_s, id_suffix=f"-{len(alert.acts)}", act=action)

    def enqueue_incident_event(self, alert: LiveAlert, now_s: float) -> None:
        """Enqueue `joined`: the open `alert` was merged into another incident at the Unix time `now_s`."""
        self._enqueue_event("joined", alert, now_s, id_suffix=f"-{alert.incident}")

    def _enqueue_event(
        self, event_name: EventName, alert: LiveAlert, at_s: float, *, id_suffix: str = "", **extra_fields: object
    ) -> None:
        event_id = f"{alert.id}-{event_name}{id_suffix}"
        for channel, settings in self._site.get_channels().items():
            if not self._should_send_event(settings, event_name, alert):
                continue
            alert_fields = serialize_alert(alert)
            if not settings.should_send_event("acted"):  # Operators' notes go only to channels that request them.
                del alert_fields["acts"]
            body = {
                "version": 1,
                "id": event_id,
                "event": event_name,
                "alert": alert_fields,
                "links": build_alert_links(self._site, alert),
                **extra_fields,
            }
            event = OutboxEvent(event_id, at_s, msgspec.json.encode(body).decode())
            save_event(self._store, channel, *event)
            self._unreleased_events.append((channel, event))

    def _should_send_event(self, settings: Channel, event_name: EventName, alert: LiveAlert) -> bool:
        if alert.kind == "test":
            return event_name == "opened" or settings.should_send_event(event_name)
        return (
            not self._site.commissioning
            and settings.should_send_event(event_name)
            and (settings.kinds is None or alert.kind in settings.kinds)
            and get_severity_rank(alert.severity) >= get_severity_rank(settings.severity)
            and self.is_camera_in_scope(settings, alert.camera)
        )

    def release_events(self) -> None:
        """Pass the enqueued events to the delivery threads, and delete the finished ones in the next commit."""
        if self._unreleased_events:
            with self._queue_condition:
                for channel, event in self._unreleased_events:
                    self._append_to_queue(channel, event)
                self._queue_condition.notify_all()
            self._unreleased_events = []
        while self._pending_deletions:
            channel, event_id = self._pending_deletions.popleft()
            delete_events(self._store, channel, event_id)

    def _append_to_queue(self, channel: str, event: OutboxEvent) -> None:
        queue = self.pending_events.get(channel, deque())
        queue.append(event)
        if len(queue) > MAX_PENDING_EVENT_COUNT:
            oldest_event = queue.popleft()
            self._pending_deletions.append((channel, oldest_event.id))
            self._cursors[channel] = max(self._cursors[channel] - 1, 0)
            self._record_drop(channel, f"more than {MAX_PENDING_EVENT_COUNT:,} were waiting")

    def is_camera_in_scope(self, settings: Channel, camera: str) -> bool:
        """Return whether the filters in `settings` include `camera`.

        This uses the latest site file, in which the camera may have moved to another group.
        """
        return self._site.is_camera_in_channel(settings, camera)

    def wait_for_event(self, channel: str, *, timeout_s: float) -> OutboxEvent | None:
        """Return the oldest event of `channel` that is not skipped, or None after `timeout_s` seconds."""
        with self._queue_condition:
            return self._queue_condition.wait_for(lambda: self._get_next_event(channel), timeout_s)

    def mark_delivered(self, channel: str, event: OutboxEvent) -> None:
        """Remove `event` from the queue of `channel`, if it is still the next one."""
        with self._queue_condition:
            if self._get_next_event(channel) == event:
                del self.pending_events[channel][self._cursors[channel]]
                self._pending_deletions.append((channel, event.id))

    def drop_event(self, channel: str, event: OutboxEvent, reason: str) -> None:
        """Remove the undeliverable `event` from the queue of `channel`, and record `reason` for the status."""
        with self._queue_condition:
            if self._get_next_event(channel) == event:
                self._record_drop(channel, reason)
                self.mark_delivered(channel, event)

    def skip_event(self, channel: str, event: OutboxEvent) -> None:
        """Keep `event` in the queue of `channel`, but advance the cursor so that later events are sent first."""
        with self._queue_condition:
            if self._get_next_event(channel) == event:
                self._cursors[channel] += 1

    def reset_cursor(self, channel: str) -> None:
        """Make the skipped events of `channel` available again."""
        with self._queue_condition:
            self._cursors[channel] = 0

    def _get_next_event(self, channel: str) -> OutboxEvent | None:
        queue = self.pending_events.get(channel, deque())
        index = self._cursors[channel]
        return queue[index] if index < len(queue) else None

    def _record_drop(self, channel: str, reason: str) -> None:
        self.dropped_counts[channel] += 1
        self.drop_reasons[channel] = reason
