"""Live RTSP cameras share one detector: its CPU time against its budget, inference counts, and skipped frames."""

import time
from statistics import median

import psutil

from benchmarks.harness import get_process_cpu_time_s
from benchmarks.stadium import compute_counter_deltas, get_camera_statuses, start_stadium
from common.config.site import Site
from tests.support.servers import wait_until


def main(camera_count=20, duration_s=300, model_name="facebook/detr-resnet-50"):
    """Run `camera_count` cameras on `model_name` for `duration_s` seconds. Fail over budget, or on a skipped frame."""
    camera_count = int(camera_count)
    budget_cores = Site().detector_cores
    with start_stadium(camera_count, "--detector", model_name) as (service, site):
        wait_until(lambda: any(camera["looks"] for camera in get_camera_statuses(site)), 120, "the first inference")
        (detector,) = service.list_processes("ray::LiveDetector")
        initial_statuses = get_camera_statuses(site)
        start_s = time.monotonic()
        initial_cpu_time_s = get_process_cpu_time_s(detector)
        psutil.cpu_percent()  # starts the measurement interval
        time.sleep(float(duration_s))
        elapsed_s = time.monotonic() - start_s
        used_cores = (get_process_cpu_time_s(detector) - initial_cpu_time_s) / elapsed_s
        cpu_percent = psutil.cpu_percent()
        final_statuses = get_camera_statuses(site)
        inference_counts = compute_counter_deltas(initial_statuses, final_statuses, "looks")
        skipped_frame_count = sum(compute_counter_deltas(initial_statuses, final_statuses, "skipped_frames"))
        print(f"The detector used {used_cores:.3f} of a core in {elapsed_s:.0f} s; its budget is {budget_cores}")
        print(
            f"{sum(inference_counts)} inferences: {min(inference_counts)} to {max(inference_counts)} per camera, "
            f"median {median(inference_counts):g}"
        )
        print(f"{skipped_frame_count} frames skipped by {camera_count} cameras, at {cpu_percent:.0f}% CPU utilisation")
        print(f"The detector uses {detector.memory_full_info().pss / 1e6:.0f} MB")
        if used_cores > budget_cores or skipped_frame_count:
            raise SystemExit(
                f"Expected at most detector_cores={budget_cores} and no skipped frames; "
                f"measured {used_cores:.3f} cores and {skipped_frame_count} skipped frames."
            )
