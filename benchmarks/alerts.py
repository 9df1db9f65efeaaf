"""Detected events and false alerts on the recordings: the default method, thresholds only, and the published method."""

from tests.support.evaluation.alerts import (
    evaluate_method,
    run_default_method,
    run_published_method,
    run_thresholds_only,
)
from tests.support.evaluation.environment import TRACKS_DIRECTORY, VIDEO_DIRECTORY


def main():
    """Print one row per method, with the totals of every data set."""
    datasets = {"video": sorted(VIDEO_DIRECTORY.glob("*.mp4")), "tracks": sorted(TRACKS_DIRECTORY.glob("*.csv"))}
    methods = {
        "default": run_default_method,
        "thresholds only": run_thresholds_only,
        "published method": run_published_method,
    }
    print(f"{'':18}" + "".join(f"{name + ': found':>15}{'false':>7}" for name in datasets))
    for name, method in methods.items():
        row = f"{name:18}"
        for sources in datasets.values():
            totals = evaluate_method(method, sources)
            row += f"{totals['found']:12}/{totals['events']:<2}{totals['false']:7}"
        print(row)
