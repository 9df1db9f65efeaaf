"""Renders a synthetic scene to frames or a video file, and computes its ground truth."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np

from common.geometry.arrays import ByteArray, FloatArray
from crowdwatch.synthetic.corridor import Corridor
from crowdwatch.synthetic.people import Pose, SyntheticPerson
from crowdwatch.synthetic.scenery import Pillar, render_background
from crowdwatch.synthetic.sprites import ProjectedBody, project_body

NOISE_STD = 1.5  # standard deviation of the sensor's noise, in grey levels
NOISE_BIAS = 16  # added so that the noise fits in unsigned bytes, then subtracted
NOISE_EXTRA_ROW_COUNT = 256  # each frame reads its noise at a random row offset in one taller image
VIEW_MARGIN_RATIO = 0.12  # of the frame's width; a person this far outside may still overlap the frame
KEY_FRAME_INTERVAL_S = 2
X264_OPTIONS = {"preset": "ultrafast", "crf": "23"}


class GroundTruthBox(NamedTuple):
    """A person's bounding box in pixels. `person_id` is their index in `SyntheticScene.people`, plus 1."""

    person_id: int
    left: float
    top: float
    width: float
    height: float


@dataclass(frozen=True, eq=False)
class SyntheticScene:
    """One camera's recording of `people` in `corridor`, for `duration_s`. Frame n, from 0, has the time n / `fps`."""

    name: str
    corridor: Corridor
    people: Sequence[SyntheticPerson]
    duration_s: float
    fps: float = 10.0
    brightness_gain: Callable[[float], float] | None = None  # gain at a time in seconds; 1 is normal
    seed: int = 0  # of the sensor's noise

    @property
    def frame_count(self) -> int:
        return round(self.duration_s * self.fps)

    def render_frames(self) -> Iterator[ByteArray]:
        """Yield each frame as a new BGR image."""
        background, occluders = render_background(self.corridor)
        width, height = self.corridor.frame_size
        rng = np.random.default_rng(self.seed)
        grey_noise = rng.normal(NOISE_BIAS, NOISE_STD, (height + NOISE_EXTRA_ROW_COUNT, width, 1))
        noise = grey_noise.round().astype(np.uint8).repeat(3, axis=2)
        for frame_index in range(self.frame_count):
            t = frame_index / self.fps
            frame = background.copy()
            bodies = [
                project_body(self.people[index], pose, self.corridor) for index, pose in self._iter_poses_near_view(t)
            ]
            for body in bodies:
                body.draw_shadow(frame)
            layers: list[ProjectedBody | Pillar] = [*bodies, *occluders]
            for layer in sorted(layers, key=lambda layer: -layer.depth_m):
                layer.draw(frame)
            gain = self.brightness_gain(t) if self.brightness_gain else 1.0
            row_offset = rng.integers(NOISE_EXTRA_ROW_COUNT)
            cv2.addWeighted(frame, gain, noise[row_offset : row_offset + height], 1, -NOISE_BIAS, dst=frame)
            yield frame

    def compute_boxes(self, t: float) -> list[GroundTruthBox]:
        """Return the clipped boxes, at `t` seconds, of all people whose foot point is in the frame, occluded or not."""
        boxes = []
        for index, pose in self._iter_poses_near_view(t):
            if self.corridor.is_in_view(pose.x, pose.y):
                bounds = project_body(self.people[index], pose, self.corridor).compute_bounds()
                left, top, right, bottom = np.clip(bounds, 0, self.corridor.frame_size * 2).tolist()
                boxes.append(GroundTruthBox(index + 1, left, top, right - left, bottom - top))
        return boxes

    def _iter_poses_near_view(self, t: float) -> Iterator[tuple[int, Pose]]:
        width = self.corridor.frame_size[0]
        is_present = (self._time_ranges_s[:, 0] <= t) & (t <= self._time_ranges_s[:, 1])
        for index in np.flatnonzero(is_present).tolist():
            pose = self.people[index].compute_pose(t)
            column = self.corridor.project_points((pose.x, pose.y, 0))[0]
            if abs(column / width - 0.5) < 0.5 + VIEW_MARGIN_RATIO:
                yield index, pose

    @cached_property
    def _time_ranges_s(self) -> FloatArray:
        return np.array([(person.t[0], person.t[-1]) for person in self.people], dtype=float).reshape(-1, 2)


def write_video(scene: SyntheticScene, path: Path) -> None:
    """Encode `scene` as H.264, in the container format that the suffix of `path` names."""
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", Fraction(scene.fps).limit_denominator(1001), X264_OPTIONS)
        assert isinstance(stream, av.VideoStream)
        stream.cctx.width, stream.cctx.height = scene.corridor.frame_size
        stream.cctx.pix_fmt = "yuv420p"
        stream.cctx.gop_size = round(KEY_FRAME_INTERVAL_S * scene.fps)
        stream.cctx.thread_count = 1
        for frame in scene.render_frames():
            planes = np.asarray(cv2.cvtColor(frame, cv2.COLOR_BGR2YUV_I420), np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_numpy_buffer(planes, format="yuv420p")))
        container.mux(stream.encode())
