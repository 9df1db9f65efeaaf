"""The shared data directories and scripts, and a runner for external commands."""

import os
import subprocess
import sys
from pathlib import Path

SHARED_DIRECTORY = Path(__file__).resolve().parents[4] / "shared"
DATA_DIRECTORY = SHARED_DIRECTORY / "data"
VIDEO_DIRECTORY = DATA_DIRECTORY / "video"
TRACKS_DIRECTORY = DATA_DIRECTORY / "tracks"
SCORER_SCRIPT = SHARED_DIRECTORY / "tools" / "score.py"
BIN_DIRECTORY = Path(sys.executable).parent


def run_command(*command):
    """Run `command` and return its standard output.

    `BIN_DIRECTORY` is prepended to PATH, because the baseline and scorer scripts need the `uv` that is installed there.
    """
    environment = os.environ | {"PATH": f"{BIN_DIRECTORY}{os.pathsep}{os.environ['PATH']}"}
    arguments = [str(argument) for argument in command]
    return subprocess.run(arguments, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout
