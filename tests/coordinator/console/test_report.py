import cv2
import numpy as np
import pytest
from playwright.sync_api import expect

from coordinator.records.alerts import Alert
from coordinator.reports.analysis.page import MAX_POINT_COUNT, write_analysis_report
from coordinator.reports.analysis.results import CameraResult, Results
from tests.support.browser import browser, page  # noqa: F401

# ruff: noqa: F811

RUNNING_RGB = [0x4F, 0xE0, 0xB0]
RED_BGR = (0, 0, 255)
BLUE_BGR = (255, 0, 0)
HORIZONTAL_PATH = [(40, 150), (360, 150)]


def make_alert(**fields):
    defaults = {"id": "a", "camera": "gate", "kind": "running", "start_s": 65, "raised_s": 67, "end_s": 70}
    return Alert(**defaults | {"x": None, "y": None, "score": 1, "reason": "Ran.", "path": HORIZONTAL_PATH} | fields)


def make_camera_result(**fields):
    return CameraResult(**{"name": "gate", "size": (400, 300)} | fields)


def encode_solid_jpeg(bgr):
    """Return a JPEG filled with `bgr`, at a tenth of the camera's frame size."""
    return cv2.imencode(".jpg", np.full((30, 40, 3), bgr, np.uint8))[1].tobytes()


def read_pixel(scene, x_fraction, y_fraction):
    """Return the RGBA value at `x_fraction` of the width and `y_fraction` of the height of `scene`."""
    scene.scroll_into_view_if_needed()
    expect(scene).to_have_attribute("drawn", "")
    script = "(c, [x, y]) => [...c.getContext('2d').getImageData(x * c.width, y * c.height, 1, 1).data]"
    return scene.locator("canvas").first.evaluate(script, [x_fraction, y_fraction])


@pytest.fixture
def open_report(page, tmp_path):
    def open_report(cameras, alerts, method="paper", **fields):
        path = tmp_path / "report.html"
        write_analysis_report(Results(method=method, cameras=cameras, alerts=alerts, **fields), path)
        page.goto(path.as_uri())
        return path

    return open_report


def test_paths_are_drawn_over_a_snapshot_scaled_to_the_frame_size(page, open_report):
    page.set_viewport_size({"width": 390, "height": 844})
    open_report([make_camera_result(picture=encode_solid_jpeg(RED_BGR), paths=[[(40, 75), (360, 75)]])], [make_alert()])
    scene = page.locator(".camera camera-scene")
    assert read_pixel(scene, 0.97, 0.97)[:3] == pytest.approx([255, 0, 0], abs=5)
    assert read_pixel(scene, 0.5, 0.25)[2] > 60
    assert read_pixel(scene, 0.5, 0.5)[:3] == RUNNING_RGB


def test_card_uses_the_alert_snapshot_or_falls_back_to_the_camera_snapshot(page, open_report):
    open_report(
        [make_camera_result(picture=encode_solid_jpeg(RED_BGR))],
        [make_alert(id="own", score=2), make_alert(id="constructor")],
        pictures={"own": encode_solid_jpeg(BLUE_BGR)},
    )
    scene_with_snapshot, fallback_scene = page.locator(".card camera-scene").all()
    assert read_pixel(scene_with_snapshot, 0.5, 0.1)[:3] == pytest.approx([0, 0, 255], abs=5)
    assert read_pixel(fallback_scene, 0.5, 0.1)[:3] == pytest.approx([255, 0, 0], abs=5)
    assert read_pixel(scene_with_snapshot, 0.5, 0.5)[:3] == RUNNING_RGB
    assert [scene_with_snapshot.inner_text(), fallback_scene.inner_text()] == ["", "Picture from another moment"]


def test_ground_plane_in_map_coordinates_is_drawn_north_up(page, open_report):
    east = 500_000
    north = 5_800_000
    metric_camera = make_camera_result(size=None, in_metres=True, paths=[[(east, north), (east + 4, north)]])
    open_report([metric_camera], [make_alert(path=[(east, north + 10), (east + 4, north + 10)])])
    scene = page.locator(".card camera-scene")
    assert read_pixel(scene, 0.5, 0.08)[:3] == RUNNING_RGB
    assert read_pixel(scene, 0.5, 0.92)[:3] != RUNNING_RGB


def test_user_text_is_escaped(page, open_report):
    name = "<b>Süd</b> </script><!-- <img src=x> $data"
    camera = make_camera_result(name=name, notes=[name], error=name)
    open_report([camera], [make_alert(id=name, camera=name, reason=name)], method=name)
    for selector in (".camera h3", ".camera .note", ".camera .error", ".card h3", ".reason", "#method"):
        expect(page.locator(selector)).to_contain_text(name)
    expect(page.locator("b, img")).to_have_count(0)


def test_report_makes_no_external_requests(page, open_report):
    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url))
    path = open_report([make_camera_result(picture=encode_solid_jpeg(RED_BGR))], [make_alert()])
    expect(page.locator("camera-scene[drawn]")).to_have_count(2)
    assert [url for url in requested_urls if not url.startswith("data:")] == [path.as_uri()]
    assert page.locator("meta[http-equiv]").get_attribute("content").startswith("default-src 'none';")


def test_cards_are_sorted_by_priority_and_show_times(page, open_report):
    outage_alert = make_alert(id="b", kind="camera_offline", score=9, start_s=1_700_000_000, end_s=None, path=[])
    open_report([make_camera_result(size=None)], [make_alert(), outage_alert])
    first_card, second_card = page.locator(".card").all()
    expect(first_card.locator(".kind")).to_have_text("camera offline")
    expect(first_card.locator("dd")).to_contain_text(["2023-11-14 22:13:20 UTC", "still open"])
    expect(second_card.locator("dd")).to_have_text(["01:05", "5 s", "01:07", "high"])


def test_hovering_a_card_highlights_its_path_and_clicking_a_path_reveals_its_card(page, open_report):
    other_alerts = [make_alert(id=str(index), score=2, path=[(40, 30), (360, 30)]) for index in range(30)]
    open_report([make_camera_result()], [*other_alerts, make_alert(reason="The last.")])
    scene = page.locator(".camera camera-scene")
    page.locator(".card").first.hover()
    expect(scene).to_have_class("singled")
    expect(page.get_by_text("The last.")).to_have_count(0)
    scene.click()
    expect(page.locator(".card.lit .reason")).to_have_text("The last.")
    expect(page.locator(".card.lit")).to_be_in_viewport()


def test_large_report_is_rendered_lazily(page, open_report):
    paths = [[(x * 3.25, 100.25) for x in range(120)]] * 1000
    cameras = [make_camera_result(name=f"c{index}", paths=paths, people=1000) for index in range(100)]
    alerts = [
        make_alert(id=str(index), camera=f"c{index % 100}", kind="running" if index % 600 else "surge")
        for index in range(3000)
    ]
    assert open_report(cameras, alerts).stat().st_size < 20 * MAX_POINT_COUNT
    expect(page.locator("h1")).to_have_text("3,000 alerts from 100 cameras")
    expect(page.locator(".camera camera-scene").first).to_have_attribute("drawn", "")
    assert page.locator("camera-scene[drawn]").count() < 30
    page.get_by_text("Show more").click()
    expect(page.locator(".card")).to_have_count(48)
    page.locator("#kinds").get_by_text("surge").click()
    expect(page.locator(".card")).to_have_count(5)


def test_unreadable_input_shows_an_error_without_overflowing_a_phone_viewport(page, open_report):
    page.set_viewport_size({"width": 390, "height": 844})
    open_report([CameraResult(name="x" * 200, error="is empty")], [])
    expect(page.locator("header .error")).to_contain_text("Not read to the end")
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_incident_is_listed_in_the_header_and_filters_its_alerts(page, open_report):
    spread_text = "Spreading from <b>North gate</b> to Stairs 2."
    incident_alerts = [make_alert(id=name, kind="stampede", incident="a", spread=spread_text) for name in "ab"]
    open_report(
        [make_camera_result(label="North gate")], [*incident_alerts, make_alert(id="c", kind="stampede", incident="c")]
    )
    expect(page.locator("#incidents")).to_contain_text(spread_text)
    expect(page.locator(".camera h3")).to_have_text("North gate")
    page.locator("#incidents button").click()
    expect(page.locator("#alerts .card")).to_contain_text([spread_text, spread_text])
    expect(page.locator("#alerts .card")).to_have_count(2)
