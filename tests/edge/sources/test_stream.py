"""Live sources, against real servers."""

import base64
import os
import re
import subprocess
import time
from itertools import islice

import cv2
import numpy as np
import pytest
from pydantic import SecretStr

from common.config.camera import CameraSettings
from common.config.secrets import resolve_secret_url
from common.runtime.errors import CrowdwatchError
from edge.sources import stream
from tests.support.inputs import run_crowdwatch
from tests.support.servers import PASSWORD, PASSWORD_MARKER, MediaServer, find_free_port, start_scripted_server

ESCAPED_PASSWORD = "p%40ss%20%23%2F%25%3FMARKER7"


@pytest.fixture(scope="module")
def server(program, tmp_path_factory):
    directory = tmp_path_factory.mktemp("server")
    program("mediamtx")
    program("openssl")
    with MediaServer(directory) as server:
        for name, codec in (("h264", "libx264"), ("h265", "libx265")):
            pattern = ["-f", "lavfi", "-i", "testsrc=size=320x240:rate=10:duration=10", "-pix_fmt", "yuv420p"]
            arguments = [
                *pattern,
                "-c:v",
                codec,
                "-preset",
                "ultrafast",
                "-g",
                "10",
                "-bf",
                "0",
                directory / f"{name}.mp4",
            ]
            subprocess.run([program("ffmpeg"), *arguments], check=True, capture_output=True)
            server.publish_video(directory / f"{name}.mp4", name)
        yield server


def read_frames(address, frame_count=15, **settings):
    address = resolve_secret_url(SecretStr(address), config_key="source")
    return list(islice(stream.read_stream(address, CameraSettings(**settings)), frame_count))


@pytest.mark.parametrize(
    ("configured", "expected"),
    [
        ("rtsp://viewer:${P}@host:554/sub", f"rtsp://viewer:{ESCAPED_PASSWORD}@host:554/sub"),
        (f"RTSP://viewer:{PASSWORD}@host/sub", f"rtsp://viewer:{ESCAPED_PASSWORD}@host/sub"),
        (f"rtsp://viewer:{ESCAPED_PASSWORD}@host/sub", f"rtsp://viewer:{ESCAPED_PASSWORD}@host/sub"),
        ("http://host:81/video?user=a&password=${P}", f"http://host:81/video?user=a&password={ESCAPED_PASSWORD}"),
        (f"http://host:81/video?password={PASSWORD}", "http://host:81/video?password=p@ss%20%23/%25?MARKER7"),
        ("rtsp://${HOST}/sub", "rtsp://host:554/sub"),
        ("${WHOLE}", f"rtsp://viewer:{ESCAPED_PASSWORD}@host/sub"),
    ],
)
def test_password_is_escaped_in_any_url_component(monkeypatch, configured, expected):
    for name, value in {"P": PASSWORD, "HOST": "host:554", "WHOLE": f"rtsp://viewer:{PASSWORD}@host/sub"}.items():
        monkeypatch.setenv(name, value)
    assert resolve_secret_url(SecretStr(configured), config_key="source") == expected


@pytest.mark.parametrize(("path", "use_tls"), [("h264", False), ("h265", False), ("h264", True)])
def test_rtsp_frames_are_timed_by_their_timestamps(server, path, use_tls):
    frames = read_frames(
        server.build_stream_url(path, secure=use_tls, password=PASSWORD), certificate=server.certificate
    )
    assert {frame.size for frame in frames} == {(320, 240)}
    assert np.median(np.diff([frame.time_s for frame in frames])) == pytest.approx(0.1, abs=0.001)


def test_untrusted_certificate_is_rejected_unless_the_setting_is_any(server):
    address = server.build_stream_url("h264", secure=True, password=PASSWORD)
    with pytest.raises(CrowdwatchError, match="certificate"):
        read_frames(address)
    assert read_frames(address, 1, certificate="any")


def test_mjpeg_sends_a_password_in_the_query_string(monkeypatch):
    requests = []
    jpeg = cv2.imencode(".jpg", np.full((48, 64, 3), 90, np.uint8))[1].tobytes()

    def handle_connection(connection):
        requests.append(connection.recv(4096).decode())
        connection.sendall(b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=frame\r\n\r\n")
        while True:
            headers = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
            connection.sendall(headers.encode() + jpeg + b"\r\n")
            time.sleep(0.2)

    monkeypatch.setenv("P", PASSWORD)
    with start_scripted_server(handle_connection) as port:
        assert read_frames(f"http://127.0.0.1:{port}/video?password=${{P}}", 1)
    assert f"/video?password={ESCAPED_PASSWORD} " in requests[0]


def handle_rtsp_handshake(connection):
    description = "v=0\r\ns=-\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:0\r\n"
    while request := connection.recv(4096).decode(errors="replace"):
        body = description if request.startswith("DESCRIBE") else ""
        headers = f"RTSP/1.0 200 OK\r\nCSeq: {re.search(r'CSeq: (.*)', request)[1].strip()}\r\nSession: 1\r\n"
        transport = "Transport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n"
        connection.sendall(f"{headers}{transport}Content-Length: {len(body)}\r\n\r\n{body}".encode())


def test_camera_receives_the_password_unchanged(monkeypatch):
    credentials = []

    def request_credentials(connection):
        while request := connection.recv(4096).decode():
            credentials.extend(base64.b64decode(encoded).decode() for encoded in re.findall(r"Basic (\S+)", request))
            sequence_number = re.search(r"CSeq: (\d+)", request)[1]
            connection.sendall(
                f'RTSP/1.0 401 No\r\nCSeq: {sequence_number}\r\nWWW-Authenticate: Basic realm="x"\r\n\r\n'.encode()
            )

    monkeypatch.setenv("P", "p@ss #/:%?")
    with start_scripted_server(request_credentials) as port:
        for configured in ("${P}", "p@ss #/:%?"):
            with pytest.raises(CrowdwatchError, match="password was refused"):
                read_frames(f"rtsp://viewer:{configured}@127.0.0.1:{port}/sub")
    assert credentials == ["viewer:p@ss #/:%?"] * 2


@pytest.mark.parametrize(
    "handle_connection", [lambda connection: None, handle_rtsp_handshake], ids=["sends no response", "sends no video"]
)
@pytest.mark.slow
def test_unresponsive_server_times_out(monkeypatch, handle_connection):
    monkeypatch.setattr(stream, "OPEN_TIMEOUT_S", 1.0)
    monkeypatch.setattr(stream, "READ_TIMEOUT_S", 1.0)
    with start_scripted_server(handle_connection) as port, pytest.raises(CrowdwatchError, match="in time"):
        read_frames(f"rtsp://127.0.0.1:{port}/sub")


def test_check_reports_errors_per_camera_without_the_password(server, tmp_path):
    sources = {
        "good": server.build_stream_url("h264"),
        "wrong-password": server.build_stream_url("h264", password=f"not{PASSWORD_MARKER}"),
        "wrong-path": server.build_stream_url("nothing"),
        "dead": f"rtsp://viewer:{PASSWORD}@127.0.0.1:{find_free_port()}/sub",
        "unset": server.build_stream_url("h264", password="${NOT_SET}"),
        "no-file": "missing.mp4",
    }
    text = "".join(f'[cameras.{name}]\nsource = "{source}"\n' for name, source in sources.items())
    (tmp_path / "site.toml").write_text(text)
    result = run_crowdwatch("check", tmp_path / "site.toml", env=os.environ | {"CAMERA_PASSWORD": PASSWORD})
    *blocks, summary = re.split(r"\n(?=\S)", result.stdout)
    reports = dict(zip(sources, blocks, strict=True))
    assert summary == "Cameras that gain from a detector (--detector): good\n"  # A test pattern has no tracks.
    assert (result.returncode, result.stderr) == (1, "Error: 5 of 6 cameras have a problem.\n")
    assert re.search(r"320x240 at (9\.\d|10\.\d) frames a second; scale will be learned", reports["good"])
    assert cv2.imread(re.search(r"snapshot: (.*)", reports["good"])[1]).shape == (240, 320, 3)
    expected_causes = {"wrong-password": "password", "wrong-path": "path", "dead": "refused", "unset": "NOT_SET"}
    assert [name for name, cause in expected_causes.items() if cause not in reports[name].partition("\n")[2]] == []
    assert "missing.mp4" in reports["no-file"]
    assert PASSWORD_MARKER not in result.stdout
