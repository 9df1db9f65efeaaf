"""Timing and reconnection of `LiveCameraRunner`, on a fake clock."""

from dataclasses import replace
from itertools import count, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import numpy as np
import pytest

from common.protocol.messages import CameraAssignment, CameraTelemetry
from common.runtime.errors import CrowdwatchError
from edge.records.frames import Frame
from edge.runners import live
from edge.runners.scene_file import SceneCheckpoint
from tests.support.video import SMALL_CORRIDOR, make_concourse_scene

FPS = 5
CLOCK_OFFSET_S = 1_800_000_000.0


class SimulationEnded(Exception):
    """Exits the runner's infinite loop."""


class RunnerHarness:
    """Fakes the `time` module and the sender for `duration_s` seconds. It has no wall clock: the runner reads none."""

    def __init__(self, duration_s):
        self.time_s = 0.0
        self._duration_s = duration_s
        self._epochs = count(1)
        self.clock_offset_s = CLOCK_OFFSET_S
        self.telemetry = CameraTelemetry()
        self.batches = []

    def monotonic(self):
        return self.time_s

    def sleep(self, duration_s):
        self.time_s += duration_s
        if self.time_s > self._duration_s:
            raise SimulationEnded

    def start_epoch(self):
        return next(self._epochs)

    def wait_for_assignment(self):
        return CameraAssignment("{}", b"rtsp://camera", None)

    def submit_batch(self, batch, frame):
        self.batches.append(batch)

    def run_camera(self, monkeypatch, open_stream):
        monkeypatch.setattr(live, "time", self)
        monkeypatch.setattr(live, "read_stream", lambda *_: open_stream())
        with TemporaryDirectory() as directory, pytest.raises(SimulationEnded):
            live.LiveCameraRunner("gate", self, SceneCheckpoint(Path(directory), "gate")).run()

    def deliver_frames(self, frames):
        start_s = self.time_s
        for frame in frames:
            self.sleep(max(start_s + frame.time_s - self.time_s, 0))
            yield frame


@pytest.fixture(scope="module")
def frames():
    images = make_concourse_scene(60, fps=FPS).render_frames()
    return [
        Frame(av.VideoFrame.from_ndarray(image, "bgr24"), index + 1, index / FPS, False, SMALL_CORRIDOR.frame_size)
        for index, image in enumerate(images)
    ]


def shift_after(time_s, threshold_s, offset_s):
    """Return `time_s`, plus `offset_s` if it is later than `threshold_s`."""
    return time_s + offset_s if time_s > threshold_s else time_s


def test_unreachable_camera_is_offline_and_retried_with_exponential_backoff(monkeypatch):
    harness = RunnerHarness(90)
    attempt_times_s = []

    def reject_connection():
        attempt_times_s.append(harness.time_s)
        raise CrowdwatchError("the connection was refused")

    harness.run_camera(monkeypatch, reject_connection)
    assert [later - earlier for earlier, later in pairwise(attempt_times_s)][:6] == [1, 2, 4, 8, 15, 15]
    assert {(batch.fault, batch.error) for batch in harness.batches} == {("offline", "the connection was refused")}
    assert len(harness.batches) > 80


@pytest.mark.slow
def test_active_tracks_end_when_the_stream_stops(monkeypatch, frames):
    harness = RunnerHarness(45)

    def open_failing_stream():
        yield from harness.deliver_frames(frames[: 20 * FPS] if not harness.batches else [])
        raise CrowdwatchError("the camera ended the stream")

    harness.run_camera(monkeypatch, open_failing_stream)
    track_ids = {int(track_id) for batch in harness.batches for track_id in batch.points[:, 0]}
    assert track_ids
    assert track_ids <= {track_id for batch in harness.batches for track_id in batch.ended_track_ids}
    assert harness.batches[-1].fault == "offline"


def test_slow_analysis_skips_and_counts_frames_and_keeps_the_delay_bounded(monkeypatch, frames):
    harness = RunnerHarness(50)
    process_frame = live.CameraPipeline.process_frame
    delays_s = []

    def process_frame_slowly(camera, frame):
        delays_s.append(CLOCK_OFFSET_S + harness.time_s - frame.time_s)
        harness.sleep(2 / FPS)
        return process_frame(camera, frame)

    monkeypatch.setattr(live.CameraPipeline, "process_frame", process_frame_slowly)
    harness.run_camera(monkeypatch, lambda: harness.deliver_frames(frames))
    assert max(delays_s) <= live.MAX_FRAME_DELAY_S
    assert harness.telemetry.skipped_frame_count == pytest.approx(25 * FPS, rel=0.1)


@pytest.mark.parametrize("clock_step_s", [3600, -3600])
@pytest.mark.slow
def test_coordinator_clock_step_starts_a_new_epoch(monkeypatch, frames, clock_step_s):
    monkeypatch.setattr(live, "MAX_CLOCK_RESYNC_DELAY_S", 10)
    harness = RunnerHarness(55)

    def open_stream():
        for frame in harness.deliver_frames(frames):
            if frame.time_s > 20:
                harness.clock_offset_s = CLOCK_OFFSET_S + clock_step_s
            else:
                harness.clock_offset_s = CLOCK_OFFSET_S
            yield frame

    harness.run_camera(monkeypatch, open_stream)
    old_epoch_times_s = [batch.until_s - CLOCK_OFFSET_S for batch in harness.batches if batch.epoch == 1]
    new_epoch_times_s = [batch.until_s - CLOCK_OFFSET_S for batch in harness.batches if batch.epoch == 2]
    assert old_epoch_times_s[-1] == pytest.approx(30, abs=1)  # Active tracks cause the maximum delay.
    assert new_epoch_times_s[0] == pytest.approx(31 + clock_step_s, abs=1)
    assert all(
        0 <= later - earlier < 1.5
        for times_s in (old_epoch_times_s, new_epoch_times_s)
        for earlier, later in pairwise(times_s)
    )


def test_resolution_change_between_connections_keeps_the_reference_size(monkeypatch, frames):
    harness = RunnerHarness(30)

    def open_stream():
        if harness.batches:
            yield from harness.deliver_frames([replace(frame, size=(640, 360)) for frame in frames])
        else:
            yield from harness.deliver_frames(frames[: 12 * FPS])
        raise CrowdwatchError("the camera ended the stream")

    harness.run_camera(monkeypatch, open_stream)
    assert {batch.view.size for batch in harness.batches} == {SMALL_CORRIDOR.frame_size}
    assert harness.batches[-1].point_deltas


def run_with_timestamps(monkeypatch, frames, map_timestamp, duration_s=40):
    """Deliver `frames` in real time with the timestamps `map_timestamp(time_s)`.

    Return one row per processed frame: its arrival time and its aligned time, in seconds.
    """
    harness = RunnerHarness(duration_s)
    frame_times_s = []

    def record_frame(_, frame):
        frame_times_s.append((harness.time_s, frame.time_s - CLOCK_OFFSET_S))

    def open_stream():
        for frame in harness.deliver_frames(frames):
            yield replace(frame, time_s=map_timestamp(frame.time_s))

    monkeypatch.setattr(live.CameraPipeline, "process_frame", record_frame)
    harness.run_camera(monkeypatch, open_stream)
    return np.array(frame_times_s)


@pytest.mark.parametrize("jump_s", [2, 9, 3000])
def test_forward_timestamp_jump_is_ignored(monkeypatch, frames, jump_s):
    frame_times_s = run_with_timestamps(monkeypatch, frames, lambda time_s: shift_after(time_s, 10, jump_s))
    assert len(frame_times_s) >= 40 * FPS
    assert frame_times_s[:, 1] == pytest.approx(frame_times_s[:, 0], abs=0.01)


@pytest.mark.parametrize("slip_s", [2, 3.5, 5])
def test_analysis_resumes_after_a_clock_slip(monkeypatch, frames, slip_s):
    harness = RunnerHarness(40)
    aligned_times_s = []
    monkeypatch.setattr(
        live.CameraPipeline, "process_frame", lambda _, frame: aligned_times_s.append(frame.time_s - CLOCK_OFFSET_S)
    )

    def open_stream():
        assert not aligned_times_s, "unexpected reconnection"
        delayed_frames = [replace(frame, time_s=shift_after(frame.time_s, 10, slip_s)) for frame in frames]
        return (frames[frame.frame_number - 1] for frame in harness.deliver_frames(delayed_frames))

    harness.run_camera(monkeypatch, open_stream)
    assert np.diff(aligned_times_s).max() < slip_s + 1.5
    assert aligned_times_s[-1] == pytest.approx(40, abs=0.3)


@pytest.mark.parametrize("clock_rate", [0.9, 1.2, 2.4])
def test_frame_times_follow_the_local_clock_despite_camera_clock_skew(monkeypatch, frames, clock_rate):
    frame_times_s = run_with_timestamps(monkeypatch, frames, lambda time_s: clock_rate * time_s)
    assert len(frame_times_s) > 0.85 * 40 * FPS
    assert np.abs(frame_times_s[:, 1] - frame_times_s[:, 0]).max() <= 1.001
    assert np.median(np.diff(frame_times_s[:, 1])) == pytest.approx(1 / FPS, rel=0.11)


def test_growing_backlog_causes_a_reconnection(monkeypatch, frames):
    harness = RunnerHarness(40)
    connect_times_s = []
    monkeypatch.setattr(live.CameraPipeline, "process_frame", lambda *_: None)

    def open_stream():
        connect_times_s.append(harness.time_s)
        for frame in frames:
            harness.sleep(1.5 / FPS)
            yield frame

    harness.run_camera(monkeypatch, open_stream)
    assert connect_times_s[1] == pytest.approx(3 * live.RECONNECT_LAG_THRESHOLD_S, abs=1.5)
