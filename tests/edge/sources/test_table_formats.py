"""Trajectory formats of other tools: parsed correctly, or rejected with the actual cause."""

import pytest

from common.runtime.errors import CrowdwatchError
from edge.runners.recording import Recording
from edge.sources.tables import read_table
from tests.support.inputs import (
    interpolate_path,
    make_crossing_path,
    make_walking_paths,
    run_crowdwatch,
    write_paths_csv,
)

COMMENTS = "# PeTrack project: a.pet\n# framerate: 4 fps\n# id frame x/cm y/cm z/cm\n"
ROWS = "1 0 100 -50 176\n1 1 125.0 -50 176\n2 1 0 0 180\n"
PETRACK = COMMENTS + ROWS


@pytest.fixture
def table_reader(tmp_path):
    def read_content(text, fps=None):
        path = tmp_path / "gate.txt"
        path.write_text(text)
        return read_table(path, fps=fps, size=None)

    return read_content


@pytest.mark.parametrize(
    "text",
    [
        PETRACK,
        "\ufeffRun 3\n\n" + PETRACK.upper().replace("\n", "\r\n\r\n"),
        COMMENTS + ROWS.replace(" ", "\t"),
        COMMENTS + ROWS.replace(" ", " \t").replace(".", ","),
        PETRACK.replace(" ", ","),
        PETRACK.replace(" ", ";").replace(".", ","),
        PETRACK + PETRACK,
        "#framerate: 4.00\n#X,Y,Z: the agents coordinates (in metres)\n#ID\tFR\tX\tY\tZ\n"
        "1 0 1 -.5 0\n1 1 1.25 -.5 0\n2 1 0 0 0\n",
    ],
)
def test_petrack_text_uses_its_declared_frame_rate_and_unit(table_reader, text):
    table = table_reader(text, fps=99)
    assert table.points[:, :4].tolist() == [[0, 0, 1, -0.5], [0, 0.25, 1.25, -0.5], [1, 0.25, 0, 0]]
    assert (table.in_metres, table.fps) == (True, 4)


def test_petrack_errors_name_the_missing_or_invalid_value(table_reader):
    text_without_fps = PETRACK.replace("# framerate: 4 fps\n", "")
    assert table_reader(text_without_fps, fps=2).fps == 2
    for text, cause in [
        (text_without_fps, "--fps"),
        (PETRACK.replace("/cm", ""), "unit"),
        (PETRACK + "3 1 a 0\n", "line 7: x"),
    ]:
        with pytest.raises(CrowdwatchError, match=cause):
            table_reader(text)


def test_real_petrack_file_is_parsed(data):
    table = read_table(data / "odd/petrack.txt", fps=None, size=None)
    assert (len(table.source_ids), table.fps, table.points[0, 2:4].tolist()) == (75, 25, [2.1569, 2.659])


@pytest.mark.parametrize("name", ["obsmat.txt", "vadere.traj", "petrack-no-header.txt"])
@pytest.mark.parametrize("fps", [None, 25])
def test_unsupported_format_error_lists_the_supported_formats(data, name, fps):
    ((batch, _),) = Recording(path=data / "odd" / name, name="gate", fps=fps).iter_batches(None)
    assert all(phrase in batch.error for phrase in ("not in a format that is read", "CSV", "MOTChallenge", "PeTrack"))


def test_centimetre_tracks_give_a_unit_error_and_no_alerts(data, tmp_path):
    result = run_crowdwatch("analyze", data / "odd/centimetres.csv", "--out", tmp_path)
    assert result.returncode == 1 and "not in metres" in result.stderr and "Traceback" not in result.stderr
    assert not (tmp_path / "alerts.jsonl").read_text()


@pytest.mark.parametrize("units_per_m", [100, 40, 1e-5])
def test_units_other_than_metres_are_rejected(tmp_path, units_per_m):
    paths = [path * (1, units_per_m, units_per_m) for path in make_walking_paths(5)]
    rows = (f"{track_id},{t},{x},{y}\n" for track_id, path in enumerate(paths) for t, x, y in path.tolist())
    (tmp_path / "a.csv").write_text("id,t,x,y\n" + "".join(rows))
    with pytest.raises(CrowdwatchError, match="not in metres"):
        read_table(tmp_path / "a.csv", fps=None, size=None)


def test_sprints_and_a_position_jump_pass_the_unit_check(tmp_path):
    paths = [
        make_crossing_path(0, 9),
        make_crossing_path(1, 8),
        interpolate_path((0, 0, 0), (4, 5, 0), (4.1, 60, 0), (8, 65, 0)),
    ]
    assert len(read_table(write_paths_csv(tmp_path / "a.csv", paths), fps=None, size=None).source_ids) == 3


@pytest.mark.parametrize(
    ("row_suffixes", "expected_ids"),
    [
        (["1,1.0", "3,1.0", "7,0.5"], ["1", "3"]),
        (["1", "3", "12"], ["1"]),
        (["0,-1,-1", "2,-1,-1", "1,-1,-1"], ["1"]),
        (["-1,-1,-1"] * 3, ["1", "2", "3"]),
        (["3,4,0", "5,2,0", "1,1,0"], ["1", "2", "3"]),
    ],
    ids=["MOT17", "no visibility", "COCO's classes", "no class", "world coordinates"],
)
def test_boxes_of_non_person_classes_are_excluded(table_reader, row_suffixes, expected_ids):
    rows = (
        f"{frame},{track_id},10,20,40,80,1,{suffix}\n"
        for frame in (1, 2)
        for track_id, suffix in enumerate(row_suffixes, 1)
    )
    assert table_reader("".join(rows), fps=10).source_ids == expected_ids


def test_file_without_person_boxes_is_rejected(table_reader):
    with pytest.raises(CrowdwatchError, match="no row is a person"):
        table_reader("1,1,10,20,80,40,1,3,1\n", fps=10)
