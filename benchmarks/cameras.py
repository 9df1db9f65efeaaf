"""Detected events and false alerts on every video and its augmented copies, with leave-one-camera-out validation.

`python -m benchmarks cameras` fails if a metric is below its threshold. `python -m benchmarks cameras search` tunes the
stampede rule once per camera, on all other cameras, and scores the held-out camera with the resulting constants.
A directory after the mode caches the copies for the next run.
"""

import itertools
import multiprocessing
import sys
from collections import Counter
from functools import partial
from tempfile import TemporaryDirectory

import cv2
from msgspec.structs import replace

from common.config.site import Site
from coordinator.models.phases import PhaseSchedule
from coordinator.models.view_model import ModelRegistry
from coordinator.pipeline import SitePipeline
from coordinator.rules import stampede
from edge.runners.recording import Recording
from edge.runners.warmup import warm_up_kernels
from tests.support.evaluation.alerts import collect_alerts, load_ground_truth, score_alerts
from tests.support.evaluation.augmentation import write_augmented_copies
from tests.support.evaluation.environment import DATA_DIRECTORY

DATASET_NAMES = "cameras", "troubled", "video"
# Candidate values of constants in `coordinator.rules.stampede`.
PARAMETER_GRID = {
    "MIN_SPEEDUP": (1.6, 1.8, 2.0),
    "MIN_LEARNED_SPEED_RATIO": (0.56, 0.64, 0.72),
    "MIN_RUNNING_AREA_FRACTION": (0.3, 0.4, 0.5),
}
# Recordings whose names share a prefix come from one camera. Every other recording is a separate camera.
CAMERA_BY_PREFIX = {
    "umn-1": "umn lawn",
    "umn-2": "umn hall",
    "pets-s2": "pets view 1",
    "pets-rush": "pets view 1",
    "staged": "pets view 1",
}
FALSE_ALERT_COST = 2  # in missed stampedes
# The thresholds of mode "gate": for the `cameras` and `troubled` data sets, then for the augmented copies.
MIN_DETECTED_EVENT_COUNT = 15
MAX_FALSE_ALERT_COUNT = 1
MIN_AUGMENTED_RECALL = 0.9
MAX_MISSED_STAMPEDE_FRACTION = 0.1


def get_camera_name(source):
    """Return the name of the physical camera that recorded `source`."""
    if source.parent.name == "troubled":
        return CAMERA_BY_PREFIX["staged"]
    for prefix, camera_name in CAMERA_BY_PREFIX.items():
        if source.stem.startswith(prefix):
            return camera_name
    return source.stem


def extract_batches(copy_directory, source):
    """Return, by path, the batches of `source` and of its augmented copies, which are cached in `copy_directory`."""
    cv2.setNumThreads(1)
    batches_by_path = {}
    for path in [source, *write_augmented_copies(source, copy_directory)]:
        recording = Recording(path=path, name=path.stem)
        batches_by_path[path] = [batch for batch, _ in recording.iter_batches(None)]
    return batches_by_path


def evaluate_recordings(batches_by_path):
    """Return the alerts of every recording in `batches_by_path`, using a new pipeline per recording."""
    alerts_by_path = {}
    for path, batches in batches_by_path.items():
        pipeline = SitePipeline(Site(), PhaseSchedule(Site()), ModelRegistry())
        alerts_by_path[path] = collect_alerts(pipeline, batches)
    return alerts_by_path


def evaluate_with_parameters(batches_by_path, parameter_values):
    """Set the constants of `PARAMETER_GRID` to `parameter_values` in this process, and evaluate `batches_by_path`."""
    vars(stampede).update(zip(PARAMETER_GRID, parameter_values, strict=True))
    return evaluate_recordings(batches_by_path)


def count_stampede_errors(paths, alerts_by_path):
    """Return the counts of true, missed and false stampedes in the entries `paths` of `alerts_by_path`."""
    counts = Counter()
    for path in paths:
        events = [event for event in load_ground_truth(path)["expect"] if event["kind"] == "stampede"]
        raised_times_s = [alert.raised_s for alert in alerts_by_path[path] if alert.kind == "stampede"]
        detected_count = 0
        for event in events:
            if any(event["from_s"] <= time_s <= event["to_s"] for time_s in raised_times_s):
                detected_count += 1
        missed_count = len(events) - detected_count
        false_count = len(raised_times_s) - detected_count
        counts += Counter(stampedes=len(events), missed=missed_count, false=false_count)
    return counts


def select_parameters(grid, costs, training_cameras):
    """Return the point of `grid` with the lowest sum of `costs` over `training_cameras`; the middle one of a tie."""
    total_costs = {values: sum(costs[camera, values] for camera in training_cameras) for values in grid}
    min_cost = min(total_costs.values())
    optimal_values = [values for values in grid if total_costs[values] == min_cost]
    return optimal_values[len(optimal_values) // 2]


def run_cross_validation(pool, batches_by_source):
    """Return the alerts by path of `batches_by_source`, with constants tuned on all other cameras in `pool`."""
    grid = list(itertools.product(*PARAMETER_GRID.values()))
    costs = Counter()
    grid_alerts = {}
    for source, batches_by_path in batches_by_source.items():
        results = pool.map(partial(evaluate_with_parameters, batches_by_path), grid)
        for values, alerts_by_path in zip(grid, results, strict=True):
            grid_alerts[source, values] = alerts_by_path
            errors = count_stampede_errors(alerts_by_path.keys(), alerts_by_path)
            costs[get_camera_name(source), values] += errors["missed"] + FALSE_ALERT_COST * errors["false"]

    cameras = sorted({get_camera_name(source) for source in batches_by_source})
    selected_values = {}
    for held_out_camera in [*cameras, "no camera"]:
        training_cameras = [camera for camera in cameras if camera != held_out_camera]
        values = select_parameters(grid, costs, training_cameras)
        selected_values[held_out_camera] = values
        print(f"without {held_out_camera:16}", dict(zip(PARAMETER_GRID, values, strict=True)))

    held_out_alerts = {}
    for source in batches_by_source:
        values = selected_values[get_camera_name(source)]
        held_out_alerts |= grid_alerts[source, values]
    return held_out_alerts


def report_scores(label, paths, alerts_by_path):
    """Print the row `label` for the entries `paths` of `alerts_by_path`. Return its totals and stampede errors."""
    alerts = [replace(alert, path=[]) for path in paths for alert in alerts_by_path[path]]
    totals = score_alerts(alerts, paths)
    errors = count_stampede_errors(paths, alerts_by_path)
    print(
        f"{label:22}{totals['found']:4}/{totals['events']:<4} false {totals['false']:<3} in {totals['hours']} h; "
        f"stampedes {errors['stampedes'] - errors['missed']}/{errors['stampedes']}, false {errors['false']}"
    )
    return totals, errors


def check_thresholds(difficult_totals, augmented_totals, augmented_errors):
    """Exit with a message if `difficult_totals`, `augmented_totals` or `augmented_errors` violates a threshold."""
    if difficult_totals["found"] < MIN_DETECTED_EVENT_COUNT or difficult_totals["false"] > MAX_FALSE_ALERT_COUNT:
        sys.exit(
            f"Expected at least {MIN_DETECTED_EVENT_COUNT} detected events and at most {MAX_FALSE_ALERT_COUNT} "
            f"false alert:\n{difficult_totals['files']}"
        )
    has_low_stampede_recall = augmented_errors["missed"] > MAX_MISSED_STAMPEDE_FRACTION * augmented_errors["stampedes"]
    has_low_recall = augmented_totals["found"] < MIN_AUGMENTED_RECALL * augmented_totals["events"]
    if augmented_errors["false"] or has_low_stampede_recall or has_low_recall:
        sys.exit(
            f"Expected a recall of {MIN_AUGMENTED_RECALL:.0%} and no false stampede on the augmented copies:\n"
            f"{augmented_totals['files']}"
        )


def main(mode="gate", cache_directory=None):
    """Run `mode`, "gate" or "search". The augmented copies are kept in `cache_directory` if it is given."""
    sources = [source for name in DATASET_NAMES for source in sorted((DATA_DIRECTORY / name).glob("*.mp4"))]
    warm_up_kernels()
    with TemporaryDirectory() as temporary_directory, multiprocessing.get_context("spawn").Pool() as pool:
        copy_directory = cache_directory or temporary_directory
        results = pool.map(partial(extract_batches, copy_directory), sources, chunksize=1)
        batches_by_source = dict(zip(sources, results, strict=True))
        if mode == "search":
            alerts_by_path = run_cross_validation(pool, batches_by_source)
        else:
            alerts_by_path = {}
            for batches_by_path in batches_by_source.values():
                alerts_by_path |= evaluate_recordings(batches_by_path)
        difficult_paths = [source for source in sources if source.parent.name != "video"]
        video_paths = [source for source in sources if source.parent.name == "video"]
        augmented_paths = [path for path in alerts_by_path if path not in sources]
        difficult_totals, _ = report_scores("cameras and troubled", difficult_paths, alerts_by_path)
        report_scores("video", video_paths, alerts_by_path)
        augmented_totals, augmented_errors = report_scores("augmented copies", augmented_paths, alerts_by_path)
    if mode == "gate":
        check_thresholds(difficult_totals, augmented_totals, augmented_errors)
