"""Process-wide settings. Only entry points apply them: importing a module changes nothing."""

import atexit
import ctypes
import gc
import os
import sys
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path

from common.runtime.caches import ensure_temporary_cache_directory, get_user_cache_directory, is_writable_directory

# Allocations between two collections. Most objects are long-lived: by default, scanning them takes 10% of the CPU time.
GC_ALLOCATION_THRESHOLD = 50_000


class ProcessRole(Enum):
    """The entry point that configures a process."""

    LIBRARY = auto()
    """The Python API. The process belongs to the caller, so only what the kernels require is set."""
    COMMAND = auto()
    COORDINATOR_ACTOR = auto()
    RECORDED_CAMERA_ACTOR = auto()
    LIVE_CAMERA_ACTOR = auto()


def configure_process(role: ProcessRole) -> None:
    """Apply the settings of `role`. `LIBRARY` and `COMMAND` must precede the import of numba.

    Actors inherit the environment variables that these two set.
    """
    match role:
        case ProcessRole.LIBRARY:
            _ensure_kernel_cache()
        case ProcessRole.COMMAND:
            _ensure_kernel_cache()
            os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Idle BLAS threads busy-wait, and matrices are small.
            gc.set_threshold(GC_ALLOCATION_THRESHOLD)
            atexit.register(gc.freeze)  # Skips the collection at exit.
        case ProcessRole.COORDINATOR_ACTOR:
            gc.set_threshold(GC_ALLOCATION_THRESHOLD)
        case ProcessRole.RECORDED_CAMERA_ACTOR:
            gc.set_threshold(GC_ALLOCATION_THRESHOLD)
            _block_scipy_linalg_import()
        case ProcessRole.LIVE_CAMERA_ACTOR:
            _block_scipy_linalg_import()


def trim_heap() -> None:
    """Return freed memory, such as the buffered first frames, to the operating system. Only glibc retains it."""
    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        malloc_trim(0)


def _block_scipy_linalg_import() -> None:
    """numba would load SciPy's linear algebra for 10 MB per camera, although no kernel uses any."""
    sys.modules.setdefault("scipy.linalg", None)  # type: ignore[arg-type]  # With None, an import fails.


def _ensure_kernel_cache() -> None:
    """Set `NUMBA_CACHE_DIR` to a temporary directory if no default is writable: importing a kernel would fail."""
    if any(is_writable_directory(directory) for directory in _list_default_cache_directories()):
        return
    with suppress(OSError):  # Commands that need no kernels still work.
        os.environ["NUMBA_CACHE_DIR"] = str(ensure_temporary_cache_directory("kernels"))


def _list_default_cache_directories() -> list[Path]:
    """Return the cache directories that numba tries, in its order."""
    directories = []
    if configured_directory := os.environ.get("NUMBA_CACHE_DIR"):
        directories.append(Path(configured_directory))
    directories.append(Path(__file__).with_name("__pycache__"))
    if user_cache_directory := get_user_cache_directory():
        directories.append(user_cache_directory / "numba")
    return directories
