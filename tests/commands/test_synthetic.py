from dataclasses import replace

import av
import numpy as np
import pytest

from common.runtime.errors import CrowdwatchError
from crowdwatch.synthetic import (
    Corridor,
    SyntheticScene,
    create_demo_scenes,
    create_loitering_person,
    create_person_from_waypoints,
    create_running_person,
    create_stationary_person,
    create_walking_person,
    generate_crowd,
    write_trajectory_csv,
    write_video,
)


@pytest.fixture
def rng():
    return np.random.default_rng(7)


def render_first_frame(corridor, people, **options):
    return next(SyntheticScene("test", corridor, people, 1, **options).render_frames()).astype(int)


def compute_foreground_mask(corridor, people):
    """Return the pixels that `people` change by more than a shadow can."""
    background = render_first_frame(corridor, [])
    return (np.abs(render_first_frame(corridor, people) - background) > 0.35 * background + 3).any(axis=2)


def compute_mean_speed_mps(person):
    return np.hypot(np.diff(person.x), np.diff(person.y)).sum() / np.ptp(person.t)


def test_walking_and_running_speeds_match_their_constants(rng):
    speeds = [compute_mean_speed_mps(create_walking_person(rng, 0)) for _ in range(200)]
    assert np.mean(speeds) == pytest.approx(1.3, abs=0.05)
    assert np.std(speeds) == pytest.approx(0.15, abs=0.03)
    assert compute_mean_speed_mps(create_running_person(rng, 0)) == pytest.approx(4, abs=0.15)


@pytest.mark.parametrize("camera_x_m", [-4, 0, 4])
def test_trajectories_start_and_end_out_of_view(rng, camera_x_m):
    corridor = Corridor(camera_x_m=camera_x_m)
    for person in [
        *generate_crowd(rng, 0, 60, 60),
        create_running_person(rng, 0, y=6),
        create_stationary_person(rng, 0, 5),
        create_loitering_person(rng, 0, 5),
    ]:
        is_visible = corridor.is_in_view(person.x, person.y)
        assert is_visible.any() and not is_visible[0] and not is_visible[-1]


def test_stationary_person_keeps_its_position_for_dwell_s(rng):
    person = create_stationary_person(rng, 10, 40, position_m=(1, 2))
    near = person.t[np.hypot(person.x - 1, person.y - 2) < 0.1]
    assert (near[0], near[-1], len(near) / 10) == pytest.approx((10, 50, 40), abs=0.5)


def test_loitering_person_keeps_moving_within_four_metres(rng):
    x, _ = create_loitering_person(rng, 0, 80).interpolate_position(np.arange(80.0))
    assert np.ptp(x) < 4.1
    assert min(np.ptp(x[start : start + 15]) for start in range(65)) > 2


def test_crowd_has_the_requested_rate_and_directions(rng):
    one_way = generate_crowd(rng, 0, 1200, 30, one_way=True)
    two_way = generate_crowd(rng, 0, 1200, 30)
    assert len(one_way) == pytest.approx(600, rel=0.15)
    assert all(person.x[-1] > person.x[0] for person in one_way)
    assert np.mean([person.x[-1] > person.x[0] for person in two_way]) == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("size", [(640, 360), (768, 576)])
def test_ground_truth_box_matches_the_rendered_person(rng, size):
    corridor = Corridor(frame_size=size)
    person = create_walking_person(rng, 0)
    person = replace(person, appearance=replace(person.appearance, shoe_colour=(0, 0, 0), hair_colour=(0, 0, 0)))
    (box,) = SyntheticScene("test", corridor, [person], 1).compute_boxes(0)
    rows, columns = np.nonzero(compute_foreground_mask(corridor, [person]))
    rendered = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
    assert rendered == pytest.approx((box.left, box.top, box.left + box.width, box.top + box.height), abs=2)
    assert corridor.to_pixels(*person.interpolate_position(0))[1] == pytest.approx(
        box.top + box.height, abs=0.1 * box.height
    )


@pytest.mark.slow
def test_pillar_occludes_only_people_behind_it(rng):
    with_pillar = Corridor(camera_x_m=0, pillar_x_m=0)
    without_pillar = Corridor(camera_x_m=0)
    behind = create_stationary_person(rng, -5, 10, position_m=(0, 3))
    in_front = create_stationary_person(rng, -5, 10, position_m=(0, -1.5))
    assert compute_foreground_mask(without_pillar, [behind]).sum() > 500
    assert not compute_foreground_mask(with_pillar, [behind]).any()
    assert compute_foreground_mask(with_pillar, [in_front]).sum() > 500


def test_nearer_person_occludes_farther_person_in_any_list_order(rng):
    corridor = Corridor(camera_x_m=0)
    near, far = (create_person_from_waypoints(rng, [(-1, -1, y), (1, 1, y)]) for y in (2, 2.6))
    far = replace(far, appearance=replace(far.appearance, top_colour=(255, 0, 255), trouser_colour=(255, 0, 255)))
    chest_pixel = tuple(corridor.to_pixels(0, 2, 1.2).astype(int)[::-1])
    expected_colour = render_first_frame(corridor, [near])[chest_pixel]
    assert (render_first_frame(corridor, [far])[chest_pixel] != expected_colour).any()
    for people in ([near, far], [far, near]):
        assert (render_first_frame(corridor, people)[chest_pixel] == expected_colour).all()


def test_brightness_gain_scales_the_frame():
    dim = render_first_frame(Corridor(), [], brightness_gain=lambda time_s: 0.5)
    normal = render_first_frame(Corridor(), [])
    assert dim.mean() / normal.mean() == pytest.approx(0.5, abs=0.01)


def test_seed_determines_the_frames():
    first, repeated, other = (next(create_demo_scenes(seed)[0].render_frames()) for seed in (1, 1, 2))
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, other)


def test_video_has_the_rendered_frames_and_their_timestamps(rng, tmp_path):
    scene = SyntheticScene(
        "test", Corridor(frame_size=(320, 180)), [create_walking_person(rng, 2)], duration_s=4.4, fps=5
    )
    write_video(scene, tmp_path / "test.mp4")
    with av.open(tmp_path / "test.mp4") as container:
        decoded = list(container.decode(video=0))
    assert [frame.time for frame in decoded] == pytest.approx(np.arange(22) / 5)
    assert [frame.time for frame in decoded if frame.key_frame] == [0, 2, 4]
    for frame, rendered in zip(decoded, scene.render_frames(), strict=True):
        assert np.abs(frame.to_ndarray(format="bgr24").astype(int) - rendered).mean() < 6


def test_odd_frame_size_is_rejected():
    with pytest.raises(CrowdwatchError, match="even width and height"):
        Corridor(frame_size=(641, 360))


def test_csv_and_ground_truth_boxes_list_the_same_people(rng, tmp_path):
    scene = SyntheticScene("test", Corridor(), generate_crowd(rng, -5, 20, 30), 15)
    write_trajectory_csv(scene.people, tmp_path / "test.csv", 2, duration_s=15)
    rows = np.genfromtxt(tmp_path / "test.csv", delimiter=",", names=True)
    assert rows.dtype.names == ("id", "t", "x", "y")
    assert rows[["t", "id"]].tolist() == [
        (t, box.person_id) for t in np.arange(0, 15, 0.5) for box in scene.compute_boxes(t)
    ]
    person_id, t, x, y = rows[-1]
    assert (x, y) == pytest.approx(np.array(scene.people[int(person_id) - 1].interpolate_position(t)), abs=0.001)


def test_demo_scenes_have_two_to_seven_people_in_view():
    for scene in create_demo_scenes():
        counts = [len(scene.compute_boxes(t)) for t in range(90)]
        assert min(counts) >= 2 and max(counts) <= 7
