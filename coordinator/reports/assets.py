"""Reads the stylesheets and scripts in `console/web/`, for the pages that hold them inline."""

import posixpath
import re
from collections.abc import Iterable
from pathlib import Path

WEB_DIRECTORY = Path(__file__).parents[1] / "console" / "web"
# The only form of import that the scripts use: names without `as`, from a relative path.
IMPORT_PATTERN = re.compile(r'^import \{[\w\s,]+\} from "(?P<specifier>\.[^"]+)";\n', re.MULTILINE)


def concatenate_stylesheets(paths: Iterable[str]) -> str:
    """Return the stylesheets at `paths`, relative to WEB_DIRECTORY, as one."""
    return "\n".join(map(_read_asset, paths))


def bundle_module(entry_path: str) -> str:
    """Return the module at `entry_path`, relative to WEB_DIRECTORY, with all that it imports, as one module.

    The modules then share one scope, so their top-level names must differ. A browser refuses the bundle otherwise.
    """
    sources = map(_read_asset, list_modules(entry_path))
    return "\n".join(IMPORT_PATTERN.sub("", source) for source in sources)


def list_modules(entry_path: str) -> list[str]:
    """Return the paths of all modules that `entry_path` needs, in a browser's order of evaluation: itself last."""
    visited_paths = set()
    ordered_paths = []

    def visit_module(path: str) -> None:
        if path in visited_paths:
            return
        visited_paths.add(path)
        for specifier in IMPORT_PATTERN.findall(_read_asset(path)):
            imported_path = posixpath.join(posixpath.dirname(path), specifier)
            visit_module(posixpath.normpath(imported_path))
        ordered_paths.append(path)

    visit_module(entry_path)
    return ordered_paths


def _read_asset(path: str) -> str:
    return (WEB_DIRECTORY / path).read_text(encoding="utf-8")
