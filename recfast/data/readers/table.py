"""Reading files into one table, each through the adapter for its format."""

import bisect
import contextlib
import io
import itertools
import math
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from recfast.data.columns import ColumnRequest
from recfast.data.readers.paths import Paths, find_files, get_partition_values
from recfast.data.readers.sheets import open_sheet
from recfast.data.readers.source import FileOptions, Source, read_blocks
from recfast.data.readers.typed import JsonFile, ParquetFile
from recfast.data.table import Chunk, Column, Dictionary, Location, Table, Text, to_objects
from recfast.errors import Argument, FileError, InputError, RecfastError
from recfast.runtime.validation import check_threads

UNSUPPORTED_COMPRESSIONS = {b"BZh9": "bzip2", b"\xfd7zX": "xz", b"\x28\xb5\x2f\xfd": "Zstandard"}
JSON_START = re.compile(rb'\s*(\[\s*)?\{\s*"')


def read_table(
    paths: Paths, options: FileOptions, request: ColumnRequest, threads: int | None, min_rows: float = math.inf
) -> Table:
    """Read the columns that `request` selects from `paths`. Reading stops once there are `min_rows` rows."""
    files, threads = find_files(paths), check_threads(threads)
    columns: dict[str, Column] = {}
    unused_columns: dict[str, None] = {}
    source_starts: list[int] = []
    batch_starts = [0]
    batch_lines: list[tuple[Callable[[int], Location], Any]] = []

    def locate_row(row: int) -> Location:
        batch_index = bisect.bisect(batch_starts, row) - 1
        locate_line, lines = batch_lines[batch_index]
        return locate_line(int(lines[row - batch_starts[batch_index]]))

    for path in files:
        partitions = get_partition_values(path)
        file_request = replace(request, partitions=tuple(partitions))
        with _open_source(path, options, file_request) as source:
            header = source.header
            if request.is_id_list and len(header) == 1:
                column_indices = dict.fromkeys(request.roles, 0)
            else:
                column_indices = file_request.find_column_indices(header, source.name)
            names = header + [name for name in partitions if name not in header]
            unused_columns |= {
                name: None for index, name in enumerate(names) if name and index not in column_indices.values()
            }
            if source_starts and (roles := column_indices.keys() ^ columns.keys()):
                role = min(roles).replace("clock", "time")
                hint = t"pass its column name, or pass {Argument(role, False)}"
                raise InputError(f"only one of {files[0]} and {path} has a {role} column", file=str(path), hint=hint)
            source_starts.append(batch_starts[-1])
            chunks: dict[str, list[Chunk]] = {role: [] for role in column_indices}
            for batch in source.read_batches(
                [index for index in column_indices.values() if index < len(header)], threads
            ):
                if n_rows := len(batch.lines):
                    for role, index in column_indices.items():
                        if index < len(header):
                            chunks[role] += map(_narrow_integers, batch.chunks[index])
                        else:
                            chunks[role].append(_repeat_cell(partitions[names[index]], n_rows))
                    batch_starts.append(batch_starts[-1] + n_rows)
                    batch_lines.append((source.locate_line, batch.lines))
                if batch_starts[-1] >= min_rows:
                    break
        for role, index in column_indices.items():
            column = columns.get(role) or Column(
                names[index],
                role,
                [],
                locate_row,
                separator=source.separator,
                is_headerless=source.is_headerless,
                is_guessed=request.roles.get(role) is None,
            )
            column.chunks.extend(chunks[role])
            has_string_type = source.separator is None and index < len(header) and any(map(_has_strings, chunks[role]))
            separator = ";" if source.separator == ";" else column.separator
            columns[role] = replace(
                column, has_string_type=column.has_string_type or has_string_type, separator=separator
            )
    return Table(columns, tuple(unused_columns), source_starts)


def _narrow_integers(chunk: Chunk) -> Chunk:
    """Halve the memory of int64 cells that fit int32, as all chunks are held until the last is read."""
    if not (isinstance(chunk, np.ndarray) and chunk.dtype == np.int64):
        return chunk
    narrow = chunk.astype(np.int32)
    return narrow if np.array_equal(narrow, chunk) else chunk


def _repeat_cell(cell: str, n_rows: int) -> Chunk:
    return Dictionary(to_objects([cell]), np.zeros(n_rows, np.int32))


def _has_strings(chunk: Chunk) -> bool:
    if isinstance(chunk, Dictionary):
        return any(isinstance(cell, str | bytes) and cell.strip() for cell in chunk.values)
    return isinstance(chunk, Text)


@contextlib.contextmanager
def _open_source(path: Path, options: FileOptions, request: ColumnRequest) -> Iterator[Source]:
    """Open `path` in the format that its magic bytes indicate, and check that it is not truncated during the read."""
    name = str(path)
    try:
        with path.open("rb") as file:
            size, magic = os.fstat(file.fileno()).st_size, file.peek(4)[:4]
            if magic in UNSUPPORTED_COMPRESSIONS:
                raise InputError(
                    f"{name} is compressed with {UNSUPPORTED_COMPRESSIONS[magic]}",
                    file=name,
                    hint="decompress it, or use gzip",
                )
            is_parquet = magic == b"PAR1" and not file.peek(5)[4:5].isalnum()
            with contextlib.closing(blocks := read_blocks(file, name, options.encoding)):
                if is_parquet or magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
                    content = file if file.seekable() else io.BytesIO(file.read())
                    yield ParquetFile(content, name) if is_parquet else open_sheet(content, name, options, request)
                elif match := JSON_START.match(first_block := next(blocks, b"")):
                    yield JsonFile(name, itertools.chain([first_block], blocks), bool(match[1]), request)
                else:
                    from recfast.data.readers.delimited import DelimitedFile  # deferred: it imports pyarrow

                    yield DelimitedFile(name, itertools.chain([first_block], blocks), options, request)
                if path.is_file() and os.fstat(file.fileno()).st_size < size:
                    raise FileError(f"{name} was truncated while it was being read", file=name)
    except RecfastError:
        raise
    except OSError as error:
        raise FileError(f"cannot read {name}: {error.strerror or error}", file=name) from None
