"""The default method's feature vectors. They come from the paper's encoders, in seconds and on coarser grids.

The `waits` (dwell) and `flows` spaces are position-dependent, and form one camera's baseline. The `site` space holds
motion features without a position, so it merges across all cameras.
"""

import math

import numpy as np
from numba import njit

from common.clustering.encodings import BLOCKS_PER_ROW, SparseVector, compute_block_visits, encode_fr1, encode_fr2
from common.geometry.arrays import FloatArray, IntArray
from common.geometry.calibration import Calibration, Homography, Point
from common.trajectories import path_metrics
from common.trajectories.speed import compute_speed_mps
from common.trajectories.track_buffer import TrackBuffer

DWELL_SPACE, FLOW_SPACE, SITE_SPACE = "waits", "flows", "site"
CLUSTER_RADIUS_BY_SPACE = {
    DWELL_SPACE: 0.6,
    FLOW_SPACE: 0.5,
    SITE_SPACE: 0.35,
}  # the clusters' radius w; centres closer than half of it merge

BLOCK_COLUMN_COUNT = 12  # per frame; the grid is fixed in pixels, so a refined scale does not shift the learned models
DEFAULT_BLOCK_SIZE_PX = 80.0  # without a frame size; 2 m for an input in metres
RESAMPLE_INTERVAL_S = 0.5  # makes the features independent of the frame rate

# In blocks. The grids are offset by half a block, so that nearby positions have blocks in common.
GRID_OFFSETS = np.array([(0, 0), (0.5, 0), (0, 0.5), (0.5, 0.5)])
DWELL_DURATION_KEY = 1 << 62  # larger than any block key; holds the weighted logarithm of the dwell duration
DWELL_DURATION_WEIGHT = 0.05  # small, so that the duration is averaged without splitting clusters
MIN_DWELL_RATIO = 0.1  # of the vector's norm; a block with less dwell time was only traversed
SAME_POSITION_DISTANCE_THRESHOLD = 1.1  # dwell vectors half a block apart have distance 1, and unrelated ones 1.41

# The keys of a motion vector. A key that is missing from a stored cluster has the value 0.
DWELL_FEATURE = 0  # the first of three dwell times
REVISIT_FEATURE = 3
SPEED_FEATURE = 4
MEAN_TURN_FEATURE = 5
SHARP_TURN_FEATURE = 6
MOTION_FEATURE_COUNT = 7

MIN_TRACK_DURATION_S = 3.0  # a shorter track is a fragment, and has no motion features
MOTION_WINDOW_S = 60.0  # the trailing window of the motion vector
SEGMENT_S = 2 * RESAMPLE_INTERVAL_S  # over which each speed and heading of the motion vector is measured
REVISIT_GAP_THRESHOLD = 3  # block visits; an earlier return is jitter on a block boundary
TURN_PRIOR_COUNT = 2  # straight segments added to every track, so that one turn does not dominate a short one
# Each of these three weights scales a just noticeable difference to about 0.5.
DWELL_WEIGHT = 0.6
SPEED_WEIGHT = 0.8
TURN_WEIGHT = 2.0
SHARP_TURN_WEIGHT = 0.2  # per radian by which the turn in one second exceeds SHARP_TURN_THRESHOLD_RAD
SHARP_TURN_THRESHOLD_RAD = 0.5
MIN_HEADING_SPEED_MPS = 0.6  # at a lower speed, the heading is noise
BASELINE_MOTION_VECTOR: SparseVector = {0: 0.42, 1: 0.42, 2: 0.42, 4: 1.1}  # a second in each block, at 1.4 m/s

Block = tuple[int, int]


def compute_block_size_px(frame_size: tuple[int, int] | None) -> float:
    """Return the side of a grid block for `frame_size` (width and height in pixels, or None if unknown)."""
    return frame_size[0] / BLOCK_COLUMN_COUNT if frame_size else DEFAULT_BLOCK_SIZE_PX


def compute_block_keys(x_px: FloatArray, y_px: FloatArray, block_size_px: float) -> IntArray:
    """Return the block key of each position (`x_px`, `y_px`) on a grid of `block_size_px`."""
    rows = np.floor(y_px / block_size_px).astype(np.int64)
    columns = np.floor(x_px / block_size_px).astype(np.int64)
    return rows * BLOCKS_PER_ROW + columns


def encode_block_key(block: Block) -> int:
    """Return the key of `block` (column, row)."""
    return block[1] * BLOCKS_PER_ROW + block[0]


def decode_block_key(key: int) -> Block:
    """Return the column and row that `key` encodes. Either may be negative."""
    row, column = divmod(key + BLOCKS_PER_ROW // 2, BLOCKS_PER_ROW)
    return column - BLOCKS_PER_ROW // 2, row


def compute_dwell_vector(
    foot_points_px: FloatArray, frame_size: tuple[int, int] | None, *, duration_s: float
) -> SparseVector:
    """Return FR2 of the resampled `foot_points_px`, on four overlapping grids and normalised to unit length.

    `frame_size` (pixels) sets the block size. `duration_s`, the dwell's duration, is stored under `DWELL_DURATION_KEY`.
    """
    block_size_px = compute_block_size_px(frame_size)
    dwell_times_s: SparseVector = {}
    for grid_index, offset in enumerate(GRID_OFFSETS):
        shifted_px = foot_points_px + offset * block_size_px
        visits = compute_block_visits(shifted_px, block_size=block_size_px, sample_interval=RESAMPLE_INTERVAL_S)
        for block_key, dwell_s in encode_fr2(visits).items():
            dwell_times_s[block_key * len(GRID_OFFSETS) + grid_index] = dwell_s
    norm = math.hypot(*dwell_times_s.values())
    vector = {
        key: round(dwell_s / norm, 3) for key, dwell_s in dwell_times_s.items() if dwell_s > MIN_DWELL_RATIO * norm
    }
    vector[DWELL_DURATION_KEY] = DWELL_DURATION_WEIGHT * math.log(duration_s)
    return vector


def decode_dwell_duration_s(vector: SparseVector) -> float:
    """Return the duration, in seconds, that the dwell `vector` encodes."""
    return math.exp(vector.get(DWELL_DURATION_KEY, 0.0) / DWELL_DURATION_WEIGHT)


def decode_dwell_position(vector: SparseVector, block_size_px: float) -> Point:
    """Return the weighted centre, in pixels, of the blocks of a dwell `vector` on a grid of `block_size_px`."""
    x = y = total_weight = 0.0
    for key, weight in vector.items():
        if key != DWELL_DURATION_KEY:
            block_key, grid_index = divmod(key, len(GRID_OFFSETS))
            column, row = decode_block_key(block_key)
            offset_x, offset_y = GRID_OFFSETS[grid_index].tolist()
            x += weight * (column + 0.5 - offset_x)
            y += weight * (row + 0.5 - offset_y)
            total_weight += weight
    divisor = total_weight or 1
    return block_size_px * x / divisor, block_size_px * y / divisor


def compute_flow_vector(previous_block_key: int, block_key: int) -> SparseVector:
    """Return FR1 of the transition from `previous_block_key` to `block_key`, which encodes its direction."""
    return encode_fr1([(previous_block_key, 1), (block_key, 1)])


def decode_flow_blocks(vector: SparseVector) -> list[Block]:
    """Return the blocks of a flow `vector` in order of entry."""
    return [decode_block_key(key) for key in sorted(vector, key=vector.__getitem__)]


def decode_speed_mps(motion_vector: SparseVector) -> float:
    """Return the peak speed, in m/s, that `motion_vector` encodes."""
    return motion_vector.get(SPEED_FEATURE, 0.0) / SPEED_WEIGHT


def compute_motion_vector(path: FloatArray, calibration: Calibration) -> SparseVector:
    """Return the motion features of `path` (time, x and y in pixels), projected to metres by `calibration`.

    They are the three longest dwell times on a 1 m grid (FR2, sorted), the revisit count, the speed and the turns.
    """
    return dict(enumerate(_compute_motion_features(path, calibration.homography)))


def compute_motion_matrix(tracks: TrackBuffer, indices: IntArray, calibration: Calibration) -> FloatArray:
    """Return one row of motion features for each of `indices` into `tracks`, in metres by `calibration`."""
    rows = [_compute_motion_features(path, calibration.homography) for path in tracks.list_paths(indices)]
    return np.array(rows).reshape(-1, MOTION_FEATURE_COUNT)


@njit(cache=True)
def _compute_motion_features(path: FloatArray, homography: Homography) -> tuple[float, ...]:
    positions = path_metrics.resample_path(path, path[-1, 0] - MOTION_WINDOW_S, math.inf, RESAMPLE_INTERVAL_S)
    for row in range(len(positions)):
        positions[row, 0], positions[row, 1] = path_metrics.project_to_ground_jit(
            homography, positions[row, 0], positions[row, 1]
        )
    longest_s, second_s, third_s, revisit_count = _compute_dwell_features(positions)
    peak_speed_mps, mean_turn, sharp_turn_sum = _compute_speed_and_turn_features(path, homography, positions)
    return (
        DWELL_WEIGHT * math.log1p(longest_s),
        DWELL_WEIGHT * math.log1p(second_s),
        DWELL_WEIGHT * math.log1p(third_s),
        DWELL_WEIGHT * math.log1p(revisit_count),
        SPEED_WEIGHT * peak_speed_mps,
        TURN_WEIGHT * mean_turn,
        SHARP_TURN_WEIGHT * sharp_turn_sum,
    )


@njit(cache=True)
def _compute_dwell_features(positions: FloatArray) -> tuple[float, float, float, float]:
    """Return the three longest dwell times of `positions` (metres) in a 1 m block, and the revisit count."""
    block_keys = np.empty(len(positions))  # one for each block visit
    dwell_s = np.empty(len(positions))  # accumulated at the first visit of each block
    visit_count = first_visit = revisit_count = 0
    for row in range(len(positions)):
        key = np.floor(positions[row, 1]) * BLOCKS_PER_ROW + np.floor(positions[row, 0])
        if not visit_count or key != block_keys[visit_count - 1]:
            block_keys[visit_count] = key
            dwell_s[visit_count] = 0.0
            first_visit = 0
            while block_keys[first_visit] != key:
                first_visit += 1
            if first_visit < visit_count - REVISIT_GAP_THRESHOLD:
                revisit_count += 1
            visit_count += 1
        dwell_s[first_visit] += RESAMPLE_INTERVAL_S
    longest_s = second_s = third_s = 0.0
    for visit in range(visit_count):
        third_s = max(third_s, min(second_s, dwell_s[visit]))
        second_s = max(second_s, min(longest_s, dwell_s[visit]))
        longest_s = max(longest_s, dwell_s[visit])
    return longest_s, second_s, third_s, float(revisit_count)


@njit(cache=True)
def _compute_speed_and_turn_features(
    path: FloatArray, homography: Homography, positions: FloatArray
) -> tuple[float, float, float]:
    """Return the peak speed (m/s), mean turn and sum of sharp turns (radians) of the resampled `path`.

    `positions` are its samples, in metres by `homography`. They are split into one-second segments, newest first.
    The peak speed must last for two consecutive segments.
    """
    peak_speed_mps = turn_sum = sharp_turn_sum = 0.0
    next_dx = next_dy = next_speed_mps = 0.0
    segment_count = turn_count = 0
    for row in range(len(positions) - 1, 1, -2):
        dx = positions[row - 2, 0] - positions[row, 0]
        dy = positions[row - 2, 1] - positions[row, 1]
        speed_mps = compute_speed_mps(path, homography, path[-1, 0] - segment_count * SEGMENT_S, SEGMENT_S)
        sustained_speed_mps = min(speed_mps, next_speed_mps)
        peak_speed_mps = max(peak_speed_mps, sustained_speed_mps)
        if sustained_speed_mps > MIN_HEADING_SPEED_MPS:
            turn_rad = abs(math.atan2(dy * next_dx - dx * next_dy, dx * next_dx + dy * next_dy))
            turn_sum += turn_rad
            sharp_turn_sum += max(turn_rad - SHARP_TURN_THRESHOLD_RAD, 0.0)
            turn_count += 1
        next_dx, next_dy = dx, dy
        next_speed_mps = speed_mps
        segment_count += 1
    if segment_count <= 1:
        peak_speed_mps = next_speed_mps
    return peak_speed_mps, turn_sum / (turn_count + TURN_PRIOR_COUNT), sharp_turn_sum
