"""Connected components of the foreground. A blob may be a person, a fragment of one or a group."""

import numpy as np
from numba import njit

from common.geometry.arrays import ByteArray, FloatArray, IntArray
from edge.detection.background.filters import find_connected_components
from edge.records.blobs import AREA, BLOB_FIELD_COUNT
from edge.records.detections import HEIGHT, X, Y
from edge.records.foreground import NON_SHADOW_BIT, STATIC_BIT
from edge.records.silhouette import BODY_AREA_RATIO, BODY_PARTS, compute_part_bounds

MIN_BLOB_AREA_PX = 20
MIN_COLUMN_FILL_RATIO = 0.2  # of the fullest column; outer columns with less are arms, bags or shadows
CROWD_BLOB_THRESHOLD = 50  # more blobs are the fragments of a crowd
CROWD_FOREGROUND_RATIO_THRESHOLD = 0.3  # so are blobs that cover a larger fraction of the frame
MIN_NEIGHBOURHOOD_COUNT = 5  # foreground pixels in a 3x3 neighbourhood; fewer are noise
# Pixels this close are connected, because a neck or a belt can have the ground's luma.
MAX_LINK_DX_PX = 3
MAX_LINK_DY_PX = 5


def find_blobs(pixel_flags: ByteArray) -> FloatArray:
    """Return one row for each connected component of the non-shadow foreground in `pixel_flags`."""
    rectangles = find_connected_components(
        pixel_flags, NON_SHADOW_BIT, MIN_NEIGHBOURHOOD_COUNT, MAX_LINK_DX_PX, MAX_LINK_DY_PX
    )
    return measure_blobs(rectangles, pixel_flags)


def is_crowd_fragmented(blobs: FloatArray, frame_size: tuple[int, int]) -> bool:
    """Return whether `blobs` are fragments of a crowd that occludes the ground in a frame of `frame_size` pixels."""
    if len(blobs) > CROWD_BLOB_THRESHOLD:
        return True
    width, height = frame_size
    total_area_px: float = sum(blobs[:, AREA].tolist())
    return total_area_px > CROWD_FOREGROUND_RATIO_THRESHOLD * width * height


@njit(cache=True)
def measure_blobs(rectangles: IntArray, pixel_flags: ByteArray) -> FloatArray:
    """Return a blob for each of `rectangles` (left, top, width, height) with enough foreground in `pixel_flags`."""
    blobs = np.empty((len(rectangles), BLOB_FIELD_COUNT))
    blob_count = 0
    for left, top, width, height in rectangles:
        if width * height < MIN_BLOB_AREA_PX:
            continue
        column_counts = np.zeros(width, np.int32)
        moving_count = 0
        for row in range(top, top + height):
            row_flags = pixel_flags[row, left : left + width]
            for column in range(width):
                column_counts[column] += row_flags[column] & NON_SHADOW_BIT != 0
                moving_count += row_flags[column] & (NON_SHADOW_BIT | STATIC_BIT) == NON_SHADOW_BIT
        area_px = column_counts.sum()
        if area_px < MIN_BLOB_AREA_PX:
            continue

        min_column_count = MIN_COLUMN_FILL_RATIO * column_counts.max()
        first_column = 0
        while column_counts[first_column] < min_column_count:
            first_column += 1
        last_column = width - 1
        while column_counts[last_column] < min_column_count:
            last_column -= 1
        foot_x = left + (first_column + last_column + 1) / 2
        blobs[blob_count, :AREA] = foot_x, float(top + height), float(last_column + 1 - first_column), float(height)
        silhouette_iou = _compute_silhouette_iou(pixel_flags, blobs[blob_count], area_px)
        blobs[blob_count, AREA:] = float(area_px), moving_count / area_px, silhouette_iou
        blob_count += 1
    return blobs[:blob_count]


@njit(cache=True)
def _compute_silhouette_iou(pixel_flags: ByteArray, blob: FloatArray, area_px: int) -> float:
    """Return the intersection over union of `blob` and an upright silhouette of its height."""
    row_count, column_count = pixel_flags.shape
    intersection_px = 0
    for part in range(len(BODY_PARTS)):
        top, bottom, left, right = compute_part_bounds(blob[X], blob[Y], blob[HEIGHT], part, row_count, column_count)
        for row in range(top, bottom):
            for flags in pixel_flags[row, left:right]:
                intersection_px += flags & NON_SHADOW_BIT != 0
    union_px = area_px + BODY_AREA_RATIO * blob[HEIGHT] ** 2 - intersection_px
    return float(intersection_px / max(union_px, intersection_px))
