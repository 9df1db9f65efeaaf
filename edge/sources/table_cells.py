"""Parses the rows of a trajectory file to numbers, in the notations that people and spreadsheets use."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count
from operator import itemgetter
from pathlib import Path

import numpy as np

from common.geometry.arrays import FloatArray, IntArray
from common.runtime.errors import CrowdwatchError
from common.tables import TableReader, normalise_id
from edge.sources.petrack import preprocess_petrack_line
from edge.sources.table_layout import TableLayout

MAX_ROW_COUNT = 5_000_000  # Keeps peak memory under 1 GB.
CHUNK_ROW_COUNT = 500  # Rows converted per vectorised call; a chunk of this size fits in the CPU cache.
MAX_QUOTED_LENGTH = 40  # Characters of an invalid cell that an error message quotes.
CLOCK_TIME_PATTERN = re.compile(r"(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)")
TIME_FORMAT_SECONDS = "seconds"
TIME_FORMAT_CLOCK = "a clock time"
TIME_FORMAT_LOCAL_DATE = "a date"
TIME_FORMAT_ZONED_DATE = "a date with a time zone"


@dataclass(frozen=True)
class ParsedColumns:
    """A file's rows in the file's order, with one entry per row in each array."""

    line_numbers: IntArray
    track_indices: IntArray
    """Indices into `source_ids`."""
    source_ids: list[str]
    values_by_column: dict[str, FloatArray]
    """The layout's other columns, by name."""
    time_format: str
    """How `t` was written. Clock times are seconds from midnight, and dates seconds from 1970."""


def parse_columns(reader: TableReader, layout: TableLayout, *, path: Path) -> ParsedColumns:
    """Parse the rows of `reader` after the header, by `layout`. `path` identifies the file in error messages."""
    parser = _CellParser(path)
    index_by_raw_id = defaultdict[str, int](count().__next__)  # Indexes the ids in order of first appearance.
    chunks: list[FloatArray] = []
    _, *names = layout.column_indices
    for line_numbers, selected_rows in _iter_row_chunks(reader, layout, path=path):
        if len(chunks) * CHUNK_ROW_COUNT >= MAX_ROW_COUNT:
            raise CrowdwatchError(f"{path}: has more than {MAX_ROW_COUNT:,} rows; split it by time")
        id_cells, *columns = zip(*selected_rows, strict=True)
        raw_id_indices = map(index_by_raw_id.__getitem__, map(str.strip, id_cells))
        values = [parser.parse_cells(name, cells, line_numbers) for name, cells in zip(names, columns, strict=True)]
        chunks.append(np.array([np.fromiter(line_numbers, float), np.fromiter(raw_id_indices, float), *values]))
    if not chunks:
        raise CrowdwatchError(f"{path}: has a header but no rows; export the trajectories again")

    all_line_numbers, all_raw_id_indices, *all_values = np.hstack(chunks)
    normalised_ids = np.array([normalise_id(raw_id) for raw_id in index_by_raw_id], object)
    source_ids, track_index_by_raw_index = np.unique(normalised_ids, return_inverse=True)
    return ParsedColumns(
        line_numbers=all_line_numbers.astype(np.int64),
        track_indices=track_index_by_raw_index[all_raw_id_indices.astype(np.int64)],
        source_ids=source_ids.tolist(),
        values_by_column=dict(zip(names, all_values, strict=True)),
        time_format=parser.time_format,
    )


def _iter_row_chunks(
    reader: TableReader, layout: TableLayout, *, path: Path
) -> Iterator[tuple[list[int], list[tuple[str, ...]]]]:
    """Yield chunks of line numbers and of the cells that `layout` selects. Skip empty rows and repeated headers."""
    preprocess_line = preprocess_petrack_line if layout.petrack else None
    rows = reader.iter_rows(
        layout.delimiter, start_line_index=layout.header_line_count, preprocess_line=preprocess_line
    )
    select_cells = itemgetter(*layout.column_indices.values())
    min_cell_count = max(layout.column_indices.values()) + 1
    header = layout.header
    header_width = len(header)
    header_line_count = layout.header_line_count
    line_number = header_line_count
    line_numbers: list[int] = []
    selected_rows: list[tuple[str, ...]] = []
    try:
        for row in rows:
            line_number = header_line_count + rows.line_num
            has_content = (row and row[0].strip()) or "".join(row).strip()  # The first test avoids most joins.
            if row == header or not has_content:
                continue
            if len(row) < min_cell_count:
                raise CrowdwatchError(
                    f"{path}, line {line_number}: has {len(row)} of {min_cell_count} cells; complete or remove it"
                )
            if len(row) > header_width > 0 and "".join(row[header_width:]).strip():
                raise CrowdwatchError(
                    f"{path}, line {line_number}: has more cells than the header; "
                    f"quote values that hold {layout.delimiter!r}"
                )
            line_numbers.append(line_number)
            selected_rows.append(select_cells(row))
            if len(line_numbers) == CHUNK_ROW_COUNT:
                yield line_numbers, selected_rows
                line_numbers = []
                selected_rows = []
    except csv.Error as error:
        raise CrowdwatchError(
            f"{path}, line {line_number + 1}: is not valid CSV ({error}); check its quotes"
        ) from error
    if line_numbers:
        yield line_numbers, selected_rows


class _CellParser:
    """Parses cells, and requires one decimal mark and one time format per file, because a mix is ambiguous."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._decimal_marks: set[str] = set()
        self.time_format = ""

    def parse_cells(self, name: str, cells: tuple[str, ...], line_numbers: list[int]) -> FloatArray:
        """Parse the `cells` of the column `name`: in one call if all are numbers, and otherwise one by one.

        `line_numbers` locates them in error messages.
        """
        joined_cells = "\0".join(cells)
        decimal_marks = self._decimal_marks | {mark for mark in ".," if mark in joined_cells}
        normalised_cells = joined_cells.replace(",", ".").split("\0") if "," in joined_cells else cells
        try:
            values = np.fromiter(map(float, normalised_cells), float)
            values = values.reshape(len(cells))
        except ValueError:
            values = None
        if values is None or len(decimal_marks) > 1 or (name == "t" and self.time_format != TIME_FORMAT_SECONDS):
            return np.array(
                [
                    self._parse_cell(name, cell.strip(), line_number)
                    for cell, line_number in zip(cells, line_numbers, strict=True)
                ]
            )
        self._decimal_marks = decimal_marks
        return values

    def _parse_cell(self, name: str, cell: str, line_number: int) -> float:
        try:
            return self._parse_time(cell) if name == "t" else self._parse_number(cell)
        except ValueError as error:
            quoted_cell = repr(cell[:MAX_QUOTED_LENGTH]) if cell else "empty"
            raise CrowdwatchError(f"{self._path}, line {line_number}: {name} is {quoted_cell}, {error}") from error

    def _parse_number(self, cell: str) -> float:
        self._decimal_marks |= {mark for mark in ".," if mark in cell}
        try:
            value = float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
        except ValueError:
            raise ValueError("not a plain number; write it like 1234.5, or remove the row") from None
        if len(self._decimal_marks) > 1:
            raise ValueError("but other numbers have the other decimal mark; use one mark and no thousands separator")
        return value

    def _parse_time(self, cell: str) -> float:
        if ":" not in cell:
            time_format = TIME_FORMAT_SECONDS
            time_s = self._parse_number(cell)
        elif clock_match := CLOCK_TIME_PATTERN.fullmatch(cell.replace(",", ".")):
            time_format = TIME_FORMAT_CLOCK
            time_s = 3600 * float(clock_match[1]) + 60 * int(clock_match[2]) + float(clock_match[3])
        else:
            try:
                timestamp = datetime.fromisoformat(cell)
            except ValueError:
                raise ValueError("not a time; write it like 12.5, 18:30:12.5 or 2025-06-01 18:30:12.5") from None
            time_format = TIME_FORMAT_ZONED_DATE if timestamp.tzinfo else TIME_FORMAT_LOCAL_DATE
            time_s = timestamp.replace(tzinfo=timestamp.tzinfo or UTC).timestamp()
        self.time_format = self.time_format or time_format
        if time_format != self.time_format:
            raise ValueError(f"but the rows above give it as {self.time_format}; write every time the same way")
        return time_s
