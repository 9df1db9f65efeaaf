"""Reads a small spreadsheet, CSV or .xlsx, as rows of text. No error quotes a cell, which may hold a password."""

import csv
import io
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.worksheet.worksheet import Worksheet

from common.runtime.errors import CrowdwatchError, find_closest_match
from common.tables import DecodingError, RowScoreFunction, TableReader, find_best_row_index, open_text

MAX_FILE_BYTES = 5_000_000
MAX_UNCOMPRESSED_BYTES = 50_000_000
MAX_ROW_COUNT = 10_000
MAX_COLUMN_COUNT = 100
HEADER_SEARCH_ROW_COUNT = 50  # the header must be among the first rows
ZIP_SIGNATURE = b"PK\x03\x04"
XLS_SIGNATURE = b"\xd0\xcf\x11\xe0"
SAVE_AS_HINT = "save it as .xlsx without a password, or as CSV UTF-8"
FIXED_DIGITS_FORMAT_PATTERN = re.compile(r"(0+)(?:\.(0+))?")
# Placeholders for cells without usable text, like a spreadsheet's own #REF!.
DATE_CELL_MARKER = "#DATE!"
UNEVALUATED_FORMULA_MARKER = "#FORMULA!"

type CellRows = list[list[str]]


def read_spreadsheet_rows(
    path: Path, score_header: RowScoreFunction, *, worksheet_name: str | None
) -> tuple[CellRows, int | None]:
    """Return the rows of the file at `path`, and the index of the header: the best by `score_header`, or None.

    `worksheet_name` selects a worksheet. With None, exactly one may have a header.
    """
    with path.open("rb") as file:
        content = file.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise CrowdwatchError(f"{path}: is larger than {MAX_FILE_BYTES // 10**6} MB; keep only the list of cameras.")
    if content.startswith((ZIP_SIGNATURE, XLS_SIGNATURE)):
        rows = _select_worksheet(_read_workbook(content, path), score_header, path, worksheet_name)
    elif worksheet_name is not None:
        raise CrowdwatchError(f"{path}: is not a workbook, so it has no tabs; leave out --tab.")
    else:
        rows = _read_delimited_text(content, score_header, path)
    if any(any(row) for row in rows[MAX_ROW_COUNT:]):
        raise CrowdwatchError(f"{path}: has more than {MAX_ROW_COUNT:,} rows; keep only the list of cameras.")
    return rows, _find_header_index(rows, score_header)


def _find_header_index(rows: CellRows, score_header: RowScoreFunction) -> int | None:
    return find_best_row_index(rows[:HEADER_SEARCH_ROW_COUNT], score_header)


def _read_delimited_text(content: bytes, score_header: RowScoreFunction, path: Path) -> CellRows:
    """Return all rows of `content`, split by the delimiter that gives the best header by `score_header`."""
    rows: CellRows = []
    try:
        with open_text(io.BytesIO(content)) as text:
            reader = TableReader(text, search_line_count=HEADER_SEARCH_ROW_COUNT)
            for row in reader.iter_rows(reader.detect_delimiter(score_header)):
                rows.append([cell.strip() for cell in row])
    except DecodingError as error:
        raise CrowdwatchError(
            f"{path}, line {error.line_number}: is not UTF-8 text; save it as CSV UTF-8 or .xlsx."
        ) from None
    except csv.Error:
        raise CrowdwatchError(f"{path}, row {len(rows) + 1}: is not valid CSV; check its quotes.") from None
    return rows


def _read_workbook(content: bytes, path: Path) -> dict[str, CellRows]:
    """Return the rows of each visible worksheet, by its name."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive, warnings.catch_warnings(action="ignore"):
            if sum(part.file_size for part in archive.infolist()) > MAX_UNCOMPRESSED_BYTES:
                raise CrowdwatchError(f"{path}: is too large a workbook; keep only the list of cameras.")
            value_workbook = openpyxl.load_workbook(io.BytesIO(content), data_only=True)
            formula_workbook = openpyxl.load_workbook(io.BytesIO(content), data_only=False)
    except CrowdwatchError:
        raise
    except Exception:  # openpyxl propagates any exception of its ZIP and XML readers.
        raise CrowdwatchError(f"{path}: is not a readable .xlsx workbook; {SAVE_AS_HINT}.") from None
    return {
        sheet.title: _read_worksheet(sheet, formula_workbook[sheet.title])
        for sheet in value_workbook.worksheets
        if sheet.sheet_state == "visible"
    }


def _read_worksheet(value_sheet: Worksheet, formula_sheet: Worksheet) -> CellRows:
    """Return the text of `value_sheet`. `formula_sheet` is the same worksheet, loaded with its formulas."""
    row_count = min(value_sheet.max_row, MAX_ROW_COUNT + 1)
    column_count = min(value_sheet.max_column, MAX_COLUMN_COUNT)
    rows = []
    for row_number, cells in enumerate(value_sheet.iter_rows(1, row_count, 1, column_count), start=1):
        row = []
        for column_number, cell in enumerate(cells, start=1):
            is_formula = formula_sheet.cell(row_number, column_number).data_type == "f"
            row.append(_format_cell(cell, is_formula))
        rows.append(row)
    # Fill merged cells downwards: a stand's name often spans the rows of all its cameras.
    for merged_range in value_sheet.merged_cells.ranges:
        if merged_range.min_col <= column_count:
            column_index = merged_range.min_col - 1
            for row in rows[merged_range.min_row : merged_range.max_row]:
                row[column_index] = rows[merged_range.min_row - 1][column_index]
    return rows


def _format_cell(cell: Any, is_formula: bool) -> str:
    """Return the displayed text of `cell`: 45% is stored as 0.45, and 007 as 7."""
    value = cell.value
    if value is None:
        return UNEVALUATED_FORMULA_MARKER if is_formula and cell.data_type == "n" else ""
    if isinstance(value, str | bool):
        return str(value).strip()
    if cell.is_date:
        return DATE_CELL_MARKER
    if "%" in re.sub(r'".*?"|\\.', "", cell.number_format):
        return f"{100 * value:.12g}%"
    if format_match := FIXED_DIGITS_FORMAT_PATTERN.fullmatch(cell.number_format):
        width = len(format_match[0])
        precision = len(format_match[2] or "")
        return f"{value:0{width}.{precision}f}"
    return f"{value:.15g}"


def _select_worksheet(
    worksheets: dict[str, CellRows], score_header: RowScoreFunction, path: Path, worksheet_name: str | None
) -> CellRows:
    if worksheet_name is not None and worksheets:
        if worksheet_name not in worksheets:
            hint = find_closest_match(worksheet_name, worksheets)
            raise CrowdwatchError(f"{path}: has no tab {worksheet_name!r}. Did you mean {hint!r}?")
        return worksheets[worksheet_name]
    candidate_names = [name for name, rows in worksheets.items() if _find_header_index(rows, score_header) is not None]
    if len(candidate_names) > 1:
        quoted_names = ", ".join(map(repr, candidate_names))
        raise CrowdwatchError(f"{path}: the tabs {quoted_names} list cameras; choose one with --tab.")
    return worksheets[candidate_names[0]] if candidate_names else []
