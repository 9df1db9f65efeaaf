"""Re-encodes a recording with an overlay of its tracks and alerts."""

from collections import deque
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import chain, groupby, islice
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np

from common.geometry.arrays import ByteArray
from common.runtime.errors import CrowdwatchError
from coordinator.records.alerts import Alert
from coordinator.reports.analysis.results import CameraResult
from edge.records.frames import Frame
from edge.runners.recording import Recording

TRAIL_DURATION_S = 2.0  # long enough to show direction and speed, short enough for a crowd
REFERENCE_HEIGHT_PX = 480  # lines and text are scaled up in taller frames
BANNER_SCALE = 1.7  # of a banner's text, relative to a label's
TIME_BASE_S = Fraction(1, 90_000)  # MPEG's clock, in which the common frame rates are exact
# Without B-frames, frames at a variable rate keep their durations.
ENCODER_OPTIONS = {"preset": "veryfast", "crf": "23", "bf": "0"}
FONT = cv2.FONT_HERSHEY_SIMPLEX

Colour = tuple[int, int, int]  # blue, green, red
TRACK_COLOUR: Colour = (255, 235, 60)
ALERT_COLOUR: Colour = (40, 150, 255)
TEXT_COLOUR: Colour = (17, 13, 10)


class TrackBoundingBox(NamedTuple):
    """The bounding box of `track_id` in one frame, in pixels."""

    track_id: str
    left: int
    top: int
    width: int
    height: int

    @property
    def foot_point(self) -> tuple[int, int]:
        return self.left + self.width // 2, self.top + self.height


def write_annotated_video(
    recording: Recording, camera: CameraResult, alerts: list[Alert], output_directory: Path
) -> None:
    """Draw `tracks/NAME.txt`, and those of `alerts` that belong to `camera`, on `recording`, as `video/NAME.mp4`.

    Both paths are relative to `output_directory`.
    """
    video_path = output_directory / "video" / f"{camera.name}.mp4"
    track_path = output_directory / "tracks" / f"{camera.name}.txt"
    # Stopping at the last analysed frame avoids the read error, if any, that ended the analysis.
    frames = islice(recording.iter_frames(), camera.frames)
    camera_alerts = [alert for alert in alerts if alert.camera == camera.name]
    try:
        video_path.parent.mkdir(exist_ok=True)
        with track_path.open() as track_lines:
            timed_images = _annotate_frames(frames, _iter_boxes_by_frame(track_lines), camera_alerts)
            _encode_video(timed_images, video_path)
    except (OSError, av.FFmpegError) as error:
        raise CrowdwatchError(f"Cannot write {video_path}: {error}. Check the directory and its free space.") from error


def _iter_boxes_by_frame(lines: Iterable[str]) -> Iterator[list[TrackBoundingBox]]:
    """Yield the boxes of frame 1, 2, 3 and so on indefinitely, from MOTChallenge `lines` sorted by frame."""
    rows = (line.split(",") for line in lines)
    previous_frame_number = 0
    for frame_number, frame_rows in groupby(rows, key=lambda fields: int(fields[0])):
        for _ in range(previous_frame_number + 1, frame_number):
            yield []
        yield [TrackBoundingBox(fields[1], *(round(float(field)) for field in fields[2:6])) for fields in frame_rows]
        previous_frame_number = frame_number
    while True:
        yield []


def _annotate_frames(
    frames: Iterable[Frame], boxes_by_frame: Iterable[list[TrackBoundingBox]], alerts: list[Alert]
) -> Iterator[tuple[float, ByteArray]]:
    """Yield each frame's time in seconds and its annotated image."""
    trails: dict[str, deque[tuple[float, tuple[int, int]]]] = {}
    for frame, boxes in zip(frames, boxes_by_frame, strict=False):
        image = frame.to_bgr_image()
        time_s = frame.time_s
        kinds_by_track = _group_open_alert_kinds(alerts, time_s)
        trails = {box.track_id: trails.get(box.track_id, deque()) for box in boxes}
        for box in sorted(boxes, key=lambda box: box.track_id in kinds_by_track):  # Tracks with alerts are drawn last.
            trail = trails[box.track_id]
            trail.append((time_s, box.foot_point))
            while trail[0][0] < time_s - TRAIL_DURATION_S:
                trail.popleft()
            _draw_person(image, box, [foot_point for _, foot_point in trail], kinds_by_track.get(box.track_id, []))
        if None in kinds_by_track:
            _draw_label(image, ", ".join(kinds_by_track[None]).upper(), (0, 0), ALERT_COLOUR, is_banner=True)
        yield time_s, image


def _group_open_alert_kinds(alerts: list[Alert], time_s: float) -> dict[str | None, list[str]]:
    """Return the kinds of the `alerts` open at `time_s`, by track id. None is the key for the whole view."""
    kinds_by_track: dict[str | None, list[str]] = {}
    time_s = round(time_s, 3)  # the precision of an alert's times
    for alert in alerts:
        if alert.start_s <= time_s and (alert.end_s is None or time_s <= alert.end_s):
            kinds_by_track.setdefault(alert.track, []).append(alert.kind.replace("_", " "))
    return kinds_by_track


def _draw_person(image: ByteArray, box: TrackBoundingBox, trail: list[tuple[int, int]], alert_kinds: list[str]) -> None:
    if alert_kinds:
        colour = ALERT_COLOUR
        base_thickness_px = 2
    else:
        colour = TRACK_COLOUR
        base_thickness_px = 1
    thickness_px = round(base_thickness_px * _compute_overlay_scale(image))
    cv2.polylines(image, [np.array(trail, np.int32)], False, colour, thickness_px, cv2.LINE_AA)
    cv2.rectangle(image, (box.left, box.top, box.width, box.height), colour, thickness_px)
    _draw_label(image, " ".join([box.track_id, *alert_kinds]), (box.left, box.top), colour)


def _draw_label(
    image: ByteArray, text: str, anchor_px: tuple[int, int], colour: Colour, *, is_banner: bool = False
) -> None:
    """Draw `text` on a rectangle of `colour` above `anchor_px`, clamped to `image`. A banner spans its width."""
    scale = _compute_overlay_scale(image)
    if is_banner:
        scale *= BANNER_SCALE
    font_scale = 0.4 * scale
    thickness_px = round(scale)
    padding_px = round(3 * scale)
    (text_width, text_height), _ = cv2.getTextSize(text, FONT, font_scale, thickness_px)
    image_width = image.shape[1]
    width = image_width if is_banner else text_width + 2 * padding_px
    height = text_height + 2 * padding_px
    left = max(0, min(anchor_px[0], image_width - width))
    top = max(0, anchor_px[1] - height)
    cv2.rectangle(image, (left, top, width, height), colour, cv2.FILLED)
    text_origin = (left + padding_px, top + height - padding_px - 1)
    cv2.putText(image, text, text_origin, FONT, font_scale, TEXT_COLOUR, thickness_px, cv2.LINE_AA)


def _compute_overlay_scale(image: ByteArray) -> float:
    return max(1.0, len(image) / REFERENCE_HEIGHT_PX)


def _encode_video(timed_images: Iterator[tuple[float, ByteArray]], path: Path) -> None:
    """Write H.264 that browsers play: 4:2:0, which needs even dimensions, with the index at the start of the file."""
    first_time_s, first_image = next(timed_images)
    height, width, _ = first_image.shape
    right_padding_px = width % 2
    bottom_padding_px = height % 2
    with av.open(path, "w", format="mp4", container_options={"movflags": "faststart"}) as container:
        stream = container.add_stream("libx264", options=ENCODER_OPTIONS)
        stream.cctx.width = width + right_padding_px
        stream.cctx.height = height + bottom_padding_px
        stream.cctx.pix_fmt = "yuv420p"
        stream.time_base = TIME_BASE_S
        stream.cctx.time_base = TIME_BASE_S
        pts = -1
        for time_s, image in chain([(first_time_s, first_image)], timed_images):
            padded_image = cv2.copyMakeBorder(image, 0, bottom_padding_px, 0, right_padding_px, cv2.BORDER_REPLICATE)
            frame = av.VideoFrame.from_ndarray(np.asarray(padded_image, np.uint8), format="bgr24")
            pts = max(pts + 1, round(time_s / TIME_BASE_S))
            frame.pts = pts
            frame.time_base = TIME_BASE_S
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
