"""Formats the sentence that describes the direction in which an incident spreads."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Set

SIMULTANEITY_THRESHOLD_S = 1.0  # cameras report once a second, so closer start times cannot be ordered
# A longer sentence cannot be understood over a radio.
MAX_LABELS_PER_STEP = 3
MAX_STEP_COUNT = 5


def describe_spread(
    start_s_by_camera: Mapping[str, float], neighbours: Mapping[str, Set[str]], get_label: Callable[[str], str]
) -> str | None:
    """Describe an incident from its start time on each camera, `start_s_by_camera` (seconds).

    `neighbours` is the camera graph, and `get_label` maps a camera name to its label. Return None while all the
    cameras have the same label.
    """
    depth_by_label = _compute_depth_by_label(start_s_by_camera, neighbours, get_label)
    if len(depth_by_label) < 2:
        return None
    labels_by_depth = defaultdict(list)
    for label, depth in depth_by_label.items():
        labels_by_depth[depth].append(label)
    steps = [_format_labels(labels_by_depth[depth]) for depth in sorted(labels_by_depth)]

    if len(steps) == 1:
        start_range_s = max(start_s_by_camera.values()) - min(start_s_by_camera.values())
        if start_range_s < SIMULTANEITY_THRESHOLD_S:
            return f"At {steps[0]} at the same time."
        return f"At {steps[0]}."
    if len(steps) > MAX_STEP_COUNT:
        return f"Spreading from {steps[0]} to {steps[1]}, and on as far as {steps[-1]}."
    return f"Spreading from {' to '.join(steps)}."


def _compute_depth_by_label(
    start_s_by_camera: Mapping[str, float], neighbours: Mapping[str, Set[str]], get_label: Callable[[str], str]
) -> dict[str, int]:
    """Return each label's number of steps from a source of the incident, which can have several sources.

    A camera is one step deeper than neighbours that started earlier. Of cameras that share a label, the first counts.
    """
    depth_by_camera: dict[str, int] = {}
    depth_by_label: dict[str, int] = {}
    for camera_name, start_s in sorted(start_s_by_camera.items(), key=lambda item: (item[1], item[0])):
        earlier_depths = [
            depth_by_camera[neighbour_name]
            for neighbour_name in neighbours[camera_name]
            if start_s_by_camera.get(neighbour_name, start_s) <= start_s - SIMULTANEITY_THRESHOLD_S
        ]
        depth_by_camera[camera_name] = 1 + max(earlier_depths, default=-1)
        depth_by_label.setdefault(get_label(camera_name), depth_by_camera[camera_name])
    return depth_by_label


def _format_labels(labels: list[str]) -> str:
    """Join `labels` as "a, b and c", with "others" for those beyond `MAX_LABELS_PER_STEP`."""
    if len(labels) == 1:
        return labels[0]
    if len(labels) > MAX_LABELS_PER_STEP:
        labels = [*labels[:MAX_LABELS_PER_STEP], "others"]
    return f"{', '.join(labels[:-1])} and {labels[-1]}"
