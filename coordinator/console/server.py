"""Serves the console on a TCP port, with access control, and on a private Unix socket for the command line."""

import errno
import socket
import ssl
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp

from common.runtime.errors import CrowdwatchError
from common.runtime.threads import start_critical_thread
from coordinator.console.api import create_app
from coordinator.console.guard import AccessControlMiddleware
from coordinator.service.runtime import SiteRuntime


class ConsoleServer:
    """Serves `runtime` on `port` (0 for any free one) and on its control socket, each in a background thread."""

    def __init__(self, runtime: SiteRuntime, *, port: int) -> None:
        settings = runtime.site.console
        app = create_app(runtime)
        family = socket.AF_INET6 if settings.address.version == 6 else socket.AF_INET
        try:
            tcp_socket = socket.create_server((str(settings.address), port), family=family, backlog=512)
        except OSError as error:
            reason = error.strerror
            if error.errno == errno.EADDRINUSE:
                reason = "another program has that port; change console.port"
            raise CrowdwatchError(f"The console cannot listen on {settings.address} port {port}: {reason}.") from None
        self.port: int = tcp_socket.getsockname()[1]
        host = f"[{settings.address}]" if family == socket.AF_INET6 else settings.address
        scheme = "https" if settings.certificate else "http"
        self.url = f"{scheme}://{host}:{self.port}/"

        runtime.runtime_config.control_socket.unlink(missing_ok=True)
        control_socket = socket.socket(socket.AF_UNIX)
        control_socket.bind(str(runtime.runtime_config.control_socket))
        control_socket.listen()
        self._servers: list[uvicorn.Server] = []
        try:
            self._start_server(AccessControlMiddleware(app, runtime), tcp_socket, settings.certificate, settings.key)
        except (OSError, ssl.SSLError) as error:
            raise CrowdwatchError(f"console.certificate and console.key cannot be used: {error}.") from None
        self._start_server(app, control_socket, None, None)

    def _start_server(
        self, app: ASGIApp, listening_socket: socket.socket, certificate: Path | None, key: Path | None
    ) -> None:
        config = uvicorn.Config(
            app,
            ssl_certfile=certificate,
            ssl_keyfile=key,
            log_config=None,
            access_log=False,
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            limit_concurrency=500,
            timeout_graceful_shutdown=1,
        )
        config.load()
        server = uvicorn.Server(config)
        self._servers.append(server)
        start_critical_thread(lambda: server.run([listening_socket]))

    def stop(self) -> None:
        """Signal both servers to exit, without waiting for them."""
        for server in self._servers:
            server.should_exit = True
