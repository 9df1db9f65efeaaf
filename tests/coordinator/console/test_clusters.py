"""Merged clusters and typical paths, in the API, the console and the report."""

import pytest
import requests
from playwright.sync_api import expect

import crowdwatch
from common.clustering import features
from common.clustering.hyperspheres import Cluster
from coordinator.models.view_model import ModelKey
from tests.support.browser import browser, page  # noqa: F401
from tests.support.console_site import start_fake_cameras, start_local_site
from tests.support.inputs import make_standing_path, make_walking_paths, write_paths_csv

# ruff: noqa: F811

LANE_YS_PX = (100, 200, 250, 300, 420)
WALKING_VECTOR = dict.fromkeys(range(features.MOTION_FEATURE_COUNT), 0.0) | features.BASELINE_MOTION_VECTOR
RUNNING_VECTOR = WALKING_VECTOR | {features.SPEED_FEATURE: 4 * features.SPEED_WEIGHT}


def add_cluster(site, phase, camera, model, vector, person_count):
    with site.running_site.lock_service() as service:
        models = service._state.pipeline.models
        clusters = [Cluster(1, vector).scale_weight(person_count)]
        models.add_clusters(ModelKey(phase, camera, model), clusters)
        if model == "manner":
            models.add_clusters(ModelKey(phase, "", "site"), clusters)


@pytest.fixture(scope="module")
def site():
    """Five tracks have crossed the frame of `gate`, and the one in the middle lane has an alert."""
    with start_local_site() as site, start_fake_cameras(site.site_directory, "gate") as (gate,):
        add_cluster(site, "usual", "gate", "manner", WALKING_VECTOR, 12)
        add_cluster(site, "usual", "gate", "manner", RUNNING_VECTOR, 3)
        flow_vector = features.compute_flow_vector(*map(features.encode_block_key, [(2, 3), (3, 3)]))
        add_cluster(site, "usual", "gate", "flows", flow_vector, 9)
        add_cluster(site, "exit", "hall", "manner", RUNNING_VECTOR, 7)
        for x in range(100, 540, 44):
            gate.send_one_second({track_id: ((x, y), (x + 44, y)) for track_id, y in enumerate(LANE_YS_PX, 1)})
        gate.send_one_second(ended_track_ids=[1, 2, 3, 4, 5])
        gate.wait_until_stored()
        site.inject_alert(id="odd", track="3", path=[(100, 240), (540, 240)])
        yield site


def test_api_filters_live_models_by_camera_and_phase(site):
    def list_clusters(**query):
        return [
            (entry["phase"], entry["camera"], entry["model"], entry["count"])
            for entry in site.get_api_json("models", **query)
        ]

    assert list_clusters(phase="exit") == [("exit", None, "site", 7), ("exit", "hall", "manner", 7)]
    assert list_clusters(camera="hall", phase="usual") == [("usual", None, "site", 12), ("usual", None, "site", 3)]
    assert len(list_clusters()) == 7
    (flow,) = [entry for entry in site.get_api_json("models", camera="gate") if entry["model"] == "flows"]
    assert flow["centre"] == {"2,3": 1, "3,3": 2}
    assert flow["meaning"]["path"][0] == pytest.approx([2.5 * 640 / 12, 3.5 * 640 / 12], abs=0.01)


def test_api_documents_models_and_rejects_unknown_names(site):
    document = requests.get(f"{site.url}openapi.json", timeout=10).json()
    assert [entry["name"] for entry in document["paths"]["/api/models"]["get"]["parameters"]] == ["camera", "phase"]
    assert set(site.get_api_json("models")[0]) <= set(document["components"]["schemas"]["MergedCluster"]["properties"])
    for query, hint in (("camera=Gate", "'gate'"), ("phase=exot", "'exit'")):
        response = requests.get(f"{site.url}api/models?{query}", timeout=10)
        assert response.status_code == 400
        assert hint in response.json()["detail"]
    assert requests.get(f"{site.url}api/alerts/none/usual-paths", timeout=10).status_code == 404


def test_typical_paths_are_the_nearest_paths_of_other_tracks(site):
    assert [path[0][1] for path in site.get_api_json("alerts/odd/usual-paths")] == pytest.approx([200, 300, 100], abs=2)


def test_console_renders_typical_paths_and_camera_clusters(site, page):
    page.goto(site.url)
    expect(page.locator(".card camera-scene").first).to_contain_text("nearest usual paths")
    page.goto(f"{site.url}#camera=gate")
    circles = page.locator("#manners circle")
    expect(circles).to_contain_text(["12 people: 1.38 m/s", "3 people: 4 m/s"])
    large_radius, small_radius = (float(circle.get_attribute("r")) for circle in circles.all())
    assert (large_radius / small_radius) ** 2 == pytest.approx(4)
    page.goto("data:,")


@pytest.mark.parametrize(("method", "model"), [(None, "manner"), (crowdwatch.Paper(), "paper")])
def test_report_renders_typical_paths_and_every_cluster(page, tmp_path, method, model):
    source = write_paths_csv(tmp_path / "hall.csv", [*make_walking_paths(40), make_standing_path(100, 50)])
    results = crowdwatch.analyze(source, tmp_path, method=method)
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator(".card camera-scene").first).to_contain_text("nearest usual paths")
    sizes = sorted(int(cluster.count) for cluster in results.clusters.merged if cluster.model == model)
    expect(page.locator(".clusters circle")).to_have_count(len(sizes))
    assert sorted(int(text.split()[0]) for text in page.locator(".clusters circle").all_text_contents()) == sizes
    page.locator(".clusters camera-scene").scroll_into_view_if_needed()
    expect(page.locator(".clusters camera-scene")).to_have_attribute("drawn", "")
