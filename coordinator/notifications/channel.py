"""Common parts of MQTT and webhooks: the sender interface, its three error types, and the parsing of settings."""

import socket
import ssl
from pathlib import Path
from typing import Any, NamedTuple, Protocol
from urllib.parse import SplitResult, unquote_to_bytes, urlsplit

from pydantic import SecretStr

from common.config.secrets import resolve_secret_url
from common.runtime.errors import CrowdwatchError

DELIVERY_TIMEOUT_S = 10.0
NAME_MISMATCH_CODES = (62, 64)  # OpenSSL's verification codes for a host name mismatch and an IP address mismatch

NotificationMessage = dict[str, Any]


class DeliveryError(Exception):
    """The channel is unavailable. The message gives the cause but never the URL, which may contain a secret."""


class DeliveryDeniedError(DeliveryError):
    """The channel is available, but its access rules currently deny messages of this camera and alert kind."""


class MessageRejectedError(DeliveryError):
    """The receiver rejects this message permanently."""


class ChannelSender(Protocol):
    """The client of one channel, used by one thread. Its constructor raises CrowdwatchError for invalid settings."""

    def probe_connection(self) -> str:
        """Connect without sending a message, and return a description of what this verified."""

    def ensure_connection(self) -> None:
        """Keep the connection alive, or reconnect. Called about once per second."""

    def send_message(self, message: NotificationMessage) -> None:
        """Send `message`, and block until the receiver acknowledges it."""

    def close(self) -> None:
        """Release the connection."""


class ChannelAddress(NamedTuple):
    """A channel's parsed URL."""

    url: SplitResult
    """The URL without its credentials."""
    host: str
    port: int
    credentials: tuple[bytes, bytes] | None
    """The user name and the password, percent-decoded."""


def parse_channel_address(
    url: SecretStr, default_ports: dict[str, int], *, config_key: str, example_url: str
) -> ChannelAddress:
    """Resolve the environment variables in `url`, and parse it.

    `default_ports` maps each allowed scheme to its port. An error names `config_key` and may show `example_url`,
    but never `url`.
    """
    try:
        url_parts = urlsplit(resolve_secret_url(url, config_key=config_key))
        default_port = default_ports[url_parts.scheme]
        host = url_parts.hostname or ""
        port = url_parts.port or default_port
    except KeyError, ValueError:
        raise CrowdwatchError(f"{config_key} must look like {example_url}.") from None
    if not _is_valid_host(host):
        raise CrowdwatchError(f"{config_key} has no valid host name. Look for a doubled dot or a space.")

    username = unquote_to_bytes(url_parts.username or "")
    password = unquote_to_bytes(url_parts.password or "")
    credentials = (username, password) if username or password else None
    host_and_port = url_parts.netloc.rpartition("@")[2]
    return ChannelAddress(url_parts._replace(netloc=host_and_port), host, port, credentials)


def _is_valid_host(host: str) -> bool:
    try:
        encoded_host = host.encode("idna")
    except UnicodeError:
        return False
    return bool(encoded_host) and host.isprintable() and " " not in host


def create_tls_context(certificate: Path | None, *, config_key: str) -> ssl.SSLContext:
    """Return a context that trusts `certificate` (a file or a directory), or the system's CAs if it is None.

    An error names `config_key`.
    """
    try:
        if certificate and certificate.is_dir():
            return ssl.create_default_context(capath=certificate)
        return ssl.create_default_context(cafile=certificate)
    except ssl.SSLError:
        raise CrowdwatchError(f"{config_key}: {certificate} holds no certificate in PEM format.") from None
    except OSError as error:
        raise CrowdwatchError(f"{config_key}: {certificate}: {error.strerror}.") from None


def describe_connection_error(error: BaseException) -> str:
    """Describe the first known cause in the exception chain of `error`.

    The library's message is never used, because it contains the URL.
    """
    cause: BaseException | None = error
    while cause:
        match cause:
            case ssl.SSLCertVerificationError() if cause.verify_code in NAME_MISMATCH_CODES:
                return "its certificate is for another name than the one in the url"
            case ssl.SSLCertVerificationError():
                return f"its certificate is not trusted ({cause.verify_message}); see the key `certificate`"
            case ssl.SSLError():
                return "TLS fails; check the url's scheme and port"
            case socket.gaierror():
                return "its host name is not known"
            case TimeoutError():
                return "it does not answer in time"
            case OSError(strerror=str(reason)):
                return f"it cannot be reached ({reason.lower()})"
        cause = cause.__cause__ or cause.__context__
    return f"it cannot be reached ({type(error).__name__})"
