"""Re-evaluates stored trajectories under other settings, and reports which alerts would differ."""

import math
import sqlite3
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from common.config.site import Site
from coordinator.alerts.manager import AlertManager
from coordinator.models.phases import PhaseSchedule
from coordinator.pipeline import SitePipeline
from coordinator.records.alerts import Alert
from coordinator.rules import POLICIES
from coordinator.storage import history
from coordinator.storage.actions import load_phase_changes, load_silences
from coordinator.storage.cameras import iter_batches_after
from coordinator.storage.models import load_model_snapshot
from coordinator.storage.store import begin_read_transaction

MATCH_TOLERANCE_S = 10.0  # two alerts of one kind and camera whose starts are this close are the same event


@dataclass(frozen=True)
class ReplayDiff:
    """The difference between the stored and the replayed alerts from `since_s` to `until_s` (Unix seconds)."""

    since_s: float
    until_s: float
    unchanged_count: int
    removed_alerts: list[Alert]
    added_alerts: list[Alert]


def replay_batches(database: sqlite3.Connection, site: Site, history_filter: history.HistoryFilter) -> ReplayDiff:
    """Replay the batches in `database` under the configuration `site`, and compare the alerts in `history_filter`.

    The replay starts from the last model snapshot before the filter's period, and uses the stored batch order.
    """
    begin_read_transaction(database)
    snapshot_batch_id, snapshot_time_s, models = load_model_snapshot(database, history_filter.since_s or 0)
    phases = PhaseSchedule(site, load_phase_changes(database))
    pipeline = SitePipeline(site, phases, models, AlertManager(site, POLICIES, load_silences(database)))
    since_s = max(history_filter.since_s or snapshot_time_s, snapshot_time_s)
    until_s = history_filter.until_s or math.inf

    last_batch_s = snapshot_time_s
    replayed_by_id: dict[str, Alert] = {}
    for batch in iter_batches_after(database, snapshot_batch_id, until_s=until_s):
        for alert in pipeline.process_batch(batch):
            replayed_by_id[alert.id] = alert
        last_batch_s = max(last_batch_s, batch.until_s)

    def is_selected(alert: Alert) -> bool:
        if history_filter.cameras and alert.camera not in history_filter.cameras:
            return False
        if history_filter.kinds and alert.kind not in history_filter.kinds:
            return False
        return not alert.is_camera_fault and since_s <= alert.raised_s < until_s

    stored_alerts = filter(is_selected, history.query_alerts(database, history.HistoryFilter(since_s=since_s)))
    replayed_alerts = filter(is_selected, replayed_by_id.values())
    unchanged_count, removed_alerts, added_alerts = _match_alerts(stored_alerts, replayed_alerts)
    return ReplayDiff(since_s, last_batch_s, unchanged_count, removed_alerts, added_alerts)


def _match_alerts(
    stored_alerts: Iterable[Alert], replayed_alerts: Iterable[Alert]
) -> tuple[int, list[Alert], list[Alert]]:
    """Match greedily by start time. Return the match count, and the unmatched stored and replayed alerts."""
    unmatched_by_key: dict[tuple[str, str], list[Alert]] = defaultdict(list)
    for alert in stored_alerts:
        unmatched_by_key[alert.camera, alert.kind].append(alert)

    match_count = 0
    added_alerts = []
    for alert in replayed_alerts:
        candidates = unmatched_by_key[alert.camera, alert.kind]
        nearest_alert = min(candidates, key=lambda candidate: abs(candidate.start_s - alert.start_s), default=None)
        if nearest_alert and abs(nearest_alert.start_s - alert.start_s) <= MATCH_TOLERANCE_S:
            candidates.remove(nearest_alert)
            match_count += 1
        else:
            added_alerts.append(alert)
    removed_alerts = [alert for alerts in unmatched_by_key.values() for alert in alerts]
    removed_alerts.sort(key=lambda alert: alert.raised_s)
    return match_count, removed_alerts, added_alerts
