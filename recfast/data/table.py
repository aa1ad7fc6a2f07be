"""The internal representation of every source: chunked columns, and the source location of each row."""

import bisect
import collections
import datetime
import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, NoReturn

import numpy as np

from recfast.data.ids import is_missing
from recfast.errors import InputError, Message
from recfast.kernels.indexing import ROWS_PER_BATCH, factorize, factorize_strings, take
from recfast.kernels.linalg.matrices import compute_offsets
from recfast.runtime.validation import Array, as_contiguous


class Text(NamedTuple):
    """Strings in Arrow's layout: cell `n` is the UTF-8 from `offsets[n]` to `offsets[n + 1]`. Null is empty."""

    offsets: Array
    data: Array


class Dictionary(NamedTuple):
    """Cell `n` is `values[codes[n]]`, or missing where that int32 code is -1. Values may repeat or be unused."""

    values: Array
    codes: Array

    def select(self, rows: Array | None) -> Dictionary:
        """Return the given `rows`, or all rows if None, with the unused values removed."""
        codes = self.codes if rows is None else take(self.codes, rows)
        is_used = np.zeros(len(self.values) + 1, np.bool_)  # missing cells (-1) set the extra last element
        for start in range(0, len(codes), ROWS_PER_BATCH):  # in batches, because NumPy copies the codes to int64
            is_used[codes[start : start + ROWS_PER_BATCH]] = True
        if is_used[:-1].all():
            return Dictionary(self.values, codes)
        return Dictionary(
            self.values[is_used[:-1]], expand_values(np.cumsum(is_used[:-1], dtype=np.int32) - 1, codes, -1)
        )


type Chunk = Array | Text | Dictionary
"""An array holds numbers or datetime64 in UTC, and may be masked."""


class Location(NamedTuple):
    """The source location of a row: a label for messages, and the fields of an error."""

    label: str
    file: str | None = None
    line: int | None = None


@dataclass(frozen=True)
class Column:
    """The cells of one column, across all source files."""

    name: str
    role: str
    chunks: list[Chunk]
    locate: Callable[[int], Location]
    has_string_type: bool = False
    """Whether a source declares a string type, so that strings of digits are not converted to integers."""
    separator: str | None = None
    is_headerless: bool = False
    is_guessed: bool = False
    """Whether the column was detected by an alias."""
    rows: Array | None = None
    """The indices of the kept rows, or None for all rows."""

    def to_array(self) -> Array | None:
        """Return the kept cells as a new array if the chunks are all numeric or all datetime64 arrays; else None."""
        arrays = [chunk for chunk in self.chunks if isinstance(chunk, np.ndarray)]
        if len(arrays) < max(len(self.chunks), 1) or len({array.dtype.kind == "M" for array in arrays}) > 1:
            return None
        array: Array = np.ma.concatenate(arrays) if any(map(np.ma.is_masked, arrays)) else np.concatenate(arrays)
        array = array if self.rows is None else array[self.rows]
        return array if np.ma.is_masked(array) else np.asarray(array)

    def to_dictionary(self, threads: int | None, presort: bool = False) -> Dictionary:
        """Dictionary-encode the kept cells. The values are numbers if all have one dtype, or else objects."""
        parts = []
        for chunk_type, chunks in itertools.groupby(self.chunks, _get_chunk_type):
            group: list[Any] = list(chunks)
            if chunk_type is Text:
                strings, codes = factorize_strings(group, threads, presort)
                parts.append(Dictionary(to_objects(strings), codes))
            else:
                parts += group if chunk_type is Dictionary else [_factorize_array(group, threads)]
        if len(parts) == 1 and self.rows is None and not isinstance(self.chunks[0], Dictionary):
            return parts[0]
        starts = np.cumsum([0, *(len(part.values) for part in parts)], dtype=np.int32)
        is_uniform = len({part.values.dtype for part in parts}) == 1
        values = [part.values if is_uniform else convert_to_objects(part.values) for part in parts]
        shifted = [np.where(part.codes < 0, part.codes, part.codes + start) for part, start in zip(parts, starts)]  # noqa: B905
        merged = Dictionary(np.concatenate(values or [to_objects([])]), np.concatenate(shifted or [starts[:0]]))
        return merged.select(self.rows)

    def to_list(self) -> list[Any]:
        """Return the kept cells as Python objects, with None where one is missing."""
        values, codes = self.to_dictionary(1)
        cells = to_objects([None if is_missing(cell) else cell for cell in convert_to_objects(values).tolist()])
        return list(expand_values(cells, codes, None))

    def get_cell(self, index: int) -> Any:
        """Return the kept cell at `index`, trimmed; or None if it is missing or `index` is out of range."""
        starts = list(itertools.accumulate(map(count_cells, self.chunks), initial=0))
        if index >= (starts[-1] if self.rows is None else len(self.rows)):
            return None
        row = self._get_row(index)
        chunk_index = bisect.bisect(starts, row) - 1
        chunk, row = self.chunks[chunk_index], row - starts[chunk_index]
        if isinstance(chunk, Text):
            chunk = Text(chunk.offsets[row : row + 2], chunk.data)
        elif isinstance(chunk, Dictionary):
            chunk = Dictionary(chunk.values, chunk.codes[row : row + 1])
        else:
            chunk = chunk[row : row + 1]
        (cell,) = replace(self, chunks=[chunk], rows=None).to_list()
        return (cell.strip() or None) if isinstance(cell, str) else cell

    def get_location(self, index: int) -> Location:
        """Return the source location of the kept cell at `index`."""
        return self.locate(self._get_row(index))

    def reject(self, index: int, problem: Message, hint: Message | None = None) -> NoReturn:
        """Raise `InputError` for the kept cell at `index`."""
        value, (label, file, line) = self.get_cell(index), self.get_location(index)
        value = value.item() if isinstance(value, np.generic) else value
        value_text = "a missing value" if value is None else repr(value)[:80]
        message = t"{label}, column {self.name!r}: {value_text} {problem}"
        raise InputError(message, parameter=self.role, value=value, file=file, line=line, hint=hint)

    def _get_row(self, index: int) -> int:
        return int(index if self.rows is None else self.rows[index])


@dataclass(frozen=True)
class Table:
    """The requested columns, keyed by role, and the names of the unused columns."""

    columns: dict[str, Column]
    unused_columns: tuple[str, ...] = ()
    source_starts: Sequence[int] = field(default=(0,))
    """The first row of each file."""


def count_cells(chunk: Chunk) -> int:
    """Return the number of rows in `chunk`."""
    if isinstance(chunk, Text):
        return len(chunk.offsets) - 1
    return len(chunk.codes if isinstance(chunk, Dictionary) else chunk)


def expand_values(values: Array, codes: Array, missing: Any, threads: int | None = None) -> Array:
    """Return `values[codes]`, with `missing` for the code -1."""
    if codes.min(initial=0) >= 0:
        return take(values, codes, threads)
    expanded: Array = np.append(values, np.array([missing], values.dtype))[codes]
    return expanded


def to_objects(cells: Sequence[Any]) -> Array:
    """Convert `cells` to a one-dimensional object array, even if they are lists."""
    return np.fromiter(cells, object, len(cells))


def convert_to_objects(values: Array) -> Array:
    """Convert `values` to Python objects. Narrow floats keep their type, so that an id's precision can be checked."""
    if values.dtype.kind == "f" and values.itemsize < 8:
        return to_objects(list(values))
    return (values.astype("M8[us]") if values.dtype.kind == "M" else values).astype(object, copy=False)


def build_chunk(cells: Sequence[Any]) -> Chunk:
    """Build a chunk from the Python objects `cells`."""
    types = set(map(type, cells))
    if types == {float} or (types == {int} and min(cells) >= -(2**63) and max(cells) < 2**63):
        return np.array(cells, np.float64 if types == {float} else np.int64)
    if not types <= {str, int, float, type(None), datetime.datetime, datetime.date}:  # True equals 1, lists do not hash
        return Dictionary(to_objects(cells), np.arange(len(cells), dtype=np.int32))
    code_by_cell: dict[Any, int] = collections.defaultdict(itertools.count().__next__)
    codes = np.empty(len(cells), np.int32)
    for start in range(0, len(cells), ROWS_PER_BATCH):  # in batches, so that Ctrl-C is handled promptly
        codes[start : start + ROWS_PER_BATCH] = list(
            map(code_by_cell.__getitem__, cells[start : start + ROWS_PER_BATCH])
        )
    return Dictionary(to_objects(list(code_by_cell)), codes)


def build_text_chunk(cells: list[str]) -> Text:
    """Build a `Text` chunk from `cells`, which must not contain lone surrogates."""
    data = np.frombuffer((joined := "".join(cells)).encode(), np.uint8)
    sizes = map(len, cells if len(joined) == len(data) else map(str.encode, cells))
    return Text(compute_offsets(np.fromiter(sizes, np.int64, len(cells))), data)


def _get_chunk_type(chunk: Chunk) -> Any:
    if not isinstance(chunk, np.ndarray):
        return type(chunk)
    return int if chunk.dtype.kind == "i" else chunk.dtype


def _factorize_array(arrays: list[Array], threads: int | None) -> Dictionary:
    is_masked = any(map(np.ma.is_masked, arrays))
    concatenate = functools.partial(np.concatenate, dtype=np.int64 if arrays[0].dtype.kind == "i" else None)
    array = arrays[0]
    if len(arrays) > 1:
        array = np.ma.concatenate(arrays) if is_masked else concatenate(arrays)
    dtype_kind, unmasked = array.dtype.kind, np.ma.compressed(array) if is_masked else np.asarray(array)
    widened = as_contiguous(
        unmasked, unmasked.dtype if dtype_kind in "mM" else np.dtype(f"{dtype_kind.replace('b', 'i')}8")
    )
    distinct, codes = factorize(widened if dtype_kind in "iub" else widened.view(np.int64), threads)
    values = distinct.view(widened.dtype).astype(array.dtype, copy=False)
    if not is_masked:
        return Dictionary(values, codes)
    all_codes = np.full(len(array), -1, np.int32)
    all_codes[~np.ma.getmaskarray(array)] = codes
    return Dictionary(values, all_codes)
