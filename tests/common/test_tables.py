"""Decoding, delimiter detection and header detection of delimited text."""

import csv
import io
from contextlib import suppress
from itertools import chain, count, islice

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from common.tables import (
    DELIMITERS,
    MAX_HEADER_LENGTH,
    DecodingError,
    Header,
    TableReader,
    find_best_row_index,
    normalise_header,
    normalise_id,
    open_text,
)

COLUMN_NAMES = ["id", "name", "source"]
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
LINE_ENDINGS = ["\n", "\r\n", "\r"]


def count_column_names(cells):
    return sum(cell in COLUMN_NAMES for cell in cells)


def create_reader(text, search_line_count=10, **options):
    return TableReader(io.StringIO(text), search_line_count=search_line_count, **options)


def decode_bytes(content):
    with open_text(io.BytesIO(content)) as text:
        return text.read()


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_unicode_encodings_and_line_endings_decode_to_the_same_text(encoding):
    assert decode_bytes("id\r\nZoë\r7\n".encode(encoding)) == "id\nZoë\n7\n"


@pytest.mark.parametrize("line_ending", LINE_ENDINGS)
@pytest.mark.parametrize("valid_line_count", [0, 2, 50_000])
def test_decoding_error_has_the_line_number_of_the_invalid_byte(valid_line_count, line_ending):
    content = (f"a,b{line_ending}" * valid_line_count + f"Zoë,b{line_ending}").encode("cp1252")
    with pytest.raises(DecodingError) as error_info, open_text(io.BytesIO(content)) as text:
        list(TableReader(text, search_line_count=10).iter_rows(","))
    assert error_info.value.line_number == valid_line_count + 1


def test_truncated_utf16_is_a_decoding_error():
    with pytest.raises(DecodingError, match="line 2"):
        decode_bytes("id\n12".encode("utf-16")[:-1])


def test_open_text_closes_the_stream():
    stream = io.BytesIO(b"")
    with open_text(stream) as text:
        assert text.read() == ""
    assert stream.closed


@pytest.mark.parametrize(
    ("text", "expected_header"),
    [
        ("name,notes\nid;name\n", Header(1, ";", ["id", "name"])),
        ("id;name\nid,source\n", Header(1, ",", ["id", "source"])),
        ("id|name\nid|source\n", Header(0, "|", ["id", "name"])),
        ('"Title\n\nid, "name"\n', Header(2, ",", ["id", "name"])),
        ("a,b\n1,2\n", None),
        ("", None),
    ],
    ids=["higher score", "earlier delimiter", "earlier line", "unclosed quote in a title", "no match", "empty"],
)
def test_header_is_the_line_with_the_highest_score(text, expected_header):
    assert create_reader(text).find_header(count_column_names) == expected_header


def test_header_search_stops_at_search_line_count():
    text = "\n\nid,name\n"
    assert create_reader(text, search_line_count=2).find_header(count_column_names) is None
    assert create_reader(text, search_line_count=3).find_header(count_column_names).line_index == 2


def test_delimiter_is_one_of_the_candidates_and_defaults_to_the_first():
    assert create_reader("id name\n").detect_delimiter(count_column_names) == ","
    assert create_reader("id name\n", delimiters=", ").detect_delimiter(count_column_names) == " "


def test_long_lines_are_truncated_only_for_the_header_search():
    long_cell = "a" * (MAX_HEADER_LENGTH + 1)
    reader = create_reader(f"{long_cell},id\n")
    assert reader.find_header(count_column_names) is None
    assert list(reader.iter_rows(",")) == [[long_cell, "id"]]


def test_rows_are_streamed_from_unbounded_input():
    row_numbers = count()
    reader = TableReader(chain(["id;name"], (f"{number};a" for number in row_numbers)), search_line_count=3)
    rows = reader.iter_rows(reader.detect_delimiter(count_column_names), start_line_index=1)
    assert [row[0] for row in islice(rows, 5)] == ["0", "1", "2", "3", "4"]
    assert next(row_numbers) == 5


def test_line_num_counts_the_lines_of_a_quoted_cell():
    rows = create_reader('id\n"a\nb"\nc\n').iter_rows(",", start_line_index=1)
    assert [(row, rows.line_num) for row in rows] == [(["a\nb"], 2), (["c"], 3)]


def test_preprocess_line_applies_to_buffered_and_streamed_lines():
    reader = create_reader("a,b\nc,d\n", search_line_count=1)
    assert list(reader.iter_rows(",", preprocess_line=str.upper)) == [["A", "B"], ["C", "D"]]


def test_unclosed_quote_in_a_row_raises_csv_error():
    with pytest.raises(csv.Error):
        list(create_reader('id,name\n1,"a\n').iter_rows(","))


def test_best_row_is_the_first_with_the_highest_score():
    assert find_best_row_index([["id"], ["id", "name"], ["id", "source"]], count_column_names) == 1
    assert find_best_row_index([["a"], []], count_column_names) is None


def test_header_normalisation_removes_case_spaces_and_punctuation():
    assert normalise_header(" Track_ID (No.) ") == "trackidno"


@pytest.mark.parametrize(
    ("cell", "expected_id"),
    [("12.0", "12"), ("12,00", "12"), ("1.2e+01", "12"), ("007", "007"), ("1.5", "1.5"), ("1.0e+20", "1.0e+20")],
)
def test_only_exact_integers_stored_as_floats_are_normalised(cell, expected_id):
    assert normalise_id(cell) == expected_id


# The alphabet cannot spell a column name. Leading spaces are removed, because the reader skips them.
CELLS = st.text(DELIMITERS + "\n\"' .07aë€😀", max_size=8).map(lambda cell: cell.lstrip(" "))


@seed(0)
@settings(deadline=None, database=None, max_examples=200)
@given(
    titles=st.lists(st.text(DELIMITERS + '" 07aë', max_size=12), max_size=4),
    column_names=st.permutations(COLUMN_NAMES),
    rows=st.lists(st.lists(CELLS, min_size=3, max_size=3), max_size=12),
    delimiter=st.sampled_from(DELIMITERS),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    line_ending=st.sampled_from(LINE_ENDINGS),
    encoding=st.sampled_from(ENCODINGS),
)
def test_written_table_is_read_back_in_any_dialect_and_encoding(
    titles, column_names, rows, delimiter, quoting, line_ending, encoding
):
    output = io.StringIO(newline=line_ending)
    output.writelines(f"{title}\n" for title in titles)
    csv.writer(output, delimiter=delimiter, quoting=quoting, lineterminator="\n").writerows([column_names, *rows])

    with open_text(io.BytesIO(output.getvalue().encode(encoding))) as text:
        reader = TableReader(text, search_line_count=6)
        header = reader.find_header(count_column_names)
        assert header == Header(len(titles), delimiter, column_names)
        assert list(reader.iter_rows(header.delimiter, start_line_index=header.line_index + 1)) == rows


@seed(0)
@settings(deadline=None, database=None, max_examples=200)
@given(st.binary(max_size=64))
def test_arbitrary_bytes_raise_only_the_documented_errors(content):
    with suppress(DecodingError, csv.Error), open_text(io.BytesIO(content)) as text:
        reader = TableReader(text, search_line_count=3)
        list(reader.iter_rows(reader.detect_delimiter(count_column_names)))
