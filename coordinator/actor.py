"""The Ray actor that hosts the coordinator of a live site."""

import logging
from typing import NamedTuple

import ray
from ray.util.metrics import Gauge

from common.config.site import Site
from common.runtime.crash_reports import register_actor
from common.runtime.names import escape_non_ascii
from common.runtime.node_context import NodeContext
from common.runtime.process import ProcessRole, configure_process
from common.runtime.threads import configure_actor_logging
from coordinator.console.server import ConsoleServer
from coordinator.service.live import CameraPlacement
from coordinator.service.metrics import METRIC_DESCRIPTIONS
from coordinator.service.runtime import RuntimeConfig, SiteRuntime

log = logging.getLogger("crowdwatch")


class DeploymentPlan(NamedTuple):
    """The current site configuration, and where each of its cameras should run."""

    site: Site
    placements: dict[str, CameraPlacement | None]
    """By camera name. The value is None if the camera's node is absent."""


class LiveCoordinatorActor:
    """Runs a `SiteRuntime` and its console.

    After a restart it waits for `start` with the last loaded configuration, since the site file may be partly edited.
    """

    def __init__(self) -> None:
        configure_process(ProcessRole.COORDINATOR_ACTOR)
        configure_actor_logging()
        actor_id = str(ray.get_runtime_context().get_actor_id())
        register_actor("The coordinator", actor_id, NodeContext.from_environment().crash_directory)
        self._runtime: SiteRuntime | None = None
        self._gauges: dict[str, Gauge] = {}
        self._is_metrics_export_failing = False

    def __repr__(self) -> str:
        return "coordinator"

    def start(self, site: Site, runtime_config: RuntimeConfig, port: int) -> tuple[str, int]:
        """Run `site` under `runtime_config`, with its console on `port`. Return the console's URL and bound port."""
        self._runtime = SiteRuntime(site, runtime_config)
        self._console = ConsoleServer(self._runtime, port=port)
        return self._console.url, self._console.port

    def get_deployment_plan(self) -> DeploymentPlan | None:
        """Return where each camera should run, or None if `start` has not been called. Also update Ray's metrics."""
        if not self._runtime:
            return None
        self._export_metrics(self._runtime)
        with self._runtime.lock_service() as service:
            return DeploymentPlan(service.site, service.get_placements())

    def stop(self) -> None:
        """Stop the console and the runtime, if they were started."""
        if self._runtime:
            self._console.stop()
            self._runtime.stop()

    def _export_metrics(self, runtime: SiteRuntime) -> None:
        """Copy the metrics of `runtime` to Ray's gauges. Only the first of consecutive failures is logged."""
        try:
            for name, labels, value in runtime.collect_metrics():
                if name not in self._gauges:
                    self._gauges[name] = Gauge(f"crowdwatch_{name}", METRIC_DESCRIPTIONS[name], tuple(labels))
                ascii_labels = {key: escape_non_ascii(text) for key, text in labels.items()}
                self._gauges[name].set(value, ascii_labels)
        except Exception:
            if not self._is_metrics_export_failing:
                log.exception("Exporting metrics to Ray failed; the site is still monitored")
            self._is_metrics_export_failing = True
        else:
            self._is_metrics_export_failing = False
