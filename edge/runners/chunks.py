"""Processing of recordings in chunks.

A stage that runs many times consecutively keeps its code and data in the CPU caches, which is a third faster than
interleaving the stages.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path


def iter_chunks[T](
    items: Iterable[T], get_size_bytes: Callable[[T], int], *, max_item_count: int, max_bytes: int
) -> Iterator[list[T]]:
    """Group `items` into lists of up to `max_item_count` items or about `max_bytes` bytes.

    `get_size_bytes` measures the latest item, which represents the others. If `items` raises, the incomplete chunk is
    yielded first.
    """
    chunk: list[T] = []
    try:
        for item in items:
            chunk.append(item)
            if len(chunk) >= max_item_count or len(chunk) * get_size_bytes(item) >= max_bytes:
                yield chunk
                chunk = []
    except Exception:
        yield chunk
        raise
    if chunk:
        yield chunk


class ProcessSemaphore:
    """Limits how many processes run concurrently. Each slot is one byte in the named pipe at `pipe_path`."""

    def __init__(self, pipe_path: Path) -> None:
        self._pipe_path = pipe_path

    @contextmanager
    def create_slots(self, count: int) -> Iterator[None]:
        """Provide `count` slots for the duration of the context: a pipe keeps its bytes only while it is open."""
        os.mkfifo(self._pipe_path, 0o600)
        with self._pipe_path.open("r+b", buffering=0) as pipe:
            pipe.write(bytes(count))
            yield

    @contextmanager
    def acquire_slot(self) -> Iterator[None]:
        """Block until a slot is free, and hold it for the duration of the context."""
        with self._pipe_path.open("r+b", buffering=0) as pipe:
            token = pipe.read(1)
            try:
                yield
            finally:
                pipe.write(token)
