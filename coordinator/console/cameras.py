"""The routes behind the page of one camera."""

from contextlib import closing
from typing import Annotated

from fastapi import APIRouter, Body, HTTPException
from fastapi.responses import Response
from pydantic import BaseModel

from common.config.camera import PrintableName
from common.config.site import Site, load_site
from common.config.site_editor import SiteFileWriteError
from common.runtime.errors import CrowdwatchError
from coordinator.console.dependencies import OperatorDependency, RuntimeDependency, build_json_response
from coordinator.console.drawing import UNIT_CHECK_BATCH_COUNT, Drawing, Edit
from coordinator.service.clock import read_clock
from coordinator.service.runtime import SiteRuntime
from coordinator.storage import store
from coordinator.storage.cameras import load_latest_batches

router = APIRouter()


class Preview(BaseModel):
    lines: str
    changes: list[str]
    """What would be added, changed and removed, in words."""
    restarts: bool
    """Whether the camera would restart."""
    other_changes: bool
    """Whether the site file has been changed since the last reload. Those changes would take effect too."""


@router.get("/api/camera", name="camera")
def get_camera(runtime: RuntimeDependency, name: str) -> Response:
    """A camera's recent measures, what it has learned in this phase, and its masks, zones, lines and floor points:
    `settings` are those in effect, and `drawing` those in the site file."""
    with runtime.lock_service() as service:
        if name not in service.site.list_enabled_cameras():
            raise HTTPException(404, f"There is no camera {name!r}, or it is disabled.")
        view = service.get_camera_view(name, read_clock())
    try:
        site = load_site(runtime.runtime_config.site_file)
    except CrowdwatchError:  # The file is being edited. The drawing routes report that error.
        site = runtime.site
    drawing = Drawing.from_settings(site.get_camera_settings(name))
    return build_json_response(view | {"drawing": drawing.dump_explicit_fields()})


@router.get(
    "/api/camera/picture", responses={204: {"description": "Pictures are off, or the camera has none."}}, name="picture"
)
def get_camera_snapshot(runtime: RuntimeDependency, name: str) -> Response:
    """A JPEG of what a camera sees now."""
    jpeg = runtime.fetch_snapshot(name)
    return Response(jpeg, media_type="image/jpeg") if jpeg else Response(status_code=204)


@router.post("/api/camera/lines", name="lines")
def preview_drawing(runtime: RuntimeDependency, name: PrintableName, edit: Edit) -> Preview:
    """Check masks, zones, lines and floor points, and return the site file's `lines` for them. Nothing is changed."""
    with runtime.lock_site_file() as site_file:
        drawing = _merge_and_validate_edit(runtime, site_file.site, name, edit)
    current_drawing = Drawing.from_settings(site_file.site.get_camera_settings(name))
    return Preview(
        lines=drawing.to_toml(name, site_file.site.defaults),
        changes=drawing.describe_changes(current_drawing),
        restarts=(drawing.masks, drawing.floor_points) != (current_drawing.masks, current_drawing.floor_points),
        other_changes=site_file.site != runtime.site,
    )


@router.post("/api/camera/drawing", status_code=204, name="put_into_effect")
def apply_drawing(runtime: RuntimeDependency, operator: OperatorDependency, name: PrintableName, edit: Edit) -> None:
    """Write into the site file what was changed since `base`, save the old file, and reload."""
    if edit.base is None:
        raise CrowdwatchError("Give as `base` the `drawing` that you started from, so that nothing newer is deleted.")
    with runtime.lock_site_file() as site_file:
        drawing = _merge_and_validate_edit(runtime, site_file.site, name, edit)
        current_drawing = Drawing.from_settings(site_file.site.get_camera_settings(name))
        changes = drawing.describe_changes(current_drawing)
        if not changes:
            raise CrowdwatchError("The site file has this drawing already.")
        detail = f"with a drawing on {site_file.site.get_camera_label(name)}: {'; '.join(changes)}"
        try:
            changed_keys = drawing.compute_changed_keys(current_drawing, site_file.site.defaults)
            runtime.save_and_reload_site_file(site_file, {name: changed_keys}, operator, detail)
        except SiteFileWriteError as error:
            raise CrowdwatchError(f"{error} Paste the text into it by hand, and run crowdwatch reload.") from None


def _merge_and_validate_edit(runtime: SiteRuntime, site: Site, name: str, edit: Edit) -> Drawing:
    """Return the drawing that camera `name` of `site` would have after `edit`."""
    if edit.base and name not in site.cameras:
        raise CrowdwatchError(f"The site file has no camera {name!r} now.")
    drawing = edit.merge_changes_into(Drawing.from_settings(site.get_camera_settings(name)))
    has_same_floor_points = edit.base is not None and edit.base.floor_points == edit.floor_points
    if drawing.floor_points and not has_same_floor_points:
        with closing(store.connect_database(runtime.site.data_dir)) as database:
            drawing.validate_units(name, load_latest_batches(database, name, UNIT_CHECK_BATCH_COUNT))
    return drawing


@router.post("/api/camera/settle", status_code=204, name="settle")
def resolve_camera_move(
    runtime: RuntimeDependency,
    operator: OperatorDependency,
    name: Annotated[str, Body()],
    reset: Annotated[bool, Body()] = False,
) -> None:
    """After `camera_moved`: confirm the old zones and learning, or with `reset` forget what the camera has learned."""
    with runtime.lock_action_handler(operator) as action_handler:
        action_handler.resolve_camera_move(name, reset=reset)
