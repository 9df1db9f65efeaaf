"""The camera page and its drawing tools, in Chromium."""

from urllib.parse import quote

import numpy as np
import pytest
from playwright.sync_api import expect

from common.config.site import load_site
from tests.support.browser import FAILED_REQUEST_PREFIXES, browser, page  # noqa: F401
from tests.support.console_site import (
    FRAME_SIZE,
    SPECIAL_CHARACTER_NAMES,
    format_toml_value,
    start_fake_cameras,
    start_local_site,
)

# ruff: noqa: F811

TRIANGLE = [(100, 100), (300, 100), (200, 300)]


@pytest.fixture
def site(page):
    with start_local_site(SPECIAL_CHARACTER_NAMES, "pictures = false") as site:
        yield site
        page.goto("data:,")


def open_camera_page(page, site, name):
    with start_fake_cameras(site.site_directory, name) as (camera,):
        camera.send_one_second()
        camera.wait_until_stored()
    page.goto(f"{site.url}#camera={quote(name, safe='')}")
    expect(page.locator("#vitals")).to_contain_text("watching")


def draw_shape(page, tool, points_px):
    page.get_by_role("button", name=tool, exact=True).click()
    scale = page.locator("#plan").bounding_box()["width"] / FRAME_SIZE[0]
    for x, y in points_px:
        page.locator("#plan").click(position={"x": x * scale, "y": y * scale})


def test_drawing_without_snapshots_produces_valid_site_file_toml(page, site):
    page.tolerated = FAILED_REQUEST_PREFIXES
    name = "<b>Süd</b>"
    zone = 'a/# "=1+1" \\ <b>Süd</b> 🏟'
    corners = [(40, 40), (600, 40), (600, 440), (40, 440)]
    open_camera_page(page, site, name)
    draw_shape(page, "Mask", [*TRIANGLE, TRIANGLE[0]])
    draw_shape(page, "Zone", TRIANGLE[::-1])
    page.get_by_role("button", name="Finish").click()
    page.get_by_label("Zone name").fill(zone)
    draw_shape(page, "Floor point", corners)
    for axis, values in (("x", [0, 14, 14, 0]), ("y", [0, 0, 0, 0])):
        for field, value in zip(page.get_by_label(f"{axis} in metres").all(), values, strict=True):
            field.fill(str(value))
    expect(page.locator("#unfit")).to_contain_text("lie on one line")
    expect(page.locator("#toml")).to_be_hidden()
    for field in page.get_by_label("y in metres").all()[2:]:
        field.fill("10.5")
    expect(page.locator("#toml")).to_contain_text("[0, 10.5]")

    site_file = site.site_directory / "site.toml"
    table_header = f"[cameras.{format_toml_value(name)}]\n"
    toml_text = page.locator("#toml").text_content()
    site_file.write_text(site_file.read_text().replace(table_header, table_header + toml_text))
    camera = load_site(site_file).get_camera_settings(name)
    assert np.array(camera.masks) == pytest.approx(np.array([TRIANGLE]), abs=2)
    assert camera.find_zone_and_thresholds((200, 150))[0] == zone
    assert camera.fit_calibration().project_point(320, 240) == pytest.approx((7, 5.25), abs=0.1)

    assert site.post_api_json("reload").ok
    page.reload()
    expect(page.locator("#toml")).to_have_text(toml_text)


def test_touch_input_draws_a_mask_on_a_phone(browser, site):
    phone_page = browser.new_page(viewport={"width": 390, "height": 844}, has_touch=True, is_mobile=True)
    open_camera_page(phone_page, site, "a/#")
    phone_page.get_by_role("button", name="Mask").tap()
    for x, y in TRIANGLE:
        phone_page.locator("#plan").tap(position={"x": x / 2, "y": y / 2})
    phone_page.get_by_role("button", name="Finish").tap()
    expect(phone_page.locator("#toml")).to_contain_text("masks = [")
    phone_page.close()


def test_camera_page_lists_and_revokes_silences(page, site):
    site.post_api_json(f"alerts/{site.inject_alert(camera='a/#')}", action="normal")
    open_camera_page(page, site, "a/#")
    expect(page.locator("#normals")).to_contain_text("at 320, 240")
    page.locator("#normals").get_by_role("button", name="Not normal").click()
    expect(page.locator("#normals div")).to_have_count(0)
    assert site.get_api_json("camera", name="a/#")["learned"]["normal"] == []


KIOSK_ZONE_TOML = "zones.kiosk = { polygon = [[400, 100], [500, 100], [500, 200]] } # by the bar\n"
EXIT_ZONE_TOML = "zones.exit = { polygon = [[10, 300], [90, 300], [90, 400]] }\n"


@pytest.fixture
def site_with_drawing(page):
    """The page of a camera that has a zone, with a second one drawn on it."""
    page.tolerated = FAILED_REQUEST_PREFIXES
    with start_local_site(["gate"], "# Our site\npictures = false") as site:
        site.site_file = site.site_directory / "site.toml"
        site.site_file.write_text(f'{site.site_file.read_text()}label = "<i>Gate</i> 3"\n{KIOSK_ZONE_TOML}')
        assert site.post_api_json("reload").ok
        open_camera_page(page, site, "gate")
        draw_shape(page, "Zone", [*TRIANGLE, TRIANGLE[0]])
        page.get_by_label("Zone name").last.fill("queue")
        expect(page.locator("#toml")).to_contain_text("zones.queue")
        yield site
        page.goto("data:,")


def apply_drawing(page, *expected_texts):
    page.locator("#effect").get_by_role("button", name="Put into effect").click()
    for expected_text in expected_texts:
        expect(page.locator("dialog")).to_contain_text(expected_text)
    page.locator("dialog").get_by_role("button", name="Put into effect").click()


def test_applying_a_drawing_keeps_a_concurrently_added_zone(page, site_with_drawing):
    expect(page.locator("#camera-label")).to_have_text("<i>Gate</i> 3")
    original_text = site_with_drawing.site_file.read_text() + EXIT_ZONE_TOML
    site_with_drawing.site_file.write_text(original_text)
    expect(page.locator("#toml")).to_contain_text("zones.exit", timeout=10_000)
    apply_drawing(page, "<i>Gate</i> 3", "This adds zone “queue”.", "other changes")
    expect(page.get_by_label("Zone name")).to_have_count(3)
    assert list(site_with_drawing.running_site.site.get_camera_settings("gate").zones) == ["kiosk", "exit", "queue"]
    assert site_with_drawing.site_file.read_text().startswith(original_text)
    assert (site_with_drawing.site_directory / "site.toml.old-1").read_text() == original_text


def test_removing_a_concurrently_changed_zone_is_a_conflict(page, site_with_drawing):
    page.locator("#shapes").get_by_role("button", name="Remove").first.click()
    page.locator("#effect").get_by_role("button", name="Put into effect").click()
    expect(page.locator("dialog")).to_contain_text("adds zone “queue”; removes zone “kiosk”")
    concurrent_text = site_with_drawing.site_file.read_text().replace("]] }", "]], capacity = 4 }")
    site_with_drawing.site_file.write_text(concurrent_text)
    page.locator("dialog").get_by_role("button", name="Put into effect").click()
    expect(page.locator("#unfit")).to_contain_text("The zone “kiosk” changed in the site file")
    expect(page.locator("#toml")).to_be_hidden(timeout=10_000)
    assert site_with_drawing.site_file.read_text() == concurrent_text
    page.get_by_role("button", name="Start again").click()
    page.get_by_role("button", name="Discard").click()
    expect(page.get_by_label("Capacity")).to_have_value("4")


def test_read_only_site_file_leaves_the_toml_visible_for_pasting(page, site_with_drawing, monkeypatch):
    monkeypatch.setattr("os.access", lambda *_, **__: False)  # Tests may run as root, which ignores file modes.
    apply_drawing(page)
    expect(page.locator("#unfit")).to_contain_text("cannot be written: it is read-only. Paste the text")
    expect(page.locator("#toml")).to_be_visible()
    assert "queue" not in site_with_drawing.site_file.read_text()
