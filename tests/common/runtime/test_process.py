"""Each entry point applies only the process-wide settings of its role."""

import subprocess
import sys

import pytest

from common.runtime.process import ProcessRole

CONFIGURE_SCRIPT = """
import gc, sys
default_threshold = gc.get_threshold()
from common.runtime.process import ProcessRole, configure_process
configure_process(ProcessRole[sys.argv[1]])
print(gc.get_threshold() > default_threshold, "scipy.linalg" in sys.modules)
"""


@pytest.mark.parametrize(
    ("role", "raises_gc_threshold", "blocks_scipy"),
    [
        (ProcessRole.LIBRARY, False, False),
        (ProcessRole.COMMAND, True, False),
        (ProcessRole.COORDINATOR_ACTOR, True, False),
        (ProcessRole.RECORDED_CAMERA_ACTOR, True, True),
        (ProcessRole.LIVE_CAMERA_ACTOR, False, True),
    ],
)
def test_role_selects_the_gc_threshold_and_the_scipy_block(role, raises_gc_threshold, blocks_scipy):
    output = subprocess.check_output([sys.executable, "-c", CONFIGURE_SCRIPT, role.name], text=True)
    assert output == f"{raises_gc_threshold} {blocks_scipy}\n"
