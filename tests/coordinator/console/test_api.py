import time
import tomllib

import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families

from common.config.site import Site
from coordinator.service.clock import read_clock
from tests.support.console_site import SPECIAL_CHARACTER_NAMES, start_fake_cameras, start_local_site

TRIANGLE = [[0, 0], [10.05, 0], [1e-7, 1e22]]


@pytest.fixture(scope="module")
def site():
    with start_local_site(["gate", *SPECIAL_CHARACTER_NAMES]) as site:
        site.inject_alert(id="open")
        site.inject_alert("stampede", id="rush")
        yield site


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("GET", "api/alerts?limit=0", None),
        ("GET", "api/alerts?offset=99999999999999999999", None),
        ("GET", "api/alerts?since=yesterday", None),
        ("GET", "api/alerts?since=2027-01-01T00:00", None),
        ("GET", "api/alerts.csv?timezone=Mars/Olympus", None),
        ("GET", "api/alerts.csv?timezone=Europe", None),
        ("GET", "api/alerts.csv?timezone=%00", None),
        ("GET", "api/alerts/open/picture", None),
        ("GET", "api/counts?step_s=0", None),
        ("GET", "api/alerts?kind=standng", None),
        ("GET", "api/blind?camera=Gate", None),
        ("GET", "api/alerts?kinds=standing", None),
        ("GET", "api/status?verbose=1", None),
        ("POST", "api/alerts/open", '{"action": "snooze", "minute": 60}'),
        ("POST", "api/test-alert", '{"camera": "gate"}'),
        ("GET", "api/camera?name=nowhere", None),
        ("GET", "web/%00", None),
        ("POST", "api/alerts/unknown", '{"action": "dismiss"}'),
        ("POST", "api/alerts/open", '{"action": "explode"}'),
        ("POST", "api/alerts/open", '{"action": "snooze", "minutes": NaN}'),
        ("POST", "api/alerts/open", '{"action": '),
        ("POST", "api/alerts/open", b"\xff\xfe\xfd"),
        ("POST", "api/alerts/rush", '{"action": "normal"}'),
        ("POST", "api/phase", '{"phase": " "}'),
        ("POST", "api/phase", r'{"phase": "\ud800"}'),
        ("POST", "api/camera/settle", r'{"name": "\ud800"}'),
        ("POST", "api/camera/lines?name=gate", '{"masks": [[[0, 0], [1, 1]]]}'),
        ("POST", "api/camera/lines?name=gate", '{"masks": [[[0, 0], [1, 1], [Infinity, 2]]]}'),
        ("POST", "api/camera/lines?name=gate", '{"floor_points": [{"pixel": [0, 0], "metres": [0, 0]}]}'),
        ("POST", "api/camera/lines?name=gate", r'{"\ud800": 1}'),
    ],
)
@pytest.mark.slow
def test_invalid_input_returns_a_client_error_with_detail(site, method, path, body):
    response = requests.request(method, site.url + path, data=body, headers={"content-type": "application/json"})
    assert 400 <= response.status_code < 500
    assert response.json()["detail"]
    assert {alert["state"] for alert in site.get_api_json("alerts", open=True)} == {"new"}


def test_openapi_describes_every_field_of_alerts_and_status(site):
    document = requests.get(f"{site.url}openapi.json").json()

    def get_response_schema(path):
        return document["paths"][path]["get"]["responses"]["200"]["content"]["application/json"]["schema"]

    def get_properties(schema):
        return document["components"]["schemas"][schema["$ref"].rpartition("/")[2]]["properties"]

    assert get_properties(get_response_schema("/api/alerts")["items"]).keys() == site.get_api_json("alerts")[0].keys()
    status = site.get_api_json("status")
    assert get_properties(get_response_schema("/api/status")).keys() == status.keys()
    assert (
        get_properties(get_properties(get_response_schema("/api/status"))["cameras"]["items"]).keys()
        == status["cameras"][0].keys()
    )


def test_metrics_count_people_and_alerts_by_camera(site):
    with start_fake_cameras(site.site_directory, "<b>Süd</b>") as (camera,):
        camera.send_measurement_window({1: (0, 100, 30)})
    families = text_string_to_metric_families(requests.get(f"{site.url}metrics").text)
    values = {
        (sample.name, sample.labels.get("camera")): sample.value for family in families for sample in family.samples
    }
    assert values["crowdwatch_people", "<b>Süd</b>"] == 1
    assert values["crowdwatch_open_alerts", "gate"] == 2
    assert values["crowdwatch_watching", "gate"] == 0
    assert [bucket["people"] for bucket in site.get_api_json("counts")["people"]] == [1]


def test_holding_an_expired_alert_does_not_reactivate_it(site):
    hour_ago_s = time.time() - 3600
    alert_id = site.inject_alert(start_s=hour_ago_s, raised_s=hour_ago_s, end_s=hour_ago_s, severity="low")
    with site.running_site.lock_service() as service, site.running_site.lock_action_handler("me") as action_handler:
        service.run_periodic_tasks(read_clock())
        assert action_handler.apply_action(alert_id, "hold").held
        assert alert_id not in [active.id for active in service.get_active_alerts()]


def test_drawing_preview_preserves_coordinates_and_zone_thresholds(site):
    zones = {"a.b": {"polygon": TRIANGLE, "floors": {"standing_s": 300, "exempt": ["running"]}}}
    lines = site.post_api_json("camera/lines?name=gate", masks=[TRIANGLE], zones=zones).json()["lines"]
    parsed = tomllib.loads(f"[cameras.gate]\n{lines}")
    assert parsed["cameras"]["gate"] == {"masks": [TRIANGLE], "zones": zones}
    assert Site.model_validate(parsed).get_camera_settings("gate").zones["a.b"].floors.standing_s == 300
