"""Signing in and out over TLS, in Chromium."""

from urllib.parse import urlsplit

import pytest
import requests
from playwright.sync_api import expect

from tests.support.browser import browser, click_button, evaluate_in_module  # noqa: F401
from tests.support.console_site import create_site_directory, start_site_process
from tests.support.servers import create_self_signed_certificate

# ruff: noqa: F811

PASSWORD = "p@ss #/:%?"


@pytest.fixture
def site_directory(program):
    users = f'users = {{ ana = "{PASSWORD}", wall = "screen" }}\nread_only = ["wall"]'
    with create_site_directory(
        settings=f'[console]\n{users}\ncertificate = "server.pem"\nkey = "server.key"'
    ) as site_directory:
        create_self_signed_certificate(site_directory, program("openssl"))
        yield site_directory


def open_page_with_credentials(browser, name, password):
    """Return a page that answers only its first authentication challenge, and the list of challenged realms."""
    page = browser.new_page(ignore_https_errors=True)
    challenged_realms = []
    session = page.context.new_cdp_session(page)

    def handle_challenge(event):
        if challenged_realms:
            challenge_response = {"response": "CancelAuth"}
        else:
            challenge_response = {"response": "ProvideCredentials", "username": name, "password": password}
        challenged_realms.append(event["authChallenge"]["realm"])
        session.send(
            "Fetch.continueWithAuth", {"requestId": event["requestId"], "authChallengeResponse": challenge_response}
        )

    session.on("Fetch.authRequired", handle_challenge)
    session.on(
        "Fetch.requestPaused", lambda event: session.send("Fetch.continueRequest", {"requestId": event["requestId"]})
    )
    session.send("Fetch.enable", {"handleAuthRequests": True})
    return page, challenged_realms


def test_login_preserves_the_url_and_sign_out_requires_a_new_login(browser, site_directory):
    page, challenged_realms = open_page_with_credentials(browser, "ana", PASSWORD)
    with start_site_process(site_directory) as url:
        page.goto(f"{url}#history")
        expect(page.locator("#found")).to_have_text("0 alerts")
        expect(page.get_by_label("Your name")).to_have_value("ana")
        cookies = {cookie["name"]: cookie["value"] for cookie in page.context.cookies()}

        def request_status():
            return requests.get(f"{url}api/status", cookies=cookies, verify=site_directory / "server.pem")

        assert request_status().ok
        assert len(challenged_realms) == 1
        click_button(page, "Sign out")
        expect(page.locator("h1")).to_contain_text("You are signed out")
        assert request_status().status_code == 401
        page.get_by_role("link", name="Open the console").click()
        expect(page.locator("h1")).to_have_text("You are not signed in.")
        assert len(set(challenged_realms)) == 2
    page.close()


def test_session_survives_a_restart_and_a_password_change_ends_it_without_lockout(browser, site_directory):
    page, challenged_realms = open_page_with_credentials(browser, "ana", PASSWORD)
    page.clock.install()
    with start_site_process(site_directory) as url:
        page.goto(url)
        expect(page.locator("#headline")).to_have_text("No new alerts")
    expect(page.locator("#lost")).to_contain_text("No contact")
    with start_site_process(site_directory, urlsplit(url).port):
        expect(page.locator("#lost")).to_be_hidden()
    site_file = site_directory / "site.toml"
    site_file.write_text(site_file.read_text().replace(PASSWORD, "new"))
    with start_site_process(site_directory, urlsplit(url).port):
        expect(page.locator("#lost")).to_contain_text("You are signed out")
        requested_urls = []

        def record_request(request):
            if "picture" not in request.url:
                requested_urls.append(request.url)

        page.on("request", record_request)
        page.clock.run_for(10 * evaluate_in_module(page, "console/coordinator.js", "module.RETRY_MS"))
        assert (requested_urls, len(challenged_realms)) == ([], 1)
        assert requests.get(f"{url}api/status", auth=("ana", "new"), verify=site_directory / "server.pem").ok
    page.close()


def test_read_only_user_can_view_alerts_but_not_modify_them(browser, site_directory):
    page, _ = open_page_with_credentials(browser, "wall", "screen")
    with start_site_process(site_directory) as url:
        options = {"verify": site_directory / "server.pem"}
        alert_id = requests.post(f"{url}api/test-alert", auth=("ana", PASSWORD), **options).json()["id"]
        page.goto(url)
        expect(page.locator(".card")).to_be_visible()
        expect(page.locator("main").get_by_role("button")).to_have_count(0)
        response = requests.post(
            f"{url}api/alerts/{alert_id}", json={"action": "dismiss"}, auth=("wall", "screen"), **options
        )
        assert (response.status_code, response.json()["detail"]) == (403, "wall may look, but not act.")
        click_button(page, "Sign out")
        expect(page.locator("h1")).to_contain_text("You are signed out")
    page.close()
