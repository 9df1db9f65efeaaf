"""Renders a person as an articulated body of capsule-shaped segments, over a soft shadow."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from common.geometry.arrays import ByteArray, FloatArray
from crowdwatch.synthetic.corridor import Colour, Corridor
from crowdwatch.synthetic.people import MEAN_WALKING_SPEED_MPS, STATIONARY_SPEED_THRESHOLD_MPS, Pose, SyntheticPerson

OVERSAMPLING_FACTOR = 2  # supersampling is smoother and faster than OpenCV's antialiased lines
FRACTION_BITS = 4  # of the coordinates given to OpenCV, for subpixel motion
MODEL_HEIGHT_M = 1.75  # of the body described below; each person is a scaled copy
THIGH_LENGTH_M = 0.43
SHIN_LENGTH_M = 0.42
UPPER_ARM_LENGTH_M = 0.29
FOREARM_LENGTH_M = 0.25
ANKLE_HEIGHT_M = 0.05  # above the ground
WALKING_STRIDE_M = 1.45  # a stride is two steps
RUNNING_STRIDE_M = 2.7
RUNNING_GAIT_THRESHOLD_MPS = 2.3
SHADOW_RADII_M = (0.55, 0.2)  # half its width and height in the frame, at the person's own scale
SHADOW_OPACITY = 0.3  # fraction of the brightness removed at the foot point

_SHADOW_COORDINATES = np.linspace(-1, 1, 33)
_SHADOW_FALLOFF = (1 - _SHADOW_COORDINATES**2 - _SHADOW_COORDINATES[:, None] ** 2).clip(0) ** 2
_SHADOW_TEXTURE = np.dstack([255 * (1 - SHADOW_OPACITY * _SHADOW_FALLOFF)] * 3).round().astype(np.uint8)

JointPosition = tuple[float, float, float]  # metres forward, left and up from the point between the feet


class BodySegment(NamedTuple):
    """A capsule of `radius_m` between the joints `start` and `end`."""

    start: JointPosition
    end: JointPosition
    radius_m: float
    colour: Colour


@dataclass(frozen=True, eq=False)
class ProjectedBody:
    """One person's pose, in pixels. The segments are ordered from back to front."""

    segment_endpoints_px: FloatArray  # axes: segment, start or end, column or row
    segment_radii_px: FloatArray
    segment_colours: tuple[Colour, ...]
    foot_point_px: FloatArray
    px_per_m: float
    depth_m: float

    def compute_bounds(self) -> list[float]:
        """Return left, top, right and bottom of the body, in pixels, not clipped to the frame."""
        radii = self.segment_radii_px[:, None, None]
        return [
            *(self.segment_endpoints_px - radii).min(axis=(0, 1)).tolist(),
            *(self.segment_endpoints_px + radii).max(axis=(0, 1)).tolist(),
        ]

    def draw_shadow(self, frame: ByteArray) -> None:
        """Darken the ground around the foot point in `frame`."""
        column, row = self.foot_point_px
        radius_x = SHADOW_RADII_M[0] * self.px_per_m
        radius_y = SHADOW_RADII_M[1] * self.px_per_m
        patch, left, top = _crop_frame(frame, column - radius_x, row - radius_y, column + radius_x, row + radius_y)
        if patch.size:
            texel_size = 2 / len(_SHADOW_COORDINATES)
            transform = np.array(
                [[radius_x * texel_size, 0, column - radius_x - left], [0, radius_y * texel_size, row - radius_y - top]]
            )
            shadow = cv2.warpAffine(_SHADOW_TEXTURE, transform, patch.shape[1::-1], borderMode=cv2.BORDER_REPLICATE)
            cv2.multiply(patch, shadow, dst=patch, scale=1 / 255)

    def draw(self, frame: ByteArray) -> None:
        """Draw the body into `frame`, supersampled."""
        patch, left, top = _crop_frame(frame, *self.compute_bounds())
        if not patch.size:
            return
        upscaled_patch = cv2.resize(
            patch, None, fx=OVERSAMPLING_FACTOR, fy=OVERSAMPLING_FACTOR, interpolation=cv2.INTER_NEAREST
        )
        patch_endpoints_px = (self.segment_endpoints_px - (left, top)) * OVERSAMPLING_FACTOR - 0.5
        fixed_point_endpoints = (patch_endpoints_px * 2**FRACTION_BITS).astype(int).tolist()
        widths = np.maximum(2 * OVERSAMPLING_FACTOR * self.segment_radii_px - 0.5, 1).astype(int).tolist()
        for (start, end), width, colour in zip(fixed_point_endpoints, widths, self.segment_colours, strict=True):
            cv2.line(upscaled_patch, start, end, colour, width, cv2.LINE_8, FRACTION_BITS)
        cv2.resize(upscaled_patch, patch.shape[1::-1], dst=patch, interpolation=cv2.INTER_AREA)


def project_body(person: SyntheticPerson, pose: Pose, corridor: Corridor) -> ProjectedBody:
    """Build the body of `person` in `pose`, and project it through the camera of `corridor`."""
    scale = person.height_m / MODEL_HEIGHT_M
    cos = math.cos(pose.heading_rad)
    sin = math.sin(pose.heading_rad)
    to_world = scale * np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
    forward_depth, left_depth, _ = to_world @ corridor.projection_matrix[2, :3]
    segments = _build_body_segments(
        person, pose, near_side=-math.copysign(1, left_depth), faces_camera=forward_depth < 0.5
    )
    starts, ends, radii, colours = zip(*segments, strict=True)
    joints = np.array([starts, ends]).swapaxes(0, 1) @ to_world + (pose.x, pose.y, 0)
    joints[..., 2] -= joints[..., 2].min() - ANKLE_HEIGHT_M  # Keeps the lower foot on the ground.
    px_per_m = corridor.focal_length_px / corridor.compute_depth_m(pose.x, pose.y, person.height_m / 2)
    foot_point_px = corridor.project_points((pose.x, pose.y, 0))
    depth_m = corridor.compute_depth_m(pose.x, pose.y)
    return ProjectedBody(
        corridor.project_points(joints), np.array(radii) * scale * px_per_m, colours, foot_point_px, px_per_m, depth_m
    )


class Gait(NamedTuple):
    """The amplitudes and the phase of the limbs' motion."""

    thigh_swing_rad: float  # amplitude
    max_knee_flexion_rad: float
    elbow_flexion_rad: float
    lean_m: float  # shoulders ahead of hips
    phase_rad: float


def _compute_gait(pose: Pose) -> Gait:
    if pose.speed_mps > RUNNING_GAIT_THRESHOLD_MPS:
        return Gait(0.7, 1.6, 1.5, 0.14, math.tau * pose.path_length_m / RUNNING_STRIDE_M)
    excess_speed_mps = max(pose.speed_mps - STATIONARY_SPEED_THRESHOLD_MPS, 0)
    speed_ratio = excess_speed_mps / (MEAN_WALKING_SPEED_MPS - STATIONARY_SPEED_THRESHOLD_MPS)
    amplitude = min(speed_ratio, 1) ** 0.5
    return Gait(
        0.3 * amplitude,
        0.7 * amplitude,
        0.15 + 0.25 * amplitude,
        0.03,
        math.tau * pose.path_length_m / WALKING_STRIDE_M,
    )


def _build_body_segments(
    person: SyntheticPerson, pose: Pose, *, near_side: float, faces_camera: bool
) -> list[BodySegment]:
    """Return the segments from back to front. `near_side` is 1 if the left side faces the camera, else -1."""
    appearance = person.appearance
    gait = _compute_gait(pose)
    lean_m = gait.lean_m

    def build_leg(side: float, gain: float) -> list[BodySegment]:
        thigh_angle_rad = side * gait.thigh_swing_rad * math.sin(gait.phase_rad) + 0.15 * gait.max_knee_flexion_rad
        knee_flexion_rad = gait.max_knee_flexion_rad * (0.1 + 0.9 * max(side * math.cos(gait.phase_rad + 0.5), 0) ** 2)
        hip = (0.0, side * 0.095, 0.9)
        knee = _compute_limb_end(hip, THIGH_LENGTH_M, thigh_angle_rad)
        ankle = _compute_limb_end(knee, SHIN_LENGTH_M, thigh_angle_rad - knee_flexion_rad)
        toe = _compute_limb_end(ankle, 0.14, thigh_angle_rad - knee_flexion_rad + 1.4)
        trouser_colour = _scale_colour(appearance.trouser_colour, gain)
        return [
            BodySegment(hip, knee, 0.1, trouser_colour),
            BodySegment(knee, ankle, 0.072, trouser_colour),
            BodySegment(ankle, toe, 0.052, appearance.shoe_colour),
        ]

    def build_arm(side: float, gain: float) -> list[BodySegment]:
        arm_angle_rad = -side * 1.1 * gait.thigh_swing_rad * math.sin(gait.phase_rad) - 0.1
        shoulder = (lean_m, side * 0.22, 1.38)
        elbow = _compute_limb_end(shoulder, UPPER_ARM_LENGTH_M, arm_angle_rad)
        wrist = _compute_limb_end(elbow, FOREARM_LENGTH_M, arm_angle_rad + gait.elbow_flexion_rad)
        sleeve_colour = _scale_colour(appearance.top_colour, gain)
        skin_colour = _scale_colour(appearance.skin_colour, gain)
        return [
            BodySegment(
                wrist, _compute_limb_end(wrist, 0.07, arm_angle_rad + gait.elbow_flexion_rad), 0.042, skin_colour
            ),
            BodySegment(elbow, wrist, 0.05, skin_colour if appearance.stripe_colour else sleeve_colour),
            BodySegment(shoulder, elbow, 0.064, sleeve_colour),
        ]

    def build_torso_segment(forward: float, left: float, radius_m: float, colour: Colour) -> BodySegment:
        return BodySegment((forward, left, 1.0), (forward + lean_m, left, 1.34), radius_m, colour)

    segments = [*build_arm(-near_side, 0.7), *build_leg(-near_side, 0.75), *build_leg(near_side, 1.0)]
    segments += [
        build_torso_segment(0, -near_side * 0.07, 0.155, _scale_colour(appearance.top_colour, 0.8)),
        build_torso_segment(0.01, near_side * 0.06, 0.15, appearance.top_colour),
    ]
    if appearance.stripe_colour:
        stripe_offsets_m = (
            ((0.115, -0.02), (0.03, 0.12), (-0.09, 0.13)) if faces_camera else ((-0.1, -0.08), (-0.1, 0.08))
        )
        segments += [
            build_torso_segment(forward, near_side * left, 0.024, appearance.stripe_colour)
            for forward, left in stripe_offsets_m
        ]
    segments.append(
        BodySegment((lean_m, 0, 1.47), (lean_m + 0.01, 0, 1.56), 0.052, _scale_colour(appearance.skin_colour, 0.8))
    )
    if appearance.scarf_colours:
        scarf_forward_m = lean_m + (0.13 if faces_camera else -0.13)
        segments.append(
            BodySegment((lean_m - 0.05, 0, 1.47), (lean_m + 0.07, 0, 1.45), 0.066, appearance.scarf_colours[0])
        )
        segments += [
            BodySegment(
                (scarf_forward_m, near_side * 0.07, z),
                (scarf_forward_m, near_side * 0.07, z - 0.06),
                0.044,
                appearance.scarf_colours[band_index % 2],
            )
            for band_index, z in enumerate((1.4, 1.29, 1.18, 1.07))
        ]
    head_forward_m = 1.3 * lean_m
    hair = BodySegment(
        (head_forward_m - 0.015, 0, 1.62), (head_forward_m + 0.005, 0, 1.655), 0.108, appearance.hair_colour
    )
    face = BodySegment(
        (head_forward_m + 0.045, near_side * 0.02, 1.62),
        (head_forward_m + 0.045, near_side * 0.02, 1.57),
        0.08,
        appearance.skin_colour,
    )
    head_segments = (hair, face) if faces_camera else (face, hair)
    return [*segments, *build_arm(near_side, 0.86), *head_segments]


def _compute_limb_end(joint: JointPosition, length_m: float, angle_rad: float) -> JointPosition:
    """Return the distal end of a limb of `length_m` at `joint`, rotated forward from vertical by `angle_rad`."""
    return joint[0] + length_m * math.sin(angle_rad), joint[1], joint[2] - length_m * math.cos(angle_rad)


def _scale_colour(colour: Colour, gain: float) -> Colour:
    return int(colour[0] * gain), int(colour[1] * gain), int(colour[2] * gain)


def _crop_frame(frame: ByteArray, left: float, top: float, right: float, bottom: float) -> tuple[ByteArray, int, int]:
    """Return the part of the frame around a box, as a view that may be empty, and its left and top."""
    x0, y0, x1, y1 = (max(int(edge), 0) for edge in (left - 1, top - 1, right + 2, bottom + 2))
    return frame[y0:y1, x0:x1], x0, y0
