"""Changes the cameras in a site file, and keeps its comments, layout, mode and owner."""

import errno
import glob
import os
import re
import shutil
import tempfile
import tomllib
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import Array, InlineTable, Item, Key, Table

from common.config.site import Site, load_site
from common.runtime.errors import CrowdwatchError

MAX_BACKUP_COUNT = 20
BOM = "\ufeff"
HEADING_REGEX = r"""[ \t]*\[\[?[ \t]*["'A-Za-z].*"""
COMMENTS_AND_HEADING_PATTERN = re.compile(rf"^((?:[ \t]*(?:#.*)?\n)*+)({HEADING_REGEX})?", re.MULTILINE)

CameraChanges = dict[str, dict[str, Any]]
"""For each camera, the new values of some keys. None removes a key."""


class SiteFileWriteError(CrowdwatchError):
    pass


class SiteFile:
    """A snapshot of the site file at `path`. A file that does not exist counts as empty."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._resolved_path = Path(os.path.realpath(path))
        self._content = self._read_content()
        self.site = Site() if self._content is None else load_site(path)

    def find_changed_keys(self, changes: CameraChanges) -> dict[str, list[str]]:
        """Return the cameras that `changes` would add or alter, each with the keys that differ."""
        existing_cameras = tomllib.loads((self._content or b"").decode("utf-8-sig")).get("cameras", {})
        changed_keys = {
            name: [key for key, value in keys.items() if existing_cameras.get(name, {}).get(key) != value]
            for name, keys in changes.items()
        }
        return {name: keys for name, keys in changed_keys.items() if keys or name not in existing_cameras}

    def save_changes(self, changes: CameraChanges) -> Path | None:
        """Write `changes` atomically, if they give a valid site. Return the path of the backup, if any."""
        text = apply_camera_changes((self._content or b"").decode(), changes)
        try:
            return self._replace_atomically(text.encode())
        except OSError as error:
            raise SiteFileWriteError(f"{self.path} cannot be written: {error.strerror}.") from None

    def restore_backup(self, backup_path: Path) -> None:
        """Undo `save_changes` by moving `backup_path`, its result, over the site file."""
        backup_path.replace(self._resolved_path)

    def _read_content(self) -> bytes | None:
        try:
            return self._resolved_path.read_bytes()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise CrowdwatchError(f"{self.path}: {error.strerror}.") from None

    def _replace_atomically(self, content: bytes) -> Path | None:
        if self._content is not None and not os.access(self._resolved_path, os.W_OK):
            raise PermissionError(errno.EACCES, "it is read-only")
        with tempfile.TemporaryDirectory(prefix=".crowdwatch-", dir=self._resolved_path.parent) as temporary_directory:
            new_path = self._write_temporary_file(Path(temporary_directory, "new"), content)
            backup_path = None
            try:
                load_site(new_path)
            except CrowdwatchError as error:
                raise CrowdwatchError(str(error).replace(str(new_path), str(self.path))) from None
            if self._read_content() != self._content:
                raise CrowdwatchError(f"{self.path} was changed by somebody else just now. Try again.")
            if self._content is not None:
                copy_path = self._write_temporary_file(Path(temporary_directory, "old"), self._content)
                backup_path = copy_path.replace(self._rotate_backups())
            new_path.replace(self._resolved_path)
        return backup_path

    def _write_temporary_file(self, path: Path, content: bytes) -> Path:
        """Write `content` to `path` with the site file's owner and mode.

        A new site file is private, because it may hold passwords.
        """
        path.touch(0o600)
        with path.open("wb") as file:
            if self._content is not None:
                file_status = self._resolved_path.stat()
                try:
                    os.chown(path, file_status.st_uid, file_status.st_gid)
                except PermissionError:
                    raise PermissionError(errno.EPERM, "it belongs to another user or group") from None
                shutil.copystat(self._resolved_path, path)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        return path

    def _rotate_backups(self) -> Path:
        """Delete the oldest backups, and return the path for the next one."""
        prefix = f"{self._resolved_path.name}.old-"
        suffixes = (
            path.name.removeprefix(prefix) for path in self._resolved_path.parent.glob(f"{glob.escape(prefix)}*")
        )
        backup_numbers = sorted(int(suffix) for suffix in suffixes if suffix.isdecimal())
        for backup_number in backup_numbers[: 1 - MAX_BACKUP_COUNT]:
            self._resolved_path.with_name(f"{prefix}{backup_number}").unlink(missing_ok=True)
        return self._resolved_path.with_name(f"{prefix}{max(backup_numbers, default=0) + 1}")


def apply_camera_changes(text: str, changes: CameraChanges) -> str:
    """Return the site file's `text` with `changes` applied. Unchanged values keep their formatting."""
    bom = BOM if text.startswith(BOM) else ""
    newline = "\r\n" if "\r\n" in text else "\n"
    text = text.removeprefix(BOM).replace("\r\n", "\n")
    if text and not text.endswith("\n"):
        text += "\n"
    expected = tomllib.loads(text)
    for name, keys in changes.items():
        merged = expected.setdefault("cameras", {}).get(name, {}) | keys
        expected["cameras"][name] = {key: value for key, value in merged.items() if value is not None}
    try:
        text = _edit_camera_tables(text, {name: expected["cameras"][name] for name in changes})
        matches_expected = tomllib.loads(text) == expected
    except TOMLKitError, ValueError:
        matches_expected = False
    if not matches_expected:
        raise SiteFileWriteError(
            "The site file's layout cannot be edited safely. Give each camera a [cameras.NAME] heading."
        )
    return bom + text.replace("\n", newline)


def _edit_camera_tables(text: str, cameras: CameraChanges) -> str:
    existing_cameras = tomllib.loads(text).get("cameras", {})
    # To tomlkit, the comments above a heading are the end of the table before it. New keys would land below them,
    # and they would be deleted with that table. So they are extracted first, and restored afterwards.
    comments_by_heading: dict[str | None, list[str]] = {}

    def extract_comments(match: re.Match[str]) -> str:
        comments, heading = match.groups()
        is_trailing_comment = bool(match[0]) and match.end() == len(match.string)
        if not heading and not is_trailing_comment:
            return match[0]
        comments_by_heading.setdefault(heading, []).append(comments)
        return heading or ""

    def restore_comments(match: re.Match[str]) -> str:
        heading: str | None = match[2]
        if heading and comments_by_heading.get(heading):
            return comments_by_heading[heading].pop(0) + heading
        return match[0]

    document: Any = tomlkit.parse(COMMENTS_AND_HEADING_PATTERN.sub(extract_comments, text))
    for name in (name for name in cameras if name in existing_cameras):
        _update_table(document, ("cameras", name), existing_cameras[name], cameras[name])
    text = COMMENTS_AND_HEADING_PATTERN.sub(restore_comments, document.as_string()) + "".join(
        comments_by_heading.get(None, ())
    )
    for name in (name for name in cameras if name not in existing_cameras):
        if text and not text.endswith("\n\n"):
            text += "\n"
        text += f"[cameras.{tomlkit.key(name).as_string()}]\n{format_camera_toml(cameras[name])}"
    return text


def _update_table(document: Any, path: tuple[str, ...], old_values: dict[str, Any], new_values: dict[str, Any]) -> None:
    def get_table() -> Any:
        """Return the table at `path`. One that is written in several parts must be looked up after each change."""
        table = document
        for key in path:
            table = table[key]
        return table

    for key, value in new_values.items():
        if value == old_values.get(key):
            continue
        if isinstance(value, dict) and value and key in old_values:
            _update_table(document, (*path, key), old_values[key], value)
        elif _is_list_of_shapes(value) and key in old_values and isinstance(get_table()[key], Array):
            _update_list(get_table()[key], old_values[key], value)
        elif isinstance(value, dict) and key in old_values:
            del get_table()[key]
            get_table()[key] = _to_item(value)
        elif len(path) == 2 and key not in old_values and isinstance(get_table(), Table):
            for full_key, item in _to_entries(key, value):
                get_table().append(full_key, item)
        elif len(path) == 3 and key not in old_values:
            _add_shape(document[path[0]][path[1]], path[2], key, value)
        else:
            get_table()[key] = _to_item(value)
    for key in old_values.keys() - new_values.keys():
        del get_table()[key]


def _add_shape(camera: Any, key: str, name: str, shape: dict[str, Any]) -> None:
    """Append the zone or line `shape` as `name` to `camera[key]`, in the TOML style of the existing ones.

    The order matters: where zones overlap, the first applies.
    """
    shapes = camera[key]
    if isinstance(camera, Table) and any(
        element and element.key == key and element.is_dotted() for element, _ in camera.value.body
    ):
        camera.append(tomlkit.key([key, name]), _to_item(shape))
    elif any(isinstance(element, Table) for element in shapes.values()):
        table = tomlkit.table()
        table.update({part: _to_item(value) for part, value in shape.items()})
        shapes[name] = table
    else:
        shapes[name] = _to_item(shape)


def _update_list(array: Array, old_values: list[Any], new_values: list[Any]) -> None:
    """Change `array` from `old_values` to `new_values`. Retained shapes are untouched, as they may have comments."""
    retained_count = 0
    for shape in old_values:
        if new_values[retained_count : retained_count + 1] == [shape]:
            retained_count += 1
        else:
            del array[retained_count]
    array.extend(map(_to_item, new_values[retained_count:]))


def format_camera_toml(keys: dict[str, Any]) -> str:
    """Return `keys` as the TOML body of a camera's table."""
    return "".join(
        f"{full_key.as_string()} = {item.as_string()}\n"
        for key, value in keys.items()
        for full_key, item in _to_entries(key, value)
    )


def _to_entries(key: str, value: Any) -> list[tuple[Key, Item]]:
    """Return the TOML entries for `key` and `value`: one line for each zone, line, mask and measured point."""
    if isinstance(value, dict) and value:
        return [(tomlkit.key([key, name]), _to_item(element)) for name, element in value.items()]
    item = _to_item(value)
    return [(tomlkit.key(key), item.multiline(_is_list_of_shapes(value)) if isinstance(item, Array) else item)]


def _is_list_of_shapes(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(element, list | dict) for element in value)


def _to_item(value: Any) -> Item:
    """Return `value` as an inline TOML item, with 640.0 written as 640."""
    if isinstance(value, dict):
        table: InlineTable = tomlkit.inline_table()
        table.update({key: _to_item(element) for key, element in value.items()})
        return table
    if isinstance(value, list):
        array = tomlkit.array()
        array.extend(map(_to_item, value))
        return array
    item: Item = tomlkit.item(int(value) if isinstance(value, float) and value.is_integer() else value)
    return item
