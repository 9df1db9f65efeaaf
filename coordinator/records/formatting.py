"""Formats the durations and locations in the reasons of alerts."""

from common.config.camera import CameraSettings

MINUTES_FORMAT_THRESHOLD_S = 120  # durations from here on are formatted in minutes


def format_location_name(camera: str, settings: CameraSettings) -> str:
    """Return the label in `settings`, or else `camera`, followed by its group (stand or level)."""
    name = settings.label or camera
    return f"{name} ({settings.group})" if settings.group and settings.group != name else name


def format_duration(seconds: float) -> str:
    """Format `seconds` for an alert's reason, as whole seconds or whole minutes."""
    if seconds < MINUTES_FORMAT_THRESHOLD_S:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} minutes"
