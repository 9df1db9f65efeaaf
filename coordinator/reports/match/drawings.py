"""Computes the geometry of the report's charts, which `templates/match/drawings.html` draws as SVG."""

import base64
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from common.config.camera import CameraSettings
from common.geometry.arrays import FloatArray
from common.protocol.messages import GRID_COLUMNS, GRID_ROWS
from coordinator.reports.match.report import MatchReport, iter_phase_spans
from coordinator.storage.measures import MINUTE_S
from coordinator.storage.periods import HeatmapInterval, Period

# The timeline's dimensions, in SVG user units.
TIMELINE_WIDTH = 1200
TIMELINE_HEIGHT = 200
TIMELINE_MARGIN = 22  # above and below the bars, for labels
BASELINE_Y = TIMELINE_HEIGHT - TIMELINE_MARGIN
CHARACTER_WIDTH = 7.5  # an estimate, to omit a phase's name where it would not fit
MAX_TICK_COUNT = 6
HEAT_MAP_COLOUR_BGR = (40, 130, 255)


class PhaseBand(NamedTuple):
    """One contiguous run of a phase on the timeline, in SVG user units."""

    phase: str
    left_x: float
    width: float

    @property
    def fits_label(self) -> bool:
        """Whether the band is wide enough for the phase's name."""
        return self.width > CHARACTER_WIDTH * (len(self.phase) + 1)


class Timeline(NamedTuple):
    """The site's person count over time, in SVG user units."""

    bands: list[PhaseBand]
    bar_path: str
    tick_x_by_time_s: dict[int, float]
    max_person_count: int
    width: int = TIMELINE_WIDTH
    height: int = TIMELINE_HEIGHT
    baseline_y: int = BASELINE_Y


class HeatMap(NamedTuple):
    """The mean person count of each region of one camera's view, in the pixels of its frames."""

    camera: str
    width: float
    height: float
    image_url: str
    max_person_count: float
    vertices_by_name: dict[str, Sequence[Sequence[float]]]
    """The outlines of the camera's zones and lines."""


def build_timeline(report: MatchReport) -> Timeline:
    """Return the site's peak person count in each minute of `report`. A minute without observations is a gap."""
    max_person_count = max(peak.person_count for peak in report.site_peaks)
    return Timeline(
        bands=_build_phase_bands(report),
        bar_path=_build_bar_path(report, max_person_count),
        tick_x_by_time_s=_compute_ticks(report),
        max_person_count=max_person_count,
    )


def _compute_timeline_x(time_s: float, period: Period) -> float:
    return round(TIMELINE_WIDTH * (time_s - period.since_s) / (period.until_s - period.since_s), 2)


def _build_phase_bands(report: MatchReport) -> list[PhaseBand]:
    bands = []
    for phase, span in iter_phase_spans(report.phase_by_minute):
        left_x = _compute_timeline_x(span.since_s, report.period)
        right_x = _compute_timeline_x(span.until_s, report.period)
        bands.append(PhaseBand(phase, left_x, width=right_x - left_x))
    return bands


def _build_bar_path(report: MatchReport, max_person_count: int) -> str:
    """Return the peaks as one SVG path, with `max_person_count` at full height. A bar may span several minutes."""
    minutes_per_bar = len(report.phase_by_minute) // (2 * TIMELINE_WIDTH) + 1
    interval_s = MINUTE_S * minutes_per_bar
    person_count_by_start_s: dict[int, int] = defaultdict(int)
    for peak in report.site_peaks:
        start_s = int(peak.at_s - (peak.at_s - report.period.since_s) % interval_s)
        person_count_by_start_s[start_s] = max(person_count_by_start_s[start_s], peak.person_count)

    subpaths = []
    for start_s, person_count in person_count_by_start_s.items():
        left_x = _compute_timeline_x(start_s, report.period)
        right_x = _compute_timeline_x(start_s + interval_s, report.period)
        height = 1 + (BASELINE_Y - TIMELINE_MARGIN) * person_count / max(max_person_count, 1)
        subpaths.append(f"M{left_x} {BASELINE_Y}v-{height:.1f}H{right_x}V{BASELINE_Y}z")
    return "".join(subpaths)


def _compute_ticks(report: MatchReport) -> dict[int, float]:
    minute_starts_s = list(report.phase_by_minute)
    stride = math.ceil(len(minute_starts_s) / MAX_TICK_COUNT)
    return {time_s: _compute_timeline_x(time_s, report.period) for time_s in minute_starts_s[::stride]}


def build_heat_maps(report: MatchReport, phase: str | None) -> list[HeatMap]:
    """Return each camera's heat map of `phase` in `report`. A camera's colour scale is the same in all phases."""
    max_count_by_camera: dict[str, float] = defaultdict(float)
    for interval in report.heat_maps:
        max_person_count = _compute_mean_person_counts(interval).max()
        max_count_by_camera[interval.camera] = max(max_count_by_camera[interval.camera], max_person_count)
    return [
        _build_heat_map(interval, report.cameras.get(interval.camera), max_count_by_camera[interval.camera])
        for interval in report.heat_maps
        if interval.phase == phase
    ]


def _compute_mean_person_counts(interval: HeatmapInterval) -> FloatArray:
    return (interval.person_s / interval.observed_s).reshape(GRID_ROWS, GRID_COLUMNS)


def _build_heat_map(interval: HeatmapInterval, settings: CameraSettings | None, opaque_person_count: float) -> HeatMap:
    """Return the heat map of `interval`, in which a region with `opaque_person_count` is fully opaque."""
    person_counts = _compute_mean_person_counts(interval)
    vertices_by_name: dict[str, Sequence[Sequence[float]]] = {}
    if settings:
        vertices_by_name |= {name: zone.polygon for name, zone in settings.zones.items()}
        vertices_by_name |= {name: line.ends for name, line in settings.lines.items()}
    return HeatMap(
        camera=interval.camera,
        width=interval.width,
        height=interval.height,
        image_url=_encode_heat_map_url(person_counts, opaque_person_count),
        max_person_count=float(person_counts.max()),
        vertices_by_name=vertices_by_name,
    )


def _encode_heat_map_url(person_counts: FloatArray, opaque_person_count: float) -> str:
    """Return the data URL of a PNG with one pixel per region, whose opacity shows `person_counts`."""
    image = np.full((GRID_ROWS, GRID_COLUMNS, 4), (*HEAT_MAP_COLOUR_BGR, 0), np.uint8)
    image[..., 3] = 255 * np.sqrt(person_counts / (opaque_person_count or 1))
    png = cv2.imencode(".png", image)[1].tobytes()
    return "data:image/png;base64," + base64.b64encode(png).decode()
