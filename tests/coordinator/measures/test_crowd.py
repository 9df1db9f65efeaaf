"""`CrowdMeasures` counts people and computes densities from tracks and regions."""

import math

import numpy as np
import pytest

from common.geometry.calibration import Calibration
from common.protocol.messages import GRID_COLUMNS, GRID_ROWS, Batch, Region, ViewMetadata
from common.trajectories.track_buffer import TrackBuffer
from coordinator.measures.crowd import DENSITY_RADIUS_M, MIN_AGREEMENT_RATIO, CrowdMeasures
from coordinator.records.measure import Measure

CALIBRATION = Calibration.from_matrix(np.eye(3), "given")
FRAME_SIZE = 2 * GRID_COLUMNS, 2 * GRID_ROWS  # each region covers 4 m²


def measure_crowd(xs_m, *, region_person_count=None, view_measure=None):
    """Return the measures of people at `xs_m`. With `region_person_count`, the input is a video with one region."""
    tracks = TrackBuffer()
    tracks.update(np.array([(track_id, 0, x, 0, 0, 0) for track_id, x in enumerate(xs_m)], float), [], CALIBRATION)
    has_frames = region_person_count is not None
    regions = [Region(0, 50, 10 * region_person_count, 0, 0)] if has_frames else None
    batch = Batch("gate", 1, 1, 0, ViewMetadata(FRAME_SIZE, 5, has_frames=has_frames), regions=regions)
    return CrowdMeasures(batch, CALIBRATION, tracks, np.full(len(xs_m), True), view_measure)


def test_whole_crowd_without_frames_is_the_tracks():
    crowd = measure_crowd([0, 1, 5]).estimate_whole_crowd()
    assert (crowd.person_count, crowd.centroid_px, crowd.area_px) == (3, (2, 0), (0, 0, 5, 0))


@pytest.mark.parametrize(("track_count", "region_person_count"), [(2, 20), (20, 2)])
def test_count_on_video_is_limited_by_the_lower_source(track_count, region_person_count):
    measures = measure_crowd(range(track_count), region_person_count=region_person_count)
    assert measures.estimate_whole_crowd().person_count == pytest.approx(2 / MIN_AGREEMENT_RATIO)


@pytest.mark.parametrize(("is_estimate", "expected_count"), [(False, 3), (True, 74)])
def test_dense_crowd_has_the_count_of_the_view_if_that_is_an_estimate(is_estimate, expected_count):
    measures = measure_crowd([0, 1, 2], view_measure=Measure("gate", "", 0, people=74, estimate=is_estimate))
    assert measures.include_occluded_people(measures.estimate_whole_crowd()).person_count == expected_count


@pytest.mark.parametrize(
    ("view_measure", "people_per_track"), [(None, 1), (Measure("gate", "", 0, people=6, estimate=True), 2)]
)
def test_local_density_counts_neighbours_including_occluded_people(view_measure, people_per_track):
    densities = measure_crowd([0, 1, 5], view_measure=view_measure).compute_local_densities(np.full(3, True))
    assert densities * math.pi * DENSITY_RADIUS_M**2 == pytest.approx(people_per_track * np.array([2, 2, 1]))


def test_region_density_is_its_count_over_its_ground_area():
    measures = measure_crowd([0], region_person_count=8)
    assert measures.compute_region_densities(measures.regions) == pytest.approx([2])
