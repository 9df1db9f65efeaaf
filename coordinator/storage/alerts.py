"""Persistence of alerts, their snapshots and evidence, and their undelivered events."""

import sqlite3

import msgspec

from coordinator.records.alerts import LiveAlert
from coordinator.storage.store import Store

decode_alert = msgspec.json.Decoder(LiveAlert).decode


def load_active_alerts(database: sqlite3.Connection) -> list[LiveAlert]:
    """Return the alerts in `database` that were last saved as active."""
    return [decode_alert(data) for (data,) in database.execute("SELECT data FROM alerts WHERE live")]


def find_alert(database: sqlite3.Connection, alert_id: str) -> LiveAlert | None:
    """Return the stored alert with `alert_id`, or None."""
    row = database.execute("SELECT data FROM alerts WHERE id = ?", (alert_id,)).fetchone()
    return decode_alert(row[0]) if row else None


def save_alert(store: Store, alert: LiveAlert, *, is_active: bool) -> None:
    """Enqueue the latest version of `alert`. With `is_active`, it is restored after a restart."""
    values = (
        alert.id,
        alert.camera,
        alert.kind,
        alert.raised_s,
        is_active,
        alert.held,
        msgspec.json.encode(alert).decode(),
    )
    store.enqueue_keyed_write(("alert", alert.id), "REPLACE INTO alerts VALUES (?, ?, ?, ?, ?, ?, ?)", *values)


def save_alert_snapshot(store: Store, alert_id: str, jpeg: bytes) -> None:
    """Enqueue `jpeg` as the snapshot of `alert_id`."""
    store.enqueue_bulk_write("REPLACE INTO pictures VALUES (?, ?)", alert_id, data=jpeg)


def find_held_alerts_without_evidence(
    database: sqlite3.Connection, *, raised_before_s: float, limit: int
) -> list[LiveAlert]:
    """Return up to `limit` held alerts, raised before `raised_before_s` (Unix seconds), with no stored evidence."""
    sql = "SELECT data FROM alerts WHERE held AND +raised_s < ? AND id NOT IN (SELECT alert FROM evidence) LIMIT ?"
    return [decode_alert(data) for (data,) in database.execute(sql, (raised_before_s, limit))]


def load_evidence(database: sqlite3.Connection, alert_id: str) -> bytes | None:
    """Return the encoded evidence of `alert_id`, or None."""
    row = database.execute("SELECT data FROM evidence WHERE alert = ?", (alert_id,)).fetchone()
    return row[0] if row else None


def save_evidence(store: Store, alert_id: str, data: bytes) -> None:
    """Enqueue `data` as the encoded evidence of `alert_id`."""
    store.enqueue_bulk_write("REPLACE INTO evidence VALUES (?, ?)", alert_id, data=data)


def load_pending_events(database: sqlite3.Connection) -> list[tuple[str, str, float, str]]:
    """Return the channel, id, timestamp and body of each undelivered event in `database`, oldest first."""
    return database.execute("SELECT * FROM outbox ORDER BY rowid").fetchall()


def save_event(store: Store, channel: str, event_id: str, at_s: float, body: str) -> None:
    """Enqueue `body`, created at `at_s` (Unix seconds), for `channel`. A duplicate `event_id` is ignored."""
    sql = "INSERT OR IGNORE INTO outbox VALUES (?, ?, ?, ?)"
    store.enqueue_keyed_write(("event", channel, event_id), sql, channel, event_id, at_s, body)


def delete_events(store: Store, channel: str, event_id: str | None = None) -> None:
    """Enqueue the deletion of `event_id` from the outbox of `channel`, or of all its events if that is None."""
    if event_id:
        store.enqueue_keyed_write(
            ("event", channel, event_id), "DELETE FROM outbox WHERE channel = ? AND event = ?", channel, event_id
        )
    else:
        store.enqueue_write("DELETE FROM outbox WHERE channel = ?", channel)
