"""Passwords in the site file: `${NAME}` is read from the environment, and the result stays in a secret type."""

import os
import re
from urllib.parse import quote

from pydantic import SecretStr

from common.runtime.errors import CrowdwatchError

VARIABLE_PATTERN = re.compile(r"\$\{(\w+)\}")
# Everything up to the last @ is the login, so a password may hold any character; unless that @ is in a query.
URL_PATTERN = re.compile(
    r"(?P<scheme>\w+://)(?:(?![^@?]*/[^@?]*\?\w+=)(?P<user>[^:/]*)(?::(?P<password>.*))?@)?(?P<path>[^?]*)(?P<query>.*)",
    re.DOTALL,
)
UNESCAPED_PERCENT_PATTERN = re.compile(r"%(?![0-9A-Fa-f]{2})")


def resolve_secret(secret: SecretStr, *, config_key: str) -> str:
    """Return the text of `secret` with its environment variables substituted. `config_key` names it in errors."""
    return VARIABLE_PATTERN.sub(lambda match: _read_variable(match[1], config_key), secret.get_secret_value())


def resolve_secret_url(secret: SecretStr, *, config_key: str) -> str:
    """Like `resolve_secret`, for a URL in `secret`: special characters in its login and query are percent-encoded."""
    text = secret.get_secret_value()
    if not URL_PATTERN.match(text):
        text = resolve_secret(secret, config_key=config_key)
    if not (parts := URL_PATTERN.match(text)):
        return text
    login = ":".join(
        _escape_url_component(parts[name], config_key, safe="")
        for name in ("user", "password")
        if parts[name] is not None
    )
    path = resolve_secret(SecretStr(parts["path"]), config_key=config_key)
    query = _escape_url_component(parts["query"], config_key, safe="?&=/:,+;@")
    login_prefix = f"{login}@" if login else ""
    return parts["scheme"].lower() + login_prefix + path + query


def _escape_url_component(text: str, config_key: str, *, safe: str) -> str:
    """Percent-encode `text`, except for the characters in `safe`, and substitute its variables.

    A variable's value is always encoded. Literal text counts as already encoded, unless it has an unescaped %.
    """
    encoded_segments = []
    for index, segment in enumerate(VARIABLE_PATTERN.split(text)):
        is_variable_name = index % 2 == 1
        if is_variable_name:
            encoded_segments.append(quote(os.fsencode(_read_variable(segment, config_key)), safe=""))
        elif UNESCAPED_PERCENT_PATTERN.search(segment):
            encoded_segments.append(quote(segment, safe))
        else:
            encoded_segments.append(quote(segment, safe + "%"))
    return "".join(encoded_segments)


def _read_variable(name: str, config_key: str) -> str:
    if not os.environ.get(name):
        raise CrowdwatchError(f"{config_key} needs the environment variable {name}, which is not set.")
    return os.environ[name]
