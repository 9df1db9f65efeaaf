"""Removes credentials from text that is logged or printed."""

import re

LOGIN_OR_QUERY_PATTERN = re.compile(r"(?<=://)\S*@|\?\w+=\S*")


def redact_credentials(text: str) -> str:
    """Remove the login and the query from every URL in `text`, such as a library's error message."""
    return LOGIN_OR_QUERY_PATTERN.sub("", text)
