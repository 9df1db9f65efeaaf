"""Serialisation of alerts for other programs: JSON fields and CSV lines."""

import csv
import io
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, tzinfo
from typing import Any

import msgspec

from coordinator.records.alerts import LiveAlert, OperatorAction

CSV_HEADER = (
    "id,camera,kind,start,raised,end,unobserved,score,reason,phase,state,by,held,x,y,severity,"
    "label,group,incident,acknowledged_after_s,outcome,acts"
)
# The operator actions that count as a response to an alert.
RESPONSE_ACTIONS = "acknowledge", "snooze", "dismiss", "normal"
# A spreadsheet evaluates a cell that starts with one of these.
FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def format_iso_time(time_s: float | None, time_zone: tzinfo = UTC) -> str | None:
    """Format `time_s` (Unix seconds) as ISO 8601 in `time_zone`, with milliseconds. Return None for None."""
    if time_s is None:
        return None
    iso_time = datetime.fromtimestamp(time_s, time_zone).isoformat(timespec="milliseconds")
    return iso_time.replace("+00:00", "Z")


def compute_acknowledgement_delay_s(alert: LiveAlert) -> float | None:
    """Return the seconds from the raising of `alert` to the first operator response, or None if there was none."""
    for action in alert.acts:
        if action.action in RESPONSE_ACTIONS:
            delay_s = max(action.at_s - alert.raised_s, 0)
            return round(delay_s, 1)
    return None


def serialize_alert(alert: LiveAlert, time_zone: tzinfo = UTC) -> dict[str, Any]:
    """Return the fields of `alert`, with its three timestamps also as ISO 8601 in `time_zone`."""
    fields: dict[str, Any] = msgspec.to_builtins(alert)
    fields["acknowledged_after_s"] = compute_acknowledgement_delay_s(alert)
    for name in ("start", "raised", "end"):
        fields[name] = format_iso_time(fields[f"{name}_s"], time_zone)
    return fields


def iter_alert_csv_lines(alerts: Iterable[LiveAlert], time_zone: tzinfo = UTC) -> Iterator[str]:
    """Yield the CSV header, then one line for each of `alerts`, with timestamps in `time_zone`."""
    columns = CSV_HEADER.split(",")
    yield format_csv_line(columns)
    for alert in alerts:
        fields = serialize_alert(alert, time_zone)
        fields["acts"] = "; ".join(_format_action(action, time_zone) for action in alert.acts)
        yield format_csv_line(fields[column] for column in columns)


def format_csv_line(cells: Iterable[object]) -> str:
    """Return `cells` as one CSV line, with formulas escaped."""
    buffer = io.StringIO()
    csv.writer(buffer).writerow([_escape_formula(cell) for cell in cells])
    return buffer.getvalue()


def _format_action(action: OperatorAction, time_zone: tzinfo) -> str:
    return f"{format_iso_time(action.at_s, time_zone)} {action.who}: {action.action} {action.detail}".rstrip()


def _escape_formula(cell: object) -> object:
    """Prefix an apostrophe, so that a spreadsheet does not evaluate a `cell` such as =1+1."""
    if isinstance(cell, str) and cell.lstrip(" ").startswith(FORMULA_PREFIXES):
        return f"'{cell}"
    return cell
