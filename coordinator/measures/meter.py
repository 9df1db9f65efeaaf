"""Converts one camera's batches to one measure per measurement site and second."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from common.config.camera import CameraSettings
from common.geometry.arrays import BoolArray, FloatArray
from common.geometry.calibration import Calibration
from common.protocol.messages import MAX_BATCH_GAP_S, Batch
from common.trajectories.speed import WALKING_THRESHOLD_MPS
from common.trajectories.track_buffer import TrackBuffer
from common.trajectories.trajectory import TIME_COLUMN
from coordinator.measures.areas import WalkableArea, compute_area_m2, contains_points
from coordinator.measures.estimate import OccupancyEstimator
from coordinator.measures.lines import LineCounter, build_new_segments
from coordinator.measures.sampling import TrackSample, TrackSampler
from coordinator.records.measure import Measure, get_flow_limit, get_service_level

TRAJECTORY_LAG_S = 1.0  # a second is measured this much later, when each track's next point has arrived
VIDEO_LAG_S = 2.0  # the same on video, where people are temporarily occluded
STARTUP_LAG_S = 10.0  # the same while a camera buffers its first frames, which it tracks afterwards
MIN_LAG_FRAMES = 1.5  # the lower bound of either lag, for low frame rates
MAX_FILLED_GAP_S = 3600  # between two batches; a longer gap gets no rows
MAX_DENSITY_PER_M2 = 10.0  # no crowd is denser, so a higher value means a wrong count or scale


class _Sample(NamedTuple):
    """The tracks at one whole second."""

    time_s: int
    tracks: TrackSample
    calibration: Calibration | None


class MeasureCalculator:
    """Computes the measures of the view, zones and lines of `camera`."""

    def __init__(self, camera: str) -> None:
        self._camera = camera
        self._epoch: int | None = None
        self._next_s: int | None = None
        self._tracks = TrackBuffer()
        # The latest time interval in which the camera has been observing.
        self._observed_start_s = math.inf
        self._observed_end_s = -math.inf
        self._walkable_area = WalkableArea()
        self._line_counters: dict[str, LineCounter] = {}
        self._reset_track_state()

    def update(
        self, batch: Batch, tracks: TrackBuffer, settings: CameraSettings, *, is_view_trusted: bool = True
    ) -> list[Measure]:
        """Return the measures of the seconds that `batch` completes. `tracks` must already contain it.

        The zones and lines in `settings` have values only if `is_view_trusted`.
        """
        self._handle_discontinuity(batch, tracks)
        self._sync_line_counters(batch, settings)
        if is_view_trusted and self._line_counters:
            segments = build_new_segments(tracks.records, tracks.paths)
            for counter in self._line_counters.values():
                counter.add_segments(segments, batch.ended_track_ids, batch.calibration)
        self._estimator.update(batch, tracks)
        self._update_observed_interval(batch)
        measures: list[Measure] = []
        for time_s in self._pop_due_seconds(batch):
            measures.extend(self._measure_second(batch, settings, time_s, is_view_trusted))
        self._sampler.retain_ended_tracks(tracks)
        return measures

    def _handle_discontinuity(self, batch: Batch, tracks: TrackBuffer) -> None:
        """Drop the state that does not apply to `batch` and `tracks`."""
        if batch.fault == "moved":
            self._walkable_area = WalkableArea()
            self._reset_track_state(start_s=_get_earliest_time_s(batch))
        elif batch.epoch != self._epoch:
            self._reset_track_state()
        elif tracks is not self._tracks:
            # Some batches are missing, and the buffer has restarted: the seconds before `batch` are unknown.
            self._observed_end_s = -math.inf
        self._epoch = batch.epoch
        self._tracks = tracks

    def _reset_track_state(self, start_s: float = -math.inf) -> None:
        """Drop what was derived from the tracks, and ignore their points before `start_s` (seconds)."""
        self._sampler = TrackSampler(start_s)
        self._estimator = OccupancyEstimator()
        self._entry_times_s: dict[str, dict[float, int]] = {}  # by zone name and track id

    def _sync_line_counters(self, batch: Batch, settings: CameraSettings) -> None:
        """Keep one counter per line in `settings`. A line whose endpoints have changed restarts from zero."""
        counters = {}
        for name, line in settings.lines.items():
            endpoints_px = np.array(line.ends) * batch.view.px_per_unit
            counter = self._line_counters.get(name)
            if counter is None or not (counter.endpoints_px == endpoints_px).all():
                counter = LineCounter(endpoints_px, y_is_up=batch.view.px_per_unit != 1)
            counters[name] = counter
        self._line_counters = counters

    def _update_observed_interval(self, batch: Batch) -> None:
        if not batch.view.has_frames:
            self._observed_start_s = -math.inf
            self._observed_end_s = math.inf
        elif batch.regions is not None and not batch.fault:
            if not 0 <= batch.until_s - self._observed_end_s <= MAX_BATCH_GAP_S:
                # The camera delays its first seconds, but tracks them.
                self._observed_start_s = min(_get_earliest_time_s(batch), batch.until_s - 1)
            self._observed_end_s = batch.until_s

    def _pop_due_seconds(self, batch: Batch) -> range:
        """Return the unmeasured seconds that `batch` completes, and advance past them."""
        base_lag_s = VIDEO_LAG_S if batch.view.has_frames else TRAJECTORY_LAG_S
        if batch.view.has_frames and not batch.fault and self._observed_start_s == math.inf:
            base_lag_s = STARTUP_LAG_S
        lag_s = max(base_lag_s, min(MIN_LAG_FRAMES / batch.view.fps, MAX_FILLED_GAP_S))
        last_s = math.ceil(batch.until_s) if batch.is_last else math.floor(batch.until_s - lag_s)
        if self._next_s is None:
            self._next_s = 0 if batch.frame_times_s else math.ceil(_get_earliest_time_s(batch))
        elif abs(batch.until_s - self._next_s) > MAX_FILLED_GAP_S:
            self._next_s = math.floor(batch.until_s if batch.frame_times_s else _get_earliest_time_s(batch))
        due_s = range(self._next_s, last_s + 1)
        self._next_s = max(self._next_s, due_s.stop)
        return due_s

    def _measure_second(
        self, batch: Batch, settings: CameraSettings, time_s: int, is_view_trusted: bool
    ) -> Iterator[Measure]:
        # The row after a recording's end exists for its last crossings.
        sample_s = min(time_s, batch.until_s)
        calibration = batch.calibration
        sample = _Sample(time_s, self._sampler.sample_tracks(self._tracks, sample_s, calibration), calibration)
        is_observed = self._observed_start_s <= sample_s <= self._observed_end_s
        if calibration:
            self._walkable_area.add_positions(sample.tracks.track_ids, sample.tracks.feet_px, calibration)
        if is_observed:
            yield self._measure_area("", sample, None, self._walkable_area.area_m2 if calibration else None)
        else:
            yield Measure(self._camera, "", time_s)
        for name, zone in settings.zones.items():
            if is_observed and is_view_trusted:
                polygon_px = np.array(zone.polygon) * batch.view.px_per_unit
                area_m2 = compute_area_m2(polygon_px, calibration) if calibration else None
                yield self._measure_area(name, sample, polygon_px, area_m2, zone.capacity)
            else:
                yield Measure(self._camera, name, time_s, capacity=zone.capacity)
        for name, counter in self._line_counters.items():
            flow_limit = get_flow_limit(settings.lines[name])
            if is_observed and is_view_trusted:
                counter.count_crossings(time_s)
                yield Measure(
                    self._camera,
                    name,
                    time_s,
                    crossed_in=counter.crossed_in,
                    crossed_out=counter.crossed_out,
                    flow_per_m_min=_round_optional(counter.compute_flow_per_m_min(calibration), 1),
                    flow_limit=flow_limit,
                )
            else:
                yield Measure(self._camera, name, time_s, flow_limit=flow_limit)

    def _measure_area(
        self,
        name: str,
        sample: _Sample,
        polygon_px: FloatArray | None,
        area_m2: float | None,
        capacity: int | None = None,
    ) -> Measure:
        """Measure the zone `name`, or the whole view if `polygon_px` is None."""
        feet_px = sample.tracks.feet_px
        selection = slice(None) if polygon_px is None else contains_points(polygon_px, feet_px)
        speeds_mps = sample.tracks.speeds_mps[selection]
        finite_mps = speeds_mps[np.isfinite(speeds_mps)]
        speed_mps = float(finite_mps.sum()) / len(finite_mps) if len(finite_mps) else None
        person_count = float(len(speeds_mps))
        estimate = self._estimator.estimate_count_and_speed(polygon_px, sample.time_s, feet_px[selection])
        is_estimate = estimate is not None
        if estimate:
            person_count, speed_mps = estimate
        density = person_count / area_m2 if area_m2 else None
        if density and density > MAX_DENSITY_PER_M2 and (is_estimate or person_count > MAX_DENSITY_PER_M2):
            reliable_count = None if is_estimate else person_count
            return Measure(self._camera, name, sample.time_s, people=reliable_count, capacity=capacity)
        queue_length = longest_dwell_s = None
        if name and sample.calibration:
            queue_length, longest_dwell_s = self._measure_queue(name, sample, selection)
        return Measure(
            self._camera,
            name,
            sample.time_s,
            people=round(person_count),
            density_per_m2=_round_optional(density, 3),
            speed_mps=_round_optional(speed_mps, 2),
            level=get_service_level(density),
            capacity=capacity,
            waiting=queue_length,
            wait_s=longest_dwell_s,
            estimate=is_estimate,
        )

    def _measure_queue(self, name: str, sample: _Sample, selection: BoolArray | slice) -> tuple[int, int | None]:
        """Return the count of people in the zone `name` below walking speed, and their longest time in it (seconds)."""
        track_ids = sample.tracks.track_ids[selection]
        previous_times_s = self._entry_times_s.get(name, {})
        entry_times_s = {track_id: previous_times_s.get(track_id, sample.time_s) for track_id in track_ids.tolist()}
        self._entry_times_s[name] = entry_times_s
        slow_track_ids = track_ids[sample.tracks.speeds_mps[selection] < WALKING_THRESHOLD_MPS]
        dwells_s = [sample.time_s - entry_times_s[track_id] for track_id in slow_track_ids]
        return len(dwells_s), max(dwells_s, default=None)


class StandaloneMeasureCalculator:
    """Computes the measures of `camera` from a buffer of its own, for a method that keeps no `TrackBuffer`."""

    def __init__(self, camera: str) -> None:
        self._calculator = MeasureCalculator(camera)
        self._tracks = TrackBuffer()
        self._epoch: int | None = None

    def update(self, batch: Batch, settings: CameraSettings) -> list[Measure]:
        """Return the measures of the seconds that `batch` completes, for the zones and lines in `settings`."""
        if batch.epoch != self._epoch:
            self._epoch = batch.epoch
            self._tracks = TrackBuffer()
        self._tracks.update(batch.points, batch.ended_track_ids, batch.calibration)
        return self._calculator.update(batch, self._tracks, settings)


def _get_earliest_time_s(batch: Batch) -> float:
    return float(batch.points[:, TIME_COLUMN].min(initial=batch.until_s))


def _round_optional(value: float | None, digits: int) -> float | None:
    return None if value is None else round(value, digits)
