"""Hand-made batches and views, for unit tests of the coordinator's stages."""

import numpy as np

from common.config.camera import CameraSettings
from common.geometry.calibration import Calibration
from common.protocol.messages import Batch, ViewMetadata
from common.trajectories.compression import encode_points
from coordinator.tracks.people import TrackedPeople
from coordinator.tracks.view import ViewContext

PX_PER_M = 10
VIEW = ViewMetadata((640, 360), 5)
CALIBRATION = Calibration.from_matrix(np.diag([1 / PX_PER_M, 1 / PX_PER_M, 1]), "measured")


def make_batch(time_s, positions_px=None, *, ended_track_ids=(), camera="gate"):
    """Return the batch of second `time_s`, with one point for each track id in `positions_px`."""
    rows = [(track_id, time_s, x, y, 20, 60) for track_id, (x, y) in sorted((positions_px or {}).items())]
    point_deltas = encode_points(np.array(rows, float).reshape(-1, 6))
    return Batch(camera, 1, int(time_s) + 1, time_s, VIEW, point_deltas, list(ended_track_ids), [], CALIBRATION, None)


def make_view(time_s, positions_px=None, *, people=None, camera="gate", **fields):
    """Return the view after `make_batch`. `people` continues earlier tracks; `fields` override the defaults."""
    batch = make_batch(time_s, positions_px, camera=camera)
    people = people or TrackedPeople()
    people.update(batch)
    defaults = {"settings": CameraSettings(), "phase": "default", "is_view_trusted": True}
    present_mask = people.tracks.updated_mask
    return ViewContext(
        batch=batch, calibration=CALIBRATION, people=people, present_mask=present_mask, **defaults | fields
    )
