"""Decoding of video files and image directories: pixel formats, timestamps, corruption and errors."""

import shutil
import socket
import wave
from itertools import pairwise

import av
import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from common.runtime.errors import CrowdwatchError
from edge.records.frames import Frame
from edge.runners.recording import Recording
from edge.sources.decoding import CORRUPTION_TIMEOUT_S, TimestampClock
from edge.sources.video import count_frames, read_images, read_video

TEXTURE = cv2.resize(np.random.default_rng(0).integers(0, 256, (16, 24, 3), np.uint8), (96, 64))


def write_video(
    path,
    *,
    frame_count=40,
    gop_size=10,
    codec="libx264",
    pix_fmt="yuv420p",
    muxer_options=None,
    corrupt_index=None,
    **encoder_options,
):
    """Write a sliding texture at 10 frames a second, with the end of packet `corrupt_index` overwritten."""
    with av.open(path, "w", options=muxer_options) as container:
        no_scene_cuts = {"sc_threshold": "0"} if codec != "mjpeg" else {}
        stream = container.add_stream(codec, rate=10, options={"g": str(gop_size)} | no_scene_cuts | encoder_options)
        stream.cctx.width, stream.cctx.height = 96, 64
        stream.cctx.pix_fmt = pix_fmt
        av_frames = [
            av.VideoFrame.from_ndarray(np.roll(TEXTURE, shift, axis=1), "bgr24") for shift in range(frame_count)
        ]
        packets = [packet for av_frame in [*av_frames, None] for packet in stream.encode(av_frame)]
        if corrupt_index is not None:
            packets[corrupt_index].update(bytes(packets[corrupt_index])[:8].ljust(packets[corrupt_index].size, b"\xff"))
        container.mux(packets)
    return path


def read_frames(path, fps=None):
    return list(read_video(path, fps=fps))


def get_times_s(frames):
    return [frame.time_s for frame in frames]


def get_corrupt_frame_numbers(frames):
    return [frame.frame_number for frame in frames if frame.is_corrupt]


def make_frame(bgr, pix_fmt="yuv420p"):
    av_frame = av.VideoFrame.from_ndarray(bgr, "bgr24").reformat(format=pix_fmt)
    return Frame(av_frame, 1, 0.0, False, (av_frame.width, av_frame.height))


@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuv422p", "yuv444p", "nv12", "yuv420p10le", "bgr24"])
@pytest.mark.parametrize("size", [(101, 75), (50, 37), (33, 25), (12, 9)])
def test_planes_are_y_u_and_v_in_any_pixel_format(pix_fmt, size):
    red = np.full((75, 101, 3), (0, 0, 255), np.uint8)
    planes = make_frame(red, pix_fmt).to_yuv_planes(size)
    assert planes.shape == (3, size[1], size[0]) and planes.flags.c_contiguous and planes.dtype == np.uint8
    assert np.abs(planes - np.reshape([81, 90, 240], (3, 1, 1))).max() <= 2  # Red by ITU-R BT.601.


def test_downscaling_averages_every_pixel():
    frame = make_frame(np.random.default_rng(1).integers(0, 256, (64, 96, 3), np.uint8))
    means = frame.av_frame.to_ndarray()[:64].reshape(16, 4, 24, 4).mean(axis=(1, 3))
    assert np.abs(frame.to_yuv_planes((24, 16))[0] - means).max() <= 1


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi", "ts", "flv"])
def test_timestamps_override_the_fps_option(tmp_path, suffix):
    frames = read_frames(write_video(tmp_path / f"walk.{suffix}"), fps=50)
    assert [frame.frame_number for frame in frames] == list(range(1, 41))
    assert get_times_s(frames) == pytest.approx(np.arange(40) / 10)
    assert not get_corrupt_frame_numbers(frames)


def test_variable_frame_rate_is_preserved(data):
    assert get_times_s(read_frames(data / "odd/vfr.mkv"))[-5:] == pytest.approx([1.9, 2.0, 2.5, 3.0, 3.5])


@pytest.mark.parametrize("name", ["pts_reset.ts", "resize.ts", "pixfmt.ts"])
def test_time_and_frame_size_are_continuous_across_a_splice(data, name):
    frames = read_frames(data / "odd" / name)
    assert get_times_s(frames) == pytest.approx(np.arange(40) / 10)
    assert {frame.size for frame in frames} == {(96, 64)}
    assert {(frame.to_bgr_image().shape, frame.to_yuv_planes((48, 32)).shape) for frame in frames} == {
        ((64, 96, 3), (3, 32, 48))
    }
    assert not get_corrupt_frame_numbers(frames[20:])


@pytest.mark.parametrize(("fps", "expected_interval_s"), [(None, 0.1), (4, 0.25)])
def test_raw_stream_uses_the_fps_option_or_its_declared_rate(data, fps, expected_interval_s):
    assert get_times_s(read_frames(data / "odd/nopts.h264", fps)) == pytest.approx(np.arange(20) * expected_interval_s)


def test_raw_stream_without_a_frame_rate_requires_fps(tmp_path):
    path = write_video(tmp_path / "raw.mjpeg", frame_count=3, codec="mjpeg", pix_fmt="yuvj420p")
    with pytest.raises(CrowdwatchError, match="--fps"):
        read_frames(path)
    assert get_times_s(read_frames(path, fps=2)) == [0, 0.5, 1]


@pytest.mark.parametrize(
    ("timestamps_s", "expected"),
    [
        ([5, 5.2, 5.2, 5.6], [0, 0.2, 0.4, 0.6]),
        ([5, 5.2, None, 5.6], [0, 0.2, 0.4, 0.6]),
        ([5, 5.2, 0, 0.3], [0, 0.2, 0.4, 0.7]),
        ([5, 5.2, 9000, 9000.3], [0, 0.2, 0.4, 0.7]),
        ([5, 5.2, 9000, 5.6, 5.8], [0, 0.2, 0.4, 0.6, 0.8]),
        ([5, 5.2, 8], [0, 0.2, 3]),
        ([7, 7, 7], [0, 0.1, 0.2]),
    ],
)
def test_invalid_timestamps_advance_by_the_median_interval(timestamps_s, expected):
    clock = TimestampClock(0.1, max_gap_s=10)
    assert [clock.advance_time(timestamp_s) for timestamp_s in timestamps_s] == pytest.approx(expected)


@given(st.lists(st.none() | st.floats(-20, 20) | st.floats(-1e9, 1e9)))
def test_time_is_strictly_increasing(timestamps_s):
    clock = TimestampClock(0.1, max_gap_s=10)
    times_s = [clock.advance_time(timestamp_s) for timestamp_s in timestamps_s]
    assert all(0 < later - earlier < 10.001 for earlier, later in pairwise(times_s))


def test_rotated_video_is_upright(data):
    frame = read_frames(data / "odd/rot90.mp4")[0]
    expected_image = cv2.VideoCapture(str(data / "odd/rot90.mp4")).read()[1]
    assert frame.size == (64, 96)
    assert cv2.absdiff(frame.to_bgr_image(), expected_image).mean() < 3
    assert (
        np.abs(frame.to_yuv_planes((32, 48)) - make_frame(expected_image).to_yuv_planes((32, 48)).astype(int)).mean()
        < 3
    )


def test_frames_after_a_lost_keyframe_are_corrupt(data):
    assert [frame.is_corrupt for frame in read_frames(data / "odd/hevc.ts")] == [False] * 20
    assert get_corrupt_frame_numbers(read_frames(data / "odd/hevc_lost_keyframe.ts")) == list(range(11, 20))


def test_lost_h264_keyframe_is_detected_without_a_time_shift(tmp_path):
    with av.open(write_video(tmp_path / "whole.ts")) as intact, av.open(tmp_path / "lost.ts", "w") as lossy:
        stream = lossy.add_stream_from_template(intact.streams.video[0])
        for index, packet in enumerate(intact.demux()):
            if packet.size and index != 20:
                packet.stream = stream
                lossy.mux(packet)
    frames = read_frames(tmp_path / "lost.ts")
    assert get_corrupt_frame_numbers(frames) and not get_corrupt_frame_numbers(frames[:18] + frames[-10:])
    assert frames[-1].time_s == pytest.approx(3.9, abs=0.25)


def test_corruption_ends_at_the_next_keyframe(tmp_path):
    frames = read_frames(write_video(tmp_path / "walk.mp4", corrupt_index=10))
    corrupt_times_s = [frame.time_s for frame in frames if frame.is_corrupt]
    assert corrupt_times_s[0] <= 1.1 and corrupt_times_s[-1] == pytest.approx(1.9)


@pytest.mark.parametrize("keyframe_interval_s", [30, 120])
def test_corruption_lasts_through_a_long_keyframe_interval(tmp_path, keyframe_interval_s):
    gop_size = 10 * keyframe_interval_s
    frames = read_frames(
        write_video(tmp_path / "walk.mp4", frame_count=gop_size + 20, gop_size=gop_size, corrupt_index=5)
    )
    assert all(frame.is_corrupt == (frame.time_s < keyframe_interval_s - 0.05) for frame in frames[10:])


def test_corruption_ends_after_a_full_intra_refresh(tmp_path):
    options = {"frame_count": 120, "gop_size": 20, "intra-refresh": "1", "bf": "0"}
    intact = read_frames(write_video(tmp_path / "whole.ts", **options))
    frames = read_frames(write_video(tmp_path / "walk.ts", corrupt_index=25, **options))
    assert not get_corrupt_frame_numbers(intact) and 0 < len(get_corrupt_frame_numbers(frames)) <= 40
    pairs = zip(frames, intact, strict=True)
    errors = [
        (frame.is_corrupt, cv2.absdiff(frame.to_bgr_image(), expected_frame.to_bgr_image()).mean())
        for frame, expected_frame in pairs
    ]
    assert max(error for is_corrupt, error in errors if not is_corrupt) < max(error for _, error in errors) / 2


def test_recording_reports_persistent_corruption(tmp_path):
    path = write_video(tmp_path / "walk.mp4", frame_count=330, gop_size=300, corrupt_index=5)
    batches = [batch for batch, _ in Recording(path=path, name="gate").iter_batches(None)]
    fault_times_s = [
        batch.until_s for batch in batches if (batch.fault, batch.fault_cause) == ("unreliable", "damaged")
    ]
    assert (fault_times_s[0], fault_times_s[-1]) == pytest.approx((16, 29.5), abs=1)


def test_corruption_times_out_without_a_keyframe(tmp_path):
    frames = read_frames(
        write_video(tmp_path / "walk.mp4", frame_count=3100, gop_size=10_000, corrupt_index=5, preset="veryfast")
    )
    assert len(get_corrupt_frame_numbers(frames)) == pytest.approx(10 * CORRUPTION_TIMEOUT_S, abs=5)
    assert not frames[-1].is_corrupt


@pytest.mark.parametrize(
    ("suffix", "muxer_options"), [("mp4", {"movflags": "faststart"}), ("mkv", None), ("avi", None)]
)
def test_truncated_file_yields_its_frames_before_raising(tmp_path, suffix, muxer_options, capfd):
    path = write_video(tmp_path / f"walk.{suffix}", frame_count=80, muxer_options=muxer_options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    frames = []
    with pytest.raises(CrowdwatchError, match=f"walk.{suffix}: is cut off after"):
        frames.extend(read_video(path, fps=None))
    assert 10 < len(frames) < 60
    assert not capfd.readouterr().err


def write_audio(path):
    with wave.open(str(path), "wb") as audio_file:
        audio_file.setparams((1, 2, 8000, 0, "NONE", ""))
        audio_file.writeframes(bytes(8000))


@pytest.mark.parametrize(
    ("name", "create_file", "cause"),
    [
        ("gone.mp4", lambda path: None, "No such file"),
        ("empty.mp4", lambda path: path.touch(), "is empty"),
        ("notes.mp4", lambda path: path.write_text("some notes\n" * 200), "not a video"),
        ("notes.nfo", lambda path: path.write_text("some notes\n" * 200), "not a video"),
        ("talk.wav", write_audio, "sound only"),
        ("photo.png", lambda path: cv2.imwrite(str(path), TEXTURE), "single still image"),
        ("photo.jpg", lambda path: cv2.imwrite(str(path), TEXTURE), "single still image"),
        ("huge.y4m", lambda path: path.write_text("YUV4MPEG2 W9000 H9000 F10:1\nFRAME\n"), "larger than 8K"),
    ],
)
def test_non_video_input_raises_one_line_error_with_path_and_cause(tmp_path, name, create_file, cause, capfd):
    create_file(tmp_path / name)
    with pytest.raises(CrowdwatchError, match=f"^.*{name}: .*{cause}.*$"):
        read_frames(tmp_path / name)
    assert count_frames(tmp_path / name) in (None, 1)
    assert not capfd.readouterr().err


def test_file_without_an_index_is_rejected(data):
    with pytest.raises(CrowdwatchError, match=r"truncated\.mp4: .*cut off"):
        read_frames(data / "odd/truncated.mp4")


def test_a_playlist_cannot_open_a_connection(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        address = f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"
        (tmp_path / "list.m3u8").write_text(
            f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{address}\n#EXT-X-ENDLIST\n"
        )
        with pytest.raises(CrowdwatchError):
            read_frames(tmp_path / "list.m3u8")
        with pytest.raises(BlockingIOError):
            server.accept()


def test_colon_in_a_file_name_is_not_parsed_as_a_protocol(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = write_video(tmp_path / "gate:18:30 100%d.mp4").relative_to(tmp_path)
    assert len(read_frames(path)) == count_frames(path) == 40


def test_images_are_read_in_natural_order(tmp_path):
    for name, grey in [("f%d10.PNG", 200), ("f%d2.jpg", 100), ("F%d1.bmp", 0), (".hidden.png", 50)]:
        cv2.imwrite(str(tmp_path / name), np.full((20 + grey, 30, 3), grey, np.uint8))
    (tmp_path / "notes.txt").write_text("not an image")
    frames = list(read_images(tmp_path, fps=4))
    assert [frame.to_bgr_image().mean() for frame in frames] == pytest.approx([0, 100, 200], abs=2)
    assert get_times_s(frames) == [0, 0.25, 0.5]
    assert {frame.size for frame in frames} == {(30, 20)}
    assert count_frames(tmp_path) == 3


def test_images_require_fps_unless_seqinfo_declares_it(tmp_path):
    (tmp_path / "img1").mkdir()
    with pytest.raises(CrowdwatchError, match="holds no images"):
        list(read_images(tmp_path, fps=5))
    cv2.imwrite(str(tmp_path / "img1/1.jpg"), TEXTURE)
    shutil.copy(tmp_path / "img1/1.jpg", tmp_path / "img1/2.jpg")
    for fps, cause in [(None, "--fps"), (0, "frame rate is given as 0")]:
        with pytest.raises(CrowdwatchError, match=cause):
            list(read_images(tmp_path, fps=fps))
    (tmp_path / "seqinfo.ini").write_text("[Sequence]\nframeRate=5\n")
    assert (
        get_times_s(read_images(tmp_path, fps=None)) == get_times_s(read_images(tmp_path / "img1", fps=30)) == [0, 0.2]
    )


def test_error_names_the_undecodable_image(tmp_path):
    (tmp_path / "1.jpg").write_text("not an image")
    with pytest.raises(CrowdwatchError, match=r"1\.jpg: "):
        list(read_images(tmp_path, fps=5))
