"""Adapters for Parquet and JSON, whose values are typed."""

import contextlib
import itertools
import json
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from recfast.data.arrow import to_chunks
from recfast.data.columns import ColumnRequest
from recfast.data.readers.source import Batch, Source
from recfast.data.table import Chunk, build_chunk, build_text_chunk
from recfast.errors import InputError, import_optional


class ParquetFile(Source):
    """A Parquet file."""

    line_label = "row"

    def __init__(self, file: IO[bytes], name: str) -> None:
        self.name = name
        with self._convert_errors():
            parquet = import_optional("pyarrow.parquet", "pyarrow", "reading files")
            self._file = parquet.ParquetFile(file, pre_buffer=False)
            self.header = self._file.schema_arrow.names

    def read_batches(self, indices: list[int], threads: int | None) -> Iterator[Batch]:
        """Yield each row group."""
        names, line = [self.header[index] for index in indices], 1
        for group in range(self._file.num_row_groups):
            with self._convert_errors():
                rows = self._file.read_row_group(group, list(dict.fromkeys(names)), use_threads=threads != 1)
                rows.validate()
                chunks = {index: to_chunks(rows.column(name)) for index, name in zip(indices, names, strict=True)}
            yield Batch(chunks, range(line, line := line + len(rows)))

    @contextlib.contextmanager
    def _convert_errors(self) -> Iterator[None]:
        try:
            yield
        except (
            import_optional("pyarrow", "pyarrow", "reading files").ArrowException,
            OSError,
            UnicodeError,
            KeyError,
        ) as error:
            raise InputError(f"{self.name} cannot be read as Parquet: {error}", file=self.name) from None


class JsonFile(Source):
    """JSON Lines, or a JSON array of objects. Its columns are the keys of all the objects.

    pyarrow's reader would turn strings into dates, and reject a column that mixes numbers and strings.
    """

    def __init__(self, name: str, blocks: Iterator[bytes], is_array: bool, request: ColumnRequest) -> None:
        self.name, self.line_label = name, "record" if is_array else "line"
        self._batches: list[tuple[dict[str, Chunk], Any]] = []
        keys: dict[str, None] = {}
        for records, lines in self._parse_array(blocks) if is_array else self._parse_lines(blocks):
            if set(map(type, records)) - {dict}:
                line = next(line for line, record in zip(lines, records, strict=True) if not isinstance(record, dict))
                if is_array:
                    raise self._build_error(int(line), "each element of a JSON array must be an object")
                raise self._build_error(int(line), "JSON Lines requires one complete JSON object on each line")
            batch_keys = dict.fromkeys(itertools.chain.from_iterable(records))
            keys |= batch_keys
            used_keys = filter(request.may_select, batch_keys)
            chunks = {key: _build_json_chunk([record.get(key) for record in records]) for key in used_keys}
            self._batches.append((chunks, lines))
        self.header = list(keys)

    def read_batches(self, indices: list[int], threads: int | None) -> Iterator[Batch]:
        """Yield the blocks that were parsed."""
        for chunks, lines in self._batches:
            missing_chunk = np.ma.masked_all(len(lines), np.int64)
            yield Batch({index: [chunks.get(self.header[index], missing_chunk)] for index in indices}, lines)

    def _parse_array(self, blocks: Iterator[bytes]) -> Iterator[tuple[list[Any], Any]]:
        try:
            records = json.loads(b"".join(blocks))
        except (json.JSONDecodeError, RecursionError) as error:
            self.line_label = "line"
            raise self._build_error(
                getattr(error, "lineno", 1), f"invalid JSON ({getattr(error, 'msg', error)})"
            ) from None
        yield records, range(1, len(records) + 1)

    def _parse_lines(self, blocks: Iterator[bytes]) -> Iterator[tuple[list[Any], Any]]:
        first_line, decode = 1, json.JSONDecoder().raw_decode
        for block in blocks:
            texts, records = list(map(str.strip, block.decode().split("\n"))), []
            lines = first_line + np.flatnonzero(np.fromiter(map(bool, texts), np.bool_, len(texts)))
            with contextlib.suppress(ValueError, RecursionError):
                for text in filter(None, texts):
                    record, end = decode(text)
                    records.append(record if end == len(text) else None)
            yield records + [None] * (len(lines) - len(records)), lines
            first_line += len(texts) - 1

    def _build_error(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.locate_line(line).label}: {problem}", file=self.name, line=line)


def _build_json_chunk(cells: list[Any]) -> Chunk:
    """Build a chunk from `cells`. Strings become `Text`, so that they are factorized once across all blocks."""
    if set(map(type, cells)) == {str} and cells[0].strip():
        with contextlib.suppress(UnicodeEncodeError):  # JSON can encode a lone surrogate
            return build_text_chunk(cells)
    return build_chunk(cells)
