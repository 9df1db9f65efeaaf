"""The measures of views, zones and lines: accurate where they are known, and empty otherwise."""

from dataclasses import replace

import numpy as np
import pytest

from common.config.camera import CameraSettings
from coordinator.camera_stages import CameraStages
from coordinator.measures.areas import contains_points
from coordinator.measures.meter import StandaloneMeasureCalculator
from edge.batcher import Batcher
from tests.support.evaluation import measures
from tests.support.inputs import (
    interpolate_path,
    make_crossing_path,
    make_standing_path,
    make_walking_paths,
    write_paths_csv,
)
from tests.support.simulation import START_TIME_S, generate_observations

SITE_TOML = """[defaults]
lines.door.ends = [[10, 0], [10, 4]]
lines.stairs = { ends = [[15, 4], [15, 0]], steps = true }
zones."=kiosk".polygon = [[8, 0], [12, 0], [12, 4], [8, 4]]
"""


def measure_paths(directory, paths):
    return measures.compute_measure_rows(write_paths_csv(directory / "hall.csv", paths), SITE_TOML)


@pytest.mark.parametrize("name", measures.JUELICH_EXPERIMENTS)
def test_density_and_crossings_agree_with_pedpy(data, name):
    density_error, actual_count, expected_count = measures.compare_with_pedpy(name)
    assert density_error <= 0.03
    assert actual_count == expected_count > 50


@pytest.mark.parametrize(("name", "error"), [("pets-s2l1", 0.05), ("staged-busy", 0.05), ("pets-s2l2", 0.15)])
@pytest.mark.long
def test_crossings_on_video_agree_with_ground_truth(data, name, error):
    actual_counts, expected_counts = measures.compare_with_ground_truth(name)
    assert sum(actual_counts) == pytest.approx(sum(expected_counts), rel=error)


@pytest.mark.long
def test_person_count_error_is_bounded_at_2_fps(data):
    assert measures.compute_head_count_error() <= 7


def test_line_counts_rightward_crossings_as_inward_and_reports_flow_with_limit(tmp_path):
    rows = measure_paths(
        tmp_path, [*make_walking_paths(60, interval_s=2, one_way=True), make_crossing_path(20, 1.3, reverse=True)]
    )
    door = rows["door"][-1]
    stairs = rows["stairs"][-1]
    assert (door["crossed_in"], door["crossed_out"], door["flow_limit"], door["people"]) == ("60", "1", "82.0", "")
    assert (stairs["crossed_in"], stairs["crossed_out"], stairs["flow_limit"]) == ("1", "60", "66.0")
    assert float(rows["door"][110]["flow_per_m_min"]) == pytest.approx(30 / 4, rel=0.1)
    assert [int(row["t_s"]) for row in rows[""]] == list(range(len(rows[""])))
    assert float(rows[""][100]["speed_mps"]) == pytest.approx(1.3, rel=0.1)
    assert float(rows[""][100]["density_per_m2"]) == pytest.approx(int(rows[""][100]["people"]) / 80, rel=0.15)


def test_line_debounces_oscillation_and_ignores_paths_beyond_its_endpoints(tmp_path):
    oscillation_waypoints = [(20 + step, 10 + 0.2 * (-1) ** step, 2) for step in range(20)]
    paths = [interpolate_path((12, 0, 2), *oscillation_waypoints, (48, 20, 2)), make_crossing_path(10, 1.3, y=6)]
    assert measures.count_crossings(measure_paths(tmp_path, paths)["door"]) == 1


def test_zone_reports_queue_and_formula_like_name_is_escaped(tmp_path):
    rows = measure_paths(
        tmp_path,
        [*(make_standing_path(20 + 5 * index, 60, 11 - index) for index in range(3)), make_crossing_path(42, 1.3)],
    )
    (row,) = [row for row in rows["'=kiosk"] if row["t_s"] == "50"]
    assert (row["people"], row["density_per_m2"], row["level"], row["waiting"]) == ("4", "0.25", "A", "3")
    assert float(row["wait_s"]) == pytest.approx(32, abs=1)


def test_measures_are_none_during_a_fault_and_zero_for_an_empty_view():
    calculator = StandaloneMeasureCalculator("gate")
    batcher = Batcher("gate", None)
    settings = CameraSettings(lines={"door": {"ends": [(320, 0), (320, 360)]}})
    rows = {}
    for second, observation in enumerate(generate_observations([], 60), 1):
        batch = batcher.build_batch(
            replace(observation, fault="covered", regions=None) if 20 < second <= 40 else observation
        )
        rows |= {(row.t_s - START_TIME_S, row.place): row for row in calculator.update(batch, settings)}
    assert [rows[second, ""].people for second in (10, 30, 50)] == [0, None, 0]
    assert [rows[second, "door"].crossed_in for second in (10, 30, 50)] == [0, None, 0]
    assert rows[10, ""].density_per_m2 is rows[10, ""].speed_mps is None


def test_lagging_seconds_are_unknown_after_missing_batches():
    stages = CameraStages("gate", CameraSettings())
    batcher = Batcher("gate", None)
    person_counts = {}
    for second, observation in enumerate(generate_observations([make_standing_path(10, 40)], 40), 1):
        batch = batcher.build_batch(observation)
        if second != 20:
            stages.update_tracks(batch)
            stages.update_measures(batch, is_view_trusted=True)
            person_counts |= {row.t_s - START_TIME_S: row.people for row in stages.measures}
    assert [person_counts[second] for second in (17, 18, 19, 22)] == [1, None, None, 1]


def test_containment_agrees_with_opencv():
    from common.geometry.calibration import is_inside_polygon

    rng = np.random.default_rng(0)
    for vertex_count in range(3, 12):
        polygon = rng.random((vertex_count, 2))
        points = rng.random((200, 2))
        assert contains_points(polygon, points).tolist() == [
            is_inside_polygon(polygon.tolist(), tuple(point)) for point in points.tolist()
        ]
