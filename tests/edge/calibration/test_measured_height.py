"""A person's height follows from `floor_points` alone."""

import numpy as np
import pytest

from common.geometry.calibration import Calibration
from crowdwatch.synthetic import Corridor
from edge.calibration.measured_height import compute_height_map

GROUND_POINTS_M = np.array([(-4.0, 0), (4, 0), (4, 6), (-4, 6)])


@pytest.mark.parametrize("camera_x_m", [-3.0, 0.0, 3.0])
def test_height_map_agrees_with_the_projection(camera_x_m):
    corridor = Corridor(camera_x_m=camera_x_m)
    calibration = Calibration.from_point_pairs(corridor.to_pixels(*GROUND_POINTS_M.T), GROUND_POINTS_M)
    height_map = compute_height_map(calibration, corridor.frame_size)
    for x_m, y_m in GROUND_POINTS_M:
        foot_px, head_px = corridor.to_pixels(x_m, y_m, [0, 1.76])
        assert height_map.predict_height_px(*foot_px) == pytest.approx(foot_px[1] - head_px[1], rel=0.2)


def test_plan_view_is_overhead():
    height_map = compute_height_map(Calibration.from_matrix(np.diag([0.02, 0.02, 1]), "measured"), (320, 240))
    assert not height_map.is_upright
    assert height_map.intercept_px == pytest.approx(27.5)
