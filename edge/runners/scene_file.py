"""Persists a camera's view model, so that after a restart a crowd already in view is detected as foreground."""

import logging
import math
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from edge.pipeline import ViewModel
from edge.uplink.spool import compute_file_stem

FORMAT_VERSION = 1
# Seconds between saves. The interval doubles after each save, from the initial value to the maximum.
INITIAL_SAVE_INTERVAL_S = 5.0
MAX_SAVE_INTERVAL_S = 300.0
MAX_BACKGROUND_AGE_S = 3600.0  # Seconds. An older background image has other illumination, and objects may have moved.

log = logging.getLogger("crowdwatch")


class SceneCheckpoint:
    """The view model of `camera`, in `directory`. An I/O error costs only the time to relearn the view."""

    def __init__(self, directory: Path, camera: str) -> None:
        self._path = directory / f"{compute_file_stem(camera)}.scene.v{FORMAT_VERSION}.npz"
        self._last_save_s = -math.inf
        self._save_interval_s = INITIAL_SAVE_INTERVAL_S

    def load_state(self, time_s: float) -> tuple[ViewModel | None, bool]:
        """Return the saved view model, if any, and whether it is recent at `time_s` (seconds)."""
        try:
            with self._path.open("rb") as file, np.load(file) as archive:
                view_model = ViewModel(*(archive[name] for name in ViewModel._fields))
                age_s = abs(time_s - archive["saved_s"])
                return view_model, age_s < MAX_BACKGROUND_AGE_S
        except FileNotFoundError:
            return None, False
        except (OSError, ValueError, KeyError, EOFError, BadZipFile) as error:
            log.warning("%s cannot be read (%s); the view is learned again", self._path, error)
            return None, False

    def is_save_due(self, time_s: float) -> bool:
        """Return whether the save interval has elapsed at `time_s` (seconds)."""
        return abs(time_s - self._last_save_s) >= self._save_interval_s

    def save_state(self, time_s: float, view_model: ViewModel) -> None:
        """Atomically save `view_model` with the timestamp `time_s` (seconds)."""
        self._last_save_s = time_s
        self._save_interval_s = min(2 * self._save_interval_s, MAX_SAVE_INTERVAL_S)
        temporary_path = self._path.with_suffix(".new.npz")
        try:
            np.savez(temporary_path, saved_s=time_s, **view_model._asdict())
            temporary_path.replace(self._path)
        except OSError as error:
            log.warning("%s cannot be written (%s); after a restart the view is learned again", self._path, error)
