"""The bytes of a saved model: a preamble, aligned arrays, and a JSON header that describes them."""

import io
import json
import math
import os
import struct
import threading
import zlib
from collections.abc import Iterator
from mmap import ACCESS_READ, mmap as MemoryMap
from typing import Any

import numpy as np

from recfast.errors import Argument, FileError, MissingFileError
from recfast.kernels.linalg.matrices import allocate_aligned
from recfast.persistence.migrations import migrate_header
from recfast.runtime.atomic_file import PathLike, as_path, open_atomic
from recfast.runtime.parallel import run_tasks
from recfast.runtime.resources import require_memory
from recfast.runtime.validation import Array

MAGIC = b"\x89recfast"
FORMAT_VERSION = 2
PREAMBLE = struct.Struct("<8sIIQQ")  # magic, version, the header's CRC-32, the header's size, the arrays' size
ALIGNMENT = 64
BLOCK_BYTES = 16 << 20  # an array has one checksum per block, so that threads can verify it in parallel
DTYPES = ("<f4", "<f8", "<i4", "<i8", "<u8", "|u1", "|b1")


def write_container(path: PathLike, header: dict[str, Any], arrays: list[Array]) -> None:
    """Write `arrays` and `header`, with each array's dtype, shape, offset and checksums, atomically to `path`."""
    arrays = [np.ascontiguousarray(array, array.dtype.newbyteorder("<")) for array in arrays]
    blocks = [block for array in arrays for block in _iter_blocks(array)]
    threads = None if sum(map(len, blocks)) > BLOCK_BYTES // 4 else 1
    checksums = iter(run_tasks(lambda index: zlib.crc32(blocks[index]), len(blocks), threads))
    array_entries, body_size = [], 0
    for array in arrays:
        array_checksums = [next(checksums) for _ in _iter_blocks(array)]
        array_entries.append(
            {"dtype": array.dtype.str, "shape": array.shape, "offset": body_size, "crc32": array_checksums}
        )
        body_size += _round_up_to_alignment(array.nbytes)
    header_bytes = json.dumps(header | {"arrays": array_entries}, allow_nan=False, separators=(",", ":")).encode()
    with open_atomic(path) as stream:
        preamble = PREAMBLE.pack(MAGIC, FORMAT_VERSION, zlib.crc32(header_bytes), len(header_bytes), body_size)
        stream.write(preamble.ljust(ALIGNMENT, b"\0"))
        for array in arrays:
            stream.writelines(_iter_blocks(array))
            stream.write(bytes(-array.nbytes % ALIGNMENT))
        stream.write(header_bytes)


def read_container(path: PathLike, threads: int | None, *, mmap: bool = False) -> tuple[dict[str, Any], list[Array]]:
    """Return the header, migrated to the current version, and the checksummed read-only arrays; mapped if `mmap`."""
    try:
        with as_path(path).open("rb", buffering=0) as file:
            reader = _Reader(path, file)
            try:
                return _read_contents(reader, threads, mmap)
            except FileError:
                reader.require_unmodified()
                raise
    except FileError:
        raise
    except FileNotFoundError:
        raise MissingFileError(f"{path} does not exist") from None
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror or error}") from None


def is_saved_model(path: PathLike) -> bool:
    """Return whether `path` is a file that starts with `MAGIC`."""
    if not as_path(path).is_file():
        return False
    with as_path(path).open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC


class _Reader:
    """Positional reads of one open file, from several threads."""

    def __init__(self, path: PathLike, file: io.FileIO) -> None:
        self.path, self.file, self.initial_status = path, file, os.fstat(file.fileno())
        self._seek_lock = threading.Lock()

    def read_into(self, buffer: memoryview, offset: int) -> None:
        """Fill `buffer` with the bytes from `offset`."""
        while buffer:
            if hasattr(os, "preadv"):
                byte_count = os.preadv(self.file.fileno(), [buffer], offset)
            else:
                with self._seek_lock:
                    self.file.seek(offset)
                    byte_count = self.file.readinto(buffer)
            if not byte_count:
                raise FileError(f"{self.path} is truncated: it has no data at byte {offset:,}")
            buffer, offset = buffer[byte_count:], offset + byte_count

    def require_unmodified(self) -> None:
        """Raise `FileError` if the file's size or modification time has changed since it was opened."""
        before, after = self.initial_status, os.fstat(self.file.fileno())
        if (before.st_size, before.st_mtime_ns) != (after.st_size, after.st_mtime_ns):
            raise FileError(
                f"{self.path} was truncated or rewritten while it was being read: load it again when the write is done"
            ) from None


def _read_contents(reader: _Reader, threads: int | None, mmap: bool) -> tuple[dict[str, Any], list[Array]]:
    path, file = reader.path, reader.file
    preamble = file.read(ALIGNMENT)
    version, checksum, header_size, body_size = _read_preamble(path, preamble, reader.initial_status.st_size)
    if not mmap:
        require_memory(body_size + header_size, f"loading {path}", t"pass {Argument('mmap', True)} to map the file")
    header_bytes = bytearray(header_size)
    reader.read_into(memoryview(header_bytes), ALIGNMENT + body_size)
    if zlib.crc32(header_bytes) != checksum:
        raise FileError(f"{path} is corrupt: its header does not match its checksum")
    try:
        header = migrate_header(json.loads(header_bytes), version)
        if mmap:
            memory = memoryview(MemoryMap(file.fileno(), ALIGNMENT + body_size, access=ACCESS_READ))[ALIGNMENT:]
        else:
            memory = allocate_aligned((body_size,), np.dtype(np.uint8)).data
        body = np.frombuffer(memory.toreadonly(), np.uint8)
        arrays = [_view_array(body, entry) for entry in header["arrays"]]
        blocks = [
            (entry["offset"] + index * BLOCK_BYTES, len(block), block_checksum)
            for array, entry in zip(arrays, header["arrays"], strict=True)
            for index, (block, block_checksum) in enumerate(zip(_iter_blocks(array), entry["crc32"], strict=True))
        ]
        if sum(array.nbytes for array in arrays) > body_size:
            raise ValueError("its arrays overlap")
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
        raise FileError(f"{path} is corrupt: its header is invalid ({error})") from None

    def load_block(index: int) -> None:
        offset, byte_count, expected_checksum = blocks[index]
        block = memory[offset : offset + byte_count]
        if not mmap:
            reader.read_into(block, ALIGNMENT + offset)
        if zlib.crc32(block) != expected_checksum:
            raise FileError(f"{path} is corrupt: its data does not match its checksums")

    run_tasks(load_block, len(blocks), threads if body_size > BLOCK_BYTES else 1)
    return header, arrays


def _read_preamble(path: PathLike, preamble: bytes, file_size: int) -> tuple[int, int, int, int]:
    if not preamble or not MAGIC.startswith(preamble[: len(MAGIC)]):
        raise FileError(f"{path} is {'not a recfast model' if preamble else 'empty'}")
    if len(preamble) < ALIGNMENT:
        raise FileError(f"{path} is truncated: it has only {len(preamble)} bytes")
    _, version, checksum, header_size, body_size = PREAMBLE.unpack_from(preamble)
    if version > FORMAT_VERSION:
        raise FileError(
            f"{path} has format version {version}, newer than the {FORMAT_VERSION} that this recfast reads: upgrade it"
        )
    expected_size = ALIGNMENT + body_size + header_size
    if file_size != expected_size or version < 1:
        problem = "truncated" if file_size < expected_size else "corrupt"
        raise FileError(f"{path} is {problem}: it has {file_size:,} bytes, and should have {expected_size:,}")
    return version, checksum, header_size, body_size


def _view_array(body: Array, entry: dict[str, Any]) -> Array:
    dtype, shape, offset = entry["dtype"], entry["shape"], entry["offset"]
    if dtype not in DTYPES or offset % ALIGNMENT or min(offset, *shape) < 0 or max(shape) > 2**40:
        raise ValueError(f"an array has the dtype {dtype!r}, shape {shape} and offset {offset}")
    array: Array = body[offset : offset + math.prod(shape) * np.dtype(dtype).itemsize].view(dtype).reshape(shape)
    return array


def _iter_blocks(array: Array) -> Iterator[Any]:
    data = array.reshape(-1).view(np.uint8)
    return (data[start : start + BLOCK_BYTES].data for start in range(0, len(data), BLOCK_BYTES))


def _round_up_to_alignment(n_bytes: int) -> int:
    return n_bytes + -n_bytes % ALIGNMENT
