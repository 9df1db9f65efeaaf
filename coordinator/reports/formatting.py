"""Formats numbers, durations and times for the templates, which use these functions as filters."""

from datetime import UTC, datetime

MINUTE_FORMAT_THRESHOLD_S = 120  # shorter durations are shown in seconds


def format_number(value: float | None, decimal_count: int = 0) -> str:
    """Format `value` with thousands separators and `decimal_count` decimals. None is the empty string."""
    if value is None:
        return ""
    return f"{value:,.{decimal_count}f}"


def format_report_duration(duration_s: float | None) -> str:
    """Format `duration_s` (seconds) in seconds, minutes, or hours and minutes. None is the empty string."""
    if duration_s is None:
        return ""
    if duration_s < MINUTE_FORMAT_THRESHOLD_S:
        return f"{duration_s:.0f} s"
    hours, minutes = divmod(round(duration_s / 60), 60)
    if hours:
        return f"{hours} h {minutes:02} min"
    return f"{minutes} min"


def format_timestamp(time_s: float | None, time_format: str = "%d %b %H:%M") -> str:
    """Format the Unix time `time_s` in UTC with the strftime format `time_format`. None is the empty string."""
    if time_s is None:
        return ""
    return datetime.fromtimestamp(time_s, UTC).strftime(time_format)
