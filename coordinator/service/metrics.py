"""A running site's status and measures as gauges, for Prometheus and for Ray. An unknown value has no sample."""

from collections.abc import Iterator
from typing import NamedTuple

from coordinator.records.measure import SERVICE_LEVELS
from coordinator.service.measures import SiteMeasures
from coordinator.service.status import Status


class MetricSample(NamedTuple):
    """One value of the gauge `name`, which is a key of `METRIC_DESCRIPTIONS`."""

    name: str
    labels: dict[str, str]
    value: float


MEASURE_FIELD_DESCRIPTIONS = {
    "people": "People in the view or zone",
    "density_per_m2": "People for each square metre",
    "speed_mps": "Their mean speed, in metres a second",
    "level": "Fruin's level of service, from 1 (A) to 6 (F)",
    "crossed_in": "People who have crossed the line inwards, since the coordinator started",
    "crossed_out": "People who have crossed the line outwards, since the coordinator started",
    "flow_per_m_min": "People who cross each metre of the line in a minute",
    "flow_limit": "The most people who should cross each metre of the line in a minute",
    "capacity": "The most people who should be in the zone",
    "waiting": "People in the zone's queue",
    "wait_s": "Seconds for which the first of the queue has been in the zone",
    "estimate": "1 while people cannot be told apart, so that the figures are estimates",
}
METRIC_DESCRIPTIONS = {
    "fps": "Frames received a second",
    "skipped_frames": "Frames not analysed because they came too late, since the camera started",
    "delay_s": "Seconds between a frame's arrival and its analysis",
    "people": "People in view",
    "spooled_batches": "Batches waiting on the camera's node",
    "open_alerts": "Open alerts",
    "watching": "1 while the camera's pictures are being judged",
    "dropped_messages": "Messages refused at the link, since the coordinator started",
    "undelivered": "Notifications waiting",
    "dropped_events": "Notifications that will never be delivered, since the coordinator started",
    "site_people": "People in all views in the same second",
    "site_uncounted_cameras": "Cameras whose people are not in site_people",
} | {f"place_{name}": description for name, description in MEASURE_FIELD_DESCRIPTIONS.items()}


def collect_status_metrics(status: Status) -> Iterator[MetricSample]:
    """Yield the samples for the cameras, the link and the notification channels in `status`."""
    for camera in status.cameras:
        for name in ("fps", "skipped_frames", "delay_s", "spooled_batches", "open_alerts"):
            yield MetricSample(name, {"camera": camera.name}, getattr(camera, name))
        is_monitoring = camera.state in ("watching", "moved")
        yield MetricSample("watching", {"camera": camera.name}, float(is_monitoring))
    for reason, count in status.dropped_messages.items():
        yield MetricSample("dropped_messages", {"why": reason}, count)
    for channel, count in status.undelivered.items():
        yield MetricSample("undelivered", {"channel": channel}, count)
    for channel, count in status.dropped_events.items():
        yield MetricSample("dropped_events", {"channel": channel}, count)


def collect_measure_metrics(site_measures: SiteMeasures) -> Iterator[MetricSample]:
    """Yield the samples for the total and for each measurement site in `site_measures`."""
    total = site_measures.site
    if total.people is not None:
        yield MetricSample("site_people", {}, total.people)
    yield MetricSample("site_uncounted_cameras", {}, total.uncounted_cameras)
    for measure in site_measures.places:
        if not measure.place and measure.people is not None:
            yield MetricSample("people", {"camera": measure.camera}, measure.people)
        for name in MEASURE_FIELD_DESCRIPTIONS:
            value = getattr(measure, name)
            if value is None:
                continue
            numeric_value = SERVICE_LEVELS.index(value) + 1 if name == "level" else float(value)
            yield MetricSample(f"place_{name}", {"camera": measure.camera, "place": measure.place}, numeric_value)
