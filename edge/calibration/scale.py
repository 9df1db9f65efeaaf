"""Estimates a metric scale from two priors: people are about 1.75 m tall, and walking speed is isotropic.

The height map gives the horizontal scale. The scale in depth also depends on the camera's tilt, which has a prior from
a typical focal length. It is then chosen so that walking speed neither depends on direction nor is implausibly high.
"""

from collections import deque

import numpy as np

from common.geometry.arrays import FloatArray
from common.geometry.calibration import Calibration
from common.trajectories.speed import MAX_TYPICAL_WALKING_MPS
from common.trajectories.trajectory import Y_COLUMN
from edge.records.height_map import HeightMap

OVERHEAD_PERSON_SIZE_M = 0.55  # the square root of a person's area in an overhead view
PRIOR_FOCAL_LENGTH_RATIO = 1.1  # the focal length over the frame width
PRIOR_LOG_FOCAL_LENGTH_STD = 0.35
PRIOR_COTANGENT_RANGE = 1.7, 5.0  # of the tilt: from 30 down to 11 degrees
EXCESS_LOG_SPEED_STD = 0.08  # penalises a tilt at which the median speed exceeds MAX_TYPICAL_WALKING_MPS
MIN_LOG_SPEED_DEVIATION = 0.02  # the measurement error of a stride
CANDIDATE_TILTS_RAD = np.radians(np.geomspace(7, 60, 44))
PERSON_HEIGHT_M = 1.76  # of the taller blobs, to which the height map is fitted
PERSON_DEPTH_M = 0.5  # from the heel to the toe of one stride
MIN_STRIDE_DURATION_S = 1.7  # over a shorter time, jitter would resemble motion in depth
WALKING_SPEED_THRESHOLD = 0.2  # heights/s in the image; slower people are not walking
MAX_STRIDE_COUNT = 1500
STRIDES_PER_PERSON = 3  # one person's strides are not independent
MIN_STRIDE_COUNT = 4 * STRIDES_PER_PERSON


def compute_apparent_height_m(tilt_rad: float | FloatArray) -> FloatArray:
    """Return the height, in metres, that a person appears to have from a camera tilted down by `tilt_rad`."""
    return np.asarray(PERSON_HEIGHT_M * np.cos(tilt_rad) + PERSON_DEPTH_M * np.sin(tilt_rad))


APPARENT_HEIGHTS_M = compute_apparent_height_m(CANDIDATE_TILTS_RAD)


class ScaleEstimator:
    """Derives `calibration` from a height map and from strides. `strides` restores saved `stride_samples`."""

    def __init__(self, strides: FloatArray | None = None) -> None:
        self._strides: deque[tuple[float, ...]] = deque(maxlen=MAX_STRIDE_COUNT)
        if strides is not None:
            self._strides.extend(map(tuple, strides))
        self._stride_starts: dict[float, tuple[float, float, float]] = {}  # time_s, x and y by track id
        self._height_map: HeightMap | None = None
        self.calibration: Calibration | None = None

    @property
    def stride_samples(self) -> FloatArray:
        """One row per stride: the start and end foot points in pixels, and the duration in seconds."""
        return np.array(self._strides).reshape(-1, 5)

    def update(self, points: FloatArray, height_map: HeightMap | None, frame_size: tuple[int, int]) -> None:
        """Record the strides in one second of new `points`, and recalibrate if `height_map` has changed.

        Both are in the pixels of `frame_size`.
        """
        latest_points = {track_id: (time_s, x, y) for track_id, time_s, x, y in points[:, : Y_COLUMN + 1].tolist()}
        self._stride_starts = {
            track_id: self._stride_starts.get(track_id, point) for track_id, point in latest_points.items()
        }
        for track_id, (time_s, x, y) in latest_points.items():
            start_s, start_x, start_y = self._stride_starts[track_id]
            duration_s = time_s - start_s
            if duration_s >= MIN_STRIDE_DURATION_S:
                self._strides.append((start_x, start_y, x, y, duration_s))
                self._stride_starts[track_id] = time_s, x, y
        self.update_calibration(height_map, frame_size)

    def update_calibration(self, height_map: HeightMap | None, frame_size: tuple[int, int]) -> None:
        """Create the next version of `calibration` if `height_map`, in the pixels of `frame_size`, has changed."""
        if height_map and height_map != self._height_map:
            self._height_map = height_map
            version = self.calibration.version + 1 if self.calibration else 1
            homography = self._estimate_homography(height_map, frame_size)
            self.calibration = Calibration.from_matrix(homography, "learned", version)

    def _estimate_homography(self, height_map: HeightMap, frame_size: tuple[int, int]) -> FloatArray:
        frame_width, frame_height = frame_size
        centre_x = frame_width / 2
        centre_y = frame_height / 2
        bottom_height_px = height_map.predict_height_px(centre_x, frame_height)
        centre_height_px = max(height_map.predict_height_px(centre_x, centre_y), 0.5 * bottom_height_px)
        height_row = [height_map.slope_x, height_map.slope_y, height_map.intercept_px]
        pixels_to_heights = np.array([[1, 0, -centre_x], [0, 1, -centre_y], height_row]) / centre_height_px
        if not height_map.is_upright:
            return np.asarray(np.diag([OVERHEAD_PERSON_SIZE_M, OVERHEAD_PERSON_SIZE_M, 1]) @ pixels_to_heights)

        prior_cotangent = PRIOR_FOCAL_LENGTH_RATIO * frame_width * height_map.slope_y / centre_height_px
        tilt_index = self._select_tilt_index(pixels_to_heights, np.clip(prior_cotangent, *PRIOR_COTANGENT_RANGE))
        apparent_height_m = APPARENT_HEIGHTS_M[tilt_index]
        depth_scale_m = apparent_height_m / np.sin(CANDIDATE_TILTS_RAD[tilt_index])
        homography: FloatArray = np.diag([apparent_height_m, depth_scale_m, 1]) @ pixels_to_heights
        return homography

    def _select_tilt_index(self, pixels_to_heights: FloatArray, prior_cotangent: float) -> int:
        """Return the index of the candidate tilt that best fits `prior_cotangent` and the strides."""
        costs = 0.5 * (np.log(np.tan(CANDIDATE_TILTS_RAD) * prior_cotangent) / PRIOR_LOG_FOCAL_LENGTH_STD) ** 2
        strides = self.stride_samples
        endpoints_px = strides[:, :4].reshape(-1, 2, 2)
        endpoints = Calibration.from_matrix(pixels_to_heights, "learned").project_points(endpoints_px)
        velocities = (endpoints[:, 1] - endpoints[:, 0]) / strides[:, 4:]
        vx, vy = velocities[np.hypot(*velocities.T) > WALKING_SPEED_THRESHOLD].T
        stride_count = len(vx)
        if stride_count:
            log_speeds = np.log(np.hypot(vx, vy / np.sin(CANDIDATE_TILTS_RAD)[:, None]))
            median_log_speeds = np.median(log_speeds, axis=1)
            excess_log_speeds = np.maximum(median_log_speeds + np.log(APPARENT_HEIGHTS_M / MAX_TYPICAL_WALKING_MPS), 0)
            costs += 0.5 * (excess_log_speeds / EXCESS_LOG_SPEED_STD) ** 2
            if stride_count >= MIN_STRIDE_COUNT:
                deviations = np.abs(log_speeds - median_log_speeds[:, None]).mean(axis=1)
                costs += stride_count / STRIDES_PER_PERSON * np.log(deviations + MIN_LOG_SPEED_DEVIATION)
        return int(costs.argmin())
