"""Applying a drawing through the API."""

import random
import sqlite3
from contextlib import closing

from coordinator.console.drawing import Drawing, Edit
from coordinator.storage import store
from tests.support.console_site import start_local_site

ZONE = {"polygon": [[0, 0], [9, 0], [9, 9]]}


def post_drawing(site, **changed_fields):
    base = site.get_api_json("camera", name="gate")["drawing"]
    return site.post_api_json("camera/drawing?name=gate", **base | changed_fields, base=base)


def test_failed_reload_leaves_the_site_file_unchanged():
    with start_local_site() as site:
        site_file = site.site_directory / "site.toml"
        original_text = "cluster_port = 7700\n" + site_file.read_text()
        site_file.write_text(original_text)
        response = post_drawing(site, zones={"a": ZONE})
        assert (response.status_code, site_file.read_text()) == (400, original_text)
        assert "needs a restart" in response.text
        assert not site.running_site.site.get_camera_settings("gate").zones


def test_inherited_mask_is_removed_for_one_camera_and_logged():
    with start_local_site(settings=f"defaults.masks = [{ZONE['polygon']}]") as site:
        assert post_drawing(site, masks=[]).ok
        assert [len(site.running_site.site.get_camera_settings(name).masks) for name in ("gate", "hall")] == [0, 1]
        with closing(store.connect_database(site.site_directory / "data")) as database:
            database.row_factory = sqlite3.Row
            log_entries = [(row["who"], row["detail"]) for row in database.execute("SELECT * FROM actions")]
        assert log_entries == [("console", "with a drawing on gate: removes a mask")]


def test_drawing_without_base_is_rejected():
    with start_local_site() as site:
        assert "`base`" in site.post_api_json("camera/drawing?name=gate", zones={"a": ZONE}).text


def test_merge_keeps_additions_and_removals_from_both_sides():
    rng = random.Random(1)

    def build_shapes(shape_ids):
        masks = [[[shape_id, 0], [9, 0], [9, 9]] for shape_id in shape_ids]
        return {"zones": dict.fromkeys(map(str, shape_ids), ZONE), "masks": masks}

    for _ in range(200):
        base, edited, current = (set(rng.sample(range(6), rng.randrange(6))) for _ in range(3))
        merged = Edit(**build_shapes(edited), base=build_shapes(base)).merge_changes_into(
            Drawing(**build_shapes(current))
        )
        expected_ids = sorted((edited & current) | (edited | current) - base)
        assert sorted(map(int, merged.zones)) == sorted(mask[0][0] for mask in merged.masks) == expected_ids
