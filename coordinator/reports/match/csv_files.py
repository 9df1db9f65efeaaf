"""Writes the match report as CSV files. An unknown value is an empty cell."""

from collections.abc import Iterator
from pathlib import Path

from common.protocol.messages import GRID_COLUMNS
from coordinator.records.export import format_iso_time
from coordinator.records.measure import SERVICE_LEVELS
from coordinator.reports.csv_writer import Row, write_csv_rows
from coordinator.reports.match.report import MatchReport


def write_csv_files(report: MatchReport, output_directory: Path) -> None:
    """Write the five tables of `report` to `output_directory`, with floats rounded to three decimals."""
    rows_by_file = {
        "phases.csv": _iter_phase_rows(report),
        "places.csv": _iter_measurement_site_rows(report),
        "heat.csv": _iter_heat_map_rows(report),
        "alerts.csv": _iter_alert_rows(report),
        "blind.csv": _iter_outage_rows(report),
    }
    for file_name, rows in rows_by_file.items():
        write_csv_rows(output_directory / file_name, map(_round_floats, rows))


def _round_floats(row: Row) -> Row:
    return [round(value, 3) if isinstance(value, float) else value for value in row]


def _build_header(*column_groups: str) -> Row:
    """Return the column names in `column_groups`, each of which is a comma-separated list."""
    return ",".join(column_groups).split(",")


def _iter_phase_rows(report: MatchReport) -> Iterator[Row]:
    yield _build_header(
        "phase,minutes,peak_people,peak_at,cameras_at_peak,peak_per_m2,alerts,critical,alarms,alarms_per_hour",
        "median_acknowledge_s,longest_acknowledge_s,unacknowledged,blind_s",
    )
    for totals in (*report.phase_totals, report.period_totals):
        peak_cells: Row = (None, None, None)
        if peak := totals.site_peak:
            peak_cells = (peak.person_count, format_iso_time(peak.at_s), peak.camera_count)
        yield (
            totals.phase,
            totals.minute_count,
            *peak_cells,
            totals.peak_density_per_m2,
            totals.alert_count,
            totals.critical_count,
            totals.alarm_count,
            totals.alarms_per_hour,
            totals.median_acknowledgement_delay_s,
            totals.max_acknowledgement_delay_s,
            totals.unacknowledged_count,
            totals.outage_s,
        )


def _iter_measurement_site_rows(report: MatchReport) -> Iterator[Row]:
    yield _build_header(
        "phase,camera,place,watched_s,estimated_s,mean_people,peak_people,peak_per_m2,mean_speed_mps,peak_wait_s",
        "crossed_in,crossed_out,peak_flow_per_m_min,flow_limit,capacity,peak_at,alerts",
        *(f"level_{level.lower()}_s" for level in SERVICE_LEVELS),
    )
    for totals, capacity, flow_limit, alert_count in report.measurement_sites:
        leading_cells = totals[:-2]  # all fields but `peak_at_s` and `level_durations_s`, in column order
        level_durations_s = totals.level_durations_s or (None,) * len(SERVICE_LEVELS)
        yield *leading_cells, flow_limit, capacity, format_iso_time(totals.peak_at_s), alert_count, *level_durations_s


def _iter_heat_map_rows(report: MatchReport) -> Iterator[Row]:
    yield _build_header("phase,camera,row,column,mean_people")
    for heat_map in report.heat_maps:
        mean_person_counts = heat_map.person_s / heat_map.observed_s
        for cell_index, mean_person_count in enumerate(mean_person_counts.tolist()):
            row, column = divmod(cell_index, GRID_COLUMNS)
            yield heat_map.phase, heat_map.camera, row, column, mean_person_count


def _iter_alert_rows(report: MatchReport) -> Iterator[Row]:
    yield _build_header(
        "id,phase,camera,kind,severity,raised,end,unobserved,alarms,acknowledged_after_s,state,by,reason",
        "label,group,incident,spread",
    )
    for alert, alarm_times_s, acknowledgement_delay_s in report.alerts:
        yield (
            alert.id,
            alert.phase,
            alert.camera,
            alert.kind,
            alert.severity,
            format_iso_time(alert.raised_s),
            format_iso_time(alert.end_s),
            alert.unobserved,
            len(alarm_times_s),
            acknowledgement_delay_s,
            alert.state,
            alert.by,
            alert.reason,
            alert.label,
            alert.group,
            alert.incident,
            alert.spread,
        )


def _iter_outage_rows(report: MatchReport) -> Iterator[Row]:
    yield _build_header("camera,start,end,seconds,cause")
    for camera, start_s, end_s, cause in report.outages:
        yield camera, format_iso_time(start_s), format_iso_time(end_s), end_s - start_s, cause
