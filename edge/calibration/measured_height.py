"""Derives the height of a person at each pixel from a measured ground plane, without observing anybody."""

import numpy as np

from common.geometry.calibration import MIN_PROJECTIVE_SCALE, Calibration
from edge.calibration.scale import OVERHEAD_PERSON_SIZE_M, compute_apparent_height_m
from edge.records.detections import MIN_PERSON_HEIGHT_PX
from edge.records.height_map import HeightMap

OVERHEAD_TILT_RAD = np.radians(65)  # from this tilt, people do not appear upright


def compute_height_map(calibration: Calibration, frame_size: tuple[int, int]) -> HeightMap | None:
    """Return the height map that `calibration` implies in a frame of `frame_size` pixels, if it shows the ground.

    A person's size is proportional to the homography's denominator. The factor is measured in the lower half of the
    frame: the direction without foreshortening gives the pixels per metre, and the foreshortening gives the tilt.
    """
    frame_width, frame_height = frame_size
    foot_px = np.array([0.5 * frame_width, 0.75 * frame_height])
    relative_scale = calibration.compute_relative_scale(*foot_px)
    if relative_scale <= MIN_PROJECTIVE_SCALE:
        return None
    lateral_m_per_px, depth_m_per_px = calibration.compute_metres_per_pixel(foot_px)
    tilt_rad = np.arcsin(lateral_m_per_px / depth_m_per_px)
    if tilt_rad >= OVERHEAD_TILT_RAD:
        return HeightMap(OVERHEAD_PERSON_SIZE_M / lateral_m_per_px, 0.0, 0.0, is_upright=False)
    height_px = compute_apparent_height_m(tilt_rad) / lateral_m_per_px
    slope_x, slope_y, intercept_px = (calibration.matrix[2] * height_px / relative_scale).tolist()
    return HeightMap(intercept_px, slope_x, slope_y, is_upright=True, min_height_px=MIN_PERSON_HEIGHT_PX)
