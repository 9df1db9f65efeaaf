"""Error responses: JSON for API clients, and a plain HTML page for browser navigation."""

from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response

from coordinator.reports.templating import render_template


def is_navigation_request(request: Request) -> bool:
    """Return whether `request` is a browser's top-level navigation."""
    return request.method == "GET" and request.headers.get("sec-fetch-dest") == "document"


def render_notice_page(message: str, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    """Return an HTML page that shows `message`, with the HTTP `status` and `headers`."""
    return HTMLResponse(render_template("notice.html", message=message), status, headers)


def build_error_response(
    request: Request, status: int, message: str, headers: dict[str, str] | None = None
) -> Response:
    """Return `message` with the HTTP `status` and `headers`: as a page if `request` is a navigation, else as JSON."""
    if is_navigation_request(request):
        return render_notice_page(message, status, headers)
    return JSONResponse({"detail": message}, status, headers)
