"""The state machine of an alert, without rules, a store or a clock."""

import pytest
from msgspec.structs import replace

from common.config.site import Site
from common.runtime.errors import CrowdwatchError
from coordinator.alerts.live_alert import HANDLED_ALERT_TIMEOUT_S
from coordinator.alerts.manager import AlertManager
from coordinator.records.alerts import CrowdMetrics, OperatorAction, OperatorState
from coordinator.records.events import AlertEvent, SilenceEvent
from coordinator.records.findings import WHOLE_VIEW_RADIUS_M, AlertPolicy, EventUpdate, Finding
from tests.support.views import make_batch, make_view

POLICIES = {
    "running": AlertPolicy(merge_radius_m=2, resolve_timeout_s=3, resume_timeout_s=15),
    "congestion": AlertPolicy(merge_radius_m=WHOLE_VIEW_RADIUS_M, silence_radius_m=None),
}
CAMERAS = {"gate": {"neighbours": ["stairs"]}, "stairs": {}}


@pytest.fixture
def manager():
    return AlertManager(Site(cameras=CAMERAS, alarms_per_hour=1), POLICIES)


def publish_batch(manager, time_s, camera="gate"):
    changed_alerts = manager.finish_batch(camera)
    manager.publish_batch_alerts(camera, changed_alerts, time_s)
    return changed_alerts


def add_person_finding(manager, time_s, *, track_id=1, x_px=100, **fields):
    view = make_view(time_s, {track_id: (x_px, 100)})
    finding = Finding(kind="running", start_s=time_s, foot_px=(x_px, 100), reason="", person=view.people[0], **fields)
    manager.add_finding(view, finding)
    return publish_batch(manager, time_s)


def add_crowd_finding(manager, time_s, *, camera="gate", **fields):
    metrics = CrowdMetrics(people=20, speed_mps=0.2)
    finding = Finding(kind="congestion", start_s=time_s, foot_px=(9, 9), reason="", crowd_metrics=metrics, **fields)
    manager.add_finding(make_view(time_s, camera=camera), finding)
    return publish_batch(manager, time_s, camera)


def update_event(manager, time_s, *, is_observed):
    (open_alert,) = manager.list_open_alerts("gate")
    manager.update_alert(open_alert, EventUpdate(open_alert.event, time_s if is_observed else None), make_batch(time_s))
    return publish_batch(manager, time_s)


def open_unobserved_alert(manager):
    add_person_finding(manager, 10)
    manager.mark_unobserved("gate", has_restarted=False)
    (alert,) = publish_batch(manager, 11)
    manager.drain_events()
    return alert


def report_fault(manager, time_s, fault):
    manager.update_faults(replace(make_batch(time_s), fault=fault))
    return [(alert.kind, alert.end_s) for alert in publish_batch(manager, time_s)]


def set_state(manager, alert_id, action, state, **fields):
    return manager.set_operator_state(
        alert_id, OperatorState(state, "ann", **fields), OperatorAction(20, "ann", action)
    )


def drain_transitions(manager):
    return [event.transition for event in manager.drain_events() if isinstance(event, AlertEvent)]


def test_findings_within_the_merge_radius_share_one_alert(manager):
    assert len(add_person_finding(manager, 10)) == 1
    assert add_person_finding(manager, 11, track_id=2, x_px=110) == []
    assert len(add_person_finding(manager, 12, track_id=3, x_px=200)) == 1
    assert [entry.event.track_ids for entry in manager.list_open_alerts("gate")] == [{1, 2}, {3}]


def test_alert_closes_after_the_resolve_timeout_at_its_last_observation(manager):
    add_person_finding(manager, 10)
    assert update_event(manager, 11, is_observed=True) == []
    assert update_event(manager, 14, is_observed=False) == []
    assert [alert.end_s for alert in update_event(manager, 15, is_observed=False)] == [11]
    assert manager.list_open_alerts("gate") == []
    assert drain_transitions(manager) == ["raised", "closed"]


def test_unobserved_alert_resumes_when_its_event_is_observed_again(manager):
    assert open_unobserved_alert(manager).seen_s == 10
    (alert,) = update_event(manager, 20, is_observed=True)
    assert (alert.unobserved, alert.seen_s, alert.end_s) == (False, None, None)


def test_unobserved_alert_never_closes_by_timeout(manager):
    alert_id = open_unobserved_alert(manager).id
    assert update_event(manager, 30, is_observed=False) == []
    assert manager.list_open_alerts("gate") == []
    assert manager.get_alert(alert_id).end_s is None


def test_dismissal_closes_an_unobserved_alert_and_undo_reopens_it(manager):
    alert_id = open_unobserved_alert(manager).id
    assert set_state(manager, alert_id, "dismiss", "dismissed").end_s == 20
    assert manager.list_open_alerts("gate") == []
    alert = manager.undo_operator_state(alert_id, OperatorAction(21, "ann", "undo"))
    assert (alert.state, alert.end_s, alert.reopened) == ("new", None, True)
    assert len(manager.list_open_alerts("gate")) == 1
    assert drain_transitions(manager) == ["acted", "closed", "acted", "reopened"]


def test_escalation_resets_the_operator_state(manager):
    (alert,) = add_crowd_finding(manager, 10)
    set_state(manager, alert.id, "acknowledge", "acknowledged")
    add_crowd_finding(manager, 11, severity="critical")
    assert (manager.get_alert(alert.id).state, manager.get_alert(alert.id).severity) == ("new", "critical")
    assert drain_transitions(manager) == ["raised", "acted", "escalated"]
    with pytest.raises(CrowdwatchError, match="has come back"):
        manager.undo_operator_state(alert.id, OperatorAction(21, "ann", "undo"))


def test_crowd_alerts_of_neighbours_share_an_incident(manager):
    (first_alert,) = add_crowd_finding(manager, 10)
    add_crowd_finding(manager, 15, camera="stairs")
    incidents = {(alert.incident, alert.spread) for alert in manager.list_active_alerts()}
    assert incidents == {(first_alert.id, "Spreading from gate to stairs.")}


def test_person_alert_beyond_the_rate_limit_is_low(manager):
    alerts = add_person_finding(manager, 10, one_in=100) + add_person_finding(manager, 30, one_in=100)
    assert [alert.severity for alert in alerts] == ["high", "low"]


def test_one_fault_replaces_another_and_recovery_closes_it(manager):
    assert report_fault(manager, 10, "covered") == [("camera_covered", None)]
    assert report_fault(manager, 11, "covered") == []
    assert report_fault(manager, 12, "offline") == [("camera_covered", 12), ("camera_offline", None)]
    assert report_fault(manager, 13, None) == [("camera_offline", 13)]


def test_only_an_operator_closes_camera_moved(manager):
    report_fault(manager, 10, "moved")
    assert report_fault(manager, 11, None) == []
    manager.resolve_camera_move("gate", 12)
    assert manager.get_primary_fault("gate") is None
    assert drain_transitions(manager) == ["raised", "closed"]


def test_alert_of_an_unresponsive_camera_is_unobserved_until_its_spooled_batches_arrive(manager):
    (alert,) = add_person_finding(manager, 10)
    manager.mark_unresponsive("gate", (1, 11), since_s=10, now_s=25)
    assert manager.get_alert(alert.id).unobserved
    assert manager.get_primary_fault("gate") == "offline"
    update_event(manager, 11, is_observed=True)
    assert not manager.get_alert(alert.id).unobserved


def test_silence_follows_the_operator_state(manager):
    (alert,) = add_person_finding(manager, 10)
    set_state(manager, alert.id, "normal", "normal", normal_in="entry")
    assert manager.silences[alert.id].phase == "entry"
    set_state(manager, alert.id, "not_normal", "new")
    assert not manager.silences
    assert manager.drain_events().count(SilenceEvent(alert.id)) == 2


def test_kind_without_a_silence_radius_cannot_be_silenced(manager):
    (alert,) = add_crowd_finding(manager, 10)
    with pytest.raises(CrowdwatchError, match="can never be made normal"):
        set_state(manager, alert.id, "normal", "normal", normal_in="entry")
    assert manager.get_alert(alert.id).state == "new"


def test_snooze_expires(manager):
    (alert,) = add_person_finding(manager, 10)
    set_state(manager, alert.id, "snooze", "snoozed", snoozed_until_s=80)
    manager.end_expired_snoozes(79)
    assert manager.get_alert(alert.id).state == "snoozed"
    manager.end_expired_snoozes(80)
    assert manager.get_alert(alert.id).state == "new"


def test_closed_alert_is_archived_only_after_it_is_handled(manager):
    (alert,) = add_person_finding(manager, 10)
    update_event(manager, 15, is_observed=False)
    expiry_s = 21 + HANDLED_ALERT_TIMEOUT_S
    manager.archive_expired_alerts(expiry_s)
    set_state(manager, alert.id, "acknowledge", "acknowledged")
    manager.archive_expired_alerts(expiry_s)
    assert manager.list_active_alerts() == []
    assert not manager.drain_events()[-1].is_active
