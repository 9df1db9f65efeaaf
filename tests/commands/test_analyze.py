"""`analyze` in one process, with valid and invalid input."""

from importlib.metadata import version

import numpy as np
import pytest

import crowdwatch
from common.protocol.messages import Batch, ViewMetadata
from common.trajectories import compression
from coordinator.reports.analysis.track_file import TrackFileWriter
from tests.support.inputs import make_standing_path, make_walking_paths, read_alerts, run_crowdwatch, write_paths_csv


def test_track_file_has_one_row_per_track_and_frame_across_occlusions(tmp_path):
    writer = TrackFileWriter(tmp_path / "tracks.txt")
    for second in range(200):
        is_occluded = 50 <= second % 60 < 58
        points = np.array([] if is_occluded else [[7, second, 10 * second, 100, 20, 50]], float).reshape(-1, 6)
        frames = [second - 0.5, second] if second else [0]
        writer.add_batch(
            Batch(
                "c",
                0,
                second,
                second,
                ViewMetadata(None, 2),
                compression.encode_points(points),
                frame_times_s=frames,
                is_last=second == 199,
            )
        )
    rows = np.loadtxt(tmp_path / "tracks.txt", delimiter=",")
    assert rows[:, :6].tolist() == [[frame + 1, 7, 5 * frame - 10, 50, 20, 50] for frame in range(399)]


@pytest.mark.slow
def test_invalid_input_gives_one_error_line_and_other_inputs_are_analysed(tmp_path):
    valid_path = write_paths_csv(tmp_path / "good.csv", [*make_walking_paths(20), make_standing_path(30, 60)])
    (tmp_path / "notes.mp4").write_text("not a video")
    result = run_crowdwatch("analyze", valid_path, tmp_path / "notes.mp4", "--out", tmp_path / "out", "--no-ray")
    assert result.returncode == 1
    assert len(result.stderr.splitlines()) == 1
    assert "notes.mp4" in result.stderr
    assert [alert["camera"] for alert in read_alerts(tmp_path / "out")] == ["good"]


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        (["a/gate.csv", "b/Gate.mp4"], "would both be the camera"),
        (["nowhere.mp4"], "nowhere.mp4"),
        (["hall.csv", "--fps", "0"], "frame rate"),
        (["hall.csv", "--size", "big"], "768x576"),
        (["hall.csv", "--method", "paper", "--w", "nan"], "w must be"),
        (["hall.csv", "--out", "hall.csv"], "Cannot write"),
    ],
)
@pytest.mark.slow
def test_invalid_arguments_give_one_error_line(tmp_path, arguments, expected_error):
    write_paths_csv(tmp_path / "hall.csv", make_walking_paths(3))
    result = run_crowdwatch("analyze", "--out", "out", *arguments, cwd=tmp_path)
    assert result.returncode == 1
    assert expected_error in result.stderr
    assert len(result.stderr.splitlines()) == 1


def test_trajectory_file_keeps_its_timestamps_and_skips_long_gaps(tmp_path):
    epoch_s = 1_800_000_000
    source = write_paths_csv(
        tmp_path / "hall.csv",
        [
            *make_walking_paths(1, start_s=epoch_s - 500_000),
            *make_walking_paths(30, start_s=epoch_s),
            make_standing_path(epoch_s + 50, 60),
        ],
    )
    (alert,) = crowdwatch.analyze(source, tmp_path).alerts
    assert epoch_s + 40 < alert.start_s < epoch_s + 51


@pytest.mark.parametrize("background", ["vibe", "mog2"])
def test_unusual_containers_are_analysed_or_reported_by_name(data, tmp_path, background):
    inputs = sorted(path for path in (data / "odd").iterdir() if path.suffix in (".mp4", ".mkv", ".ts", ".h264"))
    results = crowdwatch.analyze(inputs, tmp_path, use_ray=False, background=background)
    assert [camera.name for camera in results.cameras if camera.error] == ["truncated"]
    assert all(camera.frames > 10 for camera in results.cameras if not camera.error)


def test_version_flag_prints_the_installed_version():
    assert run_crowdwatch("--version").stdout == f"crowdwatch {version('crowdwatch')}\n"
