"""Builds the notes on a recording: what could not be evaluated, and why."""

from common.config.camera import Thresholds
from common.protocol.messages import MIN_TRACKING_FPS, Batch
from coordinator.measures.regions import SATURATED_OCCUPANCY_PERCENT

CROWDED_PERSON_COUNT = 10  # people in crowded regions, from which the tracker confuses identities
CROWDED_OCCUPANCY_PERCENT = 0.8 * SATURATED_OCCUPANCY_PERCENT  # tracking fails before a region saturates
MIN_FPS = 2.0  # at a lower frame rate, a person moves too far between frames to be associated
MIN_REPORTED_DURATION_S = 3.0  # shorter conditions get no note
REPORTED_FAULTS = ("frozen", "covered", "unreliable")


class CaveatCollector:
    """Accumulates the duration of each condition that limits the analysis of one camera."""

    def __init__(self) -> None:
        self._previous_batch_s: float | None = None
        self._durations_s = dict.fromkeys(("crowded", "uncalibrated", *REPORTED_FAULTS), 0.0)
        self._move_count = 0
        self._frame_count = 0
        self._fps = 0.0
        self._was_calibrated = False

    def add_batch(self, batch: Batch) -> None:
        """Add the time since the previous batch to each condition that holds in `batch`."""
        interval_s = 0.0 if self._previous_batch_s is None else batch.until_s - self._previous_batch_s
        self._previous_batch_s = batch.until_s
        crowded_count_tenths = sum(
            region.person_count_tenths
            for region in batch.regions or ()
            if region.occupied_percent >= CROWDED_OCCUPANCY_PERCENT
        )
        if crowded_count_tenths / 10 >= CROWDED_PERSON_COUNT:
            self._durations_s["crowded"] += interval_s
        if batch.point_deltas and not batch.calibration:
            self._durations_s["uncalibrated"] += interval_s
        if batch.fault in self._durations_s:
            self._durations_s[batch.fault] += interval_s
        if batch.fault == "moved":
            self._move_count += 1
        if batch.calibration is not None:
            self._was_calibrated = True
        self._frame_count += len(batch.frame_times_s)
        if batch.view.has_frames:
            self._fps = batch.view.fps

    def format_notes(self, duration_s: float, thresholds: Thresholds) -> list[str]:
        """Return the notes on a recording of `duration_s` seconds that was evaluated with `thresholds`."""
        duration_texts = {
            condition: f"{condition_s:.0f} s"
            for condition, condition_s in self._durations_s.items()
            if condition_s >= MIN_REPORTED_DURATION_S
        }
        notes = []
        min_durations_s = {"standing": thresholds.standing_s, "loitering": thresholds.loitering_s}
        undetectable_kinds = [kind for kind, min_duration_s in min_durations_s.items() if duration_s < min_duration_s]
        if undetectable_kinds:
            notes.append(f"Too short to judge {' or '.join(undetectable_kinds)}: it lasts {duration_s:.0f} s.")
        if 0 < self._frame_count < MIN_FPS * duration_s:
            fps = self._frame_count / duration_s
            notes.append(f"Too few frames to follow people: {fps:.2g} a second. Record 5 or more.")
        if 0 < self._fps < MIN_TRACKING_FPS:
            notes.append(f"A stampede cannot be judged at {self._fps:.2g} frames a second. Record 5 or more.")
        if not self._was_calibrated and not self._durations_s["unreliable"]:
            notes.append(
                "No scale yet: too few people walked by alone to learn their size, so nobody was judged. "
                "Floor points in a site file give one."
            )
        elif self._was_calibrated and "uncalibrated" in duration_texts:
            duration_text = duration_texts["uncalibrated"]
            notes.append(f"No scale yet for the first {duration_text} with people in view, who were not judged then.")
        if "crowded" in duration_texts:
            duration_text = duration_texts["crowded"]
            notes.append(f"Too crowded to follow individuals for {duration_text}; only crowd alerts are sure then.")
        if self._move_count:
            count_text = "once" if self._move_count == 1 else f"{self._move_count} times"
            notes.append(
                f"The camera moved {count_text}. Tracks end at each move, and zones no longer apply; it must be fixed."
            )
        notes.extend(
            f"The picture was {fault} for {duration_texts[fault]}."
            for fault in REPORTED_FAULTS
            if fault in duration_texts
        )
        return notes
