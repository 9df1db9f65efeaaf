"""The site file as a whole: its cameras, and the service around them."""

import os
import re
import tomllib
from collections.abc import Collection
from datetime import datetime
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, IPvAnyAddress, SecretStr, ValidationError, ValidationInfo, field_validator, model_validator

from common.config.camera import (
    AlertKind,
    CameraAlertKind,
    CameraSettings,
    ConfigSection,
    PositiveFloat,
    PrintableName,
    Severity,
    SitePath,
    Thresholds,
)
from common.config.model_names import resolve_model_name
from common.config.secrets import resolve_secret_url
from common.runtime.errors import CrowdwatchError, find_closest_match

MAX_FILE_BYTES = 4 << 20
MAX_CAMERAS = 2000
MAX_BODY_CHARACTERS = 20_000
PLAN_MEDIA_TYPES = {
    ".png": "image/png",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".webp": "image/webp",
    ".svg": "image/svg+xml",
}
DATA_DIR = Path("data")
PER_CAMERA_KEYS = {"label", "place", "neighbours", "recorder_id"}
# A service may not write to /etc, so the systemd units create SYSTEM_DATA_DIR for it.
SYSTEM_CONFIG_DIRECTORY = Path("/etc")
SYSTEM_DATA_DIR = Path("/var/lib/crowdwatch")

Port = Annotated[int, Field(ge=0, le=65535)]
EventName = Literal["opened", "escalated", "closed", "joined", "acted", "heartbeat"]


class PhaseChange(ConfigSection):
    phase: PrintableName
    at: Annotated[float | datetime, Field(union_mode="left_to_right")]
    """Seconds on a recording's clock, or a date and time."""

    @property
    def timestamp_s(self) -> float:
        return self.at.timestamp() if isinstance(self.at, datetime) else self.at


class Console(ConfigSection):
    address: IPvAnyAddress = ip_address("127.0.0.1")
    port: Port = 8080
    """0 selects any free port."""
    url: str | None = None
    """Where staff open it, for the links in events, if that is not its address and port."""
    users: dict[PrintableName, SecretStr] = Field(default={})
    read_only: list[PrintableName] = Field(default=[])
    """The users who may view the console, but not perform operator actions."""
    certificate: SitePath | None = None
    key: SitePath | None = None
    recorder_link: Annotated[str, Field(pattern="^https?://")] | None = None

    @field_validator("url")
    @classmethod
    def _validate_url(cls, url: str) -> str:
        if not re.fullmatch(r"https?://[^\s/?#@]+/?", url):
            raise ValueError("must look like https://host or https://host:8080, without a login or a path")
        return url

    @model_validator(mode="after")
    def _validate_login_and_tls(self) -> Self:
        if not self.address.is_loopback and not (self.users and self.certificate and self.key):
            raise ValueError("on any address but loopback the console needs users, a certificate and its key")
        if bool(self.certificate) != bool(self.key):
            raise ValueError("certificate and key go together")
        return self

    @model_validator(mode="after")
    def _validate_read_only_users(self) -> Self:
        if unknown_users := [name for name in self.read_only if name not in self.users]:
            raise ValueError(f"read_only names {unknown_users[0]!r}, who is not among the users")
        return self


class Retention(ConfigSection):
    trajectory_days: PositiveFloat = 7
    trajectory_gb: PositiveFloat = 20
    alert_days: PositiveFloat = 90


class Channel(ConfigSection):
    url: SecretStr
    kinds: list[AlertKind | CameraAlertKind] | None = None
    """The alert kinds that are sent; all by default."""
    severity: Severity = "low"
    """The minimum severity that is sent."""
    cameras: list[PrintableName] | None = Field(default=None, min_length=1, max_length=MAX_CAMERAS)
    groups: list[PrintableName] | None = Field(default=None, min_length=1, max_length=MAX_CAMERAS)
    """With either of these two, only the cameras that one of them names are sent."""
    events: list[EventName] = Field(default=["opened", "escalated", "closed", "heartbeat"], min_length=1)
    certificate: SitePath | None = None
    """The trust anchor for an encrypted URL, instead of the system's certificate authorities."""

    def should_send_event(self, event: EventName) -> bool:
        """Return whether the channel subscribes to `event`."""
        return event in self.events


class Mqtt(Channel):
    topic: Annotated[str, Field(pattern=r"^[^#+$\x00][^#+\x00]{0,200}$")] = "crowdwatch"


class Webhook(Channel):
    secret: SecretStr | None = None
    headers: dict[str, SecretStr] = Field(default={}, max_length=20)
    body: SecretStr | None = Field(default=None, max_length=MAX_BODY_CHARACTERS)
    """JSON with placeholders, sent in place of the event."""

    @model_validator(mode="after")
    def _validate_secret_and_events(self) -> Self:
        if self.secret is None and not (self.headers or self.body):
            raise ValueError("secret is missing. Only a webhook with headers or a body may go unsigned")
        if self.body and "events" in self.model_fields_set and "heartbeat" in self.events:
            raise ValueError("a body describes an alert, so events cannot name heartbeat. Use a second webhook for it")
        return self

    def should_send_event(self, event: EventName) -> bool:
        """Return whether the webhook subscribes to `event`. A custom `body` excludes heartbeats."""
        return super().should_send_event(event) and not (self.body and event == "heartbeat")


class Site(ConfigSection):
    data_dir: SitePath = Field(default=DATA_DIR, validate_default=True)
    pictures: bool = True
    """Whether cameras serve snapshot requests."""
    plan: SitePath | None = None
    """An image of the site, on which cameras have their `place`."""
    commissioning: bool = False
    """Learn and record, but notify nobody."""
    alarms_per_hour: Annotated[int, Field(ge=0)] = 6
    """The approximate rate of audible alerts about single people; the rarest are chosen. Raising it sounds more."""
    cluster_port: Annotated[int, Field(ge=1, le=65534)] = 7600
    detector: Annotated[str, Field(min_length=1, max_length=4000, pattern=r"^[^\x00]*$")] | None = None
    """A model hub's name, a directory or an ONNX file."""
    detector_cores: Annotated[float, Field(ge=0.05, le=1)] = 0.5
    """The fraction of a core for the detector on each live node. Raising it gives each camera more inferences."""
    console: Console = Console()
    retention: Retention = Retention()
    mqtt: Mqtt | None = None
    webhooks: dict[PrintableName, Webhook] = Field(default={}, max_length=20)
    floors: Thresholds = Thresholds()
    defaults: CameraSettings = CameraSettings()
    cameras: dict[PrintableName, CameraSettings] = Field(default={}, max_length=MAX_CAMERAS)
    schedule: list[PhaseChange] = Field(default=[], max_length=10_000)

    @field_validator("detector")
    @classmethod
    def _resolve_detector_name(cls, model: str | None, info: ValidationInfo) -> str | None:
        if not model:
            return model
        return resolve_model_name(model, Path(info.context or "."))

    @model_validator(mode="after")
    def _validate_camera_keys(self) -> Self:
        for key in PER_CAMERA_KEYS & self.defaults.model_fields_set:
            raise ValueError(f"{key} belongs to one camera, so it cannot stand under [defaults]")
        for name, camera in self.cameras.items():
            _require_known_names(camera.neighbours, self.cameras, "camera", key=f"cameras.{name}.neighbours")
        return self

    @model_validator(mode="after")
    def _validate_channel_filters(self) -> Self:
        groups = {group for name in self.cameras if (group := self._get_camera_group(name))}
        for name, channel in self.get_channels().items():
            _require_known_names(channel.cameras or [], self.cameras, "camera", key=f"{name}.cameras")
            _require_known_names(channel.groups or [], groups, "group", key=f"{name}.groups")
        return self

    def with_detector(self, model: str | os.PathLike[str] | None) -> Self:
        """Return the site with its detector replaced by `model` (from the command line), if that is set."""
        if not model:
            return self
        return self.model_copy(update={"detector": resolve_model_name(model, Path())})

    def get_detector_name(self, name: str) -> str | None:
        """Return the detector model for the camera `name`, or None if it uses none."""
        return self.detector if self.get_camera_settings(name).use_detector else None

    def get_channels(self) -> dict[str, Mqtt | Webhook]:
        """Return the notification channels by their keys in the site file."""
        channels: dict[str, Mqtt | Webhook] = {f"webhooks.{name}": webhook for name, webhook in self.webhooks.items()}
        if self.mqtt:
            channels["mqtt"] = self.mqtt
        return channels

    def is_camera_in_channel(self, channel: Channel, camera: str) -> bool:
        """Return whether `camera` passes the camera and group filters of `channel`."""
        if not (channel.cameras or channel.groups):
            return True
        return camera in (channel.cameras or []) or self._get_camera_group(camera) in (channel.groups or [])

    def _get_camera_group(self, name: str) -> str | None:
        if name not in self.cameras:
            return None
        return self.cameras[name].group or self.defaults.group

    def list_enabled_cameras(self) -> list[str]:
        """Return the names of the cameras that are to run."""
        return [
            name
            for name, camera_settings in self.cameras.items()
            if self.defaults.with_overrides(camera_settings).enabled
        ]

    def get_camera_label(self, name: str) -> str:
        """Return the display name of the camera `name`: its `label`, or else `name`."""
        if name not in self.cameras:
            return name
        return self.cameras[name].label or name

    def get_camera_settings(self, name: str) -> CameraSettings:
        """Return the settings of the camera `name`, merged with the site's defaults and thresholds."""
        camera_settings = self.cameras.get(name, CameraSettings())
        thresholds = self.floors.with_overrides(self.defaults.floors).with_overrides(camera_settings.floors)
        return self.defaults.with_overrides(camera_settings).model_copy(update={"floors": thresholds})

    def resolve_source_url(self, name: str) -> str:
        """Return the source URL of the camera `name`, including its password."""
        source = self.get_camera_settings(name).source
        key = f"cameras.{name}.source"
        if not source:
            raise CrowdwatchError(f"{key} is missing. Give an rtsp://, rtsps:// or http:// address, or a file.")
        return resolve_secret_url(source, config_key=key)


def _require_known_names(names: list[str], known_names: Collection[str], noun: str, *, key: str) -> None:
    for name in names:
        if name not in known_names:
            hint = f"did you mean {find_closest_match(name, known_names)!r}?" if known_names else "the site has none"
            raise ValueError(f"{key}: there is no {noun} {name!r}; {hint}")


def load_site(path: Path) -> Site:
    """Read and validate the site file at `path`. Raise `CrowdwatchError` for the first error in it."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise CrowdwatchError(f"{path}: a site file may have at most {MAX_FILE_BYTES >> 20} MB.")
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        site_directory = path.absolute().parent
        if (
            site_directory.resolve().is_relative_to(SYSTEM_CONFIG_DIRECTORY)
            and not (site_directory / DATA_DIR).exists()
        ):
            document.setdefault("data_dir", SYSTEM_DATA_DIR)
        return Site.model_validate(document, context=site_directory)
    except OSError as error:
        raise CrowdwatchError(f"{path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise CrowdwatchError(f"{path}: is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise CrowdwatchError(f"{path}: is not valid TOML: {error}.") from None
    except ValidationError as error:
        first_error = error.errors()[0]  # Never its input, which may hold a password.
        location = ".".join(map(str, first_error["loc"])) or "at the top"
        raise CrowdwatchError(f"{path}, {location}: {first_error['msg'].removeprefix('Value error, ')}") from None
