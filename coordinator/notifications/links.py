"""Builds the URLs of an alert in the console and in the venue's video recorder."""

import math
import re
from datetime import UTC, datetime
from urllib.parse import quote

from common.config.site import Console, Site
from coordinator.records.alerts import Alert

RECORDER_MARGIN_S = 10  # seconds of video before an alert's start and after its end, for context
PLACEHOLDER_PATTERN = re.compile(r"\{(\w+)\}")


def build_recorder_link(site: Site, alert: Alert) -> str | None:
    """Render the `recorder_link` template of `site` for `alert`, or return None if it has no template.

    Unknown placeholders are left unchanged.
    """
    if not site.console.recorder_link:
        return None
    values = _build_placeholder_values(site, alert)

    def render_placeholder(placeholder: re.Match[str]) -> str:
        name = placeholder[1]
        if name not in values:
            return placeholder[0]
        return quote(values[name], safe="")

    return PLACEHOLDER_PATTERN.sub(render_placeholder, site.console.recorder_link)


def _build_placeholder_values(site: Site, alert: Alert) -> dict[str, str]:
    values = {"camera": alert.camera}
    camera_config = site.cameras.get(alert.camera)
    if camera_config and camera_config.recorder_id:
        values["camera"] = camera_config.recorder_id

    alert_end_s = alert.raised_s if alert.end_s is None else alert.end_s
    start_s = math.floor(alert.start_s - RECORDER_MARGIN_S)
    end_s = math.ceil(alert_end_s + RECORDER_MARGIN_S)
    for name, time_s in (("start", start_s), ("end", end_s)):
        values[name] = f"{datetime.fromtimestamp(time_s, UTC):%Y-%m-%dT%H:%M:%SZ}"
        values[f"{name}_s"] = str(time_s)
        values[f"{name}_ms"] = str(1000 * time_s)
    return values


def get_console_url(console: Console) -> str | None:
    """Return the console's URL without a trailing slash, or None if the settings in `console` do not determine it."""
    if console.url:
        return console.url.rstrip("/")
    if console.address.is_unspecified or not console.port:
        return None
    scheme = "https" if console.certificate else "http"
    host = f"[{console.address}]" if console.address.version == 6 else console.address
    return f"{scheme}://{host}:{console.port}"


def build_alert_links(site: Site, alert: Alert) -> dict[str, str | None]:
    """Return the URLs of the page, the snapshot and the recording of `alert`; None where `site` provides none.

    The snapshot's URL precedes the snapshot, which is requested from the camera only when the alert opens.
    """
    page_url = None
    snapshot_url = None
    if console_url := get_console_url(site.console):
        page_url = f"{console_url}/#alert/{alert.id}"
        if site.pictures:
            snapshot_url = f"{console_url}/api/alerts/{alert.id}/picture"
    return {"page": page_url, "picture": snapshot_url, "recorder": build_recorder_link(site, alert)}
