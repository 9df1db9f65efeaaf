"""A new detector takes one function and one entry in `DETECTORS`."""

import numpy as np
import pytest
from numpy.random import default_rng

from crowdwatch.synthetic import SyntheticScene, create_walking_person
from edge.detection import registry
from edge.detection.interface import DetectorInput
from edge.records.blobs import AREA, BLOB_FIELD_COUNT
from edge.records.detections import Detections
from tests.support.video import SMALL_CORRIDOR, process_scene


def detect_blobs(frame, prior):
    return Detections.from_boxes(frame.blobs[:, :AREA], prior)


@pytest.mark.slow
def test_registered_detector_of_plain_boxes_tracks_walking_person(monkeypatch):
    monkeypatch.setattr(registry, "DETECTORS", [lambda frame, prior: None, detect_blobs])
    scene = SyntheticScene("test", SMALL_CORRIDOR, [create_walking_person(default_rng(0), 10)], 20)
    assert len(process_scene(scene).tracks) == 1


def test_missing_fallback_detector_raises(monkeypatch):
    monkeypatch.setattr(registry, "DETECTORS", [lambda frame, prior: None])
    with pytest.raises(LookupError, match="No detector applies"):
        registry.detect_people(DetectorInput(None, np.empty((0, BLOB_FIELD_COUNT)), None), None)
