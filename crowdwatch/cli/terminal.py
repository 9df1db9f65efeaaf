"""Terminal output: progress bars, result summaries and the status of a site."""

import signal
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import rich.progress
from rich.console import Console
from rich.table import Table

from coordinator.records.alerts import Alert
from coordinator.reports.analysis.results import Results
from crowdwatch.cluster.ray_launcher import Dashboard
from crowdwatch.commands.progress import Progress

MAX_LISTED_COUNT = 12  # alerts, and incidents, in a summary; the report has the rest
REDIRECTED_OUTPUT_WIDTH = 300  # columns; the status table must not wrap in a pipe or a file
STATUS_COLUMNS = ("Camera", "Node", "State", "People", "FPS", "Skipped", "Delay", "Spool", "Scale", "Alerts")

# Names and reasons are user input, and must not be parsed as markup.
console = Console(markup=False, highlight=False, emoji=False)
error_console = Console(markup=False, highlight=False, emoji=False, stderr=True, soft_wrap=True)


class TerminalProgress(Progress):
    """Shows a progress bar for each camera, then a summary and the report's path in `output_directory`.

    With `keep_dashboard`, `finished` blocks until Ctrl-C, so that Ray's dashboard stays available.
    """

    def __init__(self, output_directory: Path, *, keep_dashboard: bool) -> None:
        self._output_directory = output_directory
        self.wants_dashboard = keep_dashboard
        self._progress_bars = rich.progress.Progress(
            rich.progress.TextColumn("{task.description}", markup=False),
            rich.progress.BarColumn(),
            rich.progress.TaskProgressColumn(),
            rich.progress.TimeRemainingColumn(),
            console=console,
            transient=True,
            refresh_per_second=2,
            disable=not console.is_terminal,
        )
        self._task_ids: dict[str, rich.progress.TaskID] = {}

    def started(self, frame_counts: dict[str, int | None]) -> None:
        self._task_ids = {name: self._progress_bars.add_task(name, total=total) for name, total in frame_counts.items()}
        self._progress_bars.start()

    def dashboard(self, dashboard: Dashboard) -> None:
        print_dashboard_info(dashboard)

    def advanced(self, camera_progress: dict[str, tuple[int, bool]]) -> None:
        for name, (frame_count, is_finished) in camera_progress.items():
            if is_finished:
                total = frame_count + 1  # nonzero, so that the bar of an empty input is also full
                self._progress_bars.update(self._task_ids[name], completed=total, total=total)
            else:
                self._progress_bars.update(self._task_ids[name], completed=frame_count)

    def finished(self, results: Results) -> None:
        self.close()
        print_results_summary(results)
        console.print(f"Report: {self._output_directory / 'report.html'}", soft_wrap=True)
        if self.wants_dashboard:
            console.print("The dashboard stays open until Ctrl-C.")
            with suppress(KeyboardInterrupt):
                while True:
                    signal.pause()

    def close(self) -> None:
        if self._progress_bars.live.is_started:
            self._progress_bars.stop()


def format_alert_kind(alert: Alert) -> str:
    """Return the kind of `alert`, with spaces for underscores."""
    return alert.kind.replace("_", " ")


def print_results_summary(results: Results) -> None:
    """Print the cameras, highest-scoring alerts, multi-camera incidents, notes and errors in `results`."""
    _print_camera_table(results)
    _print_top_alerts(results)
    _print_multi_camera_incidents(results)
    for camera in results.cameras:
        for note in camera.notes:
            console.print(f"Note on {camera.name}: {note}")
        if camera.error:
            error_console.print(f"Error: {camera.error}")


def _print_camera_table(results: Results) -> None:
    table = Table("Camera", "Length", "People", "Alerts", box=None, header_style="bold", pad_edge=False)
    for camera in results.cameras:
        kind_counts = Counter(format_alert_kind(alert) for alert in results.alerts if alert.camera == camera.name)
        summary_parts = []
        if kind_counts:
            summary_parts.append(", ".join(f"{count} {kind}" for kind, count in kind_counts.items()))
        if camera.error:
            summary_parts.append("could not be read to its end")
        summary = "; ".join(summary_parts) or "none"
        table.add_row(camera.label or camera.name, f"{camera.duration_s:.0f} s", str(camera.people), summary)
    console.print(table)


def _print_top_alerts(results: Results) -> None:
    ranked_alerts = sorted(results.alerts, key=lambda alert: -alert.score)
    for alert in ranked_alerts[:MAX_LISTED_COUNT]:
        console.print(f"  {alert.label or alert.camera}, {alert.start_s:.0f} s: {alert.reason}")
    omitted_count = len(ranked_alerts) - MAX_LISTED_COUNT
    if omitted_count > 0:
        console.print(f"  and {omitted_count} more with lower scores")


def _print_multi_camera_incidents(results: Results) -> None:
    incidents = [alerts for alerts in results.incidents if alerts[0].spread]
    for alerts in incidents[:MAX_LISTED_COUNT]:
        kinds = ", ".join(dict.fromkeys(map(format_alert_kind, alerts)))
        start_s = min(alert.start_s for alert in alerts)
        console.print(f"One incident of {len(alerts)} alerts ({kinds}), {start_s:.0f} s: {alerts[0].spread}")
    omitted_count = len(incidents) - MAX_LISTED_COUNT
    if omitted_count > 0:
        console.print(f"And {omitted_count} more incidents on several cameras")


def print_dashboard_info(dashboard: Dashboard) -> None:
    """Print the URL of `dashboard` and the path of its token file."""
    console.print(f"Ray dashboard: {dashboard.url}", soft_wrap=True)
    console.print(f"To sign in, paste the token from {dashboard.token_file}", soft_wrap=True)


def print_startup_message(console_url: str, dashboard: Dashboard) -> None:
    """Print `console_url` and the address of `dashboard`, once a live site has started."""
    print_dashboard_info(dashboard)
    console.print(f"Console: {console_url}", soft_wrap=True, style="bold")
    console.print("Watching. Ctrl-C stops.")


def print_live_alert(alert: Alert) -> None:
    """Print the kind and the reason of `alert`."""
    console.print(f"  {format_alert_kind(alert)}: {alert.reason}")


def print_live_summary(camera_count: int, alerts: list[Alert]) -> None:
    """Print how many `alerts` of each kind the demo's `camera_count` cameras raised."""
    kind_counts = Counter(map(format_alert_kind, alerts))
    summary = ", ".join(f"{count} {kind}" for kind, count in kind_counts.items()) or "no alerts"
    console.print(f"Watched {camera_count} cameras live: {summary}.")


def print_site_status(status: dict[str, Any]) -> None:
    """Print `status`, the response of `/api/status`."""
    cameras = status["cameras"]
    headline = f"Phase: {status['phase']}. {status['blind_cameras']} of {len(cameras)} cameras are blind."
    if status["commissioning"]:
        headline += " Commissioning: nobody is notified."
    console.print(headline)
    _print_status_table(cameras)
    for camera in cameras:
        if camera["problem"]:
            console.print(f"Camera {camera['name']}: {camera['problem']}.", soft_wrap=True)
    for warning in status["warnings"]:
        console.print(warning, soft_wrap=True)
    for reason, drop_count in status["dropped_messages"].items():
        if drop_count:
            console.print(f"Messages dropped as {reason.replace('_', ' ')}: {drop_count}.", soft_wrap=True)


def _print_status_table(cameras: list[dict[str, Any]]) -> None:
    table = Table(*STATUS_COLUMNS, box=None, pad_edge=False)
    for camera in cameras:
        table.add_row(
            camera["name"],
            camera["node"] or "here",
            camera["state"],
            str(camera["people"]),
            str(camera["fps"]),
            str(camera["skipped_frames"]),
            f"{camera['delay_s']:.1f} s",
            str(camera["spooled_batches"]),
            camera["scale"] or "not yet",
            str(camera["open_alerts"]),
        )
    width = None if console.is_terminal else REDIRECTED_OUTPUT_WIDTH
    Console(markup=False, highlight=False, emoji=False, width=width).print(table)
