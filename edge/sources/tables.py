"""Trajectory files as validated, sorted points: CSV or PeTrack text in metres, or MOTChallenge boxes in pixels."""

import zipfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from common.geometry.arrays import BoolArray, FloatArray, IntArray
from common.runtime.errors import CrowdwatchError
from common.tables import DecodingError, TableReader, open_text
from common.trajectories.speed import MAX_PLAUSIBLE_SPEED_MPS
from edge.sources.petrack import PeTrackMetadata
from edge.sources.seqinfo import MAX_FPS, check_fps, read_sequence_info
from edge.sources.table_cells import (
    TIME_FORMAT_CLOCK,
    TIME_FORMAT_LOCAL_DATE,
    TIME_FORMAT_ZONED_DATE,
    ParsedColumns,
    parse_columns,
)
from edge.sources.table_layout import TRAJECTORY_DELIMITERS, TableLayout, detect_layout

TRAJECTORY_FILE_SUFFIXES = frozenset({".csv", ".tsv", ".txt"})

MAX_FILE_BYTES = 300_000_000  # Approximately `MAX_ROW_COUNT` rows of MOTChallenge text.
HEADER_SEARCH_LINE_COUNT = 100  # Lines searched for the header; titles and notes above it are shorter.
MAX_TIME_S = 1e10  # Admits Unix time in seconds, but not in milliseconds.
MAX_SPAN_S = 7 * 86_400  # Seconds. Replay iterates over every second, so one mistyped time could take hours.
MAX_COORDINATE = 100_000  # Metres or pixels; far beyond any site or frame.
MAX_SAMPLE_INTERVAL_S = 10.0  # Seconds. Sparser points do not describe motion, and suggest milliseconds.
MAX_CLOCK_GAP_S = 12 * 3600  # Seconds. A longer gap in clock times probably means that they cross midnight.
SPEED_WINDOW_S = 0.5  # Seconds. Over a shorter window, jitter would be measured as speed.
MAX_IMPLAUSIBLE_SPEED_RATIO = 0.2  # Of all speed samples. A smaller fraction of implausible ones is tracking error.
MIN_EXTENT_M = 0.1  # Metres. Two people need more space; smaller numbers are degrees or kilometres.
MOT_PERSON_CLASSES = (-1, 1, 7)  # In MOTChallenge: none given, pedestrian, and static person.
COCO_PERSON_CLASS = 0  # MOTChallenge has no class 0, so a file with it numbers its classes as COCO does.
SUMMARY_LABELS = ("total", "totals", "subtotal", "grand total", "sum", "average", "mean")


@dataclass(frozen=True)
class TrajectoryTable:
    """The trajectories of one camera."""

    points: FloatArray
    """Rows of track, t (seconds), x, y, w, h, sorted by t and then track. x, y is the foot; CSV has w = h = 0."""
    source_ids: list[str]
    """The id in the file of each track. Tracks are indexed from 0 in order of start time."""
    in_metres: bool
    """True for CSV and PeTrack; MOTChallenge is in pixels."""
    fps: float
    """The declared frame rate or, for CSV, the typical sampling rate within tracks."""
    size: tuple[int, int] | None
    """Width and height of the frame in pixels, if known."""


def read_table(path: Path, *, fps: float | None, size: tuple[int, int] | None) -> TrajectoryTable:
    """Read the trajectory file at `path`, in any supported format.

    `fps` and `size` (pixels) apply where neither the file nor a `seqinfo.ini` declares them.
    """
    layout, columns = _parse_file(path)
    for name, values in columns.values_by_column.items():
        _reject_rows(~np.isfinite(values), columns, path, f"{name} is not a finite number; correct or remove the row")
    _reject_rows(_has_id(columns, ""), columns, path, "the id is empty; give every row the id of its person")
    _reject_rows(
        _has_id(columns, *SUMMARY_LABELS), columns, path, "is a spreadsheet's summary, not a person; remove the row"
    )
    if layout.in_metres:
        if layout.petrack:
            rows = _build_petrack_points(columns, layout.petrack, path, fps=fps)
        else:
            rows = _build_csv_points(columns, path)
        points, source_ids = _normalise_points(rows, columns.line_numbers, columns.source_ids, path)
        sample_rate = _estimate_sample_rate(points, path)
        _check_metre_units(points, sample_rate, path)
        return TrajectoryTable(points, source_ids, True, sample_rate, None)
    sequence = read_sequence_info(path, fps=fps, size=size)
    rows, line_numbers = _build_mot_points(columns, path, fps=sequence.fps)
    points, source_ids = _normalise_points(rows, line_numbers, columns.source_ids, path)
    return TrajectoryTable(points, source_ids, False, sequence.fps, sequence.size)


def _parse_file(path: Path) -> tuple[TableLayout, ParsedColumns]:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise CrowdwatchError(f"{path}: is larger than {MAX_FILE_BYTES // 10**6} MB; split it by time")
        if zipfile.is_zipfile(path):
            raise CrowdwatchError(f"{path}: is a workbook or an archive, not text; save the sheet as CSV UTF-8")
        with open_text(path.open("rb")) as text:
            reader = TableReader(text, search_line_count=HEADER_SEARCH_LINE_COUNT, delimiters=TRAJECTORY_DELIMITERS)
            layout = detect_layout(reader, path=path)
            return layout, parse_columns(reader, layout, path=path)
    except OSError as error:
        raise CrowdwatchError(f"{path}: cannot be read ({error.strerror}); check the path") from error
    except DecodingError as error:
        raise CrowdwatchError(
            f"{path}, line {error.line_number}: is not UTF-8 text; save the file as CSV UTF-8"
        ) from error


def _reject_rows(is_invalid: BoolArray, columns: ParsedColumns, path: Path, message: str) -> None:
    """Raise with `message` for the first row where `is_invalid` is true, if there is one."""
    if is_invalid.any():
        raise CrowdwatchError(f"{path}, line {columns.line_numbers[is_invalid.argmax()]}: {message}")


def _has_id(columns: ParsedColumns, *source_ids: str) -> BoolArray:
    """Return which rows have one of `source_ids`, ignoring case."""
    track_indices = [index for index, source_id in enumerate(columns.source_ids) if source_id.casefold() in source_ids]
    return np.isin(columns.track_indices, track_indices)


def _check_coordinate_range(columns: ParsedColumns, path: Path, *names: str) -> None:
    for name in names:
        is_out_of_range = np.abs(columns.values_by_column[name]) > MAX_COORDINATE
        _reject_rows(
            is_out_of_range,
            columns,
            path,
            f"{name} is beyond ±{MAX_COORDINATE:,}; check its unit, or move the origin nearer",
        )


def _build_csv_points(columns: ParsedColumns, path: Path) -> FloatArray:
    times_s = columns.values_by_column["t"]
    _reject_rows(np.abs(times_s) > MAX_TIME_S, columns, path, f"t is beyond ±{MAX_TIME_S:g}; give it in seconds")
    _check_coordinate_range(columns, path, "x", "y")
    if columns.time_format in (TIME_FORMAT_LOCAL_DATE, TIME_FORMAT_ZONED_DATE):
        times_s = np.round(times_s - times_s.min(), 6)  # Dates hold microseconds; the rest is rounding error.
    if columns.time_format == TIME_FORMAT_CLOCK and np.diff(np.unique(times_s)).max(initial=0) > MAX_CLOCK_GAP_S:
        _reject_rows(
            times_s == times_s.min(), columns, path, "the clock times seem to pass midnight; add the date to them"
        )
    zero_sizes = np.zeros_like(times_s)
    return np.column_stack(
        [
            columns.track_indices,
            times_s,
            columns.values_by_column["x"],
            columns.values_by_column["y"],
            zero_sizes,
            zero_sizes,
        ]
    )


def _build_petrack_points(
    columns: ParsedColumns, metadata: PeTrackMetadata, path: Path, *, fps: float | None
) -> FloatArray:
    sample_rate = fps if metadata.fps is None else metadata.fps
    if sample_rate is None:
        raise CrowdwatchError(f"{path}: is PeTrack text without a line '# framerate: 25 fps'; give the rate with --fps")
    check_fps(sample_rate, source=path)
    x, y = (columns.values_by_column[name] * metadata.metres_per_unit for name in "xy")
    times_s = columns.values_by_column["frame"] / sample_rate
    return _build_csv_points(replace(columns, values_by_column={"t": times_s, "x": x, "y": y}), path)


def _build_mot_points(columns: ParsedColumns, path: Path, *, fps: float) -> tuple[FloatArray, IntArray]:
    """Return the boxes of people that are not marked as ignored, as foot points, and their line numbers."""
    frame_numbers, left, top, width, height = (
        columns.values_by_column[name] for name in ("frame", "left", "top", "width", "height")
    )
    is_included = columns.values_by_column.get("confidence", np.ones_like(frame_numbers)) != 0
    if not is_included.any():
        raise CrowdwatchError(f"{path}: every row has confidence 0, which means 'ignore'; set the seventh column to 1")
    classes = columns.values_by_column.get("class")
    if classes is not None:
        person_classes = (-1, COCO_PERSON_CLASS) if (classes == COCO_PERSON_CLASS).any() else MOT_PERSON_CLASSES
        is_included &= np.isin(classes, person_classes)
        if not is_included.any():
            raise CrowdwatchError(f"{path}: no row is a person; the eighth column is the class, and 1 is a pedestrian")
    is_untracked = _has_id(columns, "-1")
    _reject_rows(
        is_untracked & is_included,
        columns,
        path,
        "id -1 marks a detection, not a track; give a tracker's output or the video",
    )
    _reject_rows(
        (frame_numbers < 1) | (frame_numbers % 1 != 0),
        columns,
        path,
        "the frame is not a whole number from 1; renumber the frames",
    )
    _reject_rows(
        (frame_numbers - 1) > MAX_TIME_S * fps, columns, path, "the frame number is too large; count frames from 1"
    )
    _reject_rows(
        ((width <= 0) | (height <= 0)) & is_included, columns, path, "the box has no width or height; remove the row"
    )
    _check_coordinate_range(columns, path, "left", "top", "width", "height")
    points = np.column_stack(
        [columns.track_indices, (frame_numbers - 1) / fps, left + width / 2, top + height, width, height]
    )
    return points[is_included], columns.line_numbers[is_included]


def _normalise_points(
    points: FloatArray, line_numbers: IntArray, source_ids: list[str], path: Path
) -> tuple[FloatArray, list[str]]:
    """Reindex the tracks, sort `points` and drop exact duplicates, so that the result is independent of row order."""
    track_indices = points[:, 0].astype(np.int64)
    times_s = points[:, 1]
    if np.ptp(times_s) > MAX_SPAN_S:
        raise CrowdwatchError(
            f"{path}, line {line_numbers[times_s.argmax()]}: is more than {MAX_SPAN_S // 86_400} days after line "
            f"{line_numbers[times_s.argmin()]}; check these times and their unit, or split the file"
        )
    start_times_s = np.full(len(source_ids), np.inf)
    np.minimum.at(start_times_s, track_indices, times_s)
    # Among tracks with the same start time the shorter id comes first, which puts 2 before 10.
    sorted_indices = sorted(
        np.unique(track_indices).tolist(),
        key=lambda index: (start_times_s[index], len(source_ids[index]), source_ids[index]),
    )
    new_indices = np.zeros(len(source_ids))
    new_indices[sorted_indices] = np.arange(len(sorted_indices))
    points[:, 0] = new_indices[track_indices]
    order = np.lexsort((points[:, 0], times_s))
    points = points[order]
    line_numbers = line_numbers[order]

    is_equal = points[1:] == points[:-1]
    is_duplicate = is_equal.all(axis=1)
    conflict_indices = np.flatnonzero(is_equal[:, 0] & is_equal[:, 1] & ~is_duplicate)
    if conflict_indices.size:
        row = conflict_indices[0]
        source_id = source_ids[track_indices[order[row]]]
        raise CrowdwatchError(
            f"{path}, line {line_numbers[row + 1]}: id {source_id!r} is somewhere else at the same time on "
            f"line {line_numbers[row]}; give each person an id of their own, and times enough decimals"
        )
    return points[np.append(True, ~is_duplicate)], [source_ids[index] for index in sorted_indices]


def _estimate_sample_rate(points: FloatArray, path: Path) -> float:
    """Return the typical sampling rate within the tracks of `points`, in points per second."""
    points_by_track = points[np.argsort(points[:, 0], kind="stable"), :2]
    intervals_s = np.diff(points_by_track[:, 1])[np.diff(points_by_track[:, 0]) == 0]
    if not intervals_s.size:
        raise CrowdwatchError(f"{path}: no id has more than one point; the id must name the person, not the row")
    median_interval_s = float(np.quantile(intervals_s, 0.5, method="lower"))
    # Times rounded to 0.03, 0.07, 0.10 still mean 30 fps, so average the intervals that skip no frame.
    is_single_frame = np.abs(intervals_s - median_interval_s) < median_interval_s / 2
    interval_s = float(intervals_s[is_single_frame].mean())
    if not 1 / MAX_FPS <= interval_s <= MAX_SAMPLE_INTERVAL_S:
        raise CrowdwatchError(
            f"{path}: a person's points are usually {interval_s:g} s apart, "
            f"outside {1 / MAX_FPS:g} to {MAX_SAMPLE_INTERVAL_S:g} s; give t in seconds"
        )
    return round(1 / interval_s, 3)


def _check_metre_units(points: FloatArray, sample_rate: float, path: Path) -> None:
    """Raise if `points` cannot be in metres, because their speeds are too high or their extent is too small."""
    points_by_track = points[np.argsort(points[:, 0], kind="stable"), :4]
    row_offset = max(round(SPEED_WINDOW_S * sample_rate), 1)
    deltas = points_by_track[row_offset:] - points_by_track[:-row_offset]
    is_same_track = deltas[:, 0] == 0
    _, intervals_s, dx, dy = deltas[is_same_track].T
    speeds_mps = np.hypot(dx, dy) / intervals_s
    implausible_speeds_mps = speeds_mps[speeds_mps > MAX_PLAUSIBLE_SPEED_MPS]
    if implausible_speeds_mps.size > MAX_IMPLAUSIBLE_SPEED_RATIO * speeds_mps.size:
        raise CrowdwatchError(
            f"{path}: x and y are not in metres: people would move at {np.median(implausible_speeds_mps):.0f} m/s; "
            "convert them from centimetres, pixels or any other unit, and check that time is in seconds"
        )
    has_multiple_tracks = points[:, 0].max() > 0
    extent_m = np.ptp(points[:, 2:4], axis=0).max()
    if has_multiple_tracks and 0 < extent_m < MIN_EXTENT_M:
        raise CrowdwatchError(
            f"{path}: x and y are not in metres: all positions would be within {extent_m:.2g} m; "
            "convert them from degrees or any other unit"
        )
