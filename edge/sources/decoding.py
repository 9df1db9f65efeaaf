"""Decodes an open container, file or live stream, to frames with monotonic times and a corruption flag."""

import math
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from statistics import median
from typing import Literal

import av
from av.codec.context import Flags
from av.container import InputContainer
from av.format import Flags as FormatFlags
from av.stream import Disposition

from common.config.camera import MAX_PIXEL_ASPECT
from common.runtime.errors import CrowdwatchError
from edge.records.frames import Frame, rotate_size
from edge.sources.fast_decoding import FrameSkipper

MAX_PIXEL_COUNT = 8192 * 4320  # 8K. A decoder buffers a dozen such frames, which is already over 500 MB.
# Seconds; longer than the keyframe interval of smart codecs. H.265 with intra refresh does not signal recovery.
CORRUPTION_TIMEOUT_S = 300.0
RECOVERY_POINT_COUNT = 2  # With intra refresh, the whole frame is refreshed between two recovery points.
MAX_STREAM_GAP_S = 10.0  # Seconds. In spliceable formats such as MPEG-TS, FFmpeg also treats a longer gap as a splice.
MAX_FILE_GAP_S = 3600.0  # Seconds. Elsewhere gaps are real (motion-triggered recording); a longer one is a clock step.
MAX_JITTER_S = 0.5  # Seconds. A timestamp that is further behind has been reset, and will not recover.
# Seconds. No camera is this fast: a shorter interval is a duplicate timestamp that a muxer shifted by one tick.
MIN_FRAME_INTERVAL_S = 0.0005
INTERVAL_HISTORY_LENGTH = 15  # Enough frame intervals for their median to ignore a few pauses.
FALLBACK_FPS = 25.0  # Replaces an invalid timestamp only if there is no valid interval yet and no declared rate.

TimestampSource = Literal["file", "stream", "arrival"]


def decode_frames(
    container: InputContainer,
    *,
    source_name: str,
    fps: float | None,
    timestamp_source: TimestampSource = "file",
    fast_decode: bool = False,
) -> Iterator[Frame]:
    """Yield the video frames of `container`, decoded on one thread.

    `source_name` identifies the input in error messages. `fps` applies only if there are no timestamps.
    `timestamp_source` selects a file's timestamps, a live stream's, or the arrival times. `fast_decode` gives a
    quality sufficient for analysis, but not for display.
    """
    stream = select_video_stream(container, source_name=source_name)
    stream.cctx.thread_count = 1  # Cameras run in parallel, and more threads raise the total CPU time.
    stream.cctx.flags |= Flags.output_corrupt  # Otherwise frames after a lost keyframe are dropped silently.
    format_flags = FormatFlags(container.format.flags)
    # For concatenated images, as in a raw MJPEG file, FFmpeg synthesises timestamps at 25 fps.
    has_timestamps = FormatFlags.no_timestamps not in format_flags and not container.format.name.endswith("_pipe")
    uses_timestamps = has_timestamps or timestamp_source != "file"
    declared_fps = fps or stream.cctx.framerate
    clock = _create_clock(timestamp_source, format_flags, float(declared_fps or FALLBACK_FPS))
    corruption = CorruptionTracker()
    is_avi = container.format.name == "avi"
    time_base = stream.time_base
    skipper = None
    if fast_decode:
        has_valid_pts = has_timestamps and not is_avi and timestamp_source != "arrival"
        skipper = FrameSkipper(stream, has_timestamps=has_valid_pts)

    geometry = None
    frame = None
    previous_timestamp_s = -math.inf
    for av_frame in _decode_packets(container, stream, corruption, skipper, source_name=source_name):
        if skipper:
            for skipped_pts in skipper.pop_skipped_timestamps(av_frame):
                if frame and time_base:
                    time_s = clock.advance_time(float(skipped_pts * time_base))
                    frame = replace(frame, frame_number=frame.frame_number + 1, time_s=time_s, is_skipped=True)
                    yield frame

        check_frame_size(av_frame.width, av_frame.height, source_name=source_name)
        if geometry is None:
            geometry = _get_frame_geometry(av_frame, stream)
        elif not uses_timestamps and not declared_fps:
            raise CrowdwatchError(f"{source_name}: has neither timestamps nor a frame rate; give the rate with --fps")

        # AVI stores only the decoding order, from which FFmpeg guesses presentation times that are out of order.
        ticks = av_frame.dts if is_avi else av_frame.pts
        timestamp_s = None
        if timestamp_source == "arrival":
            timestamp_s = time.monotonic()
        elif uses_timestamps and time_base and ticks is not None:
            timestamp_s = float(ticks * time_base)

        # A real reset starts with a keyframe. In H.264 the only sign of a lost keyframe is frames output far too late.
        is_out_of_order = False
        if timestamp_s is not None:
            is_out_of_order = timestamp_s < previous_timestamp_s - MAX_JITTER_S and not av_frame.key_frame
            previous_timestamp_s = timestamp_s
        time_s = clock.advance_time(None if is_out_of_order else timestamp_s)
        frame_number = frame.frame_number + 1 if frame else 1
        is_corrupt = corruption.is_frame_corrupt(av_frame, time_s, is_out_of_order=is_out_of_order)
        frame = Frame(av_frame, frame_number, time_s, is_corrupt, *geometry)
        yield frame


def _create_clock(
    timestamp_source: TimestampSource, format_flags: FormatFlags, fps: float
) -> ArrivalClock | TimestampClock:
    if timestamp_source == "arrival":
        return ArrivalClock()
    allows_splices = timestamp_source == "stream" or FormatFlags.ts_discont in format_flags
    return TimestampClock(1 / fps, max_gap_s=MAX_STREAM_GAP_S if allows_splices else MAX_FILE_GAP_S)


def _get_frame_geometry(av_frame: av.VideoFrame, stream: av.VideoStream) -> tuple[tuple[int, int], int, float]:
    """Return the upright size of `av_frame`, the quarter turns that make it upright, and its upright pixel aspect."""
    quarter_turns = round(av_frame.rotation / 90) % 4
    size = rotate_size((av_frame.width, av_frame.height), quarter_turns)
    declared_aspect = float(stream.sample_aspect_ratio or stream.cctx.sample_aspect_ratio or 1)
    pixel_aspect = min(max(declared_aspect, 1 / MAX_PIXEL_ASPECT), MAX_PIXEL_ASPECT)
    if quarter_turns % 2:
        pixel_aspect **= -1
    return size, quarter_turns, pixel_aspect


def select_video_stream(container: InputContainer, *, source_name: str) -> av.VideoStream:
    """Return the first video stream of `container` that is not cover art.

    Raise an error that names `source_name` if there is none, or if it cannot be decoded.
    """
    streams = [stream for stream in container.streams.video if Disposition.attached_pic not in stream.disposition]
    if not streams:
        content = "sound only" if container.streams.audio else "no video"
        raise CrowdwatchError(f"{source_name}: holds {content}; give a recording with a video stream")
    stream = streams[0]
    codec = stream.cctx
    if codec is None:
        raise CrowdwatchError(f"{source_name}: FFmpeg has no decoder for this video; export it as H.264 or H.265")
    check_frame_size(codec.width, codec.height, source_name=source_name)
    return stream


def check_frame_size(width: int, height: int, *, source_name: str) -> None:
    """Raise an error that names `source_name` if `width` by `height` pixels exceeds `MAX_PIXEL_COUNT`."""
    if width * height > MAX_PIXEL_COUNT:
        raise CrowdwatchError(
            f"{source_name}: the frame size is {width}x{height}, larger than 8K (8192x4320); scale it down"
        )


class TimestampClock:
    """Converts timestamps that may be missing, repeat, reset or jump to seconds that increase from 0."""

    def __init__(self, default_interval_s: float, *, max_gap_s: float) -> None:
        """`default_interval_s` applies until an interval is measured; a gap over `max_gap_s` (seconds) is a jump."""
        self._default_interval_s = default_interval_s
        self._max_gap_s = max_gap_s
        self._intervals_s: deque[float] = deque(maxlen=INTERVAL_HISTORY_LENGTH)
        self._time_s: float | None = None
        self._origin_s = math.inf  # The timestamp of time 0. Infinity makes the first timestamp a reset.

    def advance_time(self, timestamp_s: float | None) -> float:
        """Return the next frame's time. If `timestamp_s` (seconds) is unusable, advance by the median interval."""
        if self._time_s is None:
            self._time_s = 0.0
        elif (
            timestamp_s is not None
            and MIN_FRAME_INTERVAL_S < timestamp_s - self._origin_s - self._time_s <= self._max_gap_s
        ):
            self._intervals_s.append(timestamp_s - self._origin_s - self._time_s)
            self._time_s = timestamp_s - self._origin_s
        else:
            self._time_s += median(self._intervals_s or [self._default_interval_s])
        if timestamp_s is not None and abs(timestamp_s - self._origin_s - self._time_s) > MAX_JITTER_S:
            self._origin_s = timestamp_s - self._time_s
        return self._time_s


class ArrivalClock:
    """Converts arrival times to seconds that increase from 0. Frames in a burst add almost no time."""

    def __init__(self) -> None:
        self._origin_s: float | None = None
        self._time_s = -math.inf

    def advance_time(self, timestamp_s: float | None) -> float:
        """Return the time of the frame that arrived at `timestamp_s` (monotonic seconds)."""
        assert timestamp_s is not None
        if self._origin_s is None:
            self._origin_s = timestamp_s
        self._time_s = max(timestamp_s - self._origin_s, self._time_s + MIN_FRAME_INTERVAL_S)
        return self._time_s


class CorruptionTracker:
    """Propagates a decoding error to the next intact keyframe, because each frame is predicted from earlier ones.

    H.264 with intra refresh has no keyframes. It has recovery points, which FFmpeg flags as keyframe packets.
    """

    def __init__(self) -> None:
        self._corrupt_until_s = -math.inf
        self._has_new_error = False
        self._has_keyframe_since_error = True
        self._was_corrupt = False
        self._keyframe_count_since_error = 0

    def record_packet(self, *, is_keyframe: bool, is_corrupt: bool) -> None:
        """Record a packet's flags, `is_keyframe` and `is_corrupt`.

        Frames lag behind packets, so a keyframe that precedes an error can be output after it.
        """
        if is_keyframe:
            self._keyframe_count_since_error += 1
            self._has_keyframe_since_error = True
        if is_corrupt:
            self._has_new_error = True
            self._has_keyframe_since_error = False

    def is_frame_corrupt(self, av_frame: av.VideoFrame, time_s: float, *, is_out_of_order: bool) -> bool:
        """Return whether the next frame, `av_frame` at `time_s` (seconds), is corrupt.

        `is_out_of_order` means that its timestamp is far behind the previous frame's, which counts as an error.
        """
        # Decoders flag every frame predicted from a corrupt one, so only the first of a run starts the timeout.
        starts_corrupt_run = av_frame.is_corrupt and (av_frame.key_frame or not self._was_corrupt)
        if self._has_new_error or is_out_of_order or starts_corrupt_run:
            self._corrupt_until_s = time_s + CORRUPTION_TIMEOUT_S
            self._keyframe_count_since_error = 0
        is_intact_keyframe = av_frame.key_frame and self._has_keyframe_since_error and not av_frame.is_corrupt
        if is_intact_keyframe or self._keyframe_count_since_error >= RECOVERY_POINT_COUNT:
            self._corrupt_until_s = -math.inf
        self._has_new_error = False
        self._was_corrupt = av_frame.is_corrupt
        return time_s < self._corrupt_until_s


def _decode_packets(
    container: InputContainer,
    stream: av.VideoStream,
    corruption: CorruptionTracker,
    skipper: FrameSkipper | None,
    *,
    source_name: str,
) -> Iterator[av.VideoFrame]:
    """Yield each packet's decoded frames. An invalid packet is corruption; a failed read raises, and is not EOF."""
    try:
        for packet in container.demux(stream):
            if skipper:
                skipper.record_packet(packet)
            try:
                av_frames = stream.decode(packet)
                is_corrupt = packet.is_corrupt
            except av.FFmpegError:
                av_frames = []
                is_corrupt = True
            corruption.record_packet(is_keyframe=packet.is_keyframe, is_corrupt=is_corrupt)
            yield from av_frames
            if not packet.buffer_ptr:  # The final flush. After it, PyAV fails on streams that were added midway.
                return
    except av.error.ExitError:
        raise CrowdwatchError(f"{source_name}: no video arrived in time; check the camera and the network") from None
    except av.FFmpegError as error:
        # The original error contains the address, which may contain a password.
        raise CrowdwatchError(
            f"{source_name}: reading failed before the end ({error.strerror}); check the source"
        ) from None
