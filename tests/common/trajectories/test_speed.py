"""A track's speed is its displacement in a window, divided by the window's duration."""

import numpy as np
import pytest

from common.geometry.calibration import Calibration
from common.trajectories.track_buffer import TrackBuffer

CALIBRATION = Calibration.from_matrix(np.diag([0.5, 0.5, 1]), "measured")


def build_buffer(*waypoints):
    """Return a buffer with one track through `waypoints` of time (seconds) and x (pixels)."""
    tracks = TrackBuffer()
    tracks.update(np.array([(1, time_s, x, 0, 0, 0) for time_s, x in waypoints], float), [], CALIBRATION)
    return tracks


@pytest.mark.parametrize(("until_s", "window_s", "expected_mps"), [(2.0, 1.0, 2), (4.0, 3.0, 2 / 3), (4.0, 4.0, 0)])
def test_speed_is_displacement_over_window(until_s, window_s, expected_mps):
    track = build_buffer((0, 0), (2, 8), (4, 0))[0]
    assert track.compute_speed_mps(CALIBRATION, until_s, window_s) == pytest.approx(expected_mps)


@pytest.mark.parametrize(("duration_s", "expected_mps"), [(0.5, None), (1, 3), (6, 0.5)])
def test_latest_speed_needs_one_second_of_track(duration_s, expected_mps):
    assert build_buffer((0, 0), (duration_s, 6))[0].speed_mps == expected_mps


@pytest.mark.parametrize(
    ("waypoints", "expected_mps"), [([(0, 0), (2, 8)], 2), ([(0, 0), (1, 0), (1.5, 8), (2, 8)], 0)]
)
def test_peak_speed_ignores_a_position_jump(waypoints, expected_mps):
    tracks = build_buffer(*waypoints)
    assert tracks.compute_peak_speeds(CALIBRATION, np.arange(1), tracks.first_observed_s)[0, 0] == expected_mps
