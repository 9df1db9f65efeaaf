"""Deletes records past their retention in bounded chunks, so that batch evaluation is never blocked for long."""

import sqlite3

from common.config.site import Retention
from coordinator.storage.store import BUSY_TIMEOUT_S

HOUR_S = 3600
DAY_S = 86_400
BYTES_PER_GB = 1e9
MAX_DELETE_ROW_COUNT = 5000  # rows per call; at one call a second, ten times the insert rate of 500 cameras


def prune_trajectories(database: sqlite3.Connection, retention: Retention, now_s: float) -> None:
    """Delete the oldest batches if they exceed the age or size limit of `retention` at `now_s` (Unix seconds)."""
    if _query_used_bytes(database) > retention.trajectory_gb * BYTES_PER_GB:
        cutoff_s = float("inf")
    else:
        cutoff_s = now_s - retention.trajectory_days * DAY_S
    # A batch timestamped far in the future must not block the deletion of those after it.
    max_timestamp_s = now_s + DAY_S
    oldest_row = database.execute("SELECT until_s FROM batches ORDER BY id LIMIT 1").fetchone()
    if oldest_row is None or cutoff_s <= oldest_row[0] <= max_timestamp_s:
        return
    with database:
        database.execute(
            """DELETE FROM batches WHERE id IN (SELECT id FROM batches ORDER BY id LIMIT ?)
               AND until_s NOT BETWEEN ? AND ?""",
            (MAX_DELETE_ROW_COUNT, cutoff_s, max_timestamp_s),
        )


def _query_used_bytes(database: sqlite3.Connection) -> int:
    (page_count,) = database.execute("PRAGMA page_count").fetchone()
    (free_page_count,) = database.execute("PRAGMA freelist_count").fetchone()
    (page_size_bytes,) = database.execute("PRAGMA page_size").fetchone()
    return int((page_count - free_page_count) * page_size_bytes)


def prune_records(database: sqlite3.Connection, retention: Retention, now_s: float) -> list[str]:
    """Delete records older than `retention.alert_days` at `now_s` (Unix seconds); return the deleted alert ids."""
    cutoff_s = now_s - retention.alert_days * DAY_S
    with database:
        # An open alert that is still observed is kept; one that is unobserved is deleted even if never dismissed.
        expired_rows = database.execute(
            """SELECT id FROM alerts WHERE raised_s < ? AND NOT held
               AND NOT (live AND json_extract(data, '$.end_s') IS NULL AND NOT json_extract(data, '$.unobserved'))
               LIMIT ?""",
            (cutoff_s, MAX_DELETE_ROW_COUNT),
        ).fetchall()
        database.executemany("DELETE FROM alerts WHERE id = ?", expired_rows)
        database.executemany("DELETE FROM pictures WHERE alert = ?", expired_rows)
        database.execute("DELETE FROM evidence WHERE alert NOT IN (SELECT id FROM alerts WHERE held)")
        database.execute(
            "DELETE FROM actions WHERE at_s < ? AND NOT EXISTS (SELECT 1 FROM alerts WHERE id = alert)", (cutoff_s,)
        )
        database.execute("DELETE FROM blind WHERE end_s < ?", (cutoff_s,))
        database.execute("DELETE FROM head_counts WHERE at_s < ?", (cutoff_s,))
        for table in ("measures", "site_people", "heat"):
            # After downtime or a shortened retention, many rows expire at once. One hour of them is deleted per call.
            database.execute(
                f"DELETE FROM {table} WHERE at_s < min(?, (SELECT min(at_s) FROM {table}) + ?)", (cutoff_s, HOUR_S)
            )
        database.execute("DELETE FROM outbox WHERE at_s < ?", (cutoff_s,))
        database.execute("DELETE FROM phases WHERE at_s < (SELECT max(at_s) FROM phases WHERE at_s < ?)", (cutoff_s,))
        database.execute("DELETE FROM snapshots WHERE after_batch < (SELECT min(id) - 1 FROM batches)")
    _truncate_wal(database)
    return [alert_id for (alert_id,) in expired_rows]


def _truncate_wal(database: sqlite3.Connection) -> None:
    """Truncate the write-ahead log, which still holds deleted rows. If a reader blocks that, skip it this time."""
    database.execute("PRAGMA busy_timeout = 0")
    try:
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    finally:
        database.execute(f"PRAGMA busy_timeout = {1000 * BUSY_TIMEOUT_S:.0f}")
