"""The transitions of an open person or crowd alert, as pure functions. The `AlertManager` applies them."""

import math

from msgspec import Struct
from msgspec.structs import replace

from common.clustering.features import RESAMPLE_INTERVAL_S
from common.config.camera import get_severity_rank
from common.protocol.messages import Batch
from coordinator.records.alerts import Alert, Box, CrowdMetrics, Escalation, compute_alert_id, downsample_path
from coordinator.records.findings import (
    AlertPolicy,
    EventUpdate,
    Finding,
    TrackedEvent,
    TrackedPerson,
)
from coordinator.tracks import boxes
from coordinator.tracks.view import ViewContext

CROWD_REFRESH_INTERVAL_S = 5.0  # between two updates of a crowd alert's metrics
NEAR_PEAK_RATIO = 0.9  # a density of this fraction of the peak so far counts as the peak
REDETECTION_DELAY_S = 5.0  # after an outage, a camera may need this long to detect an event that is still there


class OpenAlert(Struct, frozen=True, kw_only=True):
    """An `alert` whose `event` has not ended, and the `policy` of its kind."""

    alert: Alert
    policy: AlertPolicy
    event: TrackedEvent
    last_confirmed_s: float
    """The timestamp of the last batch that confirmed the event."""
    last_refreshed_s: float = -math.inf
    """The time at which its crowd metrics were last updated."""
    peak_reason: str | None = None
    """The reason when the event was last near its peak. A closed alert reports this, not the crowd's dispersal."""
    snapshot_sequence: int | None = None
    """The sequence number of the batch whose snapshot the alert's box refers to."""

    def to_unobserved_alert(self) -> Alert:
        return replace(self.alert, unobserved=True, seen_s=round(self.event.last_observed_s, 3))


def create_open_alert(view: ViewContext, finding: Finding, policy: AlertPolicy) -> OpenAlert:
    """Return a new alert for a `finding` in `view`, whose kind has `policy`."""
    now_s = view.batch.until_s
    snapshot_sequence, box_px = _select_snapshot(view, finding)
    return OpenAlert(
        alert=_build_alert(view, finding, boxes.convert_box_to_input_units(box_px, view.batch)),
        policy=policy,
        event=TrackedEvent(finding.foot_px, finding.foot_px, finding.track_ids, now_s, finding.zone),
        last_confirmed_s=now_s,
        last_refreshed_s=now_s,
        snapshot_sequence=snapshot_sequence,
    )


def is_same_event(view: ViewContext, open_alert: OpenAlert, finding: Finding) -> bool:
    """Return whether a `finding` in `view` continues the event of `open_alert`."""
    event = open_alert.event
    return (
        open_alert.alert.kind == finding.kind
        and not open_alert.alert.unobserved
        and view.batch.until_s - event.last_observed_s <= open_alert.policy.resolve_timeout_s
        and event.zone == finding.zone
        and view.is_within_radius(event.position_px, finding.foot_px, open_alert.policy.merge_radius_m)
    )


def merge_finding(open_alert: OpenAlert, finding: Finding, now_s: float) -> OpenAlert:
    """Return `open_alert` with the person or the crowd metrics of a `finding` of the same event at `now_s`."""
    if finding.crowd_metrics:
        return _refresh_crowd_alert(open_alert, finding, finding.crowd_metrics, now_s)
    event = open_alert.event
    return replace(open_alert, event=event._replace(track_ids=event.track_ids | finding.track_ids))


def apply_event_update(open_alert: OpenAlert, update: EventUpdate, batch: Batch) -> OpenAlert:
    """Return `open_alert` after the `update` from `batch`: continued, observed again, or closed on its timeout."""
    now_s = batch.until_s
    alert = open_alert.alert
    event, observed_s = update
    if observed_s is not None and (observed_s > event.last_observed_s or not alert.unobserved):
        event = event._replace(last_observed_s=max(observed_s, event.last_observed_s))
        if alert.unobserved:
            alert = replace(alert, unobserved=False, seen_s=None)
        return replace(open_alert, alert=alert, event=event, last_confirmed_s=now_s)

    last_confirmed_s = min(open_alert.last_confirmed_s, now_s)
    has_timed_out = now_s - last_confirmed_s > open_alert.policy.resolve_timeout_s
    if not alert.unobserved and (has_timed_out or batch.is_last):
        alert = replace(alert, end_s=round(event.last_observed_s, 3), reason=open_alert.peak_reason or alert.reason)
    return replace(open_alert, alert=alert, event=event, last_confirmed_s=last_confirmed_s)


def suspend_alert(open_alert: OpenAlert, *, has_restarted: bool) -> OpenAlert:
    """Return `open_alert` as unobserved. If the camera `has_restarted`, its track ids refer to other people."""
    event = open_alert.event
    if has_restarted:
        event = event._replace(track_ids=frozenset())
    return replace(open_alert, alert=open_alert.to_unobserved_alert(), event=event, last_confirmed_s=math.inf)


def has_resume_expired(open_alert: OpenAlert, now_s: float) -> bool:
    """Return whether `open_alert` is unobserved and, at `now_s`, it is too late for it to be observed again."""
    policy = open_alert.policy
    return open_alert.alert.unobserved and (
        now_s - open_alert.event.last_observed_s > policy.resume_timeout_s
        or now_s - open_alert.last_confirmed_s > policy.resolve_timeout_s + REDETECTION_DELAY_S
    )


def resume_alert(
    alert: Alert, policy: AlertPolicy, person: TrackedPerson | None, *, until_s: float, last_monitored_s: float
) -> OpenAlert | None:
    """Return a stored or reopened `alert` with `policy` and its `person`, or None if it cannot be observed again.

    `until_s` is the Unix time of the last batch, and `last_monitored_s` that of the last evaluated frame.
    """
    if alert.seen_s and max(until_s, last_monitored_s) - alert.seen_s < REDETECTION_DELAY_S:
        # As far as is known, only the link was down.
        alert = replace(alert, unobserved=False, seen_s=None)
    elif alert.unobserved and last_monitored_s > (alert.seen_s or alert.raised_s) + REDETECTION_DELAY_S:
        return None  # The camera has monitored the view since, without detecting the event.

    track_ids: frozenset[int] = frozenset()
    if alert.unobserved:
        last_observed_s = alert.seen_s or alert.raised_s
    elif person:
        track_ids = frozenset({person.track.track_id})
        last_observed_s = person.track.last_observed_s
    else:
        last_observed_s = max(until_s, alert.raised_s)
    position_px = alert.x or 0.0, alert.y or 0.0
    event = TrackedEvent(position_px, position_px, track_ids, last_observed_s)
    return OpenAlert(alert=alert, policy=policy, event=event, last_confirmed_s=math.inf)


def _refresh_crowd_alert(open_alert: OpenAlert, finding: Finding, metrics: CrowdMetrics, now_s: float) -> OpenAlert:
    """Update a crowd alert from `finding`: immediately if it escalates, otherwise every `CROWD_REFRESH_INTERVAL_S`."""
    alert = open_alert.alert
    is_more_severe = get_severity_rank(finding.severity) > get_severity_rank(alert.severity)
    is_first_warning = finding.is_early_warning and not alert.escalations
    is_escalation = is_more_severe or is_first_warning
    if not is_escalation and 0 <= now_s - open_alert.last_refreshed_s < CROWD_REFRESH_INTERVAL_S:
        return open_alert

    if alert.figures and (alert.figures.peak_per_m2 or 0) > (metrics.peak_per_m2 or 0):
        metrics = replace(metrics, peak_per_m2=alert.figures.peak_per_m2)  # The rule loses the peak at a restart.
    is_near_peak = (metrics.density_per_m2 or 0) >= NEAR_PEAK_RATIO * (metrics.peak_per_m2 or 0)
    peak_reason = finding.reason if is_near_peak else open_alert.peak_reason

    severity = max(alert.severity, finding.severity, key=get_severity_rank)
    escalations = list(alert.escalations)
    if is_escalation:
        escalations.append(Escalation(round(now_s, 3), severity, finding.reason))
    score = max(alert.score, round(finding.score, 2))
    alert = replace(
        alert, reason=finding.reason, score=score, severity=severity, escalations=escalations, figures=metrics
    )
    return replace(open_alert, alert=alert, last_refreshed_s=now_s, peak_reason=peak_reason)


def _select_snapshot(view: ViewContext, finding: Finding) -> tuple[int, Box]:
    """Return the sequence number of the batch whose snapshot shows `finding` best, and its box there in pixels."""
    if finding.person:
        return finding.person.observation
    present_people = view.people.select_by_mask(view.present_mask)
    observations = ((person.track.foot_px, person.observation) for person in present_people)
    area_px = finding.area_px or boxes.compute_bounding_box([finding.foot_px])
    return view.batch.sequence_number, boxes.expand_box_to_people(area_px, observations)


def _build_alert(view: ViewContext, finding: Finding, box: Box) -> Alert:
    batch = view.batch
    raised_s = round(batch.until_s, 3)
    x, y = view.to_input_units(finding.foot_px)
    escalations = []
    if finding.is_early_warning or finding.severity == "critical":
        escalations.append(Escalation(raised_s, finding.severity, finding.reason))

    track_id = 0
    track_label = None
    path = []
    if person := finding.person:
        track_id = person.track.track_id
        track_label = person.label
        path_px = person.track.resample_path_px(interval_s=RESAMPLE_INTERVAL_S)
        path = downsample_path(path_px, batch.view)

    return Alert(
        id=compute_alert_id(batch.camera, batch.position, finding.kind, track_id),
        camera=batch.camera,
        label=view.settings.label,
        group=view.settings.group,
        kind=finding.kind,
        start_s=round(min(finding.start_s, batch.until_s), 3),
        raised_s=raised_s,
        x=x,
        y=y,
        score=round(finding.score, 2),
        severity=finding.severity,
        escalations=escalations,
        figures=finding.crowd_metrics,
        one_in=finding.one_in,
        reason=finding.reason,
        track=track_label,
        path=path,
        box=box,
    )
