"""The neural detector's reliability in one view: how much of the moving foreground it covers."""

import numpy as np

from common.geometry.arrays import ByteArray, FloatArray
from edge.detection.neural.boxes import get_box_slices
from edge.records.boxes import LOW_SCORE_THRESHOLD, SCORE
from edge.records.foreground import NON_SHADOW_BIT, STATIC_BIT

MIN_MOVING_RATIO = 0.002  # of the frame; an inference with less motion is no evidence
MIN_INFERENCE_COUNT = 3  # before the reliability is known
COVERAGE_WINDOW_COUNT = 60  # inferences in the moving average
COVERAGE_THRESHOLD = 0.5  # of the moving pixels must lie inside the detector's boxes


class DetectorReliability:
    def __init__(self) -> None:
        self._mean_coverage = 0.0
        self._inference_count = 0

    @property
    def is_reliable(self) -> bool | None:
        """None until enough inferences have had motion in them."""
        if self._inference_count < MIN_INFERENCE_COUNT:
            return None
        return self._mean_coverage >= COVERAGE_THRESHOLD

    def record_inference(self, boxes: FloatArray, pixel_flags: ByteArray) -> None:
        """Record which fraction of the moving pixels in `pixel_flags` lies inside `boxes`."""
        moving_mask = pixel_flags & (NON_SHADOW_BIT | STATIC_BIT) == NON_SHADOW_BIT
        moving_count = np.count_nonzero(moving_mask)
        if moving_count < MIN_MOVING_RATIO * moving_mask.size:
            return
        for box in boxes[boxes[:, SCORE] >= LOW_SCORE_THRESHOLD]:
            moving_mask[get_box_slices(box)] = False
        self._inference_count += 1
        coverage = 1 - np.count_nonzero(moving_mask) / moving_count
        self._mean_coverage += float(coverage - self._mean_coverage) / min(self._inference_count, COVERAGE_WINDOW_COUNT)
