"""Rejects a request with a field that its operation does not declare. FastAPI would silently ignore it."""

from typing import Any

from fastapi import Request
from fastapi.exceptions import RequestValidationError

from common.runtime.errors import find_closest_match


async def reject_unknown_fields(request: Request) -> None:
    """Raise `RequestValidationError` if `request` has a query parameter or body field not in the OpenAPI document."""
    document = request.app.openapi()
    path_item = document["paths"].get(request.scope["route"].path_format, {})
    operation = path_item.get(request.method.lower())
    if not operation:
        return
    query_names = [parameter["name"] for parameter in operation.get("parameters", ()) if parameter["in"] == "query"]
    _validate_field_names("query", list(request.query_params), query_names)
    try:
        body = await request.json()
    except ValueError:
        return  # The body is either absent, or malformed and reported by FastAPI.
    if isinstance(body, dict):
        _validate_field_names("body", list(body), list(_get_body_properties(document, operation)))


def _get_body_properties(document: dict[str, Any], operation: dict[str, Any]) -> dict[str, Any]:
    if "requestBody" not in operation:
        return {}
    schema_name = operation["requestBody"]["content"]["application/json"]["schema"]["$ref"].rpartition("/")[2]
    return dict(document["components"]["schemas"][schema_name]["properties"])


def _validate_field_names(location: str, field_names: list[str], declared_names: list[str]) -> None:
    for field in field_names:
        if field not in declared_names:
            if declared_names:
                hint = f"did you mean {find_closest_match(field, declared_names)!r}?"
            else:
                hint = "this call takes none"
            message = f"unknown field {field!r}; {hint}"
            error_detail = {"loc": (location, field), "msg": message, "type": "extra_forbidden"}
            raise RequestValidationError([error_detail])
