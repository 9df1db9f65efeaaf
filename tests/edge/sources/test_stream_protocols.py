"""Frame timing, timestamp jumps, authentication and TLS, against fake cameras on loopback."""

import hashlib
import re
import socket
import ssl
import struct
import subprocess
import time
from itertools import count, islice
from types import SimpleNamespace

import av
import cv2
import numpy as np
import pytest

from common.config.camera import CameraSettings
from common.runtime.errors import CrowdwatchError
from edge.sources import decoding
from edge.sources.arrivals import TimestampAligner
from edge.sources.stream import read_stream
from tests.support.servers import PASSWORD_MARKER, start_scripted_server

RTP_PAYLOAD_TYPE = 96
RTP_MARKER_BIT = 0x80  # Set on the last packet of a frame.
HASH_NAMES = {"MD5": "md5", "SHA-256": "sha256", "SHA-512-256": "sha512_256"}


def read_frames(address, frame_count=1, **settings):
    return list(islice(read_stream(address, CameraSettings(**settings)), frame_count))


def make_mjpeg_handler(fps):
    jpeg = cv2.imencode(".jpg", np.full((48, 64, 3), 90, np.uint8))[1].tobytes()
    part = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n".encode() + jpeg + b"\r\n"

    def handle_connection(connection):
        connection.recv(4096)
        connection.sendall(b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=frame\r\n\r\n")
        while True:
            connection.sendall(part)
            time.sleep(1 / fps)

    return handle_connection


def make_rtsp_handler(title=b"-", map_timestamp=lambda time_s: time_s):
    """Return the handler of a 20 fps RTSP camera named `title`, whose RTP time is `map_timestamp(time_s)`."""
    media = b"\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:0\r\n"

    def stream_video(connection):
        sequence = count()
        encoder = av.CodecContext.create("libx264", "w")
        encoder.width, encoder.height = 64, 48
        encoder.pix_fmt = "yuv420p"
        encoder.framerate = 20
        encoder.options = {"tune": "zerolatency", "threads": "1"}
        for frame_index in count():
            av_frame = av.VideoFrame.from_ndarray(np.full((48, 64, 3), frame_index % 256, np.uint8), "bgr24")
            nal_units = re.split(b"\0?\0\0\1", bytes(encoder.encode(av_frame)[0]))[1:]
            for nal_unit in nal_units:
                marker_and_type = RTP_PAYLOAD_TYPE
                if nal_unit is nal_units[-1]:
                    marker_and_type |= RTP_MARKER_BIT
                ticks = round(90_000 * map_timestamp(frame_index / 20))
                packet = struct.pack(">BBHII", 128, marker_and_type, next(sequence), ticks, 1) + nal_unit
                connection.sendall(struct.pack(">cBH", b"$", 0, len(packet)) + packet)
            time.sleep(1 / 20)

    def handle_connection(connection):
        while request := connection.recv(4096):
            body = b"v=0\r\ns=" + title + media if request.startswith(b"DESCRIBE") else b""
            headers = b"RTSP/1.0 200 OK\r\nCSeq: %s\r\nSession: 1\r\n" % re.search(rb"CSeq: (\d+)", request)[1]
            headers += b"Transport: RTP/AVP/TCP;unicast;interleaved=0-1\r\nContent-Length: %d\r\n\r\n" % len(body)
            connection.sendall(headers + body)
            if request.startswith(b"PLAY"):
                stream_video(connection)

    return handle_connection


@pytest.mark.parametrize("fps", [5, 30, 60])
def test_mjpeg_frames_are_timed_by_their_arrival(monkeypatch, fps):
    arrival_times_s = count(1000, 1 / fps)
    monkeypatch.setattr(decoding, "time", SimpleNamespace(monotonic=lambda: next(arrival_times_s)))
    with start_scripted_server(make_mjpeg_handler(200)) as port:
        frames = read_frames(f"http://127.0.0.1:{port}/video", 3 * fps)
    assert [frame.time_s for frame in frames] == pytest.approx(np.arange(3 * fps) / fps)  # FFmpeg would assume 25 fps.


@pytest.mark.parametrize("jump_s", [8, 1800])
@pytest.mark.slow
def test_frames_stay_on_the_local_clock_after_an_rtp_timestamp_jump(jump_s):
    aligner = TimestampAligner()
    with start_scripted_server(
        make_rtsp_handler(map_timestamp=lambda time_s: time_s + jump_s if time_s > 1 else time_s)
    ) as port:
        for frame in islice(read_stream(f"rtsp://127.0.0.1:{port}/sub", CameraSettings()), 35):
            arrival_s = 1000 + frame.frame_number / 20
            aligned_frame = aligner.align_frame(frame, arrival_s)
    assert aligned_frame.time_s == pytest.approx(arrival_s, abs=0.2)
    assert frame.time_s < 10


@pytest.mark.slow
def test_latin_1_session_title_is_accepted():
    with start_scripted_server(make_rtsp_handler(title="Südtor".encode("latin-1"))) as port:
        assert [frame.size for frame in read_frames(f"rtsp://127.0.0.1:{port}/sub", 3)] == [(64, 48)] * 3


def compute_digest_response(algorithm, method, fields):
    """Return the RFC 7616 `response` that the Authorization `fields` must have if the password is PASSWORD_MARKER."""

    def hash_parts(*parts):
        return hashlib.new(HASH_NAMES[algorithm], ":".join(parts).encode()).hexdigest()

    credentials_hash = hash_parts("viewer", "x", PASSWORD_MARKER)
    request_hash = hash_parts(method, fields["uri"])
    return hash_parts(credentials_hash, "1", fields["nc"], fields["cnonce"], "auth", request_hash)


def require_digest(algorithms, handler):
    """Return a server that challenges with `algorithms`, and passes an authenticated request on to `handler`."""

    def authenticate(connection):
        while request := connection.recv(4096, socket.MSG_PEEK).decode():
            fields = dict(re.findall(r'(\w+)="?([^", \r]+)', request))
            if "response" in fields:
                expected = compute_digest_response(fields.get("algorithm", "MD5"), request.split()[0], fields)
                if fields["response"] == expected:
                    return handler(connection)
            connection.recv(4096)
            protocol = "HTTP" if request.startswith("GET") else "RTSP"
            headers = re.findall(r"CSeq: \d+", request)
            for algorithm in algorithms:
                headers.append(f'WWW-Authenticate: Digest realm="x", nonce="1", qop="auth", algorithm={algorithm}')
            lines = [f"{protocol}/1.0 401 Unauthorized", *headers, "Content-Length: 0", "", ""]
            connection.sendall("\r\n".join(lines).encode())
        return None

    return authenticate


@pytest.mark.parametrize(
    ("scheme", "handler"), [("rtsp", make_rtsp_handler()), ("http", make_mjpeg_handler(20))], ids=["rtsp", "http"]
)
@pytest.mark.parametrize("algorithms", [["MD5"], ["SHA-256"], ["SHA-512-256"], ["MD5", "SHA-256"]], ids="+".join)
@pytest.mark.slow
def test_digest_authentication_accepts_only_the_correct_password(scheme, handler, algorithms):
    with start_scripted_server(require_digest(algorithms, handler)) as port:
        assert read_frames(f"{scheme}://viewer:{PASSWORD_MARKER}@127.0.0.1:{port}/sub")
        with pytest.raises(CrowdwatchError, match="password was refused") as error_info:
            read_frames(f"{scheme}://viewer:wrong{PASSWORD_MARKER}@127.0.0.1:{port}/sub")
    assert PASSWORD_MARKER not in str(error_info.value)


@pytest.fixture
def tls_server(program, tmp_path):
    """A function that serves `handler` over TLS, with a self-signed certificate for `hostname`."""

    def start_tls_server(handler, hostname):
        certificate = tmp_path / "camera.pem"
        key_path = tmp_path / "camera.key"
        request = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={hostname} -addext".split()
        file_arguments = [f"subjectAltName=DNS:{hostname}", "-keyout", key_path, "-out", certificate]
        subprocess.run([program("openssl"), *request, *file_arguments], check=True, capture_output=True)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, key_path)

        def handle_tls_connection(connection):
            with context.wrap_socket(connection, server_side=True) as tls_connection:
                handler(tls_connection)

        return start_scripted_server(handle_tls_connection)

    return start_tls_server


@pytest.mark.parametrize(
    ("scheme", "handler"), [("rtsps", make_rtsp_handler()), ("https", make_mjpeg_handler(20))], ids=["rtsps", "https"]
)
def test_certificate_errors_name_their_cause(tls_server, tmp_path, scheme, handler):
    with tls_server(handler, "localhost") as port:
        assert read_frames(f"{scheme}://localhost:{port}/sub", certificate=tmp_path / "camera.pem")
    cause_by_certificate = {
        tmp_path / "camera.pem": "for another name",
        None: "not trusted",
        tmp_path / "camera.key": "as a PEM",
    }
    with tls_server(handler, "camera.example") as port:
        for trusted_path, cause in cause_by_certificate.items():
            with pytest.raises(CrowdwatchError, match=cause):
                read_frames(f"{scheme}://localhost:{port}/sub", certificate=trusted_path)
