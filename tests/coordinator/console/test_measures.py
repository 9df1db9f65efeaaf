"""Measures in the API, the metrics, the console and the report."""

import time
import tomllib

import pytest
import requests
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families

import crowdwatch
from coordinator.records.alerts import CrowdMetrics, Escalation
from coordinator.records.measure import Measure
from coordinator.reports.charts import CameraCharts
from coordinator.storage import store
from tests.support.browser import browser, page  # noqa: F401
from tests.support.console_site import LocalSite, create_site_directory, start_fake_cameras, start_local_site
from tests.support.inputs import make_congestion_paths, make_walking_paths, write_paths_csv

# ruff: noqa: F811

ZONE_NAME = "<b>pen</b>"
MEASUREMENT_SITES_TOML = f"""
zones."{ZONE_NAME}" = {{ polygon = [[64, 64], [192, 64], [192, 192], [64, 192]], capacity = 2, closed = ["night"] }}
lines.door = {{ ends = [[320, 440], [320, 280]], steps = true }}
"""
STATIONARY_TRACKS = {track_id: (60 + 30 * track_id, 128, 0) for track_id in (1, 2, 3)}
MOVING_TRACKS = {4: (100, 350, 32), 5: (140, 400, 32), 6: (600, 300, -32)}


@pytest.fixture
def site():
    """At `gate`, 3 people are stationary in a 16 m² zone; 2 have crossed a 5 m line inwards, and 1 outwards."""
    with create_site_directory(["hall", "gate"]) as site_directory:
        with (site_directory / "site.toml").open("a") as file:
            file.write(MEASUREMENT_SITES_TOML)
        site = LocalSite(site_directory)
        with start_fake_cameras(site_directory, "gate") as (gate,):
            gate.send_measurement_window(STATIONARY_TRACKS | MOVING_TRACKS)
            yield site
        site.close()


@pytest.mark.slow
def test_api_and_metrics_cover_every_measurement_site_and_omit_values_of_an_offline_camera(site):
    current_measures = site.get_api_json("measures")
    hall, view, zone, door = current_measures["places"]
    assert {value for field, value in hall.items() if field not in ("camera", "place", "t_s")} == {None}
    assert (view["people"], current_measures["site"]["people"], current_measures["site"]["uncounted_cameras"]) == (
        6,
        6,
        1,
    )
    assert (zone["density_per_m2"], zone["capacity"]) == (pytest.approx(3 / 16, abs=0.001), 2)
    assert (door["crossed_in"], door["crossed_out"], door["flow_limit"]) == (2, 1, 66)

    families = text_string_to_metric_families(requests.get(f"{site.url}metrics").text)
    values = {}
    for family in families:
        for sample in family.samples:
            values[sample.name.removeprefix("crowdwatch_"), *sample.labels.values()] = sample.value
    assert (values["site_people",], values["place_level", "gate", ZONE_NAME]) == (6, 1)
    assert values["place_crossed_in", "gate", "door"] == 2
    assert not [key for key in values if "hall" in key and key[0].startswith(("place_", "people"))]

    schemas = requests.get(f"{site.url}openapi.json").json()["components"]["schemas"]
    for name, payload in (
        ("SiteMeasures", current_measures),
        ("SiteTotal", current_measures["site"]),
        ("Measure", zone),
    ):
        assert schemas[name]["properties"].keys() == payload.keys()


@pytest.mark.slow
def test_stored_minutes_are_filtered_by_time_camera_and_measurement_site(site):
    rows = [(60, "gate", "", 1), (120, "gate", "", 2), (120, "gate", "gone", 3), (120, "hall", "", 4)]
    with store.open_database(site.running_site.site.data_dir) as database, database:
        database.executemany("INSERT INTO measures (at_s, camera, place, peak_people) VALUES (?, ?, ?, ?)", rows)

    def query_peaks(**query):
        return [row["peak_people"] for row in site.get_api_json("measures/minutes", until="1971-01-01T00:00Z", **query)]

    assert query_peaks() == [2, 3, 4, 1]
    assert query_peaks(camera="gate", place="") == [2, 1]
    assert query_peaks(place=["gone", "door"]) == [3]
    assert query_peaks(since="1970-01-01T00:02Z", limit=2, offset=1) == [3, 4]
    assert "Did you mean 'door'" in requests.get(f"{site.url}api/measures/minutes?place=dor").json()["detail"]


def test_tiles_and_camera_page_show_measures_and_a_line_can_be_drawn(page, site):
    page.goto(site.url)
    hall = page.locator(".tile").first
    gate = page.locator(".tile").last
    for expected_text in ("6 people", "3 of 2", "2 in, 1 out", "of 66"):
        expect(gate).to_contain_text(expected_text)
    expect(hall).not_to_contain_text("people")
    expect(page.locator("#figures")).to_contain_text("6+")
    gate.click()
    site_panels = page.locator("#places .place")
    expect(site_panels.locator("h4")).to_have_text(["Whole view", ZONE_NAME, "door"])
    expect(site_panels.nth(1).locator(".over")).to_have_text("3 of 2")
    expect(site_panels.nth(1).locator(".level")).to_have_text("A")
    expect(site_panels.nth(1)).to_contain_text("Queue3, for up to")
    expect(site_panels.nth(1).locator("figcaption").first).to_have_text("People: up to 3 · limit 2")

    page.get_by_role("button", name="Line", exact=True).click()
    for y in (100, 300):
        page.locator("#plan").click(position={"x": 700, "y": y})
    page.get_by_label("Line name").last.fill("exit")
    page.get_by_role("button", name="Flip").last.click()
    page.get_by_label("Capacity").fill("9")
    expect(page.locator("#toml")).to_contain_text("capacity = 9")
    drawn_settings = tomllib.loads(page.locator("#toml").text_content())
    original_settings = tomllib.loads(MEASUREMENT_SITES_TOML)
    assert drawn_settings["zones"] == {ZONE_NAME: original_settings["zones"][ZONE_NAME] | {"capacity": 9}}
    assert drawn_settings["lines"]["door"] == original_settings["lines"]["door"]
    (_, first_y), (_, second_y) = drawn_settings["lines"]["exit"]["ends"]
    assert first_y > second_y
    page.goto("data:,")


def test_crowd_card_is_reused_on_update_and_each_escalation_plays_a_tone(page):
    with start_local_site() as site:
        page.goto(site.url)
        page.evaluate("() => { window.tones = 0; OscillatorNode.prototype.connect = (next) => (tones++, next); }")
        page.locator("h1").click()
        expect(page.locator("#sound")).to_have_text("Sound on")
        site.inject_alert("intrusion", "hall", score=30)
        site.inject_alert("congestion", id="jam", score=12, figures=CrowdMetrics(20, 0.3, 2.1, 2.1, 0.0))
        card = page.locator(".card").filter(has_text="congestion")
        expect(card).to_contain_text("steady")
        page.keyboard.press("ArrowUp")
        scene = card.locator("camera-scene").element_handle()
        tone_count = page.evaluate("tones")

        updated_fields = {
            "id": "jam",
            "score": 13,
            "reason": "Fuller.",
            "figures": CrowdMetrics(31, 0.2, 3.1, 3.3, 0.6),
        }
        site.inject_alert("congestion", **updated_fields)
        expect(card.locator(".crowd dd")).to_have_text(["31", "3.1 /m²", "3.3 /m²", "↑ 0.6 /m² a minute", "0.2 m/s"])
        expect(card.locator(".reason")).to_have_text("Fuller.")
        assert scene.evaluate("scene => scene.isConnected && scene.closest('.card').matches('.chosen')")
        assert page.evaluate("tones") == tone_count

        site.inject_alert(
            "congestion", **updated_fields, escalations=[Escalation(time.time(), "high", "It is <b>filling</b>.")]
        )
        expect(card.locator(".escalations")).to_contain_text("high: It is <b>filling</b>.")
        assert page.evaluate("tones") > tone_count
        page.goto("data:,")


@pytest.mark.slow
def test_downsampled_chart_is_bounded_and_keeps_its_peak_and_outage():
    charts = CameraCharts(max_point_count=300)
    person_counts = [t_s % 9 for t_s in range(86_400)]
    person_counts[777] = 90
    for t_s in range(20_001, 30_000):
        person_counts[t_s] = None
    charts.add_measures(Measure("gate", "", t_s, people=count) for t_s, count in enumerate(person_counts))
    points = charts.by_measurement_site[""].points
    assert 150 <= len(points) <= 300
    assert [point.t_s for point in points if point.people == 90] == [777]
    assert {point.people for point in points if 21_000 < point.t_s < 29_000} == {None}


def test_report_charts_each_measurement_site_and_results_expose_the_measures(page, tmp_path):
    (tmp_path / "site.toml").write_text(
        "[cameras.hall]\nfloors.critical_per_m2 = 2.5\n"
        'zones."=pen" = { polygon = [[9, 1], [11, 1], [11, 3], [9, 3]], capacity = 10 }\n'
        'lines."<b>door</b>".ends = [[15, -1], [15, 5]]'
    )
    paths = write_paths_csv(
        tmp_path / "hall.csv",
        make_congestion_paths(60, 40, rate_hz=2) + make_walking_paths(10, one_way=True, rate_hz=2),
    )
    results = crowdwatch.analyze(paths, tmp_path / "out", config=tmp_path / "site.toml", use_ray=False)
    assert max(entry.density_per_m2 for entry in results.measures if entry.place == "=pen") == 3
    last_measure = list(results.measures)[-1]
    assert (last_measure.place, last_measure.crossed_in, last_measure.people) == ("<b>door</b>", 22, None)

    page.goto((tmp_path / "out" / "report.html").as_uri())
    expect(page.locator(".place h4")).to_have_text(["Whole view", "=pen", "<b>door</b>22 in, 0 out"])
    captions = page.locator(".place").nth(1).locator("figcaption")
    expect(captions).to_contain_text(["People: up to 12 · limit 10", "Density: up to 3.0 /m²"])
    congestion = next(alert for alert in results.alerts if alert.escalations)
    card = page.locator(".card").filter(has_text=congestion.reason)
    expect(card).to_contain_text("Severitycritical")
    expect(card.locator(".escalations li")).to_contain_text([entry.reason for entry in congestion.escalations])
