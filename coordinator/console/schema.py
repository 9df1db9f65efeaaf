"""OpenAPI schemas for the responses that msgspec encodes, which FastAPI cannot infer."""

from typing import Any

import msgspec
from fastapi import FastAPI

from coordinator.models.listing import MergedCluster
from coordinator.records.alerts import LiveAlert
from coordinator.service.measures import SiteMeasures
from coordinator.service.status import Status
from coordinator.storage.history import Minute

SCHEMA_REF_TEMPLATE = "#/components/schemas/{name}"


class StoredAlert(LiveAlert, frozen=True, kw_only=True):
    """An alert. Times are Unix seconds (`raised_s`) and ISO 8601 in UTC (`raised`); places are pixels."""

    start: str
    raised: str
    end: str | None
    acknowledged_after_s: float | None


def build_response_schemas(response_type: object) -> dict[int | str, dict[str, Any]]:
    """Return the `responses` argument of a route that returns `response_type`."""
    (schema,), _ = msgspec.json.schema_components([response_type], ref_template=SCHEMA_REF_TEMPLATE)
    return {200: {"content": {"application/json": {"schema": schema}}}}


def build_openapi_document(app: FastAPI) -> dict[str, Any]:
    """Return the OpenAPI document of `app`, with the msgspec schemas added."""
    document = app.openapi()
    response_types = StoredAlert, Status, MergedCluster, SiteMeasures, Minute
    _, schemas = msgspec.json.schema_components(response_types, ref_template=SCHEMA_REF_TEMPLATE)
    document["components"]["schemas"] |= schemas
    return document
