"""Distinguishes a ghost, the hole that an object left in the background, from a real object by its contour."""

from cv2.typing import MatLike
from numba import njit

from common.geometry.arrays import ByteArray

MIN_EXPOSED_CONTOUR_RATIO = 0.4  # the fraction of a contour that must border on background for a result


@njit(cache=True)
def compute_ghost_edge_ratio(
    planes: ByteArray, background: ByteArray, contour: MatLike, pixel_flags: ByteArray
) -> float:
    """Return the edge strength along `contour` in the `background` image over that in the frame's `planes`.

    Only edges against background in `pixel_flags` count. A component that is mostly inside other foreground gets 0.
    """
    row_count, column_count = pixel_flags.shape
    background_strength = 0.0
    frame_strength = 0.0
    exposed_point_count = 0
    for index in range(len(contour)):
        x, y = contour[index, 0, 0], contour[index, 0, 1]
        is_exposed = False
        for dx, dy in ((1, 0), (-1, 0), (0, 1), (0, -1)):
            outer_x, outer_y = x + 2 * dx, y + 2 * dy
            inner_x, inner_y = x - dx, y - dy
            has_valid_columns = 0 <= outer_x < column_count and 0 <= inner_x < column_count
            has_valid_rows = 0 <= outer_y < row_count and 0 <= inner_y < row_count
            if not (has_valid_columns and has_valid_rows):
                continue
            if pixel_flags[inner_y, inner_x] and not pixel_flags[outer_y, outer_x]:
                is_exposed = True
                for plane in range(3):
                    background_value = float(background[plane, inner_y, inner_x])
                    background_strength += abs(background_value - background[plane, outer_y, outer_x])
                    frame_strength += abs(float(planes[plane, inner_y, inner_x]) - planes[plane, outer_y, outer_x])
        if is_exposed:
            exposed_point_count += 1
    if exposed_point_count <= MIN_EXPOSED_CONTOUR_RATIO * len(contour):
        return 0.0
    return background_strength / (frame_strength + 1)
