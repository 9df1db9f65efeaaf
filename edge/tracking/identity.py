"""Detects identity switches. Among people who look alike, a tracklet can pass to one who walks the other way.

Its path then goes back and forth like that of a person who loiters, so the track is split if such reversals recur.
"""

from collections import deque
from typing import NamedTuple

from edge.records.appearance import compute_similarity
from edge.tracking.tracklet import Tracklet

MIN_SIMILARITY = 0.8  # of two appearance descriptors that the association cannot distinguish
CONTACT_DISTANCE_HEIGHTS = 1.0  # between two people who can exchange their tracklets
MIN_RELATIVE_SPEED = 0.1  # heights/s; people who differ less are companions, and turn together
LEG_SAMPLE_COUNT = 3  # over which the direction is measured, before and after a reversal
MIN_LEG_LENGTH_HEIGHTS = 0.15  # a shorter displacement has no direction
MAX_AMBIGUOUS_REVERSAL_COUNT = 1  # one may be a coincidence, and does not yet resemble loitering


class _Sample(NamedTuple):
    position_px: complex
    is_ambiguous: bool
    """Whether a person of similar appearance was passing."""


class _TrackHistory:
    """One track's latest samples, and by how many its ambiguous reversals outnumber the others."""

    def __init__(self) -> None:
        self._samples: deque[_Sample] = deque(maxlen=2 * LEG_SAMPLE_COUNT + 1)
        self._was_reversing = False
        self.ambiguous_reversal_count = 0

    def add_sample(self, sample: _Sample, scale_px: float) -> None:
        """Add `sample`, and count a reversal that it completes. `scale_px` is the person's height."""
        self._samples.append(sample)
        if len(self._samples) <= 2 * LEG_SAMPLE_COUNT:
            return
        middle_px = self._samples[LEG_SAMPLE_COUNT].position_px
        first_leg_px = middle_px - self._samples[0].position_px
        second_leg_px = sample.position_px - middle_px
        has_direction = min(abs(first_leg_px), abs(second_leg_px)) >= MIN_LEG_LENGTH_HEIGHTS * scale_px
        is_reversing = has_direction and (second_leg_px / first_leg_px).real < 0
        if is_reversing and not self._was_reversing:
            if any(recent.is_ambiguous for recent in list(self._samples)[LEG_SAMPLE_COUNT - 1 : -1]):
                self.ambiguous_reversal_count += 1
            else:
                self.ambiguous_reversal_count -= 1
        self._was_reversing = is_reversing


class IdentitySwitchDetector:
    """Samples the tracklets about once a second."""

    def __init__(self) -> None:
        self._history_by_track_id: dict[int, _TrackHistory] = {}

    def find_switched_tracklets(self, tracklets: list[Tracklet]) -> list[Tracklet]:
        """Sample the active `tracklets`, and return those that have too many ambiguous reversals."""
        switched_tracklets = []
        for tracklet in tracklets:
            if not tracklet.track_id or tracklet.is_stationary:
                continue
            history = self._history_by_track_id.setdefault(tracklet.track_id, _TrackHistory())
            position_px = complex(tracklet.kalman_filter.x, tracklet.kalman_filter.y)
            is_ambiguous = any(_is_confusable(tracklet, other) for other in tracklets)
            history.add_sample(_Sample(position_px, is_ambiguous), tracklet.scale_px)
            if history.ambiguous_reversal_count > MAX_AMBIGUOUS_REVERSAL_COUNT:
                switched_tracklets.append(tracklet)
        return switched_tracklets

    def discard_tracks(self, track_ids: list[int]) -> None:
        """Drop the history of the ended `track_ids`."""
        for track_id in track_ids:
            self._history_by_track_id.pop(track_id, None)


def _is_confusable(tracklet: Tracklet, other: Tracklet) -> bool:
    state = tracklet.kalman_filter
    other_state = other.kalman_filter
    if abs(complex(state.x - other_state.x, state.y - other_state.y)) > CONTACT_DISTANCE_HEIGHTS * tracklet.scale_px:
        return False
    relative_speed = abs(complex(state.vx - other_state.vx, state.vy - other_state.vy)) / tracklet.scale_px
    return (
        relative_speed > MIN_RELATIVE_SPEED
        and compute_similarity(tracklet.appearance, other.appearance) > MIN_SIMILARITY
    )
