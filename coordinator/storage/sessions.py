"""The console's sessions. They are stored, so that a restart of the coordinator signs nobody out."""

from contextlib import suppress
from pathlib import Path

from common.runtime.errors import CrowdwatchError
from coordinator.storage import store

MAX_SESSION_COUNT = 10_000  # bounds the table; beyond it the oldest session is evicted


class SessionStore:
    """The set of session digests, cached in memory and persisted in the database in `data_dir`."""

    def __init__(self, data_dir: Path) -> None:
        self._data_dir = data_dir
        with store.open_database(data_dir) as database:
            rows = database.execute("SELECT digest FROM sessions ORDER BY rowid")
            self._digests = dict.fromkeys(digest for (digest,) in rows)

    def __contains__(self, digest: str) -> bool:
        return digest in self._digests

    def add_session(self, digest: str) -> None:
        """Add `digest`, and evict the oldest session if there are more than `MAX_SESSION_COUNT`."""
        self._digests[digest] = None
        self._try_write("INSERT INTO sessions VALUES (?)", digest)
        if len(self._digests) > MAX_SESSION_COUNT:
            self.remove_session(next(iter(self._digests)))

    def remove_session(self, digest: str) -> None:
        """Remove `digest`, if present."""
        if digest in self._digests:
            self._digests.pop(digest, None)
            self._try_write("DELETE FROM sessions WHERE digest = ?", digest)

    def _try_write(self, sql: str, digest: str) -> None:
        """Ignore database errors: a full disk must not prevent a login. The session then lasts until a restart."""
        with suppress(CrowdwatchError), store.open_database(self._data_dir) as database, database:
            database.execute(sql, (digest,))
