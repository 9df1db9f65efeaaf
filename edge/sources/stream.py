"""Opens a live source: RTSP, RTSPS, HTTP MJPEG, or a file played in real time. No message contains its address."""

import ssl
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import av

from common.config.camera import CameraSettings
from common.runtime.errors import CrowdwatchError
from edge.records.frames import Frame
from edge.sources.connection_errors import explain_open_error
from edge.sources.decoding import TimestampSource, decode_frames
from edge.sources.video import read_video

# Seconds, for servers that accept the connection and then send nothing.
OPEN_TIMEOUT_S = 8.0
READ_TIMEOUT_S = 5.0
RTSP_OPTIONS = {"rtsp_transport": "tcp", "allowed_media_types": "video", "protocol_whitelist": "rtsp,rtsps,rtp,tcp,tls"}
HTTP_OPTIONS = {"protocol_whitelist": "http,https,tcp,tls", "http_proxy": ""}
OPTIONS_BY_SCHEME = {"rtsp": RTSP_OPTIONS, "rtsps": RTSP_OPTIONS, "http": HTTP_OPTIONS, "https": HTTP_OPTIONS}
FAST_PROBE_OPTIONS = {"analyzeduration": "300000", "fpsprobesize": "0"}  # Timestamps give the frame rate.

OPEN_TIMEOUT_MESSAGE = "no answer in time; check the address, the cable and the firewall"


def is_file_source(address: str) -> bool:
    """Return whether `address` is a file path and not a URL."""
    return "://" not in address


def read_stream(address: str, settings: CameraSettings) -> Generator[Frame]:
    """Yield the frames of `address` as they arrive, timed from the first, with `settings` applied.

    Every failure raises `CrowdwatchError`.
    """
    with closing(_read_source(address, settings)) as frames:
        yield from (frame.apply_settings(settings) for frame in frames)


def _read_source(address: str, settings: CameraSettings) -> Generator[Frame]:
    if is_file_source(address):
        yield from _replay_in_real_time(read_video(Path(address), fps=None, fast_decode=True))
        return
    scheme = address.partition("://")[0]
    if scheme not in OPTIONS_BY_SCHEME:
        supported_prefixes = ", ".join(f"{name}://" for name in OPTIONS_BY_SCHEME)
        raise CrowdwatchError(f"a source must be a file, or start with {supported_prefixes}")
    options = OPTIONS_BY_SCHEME[scheme] | FAST_PROBE_OPTIONS | _build_tls_options(settings)
    start_s = time.monotonic()
    try:
        urlsplit(address).port  # noqa: B018 (raises ValueError if the port is not a number)
        container = av.open(address, options=options, timeout=(OPEN_TIMEOUT_S, READ_TIMEOUT_S))
    except av.FFmpegError as error:
        # FFmpeg reports a timeout as an error of the operation that it interrupted.
        if time.monotonic() - start_s >= OPEN_TIMEOUT_S:
            raise CrowdwatchError(OPEN_TIMEOUT_MESSAGE) from None
        raise CrowdwatchError(explain_open_error(error, address, settings)) from None
    except ValueError:
        raise CrowdwatchError("the address is malformed; check its host and port") from None
    with container:
        # MJPEG has no timestamps. FFmpeg could use the arrival times, but only at a resolution of 1/25 s.
        timestamp_source: TimestampSource = "arrival" if scheme.startswith("http") else "stream"
        yield from decode_frames(
            container, source_name="the stream", fps=None, timestamp_source=timestamp_source, fast_decode=True
        )
    raise CrowdwatchError("the camera ended the stream")


def _build_tls_options(settings: CameraSettings) -> dict[str, str]:
    if settings.certificate == "any":
        return {"tls_verify": "0"}
    ca_file = settings.certificate or ssl.get_default_verify_paths().cafile or ""
    return {"tls_verify": "1", "ca_file": str(ca_file)}


def _replay_in_real_time(frames: Iterator[Frame]) -> Iterator[Frame]:
    start_s = time.monotonic()
    for frame in frames:
        time.sleep(max(start_s + frame.time_s - time.monotonic(), 0))
        yield frame
