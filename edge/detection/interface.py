"""The interface of a detector that runs on every analysed frame."""

from collections.abc import Callable
from typing import NamedTuple

from common.geometry.arrays import FloatArray
from edge.records.detections import DetectionPrior, Detections
from edge.records.foreground import Foreground
from edge.records.height_map import HeightMap


class DetectorInput(NamedTuple):
    """One frame after background subtraction."""

    foreground: Foreground
    blobs: FloatArray
    height_map: HeightMap | None
    """None until enough people have been observed."""


type Detector = Callable[[DetectorInput, DetectionPrior], Detections | None]
"""Returns the people in a frame, or None if it does not apply to the view."""
