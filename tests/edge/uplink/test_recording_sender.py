"""A recorded camera chains its envelopes, waits for acknowledgements, and retains only the frames that alerts need."""

from types import SimpleNamespace

from common.protocol.messages import SNAPSHOT_BATCH_COUNT, Ack, Batch, SnapshotRequest, ViewMetadata
from edge.uplink.recording_sender import RecordingSender


def create_sender(batch_count, incoming_messages):
    """Return a sender that has sent `batch_count` batches and will pop `incoming_messages`, and what it has sent."""
    sent_messages = []
    uplink = SimpleNamespace(send=sent_messages.append, receive=lambda: incoming_messages.pop(0))
    sender = RecordingSender("east", uplink)
    frame = SimpleNamespace(to_jpeg=lambda: b"jpeg")
    for sequence_number in range(1, batch_count + 1):
        sender.submit_batch(Batch("east", 0, sequence_number, sequence_number, ViewMetadata(None, 1)), frame)
    return sender, sent_messages


def make_ack(sequence_number):
    return Ack((0, sequence_number), (0, sequence_number))


def test_each_envelope_names_the_previous_batch():
    _, envelopes = create_sender(3, [])
    assert [envelope.previous_position for envelope in envelopes] == [(0, 0), (0, 1), (0, 2)]


def test_sender_blocks_until_the_pending_count_is_within_the_limit():
    incoming_messages = [make_ack(1), make_ack(3), make_ack(4)]
    sender, _ = create_sender(5, incoming_messages)
    sender.wait_for_acks(max_pending_count=2)
    assert incoming_messages == [make_ack(4)]


def test_frames_are_released_once_no_alert_can_request_them():
    oldest_retained = 10 - SNAPSHOT_BATCH_COUNT + 1
    requests = [SnapshotRequest(oldest_retained - 1), SnapshotRequest(oldest_retained)]
    sender, sent_messages = create_sender(10, [make_ack(9), *requests, make_ack(10)])
    sender.wait_for_acks(max_pending_count=0)
    assert [reply.jpeg for reply in sent_messages[-2:]] == [None, b"jpeg"]
