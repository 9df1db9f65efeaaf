"""Starts Ray without outbound requests, and stops it without leaving processes or files.

By default Ray queries cloud metadata services and listens on every interface. It reads the settings that prevent this
at import time, so nothing in Crowdwatch imports Ray before `create_private_home_directory` has been entered.
"""

import logging
import os
import re
import secrets
import shutil
import site
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from common.runtime.caches import get_user_cache_directory
from common.runtime.crash_reports import KILLED_MESSAGE
from common.runtime.errors import CrowdwatchError
from common.runtime.redaction import redact_credentials
from crowdwatch.cluster.interrupts import call_with_timeout, ignore_interrupts, propagate_interrupts

BASE_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_ROTATION_MAX_BYTES": str(5 << 20),
    "RAY_ROTATION_BACKUP_COUNT": "1",
    "RAY_worker_niceness": "0",  # By default, cameras would have a lower priority than other processes.
    "RAY_worker_maximum_startup_concurrency": "32",  # Ray warns of every actor beyond four times this.
    "SPT_NOENV": "1",  # Workers would otherwise overwrite, with their titles, the environment that identifies them.
    "no_proxy": "*",  # Ray's own requests, and cameras' passwords, must not go to a proxy named in the environment.
    "MALLOC_ARENA_MAX": "1",  # An actor has some 30 threads, and each arena would retain freed memory.
    "OPENBLAS_NUM_THREADS": "1",
}
SINGLE_MACHINE_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"
}  # on Linux too, this is what keeps every port on loopback
DISTRIBUTED_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
    "RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL": "minor",  # Bytecode and pickles are compatible across patch releases.
    # By default Ray declares a disconnected node dead after a minute, which stops its cameras.
    "RAY_gcs_rpc_server_reconnect_timeout_s": "900",
    "RAY_health_check_failure_threshold": "300",
}
# Only the dashboard reads metrics and task events.
NO_DASHBOARD_ENVIRONMENT = {"RAY_enable_metrics_collection": "0", "RAY_task_events_report_interval_ms": "0"}
UNSET_ENV_VARS = ("RAY_ADDRESS", "RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH", "RAY_USE_TLS")  # those of another cluster
OBJECT_STORE_BYTES = 80 << 20  # just above Ray's minimum; data is sent over ZeroMQ
# Ray schedules an actor that requests no resource through a random node, and blocks forever if that node is dead.
ACTOR_RESOURCE_NAME = "actors"
ACTOR_RESOURCE_CAPACITY = 10_000
# Ray reads its token once per process, so every cluster that this process starts shares it.
DEFAULT_AUTH_TOKEN = secrets.token_hex(32)
STARTUP_TIMEOUT_S = 120.0  # if one of its processes hangs, Ray would wait for many minutes
KILL_TIMEOUT_S = 0.3  # for killed processes to exit, before they are listed again
MAX_ERROR_LENGTH = 300  # characters quoted from Ray's startup error
HOME_DIRECTORY_PREFIX = "crowdwatch-"
HUB_DIRECTORY_ENV_VARS = ("HF_HOME", "HF_HUB_CACHE")  # override the cache directory of downloaded models
METRICS_DIRECTORY_ENV_VAR = "RAY_METRICS_OUTPUT_ROOT"  # if set, Ray writes its Grafana settings there


@dataclass(frozen=True)
class Dashboard:
    """The `url` of Ray's dashboard, and the `token_file` whose content signs in to it."""

    url: str
    token_file: Path


@contextmanager
def create_private_home_directory(*, token: str = DEFAULT_AUTH_TOKEN, is_distributed: bool = False) -> Iterator[Path]:
    """Yield a temporary HOME, and set Ray's environment. On exit, restore that and kill the processes with this HOME.

    `token` authenticates Ray's clients. Unless `is_distributed` is set, Ray listens on loopback only.
    """
    # It holds Unix sockets, whose paths are limited to about 100 characters.
    home_directory = Path(tempfile.mkdtemp(prefix=HOME_DIRECTORY_PREFIX, dir="/tmp"))
    user_paths = _get_user_path_variables(home_directory)
    original_environment = dict(os.environ)
    network_settings = DISTRIBUTED_ENVIRONMENT if is_distributed else SINGLE_MACHINE_ENVIRONMENT
    try:
        (home_directory / "ray_bootstrap_config.yaml").write_text("{}")  # Its presence stops the metadata requests.
        token_file = home_directory / ".ray" / "auth_token"
        token_file.parent.mkdir(mode=0o700)
        token_file.touch(mode=0o600)
        token_file.write_text(token)
        os.environ.update(BASE_ENVIRONMENT | network_settings | user_paths | {"HOME": str(home_directory)})
        for name in UNSET_ENV_VARS:
            os.environ.pop(name, None)
        yield home_directory
    finally:
        for name in os.environ.keys() - original_environment.keys():
            del os.environ[name]
        os.environ.update(original_environment)
        with ignore_interrupts():
            remove_home_directory(home_directory)


def _get_user_path_variables(fallback_cache_directory: Path) -> dict[str, str]:
    """Return the variables that point workers to the real HOME's packages, compiled kernels and models."""
    variables = {
        "PYTHONUSERBASE": site.getuserbase(),
        "XDG_CACHE_HOME": str(get_user_cache_directory() or fallback_cache_directory),
    }
    for name in HUB_DIRECTORY_ENV_VARS:
        if directory := os.environ.get(name):
            variables[name] = str(Path(directory).expanduser().absolute())
    return variables


@contextmanager
def run_ray_head(
    home_directory: Path, *, address: str | None = None, port: int | None = None, include_dashboard: bool = True
) -> Iterator[Dashboard]:
    """Run a new Ray cluster in `home_directory` for the duration of the block.

    It listens on loopback, or on `address` and `port` for nodes to join. `include_dashboard` also starts the dashboard.
    """
    if port:
        os.environ["RAY_GCS_SERVER_PORT"] = str(port)
    if not include_dashboard:
        os.environ.update(NO_DASHBOARD_ENVIRONMENT)
    _create_prometheus_symlink(home_directory)
    with propagate_interrupts():
        import ray

    if ray.is_initialized() or bool(address) != sys.modules["ray._private.ray_constants"].ENABLE_RAY_CLUSTER:
        raise CrowdwatchError(
            "Ray was already imported or started with settings that open it to the network. "
            "Import it after this call, or pass use_ray=False."
        )
    with ExitStack() as stack:
        stack.callback(_stop_ray)
        # Ray puts the working directory on its workers' import path, where a user's `common/` would shadow ours.
        with chdir(home_directory), propagate_interrupts(), _translate_startup_errors():
            initialize_ray = partial(
                ray.init,
                address="local",
                namespace="crowdwatch",
                num_cpus=0,  # Actors request no CPU, so any number start; and Ray keeps no idle workers.
                num_gpus=0,
                resources={ACTOR_RESOURCE_NAME: ACTOR_RESOURCE_CAPACITY},
                labels={"crowdwatch": "head"},
                object_store_memory=OBJECT_STORE_BYTES,
                include_dashboard=include_dashboard,
                dashboard_port=0,
                log_to_driver=False,
                logging_level=logging.ERROR,
                _temp_dir=str(home_directory / "ray"),
                _node_ip_address=address,
            )
            context = call_with_timeout(STARTUP_TIMEOUT_S, initialize_ray)
        yield Dashboard(f"http://{context.dashboard_url}", home_directory / ".ray" / "auth_token")


def start_actor(actor_class: type, name: str, *arguments: object, **options: object) -> Any:
    """Start `actor_class(*arguments)` as the Ray actor `name`, with Ray's actor `options`, and return its handle."""
    import ray

    remote_class: Any = ray.remote(actor_class).options(
        name=name, num_cpus=0, resources={ACTOR_RESOURCE_NAME: 1}, **options
    )
    return remote_class.remote(*arguments)


def describe_actor_failure(error: Exception) -> str:
    """Summarise `error`, Ray's multi-line report of a dead actor, in one line."""
    message = str(error).strip()
    if getattr(error, "actor_init_failed", False):
        return redact_credentials(message.splitlines()[-1])  # The end of the traceback.
    if "SYSTEM_ERROR" in message:
        return KILLED_MESSAGE
    return message.splitlines()[-1].rstrip(".")


def find_ray_processes(home_directory: Path) -> list[psutil.Process]:
    """Return the processes, other than this one, whose HOME is `home_directory`."""
    processes = []
    for process in psutil.process_iter(["environ", "name"]):
        environment = process.info["environ"] or {}
        if process.pid != os.getpid() and environment.get("HOME") == str(home_directory):
            processes.append(process)
    return processes


def remove_home_directory(home_directory: Path) -> None:
    """Kill the processes whose HOME is `home_directory`, then delete it.

    Ray's agents and workers detect its shutdown late, and may be spawning others, so this repeats until none is left.
    """
    while processes := find_ray_processes(home_directory):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        _, surviving_processes = psutil.wait_procs(processes, timeout=KILL_TIMEOUT_S)
        if surviving_processes and find_ray_processes(home_directory) == processes:
            break
    shutil.rmtree(home_directory, ignore_errors=True)


def _create_prometheus_symlink(home_directory: Path) -> None:
    """Link a stable path to `home_directory`, whose name changes: Prometheus reads Ray's token and exporters there."""
    metrics_directory = os.environ.get(METRICS_DIRECTORY_ENV_VAR)
    if not metrics_directory:
        return
    link_path = Path(metrics_directory).resolve() / "ray-home"
    os.environ[METRICS_DIRECTORY_ENV_VAR] = str(link_path.parent)  # Ray has another working directory.
    try:
        link_path.parent.mkdir(parents=True, exist_ok=True)
        if link_path.is_symlink():
            link_path.unlink()
        link_path.symlink_to(home_directory)
    except OSError as error:
        raise CrowdwatchError(f"{METRICS_DIRECTORY_ENV_VAR}: cannot make {link_path}: {error.strerror}.") from None


@contextmanager
def _translate_startup_errors() -> Iterator[None]:
    """Convert any exception to a `CrowdwatchError`: Ray has no exception type for a failed start."""
    try:
        yield
    except Exception as error:
        first_sentence = re.split(r"\.\s|\n", str(error).strip())[0].rstrip(".")[:MAX_ERROR_LENGTH]
        raise CrowdwatchError(
            f"Ray did not start ({first_sentence or type(error).__name__}). The machine may be too busy, or short of "
            "memory or of space in /tmp: free some, and try again. Recordings can also be analysed one at a time, "
            "which needs no Ray."
        ) from None


def _stop_ray() -> None:
    import ray

    with ignore_interrupts():
        ray.shutdown()
