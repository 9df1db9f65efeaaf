"""The height of a person, in pixels, at each position in the frame."""

from typing import NamedTuple

from numba import njit

UPRIGHT_ASPECT_RATIO_RANGE = 0.2, 0.62  # width over height of one walking person
RELATIVE_HEIGHT_STD = 0.1  # of a person's height: the variation among people and their blobs
MIN_PREDICTED_HEIGHT_PX = 6.0  # no prediction is lower, even at the horizon
LOW_CAMERA_SLOPE_THRESHOLD = 0.6  # from this `slope_y`, the head position no longer determines the foot position


class HeightMap(NamedTuple):
    """A person's height in pixels is `intercept_px + slope_x * x + slope_y * y` at the foot point x, y."""

    intercept_px: float
    slope_x: float
    slope_y: float
    is_upright: bool
    """If false, the view is overhead, people have any shape, and "height" is the square root of their area."""
    min_height_px: float = 0.0
    """Where the prediction is lower, nothing is detected: any fragment of a nearer person would match there."""

    @property
    def is_camera_low(self) -> bool:
        return self.slope_y >= LOW_CAMERA_SLOPE_THRESHOLD

    def predict_height_px(self, x: float, y: float) -> float:
        """Return the height of a person whose foot point is at the pixel `x`, `y`."""
        return max(self.intercept_px + self.slope_x * x + self.slope_y * y, MIN_PREDICTED_HEIGHT_PX)


@njit(cache=True, inline="always")
def predict_height_px(height_map: HeightMap, x: float, y: float) -> float:
    """Return `height_map.predict_height_px(x, y)` inside a kernel, which cannot call a method."""
    return max(height_map.intercept_px + height_map.slope_x * x + height_map.slope_y * y, MIN_PREDICTED_HEIGHT_PX)
