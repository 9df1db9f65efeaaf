"""One camera's instance of each stage that has state: its tracks, its measures, its rules and its inhibitions."""

import math
from collections.abc import Iterable

from common.config.camera import CameraSettings
from common.geometry.calibration import Calibration
from common.protocol.messages import MAX_BATCH_GAP_S, Batch
from common.trajectories.track_buffer import UNKNOWN_HOMOGRAPHY, TrackBuffer
from coordinator.alerts.suppression import Inhibitor
from coordinator.measures.meter import MeasureCalculator
from coordinator.models.phases import PhaseSchedule
from coordinator.models.view_model import ModelRegistry
from coordinator.records.findings import TrackedPerson
from coordinator.records.measure import Measure
from coordinator.rules import RULES
from coordinator.rules.context import RuleContext
from coordinator.rules.crowd import CrowdRule
from coordinator.tracks.people import TrackedPeople

# A person who is unobserved for longer than both timeouts is not counted as present.
PRESENCE_TIMEOUT_S = 0.6
PRESENCE_TIMEOUT_FRAMES = 1.2
UNKNOWN_CALIBRATION = Calibration(0, "learned", UNKNOWN_HOMOGRAPHY)  # for the rules that need no scale


class CameraStages:
    """The state that the batches of `camera_name` build up under its `settings`."""

    def __init__(self, camera_name: str, settings: CameraSettings) -> None:
        self.settings = settings
        self.measures: list[Measure] = []
        """The measures of the seconds that the last batch completed."""
        self.latest_measures: dict[str, Measure] = {}
        """The newest measure of each measurement site."""
        self.last_batch_s = -math.inf
        self.last_biased_s: dict[str, float] = {}
        """By model name: when an event last made people behave atypically, which would bias that model."""
        self._measure_calculator = MeasureCalculator(camera_name)
        self._epoch: int | None = None
        self._last_sequence_number = 0
        self._reset_tracks()
        self._reset_person_rules()
        self._reset_crowd_rules()

    @property
    def tracks(self) -> TrackBuffer:
        return self.people.tracks

    def is_new_epoch(self, batch: Batch) -> bool:
        """Return whether the camera restarted before `batch`."""
        return batch.epoch != self._epoch

    def is_after_gap(self, batch: Batch) -> bool:
        """Return whether video is missing between the previous batch and `batch`."""
        return batch.view.has_frames and batch.until_s - self.last_batch_s > MAX_BATCH_GAP_S

    def invalidate_epoch(self) -> None:
        """Treat the next batch as if the camera had restarted."""
        self._epoch = None

    def update_tracks(self, batch: Batch) -> None:
        """Add the points of `batch`, after discarding the tracks and rule state that it does not continue."""
        has_restarted = self.is_new_epoch(batch)
        # Batches that were not stored before a restart of the coordinator may have ended tracks.
        if has_restarted or batch.sequence_number != self._last_sequence_number + 1:
            self._reset_tracks()
        if has_restarted:
            self._reset_person_rules()
        if has_restarted or batch.fault:
            self._reset_crowd_rules()
        self._epoch = batch.epoch
        self._last_sequence_number = batch.sequence_number
        self.last_batch_s = batch.until_s
        self.people.update(batch)

    def update_measures(self, batch: Batch, *, is_view_trusted: bool) -> None:
        """Measure the seconds that `batch` completes. Zones and lines apply only if `is_view_trusted`."""
        self.measures = self._measure_calculator.update(
            batch, self.tracks, self.settings, is_view_trusted=is_view_trusted
        )
        if self.measures:
            self.latest_measures = {measure.place: measure for measure in self.measures}

    def build_context(
        self,
        batch: Batch,
        phases: PhaseSchedule,
        models: ModelRegistry,
        *,
        is_view_trusted: bool,
    ) -> RuleContext:
        """Return the input of the rules for `batch`, which must be the last one added."""
        presence_timeout_s = max(PRESENCE_TIMEOUT_S, PRESENCE_TIMEOUT_FRAMES / batch.view.fps)
        return RuleContext(
            batch=batch,
            calibration=batch.calibration or UNKNOWN_CALIBRATION,
            settings=self.settings,
            models=models,
            phases=phases,
            phase=phases.get_phase_at(batch.until_s),
            is_view_trusted=is_view_trusted,
            people=self.people,
            present_mask=batch.until_s - self.tracks.last_observed_s < presence_timeout_s,
            measures=self.latest_measures,
            inhibitions=self.inhibitor,
        )

    def restore_tracks(self, batches: Iterable[Batch], *, collect_people: bool) -> dict[str, TrackedPerson]:
        """Rebuild the tracks and measures from the latest evaluated `batches`.

        With `collect_people`, return the last state of each person of the last epoch, by label.
        """
        people_by_label: dict[str, TrackedPerson] = {}
        for batch in batches:
            if self.is_new_epoch(batch):
                people_by_label = {}
            self.update_tracks(batch)
            self.update_measures(batch, is_view_trusted=True)
            if collect_people:
                for person in self.people.select_by_mask(self.tracks.updated_mask):
                    people_by_label[person.label] = person
            self.people.mark_evaluated()
        self.measures = []  # They were recorded before the restart.
        return people_by_label

    def _reset_tracks(self) -> None:
        self.people = TrackedPeople()
        self.inhibitor = Inhibitor(self.people.tracks)

    def _reset_person_rules(self) -> None:
        self.person_rules = {kind: rule() for kind, rule in RULES.items() if not issubclass(rule, CrowdRule)}

    def _reset_crowd_rules(self) -> None:
        self.crowd_rules = {kind: rule() for kind, rule in RULES.items() if issubclass(rule, CrowdRule)}
