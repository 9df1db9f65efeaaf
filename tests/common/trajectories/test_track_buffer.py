"""The compiled `TrackBuffer` matches plain NumPy on random paths, however they are split into batches."""

import math

import numpy as np
import pytest

from common.clustering import features
from common.clustering.encodings import compute_block_visits, encode_fr2
from common.geometry.calibration import Calibration
from common.trajectories import compression
from common.trajectories.track_array import TrackArray
from common.trajectories.track_buffer import PATH_HISTORY_S, PATH_TRIM_THRESHOLD_S, TrackBuffer
from common.trajectories.trajectory import TIME_COLUMN, TRACK_ID_COLUMN, X_COLUMN, Y_COLUMN, sort_by_track

CALIBRATION = Calibration.from_matrix(np.array([[0.03, 0.002, 0], [0, 0.04, 0], [0, 0.0005, 1]]), "measured")


def generate_random_tracks(seed, duration_s=50):
    """Return a point table of people who arrive at random times, and alternately walk and stand."""
    rng = np.random.default_rng(seed)
    tables = []
    for track_id in rng.permutation(30)[:8]:
        times_s = np.arange(rng.integers(0, 40), 4 * duration_s) / 4
        velocities = np.repeat(rng.normal(0, 6, (duration_s, 2)) * rng.integers(0, 2, (duration_s, 1)), 40, axis=0)
        foot_points_px = 300 + np.rint(velocities[: len(times_s)].cumsum(axis=0))
        tables.append(np.column_stack([0 * times_s + track_id, times_s, foot_points_px, 0 * foot_points_px]))
    return sort_by_track(np.concatenate(tables))


def update_buffer(track_buffer, points, ended_track_ids=()):
    """Merge `points` into `track_buffer`, rounded as they are on the wire."""
    track_buffer.update(compression.decode_points(compression.encode_points(points)), ended_track_ids, CALIBRATION)


def buffer_in_batches(points, batch_interval_s):
    track_buffer = TrackBuffer()
    for batch_index in np.unique(points[:, TIME_COLUMN] // batch_interval_s):
        update_buffer(track_buffer, points[points[:, TIME_COLUMN] // batch_interval_s == batch_index])
    return [track_buffer[index] for index in range(len(track_buffer))]


@pytest.mark.parametrize("seed", range(5))
def test_state_is_independent_of_batch_size(seed):
    points = generate_random_tracks(seed)
    incremental_tracks = buffer_in_batches(points, 0.7)
    single_batch_tracks = buffer_in_batches(points, 100)
    assert any(track.pause_count for track in single_batch_tracks)
    for actual, expected in zip(incremental_tracks, single_batch_tracks, strict=True):
        assert actual.first_point == expected.first_point
        assert actual.dwell == expected.dwell
        assert actual.pause_count == expected.pause_count
        assert actual.speed_mps == expected.speed_mps
        assert (
            actual.path.tolist()
            == points[points[:, TRACK_ID_COLUMN] == actual.track_id, TIME_COLUMN : Y_COLUMN + 1].tolist()
        )


@pytest.mark.parametrize("seed", range(5))
def test_positions_speeds_and_dwell_times_match_numpy(seed):
    for track in buffer_in_batches(generate_random_tracks(seed), 1):
        times_s, *axes = track.path.T
        sample_times_s = np.arange(track.last_observed_s, times_s[0] - 0.01, -features.RESAMPLE_INTERVAL_S)[::-1]
        foot_points_px = np.column_stack([np.interp(sample_times_s, times_s, axis) for axis in axes])
        positions_m = CALIBRATION.project_points(foot_points_px)
        assert track.resample_path_px(interval_s=features.RESAMPLE_INTERVAL_S) == pytest.approx(foot_points_px)
        assert track.speed_mps == pytest.approx(math.dist(positions_m[-1], positions_m[-5]) / 2)
        visits = compute_block_visits(positions_m, block_size=1, sample_interval=features.RESAMPLE_INTERVAL_S)
        sorted_dwell_s = sorted(encode_fr2(visits).values(), reverse=True)
        dwell_s = [*sorted_dwell_s, 0, 0][:3]
        motion_vector = features.compute_motion_vector(track.path, CALIBRATION)
        assert [motion_vector[feature] for feature in range(3)] == pytest.approx(
            features.DWELL_WEIGHT * np.log1p(dwell_s)
        )


def test_long_track_retains_first_point_and_trims_path():
    for track in buffer_in_batches(generate_random_tracks(0, duration_s=400), 1):
        assert track.first_point[0] < 10
        assert PATH_HISTORY_S <= track.last_observed_s - track.path[0, 0] <= PATH_TRIM_THRESHOLD_S


def test_track_array_follows_its_track_as_other_tracks_start_and_end():
    rng = np.random.default_rng(0)
    track_buffer = TrackBuffer()
    track_array = TrackArray(-1)
    expected_values = {}
    for second in range(200):
        points = np.zeros((5, 6))
        points[:, TRACK_ID_COLUMN] = np.sort(rng.permutation(12)[:5])
        points[:, TIME_COLUMN] = second
        points[:, X_COLUMN] = second
        ended_track_ids = rng.permutation(12)[:2].tolist()
        update_buffer(track_buffer, points, ended_track_ids)
        expected_values = dict.fromkeys(points[:, TRACK_ID_COLUMN].tolist(), -1) | expected_values
        field_values = track_array.align_values(track_buffer)
        assert dict(zip(track_buffer.track_ids.tolist(), field_values.tolist(), strict=True)) == expected_values
        field_values[:] = rng.random(len(field_values))
        expected_values = {
            track_id: field_values[index]
            for track_id, index in track_buffer.index_by_track_id.items()
            if track_id not in ended_track_ids
        }
