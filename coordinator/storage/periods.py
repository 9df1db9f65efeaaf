"""Aggregate queries over a period, for the match report and the export."""

import sqlite3
from collections.abc import Iterator
from typing import NamedTuple

from common.geometry.arrays import FloatArray
from common.protocol.messages import Batch, unpack_batch
from coordinator.records.alerts import LiveAlert
from coordinator.records.export import RESPONSE_ACTIONS
from coordinator.storage.alerts import decode_alert
from coordinator.storage.measures import HEATMAP_INTERVAL_S, LEVEL_COLUMNS, MINUTE_S, decode_cells
from coordinator.storage.retention import DAY_S


class Period(NamedTuple):
    """The half-open interval [`since_s`, `until_s`), in Unix seconds."""

    since_s: float
    until_s: float


class MeasurementSiteTotals(NamedTuple):
    """The aggregates of one measurement site in one phase. Unknown values are None."""

    phase: str
    camera: str
    measurement_site: str
    observed_s: int
    estimated_s: int
    mean_person_count: float | None
    peak_person_count: float | None
    peak_density_per_m2: float | None
    mean_speed_mps: float | None
    peak_dwell_s: float | None
    crossed_in: int | None
    crossed_out: int | None
    peak_flow_per_m_min: float | None
    peak_at_s: int | None
    """The minute of the highest density, or else of the highest flow, or else of the highest person count."""
    level_durations_s: tuple[int, ...] | None


class SitePeak(NamedTuple):
    """The second of a minute with the highest person count over all cameras together."""

    at_s: int
    person_count: int
    camera_count: int


class HeatmapInterval(NamedTuple):
    """One stored heatmap: person-seconds per region of a view of `width` by `height` pixels."""

    camera: str
    phase: str
    width: int
    height: int
    observed_s: int
    person_s: FloatArray


def query_recorded_period(database: sqlite3.Connection) -> Period | None:
    """Return the period from the first record of any kind in `database` to the last, or None if it is empty."""
    columns = [("measures", "at_s"), ("alerts", "raised_s"), ("blind", "start_s"), ("head_counts", "at_s")]
    queries = [
        f"SELECT {aggregate}({column}) FROM {table}" for table, column in columns for aggregate in ("min", "max")
    ]
    queries.append("SELECT max(until_s) FROM cameras")
    results = [database.execute(sql).fetchone()[0] for sql in queries]
    timestamps_s = [timestamp_s for timestamp_s in results if timestamp_s is not None]
    if not timestamps_s:
        return None
    return Period(min(timestamps_s), max(timestamps_s))


def query_measurement_site_totals(database: sqlite3.Connection, period: Period) -> list[MeasurementSiteTotals]:
    """Return the aggregates over `period` of each measurement site in each phase."""
    from_clause = (
        "FROM measures WHERE at_s >= ? AND at_s < ? GROUP BY phase, camera, place ORDER BY camera, place, phase"
    )
    totals_sql = f"""SELECT phase, camera, place, sum(seconds), sum(estimated_s), sum(people * seconds) / sum(seconds),
                     max(peak_people), max(peak_per_m2),
                     sum(speed_mps * people * seconds) / sum((speed_mps IS NOT NULL) * people * seconds),
                     max(peak_wait_s), sum(crossed_in), sum(crossed_out), max(peak_flow_per_m_min),
                     {", ".join(f"sum({column})" for column in LEVEL_COLUMNS)} {from_clause}"""
    # With a single max(), SQLite takes bare columns from the row of the maximum. A person count is mapped to [-1, 0),
    # so that any density outranks it; -1 is a count of zero.
    peak_rank_sql = "coalesce(peak_per_m2, peak_flow_per_m_min, -1 / (1 + peak_people))"
    peaks_sql = f"SELECT at_s, max({peak_rank_sql}) {from_clause}"
    total_rows = database.execute(totals_sql, period).fetchall()
    peak_rows = database.execute(peaks_sql, period)
    site_totals = []
    for row, (at_s, peak_rank) in zip(total_rows, peak_rows, strict=True):
        aggregates = row[: -len(LEVEL_COLUMNS)]
        level_sums_s = row[-len(LEVEL_COLUMNS) :]
        level_durations_s = level_sums_s if any(level_sums_s) else None
        peak_at_s = None if peak_rank in (None, 0, -1) else at_s
        site_totals.append(MeasurementSiteTotals._make((*aggregates, peak_at_s, level_durations_s)))
    return site_totals


def query_minute_phases(database: sqlite3.Connection, period: Period) -> dict[int, str]:
    """Return the phase in which each minute of `period` was measured, by the minute's start."""
    sql = "SELECT at_s, phase FROM measures WHERE at_s >= ? AND at_s < ? GROUP BY at_s"
    return dict(database.execute(sql, period))


def query_site_peaks(database: sqlite3.Connection, period: Period) -> list[SitePeak]:
    """Return the site-wide peak of each minute of `period`, oldest first."""
    sql = f"""SELECT at_s, max(people), cameras FROM site_people WHERE at_s >= ? AND at_s < ?
              GROUP BY at_s / {MINUTE_S} ORDER BY at_s"""
    return [SitePeak(*row) for row in database.execute(sql, period)]


def iter_heatmap_intervals(database: sqlite3.Connection, period: Period) -> Iterator[HeatmapInterval]:
    """Yield the heatmaps whose interval overlaps `period`, oldest first."""
    sql = """SELECT camera, phase, width, height, seconds, person_s FROM heat
             WHERE at_s > ? AND at_s < ? ORDER BY at_s"""
    rows = database.execute(sql, (period.since_s - HEATMAP_INTERVAL_S, period.until_s))
    return (HeatmapInterval._make((*row[:-1], decode_cells(row[-1]))) for row in rows)


def query_period_alerts(database: sqlite3.Connection, period: Period) -> list[LiveAlert]:
    """Return the alerts raised in `period`, and those of the preceding day that overlap it, except test alerts."""
    sql = f"""SELECT data FROM alerts WHERE raised_s >= ?1 - {DAY_S} AND raised_s < ?2 AND kind != 'test' AND
              (raised_s >= ?1 OR coalesce(json_extract(data, '$.end_s'), json_extract(data, '$.seen_s'), ?2) > ?1)
              ORDER BY raised_s"""
    return [decode_alert(data) for (data,) in database.execute(sql, period)]


def query_first_response_times(database: sqlite3.Connection, period: Period) -> dict[str, float]:
    """Return, by alert id, the time of the first operator response to the alerts of `period`, even if after it."""
    placeholders = ", ".join("?" * len(RESPONSE_ACTIONS))
    sql = f"SELECT alert, min(at_s) FROM actions WHERE at_s >= ? AND action IN ({placeholders}) GROUP BY alert"
    return dict(database.execute(sql, (period.since_s - DAY_S, *RESPONSE_ACTIONS)))


def query_camera_watermarks(database: sqlite3.Connection) -> dict[str, float | None]:
    """Return, for every camera in `database`, the last time that is recorded as monitored or as an outage."""
    return dict(database.execute("SELECT name, until_s FROM cameras ORDER BY name"))


def query_first_batch_time_s(database: sqlite3.Connection) -> float | None:
    """Return the timestamp (Unix seconds) of the oldest batch in `database`, or None."""
    first_s: float | None = database.execute("SELECT min(until_s) FROM batches").fetchone()[0]
    return first_s


def iter_camera_batches(database: sqlite3.Connection, camera: str, period: Period) -> Iterator[Batch]:
    """Yield the batches of `camera` in `period`, in stored order."""
    sql = "SELECT data FROM batches WHERE camera = ? AND until_s >= ? AND until_s < ? ORDER BY id"
    return (unpack_batch(data) for (data,) in database.execute(sql, (camera, *period)))


def has_records(database: sqlite3.Connection, period: Period) -> bool:
    """Return whether `database` has any record in `period`.

    Head counts cover times before measures were stored, and outages cover times without observations.
    """
    sql = """SELECT EXISTS (SELECT 1 FROM measures WHERE at_s >= ?1 AND at_s < ?2)
             OR EXISTS (SELECT 1 FROM head_counts WHERE at_s >= ?1 AND at_s < ?2)
             OR EXISTS (SELECT 1 FROM alerts WHERE raised_s >= ?1 AND raised_s < ?2)
             OR EXISTS (SELECT 1 FROM blind WHERE start_s >= ?1 AND start_s < ?2)"""
    return bool(database.execute(sql, period).fetchone()[0])
