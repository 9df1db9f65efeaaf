"""Measures a crowd without tracking individuals: the occupancy and the optical flow of each region."""

from collections import deque

import cv2
import numpy as np
from numba import njit

from common.geometry.arrays import BoolArray, ByteArray, FloatArray
from common.geometry.calibration import Calibration
from common.protocol.messages import FOOT_STEPS_PER_CELL, GRID_COLUMNS, GRID_ROWS, MIN_TRACKING_FPS, Region
from common.trajectories.speed import MAX_TYPICAL_WALKING_MPS
from edge.motion.foot_rows import estimate_foot_rows_px
from edge.motion.point_tracks import FIELD_FRAME_COUNT, compute_velocity_field
from edge.motion.region_speeds import compute_region_speeds_mps
from edge.records.blobs import SILHOUETTE_IOU
from edge.records.detections import HEIGHT, WIDTH, X, Y
from edge.records.foreground import NON_SHADOW_BIT, STATIC_DIFFERENCE_THRESHOLD, Foreground
from edge.records.height_map import HeightMap
from edge.records.silhouette import BODY_AREA_RATIO
from edge.records.velocity_field import VelocityField

GRID_SIZE = GRID_COLUMNS, GRID_ROWS
GRID_SHAPE = GRID_ROWS, GRID_COLUMNS
REGION_COUNT = GRID_ROWS * GRID_COLUMNS
REGION_CENTRE_ROWS = np.arange(REGION_COUNT)[:, None] // GRID_COLUMNS + 0.5
MIN_FRAME_COUNT = 3  # over which change is measured
MAX_FLOW_INTERVAL_S = 0.3  # between frames; a runner then leaves the search range, so fast flow is an error
SAMPLE_STRIDE_PX = 2  # between the pixels at which occupancy is measured
# Grey levels between two frames; ghosts, lighting and stationary people change less.
FRAME_DIFFERENCE_THRESHOLD = STATIC_DIFFERENCE_THRESHOLD // 2
MOVING_PERSON_CHANGED_RATIO = 0.5  # at least this fraction of a moving person's pixels changes
MIN_OCCUPANCY = 0.04  # of a region; less is noise
SINGLE_PERSON_IOU_THRESHOLD = 0.6  # a blob that matches the silhouette better is one person, whatever the height map
SATURATION_OCCUPANCY = 0.9  # above it, occupancy no longer indicates how many people are occluded
DENSE_OCCUPANCY_THRESHOLD = 0.6  # a region with more is full
COUNT_CORRECTION_DECAY = 0.95  # the weight that earlier inferences keep at each new one
MAX_COUNT_CORRECTION = 1.5  # the factor by which a neural detector may raise the count
ENTRY_SPEED_THRESHOLD_MPS = 0.15  # foreground that fills a region without ever moving this fast is lighting


class CrowdFlowEstimator:
    """Measures the regions of a view, whose `roi_mask` is 255 where people are detected."""

    def __init__(self, roi_mask: ByteArray) -> None:
        self._roi_mask = roi_mask
        self._frame_size = roi_mask.shape[1], roi_mask.shape[0]
        self._has_people = np.zeros(REGION_COUNT, np.bool_)
        self._occupancy_count_sum = 1.0  # a decaying sum of the counts from occupancy
        self._corrected_count_sum = 1.0  # the same, including a neural detector's counts
        self._recent_frames: deque[tuple[float, Foreground, FloatArray]] = deque(maxlen=FIELD_FRAME_COUNT)
        self.dense_crowd_mask: ByteArray | None = None
        """A mask of the regions that a crowd fills, which must never be absorbed into the background."""
        self.foot_offsets: list[int] = []
        """The `Batch.foot_offsets` of the latest regions."""

    @property
    def count_correction_percent(self) -> int:
        return round(100 * self._corrected_count_sum / self._occupancy_count_sum)

    def add_frame(self, time_s: float, foreground: Foreground, blobs: FloatArray) -> None:
        """Record the `foreground` and the `blobs` of the frame at `time_s` (seconds)."""
        self._recent_frames.append((time_s, foreground, blobs))

    def compute_velocity_field(self) -> VelocityField:
        """Return the velocities in the latest frame."""
        lumas = [(time_s, foreground.planes[0]) for time_s, foreground, _ in self._recent_frames]
        return compute_velocity_field(lumas, self._roi_mask)

    def resume_after_gap(self) -> None:
        """Resume after a gap in the frames, during which people may have entered any region."""
        self._recent_frames.clear()
        self._has_people[:] = True

    def measure_regions(
        self, field: VelocityField, height_map: HeightMap, calibration: Calibration, person_boxes: FloatArray | None
    ) -> list[Region] | None:
        """Return the occupied regions of the latest frame, or None before `MIN_FRAME_COUNT` frames.

        `field` is that frame's. `height_map` converts area to people, and `calibration` pixels to metres.
        `person_boxes` are neural detections.
        """
        if len(self._recent_frames) < MIN_FRAME_COUNT:
            return None
        oldest_s, oldest, _ = self._recent_frames[-MIN_FRAME_COUNT]
        latest_s, latest, blobs = self._recent_frames[-1]
        blobs = blobs[blobs[:, Y].argsort(kind="stable")]
        occupancies, changed_ratios, person_counts = _sample_regions(
            latest.pixel_flags, latest.planes[0], oldest.planes[0], blobs, height_map
        )
        speeds_mps = compute_region_speeds_mps(field, occupancies, blobs, height_map, calibration, self._frame_size)
        frame_interval_s = (latest_s - oldest_s) / (MIN_FRAME_COUNT - 1)
        if frame_interval_s > MAX_FLOW_INTERVAL_S and speeds_mps.any():
            # Few points survive such an interval, so a region without any gets the speed of the others.
            speeds_mps[speeds_mps == 0] = np.median(speeds_mps[speeds_mps > 0])
            speeds_mps = np.minimum(speeds_mps, MAX_TYPICAL_WALKING_MPS)
        nonzero_occupancies = np.maximum(occupancies, 0.01)
        moving_ratios = np.minimum(changed_ratios / nonzero_occupancies / MOVING_PERSON_CHANGED_RATIO, 1)
        detected_counts = np.zeros(REGION_COUNT) if person_boxes is None else self._count_boxes(person_boxes)

        self._has_people |= detected_counts > 0
        self._has_people |= speeds_mps * moving_ratios > ENTRY_SPEED_THRESHOLD_MPS
        self._has_people &= occupancies >= MIN_OCCUPANCY
        is_dense = self._has_people & (occupancies > DENSE_OCCUPANCY_THRESHOLD)
        self._update_dense_crowd_mask(is_dense.reshape(GRID_SHAPE))

        # The higher a region's occupancy, the more its people occlude each other.
        person_counts *= -np.log(1 - np.minimum(occupancies, SATURATION_OCCUPANCY)) / nonzero_occupancies
        if person_boxes is not None:
            self._update_count_correction(person_counts * self._has_people, detected_counts)
        self.foot_offsets = []
        if is_dense.any() or frame_interval_s >= 1 / MIN_TRACKING_FPS:
            foot_rows = estimate_foot_rows_px(latest.pixel_flags, height_map) * GRID_ROWS / self._frame_size[1]
            offsets = np.clip(foot_rows - REGION_CENTRE_ROWS, -GRID_ROWS, GRID_ROWS)[self._has_people]
            self.foot_offsets = np.rint(FOOT_STEPS_PER_CELL * offsets).astype(int).ravel().tolist()
        rows = np.column_stack(
            [np.arange(REGION_COUNT), 100 * occupancies, 10 * person_counts, 100 * moving_ratios, 10 * speeds_mps]
        )
        return [Region(*row) for row in np.rint(rows[self._has_people]).astype(int).tolist()]

    def _update_count_correction(self, occupancy_counts: FloatArray, detected_counts: FloatArray) -> None:
        """The two counts miss different people, so each grid column contributes the greater."""
        occupancy_by_column = occupancy_counts.reshape(GRID_SHAPE).sum(axis=0)
        detected_by_column = detected_counts.reshape(GRID_SHAPE).sum(axis=0)
        corrected_count = float(np.maximum(occupancy_by_column, detected_by_column).sum())
        occupancy_sum = COUNT_CORRECTION_DECAY * self._occupancy_count_sum + float(occupancy_by_column.sum())
        corrected_sum = COUNT_CORRECTION_DECAY * self._corrected_count_sum + corrected_count
        self._occupancy_count_sum = max(occupancy_sum, corrected_sum / MAX_COUNT_CORRECTION, 1.0)
        self._corrected_count_sum = max(corrected_sum, self._occupancy_count_sum)

    def _count_boxes(self, boxes: FloatArray) -> FloatArray:
        """Return the people per region. Each of `boxes` is divided among the regions that it overlaps."""
        counts = np.zeros(GRID_SHAPE)
        for x, y, width, height in boxes[:, : HEIGHT + 1].tolist():
            corners_px = np.array([[x - width / 4, y - height], [x + width / 4, y]])
            corner_cells = np.clip(corners_px * GRID_SIZE // self._frame_size, 0, np.subtract(GRID_SIZE, 1))
            (left, top), (right, bottom) = corner_cells.astype(int).tolist()
            cell_count = (bottom + 1 - top) * (right + 1 - left)
            counts[top : bottom + 1, left : right + 1] += 1 / cell_count
        return counts.ravel()

    def _update_dense_crowd_mask(self, is_dense: BoolArray) -> None:
        self.dense_crowd_mask = None
        if not is_dense.any():
            return
        # One dense region may be a waste bin; a crowd fills a 2x2 block.
        crowd_cells = cv2.erode(is_dense.astype(np.uint8), np.ones((2, 2), np.uint8), borderValue=0)
        if crowd_cells.any():
            dilated_cells = cv2.dilate(crowd_cells, np.ones((4, 4), np.uint8), anchor=(1, 1))
            mask = cv2.resize(dilated_cells, self._frame_size, interpolation=cv2.INTER_NEAREST)
            self.dense_crowd_mask = np.asarray(mask, np.uint8)


@njit(cache=True)
def _sample_regions(
    pixel_flags: ByteArray, luma: ByteArray, previous_luma: ByteArray, blobs: FloatArray, height_map: HeightMap
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return each region's non-shadow occupancy, the fraction that has also changed, and its person count.

    `blobs` are sorted farthest first.
    """
    row_count, column_count = pixel_flags.shape
    # Per sample position: the bottom of its blob, and the blob's height if it has the shape of one person.
    shape = (2, row_count // SAMPLE_STRIDE_PX + 1, column_count // SAMPLE_STRIDE_PX + 1)
    blob_bottoms, single_person_heights = np.zeros(shape, np.float32)
    for blob in blobs:
        top = int(blob[Y] - blob[HEIGHT]) // SAMPLE_STRIDE_PX
        left = int(blob[X] - blob[WIDTH] / 2) // SAMPLE_STRIDE_PX
        bottom = int(blob[Y]) // SAMPLE_STRIDE_PX + 1
        right = left + int(blob[WIDTH]) // SAMPLE_STRIDE_PX + 1
        blob_bottoms[top:bottom, left:right] = blob[Y]
        is_single_person = blob[SILHOUETTE_IOU] > SINGLE_PERSON_IOU_THRESHOLD and height_map.is_upright
        single_person_heights[top:bottom, left:right] = blob[HEIGHT] if is_single_person else 0.0

    occupied_counts, changed_counts, person_counts = np.zeros((3, REGION_COUNT))
    slope_y = height_map.slope_y
    area_ratio = BODY_AREA_RATIO if height_map.is_upright else 1.0
    for row in range(0, row_count, SAMPLE_STRIDE_PX):
        for column in range(0, column_count, SAMPLE_STRIDE_PX):
            foot_y = float(blob_bottoms[row // SAMPLE_STRIDE_PX, column // SAMPLE_STRIDE_PX])
            if not (pixel_flags[row, column] & NON_SHADOW_BIT and foot_y):
                continue
            # The feet are at the bottom of the blob, unless that is more than a person's height below.
            local_height = height_map.intercept_px + height_map.slope_x * column + slope_y * row
            if slope_y < 1:
                max_foot_offset = max(local_height, 0) * (1 + slope_y) / (2 - slope_y * (1 + slope_y))
                foot_y = min(foot_y, row + max_foot_offset)
            height = local_height + slope_y * (foot_y - row)
            if height < height_map.min_height_px:
                continue
            height = max(height, single_person_heights[row // SAMPLE_STRIDE_PX, column // SAMPLE_STRIDE_PX])
            region = row * GRID_ROWS // row_count * GRID_COLUMNS + column * GRID_COLUMNS // column_count
            occupied_counts[region] += 1
            person_counts[region] += SAMPLE_STRIDE_PX**2 / height**2 / area_ratio
            if abs(np.int16(luma[row, column]) - np.int16(previous_luma[row, column])) > FRAME_DIFFERENCE_THRESHOLD:
                changed_counts[region] += 1
    samples_per_region = pixel_flags.size / SAMPLE_STRIDE_PX**2 / REGION_COUNT
    occupancies = np.minimum(occupied_counts / samples_per_region, 1.0)
    changed_ratios = np.minimum(changed_counts / samples_per_region, 1.0)
    return occupancies, changed_ratios, person_counts
