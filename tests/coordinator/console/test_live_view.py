"""The live view, in Chromium."""

import time
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.support.browser import (  # noqa: F401
    FAILED_REQUEST_PREFIXES,
    browser,
    click_button,
    evaluate_in_module,
    page,
    wait_until_cards_enabled,
)
from tests.support.console_site import (
    SPECIAL_CHARACTER_NAMES,
    create_site_directory,
    start_fake_cameras,
    start_local_site,
    start_site_process,
    wait_until,
)
from tests.support.servers import find_free_port

# ruff: noqa: F811

READ_PIXEL_SCRIPT = "c => [...c.getContext('2d').getImageData(c.width / 2, c.height / 4, 1, 1).data]"


@pytest.fixture
def site(page):
    with start_local_site(["gate", "hall", *SPECIAL_CHARACTER_NAMES]) as site:
        page.goto(site.url)
        expect(page.locator("h1")).to_have_text("No new alerts")
        yield site
        page.goto("data:,")


def get_alert_states(site):
    return {alert["id"]: alert["state"] for alert in site.get_api_json("alerts")}


def is_blue(canvas):
    red, _, blue, _ = canvas.evaluate(READ_PIXEL_SCRIPT)
    return red < 30 and blue > 200


def test_alert_is_pushed_and_its_acknowledgement_survives_a_restart(page):
    page.tolerated = FAILED_REQUEST_PREFIXES
    with create_site_directory(["gate"]) as site_directory:
        with start_site_process(site_directory) as url, start_fake_cameras(site_directory, "gate") as (gate,):
            page.goto(url)
            page.get_by_label("Your name").fill("Zoë <i>")
            expect(page.locator("h1")).to_have_text("No new alerts")
            gate.simulate_standing_person()
            card = page.locator("#new .card")
            expect(card).to_contain_text("Someone has stood still")
            expect(card.locator("a camera-scene")).to_have_attribute("drawn", "")
            assert is_blue(card.locator("canvas").first)
            click_button(card, "Acknowledge")
            expect(card).to_have_count(0)
            expect(page.locator("#toast")).to_contain_text("You acknowledged")
        expect(page.get_by_role("alert")).to_contain_text("No contact with the coordinator")
        with start_site_process(site_directory, urlsplit(url).port):
            expect(page.locator("#lost")).to_be_hidden()
            page.reload()
            expect(page.locator("#acknowledged")).to_contain_text("Acknowledged by Zoë <i>")
            expect(page.locator("#log")).to_contain_text("Zoë <i> acknowledged standing at gate")
            expect(page.get_by_label("Your name")).to_have_value("Zoë <i>")
            expect(card).to_have_count(0)
            page.goto("data:,")


def test_stalled_event_stream_shows_the_connection_banner(page, site):
    page.clock.install()
    page.reload()
    expect(page.locator("h1")).to_have_text("No new alerts")
    with site.running_site.lock_service():  # The coordinator hangs, with its connections open.

        def advance_clock_and_check_banner():
            page.clock.fast_forward(6000)
            return page.locator("#lost").is_visible()

        wait_until(advance_clock_and_check_banner)
        expect(page.locator("h1")).not_to_contain_text("alerts")
    expect(page.locator("#lost")).to_be_hidden()
    expect(page.locator("h1")).to_have_text("No new alerts")


def test_alerts_are_sorted_by_severity_and_labelled_when_ended_or_unobserved(page, site):
    site.inject_alert("running", score=4, end_s=time.time())
    site.inject_alert("standing", score=1, unobserved=True)
    site.inject_alert("stampede", score=22)
    site.inject_alert("camera_covered", score=8)
    expect(page.locator("#new .kind")).to_have_text(["stampede", "camera covered", "standing", "running"])
    cards = page.locator(".card")
    expect(cards.nth(2)).to_contain_text("Unobserved")
    expect(cards.nth(3)).to_contain_text("Ended")
    expect(cards.filter(has_text="This is normal here").locator(".kind")).to_have_text(["standing", "running"])


def test_shortcuts_apply_to_the_selected_card_when_a_higher_priority_alert_arrives(page, site):
    first_id = site.inject_alert(score=3)
    second_id = site.inject_alert("loitering", score=2)
    expect(page.locator(".card")).to_have_count(2)
    page.keyboard.press("ArrowDown")
    stampede_id = site.inject_alert("stampede", score=22)
    expect(page.locator(".card")).to_have_count(3)
    page.keyboard.press("d")
    expect(page.locator(".card")).to_have_count(2)
    assert get_alert_states(site) == {first_id: "new", second_id: "dismissed", stampede_id: "new"}
    page.keyboard.press("u")
    expect(page.locator(".card")).to_have_count(3)
    wait_until_cards_enabled(page)
    page.keyboard.press("n")  # The stampede is now selected, and cannot be silenced.
    page.keyboard.press("a")
    expect(page.locator("#acknowledged .kind")).to_have_text("stampede")
    wait_until_cards_enabled(page)
    page.keyboard.press("s")
    expect(page.locator("#new .kind")).to_have_text(["loitering"])
    page.get_by_label("Your name").press_sequentially("dana")
    assert get_alert_states(site) == {first_id: "snoozed", second_id: "new", stampede_id: "acknowledged"}
    assert "normal" not in [row["action"] for row in site.get_api_json("actions")]


def test_incident_is_one_card_and_names_are_escaped(page, site):
    congestion_ids = [site.inject_alert("congestion", name, score=12, incident="i") for name in SPECIAL_CHARACTER_NAMES]
    site.inject_alert("congestion", "gate", start_s=time.time() - 200, end_s=time.time() - 100)
    site.inject_alert("standing", "gate")
    site.inject_alert("standing", "hall")
    expect(page.locator(".card")).to_have_count(4)
    card = page.locator(".card").first
    expect(card.locator("h3 a")).to_have_text(SPECIAL_CHARACTER_NAMES)
    expect(page.locator(".tile strong")).to_have_text(["gate", "hall", *SPECIAL_CHARACTER_NAMES])
    click_button(card, "Acknowledge")
    wait_until(
        lambda: (
            {alert for alert, state in get_alert_states(site).items() if state == "acknowledged"} == set(congestion_ids)
        )
    )
    expect(page.locator("#log")).to_contain_text("congestion at <b>Süd</b>")
    expect(page.locator("main b")).to_have_count(0)


def test_duration_updates_without_recreating_the_card(page, site):
    site.inject_alert()
    card = page.locator(".card").element_handle()
    initial_duration = page.locator(".lasted").inner_text()
    site.inject_alert("camera_frozen", "hall", score=0)
    expect(page.locator(".card")).to_have_count(2)
    expect(page.locator(".lasted").first).not_to_have_text(initial_duration)
    assert card.evaluate("card => card.isConnected")


def test_new_alert_and_expired_snooze_each_play_a_tone(page, site):
    page.evaluate("() => { window.tones = 0; OscillatorNode.prototype.connect = (next) => (tones++, next); }")
    page.locator("h1").click()
    expect(page.locator("#sound")).to_have_text("Sound on")
    alert_id = site.inject_alert()
    expect(page.locator(".card")).to_have_count(1)
    tones_per_alert = page.evaluate("tones")
    site.post_api_json(f"alerts/{alert_id}", action="snooze", minutes=0.015)
    expect(page.locator(".card")).to_have_count(0)
    expect(page.locator(".card")).to_have_count(1)
    assert page.evaluate("tones") == 2 * tones_per_alert > 0


def test_page_indicates_when_the_browser_blocks_audio(page, site):
    evaluate_in_module(page, "console/sound.js", "module.audio.suspend()")
    expect(page.locator("#sound")).to_contain_text("Sound blocked")
    page.locator("#sound").click()
    expect(page.locator("#sound")).to_have_text("Sound on")


def test_dismiss_does_not_suppress_alerts_and_silence_does_until_undone(page, site):
    card = page.locator("#new .card")

    def simulate_dwell_and_count_alerts():
        gate.simulate_departure(gate.simulate_standing_person())
        return len(site.get_api_json("alerts", kind="standing"))

    with start_fake_cameras(site.site_directory, "gate") as (gate,):
        assert simulate_dwell_and_count_alerts() == 1
        click_button(card, "Dismiss")
        expect(card).to_have_count(0)
        assert simulate_dwell_and_count_alerts() == 2
        click_button(card, "This is normal here")
        expect(card).to_have_count(0)
        assert site.get_api_json("camera", name="gate")["learned"]["normal"]
        assert simulate_dwell_and_count_alerts() == 2
        click_button(page, "Undo")
        expect(card).to_have_count(1)
        assert simulate_dwell_and_count_alerts() == 3


def test_tiles_show_snapshot_count_and_health_and_a_camera_move_can_be_confirmed(page, site):
    with start_fake_cameras(site.site_directory, "gate", "hall") as (gate, hall):
        gate.send_measurement_window({1: (100, 400, 30), 2: (600, 400, -30)})
        hall.send_one_second(fault="moved")
        tiles = page.locator(".tile")
        expect(tiles.first).to_contain_text("2 people")
        expect(tiles.nth(1)).to_contain_text("moved")
        wait_until(lambda: is_blue(tiles.first.locator("canvas")))
        click_button(page.locator(".card"), "Confirm")
        expect(page.locator("#log")).to_contain_text("confirmed the view of hall")
        assert site.get_api_json("alerts", open=True) == []


def test_phase_switches_to_a_new_name_and_back_to_an_existing_one(page, site):
    click_button(page, "Phase")
    page.get_by_label("A new phase").fill("<b>half time</b>")
    page.keyboard.press("Enter")
    expect(page.locator("#phase")).to_have_text("<b>half time</b>")
    click_button(page, "Phase")
    click_button(page.locator("#phases"), "usual")
    wait_until(lambda: site.get_api_json("status")["phase"] == "usual")


def test_warnings_are_shown_and_no_view_overflows_a_phone_viewport(page):
    page.set_viewport_size({"width": 390, "height": 844})
    settings = f"commissioning = true\nmqtt.url = 'mqtt://127.0.0.1:{find_free_port()}'"
    with start_local_site(["W" * 100], settings) as site:
        site.inject_alert(camera="W" * 100)
        for view, selector in (("live", ".card"), ("history", ".record"), ("camera", "#trouble .note")):
            page.goto(f"{site.url}#{view}")
            expect(page.locator(selector)).to_be_visible()
            assert page.evaluate("document.documentElement.scrollWidth") == 390
        expect(page.locator("#warnings p")).to_contain_text(["Commissioning", "not reaching mqtt"])
        page.goto("data:,")
