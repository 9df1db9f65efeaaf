"""The routes for one alert: its snapshot, its evidence, and the standalone export of both."""

from datetime import UTC, datetime
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException
from fastapi.responses import RedirectResponse, Response
from msgspec.structs import replace

from coordinator.console.dependencies import RuntimeDependency, build_json_response
from coordinator.console.records import DatabaseDependency
from coordinator.console.schema import StoredAlert, build_response_schemas
from coordinator.notifications.links import build_recorder_link
from coordinator.records.alerts import LiveAlert
from coordinator.records.export import serialize_alert
from coordinator.reports.standalone import render_scripted_page
from coordinator.service.clock import read_clock
from coordinator.service.evidence import PRE_ALERT_WINDOW_S, load_alert_evidence
from coordinator.service.measures import CHART_WINDOW_S
from coordinator.storage import history
from coordinator.storage.alerts import find_alert

STYLESHEETS = "shared/style.css", "shared/evidence.css"
ENTRY_MODULE = "evidence_export/exported.js"
INCIDENT_SEARCH_WINDOW_S = 3600  # seconds before and after an alert in which its incident's other alerts are searched

router = APIRouter(prefix="/api/alerts/{alert}")


def _resolve_alert(runtime: RuntimeDependency, database: DatabaseDependency, alert: str) -> LiveAlert:
    """Return the alert whose id is the path parameter `alert`, or respond with 404."""
    with runtime.lock_service() as service:  # The page is notified of an alert shortly before it is committed.
        for active_alert in service.get_active_alerts():
            if active_alert.id == alert:
                return active_alert
    stored_alert = find_alert(database, alert)
    if stored_alert is None:
        raise HTTPException(404, f"There is no alert {alert!r}; it may have outlived its retention.")
    return stored_alert


AlertDependency = Annotated[LiveAlert, Depends(_resolve_alert)]


@router.get("", responses=build_response_schemas(StoredAlert), name="one")
def get_alert(live_alert: AlertDependency) -> Response:
    """One alert."""
    return build_json_response(serialize_alert(live_alert))


@router.get("/picture", name="picture")
def get_alert_snapshot(runtime: RuntimeDependency, database: DatabaseDependency, alert: str) -> Response:
    """A JPEG of the moment at which an alert was raised, without any mark."""
    jpeg = history.load_alert_snapshot(database, alert)
    if not jpeg:
        with runtime.lock_service() as service:
            service.commit_changes()  # The page is notified of a snapshot shortly before it is committed.
        jpeg = history.load_alert_snapshot(database, alert)
    if not jpeg:
        raise HTTPException(404, "This alert has no picture.")
    return Response(jpeg, media_type="image/jpeg", headers={"cache-control": "private, max-age=3600"})


@router.get("/recording", status_code=307, name="recording")
def redirect_to_recording(runtime: RuntimeDependency, live_alert: AlertDependency) -> RedirectResponse:
    """Leads to the alert in the venue's video recorder."""
    link = build_recorder_link(runtime.site, live_alert)
    if not link:
        raise HTTPException(404, "The site file has no console.recorder_link.")
    return RedirectResponse(link)


@router.get("/evidence", name="evidence")
def get_evidence(runtime: RuntimeDependency, database: DatabaseDependency, live_alert: AlertDependency) -> Response:
    """The alert, the others of its incident, everybody's paths from a minute before it, and the measures."""
    return build_json_response(_collect_evidence(runtime, database, live_alert))


@router.get("/evidence.html", name="evidence_file")
def export_evidence(runtime: RuntimeDependency, database: DatabaseDependency, live_alert: AlertDependency) -> Response:
    """All of that and the picture, as one file that needs nothing else."""
    export_fields = {"picture": history.load_alert_snapshot(database, live_alert.id), "exported_s": read_clock().wall_s}
    payload = _collect_evidence(runtime, database, live_alert) | export_fields
    page = render_scripted_page("evidence_export.html", STYLESHEETS, ENTRY_MODULE, payload)
    file_name = f"{live_alert.kind}-{datetime.fromtimestamp(live_alert.raised_s, UTC):%Y%m%dT%H%M%SZ}.html"
    headers = {"content-disposition": f"attachment; filename={file_name}"}
    return Response(page, media_type="text/html", headers=headers)


def _collect_evidence(runtime: RuntimeDependency, database: DatabaseDependency, alert: LiveAlert) -> dict[str, Any]:
    clock = read_clock()
    evidence = load_alert_evidence(database, alert, clock.wall_s)
    # The in-memory charts are preferred while they cover the alert: they are finer than stored minutes, and current.
    if clock.wall_s - CHART_WINDOW_S < alert.raised_s - PRE_ALERT_WINDOW_S:
        with runtime.lock_service() as service:
            recent_charts = service.get_recent_charts(alert.camera, clock)
        if recent_charts:
            evidence = replace(evidence, charts=recent_charts)
    return {"alert": serialize_alert(alert), "incident": _query_incident_alerts(database, alert), "evidence": evidence}


def _query_incident_alerts(database: DatabaseDependency, alert: LiveAlert) -> list[LiveAlert]:
    """Return the other alerts of the incident that `alert` belongs to."""
    if not alert.incident:
        return []
    history_filter = history.HistoryFilter(
        since_s=alert.raised_s - INCIDENT_SEARCH_WINDOW_S,
        until_s=alert.raised_s + INCIDENT_SEARCH_WINDOW_S,
        include_overlapping=True,
    )
    candidates = history.query_alerts(database, history_filter)
    return [other for other in candidates if other.incident == alert.incident and other.id != alert.id]
