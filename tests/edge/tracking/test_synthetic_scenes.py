"""Each person gives one track, and nothing else gives any: synthetic scenes with exact ground truth."""

from dataclasses import replace
from itertools import chain

import numpy as np
import pytest
from numpy.random import default_rng

from crowdwatch.synthetic import (
    Corridor,
    SyntheticScene,
    create_person_from_waypoints,
    create_stationary_person,
    create_walking_person,
)
from tests.support.video import (
    SMALL_CORRIDOR,
    make_concourse_scene,
    make_dense_crowd,
    process_images,
    process_scene,
    repeat_mirrored_sequence,
)

pytestmark = pytest.mark.slow


def test_stationary_person_keeps_track_id_for_ten_minutes_despite_occlusions():
    rng = default_rng(0)
    passing_people = [create_walking_person(rng, time_s, y=rng.uniform(0.5, 2.5)) for time_s in range(0, 620, 8)]
    scene = SyntheticScene(
        "test", SMALL_CORRIDOR, [create_stationary_person(rng, 12, 600), *passing_people], 625, fps=5
    )
    output = process_scene(scene)
    assert output.compute_track_coverage(scene, scene.people[0], 12, 612) == 1
    (alert,) = output.results.alerts
    assert alert.kind == "standing" and 612 < alert.end_s < 622


@pytest.mark.parametrize("dwell_s", [0.1, 2, 4])
def test_track_id_survives_occlusion_by_pillar(dwell_s):
    person = create_person_from_waypoints(
        default_rng(1), [(3, -15, 3), (15, 0, 3), (15 + dwell_s, 0, 3), (27 + dwell_s, 15, 3)]
    )
    scene = make_concourse_scene(
        24, person, corridor=replace(SMALL_CORRIDOR, camera_x_m=0, pillar_x_m=0), per_minute=15, seed=1
    )
    output = process_scene(scene)
    assert (
        output.find_track_ids_on_person(scene, person, 12)
        == output.find_track_ids_on_person(scene, person, 18 + dwell_s)
        != []
    )


@pytest.mark.parametrize("departure_s", [3, 15])
def test_person_in_first_frame_leaves_no_ghost_track(departure_s):
    scene = make_concourse_scene(35, create_stationary_person(default_rng(0), -5, 5 + departure_s))
    output = process_scene(scene)
    assert output.compute_false_track_duration_s(scene) == 0
    assert output.compute_track_coverage(scene, scene.people[0], departure_s + 2, departure_s + 4) == 1


def test_moved_bin_and_opened_door_are_absorbed():
    def draw_bin_and_door(time_s, image):
        bin_x = 100 if time_s < 10 else 200
        image[120:145, bin_x : bin_x + 14] = 30, 90, 30
        image[30:68, 60 : 60 + int(np.interp(time_s, [20, 21], [0, 20]))] = 30, 30, 40
        return image

    output = process_scene(make_concourse_scene(55), draw_bin_and_door)
    assert output.alert_kinds == []
    assert all(track.end_s - track.start_s < 22 for track in output.tracks if np.ptp(track.foot_points_px[:, 0]) < 100)
    assert [output.find_track_ids_near(time_s, (70, 60), 8) for time_s in (36, 45)] == [[], []]


@pytest.mark.parametrize("fps", [25, 15, 12, 10, 5])
def test_walking_and_running_people_are_tracked_at_any_frame_rate(fps):
    speed_mps_by_time_s = {13: 4, 17: 5, 21: 6}
    runners = [
        create_walking_person(default_rng(runner_speed_mps), time_s, y=2, speed_mps=runner_speed_mps)
        for time_s, runner_speed_mps in speed_mps_by_time_s.items()
    ]
    scene = make_concourse_scene(24, *runners, per_minute=15, fps=fps)
    output = process_scene(scene)
    assert output.compute_recall(scene, 1, 23) > 0.9
    for time_s, runner in zip(speed_mps_by_time_s, runners, strict=True):
        assert output.compute_track_coverage(scene, runner, time_s - 0.8, time_s + 0.8) > 0.9


@pytest.mark.parametrize("size", [(320, 240), (704, 576), (1920, 1080), (720, 1280)])
def test_tracks_use_source_pixels_at_any_frame_size(size):
    scene = make_concourse_scene(12, corridor=Corridor(frame_size=size), fps=5)
    output = process_scene(scene)
    assert output.compute_recall(scene, 1, 11) > 0.9
    assert output.compute_false_track_duration_s(scene) == 0


def test_mog2_keeps_stationary_track():
    scene = make_concourse_scene(45, create_stationary_person(default_rng(0), 10, 60), fps=5)
    output = process_scene(scene, background="mog2")
    assert output.compute_track_coverage(scene, scene.people[0], 10, 44) == 1
    assert output.compute_recall(scene, 1, 44) > 0.9


def test_tracking_is_independent_of_start_timestamp():
    images = list(make_concourse_scene(20, per_minute=40).render_frames())
    early_output, late_output = (process_images(images, start_s=start_s) for start_s in (0, 1.8e9))
    assert len(late_output.tracks) == len(early_output.tracks) > 3
    assert late_output.compute_median_speed_mps() == pytest.approx(early_output.compute_median_speed_mps(), rel=0.05)


def test_mask_excludes_people_on_a_screen():
    scene = make_concourse_scene(15)
    screen_scene = make_concourse_scene(15, seed=3, per_minute=40)
    stacked_images = [
        np.vstack(halves) for halves in zip(scene.render_frames(), screen_scene.render_frames(), strict=True)
    ]
    assert process_images(stacked_images).compute_false_track_duration_s(scene) > 20
    masked_output = process_images(stacked_images, masks=[[(0, 180), (320, 180), (320, 360), (0, 360)]])
    assert masked_output.compute_false_track_duration_s(scene) == 0
    assert masked_output.compute_recall(scene, 1, 14) > 0.9


def test_congestion_alert_stays_open_for_ten_minutes():
    fps = 2.5
    arrival_images = list(
        SyntheticScene(
            "test", SMALL_CORRIDOR, [*make_concourse_scene(8).people, *make_dense_crowd(stop_s=24)], 30, fps
        ).render_frames()
    )
    output = process_images(chain(arrival_images, repeat_mirrored_sequence(arrival_images[-13:], int(600 * fps))), fps)
    (congestion_alert,) = [alert for alert in output.results.alerts if alert.kind == "congestion"]
    assert congestion_alert.raised_s < 45 and congestion_alert.end_s is None
    first_regions, last_regions = (
        [region for region in output.observations[index].regions if region.occupied_percent > 60] for index in (30, -2)
    )
    assert len(last_regions) >= 0.9 * len(first_regions) > 10
    assert np.mean([region.moving_percent * region.speed_dmps / 1000 for region in last_regions]) < 0.3
    assert "Too crowded to follow individuals" in output.notes
    assert output.fault_times_s == {}


def test_busy_corridor_is_tracked_from_startup():
    scene = make_concourse_scene(12, per_minute=100)
    output = process_scene(scene)
    assert output.compute_recall(scene, 1, 11) > 0.85
    assert output.alert_kinds == []


def test_startup_in_congestion_raises_no_alert_and_notes_missing_scale():
    congestion_images = list(
        SyntheticScene(
            "test", SMALL_CORRIDOR, make_dense_crowd(stop_s=-1, x_m=(-6, 6), per_m2=2), 9, fps=2.5
        ).render_frames()
    )
    congested_output = process_images(repeat_mirrored_sequence(congestion_images, 100), 2.5)
    assert congested_output.alert_kinds == []
    assert "No scale yet" in congested_output.notes

    sparse_scene = make_concourse_scene(35, fps=5)
    cleared_output = process_images(
        chain(repeat_mirrored_sequence(congestion_images, 50), list(sparse_scene.render_frames())[50:]), 5
    )
    assert cleared_output.compute_recall(sparse_scene, 25, 34) > 0.9


@pytest.mark.parametrize(("width", "height"), [(2, 2), (16, 8), (2, 400), (400, 2), (64, 48)])
@pytest.mark.parametrize("fps", [0.1, 5])
def test_tiny_frames_and_low_frame_rates_give_finite_points(width, height, fps):
    rng = default_rng(0)
    images = np.repeat(rng.integers(0, 256, (1, height, width, 3), np.uint8), 70, axis=0)
    for index, image in enumerate(images):
        image[height // 4 :, index % width :][: height // 2 + 1, : width // 10 + 1] = rng.integers(256)
    output = process_images(
        images, fps, floor_points=[{"pixel": point, "metres": point} for point in [(0, 0), (9, 0), (9, 9), (0, 9)]]
    )
    assert sum(len(observation.frame_times_s) for observation in output.observations) == 70
    assert all(np.isfinite(track.points).all() for track in output.tracks)


def test_one_frame_per_ten_seconds_gives_no_tracks():
    output = process_scene(make_concourse_scene(400, fps=0.1))
    assert output.tracks == []
    assert "Too few frames" in output.notes
