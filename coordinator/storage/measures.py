"""Persistence of measures: each measurement site's minutes, the site's person count per second, and heatmaps.

Every write is an additive upsert, so a row is continued after a restart without being read.
"""

import sqlite3
from dataclasses import dataclass, field

import numpy as np

from common.geometry.arrays import FloatArray
from common.protocol.messages import GRID_COLUMNS, GRID_ROWS
from coordinator.records.measure import SERVICE_LEVELS, Measure
from coordinator.storage.store import Store

MINUTE_S = 60
HEATMAP_INTERVAL_S = 900  # seconds covered by one heatmap row
MEASURE_COLUMN_COUNT = 21  # columns of the table `measures`
GRID_CELL_COUNT = GRID_COLUMNS * GRID_ROWS
LEVEL_COLUMNS = [f"{level.lower()}_s" for level in SERVICE_LEVELS]


@dataclass(slots=True)
class MinuteAccumulator:
    """Running totals for part of one minute at one measurement site."""

    phase: str
    observed_s: int = 0
    person_s: float | None = None
    peak_person_count: float | None = None
    density_sum: float | None = None
    peak_density_per_m2: float | None = None
    weighted_speed_sum: float = 0.0
    speed_weight_person_s: float = 0.0
    crossed_in: int | None = None
    crossed_out: int | None = None
    peak_flow_per_m_min: float | None = None
    peak_dwell_s: float | None = None
    estimated_s: int = 0
    level_durations_s: list[int] = field(default_factory=lambda: [0] * len(SERVICE_LEVELS))

    def add_measure(self, measure: Measure) -> None:
        """Add `measure`, which covers one monitored second. Its crossings must be those of that second alone."""
        self.observed_s += 1
        if measure.estimate:
            self.estimated_s += 1
        if measure.people is not None:
            self.person_s = (self.person_s or 0) + measure.people
            if measure.speed_mps is not None:
                self.weighted_speed_sum += measure.people * measure.speed_mps
                self.speed_weight_person_s += measure.people
        if measure.level and measure.density_per_m2 is not None:
            self.density_sum = (self.density_sum or 0) + measure.density_per_m2
            self.level_durations_s[SERVICE_LEVELS.index(measure.level)] += 1
        if measure.crossed_in is not None and measure.crossed_out is not None:
            self.crossed_in = (self.crossed_in or 0) + measure.crossed_in
            self.crossed_out = (self.crossed_out or 0) + measure.crossed_out
        self.peak_person_count = _get_optional_max(self.peak_person_count, measure.people)
        self.peak_density_per_m2 = _get_optional_max(self.peak_density_per_m2, measure.density_per_m2)
        self.peak_flow_per_m_min = _get_optional_max(self.peak_flow_per_m_min, measure.flow_per_m_min)
        self.peak_dwell_s = _get_optional_max(self.peak_dwell_s, measure.wait_s)


@dataclass(slots=True)
class HeatmapAccumulator:
    """Person-seconds in each region of a view, for part of one `HEATMAP_INTERVAL_S`."""

    observed_s: int = 0
    person_s: FloatArray = field(default_factory=lambda: np.zeros(GRID_CELL_COUNT))


def _get_optional_max(current: float | None, candidate: float | None) -> float | None:
    if candidate is None:
        return current
    if current is None:
        return candidate
    return max(current, candidate)


def _build_merge_assignment(column: str, merge_expression: str) -> str:
    """Return SQL that sets `column` to `merge_expression`, or to whichever of its two values is not NULL."""
    return f"{column} = coalesce({merge_expression}, {column}, excluded.{column})"


def _build_mean_assignment(column: str, *weight_terms: str) -> str:
    """Return SQL that sets `column` to a weighted mean. `weight_terms` are summed, and name columns as `{}column`."""
    weight_template = " + ".join(weight_terms)
    old_weight = weight_template.replace("{}", "measures.")
    new_weight = weight_template.replace("{}", "excluded.")
    weighted_sum = f"{column} * ({old_weight}) + excluded.{column} * ({new_weight})"
    return _build_merge_assignment(column, f"({weighted_sum}) / ({old_weight} + {new_weight})")


_SUM_COLUMNS = "seconds", "crossed_in", "crossed_out", "estimated_s", *LEVEL_COLUMNS
_PEAK_COLUMNS = "peak_people", "peak_per_m2", "peak_flow_per_m_min", "peak_wait_s"
_MEASURE_PLACEHOLDERS = ", ".join("?" * MEASURE_COLUMN_COUNT)
_UPSERT_MINUTE_SQL = f"INSERT INTO measures VALUES ({_MEASURE_PLACEHOLDERS}) ON CONFLICT DO UPDATE SET " + ", ".join(
    [
        *(_build_merge_assignment(column, f"{column} + excluded.{column}") for column in _SUM_COLUMNS),
        *(_build_merge_assignment(column, f"max({column}, excluded.{column})") for column in _PEAK_COLUMNS),
        _build_mean_assignment("people", "{}seconds"),
        _build_mean_assignment("density_per_m2", *("{}" + column for column in LEVEL_COLUMNS)),
        _build_mean_assignment("speed_mps", "{}people * {}seconds"),
    ]
)


def register_sql_functions(database: sqlite3.Connection) -> None:
    """Register the SQL function that `upsert_heatmap` needs on `database`, the writer's connection."""
    database.create_function("add_cells", 2, _add_encoded_cells)


def _add_encoded_cells(left: bytes, right: bytes) -> bytes:
    return encode_cells(decode_cells(left) + decode_cells(right))


def encode_cells(person_s: FloatArray) -> bytes:
    """Encode `person_s` (person-seconds per region) as little-endian float32, or as no bytes if all are zero."""
    return person_s.astype("<f4").tobytes() if person_s.any() else b""


def decode_cells(data: bytes) -> FloatArray:
    """Return the person-seconds per region in `data`, the output of `encode_cells`."""
    return np.frombuffer(data, "<f4").astype(float) if data else np.zeros(GRID_CELL_COUNT)


def upsert_minute(store: Store, key: tuple[int, str, str], minute: MinuteAccumulator) -> None:
    """Enqueue the addition of `minute` to the row with `key`: (start in Unix seconds, camera, measurement site).

    `minute` must cover everything since the last commit, because it replaces a pending write with the same `key`.
    """
    mean_person_count = None
    if minute.person_s is not None:
        mean_person_count = minute.person_s / minute.observed_s
    mean_density_per_m2 = None
    if minute.density_sum is not None:
        mean_density_per_m2 = minute.density_sum / sum(minute.level_durations_s)
    mean_speed_mps = None
    if minute.speed_weight_person_s:
        mean_speed_mps = minute.weighted_speed_sum / minute.speed_weight_person_s
    store.enqueue_keyed_write(
        ("minute", key),
        _UPSERT_MINUTE_SQL,
        *key,
        minute.phase,
        minute.observed_s,
        mean_person_count,
        minute.peak_person_count,
        mean_density_per_m2,
        minute.peak_density_per_m2,
        mean_speed_mps,
        minute.crossed_in,
        minute.crossed_out,
        minute.peak_flow_per_m_min,
        minute.peak_dwell_s,
        minute.estimated_s,
        *minute.level_durations_s,
    )


def upsert_site_person_count(store: Store, at_s: int, person_count: float, camera_count: int) -> None:
    """Enqueue the addition of `person_count` and `camera_count` to the site's totals at `at_s` (Unix seconds).

    Both must cover everything since the last commit.
    """
    sql = """INSERT INTO site_people VALUES (?1, ?2, ?3)
             ON CONFLICT DO UPDATE SET people = people + ?2, cameras = cameras + ?3"""
    store.enqueue_keyed_write(("site people", at_s), sql, at_s, person_count, camera_count)


def upsert_heatmap(
    store: Store, key: tuple[int, str, str], frame_size: tuple[int, int], heatmap: HeatmapAccumulator
) -> None:
    """Enqueue the addition of `heatmap` to the row with `key`: (interval start in Unix seconds, camera, phase).

    `frame_size` is in pixels. `heatmap` must cover everything since the last commit.
    """
    sql = """INSERT INTO heat VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)
             ON CONFLICT DO UPDATE SET seconds = seconds + ?6, person_s = add_cells(person_s, ?7)"""
    store.enqueue_keyed_write(("heat", key), sql, *key, *frame_size, heatmap.observed_s, encode_cells(heatmap.person_s))


def save_measure_watermark(store: Store, camera: str, until_s: int) -> None:
    """Enqueue `until_s` (Unix seconds) as the last second of `camera` whose measures are stored."""
    store.enqueue_keyed_write(("measured", camera), "REPLACE INTO measured VALUES (?, ?)", camera, until_s)


def load_measure_watermarks(database: sqlite3.Connection) -> dict[str, int]:
    """Return, by camera, the last second whose measures are in `database`."""
    return dict(database.execute("SELECT camera, until_s FROM measured"))
