"""The paper's three feature representations: a path becomes a sparse vector with one value for each grid block.

Each encoder takes the path's block visits: the blocks in order of entry, each with its dwell time.
"""

from collections.abc import Callable, Iterable
from itertools import accumulate

import numpy as np

from common.geometry.arrays import FloatArray

SparseVector = dict[int, float]
BlockVisit = tuple[int, float]

# A block's key is row * BLOCKS_PER_ROW + column, which is unique for negative coordinates and for any frame size.
BLOCKS_PER_ROW = 1 << 31


def compute_block_visits(positions: FloatArray, *, block_size: float, sample_interval: float = 1.0) -> list[BlockVisit]:
    """Convert `positions` (n, 2) to visits of square grid blocks whose side is `block_size`, in the same unit.

    `sample_interval` is the time between two positions (frames or seconds), and sets the unit of the dwell times.
    """
    columns, rows = np.floor(positions / block_size).astype(np.int64).T
    block_keys = rows * BLOCKS_PER_ROW + columns
    entry_indices = np.flatnonzero(np.append(True, block_keys[1:] != block_keys[:-1]))
    sample_counts = np.append(entry_indices[1:], len(block_keys)) - entry_indices
    durations = sample_counts * sample_interval
    return list(zip(block_keys[entry_indices].tolist(), durations.tolist(), strict=True))


def encode_fr1(visits: Iterable[BlockVisit]) -> SparseVector:
    """Map each block of `visits` to its ordinal in the order of entry; a revisit overwrites it."""
    return {block: float(ordinal) for ordinal, (block, _) in enumerate(visits, start=1)}


def encode_fr2(visits: Iterable[BlockVisit]) -> SparseVector:
    """Map each block of `visits` to its total dwell time; a revisit adds to it."""
    vector: SparseVector = {}
    for block, duration in visits:
        vector[block] = vector.get(block, 0.0) + duration
    return vector


def encode_fr3(visits: Iterable[BlockVisit]) -> SparseVector:
    """Map each block of `visits` to the cumulative time at which it was last left."""
    blocks, durations = zip(*visits, strict=True)
    return dict(zip(blocks, accumulate(durations), strict=True))


ENCODERS: dict[str, Callable[[Iterable[BlockVisit]], SparseVector]] = {
    "fr1": encode_fr1,
    "fr2": encode_fr2,
    "fr3": encode_fr3,
}
