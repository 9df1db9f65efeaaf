"""Live cameras share an inference server: by priority, within its CPU budget, and without blocking on it."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.detection.neural.models.loading import load_network
from edge.detection.neural.serving import client, server
from edge.detection.neural.serving.client import SocketInferenceClient
from edge.detection.neural.serving.scheduler import SLOT_REQUEST_TIMEOUT_S, CpuBudget, InferenceScheduler
from edge.detection.neural.serving.server import InferenceServer
from edge.detection.neural.serving.threaded import ThreadedInferenceClient
from tests.support.servers import wait_until
from tests.support.tiny_detector import write_detector_model


@given(st.floats(0.05, 1), st.lists(st.floats(0.01, 0.6), min_size=1, max_size=5), st.floats(0, 1000))
def test_cpu_use_approaches_but_never_exceeds_budget_after_idle_period(cores, costs_s, idle_s):
    budget = CpuBudget(cores, 0, 0)
    time_s = idle_s
    cpu_time_s = 0.0
    inference_count = 0
    while time_s < idle_s + 600:
        time_s += budget.compute_delay_s(time_s, cpu_time_s)
        cost_s = costs_s[inference_count % len(costs_s)]
        inference_count += 1
        time_s += cost_s
        cpu_time_s += cost_s
    assert 0.9 * cores < cpu_time_s / (time_s - idle_s) <= cores


def schedule_slots(priorities, slot_count):
    scheduler = InferenceScheduler(0)
    selected_cameras = []
    for time_s in range(1, slot_count + 1):
        for camera_index, priority in enumerate(priorities):
            scheduler.request_slot(bytes([camera_index]), priority, time_s)
        selected_cameras.append(scheduler.select_next_camera(time_s)[0])
    return selected_cameras


@given(st.lists(st.floats(0, 1), min_size=2, max_size=8))
def test_no_camera_starves_and_higher_priority_gets_no_fewer_slots(priorities):
    slot_counts = Counter(schedule_slots(priorities, 600))
    assert len(slot_counts) == len(priorities)
    assert slot_counts[int(np.argmax(priorities))] >= slot_counts[int(np.argmin(priorities))] - 1


def test_urgent_request_precedes_nineteen_older_requests():
    scheduler = InferenceScheduler(0)
    for time_s in range(1, 24):
        for camera_index in range(20):
            scheduler.request_slot(bytes([camera_index]), 0.1, time_s)
        scheduler.select_next_camera(time_s)
    scheduler.request_slot(bytes([0]), 1, 24)  # Its last slot was at 21 s.
    assert scheduler.select_next_camera(24) == bytes([0])


def test_expired_request_gets_no_slot():
    scheduler = InferenceScheduler(0)
    scheduler.request_slot(b"gone", 1, 5)
    assert scheduler.select_next_camera(5 + SLOT_REQUEST_TIMEOUT_S) is None


@contextmanager
def run_server(model, address):
    detector = InferenceServer(str(model), 1, address)
    thread = threading.Thread(target=detector.run)
    thread.start()
    try:
        yield
    finally:
        detector.stop()
        thread.join()


def run_inference(camera, image):
    """Return the detections that the client `camera` gets for `image`, and how often it read the image."""
    read_count = 0

    def get_image():
        nonlocal read_count
        read_count += 1
        return image

    def poll_detections():
        detections = camera.poll_result()
        return None if detections is None else detections.tolist()

    wait_until(lambda: camera.request_inference(1, get_image), 20, "a slot")
    return wait_until(poll_detections, 20, "the response"), read_count


@pytest.mark.slow
def test_responses_are_routed_per_client_across_server_restart(tmp_path):
    model = write_detector_model(tmp_path / "tiny.onnx")
    address = f"ipc://{tmp_path}/s"
    images = [np.full((90, 160, 3), grey, np.uint8) for grey in (40, 200)]
    expected = [(load_network(model).detect_people(image).tolist(), 1) for image in images]
    with (
        closing(SocketInferenceClient(address)) as first_client,
        closing(SocketInferenceClient(address)) as second_client,
    ):
        for _ in range(2):
            assert not first_client.request_inference(1, lambda: pytest.fail("no slot was granted"))
            with run_server(model, address):
                assert [run_inference(first_client, images[0]), run_inference(second_client, images[1])] == expected
                assert first_client.poll_result() is None
        assert (first_client.inference_count, second_client.inference_count) == (2, 2)


@pytest.mark.slow
def test_unused_slot_does_not_block_other_clients(tmp_path):
    model = write_detector_model(tmp_path / "tiny.onnx")
    address = f"ipc://{tmp_path}/s"
    image = np.zeros((90, 160, 3), np.uint8)
    with (
        run_server(model, address),
        closing(SocketInferenceClient(address)) as idle_client,
        closing(SocketInferenceClient(address)) as busy_client,
    ):
        run_inference(idle_client, image)
        assert not idle_client.request_inference(1, lambda: image)
        wait_until(lambda: idle_client._socket.poll(0), 20, "the slot that is left unused")
        assert run_inference(busy_client, image)[0]
        assert not idle_client.request_inference(1, lambda: pytest.fail("the slot has expired"))


def test_client_never_blocks_on_absent_server_and_reports_timeout(tmp_path, monkeypatch):
    time_s = 0.0
    monkeypatch.setattr(client, "time", SimpleNamespace(monotonic=lambda: time_s))
    with closing(SocketInferenceClient(f"ipc://{tmp_path}/s")) as camera:
        assert camera.check_health() is None
        # No detector ever binds the socket, so a call that waited for one would not return.
        assert not any(
            camera.request_inference(index / 1000, lambda: None) or camera.poll_result() for index in range(1000)
        )
        time_s = client.RESPONSE_TIMEOUT_S
        assert camera.check_health() is None
        time_s += 1
        assert camera.check_health() == "The detector does not answer."


@pytest.mark.slow
def test_missing_model_is_reported_until_it_exists(tmp_path, monkeypatch):
    monkeypatch.setattr(server, "LOAD_RETRY_INTERVAL_S", 0.1)
    address = f"ipc://{tmp_path}/s"
    with run_server(tmp_path / "late.onnx", address), closing(SocketInferenceClient(address)) as camera:
        assert "late.onnx cannot be used: there is no such file" in wait_until(camera.check_health, 20)
        write_detector_model(tmp_path / "late.onnx")
        wait_until(lambda: not camera.check_health(), 20)
        assert run_inference(camera, np.zeros((90, 160, 3), np.uint8))[0]


def test_threaded_client_does_not_block_during_inference():
    release_event = threading.Event()
    with ThreadPoolExecutor(1) as executor:
        detector = ThreadedInferenceClient(lambda image: release_event.wait(20) and image, executor)
        accepted = [detector.request_inference(1, lambda: "first"), detector.request_inference(1, lambda: "second")]
        assert (accepted, detector.poll_result()) == ([True, False], None)
        release_event.set()
        assert (wait_until(detector.poll_result), detector.poll_result()) == ("first", None)
