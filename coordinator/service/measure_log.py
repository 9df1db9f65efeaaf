"""Passes the measures of each evaluated batch to the store, which commits them with the camera's stream position."""

import math
from collections.abc import Callable

import numpy as np
from msgspec.structs import replace

from common.geometry.arrays import FloatArray
from common.protocol.messages import Batch
from coordinator.camera_stages import CameraStages
from coordinator.measures.meter import MAX_FILLED_GAP_S
from coordinator.measures.regions import count_people_by_region
from coordinator.records.measure import Measure
from coordinator.storage import measures as measure_storage
from coordinator.storage.measures import (
    GRID_CELL_COUNT,
    HEATMAP_INTERVAL_S,
    MINUTE_S,
    HeatmapAccumulator,
    MinuteAccumulator,
)
from coordinator.storage.store import Store

# While the disk is full: about 50 MB, or over two hours of 80 cameras with three measurement sites each.
MAX_PENDING_ROW_COUNT = 50_000


class MeasureLog:
    """Aggregates measures into rows of `store`. `get_phase_at` maps Unix seconds to the phase of a row."""

    def __init__(self, store: Store, get_phase_at: Callable[[float], str]) -> None:
        self._store = store
        self._get_phase_at = get_phase_at
        measure_storage.register_sql_functions(store.database)
        self._watermarks_s = measure_storage.load_measure_watermarks(store.database)
        # By camera name and line name: the cumulative inward and outward crossings.
        self._crossing_totals: dict[str, dict[str, tuple[int, int]]] = {}
        # The increments since the last commit.
        self._pending_minutes: dict[tuple[int, str, str], MinuteAccumulator] = {}
        self._pending_heatmaps: dict[tuple[int, str, str], HeatmapAccumulator] = {}
        self._pending_site_counts: dict[int, tuple[float, int]] = {}

    def register_camera(self, camera_name: str, stages: CameraStages) -> None:
        """Count the crossings of `camera_name` from the totals with which its new `stages` start."""
        self._crossing_totals[camera_name] = {
            site_name: (measure.crossed_in or 0, measure.crossed_out or 0)
            for site_name, measure in stages.latest_measures.items()
        }

    def record_batch(self, batch: Batch, stages: CameraStages) -> None:
        """Add the seconds that `stages` just measured from `batch`. At `MAX_PENDING_ROW_COUNT` they are dropped."""
        known_measures = [
            self._convert_to_crossing_deltas(measure)
            for measure in stages.measures
            if measure.people is not None or measure.crossed_in is not None
        ]
        # After a restart, a batch with delayed points measures some seconds again.
        watermark_s = self._watermarks_s.get(batch.camera, -math.inf)
        new_measures = [measure for measure in known_measures if not 0 <= watermark_s - measure.t_s < MAX_FILLED_GAP_S]
        pending_row_count = len(self._pending_minutes) + len(self._pending_heatmaps) + len(self._pending_site_counts)
        if not new_measures or pending_row_count >= MAX_PENDING_ROW_COUNT:
            return

        for measure in new_measures:
            self._add_to_minute(measure)
        view_measures = [measure for measure in new_measures if not measure.place]
        for measure in view_measures:
            person_count, camera_count = self._pending_site_counts.get(measure.t_s, (0, 0))
            person_count += measure.people or 0
            camera_count += 1
            self._pending_site_counts[measure.t_s] = person_count, camera_count
            measure_storage.upsert_site_person_count(self._store, measure.t_s, person_count, camera_count)
        frame_size = batch.view.size
        if view_measures and frame_size and all(frame_size):
            is_estimate = bool(view_measures[-1].estimate)
            region_counts = _compute_region_counts(batch, frame_size, stages, is_estimate=is_estimate)
            self._add_to_heatmap(view_measures, frame_size, region_counts)
        self._watermarks_s[batch.camera] = new_measures[-1].t_s
        measure_storage.save_measure_watermark(self._store, batch.camera, new_measures[-1].t_s)

    def clear_pending_rows(self) -> None:
        """Discard the increments. Call this after every successful commit, or the same seconds are added again."""
        self._pending_minutes.clear()
        self._pending_heatmaps.clear()
        self._pending_site_counts.clear()

    def _convert_to_crossing_deltas(self, measure: Measure) -> Measure:
        """Replace the cumulative crossings in a line's `measure` with those of one second."""
        if measure.crossed_in is None or measure.crossed_out is None:
            return measure
        totals_by_line = self._crossing_totals[measure.camera]
        previous_in, previous_out = totals_by_line.get(measure.place, (0, 0))
        if measure.crossed_in < previous_in or measure.crossed_out < previous_out:
            # The line was redrawn, which resets its counters.
            previous_in = 0
            previous_out = 0
        totals_by_line[measure.place] = measure.crossed_in, measure.crossed_out
        return replace(
            measure, crossed_in=measure.crossed_in - previous_in, crossed_out=measure.crossed_out - previous_out
        )

    def _add_to_minute(self, measure: Measure) -> None:
        minute_start_s = measure.t_s // MINUTE_S * MINUTE_S
        key = minute_start_s, measure.camera, measure.place
        minute = self._pending_minutes.setdefault(key, MinuteAccumulator(self._get_phase_at(minute_start_s)))
        minute.add_measure(measure)
        measure_storage.upsert_minute(self._store, key, minute)

    def _add_to_heatmap(
        self, view_measures: list[Measure], frame_size: tuple[int, int], region_counts: FloatArray
    ) -> None:
        latest_measure = view_measures[-1]
        interval_start_s = latest_measure.t_s // HEATMAP_INTERVAL_S * HEATMAP_INTERVAL_S
        minute_start_s = latest_measure.t_s // MINUTE_S * MINUTE_S
        key = interval_start_s, latest_measure.camera, self._get_phase_at(minute_start_s)
        heatmap = self._pending_heatmaps.setdefault(key, HeatmapAccumulator())
        heatmap.observed_s += len(view_measures)
        heatmap.person_s += region_counts * len(view_measures)
        measure_storage.upsert_heatmap(self._store, key, frame_size, heatmap)


def _compute_region_counts(
    batch: Batch, frame_size: tuple[int, int], stages: CameraStages, *, is_estimate: bool
) -> FloatArray:
    """Return the people in each region: by foot point or, if `is_estimate`, from the camera's occupancy estimate."""
    if not is_estimate:
        tracks = stages.tracks
        return count_people_by_region(tracks.records, tracks.compute_active_mask(), float(batch.until_s), *frame_size)
    region_counts = np.zeros(GRID_CELL_COUNT)
    for region in batch.regions or ():
        region_counts[region.cell_index] = region.person_count_tenths / 10
    return region_counts
