"""A node's settings reach its actors through the environment."""

import os
from pathlib import Path

import pytest

from common.runtime.node_context import NodeContext


@pytest.mark.parametrize("detector_model", [None, "/models/detr.onnx"])
def test_context_round_trips_through_the_environment(detector_model, monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    expected = NodeContext(
        spool_directory=Path("/data/spool"),
        crash_directory=Path("/home/crashes"),
        detector_address="ipc:///home/detector",
        detector_model=detector_model,
    )
    expected.export_to_environment()
    assert NodeContext.from_environment() == expected
