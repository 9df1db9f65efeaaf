"""`intrusion`: a person is in a closed zone. Learning never silences it, and it is never rate-limited."""

from common.geometry.calibration import Point, is_inside_polygon
from common.trajectories.track_buffer import TrackView
from coordinator.records.findings import (
    WHOLE_VIEW_RADIUS_M,
    AlertPolicy,
    EventUpdate,
    Finding,
    TrackedEvent,
    TrackedPerson,
)
from coordinator.rules.context import RuleContext
from coordinator.rules.rule import Rule

MIN_INSIDE_DURATION_S = 1.0  # in the zone; a foot point that briefly crosses the boundary is no intrusion
INTRUSION_SCORE = 4.0  # above most person alerts, below crowd alerts


class IntrusionRule(Rule):
    """All who are in one zone share one alert."""

    kind = "intrusion"
    needs_scale = False
    policy = AlertPolicy(
        merge_radius_m=WHOLE_VIEW_RADIUS_M,
        resolve_timeout_s=5.0,
        resume_timeout_s=120.0,
        inhibiting_kinds=frozenset(),
        silence_radius_m=None,
    )

    def evaluate(self, context: RuleContext) -> list[Finding]:
        """Return a finding for each eligible person who has stayed in a closed zone."""
        if not _list_closed_zones(context):
            return []
        findings = []
        for person in context.people.select_by_mask(context.inhibitions.get_eligible_mask(self.policy)):
            zone = _find_closed_zone(context, person.track.foot_px)
            if zone and _has_stayed_in_zone(context, person.track, zone):
                findings.append(self._build_finding(context, person, zone))
        return findings

    def track_event(self, context: RuleContext, event: TrackedEvent) -> EventUpdate:
        zone = _find_closed_zone(context, event.origin_px)
        observed_times_s = [
            person.track.last_observed_s
            for person in context.people.select_by_track_ids(event.track_ids)
            if zone and _find_closed_zone(context, person.track.foot_px) == zone
        ]
        return EventUpdate(event._replace(zone=zone), max(observed_times_s, default=None))

    def _build_finding(self, context: RuleContext, person: TrackedPerson, zone: str) -> Finding:
        phase_text = "" if context.settings.zones[zone].closed is True else f" in the phase {context.phase}"
        return Finding(
            kind=self.kind,
            start_s=person.track.last_observed_s - MIN_INSIDE_DURATION_S,
            foot_px=person.track.foot_px,
            reason=f"Someone is in {zone} at {context.location_name}, which is closed{phase_text}.",
            score=INTRUSION_SCORE,
            zone=zone,
            person=person,
        )


def _list_closed_zones(context: RuleContext) -> list[str]:
    zones = context.settings.zones.items() if context.is_view_trusted else ()
    phase = context.phase.casefold()
    return [name for name, zone in zones if zone.closed is True or phase in map(str.casefold, zone.closed or ())]


def _find_closed_zone(context: RuleContext, foot_px: Point) -> str | None:
    position = context.to_input_units(foot_px)
    for name in _list_closed_zones(context):
        if is_inside_polygon(context.settings.zones[name].polygon, position):
            return name
    return None


def _has_stayed_in_zone(context: RuleContext, track: TrackView, zone: str) -> bool:
    start_s = track.last_observed_s - MIN_INSIDE_DURATION_S
    return track.first_point[0] <= start_s and _find_closed_zone(context, track.interpolate_position(start_s)) == zone


RULE = IntrusionRule
