"""`crowdwatch check` measures each view and reports its problems."""

import re

import cv2
import pytest

from tests.support.inputs import run_crowdwatch
from tests.support.video import encode_and_decode_video, make_concourse_scene


@pytest.mark.slow
def test_check_reports_view_statistics_problems_and_a_snapshot(tmp_path):
    images = list(make_concourse_scene(25, per_minute=40).render_frames())
    encode_and_decode_video(images, tmp_path / "valid.mp4")
    encode_and_decode_video([cv2.flip(image, -1) for image in images], tmp_path / "inverted.mp4")
    encode_and_decode_video(images, tmp_path / "wrong_fps.mp4", fps=20)
    cameras = {name: f'source = "{name}.mp4"' for name in ("valid", "inverted", "wrong_fps")}
    cameras["rotated"] = 'source = "inverted.mp4"\nrotation = 180'
    (tmp_path / "site.toml").write_text("".join(f"[cameras.{name}]\n{keys}\n" for name, keys in cameras.items()))

    result = run_crowdwatch("check", tmp_path / "site.toml")
    output_by_camera = dict(zip(cameras, re.split(r"^(?=\w)", result.stdout, flags=re.MULTILINE)[1:], strict=True))
    assert (result.returncode, result.stderr.strip()) == (1, "Error: 1 of 4 cameras have a problem.")
    assert "upside down; set its rotation" in output_by_camera["inverted"]
    assert "the scale or the frame rate may be wrong" in output_by_camera["wrong_fps"]
    for name in ("valid", "rotated"):
        height_px, speed_mps = re.search(
            r"people are (\d+) pixels tall.*% of the frame.* (\S+) m/s", output_by_camera[name]
        ).groups()
        assert (int(height_px), float(speed_mps)) == pytest.approx((40, 1.3), rel=0.2)
        assert "advice" not in output_by_camera[name]
    snapshot = cv2.imread(str(tmp_path / "data/check/valid.jpg")).astype(int)
    is_green = snapshot[..., 1] - snapshot[..., ::2].max(axis=2) > 40
    assert is_green.sum() > 100
