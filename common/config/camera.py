"""One camera's settings: its source, geometry and alert thresholds."""

from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    SecretStr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from common.geometry.calibration import Calibration, Point, is_inside_polygon

MAX_PIXEL_ASPECT = 4.0

PositiveFloat = Annotated[float, Field(gt=0)]
Percent = Annotated[float, Field(ge=0, le=100)]
Polygon = Annotated[list[Point], Field(min_length=3, max_length=200)]
PersonAlertKind = Literal["intrusion", "standing", "loitering", "running", "wrong_way", "unusual"]
CrowdAlertKind = Literal["surge", "congestion", "stampede"]
AlertKind = Literal[PersonAlertKind, CrowdAlertKind]
Severity = Literal["low", "high", "critical"]
CameraAlertKind = Literal["camera_offline", "camera_frozen", "camera_covered", "camera_moved", "camera_unreliable"]


def get_severity_rank(severity: Severity) -> int:
    """Return the ordinal of `severity`, from 0 for the lowest."""
    return get_args(Severity).index(severity)


def _validate_printable_name(name: str) -> str:
    if not name.isprintable() or not 0 < len(name.strip()) <= 100:
        raise ValueError("a name must be 1 to 100 printable characters")
    return name


def _resolve_site_path(path: Path, info: ValidationInfo) -> Path:
    return Path(info.context or ".") / path.expanduser()


PrintableName = Annotated[str, AfterValidator(_validate_printable_name)]
SitePath = Annotated[Path, AfterValidator(_resolve_site_path)]


class ConfigSection(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _suggest_keys(cls, raw_section: Any) -> Any:
        if not isinstance(raw_section, dict):
            return raw_section
        for key in raw_section:
            if key not in cls.model_fields:
                close_matches = get_close_matches(key.lower(), cls.model_fields, n=1, cutoff=0.5)
                hint = (
                    f"did you mean {close_matches[0]!r}?"
                    if close_matches
                    else f"the keys here are {', '.join(cls.model_fields)}"
                )
                raise ValueError(f"unknown key {key!r}; {hint}")
        return raw_section

    def with_overrides(self, overrides: Self) -> Self:
        """Return a copy in which every key that `overrides` sets explicitly has that value."""
        return self.model_copy(update={key: getattr(overrides, key) for key in overrides.model_fields_set})


class Thresholds(ConfigSection):
    """The limits that a behaviour must exceed to raise an alert. Higher values give fewer and later alerts."""

    standing_s: PositiveFloat = 30
    loitering_s: PositiveFloat = 60
    running_mps: PositiveFloat = 2.5
    surge_people: PositiveFloat = 15
    congestion_per_m2: PositiveFloat = 2.0
    critical_per_m2: PositiveFloat = 4.0
    stampede_people: PositiveFloat = 5
    exempt: list[AlertKind] = []
    """Kinds that are never raised."""


class Zone(ConfigSection):
    polygon: Polygon
    floors: Thresholds = Thresholds()
    capacity: Annotated[int, Field(ge=1)] | None = None
    """With more people in it, the zone is `congestion`."""
    closed: bool | list[PrintableName] = False
    """Always, or in these phases. Somebody in it is then an `intrusion`."""


class Line(ConfigSection):
    ends: tuple[Point, Point]
    """Going from the first to the second, "in" is to the right."""
    steps: bool = False
    """Whether it lies on steps, where fewer people can pass."""

    @model_validator(mode="after")
    def _validate_length(self) -> Self:
        if self.ends[0] == self.ends[1]:
            raise ValueError("the two ends of a line must differ")
        return self


class FloorPoint(ConfigSection):
    pixel: Point
    metres: Point


class CameraSettings(ConfigSection):
    label: PrintableName | None = None
    """The display name of the location."""
    group: PrintableName | None = None
    """Its stand or level."""
    place: tuple[Percent, Percent] | None = None
    """Where it is on the site's plan, from the left and from the top."""
    neighbours: list[PrintableName] = Field(default=[], max_length=100)
    """The cameras that people can walk to directly. It is enough for one of two to name the other."""
    recorder_id: PrintableName | None = None
    """The camera's id in the video recorder, if that differs from its name."""
    enabled: bool = True
    source: SecretStr | None = None
    node: PrintableName | None = None
    loop: bool = False
    """Play a file again when it ends."""
    certificate: Literal["any"] | SitePath | None = Field(default=None, union_mode="left_to_right")
    """The trust anchor for an encrypted source, instead of the system's certificate authorities."""
    rotation: Literal[0, 90, 180, 270] = 0
    """Clockwise rotation in degrees that makes the frame upright, added to any in the source's metadata."""
    pixel_aspect: Annotated[float, Field(ge=1 / MAX_PIXEL_ASPECT, le=MAX_PIXEL_ASPECT)] | None = None
    """A pixel's width over its height before rotation. Overrides the source's metadata."""
    background: Literal["vibe", "mog2"] = "vibe"
    use_detector: bool = True
    """Whether the camera requests inference from the site's detector, if there is one."""
    floor_points: list[FloorPoint] = Field(default=[], max_length=100)
    masks: list[Polygon] = Field(default=[], max_length=100)
    floors: Thresholds = Thresholds()
    zones: dict[PrintableName, Zone] = Field(default={}, max_length=100)
    lines: dict[PrintableName, Line] = Field(default={}, max_length=100)

    @field_validator("source")
    @classmethod
    def _resolve_source_path(cls, source: SecretStr, info: ValidationInfo) -> SecretStr:
        if not source:
            return source
        text = source.get_secret_value().strip()
        is_file = bool(text) and "://" not in text and not text.startswith("${")
        if is_file:
            return SecretStr(str(_resolve_site_path(Path(text), info)))
        return SecretStr(text)

    @model_validator(mode="after")
    def _validate_floor_points(self) -> Self:
        self.fit_calibration()
        return self

    @model_validator(mode="after")
    def _validate_unique_names(self) -> Self:
        if duplicate_names := self.zones.keys() & self.lines.keys():
            raise ValueError(f"{min(duplicate_names)!r} is the name of both a zone and a line; rename one")
        return self

    def fit_calibration(self) -> Calibration | None:
        """Return the calibration that `floor_points` define, or None if there are none."""
        if not self.floor_points:
            return None
        pixels, metres = np.array([(point.pixel, point.metres) for point in self.floor_points]).swapaxes(0, 1)
        return Calibration.from_point_pairs(pixels, metres)

    def find_zone_and_thresholds(self, position: Point) -> tuple[str | None, Thresholds]:
        """Return the first zone that contains `position` (in input units), and the thresholds that apply there."""
        for name, zone in self.zones.items():
            if is_inside_polygon(zone.polygon, position):
                return name, self.floors.with_overrides(zone.floors)
        return None, self.floors
