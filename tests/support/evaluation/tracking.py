"""Scores tracks against ground-truth boxes: MOTA, IDF1 and HOTA."""

import json

from tests.support.evaluation.augmentation import VideoAugmentation
from tests.support.evaluation.environment import DATA_DIRECTORY, SCORER_SCRIPT, run_command

CLIP_NAMES = "pets-s2l1", "staged-standing", "staged-busy", "caviar-lobby", "pets-s2l2", "rundle"
HARD_AUGMENTATION = VideoAugmentation(mirror=True, scale=5 / 6, brightness=0.5)


def find_video(name):
    """Return the path of the video `name`, in any data set."""
    return next(DATA_DIRECTORY.glob(f"*/{name}.mp4"))


def score_tracking(output_directory, source):
    """Return MOTA, IDF1 and HOTA, in percent, of the results in `output_directory` against the boxes of `source`."""
    totals_line = run_command(SCORER_SCRIPT, output_directory, source).splitlines()[-1]
    return json.loads(totals_line)["tracking"][source.stem]
