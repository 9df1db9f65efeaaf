"""A live site without Ray, and fake cameras that send scripted batches. All connections are local.

`python -m tests.support.console_site DIRECTORY PORT` serves the site in DIRECTORY until it is killed.
"""

import itertools
import queue
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import cv2
import msgspec
import numpy as np
import requests
import zmq

from common.config.site import load_site
from common.geometry.calibration import Calibration
from common.protocol.link import KeyPair, LinkConfig, Uplink
from common.protocol.messages import (
    Ack,
    BatchEnvelope,
    NodeHeartbeatReply,
    SnapshotReply,
    SnapshotRequest,
    ViewMetadata,
    pack_message,
)
from coordinator.console.server import ConsoleServer
from coordinator.records.alerts import Alert
from coordinator.service.clock import read_clock
from coordinator.service.runtime import RuntimeConfig, SiteRuntime
from edge.batcher import Batcher
from edge.records.observation import Observation

SPECIAL_CHARACTER_NAMES = ["<b>Süd</b>", "=1+1", "a/#"]
FRAME_SIZE = (640, 480)
PX_PER_M = 32
FRAME_CENTRE_PX = (320, 240)
PERSON_SIZE_PX = (16, 54)
GROUND_CALIBRATION = Calibration.from_matrix(np.diag([1 / PX_PER_M, 1 / PX_PER_M, 1]), "given")
BLUE_JPEG = cv2.imencode(".jpg", np.full((480, 640, 3), (255, 0, 0), np.uint8))[1].tobytes()
CLOCK_LAG_S = 240  # a fake camera's clock starts this far in the past, so that it can run faster than real time
POLL_INTERVAL_S = 0.02
MEASUREMENT_WINDOW_S = 14  # a line's flow needs 10 s of data


def format_toml_value(text):
    return msgspec.json.encode(text).decode()


@contextmanager
def create_site_directory(cameras=("gate", "hall"), settings=""):
    """Yield a temporary site directory, with a path short enough for a Unix socket.

    `cameras` lists names, or maps each name to additional TOML settings. `settings` is the top-level TOML.
    """
    settings_by_camera = cameras if isinstance(cameras, dict) else dict.fromkeys(cameras, "")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory_name:
        directory = Path(directory_name)
        (directory / "data").mkdir()
        camera_tables = "".join(
            f'\n[cameras.{format_toml_value(camera)}]\nsource = "none.mp4"\n{camera_settings}'
            for camera, camera_settings in settings_by_camera.items()
        )
        (directory / "site.toml").write_text(f"{settings}\n{camera_tables}")
        (directory / "keys").write_bytes(msgspec.json.encode([KeyPair.generate(), KeyPair.generate()]))
        yield directory


def read_key_pairs(directory):
    return msgspec.json.decode((directory / "keys").read_bytes(), type=list[KeyPair])


def build_link(directory):
    coordinator_keys, camera_keys = read_key_pairs(directory)
    return LinkConfig(f"ipc://{directory}/link", coordinator_keys.public, camera_keys)


class LocalSite:
    """A coordinator and its console, in this process."""

    def __init__(self, directory, port=0):
        self.site_directory = directory
        link = build_link(directory)
        runtime_config = RuntimeConfig(
            site_file=directory / "site.toml",
            listen_address=link.address,
            coordinator_keys=read_key_pairs(directory)[0],
            camera_public_key=link.camera_keys.public,
            node_heartbeat_reply=NodeHeartbeatReply("", ""),
            is_distributed=False,
            control_socket=directory / "control",
            dashboard_url="http://127.0.0.1:8265/",
        )
        self.running_site = SiteRuntime(load_site(runtime_config.site_file), runtime_config)
        self._console = ConsoleServer(self.running_site, port=port)
        self.url = self._console.url
        self._alert_numbers = itertools.count(1)

    def inject_alert(self, kind="standing", camera="gate", **fields):
        """Publish an alert of `kind` on `camera` as the pipeline does; return its id. `fields` override defaults."""
        now_s = time.time()
        x, y = (None, None) if kind.startswith("camera_") else FRAME_CENTRE_PX
        settings = self.running_site.site.get_camera_settings(camera)
        default_fields = {
            "id": f"a{next(self._alert_numbers)}",
            "camera": camera,
            "label": settings.label,
            "group": settings.group,
            "kind": kind,
            "start_s": now_s - 30,
            "raised_s": now_s,
            "end_s": None,
            "x": x,
            "y": y,
            "score": 1,
            "reason": f"Seen at {camera}.",
        }
        alert = Alert(**(default_fields | fields))
        with self.running_site.lock_service() as service:
            service.publish_alert(alert, read_clock())
            service.commit_changes()
        return alert.id

    def get_api_json(self, path, **query):
        response = requests.get(f"{self.url}api/{path}", query, timeout=10)
        response.raise_for_status()
        return response.json()

    def post_api_json(self, path, **body):
        return requests.post(f"{self.url}api/{path}", json=body, timeout=10)

    def close(self):
        self._console.stop()
        self.running_site.stop()


@contextmanager
def start_local_site(*arguments, **options):
    with create_site_directory(*arguments, **options) as directory:
        site = LocalSite(directory)
        try:
            yield site
        finally:
            site.close()


@contextmanager
def start_site_process(directory, port=0):
    """Serve the site in `directory` from a subprocess, and yield its console's URL. It is stopped with SIGKILL."""
    command = [sys.executable, "-m", "tests.support.console_site", str(directory), str(port)]
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


class FakeCamera:
    """A camera on the real link, with a simulated clock.

    It sends no cluster summaries, so the site learns nothing from it and only an operator can silence its alerts.
    """

    def __init__(self, name, link, outgoing_queue):
        self.name = name
        self.uplink = Uplink(link, lossless=True)
        self.sent_position = (0, 0)
        self.stored_position = (0, 0)
        self._outgoing_queue = outgoing_queue
        self._batcher = Batcher(name, None, epoch=1)
        self._clock_s = time.time() - CLOCK_LAG_S
        self._track_ids = itertools.count(1)

    def send_one_second(self, people=None, **fields):
        """Send one batch. `people` maps track ids to (start, end) foot points in pixels.

        `fields` override those of the `Observation`.
        """
        rows = []
        for track_id, (start_px, end_px) in (people or {}).items():
            for fraction in np.arange(1, 11) / 10:
                foot_px = np.add(start_px, fraction * np.subtract(end_px, start_px))
                rows.append((track_id, self._clock_s + fraction, *foot_px, *PERSON_SIZE_PX))
        self._clock_s += 1
        default_fields = {
            "view": ViewMetadata(FRAME_SIZE, 10, has_frames=True),
            "points": np.array(rows).reshape(-1, 6),
            "calibration": GROUND_CALIBRATION,
            "regions": [],
        }
        observation = Observation(until_s=self._clock_s, **(default_fields | fields))
        batch = self._batcher.build_batch(observation)
        self._outgoing_queue.put((self.uplink, BatchEnvelope(self.sent_position, pack_message(batch))))
        self.sent_position = batch.position

    def send_measurement_window(self, people):
        """Send enough batches for a current measure. `people` maps track ids to (x, y, dx per second) in pixels."""
        self._clock_s = float(int(time.time()) - MEASUREMENT_WINDOW_S)
        for elapsed_s in range(MEASUREMENT_WINDOW_S):
            segments = {
                track_id: [(x + dx * elapsed_s, y), (x + dx * (elapsed_s + 1), y)]
                for track_id, (x, y, dx) in people.items()
            }
            self.send_one_second(segments)
        self.wait_until_stored()

    def simulate_standing_person(self):
        """Keep a person stationary at the frame's centre until this raises an alert, and return the track id."""
        track_id = next(self._track_ids)
        for _ in range(35):
            self.send_one_second({track_id: (FRAME_CENTRE_PX, FRAME_CENTRE_PX)})
        self.wait_until_stored()
        return track_id

    def simulate_departure(self, track_id):
        """End the track `track_id`, and send empty batches until its alert closes."""
        self.send_one_second(ended_track_ids=[track_id])
        for _ in range(15):
            self.send_one_second()
        self.wait_until_stored()

    def wait_until_stored(self):
        wait_until(lambda: self.stored_position == self.sent_position)

    def handle_message(self):
        match self.uplink.receive():
            case Ack(stored_position):
                self.stored_position = stored_position
            case SnapshotRequest(sequence_number):
                self.uplink.send(SnapshotReply(self.name, sequence_number, BLUE_JPEG))


@contextmanager
def start_fake_cameras(directory, *names):
    """Yield a `FakeCamera` for each of `names`, linked to the site in `directory`. One thread serves all sockets."""
    outgoing_queue = queue.SimpleQueue()
    stop_event = threading.Event()
    poller = zmq.Poller()
    cameras = [FakeCamera(name, build_link(directory), outgoing_queue) for name in names]
    camera_by_socket = {camera.uplink.socket: camera for camera in cameras}

    def serve_sockets():
        for socket in camera_by_socket:
            poller.register(socket, zmq.POLLIN)
        while not stop_event.is_set():
            while not outgoing_queue.empty():
                uplink, envelope = outgoing_queue.get()
                uplink.send(envelope)
            for socket, _ in poller.poll(10):
                camera_by_socket[socket].handle_message()
        for socket in camera_by_socket:
            socket.close()

    thread = threading.Thread(target=serve_sockets)
    thread.start()
    try:
        yield cameras
    finally:
        stop_event.set()
        thread.join()


def wait_until(condition, timeout_s=20):
    """Poll `condition` until it is true; fail after `timeout_s` seconds."""
    deadline_s = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline_s, f"the condition is still false after timeout_s={timeout_s}"
        time.sleep(POLL_INTERVAL_S)


if __name__ == "__main__":
    print(LocalSite(Path(sys.argv[1]), int(sys.argv[2])).url, flush=True)
    threading.Event().wait()
