"""The evidence page of an alert and its exported file, in Chromium."""

import time

import pytest
from playwright.sync_api import expect

from coordinator.service.clock import read_clock
from tests.support import console_site
from tests.support.browser import FAILED_REQUEST_PREFIXES, browser, click_button, page  # noqa: F401
from tests.support.console_site import start_fake_cameras, start_local_site, wait_until

# ruff: noqa: F811

NOTE = "</script><b>A steward</b> went.\nNothing."
# The bounding box of the pixels in the colour of `standing`, as fractions of the largest frame that fits the canvas.
OVERLAY_BOUNDS_SCRIPT = """(canvas, aspect) => {
    const { width, height } = canvas, { data } = canvas.getContext("2d").getImageData(0, 0, width, height);
    const frameWidth = Math.min(width, height * aspect), [xs, ys] = [[], []];
    for (let offset = 0; offset < data.length; offset += 4) {
        if (data[offset] < 240 || data[offset + 1] < 200 || data[offset + 2] > 110) continue;
        xs.push(((offset / 4) % width - width / 2) / frameWidth + 0.5);
        ys.push((Math.floor(offset / 4 / width) - height / 2) / (frameWidth / aspect) + 0.5);
    }
    return [Math.min(...xs), Math.min(...ys), Math.max(...xs), Math.max(...ys)];
}"""


@pytest.fixture
def site(page, monkeypatch):
    """A person is stationary at the centre of the lower right quarter of a frame with a non-default size."""
    monkeypatch.setattr(console_site, "FRAME_SIZE", (426, 320))
    with start_local_site({"gate": 'label = "<b>North</b> gate"\ngroup = "North stand"'}) as site:
        with start_fake_cameras(site.site_directory, "gate") as (gate,):
            for second in range(20):
                gate.send_one_second({99: ((20 * second, 100), (20 * second + 20, 100))})
            gate.send_one_second(ended_track_ids=[99])
            gate.simulate_departure(gate.simulate_standing_person())
            wait_until(lambda: site.get_api_json("alerts", kind="standing")[0]["picture"])
        (site.standing_alert,) = site.get_api_json("alerts", kind="standing")
        yield site
        page.goto("data:,")


def get_overlay_bounds(scene):
    expect(scene).to_have_attribute("drawn", "")
    return scene.locator("canvas").first.evaluate(OVERLAY_BOUNDS_SCRIPT, 4 / 3)


def test_evidence_page_and_export_show_the_box_playback_and_notes(page, site, tmp_path):
    page.goto(site.url)
    page.get_by_label("Your name").fill("Ana")
    page.get_by_role("link", name="Evidence").click()
    click_button(page.locator("#alert-view"), "Acknowledge")
    page.get_by_label("Note").fill(NOTE)
    click_button(page, "Add note")
    click_button(page, "False alarm")
    expect(page.locator(".record-of-acts > div")).to_have_count(3)
    with page.expect_download() as download:
        page.get_by_role("link", name="Export", exact=True).click()
    file_path = tmp_path / download.value.suggested_filename
    download.value.save_as(file_path)

    for url in (page.url, file_path.as_uri()):
        page.goto("data:,")
        page.goto(url)
        view = page.locator("main.evidence")
        expect(view.locator("h1")).to_have_text("standing<b>North</b> gateNorth stand")
        expect(view.locator(".record-of-acts span")).to_have_text(
            ["Ana acknowledged", f"Ana noted: {NOTE}", "Ana gave the outcome: False alarm"]
        )
        expected_box = 312 / 426, 186 / 320, 328 / 426, 240 / 320
        assert get_overlay_bounds(view.locator("camera-scene").first) == pytest.approx(expected_box, abs=0.02)
        _, top, _, bottom = view.locator(".enlarged canvas").first.evaluate(OVERLAY_BOUNDS_SCRIPT, 1)
        assert bottom - top > 0.6
        expect(view.locator(".time-chart").first).to_be_visible()
        assert view.locator(".playback canvas").evaluate(OVERLAY_BOUNDS_SCRIPT, 4 / 3) == pytest.approx(
            expected_box, abs=0.02
        )
        click_button(view, "4\N{MULTIPLICATION SIGN}")
        expect(view.locator(".playback time")).to_contain_text("1 min 2")
        expect(view.locator("b")).to_have_count(0)
    paths = site.get_api_json(f"alerts/{site.standing_alert['id']}/evidence")["evidence"]["paths"]
    assert [(path["own"], path["points"][-1][1]) for path in paths] == [(False, 400), (True, 320)]


def test_renamed_camera_keeps_its_snapshot_overlays_and_filter_option(page, site):
    file_path = site.site_directory / "site.toml"
    file_path.write_text(file_path.read_text().replace('cameras."gate"', "cameras.north"))
    assert site.post_api_json("reload").ok
    page.goto(f"{site.url}#history")
    page.locator("[name=camera]").select_option("gate")
    left, top, right, bottom = get_overlay_bounds(page.locator(".record camera-scene"))
    assert ((left + right) / 2, (top + bottom) / 2) == pytest.approx((320 / 426, 213 / 320), abs=0.03)


def test_held_alert_keeps_its_paths_and_measures_beyond_retention(site):
    path = f"alerts/{site.standing_alert['id']}"
    site.post_api_json(path, action="hold")
    original_paths = site.get_api_json(f"{path}/evidence")["evidence"]["paths"]
    with site.running_site.lock_service() as service:
        for offset_s in (900, *[100 * 86_400 + 100 * index for index in range(3)]):
            service.run_periodic_tasks(
                read_clock()._replace(wall_s=time.time() + offset_s, monotonic_s=time.monotonic() + offset_s)
            )
        database = service._state.store.database
        assert database.execute("SELECT count(*) FROM batches UNION SELECT count(*) FROM measures").fetchall() == [(0,)]
    retained_evidence = site.get_api_json(f"{path}/evidence")["evidence"]
    assert retained_evidence["paths"] == original_paths
    assert original_paths != []
    assert retained_evidence["charts"] != []


def test_link_to_a_deleted_alert_shows_an_error(page, site):
    page.tolerated = FAILED_REQUEST_PREFIXES
    page.goto(f"{site.url}#alert/gone")
    expect(page.locator("#alert-view")).to_contain_text("There is no alert 'gone'")
