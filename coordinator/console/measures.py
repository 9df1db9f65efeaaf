"""The routes for current and stored measures."""

from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import Response

from coordinator.console.dependencies import RuntimeDependency, build_json_response
from coordinator.console.records import DatabaseDependency, FilterDependency, LimitParameter, OffsetParameter
from coordinator.console.schema import build_response_schemas
from coordinator.service.measures import SiteMeasures
from coordinator.storage import history

router = APIRouter(prefix="/api")


@router.get("/measures", responses=build_response_schemas(SiteMeasures), name="present")
def get_current_measures(runtime: RuntimeDependency) -> Response:
    """The present measure of every view, zone and line, and the site's total. What is not known is null."""
    return build_json_response(runtime.get_measures())


@router.get("/measures/minutes", responses=build_response_schemas(list[history.Minute]), name="minutes")
def list_minute_measures(
    runtime: RuntimeDependency,
    database: DatabaseDependency,
    history_filter: FilterDependency,
    place: Annotated[list[str] | None, Query(max_length=200)] = None,
    limit: LimitParameter = 1000,
    offset: OffsetParameter = 0,
) -> Response:
    """The stored measures, a row a minute for each place, newest first. An empty `place` is the whole view."""
    requested_names = tuple(place or ())
    configured_names = {measure.place for measure in runtime.get_measures().places}
    history.validate_measurement_sites(database, requested_names, configured_names)
    minutes = history.query_minute_measures(database, history_filter, requested_names, limit=limit, offset=offset)
    return build_json_response(minutes)
