"""ViBe background subtraction, written from the description in Barnich and Van Droogenbroeck (2011).

Each pixel keeps samples of its past values and is background when enough of them are close to its current value.
"""

import numpy as np
from numba import njit

from common.geometry.arrays import BoolArray, ByteArray, IntArray

SAMPLE_COUNT = 20  # per pixel; these four values are the paper's
MIN_MATCH_COUNT = 2  # matching samples that make a pixel background
MATCH_RADIUS = 20  # grey levels
SUBSAMPLING_FACTOR = 16  # one background pixel in this many is updated per frame
PIXEL_SKIP, LOCAL_SAMPLE, NEIGHBOUR_DY, NEIGHBOUR_DX, NEIGHBOUR_SAMPLE = range(5)  # the columns of the random table


class ViBe:
    """A background model of the luma plane."""

    def __init__(self, background_luma: ByteArray) -> None:
        """Initialise each pixel's samples from its neighbourhood in `background_luma`."""
        self._rng = np.random.default_rng(0)
        row_count, column_count = background_luma.shape
        padded = np.pad(background_luma, 1, mode="edge")
        offsets = [(1, 1)] * MIN_MATCH_COUNT + self._rng.integers(0, 3, (SAMPLE_COUNT - MIN_MATCH_COUNT, 2)).tolist()
        # (row, sample, column): one sample of a whole row is contiguous, so the comparison runs on vectors of bytes.
        shifted_images = [padded[dy : dy + row_count, dx : dx + column_count] for dy, dx in offsets]
        self.samples = np.stack(shifted_images, axis=1)
        self._random_table = generate_random_table(self._rng, background_luma.size // 4 + 64)

    def update(self, luma: ByteArray, protected_mask: ByteArray) -> ByteArray:
        """Return the foreground of `luma` as 0 or 1, and update the model from the background pixels.

        No sample propagates to a neighbour within `protected_mask`.
        """
        foreground = classify_pixels(luma, self.samples)
        start_index = int(self._rng.integers(len(self._random_table)))
        update_samples(luma, foreground, protected_mask, self.samples, self._random_table, start_index)
        return foreground

    def absorb_pixels(self, luma: ByteArray, box: tuple[slice, slice], mask: BoolArray) -> None:
        """Make the pixels of `luma` under `mask`, which covers `box`, background immediately."""
        np.copyto(self.samples[box[0], :, box[1]], luma[box][:, None], where=mask[:, None])


def generate_random_table(rng: np.random.Generator, entry_count: int) -> IntArray:
    """Draw `entry_count` rows from `rng`: the offset to the next updated pixel, and the samples that it overwrites."""
    neighbour_offsets = np.array([(dy, dx) for dy in (-1, 0, 1) for dx in (-1, 0, 1) if dy or dx])
    return np.column_stack([
        rng.geometric(1 / SUBSAMPLING_FACTOR, entry_count),
        rng.integers(SAMPLE_COUNT, size=entry_count),
        rng.choice(neighbour_offsets, entry_count),
        rng.integers(SAMPLE_COUNT, size=entry_count),
    ]).astype(np.int16)  # fmt: skip


@njit(cache=True)
def classify_pixels(luma: ByteArray, samples: ByteArray) -> ByteArray:
    """Return 1 where `luma` matches fewer than `MIN_MATCH_COUNT` of its `samples`, and 0 elsewhere."""
    row_count, column_count = luma.shape
    foreground = np.zeros((row_count, column_count), np.uint8)
    for row in range(row_count):
        values = luma[row]
        match_counts = foreground[row]
        for sample in range(0, SAMPLE_COUNT, 2):
            first_samples = samples[row, sample]
            second_samples = samples[row, sample + 1]
            min_match_count = np.uint8(MIN_MATCH_COUNT)
            for column in range(column_count):
                match_count = np.uint8(
                    match_counts[column]
                    + _is_match(values[column], first_samples[column])
                    + _is_match(values[column], second_samples[column])
                )
                match_counts[column] = match_count
                min_match_count = min(min_match_count, match_count)
            if min_match_count == MIN_MATCH_COUNT:  # Most rows are all background, and need only a few samples.
                break
        for column in range(column_count):
            match_counts[column] = match_counts[column] < np.uint8(MIN_MATCH_COUNT)
    return foreground


@njit(cache=True, inline="always")
def _is_match(value: np.uint8, sample: np.uint8) -> np.uint8:
    return np.uint8(np.uint8(max(value, sample) - min(value, sample)) < np.uint8(MATCH_RADIUS))


@njit(cache=True)
def update_samples(
    luma: ByteArray,
    foreground: ByteArray,
    protected_mask: ByteArray,
    samples: ByteArray,
    random_table: IntArray,
    table_index: int,
) -> None:
    """Copy random pixels of `luma` outside `foreground` into their own `samples`, and into a neighbour's.

    Neighbours within `protected_mask` are skipped. `random_table` is read cyclically from `table_index`.
    """
    row_count, column_count = luma.shape
    column = random_table[table_index, PIXEL_SKIP] - 1
    for row in range(row_count):
        while column < column_count:
            if not foreground[row, column]:
                samples[row, random_table[table_index, LOCAL_SAMPLE], column] = luma[row, column]
                neighbour_row = min(max(row + random_table[table_index, NEIGHBOUR_DY], 0), row_count - 1)
                neighbour_column = min(max(column + random_table[table_index, NEIGHBOUR_DX], 0), column_count - 1)
                if not protected_mask[neighbour_row, neighbour_column]:
                    samples[neighbour_row, random_table[table_index, NEIGHBOUR_SAMPLE], neighbour_column] = luma[
                        row, column
                    ]
            table_index = table_index + 1 if table_index + 1 < len(random_table) else 0
            column += random_table[table_index, PIXEL_SKIP]
        column -= column_count
