"""`TrackSampler` and `build_new_segments` read a `TrackBuffer`."""

import numpy as np
import pytest

from common.geometry.calibration import Calibration
from common.trajectories.track_buffer import TrackBuffer
from coordinator.measures.lines import build_new_segments
from coordinator.measures.sampling import TrackSampler

CALIBRATION = Calibration.from_matrix(np.eye(3), "given")


def add_points(tracks, rows, ended_track_ids=()):
    """Add `rows` of track id, time and x to `tracks`."""
    tracks.update(np.array([(*row, 0, 0, 0) for row in rows], float), ended_track_ids, CALIBRATION)


def test_sample_includes_tracks_that_the_buffer_has_removed():
    tracks = TrackBuffer()
    sampler = TrackSampler()
    add_points(tracks, [(1, 0, 0), (1, 2, 2), (2, 0, 10)], ended_track_ids=[1])
    sampler.retain_ended_tracks(tracks)
    add_points(tracks, [(2, 4, 18)])
    assert tracks.track_ids.tolist() == [2]

    assert np.isnan(sampler.sample_tracks(tracks, 0, CALIBRATION).speeds_mps).all()
    sample = sampler.sample_tracks(tracks, 1, CALIBRATION)
    assert sample.track_ids.tolist() == [1, 2]
    assert sample.feet_px.tolist() == [[1, 0], [12, 0]]
    assert sample.speeds_mps == pytest.approx([1, 2])
    assert sampler.sample_tracks(tracks, 3, CALIBRATION).track_ids.tolist() == [2]


@pytest.mark.parametrize(("end_x", "calibration"), [(50, CALIBRATION), (1, None)])
def test_speed_is_unknown_after_a_position_jump_or_without_calibration(end_x, calibration):
    tracks = TrackBuffer()
    sampler = TrackSampler()
    add_points(tracks, [(1, 0, 0), (1, 1, end_x)])
    sampler.sample_tracks(tracks, 0, calibration)
    (speed_mps,) = sampler.sample_tracks(tracks, 1, calibration).speeds_mps
    assert np.isnan(speed_mps)


def test_new_segments_continue_from_the_previous_batch_without_repeating_it():
    tracks = TrackBuffer()
    add_points(tracks, [(1, 0, 0), (1, 1, 5), (2, 0, 0), (2, 1, 1)])
    add_points(tracks, [(1, 1, 5), (1, 2, 7), (3, 2, 0)])
    assert build_new_segments(tracks.records, tracks.paths).tolist() == [[1, 5, 0, 2, 7, 0]]
