"""Parsing and validation of CSV and MOTChallenge trajectory files."""

import zipfile

import pytest

from common.runtime.errors import CrowdwatchError
from edge.sources import table_cells
from edge.sources.tables import read_table

HEADER = "id,t,x,y\n"
ROWS = "10,0,1.5,-2\n10,0.5,2,-2\n2,0.5,7,8\n3,0.5,0,0\n2,1,7.25,8\n"
VALID_CSV = HEADER + ROWS
EXPECTED_POINTS = [[0, 0, 1.5, -2], [0, 0.5, 2, -2], [1, 0.5, 7, 8], [2, 0.5, 0, 0], [1, 1, 7.25, 8]]
BOXES = "1,7,10,20,4,8,1,-1,-1,-1\n3,7,12,20,4,8,1,-1,-1,-1\n1,9,50,50,4,8,0,-1,-1,-1\n"


@pytest.fixture
def table_reader(tmp_path):
    def read_content(content, *, fps=None, size=None):
        path = tmp_path / "gate.txt"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, fps=fps, size=size)

    return read_content


def format_csv(header, row):
    return header + "\n" + "".join(row.format(*line.split(",")) + "\n" for line in ROWS.split())


def replace_times(*time_cells):
    cell_by_time = dict(zip(("0", "0.5", "1"), time_cells, strict=True))
    rows = (line.split(",") for line in ROWS.split())
    return HEADER + "".join(f"{track_id},{cell_by_time[t]},{x},{y}\n" for track_id, t, x, y in rows)


CSV_VARIANTS = {
    "clean": VALID_CSV,
    "bom and crlf": "\ufeff" + VALID_CSV.replace("\n", "\r\n"),
    "utf-16": VALID_CSV.encode("utf-16"),
    "cr": VALID_CSV.replace("\n", "\r"),
    "tabs": VALID_CSV.replace(",", "\t"),
    "pipes": VALID_CSV.replace(",", " | "),
    "spaces": VALID_CSV.replace(",", "  "),
    "decimal commas": "sep=;\n" + VALID_CSV.replace(",", ";").replace(".", ","),
    "quoted decimal commas": format_csv('"id","t","x","y"', '"{}","{}","{}","{}"').replace(".", ","),
    "units and synonyms": " Track ID ,Time [s],X (m),y_m\n" + ROWS,
    "extra columns": format_csv("y,note,x (px),x,time,t,id,", '{3},"a, b",0,{2},noon,{1},{0},'),
    "titles and empty rows": "Gate 3, north\n,,,\n\n" + VALID_CSV.replace("\n", "\n,,,\n\n"),
    "concatenated files": VALID_CSV + VALID_CSV,
    "reversed": HEADER + "\n".join(reversed(ROWS.split())),
    "ids as floats": VALID_CSV.replace("\n2,1", "\n2.0,1").replace("\n3,", "\n3.000e+00,"),
    "clock times": replace_times("0:00:00", "00:00:00.5", "00:00:01"),
    "dates": replace_times("2025-06-01 23:59:59.5", "2025-06-02T00:00:00", "2025-06-02 00:00:00.500"),
    "dates with zones": replace_times("2025-06-01T12:00:00Z", "2025-06-01T14:00:00.5+02:00", "2025-06-01T12:00:01Z"),
}


@pytest.mark.parametrize("text", CSV_VARIANTS.values(), ids=CSV_VARIANTS)
def test_csv_variants_parse_to_the_same_table(table_reader, text):
    table = table_reader(text, fps=99, size=(1, 1))
    assert table.points.tolist() == [[*point, 0, 0] for point in EXPECTED_POINTS]
    assert (table.source_ids, table.in_metres, table.fps, table.size) == (["10", "2", "3"], True, 2, None)


def test_text_ids_and_original_times_are_preserved(table_reader):
    table = table_reader(HEADER + "Zoë,100,0,0\n007,101,0,0\n7,102,0,0\nZoë,101,1,0\n")
    assert table.source_ids == ["Zoë", "007", "7"]
    assert table.points[:, 1].tolist() == [100, 101, 101, 102]


def test_frame_rate_estimate_tolerates_rounded_times_and_gaps(table_reader):
    rows = "".join(f"1,{frame / 30:.2f},0,0\n" for frame in [*range(301), *range(900, 1201)])
    assert table_reader(HEADER + rows).fps == 30


@pytest.mark.parametrize(
    "text",
    [
        BOXES,
        BOXES.replace(",", " "),
        BOXES.replace(",", ",0;"),
        "frame,id,bb_left,bb_top,bb_width,bb_height,conf,x,y,z\n" + BOXES,
    ],
)
def test_boxes_convert_to_foot_points_without_ignored_rows(table_reader, text):
    table = table_reader(text, fps=4, size=(640, 480))
    assert table.points.tolist() == [[0, 0, 12, 28, 4, 8], [0, 0.5, 14, 28, 4, 8]]
    assert (table.source_ids, table.in_metres, table.fps, table.size) == (["7"], False, 4, (640, 480))


def test_boxes_require_fps_unless_seqinfo_declares_it(tmp_path):
    path = tmp_path / "gt/gt.txt"
    path.parent.mkdir()
    path.write_text(BOXES)
    with pytest.raises(CrowdwatchError, match="--fps"):
        read_table(path, fps=None, size=None)
    (tmp_path / "seqinfo.ini").write_text("[Sequence]\nframeRate=20\nimWidth=768\nimHeight=576\n")
    table = read_table(path, fps=None, size=None)
    assert (table.fps, table.size, table.points[-1, 1]) == (20, (768, 576), 0.1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (HEADER, "no rows"),
        (ROWS, "add a header"),
        ("id,t,x\n1,0,0\n", "line 1: the header has no column y"),
        ("a;b;c;t;x;y\na;b;1,5;1,5;1,5;1,5;1,5\n", "line 1: the header has no column id;"),
        ("frame,id,x,y,vx,vy\n1,1,2,2,1,1\n", "line 1: the header has no column t"),
        ("id,t,x (cm),y\n" + ROWS, "line 1: .* not in metres"),
        ("id,time_ms,x,y\n" + ROWS, "line 1: .* not in seconds"),
        ("id,t,x,y,X\n", "line 1: both 'x' and 'X'"),
        (VALID_CSV + "\n2,2,nan,0\n", "line 8: x is not a finite number"),
        (VALID_CSV + "2,inf,0,0\n", "line 7: t is not a finite number"),
        (VALID_CSV + "2,2,0,n/a\n", "line 7: y is 'n/a'"),
        (VALID_CSV + "2,2,,0\n", "line 7: x is empty"),
        (VALID_CSV + ",2,0,0\n", "line 7: the id is empty"),
        (VALID_CSV + "Total,2.5,17.75,12\n", "line 7: is a spreadsheet's summary"),
        (VALID_CSV + "2,2,0\n", "line 7: has 3 of 4 cells"),
        (VALID_CSV + "2,2,0,5,1,5\n", "line 7: has more cells than the header"),
        (VALID_CSV + '2,"1,234",0,0\n', "line .*decimal mark"),
        (VALID_CSV + '"2,2,0,0\n3,1,0,0\n', "line 7: is not valid CSV"),
        (VALID_CSV + "2,1,9,9\n", "line 7: id '2' is somewhere else at the same time on line 6"),
        (VALID_CSV + "2,2,1e9,0\n", "line 7: x is beyond"),
        (VALID_CSV + "2,1.7e12,0,0\n", "line 7: t is beyond"),
        (VALID_CSV + "2,1e7,0,0\n", "line 7: is more than 7 days after line 2"),
        (VALID_CSV + "2,18:00:00,0,0\n", "line 7: .*write every time the same way"),
        (replace_times("0", "40", "80"), "usually 40 s apart"),
        (replace_times("23:59:59", "00:00:00", "00:00:01"), "line 3: .*midnight"),
        (replace_times("01/02/2025 10:00", "1", "2"), "line 2: .*not a time"),
        (HEADER + "1,0,0,0\n2,1,0,0\n", "no id has more than one point"),
        ((VALID_CSV + "Zoë,2,0,0\n").encode("cp1252"), "line 7: is not UTF-8"),
        (("\ud800" + VALID_CSV).encode("utf-16", "surrogatepass"), "line 1: is not UTF-8"),
        ("1,-1,10,20,4,8,0.9\n", "line 1: id -1 marks a detection"),
        ("1,1,10,20,4,8,0\n", "every row has confidence 0"),
        (BOXES + "0,7,1,1,4,8,1\n", "line 4: the frame is not a whole number from 1"),
        (BOXES + "5,7,1,1,-4,8,1\n", "line 4: the box has no width"),
    ],
)
def test_invalid_content_raises_one_line_error_with_location_and_cause(table_reader, text, message):
    with pytest.raises(CrowdwatchError, match=rf"^.*gate\.txt.*{message}.*$"):
        table_reader(text, fps=10)


def test_errors_identify_a_workbook_and_a_missing_file(tmp_path):
    with zipfile.ZipFile(tmp_path / "book.csv", "w") as workbook:
        workbook.writestr("xl/workbook.xml", "")
    for name, cause in [("book.csv", "is a workbook"), ("gone.csv", "cannot be read")]:
        with pytest.raises(CrowdwatchError, match=f"{name}: {cause}"):
            read_table(tmp_path / name, fps=None, size=None)


def test_row_count_above_the_limit_is_rejected(table_reader, monkeypatch):
    monkeypatch.setattr(table_cells, "MAX_ROW_COUNT", 1000)
    rows = [f"1,{t},0,0\n" for t in range(1001)]
    assert len(table_reader(HEADER + "".join(rows[:-1])).points) == 1000
    with pytest.raises(CrowdwatchError, match="more than 1,000 rows"):
        table_reader(HEADER + "".join(rows))
