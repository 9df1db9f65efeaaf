"""Chunked iteration, and the semaphore that limits concurrent chunks."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier, BrokenBarrierError

import pytest

from common.runtime.errors import CrowdwatchError
from edge.runners.chunks import ProcessSemaphore, iter_chunks


def test_chunks_respect_both_limits_and_keep_items_before_an_error():
    def generate_items():
        yield from [1, 1, 1, 1, 50, 1]
        raise CrowdwatchError("truncated")

    chunks = []
    with pytest.raises(CrowdwatchError):
        for chunk in iter_chunks(generate_items(), int, max_item_count=3, max_bytes=100):
            chunks.append(chunk)
    assert chunks == [[1, 1, 1], [1, 50], [1]]


@pytest.mark.parametrize(("worker_count", "expected_concurrent"), [(2, True), (3, False)])
def test_semaphore_limits_concurrency_to_its_slot_count(tmp_path, worker_count, expected_concurrent):
    semaphore = ProcessSemaphore(tmp_path / "slots")
    barrier = Barrier(worker_count, timeout=10 if expected_concurrent else 0.3)

    def wait_for_other_workers(_):
        with semaphore.acquire_slot():
            try:
                return barrier.wait() >= 0
            except BrokenBarrierError:
                return False

    with semaphore.create_slots(2), ThreadPoolExecutor(worker_count) as pool:
        assert set(pool.map(wait_for_other_workers, range(worker_count))) == {expected_concurrent}
