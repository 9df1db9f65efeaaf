"""The match report of a simulated site, generated through the command line."""

import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from common.config.site import load_site
from common.protocol.messages import BatchEnvelope, pack_message
from coordinator.records.alerts import Alert, Escalation
from coordinator.records.export import format_iso_time
from coordinator.reports.match.report import build_match_report
from coordinator.storage.history import HistoryFilter
from coordinator.storage.store import open_database
from edge.batcher import Batcher
from tests.support.browser import browser, page  # noqa: F401
from tests.support.inputs import interpolate_path, make_surge_paths, run_crowdwatch
from tests.support.simulation import START_TIME_S, SiteSimulation, generate_observations

RELEASED_SITE_DIRECTORY = Path(__file__).parents[3] / "released" / "69a481e"  # a version that stored no measures
SPECIAL_CAMERA_NAME = "=1+1 <img src=x>"
SITE_CONFIG = f"""schedule = [{{ phase = "</style>play", at = {START_TIME_S + 120} }}]
[defaults]
zones.kiosk = {{ polygon = [[200, 0], [400, 0], [400, 128], [200, 128]], capacity = 50 }}
lines.door = {{ ends = [[320, 128], [320, 0]], steps = true }}
[cameras.{json.dumps(SPECIAL_CAMERA_NAME)}]
source = "odd.mp4"
"""


def make_alert(alert_id, offset_s, **fields):
    """Return a congestion alert of 20 s that is raised `offset_s` seconds after the simulation starts."""
    raised_s = START_TIME_S + offset_s
    times = {"start_s": raised_s, "raised_s": raised_s, "end_s": raised_s + 20}
    return Alert(
        id=alert_id, camera="gate", kind="congestion", x=1, y=1, score=1, reason="<b>Full</b>", **times, **fields
    )


def publish_scripted_alerts(simulation):
    escalations = [Escalation(START_TIME_S + offset_s, "critical", "") for offset_s in (10, 125)]
    critical_alert = make_alert("crush", 10, severity="critical", escalations=escalations)
    simulation.service.publish_alert(critical_alert, simulation.now)
    simulation.service.publish_alert(make_alert("quiet", 10, severity="low"), simulation.now)
    simulation.operator.raise_test_alert()


@pytest.fixture(scope="module")
def site_file(tmp_path_factory):
    """Ten people pass `gate`. Later in the same minute, six pass an uncalibrated camera, which is then covered."""
    simulation = SiteSimulation(tmp_path_factory.mktemp("site"), SITE_CONFIG)
    gate_paths = [*make_surge_paths(5, 10, window_s=2), interpolate_path((130, 3, 3), (150, 5, 3))]
    gate_observations = generate_observations(gate_paths, 239)
    uncalibrated_observations = generate_observations(make_surge_paths(35, 6, window_s=2), 239)
    batcher = Batcher(SPECIAL_CAMERA_NAME, None, epoch=1)
    previous_position = (0, 0)
    for elapsed_s, gate_observation in enumerate(gate_observations, 1):
        observation = replace(next(uncalibrated_observations), calibration=None)
        if 100 < elapsed_s < 150:
            observation = replace(observation, fault="covered", regions=None)
        batch = batcher.build_batch(observation)
        envelope = BatchEnvelope(previous_position, pack_message(batch))
        simulation.service.receive_message(b"other", pack_message(envelope), simulation.now)
        previous_position = batch.position
        simulation.advance_one_second(gate_observation)
        if elapsed_s == 10:
            publish_scripted_alerts(simulation)
        elif elapsed_s == 22:
            simulation.operator.apply_action("crush", "acknowledge")
        elif elapsed_s == 40:
            simulation.operator.apply_action("crush", "dismiss")
    return simulation.site_directory / "site.toml"


@pytest.fixture(scope="module")
def report_directory(site_file):
    """The report's files, generated after the schedule was removed from the configuration."""
    site_file.write_text(site_file.read_text().partition("\n")[2])
    result = run_crowdwatch(
        "report",
        site_file,
        "--since",
        format_iso_time(START_TIME_S),
        "--until",
        format_iso_time(START_TIME_S + 239),
        "--out",
        site_file.parent / "out",
    )
    assert result.returncode == 0, result.stderr
    return site_file.parent / "out"


def read_rows(report_directory, name, **column_filters):
    with (report_directory / f"{name}.csv").open(newline="") as file:
        return [row for row in csv.DictReader(file) if column_filters.items() <= row.items()]


def test_site_peak_counts_simultaneous_people(report_directory):
    assert sorted(
        float(row["peak_people"]) for row in read_rows(report_directory, "places", phase="usual", place="")
    ) == [6, 10]
    totals = [(row["phase"], row["minutes"], row["peak_people"]) for row in read_rows(report_directory, "phases")]
    assert totals == [("usual", "2", "10"), ("</style>play", "2", "1"), ("", "4", "10")]


def test_measurement_sites_have_levels_and_flows_and_unknown_values_are_empty(report_directory):
    (kiosk,) = read_rows(report_directory, "places", phase="usual", camera="gate", place="kiosk")
    (door,) = read_rows(report_directory, "places", phase="usual", camera="gate", place="door")
    assert float(kiosk["peak_per_m2"]) == 10 / 25
    assert sum(int(kiosk[f"level_{level}_s"]) for level in "ab") == int(kiosk["watched_s"]) > int(kiosk["level_a_s"])
    assert (kiosk["peak_at"], kiosk["capacity"], kiosk["crossed_in"]) == (format_iso_time(START_TIME_S), "50", "")
    assert (door["crossed_in"], door["crossed_out"], door["flow_limit"], door["peak_people"]) == ("10", "0", "66.0", "")
    assert float(door["peak_flow_per_m_min"]) >= 10 / 4
    (uncalibrated_view,) = read_rows(
        report_directory, "places", phase="usual", camera=f"'{SPECIAL_CAMERA_NAME}", place=""
    )
    assert {uncalibrated_view[name] for name in ("peak_per_m2", "mean_speed_mps", "level_a_s", "level_f_s")} == {""}


def test_heat_map_sums_to_the_mean_person_count(report_directory):
    (view,) = read_rows(report_directory, "places", phase="usual", camera="gate", place="")
    cells = read_rows(report_directory, "heat", phase="usual", camera="gate")
    assert sum(float(cell["mean_people"]) for cell in cells) == pytest.approx(float(view["mean_people"]), rel=0.1)
    assert {cell["row"] for cell in cells if float(cell["mean_people"])} <= set("0123")


def test_alarms_count_openings_and_escalations(report_directory):
    alert_rows = [
        (row["kind"], row["alarms"], row["acknowledged_after_s"]) for row in read_rows(report_directory, "alerts")
    ]
    assert sorted(alert_rows) == [("camera_covered", "1", ""), ("congestion", "0", ""), ("congestion", "2", "12.0")]
    columns = "alerts", "critical", "alarms", "alarms_per_hour", "median_acknowledge_s", "unacknowledged"
    assert [[row[column] for column in columns] for row in read_rows(report_directory, "phases")] == [
        ["3", "1", "2", "60.0", "12.0", "1"],
        ["0", "0", "1", "30.0", "", "0"],
        ["3", "1", "3", "45.0", "12.0", "1"],
    ]


def test_outage_duration_is_split_between_phases(report_directory):
    assert [float(row["seconds"]) for row in read_rows(report_directory, "blind", cause="covered")] == [50]
    assert float(read_rows(report_directory, "phases")[1]["blind_s"]) == 30


def test_time_after_shutdown_is_an_outage(site_file):
    with open_database(site_file.parent / "data") as database:
        report = build_match_report(
            database, load_site(site_file), HistoryFilter(until_s=START_TIME_S + 900), now_s=START_TIME_S + 600
        )
    shutdown_outages = [outage[:3] for outage in report.outages if outage.cause == "no record"]
    assert shutdown_outages == [
        (camera, START_TIME_S + 239, START_TIME_S + 600) for camera in (SPECIAL_CAMERA_NAME, "gate")
    ]


def test_disabled_camera_has_no_outage(site_file, tmp_path):
    (tmp_path / "site.toml").write_text(site_file.read_text() + "\n[cameras.spare]\nenabled = false\n")
    with open_database(site_file.parent / "data") as database:
        report = build_match_report(
            database, load_site(tmp_path / "site.toml"), HistoryFilter(until_s=START_TIME_S + 900), START_TIME_S + 600
        )
    assert {outage.camera for outage in report.outages} == {SPECIAL_CAMERA_NAME, "gate"}


def test_page_escapes_names_and_fits_the_print_width(report_directory, page):  # noqa: F811
    page.goto((report_directory / "match-report.html").as_uri())
    text = page.inner_text("body")
    assert all(part in text for part in (SPECIAL_CAMERA_NAME, "Phase: </style>play", "<b>Full</b>", "10 of 50"))
    assert (page.locator("img, script").count(), page.locator(".heat").count()) == (0, 4)
    page.set_viewport_size({"width": 960, "height": 700})
    page.emulate_media(media="print")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"
    assert page.evaluate("document.documentElement.scrollWidth") <= 960


def test_report_reads_a_store_from_the_released_version(tmp_path):
    site_directory = shutil.copytree(RELEASED_SITE_DIRECTORY, tmp_path / "site")
    contents = json.loads((site_directory / "contents.json").read_text())
    assert run_crowdwatch("report", site_directory / "site.toml", "--out", tmp_path).returncode == 0
    assert [row["id"] for row in read_rows(tmp_path, "alerts")] == [alert["id"] for alert in contents["alerts"]]
    assert {row["peak_people"] for row in read_rows(tmp_path, "phases")} == {""}
    assert "No measures are stored" in (tmp_path / "match-report.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["report", "--since", "2020-01-01", "--until", "2020-01-02"], "Nothing is stored for that period"),
        (["report", "--since", "2h", "--until", "3h"], "must be later than"),
        (["report", "--out", "site.toml/out"], "Not a directory"),
        (["export", "--camera", "gaet"], "Did you mean 'gate'"),
        (["export", "--camera", SPECIAL_CAMERA_NAME], "had no scale"),
        (["export", "--since", format_iso_time(START_TIME_S + 200)], "No trajectories are stored for that period"),
    ],
)
@pytest.mark.slow
def test_invalid_input_prints_a_one_line_error(site_file, arguments, expected_message):
    result = run_crowdwatch(arguments[0], site_file, *arguments[1:], cwd=site_file.parent)
    assert result.returncode == 1
    assert expected_message in result.stderr
    assert len(result.stderr.splitlines()) == 1
    assert not (site_file.parent / "match-report").exists()
    assert not (site_file.parent / "trajectories").exists()
