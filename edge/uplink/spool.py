"""A camera's batches that the coordinator has not yet stored. They survive a crash, a reboot and a link failure."""

import hashlib
import logging
import sqlite3
from collections import deque
from pathlib import Path

from common.protocol.messages import StreamPosition

FORMAT_VERSION = 1
MAX_BATCH_COUNT = 4 * 3600  # Four hours of batches, about 10 MB. Beyond that the oldest are dropped.

log = logging.getLogger("crowdwatch")


def compute_file_stem(camera: str) -> str:
    """Return a hash of the name `camera` that is safe in a file name."""
    return hashlib.blake2b(camera.encode(), digest_size=8).hexdigest()


class Spool:
    """A queue in memory with a copy on disk, so that a full or failed disk loses only the copy."""

    def __init__(self, directory: Path, camera: str) -> None:
        """Open or create the spool of `camera` in `directory`, and load its pending batches."""
        self.pending_batches: deque[tuple[StreamPosition, bytes]] = deque(maxlen=MAX_BATCH_COUNT)
        self._connection: sqlite3.Connection | None = None
        self._is_write_failing = False
        try:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            path = directory / f"{compute_file_stem(camera)}.v{FORMAT_VERSION}.sqlite"
            connection = sqlite3.connect(path, check_same_thread=False)
            connection.executescript("""
                PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 100;
                CREATE TABLE IF NOT EXISTS batches (incarnation, sequence, data, PRIMARY KEY (incarnation, sequence));
            """)
            rows = connection.execute("SELECT * FROM batches ORDER BY incarnation, sequence")
            self.pending_batches.extend(
                ((epoch, sequence_number), packed_batch) for epoch, sequence_number, packed_batch in rows
            )
            self._connection = connection
        except (OSError, sqlite3.Error) as error:
            log.warning("The spool in %s cannot be used (%s); batches wait in memory only", directory, error)

    def append_batch(self, position: StreamPosition, packed_batch: bytes) -> None:
        """Append `packed_batch` at `position`.

        Released batches are deleted from disk in the same transaction, so each batch costs one write.
        """
        self.pending_batches.append((position, packed_batch))
        if not self._connection:
            return
        try:
            with self._connection:
                self._connection.execute(
                    "DELETE FROM batches WHERE (incarnation, sequence) < (?, ?)", self.pending_batches[0][0]
                )
                self._connection.execute("INSERT OR REPLACE INTO batches VALUES (?, ?, ?)", (*position, packed_batch))
            self._is_write_failing = False
        except sqlite3.Error as error:
            if not self._is_write_failing:
                log.warning("The spool cannot be written (%s); batches wait in memory only", error)
            self._is_write_failing = True

    def release_batches(self, stored_position: StreamPosition) -> None:
        """Remove the batches up to and including `stored_position` from memory."""
        while self.pending_batches and self.pending_batches[0][0] <= stored_position:
            self.pending_batches.popleft()
