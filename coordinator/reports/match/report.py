"""Queries the store and aggregates the metrics of the match report."""

import math
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from statistics import median
from typing import NamedTuple

from common.config.camera import CameraSettings
from common.config.site import Site
from common.runtime.errors import CrowdwatchError
from coordinator.models.phases import PhaseSchedule
from coordinator.records.alerts import LiveAlert
from coordinator.records.export import format_iso_time
from coordinator.records.measure import get_flow_limit
from coordinator.storage import history, periods
from coordinator.storage.actions import load_phase_changes
from coordinator.storage.measures import MINUTE_S
from coordinator.storage.periods import HeatmapInterval, MeasurementSiteTotals, Period, SitePeak
from coordinator.storage.retention import DAY_S
from coordinator.storage.store import begin_read_transaction

NO_RECORD_CAUSE = "no record"  # the site was stopped, or the camera has sent nothing since
MAX_PERIOD_DAYS = 400
MAX_STORAGE_DELAY_S = 15.0  # the latest batches of a running camera may not be stored yet


class ReportedAlert(NamedTuple):
    """An alert with its alarms and the delay until an operator's first response."""

    alert: LiveAlert
    alarm_times_s: list[float]
    """The times of its alarms within the period: when it was raised, and at each escalation."""
    acknowledgement_delay_s: float | None


class ReportedOutage(NamedTuple):
    """An interval, in Unix time, in which a camera could raise no alerts."""

    camera: str
    start_s: float
    end_s: float
    cause: str


class MeasurementSiteReport(NamedTuple):
    """The totals of one view, zone or line in one phase, with its configured limits."""

    totals: MeasurementSiteTotals
    capacity: int | None
    flow_limit: float | None
    alert_count: int | None
    """None for a zone or line, because alerts belong to a whole view."""


class PhaseTotals(NamedTuple):
    """The totals of the whole site in one phase."""

    phase: str | None
    """None for the whole period."""
    minute_count: int
    site_peak: SitePeak | None
    peak_density_per_m2: float | None
    alert_count: int
    critical_count: int
    alarm_count: int
    alarms_per_hour: float | None
    median_acknowledgement_delay_s: float | None
    max_acknowledgement_delay_s: float | None
    unacknowledged_count: int
    outage_s: float
    """The sum over all cameras."""


@dataclass(frozen=True)
class MatchReport:
    """The data of the report's page and CSV files."""

    period: Period
    cameras: dict[str, CameraSettings]
    phase_by_minute: dict[int, str]
    site_peaks: list[SitePeak]
    period_totals: PhaseTotals
    phase_totals: list[PhaseTotals]
    measurement_sites: list[MeasurementSiteReport]
    heat_maps: list[HeatmapInterval]
    """One for each camera and phase."""
    alerts: list[ReportedAlert]
    outages: list[ReportedOutage]


@dataclass(frozen=True)
class _PhaseAggregator:
    """The records of a period, from which the totals of each phase are computed."""

    phase_by_minute: dict[int, str]
    site_peaks: list[SitePeak]
    measurement_totals: list[MeasurementSiteTotals]
    alerts: list[ReportedAlert]
    alarm_phases: list[str]
    outage_s_by_phase: dict[str, float]

    def compute_totals(self, phase: str | None) -> PhaseTotals:
        """Return the totals of `phase`, or of the whole period if it is None."""

        def is_included(record_phase: str) -> bool:
            return phase is None or record_phase == phase

        minute_starts_s = {start_s for start_s, name in self.phase_by_minute.items() if is_included(name)}
        peaks = [peak for peak in self.site_peaks if _round_down_to_minute(peak.at_s) in minute_starts_s]
        densities_per_m2 = [
            totals.peak_density_per_m2
            for totals in self.measurement_totals
            if is_included(totals.phase) and totals.peak_density_per_m2 is not None
        ]
        alerts = [reported for reported in self.alerts if is_included(reported.alert.phase)]
        alarm_count = sum(map(is_included, self.alarm_phases))
        delays_s = [reported.acknowledgement_delay_s for reported in alerts if reported.alarm_times_s]
        acknowledged_delays_s = [delay_s for delay_s in delays_s if delay_s is not None]
        return PhaseTotals(
            phase=phase,
            minute_count=len(minute_starts_s),
            site_peak=max(peaks, key=lambda peak: peak.person_count, default=None),
            peak_density_per_m2=max(densities_per_m2, default=None),
            alert_count=len(alerts),
            critical_count=sum(reported.alert.severity == "critical" for reported in alerts),
            alarm_count=alarm_count,
            alarms_per_hour=60 * alarm_count / len(minute_starts_s) if minute_starts_s else None,
            median_acknowledgement_delay_s=median(acknowledged_delays_s) if acknowledged_delays_s else None,
            max_acknowledgement_delay_s=max(acknowledged_delays_s, default=None),
            unacknowledged_count=len(delays_s) - len(acknowledged_delays_s),
            outage_s=sum(outage_s for name, outage_s in self.outage_s_by_phase.items() if is_included(name)),
        )


def build_match_report(
    database: sqlite3.Connection, site: Site, history_filter: history.HistoryFilter, now_s: float
) -> MatchReport:
    """Build the report of `site` from `database`, for the period of `history_filter`.

    A requested end is limited to the Unix time `now_s`, or to the last record if that is later.
    """
    begin_read_transaction(database)
    period, exact_end_s = _resolve_period(database, history_filter, now_s)
    cameras = {name: site.get_camera_settings(name) for name in site.cameras}
    alerts = _load_alerts(database, period)
    measurement_totals = periods.query_measurement_site_totals(database, period)
    phase_by_minute = _load_phase_by_minute(database, site, period)
    site_peaks = periods.query_site_peaks(database, period)
    outages = _load_outages(database, site, Period(period.since_s, exact_end_s))

    alert_counts = Counter((reported.alert.phase, reported.alert.camera) for reported in alerts)
    measurement_sites = [
        _build_measurement_site_report(totals, cameras.get(totals.camera, CameraSettings()), alert_counts)
        for totals in measurement_totals
    ]
    aggregator = _PhaseAggregator(
        phase_by_minute=phase_by_minute,
        site_peaks=site_peaks,
        measurement_totals=measurement_totals,
        alerts=alerts,
        alarm_phases=_list_alarm_phases(alerts, phase_by_minute),
        outage_s_by_phase=_sum_outages_by_phase(outages, phase_by_minute),
    )
    phases = dict.fromkeys(
        [
            *phase_by_minute.values(),
            *(totals.phase for totals in measurement_totals),
            *(reported.alert.phase for reported in alerts),
        ]
    )
    return MatchReport(
        period=period,
        cameras=cameras,
        phase_by_minute=phase_by_minute,
        site_peaks=site_peaks,
        period_totals=aggregator.compute_totals(None),
        phase_totals=[aggregator.compute_totals(phase) for phase in phases],
        measurement_sites=measurement_sites,
        heat_maps=[heat_map for heat_map in _load_heat_maps(database, period) if heat_map.phase in phases],
        alerts=alerts,
        outages=outages,
    )


def _round_down_to_minute(time_s: float) -> int:
    return int(time_s // MINUTE_S * MINUTE_S)


def _resolve_period(
    database: sqlite3.Connection, history_filter: history.HistoryFilter, now_s: float
) -> tuple[Period, float]:
    """Return the requested period in whole minutes, and its exact end. It starts no earlier than the first record."""
    recorded_period = periods.query_recorded_period(database)
    if not recorded_period:
        raise CrowdwatchError("Nothing is stored yet: no camera of this site has been heard from.")
    since_s, end_s = recorded_period
    if history_filter.since_s is not None:
        since_s = max(history_filter.since_s, recorded_period.since_s)
    if history_filter.until_s is not None:
        latest_end_s = max(now_s, recorded_period.until_s)
        end_s = min(history_filter.until_s, latest_end_s)

    period = Period(_round_down_to_minute(since_s), math.ceil(end_s / MINUTE_S) * MINUTE_S)
    if end_s <= since_s or not periods.has_records(database, period):
        raise CrowdwatchError(
            f"Nothing is stored for that period. The records run from {format_iso_time(recorded_period.since_s)} to "
            f"{format_iso_time(recorded_period.until_s)}; times are UTC unless they have an offset."
        )
    if end_s - since_s > MAX_PERIOD_DAYS * DAY_S:
        raise CrowdwatchError(f"A report covers at most {MAX_PERIOD_DAYS} days. Choose them with --since and --until.")
    return period, end_s


def _load_phase_by_minute(database: sqlite3.Connection, site: Site, period: Period) -> dict[int, str]:
    """Return the phase of each minute. Stored phases take precedence: the schedule may have been edited since."""
    schedule = PhaseSchedule(site, load_phase_changes(database))
    stored_phases = periods.query_minute_phases(database, period)
    minute_starts_s = range(int(period.since_s), int(period.until_s), MINUTE_S)
    return {start_s: stored_phases.get(start_s) or schedule.get_phase_at(start_s) for start_s in minute_starts_s}


def _build_measurement_site_report(
    totals: MeasurementSiteTotals, settings: CameraSettings, alert_counts: Counter[tuple[str, str]]
) -> MeasurementSiteReport:
    zone = settings.zones.get(totals.measurement_site)
    line = settings.lines.get(totals.measurement_site)
    return MeasurementSiteReport(
        totals,
        capacity=zone.capacity if zone else None,
        flow_limit=get_flow_limit(line) if line else None,
        alert_count=None if totals.measurement_site else alert_counts[totals.phase, totals.camera],
    )


def _load_alerts(database: sqlite3.Connection, period: Period) -> list[ReportedAlert]:
    response_times_s = periods.query_first_response_times(database, period)
    reported_alerts = []
    for alert in periods.query_period_alerts(database, period):
        delay_s = None
        if alert.id in response_times_s:
            delay_s = max(response_times_s[alert.id] - alert.raised_s, 0)
        reported_alerts.append(ReportedAlert(alert, _list_alarm_times_s(alert, period), delay_s))
    return reported_alerts


def _list_alarm_times_s(alert: LiveAlert, period: Period) -> list[float]:
    if alert.severity == "low":
        return []
    alarm_times_s = {alert.raised_s, *(escalation.at_s for escalation in alert.escalations)}
    return sorted(time_s for time_s in alarm_times_s if period.since_s <= time_s < period.until_s)


def _list_alarm_phases(alerts: list[ReportedAlert], phase_by_minute: dict[int, str]) -> list[str]:
    """Return the phase of each alarm: the alert's phase when it is raised, and the minute's for an escalation."""
    phases = []
    for alert, alarm_times_s, _ in alerts:
        for time_s in alarm_times_s:
            if time_s == alert.raised_s:
                phases.append(alert.phase)
            else:
                phases.append(phase_by_minute[_round_down_to_minute(time_s)])
    return phases


def _load_heat_maps(database: sqlite3.Connection, period: Period) -> list[HeatmapInterval]:
    """Return the sum of the stored intervals for each camera and phase."""
    heat_maps: dict[tuple[str, str], HeatmapInterval] = {}
    for interval in periods.iter_heatmap_intervals(database, period):
        key = (interval.camera, interval.phase)
        if previous_sum := heat_maps.get(key):
            heat_maps[key] = interval._replace(
                observed_s=previous_sum.observed_s + interval.observed_s,
                person_s=previous_sum.person_s + interval.person_s,
            )
        else:
            heat_maps[key] = interval
    return sorted(heat_maps.values(), key=lambda heat_map: heat_map.camera)


def _load_outages(database: sqlite3.Connection, site: Site, period: Period) -> list[ReportedOutage]:
    """Clip the stored outages to `period`, and add one for the time after each camera's last record."""
    since_s, until_s = period
    rows = history.query_outages(database, history.HistoryFilter(since_s=since_s, until_s=until_s), limit=-1)
    outages = []
    for row in rows:
        start_s = max(row["start_s"], since_s)
        end_s = min(row["end_s"] or until_s, until_s)
        outages.append(ReportedOutage(row["camera"], start_s, end_s, row["cause"]))

    cameras_in_outage = {row["camera"] for row in rows if row["end_s"] is None}
    watermarks_s = periods.query_camera_watermarks(database)
    for camera in set(site.list_enabled_cameras()) - cameras_in_outage:
        start_s = max(watermarks_s.get(camera) or since_s, since_s)
        if start_s < until_s - MAX_STORAGE_DELAY_S:
            outages.append(ReportedOutage(camera, start_s, until_s, NO_RECORD_CAUSE))
    return sorted(outages, key=lambda outage: (outage.start_s, outage.camera))


def _sum_outages_by_phase(outages: list[ReportedOutage], phase_by_minute: dict[int, str]) -> dict[str, float]:
    outage_s_by_phase: dict[str, float] = defaultdict(float)
    for phase, span in iter_phase_spans(phase_by_minute):
        outage_s_by_phase[phase] += sum(_compute_overlap_s(outage, span) for outage in outages)
    return outage_s_by_phase


def _compute_overlap_s(outage: ReportedOutage, span: Period) -> float:
    start_s = max(outage.start_s, span.since_s)
    end_s = min(outage.end_s, span.until_s)
    return max(end_s - start_s, 0)


def iter_phase_spans(phase_by_minute: dict[int, str]) -> Iterator[tuple[str, Period]]:
    """Yield each contiguous run of one phase in `phase_by_minute`, whose keys are ascending Unix times."""
    for phase, group in groupby(phase_by_minute, key=phase_by_minute.__getitem__):
        minute_starts_s = list(group)
        yield phase, Period(minute_starts_s[0], minute_starts_s[-1] + MINUTE_S)
