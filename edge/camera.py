"""One camera's frame loop: downscales, stabilises, checks and analyses frames, and reports once a second."""

import math
from itertools import count

import cv2
import numpy as np
from msgspec.structs import replace

from common.config.camera import CameraSettings
from common.config.unit_check import UnitCheck
from common.geometry.arrays import ByteArray
from common.geometry.calibration import Calibration, is_inside_polygon
from common.protocol.messages import MAX_BATCH_GAP_S, CameraFault, FaultCause, ViewMetadata
from common.trajectories.trajectory import EMPTY_POINT_TABLE, FOOT_COLUMNS, X_COLUMN
from edge.detection.neural.inference import InferenceManager
from edge.detection.neural.interface import InferenceClient
from edge.pipeline import ViewModel, VisionPipeline
from edge.preprocessing.health import MOVED_OFFSET_RATIO, CameraHealthMonitor
from edge.preprocessing.registration import compute_view_shift_ratio
from edge.preprocessing.stabiliser import Stabiliser
from edge.records.frames import Frame
from edge.records.observation import BATCH_INTERVAL_S, Observation

# Frames are downscaled by an integer factor to at most this many pixels, at which people are about 40 pixels tall.
MAX_ANALYSIS_PIXEL_COUNT = 160_000
# Seconds between analysed frames. In this time a walking person moves by about their own width at most.
ANALYSIS_INTERVAL_S = 0.13
FAST_ANALYSIS_INTERVAL_S = 0.09  # Seconds. Tracking a running person needs this shorter interval.
REPORT_TOLERANCE_S = FAST_ANALYSIS_INTERVAL_S / 3  # Seconds by which a frame may be early and still close a batch.
# An empty scene is analysed at this interval (seconds) until MIN_CHANGED_PIXEL_COUNT pixels of its thumbnail
# differ by more than GREY_CHANGE_THRESHOLD grey levels.
EMPTY_SCENE_INTERVAL_S = 0.47
MIN_CHANGED_PIXEL_COUNT = 3
GREY_CHANGE_THRESHOLD = 12
# Seconds of frames buffered to estimate the background before tracking: a corridor is rarely empty at the start.
BOOTSTRAP_DURATION_S = 8.0
MAX_MASK_COORDINATE_PX = 1e6  # Mask vertices are clipped to this, so that they fit OpenCV's integers.
TRACK_TIMEOUT_S = 12.0  # Seconds without a usable frame, after which no track can be re-identified.
MAX_CORRUPTION_S = 15.0  # Seconds of corrupt frames before a fault is reported; most cameras send a keyframe sooner.
REFERENCE_UPDATE_INTERVAL_S = 60.0  # Seconds between two selections of the stabiliser's reference corners.


class CameraPipeline:
    """Converts one camera's frames to observations."""

    def __init__(
        self,
        settings: CameraSettings,
        view_model: ViewModel | None = None,
        *,
        is_state_recent: bool = False,
        inference_client: InferenceClient | None = None,
    ) -> None:
        """Create the pipeline of the camera that `settings` describes.

        `view_model` comes from an earlier run, and is used if the view is unchanged; its background image only if
        `is_state_recent`. `inference_client` adds the neural detector.
        """
        self._settings = settings
        self._inference_client = inference_client
        self._configured_calibration = settings.fit_calibration()
        self.unit_check = UnitCheck(self._configured_calibration) if self._configured_calibration else None
        """Checks that the camera's `floor_points`, if it has any, are in metres."""
        self._corrupt_since_s = math.inf
        self._track_ids = count(1)
        self._view = ViewMetadata(None, 1)
        self._analysis_size = 1, 1
        self.downscale_factors = np.ones(2)
        """Reference pixels per analysed pixel, in x and y."""
        self._frame_times_s: list[float] = []
        self._last_frame_s: float | None = None
        self._frame_interval_count = 0
        self._frame_interval_sum_s = 0.0
        self._thumbnail: ByteArray | None = None
        self._time_s = -math.inf
        self._last_report_s = -math.inf
        self._last_analysis_s = -math.inf
        self._last_usable_frame_s = -math.inf
        self._last_reference_update_s = -math.inf
        self._fault: CameraFault | None = None
        self._point_tables = [EMPTY_POINT_TABLE]
        self._ended_track_ids: list[int] = []
        self._reset_view_state()
        self._saved_view_model = view_model
        self._is_state_recent = is_state_recent

    def process_frame(self, frame: Frame) -> Observation | None:
        """Process the next `frame`, and return an observation if one is due."""
        if self._last_frame_s is None:
            self._initialize_view(frame)
        elif frame.time_s > self._last_frame_s:
            self._frame_interval_count += 1
            # An outage must not lower the frame rate, which decides whether a stampede can be detected.
            self._frame_interval_sum_s += min(frame.time_s - self._last_frame_s, MAX_BATCH_GAP_S)
        self._last_frame_s = frame.time_s
        self._time_s = frame.time_s
        self._frame_times_s.append(frame.time_s)
        if frame.is_corrupt:
            self._corrupt_since_s = min(self._corrupt_since_s, frame.time_s)
        else:
            self._corrupt_since_s = math.inf

        interval_s = ANALYSIS_INTERVAL_S
        if self.vision_pipeline and self.vision_pipeline.tracker.needs_high_frame_rate:
            interval_s = FAST_ANALYSIS_INTERVAL_S
        is_usable = not (frame.is_corrupt or frame.is_skipped)
        is_due = frame.time_s - self._last_analysis_s >= interval_s
        if is_usable and is_due and not self._is_scene_still_empty(frame):
            self._last_analysis_s = frame.time_s
            self._analyse_frame(frame)

        if frame.time_s - self._last_report_s >= BATCH_INTERVAL_S - REPORT_TOLERANCE_S:
            return self._drain_observation()
        return None

    def finish_stream(self, *, error: str | None = None) -> Observation:
        """End every track, and return the last observation. `error` is the reason if the input ended early."""
        if self._bootstrap_frames:
            self._finish_bootstrap()
        self._collect_points(end_all=True)
        self._time_s = max(self._time_s, 0.0)
        return self._drain_observation(is_last=True, error=error)

    def advance_time(self, time_s: float) -> Observation:
        """Return an observation up to `time_s` (seconds) without a frame. The view's state is retained."""
        self._time_s = time_s
        return self._drain_observation()

    def _is_scene_still_empty(self, frame: Frame) -> bool:
        """Return whether the last analysed frame was empty, is recent, and matches `frame`."""
        if not (self.vision_pipeline and self.vision_pipeline.is_scene_empty):
            self._thumbnail = None
            return False
        thumbnail = frame.to_grey_thumbnail()
        is_recent = frame.time_s - self._last_analysis_s < EMPTY_SCENE_INTERVAL_S
        if is_recent and self._thumbnail is not None:
            changed_pixel_count = (cv2.absdiff(thumbnail, self._thumbnail) > GREY_CHANGE_THRESHOLD).sum()
            if changed_pixel_count < MIN_CHANGED_PIXEL_COUNT:
                return True
        self._thumbnail = thumbnail
        return False

    def _initialize_view(self, frame: Frame) -> None:
        self._last_report_s = frame.time_s
        self._view = ViewMetadata(frame.size, 1, has_frames=True)
        # Scaling by these factors makes the pixels square.
        aspect_factors = np.array([max(frame.pixel_aspect, 1), max(1 / frame.pixel_aspect, 1)])
        pixel_count = np.prod(aspect_factors * frame.size)
        self.downscale_factors = math.ceil(math.sqrt(pixel_count / MAX_ANALYSIS_PIXEL_COUNT)) / aspect_factors
        width, height = np.maximum(frame.size // self.downscale_factors, 1).astype(int).tolist()
        self._analysis_size = width, height

    def _reset_view_state(self) -> None:
        self.vision_pipeline: VisionPipeline | None = None
        self._bootstrap_frames: list[tuple[float, ByteArray]] = []
        self._health_monitor = CameraHealthMonitor()
        self._inference_manager: InferenceManager | None = None
        self._stabiliser: Stabiliser | None = None
        self._saved_view_model = None

    def _analyse_frame(self, frame: Frame) -> None:
        planes = frame.to_yuv_planes(self._analysis_size)
        if self._stabiliser is None:
            self._stabiliser = self._create_stabiliser(planes)
        stabiliser = self._stabiliser
        planes = stabiliser.stabilise_frame(planes)
        fault = self._health_monitor.detect_fault(
            self._time_s, planes[0], stabiliser.offset_px, is_registered=stabiliser.is_registered
        )
        if self._fault != "moved":  # "moved" is latched until it has been reported.
            self._fault = fault
        self._end_stale_tracks()
        if fault in ("moved", "frozen"):
            self._collect_points(end_all=True)
        if fault == "moved":
            self._reset_view_state()
        if fault or self._health_monitor.is_frame_unreliable:
            return
        if self._time_s - self._last_usable_frame_s > BOOTSTRAP_DURATION_S / 2:
            self._bootstrap_frames = []
        self._last_usable_frame_s = self._time_s
        if self._inference_client:
            if self._inference_manager is None:
                self._inference_manager = InferenceManager(self._inference_client, self._build_roi_mask())
            self._inference_manager.submit_frame(self._time_s, lambda: self._render_inference_image(frame, stabiliser))
        if self.vision_pipeline:
            self.vision_pipeline.update(self._time_s, planes)
        else:
            self._bootstrap_frames.append((self._time_s, planes))
            bootstrap_duration_s = (
                BATCH_INTERVAL_S if self._saved_view_model and self._is_state_recent else BOOTSTRAP_DURATION_S
            )
            if self._time_s - self._bootstrap_frames[0][0] >= bootstrap_duration_s - ANALYSIS_INTERVAL_S:
                self._finish_bootstrap()
        if self.vision_pipeline and self._time_s - self._last_reference_update_s > REFERENCE_UPDATE_INTERVAL_S:
            self._last_reference_update_s = self._time_s
            stabiliser.set_reference(self.vision_pipeline.background_image[0])

    def _create_stabiliser(self, planes: ByteArray) -> Stabiliser:
        """Use the saved background as reference if `planes` register to it. Otherwise discard the saved view model.

        If they then show the same scene from another angle, the camera was moved while it was stopped.
        """
        if self._saved_view_model:
            saved_luma = self._saved_view_model.empty[0]
            stabiliser = Stabiliser(saved_luma)
            if saved_luma.shape == planes[0].shape and stabiliser.try_register_frame(planes[0]):
                return stabiliser
            if (compute_view_shift_ratio(saved_luma, planes[0]) or 0) >= MOVED_OFFSET_RATIO:
                self._fault = "moved"
        self._saved_view_model = None
        return Stabiliser(planes[0])

    def _render_inference_image(self, frame: Frame, stabiliser: Stabiliser) -> ByteArray:
        """Return `frame` as a full-size BGR image, stabilised and with square pixels like the analysed planes."""
        image = frame.to_bgr_image()
        aspect_factors = self.downscale_factors.max() / self.downscale_factors
        dx, dy = np.multiply(stabiliser.offset_px, self.downscale_factors).round()
        if aspect_factors[0] == aspect_factors[1] and not (dx or dy):
            return image
        width, height = np.rint(aspect_factors * frame.size).astype(int).tolist()
        matrix = aspect_factors[:, None] * np.array([[1, 0, -dx], [0, 1, -dy]])
        return np.asarray(cv2.warpAffine(image, matrix, (width, height), borderMode=cv2.BORDER_REPLICATE), np.uint8)

    def _build_roi_mask(self) -> ByteArray:
        roi_mask = np.full(self._analysis_size[::-1], 255, np.uint8)
        for polygon in self._settings.masks:
            vertices = np.clip(polygon, -MAX_MASK_COORDINATE_PX, MAX_MASK_COORDINATE_PX) / self.downscale_factors
            cv2.fillPoly(roi_mask, [np.rint(vertices).astype(np.int32)], 0)
        return roi_mask

    def _finish_bootstrap(self) -> None:
        """Create the vision pipeline from the buffered frames, and then pass them through it."""
        bootstrap_frames = self._bootstrap_frames
        self._bootstrap_frames = []
        calibration = self._configured_calibration
        self.vision_pipeline = VisionPipeline(
            bootstrap_frames,
            background_model=self._settings.background,
            roi_mask=self._build_roi_mask(),
            track_ids=self._track_ids,
            measured_calibration=calibration.rescale_image(1 / self.downscale_factors) if calibration else None,
            view_model=self._saved_view_model,
            is_view_model_recent=self._is_state_recent,
            inference=self._inference_manager,
        )
        for time_s, planes in bootstrap_frames:
            self.vision_pipeline.update(time_s, planes)

    def _end_stale_tracks(self) -> None:
        if self.vision_pipeline and self._time_s - self.vision_pipeline.last_tracked_s > TRACK_TIMEOUT_S:
            self._collect_points(end_all=True)

    def _collect_points(self, *, end_all: bool = False) -> None:
        """Buffer the tracker's new points, in reference pixels. `end_all` first ends every track."""
        if not self.vision_pipeline:
            return
        if end_all:
            self.vision_pipeline.tracker.end_all_tracks()
        points, ended_track_ids = self.vision_pipeline.drain_points()
        points[:, X_COLUMN:] *= np.tile(self.downscale_factors, 2)
        for polygon in self._settings.masks:
            is_unmasked = [not is_inside_polygon(polygon, (x, y)) for x, y in points[:, FOOT_COLUMNS].tolist()]
            points = points[is_unmasked]
        self._point_tables.append(points)
        self._ended_track_ids += ended_track_ids

    def _update_frame_rate(self) -> None:
        if self._frame_interval_count:
            fps = round(self._frame_interval_count / self._frame_interval_sum_s, 3)
            self._view = replace(self._view, fps=max(fps, 0.001))

    def _select_calibration(self) -> Calibration | None:
        """Return the configured calibration if its units are plausible, or the learned one if none is configured."""
        if self.unit_check:
            return self._configured_calibration if self.unit_check.result == "plausible" else None
        if self.vision_pipeline and self.vision_pipeline.calibration:
            return self.vision_pipeline.calibration.rescale_image(self.downscale_factors)
        return None

    def _get_fault_cause(self) -> FaultCause | None:
        """Return the fault cause with the highest priority, if there is any."""
        if self._time_s - self._corrupt_since_s > MAX_CORRUPTION_S:
            return "damaged"
        fault_cause = self._health_monitor.fault_cause
        if not fault_cause and self.unit_check:
            fault_cause = self.unit_check.fault_cause
        if not fault_cause and self.vision_pipeline:
            fault_cause = self.vision_pipeline.fault_cause
        return fault_cause

    def _drain_observation(self, *, is_last: bool = False, error: str | None = None) -> Observation:
        """Return everything buffered since the previous observation, and clear the buffers."""
        self._end_stale_tracks()
        self._collect_points()
        self._update_frame_rate()
        points = np.concatenate(self._point_tables)
        if self.unit_check:
            self.unit_check.update(points, self._ended_track_ids)
        calibration = self._select_calibration()

        regions = None
        count_correction_percent = 100
        foot_offsets = []
        if self.vision_pipeline:
            analysis_calibration = calibration.rescale_image(1 / self.downscale_factors) if calibration else None
            regions = self.vision_pipeline.measure_regions(self._time_s, analysis_calibration)
            count_correction_percent = self.vision_pipeline.count_correction_percent
            foot_offsets = self.vision_pipeline.foot_offsets if regions else []

        fault_cause = self._get_fault_cause()
        fault = self._fault
        if not fault and fault_cause:
            fault = "unreliable"
        observation = Observation(
            until_s=self._time_s,
            view=self._view,
            points=points,
            ended_track_ids=self._ended_track_ids,
            calibration=calibration,
            regions=regions,
            fault=fault,
            fault_cause=fault_cause if fault == "unreliable" else None,
            count_correction_percent=count_correction_percent,
            foot_offsets=foot_offsets,
            frame_times_s=self._frame_times_s,
            is_last=is_last,
            error=error,
        )

        self._point_tables = [EMPTY_POINT_TABLE]
        self._ended_track_ids = []
        self._frame_times_s = []
        self._last_report_s = self._time_s
        if self._fault == "moved":
            self._fault = None
        return observation
