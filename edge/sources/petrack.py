"""PeTrack text, the format of public crowd experiments, whose comments declare the frame rate and the unit."""

import re
from dataclasses import dataclass
from pathlib import Path

from common.runtime.errors import CrowdwatchError
from common.tables import TableReader

PETRACK_COLUMNS = {"id": 0, "frame": 1, "x": 2, "y": 3}
PETRACK_DELIMITERS = ",;| "  # `preprocess_petrack_line` converts tabs to spaces.
METRES_PER_UNIT = {"m": 1.0, "metres": 1.0, "meters": 1.0, "cm": 0.01, "mm": 0.001}
COMMENT_PATTERN = re.compile(r'[\s"]*#')  # A spreadsheet may have quoted the comment.
PETRACK_HEADER_PATTERN = re.compile(
    r'[\s"]*#\W*(?:pers)?id\W+fr(?:ame)?\W+x(?:\s*[/(\[]\s*(\w+))?\W+y\b', re.IGNORECASE
)
UNIT_PATTERN = re.compile(r"coordinates\W+in (\w+)", re.IGNORECASE)  # JuPedSim writes the unit on a separate line.
FRAME_RATE_PATTERN = re.compile(r"frame ?rate\W+(\d+(?:[.,]\d+)?)", re.IGNORECASE)
NUMERIC_CELL_PATTERN = re.compile(r"[-+\N{MINUS SIGN}\d.,eE]+")


@dataclass(frozen=True)
class PeTrackMetadata:
    """The declared frame rate, if any, and the length in metres of one coordinate unit."""

    fps: float | None
    metres_per_unit: float
    header_line_count: int
    """Lines up to and including the comment that names the columns."""


def parse_petrack_metadata(lines: list[str], *, path: Path) -> PeTrackMetadata | None:
    """Parse the first `lines` of the file at `path`. Return None if no comment names PeTrack's columns."""
    header_match = next(filter(None, map(PETRACK_HEADER_PATTERN.match, lines)), None)
    if not header_match:
        return None
    comment_text = "".join(filter(COMMENT_PATTERN.match, lines))
    unit = header_match[1]
    if not unit:
        unit_match = UNIT_PATTERN.search(comment_text)
        unit = unit_match[1] if unit_match else ""
    unit = unit.casefold()
    if unit not in METRES_PER_UNIT:
        raise CrowdwatchError(
            f"{path}: is PeTrack text that does not state its unit as m, cm or mm; "
            "name the columns like '# id frame x/cm y/cm z/cm'"
        )
    fps_match = FRAME_RATE_PATTERN.search(comment_text)
    fps = float(fps_match[1].replace(",", ".")) if fps_match else None
    header_line_count = lines.index(header_match.string) + 1
    return PeTrackMetadata(fps, METRES_PER_UNIT[unit], header_line_count)


def preprocess_petrack_line(line: str) -> str:
    """Return "" if `line` is a comment. Otherwise convert its tabs to spaces, which this format mixes."""
    return "" if COMMENT_PATTERN.match(line) else line.replace("\t", " ").strip()


def detect_petrack_delimiter(lines: list[str]) -> str:
    """Return the delimiter of `lines`, the first after the header. The header is a comment, and may use another."""
    data_lines = map(preprocess_petrack_line, lines)
    reader = TableReader(data_lines, search_line_count=len(lines), delimiters=PETRACK_DELIMITERS)
    return reader.detect_delimiter(_count_numeric_cells)


def _count_numeric_cells(cells: list[str]) -> int:
    return sum(1 for cell in cells[: len(PETRACK_COLUMNS)] if NUMERIC_CELL_PATTERN.fullmatch(cell.strip()))
