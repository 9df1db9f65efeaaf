"""The median for kernels, in which `np.median` allocates and is slow to compile."""

from numba import njit

from common.geometry.arrays import FloatArray


@njit(cache=True)
def compute_median_in_place(values: FloatArray) -> float:
    """Return the median of a short array of `values`, and leave them sorted."""
    for index in range(1, len(values)):
        value = values[index]
        insert_index = index
        while insert_index and values[insert_index - 1] > value:
            values[insert_index] = values[insert_index - 1]
            insert_index -= 1
        values[insert_index] = value
    return float(values[(len(values) - 1) // 2] + values[len(values) // 2]) / 2
