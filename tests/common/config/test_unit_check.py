"""`floor_points` that are not in metres raise no person alerts, and are reported by every interface."""

from contextlib import closing

import numpy as np
import pytest

from common.config.camera import CameraSettings
from common.config.unit_check import NOT_METRES_MESSAGE, UNCERTAINTY_TIMEOUT_S, UnitCheck
from common.geometry.calibration import Calibration
from coordinator.storage import store
from coordinator.storage.cameras import load_latest_batches
from crowdwatch.commands.survey import ViewAnalyser
from edge.runners.recording import Recording
from tests.support.console_site import start_fake_cameras, start_local_site, wait_until
from tests.support.video import SMALL_CORRIDOR, convert_to_frames, make_concourse_scene, process_images

FEET_PER_M = 3.28
CORNERS_M = np.array([(-3, 1), (3, 1), (3, 6), (-3, 6)])


def make_corridor_floor_points(units_per_m):
    return [
        {"pixel": SMALL_CORRIDOR.to_pixels(*corner_m).tolist(), "metres": (units_per_m * corner_m).tolist()}
        for corner_m in CORNERS_M
    ]


def make_top_down_floor_points(units_per_m):
    """Return `floor_points` for a frame with 32 pixels per metre, in a unit of `units_per_m`."""
    return [
        {"pixel": (32 * (corner_m + 4)).tolist(), "metres": (units_per_m * corner_m).tolist()} for corner_m in CORNERS_M
    ]


@pytest.fixture(scope="module")
def images():
    return list(make_concourse_scene(25, per_minute=60, fps=5).render_frames())


@pytest.mark.parametrize("units_per_m", [FEET_PER_M, 100, 0.1])
@pytest.mark.slow
def test_wrong_unit_raises_only_camera_unreliable(images, units_per_m):
    output = process_images(images, 5, floor_points=make_corridor_floor_points(units_per_m))
    assert output.alert_kinds == ["camera_unreliable"]
    assert "not in metres" in output.results.alerts[0].reason
    assert not any(observation.calibration for observation in output.observations if len(observation.points))


@pytest.mark.parametrize(("units_per_m", "fps"), [(1, 5), (1.2, 5), (0.8, 5), (1, 12)])
def test_correct_unit_raises_no_fault_even_if_all_people_run(images, units_per_m, fps):
    output = process_images(images, fps, floor_points=make_corridor_floor_points(units_per_m))
    assert output.tracks and not output.fault_times_s
    assert all(observation.calibration for observation in output.observations)


@pytest.mark.parametrize(
    ("units_per_m", "frame_count", "expected_problems"),
    [(1, 125, []), (FEET_PER_M, 125, [NOT_METRES_MESSAGE]), (100, 1, [NOT_METRES_MESSAGE])],
)
def test_view_analyser_reports_wrong_unit(images, units_per_m, frame_count, expected_problems):
    analyser = ViewAnalyser(CameraSettings(floor_points=make_corridor_floor_points(units_per_m)))
    for frame in convert_to_frames(images[:frame_count], 5):
        analyser.process_frame(frame)
        if analyser.has_enough_samples:
            break
    assert analyser.problems == expected_problems


def run_unit_check(size_m, speed_mps, duration_s):
    unit_check = UnitCheck(Calibration.from_matrix(np.eye(3), "measured"))
    for time_s in range(duration_s):
        unit_check.update(
            np.array(
                [(track_id, time_s, speed_mps * time_s, track_id, size_m, size_m) for track_id in range(3)], float
            ),
            [],
        )
    return unit_check


def test_typical_speed_makes_oversized_detections_plausible():
    assert [run_unit_check(2.1, 1.3, duration_s).result for duration_s in (1, 10)] == ["doubtful", "plausible"]


def test_uncertainty_is_reported_after_timeout():
    assert [run_unit_check(FEET_PER_M, 0, duration_s).fault_cause for duration_s in (10, UNCERTAINTY_TIMEOUT_S)] == [
        None,
        "size_misfit",
    ]


@pytest.mark.parametrize(("units_per_m", "expected_error"), [(1, None), (FEET_PER_M, NOT_METRES_MESSAGE)])
def test_trajectory_file_unit_is_checked_before_first_batch(tmp_path, units_per_m, expected_error):
    rows = (
        f"{frame},{track_id},{4 * frame},{60 * track_id},16,54,1\n" for frame in range(1, 80) for track_id in (1, 2, 3)
    )
    (tmp_path / "gt.txt").write_text("".join(rows))
    settings = CameraSettings(floor_points=make_top_down_floor_points(units_per_m))
    first_batch, _ = next(
        Recording(path=tmp_path / "gt.txt", name="gate", settings=settings, fps=10).iter_batches(None)
    )
    assert (first_batch.error, bool(first_batch.point_deltas)) == (expected_error, not expected_error)


@pytest.mark.slow
def test_console_api_rejects_floor_points_in_other_units():
    def post_floor_points(units_per_m):
        reply = site.post_api_json("camera/lines?name=gate", floor_points=make_top_down_floor_points(units_per_m))
        return reply.status_code, "not in metres" in reply.text

    with start_local_site() as site, start_fake_cameras(site.site_directory, "gate") as (gate,):
        assert [post_floor_points(1), post_floor_points(100)] == [(200, False), (400, True)]
        for second in range(10):
            gate.send_one_second(
                {
                    track_id: ((42 * second, 100 * track_id), (42 * second + 42, 100 * track_id))
                    for track_id in (1, 2, 3)
                }
            )
        gate.wait_until_stored()
        with closing(store.connect_database(site.site_directory / "data")) as database:
            wait_until(lambda: len(load_latest_batches(database, "gate", 10)) == 10)
        assert [post_floor_points(1), post_floor_points(FEET_PER_M)] == [(200, False), (400, True)]
