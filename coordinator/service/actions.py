"""Operator actions on a running site. Each is logged with the operator's name."""

import secrets
from collections.abc import Callable
from typing import Literal

from msgspec.structs import replace

from common.runtime.errors import CrowdwatchError, find_closest_match
from coordinator.records.alerts import Alert, AlertOutcome, AlertState, LiveAlert, OperatorAction, OperatorState
from coordinator.service.clock import ClockReading
from coordinator.service.state import SiteState
from coordinator.storage import actions as action_storage

OperatorActionName = Literal["acknowledge", "dismiss", "snooze", "reopen", "normal", "not_normal", "hold", "release"]
STATE_BY_ACTION: dict[str, AlertState] = {
    "acknowledge": "acknowledged",
    "dismiss": "dismissed",
    "snooze": "snoozed",
    "normal": "normal",
    "reopen": "new",
    "not_normal": "new",
}
MAX_ACTION_COUNT = 1000  # per alert


class OperatorActionHandler:
    """Applies the actions of `operator_name` to `state` at the time `now`, and calls `commit` after each."""

    def __init__(self, state: SiteState, commit: Callable[[], None], operator_name: str, now: ClockReading) -> None:
        self._state = state
        self._alerts = state.alerts
        self._commit = commit
        self._operator_name = operator_name
        self._now_s = now.wall_s

    def apply_action(self, alert_id: str, action: OperatorActionName, *, snooze_minutes: float = 5.0) -> LiveAlert:
        """Apply `action` to the alert `alert_id`, and return the alert. Only "snooze" uses `snooze_minutes`."""
        if action in ("hold", "release"):
            return self._annotate_alert(alert_id, action, "", held=action == "hold")

        self._get_modifiable_alert(alert_id)
        alert_state = STATE_BY_ACTION[action]
        operator_name = None if alert_state == "new" else self._operator_name
        requested_state = OperatorState(alert_state, operator_name)
        detail = ""
        if action == "snooze":
            requested_state = replace(requested_state, snoozed_until_s=self._now_s + 60 * snooze_minutes)
            detail = f"for {snooze_minutes:g} min"
        elif action == "normal":
            phase = self._state.phases.get_phase_at(self._now_s)
            requested_state = replace(requested_state, normal_in=phase)
            detail = f"in the phase {phase}"
        alert = self._alerts.set_operator_state(alert_id, requested_state, self._create_action(action, detail))
        return self._log_last_action(alert)

    def undo_action(self, alert_id: str, action_time_s: float) -> LiveAlert:
        """Revert this operator's action on `alert_id` at `action_time_s` (Unix seconds), if the state is unchanged."""
        alert = self._get_modifiable_alert(alert_id)
        state_changes = [
            action
            for action in alert.acts
            if action.action in (*STATE_BY_ACTION, "undo") and action.at_s >= action_time_s
        ]
        if not state_changes or state_changes[0].at_s != action_time_s or state_changes[0].who != self._operator_name:
            raise CrowdwatchError("It cannot be undone: you did nothing to this alert at that time.")
        later_changes = state_changes[1:]
        if [(action.who, action.action) for action in later_changes] == [(self._operator_name, "undo")]:
            return alert  # This is a retry of an undo whose response was lost.
        if later_changes:
            raise CrowdwatchError(f"It cannot be undone: {later_changes[-1].who} has acted on this alert since.")
        return self._log_last_action(self._alerts.undo_operator_state(alert_id, self._create_action("undo", "")))

    def add_note(self, alert_id: str, note: str) -> LiveAlert:
        """Attach the text `note` to the alert `alert_id`, and return the alert."""
        return self._annotate_alert(alert_id, "note", note)

    def set_outcome(self, alert_id: str, outcome: AlertOutcome) -> LiveAlert:
        """Record the `outcome` of the alert `alert_id`, and return the alert."""
        return self._annotate_alert(alert_id, "outcome", outcome, outcome=outcome)

    def revoke_silence(self, alert_id: str) -> None:
        """Remove the silence created from the alert `alert_id`, even if retention has deleted that alert."""
        if self._alerts.find_alert(alert_id):
            self.apply_action(alert_id, "not_normal")
        elif alert_id in self._alerts.silences:
            self._alerts.remove_silence(alert_id)
            self.log_action("not_normal", alert_id, "")

    def set_phase(self, phase_name: str, start_s: float | None) -> None:
        """Switch to `phase_name` at `start_s` (Unix seconds), or immediately if that is None."""
        if start_s is None:
            start_s = self._now_s
        phase = self._state.phases.resolve_name(phase_name)
        self._state.phases.set_phase(start_s, phase)
        action_storage.save_phase_change(self._state.store, start_s, phase)
        self.log_action("phase", None, phase)

    def remove_phase(self, phase_name: str) -> None:
        """Delete every switch to `phase_name`, with the models and silences of that phase."""
        state = self._state
        phase = state.phases.resolve_name(phase_name)
        if phase not in state.phases.names:
            suggestion = find_closest_match(phase, state.phases.names)
            raise CrowdwatchError(f"There is no phase {phase!r}. Did you mean {suggestion!r}?")
        if phase in state.phases.fixed_names:
            raise CrowdwatchError(f"The phase {phase!r} is built in or in the site file's schedule, so it stays.")
        state.phases.remove_phase(phase)
        action_storage.delete_phase(state.store, phase)
        state.pipeline.models.reset_phase(phase)
        for silence in list(self._alerts.silences.values()):
            if silence.phase == phase:
                self._alerts.remove_silence(silence.alert_id)
        self.log_action("remove_phase", None, phase)

    def resolve_camera_move(self, camera_name: str, *, reset: bool) -> None:
        """Close the `camera_moved` alert of `camera_name`, and restart the camera.

        With `reset`, its models and silences are deleted. Without, the operator confirms that the view is as before.
        """
        state = self._state
        camera = state.cameras.get(camera_name)
        if camera is None:
            raise CrowdwatchError(f"There is no camera {camera_name!r}. The cameras are {', '.join(state.cameras)}.")
        self._alerts.resolve_camera_move(camera_name, self._now_s)
        if reset:
            state.pipeline.models.reset_camera(camera_name)
            for silence in list(self._alerts.silences.values()):
                if silence.camera == camera_name:
                    self._alerts.remove_silence(silence.alert_id)
        camera.request_restart()
        self.log_action("reset" if reset else "confirm", None, state.site.get_camera_label(camera_name))

    def raise_test_alert(self) -> LiveAlert:
        """Open and immediately close an alert of the kind "test", and return it."""
        now_s = round(self._now_s, 3)
        alert = Alert(
            id=secrets.token_hex(8),
            camera="test",
            kind="test",
            start_s=now_s,
            raised_s=now_s,
            score=0.0,
            reason="This is a test. Nothing has happened.",
        )
        self._alerts.publish_alert(alert, self._now_s)
        self._alerts.publish_alert(replace(alert, end_s=now_s), self._now_s)
        self.log_action("test", alert.id, "")
        return self._alerts.get_alert(alert.id)

    def log_action(self, action: str, alert_id: str | None, detail: str) -> None:
        """Log `action` with its `detail` and `alert_id`, if any, and commit it with everything that it changed."""
        action_storage.save_action(self._state.store, self._now_s, self._operator_name, action, alert_id, detail)
        self._state.change_count += 1
        self._commit()

    def _get_modifiable_alert(self, alert_id: str) -> LiveAlert:
        alert = self._alerts.get_alert(alert_id)
        if len(alert.acts) >= MAX_ACTION_COUNT:
            raise CrowdwatchError(f"An alert can have at most {MAX_ACTION_COUNT:,} acts.")
        return alert

    def _create_action(self, action: str, detail: str) -> OperatorAction:
        return OperatorAction(self._now_s, self._operator_name, action, detail)

    def _annotate_alert(self, alert_id: str, action: str, detail: str, **annotations: object) -> LiveAlert:
        self._get_modifiable_alert(alert_id)
        alert = self._alerts.annotate_alert(alert_id, self._create_action(action, detail), **annotations)
        return self._log_last_action(alert)

    def _log_last_action(self, alert: LiveAlert) -> LiveAlert:
        """Log and commit the last action on `alert`, and return `alert`."""
        action = alert.acts[-1]
        description = f"{alert.kind.replace('_', ' ')} at {alert.label or alert.camera}"
        if action.detail and action.action != "note":
            description += f", {action.detail}"
        self.log_action(action.action, alert.id, description)
        return alert
