"""The transitions of an alert that operators see, as pure functions. The `AlertManager` applies them."""

from collections.abc import Iterable

from msgspec.structs import replace

from common.config.camera import get_severity_rank
from coordinator.records.alerts import CROWD_KINDS, Alert, LiveAlert, OperatorState
from coordinator.records.events import AlertTransition

HANDLED_ALERT_TIMEOUT_S = 300.0  # a closed, handled alert stays active this long, so that an action can be undone
# Closed alerts. If nobody uses the console, the oldest of the lowest severity move to the history.
MAX_UNHANDLED_ALERT_COUNT = 2000
# The fields that change while an alert is open.
MUTABLE_FIELDS = "unobserved", "seen_s", "reason", "score", "severity", "escalations", "figures", "incident", "spread"


def merge_alert_update(live_alert: LiveAlert, alert: Alert) -> tuple[LiveAlert, AlertTransition]:
    """Return the open `live_alert` with the fields of its newer version `alert`, and the transition that this is."""
    field_values = {name: getattr(alert, name) for name in MUTABLE_FIELDS}
    updated_alert = replace(live_alert, end_s=alert.end_s, **field_values)
    is_escalation = len(alert.escalations) > len(live_alert.escalations)
    if is_escalation:
        updated_alert = reset_operator_state(updated_alert)

    if alert.end_s is not None:
        return updated_alert, "closed"
    if is_escalation:
        return updated_alert, "escalated"
    if alert.incident != live_alert.incident:
        return updated_alert, "joined"
    return updated_alert, "updated"


def apply_operator_state(alert: LiveAlert, requested: OperatorState, now_s: float) -> LiveAlert:
    """Return `alert` in the `requested` operator state as of `now_s` (Unix seconds)."""
    if alert.unobserved:
        # No camera observed its end, so only an operator can close it, or revert that.
        is_dismissed = requested.state == "dismissed"
        if is_dismissed and alert.end_s is None:
            alert = replace(alert, end_s=now_s)
        elif not is_dismissed and alert.end_s is not None:
            alert = replace(alert, end_s=None, reopened=True)
    return replace(alert, state=requested.state, by=requested.by, snoozed_until_s=requested.snoozed_until_s)


def reset_operator_state(alert: LiveAlert) -> LiveAlert:
    """Return `alert` as new, so that it needs an operator again."""
    return replace(alert, state="new", by=None, snoozed_until_s=None, before=None)


def select_expired_alerts(alerts: Iterable[LiveAlert], now_s: float) -> list[LiveAlert]:
    """Return the closed `alerts` that are handled and have timed out at `now_s`, or exceed the unhandled limit."""
    expired_alerts = []
    unhandled_alerts = []
    for alert in alerts:
        if alert.end_s is None or alert.state == "snoozed":
            continue
        if _is_unhandled(alert):
            unhandled_alerts.append(alert)
        elif now_s - _get_last_activity_s(alert) > HANDLED_ALERT_TIMEOUT_S:
            expired_alerts.append(alert)
    if len(unhandled_alerts) > MAX_UNHANDLED_ALERT_COUNT:
        unhandled_alerts.sort(
            key=lambda alert: (get_severity_rank(alert.severity), alert.kind in CROWD_KINDS, alert.raised_s)
        )
        expired_alerts += unhandled_alerts[:-MAX_UNHANDLED_ALERT_COUNT]
    return expired_alerts


def _is_unhandled(alert: LiveAlert) -> bool:
    """Return whether `alert` needs an operator. A `low` alert does only after one has snoozed or reopened it."""
    return alert.state == "new" and (alert.severity != "low" or bool(alert.acts))


def _get_last_activity_s(alert: LiveAlert) -> float:
    """Return the later of the end of `alert` and its last operator action."""
    end_s = alert.end_s or 0
    if not alert.acts:
        return end_s
    return max(end_s, alert.acts[-1].at_s)
