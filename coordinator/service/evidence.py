"""The evidence for an alert: all tracks around its time, and the measures of its camera."""

import sqlite3
from collections import defaultdict
from contextlib import suppress

import msgspec
import numpy as np
from msgspec import Struct

from common.protocol.messages import InvalidMessageError
from common.trajectories.trajectory import HEIGHT_COLUMN, TIME_COLUMN, split_by_track
from coordinator.records.alerts import LiveAlert
from coordinator.records.measure import Measure
from coordinator.reports.charts import Chart, ChartPoint
from coordinator.storage import history
from coordinator.storage.alerts import find_held_alerts_without_evidence, load_evidence, save_evidence
from coordinator.storage.cameras import load_batches_between
from coordinator.storage.measures import MINUTE_S
from coordinator.storage.store import Store

PRE_ALERT_WINDOW_S = 60.0  # of tracks, before the alert's start
POST_ALERT_WINDOW_S = 10.0  # of tracks, after the alert's end
MAX_TRACK_OFFSET_S = 180.0  # limits both windows, measured from the alert's `raised_s`
CHART_OFFSET_S = 600.0  # of measures, before and after `raised_s`
MAX_MINUTE_ROW_COUNT = 10_000  # covers all rows that one camera can have in that range
MAX_ARCHIVED_ALERTS_PER_CALL = 10  # evaluation is blocked meanwhile


class EvidenceTrack(Struct, frozen=True):
    """One person's track."""

    own: bool
    """Whether this person is the alert's subject."""
    points: list[list[float]]
    """Each has a timestamp, the foot point's x and y, and the person's width and height."""


class Evidence(Struct, frozen=True):
    """The tracks from `since_s` to `until_s` (Unix seconds), and the charts around an alert."""

    since_s: float
    until_s: float
    paths: list[EvidenceTrack]
    charts: list[Chart]
    version: int = 1


def load_alert_evidence(database: sqlite3.Connection, alert: LiveAlert, now_s: float) -> Evidence:
    """Return the archived evidence of `alert`, or build it from `database` up to `now_s` (Unix seconds)."""
    if archived_evidence := load_evidence(database, alert.id):
        return msgspec.msgpack.decode(archived_evidence, type=Evidence)
    since_s = max(alert.start_s - PRE_ALERT_WINDOW_S, alert.raised_s - MAX_TRACK_OFFSET_S)
    end_s = max(alert.end_s or now_s, alert.raised_s)
    until_s = min(end_s + POST_ALERT_WINDOW_S, alert.raised_s + MAX_TRACK_OFFSET_S, now_s)
    tracks = _load_tracks(database, alert, since_s, until_s)
    return Evidence(since_s, until_s, tracks, _load_charts(database, alert))


def archive_held_evidence(store: Store, now_s: float) -> None:
    """Archive in `store` the evidence of held alerts that is complete at `now_s`, before retention deletes its data."""
    raised_before_s = now_s - CHART_OFFSET_S - MINUTE_S
    alerts = find_held_alerts_without_evidence(
        store.database, raised_before_s=raised_before_s, limit=MAX_ARCHIVED_ALERTS_PER_CALL
    )
    for alert in alerts:
        if store.has_bulk_capacity:
            with suppress(InvalidMessageError):  # One corrupt batch must not stop the site.
                evidence = load_alert_evidence(store.database, alert, now_s)
                save_evidence(store, alert.id, msgspec.msgpack.encode(evidence))


def _load_tracks(database: sqlite3.Connection, alert: LiveAlert, since_s: float, until_s: float) -> list[EvidenceTrack]:
    batches = load_batches_between(database, alert.camera, since_s, until_s)
    if not batches:
        return []
    # A camera reuses track ids after a restart, so a track is identified by its epoch too.
    alert_epoch = min(batches, key=lambda batch: abs(batch.until_s - alert.raised_s)).epoch
    segments_by_track = defaultdict(list)
    labels_by_track_id: dict[int, str] = {}
    for batch in batches:
        labels_by_track_id |= batch.labels
        for track_id, segment in split_by_track(batch.points):
            segments_by_track[batch.epoch, track_id].append(segment[:, TIME_COLUMN : HEIGHT_COLUMN + 1])

    tracks = []
    for (epoch, track_id), segments in segments_by_track.items():
        label = labels_by_track_id.get(track_id, str(track_id))
        is_subject = epoch == alert_epoch and label == alert.track
        tracks.append(EvidenceTrack(is_subject, np.concatenate(segments).round(2).tolist()))
    return tracks


def _load_charts(database: sqlite3.Connection, alert: LiveAlert) -> list[Chart]:
    """Return one chart per measurement site, with the peaks of each stored minute around `alert`."""
    history_filter = history.HistoryFilter(
        since_s=alert.raised_s - CHART_OFFSET_S, until_s=alert.raised_s + CHART_OFFSET_S, cameras=(alert.camera,)
    )
    rows = history.query_minute_measures(database, history_filter, (), limit=MAX_MINUTE_ROW_COUNT)
    points_by_site = defaultdict(list)
    for row in reversed(rows):
        peak_values = row.peak_people, row.peak_per_m2, row.speed_mps, row.peak_flow_per_m_min
        points_by_site[row.place].append(ChartPoint(row.at_s, *peak_values, bool(row.estimated_s)))
    return [
        Chart(Measure(alert.camera, site_name, points[-1].t_s), MINUTE_S, points)
        for site_name, points in sorted(points_by_site.items())
    ]
