"""The settings that are local to one machine of a live site. Its actors inherit them as environment variables."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

SPOOL_DIRECTORY_ENV_VAR = "CROWDWATCH_SPOOL"
CRASH_DIRECTORY_ENV_VAR = "CROWDWATCH_DEATHS"
DETECTOR_ADDRESS_ENV_VAR = "CROWDWATCH_DETECTOR_SOCKET"
DETECTOR_MODEL_ENV_VAR = "CROWDWATCH_DETECTOR_MODEL"


@dataclass(frozen=True, kw_only=True)
class NodeContext:
    """The command that runs a node exports this before it starts Ray, and each actor reads it once."""

    spool_directory: Path
    """Holds the cameras' spools and checkpoints."""
    crash_directory: Path
    """Holds the actors' crash reports."""
    detector_address: str
    """The ZeroMQ address of the node's inference server."""
    detector_model: str | None = None
    """The node's override of the site's model name."""

    @classmethod
    def from_environment(cls) -> Self:
        """Read the context that `export_to_environment` wrote in a parent process."""
        return cls(
            spool_directory=Path(os.environ[SPOOL_DIRECTORY_ENV_VAR]),
            crash_directory=Path(os.environ[CRASH_DIRECTORY_ENV_VAR]),
            detector_address=os.environ[DETECTOR_ADDRESS_ENV_VAR],
            detector_model=os.environ.get(DETECTOR_MODEL_ENV_VAR),
        )

    def export_to_environment(self) -> None:
        """Set the variables of this process, for the processes that it starts afterwards."""
        os.environ[SPOOL_DIRECTORY_ENV_VAR] = str(self.spool_directory)
        os.environ[CRASH_DIRECTORY_ENV_VAR] = str(self.crash_directory)
        os.environ[DETECTOR_ADDRESS_ENV_VAR] = self.detector_address
        if self.detector_model:
            os.environ[DETECTOR_MODEL_ENV_VAR] = self.detector_model
