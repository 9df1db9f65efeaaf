"""The velocities of points on whatever moves in a view."""

from typing import NamedTuple

import numpy as np

from common.geometry.arrays import FloatArray


class VelocityField(NamedTuple):
    """Points that have moved steadily up to one frame. Both arrays have the shape (points, 2)."""

    positions_px: FloatArray
    """In that frame."""
    velocities_px_per_s: FloatArray


EMPTY_FIELD = VelocityField(np.empty((0, 2)), np.empty((0, 2)))
