"""The status of a running site: its cameras, nodes and channels."""

from collections import Counter, defaultdict

from msgspec import Struct

from common.config.site import Site
from common.protocol.messages import CameraFault
from coordinator.service.cameras import HEARTBEAT_TIMEOUT_S, CameraState
from coordinator.service.clock import ClockReading
from coordinator.service.receiver import MessageReceiver
from coordinator.service.state import SiteState

CLOCK_SKEW_THRESHOLD_S = 5.0  # a larger offset between a node's clock and the coordinator's is a warning
MAX_NEXT_PHASE_COUNT = 20  # scheduled phase changes in the status


class CameraStatus(Struct, kw_only=True):
    """The configuration, health and telemetry of one camera."""

    name: str
    label: str
    """The name that staff use for the location; `name`, if the site file has no label."""
    group: str | None
    place: tuple[float, float] | None
    neighbours: list[str]
    node: str | None
    state: str
    """watching, starting, offline, frozen, covered or moved."""
    problem: str | None
    size: tuple[int, int] | None
    scale: str | None
    people: int
    """The count in the whole view's measure. It is 0 where /api/measures has null."""
    fps: float
    skipped_frames: int
    delay_s: float
    spooled_batches: int
    open_alerts: int
    looks: int | None
    """The detector's inference count for this camera since it started; null without a detector."""


class NodeStatus(Struct, kw_only=True):
    """The cameras and health of one node."""

    name: str
    present: bool
    cameras: list[str]
    versions: str | None
    clock_skew_s: float | None
    problems: list[str]


class Status(Struct, kw_only=True):
    """The status of the site at `now_s` (Unix seconds)."""

    now_s: float
    phase: str
    phases: list[str]
    """Every phase name that has been used."""
    removable_phases: list[str]
    next_phases: list[tuple[float, str]]
    commissioning: bool
    blind_cameras: int
    warnings: list[str]
    cameras: list[CameraStatus]
    nodes: list[NodeStatus]
    dropped_messages: dict[str, int]
    undelivered: dict[str, int]
    dropped_events: dict[str, int]
    """By channel, the number of events dropped since the coordinator started."""
    people_in_site_model: float


def get_camera_node(site: Site, camera_name: str) -> str | None:
    """Return the name of the node to which `site` assigns `camera_name`, or None for the coordinator's machine."""
    return site.cameras[camera_name].node or site.defaults.node


def build_status(state: SiteState, receiver: MessageReceiver, now: ClockReading, *, is_distributed: bool) -> Status:
    """Return the status of `state` at `now`, with the nodes and drop counts of `receiver`.

    The cameras' node assignments apply only if `is_distributed`.
    """
    phases = state.phases
    outbox = state.outbox
    phase = phases.get_phase_at(now.wall_s)
    future_phase_changes = [(start_s, name) for start_s, name in phases.changes if start_s > now.wall_s]
    open_alert_counts = Counter(alert.camera for alert in state.alerts.list_active_alerts() if alert.end_s is None)
    node_by_camera = {name: get_camera_node(state.site, name) if is_distributed else None for name in state.cameras}
    camera_statuses = [
        _build_camera_status(
            camera, node_by_camera[name], state.alerts.get_primary_fault(name), open_alert_counts[name], now
        )
        for name, camera in state.cameras.items()
    ]
    node_statuses = _build_node_statuses(receiver, node_by_camera, now)
    return Status(
        now_s=now.wall_s,
        phase=phase,
        phases=phases.names,
        removable_phases=[name for name in phases.names if name not in phases.fixed_names],
        next_phases=future_phase_changes[:MAX_NEXT_PHASE_COUNT],
        commissioning=state.site.commissioning,
        blind_cameras=sum(not camera.is_monitoring for camera in state.cameras.values()),
        warnings=_collect_warnings(state, node_statuses, node_by_camera),
        cameras=camera_statuses,
        nodes=node_statuses,
        dropped_messages=dict(receiver.dropped_counts),
        undelivered={channel: len(events) for channel, events in outbox.pending_events.items()},
        dropped_events={channel: outbox.dropped_counts[channel] for channel in outbox.pending_events},
        people_in_site_model=round(state.pipeline.models.count_people(phase, "", "site")),
    )


def _collect_warnings(
    state: SiteState, node_statuses: list[NodeStatus], node_by_camera: dict[str, str | None]
) -> list[str]:
    warnings = []
    if state.store.error_message:
        warnings.append(state.store.error_message)
    for node in node_statuses:
        warnings += [f"Node {node.name} {problem}." for problem in node.problems]
    warnings += _collect_detector_warnings(state, node_by_camera)
    # Iterate over copies, since the notifier's threads modify these dictionaries.
    for channel, error in list(state.outbox.channel_errors.items()):
        warnings.append(f"Alerts are not reaching {channel}: {error}.")
    for channel, reason in list(state.outbox.drop_reasons.items()):
        dropped_count = state.outbox.dropped_counts[channel]
        warnings.append(
            f"Events that {channel} will never get: {dropped_count}. The last was dropped because {reason}."
        )
    return warnings


def _collect_detector_warnings(state: SiteState, node_by_camera: dict[str, str | None]) -> list[str]:
    """Return one warning for each machine whose cameras report a detector error."""
    errors_by_node = {
        node_by_camera[name]: camera.telemetry.detector_error
        for name, camera in state.cameras.items()
        if camera.telemetry.detector_error and not camera.is_unresponsive
    }
    warnings = []
    for node_name, error in errors_by_node.items():
        subject = f"The cameras of node {node_name}" if node_name else "Cameras"
        warnings.append(f"{subject} carry on without their detector. {error}")
    return warnings


def _build_camera_status(
    camera: CameraState, node_name: str | None, fault: CameraFault | None, open_alert_count: int, now: ClockReading
) -> CameraStatus:
    settings = camera.stages.settings
    if camera.is_monitoring:
        # Without a scale, nobody is evaluated except for intrusion.
        state_without_fault = "watching" if camera.calibration else "starting"
        person_count = round(camera.recent_measures.get_people_count(now.wall_s) or 0)
    else:
        state_without_fault = "starting"
        person_count = 0
    return CameraStatus(
        name=camera.name,
        label=settings.label or camera.name,
        group=settings.group,
        place=settings.place,
        neighbours=settings.neighbours,
        node=node_name,
        state=fault or state_without_fault,
        problem=camera.fault_description,
        size=camera.frame_size,
        scale=camera.calibration.source if camera.calibration else None,
        people=person_count,
        fps=0.0 if camera.is_unresponsive else camera.telemetry.fps,
        skipped_frames=camera.telemetry.skipped_frame_count,
        delay_s=camera.telemetry.delay_s,
        spooled_batches=camera.telemetry.spooled_batch_count,
        open_alerts=open_alert_count,
        looks=camera.telemetry.inference_count,
    )


def _build_node_statuses(
    receiver: MessageReceiver, node_by_camera: dict[str, str | None], now: ClockReading
) -> list[NodeStatus]:
    """Return the status of every node that has cameras or has sent a heartbeat, sorted by name."""
    camera_names_by_node = defaultdict(list)
    for camera_name, node_name in node_by_camera.items():
        if node_name:
            camera_names_by_node[node_name].append(camera_name)
    node_names = sorted(camera_names_by_node.keys() | receiver.nodes.keys())
    return [_build_node_status(receiver, name, camera_names_by_node[name], now) for name in node_names]


def _build_node_status(
    receiver: MessageReceiver, node_name: str, camera_names: list[str], now: ClockReading
) -> NodeStatus:
    node = receiver.nodes.get(node_name)
    local_versions = receiver.node_heartbeat_reply.versions
    is_present = node is not None and now.monotonic_s - node.last_heartbeat_s < HEARTBEAT_TIMEOUT_S
    problems = []
    if not is_present:
        problems.append("is missing")
    if node and node.versions != local_versions:
        problems.append(f"has another version: {node.versions}, against {local_versions} here")
    if node and abs(node.clock_skew_s) > CLOCK_SKEW_THRESHOLD_S:
        direction = "ahead" if node.clock_skew_s > 0 else "behind"
        problems.append(f"has a clock that is {abs(node.clock_skew_s):.0f} s {direction}")
    if not camera_names:
        problems.append("has no cameras in the site file")
    return NodeStatus(
        name=node_name,
        present=is_present,
        cameras=camera_names,
        versions=node.versions if node else None,
        clock_skew_s=round(node.clock_skew_s, 1) if node else None,
        problems=problems,
    )
