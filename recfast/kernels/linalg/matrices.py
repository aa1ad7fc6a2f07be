"""The dense and CSR matrix types that the kernels read."""

from __future__ import annotations  # `help` would evaluate the names that only type checkers import

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from recfast.kernels._native import indexing
from recfast.kernels.indexing import count_keys, is_uniform, transpose_csr
from recfast.runtime.parallel import run_uneven_chunks
from recfast.runtime.resources import require_memory
from recfast.runtime.validation import (
    Array,
    as_contiguous,
    is_all_true,
)

if TYPE_CHECKING:
    from scipy import sparse

INT32, INT64 = np.dtype(np.int32), np.dtype(np.int64)
MIN_COLUMNS_FOR_COMPACTION = 1 << 16  # unused columns are dropped only if there are more than this


@dataclass(slots=True, eq=False)
class CSRMatrix:
    """A validated CSR matrix: int64 `indptr` from 0, and int32 `indices` strictly ascending in each row."""

    indptr: Array
    indices: Array
    data: Array
    n_columns: int

    @classmethod
    def from_dense(cls, matrix: Array) -> CSRMatrix:
        """Return the non-zero entries of a dense `matrix`."""
        stored = matrix != 0
        columns = np.broadcast_to(np.arange(matrix.shape[1], dtype=np.int32), matrix.shape)[stored]
        return cls(compute_offsets(np.count_nonzero(stored, axis=1)), columns, matrix[stored], matrix.shape[1])

    @classmethod
    def allocate(cls, indptr: Array, dtype: np.dtype[Any], n_columns: int) -> CSRMatrix:
        """Allocate uninitialized `indices` and `data` for the rows that `indptr` describes."""
        return cls(indptr, np.empty(indptr[-1], np.int32), np.empty(indptr[-1], dtype), n_columns)

    @classmethod
    def from_one_hot(cls, columns: Array, n_columns: int, dtype: np.dtype[Any]) -> CSRMatrix:
        """Return one row per element of `columns`, with a 1 in that column. The row of -1 is empty."""
        present = columns >= 0
        return cls(
            compute_offsets(present), columns[present].astype(np.int32), np.ones(present.sum(), dtype), n_columns
        )

    @property
    def shape(self) -> tuple[int, int]:
        """The row count and the column count."""
        return len(self), self.n_columns

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of `data`."""
        return self.data.dtype

    @property
    def size(self) -> int:
        """The number of stored entries."""
        return len(self.indices)

    def __len__(self) -> int:
        return len(self.indptr) - 1

    def __getitem__(self, rows: slice | Array) -> CSRMatrix:
        """Return a slice of rows, or the rows at an index array, where -1 gives an empty row."""
        if isinstance(rows, slice):
            start, stop, _ = rows.indices(n_rows := len(self.indptr) - 1)
            if stop - start == n_rows:
                return self
            indptr = self.indptr[start : stop + 1]
            entries = slice(indptr.item(0), indptr.item(-1))
            return CSRMatrix(indptr - entries.start, self.indices[entries], self.data[entries], self.n_columns)
        if row_slice := _as_slice(rows):
            return self[row_slice]
        row_indices, indptr = as_contiguous(rows, INT32), np.empty(len(rows) + 1, np.int64)
        indexing.gather_offsets(self.indptr, row_indices, indptr)
        return self._copy_rows(row_indices, CSRMatrix.allocate(indptr, self.dtype, self.n_columns))

    def _copy_rows(self, rows: Array, out: CSRMatrix) -> CSRMatrix:
        """Copy row `rows[n]` to row `n` of `out`, unless it is -1."""
        for entries, copies in ((self.indices, out.indices), (self.data, out.data)):
            source = as_contiguous(entries, copies.dtype).view(np.uint8)
            indexing.copy_rows(self.indptr, rows, out.indptr, source, copies.view(np.uint8), copies.itemsize)
        return out

    def is_binary(self) -> bool:
        """Return whether every stored value is 1."""
        return not len(self.data) or (self.data.item(0) == 1 and is_uniform(self.data))

    def count_row_entries(self) -> Array:
        """Return the number of stored entries in each row."""
        return self.indptr[1:] - self.indptr[:-1]

    def compute_row_sums(self, threads: int | None = 1) -> Array:
        """Return the float64 sum of each row. `data` must have a float dtype."""
        sums, values = np.empty(len(self)), as_contiguous(self.data, self.dtype)
        self._run_row_chunks(lambda indptr, rows: indexing.sum_rows(indptr, values, sums[rows]), threads)
        return sums

    def count_product_terms(self, other: CSRMatrix, threads: int | None = 1) -> Array:
        """Return the number of multiplications in each row of the product `self @ other`."""
        counts = np.empty(len(self.indptr) - 1, np.int64)
        if threads == 1 and len(counts) == 1:
            indexing.sum_row_sizes(self.indptr, self.indices, other.indptr, counts)
            return counts
        self._run_row_chunks(
            lambda indptr, rows: indexing.sum_row_sizes(indptr, self.indices, other.indptr, counts[rows]), threads
        )
        return counts

    def _run_row_chunks(self, task: Callable[[Array, slice], None], threads: int | None) -> None:
        run_uneven_chunks(
            lambda rows: task(self.indptr[rows.start : rows.stop + 1], rows), self.indptr, 1, 0.5, threads
        )

    def count_column_entries(self, mask: Array | None = None, threads: int | None = 1) -> Array:
        """Return the number of stored entries in each column; with `mask`, only of those where it is true."""
        return count_keys(self.indices, self.n_columns, mask, threads)

    def gather_column(self, rows: Array, column: int) -> Array:
        """Return the values of `rows` in `column`, as a dense array."""
        selected, values = self[rows], np.zeros(len(rows), self.dtype)
        entries = np.flatnonzero(selected.indices == column)
        values[selected.indptr.searchsorted(entries, "right") - 1] = selected.data[entries]
        return values

    def compute_row_indices(self) -> Array:
        """Return the row index of each stored entry."""
        return np.repeat(np.arange(len(self), dtype=np.int32), self.count_row_entries())

    def with_data(self, data: Array) -> CSRMatrix:
        """Return a matrix with the same sparsity pattern and the given `data`."""
        return CSRMatrix(self.indptr, self.indices, data, self.n_columns)

    def filter_entries(self, mask: Array) -> CSRMatrix:
        """Return only the entries where `mask` is true."""
        if is_all_true(mask):
            return self
        entries = np.flatnonzero(mask)
        indptr = np.searchsorted(entries, self.indptr)
        return CSRMatrix(indptr, self.indices[entries], self.data[entries], self.n_columns)

    def take_columns(self, columns: Array) -> CSRMatrix:
        """Return the submatrix of `columns`, which must be ascending."""
        if len(columns) == self.n_columns:
            return self
        if not len(columns):
            return CSRMatrix.allocate(np.zeros_like(self.indptr), self.dtype, 0)
        if self.size < self.n_columns // 16:
            new_indices = columns.searchsorted(self.indices).astype(np.int32)
            new_indices[columns.take(new_indices, mode="clip") != self.indices] = -1
        else:
            index_map, new_indices = np.full(self.n_columns, -1, np.int32), self.indices.copy()
            index_map[columns] = np.arange(len(columns))
            indexing.remap_codes(index_map, new_indices)
        return CSRMatrix(self.indptr, new_indices, self.data, len(columns)).filter_entries(new_indices >= 0)

    def find_used_columns(self) -> Array | None:
        """Return the non-empty columns if `n_columns` is far larger than the entry count, or else None."""
        return np.unique(self.indices) if self.n_columns > 16 * self.size + MIN_COLUMNS_FOR_COMPACTION else None

    def with_shape(self, n_rows: int, n_columns: int) -> CSRMatrix:
        """Return the same entries, padded with empty rows and columns to (`n_rows`, `n_columns`)."""
        indptr = np.pad(self.indptr, (0, n_rows - len(self)), "edge") if n_rows > len(self) else self.indptr
        return CSRMatrix(indptr, self.indices, self.data, n_columns)

    def with_rows(self, rows: Array, replacements: CSRMatrix) -> CSRMatrix:
        """Return a copy in which `rows` are replaced by the rows of `replacements`."""
        sizes, kept, replaced = (
            self.count_row_entries(),
            np.arange(len(self), dtype=np.int32),
            np.full(len(self), -1, np.int32),
        )
        sizes[rows], kept[rows], replaced[rows] = replacements.count_row_entries(), -1, np.arange(len(rows))
        is_representable = np.array_equal(as_contiguous(replacements.data, self.dtype), replacements.data)
        dtype = self.dtype if is_representable else np.result_type(self.dtype, replacements.dtype)
        out = CSRMatrix.allocate(compute_offsets(sizes), dtype, max(self.n_columns, replacements.n_columns))
        return replacements._copy_rows(replaced, self._copy_rows(kept, out))

    def contains(self, rows: Array, columns: Array) -> Array:
        """Return whether each (row, column) pair is stored. A negative row or column gives False."""
        return self.find_entries(rows, columns) >= 0

    def find_entries(self, rows: Array, columns: Array) -> Array:
        """Return the index in `data` of each (row, column) pair, or -1 if it is not stored."""
        entries = np.empty(len(rows), np.int64)
        indexing.find_pairs(
            self.indptr, self.indices, as_contiguous(rows, INT32), as_contiguous(columns, INT32), entries
        )
        return entries

    def transpose(self, threads: int | None = None) -> CSRMatrix:
        """Return the transpose, in CSR format."""
        indptr, rows, values = transpose_csr(self.indptr, self.indices, self.data, self.n_columns, threads)
        return CSRMatrix(indptr, rows, values, len(self))

    def copy(self) -> CSRMatrix:
        """Return a copy that shares no memory with this matrix."""
        return CSRMatrix(self.indptr.copy(), self.indices.copy(), self.data.copy(), self.n_columns)

    def to_dense(self) -> Array:
        """Convert to a dense NumPy array."""
        require_memory(
            len(self) * self.n_columns * self.dtype.itemsize, "a dense copy of a matrix", "process it in batches"
        )
        dense = np.zeros(self.shape, self.dtype)
        dense[self.compute_row_indices(), self.indices] = self.data
        return dense

    def to_scipy(self) -> sparse.csr_array[Any]:
        """Convert to a SciPy array that shares `indices` and `data`."""
        from scipy import sparse  # imported lazily: the import takes longer than most commands

        fits_int32 = self.indptr[-1] < 2**31  # SciPy would otherwise widen `indices` to match `indptr`
        indptr = self.indptr.astype(np.int32) if fits_int32 else self.indptr
        return sparse.csr_array((self.data, self.indices, indptr), shape=self.shape)


type Matrix = Array | CSRMatrix


def compute_offsets(sizes: Array) -> Array:
    """Return the offsets of consecutive segments of `sizes`: a cumulative sum that starts at 0."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets


def gather_rows(matrix: Matrix, rows: Array) -> Matrix:
    """Return the `rows` of `matrix`, where -1 gives zeros. The result may be a view."""
    if isinstance(matrix, CSRMatrix):
        return matrix[rows]
    if row_slice := _as_slice(rows):
        return matrix[row_slice]
    gathered = matrix[rows] if len(matrix) else np.empty((len(rows), matrix.shape[1]), matrix.dtype)
    gathered[rows < 0] = 0
    return gathered


def _as_slice(rows: Array) -> slice | None:
    first = rows.item(0) if len(rows) else -1
    if first < 0 or rows.item(-1) != first + len(rows) - 1:
        return None
    return slice(first, first + len(rows)) if len(rows) < 3 or is_all_true(rows[1:] > rows[:-1]) else None


def to_dense(matrix: Matrix) -> Array:
    """Convert a dense or CSR `matrix` to a NumPy array."""
    return matrix.to_dense() if isinstance(matrix, CSRMatrix) else matrix


def pad_rows(array: Array, n_rows: int) -> Array:
    """Return a copy of `array`, padded with zero rows to `n_rows`."""
    padded = np.zeros((n_rows, *array.shape[1:]), array.dtype)
    padded[: len(array)] = array
    return padded


def as_read_only(array: Array) -> Array:
    """Return a read-only view of `array`."""
    view = array.view()
    view.flags.writeable = False
    return view


def stack_rows(*matrices: CSRMatrix) -> CSRMatrix:
    """Stack `matrices` vertically. The result has the largest column count among them."""
    if len(matrices) == 1:
        return matrices[0]
    return CSRMatrix(
        compute_offsets(np.concatenate([matrix.count_row_entries() for matrix in matrices])),
        np.concatenate([matrix.indices for matrix in matrices]),
        np.concatenate([matrix.data for matrix in matrices]),
        max(matrix.n_columns for matrix in matrices),
    )


def allocate_aligned(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Allocate zeros aligned to a cache line, so that no vector load spans two lines."""
    n_bytes = math.prod(shape) * dtype.itemsize
    memory = np.zeros(n_bytes + 64, np.uint8)
    start = -indexing.get_address(memory) % 64
    return np.ndarray(shape, dtype, memory, start)


def allocate_padded(n_rows: int, width: int, dtype: np.dtype[Any]) -> Array:
    """Allocate aligned zero rows of `width` values, each padded to a multiple of the cache line size."""
    return allocate_aligned((n_rows, width + -width % (64 // dtype.itemsize)), dtype)


def copy_padded(rows: Array) -> Array:
    """Copy `rows` into an array from `allocate_padded`."""
    copy = allocate_padded(len(rows), rows.shape[1], rows.dtype)
    copy[:, : rows.shape[1]] = rows
    return copy
