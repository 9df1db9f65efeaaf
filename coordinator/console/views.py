"""The payloads of the console's event stream."""

from typing import Any, get_args

from common.config.camera import AlertKind, CameraAlertKind
from coordinator.records.alerts import CROWD_KINDS, LiveAlert
from coordinator.service.clock import read_clock
from coordinator.service.runtime import SiteRuntime
from coordinator.service.views import SILENCEABLE_KINDS
from coordinator.storage import history, store

MAX_ALERT_COUNT = 500  # the highest-priority alerts are sent; operators cannot handle more
ACTION_LOG_ROW_COUNT = 12


def build_alerts_payload(runtime: SiteRuntime) -> list[LiveAlert]:
    """Return the active alerts of `runtime`: unhandled ones first, then by priority."""
    with runtime.lock_service() as service:
        alerts = service.get_active_alerts()
    sorted_alerts = sorted(alerts, key=lambda alert: (alert.state != "new", alert.get_priority_key()))
    return sorted_alerts[:MAX_ALERT_COUNT]


def build_actions_payload(runtime: SiteRuntime) -> list[dict[str, Any]]:
    """Return the latest operator actions of `runtime`, newest first."""
    with store.open_database(runtime.site.data_dir) as database:
        return history.query_operator_actions(database, limit=ACTION_LOG_ROW_COUNT)


def build_site_payload(runtime: SiteRuntime, login: str | None) -> dict[str, Any]:
    """Return the status, measures and recent paths of `runtime`, and the console settings for the user `login`."""
    with runtime.lock_service() as service:
        # All three are read under one lock, so that they list the same cameras during a reload.
        clock = read_clock()
        status = service.get_status(clock)
        measures = service.get_measures(clock)
        trails = service.get_trails()
    site = runtime.site
    return {
        "status": status,
        "measures": measures,
        "trails": trails,
        "login": login,
        "pictures": site.pictures,
        "dashboard": runtime.runtime_config.dashboard_url,
        "read_only": login in site.console.read_only,
        "plan": site.plan.name if site.plan else None,
        "recorder": bool(site.console.recorder_link),
        "alert_days": site.retention.alert_days,
        "kinds": get_args(AlertKind) + get_args(CameraAlertKind),
        "crowd_kinds": CROWD_KINDS,
        "teachable": SILENCEABLE_KINDS,
    }
