"""The commands that process recordings. A command's docstring is its `--help` text."""

import re
import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from common.runtime.errors import CrowdwatchError

FRAME_SIZE_PATTERN = re.compile(r"\s*(?P<width>[1-9]\d{0,4})\s*[xX,\u00d7]\s*(?P<height>[1-9]\d{0,4})\s*")

app = typer.Typer()

InputsArgument = Annotated[
    list[Path], Argument(help="Videos, directories of images, MOTChallenge text or id,t,x,y CSV.")
]
FpsOption = Annotated[float | None, Option(help="The frame rate of inputs that do not state one.")]
FrameSizeOption = Annotated[str | None, Option(metavar="WxH", help="The frame size of MOTChallenge text.")]
ClusterRadiusOption = Annotated[
    float | None, Option("--w", help="Published method: the radius of a cluster.  [default: 5]")
]
TauOption = Annotated[float | None, Option(help="Published method: closer centres merge.  [default: w/2]")]
NeighbourCountOption = Annotated[
    int | None, Option("--k", help="Published method: centres that a score averages.  [default: 3]")
]
PsiOption = Annotated[float | None, Option(help="Published method: deviations that make an anomaly.  [default: 1]")]
DetectorOption = Annotated[
    str | None, Option(metavar="MODEL", help="A neural detector: a model hub's name, a directory or an ONNX file.")
]
KeepDashboardOption = Annotated[
    bool, Option("--keep-dashboard", help="Keep Ray's dashboard open afterwards, until Ctrl-C.")
]


@app.command("analyze")
def analyze_recordings(
    inputs: InputsArgument,
    output_directory: Annotated[
        Path, Option("--out", help="The directory for the report, alerts, people, clusters and tracks.")
    ],
    method: Annotated[
        Literal["default", "paper"], Option(case_sensitive=False, help="Ours, or the published one.")
    ] = "default",
    config: Annotated[Path | None, Option(metavar="SITE", help="A site file with floors, zones and masks.")] = None,
    fps: FpsOption = None,
    size: FrameSizeOption = None,
    background: Annotated[
        Literal["vibe", "mog2"] | None, Option(case_sensitive=False, help="The background model.  [default: vibe]")
    ] = None,
    detector: DetectorOption = None,
    video: Annotated[bool, Option("--video", help="Also write each video with tracks and alerts drawn on.")] = False,
    ray: Annotated[bool | None, Option(help="Run cameras as Ray actors.  [default: if there are several]")] = None,
    keep_dashboard: KeepDashboardOption = False,
    encoding: Annotated[
        Literal["fr1", "fr2", "fr3"] | None,
        Option(case_sensitive=False, help="Published method: the feature representation.  [default: fr2]"),
    ] = None,
    block: Annotated[
        int | None, Option(help="Published method: a block's side in pixels, 40 to the metre.  [default: 8]")
    ] = None,
    w: ClusterRadiusOption = None,
    tau: TauOption = None,
    k: NeighbourCountOption = None,
    psi: PsiOption = None,
) -> None:
    """Find the anomalies in recordings."""
    from common.clustering.paper import Paper

    paper_options = _drop_unset_options(encoding=encoding, block_px=block, w=w, tau=tau, k=k, psi=psi)
    if paper_options and method != "paper":
        raise CrowdwatchError("--encoding, --block, --w, --tau, --k and --psi need --method paper.")
    paper = Paper(**paper_options) if method == "paper" else None
    if keep_dashboard and ray is False:
        raise CrowdwatchError("There is no dashboard to keep with --no-ray.")
    _run_analysis(
        inputs,
        output_directory,
        keep_dashboard=keep_dashboard,
        use_ray=True if keep_dashboard else ray,
        method=paper,
        config=config,
        fps=fps,
        size=_parse_frame_size(size),
        background=background,
        detector=detector,
        video=video,
    )


@app.command("table")
def print_paper_tables(
    inputs: InputsArgument,
    labels: Annotated[
        list[Path] | None,
        Option(
            metavar="FILE", help="The ids of the anomalous people, to give accuracy. Once for each input, in order."
        ),
    ] = None,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV: a row for each input, encoding and block size.")] = False,
    fps: FpsOption = None,
    size: FrameSizeOption = None,
    w: ClusterRadiusOption = None,
    tau: TauOption = None,
    k: NeighbourCountOption = None,
    psi: PsiOption = None,
) -> None:
    """Count anomalies and clusters for each encoding and block size, as the paper's tables do."""
    from common.clustering.paper import Paper
    from common.config.site import Site
    from coordinator.records.export import format_csv_line
    from crowdwatch.commands.analyze import create_recordings
    from crowdwatch.commands.paper_tables import PaperTableRow, compute_table_rows, format_table_lines

    paper = Paper(**_drop_unset_options(w=w, tau=tau, k=k, psi=psi))
    if labels and len(labels) != len(inputs):
        raise CrowdwatchError(
            f"Give --labels once for each input, in the same order: {len(inputs)}, not {len(labels)}."
        )
    recordings = create_recordings(inputs, Site(), fps=fps, frame_size=_parse_frame_size(size))
    for index, recording in enumerate(recordings):
        label_file = labels[index] if labels else None
        rows = compute_table_rows(recording, paper, label_file)
        if as_csv:
            if index == 0:
                sys.stdout.write(format_csv_line(PaperTableRow._fields))
            sys.stdout.writelines(map(format_csv_line, rows))
        else:
            print(*format_table_lines(rows), sep="\n")


@app.command("demo")
def run_demo(
    output_directory: Annotated[Path, Option("--out", help="The directory for the videos and the results.")] = Path(
        "demo-output"
    ),
    brief: Annotated[bool, Option("--brief", help="Stop after a minute of watching, as without a terminal.")] = False,
    live: Annotated[bool, Option(help="Go on to watch the stadium live, in the console.")] = True,
) -> None:
    """Film a generated stadium, analyse the recordings, and then watch it live."""
    from crowdwatch.cli import terminal
    from crowdwatch.commands.demo import SITE_FILE_NAME, generate_demo_site, run_live_demo

    video_paths = generate_demo_site(output_directory, lambda name: terminal.console.print(f"Filming {name}"))
    # Ray is started once, for the live part if there is one.
    _run_analysis(
        video_paths, output_directory, keep_dashboard=False, use_ray=not live, config=output_directory / SITE_FILE_NAME
    )
    if live:
        alerts = run_live_demo(
            output_directory,
            stop_early=brief or not sys.stdout.isatty(),
            on_started=terminal.print_startup_message,
            on_alert=terminal.print_live_alert,
        )
        terminal.print_live_summary(len(video_paths), alerts)


def _run_analysis(inputs: list[Path], output_directory: Path, *, keep_dashboard: bool, **options: Any) -> None:
    """Analyse `inputs` with progress bars, and exit with status 1 if any could not be read to its end."""
    from crowdwatch.cli.terminal import TerminalProgress
    from crowdwatch.commands import analyze

    with closing(TerminalProgress(output_directory, keep_dashboard=keep_dashboard)) as progress:
        results = analyze.analyze(inputs, output_directory, progress=progress, **options)
    if any(camera.error for camera in results.cameras):
        raise typer.Exit(1)


def _drop_unset_options(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _parse_frame_size(text: str | None) -> tuple[int, int] | None:
    """Convert `text`, the value of `--size`, to a width and a height in pixels."""
    if text is None:
        return None
    match = FRAME_SIZE_PATTERN.fullmatch(text)
    if not match:
        raise CrowdwatchError(f"--size must be a width and a height such as 768x576, not {text!r}.")
    return int(match["width"]), int(match["height"])
