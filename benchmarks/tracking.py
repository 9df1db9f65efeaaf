"""Tracking accuracy (MOTA, IDF1 and HOTA) with default settings, on the recordings that have ground-truth boxes."""

from pathlib import Path
from tempfile import TemporaryDirectory

import crowdwatch
from tests.support.evaluation.augmentation import write_augmented_video
from tests.support.evaluation.tracking import CLIP_NAMES, HARD_AUGMENTATION, find_video, score_tracking


def main():
    """Print one row per clip, with the metrics of both background models."""
    with TemporaryDirectory() as directory:
        sources = [find_video(name) for name in CLIP_NAMES]
        augmented_path = Path(directory, "pets-s2l1-altered.mp4")
        sources.append(write_augmented_video(find_video("pets-s2l1"), HARD_AUGMENTATION, augmented_path))
        print(f"{'':20}{'MOTA':>6}{'IDF1':>6}{'HOTA':>6}  and with mog2")
        for source in sources:
            output_directory = Path(directory, source.stem)
            row = f"{source.stem:20}"
            for background in ("vibe", "mog2"):
                crowdwatch.analyze(source, output_directory, background=background)
                metrics = score_tracking(output_directory, source)
                row += "".join(f"{value:6.1f}" for value in metrics.values())
            print(row)
