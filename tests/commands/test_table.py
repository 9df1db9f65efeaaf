"""`table` with CSV and labels."""

import csv
from pathlib import Path

import pytest

import crowdwatch
from crowdwatch.commands.labelled_ids import parse_labelled_ids, read_label_file
from tests.support.inputs import make_standing_path, make_walking_paths, run_crowdwatch, write_paths_csv


@pytest.fixture
def trajectory_file(tmp_path):
    return write_paths_csv(tmp_path / "=hall.csv", [*make_walking_paths(20), make_standing_path(30, 60)])


@pytest.mark.slow
def test_accuracy_compares_flagged_ids_with_labelled_ids(trajectory_file, tmp_path):
    (tmp_path / "ids.txt").write_text("21, 3\n")
    rows = list(
        csv.DictReader(
            run_crowdwatch("table", trajectory_file, "--labels", tmp_path / "ids.txt", "--csv").stdout.splitlines()
        )
    )
    assert len(rows) == 9
    for row in rows:
        paper = crowdwatch.Paper(encoding=row["encoding"], block_px=int(row["block_px"]))
        results = crowdwatch.analyze(trajectory_file, tmp_path / "out", method=paper)
        flagged_ids = {alert.track for alert in results.alerts}
        assert (row["camera"], row["people"], int(row["clusters"])) == ("'=hall", "21", len(results.clusters.merged))
        assert float(row["detection_accuracy"]) == len(flagged_ids & {"21", "3"}) / 2
        assert float(row["false_positive_rate"]) == round(len(flagged_ids - {"21", "3"}) / 19, 4)
    lines = [
        line.split()
        for line in run_crowdwatch("table", trajectory_file, "--labels", tmp_path / "ids.txt").stdout.splitlines()
    ]
    accuracy_line_8_px = lines[lines.index(["Detection", "accuracy"]) + 1]
    assert accuracy_line_8_px[3:] == [
        f"{float(row['detection_accuracy']):.0%}" for row in rows if row["block_px"] == "8"
    ]


@pytest.mark.parametrize(
    "content",
    [
        b"3\n4\n5",
        b"3, 4;5,\r\n\r\n",
        b"\xef\xbb\xbfID\r\n3\r\n4\r\n5\r\n",
        "id\n3\t4 5".encode("utf-16"),
        b"# seen on the video\n3 # stands\n#4\n5 5",
        b'["3", "4", "5"]',
        b"003 4.0 5",
        b"3-5",
        b"ids: 3 - 5",
    ],
)
def test_label_file_formats_give_the_same_ids(tmp_path, content):
    path = tmp_path / "ids.txt"
    path.write_bytes(content)
    assert parse_labelled_ids(read_label_file(path), {"2", "3", "4", "5", "6"}, path=path, camera_name="hall") == {
        "3",
        "4",
        "5",
    }


def test_ids_may_be_arbitrary_text():
    known_ids = {"red coat", "P7", "1-2", "1", "2"}
    assert parse_labelled_ids("red coat, p7\n1-2", known_ids, path=Path("ids"), camera_name="hall") == {
        "red coat",
        "P7",
        "1-2",
    }


@pytest.mark.parametrize(
    ("content", "repeat_count", "expected_error"),
    [
        (b"3, 99", 1, "nobody with the id '99'"),
        (b"# none yet\n", 1, "holds no ids"),
        (b"PK\x03\x04\xff\x90", 1, "not UTF-8"),
        (None, 1, "Cannot read"),
        (b"3", 2, "once for each input"),
    ],
)
@pytest.mark.slow
def test_invalid_label_file_gives_one_error_line(trajectory_file, tmp_path, content, repeat_count, expected_error):
    if content:
        (tmp_path / "ids.txt").write_bytes(content)
    result = run_crowdwatch("table", trajectory_file, *["--labels", tmp_path / "ids.txt"] * repeat_count)
    (line,) = result.stderr.splitlines()
    assert result.returncode != 0
    assert expected_error in line
