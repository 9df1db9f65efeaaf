"""`analyze` on a real Ray cluster, as an installed command that is observed from another process."""

import ipaddress
import re
import subprocess
import sys
import urllib.error
from pathlib import Path

import pytest

import crowdwatch
from tests.support.inputs import make_standing_path, make_walking_paths, write_paths_csv
from tests.support.processes import CommandProcess
from tests.support.servers import wait_until

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.ray


def read_output_files(output_directory):
    return {path.name: path.read_bytes() for path in output_directory.rglob("*") if path.is_file()}


def test_recordings_run_as_named_actors_and_match_in_process_results(data, tmp_path):
    names = ["pets-s2l1", "pets-s2l2", "caviar-corridor"]
    inputs = [data / "video" / f"{name}.mp4" for name in names]
    with CommandProcess("analyze", *inputs, "--out", tmp_path / "ray", "--keep-dashboard") as job:
        job.wait_for_output("stays open", 300)
        assert set(job.fetch_actors()) == {"coordinator", *(f"camera:{name}" for name in names)}
        with pytest.raises(urllib.error.HTTPError, match="401"):
            job.fetch_dashboard("/api/v0/actors", authenticated=False)
        assert job.stop_with_signal() == 0
        assert not job.list_processes()
    assert crowdwatch.analyze(inputs, tmp_path / "here", use_ray=False).pictures
    assert set(read_output_files(tmp_path / "ray")) == {
        "alerts.jsonl",
        "measures.csv",
        "report.html",
        "people.csv",
        "clusters.json",
        *(f"{name}.txt" for name in names),
    }
    assert read_output_files(tmp_path / "ray") == read_output_files(tmp_path / "here")


@pytest.fixture
def trajectory_files(tmp_path):
    return [
        write_paths_csv(tmp_path / f"{name}.csv", [*make_walking_paths(30), make_standing_path(40, 60)])
        for name in ("east", "west")
    ]


def test_all_sockets_use_loopback_addresses(trajectory_files, tmp_path, program):
    trace = tmp_path / "trace"
    strace = [program("strace"), "-f", "--seccomp-bpf", "-o", trace, "-e", "trace=bind,connect,sendto,sendmsg,sendmmsg"]
    with CommandProcess(
        "analyze", *trajectory_files, "--out", tmp_path / "ray", "--method", "paper", prefix=strace
    ) as job:
        assert job.process.wait(300) == 0
        assert not job.list_processes()
    addresses = re.findall(r'inet_addr\("([^"]+)"\)|inet_pton\(AF_INET6, "(?:::ffff:)?([^"]+)"', trace.read_text())
    assert len(addresses) > 20
    assert {ipv4 or ipv6 for ipv4, ipv6 in addresses if not ipaddress.ip_address(ipv4 or ipv6).is_loopback} == set()
    crowdwatch.analyze(trajectory_files, tmp_path / "here", method=crowdwatch.Paper(), use_ray=False)
    assert read_output_files(tmp_path / "ray") == read_output_files(tmp_path / "here")


@pytest.mark.parametrize("awaited_process_title", ["gcs_server", "ray::Camera"])
def test_sigint_leaves_no_process_and_no_traceback(tmp_path, awaited_process_title):
    inputs = [
        write_paths_csv(tmp_path / f"{name}.csv", make_walking_paths(3000, rate_hz=1)) for name in ("east", "west")
    ]
    with CommandProcess("analyze", *inputs, "--out", tmp_path) as job:
        wait_until(lambda: job.list_processes(awaited_process_title), 120)
        assert job.stop_with_signal() == 130
        assert not job.list_processes()
        assert "Traceback" not in job.captured_output


@pytest.mark.long
def test_wheel_and_git_installs_run_outside_the_checkout(trajectory_files, tmp_path, program):
    uv = [str(Path(sys.executable).with_name("uv")), "--quiet"]
    program("git")
    subprocess.run([*uv, "build", "--wheel", "--out-dir", tmp_path / "dist", ROOT], check=True)
    (tmp_path / "common").mkdir()
    (tmp_path / "common/__init__.py").write_text("raise ImportError('the working directory shadows the package')")
    expected = crowdwatch.analyze(trajectory_files, tmp_path / "expected", use_ray=False)
    for index, source in enumerate([*(tmp_path / "dist").glob("*.whl"), f"git+file://{ROOT}"]):
        venv, output_directory = tmp_path / f"venv-{index}", tmp_path / f"out-{index}"
        subprocess.run([*uv, "venv", "--python", sys.executable, venv], check=True)
        subprocess.run([*uv, "pip", "install", "-p", venv, "-c", ROOT / "constraints.txt", source], check=True)
        subprocess.run(
            [venv / "bin/crowdwatch", "analyze", *trajectory_files, "--out", output_directory], cwd=tmp_path, check=True
        )
        assert len((output_directory / "alerts.jsonl").read_text().splitlines()) == len(expected.alerts) == 2
