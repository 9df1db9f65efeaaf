"""Tracks blobs between frames, without a height map, to find those that are one walking person.

Fragments of people, rain, lighting and flags also produce blobs, but those do not keep their shape while they move.
"""

import numpy as np
from numba import njit

from common.geometry.arrays import FloatArray
from edge.records.blobs import AREA, SILHOUETTE_IOU
from edge.records.detections import HEIGHT, MIN_PERSON_HEIGHT_PX, WIDTH, X, Y
from edge.records.silhouette import BODY_AREA_RATIO

# The extra columns of a tracked blob: the number of earlier frames that showed it, and where it was last sampled.
MATCH_COUNT, SAMPLED_X, SAMPLED_Y = range(SILHOUETTE_IOU + 1, SILHOUETTE_IOU + 4)
TRACKED_BLOB_FIELD_COUNT = SAMPLED_Y + 1
MIN_MATCH_COUNT = 2  # before a blob is sampled
SAMPLE_DISTANCE_RATIO = 0.15  # of the blob's size, between two samples of one person
MAX_SIZE_CHANGE_RATIO = 1.2  # between frames, of the height and of the square root of the area
MAX_BLOB_SPEED = 2.0  # sizes/s; a fragment of a person moves faster relative to its size
FRAGMENT_GAP_RATIO = 0.3  # of the height, above and below, within which a large blob may be the rest of the person
TRUNCATED_BLOB_IOU = 0.5  # an extrapolated height is imprecise, so it gets the weight of a poor silhouette match


class BlobTracker:
    """Selects height samples from the blobs in frames of `frame_size` (width and height in pixels)."""

    def __init__(self, frame_size: tuple[int, int]) -> None:
        self._frame_size = frame_size
        self._tracked_blobs = np.empty((0, TRACKED_BLOB_FIELD_COUNT))
        self._previous_time_s = 0.0
        self.noise_blob_count = 0
        """The number of blobs in the last frame without a predecessor. People have one; raindrops do not."""

    def update(self, time_s: float, blobs: FloatArray) -> FloatArray:
        """Return those `blobs` at `time_s` (seconds) that are one person, and have moved since their last sample."""
        interval_s = time_s - self._previous_time_s
        self._previous_time_s = time_s
        self._tracked_blobs, samples, self.noise_blob_count = _track_blobs(
            self._tracked_blobs, blobs, interval_s, *self._frame_size
        )
        return samples


@njit(cache=True)
def _track_blobs(
    previous_blobs: FloatArray, blobs: FloatArray, interval_s: float, column_count: int, row_count: int
) -> tuple[FloatArray, FloatArray, int]:
    """Match `blobs` to `previous_blobs`. Return the tracked blobs, the height samples and the noise blob count."""
    tracked_blobs = np.zeros((len(blobs), TRACKED_BLOB_FIELD_COUNT))
    samples = np.empty_like(blobs)
    sample_count = 0
    noise_blob_count = 0
    for index, blob in enumerate(blobs):
        tracked = tracked_blobs[index]
        tracked[:MATCH_COUNT] = blob
        tracked[SAMPLED_X] = blob[X]
        tracked[SAMPLED_Y] = blob[Y]
        size_px = max(blob[WIDTH], blob[HEIGHT])
        has_overlap = False
        best_distance_px = size_px * min(MAX_BLOB_SPEED * interval_s + SAMPLE_DISTANCE_RATIO, 1)
        for previous in previous_blobs:
            has_overlap |= _is_vertically_adjacent(blob, previous, 0.0)
            distance_px = np.hypot(blob[X] - previous[X], blob[Y] - previous[Y])
            height_change = abs(np.log(blob[HEIGHT] / previous[HEIGHT]))
            area_change = abs(np.log(blob[AREA] / previous[AREA]))
            if distance_px < best_distance_px and max(height_change, area_change / 2) < np.log(MAX_SIZE_CHANGE_RATIO):
                best_distance_px = distance_px
                tracked[MATCH_COUNT] = previous[MATCH_COUNT] + 1
                tracked[SAMPLED_X] = previous[SAMPLED_X]
                tracked[SAMPLED_Y] = previous[SAMPLED_Y]
        if not has_overlap and not tracked[MATCH_COUNT]:
            noise_blob_count += 1

        # The size is capped, because a person near the camera crosses the frame in a few steps.
        sample_distance_px = SAMPLE_DISTANCE_RATIO * min(size_px, row_count / 3)
        displacement_px = np.hypot(blob[X] - tracked[SAMPLED_X], blob[Y] - tracked[SAMPLED_Y])
        has_moved = tracked[MATCH_COUNT] >= MIN_MATCH_COUNT and displacement_px > sample_distance_px
        if has_moved and size_px >= MIN_PERSON_HEIGHT_PX and _is_isolated(blob, blobs):
            tracked[SAMPLED_X] = blob[X]
            tracked[SAMPLED_Y] = blob[Y]
            samples[sample_count] = blob
            if _try_complete_blob(samples[sample_count], column_count, row_count):
                sample_count += 1
    return tracked_blobs, samples[:sample_count], noise_blob_count


@njit(cache=True, inline="always")
def _is_vertically_adjacent(blob: FloatArray, other: FloatArray, max_gap_px: float) -> bool:
    """Return whether `other` overlaps `blob`, or is less than `max_gap_px` above or below it."""
    has_common_columns = abs(other[X] - blob[X]) < (other[WIDTH] + blob[WIDTH]) / 2
    is_above = other[Y] <= blob[Y] - blob[HEIGHT] - max_gap_px
    is_below = other[Y] - other[HEIGHT] >= blob[Y] + max_gap_px
    return bool(has_common_columns and not is_above and not is_below)


@njit(cache=True)
def _is_isolated(blob: FloatArray, blobs: FloatArray) -> bool:
    total_area_px = 0.0
    for other in blobs:
        if _is_vertically_adjacent(blob, other, FRAGMENT_GAP_RATIO * blob[HEIGHT]):
            total_area_px += other[AREA]
    return bool(total_area_px < (1 + FRAGMENT_GAP_RATIO) * blob[AREA])


@njit(cache=True)
def _try_complete_blob(blob: FloatArray, column_count: int, row_count: int) -> bool:
    """Return whether `blob` can represent a whole person. In a close view, extend it in place beyond the border."""
    x, y, width, height = blob[:AREA]
    if x - width / 2 <= 1 or x + width / 2 >= column_count - 1:
        return False
    if y - height > 1 and y < row_count - 1:
        return True
    mean_width_px = blob[AREA] / height
    blob[HEIGHT] = max(mean_width_px / BODY_AREA_RATIO, height)  # A person's mean width implies their height.
    if y >= row_count - 1:
        blob[Y] += blob[HEIGHT] - height
    blob[SILHOUETTE_IOU] = TRUNCATED_BLOB_IOU
    return bool(height > max(row_count, blob[HEIGHT]) / 2)
