"""The alert records. Their field names are serialised, and are part of the documented formats."""

import hashlib
from typing import Literal, get_args

import numpy as np
from msgspec import Struct

from common.config.camera import CrowdAlertKind, Severity, get_severity_rank
from common.geometry.arrays import FloatArray
from common.protocol.messages import StreamPosition, ViewMetadata

MAX_PATH_POINT_COUNT = 120  # enough to draw any path

CROWD_KINDS = get_args(CrowdAlertKind)

AlertState = Literal["new", "acknowledged", "dismissed", "snoozed", "normal"]
AlertOutcome = Literal["real", "harmless", "false", "drill"]
Box = tuple[float, float, float, float]
"""Left, top, right and bottom."""


class Escalation(Struct, frozen=True):
    """A crush warning or a rise in severity, at `at_s` (seconds)."""

    at_s: float
    severity: Severity
    reason: str


class CrowdMetrics(Struct, frozen=True):
    """The current measurements of a crowd."""

    people: int
    speed_mps: float
    density_per_m2: float | None = None
    peak_per_m2: float | None = None
    trend_per_m2_min: float | None = None
    """The rate at which the density rises, in people/m² per minute."""


class Alert(Struct, frozen=True, kw_only=True):
    """One event. Times are seconds from the input's start; positions are in the input's units."""

    id: str
    camera: str
    label: str | None = None
    """The name that staff use for the camera's location, if the site file sets one."""
    group: str | None = None
    kind: str
    start_s: float
    raised_s: float
    """The latest timestamp that the decision used."""
    end_s: float | None = None
    """None while the event is ongoing."""
    x: float | None = None
    y: float | None = None
    score: float
    severity: Severity = "high"
    """The highest reached. A `low` alert is listed, but does not sound."""
    escalations: list[Escalation] = []
    """Each warning of a crush, and each rise to `critical`. Each sounds again."""
    figures: CrowdMetrics | None = None
    """Set for crowd alerts. The metrics and `reason` are updated while the alert is open."""
    incident: str | None = None
    """The id shared by crowd alerts that are one event, on one camera or on neighbouring ones."""
    spread: str | None = None
    """A sentence on the direction in which its incident spreads, once it is on more than one camera."""
    one_in: float | None = None
    """For a person alert: one in this many people observed there behaves the same way."""
    reason: str
    track: str | None = None
    """The person's id in the input or in the tracks file."""
    unobserved: bool = False
    """Whether a camera outage began while this was open, so that it is unknown whether the event continues."""
    seen_s: float | None = None
    """If `unobserved`, the time at which the event was last observed."""
    path: list[tuple[float, float]] = []
    box: Box | None = None
    """The bounding box of the person or the crowd at `raised_s`."""

    @property
    def is_camera_fault(self) -> bool:
        return self.x is None


class OperatorAction(Struct, frozen=True):
    """An `action` that the operator `who` applied to an alert at `at_s` (Unix seconds)."""

    at_s: float
    who: str
    action: str
    detail: str = ""


class OperatorState(Struct, frozen=True):
    """The part of an alert's state that operators set."""

    state: AlertState = "new"
    by: str | None = None
    snoozed_until_s: float | None = None
    normal_in: str | None = None
    """The phase in which it is silenced as normal."""


class LiveAlert(Alert, frozen=True, kw_only=True):
    """A live site's alert, with its operator actions. Times are Unix seconds; positions are pixels."""

    phase: str
    size: tuple[int, int] | None = None
    """The width and height of the camera's reference frame at `raised_s`."""
    state: AlertState = "new"
    by: str | None = None
    """The operator who set `state`."""
    snoozed_until_s: float | None = None
    held: bool = False
    """Whether it is exempt from retention."""
    picture: bool = False
    """Whether a snapshot is stored."""
    acts: list[OperatorAction] = []
    outcome: AlertOutcome | None = None
    reopened: bool = False
    """Whether an operator has reverted the dismissal that closed it."""
    before: OperatorState | None = None
    """The state that an undo would restore."""

    def get_priority_key(self) -> tuple[object, ...]:
        """Return a sort key that puts the most urgent alert first. Closed crowd alerts precede open person alerts."""
        return (
            -get_severity_rank(self.severity),
            self.kind not in CROWD_KINDS,
            self.end_s is not None,
            -self.score,
            self.raised_s,
        )


def compute_alert_id(camera_name: str, position: StreamPosition, kind: str, discriminator: int = 0) -> str:
    """Return the id of an alert of `kind`, raised by the batch at `position` in the stream of `camera_name`.

    The id is deterministic, so evaluating or delivering a batch twice creates no duplicate. `discriminator`
    distinguishes alerts of the same kind from one batch.
    """
    key = (camera_name, *position, kind, discriminator)
    return hashlib.blake2b(repr(key).encode(), digest_size=8).hexdigest()


def downsample_path(foot_points_px: FloatArray, view: ViewMetadata) -> list[tuple[float, float]]:
    """Reduce `foot_points_px`, shape (n, 2), to at most `MAX_PATH_POINT_COUNT` points in the input units of `view`."""
    if len(foot_points_px) > MAX_PATH_POINT_COUNT:
        stride = (len(foot_points_px) - 1) / (MAX_PATH_POINT_COUNT - 1)
        indices = np.rint(np.arange(MAX_PATH_POINT_COUNT) * stride).astype(int)
        foot_points_px = foot_points_px[indices]
    points = (foot_points_px / view.px_per_unit).round(2)
    return list(zip(*points.T.tolist(), strict=True))
