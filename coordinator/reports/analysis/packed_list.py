"""A compressed list of records, which limits the memory used by a long recording's people and clusters."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec

CHUNK_SIZE = 256  # records compressed together
COMPRESSION_LEVEL = 1  # zlib's fastest


class CompressedList[T](Sequence[T]):
    """An append-only sequence of `record_type`, which msgspec must support, initialised with `records`."""

    def __init__(self, record_type: type[T], records: Iterable[T] = ()) -> None:
        self._record_type = record_type
        self._compressed_chunks: list[bytes] = []
        self._uncompressed_tail: list[T] = []
        self.extend(records)

    def extend(self, records: Iterable[T]) -> None:
        """Append `records`, and compress each chunk when it is full."""
        for record in records:
            self._uncompressed_tail.append(record)
            if len(self._uncompressed_tail) == CHUNK_SIZE:
                encoded_chunk = msgspec.msgpack.encode(self._uncompressed_tail)
                self._compressed_chunks.append(zlib.compress(encoded_chunk, COMPRESSION_LEVEL))
                self._uncompressed_tail = []

    def __len__(self) -> int:
        return CHUNK_SIZE * len(self._compressed_chunks) + len(self._uncompressed_tail)

    def __iter__(self) -> Iterator[T]:
        for chunk_index in range(len(self._compressed_chunks) + 1):
            yield from self._read_chunk(chunk_index)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[item_index] for item_index in range(len(self))[index]]
        item_index = range(len(self))[index]  # resolves a negative index, and raises IndexError
        chunk_index, offset = divmod(item_index, CHUNK_SIZE)
        return self._read_chunk(chunk_index)[offset]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"<{len(self)} of {self._record_type.__name__}>"

    def _read_chunk(self, chunk_index: int) -> list[T]:
        if chunk_index == len(self._compressed_chunks):
            return self._uncompressed_tail
        record_type: Any = self._record_type
        encoded_chunk = zlib.decompress(self._compressed_chunks[chunk_index])
        return msgspec.msgpack.decode(encoded_chunk, type=list[record_type])
