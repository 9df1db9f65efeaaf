"""The silhouette of an upright person: three rectangles."""

from numba import njit

from edge.records.detections import PERSON_ASPECT_RATIO

# Head, torso and legs: top and bottom as fractions of the height, width as a fraction of the box's, and colour band.
BODY_PARTS = ((0.0, 0.14, 0.4, 0), (0.14, 0.52, 0.8, 0), (0.52, 1.0, 0.62, 1))
TORSO = 1  # an index into BODY_PARTS
# The silhouette's area over its squared height.
BODY_AREA_RATIO = PERSON_ASPECT_RATIO * sum((bottom - top) * width for top, bottom, width, _ in BODY_PARTS)


@njit(cache=True, inline="always")
def compute_part_bounds(
    x: float, y: float, height: float, part: int, row_count: int, column_count: int
) -> tuple[int, int, int, int]:
    """Return the top, bottom, left and right of `BODY_PARTS[part]`, clamped to `row_count` and `column_count`.

    The silhouette has its foot point at `x`, `y` and is `height` pixels tall.
    """
    top = y - height * (1 - BODY_PARTS[part][0])
    bottom = y - height * (1 - BODY_PARTS[part][1])
    half_width = compute_half_width(height, part)
    return (
        clamp_coordinate(top, row_count),
        clamp_coordinate(bottom, row_count),
        clamp_coordinate(x - half_width, column_count),
        clamp_coordinate(x + half_width, column_count),
    )


@njit(cache=True, inline="always")
def compute_half_width(height: float, part: int) -> float:
    """Return half the width, in pixels, of `BODY_PARTS[part]` in a silhouette that is `height` pixels tall."""
    return PERSON_ASPECT_RATIO * height * BODY_PARTS[part][2] / 2


@njit(cache=True, inline="always")
def clamp_coordinate(coordinate: float, size: int) -> int:
    """Round `coordinate` to a pixel boundary from 0 to `size`."""
    return min(max(int(coordinate + 0.5), 0), size)
