"""The measures of a live site: the current values, the site's total, and MQTT."""

import json
from dataclasses import replace

from common.config.camera import CameraSettings
from coordinator.notifications import notifier
from coordinator.records.measure import Measure
from coordinator.service.head_counts import PeakCountRecorder
from coordinator.service.measures import MAX_MEASURE_AGE_S, RecentMeasures, aggregate_site_measures
from coordinator.service.metrics import collect_measure_metrics
from coordinator.storage import history
from coordinator.storage.store import Store
from tests.support.channels import start_mqtt_broker, start_mqtt_subscriber
from tests.support.console_site import start_fake_cameras, start_local_site
from tests.support.inputs import make_standing_path
from tests.support.servers import find_free_port, wait_until
from tests.support.simulation import SiteSimulation, generate_observations


def make_view_measures(camera, counts, start_s=0):
    return [Measure(camera, "", t_s, people=people) for t_s, people in enumerate(counts, start_s)]


def test_faulty_or_unresponsive_camera_has_no_measures_or_metric_samples(tmp_path):
    site = SiteSimulation(tmp_path)
    observations = list(generate_observations([make_standing_path(8, 60)], 30))

    def get_people_counts():
        site_measures = site.service.get_measures(site.now)
        samples = {value for name, _, value in collect_measure_metrics(site_measures) if name.endswith("people")}
        return site_measures.places[0].people, site_measures.site.people, samples

    assert get_people_counts() == (None, None, set())
    site.replay_observations(observations[:10])
    assert get_people_counts() == (1, 1, {1})
    assert site.status.cameras[0].people == 1
    site.advance_one_second(replace(observations[10], fault="covered"))
    assert get_people_counts() == (None, None, set())
    site.replay_observations(observations[11:20])
    assert get_people_counts() == (1, 1, {1})
    for _ in range(MAX_MEASURE_AGE_S + 1):
        site.advance_one_second()
    assert get_people_counts() == (None, None, set())
    site.replay_observations(observations[20:24])  # These were spooled, so they are stale.
    assert site.status.cameras[0].state == "watching"
    assert get_people_counts() == (None, None, set())


def test_site_total_uses_a_common_second_and_counts_missing_cameras():
    cameras = []
    for name, counts in (("ahead", [10, 7, 0]), ("behind", [0, 3]), ("unknown", [5, None])):
        recent_measures = RecentMeasures()
        recent_measures.add_measures(make_view_measures(name, counts))
        cameras.append(recent_measures.get_current_measures(name, CameraSettings(), 4, is_monitoring=True))
    total = aggregate_site_measures(cameras, 4).site
    assert (total.t_s, total.people, total.uncounted_cameras) == (1, 10, 1)


def test_crowd_moving_between_cameras_counts_once_and_legacy_rows_are_readable(tmp_path):
    store = Store(tmp_path)
    store.enqueue_write("INSERT INTO head_counts VALUES (0, 'gate', 4), (0, 'hall', 5)")
    recorder = PeakCountRecorder(store)
    recorder.record_measures(make_view_measures("gate", [30, 20, 0], 300) + make_view_measures("gate", [1], 600))
    store.commit()
    recorder.record_measures(make_view_measures("hall", [0, 12, 30], 300))  # These arrive late.
    store.commit()

    def query_peaks(*cameras):
        rows = history.query_head_counts(store.database, history.HistoryFilter(cameras=cameras), interval_s=300)
        return [row["people"] for row in rows]

    assert query_peaks() == query_peaks("gate", "hall") == [9, 32, 1]
    assert query_peaks("hall") == [5, 30]


def test_mqtt_publishes_current_measures_without_queueing_old_ones(program, tmp_path, monkeypatch):
    monkeypatch.setattr(notifier, "MEASURES_INTERVAL_S", 0.1)
    monkeypatch.setattr(notifier, "MAX_RETRY_DELAY_S", 0.2)
    monkeypatch.setattr(notifier, "MIN_RETRY_DELAY_S", 0.1)
    port = find_free_port()
    with start_local_site(["a/#", "hall"], f"mqtt.url = 'mqtt://127.0.0.1:{port}'") as site:
        wait_until(lambda: site.get_api_json("status")["warnings"], 10)
        with start_fake_cameras(site.site_directory, "a/#") as (camera,):
            camera.send_measurement_window({1: (0, 100, 30), 2: (0, 200, 30)})
        assert site.get_api_json("status")["undelivered"] == {"mqtt": 0}
        with start_mqtt_broker(program, tmp_path, port), start_mqtt_subscriber(port) as received_messages:
            wait_until(lambda: len({topic for topic, _ in received_messages if "/measures/" in topic}) == 2, 10)
    published_counts = {
        (topic, json.loads(body)["places"][0]["people"]) for topic, body in received_messages if "/measures/" in topic
    }
    assert published_counts == {("crowdwatch/measures/a%2F%23", 2), ("crowdwatch/measures/hall", None)}
