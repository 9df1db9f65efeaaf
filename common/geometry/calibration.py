"""Ground-plane geometry: from the pixels of a camera's reference frame to metres."""

from functools import cached_property
from typing import Annotated, Literal, Self

import numpy as np
from msgspec import Meta, Struct

from common.geometry.arrays import FloatArray

Point = tuple[float, float]
Homography = tuple[float, ...]  # a 3 x 3 matrix in row-major order
Coefficient = Annotated[float, Meta(ge=-1e12, le=1e12)]
MIN_SPREAD_RATIO = 0.003  # minor over major singular value; measured points with a lower ratio are collinear
MAX_FIT_ERROR_RATIO = 0.1  # the reprojection error, relative to the extent of the measured points
# The homogeneous coordinate is 1 at the centre of the ground plane. Nearer to the horizon, metres are meaningless.
MIN_PROJECTIVE_SCALE = 0.05


class Calibration(Struct, frozen=True, array_like=True, dict=True):
    """A homography from foot points in pixels to the ground plane in metres."""

    version: int
    """Incremented whenever the camera refines the calibration."""
    source: Literal["learned", "measured", "given"]
    """From people's heights, from the site file's `floor_points`, or because the input is in metres."""
    coefficients: Annotated[tuple[Coefficient, ...], Meta(min_length=9, max_length=9)]
    """The homography as it is sent. Zeros are integers, which take one byte rather than nine."""

    @classmethod
    def from_matrix(cls, matrix: FloatArray, source: Literal["learned", "measured", "given"], version: int = 1) -> Self:
        """Create a calibration with `source` and `version` from a 3 x 3 `matrix`."""
        return cls(version, source, tuple(value or 0 for value in matrix.astype(float).ravel().tolist()))

    @classmethod
    def from_point_pairs(cls, pixels: FloatArray, metres: FloatArray) -> Self:
        """Fit a homography from `pixels` to `metres`, both (n, 2). Raise ValueError unless they define a plane."""
        if len(pixels) < 4:
            raise ValueError(f"floor_points needs at least 4 points, not {len(pixels)}")
        import cv2  # The coordinator needs OpenCV only for `floor_points` and zones.

        if min(_compute_spread_ratio(pixels), _compute_spread_ratio(metres)) < MIN_SPREAD_RATIO:
            raise ValueError("floor_points lie on one line; choose four that form a wide quadrilateral")
        # OpenCV takes points in single precision, so both sets are centred first.
        x_px, y_px = pixels.mean(axis=0)
        x_m, y_m = metres.mean(axis=0)
        centred_homography = cv2.findHomography(pixels - (x_px, y_px), metres - (x_m, y_m))[0]
        pixel_translation = np.array([[1, 0, -x_px], [0, 1, -y_px], [0, 0, 1]])
        metre_translation = np.array([[1, 0, x_m], [0, 1, y_m], [0, 0, 1]])
        calibration = cls.from_matrix(metre_translation @ centred_homography @ pixel_translation, "measured")
        max_error_m = np.abs(calibration.project_points(pixels) - metres).max()
        if max_error_m > MAX_FIT_ERROR_RATIO * np.ptp(metres, axis=0).max():
            raise ValueError("floor_points do not fit one flat floor; check that no two are swapped")
        return calibration

    @cached_property
    def homography(self) -> Homography:
        return tuple(map(float, self.coefficients))

    @cached_property
    def matrix(self) -> FloatArray:
        return np.array(self.homography).reshape(3, 3)

    def rescale_image(self, factors: FloatArray) -> Self:
        """Return the calibration of an image whose width and height are multiplied by `factors`."""
        return self.from_matrix(self.matrix / (*factors, 1), self.source, self.version)

    def project_points(self, foot_points_px: FloatArray) -> FloatArray:
        """Project `foot_points_px`, with x and y in the last axis, to metres."""
        homogeneous = foot_points_px @ self.matrix[:, :2].T + self.matrix[:, 2]
        positions_m: FloatArray = homogeneous[..., :2] / np.maximum(homogeneous[..., 2:], MIN_PROJECTIVE_SCALE)
        return positions_m

    def project_point(self, x: float, y: float) -> Point:
        """Project the pixel (`x`, `y`) to metres, without allocating an array."""
        return project_to_ground(self.homography, x, y)

    def compute_relative_scale(self, x: float, y: float) -> float:
        """Return the apparent size at the foot point (`x`, `y`), relative to the centre of the ground plane."""
        return max(self.homography[6] * x + self.homography[7] * y + self.homography[8], MIN_PROJECTIVE_SCALE)

    def compute_metres_per_pixel(self, foot_px: FloatArray) -> tuple[float, float]:
        """Return the scales at `foot_px`: without foreshortening, which applies to people, and then in depth."""
        jacobian_m = self.project_points(foot_px + np.eye(2)) - self.project_points(foot_px)
        depth_m_per_px, lateral_m_per_px = np.linalg.svd(jacobian_m, compute_uv=False).tolist()
        return lateral_m_per_px, depth_m_per_px

    def compute_pixel_area_m2(self, foot_points_px: FloatArray) -> FloatArray:
        """Return the ground area, in m², that one pixel covers at each of `foot_points_px`."""
        projective_scale = np.maximum(foot_points_px @ self.matrix[2, :2] + self.matrix[2, 2], MIN_PROJECTIVE_SCALE)
        areas_m2: FloatArray = abs(np.linalg.det(self.matrix)) / projective_scale**3
        return areas_m2


def project_to_ground(homography: Homography, x: float, y: float) -> Point:
    """Project the pixel (`x`, `y`) to metres by `homography`. Kernels call it as `project_to_ground_jit`."""
    a, b, c, d, e, f, g, h, i = homography
    projective_scale = max(g * x + h * y + i, MIN_PROJECTIVE_SCALE)
    return (a * x + b * y + c) / projective_scale, (d * x + e * y + f) / projective_scale


def is_inside_polygon(polygon: list[Point], position: Point) -> bool:
    """Return whether `position` is inside `polygon` or on its boundary."""
    import cv2

    return cv2.pointPolygonTest(np.array(polygon, np.float32), position, measureDist=False) >= 0


def _compute_spread_ratio(points: FloatArray) -> float:
    """Return the minimum leave-one-out ratio of the singular values of `points`: 0 if a subset is collinear."""
    ratios = []
    for excluded_index in range(len(points)):
        subset = np.delete(points, excluded_index, axis=0)
        major, minor = np.linalg.svd(subset - subset.mean(axis=0))[1]
        ratios.append(float(minor / max(major, 1e-9)))
    return min(ratios)
