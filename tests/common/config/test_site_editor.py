"""Editing a site file preserves everything that the changes do not name."""

import os
import random
import re
import tomllib

import pytest

from common.config.site_editor import MAX_BACKUP_COUNT, SiteFile, apply_camera_changes
from common.runtime.errors import CrowdwatchError

POLYGON = [[0, 0], [9, 0], [9, 9]]
LAYOUTS = [
    "[cameras.N]\nsource = 'a.mp4' # keep\n",
    "[cameras.N]\n",
    "[cameras.N]\n# keep\nsource = 'a'\nmasks = [\n  S, # first\n  # second\n  [[1, 1], [5, 1], [5, 5]],\n]\n",
    "[cameras.N]\nzones.a = { polygon = S }\nlabel = 'x' # keep\nzones.b = { polygon = S, capacity = 3 }\n",
    "[cameras.N]\nzones.a.polygon = S\nzones.a.floors.standing_s = 5\nsource = 'a'\n",
    "[cameras.N]\nzones = { a = { polygon = S }, b = { polygon = S } }\nmasks = [S]\n",
    "[cameras.N]\nsource = 'a'\n\n[cameras.N.zones.a]\npolygon = S\nfloors.standing_s = 5\n",
    "[cameras.N]\n[cameras.N.zones]\na = { polygon = S }\n[cameras.N.floors]\nstanding_s = 9 # keep\n",
    "[cameras.N]\nsource = 'a'\n[webhooks.N]\nurl = 'u'\n"
    "[cameras.N.zones.a]\npolygon = S\n[cameras.N.zones.b]\npolygon = S\n",
    "[cameras.N.zones.a]\npolygon = S\n",
    "  [cameras.N]\n  source = 'a'\n  [[cameras.N.floor_points]]\n  pixel = [1, 2]\n  metres = [3, 4]\n",
]
ZONES = [
    {"polygon": POLYGON},
    {"polygon": POLYGON, "capacity": 7},
    {"polygon": POLYGON[::-1], "floors": {"standing_s": 5}},
]


def generate_camera_keys(rng):
    keys = {
        "label": rng.choice(['Süd "1" \\ #', None]),
        "place": [1.5, 20],
        "masks": rng.choice([None, [], [POLYGON], [POLYGON[::-1], POLYGON], [[[1, 1], [5, 1], [5, 5]]]]),
        "floor_points": rng.choice([None, [{"pixel": [1, 2], "metres": [3, 5]}]]),
        "zones": {name: rng.choice(ZONES) for name in ("a", "b", "c.d e") if rng.random() < 0.5}
        or rng.choice([None, {}]),
    }
    return {key: value for key, value in keys.items() if rng.random() < 0.5}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_random_changes_apply_to_any_layout_and_preserve_comments(seed):
    rng = random.Random(seed)
    for _ in range(100):
        parts = [f"\n# above {name}\n" + rng.choice(LAYOUTS).replace("N", name) for name in "xyz"]
        text = "# keep\npictures = false\n" + "".join(parts).replace("S", str(POLYGON)) + "\n# keep\n"
        changes = {name: {"node": "n"} | generate_camera_keys(rng) for name in rng.sample("wxyz", 2)}
        edited_text = apply_camera_changes(text, changes)
        for name, camera in tomllib.loads(edited_text)["cameras"].items():
            expected = tomllib.loads(text)["cameras"].get(name, {}) | changes.get(name, {})
            assert camera == {key: value for key, value in expected.items() if value is not None}
        assert all(line in edited_text for line in text.splitlines() if "# keep" in line and "label" not in line)
        for name in "xyz":
            if f"[cameras.{name}]" in text:
                assert re.search(rf"# above {name}\n *\[cameras.{name}\]", edited_text)


def test_only_changed_lines_differ_with_bom_and_crlf():
    text = '\ufeff[cameras.a]\nlabel = "Old"  # ours\nmasks = [\n  [[0, 0], [9, 0], [9, 9]], # bar\n]\n'
    text += "\n# B\n[cameras.b]\n"
    changes = {"a": {"label": "New", "node": "n", "masks": [POLYGON, [[1.0, 1], [2, 2], [3, 1]]]}}
    expected = text.replace("Old", "New").replace("# bar\n]\n", '# bar\n  [[1, 1], [2, 2], [3, 1]],\n]\nnode = "n"\n')
    assert apply_camera_changes(text.replace("\n", "\r\n"), changes) == expected.replace("\n", "\r\n")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_new_zone_is_appended_last(layout):
    text = layout.replace("N", "x").replace("S", str(POLYGON))
    zones = tomllib.loads(text)["cameras"]["x"].get("zones", {}) | {"new": ZONES[2], "newer": ZONES[0]}
    edited_text = apply_camera_changes(text, {"x": {"zones": zones}})
    assert list(tomllib.loads(edited_text)["cameras"]["x"]["zones"]) == list(zones)


def test_unsupported_layout_is_rejected():
    with pytest.raises(CrowdwatchError, match=r"\[cameras.NAME\] heading"):
        apply_camera_changes("cameras = { a = {} }", {"b": {"label": "B"}})


@pytest.fixture
def site_path(tmp_path):
    (tmp_path / "site.toml").write_text("[cameras.a]\n")
    return tmp_path / "site.toml"


def test_save_preserves_mode_owner_and_symlink_and_writes_backup(site_path):
    owner = (1234, 4321) if os.getuid() == 0 else (os.getuid(), os.getgid())
    os.chown(site_path, *owner)
    site_path.chmod(0o640)
    link = site_path.with_name("link.toml")
    link.symlink_to(site_path)
    backup_path = SiteFile(link).save_changes({"a": {"label": "A"}})
    assert link.is_symlink()
    assert backup_path.read_text() == "[cameras.a]\n"
    assert SiteFile(site_path).site.get_camera_label("a") == "A"
    for file_status in (site_path.stat(), backup_path.stat()):
        assert (file_status.st_mode & 0o777, file_status.st_uid, file_status.st_gid) == (0o640, *owner)


def test_only_latest_backups_are_retained(site_path):
    for index in range(MAX_BACKUP_COUNT + 2):
        SiteFile(site_path).save_changes({"a": {"label": str(index)}})
    backup_names = {path.name for path in site_path.parent.iterdir()} - {"site.toml"}
    assert backup_names == {f"site.toml.old-{index + 3}" for index in range(MAX_BACKUP_COUNT)}


def test_invalid_result_or_concurrent_modification_writes_nothing(site_path):
    site_file = SiteFile(site_path)
    with pytest.raises(CrowdwatchError, match=r"site\.toml, cameras\.a\.rotation"):
        site_file.save_changes({"a": {"rotation": 45}})
    site_path.write_text("[cameras.b]\n")
    with pytest.raises(CrowdwatchError, match="changed by somebody else"):
        site_file.save_changes({"a": {"rotation": 90}})
    assert (list(site_path.parent.iterdir()), site_path.read_text()) == ([site_path], "[cameras.b]\n")
