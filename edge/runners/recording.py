"""Converts a recorded input (a video, a directory of images or a trajectory file) to a camera's batches.

The decoder and the camera pipeline are imported lazily, so that a trajectory file does not pay their import time.
"""

from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from common.clustering.paper import Paper
from common.config.camera import CameraSettings
from common.protocol.messages import Batch, ViewMetadata
from common.runtime.errors import CrowdwatchError
from edge.batcher import Batcher
from edge.detection.neural.serving.direct import BlockingInferenceClient, DetectFunction
from edge.records.observation import Observation
from edge.runners.chunks import iter_chunks
from edge.runners.playback import replay_table
from edge.sources.tables import TRAJECTORY_FILE_SUFFIXES, read_table

if TYPE_CHECKING:
    from edge.records.frames import Frame

# Limits of the frames that are decoded before any is analysed. More would not fit in the CPU cache.
MAX_DECODED_FRAME_COUNT = 16
MAX_DECODED_BYTES = 12 << 20
MAX_CHUNK_BATCH_COUNT = 60
MAX_BUFFERED_BYTES = 48 << 20  # Frame data per chunk: each batch retains one frame for the snapshot of an alert.

type BatchWithFrame = tuple[Batch, Frame | None]


@dataclass(frozen=True, kw_only=True)
class Recording:
    """The input at `path`, processed as the camera `name` with `settings`.

    `fps` and `size` (pixels) apply where the input declares neither. `detect_people` is the neural detector, if any.
    `max_buffered_bytes` bounds the frames retained per chunk.
    """

    path: Path
    name: str
    settings: CameraSettings = field(default_factory=CameraSettings)
    fps: float | None = None
    size: tuple[int, int] | None = None
    detect_people: DetectFunction | None = None
    max_buffered_bytes: int = MAX_BUFFERED_BYTES

    @property
    def is_trajectory_file(self) -> bool:
        return self.path.suffix.lower() in TRAJECTORY_FILE_SUFFIXES and not self.path.is_dir()

    @property
    def uses_detector(self) -> bool:
        """Whether the recording uses the neural detector if the job has one."""
        return self.settings.use_detector and not self.is_trajectory_file

    def iter_frames(self, *, fast_decode: bool = False) -> Generator[Frame]:
        """Return the upright frames. `fast_decode` gives a quality sufficient for analysis, but not for display."""
        from edge.sources.video import read_images, read_video

        read_frames = read_images if self.path.is_dir() else partial(read_video, fast_decode=fast_decode)
        return (frame.apply_settings(self.settings) for frame in read_frames(self.path, fps=self.fps))

    def estimate_frame_count(self) -> int | None:
        """Return the approximate frame count, or None if the input has no frames or declares no length."""
        if self.is_trajectory_file:
            return None
        from edge.sources.video import count_frames

        return count_frames(self.path)

    def iter_batches(self, paper: Paper | None) -> Iterator[BatchWithFrame]:
        """Yield each batch with its last frame. `paper` selects the published method.

        An unreadable input ends in a batch whose `error` gives the cause.
        """
        return chain.from_iterable(self.iter_batch_chunks(paper))

    def iter_batch_chunks(self, paper: Paper | None) -> Iterator[list[BatchWithFrame]]:
        """Yield the items of `iter_batches(paper)` in chunks."""
        batcher = Batcher(self.name, paper)
        observations = self._iter_table_observations() if self.is_trajectory_file else self._iter_video_observations()
        chunks = iter_chunks(
            observations, _get_frame_size_bytes, max_item_count=MAX_CHUNK_BATCH_COUNT, max_bytes=self.max_buffered_bytes
        )
        for chunk in chunks:
            yield [(batcher.build_batch(observation), frame) for observation, frame in chunk]

    def _iter_table_observations(self) -> Iterator[tuple[Observation, Frame | None]]:
        try:
            table = read_table(self.path, fps=self.fps, size=self.size)
        except CrowdwatchError as error:
            yield Observation(until_s=0, view=ViewMetadata(None, 1), is_last=True, error=str(error)), None
        else:
            yield from ((observation, None) for observation in replay_table(table, self.settings))

    def _iter_video_observations(self) -> Iterator[tuple[Observation, Frame | None]]:
        import cv2

        from edge.camera import CameraPipeline

        cv2.setNumThreads(1)  # On images this small, OpenCV's threads cost more than they save.
        inference_client = BlockingInferenceClient(self.detect_people) if self.detect_people else None
        camera = CameraPipeline(self.settings, inference_client=inference_client)
        frame_chunks = iter_chunks(
            self.iter_frames(fast_decode=True),
            lambda frame: frame.buffer_size_bytes,
            max_item_count=MAX_DECODED_FRAME_COUNT,
            max_bytes=min(MAX_DECODED_BYTES, self.max_buffered_bytes),
        )
        frame = None
        error_message = None
        try:
            for frame in chain.from_iterable(frame_chunks):
                if observation := camera.process_frame(frame):
                    yield observation, frame
        except CrowdwatchError as error:
            error_message = str(error)
        yield camera.finish_stream(error=error_message), frame


def _get_frame_size_bytes(item: tuple[Observation, Frame | None]) -> int:
    _, frame = item
    return frame.buffer_size_bytes if frame else 0
