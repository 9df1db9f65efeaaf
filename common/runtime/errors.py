"""The one kind of error that is meant for users."""

from collections.abc import Iterable
from difflib import get_close_matches

MAX_COMPARED_LENGTH = 200  # characters; bounds the cost of the comparison


class CrowdwatchError(Exception):
    """An error that the user can correct. The message is one line: the cause, its location and the remedy."""


def find_closest_match(word: str, candidates: Iterable[str]) -> str:
    """Return the item of `candidates` that is most similar to the mistyped `word`. `candidates` must not be empty."""
    candidate_by_casefold = {candidate.casefold(): candidate for candidate in candidates}
    matches = get_close_matches(word[:MAX_COMPARED_LENGTH].casefold(), candidate_by_casefold, n=1, cutoff=0)
    return candidate_by_casefold[matches[0]]
