"""The batch protocol without sockets: order, duplicates and acknowledgements."""

import random

import pytest

from common.protocol.messages import (
    INITIAL_POSITION,
    Ack,
    Batch,
    BatchEnvelope,
    InvalidMessageError,
    ViewMetadata,
    pack_message,
)
from coordinator.ingest.cursors import BatchCursors
from coordinator.ingest.order import ArrivalOrder, TimestampOrder
from coordinator.ingest.receiver import BatchReceiver
from coordinator.ingest.validation import MessageDecoder, MessageValidator

CAMERA_NAMES = ["east", "north", "west"]


class ReceiverHarness:
    """A `BatchReceiver` with `order` and `decoder`, and a consumer that evaluates and stores each batch."""

    def __init__(self, order, decoder):
        self.cursors = {name: BatchCursors(INITIAL_POSITION, INITIAL_POSITION) for name in CAMERA_NAMES}
        self.receiver = BatchReceiver(self.cursors.get, order, decoder)
        self.evaluated_keys = []

    def send_batch(self, camera, sequence_number, until_s, *, is_last=False):
        batch = Batch(camera, 0, sequence_number, until_s, ViewMetadata(None, 1), is_last=is_last)
        envelope = BatchEnvelope((0, sequence_number - 1), pack_message(batch))
        assert self.receiver.receive_message(camera.encode(), pack_message(envelope), 0.0) is None
        while accepted := self.receiver.pop_batch():
            assert accepted.needs_evaluation
            assert accepted.needs_storage
            cursors = self.cursors[accepted.batch.camera]
            cursors.evaluated_position = cursors.written_position = accepted.batch.position
            self.evaluated_keys.append((accepted.batch.until_s, accepted.batch.camera))

    def collect_acks(self, *, is_committed=True):
        self.receiver.acknowledge_batches(is_committed=is_committed)
        return dict(self.receiver.drain_replies())


@pytest.mark.parametrize("seed", range(10))
def test_timestamp_order_is_independent_of_arrival_order(seed):
    times_by_camera = {"east": [1, 2, 3, 9], "north": [2], "west": [0.5, 2, 2, 4, 5]}
    expected_keys = sorted((time_s, name) for name, times_s in times_by_camera.items() for time_s in times_s)
    arrivals = [name for _, name in expected_keys]
    random.Random(seed).shuffle(arrivals)
    order = TimestampOrder(CAMERA_NAMES)
    harness = ReceiverHarness(order, MessageDecoder())
    for index, name in enumerate(arrivals):
        assert not order.is_finished
        sequence_number = arrivals[: index + 1].count(name)
        times_s = times_by_camera[name]
        harness.send_batch(name, sequence_number, times_s[sequence_number - 1], is_last=sequence_number == len(times_s))
    assert harness.evaluated_keys == expected_keys
    assert order.is_finished


def test_timestamp_order_acknowledges_no_queued_batch():
    harness = ReceiverHarness(TimestampOrder(["east", "west"]), MessageDecoder())
    harness.send_batch("east", 1, 1.0)
    assert harness.collect_acks() == {}
    harness.send_batch("west", 1, 5.0)
    assert harness.collect_acks() == {b"east": Ack((0, 1), (0, 1))}


def test_arrival_order_ignores_duplicates_gaps_and_unknown_cameras():
    harness = ReceiverHarness(ArrivalOrder(), MessageValidator())
    for camera, sequence_number, until_s in [
        ("west", 1, 5),
        ("east", 1, 1),
        ("east", 1, 1),
        ("east", 3, 3),
        ("x", 1, 1),
    ]:
        harness.send_batch(camera, sequence_number, until_s)
    assert harness.evaluated_keys == [(5, "west"), (1, "east")]
    assert +harness.receiver.dropped_counts == {"unknown_camera": 1}


def test_stored_position_is_acknowledged_only_after_a_commit():
    harness = ReceiverHarness(ArrivalOrder(), MessageValidator())
    harness.send_batch("east", 1, 1.0)
    assert harness.collect_acks(is_committed=False) == {b"east": Ack((0, 0), (0, 1))}
    assert harness.collect_acks(is_committed=False) == {}
    assert harness.collect_acks() == {b"east": Ack((0, 1), (0, 1))}
    assert harness.collect_acks() == {}


@pytest.mark.parametrize(("decoder_class", "expected_times_s"), [(MessageDecoder, [-5, 1]), (MessageValidator, [1])])
def test_only_the_validator_skips_an_implausible_batch(decoder_class, expected_times_s):
    harness = ReceiverHarness(ArrivalOrder(), decoder_class())
    harness.send_batch("east", 1, -5.0)
    harness.send_batch("east", 2, 1.0)
    assert [time_s for time_s, _ in harness.evaluated_keys] == expected_times_s


def test_malformed_message_fails_a_recording_job():
    harness = ReceiverHarness(TimestampOrder(CAMERA_NAMES), MessageDecoder())
    with pytest.raises(InvalidMessageError):
        harness.receiver.receive_message(b"east", b"malformed", 0.0)
