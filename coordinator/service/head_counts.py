"""Stores the peak head count of each five minutes: per camera, and for the whole site within one second."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from coordinator.records.measure import Measure
from coordinator.storage.cameras import SITE_TOTAL_KEY, save_head_count
from coordinator.storage.store import Store

PERIOD_S = 300
MAX_PERIOD_COUNT = 288  # one day; a count that arrives later is not added to those of the other cameras


class _Period(NamedTuple):
    site_totals: list[int]
    """Indexed by the second within the period."""
    peak_counts: Counter[str]
    """By camera name, and under `SITE_TOTAL_KEY`."""


class PeakCountRecorder:
    """Writes each new peak to `store`."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._periods_by_start_s: dict[int, _Period] = {}

    def record_measures(self, view_measures: Iterable[Measure]) -> None:
        """Add `view_measures`, which are measures of whole views, in any order."""
        for measure in view_measures:
            if not measure.people:
                continue
            person_count = round(measure.people)
            offset_s = measure.t_s % PERIOD_S
            start_s = measure.t_s - offset_s
            period = self._get_or_create_period(start_s)
            period.site_totals[offset_s] += person_count
            for key, count in ((measure.camera, person_count), (SITE_TOTAL_KEY, period.site_totals[offset_s])):
                if count > period.peak_counts[key]:
                    period.peak_counts[key] = count
                    save_head_count(self._store, key, start_s, count)

    def _get_or_create_period(self, start_s: int) -> _Period:
        if start_s not in self._periods_by_start_s:
            if len(self._periods_by_start_s) == MAX_PERIOD_COUNT:
                del self._periods_by_start_s[min(self._periods_by_start_s)]
            self._periods_by_start_s[start_s] = _Period([0] * PERIOD_S, Counter())
        return self._periods_by_start_s[start_s]
