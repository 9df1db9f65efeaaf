"""Escapes names, which may hold any printable character, for contexts with a restricted character set."""

import hashlib
import string
from urllib.parse import quote

MAX_FILE_NAME_LENGTH = 200  # of the 255 bytes that file systems allow, which leaves room for a suffix


def escape_non_ascii(name: str) -> str:
    """Percent-encode the non-ASCII characters of `name`, and the percent sign itself."""
    return quote(name, safe=string.punctuation.replace("%", " "))


def to_file_name(name: str) -> str:
    """Return a file name of bounded length for `name`. Different names give different file names."""
    escaped = quote(name, safe="")
    if len(escaped) <= MAX_FILE_NAME_LENGTH:
        return escaped
    digest = hashlib.blake2b(name.encode(), digest_size=8).hexdigest()
    return f"{escaped[: MAX_FILE_NAME_LENGTH - len(digest) - 1]}-{digest}"
