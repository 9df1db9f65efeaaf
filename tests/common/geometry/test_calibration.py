"""From pixels to metres, by measured points or by people's size."""

from dataclasses import replace

import numpy as np
import pytest

from common.config.camera import CameraSettings
from common.config.site import load_site
from common.runtime.errors import CrowdwatchError
from tests.support.video import SMALL_CORRIDOR, make_concourse_scene, process_scene

CORNERS_M = [(-3, 1), (3, 1), (3, 6), (-3, 6)]
CORNERS_PX = [SMALL_CORRIDOR.to_pixels(*corner).tolist() for corner in CORNERS_M]
FLOOR_POINTS = [{"pixel": pixel, "metres": metres} for pixel, metres in zip(CORNERS_PX, CORNERS_M, strict=True)]


def test_four_point_homography_projects_all_positions_exactly():
    positions_m = np.random.default_rng(0).uniform((-8, -1), (8, 8), (50, 2))
    calibration = CameraSettings(floor_points=FLOOR_POINTS).fit_calibration()
    assert calibration.project_points(SMALL_CORRIDOR.to_pixels(*positions_m.T)) == pytest.approx(positions_m, abs=1e-6)
    assert calibration.project_point(*CORNERS_PX[0]) == pytest.approx(CORNERS_M[0])


@pytest.mark.slow
def test_measured_calibration_applies_from_first_observation_and_gives_true_speeds():
    output = process_scene(make_concourse_scene(25, fps=5), floor_points=FLOOR_POINTS)
    assert {observation.calibration.source for observation in output.observations} == {"measured"}
    assert output.compute_median_speed_mps() == pytest.approx(1.3, rel=0.07)


@pytest.mark.parametrize("camera_x_m", [-3.5, 0, 3])
@pytest.mark.slow
def test_learned_scale_gives_walking_speed_from_any_viewpoint(camera_x_m):
    output = process_scene(make_concourse_scene(25, corridor=replace(SMALL_CORRIDOR, camera_x_m=camera_x_m), fps=5))
    assert output.compute_median_speed_mps() == pytest.approx(1.3, rel=0.15)


@pytest.mark.parametrize(
    ("pixels", "cause"),
    [
        (CORNERS_PX[:3], "at least 4 points"),
        ([[0, 0], [10, 10], [20, 20], [30, 30]], "one line"),
        ([[5, 5]] * 4, "one line"),
        ([CORNERS_PX[index] for index in (0, 1, 3, 2)], "swapped"),
    ],
)
def test_invalid_floor_points_are_rejected_with_cause(tmp_path, pixels, cause):
    points = ", ".join(f"{{pixel = {p}, metres = {list(m)}}}" for p, m in zip(pixels, CORNERS_M, strict=False))
    site_path = tmp_path / "site.toml"
    site_path.write_text(f"[cameras.gate]\nfloor_points = [{points}]\n")
    with pytest.raises(CrowdwatchError, match=rf"site\.toml.*gate.*floor_points.*{cause}"):
        load_site(site_path)
