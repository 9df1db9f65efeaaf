"""`import-cameras`, disabled cameras and the validation of the site plan."""

import datetime

import cv2
import numpy as np
import openpyxl
import pytest

from common.config.site import Site, load_site
from common.runtime.errors import CrowdwatchError
from crowdwatch.cluster.head import load_live_site
from crowdwatch.commands.check import check_site_plan
from crowdwatch.commands.import_cameras import read_camera_list
from tests.support.inputs import run_crowdwatch

BASIC_CSV = "name,source,group,neighbours,x,y,enabled\n007,rtsp://h/1,Süd,b 2,12.5,40,yes\nb 2,rtsp://h/2,Süd,,,,no\n"
EXPECTED_CAMERAS = {
    "007": {"source": "rtsp://h/1", "group": "Süd", "neighbours": ["b 2"], "place": [12.5, 40], "enabled": True},
    "b 2": {"source": "rtsp://h/2", "group": "Süd", "enabled": False},
}


def parse_camera_csv(directory, text, encoding="utf-8"):
    (directory / "list.csv").write_bytes(text.encode(encoding))
    return read_camera_list(directory / "list.csv", Site()).cameras


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        BASIC_CSV,
        BASIC_CSV.replace(",", "\t").replace("\n", "\r\n"),
        "Cameras, 2027\n\n" + BASIC_CSV.replace(",", ";").replace("12.5", "12,5").replace("yes\n", "TRUE\n;;;\n"),
        "Camera Name,RTSP URL,STAND,Neighbors,Place (%),Active,Notes\n"
        '007,rtsp://h/1,Süd,B 2,"12,5; 40",1,new\n b 2 ,rtsp://h/2,Süd,-,,Off',
    ],
)
def test_csv_dialects_and_encodings_give_the_same_cameras(tmp_path, text, encoding):
    assert parse_camera_csv(tmp_path, text, encoding) == EXPECTED_CAMERAS


def test_header_cell_may_span_lines(tmp_path):
    text = BASIC_CSV.replace(",", ";").replace("source", '"Stream\r\nURL"')
    assert parse_camera_csv(tmp_path, text) == EXPECTED_CAMERAS


def test_decoding_error_names_the_line(tmp_path):
    with pytest.raises(CrowdwatchError, match="line 2: is not UTF-8 text"):
        parse_camera_csv(tmp_path, BASIC_CSV, "cp1252")


def test_integer_names_with_a_decimal_point_are_normalised(tmp_path):
    cameras = parse_camera_csv(tmp_path, "name,source,neighbours,nvr id\n1,a.mp4,2.0,101.0\n2,b.mp4,,\n")
    assert cameras["1"] == {"source": "a.mp4", "neighbours": ["2"], "recorder_id": "101"}


def test_workbook_cells_are_read_as_displayed(tmp_path):
    workbook = openpyxl.Workbook()
    path = tmp_path / "list.xlsx"
    worksheet = workbook.create_sheet("Cameras")
    worksheet.append(BASIC_CSV.partition("\n")[0].split(","))
    worksheet.append([7, "rtsp://h/1", "Süd", "b 2", 0.125, 40, True])
    worksheet.append(["b 2", "rtsp://h/2", None, None, None, None, False])
    worksheet["A2"].number_format = "000"
    worksheet["E2"].number_format = "0.0%"
    worksheet.merge_cells("C2:C3")
    workbook.save(path)
    assert read_camera_list(path, Site()).cameras == EXPECTED_CAMERAS
    for value, problem in ((datetime.date(2027, 1, 2), "date"), ("=A2", "formula")):
        worksheet["A3"] = value
        workbook.save(path)
        with pytest.raises(CrowdwatchError, match=rf"row 3, column A \(name\).*{problem}"):
            read_camera_list(path, Site())


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("b,rtsp://u:hunter2@h,,45", r"row 3, column D \(rotation\): must be 0, 90"),
        ("b,rtsp://h,hunter2", r"row 3, column C \(neighbours\).*did you mean"),
        ("rtsp://u:hunter2@h", r"row 3, column A \(name\): holds an address"),
        ("b,u:hunter2@h/sub", r"row 3, column B \(source\): must be a whole address"),
        ("A,rtsp://h", "same as in row 2"),
        ("b", r"column B \(source\): is missing"),
        ('b,"rtsp://u:hunter2@h', "row 3: is not valid CSV"),
        ("b,rtsp://h,,,hunter2", "row 3: has more cells"),
    ],
)
def test_error_locates_the_cell_and_omits_passwords(tmp_path, row, message):
    with pytest.raises(CrowdwatchError, match=message) as error_info:
        parse_camera_csv(tmp_path, f"name,source,neighbours,rotation\na,rtsp://h\n{row}\n")
    assert "hunter2" not in str(error_info.value)


@pytest.mark.slow
def test_import_adds_80_cameras_and_reimport_updates_only_changed_keys(tmp_path):
    sheet = tmp_path / "list.csv"
    site = tmp_path / "site.toml"
    rows = [f"c{index},rtsp://h/{index},u,hunter2#@,Gate {index}\n" for index in range(80)]
    sheet.write_text("name,url,user,password,label\n" + "".join(rows))
    result = run_crowdwatch("import-cameras", sheet, site)
    assert "Added (80)" in result.stdout and "hunter2" not in result.stdout
    assert (site.stat().st_mode & 0o777, load_site(site).resolve_source_url("c79")) == (
        0o600,
        "rtsp://u:hunter2%23%40@h/79",
    )
    original_text = f"# Ours\n{site.read_text()}masks = [[[0, 0], [9, 0], [9, 9]]] # screen\n"
    site.write_text(original_text)
    sheet.write_text("name,label\nC79,Exit\n")
    assert "Updated (1): c79 (label)" in run_crowdwatch("import-cameras", sheet, site).stdout
    assert site.read_text() == original_text.replace("Gate 79", "Exit")
    assert (tmp_path / "site.toml.old-1").read_text() == original_text


@pytest.mark.slow
def test_disabled_camera_needs_no_source_and_is_checked_only_by_name(tmp_path):
    site = tmp_path / "site.toml"
    site.write_text('plan = "p.png"\n[cameras.gate]\nsource = "none.mp4"\n[cameras.spare]\nenabled = false\n')
    assert load_live_site(site).list_enabled_cameras() == ["gate"]
    assert run_crowdwatch("check", site).stderr == "Error: 1 of 1 cameras and the plan have a problem.\n"
    assert run_crowdwatch("check", site, "--camera", "spare").stdout.startswith(
        "spare: PROBLEM\n  cameras.spare.source is"
    )
    assert "Did you mean 'spare'?" in run_crowdwatch("check", site, "--camera", "Spar").stderr


@pytest.mark.parametrize("suffix", [".png", ".JPG", ".webp", ".svg"])
def test_site_plan_must_be_a_readable_image(tmp_path, suffix):
    plan = tmp_path / f"plan{suffix}"
    svg = b'<svg xmlns="http://www.w3.org/2000/svg"/>'
    assert "No such file" in check_site_plan(plan)
    plan.write_bytes(svg if suffix == ".svg" else cv2.imencode(suffix, np.zeros((64, 64), np.uint8))[1].tobytes())
    assert check_site_plan(plan) is None
    for content in (b"", b"%PDF"):
        plan.write_bytes(content)
        assert "cannot be read" in check_site_plan(plan)
