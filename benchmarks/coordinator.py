"""The coordinator's CPU utilisation with 100 to 1,000 cameras of 20 people each, over encrypted sockets.

This process is the coordinator, with all its threads: it decrypts, evaluates, learns, stores and acknowledges batches,
and builds its status once per second. A child process simulates all cameras.
"""

import dataclasses
import multiprocessing
import socket
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import zmq
from msgspec.structs import replace

from common.config.site import load_site
from common.protocol.link import KeyPair, LinkConfig, Uplink, raise_open_file_limit
from common.protocol.messages import Ack, BatchEnvelope, Heartbeat, NodeHeartbeatReply, Region, pack_message
from common.runtime.process import ProcessRole, configure_process
from coordinator.service.runtime import RuntimeConfig, SiteRuntime
from coordinator.storage.cameras import load_camera
from coordinator.storage.store import open_database
from edge.batcher import Batcher
from tests.support.inputs import make_walking_paths
from tests.support.simulation import START_TIME_S, generate_observations

DURATION_S = 135
WARMUP_S = 75  # not timed; after it every model is in use, and every camera sends summaries
HEARTBEAT_INTERVAL_S = 3
SCENE_COUNT = 10
POSITION_NOISE_M = 0.025  # standard deviation, similar to the tracker's
REGIONS = [Region(cell, 25, 6, 90, 13) for cell in range(36, 70)]
DEFAULT_CAMERA_COUNTS = 100, 500, 1000


def generate_scene_batches(seed, start_s):
    """Return the batches of corridor `seed`, with 20 noisy tracks in view, from the Unix time `start_s`."""
    rng = np.random.default_rng(seed)
    noisy_paths = []
    for path in make_walking_paths(260, interval_s=0.77, start_s=-seed, seed=seed, rate_hz=5):
        visible_path = path[path[:, 0] > 0]
        noise = rng.normal(0, POSITION_NOISE_M, visible_path.shape) * (0, 1, 1)
        noisy_paths.append(visible_path + noise)

    batcher = Batcher("", None, epoch=1)
    offset_s = start_s - START_TIME_S
    point_offset = np.array([0, offset_s, 0, 0, 0, 0])
    batches = []
    for observation in generate_observations(noisy_paths, DURATION_S):
        shifted_observation = dataclasses.replace(
            observation, until_s=observation.until_s + offset_s, points=observation.points + point_offset
        )
        batches.append(replace(batcher.build_batch(shifted_observation), regions=REGIONS))
    return batches


def simulate_cameras(link, camera_count, pipe):
    """Send batches over `link` from `camera_count` sockets, staggered evenly within every second.

    Write to `pipe` the fraction of batches that were stored within 1 s, and the maximum latency in seconds.
    """
    raise_open_file_limit()
    zmq.Context.instance().set(zmq.MAX_SOCKETS, camera_count)
    scenes = [generate_scene_batches(seed, round(time.time())) for seed in range(SCENE_COUNT)]
    uplinks = [Uplink(link) for _ in range(camera_count)]
    stored_counts = [0] * camera_count
    backlog_sizes = []
    for index, uplink in enumerate(uplinks):
        while not uplink.send(Heartbeat(f"c{index}", 0, time.time())):
            time.sleep(0.01)
    pipe.send("connected")
    start_s = time.monotonic()
    for elapsed_s in range(DURATION_S):
        for index, uplink in enumerate(uplinks):
            sleep_until(start_s + elapsed_s + index / camera_count)
            while reply := uplink.receive(0):
                if isinstance(reply, Ack):
                    stored_counts[index] = reply.stored_position[1]
            backlog_sizes.append(elapsed_s - stored_counts[index])
            batch = replace(scenes[index % SCENE_COUNT][elapsed_s], camera=f"c{index}")
            previous_position = min(elapsed_s, 1), elapsed_s
            assert uplink.send(BatchEnvelope(previous_position, pack_message(batch)))
            if elapsed_s % HEARTBEAT_INTERVAL_S == index % HEARTBEAT_INTERVAL_S:
                uplink.send(Heartbeat(batch.camera, 0, time.time()))
    on_time_fraction = np.mean(np.equal(backlog_sizes, 0))
    max_latency_s = max(backlog_sizes) + 1
    pipe.send((on_time_fraction, max_latency_s))
    pipe.recv()  # Keep the sockets open: closing one discards its unsent messages.


def sleep_until(deadline_s):
    """Sleep until the monotonic clock reaches `deadline_s`."""
    time.sleep(max(deadline_s - time.monotonic(), 0))


def start_coordinator(camera_count, site_directory):
    """Start a site of `camera_count` cameras in `site_directory`. Return its runtime and the cameras' link."""
    site_file = site_directory / "site.toml"
    site_file.write_text("".join(f'[cameras.c{index}]\nsource = "c"\n' for index in range(camera_count)))
    with socket.create_server(("127.0.0.1", 0)) as probe_socket:
        address = f"tcp://127.0.0.1:{probe_socket.getsockname()[1]}"
    coordinator_keys = KeyPair.generate()
    camera_keys = KeyPair.generate()
    runtime_config = RuntimeConfig(
        site_file=site_file,
        listen_address=address,
        coordinator_keys=coordinator_keys,
        camera_public_key=camera_keys.public,
        node_heartbeat_reply=NodeHeartbeatReply("", ""),
        is_distributed=False,
        control_socket=site_directory / "control",
    )
    configure_process(ProcessRole.COORDINATOR_ACTOR)
    runtime = SiteRuntime(load_site(site_file), runtime_config)
    return runtime, LinkConfig(address, coordinator_keys.public, camera_keys)


def benchmark_coordinator(camera_count, site_directory):
    """Print the CPU utilisation, memory and latency with `camera_count` cameras, storing in `site_directory`."""
    runtime, link = start_coordinator(camera_count, site_directory)
    spawn_context = multiprocessing.get_context("spawn")
    pipe, child_pipe = spawn_context.Pipe()
    sender = spawn_context.Process(target=simulate_cameras, args=(link, camera_count, child_pipe), daemon=True)
    sender.start()
    child_pipe.close()
    pipe.recv()

    start_s = time.monotonic()
    clock_samples = []
    for elapsed_s in range(1, DURATION_S + 1):
        sleep_until(start_s + elapsed_s)
        status = runtime.get_status()
        clock_samples.append((time.process_time(), time.monotonic()))
    on_time_fraction, max_latency_s = pipe.recv()
    time.sleep(max_latency_s + 1)
    pipe.send("stop")
    sender.join()
    runtime.stop()

    with open_database(runtime.site.data_dir) as database:
        assert all(load_camera(database, name).stored_position == (1, DURATION_S) for name in runtime.site.cameras)
    assert not any(status.dropped_messages.values())
    cpu_time_s, wall_time_s = np.subtract(clock_samples[-1], clock_samples[WARMUP_S - 1])
    people_per_camera = sum(camera.people for camera in status.cameras) / camera_count
    rss_mb = psutil.Process().memory_info().rss / 1e6
    print(
        f"{camera_count:4} cameras of {people_per_camera:.0f} people: {cpu_time_s / wall_time_s:.0%} of a core, "
        f"{1000 * cpu_time_s / wall_time_s / camera_count:.2f} ms per batch, {rss_mb:.0f} MB; "
        f"{on_time_fraction:.1%} of batches stored within 1 s, all within {max_latency_s} s"
    )


def main(*camera_counts):
    """Run the benchmark once for each of `camera_counts`."""
    for camera_count in camera_counts or DEFAULT_CAMERA_COUNTS:
        with TemporaryDirectory() as site_directory:
            benchmark_coordinator(int(camera_count), Path(site_directory))
