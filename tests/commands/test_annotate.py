import av
import cv2
import numpy as np
import pytest

from common.runtime.errors import CrowdwatchError
from coordinator.records.alerts import Alert
from coordinator.reports.analysis.results import CameraResult
from crowdwatch.commands.annotate import ALERT_COLOUR, write_annotated_video
from edge.runners.recording import Recording
from tests.support.browser import browser, page  # noqa: F401

FRAME_COUNT = 10
LABEL_REGION = np.s_[45:58, 40:100]
BANNER_REGION = np.s_[:20, 150:]


def make_alert(**fields):
    defaults = {"id": "a", "camera": "gate", "kind": "running", "start_s": 0, "raised_s": 0, "end_s": None}
    return Alert(**defaults | {"x": None, "y": None, "score": 1, "reason": ""} | fields)


@pytest.fixture
def image_recording(tmp_path):
    """A recording of black images with odd dimensions, at 5 fps."""
    (tmp_path / "gate").mkdir()
    for frame_number in range(FRAME_COUNT):
        cv2.imwrite(str(tmp_path / "gate" / f"{frame_number}.png"), np.zeros((151, 201, 3), np.uint8))
    return Recording(path=tmp_path / "gate", name="gate", fps=5)


def annotate_and_decode(recording, output_directory, *, alerts=(), box_frame_numbers=(), frame_count=FRAME_COUNT):
    (output_directory / "tracks").mkdir()
    (output_directory / "tracks/gate.txt").write_text(
        "".join(f"{n},7,40.0,60.0,30.0,70.0,1,-1,-1,-1\n" for n in box_frame_numbers)
    )
    write_annotated_video(recording, CameraResult(name="gate", frames=frame_count), list(alerts), output_directory)
    with av.open(output_directory / "video/gate.mp4") as container:
        return list(container.decode(video=0))


def find_highlighted_frames(frames, region):
    """Return the numbers of the `frames` in which over 25% of `region` has `ALERT_COLOUR`."""
    frame_numbers = []
    for frame_number, frame in enumerate(frames, start=1):
        colour_errors = np.abs(frame.to_ndarray(format="bgr24")[region] - ALERT_COLOUR).max(axis=2)
        if (colour_errors < 50).mean() > 0.25:
            frame_numbers.append(frame_number)
    return frame_numbers


def test_box_is_drawn_in_the_frames_listed_in_the_track_file(image_recording, tmp_path):
    frames = annotate_and_decode(image_recording, tmp_path, box_frame_numbers=[3, 4, 8])
    edge_brightnesses = [frame.to_ndarray(format="gray")[70:120, 40].mean() for frame in frames]
    assert [frame_number for frame_number, brightness in enumerate(edge_brightnesses, start=1) if brightness > 100] == [
        3,
        4,
        8,
    ]


def test_track_is_highlighted_only_during_its_alert(image_recording, tmp_path):
    alerts = [
        make_alert(track="7", start_s=0.6, end_s=1.0),
        make_alert(track="8"),
        make_alert(track="7", camera="other"),
    ]
    frames = annotate_and_decode(image_recording, tmp_path, alerts=alerts, box_frame_numbers=range(1, FRAME_COUNT + 1))
    assert find_highlighted_frames(frames, LABEL_REGION) == [4, 5, 6]
    assert find_highlighted_frames(frames, BANNER_REGION) == []


def test_open_alert_without_a_track_draws_a_banner_until_the_last_frame(image_recording, tmp_path):
    frames = annotate_and_decode(image_recording, tmp_path, alerts=[make_alert(kind="surge", start_s=1.4)])
    assert find_highlighted_frames(frames, BANNER_REGION) == [8, 9, 10]


def test_variable_frame_rate_timestamps_are_preserved(tmp_path):
    times_ms = [0, 40, 80, 1000, 1040, 3500]
    with av.open(tmp_path / "gate.mkv", "w") as container:
        stream = container.add_stream("ffv1", rate=25, width=64, height=48)
        for time_ms in times_ms:
            frame = av.VideoFrame.from_ndarray(np.zeros((48, 64, 3), np.uint8))
            frame.pts = time_ms // 40
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    frames = annotate_and_decode(
        Recording(path=tmp_path / "gate.mkv", name="gate"), tmp_path, frame_count=len(times_ms)
    )
    assert [frame.time for frame in frames] == pytest.approx([time_ms // 40 * 0.04 for time_ms in times_ms])


def test_truncated_input_is_annotated_up_to_the_last_analysed_frame(image_recording, tmp_path):
    (image_recording.path / "6.png").write_bytes(b"")
    assert len(annotate_and_decode(image_recording, tmp_path, frame_count=6)) == 6


def test_write_error_names_the_video_path(image_recording, tmp_path):
    (tmp_path / "video/gate.mp4").mkdir(parents=True)
    with pytest.raises(CrowdwatchError, match=r"Cannot write .*gate\.mp4"):
        annotate_and_decode(image_recording, tmp_path)


def test_browser_plays_video_with_odd_dimensions(image_recording, tmp_path, page):  # noqa: F811
    annotate_and_decode(image_recording, tmp_path)
    (tmp_path / "player.html").write_text('<video src="video/gate.mp4" muted autoplay></video>')
    page.goto((tmp_path / "player.html").as_uri())
    page.wait_for_function("document.querySelector('video').ended")
    assert page.locator("video").evaluate("video => [video.videoWidth, video.videoHeight]") == [202, 152]
