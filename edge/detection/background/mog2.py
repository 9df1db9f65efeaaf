"""OpenCV's mixture of Gaussians, behind the same interface as ViBe: slower, but free of ViBe's patents."""

import cv2
import numpy as np

from common.geometry.arrays import BoolArray, ByteArray
from edge.detection.background.vibe import MATCH_RADIUS

LEARNING_RATE = 0.002  # per frame; a new object takes about 50 frames to become background
VARIANCE_THRESHOLD = 25  # squared standard deviations; at the starting variance this is close to ViBe's radius
OVERRIDE_FRAME_COUNT = 255  # for which an absorbed pixel overrides the mixture; the most that a byte holds


class Mog2:
    """A background model that is initialised from `background_luma`."""

    def __init__(self, background_luma: ByteArray) -> None:
        self._model = cv2.createBackgroundSubtractorMOG2(varThreshold=VARIANCE_THRESHOLD, detectShadows=False)
        self._model.setVarMin(self._model.getVarInit())
        self._model.apply(background_luma, learningRate=1)
        self._background_luma = background_luma.copy()
        # Per pixel, the remaining frames for which `_background_luma` overrides the mixture.
        self._override_frame_counts = np.zeros(background_luma.shape, np.uint8)

    def update(self, luma: ByteArray, protected_mask: ByteArray) -> ByteArray:
        """Return the foreground of `luma` as 0 or 1, and update the model from the background pixels.

        `protected_mask` is unused, because this model has no spatial propagation.
        """
        foreground = (self._model.apply(luma, learningRate=0) > 0).view(np.uint8)
        is_overridden = self._override_frame_counts > 0
        foreground[is_overridden & (cv2.absdiff(luma, self._background_luma) < MATCH_RADIUS)] = 0
        self._override_frame_counts -= is_overridden
        np.copyto(self._background_luma, luma, where=foreground == 0)
        self._model.apply(self._background_luma, learningRate=LEARNING_RATE)
        return foreground

    def absorb_pixels(self, luma: ByteArray, box: tuple[slice, slice], mask: BoolArray) -> None:
        """Make the pixels of `luma` under `mask`, which covers `box`, background ahead of the mixture."""
        np.copyto(self._background_luma[box], luma[box], where=mask)
        self._override_frame_counts[box][mask] = OVERRIDE_FRAME_COUNT
