"""The console, authenticated over TLS, while a real RTSP camera and its node fail and recover."""

import re
import shlex
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from crowdwatch.synthetic import create_demo_scenes, write_video
from tests.support.browser import CHROMIUM_FLAGS
from tests.support.network import HOST_ADDRESSES, NamespaceNetwork
from tests.support.processes import CommandProcess, SiteClient
from tests.support.servers import MediaServer

pytestmark = pytest.mark.long
LONG_TIMEOUT = {"timeout": 180_000}
CONSOLE_SETTINGS = 'users.ana = "secret"\ncertificate = "server.pem"\nkey = "server.key"\n'


@pytest.mark.browser
@pytest.mark.ray
@pytest.mark.root
def test_console_shows_the_outage_and_recovery_of_a_camera_and_a_node(program, tmp_path):
    for name in ("ip", "mediamtx", "ffmpeg", "openssl"):
        program(name)
    video_path = tmp_path / "hall.mp4"
    write_video(create_demo_scenes()[0], video_path)
    with ExitStack() as stack:
        network = stack.enter_context(NamespaceNetwork())
        server = stack.enter_context(MediaServer(tmp_path, network.get_command_prefix("north")))
        stream = server.publish_video(video_path, "hall")
        site = SiteClient(
            tmp_path, f'[cameras.a]\nlabel = "Hall"\nnode = "north"\nsource = "{server.build_stream_url("hall")}"'
        )
        site.path.write_text(site.path.read_text() + CONSOLE_SETTINGS)
        key_path = tmp_path / "node.key"
        site.run_site_command("keys", "--out", key_path)
        head = CommandProcess(
            "coordinator", site.path, "--address", HOST_ADDRESSES["head"], prefix=network.get_command_prefix("head")
        )
        stack.enter_context(head)
        node_arguments = (
            "node",
            "north",
            "--join",
            HOST_ADDRESSES["head"],
            "--key",
            key_path,
            "--data-dir",
            tmp_path / "north",
        )
        node = stack.enter_context(CommandProcess(*node_arguments, prefix=network.get_command_prefix("north")))

        chromium_wrapper = tmp_path / "chromium"
        chromium_wrapper.write_text(
            f'#!/bin/sh\nexec {shlex.join([*network.get_command_prefix("head"), program("chromium")])} "$@"'
        )
        chromium_wrapper.chmod(0o700)
        browser = stack.enter_context(sync_playwright()).chromium.launch(
            executable_path=chromium_wrapper, args=CHROMIUM_FLAGS
        )
        page = browser.new_page(ignore_https_errors=True, http_credentials={"username": "ana", "password": "secret"})
        page.goto(head.wait_for_output(r"Console: (https\S+)")[1])
        tile = page.locator(".tile")
        offline_card = page.locator("#new .card").filter(has_text="camera offline")

        def acknowledge_recovery():
            expect(tile).to_have_attribute("data-state", "watching", **LONG_TIMEOUT)
            expect(offline_card).to_contain_text(
                [re.compile(r"Hall is back, (blind|out of contact) for \d")], **LONG_TIMEOUT
            )
            offline_card.get_by_role("button", name="Acknowledge").click()
            expect(offline_card).to_have_count(0)

        expect(tile).to_have_attribute("data-state", "watching", **LONG_TIMEOUT)
        stream.kill()
        expect(offline_card).to_contain_text("not being watched", **LONG_TIMEOUT)
        server.publish_video(video_path, "hall")
        acknowledge_recovery()
        node.kill_all_processes()
        expect(offline_card).to_contain_text("is not heard from", **LONG_TIMEOUT)
        expect(page.locator("#warnings")).to_contain_text("Node north is missing", **LONG_TIMEOUT)
        node.start_process()
        acknowledge_recovery()
        expect(page.locator("#warnings p")).to_have_count(0, **LONG_TIMEOUT)
        expect(page.locator("#log")).to_contain_text("ana acknowledged camera offline at Hall")
