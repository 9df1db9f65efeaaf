"""Shared benchmark utilities: CPU time and memory measurement, and input preparation."""

import resource
import subprocess
import time
from contextlib import suppress
from statistics import median

import psutil

from tests.support.evaluation.environment import BIN_DIRECTORY, VIDEO_DIRECTORY, run_command

CROWDWATCH_EXECUTABLE = BIN_DIRECTORY / "crowdwatch"
POLL_INTERVAL_S = 0.05  # bounds the CPU time that is missed when a process exits between two samples


def measure_cpu_time_s(*command):
    """Return the user and system time of `command` in seconds, including start-up."""
    usage_before = resource.getrusage(resource.RUSAGE_CHILDREN)
    run_command(*command)
    usage_after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage_after.ru_utime + usage_after.ru_stime - usage_before.ru_utime - usage_before.ru_stime


def get_process_cpu_time_s(process):
    """Return the user and system time of the psutil `process`, in seconds."""
    cpu_times = process.cpu_times()
    return cpu_times.user + cpu_times.system


def measure_process_tree(*command):
    """Return the CPU seconds of `command` and its descendants, and the peak RSS of its root process in bytes.

    Ray's processes outlive their parents, so `getrusage` omits their time. Every process is polled until it exits.
    """
    root_process = psutil.Popen([str(argument) for argument in command], stdout=subprocess.DEVNULL)
    cpu_time_s_by_process = {}
    peak_rss_bytes = 0
    while root_process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            peak_rss_bytes = max(peak_rss_bytes, root_process.memory_info().rss)
            for process in (root_process, *root_process.children(recursive=True)):
                cpu_time_s_by_process.setdefault(process, 0)
        for process in cpu_time_s_by_process:
            with suppress(psutil.NoSuchProcess):
                cpu_time_s_by_process[process] = get_process_cpu_time_s(process)
        time.sleep(POLL_INTERVAL_S)
    if root_process.returncode:
        raise subprocess.CalledProcessError(root_process.returncode, command)
    return sum(cpu_time_s_by_process.values()), peak_rss_bytes


def measure_directory_bytes(directory):
    """Return the total size of the entries of `directory`, in bytes, without recursion."""
    return sum(path.stat().st_size for path in directory.iterdir())


def warm_up_kernel_cache(output_directory):
    """Analyse a short video into `output_directory`, so that later timings exclude numba compilation."""
    run_command(CROWDWATCH_EXECUTABLE, "analyze", VIDEO_DIRECTORY / "caviar-corridor.mp4", "--out", output_directory)


def write_looped_video(source, duration_s, output_path):
    """Repeat the video `source` for `duration_s` seconds, without re-encoding. Return `output_path`."""
    input_options = "-stream_loop", "-1", "-i", source
    run_command("ffmpeg", "-v", "error", *input_options, "-c", "copy", "-t", duration_s, output_path)
    return output_path


def measure_median_cpu_times_s(commands, round_count):
    """Return the median CPU seconds of `commands`, by name, over `round_count` rounds.

    The commands are interleaved, so that background load affects them equally.
    """
    samples_s = {name: [] for name in commands}
    for _ in range(round_count):
        for name, command in commands.items():
            samples_s[name].append(measure_cpu_time_s(*command))
    return {name: median(cpu_times_s) for name, cpu_times_s in samples_s.items()}
