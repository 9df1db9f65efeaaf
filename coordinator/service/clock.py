"""The current time, as an argument for code that must not read a clock itself."""

import time
from typing import NamedTuple


class ClockReading(NamedTuple):
    """Both clocks at one instant."""

    wall_s: float
    """Unix seconds."""
    monotonic_s: float
    """Monotonic seconds, for deadlines, since the wall clock can be adjusted."""


def read_clock() -> ClockReading:
    """Return the current wall and monotonic times."""
    return ClockReading(time.time(), time.monotonic())
