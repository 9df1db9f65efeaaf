"""The learned models in the store, and the snapshots of them from which a replay starts."""

import sqlite3
from collections.abc import Iterable

import msgspec

from common.clustering.hyperspheres import Cluster
from common.runtime.errors import CrowdwatchError
from coordinator.models.view_model import SPACE_VERSIONS, ModelKey, ModelRegistry
from coordinator.storage.store import Store

# Seconds between snapshots. A replay starts from one, so that it has the models that the service had at that time.
MODEL_SNAPSHOT_INTERVAL_S = 6 * 3600
_CLUSTER_DECODER = msgspec.msgpack.Decoder(list[Cluster])


def load_models(database: sqlite3.Connection) -> ModelRegistry:
    """Return the current models in `database`."""
    return _decode_models(database, database.execute("SELECT * FROM models"))


def save_models(store: Store, models: ModelRegistry) -> None:
    """Enqueue the entries of `models` that have changed since the last call."""
    for key, clusters in models.drain_changes().items():
        store.enqueue_keyed_write(
            key, "REPLACE INTO models VALUES (?, ?, ?, ?)", *key, msgspec.msgpack.encode(clusters)
        )


def save_model_snapshot_if_due(database: sqlite3.Connection, now_s: float) -> None:
    """Copy the stored models if the last snapshot is `MODEL_SNAPSHOT_INTERVAL_S` from `now_s` (Unix seconds).

    Call this only when no write is pending.
    """
    latest_row = database.execute("SELECT at_s FROM snapshots ORDER BY rowid DESC LIMIT 1").fetchone()
    if not latest_row or abs(now_s - latest_row[0]) >= MODEL_SNAPSHOT_INTERVAL_S:
        (batch_id,) = database.execute("SELECT coalesce(max(id), 0) FROM batches").fetchone()
        with database:
            database.execute("DELETE FROM snapshots WHERE after_batch = ?", (batch_id,))
            # The first row marks the snapshot, so that there is one even when nothing has been learned.
            database.execute("INSERT INTO snapshots VALUES (?, ?, NULL, NULL, NULL, NULL)", (batch_id, now_s))
            database.execute("INSERT INTO snapshots SELECT ?, ?, * FROM models", (batch_id, now_s))


def load_model_snapshot(database: sqlite3.Connection, before_s: float) -> tuple[int, float, ModelRegistry]:
    """Return the last snapshot up to `before_s` (Unix seconds), or else the oldest.

    The result is the id of the batch that it follows, its timestamp and its models.
    """
    sql = """SELECT after_batch, at_s FROM snapshots
             WHERE model IS NULL AND after_batch >= (SELECT min(id) - 1 FROM batches) ORDER BY after_batch"""
    snapshots = database.execute(sql).fetchall()
    if not snapshots:
        raise CrowdwatchError("No trajectories are stored yet that could be replayed.")
    earlier_snapshots = [(batch_id, at_s) for batch_id, at_s in snapshots if at_s <= before_s]
    batch_id, at_s = earlier_snapshots[-1] if earlier_snapshots else snapshots[0]
    sql = "SELECT phase, camera, model, clusters FROM snapshots WHERE after_batch = ? AND model IS NOT NULL"
    return batch_id, at_s, _decode_models(database, database.execute(sql, (batch_id,)))


def _decode_models(database: sqlite3.Connection, rows: Iterable[tuple[str, str, str, bytes]]) -> ModelRegistry:
    """Decode `rows`. Vectors of different spaces must never be compared, so a change of a space needs a migration."""
    stored_versions = dict(database.execute("SELECT * FROM spaces"))
    if stored_versions != SPACE_VERSIONS:
        raise CrowdwatchError(f"The stored models have the vector spaces {stored_versions}, and not {SPACE_VERSIONS}.")
    clusters_by_key = {
        ModelKey(phase, camera, model): _CLUSTER_DECODER.decode(data) for phase, camera, model, data in rows
    }
    return ModelRegistry(clusters_by_key)
