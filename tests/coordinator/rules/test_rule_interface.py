"""Rules write to nothing shared, and a new rule needs only its class and its registration."""

import pickle

from coordinator.records.findings import Finding
from coordinator.rules import POLICIES, RULES
from coordinator.rules.rule import PersonRule
from tests.support.inputs import (
    analyze_paths,
    make_congestion_paths,
    make_standing_path,
    make_surge_paths,
    make_walking_paths,
)


class LeftHalfRule(PersonRule):
    kind = "left_half"

    def select_candidates(self, context, eligible_mask):
        return eligible_mask & (context.crowd.positions_m[:, 0] < 5)

    def evaluate_candidate(self, context, person):
        return Finding(kind=self.kind, start_s=0, foot_px=person.track.foot_px, reason="Left.", person=person)


def test_registered_rule_raises_one_alert_for_one_event(tmp_path, monkeypatch):
    monkeypatch.setitem(RULES, LeftHalfRule.kind, LeftHalfRule)
    monkeypatch.setitem(POLICIES, LeftHalfRule.kind, LeftHalfRule.policy)
    alerts = analyze_paths(tmp_path, [make_standing_path(0, 10, x=1)])
    assert [(alert.kind, alert.reason) for alert in alerts] == [("left_half", "Left.")]


def serialize_shared_state(context):
    inhibitions = context.inhibitions
    arrays = [
        context.tracks.records.tobytes(),
        context.tracks.speeds_mps,
        context.present_mask,
        context.crowd.regions,
        inhibitions.event_until_s,
        inhibitions.queue_until_s,
        inhibitions.get_eligible_mask(POLICIES["standing"]),
    ]
    clusters = [(key, model.clusters) for key, model in context.models.list_models()]
    return pickle.dumps((arrays, clusters, sorted(inhibitions.active_kinds)))


def test_evaluation_changes_no_shared_state(tmp_path, monkeypatch):
    for kind, rule_class in RULES.items():

        class CheckedRule(rule_class):
            def evaluate(self, context):
                expected_state = serialize_shared_state(context)
                findings = super().evaluate(context)
                assert serialize_shared_state(context) == expected_state, self.kind
                return findings

        monkeypatch.setitem(RULES, kind, CheckedRule)
    paths = [
        make_standing_path(0, 40, rate_hz=2),
        *make_congestion_paths(60, 30, 2),
        *make_surge_paths(150, 10, 4, 2),
        *make_walking_paths(3, start_s=170),
    ]
    assert {"standing", "congestion", "stampede"} <= {alert.kind for alert in analyze_paths(tmp_path, paths)}
