"""Fast decoding of large frames."""

import subprocess

import numpy as np
import pytest

from edge.sources.video import read_video


def get_frame_metadata(frames):
    return [(frame.frame_number, frame.time_s, frame.is_corrupt) for frame in frames]


@pytest.mark.parametrize(
    ("size", "fps", "encoder", "suffix", "expected_skipping"),
    [
        ("1920x1080", 25, "libx264 -x264-params bframes=3:b-adapt=0", "mp4", True),
        ("1920x1080", 25, "libx264 -x264-params bframes=3:b-adapt=0", "ts", True),
        ("1920x1080", 25, "libx264 -x264-params bframes=8:b-adapt=0:b-pyramid=0", "mkv", False),
        ("1920x1080", 25, "libx264 -bf 2", "h264", False),
        ("1920x1080", 25, "libx264 -bf 2", "avi", False),
        ("1280x720", 25, "libx264 -bf 2", "mp4", False),
    ],
)
def test_fast_decoding_preserves_frame_numbers_and_times_and_approximates_pixels(
    program, tmp_path, size, fps, encoder, suffix, expected_skipping
):
    path = tmp_path / f"video.{suffix}"
    options = f"-v error -f lavfi -i testsrc2={size}:{fps}:1.6 -preset superfast -c:v {encoder}"
    subprocess.run([program("ffmpeg"), *options.split(), path], check=True)
    expected_frames = list(read_video(path, fps=None, fast_decode=False))
    fast_frames = list(read_video(path, fps=None, fast_decode=True))

    assert get_frame_metadata(fast_frames) == get_frame_metadata(expected_frames)
    assert any(frame.is_skipped for frame in fast_frames[25:]) == expected_skipping
    for expected_frame, fast_frame in zip(expected_frames, fast_frames, strict=True):
        if not fast_frame.is_skipped:
            expected_planes = expected_frame.to_yuv_planes((480, 270)).astype(int)
            assert np.abs(expected_planes - fast_frame.to_yuv_planes((480, 270))).mean() < 1.5
