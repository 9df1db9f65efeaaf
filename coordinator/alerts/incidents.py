"""Incidents: crowd alerts that are one event, because they are close in time on the same or neighbouring cameras."""

from collections import defaultdict
from dataclasses import dataclass, field

from msgspec.structs import replace

from common.config.site import Site
from coordinator.alerts.spread import describe_spread
from coordinator.records.alerts import Alert

# From the end of one alert to the start of the next: the time to walk through an area that no camera covers.
MAX_ALERT_GAP_S = 30.0
# After an incident was last observed. A camera that was disconnected may still report alerts that belong to it.
INCIDENT_RETENTION_S = 900.0
# Per incident. Beyond this, its oldest closed alerts are no longer updated with it.
MAX_INCIDENT_ALERT_COUNT = 1000


@dataclass(eq=False)
class _Incident:
    id: str
    """The id of its first alert."""
    raised_s: float
    last_observed_s: float
    members: dict[str, _Member] = field(default_factory=dict)
    """By alert id."""
    start_s_by_camera: dict[str, float] = field(default_factory=dict)

    def record_start(self, camera_name: str, start_s: float) -> None:
        """Keep `start_s` if it is the incident's earliest start on `camera_name`."""
        previous_start_s = self.start_s_by_camera.get(camera_name, start_s)
        self.start_s_by_camera[camera_name] = min(start_s, previous_start_s)


@dataclass(eq=False)
class _Member:
    alert: Alert
    last_observed_s: float
    incident: _Incident


class IncidentCorrelator:
    """Groups crowd alerts into incidents, using the camera neighbours that `site` declares."""

    def __init__(self, site: Site) -> None:
        self._incidents: dict[str, _Incident] = {}
        self._members_by_camera: dict[str, dict[str, _Member]] = defaultdict(dict)
        self.apply_config(site)

    def apply_config(self, site: Site) -> None:
        """Rebuild the undirected graph of neighbours from `site`."""
        self._site = site
        self._neighbours: dict[str, set[str]] = defaultdict(set)
        for camera_name, camera in site.cameras.items():
            for neighbour_name in camera.neighbours:
                self._neighbours[camera_name].add(neighbour_name)
                self._neighbours[neighbour_name].add(camera_name)

    def correlate_alert(self, alert: Alert, last_observed_s: float) -> list[Alert]:
        """Record a new, ongoing or closed crowd `alert`, whose event was last observed at `last_observed_s` (seconds).

        Return the alerts, open or closed, whose `incident` or `spread` now differs from the value passed in.
        """
        is_new = alert.id not in self._members_by_camera[alert.camera]
        if is_new:
            self._expire_incidents(before_s=last_observed_s - INCIDENT_RETENTION_S)
        member = self.restore_alert(alert, last_observed_s)
        linked_incidents = self._find_linked_incidents(member)
        if not is_new and not linked_incidents:
            return []

        incident = self._merge_incidents({member.incident, *linked_incidents})
        self._evict_excess_members(incident)
        spread = describe_spread(incident.start_s_by_camera, self._neighbours, self._site.get_camera_label)
        spread = spread or alert.spread
        changed_alerts = []
        for member in incident.members.values():
            if member.alert.incident != incident.id or member.alert.spread != spread:
                member.alert = replace(member.alert, incident=incident.id, spread=spread)
                changed_alerts.append(member.alert)
        return changed_alerts

    def restore_alert(self, alert: Alert, last_observed_s: float) -> _Member:
        """Add `alert`, last observed at `last_observed_s` (seconds), to its incident or a new one, without merging."""
        if existing_member := self._members_by_camera[alert.camera].get(alert.id):
            incident = existing_member.incident
        else:
            incident_id = alert.incident or alert.id
            incident = self._incidents.setdefault(incident_id, _Incident(incident_id, alert.raised_s, last_observed_s))
        member = _Member(alert, last_observed_s, incident)
        self._add_member(member, incident)
        return member

    def _add_member(self, member: _Member, incident: _Incident) -> None:
        alert = member.alert
        member.incident = incident
        self._members_by_camera[alert.camera][alert.id] = member
        incident.members[alert.id] = member
        incident.last_observed_s = max(incident.last_observed_s, member.last_observed_s)
        incident.record_start(alert.camera, alert.start_s)

    def _find_linked_incidents(self, member: _Member) -> set[_Incident]:
        """Return other incidents with an alert within `MAX_ALERT_GAP_S` of `member`, on its camera or a neighbour."""
        alert = member.alert
        linked_incidents = set()
        for camera_name in (alert.camera, *self._neighbours[alert.camera]):
            for other in self._members_by_camera[camera_name].values():
                if other.incident is member.incident:
                    continue
                gap_s = max(alert.start_s - other.last_observed_s, other.alert.start_s - member.last_observed_s)
                if gap_s <= MAX_ALERT_GAP_S:
                    linked_incidents.add(other.incident)
        return linked_incidents

    def _merge_incidents(self, incidents: set[_Incident]) -> _Incident:
        """Merge `incidents` into the one that was raised first, and return it."""
        first_incident, *later_incidents = sorted(incidents, key=lambda incident: (incident.raised_s, incident.id))
        for later_incident in later_incidents:
            for member in self._incidents.pop(later_incident.id).members.values():
                self._add_member(member, first_incident)
            for camera_name, start_s in later_incident.start_s_by_camera.items():
                first_incident.record_start(camera_name, start_s)
        return first_incident

    def _evict_excess_members(self, incident: _Incident) -> None:
        excess_count = len(incident.members) - MAX_INCIDENT_ALERT_COUNT
        if excess_count <= 0:
            return
        closed_members = [member for member in incident.members.values() if member.alert.end_s is not None]
        closed_members.sort(key=lambda member: (member.last_observed_s, member.alert.id))
        for member in closed_members[:excess_count]:
            del incident.members[member.alert.id]
            del self._members_by_camera[member.alert.camera][member.alert.id]

    def _expire_incidents(self, *, before_s: float) -> None:
        expired_incidents = [incident for incident in self._incidents.values() if incident.last_observed_s < before_s]
        for incident in expired_incidents:
            del self._incidents[incident.id]
            for member in incident.members.values():
                del self._members_by_camera[member.alert.camera][member.alert.id]
