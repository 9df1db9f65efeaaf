"""Custom webhook bodies: JSON whose strings contain placeholders for event fields, such as `{alert.reason}`."""

import json
import re
from collections.abc import Callable
from typing import Any

from pydantic import SecretStr

from common.config.secrets import VARIABLE_PATTERN, resolve_secret
from common.runtime.errors import CrowdwatchError, find_closest_match
from coordinator.notifications.channel import NotificationMessage
from coordinator.records.alerts import LiveAlert, OperatorAction

EVENT_FIELDS = {
    *("id", "event", "late", "links.page", "links.picture", "links.recorder"),
    *(f"alert.{name}" for name in (*LiveAlert.__struct_fields__, "start", "raised", "end")),
    *(f"act.{name}" for name in OperatorAction.__struct_fields__),
}
PLACEHOLDER_PATTERN = re.compile(rf"{VARIABLE_PATTERN.pattern}|\{{(?P<field>[\w.]+)\}}")
MAX_NESTING_DEPTH = 32  # arrays and objects; a chat service's card has about 10 levels
STRING_OR_BRACKET_PATTERN = re.compile(r'"(?:[^"\\]|\\.?)*+"?|[\[\]{}]', re.DOTALL)


class BodyTemplate:
    """The JSON template `text`, validated on construction. An error names `config_key`.

    It is parsed first and then rendered in a single pass, so a value can neither change the structure nor be expanded
    as a placeholder.
    """

    def __init__(self, text: SecretStr, *, config_key: str) -> None:
        self._config_key = config_key
        depth = _measure_nesting_depth(text.get_secret_value())
        if depth > MAX_NESTING_DEPTH:
            raise CrowdwatchError(
                f"{config_key} is nested too deeply: {depth} levels, and the limit is {MAX_NESTING_DEPTH}."
            )
        try:
            self._document = json.loads(text.get_secret_value())
        except json.JSONDecodeError as error:
            raise CrowdwatchError(
                f"{config_key} is not JSON, at its line {error.lineno}, column {error.colno}: {error.msg}. "
                "A placeholder must stand inside double quotes."
            ) from None
        _replace_placeholders(self._document, self._validate_placeholder)

    def render_body(self, message: NotificationMessage) -> Any:
        """Return the JSON document with each placeholder replaced by its field of `message`, or by its variable."""
        return _replace_placeholders(
            self._document, lambda placeholder: self._resolve_placeholder(placeholder, message)
        )

    def _validate_placeholder(self, placeholder: re.Match[str]) -> str:
        field = placeholder["field"]
        if field and field not in EVENT_FIELDS:
            suggestion = find_closest_match(field, EVENT_FIELDS)
            raise CrowdwatchError(f"{self._config_key}: events have no {{{field}}}; did you mean {{{suggestion}}}?")
        return self._resolve_placeholder(placeholder, {})

    def _resolve_placeholder(self, placeholder: re.Match[str], message: NotificationMessage) -> str:
        field = placeholder["field"]
        if not field:  # an environment variable
            return resolve_secret(SecretStr(placeholder[0]), config_key=self._config_key)
        if field == "alert.label":
            return _format_field(message, "alert.label") or _format_field(message, "alert.camera")
        return _format_field(message, field)


def _measure_nesting_depth(json_text: str) -> int:
    """Return the deepest nesting of arrays and objects in `json_text`, without parsing it. It need not be valid."""
    depth = max_depth = 0
    for token in STRING_OR_BRACKET_PATTERN.findall(json_text):
        if token in ("[", "{"):
            depth += 1
            max_depth = max(max_depth, depth)
        elif token in ("]", "}"):
            depth -= 1
    return max_depth


def _format_field(message: NotificationMessage, field: str) -> str:
    """Return the dotted `field` of `message` as text. A null or missing field is the empty string."""
    parent_key, _, key = field.rpartition(".")
    parent = message.get(parent_key, {}) if parent_key else message
    value = parent.get(key)
    if value is None:
        return ""
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False)


def _replace_placeholders(node: Any, resolve_placeholder: Callable[[re.Match[str]], str]) -> Any:
    """Return a copy of the JSON value `node`, with `resolve_placeholder` applied to all strings except keys."""
    match node:
        case str():
            return PLACEHOLDER_PATTERN.sub(resolve_placeholder, node)
        case list():
            return [_replace_placeholders(child, resolve_placeholder) for child in node]
        case dict():
            return {key: _replace_placeholders(child, resolve_placeholder) for key, child in node.items()}
    return node
