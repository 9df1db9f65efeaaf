"""Crowds whose people cannot be tracked individually: real recordings, measured jams and the demo's crush."""

import numpy as np
import pytest

from crowdwatch.synthetic import SyntheticScene, create_congestion_scene, create_walking_person
from tests.support.evaluation.alerts import score_alerts
from tests.support.evaluation.measures import JAM_NAMES, analyze_jam
from tests.support.recordings import analysed  # noqa: F401
from tests.support.video import SMALL_CORRIDOR, process_images

pytestmark = pytest.mark.long

GROUND_POINTS_M = (-4, 0), (4, 0), (4, 6), (-4, 6)
FLOOR_POINTS = [{"pixel": tuple(SMALL_CORRIDOR.to_pixels(*point)), "metres": point} for point in GROUND_POINTS_M]


def test_real_crowds_raise_no_camera_move_and_only_the_true_stampede(data, analysed):  # noqa: F811
    sources = sorted(data.glob("crowds/*.mp4"))
    alerts = [alert for source in sources for alert in analysed(source.stem)[0].alerts]
    assert [(alert.camera, alert.kind) for alert in alerts if alert.kind in ("stampede", "camera_moved")] == [
        ("night-street-rush", "stampede")
    ]
    scores = score_alerts(alerts, sources)
    assert scores["found"] >= 2 and scores["false"] <= 9, scores["files"]


@pytest.mark.parametrize("name", JAM_NAMES)
def test_zone_density_of_a_measured_jam_is_within_20_percent(data, name):
    alerts, density_error = analyze_jam(name)
    scores = score_alerts(alerts, [data / "jams" / f"{name}.mp4"])
    assert (scores["found"], scores["false"]) == (scores["events"], 0), scores["files"]
    assert density_error <= 0.2


def test_repeated_crush_is_critical_with_the_same_peak_each_time():
    scene = create_congestion_scene()
    floor_points = [{"pixel": tuple(scene.corridor.to_pixels(*point)), "metres": point} for point in GROUND_POINTS_M]
    output = process_images(3 * list(scene.render_frames()), scene.fps, floor_points=floor_points)
    alerts = [alert for alert in output.results.alerts if alert.kind == "congestion"]
    assert [alert.severity for alert in alerts] == ["critical"] * 3
    assert [alert.figures.peak_per_m2 for alert in alerts] == pytest.approx([6.5] * 3, rel=0.25)
    assert "stampede" not in output.alert_kinds


@pytest.mark.parametrize(("speed_mps", "expected_kinds"), [(1.3, []), (3.5, ["stampede"])])
def test_floor_points_suffice_to_evaluate_a_crowd_that_fills_the_view_from_the_start(speed_mps, expected_kinds):
    rng = np.random.default_rng(0)
    passing_times_s = np.arange(-12, 24, 0.12 / speed_mps)
    people = [
        create_walking_person(rng, time_s, direction=1, y=rng.uniform(0, 6), speed_mps=speed_mps)
        for time_s in passing_times_s
    ]
    scene = SyntheticScene("test", SMALL_CORRIDOR, people, 12)
    output = process_images(scene.render_frames(), floor_points=FLOOR_POINTS)
    assert all(observation.regions for observation in output.observations if observation.until_s >= 10)
    assert output.alert_kinds == expected_kinds
