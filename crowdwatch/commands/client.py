"""The client of a running site: the console's API, on a Unix socket that only the site's user can open."""

import http.client
import json
import socket
from http import HTTPStatus
from pathlib import Path
from typing import Any

from common.config.site import load_site
from common.runtime.errors import CrowdwatchError
from crowdwatch.cluster import data_directory

REQUEST_TIMEOUT_S = 30.0


def call_site_api(site_file: Path, route: str, body: dict[str, object] | None = None) -> Any:
    """Request `route` from the site in `site_file`, and return the decoded JSON. A `body` makes it a POST."""
    status_code, content = _send_request(site_file, route, body)
    if status_code >= HTTPStatus.INTERNAL_SERVER_ERROR:
        raise CrowdwatchError("The coordinator failed at this; its log is in the Ray dashboard.")
    payload = json.loads(content or "null")
    if status_code >= HTTPStatus.BAD_REQUEST:
        detail = payload["detail"]
        if isinstance(detail, str):
            raise CrowdwatchError(detail)
        raise CrowdwatchError(detail[0]["msg"].removeprefix("Value error, "))
    return payload


def _send_request(site_file: Path, route: str, body: dict[str, object] | None) -> tuple[int, bytes]:
    """Return the status code and the body of the response."""
    home_directory = data_directory.find_home_directory(load_site(site_file).data_dir)
    socket_path = str(home_directory / data_directory.CONTROL_SOCKET_NAME) if home_directory else ""
    method = "GET" if body is None else "POST"
    encoded_body = None if body is None else json.dumps(body)
    connection = http.client.HTTPConnection("localhost")
    connection.sock = socket.socket(socket.AF_UNIX)
    connection.sock.settimeout(REQUEST_TIMEOUT_S)
    try:
        connection.sock.connect(socket_path)
        connection.request(method, route, encoded_body, {"content-type": "application/json"})
        response = connection.getresponse()
        return response.status, response.read()
    except OSError, http.client.HTTPException:
        raise CrowdwatchError(
            f"The site {site_file} is not running, is still starting, or runs as another user."
        ) from None
    finally:
        connection.close()
