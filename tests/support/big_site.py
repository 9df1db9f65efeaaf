"""A stadium's site file: four stands on two levels, with a ring of neighbouring cameras on each level."""

import math
from importlib.resources import files

STAND_NAMES = ("North", "East", "South", "West")
LABEL_PREFIX_BY_LEVEL = ("Gate", "Stairs")
PLAN_SETTING = f'plan = "{files("crowdwatch.synthetic") / "plan.svg"}"'


def build_stadium_cameras(count=80):
    """Return the TOML settings of `count` cameras by name, for `create_site_directory`."""
    cameras = {}
    ring_size = count // 2
    for camera_index in range(count):
        level, ring_index = divmod(camera_index, ring_size)
        stand_name = STAND_NAMES[4 * ring_index // ring_size]
        number_in_stand = ring_index % (ring_size // 4) + 1
        neighbour_index = level * ring_size + (ring_index + 1) % ring_size
        angle = 2 * math.pi * ((ring_index + 0.5) / ring_size - 1 / 8)
        radius = (40 - 7 * level) / (math.sin(angle) ** 4 + math.cos(angle) ** 4) ** 0.25  # a superellipse
        cameras[f"cam-{camera_index}"] = f"""
            label = "{LABEL_PREFIX_BY_LEVEL[level]} {stand_name[0]}{number_in_stand}"
            group = "{stand_name} stand, level {level + 1}"
            place = [{50 + radius * math.sin(angle):.1f}, {50 - radius * math.cos(angle):.1f}]
            neighbours = ["cam-{neighbour_index}"]
        """
    return cameras
