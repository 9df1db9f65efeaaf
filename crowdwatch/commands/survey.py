"""Measures a camera's view on a short sample of video: people's height, the usable area and the walking speed."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from common.config.camera import CameraSettings
from common.config.unit_check import NOT_METRES_MESSAGE, SIZE_MISMATCH_MESSAGE, has_implausible_scale
from common.geometry.arrays import ByteArray, FloatArray
from common.protocol.messages import CameraFault
from common.trajectories.speed import WALKING_THRESHOLD_MPS
from common.trajectories.trajectory import EMPTY_POINT_TABLE, FOOT_COLUMNS, Trajectory, sort_by_track, split_by_track
from coordinator.alerts.camera_faults import FAULT_CAUSE_DESCRIPTIONS
from coordinator.rules.context import FREE_FLOW_SPEED_MPS
from edge.camera import CameraPipeline
from edge.detection.neural.interface import InferenceClient
from edge.records.detections import PERSON_ASPECT_RATIO, X, Y
from edge.records.frames import Frame
from edge.records.height_map import HeightMap
from edge.records.observation import Observation

SUFFICIENT_SAMPLE_COUNT = 100  # height samples; more change the estimate little
MIN_MEDIAN_HEIGHT_PX = 24  # in analysed pixels; smaller people are often lost
LOW_VIEW_SLOPE_THRESHOLD = 0.7  # pixels of height per row; above it, the camera is under 2.5 m up, with much occlusion
CLOSE_HEIGHT_RATIO = 0.25  # of the frame's height; a taller person often splits into several blobs
CROWDED_PERSON_COUNT = 20  # in view at once; they merge into shared blobs
MAX_SPEED_RATIO = 1.4  # between the measured and the typical walking speed, either way, for a plausible scale
SPEED_SAMPLE_RATE_HZ = 0.5
MIN_SPEED_SAMPLE_COUNT = 5
HEIGHT_QUANTILES = (0.05, 0.5, 0.95)
OVERLAY_REFERENCE_WIDTH_PX = 900  # lines and text have scale 1 at this width
OVERLAY_BOX_COUNT = 6
FAULT_DESCRIPTIONS: dict[CameraFault | None, str] = {
    "frozen": "the image is frozen",
    "moved": "the camera moves; it must be fixed",
}
RELIABILITY_DESCRIPTIONS = {
    True: "can be believed in this view",
    False: "cannot be believed in this view; use_detector = false leaves its looks to other cameras",
    None: "too little was seen to tell whether it can be believed; try again while people walk by",
}
GREEN = (90, 220, 90)
RED = (40, 40, 200)


@dataclass(frozen=True)
class ViewStatistics:
    """The measurements of one view. `walking_speed_mps` is the median, or None without enough samples."""

    height_quantiles_px: tuple[float, float, float]
    """The `HEIGHT_QUANTILES` of people's height (far, median and near), in source pixels."""
    usable_area_fraction: float
    """Of the frame; in the rest, people are too small to be detected."""
    walking_speed_mps: float | None

    def __str__(self) -> str:
        far_px, median_px, near_px = self.height_quantiles_px
        height_text = f"people are {median_px:.0f} pixels tall ({far_px:.0f} to {near_px:.0f})"
        speed_text = f"; they walk at {self.walking_speed_mps:.1f} m/s" if self.walking_speed_mps else ""
        return f"{height_text}; {self.usable_area_fraction:.0%} of the frame is usable{speed_text}"


class _HeightCalibration(NamedTuple):
    height_map: HeightMap
    foot_points_px: FloatArray
    """The samples that `height_map` was fitted to, in analysed pixels."""


class ViewAnalyser:
    """Runs a camera's pipeline with `settings`, and evaluates its view and the optional `detector`."""

    def __init__(self, settings: CameraSettings, detector: InferenceClient | None = None) -> None:
        self._settings = settings
        self._camera = CameraPipeline(settings, inference_client=detector)
        self._has_detector = detector is not None
        self._person_counts: list[float] = []
        self._sample_count = 0
        self._point_tables = [EMPTY_POINT_TABLE]
        self._last_observation: Observation | None = None

    @property
    def has_enough_samples(self) -> bool:
        """Whether more frames would not change the result."""
        is_reliability_pending = self._has_detector and self._is_detector_reliable is None
        if is_reliability_pending or self._has_uncertain_units:
            return False
        return self._sample_count >= SUFFICIENT_SAMPLE_COUNT

    @property
    def _is_detector_reliable(self) -> bool | None:
        vision = self._camera.vision_pipeline
        return vision.inference.is_detector_reliable if vision and vision.inference else None

    @property
    def _has_uncertain_units(self) -> bool:
        return bool(self._camera.unit_check and self._camera.unit_check.result == "doubtful")

    @property
    def problems(self) -> list[str]:
        """The descriptions of what makes the view unusable: an implausible scale, or a camera fault."""
        if has_implausible_scale(self._settings):
            return [NOT_METRES_MESSAGE]
        observation = self._last_observation
        if not observation:
            return []
        if observation.fault_cause:
            return [FAULT_CAUSE_DESCRIPTIONS[observation.fault_cause]]
        if observation.fault in FAULT_DESCRIPTIONS:
            return [FAULT_DESCRIPTIONS[observation.fault]]
        return []

    def process_frame(self, frame: Frame) -> None:
        """Pass `frame` to the pipeline, and record the observation that it completes, if any."""
        observation = self._camera.process_frame(frame)
        if not observation:
            return
        self._point_tables.append(observation.points)
        if observation.regions is not None:
            self._person_counts.append(sum(region.person_count_tenths for region in observation.regions) / 10)
        self._last_observation = observation
        calibration = self._get_height_calibration()
        self._sample_count = len(calibration.foot_points_px) if calibration else 0

    def compute_statistics(self) -> ViewStatistics | None:
        """Return the view's statistics, or None if there is no height sample yet."""
        calibration = self._get_height_calibration()
        if not calibration or len(calibration.foot_points_px) == 0:
            return None
        height_map, foot_points_px = calibration
        analysed_heights_px = np.array([height_map.predict_height_px(x, y) for x, y in foot_points_px.tolist()])
        source_heights_px = analysed_heights_px * self._camera.downscale_factors[1]
        far_px, median_px, near_px = np.quantile(source_heights_px, HEIGHT_QUANTILES).tolist()
        usable_area_fraction = float(self._compute_usable_mask(height_map).mean())
        return ViewStatistics((far_px, median_px, near_px), usable_area_fraction, self._compute_walking_speed_mps())

    def build_recommendations(self) -> list[str]:
        """Return the changes to the camera or its settings that would improve the view."""
        statistics = self.compute_statistics()
        calibration = self._get_height_calibration()
        if not (statistics and calibration):
            return ["too few people walked by to measure the view; try again when some do, or with more --seconds"]
        recommendations = []
        if self._has_uncertain_units:
            recommendations.append(SIZE_MISMATCH_MESSAGE)
        if statistics.height_quantiles_px[1] < MIN_MEDIAN_HEIGHT_PX * self._camera.downscale_factors[1]:
            recommendations.append("people are small, and will often be lost; zoom in, or mount the camera closer")
        if calibration.height_map.slope_y > LOW_VIEW_SLOPE_THRESHOLD:
            recommendations.append("the view is low, so people hide each other; mount the camera 3 m up or more")
        speed_mps = statistics.walking_speed_mps
        if speed_mps and not 1 / MAX_SPEED_RATIO < speed_mps / FREE_FLOW_SPEED_MPS < MAX_SPEED_RATIO:
            remedy = "check pixel_aspect, or add floor_points"
            if self._settings.floor_points:
                remedy = "check the floor_points"
            recommendations.append(
                f"walking is about {FREE_FLOW_SPEED_MPS} m/s, so the scale or the frame rate may be wrong; {remedy}"
            )
        return recommendations

    def describe_detector_benefit(self) -> str | None:
        """Return why a detector would help in this view, or None if it would not."""
        statistics = self.compute_statistics()
        calibration = self._get_height_calibration()
        vision = self._camera.vision_pipeline
        if not vision or self.problems or self._is_detector_reliable is False:
            return None
        if not (statistics and calibration):
            return None if self._has_detector else "no size of people was learned"
        if not calibration.height_map.is_upright:
            return None
        reasons = []
        if calibration.height_map.slope_y > LOW_VIEW_SLOPE_THRESHOLD:
            reasons.append("the view is low")
        close_height_px = CLOSE_HEIGHT_RATIO * len(vision.roi_mask) * self._camera.downscale_factors[1]
        if statistics.height_quantiles_px[1] > close_height_px:
            reasons.append("people are close")
        if np.median(self._person_counts or [0]) >= CROWDED_PERSON_COUNT:
            reasons.append("it is crowded")
        return " and ".join(reasons) or None

    def format_detector_assessment(self) -> str | None:
        """Describe whether a detector would help and, if there is one, whether it is reliable."""
        calibration = self._get_height_calibration()
        benefit = self.describe_detector_benefit()
        findings = []
        if self._has_detector:
            findings.append(RELIABILITY_DESCRIPTIONS[self._is_detector_reliable])
        if benefit:
            findings.append(f"this camera gains from one, because {benefit}")
        elif calibration and not calibration.height_map.is_upright and not self._has_detector:
            findings.append("no gain is likely, because the view is from above")
        return "; ".join(findings) or None

    def draw_overlay(self, image: ByteArray) -> ByteArray:
        """Tint the unusable area of `image`, in place, and draw a person's size at sampled foot points."""
        statistics = self.compute_statistics()
        calibration = self._get_height_calibration()
        if not (statistics and calibration):
            return image
        height, width = image.shape[:2]
        usable_mask = self._compute_usable_mask(calibration.height_map)
        is_unusable = cv2.resize(usable_mask, (width, height), interpolation=cv2.INTER_NEAREST) == 0
        image[is_unusable] = image[is_unusable] // 2 + np.array(RED, np.uint8) // 2
        overlay_scale = width / OVERLAY_REFERENCE_WIDTH_PX
        self._draw_person_boxes(image, calibration, overlay_scale)
        _draw_text(image, str(statistics), (6, height - 8), overlay_scale)
        return image

    def _draw_person_boxes(self, image: ByteArray, calibration: _HeightCalibration, overlay_scale: float) -> None:
        height_map, foot_points_px = calibration
        scale_x, scale_y = self._camera.downscale_factors
        aspect_ratio = PERSON_ASPECT_RATIO if height_map.is_upright else 1
        sorted_points_px = foot_points_px[foot_points_px[:, 1].argsort()]
        sample_indices = (np.linspace(0.05, 0.9, OVERLAY_BOX_COUNT) * len(foot_points_px)).astype(int)
        for x, y in sorted_points_px[sample_indices].tolist():
            height_px = height_map.predict_height_px(x, y)
            half_width_px = height_px * aspect_ratio / 2
            left = round((x - half_width_px) * scale_x)
            right = round((x + half_width_px) * scale_x)
            top = round((y - height_px) * scale_y)
            bottom = round(y * scale_y)
            cv2.rectangle(image, (left, top), (right, bottom), GREEN, max(round(overlay_scale), 1))
            _draw_text(image, f"{height_px * scale_y:.0f}", (left, top - 3), overlay_scale)

    def _get_height_calibration(self) -> _HeightCalibration | None:
        """Return the height map, with those of its samples at which a person is large enough to be detected."""
        vision = self._camera.vision_pipeline
        height_map = vision.height_map if vision else None
        if not vision or not height_map:
            return None
        foot_points_px = vision.height_estimator.samples[:, [X, Y]]
        is_detectable = [
            height_map.predict_height_px(x, y) >= height_map.min_height_px for x, y in foot_points_px.tolist()
        ]
        return _HeightCalibration(height_map, foot_points_px[is_detectable])

    def _compute_usable_mask(self, height_map: HeightMap) -> ByteArray:
        assert self._camera.vision_pipeline
        roi_mask = self._camera.vision_pipeline.roi_mask
        rows, columns = np.indices(roi_mask.shape)
        heights_px = height_map.intercept_px + height_map.slope_x * columns + height_map.slope_y * rows
        return np.asarray((heights_px >= height_map.min_height_px) & (roi_mask > 0), np.uint8)

    def _compute_walking_speed_mps(self) -> float | None:
        if not (self._last_observation and self._last_observation.calibration):
            return None
        ground_calibration = self._last_observation.calibration
        points = sort_by_track(np.concatenate(self._point_tables))
        velocities_mps: list[FloatArray] = [np.empty((0, 2))]
        for _, track_points in split_by_track(points):
            samples = Trajectory(track_points).resample_to_frames(SPEED_SAMPLE_RATE_HZ)[:-1]
            positions_m = ground_calibration.project_points(samples[:, FOOT_COLUMNS])
            velocities_mps.append(np.diff(positions_m, axis=0) * SPEED_SAMPLE_RATE_HZ)
        speeds_mps = np.hypot(*np.concatenate(velocities_mps).T)
        walking_speeds_mps = speeds_mps[speeds_mps > WALKING_THRESHOLD_MPS]
        if len(walking_speeds_mps) < MIN_SPEED_SAMPLE_COUNT:
            return None
        return float(np.median(walking_speeds_mps))


def _draw_text(image: ByteArray, text: str, origin_px: tuple[int, int], overlay_scale: float) -> None:
    """Draw `text` on a black rectangle, with its baseline starting at `origin_px`."""
    font = cv2.FONT_HERSHEY_SIMPLEX
    font_scale = 0.5 * overlay_scale
    thickness_px = max(round(overlay_scale), 1)
    (width, height), descent = cv2.getTextSize(text, font, font_scale, thickness_px)
    x, y = origin_px
    cv2.rectangle(image, (x, y - height), (x + width, y + descent), (0, 0, 0), cv2.FILLED)
    cv2.putText(image, text, origin_px, font, font_scale, GREEN, thickness_px, cv2.LINE_AA)
