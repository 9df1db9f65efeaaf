"""Parses a label file, typed or exported: the ids of the people who are labelled as anomalous.

It is a list, not a table: separators can be mixed, and a heading can share a line with ids, as in "ids: 3, 4; 5".
"""

import io
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from common.runtime.errors import CrowdwatchError
from common.tables import DecodingError, open_text

HEADER_PATTERN = re.compile(r"((anomalous|person|track|object)[ _]?)?ids?:?|anomalous:?|person|track", re.IGNORECASE)
COMMENT_PATTERN = re.compile(r"#(?!\d).*")  # but "#12" is an id
STRIPPED_CHARACTERS = " \t\"'[](){}#"
ID_RANGE_PATTERN = re.compile(r"(\d{1,15})[-\u2013](\d{1,15})")
MAX_QUOTED_ID_COUNT = 5  # unknown ids in an error message
MAX_QUOTED_ID_LENGTH = 40  # characters


def read_label_file(path: Path) -> str:
    """Return the decoded text of the file at `path`, which may be a pipe."""
    try:
        with open_text(io.BytesIO(path.read_bytes())) as text:
            return text.read()
    except OSError as error:
        raise CrowdwatchError(f"Cannot read {path}: {error.strerror}.") from error
    except DecodingError:
        raise CrowdwatchError(f"{path} is not UTF-8 text. Save the ids as plain text or CSV.") from None


def parse_labelled_ids(text: str, known_ids: Collection[str], *, path: Path, camera_name: str) -> set[str]:
    """Return the ids and id ranges in `text`, spelled as in `known_ids`.

    An unknown id is an error, because it would count as a false negative. `path` and `camera_name` appear in errors.
    """
    id_by_spelling = {_normalise_spelling(known_id): known_id for known_id in known_ids}
    id_by_spelling |= {known_id: known_id for known_id in known_ids}
    labelled_ids: set[str] = set()
    unknown_tokens: list[str] = []
    for token in _iter_tokens(text, id_by_spelling):
        matched_id = id_by_spelling.get(token) or id_by_spelling.get(_normalise_spelling(token))
        if matched_id:
            labelled_ids.add(matched_id)
        elif range_ids := _expand_id_range(token, known_ids):
            labelled_ids |= range_ids
        elif labelled_ids or not HEADER_PATTERN.fullmatch(token):  # A header is valid only before the first id.
            unknown_tokens.append(token)
    if unknown_tokens:
        quoted_ids = ", ".join(repr(token[:MAX_QUOTED_ID_LENGTH]) for token in unknown_tokens[:MAX_QUOTED_ID_COUNT])
        if len(unknown_tokens) > MAX_QUOTED_ID_COUNT:
            quoted_ids += ", ..."
        raise CrowdwatchError(
            f"{path}: {camera_name} has nobody with the id {quoted_ids}. Use the ids in analyze's people.csv."
        )
    if not labelled_ids:
        raise CrowdwatchError(f"{path} holds no ids. List those of the anomalous people, such as 3, 17, 42.")
    return labelled_ids


def _iter_tokens(text: str, spellings: Collection[str]) -> Iterator[str]:
    """Split `text` into lines, cells and words. A line or cell that is one of `spellings` is not split further."""
    for line in text.splitlines():
        cells = [line] if line in spellings else re.split(r"[,;\t]", COMMENT_PATTERN.sub("", line))
        for cell in cells:
            content = cell.strip(STRIPPED_CHARACTERS)
            if _normalise_spelling(content) in spellings:
                words = [content]
            else:
                content = re.sub(r"(?<=\d) +- +(?=\d)", "-", content)  # "3 - 5" is one range.
                words = content.split()
            for word in words:
                if token := word.strip(STRIPPED_CHARACTERS):
                    yield token


def _expand_id_range(token: str, known_ids: Collection[str]) -> set[str]:
    """Return the `known_ids` within `token`, an inclusive range such as 3-5. Any other token matches none."""
    match = ID_RANGE_PATTERN.fullmatch(token)
    if not match:
        return set()
    first_id, last_id = map(int, match.groups())
    return {known_id for known_id in known_ids if _is_in_range(_normalise_spelling(known_id), first_id, last_id)}


def _normalise_spelling(text: str) -> str:
    """Map 007, 7.0 and 7 to one spelling, and likewise P7 and p7."""
    integer_match = re.fullmatch(r"0*(\d+)(\.0*)?", text)
    return integer_match[1] if integer_match else text.casefold()


def _is_in_range(normalised_id: str, first_id: int, last_id: int) -> bool:
    return normalised_id.isdecimal() and first_id <= int(normalised_id) <= last_id
