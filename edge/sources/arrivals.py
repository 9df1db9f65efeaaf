"""Maps the timestamps of a live stream to the local clock."""

from dataclasses import replace

from edge.records.frames import Frame
from edge.sources.decoding import MIN_FRAME_INTERVAL_S

MAX_FRAME_DELAY_S = 1.0  # Seconds. A frame with a longer delay is decoded, but not analysed.
MAX_LEAD_S = 1.0  # Seconds by which a frame's time may be ahead of its arrival.
MAX_DRIFT_RATIO = 0.005  # A camera's clock may run this much slower than the local one without counting as delay.
MAX_SLEW_RATIO = 0.05  # Seconds per second by which a lead is reduced. A faster slew would turn walking into running.
SLIP_TIMEOUT_S = 1.0  # Seconds after which a delay that does not decrease is attributed to the camera's clock.
MIN_RECOVERY_S = 0.1  # Seconds by which the delay must fall in that time to count as decreasing.


class TimestampAligner:
    """Spaces frames by their timestamps while those agree with the arrival times, and resynchronises otherwise."""

    def __init__(self) -> None:
        self.clock_slip_s = 0.0
        """Seconds of delay attributed to the camera's clock. It could be a real backlog, so the caller bounds it."""
        self._last_timestamp_s = 0.0
        self._last_aligned_s = 0.0
        self._last_arrival_s: float | None = None
        self._late_since_s: float | None = None
        self._initial_delay_s = 0.0  # The delay at `_late_since_s`.

    def align_frame(self, frame: Frame, arrival_s: float) -> Frame:
        """Return `frame` with its time on the local clock, on which it arrived at `arrival_s` (seconds)."""
        if self._last_arrival_s is None:
            time_s = arrival_s
        else:
            interval_s = frame.time_s - self._last_timestamp_s
            time_s = self._apply_interval(interval_s, arrival_s - self._last_arrival_s, arrival_s)
            time_s += self._detect_slip_s(arrival_s - time_s, arrival_s)
            time_s = max(time_s, self._last_aligned_s + MIN_FRAME_INTERVAL_S / 10)
        self._last_timestamp_s = frame.time_s
        self._last_aligned_s = time_s
        self._last_arrival_s = arrival_s
        return replace(frame, time_s=time_s)

    def _apply_interval(self, interval_s: float, arrival_interval_s: float, arrival_s: float) -> float:
        """Return the last aligned time plus `interval_s`, limited where the timestamps jump or lead `arrival_s`."""
        if interval_s > MAX_LEAD_S and self._last_aligned_s + interval_s > arrival_s + MAX_LEAD_S:
            interval_s = min(interval_s, arrival_interval_s)
        nominal_s = self._last_aligned_s + interval_s
        correction_s = max(arrival_s - nominal_s, -MAX_SLEW_RATIO * interval_s)
        correction_s = min(correction_s, MAX_DRIFT_RATIO * interval_s)
        time_s = min(nominal_s + correction_s, arrival_s + MAX_LEAD_S)
        removed_lead_s = max(nominal_s - time_s, 0)
        self.clock_slip_s = max(self.clock_slip_s - removed_lead_s, 0)
        return time_s

    def _detect_slip_s(self, delay_s: float, arrival_s: float) -> float:
        """Return `delay_s` if it has persisted for `SLIP_TIMEOUT_S`, and otherwise 0."""
        if delay_s <= MAX_FRAME_DELAY_S:
            self._late_since_s = None
        elif self._late_since_s is None or delay_s < self._initial_delay_s - MIN_RECOVERY_S:
            self._late_since_s = arrival_s
            self._initial_delay_s = delay_s
        elif arrival_s - self._late_since_s >= SLIP_TIMEOUT_S:
            self._late_since_s = None
            self.clock_slip_s += delay_s
            return delay_s
        return 0.0
