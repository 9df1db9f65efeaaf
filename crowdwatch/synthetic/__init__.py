"""A synthetic stadium with exact ground truth, for the demo, tests and benchmarks. A seed determines a scene.

rng = numpy.random.default_rng(1)
people = [create_stationary_person(rng, arrival_s=10, dwell_s=40), *generate_crowd(rng, 0, 60, people_per_minute=20)]
write_video(SyntheticScene("gate-3", Corridor(), people, duration_s=60), Path("gate-3.mp4"))
"""

from crowdwatch.synthetic.corridor import Corridor
from crowdwatch.synthetic.people import (
    SyntheticPerson,
    create_loitering_person,
    create_person_from_waypoints,
    create_running_person,
    create_stationary_person,
    create_walking_person,
    generate_crowd,
    write_trajectory_csv,
)
from crowdwatch.synthetic.rendering import GroundTruthBox, SyntheticScene, write_video
from crowdwatch.synthetic.scenes import create_congestion_scene, create_demo_scenes

__all__ = [
    "Corridor",
    "GroundTruthBox",
    "SyntheticPerson",
    "SyntheticScene",
    "create_congestion_scene",
    "create_demo_scenes",
    "create_loitering_person",
    "create_person_from_waypoints",
    "create_running_person",
    "create_stationary_person",
    "create_walking_person",
    "generate_crowd",
    "write_trajectory_csv",
    "write_video",
]
