"""The routes for alerts, operator actions, counts and outages."""

import sqlite3
from collections.abc import Iterator
from itertools import islice
from typing import Annotated, Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from fastapi import APIRouter, Body, Depends, HTTPException, Query
from fastapi.responses import Response, StreamingResponse
from pydantic import AwareDatetime, StringConstraints

from coordinator.console.dependencies import OperatorDependency, RuntimeDependency, build_json_response
from coordinator.console.schema import StoredAlert, build_response_schemas
from coordinator.records.alerts import AlertOutcome
from coordinator.records.export import iter_alert_csv_lines, serialize_alert
from coordinator.service.actions import OperatorActionName
from coordinator.storage import history, store

CSV_CHUNK_LINE_COUNT = 1000  # lines per chunk of a streamed export

router = APIRouter(prefix="/api")


def _open_database(runtime: RuntimeDependency) -> Iterator[sqlite3.Connection]:
    """Yield a connection per request, so that a long export blocks nothing else."""
    with store.open_database(runtime.site.data_dir) as database:
        yield database


DatabaseDependency = Annotated[sqlite3.Connection, Depends(_open_database)]


def _parse_history_filter(
    runtime: RuntimeDependency,
    database: DatabaseDependency,
    since: AwareDatetime | None = None,
    until: AwareDatetime | None = None,
    camera: Annotated[list[str] | None, Query(max_length=2000)] = None,
    kind: Annotated[list[str] | None, Query(max_length=20)] = None,
    only_open: Annotated[bool, Query(alias="open")] = False,
    held: bool = False,
) -> history.HistoryFilter:
    history_filter = history.HistoryFilter(
        since_s=since.timestamp() if since else None,
        until_s=until.timestamp() if until else None,
        cameras=tuple(camera or ()),
        kinds=tuple(kind or ()),
        only_open=only_open,
        only_held=held,
        include_overlapping=True,
    )
    history.validate_filter(database, history_filter, runtime.site.cameras)
    return history_filter


FilterDependency = Annotated[history.HistoryFilter, Depends(_parse_history_filter)]
LimitParameter = Annotated[int, Query(ge=1, le=10_000)]
NoteText = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=2000)]
OffsetParameter = Annotated[int, Query(ge=0, le=10**9)]


@router.get("/alerts", responses=build_response_schemas(list[StoredAlert]), name="alerts")
def list_alerts(
    database: DatabaseDependency,
    history_filter: FilterDependency,
    limit: LimitParameter = 100,
    offset: OffsetParameter = 0,
) -> Response:
    """A list of alerts, newest first. Times are given as Unix seconds (`raised_s`) and in UTC (`raised`)."""
    alerts = history.query_alerts(database, history_filter, newest_first=True, limit=limit, offset=offset)
    return build_json_response([serialize_alert(alert) for alert in alerts])


@router.get("/alerts.csv", name="export")
def export_alerts(
    runtime: RuntimeDependency, history_filter: FilterDependency, timezone: str = "UTC"
) -> StreamingResponse:
    """Every alert that matches, oldest first, with times in an IANA time zone such as Europe/Berlin."""
    try:
        zone = ZoneInfo(timezone)
    except ZoneInfoNotFoundError, ValueError, OSError:
        raise HTTPException(400, f"There is no time zone {timezone!r}.") from None

    def generate_chunks() -> Iterator[str]:
        yield "\N{BYTE ORDER MARK}"  # Without it, Excel misreads every name that is not ASCII.
        with store.open_database(runtime.site.data_dir) as database:
            lines = iter_alert_csv_lines(history.query_alerts(database, history_filter), zone)
            while chunk := "".join(islice(lines, CSV_CHUNK_LINE_COUNT)):
                yield chunk

    return StreamingResponse(
        generate_chunks(), media_type="text/csv", headers={"content-disposition": "attachment; filename=alerts.csv"}
    )


@router.post("/alerts/{alert}", responses=build_response_schemas(StoredAlert), name="act")
def apply_action(
    runtime: RuntimeDependency,
    operator: OperatorDependency,
    alert: str,
    action: Annotated[OperatorActionName, Body()],
    minutes: Annotated[float, Body(gt=0, le=1440)] = 5,
) -> Response:
    """Handle an alert. `dismiss` teaches nothing; `normal` silences its kind at its spot, until `not_normal`."""
    with runtime.lock_action_handler(operator) as action_handler:
        return build_json_response(serialize_alert(action_handler.apply_action(alert, action, snooze_minutes=minutes)))


@router.post("/alerts/{alert}/undo", responses=build_response_schemas(StoredAlert), name="undo")
def undo_action(
    runtime: RuntimeDependency, operator: OperatorDependency, alert: str, at_s: Annotated[float, Body(embed=True)]
) -> Response:
    """Take back your own act, named by its `at_s` in the alert's `acts`. Refused if the state has changed since."""
    with runtime.lock_action_handler(operator) as action_handler:
        return build_json_response(serialize_alert(action_handler.undo_action(alert, at_s)))


@router.post("/alerts/{alert}/note", responses=build_response_schemas(StoredAlert), name="note")
def add_note(
    runtime: RuntimeDependency,
    operator: OperatorDependency,
    alert: str,
    note: Annotated[NoteText, Body(embed=True)],
) -> Response:
    """Add a note to the alert's acts. A note is never changed or deleted."""
    with runtime.lock_action_handler(operator) as action_handler:
        return build_json_response(serialize_alert(action_handler.add_note(alert, note)))


@router.post("/alerts/{alert}/outcome", responses=build_response_schemas(StoredAlert), name="outcome")
def set_outcome(
    runtime: RuntimeDependency,
    operator: OperatorDependency,
    alert: str,
    outcome: Annotated[AlertOutcome, Body(embed=True)],
) -> Response:
    """Say what it turned out to be."""
    with runtime.lock_action_handler(operator) as action_handler:
        return build_json_response(serialize_alert(action_handler.set_outcome(alert, outcome)))


@router.delete("/normals/{alert}", status_code=204, name="forget_normal")
def revoke_silence(runtime: RuntimeDependency, operator: OperatorDependency, alert: str) -> None:
    """Take back "this is normal here"."""
    with runtime.lock_action_handler(operator) as action_handler:
        action_handler.revoke_silence(alert)


@router.post("/test-alert", responses=build_response_schemas(StoredAlert), name="test_alert")
def raise_test_alert(runtime: RuntimeDependency, operator: OperatorDependency) -> Response:
    """Send an alert of the kind `test` to the console and to every channel."""
    with runtime.lock_action_handler(operator) as action_handler:
        return build_json_response(serialize_alert(action_handler.raise_test_alert()))


@router.get("/counts", name="counts")
def get_counts(
    database: DatabaseDependency,
    history_filter: FilterDependency,
    step_s: Annotated[int, Query(ge=300, le=10**10)] = 3600,
) -> dict[str, Any]:
    """How many alerts match; and in steps from `since`, those raised by kind and the most people in view at once."""
    return {
        "matches": history.count_matching_alerts(database, history_filter),
        "alerts": history.query_alert_counts(database, history_filter, interval_s=step_s),
        "people": history.query_head_counts(database, history_filter, interval_s=step_s),
    }


@router.get("/former-cameras", name="former_cameras")
def list_former_cameras(runtime: RuntimeDependency, database: DatabaseDependency) -> list[str]:
    """The cameras that have run here, and are now renamed, removed or disabled."""
    enabled_cameras = set(runtime.site.list_enabled_cameras())
    return [name for name in history.list_camera_names(database) if name not in enabled_cameras]


@router.get("/actions", name="actions")
def list_actions(database: DatabaseDependency, limit: LimitParameter = 100) -> list[dict[str, Any]]:
    """Who did what, newest first."""
    return history.query_operator_actions(database, limit=limit)


@router.get("/blind", name="blind")
def list_outages(
    database: DatabaseDependency,
    history_filter: FilterDependency,
    limit: LimitParameter = 100,
    offset: OffsetParameter = 0,
) -> list[dict[str, Any]]:
    """The times when a camera was not watching, newest first. `end_s` is null while that lasts."""
    return history.query_outages(database, history_filter, limit=limit, offset=offset)
