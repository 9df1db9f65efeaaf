"""Eighty cameras on one screen, in Chromium."""

import pytest
from playwright.sync_api import expect

from common.protocol.messages import ViewMetadata
from tests.support.big_site import PLAN_SETTING, build_stadium_cameras
from tests.support.browser import browser, page  # noqa: F401
from tests.support.console_site import FRAME_SIZE, start_fake_cameras, start_local_site

# ruff: noqa: F811

TRACKS_ONLY_VIEW = ViewMetadata(FRAME_SIZE, 10)  # with frames, optical flow would have to confirm a stampede
VIEWPORT_SIZES = {"wall": (1920, 1080), "laptop": (1280, 800), "phone": (390, 844)}


def simulate_stampede(camera):
    """Send twelve tracks from `camera` that walk for 4 s and then run for 3 s."""
    x = 20
    for dx in [40] * 4 + [140] * 3:
        camera.send_one_second(
            {track_id: ((x, 30 * track_id), (x + dx, 30 * track_id)) for track_id in range(1, 13)},
            view=TRACKS_ONLY_VIEW,
        )
        x += dx
    camera.wait_until_stored()


@pytest.mark.parametrize("plan", [PLAN_SETTING, ""], ids=["plan", "groups"])
def test_highest_priority_alert_and_its_location_are_in_the_viewport_at_every_size(page, plan, tmp_path):
    cameras = build_stadium_cameras()
    with start_local_site(cameras, plan) as site, start_fake_cameras(site.site_directory, *cameras) as fake_cameras:
        for camera in fake_cameras:
            camera.send_one_second()
        for camera_index in range(0, 60, 5):
            site.inject_alert(("standing", "running", "loitering")[camera_index % 3], f"cam-{camera_index}")
        for camera in fake_cameras[76:79]:
            simulate_stampede(camera)
        for name, (width, height) in VIEWPORT_SIZES.items():
            page.set_viewport_size({"width": width, "height": height})
            page.goto("data:,")
            page.goto(site.url)
            card = page.locator(".card").first
            expect(card.locator("h3 a")).to_have_text(["Stairs W7", "Stairs W8", "Stairs W9"])
            page.screenshot(path=tmp_path / f"{name}.png")
            markers = page.locator("#overview a.alerted").filter(has_text="Stairs W7")
            for locator in (
                card.locator(".kind"),
                card.locator("h3"),
                card.locator("button").first,
                markers.locator("span"),
            ):
                expect(locator).to_be_in_viewport(ratio=0.99)
            expect(page.locator("#overview a")).to_have_count(80)
            expect(page.locator("#unseen")).to_contain_text("more out of sight")
            assert page.evaluate("document.documentElement.scrollWidth") == width
        page.goto("data:,")


def test_stampede_on_neighbouring_cameras_is_one_card_and_a_distant_one_is_separate(page):
    names = ["cam-1", "cam-2", "cam-3", "cam-21"]
    with (
        start_local_site(build_stadium_cameras()) as site,
        start_fake_cameras(site.site_directory, *names) as fake_cameras,
    ):
        page.goto(site.url)
        for delay_s, camera in zip((0, 5, 10, 2), fake_cameras, strict=True):
            for _ in range(delay_s):
                camera.send_one_second()
            simulate_stampede(camera)
        expect(page.locator(".card .kind")).to_have_text(["stampede"] * 2)
        expect(page.locator(".card .spread:visible")).to_have_text(["Spreading from Gate N2 to Gate N3 to Gate N4."])
        expect(page.locator("#overview a.alerted span")).to_have_text(["Gate N2", "Gate N3", "Gate N4", "Gate S2"])
        page.goto("data:,")
