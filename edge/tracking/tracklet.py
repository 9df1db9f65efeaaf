"""The state of one tracked person. Distances are in that person's heights, so they do not depend on perspective."""

import math
from collections import deque
from typing import NamedTuple

from common.geometry.arrays import FloatArray
from edge.records.appearance import blend_appearance
from edge.records.boxes import STATIC_PERSON_SCORE_THRESHOLD
from edge.records.detections import FOREGROUND_RATIO, HEIGHT, PERSON_ASPECT_RATIO, STATIC_RATIO, VISIBILITY, WIDTH, X, Y
from edge.tracking.kalman import KalmanFilter

MEASUREMENT_STD_HEIGHTS = 0.055  # of the position of a fully visible person
FULL_VISIBILITY = 0.8  # below this visibility, the measurement error grows
PROCESS_NOISE_STD = 0.45  # heights/s by which a walking person's velocity changes in one second
STATIC_NOISE_REDUCTION = 0.85  # the fraction of that noise which is removed for a stationary person
INITIAL_VELOCITY_STD = 1.6  # heights/s; a new person may be running
APPEARANCE_TIME_CONSTANT_S = 4.5  # of the appearance descriptor, without occlusion
SHAPE_TIME_CONSTANT_S = 0.4  # of the box size and of the static ratio
FAST_SPEED_THRESHOLD = 1.2  # heights/s
STATIONARY_RATIO_THRESHOLD = 0.5  # the fraction of static pixels above which a person is stationary
RESIDUAL_GAIN_X = 0.5  # the fraction of the offset to a neural detection that is applied
RESIDUAL_GAIN_Y = 0.8  # higher, because the foreground measures depth poorly
RESIDUAL_GAIN_SHAPE = 0.25  # the same for the height ratio and the width ratio
MIN_ASPECT_RATIO = 0.25  # a neural detection's width over height is clamped to this range
MAX_ASPECT_RATIO = 0.6
MAX_SCORE_COUNT = 8  # of the latest inferences whose scores are kept
CONFIRMATION_SCORE_THRESHOLD = 0.9  # a neural detection with this score counts towards confirmation
MIN_CONFIRMATION_COUNT = 2  # such detections confirm a person

# The life cycle.
CONFIRMATION_DELAY_S = 0.25  # the age at which a tentative tracklet can get a track id
MIN_CONFIRMATION_DISPLACEMENT_HEIGHTS = 0.25  # ghosts, doors and screens do not move this far
# A tracklet is established after both displacements; with less it may be on a door, which must be absorbed.
MIN_ESTABLISHED_DISPLACEMENT_HEIGHTS = 0.4
MIN_ESTABLISHED_DISPLACEMENT_FRAME_WIDTHS = 0.1
OCCLUSION_TIMEOUT_S = 3.0  # occluded, before a tracklet is lost; the prediction is not valid for longer
STATIONARY_TIMEOUT_S = 12.0  # the same for a stationary person
BORDER_SPEED_THRESHOLD = 0.15  # heights/s, out of the frame or into it

Box = tuple[float, float, float, float]  # foot x, foot y, width, height
TrackletObservation = tuple[float, float, float, float, float]  # time, foot x, foot y, width, height


class MatchResidual(NamedTuple):
    """A neural detection relative to its tracklet. `dx` and `dy` are in pixels."""

    dx: float
    dy: float
    height_ratio: float
    aspect_ratio: float
    score: float
    match_uniqueness: float
    """1 if no other tracklet matches the detection."""


class Tracklet:
    """A track that starts at `time_s` (seconds) from a `detection` row and its `appearance` descriptor."""

    def __init__(self, time_s: float, detection: list[float], appearance: FloatArray) -> None:
        self.width = detection[WIDTH]
        self.height = detection[HEIGHT]
        self.scale_px = math.sqrt(self.width * self.height / PERSON_ASPECT_RATIO)
        """The height of an upright person with a box of this area: a unit that is also valid in overhead views."""
        position_variance = (MEASUREMENT_STD_HEIGHTS * self.scale_px) ** 2
        velocity_variance = (INITIAL_VELOCITY_STD * self.scale_px) ** 2
        self.kalman_filter = KalmanFilter(detection[X], detection[Y], position_variance, velocity_variance)
        self.appearance = appearance.copy()
        self.static_ratio = detection[STATIC_RATIO]
        self.track_id: int | None = None
        """Assigned once the tracklet is confirmed as a person."""
        self.created_s = time_s
        self.last_observed_s = time_s
        self.first_observation = (time_s, detection[X], detection[Y], self.width, self.height)
        self.last_observation = self.first_observation
        self.pending_observations: list[TrackletObservation] = [self.last_observation]
        self.observation_count = 1
        self.max_displacement_heights = 0.0
        """The greatest distance so far from the first observation."""
        self.is_exiting = False
        """Whether the box touches the frame border and has been moving outwards."""
        self.absence_duration_s = 0.0
        """For how long the predicted position has shown only background."""
        self.height_ratio = 1.0
        """The height over the height map's prediction at this position."""
        self.width_ratio = 1.0
        """The width over the typical width for that height."""
        self.last_inference_s = -math.inf
        self.last_detected_s = -math.inf
        self.detection_scores: deque[float] = deque(maxlen=MAX_SCORE_COUNT)
        """The scores from the latest inferences; 0 for a miss."""
        self.consecutive_miss_count = 0
        self.is_detector_confirmed = False

    @property
    def innovation_std_px(self) -> float:
        """The standard deviation of the next observation around the prediction."""
        return math.sqrt(self.kalman_filter.position_variance + (MEASUREMENT_STD_HEIGHTS * self.scale_px) ** 2)

    @property
    def is_stationary(self) -> bool:
        return self.static_ratio > STATIONARY_RATIO_THRESHOLD

    @property
    def is_fast(self) -> bool:
        return math.hypot(self.kalman_filter.vx, self.kalman_filter.vy) > FAST_SPEED_THRESHOLD * self.scale_px

    @property
    def has_moved(self) -> bool:
        """Whether the displacement confirms a person even without a neural detection."""
        return self.max_displacement_heights >= MIN_CONFIRMATION_DISPLACEMENT_HEIGHTS

    @property
    def box(self) -> Box:
        """The current estimate of the bounding box."""
        return self.kalman_filter.x, self.kalman_filter.y, self.width, self.height

    @property
    def is_high_confidence(self) -> bool:
        """Whether the scores confirm a person even without any motion."""
        scores = self.detection_scores
        return self.is_detector_confirmed and sum(scores) >= STATIC_PERSON_SCORE_THRESHOLD * len(scores)

    def has_min_displacement(self, frame_width_px: int) -> bool:
        """Return whether it has moved far enough to be established, in a frame that is `frame_width_px` wide."""
        frame_threshold_heights = MIN_ESTABLISHED_DISPLACEMENT_FRAME_WIDTHS * frame_width_px / self.scale_px
        return self.max_displacement_heights >= max(MIN_ESTABLISHED_DISPLACEMENT_HEIGHTS, frame_threshold_heights)

    def is_established(self, frame_width_px: int) -> bool:
        """Return whether it has moved far enough for `frame_width_px`, or a neural detector has confirmed its track."""
        return self.has_min_displacement(frame_width_px) or (self.is_detector_confirmed and bool(self.track_id))

    def to_detection(self) -> tuple[float, ...]:
        """Return the current prediction as a detection row."""
        return (
            self.kalman_filter.x,
            self.kalman_filter.y,
            self.width,
            self.height,
            self.innovation_std_px,
            self.static_ratio,
            0.0,
            0.0,
            self.height_ratio,
        )

    def predict(self, interval_s: float) -> None:
        """Advance the motion model by `interval_s` seconds."""
        noise_std = PROCESS_NOISE_STD * self.scale_px * (1 - STATIC_NOISE_REDUCTION * self.static_ratio)
        self.kalman_filter.predict(interval_s, process_noise_std=noise_std)

    def update(self, time_s: float, interval_s: float, detection: list[float], appearance: FloatArray) -> None:
        """Apply a `detection` and its `appearance` at `time_s`, `interval_s` seconds after the previous frame."""
        # 1 if no other detection is assigned any of its pixels.
        exclusivity = min(detection[VISIBILITY] / max(detection[FOREGROUND_RATIO], 0.01), 1.0)
        measurement_std = MEASUREMENT_STD_HEIGHTS * self.scale_px / min(detection[VISIBILITY] / FULL_VISIBILITY, 1)
        self.kalman_filter.correct_position(detection[X], detection[Y], measurement_std=measurement_std)
        self.observation_count += 1

        shape_weight = min(interval_s / SHAPE_TIME_CONSTANT_S, 1.0)
        self.width += shape_weight * (detection[WIDTH] - self.width)
        self.height += shape_weight * (detection[HEIGHT] - self.height)
        self.scale_px = math.sqrt(self.width * self.height / PERSON_ASPECT_RATIO)
        self.static_ratio += shape_weight * exclusivity * (detection[STATIC_RATIO] - self.static_ratio)

        appearance_weight = max(interval_s / APPEARANCE_TIME_CONSTANT_S, 1 / self.observation_count)
        blend_appearance(self.appearance, appearance, appearance_weight * exclusivity**2)
        self._record_observation(time_s)

    def apply_residual(self, time_s: float, residual: MatchResidual) -> None:
        """Correct the position and the shape by the `residual` of a neural detection at `time_s` (seconds)."""
        weight = residual.score * residual.match_uniqueness
        self.kalman_filter.x += RESIDUAL_GAIN_X * weight * residual.dx
        self.kalman_filter.y += RESIDUAL_GAIN_Y * weight * residual.dy
        scale_factor = 1 + RESIDUAL_GAIN_SHAPE * weight * (residual.height_ratio / self.height_ratio - 1)
        self.height_ratio *= scale_factor
        self.width *= scale_factor
        self.height *= scale_factor
        aspect_ratio = min(max(residual.aspect_ratio, MIN_ASPECT_RATIO), MAX_ASPECT_RATIO)
        self.width_ratio += RESIDUAL_GAIN_SHAPE * weight * (aspect_ratio / PERSON_ASPECT_RATIO - self.width_ratio)

        self.detection_scores.append(residual.score)
        self.last_inference_s = time_s
        self.last_detected_s = time_s
        self.consecutive_miss_count = 0
        confirmation_count = sum(score >= CONFIRMATION_SCORE_THRESHOLD for score in self.detection_scores)
        if confirmation_count >= MIN_CONFIRMATION_COUNT:
            self.is_detector_confirmed = True

        if self.pending_observations and self.pending_observations[-1][0] == time_s:
            self.pending_observations.pop()
        self._record_observation(time_s)

    def mark_missed(self, time_s: float) -> None:
        """Record that the inference at `time_s` (seconds) did not detect this person."""
        self.detection_scores.append(0.0)
        self.last_inference_s = time_s
        self.consecutive_miss_count += 1

    def continue_track(self, missing: Tracklet) -> None:
        """Take over the track id and the history of `missing`, as which this tracklet has been re-identified."""
        self.track_id = missing.track_id
        self.first_observation = missing.first_observation
        self.max_displacement_heights = missing.max_displacement_heights
        self.is_detector_confirmed |= missing.is_detector_confirmed
        self.appearance = (missing.appearance + self.appearance) / 2
        self.observation_count = missing.observation_count
        self.discard_observations(until_s=missing.last_observed_s)

    def discard_observations(self, *, until_s: float) -> None:
        """Discard the pending observations up to and including `until_s` (seconds)."""
        observations = self.pending_observations
        self.pending_observations = [observation for observation in observations if observation[0] > until_s]

    def detect_exit(self, frame_size: tuple[int, int]) -> bool:
        """Update `is_exiting`, and return whether it has left a frame of `frame_size` (pixels).

        It is lost immediately, before it can switch to a person who is entering.
        """
        kalman_filter = self.kalman_filter
        frame_width, frame_height = frame_size
        centre_x = kalman_filter.x
        centre_y = kalman_filter.y - self.height / 2
        # The outward normal of the border that the box crosses: -1, 0 or 1 on each axis.
        normal_x = (centre_x + self.width / 2 > frame_width) - (centre_x < self.width / 2)
        normal_y = (centre_y + self.height / 2 > frame_height) - (centre_y < self.height / 2)
        outward_speed = (normal_x * kalman_filter.vx + normal_y * kalman_filter.vy) / self.scale_px
        # An exiting tracklet that reverses has switched to a person who is entering.
        has_reversed = self.is_exiting and outward_speed < -BORDER_SPEED_THRESHOLD
        is_at_border = bool(normal_x or normal_y)
        is_outbound = self.is_exiting or outward_speed > BORDER_SPEED_THRESHOLD
        self.is_exiting = is_at_border and is_outbound and not self.is_stationary
        is_inside = 0 <= centre_x <= frame_width and 0 <= centre_y <= frame_height
        return has_reversed or not is_inside

    def _record_observation(self, time_s: float) -> None:
        x, y = self.kalman_filter.x, self.kalman_filter.y
        self.last_observed_s = time_s
        self.absence_duration_s = 0.0
        self.last_observation = (time_s, x, y, self.width_ratio * self.width, self.height)
        self.pending_observations.append(self.last_observation)
        _, first_x, first_y, _, _ = self.first_observation
        displacement_heights = math.hypot(x - first_x, y - first_y) / self.scale_px
        self.max_displacement_heights = max(self.max_displacement_heights, displacement_heights)
