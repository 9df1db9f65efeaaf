"""The order of ES modules, and their concatenation for the single-file pages."""

import re

import pytest

from coordinator.reports import assets

ENTRY_PATHS = "console/console.js", "analysis_report/report.js", "evidence_export/exported.js"


@pytest.fixture
def web_directory(tmp_path, monkeypatch):
    """Three modules: `page/main.js` imports both shared ones, which import each other."""
    sources = {
        "page/main.js": 'import { a } from "../shared/a.js";\nimport {\n  b,\n} from "../shared/b.js";\na(b);\n',
        "shared/a.js": 'import { b } from "./b.js";\nexport const a = () => b;\n',
        "shared/b.js": 'import { a } from "./a.js";\nexport const b = () => a;\n',
    }
    for path, source in sources.items():
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text(source)
    monkeypatch.setattr(assets, "WEB_DIRECTORY", tmp_path)


def test_each_module_is_listed_once_after_its_imports(web_directory):
    assert assets.list_modules("page/main.js") == ["shared/b.js", "shared/a.js", "page/main.js"]


def test_bundle_has_every_module_and_no_imports(web_directory):
    assert assets.bundle_module("page/main.js") == "export const b = () => a;\n\nexport const a = () => b;\n\na(b);\n"


@pytest.mark.parametrize("entry_path", ENTRY_PATHS)
def test_scripts_use_only_imports_that_the_bundler_supports(entry_path):
    assert not re.findall(r"^import\b.*", assets.bundle_module(entry_path), re.MULTILINE)


def test_every_script_belongs_to_a_page():
    script_paths = {path.relative_to(assets.WEB_DIRECTORY).as_posix() for path in assets.WEB_DIRECTORY.rglob("*.js")}
    assert script_paths == {path for entry_path in ENTRY_PATHS for path in assets.list_modules(entry_path)}


def test_console_preloads_every_module_that_it_imports():
    html = (assets.WEB_DIRECTORY / "console" / "console.html").read_text()
    preloaded_paths = re.findall(r'<link rel="modulepreload" href="web/(.+?)">', html)
    *imported_paths, _ = assets.list_modules("console/console.js")
    assert sorted(preloaded_paths) == sorted(imported_paths)
