"""Authentication. API clients send HTTP Basic with every request; a browser does so once, and gets a session.

A browser's cached Basic credentials cannot be cleared: it resends them to the same path or realm. So it is challenged
under a single-use path and realm, and signing out ends the session.
"""

import base64
import binascii
import hmac
import secrets
import time
from collections import deque
from urllib.parse import quote

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from common.config.secrets import resolve_secret
from common.config.site import Site
from coordinator.console.error_responses import build_error_response, is_navigation_request, render_notice_page
from coordinator.storage.sessions import SessionStore

MAX_FAILED_LOGIN_COUNT = 10  # failures from one address within LOCKOUT_S that lock it out
LOCKOUT_S = 60.0
MAX_TRACKED_ENTRY_COUNT = 10_000  # bounds the table of client addresses, and that of pending logins


class Authenticator:
    """Authenticates requests against `site.console.users`, by session cookie or HTTP Basic."""

    def __init__(self, site: Site) -> None:
        self._passwords_by_user = {
            name: resolve_secret(secret, config_key=f"console.users.{name}")
            for name, secret in site.console.users.items()
        }
        self._sessions = SessionStore(site.data_dir)
        self._uses_tls = bool(site.console.certificate)
        self._failure_times_by_address: dict[str, deque[float]] = {}
        self._redirects_by_login_path: dict[str, str] = {}
        """The originally requested URL, by single-use login path."""

    async def authenticate_request(self, request: Request) -> Response | None:
        """Return None, and set the user in its scope, if `request` may proceed; otherwise the response to send."""
        scope = request.scope
        path = scope["path"]
        cookie_name = f"crowdwatch-{scope['server'][1]}"  # Browsers do not isolate cookies by port.
        token = request.cookies.get(cookie_name, "")
        users_by_digest = (
            {self._compute_session_digest(name, token): name for name in self._passwords_by_user} if token else {}
        )
        session_digest = next((digest for digest in users_by_digest if digest in self._sessions), "")
        if path == "/web/shared/style.css":  # The notice pages need it before a login.
            return None
        if path == "/signed-out":
            return render_notice_page("You are signed out. No alerts show here.")
        if (request.method, path) == ("POST", "/api/sign-out"):
            await run_in_threadpool(self._sessions.remove_session, session_digest)
            response = Response(status_code=204)
            response.delete_cookie(cookie_name)
            return response
        if path.startswith("/login/"):
            if path not in self._redirects_by_login_path:
                return RedirectResponse("/")
            return await self._finish_login(request, cookie_name)
        if session_digest:
            scope["user"] = scope["login"] = users_by_digest[session_digest]
            scope["is_signed_in"] = lambda: session_digest in self._sessions
            return None
        if is_navigation_request(request) and "authorization" not in request.headers:
            return self._start_login(request)
        # A browser that is challenged on a subrequest would cache the password for the whole API.
        realm = None if "sec-fetch-site" in request.headers else "Crowdwatch"
        return self._check_password(request, realm)

    def _start_login(self, request: Request) -> Response:
        login_path = f"/login/{secrets.token_hex(8)}/"
        redirect_url = "/" + quote(request.scope["path"].lstrip("/"))
        query = request.scope["query_string"].decode("latin-1")
        if query:
            redirect_url += f"?{query}"
        self._redirects_by_login_path[login_path] = redirect_url
        _evict_oldest_if_full(self._redirects_by_login_path)
        return RedirectResponse(login_path)

    async def _finish_login(self, request: Request, cookie_name: str) -> Response:
        login_path = request.scope["path"]
        if error_response := self._check_password(request, f"Crowdwatch {login_path}"):
            return error_response
        token = secrets.token_urlsafe()
        response = RedirectResponse(self._redirects_by_login_path.pop(login_path))
        session_digest = self._compute_session_digest(request.scope["login"], token)
        await run_in_threadpool(self._sessions.add_session, session_digest)
        response.set_cookie(cookie_name, token, secure=self._uses_tls, httponly=True, samesite="lax")
        return response

    def _compute_session_digest(self, name: str, token: str) -> str:
        """Return an HMAC of the credentials of user `name`, keyed by `token`.

        A password change thus invalidates the session, and the database never holds the token.
        """
        return hmac.new(token.encode(), f"{name}\n{self._passwords_by_user[name]}".encode(), "sha256").hexdigest()

    def _check_password(self, request: Request, realm: str | None) -> Response | None:
        """Return None if `request` has valid Basic credentials; otherwise an error, with a challenge for `realm`."""
        address = request.client.host if request.client else ""
        authorization = request.headers.get("authorization", "")
        failure_times_s = self._failure_times_by_address.get(address, deque(maxlen=MAX_FAILED_LOGIN_COUNT))
        if authorization and _is_locked_out(failure_times_s):
            return build_error_response(request, 429, "Too many wrong passwords. Wait a minute.")
        name, password = _parse_basic_credentials(authorization)
        expected_password = self._passwords_by_user.get(name, "")
        if hmac.compare_digest(expected_password.encode(), password.encode()) and password:
            request.scope["user"] = request.scope["login"] = name
            return None
        if authorization:
            failure_times_s.append(time.monotonic())
            self._failure_times_by_address[address] = failure_times_s
            _evict_oldest_if_full(self._failure_times_by_address)
        challenge = {"www-authenticate": f'Basic realm="{realm}", charset="UTF-8"'} if realm else None
        return build_error_response(request, 401, "You are not signed in.", challenge)


def _is_locked_out(failure_times_s: deque[float]) -> bool:
    return len(failure_times_s) == MAX_FAILED_LOGIN_COUNT and time.monotonic() - failure_times_s[0] < LOCKOUT_S


def _parse_basic_credentials(authorization: str) -> tuple[str, str]:
    """Return the user name and password in the header value `authorization`; both are empty if it is malformed."""
    try:
        credentials = base64.b64decode(authorization.removeprefix("Basic ")).decode()
    except binascii.Error, ValueError:
        return "", ""
    name, _, password = credentials.partition(":")
    return name, password


def _evict_oldest_if_full[Value](entries: dict[str, Value]) -> None:
    if len(entries) > MAX_TRACKED_ENTRY_COUNT:
        del entries[next(iter(entries))]
