"""Stores and announces the events of the `AlertManager`."""

import logging

from coordinator.alerts.manager import AlertManager
from coordinator.notifications.outbox import Outbox
from coordinator.records.events import AlertEvent, SilenceEvent
from coordinator.storage.actions import delete_silence, save_silence
from coordinator.storage.alerts import save_alert
from coordinator.storage.store import Store

log = logging.getLogger("crowdwatch")


def dispatch_alert_events(alerts: AlertManager, store: Store, outbox: Outbox) -> int:
    """Drain the events of `alerts` into `store` and `outbox`, for the next commit. Return their count."""
    events = alerts.drain_events()
    for event in events:
        if not isinstance(event, SilenceEvent):
            save_alert(store, event.alert, is_active=event.is_active)
            _announce_event(event, outbox)
        elif silence := alerts.silences.get(event.alert_id):
            save_silence(store, silence)
        else:
            delete_silence(store, event.alert_id)
    return len(events)


def _announce_event(event: AlertEvent, outbox: Outbox) -> None:
    alert = event.alert
    match event.transition:
        case "raised":
            log.info("%s: %s", alert.kind, alert.reason)
            outbox.enqueue_alert_event(alert, event.at_s)
        case "escalated":
            log.info("%s, escalated: %s", alert.kind, alert.reason)
            outbox.enqueue_alert_event(alert, event.at_s, is_escalation=True)
        case "closed" | "reopened":
            outbox.enqueue_alert_event(alert, event.at_s)
        case "joined":
            outbox.enqueue_incident_event(alert, event.at_s)
        case "acted":
            outbox.enqueue_action_event(alert, alert.acts[-1])
