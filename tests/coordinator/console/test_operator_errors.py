"""Common operator errors in the console, none of which may lose an alert or its evidence. In Chromium."""

import csv
import re
import time

import pytest
import requests
from playwright.sync_api import expect

from coordinator.alerts import live_alert
from coordinator.service.clock import read_clock
from tests.support.browser import (  # noqa: F401
    FAILED_REQUEST_PREFIXES,
    browser,
    click_button,
    confirm_dialog,
    freeze_page_clock,
    page,
    wait_until_cards_enabled,
)
from tests.support.console_site import start_fake_cameras, start_local_site, wait_until

# ruff: noqa: F811


@pytest.fixture
def site(page):
    with start_local_site({"gate": 'label = "North gate"', "hall": ""}) as site:
        page.goto(site.url)
        page.get_by_label("Your name").fill("Ana")
        page.locator("h1").click()
        expect(page.locator("h1")).to_have_text("No new alerts")
        yield site
        page.goto("data:,")


def get_alert_state(site, alert_id):
    return site.get_api_json(f"alerts/{alert_id}")["state"]


def apply_action_as(operator, site, alert_id, action, **options):
    with site.running_site.lock_action_handler(operator) as action_handler:
        action_handler.apply_action(alert_id, action, **options)


def run_periodic_tasks_at(site, offset_s):
    with site.running_site.lock_service() as service:
        service.run_periodic_tasks(read_clock()._replace(wall_s=time.time() + offset_s))


def expect_new_card_count(page, count):
    expect(page.locator("#new .card")).to_have_count(count)


def test_click_is_ignored_after_a_layout_shift_and_dismissing_a_crowd_alert_needs_confirmation(page, site):
    site.inject_alert()
    expect_new_card_count(page, 1)
    wait_until_cards_enabled(page)
    page.get_by_role("button", name="Dismiss").hover()
    with freeze_page_clock(page):
        stampede_id = site.inject_alert("stampede", score=22)
        expect_new_card_count(page, 2)
        page.mouse.down()
        page.mouse.up()
        expect(page.locator("#toast")).to_contain_text("Nothing was done")
    wait_until_cards_enabled(page)
    page.mouse.down()
    page.mouse.up()
    expect(page.get_by_role("dialog")).to_contain_text("Dismiss: stampede at North gate?")
    page.keyboard.press("d")
    page.keyboard.press("Enter")
    assert site.get_api_json("actions") == []
    page.mouse.down()
    page.mouse.up()
    confirm_dialog(page, "Dismiss")
    wait_until(lambda: get_alert_state(site, stampede_id) == "dismissed")


@pytest.mark.parametrize("input_method", ["key", "tap"])
def test_repeated_key_or_click_does_not_affect_the_next_card(page, site, input_method):
    first_id = site.inject_alert(score=3)
    second_id = site.inject_alert(score=2)
    expect_new_card_count(page, 2)
    wait_until_cards_enabled(page)
    page.get_by_role("button", name="Dismiss").first.hover()
    with freeze_page_clock(page):
        for _ in range(2):
            if input_method == "key":
                page.keyboard.press("d")
            else:
                page.mouse.down()
                page.mouse.up()
            expect_new_card_count(page, 1)
    expect(page.locator("#toast")).to_contain_text("Nothing was done")
    assert (get_alert_state(site, first_id), get_alert_state(site, second_id)) == ("dismissed", "new")


def test_shortcuts_are_ignored_when_the_selected_card_is_removed_or_off_screen(page, site):
    alert_ids = [site.inject_alert(score=20 - index) for index in range(14)]
    expect_new_card_count(page, 14)
    apply_action_as("Ben", site, alert_ids[0], "dismiss")
    expect_new_card_count(page, 13)
    wait_until_cards_enabled(page)
    page.keyboard.press("d")
    expect(page.locator("#toast")).to_contain_text("The outlined card has gone")
    page.keyboard.press("ArrowDown")
    page.evaluate("scrollTo(0, 700)")
    page.keyboard.press("d")
    expect(page.locator("#toast")).to_contain_text("off the screen")
    assert [row["who"] for row in site.get_api_json("actions")] == ["Ben"]
    page.locator("#unseen").click()
    page.keyboard.press("d")
    wait_until(lambda: get_alert_state(site, alert_ids[1]) == "dismissed")


def test_unhandled_alert_stays_listed_after_it_ends_and_a_snoozed_one_returns(page, site):
    ended_fields = {"end_s": time.time()}
    site.inject_alert()
    site.inject_alert("stampede", score=22, **ended_fields)
    site.inject_alert("running", severity="low", **ended_fields)
    snoozed_id = site.inject_alert("loitering", severity="low", **ended_fields)
    apply_action_as("Ben", site, snoozed_id, "snooze", snooze_minutes=60)
    run_periodic_tasks_at(site, 3000)
    expect(page.locator("#new .kind")).to_have_text(["stampede", "standing"])
    expect(page.locator(".card.ended")).to_have_count(0)
    run_periodic_tasks_at(site, 3601)
    run_periodic_tasks_at(site, 9000)
    expect(page.locator("#new .kind")).to_have_text(["stampede", "standing", "loitering"])


def test_ended_alerts_are_bounded_and_bulk_acknowledgement_excludes_crowd_alerts(page, site, monkeypatch):
    monkeypatch.setattr(live_alert, "MAX_UNHANDLED_ALERT_COUNT", 4)
    for kind in ["surge", *["running"] * 6]:
        site.inject_alert(kind, end_s=time.time())
    run_periodic_tasks_at(site, 0)
    expect_new_card_count(page, 4)
    click_button(page, "Acknowledge 3 ended alerts")
    confirm_dialog(page, "Acknowledge")
    expect(page.locator("#new .kind")).to_have_text(["surge"])


def test_undo_reopens_an_unobserved_alert_and_can_be_retried_after_a_network_error(page, site):
    page.tolerated = FAILED_REQUEST_PREFIXES
    alert_id = site.inject_alert(unobserved=True, seen_s=time.time())
    apply_action_as("Ben", site, alert_id, "acknowledge")
    click_button(page.locator("#acknowledged"), "Dismiss")
    expect(page.locator("#toast")).to_contain_text("You dismissed")
    assert site.get_api_json(f"alerts/{alert_id}")["end_s"]
    page.route("**/undo", lambda route: route.abort(), times=1)
    page.keyboard.press("u")
    expect(page.locator("#toast")).to_contain_text("Not undone")
    page.keyboard.press("u")
    expect(page.locator("#acknowledged")).to_contain_text("Acknowledged by Ben")
    expect(page.locator("#acknowledged")).to_contain_text("Unobserved")
    assert site.get_api_json(f"alerts/{alert_id}")["end_s"] is None


def test_undo_is_rejected_after_a_later_action_by_another_operator(page, site):
    page.tolerated = FAILED_REQUEST_PREFIXES
    alert_id = site.inject_alert()
    click_button(page.locator(".card"), "Snooze")
    expect(page.locator("#toast")).to_contain_text("You snoozed")
    apply_action_as("Ben", site, alert_id, "acknowledge")
    page.keyboard.press("u")
    expect(page.locator("#toast")).to_have_text("It cannot be undone: Ben has acted on this alert since.")
    expect(page.locator("#acknowledged")).to_contain_text("Acknowledged by Ben")


def test_recovered_camera_reports_its_outage_duration(page, site):
    with start_fake_cameras(site.site_directory, "gate") as (gate,):
        for fault in [None, *["offline"] * 10]:
            gate.send_one_second(fault=fault)
        expect(page.locator(".card")).to_contain_text("not being watched")
        gate.send_one_second()
        expect(page.locator(".card .reason")).to_have_text("North gate is back, blind for 10 s.")
    click_button(page.locator(".card"), "Acknowledge")
    expect(page.locator("#log")).to_contain_text("Ana acknowledged camera offline at North gate")


def test_history_and_export_include_every_action_and_the_time_to_acknowledge(page, site):
    alert_id = site.inject_alert(raised_s=time.time() - 20)
    apply_action_as("Ana", site, alert_id, "acknowledge")
    apply_action_as("Cleo", site, alert_id, "snooze", snooze_minutes=0.001)
    wait_until(lambda: get_alert_state(site, alert_id) == "new")
    page.goto(f"{site.url}#history")
    expect(page.locator(".record")).to_contain_text(
        re.compile("acknowledged after 2. s.*Ana acknowledged.*Cleo snoozed")
    )
    (row,) = csv.DictReader(requests.get(f"{site.url}api/alerts.csv").content.decode("utf-8-sig").splitlines())
    assert re.fullmatch(r"\S+ Ana: acknowledge; \S+ Cleo: snooze for 0.001 min", row["acts"])
    assert 20 <= float(row["acknowledged_after_s"]) < 30


def test_releasing_a_hold_needs_confirmation_and_states_when_evidence_is_deleted(page, site):
    alert_id = site.inject_alert(raised_s=time.time() - 100 * 86_400)
    apply_action_as("Ben", site, alert_id, "hold")
    page.goto(f"{site.url}#history")
    page.get_by_role("button", name="Held").dblclick()
    expect(page.get_by_role("dialog")).to_contain_text("within a minute")
    assert site.get_api_json(f"alerts/{alert_id}")["held"]
    confirm_dialog(page, "Release")
    wait_until(lambda: not site.get_api_json(f"alerts/{alert_id}")["held"])


def test_silence_uses_the_current_phase_and_phase_names_are_normalised_and_removable(page, site):
    site.inject_alert()
    for phase_name in ("Half-time", "half time", "hlaf-time", "HALF-TIME"):
        click_button(page, "Phase")
        page.get_by_label("A new phase").fill(phase_name)
        page.keyboard.press("Enter")
        expect(page.locator("#phase-menu")).to_be_hidden()
    click_button(page.locator(".card"), "This is normal here")
    expect_new_card_count(page, 0)
    silences = site.get_api_json("camera", name="gate")["learned"]["normal"]
    assert [silence["phase"] for silence in silences] == ["Half-time"]
    click_button(page, "Phase")
    click_button(page, "Remove hlaf-time")
    confirm_dialog(page, "Remove")
    wait_until(lambda: site.get_api_json("status")["phases"] == ["usual", "Half-time"])
    assert "stays" in site.post_api_json("phase/remove", phase="Usual").json()["detail"]


def test_open_history_updates_keeps_its_filters_and_shows_no_stale_rows(page, site):
    page.tolerated = FAILED_REQUEST_PREFIXES
    three_days_ago_s = time.time() - 3 * 86_400
    site.inject_alert(
        camera="hall", start_s=three_days_ago_s - 60, raised_s=three_days_ago_s, end_s=three_days_ago_s + 60
    )
    site.inject_alert(camera="hall", start_s=three_days_ago_s - 60, raised_s=three_days_ago_s, end_s=time.time() - 60)
    site.inject_alert()
    page.get_by_role("link", name="History").click()
    page.locator("[name=camera]").select_option("hall")
    expect(page.locator(".record")).to_contain_text([re.compile("Began .* · lasted 72 h 0 min · raised")])
    expect(page.locator("#found")).to_have_text("1 alert")
    page.reload()
    expect(page.locator("[name=camera]")).to_have_value("hall")
    site.inject_alert("running", "hall", raised_s=time.time() + 1)
    expect(page.locator(".record .kind")).to_have_text(["running", "standing"])
    expect(page.locator("#unseen")).to_contain_text("out of sight")
    expect(page.locator("#export")).to_have_attribute("href", re.compile("alerts.csv"))  # It is set after the rows.
    assert requests.get(site.url + page.locator("#export").get_attribute("href")).text.count("\n") == 3
    page.route("**/api/counts*", lambda route: route.abort())
    page.locator("[name=kind]").select_option("surge")
    expect(page.get_by_role("alert")).to_contain_text("The search failed")
    expect(page.locator(".record")).to_have_count(0)
    assert page.locator("#export").get_attribute("href") is None
