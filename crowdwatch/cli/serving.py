"""The commands that configure and run a site. A command's docstring is its `--help` text."""

import stat
from contextlib import suppress
from functools import partial
from ipaddress import IPv4Address
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from common.runtime.errors import CrowdwatchError
from crowdwatch.cli.recordings import DetectorOption

if TYPE_CHECKING:
    from crowdwatch.commands.check import CameraCheckResult, ChannelCheckResult

MAX_NODE_NAME_LENGTH = 100
MAX_FILE_NAME_LENGTH = 255  # NAME_MAX of Linux file systems

app = typer.Typer()
SiteFileArgument = Annotated[Path, Argument(metavar="SITE", help="The site file.")]


@app.command("import-cameras")
def import_cameras(
    sheet: Annotated[Path, Argument(metavar="SHEET", help="CSV, TSV or .xlsx: a header, and a row for each camera.")],
    site: SiteFileArgument,
    tab: Annotated[str | None, Option(metavar="NAME", help="The workbook's tab, if several list cameras.")] = None,
) -> None:
    """Add or update cameras in the site file from a spreadsheet."""
    from common.config import site_editor
    from crowdwatch.commands.import_cameras import read_camera_list

    site_file = site_editor.SiteFile(site)
    existing_cameras = site_file.site.cameras
    camera_list = read_camera_list(sheet, site_file.site, worksheet_name=tab)
    changed_keys = site_file.find_changed_keys(camera_list.cameras)
    backup_path = site_file.save_changes(camera_list.cameras) if changed_keys else None

    print("Columns: " + ", ".join(f"{header!r} as {key}" for key, header in camera_list.used_headers.items()))
    added_names = [name for name in changed_keys if name not in existing_cameras]
    updates = [f"{name} ({', '.join(keys)})" for name, keys in changed_keys.items() if name in existing_cameras]
    unlisted_names = [name for name in existing_cameras if name not in camera_list.cameras]
    _print_name_list("Columns not used", camera_list.unused_headers)
    _print_name_list("Added", added_names)
    _print_name_list("Updated", updates)
    _print_name_list("Not in the list, and kept", unlisted_names)
    if not changed_keys:
        print(f"{site} has all of this already.")
        return
    backup_note = f" The old file is {backup_path}." if backup_path else ""
    print(f"Wrote {site}.{backup_note} Next, run check, and then run or reload.")
    if camera_list.has_plaintext_passwords and site.stat().st_mode & stat.S_IROTH:
        print(f"Warning: every user of this machine can read the passwords in {site}. Use chmod o-r on it.")


@app.command("check")
def check_site(
    site: SiteFileArgument,
    max_duration_s: Annotated[float, Option("--seconds", min=1, max=600, help="The longest look at each camera.")] = 30,
    requested_cameras: Annotated[
        list[str] | None,
        Option("--camera", metavar="NAME", help="Try only this camera, even if it is disabled. Repeatable."),
    ] = None,
    detector: DetectorOption = None,
) -> None:
    """Try every camera and channel, say whether each view can be trusted, and what to change."""
    from common.config.site import load_site
    from crowdwatch.cluster.head import require_enabled_cameras
    from crowdwatch.commands.check import check_cameras, check_channels, check_site_plan

    settings = load_site(site).with_detector(detector)
    camera_names = requested_cameras or require_enabled_cameras(settings, site)
    camera_results = check_cameras(settings, camera_names, max_duration_s)
    channel_results = [] if requested_cameras else check_channels(settings)
    _print_check_results(camera_results, channel_results)
    plan_problem = None
    if not requested_cameras:
        if settings.plan:
            plan_problem = check_site_plan(settings.plan)
            print(f"plan: PROBLEM\n  {plan_problem}" if plan_problem else "plan: ok")
        disabled_names = settings.cameras.keys() - set(settings.list_enabled_cameras())
        if disabled_names:
            print(f"Disabled, and not tried: {', '.join(sorted(disabled_names))}")
    _raise_check_failures(camera_results, channel_results, plan_problem)


@app.command("run")
def run_single_machine_site(site: SiteFileArgument, detector: DetectorOption = None) -> None:
    """Watch live cameras, with everything on this machine."""
    _run_until_interrupted(site, None, detector)


@app.command("keys")
def write_node_key(
    site: SiteFileArgument,
    output_path: Annotated[Path, Option("--out", help="The key file, to be copied to each node.")],
    replace: Annotated[bool, Option("--replace", help="Make new keys, and so shut out the old ones.")] = False,
) -> None:
    """Write the key that lets a node join."""
    from common.config.site import load_site
    from crowdwatch.cluster.keys import NodeKey, load_or_create_site_keys, read_keys, write_keys

    settings = load_site(site)
    if output_path.exists():
        try:
            read_keys(output_path, NodeKey)
        except CrowdwatchError:
            raise CrowdwatchError(f"{output_path} exists and is not a key file. Choose another --out.") from None
    if not output_path.absolute().parent.is_dir():
        raise CrowdwatchError(f"--out {output_path}: there is no directory {output_path.parent}.")
    site_keys = load_or_create_site_keys(settings.data_dir, settings.cluster_port, replace=replace)
    write_keys(site_keys.node, output_path)
    print(f"Wrote {output_path}. Copy it to each node, and keep it secret: it gives full access to the site.")
    if replace:
        print("The old key works until the coordinator is restarted.")


@app.command("coordinator")
def run_coordinator(
    site: SiteFileArgument,
    address: Annotated[str, Option(metavar="IP", help="This machine's address, as nodes reach it.")],
    detector: DetectorOption = None,
) -> None:
    """Run a site whose cameras are spread over nodes."""
    _run_until_interrupted(site, _parse_ip_address(address, "--address"), detector)


@app.command("node")
def run_node(
    name: Annotated[str, Argument(help='Runs the cameras that have node = "NAME" in the site file.')],
    join: Annotated[str, Option(metavar="IP", help="The coordinator's address.")],
    key: Annotated[Path, Option(metavar="FILE", help="The file that `crowdwatch keys` wrote.")],
    data_dir: Annotated[Path | None, Option(help="For the spool.  [default: ~/.local/state/crowdwatch/NAME]")] = None,
    detector: Annotated[
        str | None, Option(metavar="MODEL", help="This machine's copy of the site's detector, if the site has one.")
    ] = None,
) -> None:
    """Lend this machine to a site."""
    from crowdwatch.cluster.keys import NodeKey, read_keys
    from crowdwatch.cluster.node import WorkerNode

    if not name.isprintable() or not 0 < len(name) <= MAX_NODE_NAME_LENGTH:
        raise CrowdwatchError(f"A node's name must be 1 to {MAX_NODE_NAME_LENGTH} printable characters.")
    data_directory = data_dir or _get_default_node_directory(name)
    print_message = partial(print, flush=True)
    with suppress(KeyboardInterrupt):
        head_address = _parse_ip_address(join, "--join")
        node_key = read_keys(key, NodeKey)
        node = WorkerNode(name, head_address, node_key, data_directory.absolute(), print_message, detector)
        node.run()


def _print_name_list(title: str, names: list[str]) -> None:
    if names:
        print(f"{title} ({len(names)}): {', '.join(names)}")


def _print_check_results(camera_results: list[CameraCheckResult], channel_results: list[ChannelCheckResult]) -> None:
    for result in camera_results:
        _print_camera_result(result)
    benefiting_names = [result.camera_name for result in camera_results if result.benefits_from_detector]
    if benefiting_names:
        print(f"Cameras that gain from a detector (--detector): {', '.join(benefiting_names)}")
    for channel in channel_results:
        print(f"{channel.channel_name}: {'ok' if channel.is_reachable else 'PROBLEM'}\n  {channel.message}")


def _print_camera_result(result: CameraCheckResult) -> None:
    print(f"{result.camera_name}: {'PROBLEM' if result.problems else 'ok'}")
    if result.frame_size:
        width, height = result.frame_size
        print(f"  {width}x{height} at {result.fps:.1f} frames a second; scale {result.scale_description}")
    if result.view_statistics:
        print(f"  {result.view_statistics}")
    if result.snapshot_path:
        print(f"  snapshot: {result.snapshot_path}")
    for problem in result.problems:
        print(f"  {problem}")
    for recommendation in result.recommendations:
        print(f"  advice: {recommendation}")
    if result.detector_assessment:
        print(f"  detector: {result.detector_assessment}")


def _raise_check_failures(
    camera_results: list[CameraCheckResult], channel_results: list[ChannelCheckResult], plan_problem: str | None
) -> None:
    """Raise a `CrowdwatchError` that counts the failed checks, if there are any."""
    failed_camera_count = sum(1 for result in camera_results if result.problems)
    failed_channel_count = sum(1 for result in channel_results if not result.is_reachable)
    failures = []
    if failed_camera_count:
        failures.append(f"{failed_camera_count} of {len(camera_results)} cameras")
    if failed_channel_count:
        failures.append(f"{failed_channel_count} of {len(channel_results)} channels")
    if failures:
        if plan_problem:
            failures.append("the plan")
        raise CrowdwatchError(f"{' and '.join(failures)} have a problem.")
    if plan_problem:
        raise CrowdwatchError("The plan has a problem.")


def _get_default_node_directory(node_name: str) -> Path:
    from common.runtime.names import to_file_name

    try:
        home_directory = Path.home()
    except RuntimeError:
        raise CrowdwatchError("This user has no home directory. Set the spool's directory with --data-dir.") from None
    directory_name = to_file_name(node_name).replace(".", "%2E")
    return home_directory / ".local/state/crowdwatch" / directory_name[:MAX_FILE_NAME_LENGTH]


def _run_until_interrupted(site: Path, address: str | None, detector: str | None) -> None:
    from crowdwatch.cli.terminal import print_startup_message
    from crowdwatch.cluster.head import run_site

    with suppress(KeyboardInterrupt):
        run_site(site, address=address, on_started=print_startup_message, detector=detector)


def _parse_ip_address(text: str, option_name: str) -> str:
    """Validate `text`, the value of `option_name`, as an IPv4 address that other machines can reach."""
    with suppress(ValueError):
        address = IPv4Address(text.strip())
        if not address.is_unspecified and not address.is_loopback:
            return str(address)
    raise CrowdwatchError(f"{option_name} must be the coordinator's IPv4 address on the network, not {text!r}.")
