"""Persistence of operator input: the action log, phase changes and silences."""

import sqlite3

from coordinator.models.view_model import Silence
from coordinator.storage.store import Store


def save_action(store: Store, at_s: float, operator: str, action: str, alert_id: str | None, detail: str) -> None:
    """Enqueue a log row: `operator` performed `action` at `at_s` (Unix seconds), on `alert_id` if any."""
    store.enqueue_write("INSERT INTO actions VALUES (?, ?, ?, ?, ?)", at_s, operator, action, alert_id, detail)


def load_phase_changes(database: sqlite3.Connection) -> list[tuple[float, str]]:
    """Return the time (Unix seconds) and phase of each phase change in `database`, oldest first."""
    return database.execute("SELECT at_s, phase FROM phases ORDER BY at_s").fetchall()


def save_phase_change(store: Store, at_s: float, phase: str) -> None:
    """Enqueue a change to `phase` at `at_s` (Unix seconds)."""
    store.enqueue_write("REPLACE INTO phases VALUES (?, ?)", at_s, phase)


def delete_phase(store: Store, phase: str) -> None:
    """Enqueue the deletion of every change to `phase`."""
    store.enqueue_write("DELETE FROM phases WHERE phase = ?", phase)


def load_silences(database: sqlite3.Connection) -> list[Silence]:
    """Return every silence in `database`."""
    rows = database.execute("SELECT * FROM normals")
    return [Silence(alert_id, camera, kind, phase, (x, y)) for alert_id, camera, kind, phase, x, y in rows]


def save_silence(store: Store, silence: Silence) -> None:
    """Enqueue `silence`, replacing any that was created from the same alert."""
    store.enqueue_write("REPLACE INTO normals VALUES (?, ?, ?, ?, ?, ?)", *silence[:-1], *silence.position_px)


def delete_silence(store: Store, alert_id: str) -> None:
    """Enqueue the deletion of the silence that was created from `alert_id`."""
    store.enqueue_write("DELETE FROM normals WHERE alert = ?", alert_id)
