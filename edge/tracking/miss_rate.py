"""How often a neural detector misses a person in one view, by the person's height."""

import math
from collections import defaultdict, deque

HEIGHT_BIN_FACTOR = 1.4  # people whose heights are within this factor are about equally hard to detect
MAX_OUTCOME_COUNT = 200  # observations for each height bin


class MissRateEstimator:
    """Counts the latest misses and matches in each height bin, starting from one of each."""

    def __init__(self) -> None:
        self._outcomes_by_height_bin = defaultdict[int, deque[bool]](
            lambda: deque([True, False], maxlen=MAX_OUTCOME_COUNT)
        )

    def record_outcome(self, height_px: float, *, is_missed: bool) -> None:
        """Record whether an unoccluded, walking person of `height_px` `is_missed` by the detector."""
        self._outcomes_by_height_bin[_compute_height_bin(height_px)].append(is_missed)

    def estimate_miss_rate(self, height_px: float) -> float:
        """Return the probability of missing a person of `height_px`. Smoothing keeps it above 0."""
        outcomes = self._outcomes_by_height_bin[_compute_height_bin(height_px)]
        return (sum(outcomes) + 1) / (len(outcomes) + 1)


def _compute_height_bin(height_px: float) -> int:
    return round(math.log(height_px, HEIGHT_BIN_FACTOR))
