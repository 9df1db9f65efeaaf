"""The one writer of the reports' CSV files."""

from collections.abc import Iterable
from pathlib import Path

from coordinator.records.export import format_csv_line

type Row = Iterable[object]


def write_csv_rows(path: Path, rows: Iterable[Row], *, append: bool = False) -> None:
    """Write `rows` to `path` in UTF-8, with formulas escaped. The file is truncated first, unless `append` is set."""
    with path.open("a" if append else "w", encoding="utf-8", newline="") as file:
        file.writelines(map(format_csv_line, rows))
