"""Synthetic people for a match day: normal traffic, and one event generator per alert kind.

`direction` is the sign of a one-way flow along x, or None for a two-way flow. `time_s` is the time, in seconds, at
which a person passes the centre of the view. `rng` is a NumPy random generator.
"""

from dataclasses import replace

import numpy as np

from crowdwatch.synthetic import (
    create_loitering_person,
    create_person_from_waypoints,
    create_running_person,
    create_stationary_person,
    create_walking_person,
)
from crowdwatch.synthetic.appearance import sample_appearance
from crowdwatch.synthetic.corridor import CORRIDOR_HALF_LENGTH_M

KIOSK_POSITION_M = (-2.0, 7.0)
QUEUE_SPACING_M = 0.8
QUEUE_ADVANCE_S = 0.9  # to move forward by one position
MAX_QUEUE_LENGTH = 6
MEAN_ARRIVAL_INTERVAL_S = 22
LAST_ARRIVAL_MARGIN_S = 120  # lets the queue drain before its phase ends
WALKING_SPEED_MPS = 1.3
GROUP_PROBABILITIES = {"single": 0.64, "pair": 0.17, "slow": 0.07, "jogger": 0.03, "stop": 0.06, "u_turn": 0.03}


def create_visitor(rng, direction, *waypoints):
    """Return a person who enters along `direction`, passes the (t, x, y) `waypoints`, and exits at the far end."""
    if direction is None:
        direction = rng.choice((-1, 1))
    exit_x = CORRIDOR_HALF_LENGTH_M * direction
    first_s, first_x, first_y = waypoints[0]
    last_s, last_x, last_y = waypoints[-1]
    entry_s = first_s - abs(first_x + exit_x) / WALKING_SPEED_MPS
    exit_s = last_s + abs(exit_x - last_x) / WALKING_SPEED_MPS
    return create_person_from_waypoints(rng, [(entry_s, -exit_x, first_y), *waypoints, (exit_s, exit_x, last_y)])


def generate_normal_group(rng, time_s, direction):
    """Return one group that passes at `time_s` along `direction`, of a type sampled from `GROUP_PROBABILITIES`."""
    x = rng.uniform(-4, 4)
    y = rng.uniform(0.5, 5.5)
    match rng.choice(list(GROUP_PROBABILITIES), p=list(GROUP_PROBABILITIES.values())):
        case "pair":
            leader = create_walking_person(rng, time_s, direction=direction, y=y)
            companion = replace(leader, x=leader.x + 0.3, y=leader.y + 0.65, appearance=sample_appearance(rng))
            return [leader, companion]
        case "slow":
            return [create_walking_person(rng, time_s, direction=direction, speed_mps=rng.uniform(0.5, 0.9))]
        case "jogger":
            return [create_walking_person(rng, time_s, direction=direction, speed_mps=rng.uniform(1.8, 2.2))]
        case "stop":
            dwell_s = rng.uniform(2, 22)
            return [create_visitor(rng, direction, (time_s, x, y), (time_s + dwell_s, x, y))]
        case "u_turn" if direction is None:
            entry_x = CORRIDOR_HALF_LENGTH_M * rng.choice((-1, 1))
            travel_s = abs(entry_x - x) / WALKING_SPEED_MPS
            departure_s = time_s + 2
            waypoints = [
                (time_s - travel_s, entry_x, y),
                (time_s, x, y),
                (departure_s, x, y),
                (departure_s + travel_s, entry_x, y),
            ]
            return [create_person_from_waypoints(rng, waypoints)]
    return [create_walking_person(rng, time_s, direction=direction)]


def generate_kiosk_queue(rng, start_s, end_s):
    """Return the customers of a FIFO queue from `start_s` to `end_s` (seconds). A full queue drops arrivals."""
    customers = []
    departure_times_s = []
    arrival_s = start_s
    while True:
        arrival_s += rng.exponential(MEAN_ARRIVAL_INTERVAL_S)
        if arrival_s >= end_s - LAST_ARRIVAL_MARGIN_S:
            return customers
        pending_departures_s = [departure_s for departure_s in departure_times_s if departure_s > arrival_s + 1]
        if len(pending_departures_s) >= MAX_QUEUE_LENGTH:
            continue
        service_start_s = max([arrival_s, *pending_departures_s])
        departure_times_s = [*pending_departures_s, service_start_s + rng.uniform(15, 45)]
        advance_times_s = [arrival_s - QUEUE_ADVANCE_S, *pending_departures_s]
        waypoints = []
        for index, (from_s, to_s) in enumerate(zip(advance_times_s, departure_times_s, strict=True)):
            queue_index = len(pending_departures_s) - index
            x = KIOSK_POSITION_M[0] + QUEUE_SPACING_M * queue_index
            y = KIOSK_POSITION_M[1]
            waypoints += [(from_s + QUEUE_ADVANCE_S, x, y), (to_s, x, y)]
        customers.append(create_visitor(rng, -1, *waypoints))


def _sample_position_m(rng):
    return rng.uniform(-3, 3), rng.uniform(1, 3.5)


def _generate_standing_event(rng, time_s, direction):
    position_m = _sample_position_m(rng)
    dwell_s = 70
    if direction is None:
        person = create_stationary_person(rng, time_s, dwell_s, position_m=position_m)
    else:
        person = create_visitor(rng, direction, (time_s, *position_m), (time_s + dwell_s, *position_m))
    return [person], (27, 45)


def _generate_loitering_event(rng, time_s, direction):
    person = create_loitering_person(rng, time_s, 100, position_m=_sample_position_m(rng))
    dx = person.x[-1] - person.x[0]
    if direction is not None and dx * direction < 0:
        person = replace(person, x=-person.x)
    return [person], (40, 90)


def _generate_running_event(rng, time_s, direction):
    return [create_walking_person(rng, time_s, direction=direction, speed_mps=rng.uniform(3, 5))], (-4, 5)


def _generate_wrong_way_event(rng, time_s, direction):
    return [create_walking_person(rng, time_s, direction=-direction)], (-10, 10)


def _generate_unusual_event(rng, time_s, direction):
    """One person follows a zigzag path for 30 s."""
    direction = direction or 1
    segment_duration_s = rng.uniform(1.3, 2.2)
    lateral_speed_mps = rng.uniform(1.3, 1.9)
    segment_dx_m = rng.uniform(0.4, 0.7)
    indices = np.arange(round(30 / segment_duration_s))
    times_s = time_s + segment_duration_s * indices
    x = direction * (segment_dx_m * indices - 5)
    y = 1.5 + lateral_speed_mps * segment_duration_s * (indices % 2)
    return [create_visitor(rng, direction, *zip(times_s, x, y, strict=True))], (0, 35)


def _generate_surge_event(rng, time_s, direction):
    people = [create_walking_person(rng, time_s + rng.uniform(0, 10), direction=direction) for _ in range(45)]
    return people, (-10, 20)


def _generate_congestion_event(rng, time_s, direction):
    """Forty people accumulate, advance slowly at 3 people/m², and disperse."""
    direction = direction or 1
    people = []
    for row, lane in np.ndindex(8, 5):
        x, y = rng.normal((direction * (1 - 0.55 * row), 1.8 + 0.55 * lane), 0.06)
        arrival_s = time_s + 3 * row + rng.uniform(0, 2)
        departure_s = time_s + 70 + row
        people.append(create_visitor(rng, direction, (arrival_s, x, y), (departure_s, x + 2 * direction, y)))
    return people, (0, 50)


def _generate_stampede_event(rng, time_s, direction):
    direction = direction or 1
    people = [create_running_person(rng, time_s + rng.uniform(0, 3), direction=direction) for _ in range(16)]
    return people, (-4, 8)


# A generator returns the people, and the interval in which the alert is expected, in seconds after `time_s`.
EVENT_GENERATORS = {
    "standing": _generate_standing_event,
    "loitering": _generate_loitering_event,
    "running": _generate_running_event,
    "wrong_way": _generate_wrong_way_event,
    "unusual": _generate_unusual_event,
    "surge": _generate_surge_event,
    "congestion": _generate_congestion_event,
    "stampede": _generate_stampede_event,
}
