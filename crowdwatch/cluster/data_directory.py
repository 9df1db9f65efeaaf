"""The exclusive lock on a data directory. Its next holder cleans up after a service that was killed."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from common.runtime.errors import CrowdwatchError
from common.runtime.node_context import NodeContext
from crowdwatch.cluster.ray_launcher import HOME_DIRECTORY_PREFIX, create_private_home_directory, remove_home_directory

LOCK_FILE_NAME = "running.lock"  # holds the path of Ray's private HOME
OWNER_LINK_NAME = "data"  # in that HOME, a symlink to the data directory
CONTROL_SOCKET_NAME = "control"
WORKER_LOG_PREFIXES = ("worker-", "python-core-worker-")
LOG_RETENTION_S = 7 * 86_400  # for the logs of workers that have exited


@contextmanager
def lock_data_directory(data_dir: Path) -> Iterator[None]:
    """Create and lock `data_dir` for the block, and remove the HOME and processes left by a killed service."""
    try:
        data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock_file = (data_dir / LOCK_FILE_NAME).open("a")
    except OSError as error:
        remedy = "Name another directory with data_dir in the site file, or with --data-dir on a node."
        raise CrowdwatchError(f"Cannot keep data in {data_dir}: {error.strerror}. {remedy}") from None
    with lock_file:
        try:
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise CrowdwatchError(f"Another Crowdwatch is already running with its data in {data_dir}.") from None
        if stale_home_directory := find_home_directory(data_dir):
            remove_home_directory(stale_home_directory)
        yield


@contextmanager
def create_service_home_directory(data_dir: Path, *, token: str, is_distributed: bool) -> Iterator[Path]:
    """Yield a private HOME for the service that has locked `data_dir`, and record its path in the lock file.

    `token` and `is_distributed` are passed to `create_private_home_directory`.
    """
    with create_private_home_directory(token=token, is_distributed=is_distributed) as home_directory:
        # Overwrite in place and at the same length, which also succeeds on a full disk.
        with (data_dir / LOCK_FILE_NAME).open("r+") as lock_file:
            lock_file.write(str(home_directory))
        (home_directory / OWNER_LINK_NAME).symlink_to(data_dir.absolute())
        yield home_directory


def export_node_context(data_dir: Path, home_directory: Path, detector_model: str | None = None) -> NodeContext:
    """Create, export and return the context of the service with `data_dir` and the private `home_directory`.

    `detector_model` overrides the site's model on this machine. The variables are reset when that HOME is removed.
    """
    node = NodeContext(
        spool_directory=data_dir.absolute() / "spool",
        crash_directory=home_directory / "crashes",
        detector_address=f"ipc://{home_directory}/detector",
        detector_model=detector_model,
    )
    node.crash_directory.mkdir()
    node.export_to_environment()
    return node


def find_home_directory(data_dir: Path) -> Path | None:
    """Return the private HOME of the service that last ran in `data_dir`, if it still exists."""
    with suppress(OSError, ValueError):
        home_directory = Path((data_dir / LOCK_FILE_NAME).read_text())
        is_private = home_directory.parent == Path("/tmp") and home_directory.name.startswith(HOME_DIRECTORY_PREFIX)
        # A copy of a data directory names the HOME of the original, which may be running.
        if is_private and (home_directory / OWNER_LINK_NAME).samefile(data_dir):
            return home_directory
    return None


def clean_up_home_directory(home_directory: Path) -> None:
    """Delete expired worker logs in `home_directory`, and touch all but the logs, so that /tmp cleaners keep them."""
    for path in (home_directory, *home_directory.rglob("*")):
        with suppress(OSError):
            if _is_expired_worker_log(path):
                path.unlink()
            elif "logs" not in path.parts[:-1]:
                os.utime(path, follow_symlinks=False)


def _is_expired_worker_log(path: Path) -> bool:
    """Return whether `path` is a log, older than `LOG_RETENTION_S`, of a worker that has exited."""
    if not path.name.startswith(WORKER_LOG_PREFIXES):
        return False
    if path.stat().st_mtime >= time.time() - LOG_RETENTION_S:
        return False
    pid = path.stem.replace("_", "-").rpartition("-")[2]
    return pid.isdecimal() and not Path("/proc", pid).exists()
