"""Many live RTSP cameras and their server on this machine: skipped frames, alert latency, and memory."""

import json
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from numpy.random import default_rng

from crowdwatch.synthetic import (
    SyntheticScene,
    create_demo_scenes,
    create_stationary_person,
    generate_crowd,
    write_video,
)
from tests.support.processes import CommandProcess, SiteClient
from tests.support.servers import MediaServer, wait_until

STREAM_COUNT = 6  # several cameras read one stream, in separate RTSP sessions
SCENE_DURATION_S = 150
PEOPLE_PER_MINUTE = 50  # keeps about ten people in view
FRAME_RATE_HZ = 10
STARTUP_TIMEOUT_S = 600
WARMUP_S = 10
POLL_INTERVAL_S = 0.2


def measure_pss_mb(processes):
    """Return the total proportional set size of `processes`, in megabytes."""
    return sum(process.memory_full_info().pss for process in processes) / 1e6


def write_stream_video(stream_index, path):
    """Render the scene of stream `stream_index`, a crowd and one stationary person, to `path`."""
    rng = default_rng(stream_index)
    stationary_person = create_stationary_person(rng, 20 + 12 * stream_index, 45)
    crowd = generate_crowd(rng, 10, SCENE_DURATION_S - 10, PEOPLE_PER_MINUTE)
    corridor = create_demo_scenes()[stream_index % 3].corridor
    write_video(SyntheticScene("", corridor, [stationary_person, *crowd], SCENE_DURATION_S), path)


@contextmanager
def start_stadium(camera_count, *options):
    """Start `crowdwatch run` with `options`. Yield its process and site client once `camera_count` cameras report."""
    with TemporaryDirectory() as directory, MediaServer(Path(directory)) as server:
        for stream_index in range(min(STREAM_COUNT, camera_count)):
            video = Path(directory, f"{stream_index}.mp4")
            write_stream_video(stream_index, video)
            server.publish_video(video, str(stream_index))
        urls = {f"c{index}": server.build_stream_url(index % STREAM_COUNT) for index in range(camera_count)}
        site_toml = "".join(f'[cameras.{name}]\nsource = "{url}"\n' for name, url in urls.items())
        site = SiteClient(Path(directory), site_toml)
        with CommandProcess("run", site.path, *options) as service:
            start_s = time.time()
            service.wait_for_output("Console")
            wait_until(lambda: site.has_observations_since(start_s, *urls), STARTUP_TIMEOUT_S, "all cameras' batches")
            print(
                f"All {camera_count} cameras were reporting {time.time() - start_s:.0f} s after the start", flush=True
            )
            time.sleep(WARMUP_S)
            yield service, site


def get_camera_statuses(site):
    """Return the `cameras` list of `crowdwatch status --json` for `site`."""
    return json.loads(site.run_site_command("status", "--json"))["cameras"]


def compute_counter_deltas(initial_statuses, final_statuses, field):
    """Return the increase of the counter `field` from `initial_statuses` to `final_statuses`, per camera."""
    return [final[field] - initial[field] for initial, final in zip(initial_statuses, final_statuses, strict=True)]


def measure_alert_latencies_s(site, start_s, duration_s):
    """Poll `site` for `duration_s` seconds from the Unix time `start_s`. Return every new alert's storage latency."""
    latency_s_by_id = {}
    while time.time() - start_s < duration_s:
        for alert_id, raised_s in site.query_store("SELECT id, raised_s FROM alerts WHERE raised_s > ?", start_s):
            latency_s_by_id.setdefault(alert_id, time.time() - raised_s)
        time.sleep(POLL_INTERVAL_S)
    return list(latency_s_by_id.values())


def print_alert_counts(site):
    """Print the alert counts of `site` by kind, stream and position.

    Every loop of a stream has one stationary person, at the centre. Any other alert is false.
    """
    alert_counts = Counter()
    for alert in site.list_stored_alerts():
        stream_index = int(alert["camera"].removeprefix("c")) % STREAM_COUNT
        rounded_x = round(alert["x"] or 0, -1)
        alert_counts[alert["kind"], stream_index, rounded_x] += 1
    for (kind, stream_index, x), count in sorted(alert_counts.items()):
        print(f"{count:4} {kind} on stream {stream_index}, near x = {x:g}")


def main(camera_count=80, duration_s=600):
    """Run `camera_count` cameras for `duration_s` seconds, and print the metrics."""
    camera_count = int(camera_count)
    duration_s = float(duration_s)
    with start_stadium(camera_count) as (service, site):
        initial_statuses = get_camera_statuses(site)
        start_s = time.time()
        psutil.cpu_percent()  # starts the measurement interval
        latencies_s = measure_alert_latencies_s(site, start_s, duration_s)
        cpu_percent = psutil.cpu_percent()
        final_statuses = get_camera_statuses(site)
        camera_processes = service.list_processes("ray::LiveCamera")

        skipped_frame_count = sum(compute_counter_deltas(initial_statuses, final_statuses, "skipped_frames"))
        total_frame_count = FRAME_RATE_HZ * duration_s * camera_count
        ((head_count,),) = site.query_store("SELECT avg(people) FROM head_counts WHERE camera != ''")
        ((outage_count,),) = site.query_store("SELECT count(*) FROM blind WHERE start_s > ?", start_s)
        print(f"{skipped_frame_count / total_frame_count:.2%} of frames skipped, and {outage_count} outages")
        print(f"CPU utilisation was {cpu_percent:.0f}%, with up to {head_count:.0f} people per camera")
        print(f"{len(latencies_s)} alerts, stored within {max(latencies_s):.2f} s")

        cameras_mb = measure_pss_mb(camera_processes)
        other_mb = measure_pss_mb(service.list_processes()) - cameras_mb
        print(f"{cameras_mb / camera_count:.0f} MB per camera, and {other_mb:.0f} MB for the other processes")
        print_alert_counts(site)
