"""A track that reverses only where a similar person passes has switched identity."""

import numpy as np
import pytest

from edge.records.appearance import UNIFORM_APPEARANCE
from edge.records.detections import DETECTION_FIELD_COUNT
from edge.tracking.identity import IdentitySwitchDetector
from edge.tracking.tracklet import Tracklet

SPEED_PX_PER_S = 20
LEG_DURATION_S = 8
RED_APPEARANCE = np.zeros_like(UNIFORM_APPEARANCE)
RED_APPEARANCE[:, 0] = 1


def make_tracklet(track_id, x_px, velocity_px_per_s, appearance=UNIFORM_APPEARANCE):
    tracklet = Tracklet(0, [x_px, 100, 15, 40, *[0] * (DETECTION_FIELD_COUNT - 4)], appearance)
    tracklet.track_id = track_id
    tracklet.kalman_filter.vx = velocity_px_per_s
    return tracklet


def find_switch_time_s(make_neighbour):
    """Return when a person who paces is reported. At each turn, `make_neighbour(x_px, velocity)` is in view too."""
    detector = IdentitySwitchDetector()
    x_px = 0
    for time_s in range(60):
        velocity_px_per_s = SPEED_PX_PER_S * (-1) ** (time_s // LEG_DURATION_S)
        tracklets = [make_tracklet(1, x_px, velocity_px_per_s)]
        if time_s % LEG_DURATION_S == 0:
            tracklets.append(make_neighbour(x_px, velocity_px_per_s))
        if detector.find_switched_tracklets(tracklets):
            return time_s
        x_px += velocity_px_per_s
    return None


def test_second_reversal_beside_a_similar_passer_is_a_switch():
    switch_time_s = find_switch_time_s(lambda x_px, velocity: make_tracklet(2, x_px + 5, -velocity))
    assert 2 * LEG_DURATION_S < switch_time_s < 3 * LEG_DURATION_S


@pytest.mark.parametrize(
    "make_neighbour",
    [
        lambda x_px, velocity: make_tracklet(2, x_px + 100, -velocity),
        lambda x_px, velocity: make_tracklet(2, x_px + 5, -velocity, RED_APPEARANCE),
        lambda x_px, velocity: make_tracklet(2, x_px + 5, velocity),
    ],
    ids=["distant", "other clothes", "companion"],
)
def test_pacing_is_no_switch_beside_a_distinguishable_person(make_neighbour):
    assert find_switch_time_s(make_neighbour) is None
