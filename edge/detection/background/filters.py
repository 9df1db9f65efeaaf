"""Small filters on byte images. At this frame size they take a fraction of the time of OpenCV's general ones."""

import numpy as np
from numba import njit

from common.geometry.arrays import ByteArray, IntArray

# A Gaussian kernel with sigma 0.5, in 256ths. The weight at a distance of two pixels is 0.07 of one 256th.
SIDE_WEIGHT = 27
CENTRE_WEIGHT = 202
RUN_ROW, RUN_START, RUN_END = range(3)  # the columns of a table of runs; RUN_END is exclusive


@njit(cache=True)
def apply_gaussian_blur(luma: ByteArray) -> None:
    """Apply the paper's 5x5 Gaussian to `luma` in place. The kernel's outer ring rounds to zero in bytes."""
    row_count, column_count = luma.shape
    previous_row = luma[0].copy()
    padded_row = np.empty(column_count + 2, np.uint8)
    left, centre, right = padded_row[:column_count], padded_row[1:], padded_row[2:]
    for row in range(row_count):
        current_row = luma[row]
        next_row = luma[min(row + 1, row_count - 1)]
        for column in range(column_count):
            centre[column] = _apply_kernel(previous_row[column], current_row[column], next_row[column])
        for column in range(column_count):
            previous_row[column] = current_row[column]
        padded_row[0] = padded_row[1]
        padded_row[-1] = padded_row[-2]
        for column in range(column_count):
            current_row[column] = _apply_kernel(left[column], centre[column], right[column])


@njit(cache=True, inline="always")
def _apply_kernel(before: np.uint8, centre: np.uint8, after: np.uint8) -> np.uint8:
    side_sum = np.uint16(before + np.uint16(after))
    weighted_sum = np.uint16(np.uint16(SIDE_WEIGHT) * side_sum + np.uint16(CENTRE_WEIGHT) * centre + np.uint16(128))
    return np.uint8(weighted_sum >> np.uint16(8))


@njit(cache=True)
def find_connected_components(pixel_flags: ByteArray, bit: int, min_count: int, max_dx: int, max_dy: int) -> IntArray:
    """Return the left, top, width and height of each component of `pixel_flags` with `bit` set, the lowest first.

    A pixel is included if at least `min_count` pixels of its 3x3 neighbourhood have `bit`. Pixels are connected if they
    are at most `max_dx` columns apart in a row, or `max_dy` rows apart in a column.
    """
    runs = _find_runs(pixel_flags, bit, min_count, max_dx)
    parents = np.arange(len(runs))
    first_candidate = 0
    for run in range(len(runs)):
        while runs[first_candidate, RUN_ROW] < runs[run, RUN_ROW] - max_dy:
            first_candidate += 1
        for other in range(first_candidate, run):
            is_adjacent = (runs[other, RUN_START] <= runs[run, RUN_END]) & (
                runs[run, RUN_START] <= runs[other, RUN_END]
            )
            if is_adjacent & (parents[other] != parents[run]):
                other_root = _find_root(parents, other)
                root = _find_root(parents, run)
                parents[max(other_root, root)] = min(other_root, root)

    boxes = np.empty((len(runs), 4), np.int64)
    bottom_rows = runs[:, RUN_ROW].copy()
    box_count = 0
    for run in range(len(runs) - 1, -1, -1):  # A component's root is its first run, so it is visited last.
        root = _find_root(parents, run)
        left = min(runs[root, RUN_START], runs[run, RUN_START])
        right = max(runs[root, RUN_END], runs[run, RUN_END])
        runs[root, RUN_START] = left
        runs[root, RUN_END] = right
        bottom_rows[root] = max(bottom_rows[root], runs[run, RUN_ROW])
        if root == run:
            top = runs[run, RUN_ROW]
            boxes[box_count] = left, top, right - left, bottom_rows[run] + 1 - top
            box_count += 1
    return boxes[:box_count]


@njit(cache=True)
def _find_runs(pixel_flags: ByteArray, bit: int, min_count: int, max_dx: int) -> IntArray:
    """Return each horizontal run of included pixels. Empty rows, and empty words of eight pixels, are skipped."""
    row_count, column_count = pixel_flags.shape
    runs = np.empty((row_count * (column_count // (max_dx + 1) + 1), 3), np.int64)
    run_count = 0
    padded_sums = np.zeros(column_count + 2, np.uint8)
    centre_sums = padded_sums[1:]
    right_sums = padded_sums[2:]
    is_included = np.zeros(column_count // 8 * 8 + 8, np.uint8)
    words = is_included.view(np.uint64)
    bit_mask = np.uint8(bit)
    min_sum = np.uint8(min_count * bit)
    for row in range(row_count):
        above = pixel_flags[max(row - 1, 0)]
        current = pixel_flags[row]
        below = pixel_flags[min(row + 1, row_count - 1)]
        max_column_sum = np.uint8(0)
        for column in range(column_count):
            column_sum = np.uint8(
                (above[column] & bit_mask) + (current[column] & bit_mask) + (below[column] & bit_mask)
            )
            centre_sums[column] = column_sum
            max_column_sum = max(max_column_sum, column_sum)
        if 3 * max_column_sum < min_sum:
            continue
        padded_sums[0] = padded_sums[1]
        padded_sums[-1] = padded_sums[-2]
        for column in range(column_count):
            is_included[column] = np.uint8(padded_sums[column] + centre_sums[column] + right_sums[column]) >= min_sum
        last_column = -max_dx - 1
        for word_index in range(len(words)):
            if not words[word_index]:
                continue
            for column in range(8 * word_index, 8 * word_index + 8):
                if is_included[column]:
                    if column - last_column > max_dx:
                        runs[run_count, RUN_ROW] = row
                        runs[run_count, RUN_START] = column
                        run_count += 1
                    runs[run_count - 1, RUN_END] = column + 1
                    last_column = column
    return runs[:run_count]


@njit(cache=True)
def _find_root(parents: IntArray, run: int) -> int:
    while parents[run] != run:
        parents[run] = parents[parents[run]]
        run = parents[run]
    return run
