"""The transitions of a camera fault alert, as pure functions. The `AlertManager` applies them."""

from typing import NamedTuple

from msgspec.structs import replace

from common.config.camera import CameraSettings
from common.config.unit_check import NOT_METRES_MESSAGE, SIZE_MISMATCH_MESSAGE
from common.protocol.messages import FROZEN_TIMEOUT_S, Batch, CameraFault, FaultCause, StreamPosition
from coordinator.records.alerts import Alert, compute_alert_id
from coordinator.records.formatting import format_duration, format_location_name

CAMERA_FAULT_SCORE = 8.0  # above the score of any person alert, below that of congestion
BATCH_DURATION_S = 1.0  # the interval that one batch covers
FAULT_REASONS: dict[CameraFault, str] = {
    "offline": "sends no pictures. Its corridor is not being watched.",
    "frozen": "shows the same picture over and over. Its corridor is not being watched.",
    "covered": "shows almost nothing: it is covered, or it is dark. Its corridor is not being watched.",
    "unreliable": "shows a picture that cannot be judged. Its corridor is not being watched.",
    "moved": "has been moved. Its zones and what it had learned are suspended until they are confirmed or reset.",
}
FAULT_CAUSE_DESCRIPTIONS: dict[FaultCause, str] = {
    "clutter": "it is full of specks that come and go: rain, snow, insects or noise",
    "shaking": "it shakes too much to be steadied; fix the mount",
    "upside_down": "it seems to be upside down; set its rotation",
    "no_size": "people's size could not be learned: they are too small, or never apart from each other",
    "not_metres": NOT_METRES_MESSAGE,
    "size_misfit": SIZE_MISMATCH_MESSAGE,
    "damaged": "video data was lost, and no key frame has come since; have the camera send one every few seconds",
}
UNRESPONSIVE_DESCRIPTION = "its process or its node does not answer"
UNRESPONSIVE_REASON = f"is not heard from: {UNRESPONSIVE_DESCRIPTION}. No alerts can come from it."


class FaultReport(NamedTuple):
    """A `fault` of `camera_name` that began at `start_s` and was reported at `raised_s` (both seconds)."""

    camera_name: str
    fault: CameraFault
    reason: str
    """Completes the sentence "The camera NAME ..."."""
    start_s: float
    raised_s: float
    position: StreamPosition
    """With `discriminator`, it determines the alert's id."""
    discriminator: int = 0


def build_fault_report(batch: Batch, fault: CameraFault) -> FaultReport:
    """Return the report of `fault`, which `batch` contains."""
    reason = FAULT_REASONS[fault]
    cause = FAULT_CAUSE_DESCRIPTIONS[batch.fault_cause] if batch.fault_cause else batch.error
    if cause:
        reason += f" ({cause})"
    start_s = batch.until_s
    if fault == "frozen":
        start_s -= FROZEN_TIMEOUT_S
    return FaultReport(batch.camera, fault, reason, start_s, batch.until_s, batch.position)


def create_fault_alert(report: FaultReport, settings: CameraSettings) -> Alert:
    """Return a new alert for `report`. `settings` supplies its label and group."""
    kind = f"camera_{report.fault}"
    location = format_location_name(report.camera_name, settings)
    subject = f"The camera at {location}" if settings.label else f"The camera {location}"
    return Alert(
        id=compute_alert_id(report.camera_name, report.position, kind, report.discriminator),
        camera=report.camera_name,
        label=settings.label,
        group=settings.group,
        kind=kind,
        start_s=round(report.start_s, 3),
        raised_s=round(report.raised_s, 3),
        score=CAMERA_FAULT_SCORE,
        reason=f"{subject} {report.reason}",
    )


def close_fault_alert(alert: Alert, label: str, now_s: float, *, outage_start_s: float, has_recovered: bool) -> Alert:
    """Return the fault `alert` of the camera `label`, closed at `now_s` after an outage from `outage_start_s`.

    `has_recovered` is false if another fault replaces this one.
    """
    duration_text = format_duration(max(now_s - min(outage_start_s, alert.start_s), 0))
    if alert.kind == "camera_moved":
        reason = f"{label} had its camera moved. The view has now been confirmed or reset."
    elif has_recovered:
        reason = f"{label} is back, blind for {duration_text}."
    else:
        reason = f"{label} was blind for {duration_text}, and then had another fault, which has its own alert."
    return replace(alert, end_s=now_s, reason=reason)


def correct_end_time(alert: Alert, now_s: float) -> Alert:
    """Return `alert`, ending at `now_s` (Unix seconds) if it is a camera fault that ends before it was raised.

    A camera that was disconnected closes its `camera_offline` with a spooled batch, which is older than the alert.
    It kept monitoring and its other batches follow, so the reason reports lost contact instead of an outage.
    """
    if not alert.is_camera_fault or alert.end_s is None or alert.end_s >= alert.raised_s:
        return alert
    duration_text = format_duration(max(now_s - alert.start_s, 0))
    reason = f"{alert.label or alert.camera} is back, out of contact for {duration_text}."
    return replace(alert, end_s=now_s, reason=reason)


def close_removed_camera_alert(alert: Alert, now_s: float) -> Alert:
    """Return the fault `alert` of a disabled or removed camera, closed at `now_s` (Unix seconds)."""
    reason = f"{alert.label or alert.camera} has been switched off in the site file, or taken out of it."
    return replace(alert, end_s=now_s, reason=reason)
