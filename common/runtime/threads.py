"""Threads and logs of long-running actors."""

import logging
import os
import sys
import threading
import traceback
from collections.abc import Callable

from common.runtime.crash_reports import report_crash
from common.runtime.redaction import redact_credentials


def start_critical_thread(target: Callable[[], object]) -> threading.Thread:
    """Run `target` in a daemon thread. If it raises, the process exits, and Ray restarts the actor."""

    def run_target() -> None:
        try:
            target()
        except BaseException as error:
            try:
                traceback_text = redact_credentials(traceback.format_exc())
                logging.getLogger("crowdwatch").error("Restarting after a fault\n%s", traceback_text)
                report_crash(error)
            finally:
                os._exit(1)

    thread = threading.Thread(target=run_target, daemon=True)
    thread.start()
    return thread


def configure_actor_logging() -> None:
    """Write Crowdwatch's log where the Ray dashboard shows it."""
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S%z"))
    logger = logging.getLogger("crowdwatch")
    logger.handlers = [handler]
    logger.propagate = False
    logger.setLevel(logging.INFO)
