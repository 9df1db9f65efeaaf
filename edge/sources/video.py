"""Reads frames from recordings on disk: video files and directories of images."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import av
from av.container import InputContainer

from common.runtime.errors import CrowdwatchError
from edge.records.frames import Frame, rotate_size
from edge.sources.decoding import decode_frames, select_video_stream
from edge.sources.seqinfo import check_fps, read_sequence_info
from edge.sources.table_layout import SUPPORTED_FORMATS_MESSAGE

IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"})
TEXT_FORMATS = frozenset({"tty", "bin", "xbin", "adf", "idf"})  # FFmpeg would render these as a terminal screen.
MAX_SHORTFALL_S = 1.0  # Seconds. A complete file ends this close to its declared duration, which muxers round.
TEXT_PROBE_BYTES = 4096
CONTROL_BYTE_PATTERN = re.compile(rb"[\x00-\x08\x0e-\x1f]")  # Text has none, and video has many.
OPEN_OPTIONS = {"protocol_whitelist": "file"}  # Prevents a playlist from opening a network connection.


def read_video(path: Path, *, fps: float | None, fast_decode: bool = False) -> Iterator[Frame]:
    """Yield the frames of the video at `path`. `fps` applies only if the file has no timestamps.

    `fast_decode` gives a quality sufficient for analysis only. A file that is detectably truncated yields the frames
    that it has, and then raises.
    """
    if fps is not None:
        check_fps(fps, source=path)
    with _open_container(path) as container:
        frames = decode_frames(container, source_name=str(path), fps=fps, fast_decode=fast_decode)
        first_frames = list(islice(frames, 2))
        if not first_frames:
            raise CrowdwatchError(f"{path}: no frame in it can be decoded; copy or export the recording again")
        if len(first_frames) == 1 and not _is_truncated(path, container, first_frames[0]):
            raise CrowdwatchError(f"{path}: is a single still image; give a video, or a directory of images with --fps")
        for frame in chain(first_frames, frames):
            yield frame
        if _is_truncated(path, container, frame):
            raise CrowdwatchError(f"{path}: is cut off after {frame.time_s:.1f} s; copy or export the recording again")


def read_images(directory: Path, *, fps: float | None) -> Iterator[Frame]:
    """Yield the images in `directory` in natural order, at the rate in its `seqinfo.ini`, or else at `fps`."""
    paths = _list_image_paths(directory)
    sequence_fps = read_sequence_info(directory, fps=fps).fps
    size = None
    for index, path in enumerate(paths):
        av_frame = _read_image(path)
        quarter_turns = round(av_frame.rotation / 90) % 4
        size = size or rotate_size((av_frame.width, av_frame.height), quarter_turns)
        yield Frame(av_frame, index + 1, index / sequence_fps, av_frame.is_corrupt, size, quarter_turns)


def count_frames(path: Path) -> int | None:
    """Estimate the frame count of the video or directory at `path` without decoding. Return None if unknown."""
    try:
        if path.is_dir():
            return len(_list_image_paths(path))
        with _open_container(path) as container:
            stream = select_video_stream(container, source_name=str(path))
            duration_s = (container.duration or 0) / av.time_base
            frame_count = stream.frames or round(duration_s * (stream.average_rate or 0))
            return frame_count or None
    except CrowdwatchError, OSError:
        return None


def _open_container(path: Path) -> InputContainer:
    try:
        if not path.stat().st_size:
            raise CrowdwatchError(f"{path}: is empty; copy or export the recording again")
        container = av.open(path, container_options=OPEN_OPTIONS)
    except OSError as error:
        raise CrowdwatchError(f"{path}: cannot be read ({error.strerror}); check the path and the file") from error
    except av.FFmpegError as error:
        _reject_text_file(path)
        raise CrowdwatchError(
            f"{path}: is not a video or image, or is cut off ({error.strerror}); copy or export the recording again"
        ) from error
    if container.format.name in TEXT_FORMATS:
        container.close()
        _reject_text_file(path)
        raise CrowdwatchError(f"{path}: is text or raw data, not a video; give a recording such as an MP4 file")
    return container


def _reject_text_file(path: Path) -> None:
    """Raise if `path`, which FFmpeg cannot use, is text, such as another tool's trajectories."""
    if not path.is_file():
        return
    with path.open("rb") as file:
        prefix = file.read(TEXT_PROBE_BYTES)
    if not CONTROL_BYTE_PATTERN.search(prefix):
        raise CrowdwatchError(
            f"{path}: is text, not a video, and not in a format that is read. {SUPPORTED_FORMATS_MESSAGE}, "
            "from files that end in .csv, .tsv or .txt"
        )


def _is_truncated(path: Path, container: InputContainer, last_frame: Frame) -> bool:
    """Return whether `container` declares data beyond `last_frame`. MPEG-TS and raw streams declare no length."""
    stream = select_video_stream(container, source_name=str(path))
    time_base_s = float(stream.time_base or 0)
    match container.format.name.split(",")[0]:
        case "mov":
            return any(entry.pos + entry.size > path.stat().st_size for entry in stream.index_entries[-1:])
        case "avi":
            declared_duration_s = stream.frames * time_base_s
        case "matroska" if tag := re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", stream.metadata.get("DURATION", "")):
            declared_duration_s = 3600 * int(tag[1]) + 60 * int(tag[2]) + float(tag[3])
        case "matroska" | "flv" if len(container.streams) == 1:  # Audio may continue after the last frame.
            declared_duration_s = (container.duration or 0) / av.time_base
        case _:
            return False
    last_timestamp_s = (last_frame.av_frame.pts or 0) * time_base_s
    last_duration_s = (last_frame.av_frame.duration or 0) * time_base_s
    end_s = max(last_frame.time_s, last_timestamp_s) + last_duration_s
    return declared_duration_s - end_s > MAX_SHORTFALL_S


def _list_image_paths(directory: Path) -> list[Path]:
    """List the images in `directory`, or in a MOTChallenge sequence's `img1`, with frame2 before frame10."""
    try:
        image_directory = directory / "img1" if (directory / "img1").is_dir() else directory
        paths = [
            path
            for path in sorted(image_directory.iterdir())
            if path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".") and not path.is_dir()
        ]
    except OSError as error:
        raise CrowdwatchError(f"{directory}: cannot be read ({error.strerror}); check the path") from error
    if not paths:
        raise CrowdwatchError(
            f"{directory}: holds no images; give a directory of JPEG or PNG frames, or name each video"
        )
    return sorted(paths, key=_get_natural_sort_key)


def _get_natural_sort_key(path: Path) -> list[int | str]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", path.stem.casefold())]


def _read_image(path: Path) -> av.VideoFrame:
    with _open_container(path) as container:
        try:
            return next(container.decode(select_video_stream(container, source_name=str(path))))
        except (av.FFmpegError, StopIteration) as error:
            raise CrowdwatchError(f"{path}: cannot be decoded as an image; replace or remove it") from error
