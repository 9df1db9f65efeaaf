"""Estimates the size of a crowd on video whose people cannot be tracked individually.

Occupancy gives the count while ground is visible between people. Once it saturates, a crowd can grow fourfold with
the same occupancy, so tracks that join the crowd are added and tracks that leave it are subtracted.
"""

import math
from collections import deque

import numpy as np

from common.geometry.arrays import FloatArray, IntArray
from common.geometry.calibration import Point
from common.geometry.quantile import compute_quantile
from common.protocol.messages import GRID_COLUMNS, GRID_ROWS, MIN_TRACKING_FPS, Batch
from common.trajectories.track_buffer import TrackBuffer
from coordinator.measures.areas import contains_points
from coordinator.measures.regions import (
    REGION_COLUMN_COUNT,
    REGION_MOVING_RATIO,
    REGION_OCCUPANCY_PERCENT,
    REGION_PERSON_COUNT,
    REGION_SPEED_MPS,
    REGION_X,
    REGION_Y,
    build_region_table,
    compute_foot_rows_px,
)

CROWDED_OCCUPANCY_PERCENT = 60  # above it, people in a region occlude each other
MIN_CROWDED_PERSON_COUNT = 5.0  # in such regions, before the tracks are unreliable
FOREGROUND_RECALL = 0.77  # the fraction of people that occupancy counts: part of each body matches the background
STRIP_COUNT = 4  # vertical strips of the frame that are counted separately
MAX_OCCLUDED_RATIO = 4.0  # occluded people per visible person
CROWD_DEPTH_M = 2.0  # a crowd that moves this far has been replaced, even through an exit that it occludes
CROWD_TIMEOUT_S = 10.0  # without a crowd, after which the occluded count is reset
CROWD_MARGIN_CELLS = 1.5  # from a crowded region's centre; covers the adjacent regions
CROWD_SPEED_QUANTILE = 0.25  # of its regions; the faster ones show people who join it or pass it
# The points at which a region's ground is sampled: x in region widths from its centre, y from its far feet (0) to its
# near ones (1). Few people are at either extreme.
GROUND_SAMPLES = np.array([(x, y) for x in (-1 / 3, 0, 1 / 3) for y in (0.25, 0.42, 0.58, 0.75)])
# The columns that the estimator appends to a region table.
REGION_FAR_FOOT_Y = REGION_COLUMN_COUNT
REGION_NEAR_FOOT_Y = REGION_COLUMN_COUNT + 1


class OccupancyEstimator:
    """Estimates person counts from region occupancy, including the people who are occluded."""

    def __init__(self) -> None:
        # Several tables are kept, because measures lag behind the batches.
        self._recent_regions: deque[tuple[float, FloatArray | None]] = deque(maxlen=4)
        self._total_count = 0.0
        self._frame_size = 1, 1
        self._last_batch_s = -math.inf
        self._last_crowded_s = -math.inf

    def update(self, batch: Batch, tracks: TrackBuffer) -> None:
        """Record the corrected region table of `batch`, which `tracks` must already contain."""
        self._frame_size = batch.view.size or (1, 1)
        self._recent_regions.append((batch.until_s, self._build_corrected_regions(batch, tracks)))

    def _build_corrected_regions(self, batch: Batch, tracks: TrackBuffer) -> FloatArray | None:
        """Return the region table of `batch` with corrected person counts, or None if the tracks are reliable."""
        interval_s = min(abs(batch.until_s - self._last_batch_s), CROWD_TIMEOUT_S)
        self._last_batch_s = batch.until_s
        if not batch.regions:
            return None
        is_trackable = batch.view.fps >= MIN_TRACKING_FPS
        if is_trackable and not any(region.occupied_percent >= CROWDED_OCCUPANCY_PERCENT for region in batch.regions):
            return None
        regions = build_region_table(batch)
        regions = np.hstack([regions, compute_foot_rows_px(batch, regions)])
        regions[:, REGION_PERSON_COUNT] /= FOREGROUND_RECALL * (100 / batch.count_correction_percent)
        crowded_mask = regions[:, REGION_OCCUPANCY_PERCENT] >= CROWDED_OCCUPANCY_PERCENT
        crowded_count = float(regions[crowded_mask, REGION_PERSON_COUNT].sum())
        if crowded_count < MIN_CROWDED_PERSON_COUNT:
            return None if is_trackable else regions

        visible_count = float(regions[:, REGION_PERSON_COUNT].sum())
        self._update_total_count(batch, tracks, regions[crowded_mask], visible_count)
        speeds_mps = regions[crowded_mask, REGION_MOVING_RATIO] * regions[crowded_mask, REGION_SPEED_MPS]
        moved_m = interval_s * compute_quantile(speeds_mps.tolist(), CROWD_SPEED_QUANTILE)
        occluded_count = min(max(self._total_count - visible_count, 0), MAX_OCCLUDED_RATIO * crowded_count)
        occluded_count *= math.exp(-moved_m / CROWD_DEPTH_M)
        self._total_count = min(self._total_count, visible_count + occluded_count)
        self._last_crowded_s = batch.until_s

        regions[crowded_mask, REGION_PERSON_COUNT] *= 1 + occluded_count / crowded_count
        return regions

    def _update_total_count(
        self, batch: Batch, tracks: TrackBuffer, crowded_regions: FloatArray, visible_count: float
    ) -> None:
        """Add the entries and subtract the exits of `batch`; for a new crowd, restart from `visible_count`."""
        if abs(batch.until_s - self._last_crowded_s) > CROWD_TIMEOUT_S:
            self._total_count = max(visible_count, len(tracks) - len(tracks.ended_indices))
            return
        new_indices = (tracks.first_new_s == tracks.first_observed_s).nonzero()[0].tolist()
        entries_px = [tracks[index].first_point[1:] for index in new_indices]
        exits_px = [tracks[index].foot_px for index in tracks.ended_indices]
        entry_count = _count_outside_crowd(entries_px, crowded_regions, batch)
        exit_count = _count_outside_crowd(exits_px, crowded_regions, batch)
        self._total_count += entry_count - exit_count

    def estimate_count_and_speed(
        self, polygon_px: FloatArray | None, time_s: float, feet_px: FloatArray
    ) -> tuple[float, float] | None:
        """Return the person count and mean speed (m/s) in `polygon_px` (None: the whole view) at `time_s`.

        Return None if the tracks, whose foot points in that area are `feet_px`, are the better measurement.
        """
        _, regions = min(self._recent_regions, key=lambda entry: abs(entry[0] - time_s))
        if regions is None:
            return None
        if polygon_px is not None:
            regions = regions.copy()
            regions[:, REGION_PERSON_COUNT] *= _compute_zone_fractions(regions, polygon_px, self._frame_size[0])
        # Regions and tracks miss different people, so each vertical strip uses the higher count.
        region_counts = self._count_by_strip(regions[:, REGION_X], regions[:, REGION_PERSON_COUNT])
        track_counts = self._count_by_strip(feet_px[:, 0], None)
        person_count = float(np.maximum(region_counts, track_counts).sum())
        if person_count <= len(feet_px):
            return None
        moving_counts = regions[:, REGION_PERSON_COUNT] * regions[:, REGION_MOVING_RATIO]
        return person_count, float(moving_counts @ regions[:, REGION_SPEED_MPS] / region_counts.sum())

    def _count_by_strip(self, xs_px: FloatArray, weights: FloatArray | None) -> FloatArray | IntArray:
        strip_indices = np.clip(xs_px * STRIP_COUNT // self._frame_size[0], 0, STRIP_COUNT - 1).astype(int)
        return np.bincount(strip_indices, weights, STRIP_COUNT)


def _compute_zone_fractions(regions: FloatArray, polygon_px: FloatArray, frame_width_px: int) -> FloatArray:
    """Return the fraction of the people in each of `regions` who stand in `polygon_px`.

    The grid of regions spans `frame_width_px`.
    """
    xs_px = regions[:, [REGION_X]] + GROUND_SAMPLES[:, 0] * frame_width_px / GRID_COLUMNS
    far_ys_px = regions[:, [REGION_FAR_FOOT_Y]]
    ys_px = far_ys_px + GROUND_SAMPLES[:, 1] * (regions[:, [REGION_NEAR_FOOT_Y]] - far_ys_px)
    is_inside = contains_points(polygon_px, np.column_stack([xs_px.ravel(), ys_px.ravel()]))
    return np.asarray(is_inside.reshape(xs_px.shape).mean(axis=1))


def _count_outside_crowd(feet_px: list[Point], crowded_regions: FloatArray, batch: Batch) -> int:
    """Count the `feet_px` that are not in or adjacent to `crowded_regions`, where tracks start and end spuriously."""
    cell_size_px = np.divide(batch.view.size or (1, 1), (GRID_COLUMNS, GRID_ROWS))
    centres_px = crowded_regions[:, [REGION_X, REGION_Y]]
    outside_count = 0
    for foot_px in feet_px:
        distances_cells = (abs(centres_px - foot_px) / cell_size_px).max(axis=1)
        if distances_cells.min() > CROWD_MARGIN_CELLS:
            outside_count += 1
    return outside_count
