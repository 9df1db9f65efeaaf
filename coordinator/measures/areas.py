"""The ground area of a zone, and the walkable area of a whole view."""

from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from common.geometry.arrays import BoolArray, FloatArray
from common.geometry.calibration import Calibration, Homography

DIRECTIONS = np.exp(2j * np.pi * np.arange(24) / 24).view(float).reshape(-1, 2)
BODY_MARGIN_M = 0.3  # by which the walkable area extends beyond the outermost foot points
MIN_AREA_M2 = 4.0  # of the hull; a smaller one is not a reliable estimate of the walkable area
MIN_TRACK_COUNT = 10  # before the hull is reliable
MIN_RELATIVE_SCALE = 0.25  # of person size at the frame centre; below it, one pixel covers too much ground


def contains_points(polygon: FloatArray, points: FloatArray) -> BoolArray:
    """Return which of `points` are inside `polygon`, by casting a ray to the right. Both have shape (n, 2)."""
    x, y = points.T[:, :, None]
    x0, y0 = polygon.T
    x1, y1 = _roll_vertices(polygon).T
    spans_ray = (y0 > y) != (y1 > y)
    is_right_of_point = ((x - x0) * (y1 - y0) < (x1 - x0) * (y - y0)) == (y1 > y0)
    crossing_counts = (spans_ray & is_right_of_point).sum(axis=1)
    return np.asarray(crossing_counts % 2 == 1)


def compute_area_m2(polygon_px: FloatArray, calibration: Calibration) -> float:
    """Return the area of `polygon_px` on the ground plane of `calibration`, by the shoelace formula."""
    corners = calibration.project_points(polygon_px) @ (1, 1j)
    corners -= corners[0]
    return float(abs((corners.conj() * _roll_vertices(corners)).imag.sum()) / 2)


def _roll_vertices(corners: NDArray[Any]) -> NDArray[Any]:
    """Return the successor of each of `corners`. `np.roll` is ten times slower."""
    return np.concatenate([corners[1:], corners[:1]])


class WalkableArea:
    """The part of a view that people walk on: the convex hull of all foot points, approximated in 24 directions."""

    def __init__(self) -> None:
        self._corners_px = np.full(DIRECTIONS.shape, np.nan)  # until the first observation
        self._calibration: Calibration | None = None
        self._track_ids: set[float] = set()
        self._area_m2: float | None = None

    @property
    def area_m2(self) -> float | None:
        return self._area_m2 if len(self._track_ids) >= MIN_TRACK_COUNT else None

    def add_positions(self, track_ids: FloatArray, feet_px: FloatArray, calibration: Calibration) -> None:
        """Extend the hull to the foot points `feet_px` of `track_ids`, and update its area under `calibration`."""
        if len(self._track_ids) < MIN_TRACK_COUNT:
            self._track_ids.update(track_ids.tolist())
        has_grown = _extend_hull(self._corners_px, feet_px, calibration.homography)
        if not has_grown and calibration == self._calibration:
            return
        if np.isnan(self._corners_px[0, 0]):
            return
        self._calibration = calibration
        corners = calibration.project_points(self._corners_px) @ (1, 1j)
        hull_area_m2 = compute_area_m2(self._corners_px, calibration)
        perimeter_m = abs(corners - _roll_vertices(corners)).sum()
        self._area_m2 = float(hull_area_m2 + BODY_MARGIN_M * perimeter_m) if hull_area_m2 >= MIN_AREA_M2 else None


@njit(cache=True)
def _extend_hull(corners_px: FloatArray, feet_px: FloatArray, homography: Homography) -> bool:
    """Move each of `corners_px` to the extreme one of `feet_px` in its direction. Return whether any moved."""
    has_moved = False
    for corner_index in range(len(DIRECTIONS)):
        dx = DIRECTIONS[corner_index, 0]
        dy = DIRECTIONS[corner_index, 1]
        max_projection = corners_px[corner_index, 0] * dx + corners_px[corner_index, 1] * dy
        for row in range(len(feet_px)):
            x = feet_px[row, 0]
            y = feet_px[row, 1]
            projection = x * dx + y * dy
            if projection <= max_projection:  # False while the corner is NaN.
                continue
            relative_scale = homography[6] * x + homography[7] * y + homography[8]
            if relative_scale >= MIN_RELATIVE_SCALE:
                corners_px[corner_index, 0] = x
                corners_px[corner_index, 1] = y
                max_projection = projection
                has_moved = True
    return has_moved
