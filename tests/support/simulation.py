"""A live site without sockets or sleeping: scripted cameras, with the real send window, spool and service."""

import numpy as np

from common.config.site import load_site
from common.geometry.calibration import Calibration
from common.protocol.messages import Ack, Heartbeat, HeartbeatReply, NodeHeartbeatReply, ViewMetadata, pack_message
from coordinator.notifications.outbox import Outbox
from coordinator.service.clock import ClockReading
from coordinator.service.live import CoordinatorService
from coordinator.storage import history
from coordinator.storage.store import Store
from edge.batcher import Batcher
from edge.records.observation import Observation
from edge.uplink.send_window import SendWindow
from edge.uplink.spool import Spool

START_TIME_S = 1_800_000_000.0
PX_PER_M = 32
PERSON_SIZE_PX = (22, 58)
VIEW = ViewMetadata((640, 360), 10, has_frames=True)
GROUND_CALIBRATION = Calibration.from_matrix(np.diag([1 / PX_PER_M, 1 / PX_PER_M, 1]), "measured")


def generate_observations(paths, seconds, *, start_s=START_TIME_S, first_track_id=1):
    """Yield one `Observation` per second for `seconds` seconds, from `paths` of (t, x, y) in seconds and metres."""
    tables = [np.empty((0, 4))]
    ended_ids_by_second = {}
    for track_id, path in enumerate(paths, first_track_id):
        tables.append(np.c_[np.full(len(path), track_id), path])
        ended_ids_by_second.setdefault(int(path[-1, 0]) + 2, []).append(track_id)
    rows = np.concatenate(tables)
    rows = rows[rows[:, 1].argsort(kind="stable")]
    box_sizes_px = np.tile(PERSON_SIZE_PX, (len(rows), 1))
    points = np.c_[rows[:, 0], start_s + rows[:, 1], PX_PER_M * rows[:, 2:], box_sizes_px]
    stop_indices = rows[:, 1].searchsorted(np.arange(seconds + 1), side="right")
    for second in range(1, seconds + 1):
        yield Observation(
            until_s=start_s + second,
            view=VIEW,
            points=points[stop_indices[second - 1] : stop_indices[second]],
            ended_track_ids=ended_ids_by_second.get(second, []),
            calibration=GROUND_CALIBRATION,
            regions=[],
        )


class SiteSimulation:
    """A site in `directory` with one camera, `gate`. Its link drops a message when `should_drop_message()` is true."""

    def __init__(self, directory, settings="", *, elapsed_s=0, **service_options):
        self.site_directory = directory
        self.elapsed_s = elapsed_s
        self.should_drop_message = lambda: False
        self._service_options = service_options
        self.configure_site(settings)
        self.restart_coordinator()
        self.restart_camera(1)

    def configure_site(self, settings):
        (self.site_directory / "site.toml").write_text(f'{settings}\n[cameras.gate]\nsource = "gate.mp4"\n')
        self.site = load_site(self.site_directory / "site.toml")

    @property
    def now(self):
        return ClockReading(START_TIME_S + self.elapsed_s, self.elapsed_s)

    @property
    def operator(self):
        return self.service.create_action_handler("me", self.now)

    @property
    def status(self):
        return self.service.get_status(self.now)

    def restart_coordinator(self):
        """Create a new coordinator. Uncommitted changes are lost, as after SIGKILL."""
        self.store = Store(self.site.data_dir)
        self.outbox = Outbox(self.store)
        self.service = CoordinatorService(
            self.site, self.store, self.outbox, self.now, NodeHeartbeatReply("", ""), **self._service_options
        )

    def restart_camera(self, epoch):
        self.window = SendWindow(Spool(self.site.data_dir / "spool", "gate"))
        self.batcher = Batcher("gate", None, epoch=epoch)

    def advance_one_second(self, observation=None, *, commit=True):
        self.elapsed_s += 1
        if observation:
            batch = self.batcher.build_batch(observation)
            self.window.spool.append_batch(batch.position, pack_message(batch))
        heartbeats = [Heartbeat("gate", 0, self.now.wall_s)] if self.elapsed_s % 3 == 1 else []
        for message in [*heartbeats, *self.window.collect_due_envelopes(self.elapsed_s)]:
            if not self.should_drop_message():
                self.service.receive_message(b"route", pack_message(message), self.now)
        if commit:
            self.service.run_periodic_tasks(self.now)
        for route, reply in self.service.drain_replies():
            if route != b"route" or not isinstance(reply, Ack | HeartbeatReply):
                continue
            if not self.should_drop_message():
                ack = reply if isinstance(reply, Ack) else reply.ack
                self.window.handle_ack(ack, self.elapsed_s)

    def replay_observations(self, observations):
        for observation in observations:
            self.advance_one_second(observation)

    def drain_spool(self):
        self.should_drop_message = lambda: False
        for _ in range(100):
            if self.window.spool.pending_batches:
                self.advance_one_second()
        assert not self.window.spool.pending_batches

    def query_store(self, sql):
        return self.store.database.execute(sql).fetchall()

    def list_stored_alerts(self, *kinds):
        return list(history.query_alerts(self.store.database, history.HistoryFilter(kinds=kinds)))
