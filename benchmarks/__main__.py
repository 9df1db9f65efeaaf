"""`python -m benchmarks NAME [ARGUMENTS]` runs one benchmark. The default is `speed`."""

import sys
from importlib import import_module

BENCHMARK_NAMES = """speed cores trajectories background growth coordinator stadium console tracking alerts cameras
measures matchday summaries reliability season report detector looks"""

name, *arguments = sys.argv[1:] or ["speed"]
valid_names = BENCHMARK_NAMES.split()
if name not in valid_names:
    sys.exit(f"Unknown benchmark {name!r}. Choose one of: {' '.join(valid_names)}")
import_module(f"benchmarks.{name}").main(*arguments)
