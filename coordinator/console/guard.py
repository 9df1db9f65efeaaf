"""Access control: without logins, same-origin requests to a loopback host only; otherwise, authenticated users."""

from ipaddress import ip_address
from urllib.parse import unquote, urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from coordinator.console.error_responses import build_error_response, is_navigation_request
from coordinator.console.logins import Authenticator
from coordinator.service.runtime import SiteRuntime

MAX_BODY_BYTES = 64 << 10
MAX_CONTENT_LENGTH_DIGITS = 9  # a longer header value is rejected without being parsed
MAX_OPERATOR_NAME_LENGTH = 40  # characters of the name that an operator types
CSP_DIRECTIVES = "default-src 'self'", "img-src 'self' data: blob:", "frame-ancestors 'none'", "base-uri 'none'"
SECURITY_HEADERS = {
    "content-security-policy": "; ".join(CSP_DIRECTIVES),
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cross-origin-resource-policy": "same-origin",
}


class AccessControlMiddleware:
    """Checks each request's host, origin, size and login against the settings of `runtime` before calling `app`."""

    def __init__(self, app: ASGIApp, runtime: SiteRuntime) -> None:
        self._app = app
        self._runtime = runtime
        self._authenticator = Authenticator(runtime.site) if runtime.site.console.users else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_security_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(SECURITY_HEADERS)
                headers.setdefault("cache-control", "no-store")
            await send(message)

        request = Request(scope)
        scope["user"] = _parse_operator_name(request.headers) or "console"
        response = await self._intercept_request(request)
        handler = self._app if response is None else response
        await handler(scope, receive, send_with_security_headers)

    async def _intercept_request(self, request: Request) -> Response | None:
        """Return the response that replaces the application's, or None if `request` may proceed."""
        if error_response := self._validate_request(request):
            return error_response
        if self._authenticator:
            login_response = await self._authenticator.authenticate_request(request)
            if login_response:
                return login_response
        login = request.scope.get("login")
        if login in self._runtime.site.console.read_only and request.method != "GET":
            return build_error_response(request, 403, f"{login} may look, but not act.")
        return None

    def _validate_request(self, request: Request) -> Response | None:
        headers = request.headers
        host = headers.get("host", "")
        if not self._authenticator and not _is_loopback_host(host):
            return build_error_response(request, 403, "The console answers only to localhost.")
        # Another site may link to a page or a snapshot, but may not submit requests or load subresources.
        is_from_other_site = headers.get("sec-fetch-site") in ("cross-site", "same-site")
        origin_host = headers.get("origin", f"://{host}").partition("://")[2]
        if (is_from_other_site and not is_navigation_request(request)) or origin_host != host:
            return build_error_response(request, 403, "Requests from other sites are refused.")
        if not _has_valid_content_length(headers):
            return build_error_response(
                request, 413, f"A request must state its length, of at most {MAX_BODY_BYTES} bytes."
            )
        return None


def _has_valid_content_length(headers: Headers) -> bool:
    if "transfer-encoding" in headers:
        return False
    content_length = headers.get("content-length", "0")
    if not content_length.isdecimal() or len(content_length) > MAX_CONTENT_LENGTH_DIGITS:
        return False
    return int(content_length) <= MAX_BODY_BYTES


def _parse_operator_name(headers: Headers) -> str:
    """Return the sanitised `x-operator` header. Without logins, the action log records it unverified."""
    raw_name = unquote(headers.get("x-operator", ""))
    printable_name = "".join(filter(str.isprintable, raw_name))
    return printable_name.strip()[:MAX_OPERATOR_NAME_LENGTH]


def _is_loopback_host(host: str) -> bool:
    """Return whether `host` is localhost or a loopback address. Any other name could be DNS rebinding."""
    try:
        hostname = urlsplit(f"//{host}").hostname or ""
        return hostname == "localhost" or ip_address(hostname).is_loopback
    except ValueError:
        return False
