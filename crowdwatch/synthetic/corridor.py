"""A section of concourse, and its pinhole camera.

The world is in metres: x runs along the corridor (0 in the middle of the view), y across it, away from the camera,
and z up. Pixels count from the frame's top left corner.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from common.geometry.arrays import BoolArray, FloatArray
from common.runtime.errors import CrowdwatchError

Colour = tuple[int, int, int]  # blue, green, red

WALKWAY_Y_RANGE_M = (0.5, 6.0)  # the band of y in which people pass, clear of the pillar and the kiosk
WALL_Y_M = 8.0
# Trajectories start and end this far from the centre, which is out of view from every supported camera position.
CORRIDOR_HALF_LENGTH_M = 19.0
CAMERA_Y_M = -6.5
CAMERA_HEIGHT_M = 4.5
CAMERA_TARGET_M = (0.0, 3.0, 0.55)  # the point in the centre of the frame
FOCAL_LENGTH_RATIO = 0.76  # focal length in frame widths: a 67 degree lens, typical in a corridor


@dataclass(frozen=True)
class Corridor:
    """The static scenery of one view, and its camera's position and `frame_size`."""

    sign_text: str = "NORTH CONCOURSE"
    first_gate_number: int = 11
    accent_colour: Colour = (150, 78, 22)
    ground_colour: Colour = (176, 182, 186)
    camera_x_m: float = -3.5  # from -4 to 4; at 0 the camera looks straight across
    pillar_x_m: float | None = None  # a pillar between the camera and the walkway
    frame_size: tuple[int, int] = (640, 360)  # width and height in pixels, both even

    def __post_init__(self) -> None:
        if any(side <= 0 or side % 2 for side in self.frame_size):
            raise CrowdwatchError(
                f"frame_size {self.frame_size} cannot be encoded as H.264: give an even width and height"
            )

    @cached_property
    def projection_matrix(self) -> FloatArray:
        """The 3x4 camera matrix. Its last row gives depth in metres."""
        camera_position_m = np.array([self.camera_x_m, CAMERA_Y_M, CAMERA_HEIGHT_M])
        forward_axis = (CAMERA_TARGET_M - camera_position_m) / np.linalg.norm(CAMERA_TARGET_M - camera_position_m)
        right_axis = np.array([forward_axis[1], -forward_axis[0], 0.0]) / np.hypot(*forward_axis[:2])
        rotation = np.array([right_axis, np.cross(forward_axis, right_axis), forward_axis])
        width, height = self.frame_size
        intrinsics = np.array([[self.focal_length_px, 0, width / 2], [0, self.focal_length_px, height / 2], [0, 0, 1]])
        extrinsics = np.column_stack([rotation, -rotation @ camera_position_m])
        return np.asarray(intrinsics @ extrinsics)

    @property
    def focal_length_px(self) -> float:
        return FOCAL_LENGTH_RATIO * self.frame_size[0]

    def project_points(self, points_m: ArrayLike) -> FloatArray:
        """Project `points_m`, with (x, y, z) in metres along the last axis, to (column, row) in pixels."""
        homogeneous_points = np.asarray(points_m) @ self.projection_matrix[:, :3].T + self.projection_matrix[:, 3]
        return np.asarray(homogeneous_points[..., :2] / homogeneous_points[..., 2:])

    def to_pixels(self, x: ArrayLike, y: ArrayLike, z: ArrayLike = 0.0) -> FloatArray:
        """Return (column, row), along the last axis, of the points `z` metres above the ground at (`x`, `y`)."""
        return self.project_points(np.stack(np.broadcast_arrays(x, y, z), axis=-1))

    def compute_depth_m(self, x: float, y: float, z: float = 0.0) -> float:
        """Return the distance in metres of the point (`x`, `y`, `z`) along the optical axis."""
        return float(self.projection_matrix[2] @ (x, y, z, 1.0))

    def is_in_view(self, x: ArrayLike, y: ArrayLike) -> BoolArray:
        """Return whether the ground points (`x`, `y`), in metres, are inside the frame, occluded or not."""
        pixels = self.to_pixels(x, y)
        return np.asarray(((pixels >= 0) & (pixels < self.frame_size)).all(axis=-1))
