"""Recognises a trajectory file's format and columns from its first lines."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

from common.runtime.errors import CrowdwatchError
from common.tables import DELIMITERS, Header, TableReader, normalise_header
from edge.sources.petrack import PETRACK_COLUMNS, PeTrackMetadata, detect_petrack_delimiter, parse_petrack_metadata

SUPPORTED_FORMATS_MESSAGE = (
    "Crowdwatch reads CSV with the header id,t,x,y (seconds, metres), MOTChallenge boxes "
    "(frame,id,left,top,width,height), and PeTrack text with its comments "
    "('# framerate: 25 fps', '# id frame x/cm y/cm')"
)
TRAJECTORY_DELIMITERS = DELIMITERS + " "
# Accepted header names of each column, in lower case without spaces or punctuation. The first is canonical.
COLUMN_ALIASES = (
    ("id", "trackid", "personid", "pedestrianid", "pedid", "objectid", "track", "person"),
    ("t", "time", "timestamp", "seconds", "datetime"),
    ("x", "posx", "xpos", "positionx", "xposition"),
    ("y", "posy", "ypos", "positiony", "yposition"),
)
SECOND_UNITS = ("s", "sec", "secs", "second", "seconds", "hh:mm:ss", "utc")
METRE_UNITS = ("m", "metre", "metres", "meter", "meters")
UNITS_BY_COLUMN = {"t": SECOND_UNITS, "x": METRE_UNITS, "y": METRE_UNITS}
# A name and its unit, as in "X (m)", "x [m]", "x/m", "x_m" or "x in m".
NAME_AND_UNIT_PATTERN = re.compile(r"(.+?)(?:\s*[(\[](.*)[)\]]|(?: in |[ _/])(\w+))")
MOT_COLUMNS = {"id": 1, "frame": 0, "left": 2, "top": 3, "width": 4, "height": 5, "confidence": 6}
MIN_MOT_CELL_COUNT = 6  # Some trackers omit the confidence and later columns.
MOT_CLASS_COLUMN = 7
MIN_BOX_HEIGHT_PX = 3.0  # A person's box is taller; smaller numbers are metres or speeds.
MOT_HEADER_PATTERN = re.compile(r"frame\w*,\w*id,\w*(left|x)\w*,\w*(top|y)\w*,\w*(width|w),\w*(height|h)(,.*)?")
NUMBER_PATTERN = re.compile(r"[-+]?\d+([.,]\d*)?(e[-+]?\d+)?")


@dataclass(frozen=True)
class TableLayout:
    """The format of a trajectory file, and the positions of its values."""

    in_metres: bool
    delimiter: str
    column_indices: dict[str, int]
    """The index in a row of each column to read, the id first."""
    header: list[str]
    """Empty if the file has none."""
    header_line_count: int
    """Lines before the first row of values."""
    petrack: PeTrackMetadata | None = None


def detect_layout(reader: TableReader, *, path: Path) -> TableLayout:
    """Return the layout of the file at `path` from the first lines of its `reader`.

    The formats are tried in order: a header with id, t, x and y; PeTrack's comments; MOTChallenge boxes.
    """
    if header := reader.find_header(_is_csv_header):
        return _build_csv_layout(header, path)
    if metadata := parse_petrack_metadata(reader.first_lines, path=path):
        delimiter = detect_petrack_delimiter(reader.first_lines[metadata.header_line_count :])
        return TableLayout(True, delimiter, PETRACK_COLUMNS, [], metadata.header_line_count, metadata)
    if layout := _detect_mot_layout(reader, path):
        return layout
    if not any(line.strip() for line in reader.first_lines):
        raise CrowdwatchError(f"{path}: is empty; export the trajectories again")
    raise CrowdwatchError(
        f"{path}: is not in a format that is read; convert it, or add a header if it lost one. "
        f"{SUPPORTED_FORMATS_MESSAGE}"
    )


def _is_csv_header(cells: list[str]) -> bool:
    """Return whether `cells` name id, t, x and y."""
    return len(cells) >= len(COLUMN_ALIASES) and all(_find_matching_columns(names, cells) for names in COLUMN_ALIASES)


def _build_csv_layout(header: Header, path: Path) -> TableLayout:
    line_number = header.line_index + 1
    column_indices = {
        names[0]: _select_column(names, header.cells, location=f"{path}, line {line_number}")
        for names in COLUMN_ALIASES
    }
    return TableLayout(True, header.delimiter, column_indices, header.cells, line_number)


def _detect_mot_layout(reader: TableReader, path: Path) -> TableLayout | None:
    """Return the layout of MOTChallenge boxes, if `reader` has them. Raise if another header comes first."""
    first_row = reader.find_header(lambda cells: _is_mot_header(cells) or _is_numeric_row(cells))
    if not first_row:
        _reject_incomplete_header(reader.first_lines, path)
        return None
    _reject_incomplete_header(reader.first_lines[: first_row.line_index], path)

    header = first_row.cells if _is_mot_header(first_row.cells) else []
    header_line_count = first_row.line_index + 1 if header else first_row.line_index
    data_rows = [cells for cells in reader.split_first_lines(first_row.delimiter)[header_line_count:] if any(cells)]
    if not (header or _has_box_sizes(data_rows)):
        return None
    column_count = max(len(first_row.cells), MIN_MOT_CELL_COUNT)
    column_indices = {name: column for name, column in MOT_COLUMNS.items() if column < column_count}
    if _has_class_column(data_rows):
        column_indices["class"] = MOT_CLASS_COLUMN
    return TableLayout(False, first_row.delimiter, column_indices, header, header_line_count)


def _is_mot_header(cells: list[str]) -> bool:
    return bool(MOT_HEADER_PATTERN.fullmatch(",".join(map(normalise_header, cells))))


def _is_numeric_row(cells: list[str]) -> bool:
    """Return whether `cells` start with enough numbers for a box. One may be text, as the id can be."""
    number_count = sum(1 for cell in cells[:MIN_MOT_CELL_COUNT] if NUMBER_PATTERN.fullmatch(cell.strip()))
    return number_count >= MIN_MOT_CELL_COUNT - 1


def _reject_incomplete_header(lines: list[str], path: Path) -> None:
    """Raise if one of `lines` resembles a header: below an unknown header, a row of six numbers need not be a box."""
    # A space is not a delimiter here, or a title of six words would resemble a header.
    reader = TableReader(lines, search_line_count=len(lines), delimiters=DELIMITERS)
    if header := reader.find_header(_score_incomplete_header):
        missing_names = " or ".join(_list_missing_columns(header.cells))
        raise CrowdwatchError(
            f"{path}, line {header.line_index + 1}: the header has no column {missing_names}; "
            "name the columns id,t,x,y (seconds, metres)"
        )


def _score_incomplete_header(cells: list[str]) -> int:
    """Return 0 unless `cells` name half of the columns or are as many as a box has. Each name raises the score."""
    name_count = len(COLUMN_ALIASES) - len(_list_missing_columns(cells))
    is_header = name_count >= len(COLUMN_ALIASES) / 2 or sum(map(bool, cells)) >= MIN_MOT_CELL_COUNT
    return 1 + name_count if is_header else 0


def _list_missing_columns(cells: list[str]) -> list[str]:
    return [names[0] for names in COLUMN_ALIASES if not _find_matching_columns(names, cells)]


def _parse_number(cells: list[str], column: int) -> float:
    """Return the value of `cells[column]`, or NaN if it is missing or not a number."""
    cell = cells[column].strip().casefold() if column < len(cells) else ""
    return float(cell.replace(",", ".")) if NUMBER_PATTERN.fullmatch(cell) else math.nan


def _has_box_sizes(rows: list[list[str]]) -> bool:
    """Return whether at least half of `rows` have a box size in pixels, unlike other tools' numeric rows."""
    sizes = [(_parse_number(row, MOT_COLUMNS["width"]), _parse_number(row, MOT_COLUMNS["height"])) for row in rows]
    return sum(width > 0 and height >= MIN_BOX_HEIGHT_PX for width, height in sizes) >= len(rows) / 2


def _has_class_column(rows: list[list[str]]) -> bool:
    """Return whether column 8 of `rows` is a class, and not the first of three world coordinates."""
    return all(
        _parse_number(row, MOT_CLASS_COLUMN).is_integer()
        and (math.isnan(_parse_number(row, MOT_CLASS_COLUMN + 2)) or _parse_number(row, MOT_CLASS_COLUMN + 1) == -1)
        for row in rows
    )


def _find_matching_columns(names: tuple[str, ...], cells: list[str]) -> dict[int, tuple[str, str]]:
    """Return, by column index, the name and unit (possibly empty) of each of `cells` that matches one of `names`."""
    matches = {}
    for column, cell in enumerate(cells):
        name = normalise_header(cell)
        if name in names:
            matches[column] = name, ""
            continue
        unit_match = NAME_AND_UNIT_PATTERN.fullmatch(cell.strip().casefold())
        if unit_match and normalise_header(unit_match[1]) in names:
            unit = unit_match[2] or unit_match[3] or ""
            matches[column] = normalise_header(unit_match[1]), unit.strip()
    return matches


def _select_column(names: tuple[str, ...], cells: list[str], *, location: str) -> int:
    """Return the index of the one of `cells` that matches `names` and has a valid unit. `names[0]` has precedence."""
    name = names[0]
    matches = _find_matching_columns(names, cells)
    valid_columns = [
        column for column, (_, unit) in matches.items() if not unit or unit in UNITS_BY_COLUMN.get(name, ())
    ]
    if not valid_columns:
        expected = {"id": "a plain id", "t": "in seconds"}.get(name, "in metres")
        raise CrowdwatchError(
            f"{location}: the column {cells[min(matches)]!r} is not {expected}; convert it and call it {name}"
        )
    canonical_columns = [column for column in valid_columns if matches[column][0] == name]
    columns = canonical_columns or valid_columns
    if len(columns) > 1:
        raise CrowdwatchError(
            f"{location}: both {cells[columns[0]]!r} and {cells[columns[1]]!r} could be {name}; rename one"
        )
    return columns[0]
