"""Fault tolerance: non-ASCII names, actor crashes, Ray startup failures and a read-only file system."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

import pytest

from common.config import site as config
from common.runtime import crash_reports
from common.runtime.names import to_file_name
from tests.support.channels import parse_events, start_webhook_server
from tests.support.inputs import make_standing_path, make_walking_paths, read_alerts, write_paths_csv
from tests.support.processes import NO_PROXY_OPENER, CommandProcess, SiteClient
from tests.support.servers import PASSWORD_MARKER, find_free_port, wait_until

ROOT = Path(__file__).parents[2]
LONG_NAME = "門" * 99 + "/"


def run_python(script, *arguments, **options):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


@pytest.mark.ray
def test_non_ascii_names_work_at_start_and_reload_and_actor_crashes_are_reported(tmp_path):
    port = find_free_port()
    settings = f"[webhooks.'Funk €']\nurl = 'http://jü:€{PASSWORD_MARKER}@127.0.0.1:{port}/'\nsecret = 's'\n"
    settings += "[cameras.'Südtor']\nsource = 'gone.mp4'\nzones.'Tür'.polygon = [[0, 0], [9, 0], [9, 9]]\n"
    site = SiteClient(tmp_path, settings)
    with start_webhook_server(port) as webhook_requests, CommandProcess("run", site.path) as service:
        console = service.wait_for_output(r"Console: (\S+)")[1]
        site.write_site_file(f"{settings}[cameras.'{LONG_NAME}']\nsource = 'gone.mp4'")
        assert LONG_NAME in site.run_site_command("reload")
        assert "Einlaß" in site.run_site_command("phase", "Einlaß")
        wait_until(lambda: len(site.query_store("SELECT 1 FROM cameras")) == 2, 180, "both cameras")
        wait_until(
            lambda: (
                {event["alert"]["camera"] for event in parse_events(body for _, body in webhook_requests)}
                == {"Südtor", LONG_NAME}
            )
        )

        metrics = NO_PROXY_OPENER.open(console + "metrics").read().decode()
        assert 'crowdwatch_watching{camera="Südtor"} 0' in metrics
        assert 'crowdwatch_dropped_events{channel="webhooks.Funk €"} 0' in metrics
        (node,) = json.loads(service.fetch_dashboard("/nodes?view=summary"))["data"]["summary"]
        exporter_port = node["raylet"]["metricsExportPort"]
        wait_until(
            lambda: all(
                quote(name) in service.fetch_dashboard("/", port=exporter_port) for name in ("Südtor", "門" * 99)
            )
        )
        assert "died" not in service.captured_output

        actors = service.fetch_actors()
        os.kill(actors["camera:Südtor"]["pid"], signal.SIGKILL)
        os.kill(actors["coordinator"]["pid"], signal.SIGSEGV)
        service.wait_for_output("Camera Südtor died, and is started again: it was killed", 60)
        service.wait_for_output("The coordinator died, and is started again: .*Segmentation fault", 60)
        assert service.stop_with_signal() == 0
        assert service.captured_output.count("is started again") == 2
        assert "Traceback" not in service.captured_output
        assert PASSWORD_MARKER not in service.captured_output


def test_actor_exception_is_reported_once_without_credentials(tmp_path):
    registration_script = (
        "import pathlib; from common.runtime import crash_reports, threads\n"
        f"crash_reports.register_actor('Camera Süd', 'a1', pathlib.Path({str(tmp_path)!r}))\n"
    )
    result = run_python(
        registration_script + "import sys\nthreads.start_critical_thread(lambda: int(sys.argv[1])).join()",
        f"rtsp://u:{PASSWORD_MARKER}@h/",
    )
    assert result.returncode == 1
    assert PASSWORD_MARKER not in result.stderr
    assert run_python(registration_script).returncode == 0
    cause = "ValueError: invalid literal for int() with base 10: 'rtsp://h/' (<string>, line 4)"
    assert crash_reports.drain_crash_reports(tmp_path) == [f"Camera Süd died, and is started again: {cause}."]
    assert crash_reports.drain_crash_reports(tmp_path) == []


def test_long_names_map_to_distinct_valid_file_names(tmp_path):
    for name in (LONG_NAME, LONG_NAME[:-1] + "x", "a/b", "a%2Fb"):
        (tmp_path / f"{to_file_name(name)}.jpg").touch()
    assert len(list(tmp_path.iterdir())) == 4


FAKE_RAY_INIT_SCRIPT = """
import contextlib, signal, sys, time
from crowdwatch import cli
from crowdwatch.cluster import ray_launcher
from crowdwatch.commands import analyze

def raise_timeout(**_):
    raise Exception("The current node timed out during startup. This could happen because of many things.")

def block_forever(**_):
    with contextlib.suppress(BaseException):
        time.sleep(60)
    while True:
        with contextlib.suppress(Exception):
            time.sleep(1)

def suppress_sigint(**_):
    with contextlib.suppress(BaseException):
        signal.raise_signal(signal.SIGINT)

def convert_sigint_to_error(**_):
    suppress_sigint()
    raise RuntimeError("no answer")

def run_ray_head(home_directory, **options):
    import ray
    ray.init = fake_init
    return ray_launcher.run_ray_head(home_directory, **options)

fake_init = globals()[sys.argv.pop(1)]
analyze.run_ray_head = run_ray_head
ray_launcher.STARTUP_TIMEOUT_S = 2
cli.main()
"""


@pytest.mark.parametrize(
    ("fake_init_name", "reason"),
    [
        ("raise_timeout", "The current node timed out during startup"),
        ("block_forever", "it was not ready after 2 s"),
        ("suppress_sigint", None),
        ("convert_sigint_to_error", None),
    ],
)
@pytest.mark.slow
def test_ray_startup_failure_exits_without_a_traceback(tmp_path, fake_init_name, reason):
    inputs = [write_paths_csv(tmp_path / f"{name}.csv", make_walking_paths(2)) for name in ("east", "west")]
    result = run_python(FAKE_RAY_INIT_SCRIPT, fake_init_name, "analyze", *inputs, "--out", tmp_path / "out")
    if reason:
        (line,) = result.stderr.splitlines()
        assert line.startswith(f"Error: Ray did not start ({reason}). ")
        assert "try again" in line
    assert result.returncode == (1 if reason else 130)
    assert "Traceback" not in result.stderr


def test_sigint_in_a_finalizer_still_interrupts_the_command():
    result = run_python("""
import signal, time
from crowdwatch.cluster.interrupts import install_signal_handlers
class Reference:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)
install_signal_handlers()
try:
    Reference()
    time.sleep(20)
except KeyboardInterrupt:
    print("stopped")
""")
    assert (result.stdout, result.stderr) == ("stopped\n", "")


@pytest.mark.slow
def test_analysis_runs_with_read_only_install_and_home_directories(tmp_path):
    install_directory = tmp_path / "install"
    for package in ("common", "edge", "coordinator", "crowdwatch"):
        shutil.copytree(ROOT / package, install_directory / package, ignore=shutil.ignore_patterns("__pycache__"))
    for init_file in list(install_directory.rglob("__init__.py")):
        init_file.with_name("__pycache__").touch()  # A file with the directory's name also blocks root.
    tracks = write_paths_csv(tmp_path / "hall.csv", [*make_walking_paths(30), make_standing_path(40, 60)])
    environment = {"HOME": os.devnull, "TMPDIR": str(tmp_path), "PYTHONPATH": str(install_directory)}
    arguments = ["analyze", tracks, "--out", tmp_path / "out"]
    result = run_python("from crowdwatch.cli import main; main()", *arguments, env=environment, cwd=install_directory)
    assert (result.returncode, result.stderr) == (0, "")
    assert [alert["kind"] for alert in read_alerts(tmp_path / "out")] == ["standing"]
    assert list(tmp_path.glob("crowdwatch-kernels-*/*/*.nbi"))

    api_script = "import sys, crowdwatch; crowdwatch.analyze(*sys.argv[1:])"
    result = run_python(api_script, tracks, tmp_path / "api", env=environment, cwd=install_directory)
    assert (result.returncode, result.stderr) == (0, "")
    assert read_alerts(tmp_path / "api") == read_alerts(tmp_path / "out")


def test_site_file_under_etc_uses_the_systemd_state_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(config, "SYSTEM_CONFIG_DIRECTORY", tmp_path.resolve())
    path = Path(shutil.copy(ROOT / "configs/small.toml", tmp_path))
    unit = (ROOT / "configs/crowdwatch-coordinator.service").read_text()
    assert f"\nStateDirectory={config.load_site(path).data_dir.relative_to('/var/lib')}\n" in unit
    (tmp_path / "data").mkdir()  # A site that has run there before keeps its data.
    assert config.load_site(path).data_dir == tmp_path / "data"
