"""The rows of the feet of the people whom each region shows."""

import numpy as np
import pytest

from common.protocol.messages import GRID_COLUMNS
from edge.motion.foot_rows import estimate_foot_rows_px
from edge.records.foreground import NON_SHADOW_BIT
from edge.records.height_map import HeightMap

HEIGHT_MAP = HeightMap(20.0, 0.0, 0.2, is_upright=True)


def estimate_first_column(top, bottom):
    """Return the foot rows of the first column of regions, each 20 pixels square, filled from `top` to `bottom`."""
    pixel_flags = np.zeros((180, 240), np.uint8)
    pixel_flags[top:bottom, :20] = NON_SHADOW_BIT
    return estimate_foot_rows_px(pixel_flags, HEIGHT_MAP)[::GRID_COLUMNS]


def test_head_and_legs_of_one_row_of_people_have_the_same_feet():
    assert estimate_first_column(60, 100)[3:5] == pytest.approx(np.full((2, 2), 100))


def test_deep_crowd_stands_between_the_feet_of_its_farthest_head_and_its_bottom():
    foot_rows_px = estimate_first_column(60, 160)[3:8]
    assert (foot_rows_px[0, 0], foot_rows_px[-1, 1]) == pytest.approx((100, 160))
    assert (foot_rows_px[:, 0] < foot_rows_px[:, 1]).all()
