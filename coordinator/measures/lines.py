"""Counts the people who cross a line, in each direction."""

import math
from collections import deque

import numpy as np
from numba import njit

from common.geometry.arrays import FloatArray
from common.geometry.calibration import Calibration
from common.trajectories.track_record import RecordArray

CLEARANCE_M = 0.5  # from the line, before a reverse crossing counts; debounces a person who stands on the line
FLOW_WINDOW_S = 60.0  # over which the flow is measured
MIN_FLOW_DURATION_S = 10.0  # of observation, before the flow is known

# The columns of a segment table, in which each row joins two consecutive points of a track.
SEGMENT_TRACK_ID = 0
SEGMENT_START_PX = slice(1, 3)
SEGMENT_END_S = 3
SEGMENT_END_PX = slice(4, 6)
SEGMENT_COLUMN_COUNT = 6


@njit(cache=True)
def build_new_segments(records: RecordArray, paths: FloatArray) -> FloatArray:
    """Return the segments that the latest batch added to a `TrackBuffer`'s `records` and `paths`, by track and time."""
    segments = np.empty((len(paths), SEGMENT_COLUMN_COUNT))
    segment_count = 0
    for index in range(len(records)):
        record = records[index]
        first_row = max(record.path_end - record.new_point_count, record.path_start + 1)
        for row in range(first_row, record.path_end):
            start = paths[row - 1]
            end = paths[row]
            for column, value in enumerate((float(record.track_id), start[1], start[2], end[0], end[1], end[2])):
                segments[segment_count, column] = value
            segment_count += 1
    return segments[:segment_count]


class LineCounter:
    def __init__(self, endpoints_px: FloatArray, *, y_is_up: bool) -> None:
        """The "in" side is to the right of the line from the first of `endpoints_px` to the second, as drawn.

        `y_is_up` is true for a plan in metres, and false for an image.
        """
        self.endpoints_px = endpoints_px
        direction = endpoints_px[1] - endpoints_px[0]
        self._tangent = direction / (direction @ direction)  # projects the line onto [0, 1]
        self._normal = np.array([direction[1], -direction[0]]) * (1 if y_is_up else -1)
        # By track id, for those that have crossed and are still within CLEARANCE_M: whether the crossing was inward.
        self._uncleared: dict[float, bool] = {}
        self._pending_crossings: list[tuple[float, bool]] = []
        self._crossing_times_s: deque[int] = deque()
        self._observed_times_s: deque[int] = deque()
        self.crossed_in = 0
        self.crossed_out = 0

    def add_segments(self, segments: FloatArray, ended_track_ids: list[int], calibration: Calibration | None) -> None:
        """Queue the crossings in `segments`, and drop the state of `ended_track_ids`.

        Without `calibration`, crossings are not debounced.
        """
        start_offsets = (segments[:, SEGMENT_START_PX] - self.endpoints_px[0]) @ self._normal
        end_offsets = (segments[:, SEGMENT_END_PX] - self.endpoints_px[0]) @ self._normal
        side_change_mask = (start_offsets > 0) != (end_offsets > 0)
        relevant_track_ids = [*self._uncleared, *segments[side_change_mask, SEGMENT_TRACK_ID]]
        for index in np.flatnonzero(side_change_mask | np.isin(segments[:, SEGMENT_TRACK_ID], relevant_track_ids)):
            segment = segments[index]
            track_id = segment[SEGMENT_TRACK_ID]
            is_inside = bool(end_offsets[index] > 0)
            if side_change_mask[index]:
                fraction = start_offsets[index] / (start_offsets[index] - end_offsets[index])
                start_px = segment[SEGMENT_START_PX]
                intersection_px = start_px + fraction * (segment[SEGMENT_END_PX] - start_px)
                if not 0 <= (intersection_px - self.endpoints_px[0]) @ self._tangent <= 1:
                    self._uncleared.pop(track_id, None)  # The track passed beyond an endpoint.
                elif track_id not in self._uncleared:
                    self._uncleared[track_id] = is_inside
                    self._pending_crossings.append((segment[SEGMENT_END_S], is_inside))
            if track_id in self._uncleared and self._is_clear_of_line(segment[SEGMENT_END_PX], calibration):
                self._finalize_crossing(track_id, is_inside, segment[SEGMENT_END_S])
        for track_id in ended_track_ids:
            self._uncleared.pop(track_id, None)

    def count_crossings(self, time_s: int) -> None:
        """Count the pending crossings up to `time_s`, a second in which the line was observed."""
        remaining_crossings = []
        for crossing_s, is_inward in self._pending_crossings:
            if crossing_s > time_s:
                remaining_crossings.append((crossing_s, is_inward))
                continue
            if is_inward:
                self.crossed_in += 1
            else:
                self.crossed_out += 1
            self._crossing_times_s.append(time_s)
        self._pending_crossings = remaining_crossings
        self._observed_times_s.append(time_s)
        for times_s in (self._crossing_times_s, self._observed_times_s):
            while times_s and not 0 <= time_s - times_s[0] < FLOW_WINDOW_S:
                times_s.popleft()

    def compute_flow_per_m_min(self, calibration: Calibration | None) -> float | None:
        """Return the flow in people per metre per minute; None without `calibration` or enough observation."""
        if not calibration or len(self._observed_times_s) < MIN_FLOW_DURATION_S:
            return None
        width_m = math.dist(*calibration.project_points(self.endpoints_px))
        return 60 * len(self._crossing_times_s) / len(self._observed_times_s) / width_m if width_m else None

    def _finalize_crossing(self, track_id: float, is_inside: bool, time_s: float) -> None:
        """Queue a reverse crossing if `track_id` cleared the line on the side from which it came."""
        was_inward = self._uncleared.pop(track_id)
        if was_inward != is_inside:
            self._pending_crossings.append((time_s, is_inside))

    def _is_clear_of_line(self, foot_px: FloatArray, calibration: Calibration | None) -> bool:
        if not calibration:
            return True
        first, second, foot = calibration.project_points(np.vstack([self.endpoints_px, foot_px])) @ (1, 1j)
        cross_product = ((foot - first) * np.conj(second - first)).imag
        return bool(abs(cross_product) >= CLEARANCE_M * abs(second - first))
