"""Cache directories, with a fallback for when the installation and the home directory are read-only."""

import atexit
import os
import shutil
import stat
import tempfile
from contextlib import suppress
from pathlib import Path


def get_user_cache_directory() -> Path | None:
    """Return the XDG cache directory, or None if the user has no home directory."""
    with suppress(RuntimeError):  # A container's user may have no home at all.
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return None


def is_writable_directory(directory: Path) -> bool:
    """Create `directory` if necessary, and return whether a file can be created in it."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError:
        return False
    return True


def ensure_temporary_cache_directory(name: str) -> Path:
    """Return a private directory for the cache `name` in the system's temporary directory.

    It persists between runs, unless another user could have written to it: its files are executed.
    """
    directory = Path(tempfile.gettempdir(), f"crowdwatch-{name}-{os.getuid()}")
    with suppress(FileExistsError):
        directory.mkdir(mode=0o700)
    file_status = directory.lstat()
    if stat.S_ISDIR(file_status.st_mode) and file_status.st_uid == os.getuid() and not file_status.st_mode & 0o077:
        return directory
    directory = Path(tempfile.mkdtemp(prefix=f"crowdwatch-{name}-"))
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return directory
