"""Feature vectors per track: each dwell and each block transition once, and the motion features when it ends."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise

from common.clustering import features
from common.clustering.encodings import SparseVector
from common.clustering.features import DWELL_SPACE, MIN_TRACK_DURATION_S, RESAMPLE_INTERVAL_S, SITE_SPACE
from common.protocol.messages import Batch, ViewMetadata
from common.trajectories.dwell import Dwell
from common.trajectories.track_array import TrackArray
from common.trajectories.track_buffer import TrackBuffer, TrackView

MIN_DWELL_DURATION_S = 20.0  # Seconds. Brief stops occur everywhere, and must not make long dwells typical.
DWELL_TAIL_DURATION_S = 30.0  # Seconds at the end of a dwell that define its position.
MIN_MOVING_DWELL_DURATION_S = 45.0  # Seconds in view after which a moving person also counts as dwelling.
MAX_TRANSITION_BLOCK_COUNT = 4  # Blocks between consecutive points. A longer jump is a tracking error.

ModelVector = tuple[str, SparseVector]
BlockTransition = tuple[int, int]  # the keys of two neighbouring blocks, in the order entered


@dataclass
class _TrackState:
    """What has already been extracted from one track."""

    block_key: int
    crossed_borders: set[int] = field(default_factory=set)
    """Borders crossed in either direction, each as the sum of its two block keys."""
    dwell_vectors: list[SparseVector] = field(default_factory=list)


class FeatureExtractor:
    """Extracts feature vectors from one camera's consecutive batches."""

    def __init__(self) -> None:
        self._tracks = TrackBuffer()
        self._state_by_track_id: dict[int, _TrackState] = {}
        self._block_keys = TrackArray(math.nan)
        self.block_transitions: list[BlockTransition] = []
        """The transitions in the last batch. Each represents its flow vector."""

    def extract_vectors(self, batch: Batch) -> Iterator[ModelVector]:
        """Yield the dwell and motion vectors of `batch` with their spaces, and update `block_transitions`."""
        tracks = self._tracks
        tracks.update(batch.points, batch.ended_track_ids, batch.calibration)
        self._update_block_transitions(features.compute_block_size_px(batch.view.size))
        for index, dwell in tracks.ended_pauses:
            track = tracks[index]
            yield from _extract_dwell_vector(self._state_by_track_id[track.track_id], track, dwell, batch.view)
        for index in tracks.ended_indices:
            track = tracks[index]
            state = self._state_by_track_id.pop(track.track_id)
            yield from _extract_dwell_vector(state, track, track.dwell, batch.view)
            start_s = track.first_point[0]
            duration_s = track.last_observed_s - start_s
            if not state.dwell_vectors and duration_s >= MIN_MOVING_DWELL_DURATION_S:
                moving_dwell = Dwell(start_s, track.last_observed_s, *track.foot_px)
                yield from _extract_dwell_vector(state, track, moving_dwell, batch.view)
            if batch.calibration and duration_s >= MIN_TRACK_DURATION_S:
                yield SITE_SPACE, features.compute_motion_vector(track.path, batch.calibration)

    def _update_block_transitions(self, block_size_px: float) -> None:
        tracks = self._tracks
        self.block_transitions = []
        if not tracks:
            return
        block_keys = features.compute_block_keys(tracks.xs_px, tracks.ys_px, block_size_px)
        previous_keys = self._block_keys.align_values(tracks)
        moved_indices = (block_keys != previous_keys).nonzero()[0]
        previous_keys[:] = block_keys
        moved_track_ids = tracks.track_ids[moved_indices].tolist()
        for track_id, end_key in zip(moved_track_ids, block_keys[moved_indices].tolist(), strict=True):
            state = self._state_by_track_id.get(track_id)
            if state is None:
                _, x, y = tracks[tracks.index_by_track_id[track_id]].first_point
                first_block = math.floor(x / block_size_px), math.floor(y / block_size_px)
                state = _TrackState(features.encode_block_key(first_block))
                self._state_by_track_id[track_id] = state
            start_key = state.block_key
            state.block_key = end_key
            for from_offset, to_offset in _compute_block_path(end_key - start_key):
                transition = start_key + from_offset, start_key + to_offset
                border = transition[0] + transition[1]
                if border not in state.crossed_borders:
                    state.crossed_borders.add(border)
                    self.block_transitions.append(transition)


@lru_cache(maxsize=256)
def _compute_block_path(end_key: int) -> list[BlockTransition]:
    """Return the path from block 0 to `end_key` as transitions between adjacent blocks, comparable across tracks."""
    dx, dy = features.decode_block_key(end_key)
    keys = [0]
    while 0 < abs(dx) + abs(dy) <= MAX_TRANSITION_BLOCK_COUNT:
        if abs(dx) >= abs(dy):
            unit_offset = dx // abs(dx), 0
            dx -= unit_offset[0]
        else:
            unit_offset = 0, dy // abs(dy)
            dy -= unit_offset[1]
        keys.append(keys[-1] + features.encode_block_key(unit_offset))
    return list(pairwise(keys))


def _extract_dwell_vector(
    state: _TrackState, track: TrackView, dwell: Dwell, view: ViewMetadata
) -> Iterator[ModelVector]:
    """Yield the vector of `dwell`, unless it is too short or overlaps an earlier dwell in `state`."""
    if dwell.duration_s < MIN_DWELL_DURATION_S:
        return
    tail_start_s = max(dwell.start_s, dwell.end_s - DWELL_TAIL_DURATION_S)
    foot_points_px = track.resample_path_px(tail_start_s, until_s=dwell.end_s, interval_s=RESAMPLE_INTERVAL_S)
    vector = features.compute_dwell_vector(foot_points_px, view.size, duration_s=dwell.duration_s)
    # All dwell vectors share the duration key, so an overlap needs a second common key.
    if not any(len(vector.keys() & earlier_vector) > 1 for earlier_vector in state.dwell_vectors):
        state.dwell_vectors.append(vector)
        yield DWELL_SPACE, vector
