"""Chromium for page tests. Import both fixtures: `from tests.support.browser import browser, page`."""

from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.servers import wait_until

CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
LOCAL_URL_PREFIXES = ("file:", "data:", "http://127.0.0.1:", "https://127.0.0.1:")
FAILED_REQUEST_PREFIXES = ("Failed to load resource",)


@pytest.fixture(scope="module")
def browser(program):
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=program("chromium"), args=CHROMIUM_FLAGS)
        yield chromium
        chromium.close()


@pytest.fixture
def page(browser):
    """A 1920x1080 page. The test fails if it logs an error or requests a URL outside this machine.

    A test that expects errors lists their prefixes in `page.tolerated`.
    """
    page = browser.new_page(viewport={"width": 1920, "height": 1080}, locale="en-GB", timezone_id="Asia/Kolkata")
    page.tolerated = ()
    errors = []

    def record_console_error(message):
        if message.type == "error":
            errors.append(message.text)

    def record_external_request(request):
        if not request.url.startswith(LOCAL_URL_PREFIXES):
            errors.append(request.url)

    page.on("console", record_console_error)
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("request", record_external_request)
    yield page
    page.close()
    assert not [error for error in errors if not error.startswith(page.tolerated)]


def click_button(container, name):
    container.get_by_role("button", name=name).click()


def confirm_dialog(page, name):
    click_button(page.get_by_role("dialog"), name)


def evaluate_in_module(page, module_path, expression):
    """Return the value of `expression`, in which `module` is the instance of `web/<module_path>` that `page` runs."""
    return page.evaluate(f"url => import(url).then(module => {expression})", f"/web/{module_path}")


def wait_until_cards_enabled(page):
    """Wait until the cards on `page` accept clicks and key presses again."""
    expect(page.locator(".card [aria-disabled=true]")).to_have_count(0)
    settle_ms = evaluate_in_module(page, "shared/elements.js", "module.SETTLE_MS")
    has_settled = f"performance.now() >= module.outlinedMs + {settle_ms}"
    wait_until(lambda: evaluate_in_module(page, "console/choice.js", has_settled), description="the end of SETTLE_MS")


@contextmanager
def freeze_page_clock(page):
    """Stop `performance.now()` in `page`, so that the block runs within SETTLE_MS however slow the machine is."""
    page.evaluate("() => { const frozenMs = performance.now(); performance.now = () => frozenMs; }")
    yield
    page.evaluate("delete performance.now")
