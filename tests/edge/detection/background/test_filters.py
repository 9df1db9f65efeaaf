"""The byte filters, compared with OpenCV's."""

import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from edge.detection.background.filters import apply_gaussian_blur, find_connected_components

given_image_shapes = given(st.integers(0, 10_000), st.integers(1, 40), st.integers(1, 90))


@given_image_shapes
def test_gaussian_blur_matches_opencv_within_rounding(seed, row_count, column_count):
    luma = np.random.default_rng(seed).integers(0, 256, (row_count, column_count), np.uint8)
    expected = cv2.GaussianBlur(luma.astype(float), (5, 5), 0.5, borderType=cv2.BORDER_REPLICATE)
    apply_gaussian_blur(luma)
    assert np.abs(luma - expected).max() < 2


@given_image_shapes
def test_components_match_opencv_after_median_filter(seed, row_count, column_count):
    pixel_flags = np.random.default_rng(seed).choice(
        np.array([0, 1, 3, 7], np.uint8), (row_count, column_count), p=[0.5, 0.1, 0.3, 0.1]
    )
    boxes = cv2.connectedComponentsWithStats(cv2.medianBlur(pixel_flags & 2, 3))[2][1:, :4]
    assert sorted(find_connected_components(pixel_flags, 2, 5, 1, 1).tolist()) == sorted(boxes.tolist())


def test_components_connect_across_small_gaps_only():
    pixel_flags = np.zeros((40, 20), np.uint8)
    pixel_flags[2:8, 5:11] = pixel_flags[12:18, 5:11] = pixel_flags[23:30, 5:11] = 2
    assert find_connected_components(pixel_flags, 2, 5, 3, 5).tolist() == [[5, 23, 6, 7], [5, 2, 6, 16]]
