"""Compiles or loads every kernel before the first real frame, which would otherwise be delayed by up to 30 s."""

import fcntl
from pathlib import Path

import av
import numpy as np

from common.config.camera import CameraSettings
from edge.batcher import Batcher, warm_up_batcher
from edge.camera import BOOTSTRAP_DURATION_S, CameraPipeline
from edge.records.frames import Frame

FRAME_SIZE = 96, 64
FPS = 4
MOTION_DURATION_S = 9  # Seconds of video after the bootstrap, in which the rectangle moves and then stops.


def warm_up_kernels() -> None:
    """Process a small synthetic video of a moving rectangle.

    A file lock serialises the cameras, so that one compiles the kernels and the others load them from the cache.
    """
    rng = np.random.default_rng(0)
    background = rng.integers(120, 160, FRAME_SIZE[::-1], np.uint8)
    camera = CameraPipeline(CameraSettings())
    batcher = Batcher("", None)
    bootstrap_frame_count = int(BOOTSTRAP_DURATION_S * FPS)
    with Path(__file__).open() as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        warm_up_batcher()
        for index in range(int((BOOTSTRAP_DURATION_S + MOTION_DURATION_S) * FPS)):
            image = background + np.uint8(index % 2)
            motion_index = index - bootstrap_frame_count
            if motion_index > 0:
                left = 4 + 3 * min(motion_index, 26)
                image[18:48, left : left + 10] = 30
            frame = Frame(av.VideoFrame.from_ndarray(image, "gray"), index + 1, index / FPS, False, FRAME_SIZE)
            if observation := camera.process_frame(frame):
                batcher.build_batch(observation)
