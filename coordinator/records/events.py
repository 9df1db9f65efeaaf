"""What the `AlertManager` emits, for the service to store and announce."""

from typing import Literal, NamedTuple

from coordinator.records.alerts import LiveAlert

AlertTransition = Literal["raised", "updated", "escalated", "joined", "closed", "reopened", "acted"]


class AlertEvent(NamedTuple):
    """An `alert` after a `transition` at `at_s` (Unix seconds)."""

    transition: AlertTransition
    alert: LiveAlert
    at_s: float
    is_active: bool
    """Whether the console lists it; otherwise it is in the history."""


class SilenceEvent(NamedTuple):
    """The silence of the alert `alert_id` has been added, changed or removed."""

    alert_id: str
