"""The measured values of one measurement site (view, zone or line) in one second."""

from bisect import bisect_left

from msgspec import Struct

from common.config.camera import Line

SERVICE_LEVELS = "ABCDEF"
# Fruin's levels for walkways: at least 35, 25, 15, 10 and 5 square feet per person.
SERVICE_LEVEL_UPPER_BOUNDS_PER_M2 = (0.31, 0.43, 0.72, 1.08, 2.15)
# The Green Guide's maximum flow rates, in people per metre of width per minute.
LEVEL_FLOW_LIMIT_PER_M_MIN = 82.0
STAIRS_FLOW_LIMIT_PER_M_MIN = 66.0


class Measure(Struct, frozen=True, gc=False):
    """The fields are the columns of `measures.csv`. A value that is unknown or not applicable is None."""

    camera: str
    place: str
    """The name of a zone or a line, or empty for the whole view."""
    t_s: int
    people: float | None = None
    density_per_m2: float | None = None
    speed_mps: float | None = None
    """The mean over the people present."""
    level: str | None = None
    """Fruin's level of service."""
    crossed_in: int | None = None
    """Since the start of the recording, or of the coordinator."""
    crossed_out: int | None = None
    flow_per_m_min: float | None = None
    """In both directions, over the last minute."""
    flow_limit: float | None = None
    capacity: int | None = None
    waiting: int | None = None
    """In a zone: the length of its queue."""
    wait_s: float | None = None
    """The longest time that a person in that queue has spent in the zone."""
    estimate: bool | None = None
    """Whether people could not be tracked individually, so that the values come from occupancy and optical flow."""


def get_flow_limit(line: Line) -> float:
    """Return the maximum flow for `line`, in people per metre of width per minute."""
    return STAIRS_FLOW_LIMIT_PER_M_MIN if line.steps else LEVEL_FLOW_LIMIT_PER_M_MIN


def get_service_level(density_per_m2: float | None) -> str | None:
    """Return Fruin's level of service for `density_per_m2` (people/m²), or None if that is unknown."""
    if density_per_m2 is None:
        return None
    return SERVICE_LEVELS[bisect_left(SERVICE_LEVEL_UPPER_BOUNDS_PER_M2, density_per_m2)]
