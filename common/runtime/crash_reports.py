"""Passes the cause of an actor's crash to the command that runs its node, through files in a shared directory."""

import faulthandler
import logging
import os
import time
import traceback
from contextlib import suppress
from pathlib import Path

from common.runtime.errors import CrowdwatchError
from common.runtime.redaction import redact_credentials

KILLED_MESSAGE = "it was killed, perhaps for lack of memory"

# This process's title, and the marker file that remains if it exits without writing a report.
_registered_actor: tuple[str, Path] | None = None


def register_actor(title: str, actor_id: str, crash_directory: Path) -> None:
    """Register this process under `title` when its actor starts. Its reports go to `crash_directory`.

    If the previous process of `actor_id` crashed without writing a report, write that report now.
    """
    global _registered_actor
    marker_path = crash_directory / f"{actor_id}.running"
    _registered_actor = title, marker_path
    with suppress(OSError):  # A full disk must not keep the actor from starting.
        if marker_path.exists():
            crash_output = marker_path.read_text(errors="replace") or KILLED_MESSAGE
            logging.getLogger("crowdwatch").error("Started again after a death: %s", crash_output)
            _write_report(crash_output.partition("\n")[0])
        faulthandler.enable(marker_path.open("w"))  # A crash in compiled code writes its signal there.


def report_crash(error: BaseException) -> None:
    """Write a crash report for `error`. Call this immediately before the process exits."""
    cause = str(error).rstrip(".")
    if not isinstance(error, CrowdwatchError):
        stack_frame = traceback.extract_tb(error.__traceback__)[-1]
        cause = f"{type(error).__name__}: {cause} ({Path(stack_frame.filename).name}, line {stack_frame.lineno})"
    with suppress(OSError):
        _write_report(redact_credentials(" ".join(cause.split())))


def drain_crash_reports(crash_directory: Path) -> list[str]:
    """Return one line for each report in `crash_directory`, and delete the reports."""
    lines = []
    for path in sorted(crash_directory.glob("*.report")):
        lines.append(path.read_text(encoding="utf-8"))
        path.unlink()
    return lines


def _write_report(cause: str) -> None:
    if _registered_actor:
        title, marker_path = _registered_actor
        marker_path.write_text(f"{title} died, and is started again: {cause}.", encoding="utf-8", errors="replace")
        marker_path.replace(marker_path.with_name(f"{time.time_ns()}-{os.getpid()}.report"))
