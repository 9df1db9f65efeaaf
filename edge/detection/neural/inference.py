"""One camera's neural inference: requests it, and converts the responses to `NeuralDetections` for the tracker.

A result may arrive some frames later, or never. So each record keeps its frame's foreground.
"""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace

from common.geometry.arrays import ByteArray, FloatArray
from edge.detection.neural.boxes import extend_truncated_boxes, postprocess_detections, to_height_samples
from edge.detection.neural.interface import InferenceClient
from edge.detection.neural.reliability import DetectorReliability
from edge.detection.neural.static_people import StaticPersonModel
from edge.records.boxes import LOW_SCORE_THRESHOLD, SCORE, has_person_height
from edge.records.foreground import Foreground
from edge.records.height_map import HeightMap
from edge.records.inference import (
    ELEVATED_PRIORITY,
    IDLE_PRIORITY,
    INFERENCE_TIMEOUT_S,
    ROUTINE_PRIORITY,
    URGENT_PRIORITY,
    InferenceResult,
    NeuralDetections,
)

RESULT_EXPIRY_S = 30.0  # without a newer result, after which the last one is no evidence of who is in view
MAX_PENDING_INFERENCE_COUNT = 40  # records that accumulate while the first seconds of video are buffered
# Seconds between two requests.
MIN_INTERVAL_S_BY_PRIORITY = {URGENT_PRIORITY: 0.5, ELEVATED_PRIORITY: 0.5, ROUTINE_PRIORITY: 2.0, IDLE_PRIORITY: 8.0}


@dataclass(eq=False)
class InferenceRecord:
    """A request for the frame at `time_s`. The other fields are filled in as they become available."""

    time_s: float
    boxes: FloatArray | None = None
    foreground: Foreground | None = None
    is_evaluated: bool = False
    is_tracked: bool = False
    """Whether the tracker has processed the frame. If not, the result has no tracklets to be matched with."""


class InferenceManager:
    """Requests inference from `client`, and keeps the boxes whose foot point is inside `valid_mask`."""

    def __init__(self, client: InferenceClient, valid_mask: ByteArray) -> None:
        self._client = client
        self._valid_mask = valid_mask
        self._reliability = DetectorReliability()
        self._static_people = StaticPersonModel()
        self._pending_records: deque[InferenceRecord] = deque(maxlen=MAX_PENDING_INFERENCE_COUNT)
        self._last_request_s = -math.inf
        self._last_result_s = -math.inf
        self._has_height_samples = False
        self._priority = URGENT_PRIORITY
        self._person_boxes: FloatArray | None = None

    @property
    def is_detector_reliable(self) -> bool | None:
        """None while unknown. Until then the detector may add tracklets, but not reject any."""
        return self._reliability.is_reliable

    def submit_frame(self, time_s: float, get_image: Callable[[], ByteArray]) -> None:
        """Receive any result, and request inference on the frame at `time_s` (seconds) if one is due.

        `get_image` returns the frame as BGR, and is called only if the request is accepted.
        """
        self._receive_result()
        interval_s = MIN_INTERVAL_S_BY_PRIORITY[self._priority]
        is_due = time_s // interval_s * interval_s > self._last_request_s
        if is_due and self._client.request_inference(self._priority, get_image):
            self._last_request_s = time_s
            self._pending_records.append(InferenceRecord(time_s))
            self._receive_result()

    def evaluate_results(self, time_s: float, foreground: Foreground) -> list[FloatArray]:
        """Record `foreground` for the frame at `time_s` (seconds), and update the reliability from new results.

        Return the height samples of each of those results.
        """
        samples_by_result = []
        for record in self._pending_records:
            if record.time_s == time_s:
                record.foreground = replace(foreground, pixel_flags=foreground.pixel_flags.copy())
            if record.boxes is not None and record.foreground and not record.is_evaluated:
                record.is_evaluated = True
                self._reliability.record_inference(record.boxes, record.foreground.pixel_flags)
                samples = to_height_samples(record.boxes, self._valid_mask)
                self._has_height_samples |= len(samples) > 0
                samples_by_result.append(samples)
        return samples_by_result

    def mark_static_people(self, time_s: float, foreground: Foreground) -> None:
        """Add to `foreground`, the frame at `time_s` (seconds), the detected people who are in the background model."""
        if self.is_detector_reliable is False or time_s - self._last_result_s > RESULT_EXPIRY_S:
            self._static_people = StaticPersonModel()
        self._static_people.mark_foreground(foreground)

    def drain_detections(
        self, time_s: float, foreground: Foreground, height_map: HeightMap | None, *, is_dense_crowd: bool
    ) -> NeuralDetections:
        """Return, once, the results for the tracker's update with `foreground`, the frame at `time_s` (seconds).

        Results are discarded without an upright `height_map`. If `is_dense_crowd`, a miss never rejects a tracklet.
        """
        is_frame_submitted = False
        for record in self._pending_records:
            if record.time_s == time_s:
                record.is_tracked = True
                is_frame_submitted = True
        completed_records = self._drain_completed_records(time_s)
        luma = foreground.planes[0]
        if not (height_map and height_map.is_upright) or self.is_detector_reliable is False:
            return NeuralDetections(luma=luma, height_map=None, is_frame_submitted=is_frame_submitted)

        results = []
        for record in completed_records:
            self._last_result_s = time_s
            if record.is_tracked and record.boxes is not None and record.foreground:
                boxes = self._select_people(record.boxes, record.foreground, height_map)
                results.append(InferenceResult(record.time_s, boxes, record.foreground.planes[0]))
        is_reliable = bool(self.is_detector_reliable)
        return NeuralDetections(
            luma=luma,
            height_map=height_map,
            results=results,
            is_frame_submitted=is_frame_submitted,
            may_reject=is_reliable and not is_dense_crowd,
            requires_confirmation=is_reliable and time_s - self._last_result_s < RESULT_EXPIRY_S,
        )

    def update_priority(self, tracker_priority: float | None, foreground: Foreground, *, has_height_map: bool) -> None:
        """Set the priority of the next request to `tracker_priority`, which is None while results are unusable.

        The detector is then needed only for height samples: unless `has_height_map`, or `foreground` shows nobody.
        """
        if tracker_priority is not None:
            self._priority = tracker_priority
        elif has_height_map or self.is_detector_reliable is False:
            self._priority = IDLE_PRIORITY
        elif self._has_height_samples or foreground.pixel_flags.any():
            self._priority = URGENT_PRIORITY
        else:
            self._priority = IDLE_PRIORITY

    def pop_person_boxes(self) -> FloatArray | None:
        """Return the boxes of the latest result, or None if none has been applied since the last call."""
        person_boxes = self._person_boxes
        self._person_boxes = None
        return person_boxes

    def _receive_result(self) -> None:
        detections = self._client.poll_result()
        if detections is not None and self._pending_records:
            self._pending_records[-1].boxes = postprocess_detections(detections, self._valid_mask)

    def _drain_completed_records(self, time_s: float) -> list[InferenceRecord]:
        """Remove and return the records up to `time_s` that have a result. Discard those that have timed out."""
        completed_records = []
        for record in list(self._pending_records):
            if time_s - record.time_s > INFERENCE_TIMEOUT_S:
                self._pending_records.remove(record)
            elif record.time_s <= time_s and record.boxes is not None:
                self._pending_records.remove(record)
                completed_records.append(record)
        return completed_records

    def _select_people(self, boxes: FloatArray, foreground: Foreground, height_map: HeightMap) -> FloatArray:
        """Return the `boxes` that are people in `foreground`, at full size, and update the static people from them."""
        confident_boxes = boxes[boxes[:, SCORE] >= LOW_SCORE_THRESHOLD]
        full_boxes = extend_truncated_boxes(confident_boxes, height_map, *self._valid_mask.shape)
        is_person_sized = has_person_height(full_boxes, height_map)
        self._person_boxes = full_boxes[is_person_sized]
        is_person = self._static_people.update(full_boxes, is_person_sized, foreground)
        return full_boxes[is_person]
