"""How CPU time and memory scale with the input size, and the command's start-up time."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import CROWDWATCH_EXECUTABLE, measure_process_tree, warm_up_kernel_cache, write_looped_video
from tests.support.evaluation.environment import VIDEO_DIRECTORY, run_command
from tests.support.inputs import make_walking_paths, write_paths_csv


def measure_analysis(source, output_directory, *options):
    """Analyse `source` into `output_directory` with `options`. Return the CPU seconds and the peak RSS in bytes."""
    return measure_process_tree(CROWDWATCH_EXECUTABLE, "analyze", source, "--out", output_directory, *options)


def report_scaling(label, small_input, large_input, output_directory):
    """Print the row `label`: the cost of `large_input`, relative to `small_input`, which is a tenth of its size."""
    small_s, small_bytes = measure_analysis(small_input, output_directory)
    large_s, large_bytes = measure_analysis(large_input, output_directory)
    print(f"{label}: {large_s:.1f} s, {large_s / small_s:.1f}x the time of a tenth; ", end="")
    print(f"{large_bytes / 1e6:.0f} MB, {large_bytes / small_bytes:.2f}x the memory")


def main():
    """Print the scaling for video and trajectories, the published method's cost, and the duration of `--help`."""
    with TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        warm_up_kernel_cache(directory)
        videos = [
            write_looped_video(VIDEO_DIRECTORY / "staged-busy.mp4", duration_s, directory / f"{duration_s}.mp4")
            for duration_s in (360, 3600)
        ]
        report_scaling("An hour of video", *videos, directory)

        small_csv = write_paths_csv(directory / "650.csv", make_walking_paths(650, interval_s=1))
        large_csv = write_paths_csv(directory / "6500.csv", make_walking_paths(6500, interval_s=1))
        row_count = large_csv.read_text().count("\n")
        report_scaling(f"{row_count:,} rows", small_csv, large_csv, directory)

        paper_csv = write_paths_csv(directory / "20000.csv", make_walking_paths(20_000, interval_s=0.5))
        cpu_time_s, peak_rss_bytes = measure_analysis(paper_csv, directory, "--method", "paper")
        print(f"The published method on 20,000 trajectories: {cpu_time_s:.0f} s, {peak_rss_bytes / 1e6:.0f} MB")
    start_s = time.monotonic()
    run_command(CROWDWATCH_EXECUTABLE, "--help")
    print(f"--help: {time.monotonic() - start_s:.2f} s")
