"""The growth rate of a crowd, and the linear forecast of when it reaches a given density."""

import math
from collections import deque
from statistics import linear_regression

TREND_WINDOW_S = 45.0  # over which the slope is fitted
MIN_TREND_SPAN_S = 15.0  # of samples, before the slope is defined
MIN_HALF_SLOPE_RATIO = 0.6  # of the overall slope, in each half of the window; excludes a group that forms at once


class LinearTrend:
    """A least-squares line over a sliding time window."""

    def __init__(self) -> None:
        self._samples: deque[tuple[float, float]] = deque()

    def add_sample(self, time_s: float, value: float) -> None:
        """Record `value` at `time_s` (seconds), and drop the samples outside the window."""
        self._samples.append((time_s, value))
        while not 0 <= time_s - self._samples[0][0] <= TREND_WINDOW_S:
            self._samples.popleft()

    @property
    def slope_per_s(self) -> float | None:
        samples = list(self._samples)
        if samples and samples[-1][0] - samples[0][0] >= MIN_TREND_SPAN_S:
            return _fit_slope(samples)
        return None

    def predict_time_to_reach_s(self, value: float) -> float:
        """Return the seconds until the trend reaches `value`; infinity unless it rises steadily."""
        slope = self.slope_per_s
        if not slope or slope <= 0:
            return math.inf
        samples = list(self._samples)
        middle_index = len(samples) // 2
        min_half_slope = min(_fit_slope(samples[: middle_index + 1]), _fit_slope(samples[middle_index:]))
        if min_half_slope < MIN_HALF_SLOPE_RATIO * slope:
            return math.inf
        _, latest_value = samples[-1]
        return max(value - latest_value, 0) / slope


def _fit_slope(samples: list[tuple[float, float]]) -> float:
    if len({time_s for time_s, _ in samples}) < 2:
        return 0.0
    offsets_s = [time_s - samples[0][0] for time_s, _ in samples]
    values = [value for _, value in samples]
    return linear_regression(offsets_s, values).slope
