"""The people in one camera's view, accessible to the rules as arrays or individually."""

import math
from collections.abc import Iterable

from common.geometry.arrays import BoolArray, FloatArray
from common.protocol.messages import Batch
from common.trajectories.track_array import TrackArray
from common.trajectories.track_buffer import TrackBuffer
from coordinator.records.findings import TrackedPerson
from coordinator.tracks.boxes import BoxRecorder


class TrackedPeople:
    """One camera's tracks, with their labels and box observations."""

    def __init__(self) -> None:
        self.tracks = TrackBuffer()
        self._last_evaluated_s = TrackArray(-math.inf)
        self._boxes = BoxRecorder()
        self._labels: dict[int, str] = {}
        self._ended_track_ids: list[int] = []

    def update(self, batch: Batch) -> None:
        """Add the points and labels of `batch`, and drop the tracks that ended in the previous batch."""
        for track_id in self._ended_track_ids:
            self._labels.pop(track_id, None)
        self.tracks.update(batch.points, batch.ended_track_ids, batch.calibration)
        for track_id, label in batch.labels.items():
            if track_id in self.tracks.index_by_track_id:
                self._labels[track_id] = label
        self._ended_track_ids = batch.ended_track_ids
        self._boxes.record_observations(self.tracks, batch)

    def __getitem__(self, index: int) -> TrackedPerson:
        track = self.tracks[index]
        label = self._labels.get(track.track_id, str(track.track_id))
        return TrackedPerson(track, label, index, self._boxes.get_observation(self.tracks, index))

    def select_by_mask(self, selection_mask: BoolArray) -> list[TrackedPerson]:
        """Return the people for whom `selection_mask` is true."""
        return [self[index] for index in selection_mask.nonzero()[0].tolist()]

    def select_by_track_ids(self, track_ids: Iterable[int]) -> list[TrackedPerson]:
        """Return the people with `track_ids` who are still tracked, in ascending order of id."""
        index_by_track_id = self.tracks.index_by_track_id
        return [self[index_by_track_id[track_id]] for track_id in sorted(track_ids) if track_id in index_by_track_id]

    def get_latest_state(self, person: TrackedPerson) -> TrackedPerson:
        """Return the current state of `person`, who is from an earlier batch; or `person` if no longer tracked."""
        matches = self.select_by_track_ids([person.track.track_id])
        return matches[0] if matches else person

    @property
    def last_evaluated_s(self) -> FloatArray:
        """The timestamp of each person's newest point when the rules last evaluated them."""
        return self._last_evaluated_s.align_values(self.tracks)

    def mark_evaluated(self) -> None:
        """Advance `last_evaluated_s` for the tracks that the last batch updated."""
        updated_mask = self.tracks.updated_mask
        self.last_evaluated_s[updated_mask] = self.tracks.last_observed_s[updated_mask]
