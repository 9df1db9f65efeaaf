"""Compensates for camera sway by matching the corners of a reference image in each frame."""

import cv2
import numpy as np
from cv2.typing import MatLike
from numba import njit

from common.geometry.arrays import ByteArray, FloatArray, IntArray

MAX_CORNER_COUNT = 80  # spread over the whole frame, so that people occlude only some
MIN_INLIER_COUNT = 12  # corners that must agree on one transform
CORNER_QUALITY_RATIO = 0.02  # of the strongest corner's response; weaker corners are rejected
REPROJECTION_THRESHOLD_PX = 0.6  # for an inlier; motion below half of it is not compensated
PHASE_CORRELATION_THRESHOLD = 0.15  # two frames of one scene have a higher peak
PROBE_DIFFERENCE_THRESHOLD = 2.5  # grey levels by which most corners must change before the next registration


class Stabiliser:
    """Warps frames onto a reference image, which is initially the `luma` plane."""

    def __init__(self, luma: ByteArray) -> None:
        self._warp: MatLike | None = None  # None while the camera is at rest
        self.offset_px: FloatArray = np.zeros(2)
        """The displacement of the scene's centre."""
        self.is_registered = False
        """Whether one transform explains the corners in the latest frame. If not, `offset_px` is only a guess."""
        self._previous_planes: ByteArray | None = None
        self.set_reference(luma)

    def set_reference(self, luma: ByteArray) -> None:
        """Use the stabilised `luma` plane as the reference for all further frames."""
        self._reference = _normalise_contrast(luma)
        interior_mask = np.zeros_like(luma)
        interior_mask[4:-4, 4:-4] = 1
        min_distance_px = np.sqrt(luma.size / MAX_CORNER_COUNT / 3)
        corners = cv2.goodFeaturesToTrack(
            self._reference, MAX_CORNER_COUNT, CORNER_QUALITY_RATIO, min_distance_px, mask=interior_mask
        )
        self._corners = np.array(() if corners is None else corners, np.float32).reshape(-1, 2)
        column_count = luma.shape[1]
        corner_indices = self._corners.astype(np.int64) @ (1, column_count)
        neighbour_offsets = np.array([-1, 1, -column_count, column_count])
        self._probe_indices = corner_indices[:, None] + neighbour_offsets
        self._probe_values: ByteArray | None = None

    def try_register_frame(self, luma: ByteArray) -> bool:
        """Estimate the camera's motion from `luma`, and return whether its corners matched.

        A crowd may occlude the corners; the camera is then assumed not to have moved.
        """
        image = _normalise_contrast(luma)
        warp = self._estimate_warp(image, self.offset_px)
        if warp is None:  # The offset may exceed the search window around each corner.
            shift_px, peak = cv2.phaseCorrelate(self._reference.astype(np.float32), image.astype(np.float32))
            warp = self._estimate_warp(image, np.array(shift_px))
            if warp is None:
                shift_change_px = np.hypot(*(shift_px - self.offset_px))
                if peak > PHASE_CORRELATION_THRESHOLD and shift_change_px > 2 * REPROJECTION_THRESHOLD_PX:
                    self._set_warp(np.column_stack([np.eye(2), shift_px]))
                elif peak <= PHASE_CORRELATION_THRESHOLD:
                    self._set_warp(None)
                return False
        displacements_px = self._corners @ warp[:, :2].T + warp[:, 2] - self._corners
        has_moved = abs(displacements_px).max() > REPROJECTION_THRESHOLD_PX / 2
        self._set_warp(warp if has_moved else None)
        return True

    def stabilise_frame(self, planes: ByteArray) -> ByteArray:
        """Return the Y, U and V `planes` warped onto the reference. Pixels out of view keep their last values."""
        if len(self._corners) < MIN_INLIER_COUNT:
            return planes
        luma = planes[0]
        if self._probe_values is None or _has_changed_at_probes(luma.ravel(), self._probe_indices, self._probe_values):
            self._probe_values = luma.take(self._probe_indices)
            self.is_registered = self.try_register_frame(luma)
        stabilised_planes = planes
        if self._previous_planes is not None and self._warp is not None:
            stabilised_planes = self._previous_planes.copy()
            flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            for plane, output_plane in zip(planes, stabilised_planes, strict=True):
                cv2.warpAffine(plane, self._warp, plane.shape[::-1], output_plane, flags, cv2.BORDER_TRANSPARENT)
        self._previous_planes = stabilised_planes
        return stabilised_planes

    def _set_warp(self, warp: MatLike | None) -> None:
        self._warp = warp
        if warp is None:
            self.offset_px = np.zeros(2)
        else:
            centre_px = np.array(self._reference.shape[1::-1]) / 2
            self.offset_px = np.asarray(warp @ (*centre_px, 1) - centre_px)

    def _estimate_warp(self, image: ByteArray, initial_offset_px: FloatArray) -> MatLike | None:
        if len(self._corners) < MIN_INLIER_COUNT:
            return None
        initial_positions = self._corners + initial_offset_px.astype(np.float32)
        positions, status, _ = cv2.calcOpticalFlowPyrLK(
            self._reference,
            image,
            self._corners,
            initial_positions,
            winSize=(11, 11),
            maxLevel=2,
            flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
        )
        is_tracked = status.ravel() == 1
        reference_positions = self._corners[is_tracked]
        if len(reference_positions) < MIN_INLIER_COUNT:
            return None
        warp, inlier_mask = cv2.estimateAffinePartial2D(
            reference_positions, positions[is_tracked], ransacReprojThreshold=REPROJECTION_THRESHOLD_PX, maxIters=200
        )
        if warp is None or inlier_mask.sum() < max(MIN_INLIER_COUNT, len(self._corners) / 4):
            return None
        return np.asarray(warp)


@njit(cache=True)
def _has_changed_at_probes(flat_luma: ByteArray, probe_indices: IntArray, previous_values: ByteArray) -> bool:
    """Return whether `flat_luma` differs from `previous_values` around most corners."""
    changed_corner_count = 0
    for corner in range(len(probe_indices)):
        total_difference = 0
        for probe in range(probe_indices.shape[1]):
            value = np.int64(flat_luma[probe_indices[corner, probe]])
            total_difference += int(abs(value - np.int64(previous_values[corner, probe])))
        if total_difference > PROBE_DIFFERENCE_THRESHOLD * probe_indices.shape[1]:
            changed_corner_count += 1
    return changed_corner_count > len(probe_indices) / 2


def _normalise_contrast(luma: ByteArray) -> ByteArray:
    """Return each pixel of `luma` over its local mean, which is nearly invariant to illumination."""
    return np.asarray(cv2.divide(luma, cv2.blur(luma, (9, 9)), scale=128), np.uint8)
