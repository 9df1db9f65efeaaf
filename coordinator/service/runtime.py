"""Runs a `CoordinatorService`: its socket, clock and notifiers, and the lock that it shares with the console."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from common.config.site import Site, load_site
from common.config.site_editor import CameraChanges, SiteFile
from common.protocol.link import KeyPair
from common.protocol.messages import NodeHeartbeatReply
from common.runtime.errors import CrowdwatchError
from common.runtime.threads import start_critical_thread
from coordinator.ingest.listener import CameraListener
from coordinator.notifications.channel import NotificationMessage
from coordinator.notifications.notifier import Notifier, validate_channels
from coordinator.notifications.outbox import Outbox
from coordinator.records.measure import Measure
from coordinator.service.actions import OperatorActionHandler
from coordinator.service.clock import read_clock
from coordinator.service.live import CoordinatorService
from coordinator.service.measures import SiteMeasures
from coordinator.service.metrics import MetricSample, collect_measure_metrics, collect_status_metrics
from coordinator.service.status import Status
from coordinator.service.warmup import warm_up_kernels
from coordinator.storage.store import Store

COMMIT_INTERVAL_S = 0.2  # one flush to disk covers all batches of this interval
PERIODIC_TASK_INTERVAL_S = 1
SNAPSHOT_MAX_AGE_S = 1.5  # limits the snapshot requests to a camera, however many consoles are open
SNAPSHOT_TIMEOUT_S = 1.5  # for the camera's reply
SNAPSHOT_POLL_INTERVAL_S = 0.03
NOTIFIER_STOP_TIMEOUT_S = 2
# The site-file keys that a reload cannot change.
RESTART_REQUIRED_KEYS = ("data_dir", "cluster_port", "detector")
RESTART_REQUIRED_CONSOLE_KEYS = ("address", "port", "certificate", "key", "users")

log = logging.getLogger("crowdwatch")


@dataclass(frozen=True, kw_only=True)
class RuntimeConfig:
    """The configuration that is constant while the service runs, also across restarts of the coordinator."""

    site_file: Path
    listen_address: str
    coordinator_keys: KeyPair
    camera_public_key: str
    node_heartbeat_reply: NodeHeartbeatReply
    is_distributed: bool
    control_socket: Path
    dashboard_url: str | None = None
    detector_override: str | None = None
    """The model named on the command line, which overrides the site file's."""


class SiteRuntime:
    """Serves the cameras of `site` under `runtime_config`, in a background thread that starts on construction."""

    def __init__(self, site: Site, runtime_config: RuntimeConfig) -> None:
        self.runtime_config = runtime_config
        self._service_lock = threading.RLock()
        self._site_file_lock = threading.RLock()
        self._stop_event = threading.Event()
        self._notifier = Notifier(site)
        self._store = Store(site.data_dir)
        self._outbox = Outbox(self._store)
        self._service = CoordinatorService(
            site,
            self._store,
            self._outbox,
            read_clock(),
            runtime_config.node_heartbeat_reply,
            is_distributed=runtime_config.is_distributed,
        )
        warm_up_kernels()
        self._listener = CameraListener(
            runtime_config.listen_address, runtime_config.coordinator_keys, runtime_config.camera_public_key
        )
        self._start_notifier()
        self._thread = start_critical_thread(self._serve_cameras)
        log.info("Coordinating %d cameras", len(site.list_enabled_cameras()))

    @property
    def site(self) -> Site:
        return self._service.site

    @property
    def change_count(self) -> int:
        """Incremented by every change of an alert and every operator action."""
        return self._service.change_count

    @contextmanager
    def lock_service(self) -> Iterator[CoordinatorService]:
        """Yield the service, holding its lock."""
        with self._service_lock:
            yield self._service

    @contextmanager
    def lock_action_handler(self, operator_name: str) -> Iterator[OperatorActionHandler]:
        """Yield a handler for the actions of `operator_name`, holding the service's lock."""
        with self._service_lock:
            yield self._service.create_action_handler(operator_name, read_clock())

    def get_status(self) -> Status:
        """Return the current status of the cameras, nodes and channels."""
        with self._service_lock:
            return self._service.get_status(read_clock())

    def get_measures(self) -> SiteMeasures:
        """Return the current measures, with the site's total."""
        with self._service_lock:
            return self._service.get_measures(read_clock())

    def collect_metrics(self) -> list[MetricSample]:
        """Return the gauge samples of the current status and measures."""
        return [*collect_status_metrics(self.get_status()), *collect_measure_metrics(self.get_measures())]

    def fetch_snapshot(self, camera_name: str) -> bytes | None:
        """Return the latest JPEG of `camera_name`, or None. If it is stale, request one and wait for the reply."""
        requested_s = time.monotonic()
        received_s, _ = self._service.get_snapshot(camera_name)
        if requested_s - received_s > SNAPSHOT_MAX_AGE_S:
            with self._service_lock:
                if not self._service.request_snapshot(camera_name):
                    return None
            self._wait_for_snapshot(camera_name, requested_s)
        if not self.site.pictures:
            return None
        _, jpeg = self._service.get_snapshot(camera_name)
        return jpeg

    @contextmanager
    def lock_site_file(self) -> Iterator[SiteFile]:
        """Yield the site file as it is on disk, excluding other edits and reloads by this process."""
        with self._site_file_lock:
            yield SiteFile(self.runtime_config.site_file)

    def save_and_reload_site_file(
        self, site_file: SiteFile, changes: CameraChanges, operator_name: str, detail: str
    ) -> None:
        """Save `changes` to `site_file` and reload it. If the reload fails, the file is restored.

        The reload is logged as an action of `operator_name`, with `detail`.
        """
        previous_site = self.site
        backup = site_file.save_changes(changes)
        try:
            self.reload_site_file(operator_name, detail)
        finally:
            if backup and self.site is previous_site:
                site_file.restore_backup(backup)

    def reload_site_file(self, operator_name: str, detail: str = "") -> dict[str, list[str]]:
        """Reload the site file, and return the names of the cameras added, restarted and removed.

        The reload is logged as an action of `operator_name`, with `detail`.
        """
        with self._site_file_lock:
            site = load_site(self.runtime_config.site_file).with_detector(self.runtime_config.detector_override)
            if changed_keys := _find_changes_requiring_restart(self.site, site):
                raise CrowdwatchError(f"A change of {changed_keys[0]} needs a restart. Nothing was reloaded.")
            validate_channels(site)
            new_notifier = None
            if site.mqtt != self.site.mqtt or site.webhooks != self.site.webhooks:
                new_notifier = Notifier(site)
            with self.lock_action_handler(operator_name) as action_handler:
                camera_changes = self._service.apply_config(site, read_clock())
                action_handler.log_action("reload", None, detail)
            if new_notifier:
                self._notifier.stop(timeout_s=NOTIFIER_STOP_TIMEOUT_S)
                self._notifier = new_notifier
                self._start_notifier()
            return camera_changes

    def stop(self) -> None:
        """Stop the threads, commit, and close the store."""
        self._stop_event.set()
        self._thread.join()
        self._notifier.stop(timeout_s=NOTIFIER_STOP_TIMEOUT_S)
        with self._service_lock:
            self._service.commit_changes()
            self._service.commit_changes()  # The first commit only queues the writes for the last deliveries.
            self._store.database.close()

    def _start_notifier(self) -> None:
        self._notifier.start(self._outbox, self._build_heartbeat, self._get_published_measures)

    def _wait_for_snapshot(self, camera_name: str, requested_s: float) -> None:
        while time.monotonic() - requested_s < SNAPSHOT_TIMEOUT_S:
            received_s, _ = self._service.get_snapshot(camera_name)
            if received_s >= requested_s:
                return
            time.sleep(SNAPSHOT_POLL_INTERVAL_S)

    def _build_heartbeat(self) -> NotificationMessage:
        status = self.get_status()
        return {
            "cameras": len(status.cameras),
            "blind_cameras": status.blind_cameras,
            "phase": status.phase,
            "commissioning": status.commissioning,
            "warnings": status.warnings,
        }

    def _get_published_measures(self) -> list[Measure]:
        return [] if self.site.commissioning else self.get_measures().places

    def _serve_cameras(self) -> None:
        """Receive messages, commit, run the periodic tasks and send replies, until `stop` is called."""
        service = self._service
        next_commit_s = 0.0
        next_periodic_tasks_s = 0.0
        while not self._stop_event.is_set():
            received = self._listener.receive_message(COMMIT_INTERVAL_S / 2)
            with self._service_lock:
                now = read_clock()
                if received:
                    routing_id, payload = received
                    service.receive_message(routing_id, payload, now)
                if now.monotonic_s >= next_periodic_tasks_s:
                    service.run_periodic_tasks(now)
                    next_periodic_tasks_s = now.monotonic_s + PERIODIC_TASK_INTERVAL_S
                    next_commit_s = now.monotonic_s + COMMIT_INTERVAL_S
                elif now.monotonic_s >= next_commit_s:
                    service.commit_changes()
                    next_commit_s = time.monotonic() + COMMIT_INTERVAL_S
                replies = service.drain_replies()
            for routing_id, reply in replies:
                self._listener.send_message(routing_id, reply)
        self._listener.close()


def _find_changes_requiring_restart(old_site: Site, new_site: Site) -> list[str]:
    changed_keys = [key for key in RESTART_REQUIRED_KEYS if getattr(new_site, key) != getattr(old_site, key)]
    for key in RESTART_REQUIRED_CONSOLE_KEYS:
        if getattr(new_site.console, key) != getattr(old_site.console, key):
            changed_keys.append(f"console.{key}")
    return changed_keys
