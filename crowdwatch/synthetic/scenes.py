"""The scenes of the demo. In each, the anomalous people come first, so their ids start at 1."""

import numpy as np

from crowdwatch.synthetic.corridor import CORRIDOR_HALF_LENGTH_M, Corridor
from crowdwatch.synthetic.people import (
    MEAN_WALKING_SPEED_MPS,
    SyntheticPerson,
    create_loitering_person,
    create_person_from_waypoints,
    create_running_person,
    create_stationary_person,
    create_walking_person,
)
from crowdwatch.synthetic.rendering import SyntheticScene

DURATION_S = 90.0  # long enough for a loitering alert
HEADWAY_S = 3.4  # between background pedestrians, which keeps about four in view
TRAFFIC_MARGIN_S = 6.0  # background traffic starts this early and ends this late, so that its density is uniform
LANES_Y_M = (0.5, 1.0, 2.9, 3.6, 4.3, 5.0, 5.7)  # of background traffic, with a gap for the stationary person
ANOMALY_Y_M = 2.0  # in that gap

CONGESTION_DURATION_S = 170.0
CONGESTION_FPS = 5.0  # a crowd is slow to render, and moves slowly
FIRST_ARRIVAL_S = 20.0
LAST_ARRIVAL_S = 125.0
GATE_OPENING_S = 135.0
CONGESTION_X_RANGE_M = (-2.0, 2.0)
CONGESTION_Y_RANGE_M = (1.0, 5.0)
CONGESTION_PERSON_COUNT = 104  # 6.5 people/m²
R2_SEQUENCE_STEPS = 0.7548777, 0.5698403  # a low-discrepancy sequence: any prefix covers the unit square evenly

NORTH_CONCOURSE = Corridor()
GATE_3 = Corridor(
    "WEST STAND", first_gate_number=1, accent_colour=(44, 38, 150), ground_colour=(166, 182, 196), camera_x_m=3.0
)
EAST_TUNNEL = Corridor(
    "EAST TUNNEL",
    first_gate_number=21,
    accent_colour=(72, 104, 22),
    ground_colour=(178, 178, 174),
    camera_x_m=-2.8,
    pillar_x_m=2.6,
)
SOUTH_GATE = Corridor("SOUTH GATE", first_gate_number=31, accent_colour=(20, 110, 190), ground_colour=(172, 180, 182))


def create_demo_scenes(seed: int = 0) -> list[SyntheticScene]:
    """Return three scenes from `seed`: with a stationary, a loitering and two running people, in background traffic."""
    rng = np.random.default_rng(seed)
    stationary_person = create_stationary_person(rng, 12, 60, position_m=(0.5, ANOMALY_Y_M))
    loitering_person = create_loitering_person(rng, 5, DURATION_S, position_m=(0.0, ANOMALY_Y_M))
    running_people = [
        create_running_person(rng, 20, direction=1, y=4.6),
        create_running_person(rng, 65, direction=-1, y=4.0),
    ]
    scene_definitions = [
        ("north-concourse", NORTH_CONCOURSE, [stationary_person]),
        ("gate-3", GATE_3, [loitering_person]),
        ("east-tunnel", EAST_TUNNEL, running_people),
    ]
    return [
        SyntheticScene(name, corridor, anomalous_people + _generate_background_traffic(rng), DURATION_S, seed=seed)
        for name, corridor, anomalous_people in scene_definitions
    ]


def create_congestion_scene(seed: int = 0) -> SyntheticScene:
    """Return a scene from `seed` in which people gather to crush density at a closed gate, which then opens."""
    rng = np.random.default_rng(seed)
    unit_positions = (0.5 + np.outer(np.arange(CONGESTION_PERSON_COUNT), R2_SEQUENCE_STEPS)) % 1
    origin_m = (CONGESTION_X_RANGE_M[0], CONGESTION_Y_RANGE_M[0])
    extent_m = (np.ptp(CONGESTION_X_RANGE_M), np.ptp(CONGESTION_Y_RANGE_M))
    positions_m = origin_m + unit_positions * extent_m
    arrival_times_s = np.linspace(FIRST_ARRIVAL_S, LAST_ARRIVAL_S, CONGESTION_PERSON_COUNT)
    people = []
    for arrival_s, (x, y) in zip(arrival_times_s, positions_m.tolist(), strict=True):
        departure_s = GATE_OPENING_S + 2 * (CONGESTION_X_RANGE_M[1] - x)  # The front leaves first.
        entry_s = arrival_s - (CORRIDOR_HALF_LENGTH_M + x) / MEAN_WALKING_SPEED_MPS
        exit_s = departure_s + CORRIDOR_HALF_LENGTH_M / MEAN_WALKING_SPEED_MPS
        waypoints = [
            (entry_s, -CORRIDOR_HALF_LENGTH_M, y),
            (arrival_s, x, y),
            (departure_s, x, y),
            (exit_s, x + CORRIDOR_HALF_LENGTH_M, y),
        ]
        people.append(create_person_from_waypoints(rng, waypoints))
    people += _generate_background_traffic(rng, end_s=FIRST_ARRIVAL_S - TRAFFIC_MARGIN_S)
    return SyntheticScene("south-gate", SOUTH_GATE, people, CONGESTION_DURATION_S, CONGESTION_FPS, seed=seed)


def _generate_background_traffic(
    rng: np.random.Generator, end_s: float = DURATION_S + TRAFFIC_MARGIN_S
) -> list[SyntheticPerson]:
    """Create pedestrians at a jittered fixed interval. Poisson arrivals at this rate would vary from empty to full."""
    people = []
    for nominal_time_s in np.arange(-TRAFFIC_MARGIN_S, end_s, HEADWAY_S):
        jitter_s = rng.uniform(-0.4, 0.4) * HEADWAY_S
        people.append(create_walking_person(rng, nominal_time_s + jitter_s, y=rng.choice(LANES_Y_M)))
    return people
