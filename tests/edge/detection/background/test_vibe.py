"""The ViBe and MOG2 background models."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.detection.background import vibe
from edge.detection.background.mog2 import Mog2

given_image_shapes = given(st.integers(0, 10_000), st.integers(1, 12), st.integers(1, 150))


@given_image_shapes
def test_classification_matches_reference_implementation(seed, row_count, column_count):
    rng = np.random.default_rng(seed)
    luma = rng.integers(0, 256, (row_count, column_count), np.uint8)
    samples = rng.integers(0, 256, (row_count, 20, column_count), np.uint8)
    is_match = np.abs(samples.astype(int) - luma[:, None, :]) < 20
    assert np.array_equal(vibe.classify_pixels(luma, samples), is_match.sum(axis=1) < 2)


@given_image_shapes
def test_sample_update_matches_reference_implementation(seed, row_count, column_count):
    rng = np.random.default_rng(seed)
    luma = rng.integers(1, 256, (row_count, column_count), np.uint8)
    foreground, protected_mask = (rng.random((2, row_count, column_count)) < 0.2).astype(np.uint8)
    random_table = vibe.generate_random_table(rng, 37)
    samples, expected = np.zeros((2, row_count, 20, column_count), np.uint8)
    vibe.update_samples(luma, foreground, protected_mask, samples, random_table, 5)

    pixel_index = -1
    for pixel_skip, local_sample, dy, dx, neighbour_sample in np.resize(
        np.roll(random_table, -5, axis=0), (luma.size, 5)
    ).tolist():
        pixel_index += pixel_skip
        if pixel_index >= luma.size:
            break
        row, column = divmod(pixel_index, column_count)
        neighbour = np.clip(row + dy, 0, row_count - 1), np.clip(column + dx, 0, column_count - 1)
        if not foreground[row, column]:
            expected[row, local_sample, column] = luma[row, column]
            if not protected_mask[neighbour]:
                expected[neighbour[0], neighbour_sample, neighbour[1]] = luma[row, column]
    assert np.array_equal(samples, expected)


def test_one_pixel_in_sixteen_is_updated():
    assert vibe.generate_random_table(np.random.default_rng(0), 50_000)[:, vibe.PIXEL_SKIP].mean() == pytest.approx(
        16, rel=0.02
    )


@pytest.mark.parametrize("model_class", [vibe.ViBe, Mog2])
def test_model_detects_foreground_and_adapts_to_gradual_lighting_change(model_class):
    rng = np.random.default_rng(0)
    ground_luma = rng.integers(80, 100, (40, 60))
    empty_mask = np.zeros((40, 60), np.uint8)
    model = model_class(ground_luma.astype(np.uint8))
    for frame_number in range(1500):
        image = (ground_luma + frame_number / 50 + rng.normal(0, 2, ground_luma.shape)).astype(np.uint8)
        model.update(image, empty_mask)
    image[10:30, 20:28] = 30
    assert np.array_equal(model.update(image, empty_mask), image == 30)
