"""The commands that export a site's history. A command's docstring is its `--help` text."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from common.runtime.errors import CrowdwatchError
from crowdwatch.cli.operating import CamerasOption, TimeOption, build_history_filter
from crowdwatch.cli.serving import SiteFileArgument

if TYPE_CHECKING:
    from coordinator.storage.history import HistoryFilter

app = typer.Typer()
OutputDirectoryOption = Annotated[Path, Option("--out", metavar="DIR", help="The directory to write into.")]


@app.command("report")
def write_match_report(
    site: SiteFileArgument,
    since: TimeOption = None,
    until: TimeOption = None,
    output_directory: OutputDirectoryOption = Path("match-report"),
) -> None:
    """Write the match report as one page and as CSV. The site need not be running."""
    from common.config.site import load_site
    from coordinator.reports.match.csv_files import write_csv_files
    from coordinator.reports.match.page import write_report_page
    from coordinator.reports.match.report import build_match_report
    from coordinator.storage import store

    settings = load_site(site)
    history_filter = _build_period_filter(since, until)
    with store.open_database(settings.data_dir) as database:
        report = build_match_report(database, settings, history_filter, time.time())
    output_directory.mkdir(parents=True, exist_ok=True)
    write_csv_files(report, output_directory)
    page_path = output_directory / "match-report.html"
    write_report_page(report, page_path)
    print(f"Wrote {page_path}, and the same figures as CSV beside it.")


@app.command("export")
def export_stored_trajectories(
    site: SiteFileArgument,
    since: TimeOption = None,
    until: TimeOption = None,
    cameras: CamerasOption = None,
    output_directory: OutputDirectoryOption = Path("trajectories"),
) -> None:
    """Write stored trajectories as PeTrack text, for `analyze` and PedPy. The site need not be running."""
    from common.config.site import load_site
    from coordinator.reports.trajectories import export_trajectories
    from coordinator.storage import history, store

    settings = load_site(site)
    history_filter = _build_period_filter(since, until, cameras)
    with store.open_database(settings.data_dir) as database:
        history.validate_filter(database, history_filter, settings.cameras)
        exported_files = export_trajectories(database, history_filter, output_directory)
    for camera, path, person_count, uncalibrated_count in exported_files:
        if person_count:
            noun = "person" if person_count == 1 else "people"
            print(f"{camera}: {person_count} {noun} in {path}")
        if uncalibrated_count:
            print(f"{camera}: {uncalibrated_count} left out, because it had no scale then")


def _build_period_filter(since: str | None, until: str | None, cameras: list[str] | None = None) -> HistoryFilter:
    history_filter = build_history_filter(since, until, cameras, None)
    since_s = history_filter.since_s
    until_s = history_filter.until_s
    if since_s is not None and until_s is not None and until_s <= since_s:
        raise CrowdwatchError(f"--until {until!r} must be later than --since {since!r}.")
    return history_filter
