"""Persistence of each camera's batches, stream position, outages and head counts."""

import math
import sqlite3
from bisect import bisect_left
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from common.protocol.messages import Batch, StreamPosition, unpack_batch
from coordinator.storage.store import Store

SITE_TOTAL_KEY = ""  # pseudo camera name for the head count of all cameras in one second


class StoredCamera(NamedTuple):
    """The per-camera state that survives a coordinator restart."""

    evaluated_position: StreamPosition = (0, 0)
    stored_position: StreamPosition = (0, 0)
    last_monitored_s: float | None = None
    """The last time (Unix seconds) at which the camera evaluated frames."""
    accounted_until_s: float | None = None
    """The last time (Unix seconds) that is recorded either as monitored or as an outage."""
    frame_size: tuple[int, int] | None = None


def load_camera(database: sqlite3.Connection, name: str) -> StoredCamera:
    """Return the stored state of camera `name`, or the initial state if it has none."""
    row = database.execute("SELECT * FROM cameras WHERE name = ?", (name,)).fetchone()
    if row is None:
        return StoredCamera()
    _, epoch, sequence, last_monitored_s, width, height, stored_epoch, stored_sequence, accounted_until_s = row
    return StoredCamera(
        evaluated_position=(epoch, sequence),
        stored_position=(stored_epoch, stored_sequence),
        last_monitored_s=last_monitored_s,
        accounted_until_s=accounted_until_s,
        frame_size=(width, height) if width else None,
    )


def save_camera(store: Store, name: str, camera: StoredCamera) -> None:
    """Enqueue `camera` as the latest state of camera `name`."""
    values = (
        name,
        *camera.evaluated_position,
        camera.last_monitored_s,
        *(camera.frame_size or (None, None)),
        *camera.stored_position,
        camera.accounted_until_s,
    )
    store.enqueue_keyed_write(("camera", name), "REPLACE INTO cameras VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", *values)


def save_batch(store: Store, batch: Batch, data: bytes) -> None:
    """Enqueue `data`, the encoded form of `batch`."""
    store.enqueue_bulk_write("INSERT INTO batches VALUES (NULL, ?, ?, ?)", batch.camera, batch.until_s, data=data)


def load_latest_batches(database: sqlite3.Connection, camera: str, count: int) -> list[Batch]:
    """Return the latest `count` batches of `camera`, oldest first."""
    rows = database.execute("SELECT data FROM batches WHERE camera = ? ORDER BY id DESC LIMIT ?", (camera, count))
    return [unpack_batch(data) for (data,) in rows][::-1]


def load_batches_between(database: sqlite3.Connection, camera: str, since_s: float, until_s: float) -> list[Batch]:
    """Return the batches of `camera` from `since_s` to `until_s` (Unix seconds, inclusive), oldest first.

    Timestamps have no index, but a camera's batches are stored chronologically, so the ids are bisected.
    """
    from_clause = "FROM batches WHERE camera = ? AND id >= ? ORDER BY id"

    def query_next_timestamp_s(batch_id: int) -> float:
        row = database.execute(f"SELECT until_s {from_clause} LIMIT 1", (camera, batch_id)).fetchone()
        return float(row[0]) if row else math.inf

    (last_id,) = database.execute("SELECT coalesce(max(id), 0) FROM batches").fetchone()
    first_id = bisect_left(range(last_id + 1), since_s, key=query_next_timestamp_s)
    rows = database.execute(f"SELECT until_s, data {from_clause}", (camera, first_id))
    rows_in_range = takewhile(lambda row: since_s <= row[0] <= until_s, rows)
    return [unpack_batch(data) for _, data in rows_in_range]


def iter_batches_after(database: sqlite3.Connection, batch_id: int, *, until_s: float) -> Iterator[Batch]:
    """Yield all cameras' batches after `batch_id` and before `until_s` (Unix seconds), in evaluation order."""
    rows = database.execute("SELECT data FROM batches WHERE id > ? AND until_s < ? ORDER BY id", (batch_id, until_s))
    return (unpack_batch(data) for (data,) in rows)


def query_stored_duration_s(database: sqlite3.Connection, *, since_s: float) -> float:
    """Return the seconds between the first and the last batch after `since_s` (Unix seconds)."""
    sql = "SELECT coalesce(max(until_s) - min(until_s), 0) FROM batches WHERE until_s > ?"
    return float(database.execute(sql, (since_s,)).fetchone()[0])


def load_latest_outage(database: sqlite3.Connection, camera: str) -> tuple[tuple[float, str] | None, float]:
    """Return the start and cause of the open outage of `camera` (or None), and the end of its last closed one."""
    open_outage_cursor = database.execute(
        "SELECT start_s, cause FROM blind WHERE camera = ? AND end_s IS NULL", (camera,)
    )
    last_end_cursor = database.execute("SELECT coalesce(max(end_s), 0) FROM blind WHERE camera = ?", (camera,))
    return open_outage_cursor.fetchone(), last_end_cursor.fetchone()[0]


def list_cameras_in_outage(database: sqlite3.Connection) -> list[str]:
    """Return the names of the cameras that have an open outage in `database`."""
    return [camera for (camera,) in database.execute("SELECT DISTINCT camera FROM blind WHERE end_s IS NULL")]


def save_outage(store: Store, camera: str, start_s: float, end_s: float | None, cause: str) -> None:
    """Enqueue an outage of `camera` from `start_s` to `end_s` (Unix seconds; None while it is open)."""
    store.enqueue_keyed_write(
        ("blind", camera, start_s), "REPLACE INTO blind VALUES (?, ?, ?, ?)", camera, start_s, end_s, cause
    )


def delete_outage(store: Store, camera: str, start_s: float) -> None:
    """Enqueue the deletion of the outage of `camera` that began at `start_s`."""
    store.enqueue_keyed_write(
        ("blind", camera, start_s), "DELETE FROM blind WHERE camera = ? AND start_s = ?", camera, start_s
    )


def save_head_count(store: Store, camera: str, interval_start_s: int, person_count: int) -> None:
    """Enqueue `person_count` for `camera` in the interval from `interval_start_s`. The maximum is kept."""
    sql = "INSERT INTO head_counts VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET people = max(people, ?3)"
    store.enqueue_keyed_write(("count", camera, interval_start_s), sql, interval_start_s, camera, person_count)
