"""Crowdwatch from Python: `crowdwatch.analyze(["gate-3.mp4", "gate-4.mp4"], "results")`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from common.runtime.process import ProcessRole, configure_process

if TYPE_CHECKING:
    from common.clustering.paper import Paper
    from common.runtime.errors import CrowdwatchError
    from crowdwatch.commands.analyze import analyze
    from crowdwatch.commands.progress import Progress

__all__ = ["CrowdwatchError", "Paper", "Progress", "analyze"]

_MODULE_BY_EXPORT = {
    "CrowdwatchError": "common.runtime.errors",
    "Paper": "common.clustering.paper",
    "Progress": "crowdwatch.commands.progress",
    "analyze": "crowdwatch.commands.analyze",
}


def __getattr__(name: str) -> Any:
    """Import `name` lazily: the command line imports this package, and `--help` must not wait for NumPy."""
    if name not in _MODULE_BY_EXPORT:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    configure_process(ProcessRole.LIBRARY)
    return getattr(import_module(_MODULE_BY_EXPORT[name]), name)
