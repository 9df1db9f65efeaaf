"""The `seqinfo.ini` in which a MOTChallenge sequence declares its frame rate and frame size."""

import configparser
from dataclasses import dataclass
from pathlib import Path

from common.runtime.errors import CrowdwatchError

# Wider than any camera's range, and narrow enough to detect a frame rate in the wrong unit.
MIN_FPS = 0.01
MAX_FPS = 1000.0


@dataclass(frozen=True)
class SequenceInfo:
    """The frame rate and size (pixels) of numbered frames, which have no timestamps."""

    fps: float
    size: tuple[int, int] | None


def read_sequence_info(source: Path, *, fps: float | None, size: tuple[int, int] | None = None) -> SequenceInfo:
    """Read the `seqinfo.ini` of `source`, an image directory or a box file, from its directory or the parent.

    `fps` and `size` (pixels) are the defaults for values that it does not declare.
    """
    directory = (source if source.is_dir() else source.parent).resolve()
    candidate_paths = [directory / "seqinfo.ini", directory.parent / "seqinfo.ini"]
    ini_path = next((path for path in candidate_paths if path.is_file()), None)
    if ini_path:
        parser = configparser.ConfigParser(interpolation=None)
        try:
            parser.read_string(ini_path.read_text(encoding="utf-8-sig"))
            fps = parser.getfloat("Sequence", "frameRate", fallback=fps)
            width, height = (parser.getint("Sequence", key, fallback=0) for key in ("imWidth", "imHeight"))
        except (OSError, ValueError, configparser.Error) as error:
            cause = str(error).splitlines()[0]
            raise CrowdwatchError(f"{ini_path}: cannot be read ({cause}); correct or remove it") from error
        if width > 0 and height > 0:
            size = width, height
    if fps is None:
        raise CrowdwatchError(f"{source}: its frames are numbered but carry no time; give the frame rate with --fps")
    check_fps(fps, source=source)
    return SequenceInfo(fps, size)


def check_fps(fps: float, *, source: Path) -> None:
    """Raise an error that names `source` if `fps` is outside `MIN_FPS` to `MAX_FPS`."""
    if not MIN_FPS <= fps <= MAX_FPS:
        raise CrowdwatchError(f"{source}: the frame rate is given as {fps:g}; it must be {MIN_FPS:g} to {MAX_FPS:g}")
