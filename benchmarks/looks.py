"""Accuracy with DETR-ResNet-50 on the recordings: tracking, events and head count. It runs for about 15 minutes."""

import multiprocessing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import crowdwatch
from tests.support.evaluation.alerts import score_alerts
from tests.support.evaluation.environment import DATA_DIRECTORY
from tests.support.evaluation.measures import compute_head_count_error
from tests.support.evaluation.tracking import CLIP_NAMES, find_video, score_tracking

MODEL_NAME = "facebook/detr-resnet-50"
DATASET_NAMES = "cameras", "video"


def analyze_with_detector(output_directory, source):
    """Return the alerts of `source`, and write its results to a subdirectory of `output_directory`."""
    return crowdwatch.analyze(source, Path(output_directory, source.stem), detector=MODEL_NAME).alerts


def main():
    """Print the tracking metrics, the head count error and the alert scores."""
    sources = [source for name in DATASET_NAMES for source in sorted((DATA_DIRECTORY / name).glob("*.mp4"))]
    with TemporaryDirectory() as output_directory, multiprocessing.get_context("spawn").Pool() as pool:
        alert_lists = pool.map(partial(analyze_with_detector, output_directory), sources, chunksize=1)
        for name in CLIP_NAMES:
            print(f"{name:20}", score_tracking(Path(output_directory, name), find_video(name)))
        head_count_error = compute_head_count_error(Path(output_directory, "mall"))
        print(f"mall: head count error {head_count_error:.1f} people")
    totals = score_alerts([alert for alerts in alert_lists for alert in alerts], sources)
    print(f"{totals['files']}\n{totals['found']} of {totals['events']} events, {totals['false']} false")
