"""CPU time per camera of Crowdwatch, of the baseline (the peer), and of decoding only, measured in one run."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import (
    CROWDWATCH_EXECUTABLE,
    measure_median_cpu_times_s,
    warm_up_kernel_cache,
    write_looped_video,
)
from tests.support.evaluation.environment import DATA_DIRECTORY, SHARED_DIRECTORY, VIDEO_DIRECTORY, run_command

BASELINE_SCRIPT = SHARED_DIRECTORY / "tools" / "baseline.py"
DECODE_SCRIPT = """
import av, sys
video = av.open(sys.argv[1])
video.streams.video[0].cctx.thread_count = 1
for _ in video.decode(video=0): pass
"""
# Without the noise filter, the encoder cannot reach 4 Mbit/s on upscaled frames.
FULL_HD_FILTERS = "scale=1920:1080,fps=25,noise=alls=4:allf=t"
# The temporal median removes the people.
EMPTY_SCENE_FILTERS = "tmedian=40,trim=end_frame=1,loop=419:1,setpts=N/7/TB,fps=10,noise=alls=5:allf=t"


def compare_cpu_times(video, output_directory, round_count, *, include_peer):
    """Print the median CPU times on `video` over `round_count` rounds, with the baseline's if `include_peer`."""
    commands = {
        "ours": [CROWDWATCH_EXECUTABLE, "analyze", video, "--out", output_directory],
        "decoding": [sys.executable, "-c", DECODE_SCRIPT, video],
    }
    if include_peer:
        commands["peer"] = [BASELINE_SCRIPT, output_directory / "peer", video]
    cpu_times_s = measure_median_cpu_times_s(commands, round_count)
    times_text = ", ".join(f"{name} {cpu_time_s:.1f} s" for name, cpu_time_s in cpu_times_s.items())
    ratios_text = f"{cpu_times_s['ours'] / cpu_times_s['decoding']:.2f}x decoding"
    if include_peer:
        ratios_text += f", {cpu_times_s['peer'] / cpu_times_s['ours']:.1f}x cheaper than the peer"
    print(f"{video.stem}: {times_text}; {ratios_text}")


def encode_excerpt(range_options, filters, rate_options, output_path):
    """Encode `pets-s2l1` with ffmpeg's `range_options`, `filters` and `rate_options`. Return `output_path`."""
    input_options = *range_options.split(), "-i", VIDEO_DIRECTORY / "pets-s2l1.mp4"
    encoder_options = "-c:v", "libx264", "-preset", "veryfast", *rate_options.split()
    run_command("ffmpeg", "-v", "error", *input_options, "-vf", filters, *encoder_options, output_path)
    return output_path


def main(round_count=3):
    """Print one line per video, with medians over `round_count` rounds."""
    round_count = int(round_count)
    with TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        warm_up_kernel_cache(directory)
        # The baseline installs its dependencies on the first run.
        run_command(BASELINE_SCRIPT, directory, VIDEO_DIRECTORY / "caviar-corridor.mp4")

        busy_video = VIDEO_DIRECTORY / "staged-busy.mp4"
        compare_cpu_times(busy_video, directory, round_count, include_peer=True)
        for name in ("pets-rush", "rundle"):
            compare_cpu_times(DATA_DIRECTORY / "cameras" / f"{name}.mp4", directory, round_count, include_peer=True)
        long_video = write_looped_video(busy_video, 600, directory / "staged-busy-10-minutes.mp4")
        compare_cpu_times(long_video, directory, round_count, include_peer=True)

        full_hd_clip = encode_excerpt("-ss 20 -t 60", FULL_HD_FILTERS, "-b:v 4M -g 50", directory / "1080p.mp4")
        full_hd_video = write_looped_video(full_hd_clip, 300, directory / "1080p-5-minutes.mp4")
        compare_cpu_times(full_hd_video, directory, round_count, include_peer=False)

        empty_clip = encode_excerpt("-t 15", EMPTY_SCENE_FILTERS, "-b:v 600k -g 40 -bf 0", directory / "empty.mp4")
        empty_video = write_looped_video(empty_clip, 600, directory / "empty-10-minutes.mp4")
        compare_cpu_times(empty_video, directory, round_count, include_peer=False)
