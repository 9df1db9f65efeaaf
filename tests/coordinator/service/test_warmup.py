"""The warm-up compiles every kernel that the coordinator calls."""

import subprocess
import sys

import pytest

LIST_UNCOMPILED_KERNELS_SCRIPT = """
import sys
from numba.core.dispatcher import Dispatcher
from coordinator.service.warmup import warm_up_kernels
warm_up_kernels()
for name, module in list(sys.modules.items()):
    if name.startswith(("common.", "coordinator.")):
        for kernel, value in vars(module).items():
            if isinstance(value, Dispatcher) and value.py_func.__module__ == name and not value.signatures:
                print(kernel)
"""
# A kernel that only other kernels call is compiled into them. Only cameras call the last one.
EXEMPT_KERNELS = {
    "compute_distance_m",
    "find_index_at",
    "compute_latest_speed_mps",
    "find_peak_speed",
    "get_track_path",
    "_initialize_record",
    "_copy_path",
    "_append_point",
    "update_dwell",
    "_compute_sustained_speed_mps",
    "_compute_dwell_features",
    "_compute_speed_and_turn_features",
    "_select_key_points",
}


@pytest.mark.slow
def test_warm_up_compiles_every_coordinator_kernel():
    process = subprocess.run(
        [sys.executable, "-c", LIST_UNCOMPILED_KERNELS_SCRIPT], capture_output=True, text=True, check=True
    )
    assert set(process.stdout.split()) <= EXEMPT_KERNELS
