"""Runs a live site: Ray, the coordinator's actor, and on each machine the actors of its cameras and their detector."""

import errno
import secrets
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from common.config.site import Site, load_site
from common.protocol.link import KeyPair, LinkConfig
from common.protocol.messages import NodeHeartbeatReply
from common.runtime.crash_reports import drain_crash_reports
from common.runtime.errors import CrowdwatchError
from common.runtime.node_context import NodeContext
from coordinator.notifications.notifier import validate_channels
from coordinator.service.live import CameraPlacement
from coordinator.service.runtime import RuntimeConfig
from coordinator.service.status import get_camera_node
from coordinator.storage import store
from crowdwatch.cluster import data_directory
from crowdwatch.cluster.keys import configure_tls, load_or_create_site_keys
from crowdwatch.cluster.ray_launcher import (
    DEFAULT_AUTH_TOKEN,
    Dashboard,
    describe_actor_failure,
    find_ray_processes,
    run_ray_head,
    start_actor,
)
from edge.detection.neural.models.loading import load_network

RECONCILE_INTERVAL_S = 1.0
COORDINATOR_RESPONSE_TIMEOUT_S = 90.0  # a coordinator that takes longer has hung, and is restarted
COORDINATOR_STOP_TIMEOUT_S = 5
CLEANUP_INTERVAL_S = 3600.0
CRITICAL_PROCESS_NAMES = ("raylet", "gcs_server")  # Ray does not restart these


def format_versions() -> str:
    """Return the versions that must be equal on every machine. Python's patch number may differ."""
    python_version = f"{sys.version_info.major}.{sys.version_info.minor}"
    return f"Crowdwatch {version('crowdwatch')}, Ray {version('ray')}, Python {python_version}"


def require_enabled_cameras(site: Site, path: Path) -> list[str]:
    """Return the names of the enabled cameras of `site`. If there are none, raise an error that names its `path`."""
    if not site.cameras:
        raise CrowdwatchError(f"{path} has no cameras. Add a [cameras.NAME] table with a source.")
    camera_names = site.list_enabled_cameras()
    if not camera_names:
        raise CrowdwatchError(f"{path}: every camera has enabled = false. Enable at least one.")
    return camera_names


def load_live_site(path: Path) -> Site:
    """Load the site file at `path`, and validate its sources and channels before Ray is started."""
    site = load_site(path)
    for camera_name in require_enabled_cameras(site, path):
        site.resolve_source_url(camera_name)
    validate_channels(site)
    return site


def run_site(
    site_file: Path,
    *,
    address: str | None,
    on_started: Callable[[str, Dashboard], None],
    should_stop: Callable[[], bool] = lambda: False,
    detector: str | None = None,
) -> None:
    """Run the site in `site_file` until it is interrupted, or `should_stop` returns true.

    Nodes may join at the IP `address`; with None, everything runs on this machine. `on_started` receives the console's
    URL and Ray's dashboard. `detector` overrides the site file's model.
    """
    site = load_live_site(site_file).with_detector(detector)
    site_file = site_file.absolute()
    is_distributed = bool(address)
    ray_port = site.cluster_port + 1 if is_distributed else None
    with data_directory.lock_data_directory(site.data_dir):
        if address:
            _check_ports_available(address, site.cluster_port, site.cluster_port + 1)
        _validate_detector(site, is_distributed=is_distributed)
        store.connect_database(site.data_dir, create=True).close()
        keys = load_or_create_site_keys(site.data_dir, site.cluster_port) if is_distributed else None
        token = keys.node.ray_token if keys else DEFAULT_AUTH_TOKEN
        with data_directory.create_service_home_directory(
            site.data_dir, token=token, is_distributed=is_distributed
        ) as home_directory:
            node = data_directory.export_node_context(site.data_dir, home_directory)
            if keys and address:
                coordinator_keys = keys.own
                link = keys.node.create_link(address)
                configure_tls(keys.node, address, home_directory)
            else:
                coordinator_keys = KeyPair.generate()
                link = LinkConfig(f"ipc://{home_directory}/link", coordinator_keys.public, KeyPair.generate())
            with run_ray_head(home_directory, address=address, port=ray_port) as dashboard:
                runtime_config = RuntimeConfig(
                    site_file=site_file,
                    listen_address=link.address,
                    coordinator_keys=coordinator_keys,
                    camera_public_key=link.camera_keys.public,
                    node_heartbeat_reply=NodeHeartbeatReply(secrets.token_hex(8), format_versions()),
                    is_distributed=is_distributed,
                    control_socket=home_directory / data_directory.CONTROL_SOCKET_NAME,
                    dashboard_url=dashboard.url,
                    detector_override=site.detector if detector else None,
                )
                supervisor = ActorSupervisor(site, runtime_config, link)
                _run_supervisor(supervisor, home_directory, node, lambda url: on_started(url, dashboard), should_stop)


def _validate_detector(site: Site, *, is_distributed: bool) -> None:
    """Load the model before Ray is started, if a camera on this machine uses it. Nodes validate their own copy."""
    local_camera_names = site.list_enabled_cameras()
    if is_distributed:
        local_camera_names = [name for name in local_camera_names if not get_camera_node(site, name)]
    if site.detector and any(map(site.get_detector_name, local_camera_names)):
        load_network(site.detector)


def _run_supervisor(
    supervisor: ActorSupervisor,
    home_directory: Path,
    node: NodeContext,
    on_started: Callable[[str], None],
    should_stop: Callable[[], bool],
) -> None:
    critical_processes = [
        process for process in find_ray_processes(home_directory) if process.info["name"] in CRITICAL_PROCESS_NAMES
    ]
    last_cleanup_s = time.monotonic()
    try:
        console_url = supervisor.start_coordinator()
        on_started(console_url)
        while not should_stop():
            if any(not process.is_running() or process.status() == "zombie" for process in critical_processes):
                raise CrowdwatchError("Ray itself has died. Start Crowdwatch again; nothing that was stored is lost.")
            supervisor.reconcile_actors()
            _print_to_stderr(*drain_crash_reports(node.crash_directory))
            if time.monotonic() - last_cleanup_s > CLEANUP_INTERVAL_S:
                last_cleanup_s = time.monotonic()
                data_directory.clean_up_home_directory(home_directory)
            time.sleep(RECONCILE_INTERVAL_S)
    finally:
        supervisor.stop_coordinator()
        _print_to_stderr(*drain_crash_reports(node.crash_directory))


def _print_to_stderr(*lines: str) -> None:
    for line in lines:
        with suppress(OSError):  # A closed terminal must not stop the site.
            print(line, file=sys.stderr, flush=True)


class ActorSupervisor:
    """Starts, moves and stops actors as the site file and the nodes change. Ray itself restarts one that crashes.

    The coordinator is started with `site` and `runtime_config`; cameras connect to it through `link`.
    """

    def __init__(self, site: Site, runtime_config: RuntimeConfig, link: LinkConfig) -> None:
        from coordinator.actor import LiveCoordinatorActor

        self._site = site
        self._runtime_config = runtime_config
        self._link = link
        self._console_port = site.console.port
        self._coordinator = start_actor(
            LiveCoordinatorActor, "coordinator", max_restarts=-1, label_selector={"crowdwatch": "head"}
        )
        self._cameras: dict[str, tuple[CameraPlacement, Any]] = {}
        self._detectors: dict[tuple[str | None, float], Any] = {}  # by the node's boot id and `detector_cores`

    def start_coordinator(self) -> str:
        """Start the coordinator's service, and return the console's URL."""
        import ray

        try:
            return self._request_start()
        except ray.exceptions.RayActorError as error:
            raise CrowdwatchError(f"The coordinator died while it started: {describe_actor_failure(error)}.") from None

    def reconcile_actors(self) -> None:
        """Make the running actors match the coordinator's deployment plan, and restart the coordinator if it hangs."""
        import ray

        try:
            plan = ray.get(self._coordinator.get_deployment_plan.remote(), timeout=COORDINATOR_RESPONSE_TIMEOUT_S)
            if not plan:  # Ray has restarted the actor, whose service is not running yet.
                self._request_start()
                return
        except ray.exceptions.GetTimeoutError:
            _print_to_stderr(
                f"The coordinator has not answered for {COORDINATOR_RESPONSE_TIMEOUT_S:.0f} s, and is replaced."
            )
            ray.kill(self._coordinator, no_restart=False)
            return
        except ray.exceptions.RayActorError:
            return  # Ray is restarting it.
        self._site = plan.site
        self._reconcile_cameras(plan.placements)
        self._reconcile_detectors()

    def stop_coordinator(self) -> None:
        """Request a clean shutdown, and wait for at most `COORDINATOR_STOP_TIMEOUT_S`."""
        import ray

        with suppress(ray.exceptions.RayError):
            ray.get(self._coordinator.stop.remote(), timeout=COORDINATOR_STOP_TIMEOUT_S)

    def _request_start(self) -> str:
        import ray

        try:
            start_ref = self._coordinator.start.remote(self._site, self._runtime_config, self._console_port)
            console_url, self._console_port = ray.get(start_ref)
        except ray.exceptions.RayTaskError as error:
            raise error.cause from None
        return str(console_url)

    def _reconcile_cameras(self, placements: dict[str, CameraPlacement | None]) -> None:
        import ray

        from edge.runners.actors import LiveCameraActor

        for name, (current_placement, actor) in list(self._cameras.items()):
            # None means that the node sends no heartbeat. Its camera may still be running, and is not killed.
            if name not in placements or placements[name] not in (current_placement, None):
                ray.kill(actor)
                del self._cameras[name]
        for name, placement in placements.items():
            if placement and name not in self._cameras:
                has_detector = bool(self._site.get_detector_name(name))
                actor = _start_pinned_actor(
                    placement.boot_id, LiveCameraActor, f"camera:{name}", name, self._link, has_detector
                )
                self._cameras[name] = (placement, actor)

    def _reconcile_detectors(self) -> None:
        """Keep one detector actor on each machine that runs a camera which uses the detector."""
        import ray

        from edge.runners.actors import LiveDetectorActor

        site = self._site
        camera_by_detector_key = {
            (placement.boot_id, site.detector_cores): name
            for name, (placement, _) in self._cameras.items()
            if site.detector and site.get_detector_name(name)
        }
        for key in self._detectors.keys() - camera_by_detector_key.keys():
            ray.kill(self._detectors.pop(key))
        for key in camera_by_detector_key.keys() - self._detectors.keys():
            boot_id, core_budget = key
            actor_name = "detector"
            if boot_id:
                actor_name += f":{get_camera_node(site, camera_by_detector_key[key])}"
            self._detectors[key] = _start_pinned_actor(
                boot_id, LiveDetectorActor, actor_name, site.detector, core_budget
            )


def _start_pinned_actor(boot_id: str | None, actor_class: type, name: str, *arguments: object) -> Any:
    """Start an actor that is pinned to the node with `boot_id`, or to the head if that is None."""
    return start_actor(
        actor_class,
        name,
        *arguments,
        max_restarts=-1,
        lifetime="detached",  # It must outlive a lost connection to this process.
        label_selector={"crowdwatch": boot_id or "head"},
        namespace=secrets.token_hex(4),  # Ray may take minutes to release the name of an actor on a dead node.
    )


def _check_ports_available(address: str, *ports: int) -> None:
    for port in ports:
        try:
            socket.create_server((address, port)).close()
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                reason = "it is taken; change cluster_port"
            else:
                reason = "this machine has no such IPv4 address"
            raise CrowdwatchError(f"Cannot listen on {address} port {port}: {reason}.") from None
