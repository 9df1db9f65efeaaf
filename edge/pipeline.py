"""Turns a camera's downscaled frames into tracks, a metric scale and crowd flow, in the pixels of those frames."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from common.geometry.arrays import ByteArray, FloatArray
from common.geometry.calibration import Calibration
from common.protocol.messages import FaultCause, Region
from edge.calibration.blob_tracker import BlobTracker
from edge.calibration.height import HeightEstimator
from edge.calibration.measured_height import compute_height_map
from edge.calibration.scale import ScaleEstimator
from edge.detection.background.blobs import find_blobs, is_crowd_fragmented
from edge.detection.background.subtraction import BackgroundSubtractor
from edge.detection.interface import DetectorInput
from edge.detection.neural.inference import InferenceManager
from edge.detection.registry import detect_people
from edge.motion.crowd_flow import CrowdFlowEstimator
from edge.motion.point_tracks import compute_velocity_field
from edge.preprocessing.fault_causes import FaultCauseMonitor
from edge.records.blobs import AREA
from edge.records.foreground import Foreground
from edge.records.height_map import RELATIVE_HEIGHT_STD, HeightMap
from edge.records.velocity_field import EMPTY_FIELD, VelocityField
from edge.tracking.tracker import Tracker
from edge.tracking.tracklet import OCCLUSION_TIMEOUT_S

MAX_MEDIAN_FRAME_COUNT = 15  # frames whose median is the initial background image
MIN_FRAME_INTERVAL_S = 0.01  # a lower bound for the interval that is estimated from the initial frames
CONGESTION_BLOB_THRESHOLD = 8  # blobs per initial frame that indicate congestion, if hardly any of them walk
MIN_CROWD_POINT_COUNT = 40  # that move steadily; flicker and rain have a few
CROWD_CLEAR_DELAY_S = 5.0  # after a crowd occluded the ground, before blobs count as single people again


class ViewModel(NamedTuple):
    """The state that a camera restores after a restart. The field names are keys in the `.npz` file."""

    empty: ByteArray
    """The Y, U and V planes of the background image."""
    people: FloatArray
    """The blobs that the height map is fitted to."""
    strides: FloatArray
    """The strides that the scale is fitted to."""


class VisionPipeline:
    """Runs background subtraction, detection, tracking, calibration and crowd flow for one view."""

    def __init__(
        self,
        initial_frames: list[tuple[float, ByteArray]],
        *,
        background_model: str,
        roi_mask: ByteArray,
        track_ids: Iterator[int],
        measured_calibration: Calibration | None = None,
        view_model: ViewModel | None = None,
        is_view_model_recent: bool = False,
        inference: InferenceManager | None = None,
    ) -> None:
        """Initialise from `initial_frames`: the time in seconds and the YUV planes of each of the first frames.

        `background_model` is `vibe` or `mog2`, `roi_mask` is 255 where people are detected, and `track_ids` yields new
        ids. `inference` adds a neural detector. The background image of a saved `view_model` is used if
        `is_view_model_recent`, or if a crowd occludes the ground in `initial_frames`. `measured_calibration`, in the
        pixels of these frames, gives people's height while a crowd prevents learning it.
        """
        self.roi_mask = roi_mask
        self.inference = inference
        self._frame_size = roi_mask.shape[1], roi_mask.shape[0]
        self._has_masks = not roi_mask.all()
        self._blob_count = 0
        self._fallback_height_map = None
        if measured_calibration:
            lumas = [(time_s, planes[0]) for time_s, planes in initial_frames]
            if _is_moving_crowd(compute_velocity_field(lumas, roi_mask)):
                self._fallback_height_map = compute_height_map(measured_calibration, self._frame_size)
        self.tracker = Tracker(self._frame_size, track_ids)
        self._blob_height_estimator = HeightEstimator(frame_width_px=self._frame_size[0])
        self._neural_height_estimator = HeightEstimator(frame_width_px=self._frame_size[0])
        self._scale_estimator = ScaleEstimator(view_model.strides if view_model else None)
        self._blob_tracker = BlobTracker(self._frame_size)
        self._crowd_flow = CrowdFlowEstimator(roi_mask)
        self._velocity_field = EMPTY_FIELD
        self._fault_monitor = FaultCauseMonitor()
        self.last_tracked_s = initial_frames[0][0]
        self._last_initial_frame_s = initial_frames[-1][0]
        self._last_crowded_s = -np.inf
        if view_model:
            self._blob_height_estimator.add_samples(view_model.people)
            self._scale_estimator.update_calibration(self.height_map, self._frame_size)

        duration_s = initial_frames[-1][0] - initial_frames[0][0]
        interval_s = max(duration_s / max(len(initial_frames) - 1, 1), MIN_FRAME_INTERVAL_S)
        create_subtractor = partial(
            BackgroundSubtractor, model_name=background_model, roi_mask=roi_mask, frame_interval_s=interval_s
        )
        if not (view_model and is_view_model_recent):
            self._subtractor = create_subtractor(_compute_median_image(initial_frames), is_trusted=False)
            is_congested = self._process_initial_frames(initial_frames)
            if not is_congested and self._is_ground_visible(self._last_initial_frame_s):
                return
        if view_model:
            self._subtractor = create_subtractor(view_model.empty, is_trusted=True)
            self.last_tracked_s = -np.inf

    @property
    def calibration(self) -> Calibration | None:
        return self._scale_estimator.calibration

    @property
    def height_estimator(self) -> HeightEstimator:
        """The estimator of neural detections if those are reliable, or if nothing else is known; else that of blobs."""
        if not (self.inference and self._neural_height_estimator.height_map):
            return self._blob_height_estimator
        is_neural_preferred = self.inference.is_detector_reliable
        if is_neural_preferred is None:
            is_neural_preferred = not self._blob_height_estimator.height_map
        return self._neural_height_estimator if is_neural_preferred else self._blob_height_estimator

    @property
    def height_map(self) -> HeightMap | None:
        """The learned height map. Until there is one, a view that started with a crowd uses the measured one."""
        return self.height_estimator.height_map or self._fallback_height_map

    @property
    def background_image(self) -> ByteArray:
        return self._subtractor.background_image

    @property
    def is_scene_empty(self) -> bool:
        """Whether the last frame had neither people nor any foreground that is yet to be absorbed."""
        return not (self._blob_count or self.tracker.tracklets or self._fault_monitor.is_cluttered)

    @property
    def count_correction_percent(self) -> int:
        return self._crowd_flow.count_correction_percent

    @property
    def foot_offsets(self) -> list[int]:
        return self._crowd_flow.foot_offsets

    @property
    def fault_cause(self) -> FaultCause | None:
        return "upside_down" if self.height_estimator.is_upside_down else self._fault_monitor.fault_cause

    @property
    def view_model(self) -> ViewModel:
        return ViewModel(self.background_image, self.height_estimator.samples, self._scale_estimator.stride_samples)

    def update(self, time_s: float, planes: ByteArray) -> None:
        """Track people in the Y, U and V `planes` of the frame at `time_s` (seconds)."""
        protected_mask = self.tracker.build_protected_mask()
        if self._crowd_flow.dense_crowd_mask is not None:
            protected_mask |= self._crowd_flow.dense_crowd_mask
        is_after_gap = time_s - self.last_tracked_s > OCCLUSION_TIMEOUT_S
        foreground = self._subtractor.update(planes, protected_mask=protected_mask, is_after_gap=is_after_gap)
        if self.inference:
            self._collect_neural_height_samples(self.inference, time_s, foreground)
            self.inference.mark_static_people(time_s, foreground)
            self.tracker.correct_velocities(time_s, foreground.planes[0])
        blobs = self._extract_blobs(foreground)
        if time_s > self._last_initial_frame_s:
            self._collect_height_samples(time_s, blobs)
        if self._fault_monitor.is_cluttered:
            return

        if is_after_gap:
            self.tracker.resume_after_gap(time_s)
            self._crowd_flow.resume_after_gap()
        self.last_tracked_s = time_s
        self._blob_count = len(blobs)
        self._crowd_flow.add_frame(time_s, foreground, blobs)
        if self._is_ground_visible(time_s) or self.height_map:
            self._track_people(time_s, foreground, blobs)
        else:
            self.tracker.end_all_tracks()

    def drain_points(self) -> tuple[FloatArray, list[int]]:
        """Return and clear the new points and the ids of the ended tracks. Call it about once a second."""
        self.tracker.split_switched_tracks()
        points, ended_track_ids = self.tracker.drain_points()
        self._velocity_field = EMPTY_FIELD if self.is_scene_empty else self._crowd_flow.compute_velocity_field()
        # Flicker also produces blobs, so the first scale needs a moving crowd or an established tracklet, and several
        # among many blobs. Heights from a neural detector need none.
        if (
            self.calibration
            or self.height_estimator is not self._blob_height_estimator
            or _is_moving_crowd(self._velocity_field)
            or self.tracker.established_tracklet_count > self._blob_count // CONGESTION_BLOB_THRESHOLD
        ):
            self._scale_estimator.update(points, self.height_map, self._frame_size)
        return points, ended_track_ids

    def measure_regions(self, time_s: float, calibration: Calibration | None) -> list[Region] | None:
        """Return the occupied regions at `time_s` (seconds), with speeds from `calibration`, or None if unknown."""
        if time_s - self.last_tracked_s > OCCLUSION_TIMEOUT_S:
            return None
        if not (self.height_map and calibration):
            # A crowd that cannot be measured must not be reported as an empty view.
            return [] if self._is_ground_visible(time_s) else None
        person_boxes = self.inference.pop_person_boxes() if self.inference else None
        return self._crowd_flow.measure_regions(self._velocity_field, self.height_map, calibration, person_boxes)

    def _process_initial_frames(self, initial_frames: list[tuple[float, ByteArray]]) -> bool:
        """Train the estimators on `initial_frames`, and return whether they show congestion."""
        blobs_by_frame = []
        for time_s, planes in initial_frames:
            foreground = self._subtractor.update(planes, protected_mask=np.zeros_like(self.roi_mask))
            blobs_by_frame.append(self._extract_blobs(foreground))
            if self.inference:
                self._collect_neural_height_samples(self.inference, time_s, foreground)
        sample_count = 0
        for (time_s, _), blobs in zip(initial_frames, blobs_by_frame, strict=True):
            sample_count += self._collect_height_samples(time_s, blobs)
        # A stationary crowd is part of the median image, and appears only as fragments that move slightly.
        if sample_count >= len(initial_frames):
            return False
        return bool(np.median([len(blobs) for blobs in blobs_by_frame]) >= CONGESTION_BLOB_THRESHOLD)

    def _track_people(self, time_s: float, foreground: Foreground, blobs: FloatArray) -> None:
        """Predict, detect and update for the frame at `time_s` (seconds), which has `foreground` and `blobs`."""
        height_map = self.height_map
        prior = self.tracker.predict(time_s, has_lighting_changed=foreground.has_lighting_changed)
        detections = detect_people(DetectorInput(foreground, blobs, height_map), prior)
        if not self.inference:
            self.tracker.update(detections)
            return
        is_dense_crowd = self._crowd_flow.dense_crowd_mask is not None or not self._is_ground_visible(time_s)
        neural = self.inference.drain_detections(time_s, foreground, height_map, is_dense_crowd=is_dense_crowd)
        self.tracker.update(detections, neural)
        self.inference.update_priority(self.tracker.inference_priority, foreground, has_height_map=bool(height_map))

    def _collect_neural_height_samples(
        self, inference: InferenceManager, time_s: float, foreground: Foreground
    ) -> None:
        """Pass `foreground`, the frame at `time_s`, to `inference`, and add the height samples of its new results."""
        for samples in inference.evaluate_results(time_s, foreground):
            self._neural_height_estimator.add_samples(samples)

    def _extract_blobs(self, foreground: Foreground) -> FloatArray:
        """Return the blobs of `foreground`, and erase from it the upper parts of people whose feet are masked."""
        blobs = find_blobs(foreground.pixel_flags)
        if not self._has_masks:
            return blobs
        height_map = self.height_map
        kept_indices = []
        for index, (x, y, width, height) in enumerate(blobs[:, :AREA].astype(int).tolist()):
            fits_one_person = not height_map or height < (1 + RELATIVE_HEIGHT_STD) * height_map.predict_height_px(x, y)
            if fits_one_person and not self.roi_mask[y : y + 2, x].all():
                foreground.pixel_flags[y - height : y, max(x - width, 0) : x + width] = 0
            else:
                kept_indices.append(index)
        return blobs[kept_indices]

    def _collect_height_samples(self, time_s: float, blobs: FloatArray) -> int:
        """Add the walking people in `blobs` as height samples, except in clutter or a crowd. Return their number."""
        samples = self._blob_tracker.update(time_s, blobs)
        self._fault_monitor.update(
            time_s, blobs, noise_blob_count=self._blob_tracker.noise_blob_count, is_calibrated=bool(self.calibration)
        )
        if is_crowd_fragmented(blobs, self._frame_size):
            self._last_crowded_s = time_s
        elif not self._fault_monitor.is_cluttered:
            self._blob_height_estimator.add_samples(samples)
        return len(samples)

    def _is_ground_visible(self, time_s: float) -> bool:
        return time_s - self._last_crowded_s > CROWD_CLEAR_DELAY_S


def _is_moving_crowd(field: VelocityField) -> bool:
    return len(field.positions_px) >= MIN_CROWD_POINT_COUNT


def _compute_median_image(frames: list[tuple[float, ByteArray]]) -> ByteArray:
    """Return the per-pixel median of evenly spaced `frames`.

    An odd-even sort of whole images is many times faster than `np.median` on so short an axis.
    """
    frame_indices = np.linspace(0, len(frames) - 1, min(len(frames), MAX_MEDIAN_FRAME_COUNT)).astype(int)
    images: list[ByteArray] = [frames[index][1] for index in frame_indices]
    for pass_index in range(len(images)):
        for index in range(pass_index % 2, len(images) - 1, 2):
            first, second = images[index : index + 2]
            images[index] = np.minimum(first, second)
            images[index + 1] = np.maximum(first, second)
    return images[len(images) // 2]
