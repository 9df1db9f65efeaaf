"""The console's load time and alert latency, with 80 cameras and 100,000 stored alerts.

The coordinator runs in a separate process. Fake cameras send scripted tracks and snapshots over the real link.
"""

import shutil
import statistics
import threading
import time
from contextlib import closing

import msgspec
from playwright.sync_api import sync_playwright

from coordinator.records.alerts import LiveAlert
from coordinator.storage import store
from tests.support.big_site import PLAN_SETTING, build_stadium_cameras
from tests.support.browser import CHROMIUM_FLAGS
from tests.support.console_site import create_site_directory, start_fake_cameras, start_site_process, wait_until

CAMERA_SETTINGS = build_stadium_cameras()
CAMERA_NAMES = list(CAMERA_SETTINGS)
STORED_ALERT_COUNT = 100_000
OPEN_ALERT_COUNT = 20
HISTORY_DURATION_S = 80 * 86_400
ALERT_KINDS = "standing", "running", "loitering"
PEOPLE_PER_CAMERA = 5
CROSSING_DURATION_S = 15
SPEED_PX_PER_S = 40  # 1.25 m/s
LANE_SPACING_PX = 80
TRIAL_COUNT = 7
# Resolves one animation frame after the condition holds, to the Unix time and the seconds since navigation started.
WAIT_FOR_PAINT_SCRIPT = """async () => {
    do await new Promise(requestAnimationFrame); while (!(%s));
    await new Promise(requestAnimationFrame);
    return [Date.now() / 1000, performance.now() / 1000];
}"""


def build_alert_row(index, current_time_s):
    """Return row `index` of the `alerts` table. Row 0 is raised at `current_time_s`, and later rows are older."""
    raised_s = current_time_s - HISTORY_DURATION_S * index / STORED_ALERT_COUNT
    is_open = index < OPEN_ALERT_COUNT
    alert = LiveAlert(
        id=str(index),
        camera=CAMERA_NAMES[index % len(CAMERA_NAMES)],
        kind=ALERT_KINDS[index % len(ALERT_KINDS)],
        start_s=raised_s - 30,
        raised_s=raised_s,
        end_s=None if is_open else raised_s + 20,
        x=320,
        y=240,
        score=1,
        reason="Someone has stood still for 30 s. Of 1,200 people seen, none spent time here.",
        path=[(8 * point_index, 240) for point_index in range(40)],
        phase="usual",
        unobserved=is_open,
    )
    return alert.id, alert.camera, alert.kind, raised_s, is_open, False, msgspec.json.encode(alert).decode()


def fill_store(data_directory):
    """Create a store with `STORED_ALERT_COUNT` alerts in `data_directory`."""
    current_time_s = time.time()
    rows = (build_alert_row(index, current_time_s) for index in range(STORED_ALERT_COUNT))
    with closing(store.connect_database(data_directory, create=True)) as database, database:
        database.executemany("INSERT INTO alerts VALUES (?, ?, ?, ?, ?, ?, ?)", rows)


def send_batches(cameras, fault_times_s, stop_event):
    """Send one batch per second from each of `cameras` until `stop_event` is set.

    A camera whose name is a key of `fault_times_s` reports the fault "covered". The Unix time of its first such batch
    is stored as the value.
    """
    elapsed_s = 0
    while not stop_event.is_set():
        crossing_index, crossing_time_s = divmod(elapsed_s, CROSSING_DURATION_S)
        start_x = SPEED_PX_PER_S * crossing_time_s
        segments = {}
        for lane in range(1, PEOPLE_PER_CAMERA + 1):
            track_id = crossing_index * PEOPLE_PER_CAMERA + lane
            y = LANE_SPACING_PX * lane
            segments[track_id] = (start_x, y), (start_x + SPEED_PX_PER_S, y)
        ended_track_ids = list(segments) if crossing_time_s == CROSSING_DURATION_S - 1 else []
        for camera in cameras:
            if camera.name in fault_times_s:
                if fault_times_s[camera.name] is None:
                    fault_times_s[camera.name] = time.time()
                camera.send_one_second(fault="covered")
            else:
                camera.send_one_second(segments, ended_track_ids=ended_track_ids)
            stop_event.wait(1 / len(cameras))
        elapsed_s += 1


def wait_for_cards(page, card_count):
    """Wait until `page` shows `card_count` alerts and all cameras. Return the times of `WAIT_FOR_PAINT_SCRIPT`."""
    condition = (
        f"document.querySelectorAll('.card').length == {card_count}"
        f" && document.querySelectorAll('#overview a').length == {len(CAMERA_NAMES)}"
    )
    return page.evaluate(WAIT_FOR_PAINT_SCRIPT % condition)


def measure_latencies(browser, url, fault_times_s):
    """Return latencies in seconds, by label, of the console at `url`. Every trial adds a fault to `fault_times_s`."""
    latencies_s = {"Page usable": [], "New alert shown": [], "History of a day": []}
    for card_count, camera_name in enumerate(CAMERA_NAMES[-TRIAL_COUNT:], OPEN_ALERT_COUNT):
        page = browser.new_page(viewport={"width": 1920, "height": 1080})  # starts with an empty cache
        page.goto(url, wait_until="commit")
        _, load_duration_s = wait_for_cards(page, card_count)
        latencies_s["Page usable"].append(load_duration_s)

        fault_times_s[camera_name] = None
        alert_painted_s, _ = wait_for_cards(page, card_count + 1)
        latencies_s["New alert shown"].append(alert_painted_s - fault_times_s[camera_name])

        history_requested_s = page.evaluate("location.hash = 'history', Date.now() / 1000")
        history_painted_s, _ = page.evaluate(WAIT_FOR_PAINT_SCRIPT % "document.querySelector('.record')")
        latencies_s["History of a day"].append(history_painted_s - history_requested_s)
        page.close()
    return latencies_s


def main():
    """Print the median and maximum latencies as a Markdown table."""
    fault_times_s = {}
    stop_event = threading.Event()
    with create_site_directory(CAMERA_SETTINGS, PLAN_SETTING) as site_directory, sync_playwright() as playwright:
        fill_store(site_directory / "data")
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS)
        with start_site_process(site_directory) as url, start_fake_cameras(site_directory, *CAMERA_NAMES) as cameras:
            threading.Thread(target=send_batches, args=(cameras, fault_times_s, stop_event), daemon=True).start()
            wait_until(lambda: all(camera.stored_position > (1, 1) for camera in cameras))
            latencies_s = measure_latencies(browser, url, fault_times_s)
            stop_event.set()
    print(f"| {len(CAMERA_NAMES)} cameras, {STORED_ALERT_COUNT:,} alerts | Median, s | Worst of {TRIAL_COUNT}, s |")
    print("|---|--:|--:|")
    for label, samples_s in latencies_s.items():
        print(f"| {label} | {statistics.median(samples_s):.2f} | {max(samples_s):.2f} |")
