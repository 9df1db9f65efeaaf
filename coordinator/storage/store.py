"""The site's SQLite database: connections, and buffered writes that survive a full disk."""

import logging
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec

from common.protocol.messages import InvalidMessageError
from common.runtime.errors import CrowdwatchError
from coordinator.storage.schema import SCHEMA_VERSION, get_schema_version, migrate_schema

DATABASE_FILE_NAME = "crowdwatch.sqlite"
BUSY_TIMEOUT_S = 10.0  # seconds to wait for a database lock
MAX_PENDING_BULK_KB = 20_000  # kB of batches and snapshots buffered while the disk is full; each counts at least 1
RECOVERY_ADVICE = "Restore a backup, rescue what is left with sqlite3's .recover, or move the file away to start afresh"

log = logging.getLogger("crowdwatch")
PendingWrite = tuple[str, tuple[object, ...]]


def connect_database(data_dir: Path, *, create: bool = False) -> sqlite3.Connection:
    """Open the database in `data_dir` and migrate it. Without `create`, a missing file is an error."""
    path = data_dir / DATABASE_FILE_NAME
    if not create and not path.exists():
        raise CrowdwatchError(f"There is no {path}: this site has not run yet.")
    data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    with translate_database_errors(data_dir):
        database = sqlite3.connect(path, timeout=BUSY_TIMEOUT_S, check_same_thread=False)
        version = get_schema_version(database)
        if version > SCHEMA_VERSION:
            raise CrowdwatchError(
                f"{path} has format {version}; this Crowdwatch reads up to {SCHEMA_VERSION}. Upgrade it."
            )
        if create:  # A restored backup is not in WAL mode, so every reader would block the writer.
            database.execute("PRAGMA journal_mode = WAL")
        if version < SCHEMA_VERSION:
            migrate_schema(database)
    return database


@contextmanager
def open_database(data_dir: Path) -> Iterator[sqlite3.Connection]:
    """Yield a dedicated connection to the database in `data_dir`, and close it afterwards."""
    with translate_database_errors(data_dir), closing(connect_database(data_dir)) as database:
        yield database


@contextmanager
def translate_database_errors(data_dir: Path) -> Iterator[None]:
    """Re-raise a failure to read the database in `data_dir` as `CrowdwatchError`.

    Decoding errors are included, because corruption inside a value is detected only when it is decoded.
    """
    try:
        yield
    except (sqlite3.Error, msgspec.DecodeError, InvalidMessageError) as error:
        if _is_corruption_error(error):
            advice = f"{RECOVERY_ADVICE}; see the page on backups"
        else:
            advice = "Check its owner, and the free space"
        raise CrowdwatchError(
            f"{data_dir / DATABASE_FILE_NAME} cannot be used: {error}. It is left as it is. {advice}."
        ) from None


def begin_read_transaction(database: sqlite3.Connection) -> None:
    """Give all further queries on `database` one consistent snapshot, while the site may keep writing."""
    database.execute("BEGIN")


def _is_corruption_error(error: Exception) -> bool:
    return not isinstance(error, sqlite3.OperationalError)


class Store:
    """Buffers writes to the database in `data_dir`, and commits them in one transaction.

    A batch, its alerts and its model updates are therefore stored atomically.
    """

    def __init__(self, data_dir: Path) -> None:
        self.database = connect_database(data_dir, create=True)
        # Acknowledged writes must survive a power failure, and deleted content must be overwritten.
        self.database.executescript(
            "PRAGMA synchronous = FULL; PRAGMA secure_delete = ON; PRAGMA journal_size_limit = 16000000"
        )
        self._pending_writes: dict[object, PendingWrite] = {}
        self._pending_bulk_kb = 0
        self.error_message: str | None = None

    @property
    def has_bulk_capacity(self) -> bool:
        """Whether `enqueue_bulk_write` may be called. An enqueued write is never dropped."""
        return self._pending_bulk_kb < MAX_PENDING_BULK_KB

    def enqueue_write(self, sql: str, *values: object) -> None:
        """Buffer `sql`, with `values` as its parameters, until the next `commit`."""
        self._pending_writes[object()] = sql, values

    def enqueue_keyed_write(self, key: object, sql: str, *values: object) -> None:
        """Buffer `sql` with `values`, replacing any pending write with the same `key`."""
        self._pending_writes.pop(key, None)
        self._pending_writes[key] = sql, values

    def enqueue_bulk_write(self, sql: str, *values: object, data: bytes) -> None:
        """Buffer `sql` with `values` and then `data`, whose size counts towards `MAX_PENDING_BULK_KB`."""
        self._pending_bulk_kb += len(data) // 1000 + 1
        self.enqueue_write(sql, *values, data)

    def commit(self) -> bool:
        """Commit the pending writes and return whether that succeeded. If not, they stay pending for a retry."""
        try:
            with self.database:
                for sql, values in self._pending_writes.values():
                    self.database.execute(sql, values)
        except sqlite3.Error as error:
            if not self.error_message:
                log.error("Nothing can be stored (%s). Alerts still go out, and cameras keep their batches", error)
            advice = f"Stop the site. {RECOVERY_ADVICE}" if _is_corruption_error(error) else "Free some disk space"
            self.error_message = f"Nothing is being stored: {error}. {advice}; alerts still go out."
            return False
        if self.error_message:
            log.info("Storing again")
        self.error_message = None
        self._pending_bulk_kb = 0
        self._pending_writes.clear()
        return True
