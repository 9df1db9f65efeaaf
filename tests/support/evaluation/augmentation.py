"""Augmented copies of a recording, with transformed ground truth. They expose results that are overfitted."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edge.sources.video import read_video
from tests.support.evaluation.environment import run_command


class VideoAugmentation(NamedTuple):
    """A `mirror` flag, `scale` and `brightness` factors, x264's `crf`, and an initial trim of `skip_s` seconds."""

    mirror: bool = False
    scale: float = 1.0
    brightness: float = 1.0
    crf: int = 23
    skip_s: float = 0.0


AUGMENTATIONS = {
    "mirrored": VideoAugmentation(mirror=True),
    "rescaled": VideoAugmentation(scale=0.8),
    "re-encoded": VideoAugmentation(brightness=0.7, crf=29),
    "later": VideoAugmentation(skip_s=2.0),
}


def write_augmented_video(source, augmentation, output_path):
    """Write `source` and its ground truth with `augmentation` applied, unless they exist. Return `output_path`."""
    if output_path.with_suffix(".truth.json").exists():
        return output_path
    output_path.parent.mkdir(parents=True, exist_ok=True)
    filter_options = "-an", "-vf", _build_filter_graph(augmentation)
    encoder_options = f"-c:v libx264 -preset superfast -crf {augmentation.crf} -threads 1 -fps_mode passthrough"
    run_command("ffmpeg", "-v", "error", "-y", "-i", source, *filter_options, *encoder_options.split(), output_path)

    width_px = next(read_video(source, fps=None)).size[0]
    if source.with_suffix(".gt.txt").exists() and not augmentation.skip_s:
        _write_augmented_boxes(source, augmentation, width_px, output_path)
    _write_augmented_events(source, augmentation, width_px, output_path)
    return output_path


def _build_filter_graph(augmentation):
    filters = [f"trim=start={augmentation.skip_s},setpts=PTS-STARTPTS"]
    if augmentation.mirror:
        filters.append("hflip")
    if augmentation.scale != 1:
        filters.append(f"scale=2*round(iw*{augmentation.scale}/2):2*round(ih*{augmentation.scale}/2)")
    if augmentation.brightness != 1:
        luma = f"16+(val-16)*{augmentation.brightness}"
        chroma = f"128+(val-128)*{augmentation.brightness}"
        filters.append(f"lutyuv=y={luma}:u={chroma}:v={chroma}")
    return ",".join(filters)


def _write_augmented_boxes(source, augmentation, width_px, output_path):
    # Columns: frame number, track ID, left, top, width, height.
    boxes = np.loadtxt(source.with_suffix(".gt.txt"), delimiter=",")[:, :6]
    if augmentation.mirror:
        boxes[:, 2] = width_px - boxes[:, 2] - boxes[:, 4]
    boxes[:, 2:] *= augmentation.scale
    np.savetxt(output_path.with_suffix(".gt.txt"), boxes, "%g", ",")


def _write_augmented_events(source, augmentation, width_px, output_path):
    truth = json.loads(source.with_suffix(".truth.json").read_text())
    for record in (truth, *truth["expect"]):
        for key in record:
            if key.endswith("_s"):
                record[key] -= augmentation.skip_s
        if "near" in record:
            x, y = record["near"]
            if augmentation.mirror:
                x = width_px - x
            record["near"] = [augmentation.scale * x, augmentation.scale * y]
            record["radius"] *= augmentation.scale
    output_path.with_suffix(".truth.json").write_text(json.dumps(truth))


def write_augmented_copies(source, output_directory):
    """Write one copy of `source` per entry of `AUGMENTATIONS` to `output_directory`, and return their paths."""
    return [
        write_augmented_video(source, augmentation, Path(output_directory, f"{source.stem}.{name}.mp4"))
        for name, augmentation in AUGMENTATIONS.items()
    ]
