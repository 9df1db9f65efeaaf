"""Wall-clock time of eight ten-minute recordings, on Ray and in one process."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import CROWDWATCH_EXECUTABLE, warm_up_kernel_cache, write_looped_video
from tests.support.evaluation.environment import VIDEO_DIRECTORY, run_command

VIDEO_COUNT = 8
VIDEO_DURATION_S = 600


def measure_analysis(videos, output_directory, ray_flag):
    """Analyse `videos` into `output_directory` with `ray_flag`. Return the elapsed seconds and alerts.jsonl."""
    start_s = time.monotonic()
    run_command(CROWDWATCH_EXECUTABLE, "analyze", *videos, "--out", output_directory, ray_flag)
    duration_s = time.monotonic() - start_s
    return duration_s, (output_directory / "alerts.jsonl").read_bytes()


def main():
    """Print both durations, or fail if the alerts differ."""
    with TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        warm_up_kernel_cache(directory)
        videos = [
            write_looped_video(VIDEO_DIRECTORY / "staged-busy.mp4", VIDEO_DURATION_S, directory / f"camera-{index}.mp4")
            for index in range(VIDEO_COUNT)
        ]
        ray_s, ray_alerts = measure_analysis(videos, directory / "ray", "--ray")
        serial_s, serial_alerts = measure_analysis(videos, directory / "no-ray", "--no-ray")
    if ray_alerts != serial_alerts:
        raise SystemExit("alerts.jsonl differs between --ray and --no-ray.")
    print(f"On Ray {ray_s:.1f} s, in one process {serial_s:.1f} s: {ray_s / serial_s:.2f} of the time")
