"""The accuracy gate, and tracking invariants on the real recordings."""

import numpy as np
import pytest

import crowdwatch
from common.config.camera import CameraSettings
from edge.camera import CameraPipeline
from edge.sources.video import read_video
from tests.support.evaluation.augmentation import write_augmented_video
from tests.support.evaluation.tracking import HARD_AUGMENTATION, find_video, score_tracking
from tests.support.recordings import analysed  # noqa: F401
from tests.support.video import CameraOutput

# MOTA and IDF1, about three points below those in docs/tracking.md.
MIN_SCORES = {
    "pets-s2l1": (82, 87),
    "staged-standing": (92, 91),
    "staged-busy": (88, 87),
    "caviar-lobby": (54, 71),
    "pets-s2l2": (53, 50),
    "rundle": (25, 35),
}
MIN_MOG2_SCORES = {"pets-s2l1": (82, 87), "caviar-lobby": (48, 68), "rundle": (24, 38)}

pytestmark = pytest.mark.long


@pytest.fixture
def tracking_scores(data, analysed):  # noqa: F811
    return lambda name: score_tracking(analysed(name)[1], find_video(name))


@pytest.fixture
def track_points(analysed):  # noqa: F811
    def read_track_points(name):
        """Return the time, id, foot x and foot y of every box."""
        results, output_directory = analysed(name)
        table = np.loadtxt(output_directory / "tracks" / f"{name}.txt", delimiter=",")
        frame_numbers, track_ids, left, top, width, height = table.T[:6]
        interval_s = results.cameras[0].duration_s / (results.cameras[0].frames - 1)
        return (frame_numbers - 1) * interval_s, track_ids, left + width / 2, top + height

    return read_track_points


@pytest.mark.parametrize("name", MIN_SCORES)
def test_tracking_accuracy_meets_thresholds(tracking_scores, name):
    scores = tracking_scores(name)
    assert scores["MOTA"] >= MIN_SCORES[name][0]
    assert scores["IDF1"] >= MIN_SCORES[name][1]


@pytest.mark.parametrize("name", MIN_MOG2_SCORES)
def test_mog2_tracking_accuracy_meets_thresholds(data, name, tmp_path):
    crowdwatch.analyze(find_video(name), tmp_path, background="mog2")
    scores = score_tracking(tmp_path, find_video(name))
    assert scores["MOTA"] >= MIN_MOG2_SCORES[name][0]
    assert scores["IDF1"] >= MIN_MOG2_SCORES[name][1]


def test_tracking_accuracy_meets_thresholds_on_augmented_video(program, tracking_scores, tmp_path):
    program("ffmpeg")
    source = write_augmented_video(find_video("pets-s2l1"), HARD_AUGMENTATION, tmp_path / "augmented.mp4")
    crowdwatch.analyze(source, tmp_path / "out")
    augmented_scores = score_tracking(tmp_path / "out", source)
    original_scores = tracking_scores("pets-s2l1")
    for metric, min_score in zip(("MOTA", "IDF1"), MIN_SCORES["pets-s2l1"], strict=True):
        assert augmented_scores[metric] >= max(min_score, original_scores[metric] - 6)


@pytest.mark.parametrize(
    ("name", "start_s", "end_s", "position_px"),
    [("staged-standing", 20, 166, (560, 345)), ("staged-busy", 49, 126, (310, 305)), ("cdnet-office", 30, 74, None)],
)
def test_stationary_person_keeps_one_track_id(track_points, name, start_s, end_s, position_px):
    time_s, track_ids, x, y = track_points(name)
    is_selected = (start_s <= time_s) & (time_s <= end_s)
    if position_px:
        is_selected &= np.hypot(x - position_px[0], y - position_px[1]) < 25
    stationary_track_id = np.bincount(track_ids[is_selected].astype(int)).argmax()
    assert np.diff([start_s, *time_s[is_selected & (track_ids == stationary_track_id)], end_s]).max() < 0.5


def test_no_track_persists_on_first_frame_ghost(track_points):
    time_s, track_ids, x, y = track_points("staged-ghost")
    is_selected = (np.hypot(x - 560, y - 345) < 40) & (time_s > 7)
    assert (
        0 < max(np.ptp(time_s[is_selected & (track_ids == track_id)]) for track_id in set(track_ids[is_selected])) < 5
    )


def test_track_ids_survive_lighting_switches(data, track_points):
    frames = read_video(data / "video" / "staged-lights.mp4", fps=None)
    times_s, luma_means = np.array([(frame.time_s, frame.to_yuv_planes((8, 8))[0].mean()) for frame in frames]).T
    switches_s = times_s[1:][abs(np.diff(luma_means)) > 20]
    assert len(switches_s) == 2
    time_s, track_ids, x, y = track_points("staged-lights")
    for switch_s in switches_s:
        is_before, is_after = (abs(time_s - switch_s - shift_s) < 0.05 for shift_s in (-0.2, 2))
        interior_track_ids = set(track_ids[is_before & (x > 200) & (x < 568) & (y < 450)])
        assert interior_track_ids and interior_track_ids <= set(track_ids[is_after])
        assert is_after.sum() <= is_before.sum() + 2


def test_estimated_scale_gives_true_walking_speed(data):
    camera = CameraPipeline(CameraSettings())
    frames = read_video(data / "video" / "staged-busy.mp4", fps=None)
    output = CameraOutput([*filter(None, map(camera.process_frame, frames)), camera.finish_stream()])
    assert output.compute_median_speed_mps() == pytest.approx(1.3, rel=0.15)
