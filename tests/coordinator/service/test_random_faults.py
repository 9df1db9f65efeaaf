"""A thousand random faults over the real service, store, outbox, spool and send window, in simulated time."""

import json
import random
from collections import Counter
from itertools import count, pairwise

import numpy as np
import pytest

from common.config.site import Site
from common.protocol.messages import (
    FROZEN_TIMEOUT_S,
    MAX_BATCH_GAP_S,
    Ack,
    Heartbeat,
    HeartbeatReply,
    NodeHeartbeatReply,
    pack_message,
    unpack_message,
)
from common.trajectories.trajectory import EMPTY_POINT_TABLE
from coordinator.notifications.outbox import Outbox
from coordinator.service.clock import ClockReading
from coordinator.service.live import CoordinatorService
from coordinator.storage import history, store
from edge.batcher import Batcher
from edge.records.observation import Observation
from edge.uplink.send_window import SendWindow
from edge.uplink.spool import Spool
from tests.support.simulation import GROUND_CALIBRATION, START_TIME_S, VIEW

pytestmark = pytest.mark.slow

STANDING_THRESHOLD_S = 5  # of dwell, after which an alert may be raised
ALERT_DEADLINE_S = 8  # of dwell, by which the alert must have been raised
DWELL_DURATION_S = 14  # after which the person leaves
CAMERA_FAULTS = "not running", "stalled", "covered", "offline", "frozen"


class SimulatedCamera:
    """Reports one stationary person after another, and records every batch that it builds."""

    def __init__(self, name, spool_directory, track_ids):
        self.name = name
        self.window = None
        self.fault = None
        self.fault_until_s = 0
        self.disconnected_until_s = 0
        self.batches_by_position = {}
        self.fault_by_second = {}
        self.alert_deadline_by_track_id = {}
        self.acknowledged_position = (0, 0)
        self._spool_directory = spool_directory
        self._track_ids = track_ids
        self._track_id = None
        self._epoch = 0

    def advance_one_second(self, now_s):
        """Return the messages that the camera sends at `now_s`."""
        if now_s >= self.fault_until_s:
            self.fault = None
        self.fault_by_second[now_s] = self.fault
        if self.fault == "not running":
            self.window = None
            self._track_id = None
        if self.fault in ("not running", "stalled"):
            return []
        if not self.window:
            self._epoch += 1
            self.window = SendWindow(Spool(self._spool_directory, self.name))
            self._batcher = Batcher(self.name, None, epoch=self._epoch)
        batch = self._batcher.build_batch(self._build_observation(now_s))
        self.batches_by_position[batch.position] = batch
        if self._track_id and now_s - self._track_start_s == ALERT_DEADLINE_S:
            self.alert_deadline_by_track_id[self._track_id] = batch.position
        self.window.spool.append_batch(batch.position, pack_message(batch))
        return [Heartbeat(self.name, 0, now_s), *self.window.collect_due_envelopes(now_s)]

    def handle_ack(self, ack, now_s):
        self.window.handle_ack(ack, now_s)
        self.acknowledged_position = max(self.acknowledged_position, ack.stored_position)

    def _build_observation(self, now_s):
        ended_track_ids = []
        points = EMPTY_POINT_TABLE
        is_interrupted = self.fault or self.fault_by_second.get(now_s - 1)
        if self._track_id and (is_interrupted or now_s - self._track_start_s > DWELL_DURATION_S):
            ended_track_ids = [self._track_id]
            self._track_id = None
        elif not self.fault:
            if not self._track_id:
                self._track_id = next(self._track_ids)
                self._track_start_s = now_s
                self._x_px = 60 + len(self.batches_by_position) * 97 % 500
            points = self._build_points(now_s)
        return Observation(
            until_s=START_TIME_S + now_s,
            view=VIEW,
            points=points,
            ended_track_ids=ended_track_ids,
            calibration=GROUND_CALIBRATION,
            regions=None if self.fault else [],
            fault=self.fault,
        )

    def _build_points(self, now_s):
        is_odd_track = self._track_id % 2 == 1
        x_px = self._x_px + 20 if is_odd_track else self._x_px
        if now_s == self._track_start_s:
            y_px = 300  # Each track starts 6 m away, so that it is a new person and not a re-identification.
        elif is_odd_track:
            y_px = 30
        else:
            y_px = 100
        return np.array([[self._track_id, START_TIME_S + now_s, x_px, y_px, 22, 58]])


class FaultSimulation:
    """A coordinator with two cameras, stored in `data_directory`. `seed` determines the faults."""

    def __init__(self, data_directory, seed):
        self.rng = random.Random(seed)
        self.now_s = 0
        self.service = None
        self.delivered_events = []
        self.all_cameras = []  # including removed ones
        self._data_directory = data_directory
        self._track_ids = count(1)
        self._camera_numbers = count(1)
        self._disk_full_until_s = 0
        self._coordinator_down_until_s = 0
        self.cameras = [self._create_camera(), self._create_camera()]

    @property
    def now(self):
        return ClockReading(START_TIME_S + self.now_s, self.now_s)

    @property
    def site(self):
        cameras = {camera.name: {"source": "a.mp4"} for camera in self.cameras}
        webhooks = {"radio": {"url": "http://127.0.0.1:9/", "secret": "s"}}
        thresholds = {"standing_s": STANDING_THRESHOLD_S}
        return Site(data_dir=self._data_directory, cameras=cameras, webhooks=webhooks, floors=thresholds)

    def inject_fault(self):
        kinds = [*CAMERA_FAULTS, "disconnect", "disconnect", "kill", "kill", "disk full", "reload", "rename"]
        kind = self.rng.choice(kinds)
        camera = self.rng.choice(self.cameras)
        until_s = self.now_s + self.rng.choice([1, 2, 5, 12, 20, 30])
        if kind in CAMERA_FAULTS:
            camera.fault = kind
            camera.fault_until_s = until_s
        elif kind == "disconnect":
            camera.disconnected_until_s = until_s
        elif kind == "kill":
            self._coordinator_down_until_s = until_s
        elif kind == "disk full":
            self._disk_full_until_s = until_s + 20
        elif self.service:
            if kind == "rename" and self.rng.random() < 0.3:
                self.cameras[self.cameras.index(camera)] = self._create_camera()
            self.service.apply_config(self.site, self.now)

    def advance_one_second(self):
        self.now_s += 1
        if not self.service and self.now_s >= self._coordinator_down_until_s:
            self._start_coordinator()
        messages_by_camera = {camera: camera.advance_one_second(self.now_s) for camera in self.cameras}
        if not self.service:
            return
        self.store.database.execute(f"PRAGMA query_only = {self.now_s < self._disk_full_until_s:d}")
        connected_cameras = {
            camera.name.encode(): camera for camera in self.cameras if self.now_s >= camera.disconnected_until_s
        }
        for routing_id, camera in connected_cameras.items():
            for message in messages_by_camera[camera]:
                self.service.receive_message(routing_id, pack_message(message), self.now)
        if self.now_s < self._coordinator_down_until_s:  # It crashes between evaluation and commit.
            self.store.database.close()
            self.service = None
            return
        self.service.run_periodic_tasks(self.now)
        for routing_id, reply in self.service.drain_replies():
            camera = connected_cameras.get(routing_id)
            if isinstance(reply, Ack | HeartbeatReply) and camera and camera.window:
                camera.handle_ack(reply if isinstance(reply, Ack) else reply.ack, self.now_s)
        while event := self.outbox.wait_for_event("webhooks.radio", timeout_s=0):
            self.delivered_events.append(json.loads(event.body))
            self.outbox.mark_delivered("webhooks.radio", event)

    def _start_coordinator(self):
        self.store = store.Store(self._data_directory)
        self.store.database.execute("PRAGMA synchronous = OFF")  # A simulated crash is not a power failure.
        self.outbox = Outbox(self.store)
        self.service = CoordinatorService(self.site, self.store, self.outbox, self.now, NodeHeartbeatReply("", ""))

    def _create_camera(self):
        camera = SimulatedCamera(f"gate-{next(self._camera_numbers)}", self._data_directory / "spool", self._track_ids)
        self.all_cameras.append(camera)
        return camera


@pytest.fixture(scope="module")
def simulation(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(store, "MAX_PENDING_BULK_KB", 20)  # so that a full disk often exhausts the write buffer
        simulation = FaultSimulation(tmp_path_factory.mktemp("stadium"), seed=0)
        for _ in range(1000):
            for _ in range(simulation.rng.randrange(12)):
                simulation.advance_one_second()
            simulation.inject_fault()
        for _ in range(120):
            simulation.advance_one_second()
    return simulation


def test_every_acknowledged_batch_is_stored_once(simulation):
    rows = simulation.store.database.execute("SELECT data FROM batches")
    stored_batches = [unpack_message(payload) for (payload,) in rows]
    row_counts = Counter((batch.camera, batch.position) for batch in stored_batches)
    assert set(row_counts.values()) == {1}
    for camera in simulation.all_cameras:
        for position, batch in camera.batches_by_position.items():
            # Only some of a long sequence of empty batches are stored.
            if batch.point_deltas and position <= camera.acknowledged_position:
                assert (camera.name, position) in row_counts
    assert all(camera.acknowledged_position == max(camera.batches_by_position) for camera in simulation.cameras)


def test_no_alert_is_lost_or_duplicated(simulation):
    stored_alerts = list(history.query_alerts(simulation.store.database, history.HistoryFilter(kinds=("standing",))))
    alert_counts = Counter(int(alert.track) for alert in stored_alerts)
    expected_track_ids = {
        track_id
        for camera in simulation.all_cameras
        for track_id, position in camera.alert_deadline_by_track_id.items()
        if position <= camera.acknowledged_position
    }
    assert len(expected_track_ids) > 200
    assert expected_track_ids - alert_counts.keys() == set()
    assert set(alert_counts.values()) == {1}
    opened_alerts = [event["alert"] for event in simulation.delivered_events if event["event"] == "opened"]
    opened_keys = {(alert["track"], alert["id"]) for alert in opened_alerts}
    assert {(alert.track, alert.id) for alert in stored_alerts} <= opened_keys
    assert set(Counter(track for track, _ in opened_keys if track).values()) == {1}


def test_every_second_is_monitored_or_in_an_outage_with_its_cause(simulation):
    check_counts = Counter()
    freeze_lookahead_s = int(FROZEN_TIMEOUT_S + MAX_BATCH_GAP_S)
    for camera in simulation.all_cameras:
        history_filter = history.HistoryFilter(cameras=(camera.name,))
        outages = history.query_outages(simulation.store.database, history_filter, limit=-1)[::-1]
        assert all(outage["end_s"] for outage in outages)
        assert all(earlier["end_s"] <= later["start_s"] for earlier, later in pairwise(outages))
        cause_by_second = {
            second: outage["cause"]
            for outage in outages
            for second in range(round(outage["start_s"] - START_TIME_S) + 1, round(outage["end_s"] - START_TIME_S) + 1)
        }
        batch_times_s = [
            round(batch.until_s - START_TIME_S)
            for position, batch in camera.batches_by_position.items()
            if position <= camera.acknowledged_position
        ]
        for previous_s, current_s in pairwise(batch_times_s):
            expected_cause = camera.fault_by_second[current_s]
            if current_s - previous_s > MAX_BATCH_GAP_S:
                gap_faults = [camera.fault_by_second[second] for second in range(previous_s + 1, current_s)]
                expected_cause = "not running" if "not running" in gap_faults else "stalled"
                gap_causes = {cause_by_second.get(second) for second in range(previous_s + 1, current_s + 1)}
                assert gap_causes == {expected_cause}
            elif expected_cause:
                assert cause_by_second.get(current_s) == expected_cause
            elif not camera.fault_by_second[previous_s]:
                next_faults = [
                    camera.fault_by_second.get(current_s + offset_s) for offset_s in range(freeze_lookahead_s + 1)
                ]
                assert current_s not in cause_by_second or "frozen" in next_faults
            check_counts[expected_cause] += 1
    assert min(check_counts[cause] for cause in CAMERA_FAULTS) > 20
