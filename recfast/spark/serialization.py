"""Python values as a stream of small chunks, so that the JVM never allocates an array the size of a value."""

import io
import pickle
from collections.abc import Iterable, Iterator
from types import SimpleNamespace
from typing import Any

from recfast.spark.dependencies import cloudpickle

CHUNK_BYTES = 256 << 10  # below the smallest humongous allocation of the G1 collector


def serialize(values: Iterable[Any]) -> Iterator[memoryview]:
    """Pickle each value into non-empty chunks of at most `CHUNK_BYTES`. Large arrays are not copied."""
    for value in values:
        buffers: list[Any] = []
        cloudpickle.dump(value, SimpleNamespace(write=buffers.append), protocol=5)
        for buffer in buffers:
            view = pickle.PickleBuffer(buffer).raw()
            yield from (view[start : start + CHUNK_BYTES] for start in range(0, len(view), CHUNK_BYTES))


def deserialize(chunks: Iterable[Any]) -> Iterator[Any]:
    """Unpickle the values of one or more concatenated `serialize` streams. Chunk boundaries may differ."""
    stream = io.BufferedReader(_ChunkReader(chunks))
    while stream.peek(1):
        yield pickle.load(stream)


class _ChunkReader(io.RawIOBase):
    """A readable stream over non-empty byte chunks."""

    def __init__(self, chunks: Iterable[Any]) -> None:
        self._chunks, self._unread = iter(chunks), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        chunk = self._unread or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(chunk))
        buffer[:size], self._unread = chunk[:size], chunk[size:]
        return size
