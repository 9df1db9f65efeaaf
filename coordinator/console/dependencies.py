"""FastAPI dependencies and response helpers shared by all routes."""

from typing import Annotated

import msgspec
from fastapi import Depends, Request, Response

from coordinator.service.runtime import SiteRuntime


async def _get_runtime(request: Request) -> SiteRuntime:
    runtime: SiteRuntime = request.app.state.runtime
    return runtime


async def _get_operator_name(request: Request) -> str:
    """Return the user that access control set on `request`. Only the control socket has no access control."""
    return str(request.scope.get("user", "command line"))


RuntimeDependency = Annotated[SiteRuntime, Depends(_get_runtime)]
OperatorDependency = Annotated[str, Depends(_get_operator_name)]


def build_json_response(content: object) -> Response:
    """Return `content` as a JSON response, encoded by msgspec."""
    return Response(msgspec.json.encode(content), media_type="application/json")
