"""The uplink's data rate."""

from dataclasses import replace
from statistics import fmean

from common.config.camera import CameraSettings
from common.protocol.messages import BatchEnvelope, CameraTelemetry, Heartbeat, pack_message
from edge.batcher import Batcher
from edge.camera import CameraPipeline
from edge.sources.video import read_video
from edge.uplink.sender import HEARTBEAT_INTERVAL_S

OVERHEAD_BYTES = 33 + 9 + 52  # CURVE, ZeroMQ's framing, and the TCP and IP headers of each message


def test_camera_with_twenty_people_sends_at_most_one_kilobyte_per_second(data):
    camera = CameraPipeline(CameraSettings())
    batcher = Batcher("north-concourse", None, epoch=3)
    heartbeat = Heartbeat("north-concourse", 1e6, 1.8e9, telemetry=CameraTelemetry(10.0, 1000, 0.01, 1))
    heartbeat_bytes_per_s = (len(pack_message(heartbeat)) + OVERHEAD_BYTES) / HEARTBEAT_INTERVAL_S
    person_counts = []
    sizes_bytes = []
    for frame in read_video(data / "video/pets-s2l2.mp4", fps=None):
        observation = camera.process_frame(replace(frame, time_s=1.8e9 + frame.time_s))
        if not observation:
            continue
        batch = batcher.build_batch(replace(observation, frame_times_s=[]))
        person_count = len(set(batch.points[:, 0]))
        if 15 <= person_count <= 25:
            envelope = BatchEnvelope(batch.position, pack_message(batch))
            person_counts.append(person_count)
            sizes_bytes.append(len(pack_message(envelope)) + OVERHEAD_BYTES + heartbeat_bytes_per_s)
    assert len(sizes_bytes) >= 10
    mean_person_count = fmean(person_counts)
    bytes_per_s = fmean(sizes_bytes)
    print(f"{bytes_per_s:.0f} bytes per second with {mean_person_count:.1f} people")
    assert bytes_per_s * 20 / mean_person_count <= 1000
