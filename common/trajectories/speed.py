"""A track's speed. `compute_speed_mps` defines it; the other functions only select and combine windows."""

import math

from numba import njit

from common.geometry.arrays import FloatArray
from common.geometry.calibration import Homography
from common.trajectories.path_metrics import compute_distance_m, find_index_at, interpolate_position

SPEED_WINDOW_S = 2.0  # the default window: a few strides
MIN_SPEED_WINDOW_S = 1.0  # a shorter track has no speed
SUBWINDOW_COUNT = 4  # parts of the default window, to distinguish running from a position jump
TIME_TOLERANCE_S = 0.01  # timestamps are quantised, so an interval may be too short by this much

WALKING_THRESHOLD_MPS = 0.5  # slower people have no direction and no typical speed
MAX_TYPICAL_WALKING_MPS = 1.4  # most people walk no faster
MAX_PLAUSIBLE_SPEED_MPS = 11.0  # a higher speed is an identity switch


@njit(cache=True)
def compute_speed_mps(path: FloatArray, homography: Homography, until_s: float, window_s: float) -> float:
    """Return the speed of `path` in the `window_s` seconds that end at `until_s`, in m/s by `homography`.

    It is the ground distance between the positions at both ends of the window, divided by `window_s`.
    """
    start_px = interpolate_position(path, until_s - window_s)
    end_px = interpolate_position(path, until_s)
    return compute_distance_m(homography, start_px, end_px) / window_s


@njit(cache=True)
def compute_latest_speed_mps(path: FloatArray, homography: Homography, max_window_s: float) -> float:
    """Return the speed in the last `max_window_s` seconds of `path`, or in all of it; NaN if it is too short."""
    until_s = path[-1, 0]
    window_s = min(max_window_s, until_s - path[0, 0])
    if window_s < MIN_SPEED_WINDOW_S - TIME_TOLERANCE_S:
        return math.nan
    return compute_speed_mps(path, homography, until_s, window_s)


@njit(cache=True)
def find_peak_speed(path: FloatArray, homography: Homography, since_s: float) -> tuple[float, float]:
    """Return the highest sustained speed (m/s) at the points of `path` from `since_s` on, and its time (seconds)."""
    peak_speed_mps = 0.0
    peak_time_s = 0.0
    for row in range(find_index_at(path, since_s), len(path)):
        time_s = path[row, 0]
        speed_mps = _compute_sustained_speed_mps(path, homography, time_s)
        if time_s >= since_s and speed_mps >= peak_speed_mps:
            peak_speed_mps = speed_mps
            peak_time_s = time_s
    return peak_speed_mps, peak_time_s


@njit(cache=True)
def _compute_sustained_speed_mps(path: FloatArray, homography: Homography, until_s: float) -> float:
    """Return the mean speed of the subwindows before `until_s`, or 0 if they disagree, as after a position jump."""
    if until_s - path[0, 0] < SPEED_WINDOW_S - TIME_TOLERANCE_S:
        return 0.0
    subwindow_s = SPEED_WINDOW_S / SUBWINDOW_COUNT
    speed_sum_mps = 0.0
    min_speed_mps = math.inf
    max_speed_mps = 0.0
    for subwindow_index in range(SUBWINDOW_COUNT):
        speed_mps = compute_speed_mps(path, homography, until_s - subwindow_index * subwindow_s, subwindow_s)
        speed_sum_mps += speed_mps
        min_speed_mps = min(min_speed_mps, speed_mps)
        max_speed_mps = max(max_speed_mps, speed_mps)
    mean_speed_mps = speed_sum_mps / SUBWINDOW_COUNT
    if min_speed_mps > mean_speed_mps / 2 and max_speed_mps < MAX_PLAUSIBLE_SPEED_MPS:
        return mean_speed_mps
    return 0.0
