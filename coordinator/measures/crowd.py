"""Person counts and densities at the end of one batch, from tracks and from regions. The crowd rules read them.

Unlike a `Measure`, they do not lag, and they apply to any subset of the people in view.
"""

import math
from functools import cached_property
from itertools import filterfalse
from typing import NamedTuple

import numpy as np
from numba import njit

from common.geometry.arrays import BoolArray, FloatArray, IntArray
from common.geometry.calibration import Calibration, Point
from common.protocol.messages import GRID_COLUMNS, GRID_ROWS, Batch
from common.trajectories.track_buffer import TrackBuffer
from coordinator.measures.regions import (
    REGION_MOVING_RATIO,
    REGION_PERSON_COUNT,
    REGION_SPEED_MPS,
    REGION_X,
    REGION_Y,
    build_region_table,
)
from coordinator.records.alerts import Box
from coordinator.records.measure import Measure

DENSITY_RADIUS_M = 1.1  # within which the local density is measured around a person
MIN_AGREEMENT_RATIO = 0.7  # of a count, which the other source (tracks or regions) must confirm
MIN_REGION_WEIGHT_RATIO = 0.1  # of the largest region's person count; regions below it are outside the crowd's box


class CrowdEstimate(NamedTuple):
    """A subset of the people in view. Estimates are ordered by `person_count`."""

    person_count: float
    centroid_px: Point
    speed_mps: float
    area_px: Box


_EMPTY_CROWD_FIELDS = 0.0, (0.0, 0.0), 0.0, (0.0, 0.0, 0.0, 0.0)
EMPTY_CROWD = CrowdEstimate(*_EMPTY_CROWD_FIELDS)


class CrowdMeasures:
    """Measures the people in view after `batch`, in metres by `calibration`.

    Masks have one entry for each of `tracks`, and `present_mask` selects those that are currently observed.
    `view_measure` is the latest measure of the whole view, if any.
    """

    def __init__(
        self,
        batch: Batch,
        calibration: Calibration,
        tracks: TrackBuffer,
        present_mask: BoolArray,
        view_measure: Measure | None,
    ) -> None:
        self.regions = build_region_table(batch)
        self._view = batch.view
        self._calibration = calibration
        self._tracks = tracks
        self._present_mask = present_mask
        self._view_measure = view_measure

    @cached_property
    def positions_m(self) -> FloatArray:
        """Each person's ground-plane position, with shape (people, 2)."""
        return self._tracks.compute_positions_m(self._calibration)

    @cached_property
    def _region_crowd(self) -> CrowdEstimate:
        return self.estimate_from_regions(self.regions)

    def estimate_from_tracks(self, selection_mask: BoolArray, speeds_mps: FloatArray | None = None) -> CrowdEstimate:
        """Estimate the crowd of the people in `selection_mask`. `speeds_mps` defaults to the tracks' speeds."""
        if speeds_mps is None:
            speeds_mps = self._tracks.speeds_mps
        indices = selection_mask.nonzero()[0]
        if not len(indices):
            return EMPTY_CROWD
        # Python's reductions are faster than NumPy's on so few values.
        xs_px = self._tracks.xs_px[indices].tolist()
        ys_px = self._tracks.ys_px[indices].tolist()
        known_speeds_mps = list(filterfalse(math.isnan, speeds_mps[indices].tolist()))
        return CrowdEstimate(
            person_count=float(len(indices)),
            centroid_px=(sum(xs_px) / len(indices), sum(ys_px) / len(indices)),
            speed_mps=sum(known_speeds_mps) / max(len(known_speeds_mps), 1),
            area_px=(min(xs_px), min(ys_px), max(xs_px), max(ys_px)),
        )

    def estimate_from_regions(self, regions: FloatArray, *, moving_only: bool = False) -> CrowdEstimate:
        """Estimate the crowd in `regions`, rows of the region table; with `moving_only`, only its moving people."""
        if not len(regions):
            return EMPTY_CROWD
        width, height = self._view.size or (0, 0)
        half_width_px = width / GRID_COLUMNS / 2
        half_height_px = height / GRID_ROWS / 2
        return CrowdEstimate(*_aggregate_regions(regions, moving_only, half_width_px, half_height_px))

    def estimate_whole_crowd(self) -> CrowdEstimate:
        """Estimate all people in view.

        On video, both sources must agree: illumination changes fill regions, and a nearby person splits into tracks.
        """
        track_crowd = self.estimate_from_tracks(self._present_mask)
        if not self._view.has_frames:
            return track_crowd
        smaller, larger = sorted([track_crowd, self._region_crowd])
        return larger._replace(person_count=min(larger.person_count, smaller.person_count / MIN_AGREEMENT_RATIO))

    def include_occluded_people(self, crowd: CrowdEstimate) -> CrowdEstimate:
        """Return the dense `crowd` with the view's count, if that is an estimate: tracks then miss most people."""
        if self._view_measure and self._view_measure.estimate and self._view_measure.people:
            return crowd._replace(person_count=self._view_measure.people)
        return crowd

    def compute_local_densities(self, selection_mask: BoolArray) -> FloatArray:
        """Return the density, in people/m², around each person in `selection_mask`, and 0 for the others.

        If the view's measure includes occluded people, each track represents several people.
        """
        people_per_track = 1.0
        if self._view_measure and self._view_measure.estimate:
            track_count = max(int(np.count_nonzero(self._present_mask)), 1)
            people_per_track = max((self._view_measure.people or 0) / track_count, 1)
        counts = np.zeros(len(selection_mask))
        counts[selection_mask] = _count_neighbours(
            self.positions_m[selection_mask], self.positions_m[self._present_mask], DENSITY_RADIUS_M
        )
        return people_per_track * counts / (math.pi * DENSITY_RADIUS_M**2)

    def compute_region_densities(self, regions: FloatArray) -> FloatArray:
        """Return the density, in people/m², of each of `regions`, rows of the region table."""
        width, height = self._view.size or (0, 0)
        pixel_areas_m2 = self._calibration.compute_pixel_area_m2(regions[:, REGION_X : REGION_Y + 1])
        areas_m2 = pixel_areas_m2 * width * height / (GRID_COLUMNS * GRID_ROWS)
        return regions[:, REGION_PERSON_COUNT] / areas_m2

    def compute_adjacent_mask(self, selection_mask: BoolArray) -> BoolArray:
        """Return the present people whose density neighbourhood overlaps that of a person in `selection_mask`."""
        counts = _count_neighbours(self.positions_m, self.positions_m[selection_mask], 2 * DENSITY_RADIUS_M)
        return self._present_mask & (counts > 0)


@njit(cache=True)
def _aggregate_regions(
    regions: FloatArray, moving_only: bool, half_width_px: float, half_height_px: float
) -> tuple[float, Point, float, Box]:
    """Return the fields of a `CrowdEstimate`. `half_width_px` and `half_height_px` are those of one region."""
    person_count = max_weight = x_sum = y_sum = speed_sum_mps = 0.0
    weights = np.empty(len(regions))
    for row, region in enumerate(regions):
        moving_count = region[REGION_PERSON_COUNT] * region[REGION_MOVING_RATIO]
        weight = moving_count if moving_only else region[REGION_PERSON_COUNT]
        weights[row] = weight
        person_count += weight
        max_weight = max(max_weight, weight)
        x_sum += weight * region[REGION_X]
        y_sum += weight * region[REGION_Y]
        speed_sum_mps += moving_count * region[REGION_SPEED_MPS]
    if not person_count:
        return _EMPTY_CROWD_FIELDS
    left = top = math.inf
    right = bottom = -math.inf
    for row, region in enumerate(regions):
        if weights[row] >= MIN_REGION_WEIGHT_RATIO * max_weight:
            left = min(left, region[REGION_X])
            top = min(top, region[REGION_Y])
            right = max(right, region[REGION_X])
            bottom = max(bottom, region[REGION_Y])
    area_px = left - half_width_px, top - half_height_px, right + half_width_px, bottom + half_height_px
    centroid_px = x_sum / person_count, y_sum / person_count
    return person_count, centroid_px, speed_sum_mps / person_count, area_px


def _count_neighbours(queries_m: FloatArray, positions_m: FloatArray, radius_m: float) -> IntArray:
    """Count, for each of `queries_m`, the `positions_m` within `radius_m`."""
    from scipy.spatial import cKDTree  # The import takes 0.1 s, and only a slow crowd needs it.

    return np.asarray(cKDTree(positions_m).query_ball_point(queries_m, radius_m, return_length=True))
