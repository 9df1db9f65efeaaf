"""The reader of delimited text: decodes it, detects its delimiter and header, and streams its rows.

What a header looks like depends on the kind of file, so the caller supplies a function that scores a row.
"""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import BinaryIO, NamedTuple, Protocol, TextIO

DELIMITERS = ",;\t|"  # In order of precedence.
ENCODING_PREFIX_BYTES = 4  # The length of the longest byte order mark.
MAX_HEADER_LENGTH = 20_000  # Characters of a line that are searched. No header is longer.
FLOAT_ID_PATTERN = re.compile(r"-?\d+[.,](0+|\d+e\+\d+)")

type RowScoreFunction = Callable[[list[str]], int]
"""Scores the cells of a row: higher for a better match, and 0 for none."""


class DecodingError(ValueError):
    """A stream is not Unicode text. `line_number` counts from 1, and locates the first invalid byte."""

    def __init__(self, line_number: int) -> None:
        super().__init__(f"line {line_number} is not UTF-8, UTF-16 or UTF-32 text")
        self.line_number = line_number


class Header(NamedTuple):
    """The line with the highest score, split by the delimiter that gave that score."""

    line_index: int
    delimiter: str
    cells: list[str]


class RowIterator(Protocol):
    """The result of `csv.reader`, whose type has no public name."""

    @property
    def line_num(self) -> int:
        """The number of lines consumed so far."""

    def __iter__(self) -> Iterator[list[str]]: ...


class TableReader:
    """Reads delimited text in one pass. Only the lines that are searched for the header are held in memory."""

    def __init__(self, lines: Iterable[str], *, search_line_count: int, delimiters: str = DELIMITERS) -> None:
        """Buffer the first `search_line_count` of `lines`. `delimiters` are the candidates, in order of precedence."""
        self._remaining_lines = iter(lines)
        self._buffered_lines = list(islice(self._remaining_lines, search_line_count))
        self._delimiters = delimiters
        self.first_lines = [line[:MAX_HEADER_LENGTH] for line in self._buffered_lines]

    def find_header(self, score_header: RowScoreFunction) -> Header | None:
        """Return the best of `first_lines` by `score_header`, over all delimiters, or None if every score is 0.

        Among equal scores, the earlier delimiter is selected, and then the earlier line.
        """
        candidates = [
            Header(line_index, delimiter, cells)
            for delimiter in self._delimiters
            for line_index, cells in enumerate(self.split_first_lines(delimiter))
        ]
        best_index = find_best_row_index((candidate.cells for candidate in candidates), score_header)
        return None if best_index is None else candidates[best_index]

    def detect_delimiter(self, score_row: RowScoreFunction) -> str:
        """Return the delimiter that gives a line the highest `score_row`, or the first one if every score is 0."""
        best_line = self.find_header(score_row)
        return best_line.delimiter if best_line else self._delimiters[0]

    def split_first_lines(self, delimiter: str) -> list[list[str]]:
        """Split each of `first_lines` by `delimiter`, separately, so that an unclosed quote affects only its line."""
        return [next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) for line in self.first_lines]

    def iter_rows(
        self, delimiter: str, *, start_line_index: int = 0, preprocess_line: Callable[[str], str] | None = None
    ) -> RowIterator:
        """Stream the rows from `start_line_index` on, split by `delimiter`. This consumes the reader.

        `preprocess_line` is applied to each line before it is split. Invalid quotes raise `csv.Error`.
        """
        lines: Iterable[str] = chain(self._buffered_lines[start_line_index:], self._remaining_lines)
        if preprocess_line:
            lines = map(preprocess_line, lines)
        return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)


@contextmanager
def open_text(stream: BinaryIO) -> Iterator[TextIO]:
    """Decode the seekable `stream` incrementally, as UTF-8, UTF-16 or UTF-32, and close it afterwards.

    Every line ending becomes "\\n". Reading an invalid byte raises `DecodingError` from the `with` statement.
    """
    encoding = json.detect_encoding(stream.read(ENCODING_PREFIX_BYTES))
    stream.seek(0)
    with io.TextIOWrapper(stream, encoding) as text:
        try:
            yield text
        except UnicodeDecodeError:
            raise DecodingError(_find_invalid_line_number(text)) from None


def _find_invalid_line_number(text: io.TextIOWrapper[BinaryIO]) -> int:
    """Reread `text` to locate its first invalid byte: a UnicodeDecodeError's position is relative to a buffer."""
    text.seek(0)
    text.reconfigure(errors="replace")
    invalid_line_numbers = (number for number, line in enumerate(text, start=1) if "\N{REPLACEMENT CHARACTER}" in line)
    return next(invalid_line_numbers, 1)


def find_best_row_index(rows: Iterable[list[str]], score_row: RowScoreFunction) -> int | None:
    """Return the index of the first of `rows` with the highest `score_row`, or None if every score is 0."""
    scores = [score_row(row) for row in rows]
    return scores.index(max(scores)) if any(scores) else None


def normalise_header(name: str) -> str:
    """Return the header `name` in lower case, without spaces or punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def normalise_id(cell: str) -> str:
    """Return "12" for a `cell` such as "12.0" or "1.2e+01", an id stored as a float. Other ids are unchanged."""
    if not FLOAT_ID_PATTERN.fullmatch(cell):
        return cell
    value = float(cell.replace(",", "."))
    if value.is_integer() and abs(value) < 2**53:  # Larger integers are not exact in a float.
        return str(int(value))
    return cell
