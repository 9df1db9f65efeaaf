"""The shipped settings for Grafana and Prometheus, against what a site really exports."""

import json
import os
import re
from contextlib import contextmanager
from pathlib import Path

import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families

from common.runtime.errors import CrowdwatchError
from crowdwatch.cluster.ray_launcher import METRICS_DIRECTORY_ENV_VAR, _create_prometheus_symlink
from tests.support.console_site import LocalSite, create_site_directory, start_fake_cameras
from tests.support.processes import CommandProcess, SiteClient
from tests.support.servers import find_free_port, is_port_listening, start_subprocess, wait_until

CONFIG_DIRECTORY = Path(__file__).parents[2] / "configs"
DASHBOARD = json.loads((CONFIG_DIRECTORY / "grafana-dashboard.json").read_text())
TARGETS = [target for panel in DASHBOARD["panels"] for target in panel["targets"]]
ZONE_AND_LINE_SETTINGS = """
zones.pen = { polygon = [[64, 64], [192, 64], [192, 192], [64, 192]], capacity = 2 }
lines.door = { ends = [[320, 440], [320, 280]] }
"""
PEOPLE = {track: (60 + 30 * track, 128, 0) for track in (1, 2, 3)} | {4: (100, 350, 32)}


@contextmanager
def start_populated_site():
    """`gate` has a queue, a line and an alert; `hall` is offline; one event is undelivered."""
    with create_site_directory(["hall", "gate"], "mqtt.url = 'mqtt://127.0.0.1:9'") as directory:
        with (directory / "site.toml").open("a") as file:
            file.write(ZONE_AND_LINE_SETTINGS)
        site = LocalSite(directory)
        try:
            with start_fake_cameras(directory, "gate") as (gate,):
                site.inject_alert()
                yield site, gate
        finally:
            site.close()


@contextmanager
def start_prometheus(program, directory, port, console_address):
    """Run Prometheus on `port` with the shipped settings and 1 s intervals. Yield a function that runs a query."""
    settings = (CONFIG_DIRECTORY / "prometheus.yml").read_text().replace("127.0.0.1:8080", console_address)
    (directory / "prometheus.yml").write_text(settings.replace("10s", "1s"))
    arguments = [f"--config.file={directory}/prometheus.yml", f"--storage.tsdb.path={directory}/samples"]

    def run_query(query):
        response = requests.get(f"http://127.0.0.1:{port}/api/v1/query", {"query": query}, timeout=10)
        assert response.status_code in (200, 503), response.text
        return response.json()["data"]["result"] if response.ok else []

    with start_subprocess(program("prometheus"), *arguments, f"--web.listen-address=127.0.0.1:{port}"):
        wait_until(lambda: is_port_listening(port))
        yield run_query


@pytest.mark.slow
def test_every_dashboard_metric_and_label_is_exported():
    with start_populated_site() as (site, gate):
        gate.send_measurement_window(PEOPLE)
        families = text_string_to_metric_families(requests.get(f"{site.url}metrics").text)
    labels = {family.name: family.samples[0].labels.keys() for family in families}
    assert set(re.findall(r"crowdwatch_\w+", json.dumps(DASHBOARD))) <= labels.keys()
    for target in TARGETS:
        metric_name = re.search(r"crowdwatch_\w+", target["expr"])[0]
        selector_labels = re.findall(r"(\w+)=~", target["expr"])
        legend_labels = re.findall(r"{{(\w+)}}", target["legendFormat"])
        assert {*selector_labels, *legend_labels} <= labels[metric_name]


@pytest.mark.long
def test_prometheus_returns_data_for_every_dashboard_query(program, tmp_path):
    queries = [target["expr"].replace("$camera", ".*") for target in TARGETS]
    with (
        start_populated_site() as (site, gate),
        start_prometheus(program, tmp_path, find_free_port(), site.url.split("/")[2]) as run_query,
    ):
        wait_until(lambda: run_query("crowdwatch_watching"), 60)
        gate.send_measurement_window(PEOPLE)
        wait_until(lambda: run_query("crowdwatch_people"), 10)
        values_by_query = {query: [float(sample["value"][1]) for sample in run_query(query)] for query in queries}
    assert [query for query, values in values_by_query.items() if not values] == []
    assert [values for query, values in values_by_query.items() if "place_capacity" in query] == [[3 / 2]]


@pytest.mark.long
@pytest.mark.ray
def test_prometheus_discovers_ray_exporters_after_a_restart(program, tmp_path):
    site = SiteClient(tmp_path, "[cameras.gate]\nsource = 'gone.mp4'")
    directory = tmp_path / "monitoring"
    port = find_free_port()
    environment = {
        METRICS_DIRECTORY_ENV_VAR: os.path.relpath(directory),
        "RAY_PROMETHEUS_HOST": f"http://127.0.0.1:{port}",
    }
    directory.mkdir()
    with start_prometheus(program, directory, port, "127.0.0.1:9") as run_query:
        for _ in range(2):
            with CommandProcess("run", site.path, **environment) as service:
                service.wait_for_output("Console")
                session = (directory / "ray-home/ray/session_latest").resolve().name
                for name in ("ray_node_cpu_utilization", "ray_crowdwatch_watching"):
                    query = f'{name}{{SessionName="{session}"}}'
                    wait_until(lambda query=query: run_query(query), 90, name)
                assert "prometheus running" in service.fetch_dashboard("/api/prometheus_health")
                assert str(directory / "grafana/provisioning") in (directory / "grafana/grafana.ini").read_text()
                assert service.stop_with_signal() == 0


def test_unusable_metrics_directory_is_reported_and_left_unchanged(tmp_path, monkeypatch):
    (tmp_path / "ray-home").write_text("mine")
    monkeypatch.setenv(METRICS_DIRECTORY_ENV_VAR, str(tmp_path))
    with pytest.raises(CrowdwatchError, match=r"RAY_METRICS_OUTPUT_ROOT: cannot make .*ray-home"):
        _create_prometheus_symlink(tmp_path)
    assert (tmp_path / "ray-home").read_text() == "mine"
