"""The console's FastAPI application: the page, and the routes that report on and control the running site."""

import asyncio
import json
import time
from collections.abc import AsyncIterator
from importlib.metadata import version
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Body, Depends, FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse, Response, StreamingResponse
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, generate_latest
from pydantic import AwareDatetime
from starlette.exceptions import HTTPException as StarletteHTTPException

from common.config.camera import PrintableName
from common.config.site import PLAN_MEDIA_TYPES
from common.runtime.errors import CrowdwatchError
from coordinator.console import cameras, evidence, measures, models, records, views
from coordinator.console.dependencies import OperatorDependency, RuntimeDependency, build_json_response
from coordinator.console.error_responses import build_error_response
from coordinator.console.schema import build_openapi_document, build_response_schemas
from coordinator.console.strict import reject_unknown_fields
from coordinator.reports.assets import WEB_DIRECTORY
from coordinator.service.metrics import METRIC_DESCRIPTIONS
from coordinator.service.runtime import SiteRuntime
from coordinator.service.status import Status

CHANGE_POLL_INTERVAL_S = 0.1  # seconds between the event stream's checks for changed alerts
SITE_EVENT_INTERVAL_S = 1.0  # seconds between `site` events, which carry the cameras' status

router = APIRouter()


def create_app(runtime: SiteRuntime) -> FastAPI:
    """Return the application that serves `runtime`, without access control."""
    # FastAPI's own documentation pages load scripts from the internet.
    app = FastAPI(
        title="Crowdwatch",
        version=version("crowdwatch"),
        openapi_url=None,
        dependencies=[Depends(reject_unknown_fields)],
    )
    app.state.runtime = runtime
    app.include_router(router)
    app.include_router(cameras.router)
    app.include_router(records.router)
    app.include_router(evidence.router)
    app.include_router(measures.router)
    app.include_router(models.router)
    app.mount("/web", StaticFiles(directory=WEB_DIRECTORY))
    app.add_exception_handler(CrowdwatchError, _handle_crowdwatch_error)
    app.add_exception_handler(StarletteHTTPException, _handle_http_exception)
    app.add_exception_handler(RequestValidationError, _handle_validation_error)
    return app


def _handle_crowdwatch_error(_: Request, error: Exception) -> Response:
    return JSONResponse({"detail": str(error)}, 400)


def _handle_http_exception(request: Request, error: Exception) -> Response:
    assert isinstance(error, StarletteHTTPException)
    return build_error_response(request, error.status_code, error.detail, dict(error.headers or {}))


def _handle_validation_error(_: Request, error: Exception) -> Response:
    """Report `error` without the input: FastAPI's default echoes it, and fails on non-JSON values such as NaN."""
    assert isinstance(error, RequestValidationError)
    details = [
        {"loc": detail["loc"], "msg": detail["msg"].removeprefix("Value error, "), "type": detail["type"]}
        for detail in error.errors()
    ]
    return Response(json.dumps({"detail": details}), 422, media_type="application/json")


@router.get("/", include_in_schema=False, name="page")
def get_console_page() -> FileResponse:
    return FileResponse(WEB_DIRECTORY / "console" / "console.html")


@router.get("/openapi.json", include_in_schema=False, name="openapi")
def get_openapi_document(request: Request) -> Response:
    return build_json_response(build_openapi_document(request.app))


@router.get("/api/status", responses=build_response_schemas(Status), name="status")
def get_status(runtime: RuntimeDependency) -> Response:
    """The phase, every camera and node, and whatever is wrong."""
    return build_json_response(runtime.get_status())


@router.get("/api/events", name="events")
async def stream_events(runtime: RuntimeDependency, request: Request) -> StreamingResponse:
    """Server-sent events: `site` every second; `alerts` (open or just closed) and the latest `actions` on change."""

    async def generate_events() -> AsyncIterator[bytes]:
        sent_change_count = -1
        next_site_event_s = 0.0
        login = request.scope.get("login")
        is_signed_in = request.scope.get("is_signed_in", lambda: True)
        yield b"retry: 1000\n\n"
        while is_signed_in():
            if time.monotonic() >= next_site_event_s:
                next_site_event_s = time.monotonic() + SITE_EVENT_INTERVAL_S
                yield _encode_event("site", await asyncio.to_thread(views.build_site_payload, runtime, login))
            if runtime.change_count != sent_change_count:
                sent_change_count = runtime.change_count
                yield _encode_event("alerts", await asyncio.to_thread(views.build_alerts_payload, runtime))
                yield _encode_event("actions", await asyncio.to_thread(views.build_actions_payload, runtime))
            await asyncio.sleep(CHANGE_POLL_INTERVAL_S)

    return StreamingResponse(generate_events(), media_type="text/event-stream")


@router.post("/api/phase", status_code=204, name="phase")
def set_phase(
    runtime: RuntimeDependency,
    operator: OperatorDependency,
    phase: Annotated[PrintableName, Body()],
    at: Annotated[AwareDatetime | None, Body()] = None,
) -> None:
    """Set the phase of the day, now or at a later time."""
    with runtime.lock_action_handler(operator) as action_handler:
        action_handler.set_phase(phase.strip(), at.timestamp() if at else None)


@router.post("/api/phase/remove", status_code=204)
def remove_phase(
    runtime: RuntimeDependency, operator: OperatorDependency, phase: Annotated[PrintableName, Body(embed=True)]
) -> None:
    """Remove a phase that an operator has named, with all that was learned in it."""
    with runtime.lock_action_handler(operator) as action_handler:
        action_handler.remove_phase(phase.strip())


@router.get("/api/plan", name="plan")
def get_site_plan(runtime: RuntimeDependency) -> FileResponse:
    """The picture of the site."""
    path = runtime.site.plan
    if not (path and path.suffix.lower() in PLAN_MEDIA_TYPES and path.is_file()):
        raise HTTPException(404, "The site has no plan, or its file is missing or is not a PNG, JPEG, WebP or SVG.")
    return FileResponse(path, media_type=PLAN_MEDIA_TYPES[path.suffix.lower()])


@router.post("/api/reload", name="reload")
def reload_site_file(runtime: RuntimeDependency, operator: OperatorDependency) -> dict[str, list[str]]:
    """Read the site file again. Only the cameras that changed restart."""
    return runtime.reload_site_file(operator)


@router.get("/metrics", name="metrics")
def get_metrics(runtime: RuntimeDependency) -> Response:
    """Prometheus text, from the same figures as the Ray metrics."""
    registry = CollectorRegistry()
    gauges: dict[str, Gauge] = {}
    for name, labels, value in runtime.collect_metrics():
        if name not in gauges:
            gauges[name] = Gauge(f"crowdwatch_{name}", METRIC_DESCRIPTIONS[name], labels, registry=registry)
        gauge = gauges[name].labels(**labels) if labels else gauges[name]
        gauge.set(value)
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)


def _encode_event(name: str, data: Any) -> bytes:
    return b"event: " + name.encode() + b"\ndata: " + msgspec.json.encode(data) + b"\n\n"
