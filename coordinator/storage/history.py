"""Read-only history queries, which work whether the site is running or not."""

import sqlite3
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, get_args

from msgspec import Struct

from common.config.camera import AlertKind, CameraAlertKind
from common.runtime.errors import CrowdwatchError, find_closest_match
from coordinator.records.alerts import LiveAlert
from coordinator.storage.alerts import decode_alert
from coordinator.storage.cameras import SITE_TOTAL_KEY


@dataclass(frozen=True, kw_only=True)
class HistoryFilter:
    """Criteria for history queries. Times are Unix seconds; an unset field matches everything."""

    since_s: float | None = None
    until_s: float | None = None
    cameras: tuple[str, ...] = ()
    kinds: tuple[str, ...] = ()
    only_open: bool = False
    only_held: bool = False
    include_overlapping: bool = False
    """Whether to match alerts that were raised before `since_s` and were still open at that time."""

    def build_where_clause(self) -> tuple[str, list[object]]:
        """Return an SQL condition on the columns of `alerts`, and its parameters."""
        conditions: list[str] = []
        parameters: list[object] = []
        if self.since_s is not None:
            conditions.append("until_s >= ?" if self.include_overlapping else "raised_s >= ?")
            parameters.append(self.since_s)
        if self.until_s is not None:
            conditions.append("raised_s < ?")
            parameters.append(self.until_s)
        if self.cameras:
            conditions.append(f"camera IN ({_format_placeholders(self.cameras)})")
            parameters.extend(self.cameras)
        if self.kinds:
            conditions.append(f"kind IN ({_format_placeholders(self.kinds)})")
            parameters.extend(self.kinds)
        if self.only_open:
            conditions.append("live AND json_extract(data, '$.end_s') IS NULL")
        if self.only_held:
            conditions.append("held")
        return " AND ".join(conditions) or "1", parameters


class Minute(Struct, frozen=True):
    """The measures of one place in one minute. What is not known, or does not apply to the place, is null."""

    at_s: int
    camera: str
    place: str
    phase: str | None
    seconds: int | None
    people: float | None
    peak_people: float | None
    density_per_m2: float | None
    peak_per_m2: float | None
    speed_mps: float | None
    crossed_in: int | None
    crossed_out: int | None
    peak_flow_per_m_min: float | None
    peak_wait_s: float | None
    estimated_s: int | None
    a_s: int | None
    b_s: int | None
    c_s: int | None
    d_s: int | None
    e_s: int | None
    f_s: int | None


def list_camera_names(database: sqlite3.Connection) -> list[str]:
    """Return the name of every camera that has ever been recorded in `database`."""
    return [name for (name,) in database.execute("SELECT name FROM cameras ORDER BY name")]


def validate_filter(database: sqlite3.Connection, history_filter: HistoryFilter, cameras: Iterable[str]) -> None:
    """Reject a `history_filter` with an unknown kind, or a camera that is in neither `cameras` nor `database`.

    Its empty result would be mistaken for the absence of alerts.
    """
    known_kinds = (*get_args(AlertKind), *get_args(CameraAlertKind), "test")
    known_cameras = (*cameras, *list_camera_names(database), "test")
    for kind in history_filter.kinds:
        if kind not in known_kinds:
            suggestion = find_closest_match(kind, known_kinds)
            raise CrowdwatchError(f"There is no kind {kind!r}. Did you mean {suggestion}?")
    for camera in history_filter.cameras:
        if camera not in known_cameras:
            suggestion = find_closest_match(camera, known_cameras)
            raise CrowdwatchError(f"There is no camera {camera!r}. Did you mean {suggestion!r}?")


def validate_measurement_sites(
    database: sqlite3.Connection, names: Iterable[str], configured_names: Collection[str]
) -> None:
    """Reject any zone or line in `names` that is in neither `configured_names` nor `database`."""
    for name in names:
        if name in configured_names:
            continue
        if database.execute("SELECT 1 FROM measures WHERE place = ?", (name,)).fetchone():
            continue
        candidates = [candidate for candidate in configured_names if candidate]
        hint = f" Did you mean {find_closest_match(name, candidates)!r}?" if candidates else ""
        raise CrowdwatchError(f"There is no zone or line {name!r}.{hint}")


def query_alerts(
    database: sqlite3.Connection,
    history_filter: HistoryFilter,
    *,
    newest_first: bool = False,
    limit: int = -1,
    offset: int = 0,
) -> Iterator[LiveAlert]:
    """Yield up to `limit` (-1 for all) alerts that match `history_filter`, after skipping `offset`.

    They are ordered by `raised_s`, descending if `newest_first`.
    """
    where_clause, parameters = history_filter.build_where_clause()
    direction = "DESC" if newest_first else "ASC"
    sql = f"SELECT data FROM alerts WHERE {where_clause} ORDER BY raised_s {direction} LIMIT ? OFFSET ?"
    return (decode_alert(data) for (data,) in database.execute(sql, (*parameters, limit, offset)))


def count_matching_alerts(database: sqlite3.Connection, history_filter: HistoryFilter) -> int:
    """Return the number of alerts that match `history_filter`."""
    where_clause, parameters = history_filter.build_where_clause()
    return int(database.execute(f"SELECT count(*) FROM alerts WHERE {where_clause}", parameters).fetchone()[0])


def query_alert_counts(
    database: sqlite3.Connection, history_filter: HistoryFilter, *, interval_s: int
) -> list[dict[str, Any]]:
    """Count raised alerts by kind, in buckets of `interval_s` seconds from the start of `history_filter`."""
    where_clause, parameters = replace(history_filter, include_overlapping=False).build_where_clause()
    bucket = _build_bucket_expression(history_filter, interval_s)
    sql = f"SELECT {bucket} AS at_s, kind, count(*) AS alerts FROM alerts WHERE {where_clause} GROUP BY 1, 2"
    return _query_dicts(database, sql, *parameters)


def query_head_counts(
    database: sqlite3.Connection, history_filter: HistoryFilter, *, interval_s: int
) -> list[dict[str, Any]]:
    """Return the peak head count of the cameras in `history_filter` together, in buckets of `interval_s` seconds.

    That is the minimum of the site-wide peak and the sum of those cameras' peaks. Old stores have only the latter.
    """
    time_filter = HistoryFilter(since_s=history_filter.since_s, until_s=history_filter.until_s)
    time_clause, time_parameters = time_filter.build_where_clause()
    camera_clause, camera_parameters = HistoryFilter(cameras=history_filter.cameras).build_where_clause()
    bucket = _build_bucket_expression(history_filter, interval_s)
    counts_sql = f"""SELECT at_s AS raised_s, sum(people) FILTER (WHERE camera != ? AND {camera_clause}) AS summed,
                     max(people) FILTER (WHERE camera = ?) AS site FROM head_counts WHERE {time_clause} GROUP BY 1"""
    sql = f"""SELECT {bucket} AS at_s, max(min(summed, coalesce(site, summed))) AS people
              FROM ({counts_sql}) WHERE summed GROUP BY 1"""
    return _query_dicts(database, sql, SITE_TOTAL_KEY, *camera_parameters, SITE_TOTAL_KEY, *time_parameters)


def query_minute_measures(
    database: sqlite3.Connection,
    history_filter: HistoryFilter,
    measurement_sites: tuple[str, ...],
    *,
    limit: int,
    offset: int = 0,
) -> list[Minute]:
    """Return a page (`limit`, `offset`) of the minutes that begin in the period of `history_filter`, newest first.

    An empty `measurement_sites` selects all of them.
    """
    measure_filter = HistoryFilter(
        since_s=history_filter.since_s, until_s=history_filter.until_s, cameras=history_filter.cameras
    )
    where_clause, parameters = measure_filter.build_where_clause()
    if measurement_sites:
        where_clause += f" AND place IN ({_format_placeholders(measurement_sites)})"
    sql = f"""SELECT {", ".join(Minute.__struct_fields__)} FROM (SELECT *, at_s AS raised_s FROM measures)
              WHERE {where_clause} ORDER BY at_s DESC, camera, place LIMIT ? OFFSET ?"""
    return [Minute(*row) for row in database.execute(sql, (*parameters, *measurement_sites, limit, offset))]


def query_outages(
    database: sqlite3.Connection, history_filter: HistoryFilter, *, limit: int, offset: int = 0
) -> list[dict[str, Any]]:
    """Return a page (`limit`, `offset`) of the outages that overlap `history_filter`, newest first."""
    outage_filter = HistoryFilter(until_s=history_filter.until_s, cameras=history_filter.cameras)
    where_clause, parameters = outage_filter.build_where_clause()
    sql = f"""SELECT camera, start_s, end_s, cause FROM (SELECT *, start_s AS raised_s FROM blind)
              WHERE {where_clause} AND (end_s IS NULL OR end_s > ?) ORDER BY start_s DESC, camera LIMIT ? OFFSET ?"""
    return _query_dicts(database, sql, *parameters, history_filter.since_s or 0, limit, offset)


def query_operator_actions(database: sqlite3.Connection, *, limit: int) -> list[dict[str, Any]]:
    """Return the latest `limit` rows of the action log, newest first."""
    return _query_dicts(database, "SELECT * FROM actions ORDER BY at_s DESC LIMIT ?", limit)


def load_alert_snapshot(database: sqlite3.Connection, alert_id: str) -> bytes | None:
    """Return the JPEG snapshot of `alert_id`, or None."""
    row = database.execute("SELECT jpeg FROM pictures WHERE alert = ?", (alert_id,)).fetchone()
    return row[0] if row else None


def _format_placeholders(values: Collection[object]) -> str:
    return ", ".join("?" * len(values))


def _build_bucket_expression(history_filter: HistoryFilter, interval_s: int) -> str:
    """Return SQL that rounds `raised_s` down to a multiple of `interval_s` from the start of `history_filter`."""
    origin_s = int(history_filter.since_s or 0)
    return f"{origin_s:d} + CAST((raised_s - ({origin_s:d})) / {interval_s:d} AS INTEGER) * {interval_s:d}"


def _query_dicts(database: sqlite3.Connection, sql: str, *parameters: object) -> list[dict[str, Any]]:
    cursor = database.execute(sql, parameters)
    names = [column[0] for column in cursor.description]
    return [dict(zip(names, row, strict=True)) for row in cursor]
