"""CPU time of ViBe and of OpenCV's MOG2, on one thread at 768x576."""

import time
from itertools import islice

import cv2
import numpy as np

from edge.detection.background.vibe import ViBe
from edge.sources.video import read_video
from tests.support.evaluation.environment import VIDEO_DIRECTORY

FRAME_COUNT = 500


def measure_update_time_ms(update_model, images):
    """Return the mean CPU milliseconds of `update_model` per element of `images`, after one warm-up call."""
    update_model(images[0])
    start_s = time.process_time()
    for image in images:
        update_model(image)
    return 1000 * (time.process_time() - start_s) / len(images)


def main():
    """Print the time per frame of both background models."""
    cv2.setNumThreads(1)
    frames = islice(read_video(VIDEO_DIRECTORY / "staged-busy.mp4", fps=None), FRAME_COUNT)
    luma_images = [frame.to_yuv_planes(frame.size)[0] for frame in frames]
    vibe = ViBe(luma_images[0])
    empty_mask = np.zeros_like(luma_images[0])
    mog2 = cv2.createBackgroundSubtractorMOG2(detectShadows=False)
    vibe_ms = measure_update_time_ms(lambda image: vibe.update(image, empty_mask), luma_images)
    mog2_ms = measure_update_time_ms(mog2.apply, luma_images)
    print(f"ViBe {vibe_ms:.2f} ms per frame, MOG2 {mog2_ms:.2f} ms: {mog2_ms / vibe_ms:.1f}x")
