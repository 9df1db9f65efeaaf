"""The detectors, in order of preference.

To add one, write a `Detector` function in a new module and list it in `DETECTORS`. If it finds only bounding boxes,
return `Detections.from_boxes`.
"""

from edge.detection.background.overhead import detect_overhead_people
from edge.detection.background.upright import detect_upright_people
from edge.detection.interface import Detector, DetectorInput
from edge.records.detections import DetectionPrior, Detections

DETECTORS: list[Detector] = [detect_upright_people, detect_overhead_people]


def detect_people(frame: DetectorInput, prior: DetectionPrior) -> Detections:
    """Return the detections in `frame`, given `prior`, from the first of `DETECTORS` that applies to the view."""
    for detector in DETECTORS:
        detections = detector(frame, prior)
        if detections is not None:
            return detections
    raise LookupError(f"No detector applies to height_map={frame.height_map}. End DETECTORS with one that always does.")
