"""The state of a live site's coordinator: its configuration, cameras, models and active alerts."""

import sqlite3
from contextlib import suppress

from common.config.site import Site
from coordinator.alerts.manager import AlertManager, SiteLookup
from coordinator.alerts.suppression import HOUR_S
from coordinator.models.phases import PhaseSchedule
from coordinator.notifications.outbox import Outbox
from coordinator.pipeline import SitePipeline
from coordinator.records.alerts import CROWD_KINDS, LiveAlert
from coordinator.rules import POLICIES
from coordinator.service.alert_events import dispatch_alert_events
from coordinator.service.cameras import CameraState
from coordinator.service.clock import ClockReading
from coordinator.service.measure_log import MeasureLog
from coordinator.storage import history
from coordinator.storage.actions import load_phase_changes, load_silences
from coordinator.storage.alerts import find_alert, load_active_alerts
from coordinator.storage.cameras import list_cameras_in_outage
from coordinator.storage.models import load_models
from coordinator.storage.store import Store

# The timeout for a camera's first batch, which may include compilation. It grows with the camera count, up to a limit.
STARTUP_TIMEOUT_S = 90.0
STARTUP_TIMEOUT_PER_CAMERA_S = 2.0
MAX_STARTUP_CAMERA_COUNT = 100
MAX_INCIDENT_DURATION_S = 24 * HOUR_S  # alerts that closed longer ago are not restored at startup


class SiteState(SiteLookup):
    """The state of `site`, restored from `store` at the time `now`. Its alerts are published through `outbox`."""

    def __init__(self, site: Site, store: Store, outbox: Outbox, now: ClockReading) -> None:
        self.store = store
        self.outbox = outbox
        self.phases = PhaseSchedule(site, load_phase_changes(store.database))
        self.change_count = 0
        """Increased by every change that the console must display."""
        self.alerts = AlertManager(site, POLICIES, load_silences(store.database), lookup=self)
        last_hour_alerts = history.query_alerts(store.database, history.HistoryFilter(since_s=now.wall_s - HOUR_S))
        self.alerts.restore_active_alerts(load_active_alerts(store.database), last_hour_alerts)
        self.pipeline = SitePipeline(site, self.phases, load_models(store.database), self.alerts)
        self.measure_log = MeasureLog(store, self.phases.get_phase_at)
        self.cameras: dict[str, CameraState] = {}
        # Cameras outside the site. Their last writes may be uncommitted, so they cannot be reloaded from the store.
        self._detached_cameras = {
            name: CameraState(name, store, now) for name in list_cameras_in_outage(store.database)
        }
        for name in self._detached_cameras.keys() - set(site.list_enabled_cameras()):
            self._detached_cameras[name].record_removal(now)
        self.apply_config(site, now)
        crowd_filter = history.HistoryFilter(since_s=now.wall_s - MAX_INCIDENT_DURATION_S, kinds=CROWD_KINDS)
        self.alerts.restore_incidents(history.query_alerts(store.database, crowd_filter))

    def apply_config(self, site: Site, now: ClockReading) -> None:
        """Switch to the configuration `site` at `now`. A missing password raises CrowdwatchError before any change."""
        source_urls = {name: site.resolve_source_url(name) for name in site.list_enabled_cameras()}
        self.dispatch_events()  # Earlier events belong to the earlier channels.
        self.site = site
        self.outbox.configure_channels(site)
        self.pipeline.apply_config(site)
        for name in self.cameras.keys() - source_urls.keys():
            self._detached_cameras[name] = self.cameras[name]
            self._detached_cameras[name].record_removal(now)
        self.cameras = {name: self.cameras.get(name) or self._restore_camera(name, now) for name in source_urls}
        for name, camera in self.cameras.items():
            camera.source_url = source_urls[name]
        self.alerts.publish_camera_removals(now.wall_s)

    def dispatch_events(self) -> None:
        """Pass the events of the alerts to the store and the outbox, for the next commit."""
        self.change_count += dispatch_alert_events(self.alerts, self.store, self.outbox)

    def find_stored_alert(self, alert_id: str) -> LiveAlert | None:
        with suppress(sqlite3.Error):  # A corrupt store must not block a new alert.
            return find_alert(self.store.database, alert_id)
        return None

    def get_phase_at(self, time_s: float) -> str:
        return self.phases.get_phase_at(time_s)

    def get_frame_size(self, camera_name: str) -> tuple[int, int] | None:
        camera = self.cameras.get(camera_name)
        return camera.frame_size if camera else None

    def get_last_monitored_s(self, camera_name: str) -> float:
        return self.cameras[camera_name].last_monitored_s or 0.0

    def _restore_camera(self, name: str, now: ClockReading) -> CameraState:
        camera_count = min(len(self.site.cameras), MAX_STARTUP_CAMERA_COUNT)
        deadline_s = now.monotonic_s + STARTUP_TIMEOUT_S + STARTUP_TIMEOUT_PER_CAMERA_S * camera_count
        camera = self._detached_cameras.pop(name, None) or CameraState(name, self.store, now)
        camera.attach_stages(self.pipeline.get_camera_stages(name), now, deadline_s=deadline_s)
        self.pipeline.restore_camera(
            name, camera.load_latest_batches(), last_monitored_s=camera.last_monitored_s or 0.0
        )
        self.measure_log.register_camera(name, camera.stages)
        return camera
