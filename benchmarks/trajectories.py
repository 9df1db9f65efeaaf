"""The CPU time of a dense trajectory file, optionally compared with an older checkout."""

import sys
from tempfile import TemporaryDirectory

from benchmarks.harness import CROWDWATCH_EXECUTABLE, measure_median_cpu_times_s
from tests.support.evaluation.environment import DATA_DIRECTORY, run_command

ROUND_COUNT = 3


def main(older_checkout=None):
    """Print the median CPU time, and the speedup over the directory `older_checkout` if it is given."""
    with TemporaryDirectory() as output_directory:
        arguments = "analyze", DATA_DIRECTORY / "concourse" / "grand-central.csv", "--out", output_directory
        commands = {"current": [CROWDWATCH_EXECUTABLE, *arguments]}
        if older_checkout:
            commands["older"] = ["env", "-C", older_checkout, sys.executable, "-m", "crowdwatch", *arguments]
        # The first run is not timed, because it may compile numba kernels.
        for command in commands.values():
            run_command(*command)
        cpu_times_s = measure_median_cpu_times_s(commands, ROUND_COUNT)
    print(", ".join(f"{name} {cpu_time_s:.1f} s" for name, cpu_time_s in cpu_times_s.items()))
    if older_checkout:
        print(f"{cpu_times_s['older'] / cpu_times_s['current']:.1f}x as fast")
