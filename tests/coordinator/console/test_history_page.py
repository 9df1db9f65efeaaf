"""The history page, in Chromium."""

import csv
import re
import time

import pytest
import requests
from playwright.sync_api import expect

from tests.support.browser import browser, evaluate_in_module, page  # noqa: F401
from tests.support.console_site import SPECIAL_CHARACTER_NAMES, start_fake_cameras, start_local_site

# ruff: noqa: F811

RECORDER_SETTING = '[console]\nrecorder_link = "https://recorder.example/{camera}?from={start}&to={end_s}&keep={this}"'


@pytest.fixture
def site(page):
    with start_local_site(
        SPECIAL_CHARACTER_NAMES, f"pictures = false\nretention.alert_days = 100_000\n{RECORDER_SETTING}"
    ) as site:
        yield site
        page.goto("data:,")


def test_history_filters_paginates_and_holds_alerts(page, site):
    now_s = time.time()
    for age_min in range(30):
        site.inject_alert(
            "running" if age_min % 10 else "surge",
            SPECIAL_CHARACTER_NAMES[age_min % 3],
            raised_s=now_s - 60 * age_min,
            end_s=now_s,
        )
    site.inject_alert(camera="a/#", raised_s=now_s - 3 * 86_400, end_s=now_s - 2 * 86_400)
    page.goto(f"{site.url}#history")
    records = page.locator(".record")
    expect(records).to_have_count(25)
    expect(page.locator("#found")).to_have_text("30 alerts")
    bar_labels = (
        page.locator(".bars").first.locator("div").evaluate_all("bars => bars.flatMap(b => b.title.split('\\n'))")
    )
    assert sum(int(line.split()[0]) for line in bar_labels if line.endswith("running")) == 27
    page.get_by_role("button", name="Older").click()
    expect(records).to_have_count(5)
    page.locator("[name=camera]").select_option("a/#")
    expect(records).to_have_count(10)
    page.locator("[name=kind]").select_option("surge")
    expect(records).to_have_count(1)
    records.get_by_role("button", name="Hold").click()
    expect(records.get_by_role("button", name="Held")).to_be_visible()
    assert [(alert["camera"], alert["kind"]) for alert in site.get_api_json("alerts", held=True)] == [("a/#", "surge")]


def test_history_export_and_recorder_link_escape_names_and_convert_times(page, site):
    at_s = 1_700_000_000  # 22:13:20 UTC
    for name in SPECIAL_CHARACTER_NAMES:
        site.inject_alert(camera=name, start_s=at_s, raised_s=at_s, end_s=at_s + 5, reason=name)
        at_s += 1
    page.goto(f"{site.url}#history")
    expect(page.locator("#found")).to_have_text("0 alerts")
    page.get_by_label("From").fill("2023-11-15T03:43")
    expect(page.locator(".record .reason")).to_have_text(SPECIAL_CHARACTER_NAMES[::-1])
    expect(page.locator(".record").last).to_contain_text("15 Nov 2023, 03:43:20")
    recording_url = site.url + page.get_by_role("link", name="Recording").first.get_attribute("href")
    assert requests.get(recording_url, allow_redirects=False).headers["location"] == (
        "https://recorder.example/a%2F%23?from=2023-11-14T22%3A13%3A12Z&to=1700000017&keep=%7Bthis%7D"
    )
    with page.expect_download() as download:
        page.get_by_text("Export CSV").click()
    rows = list(csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines()))
    assert [row["camera"] for row in rows] == ["<b>Süd</b>", "'=1+1", "a/#"]
    assert rows[0]["raised"] == "2023-11-15T03:43:20.000+05:30"


def test_history_lists_camera_outages(page, site):
    with start_fake_cameras(site.site_directory, "=1+1") as (camera,):
        for fault in (None, "covered", "covered", None):
            camera.send_one_second(fault=fault)
        camera.wait_until_stored()
    page.goto(f"{site.url}#history")
    expect(page.locator("#blind div")).to_contain_text("=1+1 covered3 s")
    page.locator("[name=camera]").select_option("a/#")
    expect(page.locator("#blind div")).to_have_count(0)


def test_outage_list_is_paginated(page, site):
    with start_fake_cameras(site.site_directory, "=1+1") as (camera,):
        for fault in ["covered", None] * 110:
            camera.send_one_second(fault=fault)
        camera.wait_until_stored()
    page.goto(f"{site.url}#history")
    page.locator("[name=until]").fill(f"{time.localtime().tm_year + 1}-01-01T00:00")
    # The unfiltered search has 100 rows too, so the count alone does not show that this one has finished.
    with page.expect_response(re.compile(r"api/blind\?.*camera=")):
        page.locator("[name=camera]").select_option("=1+1")
    expect(page.locator("#blind div")).to_have_count(100)
    page.get_by_text("Show earlier blind times").click()
    expect(page.locator("#blind div")).to_have_count(110)
    expect(page.get_by_text("Show earlier blind times")).to_be_hidden()


@pytest.mark.parametrize("is_refresh_first", [False, True])
def test_concurrent_refresh_does_not_discard_requested_page(page, site, is_refresh_first):
    now_s = time.time()
    for age_min in range(30):
        site.inject_alert(camera="a/#", raised_s=now_s - 60 * age_min, end_s=now_s)
    with start_fake_cameras(site.site_directory, "=1+1") as (camera,):
        for fault in ["covered", None] * 110:
            camera.send_one_second(fault=fault)
        camera.wait_until_stored()
    page.goto(f"{site.url}#history&since=2020-01-01T00:00&until={time.localtime().tm_year + 1}-12-31T00:00")
    expect(page.locator("#blind div")).to_have_count(100)
    # All statements run in one task, so each request starts before any has finished.
    steps = ["document.querySelector('#earlier-blind').click()", "document.querySelector('#older').click()"]
    steps.insert(0 if is_refresh_first else 1, "module.refreshHistory()")
    evaluate_in_module(page, "console/history.js", f"{{ {'; '.join(steps)} }}")
    expect(page.locator("#blind div")).to_have_count(110)
    expect(page.locator("#page")).to_have_text("26 to 50")
