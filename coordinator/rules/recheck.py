"""Limits how often a rule evaluates each person, where that is expensive and the result changes slowly."""

import math

from common.geometry.arrays import BoolArray, IntArray
from common.trajectories.track_array import TrackArray
from common.trajectories.track_buffer import TrackBuffer

RECHECK_INTERVAL_S = 4.0


class RecheckSchedule:
    """The time at which each track is next due for one rule. A new track is due immediately."""

    def __init__(self) -> None:
        self._due_s = TrackArray(-math.inf)

    def select_due(self, tracks: TrackBuffer, selection_mask: BoolArray) -> BoolArray:
        """Return those of `tracks` in `selection_mask` that are due, and schedule their next evaluation."""
        observed_s = tracks.last_observed_s
        due_s = self._due_s.align_values(tracks)
        due_mask: BoolArray = selection_mask & (observed_s >= due_s)
        due_s[due_mask] = observed_s[due_mask] + RECHECK_INTERVAL_S
        return due_mask

    def postpone_tracks(self, tracks: TrackBuffer, indices: IntArray, delay_s: float) -> None:
        """Delay the next evaluation of the `tracks` at `indices` by `delay_s` seconds."""
        self._due_s.align_values(tracks)[indices] += delay_s
