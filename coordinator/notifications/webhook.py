"""Posts messages to a URL, signed according to the Standard Webhooks specification."""

import base64
import hashlib
import hmac
import re
import socket
import time
from contextlib import suppress
from pathlib import Path

import msgspec
import requests
from requests.utils import DEFAULT_CA_BUNDLE_PATH

from common.config.secrets import resolve_secret
from common.config.site import Webhook
from common.runtime.errors import CrowdwatchError
from coordinator.notifications.channel import (
    DELIVERY_TIMEOUT_S,
    DeliveryError,
    MessageRejectedError,
    NotificationMessage,
    create_tls_context,
    describe_connection_error,
    parse_channel_address,
)
from coordinator.notifications.template import BodyTemplate

DEFAULT_PORTS = {"http": 80, "https": 443}
PERMANENT_REJECTION_CODES = (400, 413, 415, 422)  # a retry cannot succeed, and would block later events
SECRET_PREFIX = "whsec_"
HEADER_NAME_PATTERN = re.compile(r"[\w!#$%&'*+.^`|~-]{1,100}", re.ASCII)
RESERVED_HEADER_PATTERN = re.compile(
    r"webhook-(id|timestamp|signature)|content-length|transfer-encoding|connection|host"
)
MAX_HEADER_CHARACTERS = 8000


def decode_signing_key(secret: str) -> bytes:
    """Return the HMAC key for `secret`.

    The specification's format is SECRET_PREFIX and base64, with optional padding. Any other secret is the key itself.
    """
    if secret.startswith(SECRET_PREFIX):
        encoded = secret.removeprefix(SECRET_PREFIX).strip().rstrip("=")
        padding = "=" * (-len(encoded) % 4)
        with suppress(ValueError):
            return base64.b64decode(encoded + padding, validate=True)
    return secret.encode(errors="surrogateescape")


def build_request_headers(
    settings: Webhook, credentials: tuple[bytes, bytes] | None, *, config_key: str
) -> dict[str, bytes]:
    """Return the headers of every request, keyed by lower-case name: those in `settings`, and `credentials`.

    An error names `config_key`, but never a header's value.
    """
    headers: dict[str, bytes] = {}
    if credentials:  # requests would encode them as Latin-1.
        headers["authorization"] = b"Basic " + base64.b64encode(b":".join(credentials))
    for name, secret in settings.headers.items():
        if not HEADER_NAME_PATTERN.fullmatch(name):  # The name is not shown: it may be a whole line with a token.
            raise CrowdwatchError(f'{config_key}: a name has a space, a colon or the like. Write Name = "value".')
        if RESERVED_HEADER_PATTERN.fullmatch(name.lower()):
            raise CrowdwatchError(f"{config_key}.{name} is set by Crowdwatch. Remove it.")
        if name.lower() in headers:
            raise CrowdwatchError(f"{config_key}.{name} is already set, by another header or by the login in the url.")
        value = resolve_secret(secret, config_key=f"{config_key}.{name}").strip()
        if not value.isprintable() or len(value) > MAX_HEADER_CHARACTERS:
            raise CrowdwatchError(
                f"{config_key}.{name} must be one line of at most {MAX_HEADER_CHARACTERS:,} characters."
            )
        headers[name.lower()] = value.encode()
    return {"content-type": b"application/json"} | headers


def _find_default_ca_bundle() -> Path:
    """Return the CA bundle that requests uses by default, which environment variables can override."""
    ca_bundle = requests.Session().merge_environment_settings("", {}, None, None, None)["verify"]
    return Path(ca_bundle if isinstance(ca_bundle, str) else DEFAULT_CA_BUNDLE_PATH)


class WebhookSender:
    """The `ChannelSender` for the webhook in `settings`. `name` is its key in the site file, for error messages."""

    def __init__(self, name: str, settings: Webhook) -> None:
        self._address = parse_channel_address(
            settings.url, DEFAULT_PORTS, config_key=f"{name}.url", example_url="http://host or https://host/path"
        )
        self._signing_key = None
        if settings.secret is not None:
            self._signing_key = decode_signing_key(resolve_secret(settings.secret, config_key=f"{name}.secret"))
        self._headers = build_request_headers(settings, self._address.credentials, config_key=f"{name}.headers")
        self._template = None
        if settings.body is not None:
            self._template = BodyTemplate(settings.body, config_key=f"{name}.body")
        self._ca_bundle = settings.certificate or _find_default_ca_bundle()
        self._tls_context = None
        if self._address.url.scheme == "https":
            self._tls_context = create_tls_context(self._ca_bundle, config_key=f"{name}.certificate")

    def probe_connection(self) -> str:
        """Connect, and return a description of the result. No request is sent: some receivers act on any method."""
        try:
            with socket.create_connection((self._address.host, self._address.port), DELIVERY_TIMEOUT_S) as connection:
                if self._tls_context:
                    self._tls_context.wrap_socket(connection, server_hostname=self._address.host).close()
        except OSError as error:
            raise DeliveryError(describe_connection_error(error)) from None
        description = "it takes connections"
        if self._tls_context:
            description += ", and its certificate is trusted"
        return description

    def ensure_connection(self) -> None:
        """Do nothing: each message opens a new connection."""

    def send_message(self, message: NotificationMessage) -> None:
        """Post `message`, or the template rendered from it, and raise DeliveryError unless the status is 2xx."""
        document = self._template.render_body(message) if self._template else message
        body = msgspec.json.encode(document)
        headers = self._build_message_headers(message["id"].encode(), body)
        status_code = self._post_body(body, headers)
        if 200 <= status_code < 300:
            return
        error_message = f"it answers with status {status_code}"
        if status_code in PERMANENT_REJECTION_CODES:
            raise MessageRejectedError(error_message)
        raise DeliveryError(error_message)

    def close(self) -> None:
        """Do nothing: the receiver detects a shutdown by the missing heartbeats."""

    def _build_message_headers(self, message_id: bytes, body: bytes) -> dict[str, bytes]:
        timestamp = b"%d" % time.time()
        headers = self._headers | {"webhook-id": message_id, "webhook-timestamp": timestamp}
        if self._signing_key is not None:
            signed_content = b".".join((message_id, timestamp, body))
            digest = hmac.digest(self._signing_key, signed_content, hashlib.sha256)
            headers["webhook-signature"] = b"v1," + base64.b64encode(digest)
        return headers

    def _post_body(self, body: bytes, headers: dict[str, bytes]) -> int:
        """Return the response's status code, without reading its content."""
        try:
            with requests.post(
                self._address.url.geturl(),
                body,
                headers=headers,
                verify=str(self._ca_bundle),
                timeout=DELIVERY_TIMEOUT_S,
                allow_redirects=False,
                stream=True,
            ) as response:
                return response.status_code
        except OSError as error:
            raise DeliveryError(describe_connection_error(error)) from None
