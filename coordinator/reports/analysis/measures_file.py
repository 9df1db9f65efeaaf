"""Streams measures to and from `measures.csv`, so that memory does not grow with the length of a recording."""

import csv
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
from msgspec.structs import astuple

from coordinator.records.export import FORMULA_PREFIXES
from coordinator.records.measure import Measure
from coordinator.reports.csv_writer import Row, write_csv_rows

MAX_BUFFERED_ROW_COUNT = 5000  # rows per write


class MeasuresFile:
    """The CSV file at `path`, which is created with its header. Iteration reads the flushed rows."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self._buffered_rows: list[Row] = []
        write_csv_rows(path, [Measure.__struct_fields__])

    def __iter__(self) -> Iterator[Measure]:
        with self.path.open(encoding="utf-8", newline="") as file:
            for row in csv.DictReader(file):
                values = {column: cell or None for column, cell in row.items()}
                names = {column: _strip_formula_escape(row[column]) for column in ("camera", "place")}
                yield msgspec.convert(values | names, Measure, strict=False)

    def add_measures(self, measures: Iterable[Measure]) -> None:
        """Buffer a row for each of `measures`, and flush when the buffer is full."""
        for measure in measures:
            cells = [int(value) if isinstance(value, bool) else value for value in astuple(measure)]
            self._buffered_rows.append(cells)
        if len(self._buffered_rows) >= MAX_BUFFERED_ROW_COUNT:
            self.flush()

    def flush(self) -> None:
        """Append the buffered rows to the file."""
        write_csv_rows(self.path, self._buffered_rows, append=True)
        self._buffered_rows = []


def _strip_formula_escape(cell: str) -> str:
    """Remove the apostrophe that prevents a spreadsheet from evaluating `cell` as a formula."""
    if cell.startswith("'") and cell[1:].lstrip(" ").startswith(FORMULA_PREFIXES):
        return cell[1:]
    return cell
