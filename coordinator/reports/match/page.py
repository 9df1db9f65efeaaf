"""Writes the match report as one self-contained HTML file without scripts.

This module selects and orders the rows. `templates/match/` has the text and the layout.
"""

from pathlib import Path
from typing import NamedTuple

from common.config.camera import CameraSettings
from coordinator.records.measure import SERVICE_LEVEL_UPPER_BOUNDS_PER_M2, SERVICE_LEVELS
from coordinator.reports.match.drawings import HeatMap, build_heat_maps, build_timeline
from coordinator.reports.match.report import (
    MatchReport,
    MeasurementSiteReport,
    PhaseTotals,
    ReportedAlert,
    ReportedOutage,
)
from coordinator.reports.standalone import render_static_page
from coordinator.storage.periods import MeasurementSiteTotals

STYLESHEETS = "shared/style.css", "match_report/report.css"
MAX_ROW_COUNT = 500  # for alerts and for outages: about twenty printed pages. The CSV files have all rows.


class AreaRow(NamedTuple):
    """A view or a zone in one phase, compared with its limits."""

    totals: MeasurementSiteTotals
    capacity: int | None
    alert_count: int | None
    exceeds_capacity: bool
    is_density_critical: bool


class LineRow(NamedTuple):
    """A counting line in one phase, compared with its limit."""

    totals: MeasurementSiteTotals
    flow_limit: float | None
    exceeds_flow_limit: bool


class PhaseSection(NamedTuple):
    """The measures of one phase, with the densest areas and the busiest lines first."""

    totals: PhaseTotals
    areas: list[AreaRow]
    lines: list[LineRow]
    heat_maps: list[HeatMap]

    @property
    def has_estimates(self) -> bool:
        """Whether any area's person count is partly an estimate."""
        return any(area.totals.estimated_s for area in self.areas)


def write_report_page(report: MatchReport, path: Path) -> None:
    """Write `report` as HTML to `path`."""
    sections = [_build_phase_section(report, totals) for totals in report.phase_totals]
    page = render_static_page(
        "match/report.html",
        STYLESHEETS,
        report=report,
        timeline=build_timeline(report) if report.site_peaks else None,
        phases=[section for section in sections if section.areas or section.lines],
        alerts=_select_alerts(report.alerts),
        outages=_select_outages(report.outages),
        levels=SERVICE_LEVELS,
        level_upper_bounds_per_m2=SERVICE_LEVEL_UPPER_BOUNDS_PER_M2,
    )
    path.write_bytes(page)


def _build_phase_section(report: MatchReport, phase_totals: PhaseTotals) -> PhaseSection:
    areas = []
    lines = []
    for site in report.measurement_sites:
        if site.totals.phase != phase_totals.phase:
            continue
        if site.totals.crossed_in is None:
            areas.append(_build_area_row(site, report.cameras.get(site.totals.camera)))
        else:
            lines.append(_build_line_row(site))
    areas.sort(key=lambda area: -(area.totals.peak_density_per_m2 or 0))
    lines.sort(key=lambda line: -(line.totals.peak_flow_per_m_min or 0))
    return PhaseSection(phase_totals, areas, lines, build_heat_maps(report, phase_totals.phase))


def _build_area_row(area: MeasurementSiteReport, settings: CameraSettings | None) -> AreaRow:
    exceeds_capacity = False
    if area.capacity:
        exceeds_capacity = (area.totals.peak_person_count or 0) > area.capacity
    is_density_critical = settings is not None and _is_density_critical(area.totals, settings)
    return AreaRow(area.totals, area.capacity, area.alert_count, exceeds_capacity, is_density_critical)


def _is_density_critical(totals: MeasurementSiteTotals, settings: CameraSettings) -> bool:
    thresholds = settings.floors
    if zone := settings.zones.get(totals.measurement_site):
        thresholds = thresholds.with_overrides(zone.floors)
    return (totals.peak_density_per_m2 or 0) >= thresholds.critical_per_m2


def _build_line_row(line: MeasurementSiteReport) -> LineRow:
    exceeds_flow_limit = False
    if line.flow_limit:
        exceeds_flow_limit = (line.totals.peak_flow_per_m_min or 0) > line.flow_limit
    return LineRow(line.totals, line.flow_limit, exceeds_flow_limit)


def _select_alerts(alerts: list[ReportedAlert]) -> list[ReportedAlert]:
    """Return the MAX_ROW_COUNT most severe `alerts`, in the order in which they were raised."""
    alerts_by_priority = sorted(alerts, key=_get_priority_key)
    return sorted(alerts_by_priority[:MAX_ROW_COUNT], key=lambda reported_alert: reported_alert.alert.raised_s)


def _get_priority_key(reported_alert: ReportedAlert) -> tuple[bool, bool]:
    """Sort critical alerts first, and within each class those with an alarm."""
    return reported_alert.alert.severity != "critical", not reported_alert.alarm_times_s


def _select_outages(outages: list[ReportedOutage]) -> list[ReportedOutage]:
    """Return the MAX_ROW_COUNT longest `outages`, in the order in which they started."""
    longest_first = sorted(outages, key=lambda outage: outage.start_s - outage.end_s)
    return sorted(longest_first[:MAX_ROW_COUNT], key=lambda outage: outage.start_s)
