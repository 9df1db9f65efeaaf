"""Inhibition and silence. The rate limit is tested with rarity, in `rules/test_rarity.py`."""

import math

import pytest

from common.config.camera import CameraSettings
from coordinator.alerts.suppression import Inhibitor, is_silenced
from coordinator.models.view_model import Silence
from coordinator.records.findings import AlertPolicy, Finding, TrackedEvent
from tests.support.views import make_view

POSITIONS_PX = {1: (100, 100), 2: (300, 100)}


def make_finding(view):
    person = view.people[0]
    return Finding(kind="running", start_s=0, foot_px=person.track.foot_px, reason="", person=person)


def test_person_is_ineligible_after_a_finding_until_the_next_batch():
    view = make_view(0, POSITIONS_PX)
    inhibitor = Inhibitor(view.people.tracks)
    inhibitor.record_finding(make_finding(view))
    assert inhibitor.get_eligible_mask(AlertPolicy()).tolist() == [False, True]
    inhibitor.start_batch(set())
    assert inhibitor.get_eligible_mask(AlertPolicy()).all()


def test_active_kind_inhibits_only_the_policies_that_name_it():
    inhibitor = Inhibitor(make_view(0, POSITIONS_PX).people.tracks)
    inhibitor.record_active_kind("stampede")
    assert not inhibitor.get_eligible_mask(AlertPolicy()).any()
    assert inhibitor.get_eligible_mask(AlertPolicy(inhibiting_kinds=frozenset())).all()


@pytest.mark.parametrize(("inhibits_after_closing", "expected_until_s"), [(True, 7), (False, -math.inf)])
def test_closed_event_inhibits_its_members_if_the_policy_requires(inhibits_after_closing, expected_until_s):
    inhibitor = Inhibitor(make_view(9, POSITIONS_PX).people.tracks)
    event = TrackedEvent((0, 0), (0, 0), frozenset({2, 99}), last_observed_s=7)
    inhibitor.record_closed_event(AlertPolicy(inhibits_after_closing=inhibits_after_closing), event)
    assert inhibitor.event_until_s.tolist() == [-math.inf, expected_until_s]


@pytest.mark.parametrize(
    ("silence_fields", "policy", "expected"),
    [
        ({}, AlertPolicy(), True),
        ({}, AlertPolicy(silence_radius_m=None), False),
        ({"position_px": (100, 100)}, AlertPolicy(), True),
        ({"position_px": (100, 100)}, AlertPolicy(is_silenced_along_path=False), False),
        ({"position_px": (200, 130)}, AlertPolicy(), False),
        ({"phase": "half-time"}, AlertPolicy(), False),
        ({"camera": "stairs"}, AlertPolicy(), False),
    ],
)
def test_silence_covers_its_camera_phase_and_position(silence_fields, policy, expected):
    view = make_view(2, {1: (200, 100)}, people=make_view(0, {1: (100, 100)}).people)
    silence = Silence("id", "gate", "running", "default", (200, 110))._replace(**silence_fields)
    assert is_silenced(view, make_finding(view), policy, [silence]) is expected


def test_exemption_applies_even_to_a_kind_that_operators_cannot_silence():
    view = make_view(0, POSITIONS_PX, settings=CameraSettings(floors={"exempt": ["running"]}))
    assert is_silenced(view, make_finding(view), AlertPolicy(silence_radius_m=None), [])
