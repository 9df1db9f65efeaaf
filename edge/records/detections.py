"""What the tracker and a detector exchange in each frame: a `DetectionPrior`, and then `Detections`.

A *detection* is one row of floats about one person in one frame: the bounding box and its visibility.
"""

from typing import NamedTuple, Self

import numpy as np

from common.geometry.arrays import FloatArray

X, Y, WIDTH, HEIGHT = range(4)  # the bounding box in pixels; X, Y is its foot point
POSITION_STD = 4  # the standard deviation of the predicted position, in pixels
STATIC_RATIO = 5  # the fraction of the person's pixels that are static
VISIBILITY = 6  # the fraction of the person that is foreground, and assigned to no other detection
FOREGROUND_RATIO = 7  # the fraction that is foreground, whichever detection it is assigned to
HEIGHT_RATIO = 8  # the height over the height map's prediction; 1 unless a neural detector has measured it
DETECTION_FIELD_COUNT = 9

PERSON_ASPECT_RATIO = 0.38  # width over height of an upright person's box
MIN_PERSON_HEIGHT_PX = 12.0  # any object can resemble a smaller person
MAX_DETECTION_COUNT = 256  # per frame


class DetectionPrior(NamedTuple):
    """Where the tracker expects people in one frame, and their colours."""

    predictions: FloatArray
    """One detection row for each tracklet, the oldest first."""
    appearances: FloatArray
    """The appearance descriptor of each prediction."""
    mean_appearance: FloatArray
    """The mean descriptor of the people in this view."""


class Detections(NamedTuple):
    """The people in one frame."""

    rows: FloatArray
    """One row for each prediction of the prior, with a `VISIBILITY` of 0 if it is absent; then any new detections."""
    appearances: FloatArray
    """The appearance descriptor observed for each row."""

    @classmethod
    def from_boxes(cls, boxes: FloatArray, prior: DetectionPrior) -> Self:
        """Return `boxes` (`X`, `Y`, `WIDTH`, `HEIGHT`) as fully visible people with the mean appearance of `prior`.

        This is for a detector that does not fit the predictions. The tracker then associates by position alone.
        """
        prediction_count = len(prior.predictions)
        rows = np.zeros((prediction_count + len(boxes), DETECTION_FIELD_COUNT))
        rows[prediction_count:, [X, Y, WIDTH, HEIGHT]] = boxes
        rows[prediction_count:, [VISIBILITY, FOREGROUND_RATIO, HEIGHT_RATIO]] = 1.0
        return cls(rows, np.tile(prior.mean_appearance, (len(rows), 1, 1)))
