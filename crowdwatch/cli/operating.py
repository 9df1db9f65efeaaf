"""The commands that query and control a site. A command's docstring is its `--help` text."""

import json
import re
import sys
import time
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from common.runtime.errors import CrowdwatchError
from crowdwatch.cli.serving import SiteFileArgument

if TYPE_CHECKING:
    from coordinator.records.alerts import Alert
    from coordinator.storage.history import HistoryFilter

DELIVERY_TIMEOUT_S = 10.0  # for every channel to deliver the test alert
DELIVERY_POLL_INTERVAL_S = 0.2
RELATIVE_TIME_PATTERN = re.compile(r"\s*(?P<amount>\d{1,6}(?:\.\d+)?) ?(?P<unit>[smhd])\s*")
SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86_400}

app = typer.Typer()
TIME_HELP = "An ISO time (UTC unless it has an offset), or how long ago: 30m, 12h, 7d."
TimeOption = Annotated[str | None, Option(metavar="TIME", help=TIME_HELP)]
CamerasOption = Annotated[list[str] | None, Option("--camera", help="Only this camera; may be repeated.")]
KindsOption = Annotated[list[str] | None, Option("--kind", help="Only this kind; may be repeated.")]
JsonOption = Annotated[bool, Option("--json", help="Print JSON.")]


@app.command("status")
def show_status(site: SiteFileArgument, as_json: JsonOption = False) -> None:
    """Show the phase, every camera and node, and whatever is wrong."""
    status = _fetch_status(site)
    if as_json:
        print(json.dumps(status))
        return
    from crowdwatch.cli.terminal import print_site_status

    print_site_status(status)


@app.command("alerts")
def list_alerts(
    site: SiteFileArgument,
    since: TimeOption = None,
    until: TimeOption = None,
    cameras: CamerasOption = None,
    kinds: KindsOption = None,
    only_open: Annotated[bool, Option("--open", help="Only those that go on.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object a line.")] = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
) -> None:
    """List stored alerts, oldest first and in UTC. The site need not be running."""
    from common.config.site import load_site
    from coordinator.records.export import iter_alert_csv_lines, serialize_alert
    from coordinator.storage import history, store

    if as_json and as_csv:
        raise CrowdwatchError("Choose either --json or --csv.")
    settings = load_site(site)
    history_filter = build_history_filter(since, until, cameras, kinds, only_open)
    history_filter = replace(history_filter, include_overlapping=True)
    with store.open_database(settings.data_dir) as database:
        history.validate_filter(database, history_filter, settings.cameras)
        alerts = history.query_alerts(database, history_filter)
        if as_csv:
            sys.stdout.writelines(iter_alert_csv_lines(alerts))
            return
        for alert in alerts:
            print(json.dumps(serialize_alert(alert)) if as_json else _format_alert_line(alert))


@app.command("blind")
def list_outages(site: SiteFileArgument, as_json: JsonOption = False) -> None:
    """List the times when a camera was not watching. The site need not be running."""
    from common.config.site import load_site
    from coordinator.records.export import format_iso_time
    from coordinator.storage import history, store

    with store.open_database(load_site(site).data_dir) as database:
        outages = history.query_outages(database, history.HistoryFilter(), limit=-1)
        for outage in reversed(outages):
            period = f"{format_iso_time(outage['start_s'])} to {format_iso_time(outage['end_s']) or 'now'}"
            print(json.dumps(outage) if as_json else f"{period}  {outage['camera']}: {outage['cause']}")


@app.command("phase")
def show_or_set_phase(
    site: SiteFileArgument,
    name: Annotated[str | None, Argument(help="Such as arrival, play, half-time or exit.")] = None,
    start_time: Annotated[
        str | None, Option("--at", metavar="TIME", help="Not now, but at this ISO time (UTC by default).")
    ] = None,
    remove: Annotated[bool, Option("--remove", help="Remove this phase, and all that was learned in it.")] = False,
) -> None:
    """Show the phase of the day, or set it."""
    if start_time and not name:
        raise CrowdwatchError("--at needs the name of a phase.")
    if remove and not name:
        raise CrowdwatchError("--remove needs the name of a phase.")
    if start_time and remove:
        raise CrowdwatchError("Choose either --at or --remove.")
    if remove:
        _call_api(site, "/api/phase/remove", {"phase": name})
    elif name:
        iso_start_time = _to_future_iso_time(start_time) if start_time else None
        _call_api(site, "/api/phase", {"phase": name, "at": iso_start_time})
    status = _fetch_status(site)
    print(f"The phase is {status['phase']}.")
    for start_s, next_phase in status["next_phases"]:
        print(f"From {datetime.fromtimestamp(start_s, UTC):%Y-%m-%d %H:%M:%S} UTC: {next_phase}")


@app.command("reload")
def reload_site(site: SiteFileArgument) -> None:
    """Take up a changed site file. Only the cameras that changed restart."""
    names_by_change = _call_api(site, "/api/reload", {})
    lines = [f"{change.capitalize()}: {', '.join(names)}" for change, names in names_by_change.items() if names]
    if lines:
        print("Reloaded.", *lines, sep="\n")
    else:
        print("Reloaded. No camera had to restart.")


@app.command("confirm")
def confirm_camera_view(
    site: SiteFileArgument,
    camera: str,
    reset: Annotated[bool, Option("--reset", help="It has a new view: forget where people walked and waited.")] = False,
) -> None:
    """After camera_moved, put a camera's zones and learning back in force."""
    _call_api(site, "/api/camera/settle", {"name": camera, "reset": reset})
    effect = "learns its view anew" if reset else "carries on with what it had learned"
    print(f"{camera} {effect}; its zones apply again.")


@app.command("test-alert")
def send_test_alert(site: SiteFileArgument) -> None:
    """Send a test alert to the console, MQTT and the webhooks."""
    initial_drop_counts = _fetch_status(site)["dropped_events"]
    alert_id = _call_api(site, "/api/test-alert", {})["id"]
    print(f"Raised the test alert {alert_id}.")
    status = _wait_for_delivery(site)
    rejecting_channels = [
        channel
        for channel, drop_count in status["dropped_events"].items()
        if drop_count > initial_drop_counts.get(channel, 0)
    ]
    for channel, pending_count in status["undelivered"].items():
        if channel in rejecting_channels:
            print(f"{channel}: refused")
        elif pending_count:
            print(f"{channel}: still waiting")
        else:
            print(f"{channel}: delivered")
    if rejecting_channels or any(status["undelivered"].values()):
        raise CrowdwatchError(" ".join(status["warnings"]) or "Not every channel has taken it yet.")


@app.command("replay")
def replay_history(
    site: SiteFileArgument,
    since: TimeOption = None,
    until: TimeOption = None,
    cameras: CamerasOption = None,
    kinds: KindsOption = None,
) -> None:
    """Judge stored trajectories under today's site file, and print which alerts would differ."""
    from common.config.site import load_site
    from coordinator.records.export import format_iso_time
    from coordinator.service.replay import replay_batches
    from coordinator.storage import history, store

    settings = load_site(site)
    history_filter = build_history_filter(since, until, cameras, kinds)
    with store.open_database(settings.data_dir) as database:
        history.validate_filter(database, history_filter, settings.cameras)
        difference = replay_batches(database, settings, history_filter)
    for alert in difference.removed_alerts:
        print("-", _format_alert_line(alert))
    for alert in difference.added_alerts:
        print("+", _format_alert_line(alert))
    period = f"From {format_iso_time(difference.since_s)} to {format_iso_time(difference.until_s)}"
    changes = f"{len(difference.removed_alerts)} would go (-), {len(difference.added_alerts)} would come (+)"
    print(f"{period}: {difference.unchanged_count} the same, {changes}.")


def build_history_filter(
    since: str | None, until: str | None, cameras: list[str] | None, kinds: list[str] | None, only_open: bool = False
) -> HistoryFilter:
    """Build a filter from command-line values.

    `since` and `until` are ISO or relative times. `kinds` are case-insensitive, and may use hyphens for underscores.
    Empty `cameras` or `kinds` match everything; `only_open` excludes closed alerts.
    """
    from coordinator.storage.history import HistoryFilter

    return HistoryFilter(
        since_s=_parse_time_s(since) if since else None,
        until_s=_parse_time_s(until) if until else None,
        cameras=tuple(cameras or ()),
        kinds=tuple(kind.strip().lower().replace("-", "_") for kind in kinds or ()),
        only_open=only_open,
    )


def _call_api(site_file: Path, route: str, body: dict[str, object] | None = None) -> Any:
    from crowdwatch.commands.client import call_site_api

    return call_site_api(site_file, route, body)


def _fetch_status(site_file: Path) -> Any:
    return _call_api(site_file, "/api/status")


def _wait_for_delivery(site_file: Path) -> Any:
    """Poll until no event is undelivered, for at most `DELIVERY_TIMEOUT_S`, and return the last status."""
    deadline_s = time.monotonic() + DELIVERY_TIMEOUT_S
    status = _fetch_status(site_file)
    while any(status["undelivered"].values()) and time.monotonic() < deadline_s:
        time.sleep(DELIVERY_POLL_INTERVAL_S)
        status = _fetch_status(site_file)
    return status


def _format_alert_line(alert: Alert) -> str:
    if alert.unobserved:
        duration = "unobserved"
    elif alert.end_s is None:
        duration = "open"
    else:
        duration = f"{alert.end_s - alert.start_s:.0f} s"
    raised_time = datetime.fromtimestamp(alert.raised_s, UTC)
    return f"{raised_time:%Y-%m-%dT%H:%M:%SZ}  {alert.kind:14} {duration:>10}  {alert.reason}"


def _to_future_iso_time(text: str) -> str:
    """Convert `text`, the value of `--at`, to an ISO time in UTC. A time in the past is an error."""
    time_s = _parse_time_s(text)
    if time_s < time.time():
        raise CrowdwatchError(f"--at {text} is in the past. Times are UTC unless they have an offset.")
    return datetime.fromtimestamp(time_s, UTC).isoformat()


def _parse_time_s(text: str) -> float:
    """Convert `text`, an ISO time (UTC by default) or an age such as `2h`, to Unix time in seconds."""
    if match := RELATIVE_TIME_PATTERN.fullmatch(text.lower()):
        age_s = float(match["amount"]) * SECONDS_PER_UNIT[match["unit"]]
        return time.time() - age_s
    try:
        parsed_time = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        raise CrowdwatchError(
            f"{text!r} is not a time such as 2027-03-14T15:00, 2027-03-14T15:00+01:00 or 2h."
        ) from None
    if not parsed_time.tzinfo:
        parsed_time = parsed_time.replace(tzinfo=UTC)
    return parsed_time.timestamp()
