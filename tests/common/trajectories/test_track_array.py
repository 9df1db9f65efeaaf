"""A `TrackArray` keeps each value with its track."""

import numpy as np

from common.trajectories.track_array import TrackArray
from common.trajectories.track_buffer import TrackBuffer


def add_points(tracks, time_s, track_ids, ended_track_ids=()):
    """Add one point at `time_s` for each of `track_ids` to `tracks`."""
    points = np.array([(track_id, time_s, 50, 50, 0, 0) for track_id in track_ids], float)
    tracks.update(points, ended_track_ids, None)


def test_values_follow_their_tracks_across_batches_without_access():
    tracks = TrackBuffer()
    values = TrackArray(-1)
    add_points(tracks, 0, [2, 4, 6])
    values.align_values(tracks)[:] = 20, 40, 60
    add_points(tracks, 1, [1], ended_track_ids=[4])
    add_points(tracks, 2, [7])
    assert values.align_values(tracks).tolist() == [-1, 20, 60, -1]


def test_reused_track_id_starts_at_the_default():
    tracks = TrackBuffer()
    values = TrackArray(-1)
    add_points(tracks, 0, [1], ended_track_ids=[1])
    values.align_values(tracks)[0] = 10
    add_points(tracks, 1, [1])
    assert values.align_values(tracks).tolist() == [-1]
