import msgpack
import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from common.protocol.messages import (
    PROTOCOL_VERSION,
    Batch,
    InvalidMessageError,
    ViewMetadata,
    pack_message,
    unpack_message,
)
from common.trajectories import compression
from common.trajectories.trajectory import (
    TIME_COLUMN,
    TRACK_ID_COLUMN,
    X_COLUMN,
    Trajectory,
    sort_by_track,
    split_by_track,
)
from edge.batcher import Batcher
from tests.support.inputs import make_walking_paths
from tests.support.simulation import generate_observations


def round_trip_points(points, *, tolerance_px, rows_per_batch):
    simplifier = compression.TrajectorySimplifier()
    received = []
    for start_row in range(0, len(points), rows_per_batch):
        simplified = simplifier.update(points[start_row : start_row + rows_per_batch], [], tolerance_px=tolerance_px)
        batch = Batch("c", 0, 1, 0.0, ViewMetadata(None, 10), compression.encode_points(simplified))
        received.append(unpack_message(pack_message(batch)).points)
    return sort_by_track(np.concatenate(received))


@given(st.integers(0, 10_000), st.floats(0.1, 5), st.integers(1, 200), st.sampled_from([0, 1.8e9]))
@pytest.mark.slow
def test_round_trip_error_is_within_tolerance_at_each_timestamp(seed, tolerance_px, rows_per_batch, epoch_s):
    rng = np.random.default_rng(seed)
    times_s = epoch_s + rng.uniform(0.01, 0.3, 200).cumsum()
    displacements = rng.normal(0, 4, (200, 4)) * (rng.random((200, 1)) < 0.5)
    points = np.column_stack([rng.integers(1, 4, 200), times_s, 100 + displacements.cumsum(axis=0)])
    received = dict(split_by_track(round_trip_points(points, tolerance_px=tolerance_px, rows_per_batch=rows_per_batch)))
    for track_id, original in split_by_track(sort_by_track(points)):
        trajectory = Trajectory(received[track_id])
        assert [trajectory.start_s, trajectory.end_s] == pytest.approx(
            original[[0, -1], TIME_COLUMN], abs=0.00051, rel=0
        )
        rounded_times_s = np.rint(original[:, TIME_COLUMN] * 1000) / 1000
        errors_px = np.abs(trajectory.interpolate_points(rounded_times_s)[:, X_COLUMN:] - original[:, X_COLUMN:])
        assert errors_px.max() <= tolerance_px + compression.QUANTIZATION_STEP_PX / 2 + 1e-3


def test_stop_on_straight_line_is_preserved_in_four_points():
    times_s = np.arange(600) / 10
    points = np.zeros((600, 6))
    points[:, TRACK_ID_COLUMN] = 1
    points[:, TIME_COLUMN] = times_s
    points[:, X_COLUMN] = np.interp(times_s, [0, 10, 50, 60], [0, 300, 300, 600])
    assert round_trip_points(points, tolerance_px=1, rows_per_batch=600)[:, TIME_COLUMN].tolist() == [0, 10, 50, 59.9]


def test_message_of_other_protocol_version_is_rejected():
    with pytest.raises(InvalidMessageError, match=f"version {PROTOCOL_VERSION}"):
        unpack_message(bytes([PROTOCOL_VERSION + 1]) + pack_message(Batch("c", 0, 1, 0.0, ViewMetadata(None, 10)))[1:])


def test_msgpack_package_decodes_batches():
    batcher = Batcher("Südtor", None, epoch=3)
    batches = [batcher.build_batch(observation) for observation in generate_observations(make_walking_paths(20), 100)]
    assert any(batch.summaries for batch in batches)
    for batch in batches:
        fields = msgpack.unpackb(pack_message(batch)[1:], strict_map_key=False)
        assert fields[:5] == [0, "Südtor", 3, batch.sequence_number, batch.until_s]
        assert msgspec.convert(fields, Batch) == batch
