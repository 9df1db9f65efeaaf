"""False alerts and recall over a synthetic match day: normal traffic, with injected events of every kind."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from tests.support.evaluation.matchday import (
    CAMERA_PROFILES,
    DAY_DURATION_S,
    VIDEO_DURATION_S,
    evaluate_match_day,
    write_scenario_video,
    write_tracks,
)


def main(seed=2017):
    """Print the recall and the false alert rate of the match day generated from `seed`."""
    rng = np.random.default_rng(int(seed))
    with TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        sources = [
            write_tracks(directory, name, profile, rng, DAY_DURATION_S) for name, profile in CAMERA_PROFILES.items()
        ]
        sources.append(write_scenario_video(directory, rng, VIDEO_DURATION_S))
        totals = evaluate_match_day(directory, sources)
    recall = totals["found"] / totals["events"]
    false_alerts_per_hour = totals["false"] / totals["hours"]
    print(totals["files"])
    print(f"Detected {totals['found']} of {totals['events']} injected events ({recall:.1%}).")
    print(f"{totals['false']} false alerts in {totals['hours']} camera-hours: {false_alerts_per_hour:.2f}.")
