"""The one owner of alert state. The transitions themselves are pure functions in the neighbouring modules.

finding --> open --(resolve timeout)--> closed
             | ^                         ^  |
    (outage) v | (observed again)        |  |
          unobserved --(dismissal)-------+  |
               ^------(its reversal)--------+
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from msgspec.structs import asdict, replace

from common.config.site import Site
from common.protocol.messages import Batch, CameraFault, StreamPosition
from common.runtime.errors import CrowdwatchError
from coordinator.alerts import camera_faults, live_alert
from coordinator.alerts import open_alert as transitions
from coordinator.alerts.camera_faults import BATCH_DURATION_S, FAULT_REASONS, UNRESPONSIVE_REASON, FaultReport
from coordinator.alerts.incidents import IncidentCorrelator
from coordinator.alerts.open_alert import OpenAlert
from coordinator.alerts.suppression import AlarmRateLimiter
from coordinator.models.phases import DEFAULT_PHASE
from coordinator.models.view_model import Silence
from coordinator.records.alerts import CROWD_KINDS, Alert, LiveAlert, OperatorAction, OperatorState
from coordinator.records.events import AlertEvent, AlertTransition, SilenceEvent
from coordinator.records.findings import AlertPolicy, EventUpdate, Finding, TrackedPerson
from coordinator.tracks.view import ViewContext

REACTIVATING_ACTIONS = "snooze", "reopen", "undo"  # these move an alert from the history back to the active list


class SiteLookup:
    """What the manager reads from a running site. These defaults apply to recordings and replays."""

    def find_stored_alert(self, alert_id: str) -> LiveAlert | None:
        """Return the alert `alert_id` from the history, or None."""
        return None

    def get_phase_at(self, time_s: float) -> str:
        """Return the phase at `time_s` (Unix seconds)."""
        return DEFAULT_PHASE

    def get_frame_size(self, camera_name: str) -> tuple[int, int] | None:
        """Return the width and height of the reference frame of `camera_name`, if known."""
        return None

    def get_last_monitored_s(self, camera_name: str) -> float:
        """Return the Unix time of the last frame that `camera_name` evaluated, or 0."""
        return 0.0


@dataclass
class _CameraAlerts:
    open_alerts: dict[str, OpenAlert] = field(default_factory=dict)
    """The person and crowd alerts, by id."""
    fault_alerts: dict[str, Alert] = field(default_factory=dict)
    """By kind."""
    changed_alerts: list[Alert] = field(default_factory=list)
    """Since the last `finish_batch`."""
    last_healthy_s: float = math.inf
    """The timestamp of the last batch without a fault."""
    outage_start_s: float = math.inf
    """The start of the first of consecutive faults."""
    was_disconnected: bool = True


class AlertManager:
    """The alerts of `site`. `policies` holds each kind's policy, and `silences` the operators' earlier silences.

    A batch changes its camera's alerts in the batch's own time, which may lag; `finish_batch` returns the changes.
    A live site then publishes them to the active list, where operators act on them, and drains the resulting events.
    """

    def __init__(
        self,
        site: Site,
        policies: Mapping[str, AlertPolicy],
        silences: Iterable[Silence] = (),
        lookup: SiteLookup | None = None,
    ) -> None:
        self._site = site
        self._policies = policies
        self._lookup = lookup or SiteLookup()
        self._silences = {silence.alert_id: silence for silence in silences}
        self._cameras: dict[str, _CameraAlerts] = defaultdict(_CameraAlerts)
        self._active_alerts: dict[str, LiveAlert] = {}
        self._rate_limiter = AlarmRateLimiter()
        self._incident_correlator = IncidentCorrelator(site)
        self._events: list[AlertEvent | SilenceEvent] = []

    def apply_config(self, site: Site) -> None:
        """Switch to the configuration `site`, and stop evaluating the alerts of cameras that it does not enable."""
        self._site = site
        self._incident_correlator.apply_config(site)
        for camera_name in self._cameras.keys() - set(site.list_enabled_cameras()):
            del self._cameras[camera_name]

    # Queries

    @property
    def silences(self) -> Mapping[str, Silence]:
        """By the id of the alert from which each was created."""
        return self._silences

    def list_open_alerts(self, camera_name: str) -> list[OpenAlert]:
        """Return the person and crowd alerts of `camera_name` whose events the rules still track."""
        return list(self._cameras[camera_name].open_alerts.values())

    def list_active_alerts(self) -> list[LiveAlert]:
        """Return the published alerts that are open, unhandled or recently closed."""
        return list(self._active_alerts.values())

    def find_alert(self, alert_id: str) -> LiveAlert | None:
        """Return the published alert `alert_id` from the active list or the history, or None."""
        return self._active_alerts.get(alert_id) or self._lookup.find_stored_alert(alert_id)

    def get_alert(self, alert_id: str) -> LiveAlert:
        """Return the published alert `alert_id`. Raise CrowdwatchError if it does not exist."""
        alert = self.find_alert(alert_id)
        if alert is None:
            raise CrowdwatchError(f"There is no alert {alert_id!r}; it may have outlived its retention.")
        return alert

    def has_fault(self, camera_name: str, fault: CameraFault) -> bool:
        """Return whether `camera_name` has an open alert for `fault`."""
        return f"camera_{fault}" in self._cameras[camera_name].fault_alerts

    def get_primary_fault(self, camera_name: str) -> CameraFault | None:
        """Return the first fault of `camera_name`, in the order of `FAULT_REASONS`, that has an open alert."""
        return next((fault for fault in FAULT_REASONS if self.has_fault(camera_name, fault)), None)

    def get_snapshot_sequence(self, alert: Alert, batch: Batch) -> int:
        """Return the sequence number of the batch whose snapshot belongs to `alert`, which `batch` has raised."""
        open_alert = self._cameras[alert.camera].open_alerts.get(alert.id)
        if open_alert and open_alert.snapshot_sequence:
            return open_alert.snapshot_sequence
        return batch.sequence_number

    # The steps of one batch, in order

    def mark_unobserved(self, camera_name: str, *, has_restarted: bool) -> None:
        """Mark the open alerts of `camera_name` as unobserved. If it `has_restarted`, they also lose their tracks."""
        camera = self._cameras[camera_name]
        for open_alert in self.list_open_alerts(camera_name):
            suspended_alert = transitions.suspend_alert(open_alert, has_restarted=has_restarted)
            camera.open_alerts[open_alert.alert.id] = suspended_alert
            if not open_alert.alert.unobserved:
                camera.changed_alerts.append(suspended_alert.alert)

    def update_faults(self, batch: Batch) -> None:
        """Open and close fault alerts according to `batch.fault`. Only an operator closes `camera_moved`."""
        camera = self._cameras[batch.camera]
        for fault in FAULT_REASONS:
            if fault not in (batch.fault, "moved") and self.has_fault(batch.camera, fault):
                alert = self._close_fault(batch.camera, fault, round(batch.until_s, 3), has_recovered=not batch.fault)
                camera.changed_alerts.append(alert)
        if not batch.fault:
            camera.last_healthy_s = batch.until_s
            camera.outage_start_s = math.inf
        elif not self.has_fault(batch.camera, batch.fault):
            camera.changed_alerts.append(self._open_fault(camera_faults.build_fault_report(batch, batch.fault)))

    def update_alert(self, open_alert: OpenAlert, update: EventUpdate, batch: Batch) -> OpenAlert:
        """Apply the `update` from `batch` to `open_alert`, and return the result, which may be closed."""
        if transitions.has_resume_expired(open_alert, batch.until_s):
            # It stays open and unobserved until an operator dismisses it.
            return self._cameras[batch.camera].open_alerts.pop(open_alert.alert.id)
        updated_alert = transitions.apply_event_update(open_alert, update, batch)
        self._store_open_alert(updated_alert)
        return updated_alert

    def add_finding(self, view: ViewContext, finding: Finding) -> None:
        """Merge a `finding` in `view` into the open alert of the same event, or else open a rate-limited alert."""
        for open_alert in self.list_open_alerts(view.batch.camera):
            if transitions.is_same_event(view, open_alert, finding):
                self._store_open_alert(transitions.merge_finding(open_alert, finding, view.batch.until_s))
                return
        open_alert = transitions.create_open_alert(view, finding, self._policies[finding.kind])
        if finding.one_in is not None:
            severity = self._rate_limiter.compute_severity(open_alert.alert, self._site.alarms_per_hour)
            open_alert = replace(open_alert, alert=replace(open_alert.alert, severity=severity))
            self._rate_limiter.record_alert(open_alert.alert)
        self._store_open_alert(open_alert)

    def finish_batch(self, camera_name: str) -> list[Alert]:
        """Assign incidents, and return the alerts that a batch of `camera_name` has opened, changed or closed.

        They may include closed alerts and those of other cameras, in which only `incident` and `spread` have changed.
        """
        camera = self._cameras[camera_name]
        changed_alerts = camera.changed_alerts
        camera.changed_alerts = []
        observations = [(alert, alert.end_s) for alert in changed_alerts if alert.end_s is not None]
        observations += [(entry.alert, entry.event.last_observed_s) for entry in camera.open_alerts.values()]
        correlated_by_id = self._correlate_crowd_alerts(observations)
        if not correlated_by_id:
            return changed_alerts

        changed_ids = {alert.id for alert in changed_alerts}
        other_alerts = [alert for alert in correlated_by_id.values() if alert.id not in changed_ids]
        return [_copy_incident(alert, correlated_by_id.get(alert.id, alert)) for alert in changed_alerts] + other_alerts

    # Publication on a live site. Every `now_s` is in Unix seconds.

    def publish_batch_alerts(self, camera_name: str, alerts: list[Alert], now_s: float) -> list[Alert]:
        """Publish at `now_s` the `alerts` that `finish_batch` returned for `camera_name`. Return the new ones."""
        camera = self._cameras[camera_name]
        if camera.was_disconnected:
            # The camera spooled its batches while disconnected, so they decide which alerts are unobserved.
            camera.was_disconnected = False
            alerts = alerts + [open_alert.alert for open_alert in camera.open_alerts.values()]

        new_alerts = []
        for alert in alerts:
            published_alert = self.find_alert(alert.id)
            if published_alert is None:
                if alert.camera == camera_name:
                    self._publish_new_alert(alert, now_s)
                    new_alerts.append(alert)
            elif published_alert.end_s is not None:
                if alert.incident and _copy_incident(published_alert, alert) != published_alert:
                    self._emit_event("updated", _copy_incident(published_alert, alert), now_s)
            elif alert.camera == camera_name:
                self._publish_update(published_alert, alert, now_s)
            else:
                # Only the incident is current: the other camera may be unresponsive.
                self._publish_update(published_alert, _copy_incident(published_alert, alert), now_s)
        return new_alerts

    def publish_alert(self, alert: Alert, now_s: float) -> None:
        """Publish an `alert` that opened, changed or closed at `now_s`. A closed alert is never changed."""
        published_alert = self.find_alert(alert.id)
        if published_alert is None:
            self._publish_new_alert(alert, now_s)
        elif published_alert.end_s is None:
            self._publish_update(published_alert, alert, now_s)

    def mark_unresponsive(self, camera_name: str, position: StreamPosition, *, since_s: float, now_s: float) -> None:
        """Publish at `now_s` that `camera_name` has sent nothing since `since_s`, after the stream `position`."""
        self._cameras[camera_name].was_disconnected = True
        for open_alert in self.list_open_alerts(camera_name):
            self.publish_alert(open_alert.to_unobserved_alert(), now_s)
        if not self.has_fault(camera_name, "offline"):
            report = FaultReport(camera_name, "offline", UNRESPONSIVE_REASON, since_s, now_s, position, int(now_s))
            self.publish_alert(self._open_fault(report), now_s)

    def publish_camera_removals(self, now_s: float) -> None:
        """At `now_s`, close the fault alerts of cameras outside the site, and mark their other alerts unobserved."""
        enabled_cameras = set(self._site.list_enabled_cameras())
        for alert in self.list_active_alerts():
            if alert.camera in enabled_cameras or alert.end_s is not None:
                continue
            if alert.is_camera_fault:
                self.publish_alert(camera_faults.close_removed_camera_alert(alert, now_s), now_s)
            else:
                self.publish_alert(replace(alert, unobserved=True, seen_s=alert.seen_s or now_s), now_s)

    def record_snapshot(self, alert_id: str, now_s: float) -> None:
        """Record that a snapshot of the alert `alert_id` was stored at `now_s`."""
        self._emit_event("updated", replace(self.get_alert(alert_id), picture=True), now_s)

    def end_expired_snoozes(self, now_s: float) -> None:
        """Make the alerts whose snooze has expired at `now_s` new again."""
        for alert in self.list_active_alerts():
            if alert.state == "snoozed" and now_s >= (alert.snoozed_until_s or 0):
                self._emit_event("updated", live_alert.reset_operator_state(alert), now_s)

    def archive_expired_alerts(self, now_s: float) -> None:
        """Move to the history the closed alerts that no longer need an operator at `now_s`."""
        for alert in live_alert.select_expired_alerts(self._active_alerts.values(), now_s):
            self.discard_alert(alert.id)
            self._emit_event("updated", alert, now_s)

    def discard_alert(self, alert_id: str) -> None:
        """Remove `alert_id` from the active list, without an event."""
        self._active_alerts.pop(alert_id, None)

    def drain_events(self) -> list[AlertEvent | SilenceEvent]:
        """Remove and return the events since the last call, oldest first."""
        events = self._events
        self._events = []
        return events

    # Operator actions

    def set_operator_state(self, alert_id: str, requested: OperatorState, action: OperatorAction) -> LiveAlert:
        """Put the alert `alert_id` in the `requested` state by `action`, and return it."""
        alert = self.get_alert(alert_id)
        silence = self._silences.get(alert_id)
        previous_state = OperatorState(alert.state, alert.by, alert.snoozed_until_s, silence.phase if silence else None)
        return self._change_operator_state(replace(alert, before=previous_state), requested, action)

    def undo_operator_state(self, alert_id: str, action: OperatorAction) -> LiveAlert:
        """Revert by `action` the last change of operator state of the alert `alert_id`, and return the alert."""
        alert = self.get_alert(alert_id)
        if not alert.before:
            raise CrowdwatchError("It cannot be undone: the alert has come back since.")
        return self._change_operator_state(replace(alert, before=None), alert.before, action)

    def annotate_alert(self, alert_id: str, action: OperatorAction, **annotations: object) -> LiveAlert:
        """Record `action` on the alert `alert_id`, and return the alert. `annotations` set `held` or `outcome`."""
        return self._record_action(replace(self.get_alert(alert_id), **annotations), action)

    def remove_silence(self, alert_id: str) -> None:
        """Remove the silence created from the alert `alert_id`, if there is one."""
        if self._silences.pop(alert_id, None):
            self._events.append(SilenceEvent(alert_id))

    def resolve_camera_move(self, camera_name: str, now_s: float) -> None:
        """Close at `now_s` the `camera_moved` alert of `camera_name`, if it has one."""
        if self.has_fault(camera_name, "moved"):
            self.publish_alert(self._close_fault(camera_name, "moved", now_s, has_recovered=True), now_s)

    # Restoration after a restart, in order

    def restore_active_alerts(self, active_alerts: Iterable[LiveAlert], last_hour_alerts: Iterable[Alert]) -> None:
        """Load the stored `active_alerts`, and rebuild the rate limit from `last_hour_alerts`."""
        self._active_alerts = {alert.id: alert for alert in active_alerts}
        for alert in last_hour_alerts:
            if alert.one_in:
                self._rate_limiter.record_alert(alert)

    def restore_camera(
        self, camera_name: str, people_by_label: Mapping[str, TrackedPerson], *, until_s: float, last_monitored_s: float
    ) -> None:
        """Resume the open alerts of `camera_name`, whose stored batches hold `people_by_label` and end at `until_s`.

        `last_monitored_s` is the Unix time at which the camera last evaluated frames.
        """
        camera = self._cameras[camera_name]
        for alert in self._active_alerts.values():
            if alert.camera != camera_name or alert.end_s is not None:
                continue
            if alert.is_camera_fault:
                camera.fault_alerts[alert.kind] = alert
            else:
                person = None if alert.track is None else people_by_label.get(alert.track)
                self._resume_alert(alert, person, until_s, last_monitored_s)

    def restore_incidents(self, stored_alerts: Iterable[Alert]) -> None:
        """Rebuild the incidents of `stored_alerts` and of the active alerts."""
        last_observed_s_by_id = {
            alert_id: open_alert.event.last_observed_s
            for camera in self._cameras.values()
            for alert_id, open_alert in camera.open_alerts.items()
        }
        incident_alerts = [alert for alert in (*stored_alerts, *self._active_alerts.values()) if alert.incident]
        for alert in sorted(incident_alerts, key=lambda alert: alert.raised_s):
            last_observed_s = last_observed_s_by_id.get(alert.id) or alert.end_s or alert.seen_s or alert.raised_s
            self._incident_correlator.restore_alert(alert, last_observed_s)

    # Shared steps

    def _store_open_alert(self, open_alert: OpenAlert) -> None:
        """Replace the previous version of `open_alert`, or remove it if closed. A changed alert is recorded."""
        alert = open_alert.alert
        camera = self._cameras[alert.camera]
        previous = camera.open_alerts.get(alert.id)
        if previous is None or previous.alert is not alert:
            camera.changed_alerts.append(alert)
        if alert.end_s is None:
            camera.open_alerts[alert.id] = open_alert
        else:
            del camera.open_alerts[alert.id]

    def _resume_alert(
        self, alert: Alert, person: TrackedPerson | None, until_s: float, last_monitored_s: float
    ) -> None:
        policy = self._policies[alert.kind]
        open_alert = transitions.resume_alert(alert, policy, person, until_s=until_s, last_monitored_s=last_monitored_s)
        if open_alert:
            self._cameras[alert.camera].open_alerts[alert.id] = open_alert

    def _open_fault(self, report: FaultReport) -> Alert:
        camera = self._cameras[report.camera_name]
        if report.fault != "moved":
            # A fault is reported only after it has persisted, so the outage may start before its alert does.
            camera.outage_start_s = min(camera.outage_start_s, camera.last_healthy_s + BATCH_DURATION_S, report.start_s)
        alert = camera_faults.create_fault_alert(report, self._site.get_camera_settings(report.camera_name))
        camera.fault_alerts[alert.kind] = alert
        return alert

    def _close_fault(self, camera_name: str, fault: CameraFault, now_s: float, *, has_recovered: bool) -> Alert:
        camera = self._cameras[camera_name]
        alert = camera.fault_alerts.pop(f"camera_{fault}")
        label = self._site.get_camera_settings(camera_name).label or camera_name
        return camera_faults.close_fault_alert(
            alert, label, now_s, outage_start_s=camera.outage_start_s, has_recovered=has_recovered
        )

    def _correlate_crowd_alerts(self, observations: list[tuple[Alert, float]]) -> dict[str, Alert]:
        """Correlate each alert at its last observed time. Return, by id, every alert whose incident changes."""
        correlated_by_id: dict[str, Alert] = {}
        for alert, last_observed_s in observations:
            if alert.kind in CROWD_KINDS:
                current_alert = _copy_incident(alert, correlated_by_id.get(alert.id, alert))
                for correlated_alert in self._incident_correlator.correlate_alert(current_alert, last_observed_s):
                    correlated_by_id[correlated_alert.id] = correlated_alert

        for alert in correlated_by_id.values():
            camera = self._cameras.get(alert.camera)
            if camera and (open_alert := camera.open_alerts.get(alert.id)):
                camera.open_alerts[alert.id] = replace(open_alert, alert=_copy_incident(open_alert.alert, alert))
        return correlated_by_id

    def _publish_new_alert(self, alert: Alert, now_s: float) -> None:
        alert = camera_faults.correct_end_time(alert, now_s)
        phase = self._lookup.get_phase_at(alert.raised_s)
        new_alert = LiveAlert(**asdict(alert), phase=phase, size=self._lookup.get_frame_size(alert.camera))
        self._emit_event("raised", new_alert, now_s, should_activate=True)

    def _publish_update(self, published_alert: LiveAlert, alert: Alert, now_s: float) -> None:
        alert = camera_faults.correct_end_time(alert, now_s)
        updated_alert, transition = live_alert.merge_alert_update(published_alert, alert)
        if updated_alert != published_alert:
            self._emit_event(transition, updated_alert, now_s, should_activate=True)

    def _change_operator_state(self, alert: LiveAlert, requested: OperatorState, action: OperatorAction) -> LiveAlert:
        if requested.normal_in:
            self._add_silence(alert, requested.normal_in)
        else:
            self.remove_silence(alert.id)
        updated_alert = self._record_action(live_alert.apply_operator_state(alert, requested, action.at_s), action)
        if updated_alert.end_s == alert.end_s:
            return updated_alert

        is_reopened = updated_alert.end_s is None
        self._emit_event("reopened" if is_reopened else "closed", updated_alert, action.at_s)
        if camera := self._cameras.get(alert.camera):  # A removed camera has no entry.
            camera.open_alerts.pop(alert.id, None)
            if is_reopened:
                self._resume_alert(updated_alert, None, math.inf, self._lookup.get_last_monitored_s(alert.camera))
        return updated_alert

    def _add_silence(self, alert: LiveAlert, phase: str) -> None:
        policy = self._policies.get(alert.kind)
        if policy is None or policy.silence_radius_m is None or alert.x is None or alert.y is None:
            raise CrowdwatchError(f"{alert.kind.replace('_', ' ').capitalize()} can never be made normal.")
        self._silences[alert.id] = Silence(alert.id, alert.camera, alert.kind, phase, (alert.x, alert.y))
        self._events.append(SilenceEvent(alert.id))

    def _record_action(self, alert: LiveAlert, action: OperatorAction) -> LiveAlert:
        alert = replace(alert, acts=[*alert.acts, action])
        self._emit_event("acted", alert, action.at_s, should_activate=action.action in REACTIVATING_ACTIONS)
        return alert

    def _emit_event(
        self, transition: AlertTransition, alert: LiveAlert, at_s: float, *, should_activate: bool = False
    ) -> None:
        """Make `alert` the published version. One that is in the history stays there, unless `should_activate`."""
        is_active = should_activate or alert.id in self._active_alerts
        if is_active:
            self._active_alerts[alert.id] = alert
        self._events.append(AlertEvent(transition, alert, at_s, is_active))


def _copy_incident[AlertT: Alert](alert: AlertT, source_alert: Alert) -> AlertT:
    """Return `alert` with the `incident` and `spread` of `source_alert`."""
    return replace(alert, incident=source_alert.incident, spread=source_alert.spread)
