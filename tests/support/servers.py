"""Real servers on loopback: MediaMTX fed by FFmpeg, and scripted TCP servers."""

import base64
import hashlib
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress

PASSWORD = "p@ss #/%?MARKER7"  # MediaMTX rejects a colon; a scripted server covers that case
PASSWORD_MARKER = "MARKER7"  # unchanged by any escaping, so that tests can detect a leak
POLL_INTERVAL_S = 0.1


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, timeout_s=60, description="the condition"):
    """Poll `condition` and return its first true value; fail with `description` after `timeout_s` seconds."""
    deadline_s = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline_s, f"{description}: still false after timeout_s={timeout_s}"
        time.sleep(POLL_INTERVAL_S)
    return value


def is_port_listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
        return True
    return False


@contextmanager
def start_subprocess(*command, **options):
    default_streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(list(map(str, command)), **(default_streams | options))
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def create_self_signed_certificate(directory, openssl="openssl"):
    certificate = directory / "server.pem"
    key = directory / "server.key"
    subject_arguments = ["-subj", "/CN=localhost", "-addext", "subjectAltName=IP:127.0.0.1,DNS:localhost"]
    request_arguments = [
        "req",
        "-x509",
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:P-256",
        "-nodes",
        "-days",
        "2",
        *subject_arguments,
    ]
    subprocess.run([openssl, *request_arguments, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    return certificate, key


class MediaServer(ExitStack):
    """MediaMTX, where anyone may publish and only `viewer` with PASSWORD may read.

    Its files are in `directory`. The command `prefix` can run it in a network namespace.
    """

    def __init__(self, directory, prefix=()):
        super().__init__()
        self.port = find_free_port()
        self.secure_port = find_free_port()
        self._command_prefix = prefix
        self.certificate, key = create_self_signed_certificate(directory)
        password_hash = base64.b64encode(hashlib.sha256(PASSWORD.encode()).digest()).decode()
        self._log_path = directory / "mediamtx.log"
        (directory / "mediamtx.yml").write_text(f"""
rtspTransports: [tcp]
rtspEncryption: optional
rtspAddress: 127.0.0.1:{self.port}
rtspsAddress: 127.0.0.1:{self.secure_port}
rtspServerCert: {self.certificate}
rtspServerKey: {key}
rtmp: no
hls: no
webrtc: no
srt: no
authInternalUsers:
- {{user: any, permissions: [{{action: publish}}]}}
- {{user: viewer, pass: "sha256:{password_hash}", permissions: [{{action: read}}]}}
paths:
  all_others:
""")
        log_file = self.enter_context(self._log_path.open("w"))
        self.process = self.enter_context(
            start_subprocess(*prefix, "mediamtx", directory / "mediamtx.yml", cwd=directory, stdout=log_file)
        )
        wait_until(lambda: "RTSPS" in self._log_path.read_text(), 20, "MediaMTX")

    def wait_for_client(self):
        """Wait until a client has connected, whether or not its stream exists."""
        wait_until(lambda: "] opened" in self._log_path.read_text(), 240, "a client of MediaMTX")

    def publish_video(self, video, path):
        """Stream the file `video` to `path` in a real-time loop, and return the FFmpeg process."""
        input_arguments = ["-re", "-stream_loop", "-1", "-i", video, "-c", "copy"]
        output_arguments = ["-f", "rtsp", "-rtsp_transport", "tcp", f"rtsp://127.0.0.1:{self.port}/{path}"]
        previous_count = self._count_publications(path)
        command = [*self._command_prefix, "ffmpeg", "-nostdin", *input_arguments, *output_arguments]
        process = self.enter_context(start_subprocess(*command))
        wait_until(lambda: self._count_publications(path) > previous_count, 20, f"the stream {path}")
        return process

    def build_stream_url(self, path, *, secure=False, password="${CAMERA_PASSWORD}"):
        scheme = "rtsps" if secure else "rtsp"
        port = self.secure_port if secure else self.port
        return f"{scheme}://viewer:{password}@127.0.0.1:{port}/{path}"

    def _count_publications(self, path):
        return self._log_path.read_text().count(f"publishing to path '{path}'")


@contextmanager
def start_scripted_server(handle_connection):
    """Yield the port of a server that calls `handle_connection` with each client's socket, and leaves it open."""

    def serve_client(connection):
        with suppress(OSError):
            handle_connection(connection)

    def accept_clients():
        with suppress(OSError):
            while True:
                connection, _ = server.accept()
                connections.append(connection)
                threading.Thread(target=serve_client, args=(connection,), daemon=True).start()

    connections = []
    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=accept_clients, daemon=True).start()
        try:
            yield server.getsockname()[1]
        finally:
            server.shutdown(socket.SHUT_RDWR)
            for connection in connections:
                connection.close()
