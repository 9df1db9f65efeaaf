"""Diagnoses why a stream could not be opened. No message contains its address.

FFmpeg reports one error for several causes. To distinguish them, one more connection is made, without credentials.
"""

import errno
import socket
import ssl
from urllib.parse import SplitResult, urlsplit

import av

from common.config.camera import CameraSettings

PROBE_TIMEOUT_S = 3.0  # Seconds. Short, because the camera has just responded to FFmpeg.
DEFAULT_PORT_BY_SCHEME = {"rtsp": 554, "rtsps": 322, "http": 80, "https": 443}
ERROR_MESSAGES: list[tuple[type[Exception], str]] = [
    (av.error.HTTPUnauthorizedError, "the user name or password was refused"),
    (av.error.HTTPForbiddenError, "the camera forbids this user to see the stream"),
    (av.error.HTTPNotFoundError, "the camera has no stream at this path"),
    (ConnectionRefusedError, "the connection was refused; check the address and the port"),
    (av.error.InvalidDataError, "what came back is not video; check the path"),
]
UNTRUSTED_CERTIFICATE_MESSAGE = "its certificate is not trusted; see the setting `certificate`"
HOSTNAME_MISMATCH_MESSAGE = (
    "its certificate is for another name than the one in the address; "
    "use the certificate's name in the address, or give the camera a certificate for this one"
)
MESSAGE_BY_VERIFY_CODE = {  # by OpenSSL's X509_V_ERR codes
    9: "its certificate is not valid yet; check the clocks of the camera and of this machine",
    10: "its certificate has expired; renew it on the camera",
    62: HOSTNAME_MISMATCH_MESSAGE,
    64: HOSTNAME_MISMATCH_MESSAGE,
}


def explain_open_error(error: av.FFmpegError, address: str, settings: CameraSettings) -> str:
    """Return a message for the `error` from opening `address`. `settings` names the trusted certificate."""
    if error.errno == errno.EIO:
        return _probe_connection(urlsplit(address), settings)
    for error_type, message in ERROR_MESSAGES:
        if isinstance(error, error_type):
            return message
    return f"it cannot be opened ({error.strerror})"


def _probe_connection(url: SplitResult, settings: CameraSettings) -> str:
    try:
        _open_connection(url, settings).close()
    except socket.gaierror, UnicodeError:
        return "the host name is unknown; check the address"
    except ssl.SSLCertVerificationError as error:
        return MESSAGE_BY_VERIFY_CODE.get(error.verify_code, UNTRUSTED_CERTIFICATE_MESSAGE)
    except _UnreadableCertificateError:
        return "the file in the setting `certificate` cannot be read as a PEM certificate"
    except ssl.SSLError:
        return "no encrypted connection could be agreed; check that this is the camera's port for TLS"
    except OSError:
        pass
    return "the camera hung up; check the address and the port"


class _UnreadableCertificateError(OSError):
    """The trusted certificate's file is missing, or contains no certificate."""


def _open_connection(url: SplitResult, settings: CameraSettings) -> socket.socket:
    context = _create_tls_context(settings) if url.scheme.endswith("s") else None
    port = url.port or DEFAULT_PORT_BY_SCHEME[url.scheme]
    connection = socket.create_connection((url.hostname or "", port), PROBE_TIMEOUT_S)
    return context.wrap_socket(connection, server_hostname=url.hostname) if context else connection


def _create_tls_context(settings: CameraSettings) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if settings.certificate == "any":
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif settings.certificate:
        try:
            context.load_verify_locations(settings.certificate)
        except OSError as error:
            raise _UnreadableCertificateError from error
    else:
        context.load_default_certs()
    return context
