"""Converts a spreadsheet of cameras to site file changes. No error quotes a cell, which may hold a password."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from openpyxl.utils import get_column_letter
from pydantic import ValidationError

from common.config.camera import CameraSettings
from common.config.secrets import URL_PATTERN, VARIABLE_PATTERN
from common.config.site import Site
from common.config.site_editor import CameraChanges
from common.runtime.errors import CrowdwatchError, find_closest_match
from common.tables import normalise_header, normalise_id
from crowdwatch.commands.spreadsheet import DATE_CELL_MARKER, UNEVALUATED_FORMULA_MARKER, read_spreadsheet_rows

# The accepted headers of each column. If a sheet has several, the one listed first is used.
HEADER_ALIASES = {
    "name": "name, camera name, camera, cam, camera id, cam id, camera no, camera number, id",
    "source": "source, sub stream, sub stream url, url, rtsp url, stream url, camera url, source url, rtsp, stream, "
    "rtsp address, stream address, uri, address",
    "user": "user, user name, login",
    "password": "password, pass, pwd",
    "label": "label, display name, location, description",
    "group": "group, stand, level, area, section",
    "node": "node, edge node, server, machine",
    "neighbours": "neighbours, neighbors, neighbour, neighbor, adjacent, adjacent cameras, next to",
    "place": "place, position, plan position",
    "x": "x, place x, plan x, map x, position x",
    "y": "y, place y, plan y, map y, position y",
    "recorder_id": "recorder id, nvr id, vms id, recorder channel, nvr channel",
    "enabled": "enabled, enable, active, in use",
    "rotation": "rotation, rotate",
    "pixel_aspect": "pixel aspect",
    "certificate": "certificate",
    "background": "background",
    "loop": "loop",
}
NORMALISED_HEADER_ALIASES = {
    key: [normalise_header(alias) for alias in aliases.split(",")] for key, aliases in HEADER_ALIASES.items()
}
MAX_HEADER_LENGTH = 100  # characters that are compared
MIN_COLUMN_COUNT = 2  # the name and one setting
UNIT_SUFFIX_PATTERN = re.compile(r"\s*[(\[].*[)\]]\s*$")
EMPTY_VALUES = ("", "-", "\N{EN DASH}", "\N{EM DASH}", "n/a")
TRUE_VALUES = ("yes", "y", "true", "1", "on", "enabled")
FALSE_VALUES = ("no", "n", "false", "0", "off", "disabled")
NEIGHBOUR_SEPARATOR_PATTERNS = (r"[;|\r\n]", ",", r"\s")  # in order of precedence
FORMULA_ERROR_PATTERN = re.compile(r"#(N/A|NAME\?|(REF|VALUE|NUM|NULL|SPILL|DIV/0)!)")
NUMBER_PATTERN = re.compile(r"([-+]?\d*[.,]?\d+(?:e[-+]?\d+)?)\s*(?:%|°|deg|degrees)?")
NUMBER_SEPARATOR_PATTERN = re.compile(r"\s*[;/|]\s*|\s*,\s+|(?<=%),|\s+(?!%)")
SCHEMELESS_URL_PATTERN = re.compile(r"\d+(\.\d+){3}(?![\w.])|[^/]*:.*@")


@dataclass(frozen=True)
class CameraList:
    """A parsed spreadsheet. `cameras` maps each camera's name to its site file keys."""

    cameras: CameraChanges
    used_headers: dict[str, str]
    """The header of each column that was read, by its key."""
    unused_headers: list[str]

    @property
    def has_plaintext_passwords(self) -> bool:
        """Whether a source has a password that is not read from the environment."""
        for keys in self.cameras.values():
            url = URL_PATTERN.match(keys.get("source", ""))
            if url and url["password"] and not VARIABLE_PATTERN.fullmatch(url["password"]):
                return True
        return False


@dataclass(frozen=True)
class CameraListRow:
    """One spreadsheet row. `location` is its file and row number, for error messages."""

    location: str
    column_labels: dict[str, str]
    """The letter and header of each column, by key, for error messages."""
    cells: dict[str, str]
    """The non-empty cells, by key."""

    def create_error(self, key: str, problem: str) -> CrowdwatchError:
        """Return an error that reports `problem` in the column `key`."""
        return CrowdwatchError(f"{self.location}, column {self.column_labels.get(key, key)}: {problem}.")

    def parse_cell(self, key: str, convert: Callable[[str], Any]) -> Any:
        """Apply `convert` to the cell in the column `key`. A ValueError is reported with the cell's location."""
        try:
            return convert(self.cells[key])
        except ValidationError as error:
            message = error.errors()[0]["msg"].removeprefix("Value error, ")
            raise self.create_error(key, message.replace("Input should", "must")) from None
        except ValueError as error:
            raise self.create_error(key, str(error)) from None


def read_camera_list(path: Path, site: Site, *, worksheet_name: str | None = None) -> CameraList:
    """Read each camera's keys from the spreadsheet at `path`, and validate them against the existing `site`.

    `worksheet_name` is needed only if several worksheets list cameras.
    """
    table, header_index = read_spreadsheet_rows(path, _score_header, worksheet_name=worksheet_name)
    header = [] if header_index is None else table[header_index]
    column_indices = _find_column_indices(header)
    if header_index is None or len(column_indices) < MIN_COLUMN_COUNT:
        raise CrowdwatchError(f"{path}: has no header row with the column 'name' and another, such as 'source'.")
    used_headers = {key: _normalise_text(header[index]) for key, index in column_indices.items()}
    column_labels = {
        key: f"{get_column_letter(index + 1)} ({used_headers[key]})" for key, index in column_indices.items()
    }
    normalised_headers = [normalise_header(cell) for cell in header]
    for key, index in column_indices.items():
        if normalised_headers.count(normalised_headers[index]) > 1:
            header_row = CameraListRow(f"{path}, row {header_index + 1}", column_labels, {})
            raise header_row.create_error(key, "is there twice; rename one")

    rows = [
        _parse_row(f"{path}, row {row_number}", cells, column_indices, column_labels, len(header))
        for row_number, cells in enumerate(table[header_index + 1 :], start=header_index + 2)
        if cells != header
    ]
    row_by_name = _index_rows_by_name([row for row in rows if row.cells], site)
    if not row_by_name:
        raise CrowdwatchError(f"{path}: has a header but no cameras.")
    name_index = _CameraNameIndex([*site.cameras, *row_by_name])
    cameras = {
        name: _parse_camera_keys(row, site.get_camera_settings(name), name_index) for name, row in row_by_name.items()
    }
    unused_headers = [
        _normalise_text(cell) for index, cell in enumerate(header) if cell and index not in column_indices.values()
    ]
    return CameraList(cameras=cameras, used_headers=used_headers, unused_headers=unused_headers)


def _score_header(cells: list[str]) -> int:
    """Return the number of recognised headers in `cells`, or 0 if there is no name column."""
    column_indices = _find_column_indices(cells)
    return len(column_indices) if "name" in column_indices else 0


def _find_column_indices(header: list[str]) -> dict[str, int]:
    cells = [normalise_header(UNIT_SUFFIX_PATTERN.sub("", cell[:MAX_HEADER_LENGTH])) for cell in header]
    column_indices = {}
    for key, aliases in NORMALISED_HEADER_ALIASES.items():
        for alias in aliases:
            if alias in cells:
                column_indices[key] = cells.index(alias)
                break
    return column_indices


def _normalise_text(text: str) -> str:
    """Collapse the whitespace in `text`, and convert it to Unicode NFC."""
    return unicodedata.normalize("NFC", " ".join(text.split()))


def _parse_row(
    location: str, cells: list[str], column_indices: dict[str, int], column_labels: dict[str, str], column_count: int
) -> CameraListRow:
    if any(cells[column_count:]):
        raise CrowdwatchError(f"{location}: has more cells than the header; put quotes around a cell with a separator.")
    non_empty_cells = {
        key: cells[index]
        for key, index in column_indices.items()
        if index < len(cells) and cells[index].casefold() not in EMPTY_VALUES
    }
    row = CameraListRow(location, column_labels, non_empty_cells)
    for key, cell in non_empty_cells.items():
        if cell == DATE_CELL_MARKER:
            raise row.create_error(key, "has been turned into a date; format the column as text, and type it again")
        if cell == UNEVALUATED_FORMULA_MARKER or FORMULA_ERROR_PATTERN.fullmatch(cell):
            raise row.create_error(key, "has a formula without a result; correct it in the spreadsheet, and save again")
        if "://" in cell and key not in ("source", "password"):
            raise row.create_error(key, "holds an address, which belongs under source; check that no cell is missing")
    return row


class _CameraNameIndex:
    """Resolves a camera's name case-insensitively, treating 12 and 12.0 as equal."""

    def __init__(self, names: list[str]) -> None:
        self.names = set(names)
        self._name_by_folded_name = {normalise_id(_normalise_text(name)).casefold(): name for name in names}

    def resolve_name(self, name: str) -> str | None:
        if name in self.names:
            return name
        return self._name_by_folded_name.get(normalise_id(name).casefold())


def _index_rows_by_name(rows: list[CameraListRow], site: Site) -> dict[str, CameraListRow]:
    """Return `rows` by camera name, spelled as in `site` if it exists there. A duplicate name is an error."""
    row_by_name: dict[str, CameraListRow] = {}
    row_by_unique_key: dict[str, CameraListRow] = {}
    name_index = _CameraNameIndex(list(site.cameras))
    for row in rows:
        if "name" not in row.cells:
            raise row.create_error("name", "is empty; name the camera, or remove the row")
        name = row.parse_cell("name", lambda cell: _validate_setting("label", _normalise_text(cell)))
        name = name_index.resolve_name(name) or name
        unique_key = name if name in name_index.names else name.casefold()
        if earlier_row := row_by_unique_key.get(unique_key):
            row_label = earlier_row.location.rpartition(", ")[2]
            raise row.create_error("name", f"is the same as in {row_label}; list each camera once")
        row_by_unique_key[unique_key] = row
        row_by_name[name] = row
    return row_by_name


def _parse_camera_keys(
    row: CameraListRow, current_settings: CameraSettings, name_index: _CameraNameIndex
) -> dict[str, Any]:
    parser_by_key: dict[str, Callable[[str], Any]] = {
        "source": _parse_source,
        "neighbours": lambda cell: _parse_neighbours(cell, name_index),
        "place": _parse_position,
        "recorder_id": normalise_id,
        "enabled": _parse_boolean,
        "loop": _parse_boolean,
        "rotation": lambda cell: _parse_number(cell) % 360,
        "pixel_aspect": _parse_number,
        "background": str.casefold,
        "certificate": lambda cell: "any" if cell.casefold() == "any" else cell,
    }

    def parse_setting(key: str) -> Any:
        parse_value = parser_by_key.get(key, _normalise_text)
        return row.parse_cell(key, lambda cell: _validate_setting(key, parse_value(cell)))

    keys = {key: parse_setting(key) for key in row.cells if key in CameraSettings.model_fields}
    if "x" in row.cells or "y" in row.cells:
        keys["place"] = _parse_coordinate_columns(row)
    if "user" in row.cells or "password" in row.cells:
        keys["source"] = _build_source_with_credentials(row)
    is_enabled = keys.get("enabled", current_settings.enabled)
    source = keys.get("source") or current_settings.source
    if is_enabled and not source:
        raise row.create_error("source", "is missing; give the camera's address, set enabled to no, or remove the row")
    return keys


def _validate_setting(key: str, value: Any) -> Any:
    """Return `value`, or raise ValidationError if it is invalid for the camera setting `key`."""
    CameraSettings.model_validate({key: value})
    return value


def _parse_source(cell: str) -> str:
    if not cell.isprintable():
        raise ValueError("has a line break or an invisible character; type it again")
    if "://" not in cell and SCHEMELESS_URL_PATTERN.match(cell):
        raise ValueError("must be a whole address, such as rtsp://192.0.2.7/sub")
    return cell


def _build_source_with_credentials(row: CameraListRow) -> str:
    url = URL_PATTERN.match(row.cells.get("source", ""))
    if not url or url["user"] is not None:
        raise row.create_error("source", "must be an address without a login, as the row has a user or a password")
    if "user" not in row.cells:
        raise row.create_error("user", "is missing, but there is a password")
    credentials = [row.cells[key] for key in ("user", "password") if key in row.cells]
    user_info = ":".join(part if VARIABLE_PATTERN.fullmatch(part) else quote(part, safe="") for part in credentials)
    return f"{url['scheme']}{user_info}@{url['path']}{url['query']}"


def _parse_neighbours(cell: str, name_index: _CameraNameIndex) -> list[str]:
    """Split `cell` into camera names. A name may contain a comma or a space, so only unresolved text is split."""

    def resolve_names(text: str, separators: tuple[str, ...]) -> list[str | None]:
        whole_name = name_index.resolve_name(_normalise_text(text))
        if whole_name or not separators:
            return [whole_name]
        parts = [part for part in re.split(separators[0], text) if part.strip()]
        names = [name for part in parts for name in resolve_names(part, separators[1:])]
        if None in names and len(separators) == 1:
            hint = find_closest_match(_normalise_text(text), name_index.names)
            raise ValueError(f"names a camera that is in neither the list nor the site file; did you mean {hint!r}?")
        return names

    unique_names = dict.fromkeys(resolve_names(cell, NEIGHBOUR_SEPARATOR_PATTERNS))
    return [name for name in unique_names if name]


def _parse_boolean(cell: str) -> bool:
    if cell.casefold() in TRUE_VALUES:
        return True
    if cell.casefold() in FALSE_VALUES:
        return False
    raise ValueError("must be yes or no")


def _parse_number(cell: str) -> float:
    match = NUMBER_PATTERN.fullmatch(cell.casefold().replace("\N{MINUS SIGN}", "-"))
    if not match:
        raise ValueError("must be a plain number")
    return float(match[1].replace(",", "."))


def _parse_percentage(cell: str) -> float:
    percentage = _parse_number(cell)
    if not 0 <= percentage <= 100:
        raise ValueError("must be from 0 to 100, in percent of the plan")
    return percentage


def _parse_position(cell: str) -> list[float]:
    """Return the x and y in `cell`, in percent of the site plan."""
    cell = cell.strip("()[] ")
    parts = NUMBER_SEPARATOR_PATTERN.split(cell) if NUMBER_SEPARATOR_PATTERN.search(cell) else cell.split(",")
    if len(parts) != 2 or not all(map(NUMBER_PATTERN.fullmatch, parts)):
        raise ValueError("must be two numbers, such as 12.5; 40. If the column names places, call it label")
    return [_parse_percentage(part) for part in parts]


def _parse_coordinate_columns(row: CameraListRow) -> list[float]:
    """Return the position in the columns x and y of `row`, in percent of the site plan."""
    if "place" in row.cells:
        raise row.create_error("place", "is given by x and y too; keep one of the two")
    for axis in ("x", "y"):
        if axis not in row.cells:
            raise row.create_error(axis, "is empty; a place needs both x and y")
    return [row.parse_cell(axis, _parse_percentage) for axis in ("x", "y")]
