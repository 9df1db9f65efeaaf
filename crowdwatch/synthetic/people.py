"""Scripted trajectories of people on the concourse, in metres and seconds.

Every trajectory starts and ends out of view, so it may start before time 0. There is no collision avoidance.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from common.geometry.arrays import FloatArray
from crowdwatch.synthetic.appearance import PersonAppearance, sample_appearance
from crowdwatch.synthetic.corridor import CORRIDOR_HALF_LENGTH_M, WALKWAY_Y_RANGE_M, Corridor

SAMPLE_INTERVAL_S = 0.1  # between the points of a trajectory
MEAN_WALKING_SPEED_MPS = 1.3  # in free flow
WALKING_SPEED_STD_MPS = 0.15
MAX_SPEED_Z_SCORE = 2.5  # a sampled walking speed is clipped to this many standard deviations
RUNNING_SPEED_MPS = 4.0
LOITERING_SPEED_MPS = 0.75  # walking without a destination
PACING_RADII_M = (2.0, 0.8)  # in x and y, around a loitering person's position
DRIFT_AMPLITUDE_M = 0.2  # lateral; real trajectories are not straight
DRIFT_PERIOD_S = 14.0
SWAY_AMPLITUDE_M = 0.025  # real people are never motionless
SWAY_PERIOD_S = 6.0
SMOOTHING_WINDOW_S = 0.9  # the time to start, stop or turn
STATIONARY_SPEED_THRESHOLD_MPS = 0.2  # slower motion is sway, which does not change the heading
HEIGHT_RANGE_M = (1.6, 1.9)
PAIR_PROBABILITY = 0.2  # that a group in a crowd is a pair
PAIR_OFFSET_M = (0.35, 0.65)  # in x and y, between the members of a pair


class Pose(NamedTuple):
    """A person's ground position in metres, heading, speed and cumulative path length at one time."""

    x: float
    y: float
    heading_rad: float
    speed_mps: float
    path_length_m: float


@dataclass(frozen=True, eq=False)
class SyntheticPerson:
    """A piecewise linear trajectory through (`x`, `y`), in metres, at the increasing times `t`, in seconds.

    The person exists only between the first and the last time.
    """

    t: FloatArray
    x: FloatArray
    y: FloatArray
    height_m: float
    appearance: PersonAppearance

    def interpolate_position(self, t: FloatArray | float) -> tuple[FloatArray, FloatArray]:
        """Return x and y in metres at the times `t`, in seconds."""
        return np.asarray(np.interp(t, self.t, self.x)), np.asarray(np.interp(t, self.t, self.y))

    def compute_pose(self, t: float) -> Pose:
        """Return the pose at the time `t`, in seconds."""
        x, y = self.interpolate_position(t)
        headings_rad, speeds_mps, path_lengths_m = self._motion
        segment_index = max(int(self.t.searchsorted(t)) - 1, 0)
        path_length_m = float(np.interp(t, self.t, path_lengths_m))
        return Pose(
            float(x), float(y), float(headings_rad[segment_index]), float(speeds_mps[segment_index]), path_length_m
        )

    @cached_property
    def _motion(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Each segment's heading and speed, and each point's path length. A stationary segment keeps the heading."""
        dx = np.diff(self.x)
        dy = np.diff(self.y)
        lengths_m = np.hypot(dx, dy)
        speeds_mps = lengths_m / np.diff(self.t)
        is_moving = speeds_mps > STATIONARY_SPEED_THRESHOLD_MPS
        last_moving_indices = np.maximum.accumulate(np.where(is_moving, np.arange(len(speeds_mps)), 0))
        headings_rad = np.arctan2(dy, dx)[last_moving_indices]
        return headings_rad, speeds_mps, np.cumulative_sum(lengths_m, include_initial=True)


def create_person_from_waypoints(rng: Generator, waypoints: Sequence[tuple[float, float, float]]) -> SyntheticPerson:
    """Create a person who passes the (t, x, y) `waypoints`, in seconds and metres, with smoothed corners and sway."""
    waypoint_times_s, waypoint_xs, waypoint_ys = np.array(waypoints, dtype=float).T
    t = np.arange(waypoint_times_s[0], waypoint_times_s[-1] + SAMPLE_INTERVAL_S, SAMPLE_INTERVAL_S)
    window_offsets_s = np.linspace(-SMOOTHING_WINDOW_S / 2, SMOOTHING_WINDOW_S / 2, 9)
    window_times_s = t[:, None] + window_offsets_s
    x = np.interp(window_times_s, waypoint_times_s, waypoint_xs).mean(axis=1) + _sample_sinusoid(
        rng, t, SWAY_AMPLITUDE_M, SWAY_PERIOD_S
    )
    y = np.interp(window_times_s, waypoint_times_s, waypoint_ys).mean(axis=1) + _sample_sinusoid(
        rng, t, SWAY_AMPLITUDE_M, SWAY_PERIOD_S
    )
    return SyntheticPerson(t, x, y, rng.uniform(*HEIGHT_RANGE_M), sample_appearance(rng))


def create_walking_person(
    rng: Generator,
    crossing_time_s: float,
    *,
    direction: int | None = None,
    y: float | None = None,
    speed_mps: float | None = None,
) -> SyntheticPerson:
    """Create a person who passes x = 0 at `crossing_time_s`, towards +x (`direction` 1) or -x (-1).

    `direction`, `y` (metres) and `speed_mps` are sampled from `rng` if they are None.
    """
    direction = direction or _sample_direction(rng)
    if y is None:
        y = rng.uniform(*WALKWAY_Y_RANGE_M)
    speed_mps = speed_mps or _sample_walking_speed_mps(rng)
    half_duration_s = CORRIDOR_HALF_LENGTH_M / speed_mps
    entry_waypoint = (crossing_time_s - half_duration_s, -direction * CORRIDOR_HALF_LENGTH_M, y)
    exit_waypoint = (crossing_time_s + half_duration_s, direction * CORRIDOR_HALF_LENGTH_M, y)
    person = create_person_from_waypoints(rng, [entry_waypoint, exit_waypoint])
    drift_m = _sample_sinusoid(rng, person.t, DRIFT_AMPLITUDE_M, DRIFT_PERIOD_S)
    return replace(person, y=person.y + drift_m)


def create_running_person(
    rng: Generator, crossing_time_s: float, *, direction: int | None = None, y: float | None = None
) -> SyntheticPerson:
    """Create a person as `create_walking_person` does, passing at `crossing_time_s` with `RUNNING_SPEED_MPS`."""
    return create_walking_person(rng, crossing_time_s, direction=direction, y=y, speed_mps=RUNNING_SPEED_MPS)


def create_stationary_person(
    rng: Generator, arrival_s: float, dwell_s: float, *, position_m: tuple[float, float] = (0.0, 3.0)
) -> SyntheticPerson:
    """Create a person who reaches `position_m` at `arrival_s`, stands for `dwell_s` seconds, and leaves."""
    return _create_dwelling_person(rng, [(arrival_s, *position_m), (arrival_s + dwell_s, *position_m)])


def create_loitering_person(
    rng: Generator, arrival_s: float, dwell_s: float, *, position_m: tuple[float, float] = (0.0, 3.0)
) -> SyntheticPerson:
    """Create a person who reaches `position_m` at `arrival_s`, paces around it for at least `dwell_s`, and leaves."""
    dwell_waypoints = [(arrival_s, *position_m)]
    direction = _sample_direction(rng)
    while dwell_waypoints[-1][0] < arrival_s + dwell_s:
        t, x, y = dwell_waypoints[-1]
        target_x = position_m[0] + direction * PACING_RADII_M[0] * rng.uniform(0.7, 1.0)
        target_y = position_m[1] + PACING_RADII_M[1] * rng.uniform(-1.0, 1.0)
        t += float(np.hypot(target_x - x, target_y - y)) / LOITERING_SPEED_MPS
        pause_s = rng.uniform(0.5, 2.0)
        dwell_waypoints += [(t, target_x, target_y), (t + pause_s, target_x, target_y)]
        direction = -direction
    return _create_dwelling_person(rng, dwell_waypoints)


def generate_crowd(
    rng: Generator, start_s: float, end_s: float, people_per_minute: float, one_way: bool = False
) -> list[SyntheticPerson]:
    """Create walking people, some in pairs, who pass x = 0 as a Poisson process from `start_s` to `end_s`.

    `people_per_minute` is the mean rate. With `one_way`, all walk towards +x.
    """
    group_count = rng.poisson(people_per_minute * (end_s - start_s) / 60 / (1 + PAIR_PROBABILITY))
    people = []
    for crossing_time_s in np.sort(rng.uniform(start_s, end_s, group_count)):
        leader = create_walking_person(rng, crossing_time_s, direction=1 if one_way else None)
        people.append(leader)
        if rng.random() < PAIR_PROBABILITY:
            inward_direction = 1 if leader.y.mean() < np.mean(WALKWAY_Y_RANGE_M) else -1
            x = leader.x + _sample_direction(rng) * PAIR_OFFSET_M[0]
            y = leader.y + inward_direction * PAIR_OFFSET_M[1]
            people.append(SyntheticPerson(leader.t, x, y, rng.uniform(*HEIGHT_RANGE_M), sample_appearance(rng)))
    return people


def write_trajectory_csv(
    people: Sequence[SyntheticPerson],
    path: Path,
    rate_hz: float = 10.0,
    *,
    corridor: Corridor | None = None,
    duration_s: float = np.inf,
) -> None:
    """Write the points of `people` that are in view of `corridor` to `path`, as id,t,x,y sorted by time.

    They are sampled at `rate_hz`, from time 0 to `duration_s`. Ids start at 1.
    """
    corridor = corridor or Corridor()
    tables = [np.empty((0, 4))]
    for person_id, person in enumerate(people, start=1):
        start_s = max(person.t[0], 0)
        end_s = min(person.t[-1], duration_s)
        t = np.arange(np.ceil(start_s * rate_hz), end_s * rate_hz) / rate_hz
        x, y = person.interpolate_position(t)
        tables.append(np.column_stack([np.full_like(t, person_id), t, x, y])[corridor.is_in_view(x, y)])
    rows = np.concatenate(tables)
    time_order = rows[:, 1].argsort(kind="stable")
    np.savetxt(path, rows[time_order], "%d,%.3f,%.3f,%.3f", header="id,t,x,y", comments="")


def _create_dwelling_person(rng: Generator, dwell_waypoints: list[tuple[float, float, float]]) -> SyntheticPerson:
    """Create a person who enters at one end, follows the (t, x, y) `dwell_waypoints`, and exits at the other."""
    exit_x = _sample_direction(rng) * CORRIDOR_HALF_LENGTH_M
    speed_mps = _sample_walking_speed_mps(rng)
    first_s, first_x, first_y = dwell_waypoints[0]
    last_s, last_x, last_y = dwell_waypoints[-1]
    entry_waypoint = (first_s - abs(first_x + exit_x) / speed_mps, -exit_x, first_y)
    exit_waypoint = (last_s + abs(exit_x - last_x) / speed_mps, exit_x, last_y)
    return create_person_from_waypoints(rng, [entry_waypoint, *dwell_waypoints, exit_waypoint])


def _sample_direction(rng: Generator) -> int:
    return int(rng.choice((-1, 1)))


def _sample_walking_speed_mps(rng: Generator) -> float:
    z_score = float(np.clip(rng.normal(), -MAX_SPEED_Z_SCORE, MAX_SPEED_Z_SCORE))
    return MEAN_WALKING_SPEED_MPS + WALKING_SPEED_STD_MPS * z_score


def _sample_sinusoid(rng: Generator, times_s: FloatArray, amplitude_m: float, mean_period_s: float) -> FloatArray:
    """Return a sinusoid at `times_s`, with a random phase and a period within 30% of `mean_period_s`."""
    period_s = mean_period_s * rng.uniform(0.7, 1.3)
    phase_cycles = rng.random()
    return np.asarray(amplitude_m * np.sin(2 * np.pi * (times_s / period_s + phase_cycles)))
