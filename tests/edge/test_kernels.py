"""The compiled pixel loops, the Kalman filter and the assignment, compared with reference implementations."""

from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.detection.background import illumination, subtraction
from edge.motion import crowd_flow
from edge.records.foreground import FOREGROUND_BIT, NON_SHADOW_BIT
from edge.records.height_map import HeightMap
from edge.tracking.assignment import solve_assignment
from edge.tracking.kalman import KalmanFilter

given_image_shapes = given(st.integers(0, 10_000), st.integers(1, 12), st.integers(1, 90))


@given_image_shapes
@pytest.mark.slow
def test_gain_scales_about_black_level_and_neutral_chroma(seed, row_count, column_count):
    rng = np.random.default_rng(seed)
    planes = rng.integers(0, 256, (3, row_count, column_count), np.uint8)
    gain = rng.uniform(0.2, 6)
    zero_levels = np.array([16, 128, 128])[:, None, None]
    expected = ((planes - zero_levels) * gain + zero_levels).clip(0, 255)
    assert abs(illumination.apply_gains(planes, np.full(row_count, gain)) - expected).max() < 0.51


@given_image_shapes
def test_pixel_flags_match_reference_implementation(seed, row_count, column_count):
    rng = np.random.default_rng(seed)
    background = rng.integers(0, 256, (3, row_count, column_count))
    planes = (background + rng.normal(0, [[[40]], [[7]], [[7]]], background.shape)).clip(0, 255).astype(int)
    model_foreground, roi_mask = rng.random((2, row_count, column_count)) < [[[0.3]], [[0.9]]]
    luma_difference = abs(planes - background)[0]
    chroma_difference = abs(planes - background)[1:].sum(axis=0)
    is_dark_foreground = (background[0] < subtraction.DARK_LUMA_THRESHOLD) & (
        luma_difference > subtraction.DARK_DIFFERENCE_THRESHOLD + background[0] // 8
    )
    is_foreground = roi_mask & (
        model_foreground | is_dark_foreground | (chroma_difference > subtraction.CHROMA_DIFFERENCE_THRESHOLD)
    )
    has_shadow_luma = (planes[0] <= background[0]) & (
        planes[0] > background[0] * subtraction.SHADOW_LUMA_RATIO_EIGHTHS / 8
    )
    is_non_shadow = is_foreground & ~(has_shadow_luma & (chroma_difference < subtraction.SHADOW_CHROMA_THRESHOLD))

    pixel_flags = model_foreground.astype(np.uint8)
    subtraction._set_foreground_flags(
        pixel_flags,
        planes.astype(np.uint8),
        background.astype(np.uint8),
        roi_mask * np.uint8(255),
        subtraction.SHADOW_LUMA_RATIO_EIGHTHS,
    )
    assert np.array_equal(pixel_flags, is_foreground * FOREGROUND_BIT + is_non_shadow * NON_SHADOW_BIT)


def test_region_ratios_match_block_means():
    rng = np.random.default_rng(0)
    pixel_flags, luma, previous_luma = (
        rng.integers(0, upper_bound, (9 * 6, 12 * 8), np.uint8) for upper_bound in (8, 30, 30)
    )
    is_non_shadow = (pixel_flags & NON_SHADOW_BIT > 0)[::2, ::2]
    has_changed = (
        is_non_shadow & (abs(luma.astype(int) - previous_luma) > crowd_flow.FRAME_DIFFERENCE_THRESHOLD)[::2, ::2]
    )
    full_frame_blobs = np.array([[48.0, 54, 96, 54, 0, 0, 0]])
    height_map = HeightMap(10.0, 0.0, 0.0, is_upright=False)
    *ratios, person_counts = crowd_flow._sample_regions(pixel_flags, luma, previous_luma, full_frame_blobs, height_map)
    assert person_counts.sum() == pytest.approx(4 * is_non_shadow.sum() / 10**2)
    for actual_ratios, mask in zip(ratios, (is_non_shadow, has_changed), strict=True):
        assert actual_ratios == pytest.approx(mask.reshape(9, 3, 12, 4).mean(axis=(1, 3)).ravel())


def test_kalman_filter_matches_matrix_equations():
    rng = np.random.default_rng(0)
    kalman_filter = KalmanFilter(3, 4, 2, 9)
    state = np.array([[3.0, 4], [0, 0]])
    covariance = np.diag([2.0, 9])
    for interval_s, process_noise_std, measurement_std, x, y in rng.uniform(0.1, 2, (30, 5)):
        kalman_filter.predict(interval_s, process_noise_std=process_noise_std)
        kalman_filter.correct_position(x, y, measurement_std=measurement_std)
        transition = np.array([[1, interval_s], [0, 1]])
        process_covariance = process_noise_std**2 * np.array(
            [[interval_s**3 / 3, interval_s**2 / 2], [interval_s**2 / 2, interval_s]]
        )
        state = transition @ state
        covariance = transition @ covariance @ transition.T + process_covariance
        gain = covariance[:, :1] / (covariance[0, 0] + measurement_std**2)
        state = state + gain * ((x, y) - state[0])
        covariance = covariance - gain * covariance[0]
    assert [kalman_filter.x, kalman_filter.y, kalman_filter.vx, kalman_filter.vy] == pytest.approx(state.ravel())


@pytest.mark.parametrize("seed", range(40))
def test_assignment_has_minimum_cost_and_excludes_costs_at_the_gate(seed):
    rng = np.random.default_rng(seed)
    gate = 3.0
    costs = rng.integers(0, 5, rng.integers(1, 5, 2)).astype(float)
    row_count, column_count = costs.shape

    def compute_total_cost(assignment):
        return sum(gate if column < 0 else costs[row, column] for row, column in enumerate(assignment))

    assignment = solve_assignment(costs, gate)
    matched_pairs = [(row, column) for row, column in enumerate(assignment) if column >= 0]
    assert len({column for _, column in matched_pairs}) == len(matched_pairs)
    assert all(costs[pair] < gate for pair in matched_pairs)
    assert compute_total_cost(assignment) == min(
        map(compute_total_cost, permutations([*range(column_count), *[-1] * row_count], row_count))
    )
