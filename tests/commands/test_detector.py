"""The commands with a detector: recordings on Ray, `check`, a live site, and nodes."""

import json
import re
import time

import pytest

import crowdwatch
from tests.commands.test_ray import read_output_files
from tests.support.inputs import run_crowdwatch
from tests.support.network import HOST_ADDRESSES, NamespaceNetwork
from tests.support.processes import CommandProcess, SiteClient
from tests.support.servers import wait_until
from tests.support.tiny_detector import write_detector_model
from tests.support.video import encode_and_decode_video, make_concourse_scene


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    path = tmp_path_factory.mktemp("video") / "hall.mp4"
    encode_and_decode_video(list(make_concourse_scene(20, per_minute=40).render_frames()), path)
    return path


def fetch_status(site):
    return json.loads(site.run_site_command("status", "--json"))


def fetch_inference_counts(site):
    return {camera["name"]: camera["looks"] for camera in fetch_status(site)["cameras"]}


def format_camera_tables(video, **settings_by_camera):
    return "".join(
        f'[cameras.{name}]\nsource = "{video}"\nloop = true\n{settings}\n'
        for name, settings in settings_by_camera.items()
    )


@pytest.mark.parametrize("command", ["run", "check"])
@pytest.mark.slow
def test_missing_model_fails_early_with_one_error_line(tmp_path, video, command):
    site = SiteClient(tmp_path, 'detector = "gone.onnx"\n' + format_camera_tables(video, a=""))
    result = run_crowdwatch(command, site.path)
    (line,) = result.stderr.splitlines()
    assert (result.returncode, result.stdout) == (1, "")
    assert f"{tmp_path}/gone.onnx cannot be used" in line


@pytest.mark.long
def test_check_lists_the_cameras_that_benefit_from_a_detector(tmp_path, data):
    views = {"low": "cameras/rundle", "crowded": "video/pets-s2l2", "plain": "video/pets-s2l1"}
    views["above"] = "video/caviar-lobby"
    site = SiteClient(
        tmp_path, "".join(f'[cameras.{name}]\nsource = "{data / stem}.mp4"\n' for name, stem in views.items())
    )
    *output, summary = re.split(r"^(?=\w)", site.run_site_command("check"), flags=re.MULTILINE)[1:]
    assert summary.strip().endswith(": low, crowded")
    assert "because the view is low and people are close" in output[0]
    assert "because it is crowded" in output[1]
    assert "detector" not in output[2].replace(str(tmp_path), "")
    assert "no gain is likely, because the view is from above" in output[3]


@pytest.mark.long
def test_check_reports_detector_reliability_per_view(tmp_path, data, detr):
    views = {"street": "cameras/rundle", "above": "video/caviar-lobby"}
    site = SiteClient(
        tmp_path, "".join(f'[cameras.{name}]\nsource = "{data / stem}.mp4"\n' for name, stem in views.items())
    )
    output = site.run_site_command("check", "--detector", detr, "--seconds", 20)
    assert re.findall(r"detector: (\w+) be believed", output) == ["can", "cannot"]


@pytest.mark.long
@pytest.mark.ray
def test_recordings_share_one_detector_actor_and_match_in_process_results(tmp_path, video, detr):
    inputs = [tmp_path / "east.mp4", tmp_path / "west.mp4"]
    encode_and_decode_video(list(make_concourse_scene(10, per_minute=60).render_frames()), inputs[0])
    inputs[1].symlink_to(video)
    with CommandProcess("analyze", *inputs, "--out", tmp_path / "ray", "--detector", detr, "--keep-dashboard") as job:
        job.wait_for_output("stays open", 300)
        assert set(job.fetch_actors()) == {"coordinator", "detector", "camera:east", "camera:west"}
    crowdwatch.analyze(inputs, tmp_path / "here", detector=detr, use_ray=False)
    crowdwatch.analyze(inputs, tmp_path / "without", use_ray=False)
    assert (
        read_output_files(tmp_path / "ray")
        == read_output_files(tmp_path / "here")
        != read_output_files(tmp_path / "without")
    )


@pytest.mark.long
@pytest.mark.ray
def test_job_fails_when_its_detector_actor_dies(tmp_path, video, detr):
    with CommandProcess("analyze", video, "--ray", "--out", tmp_path, "--detector", detr) as job:
        wait_until(lambda: job.list_processes("ray::DetectorActor.serve_requests"), 120)[0].kill()
        assert job.process.wait(60) == 1
        assert "Error: The detector died, so the job was stopped" in job.captured_output
        assert not job.list_processes()
    assert not (tmp_path / "alerts.jsonl").exists()


@pytest.mark.long
@pytest.mark.ray
def test_live_cameras_survive_a_detector_restart_and_use_the_new_actor(tmp_path, video):
    write_detector_model(tmp_path / "tiny.onnx")
    camera_tables = format_camera_tables(video, a="", b="", excluded="use_detector = false")
    site = SiteClient(tmp_path, 'detector = "tiny.onnx"\n' + camera_tables)

    def wait_for_more_inferences():
        initial_counts = fetch_inference_counts(site)
        wait_until(
            lambda: all((fetch_inference_counts(site)[name] or 0) > (initial_counts[name] or 0) + 6 for name in "ab"),
            120,
            "more inferences",
        )

    with CommandProcess("run", site.path) as service:
        service.wait_for_output("Console")
        wait_for_more_inferences()
        assert service.fetch_actors()["detector"]["state"] == "ALIVE"
        camera_processes = set(service.list_processes("ray::LiveCamera"))
        service.list_processes("ray::LiveDetector")[0].kill()
        service.wait_for_output("The detector died, and is started again")
        wait_for_more_inferences()

        (old_detector,) = service.list_processes("ray::LiveDetector")
        site.write_site_file('detector = "tiny.onnx"\ndetector_cores = 0.3\n' + camera_tables)
        assert "No camera had to restart" in site.run_site_command("reload")
        wait_until(lambda: old_detector not in service.list_processes())
        wait_for_more_inferences()
        assert set(service.list_processes("ray::LiveCamera")) == camera_processes
        assert (fetch_inference_counts(site)["excluded"], fetch_status(site)["warnings"]) == (None, [])

        site.write_site_file(camera_tables)
        assert "A change of detector needs a restart" in run_crowdwatch("reload", site.path).stderr


@pytest.mark.long
@pytest.mark.ray
@pytest.mark.root
def test_each_node_loads_its_local_model_or_reports_a_warning(tmp_path, video, program):
    program("ip")
    site = SiteClient(tmp_path, format_camera_tables(video, a='node = "north"', b='node = "south"'))
    site.run_site_command("keys", "--out", tmp_path / "key")
    local_model = write_detector_model(tmp_path / "copy.onnx")
    coordinator_arguments = (
        "coordinator",
        site.path,
        "--address",
        HOST_ADDRESSES["head"],
        "--detector",
        tmp_path / "gone.onnx",
    )

    def start_node(name, *arguments):
        join_options = "--join", HOST_ADDRESSES["head"], "--key", tmp_path / "key", "--data-dir", tmp_path / name
        return CommandProcess("node", name, *join_options, *arguments, prefix=network.get_command_prefix(name))

    with (
        NamespaceNetwork() as network,
        CommandProcess(*coordinator_arguments, prefix=network.get_command_prefix("head")) as head,
        start_node("north", "--detector", local_model) as north,
        start_node("south") as south,
    ):
        head.wait_for_output("Console")
        wait_until(lambda: fetch_inference_counts(site)["a"], 240, "an inference on the node with a copy")
        (warning,) = wait_until(lambda: fetch_status(site)["warnings"], 120, "the warning")
        assert re.search(r"node south carry on without their detector.*gone\.onnx cannot be used", warning)
        assert [len(machine.list_processes("ray::LiveDetector")) for machine in (head, north, south)] == [0, 1, 1]
        since_s = time.time()
        wait_until(lambda: site.has_observations_since(since_s, "a", "b"))
        assert "No camera had to restart" in site.run_site_command("reload")
