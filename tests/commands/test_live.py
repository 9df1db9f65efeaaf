"""`crowdwatch run` end to end: Ray, a real RTSP server, and SIGKILL."""

import json
import random
import re
import signal
import time
from itertools import pairwise
from pathlib import Path

import pytest

from common.protocol.messages import unpack_message
from crowdwatch.synthetic import SyntheticScene, create_demo_scenes, write_video
from tests.support.inputs import run_crowdwatch
from tests.support.processes import NO_PROXY_OPENER, CommandProcess, SiteClient
from tests.support.servers import PASSWORD_MARKER, MediaServer, find_free_port, wait_until
from tests.support.video import (
    SMALL_CORRIDOR,
    encode_and_decode_video,
    make_concourse_scene,
    make_dense_crowd,
    repeat_mirrored_sequence,
)

pytestmark = pytest.mark.ray


@pytest.mark.exclusive
def test_rtsp_site_raises_one_standing_alert_reports_an_offline_camera_and_leaks_no_password(data, tmp_path, program):
    for name in ("mediamtx", "ffmpeg", "openssl"):
        program(name)
    with MediaServer(tmp_path) as server:
        offline_camera_table = (
            f'[cameras.dead]\nsource = "rtsp://viewer:${{CAMERA_PASSWORD}}@127.0.0.1:{find_free_port()}/sub"\n'
        )
        cameras = f'[cameras.plaza]\nsource = "{server.build_stream_url("plaza")}"\n{offline_camera_table}'
        site = SiteClient(tmp_path, cameras)
        with CommandProcess("run", site.path) as service:
            console = service.wait_for_output(r"Console: (\S+)")[1]
            wait_until(
                lambda: site.query_store("SELECT 1 FROM cameras WHERE name = 'plaza'"), 180, "the camera's start"
            )
            server.publish_video(data / "video/staged-standing.mp4", "plaza")
            assert "already running" in run_crowdwatch("run", site.path, env={"CAMERA_PASSWORD": "x"}).stderr
            assert "The phase is play" in site.run_site_command("phase", "play")
            wait_until(
                lambda: site.query_store("SELECT 1 FROM alerts JOIN pictures ON alert = id WHERE kind = 'standing'"), 90
            )
            open_alerts = {(alert["camera"], alert["kind"]): alert for alert in site.list_stored_alerts("--open")}
            assert set(open_alerts) == {("dead", "camera_offline"), ("plaza", "standing")}
            assert [
                alert["kind"] for alert in site.list_stored_alerts() if not alert["kind"].startswith("camera_")
            ] == ["standing"]
            assert (open_alerts["plaza", "standing"]["x"], open_alerts["plaza", "standing"]["y"]) == pytest.approx(
                (560, 345), abs=20
            )
            assert re.search(
                r"plaza +here +watching.*\ndead +here +offline(.*\n)*.*refused", site.run_site_command("status")
            )

            actors = service.fetch_actors()
            assert set(actors) == {"coordinator", "camera:plaza", "camera:dead"}
            logs = {name: service.fetch_actor_log(actor["actor_id"]) for name, actor in actors.items()}
            assert logs["camera:dead"].count("the connection was refused") == 1
            assert "Someone has stood still" in logs["coordinator"]
            (node,) = json.loads(service.fetch_dashboard("/nodes?view=summary"))["data"]["summary"]
            port = node["raylet"]["metricsExportPort"]
            gauges = r'fps\{.*camera="plaza"', r'place_people\{.*camera="plaza"', r"site_people\{"
            wait_until(
                lambda: all(
                    re.search(f"ray_crowdwatch_{gauge}", service.fetch_dashboard("/", port=port)) for gauge in gauges
                )
            )

            home_directory = Path(service.wait_for_output(r"token from (\S+)/\.ray")[1])
            file_contents = [
                path.read_bytes()
                for directory in (home_directory, site.data_dir)
                for path in directory.rglob("*")
                if path.is_file()
            ]
            pages = ["/api/v0/jobs", "/api/v0/tasks?detail=true", "/api/v0/runtime_envs", "/logical/actors"]
            exposed_texts = [
                service.captured_output,
                json.dumps([actors, node]),
                *logs.values(),
                *map(service.fetch_dashboard, pages),
            ]
            exposed_texts += [
                NO_PROXY_OPENER.open(console + path).read().decode()
                for path in ("api/status", "api/camera?name=dead", "metrics")
            ]
            exposed_texts += [" ".join(process.info["cmdline"]) for process in service.list_processes()]
            assert len(file_contents) > 20
            assert not any(PASSWORD_MARKER.encode() in content for content in file_contents)
            assert not any(PASSWORD_MARKER in text for text in exposed_texts)

            site.write_site_file(cameras + "sorce = 1")
            assert "did you mean 'source'" in run_crowdwatch("reload", site.path).stderr
            site.write_site_file("floors.standing_s = 45\n" + cameras.replace("/sub", "/main"))
            assert site.run_site_command("reload") == "Reloaded.\nRestarted: dead\n"
            wait_until(lambda: site.query_store("SELECT 1 FROM cameras WHERE name = 'dead' AND incarnation = 2"))
            assert site.query_store("SELECT incarnation FROM cameras WHERE name = 'plaza'") == [(1,)]

            assert service.stop_with_signal(signal.SIGTERM) == 0
            assert not service.list_processes()
            assert not home_directory.exists()
            assert "Traceback" not in service.captured_output


def read_stored_positions(site):
    return [
        (batch.camera, *batch.position)
        for batch in (unpack_message(data) for (data,) in site.query_store("SELECT data FROM batches ORDER BY id"))
    ]


def kill_processes_and_recover(directory, targets, seed=0):
    """Kill each of `targets`, a process title or `service`, check the invariants, and return the recovery times."""
    write_video(create_demo_scenes()[0], directory / "hall.mp4")
    site = SiteClient(directory, '[cameras.hall]\nsource = "hall.mp4"\nloop = true')
    rng = random.Random(seed)
    recovery_times_s = []
    with CommandProcess("run", site.path) as service:
        service.wait_for_output("Console")
        wait_until(
            lambda: (
                site.query_store("SELECT 1 FROM models WHERE model = 'site'")
                and site.query_store("SELECT 1 FROM alerts")
            ),
            240,
            "learning",
        )
        for target in targets:
            time.sleep(rng.uniform(0, 3))
            positions_before = read_stored_positions(site)
            outages = site.query_store("SELECT * FROM blind")
            alerts = site.query_store("SELECT id FROM alerts")
            models = site.query_store("SELECT phase, camera, model FROM models")
            if target == "service":
                service.process.kill()
                service.process.wait()
                service.start_process()
            else:
                service.list_processes(target)[0].kill()
            killed_s = time.time()
            expected_outage_count = len(outages)
            if "Coordinator" not in target:  # Cameras spool while the coordinator is down, so that is no outage.
                expected_outage_count += 1
            wait_until(
                lambda: len(site.query_store("SELECT * FROM blind WHERE end_s")) >= expected_outage_count,  # noqa: B023
                120,
                "recovery",
            )
            wait_until(lambda: site.has_observations_since(killed_s + 1, "hall"), 120, f"watching after the {target}")  # noqa: B023
            recovery_times_s.append((target, time.time() - killed_s))
            assert read_stored_positions(site)[: len(positions_before)] == positions_before
            assert set(alerts) <= set(site.query_store("SELECT id FROM alerts"))
            assert set(models) <= set(site.query_store("SELECT phase, camera, model FROM models"))
            assert len(site.query_store("SELECT * FROM blind WHERE end_s")) == expected_outage_count
        assert json.loads(site.run_site_command("status", "--json"))["people_in_site_model"] > 0
        assert service.stop_with_signal() == 0
        assert not service.list_processes()
    positions = read_stored_positions(site)
    for (_, previous_epoch, previous_sequence_number), (_, epoch, sequence_number) in pairwise(positions):
        assert sequence_number == (previous_sequence_number + 1 if epoch == previous_epoch else 1)
    start_times_s = sorted(alert["start_s"] for alert in site.list_stored_alerts("--kind", "standing"))
    assert start_times_s
    assert all(later - earlier > 30 for earlier, later in pairwise(start_times_s))
    return recovery_times_s


def test_sigkill_of_each_process_loses_and_duplicates_no_data(tmp_path):
    assert len(kill_processes_and_recover(tmp_path, ["ray::LiveCoordinator", "ray::LiveCamera", "service"])) == 3


@pytest.mark.long
def test_congestion_alert_resumes_after_the_service_is_killed(tmp_path):
    arrival_frames = list(
        SyntheticScene(
            "test",
            SMALL_CORRIDOR,
            [*make_concourse_scene(10, per_minute=40).people, *make_dense_crowd(stop_s=24)],
            28,
            5,
        ).render_frames()
    )
    encode_and_decode_video(
        [*arrival_frames, *repeat_mirrored_sequence(arrival_frames[-18:], 300)], tmp_path / "hall.mp4", 5
    )
    site = SiteClient(tmp_path, '[cameras.hall]\nsource = "hall.mp4"')

    def list_congestion_alerts():
        return [alert for alert in site.list_stored_alerts("--open", "--kind", "congestion") if not alert["unobserved"]]

    with CommandProcess("run", site.path) as service:
        service.wait_for_output("Console")
        wait_until(
            lambda: site.query_store("SELECT 1 FROM alerts WHERE kind = 'congestion'"), 180, "the congestion alert"
        )
        service.kill_all_processes()
        encode_and_decode_video(list(repeat_mirrored_sequence(arrival_frames[-18:], 400)), tmp_path / "hall.mp4", 5)
        service.start_process()
        service.wait_for_output("Console")
        wait_until(lambda: site.query_store("SELECT 1 FROM cameras WHERE incarnation = 2"), 120, "the camera")
        restart_s = time.time()
        wait_until(
            lambda: site.has_observations_since(restart_s + 1, "hall") and list_congestion_alerts(),
            30,
            "the alert to resume",
        )
        assert [alert["raised_s"] < restart_s for alert in list_congestion_alerts()] == [True]
        assert service.stop_with_signal() == 0
