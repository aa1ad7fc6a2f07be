"""Validation of the caller's dense and sparse matrices, and their conversion to the kernels' forms."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from recfast.errors import InputError, InputTypeError
from recfast.kernels._native import indexing
from recfast.kernels.indexing import argsort_by_key, take
from recfast.runtime.resources import require_memory
from recfast.runtime.validation import (
    as_contiguous,
    as_indices,
    as_numbers,
    check_axes,
    check_column_shape,
    check_integer,
)

if TYPE_CHECKING:
    pass

from recfast.kernels.linalg.matrices import INT32, INT64, CSRMatrix, Matrix


def is_sparse(matrix: Any) -> bool:
    """Return whether `matrix` is a SciPy sparse matrix or array."""
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(matrix))


def as_matrix(name: str, matrix: Any, dtype: np.dtype[Any]) -> Matrix:
    """Convert to a dense or CSR matrix of `dtype`. A vector becomes one row. Values are not checked for NaN."""
    if not isinstance(matrix, np.ndarray) and (isinstance(matrix, CSRMatrix) or is_sparse(matrix)):
        return as_sparse(name, matrix, dtype)
    array = as_numbers(name, matrix)
    if array.ndim == 1:
        array = array[np.newaxis]
    if array.ndim != 2:
        raise InputError(f"{name} must be a matrix with one vector per row, but has shape {array.shape}")
    check_axes(name, *array.shape)
    return as_contiguous(array, dtype)


def as_sparse(name: str, matrix: Any, dtype: np.dtype[Any] | None) -> CSRMatrix:
    """Convert any SciPy sparse format to CSR, summing duplicate entries. If `dtype` is None, any dtype is kept."""
    if isinstance(matrix, CSRMatrix):
        rows = matrix
    else:
        rows, is_sorted = read_stored_entries(name, matrix)
        if not is_sorted:  # sum in floating point, because small integer types can overflow
            canonical = rows.with_data(as_contiguous(rows.data, np.dtype(dtype or np.float64))).copy().to_scipy()
            canonical.sum_duplicates()
            rows = CSRMatrix(
                as_contiguous(canonical.indptr, INT64),
                as_contiguous(canonical.indices, INT32),
                canonical.data,
                rows.n_columns,
            )
    return rows if dtype is None else rows.with_data(as_contiguous(rows.data, dtype))


def validate_csr(matrix: CSRMatrix) -> CSRMatrix:
    """Return `matrix`, or raise `InputError` if it violates the invariants of `CSRMatrix`."""
    indptr, indices, data = matrix.indptr, matrix.indices, matrix.data
    check_axes("a sparse matrix", check_integer("n_columns", matrix.n_columns, 0), len(indptr))
    if (
        (indptr.dtype, indices.dtype, data.dtype.kind) != (INT64, INT32, "f")
        or (indptr.shape, indices.shape, data.shape) != ((len(indptr),), (indptr[-1],), (indptr[-1],))
        or not indexing.is_valid_indptr(indptr, len(indices))
        or not all(indexing.inspect_columns(indptr, indices, matrix.n_columns))
    ):
        raise InputError("a sparse matrix has offsets (indptr) or indices that are out of range or out of order")
    return matrix


def read_stored_entries(name: str, matrix: Any) -> tuple[CSRMatrix, bool]:
    """Return a SciPy `matrix` in CSR format, and whether each row's indices are strictly ascending.

    SciPy's conversions do not validate the index arrays, so they are validated first.
    """
    if not is_sparse(matrix):
        raise InputTypeError(f"{name} must be a SciPy sparse matrix, not {type(matrix).__name__}")
    shape, sparse_format = matrix.shape, matrix.format
    if len(shape) > 2:
        raise InputError(f"{name} must be a matrix with one vector per row, but has shape {shape}")
    n_rows, n_columns = shape if len(shape) == 2 else (1, *shape)
    check_axes(name, n_rows, n_columns)
    require_memory(16 * n_rows, f"the rows of {name}", "use consecutive row indices")
    if sparse_format == "csr":
        return _read_compressed(name, matrix, n_rows, n_columns)
    if sparse_format == "csc":
        by_column, is_sorted = _read_compressed(name, matrix, n_columns, n_rows)
        return by_column.transpose(), is_sorted
    if sparse_format == "coo":
        values = as_numbers(name, matrix.data)
        check_column_shape(f"{name}.data", values)
        rows = as_indices(f"{name}.row", matrix.row, n_rows, len(values))
        columns = as_indices(f"{name}.col", matrix.col, n_columns, len(values))
        order, indptr = argsort_by_key(rows, n_rows)
        entries = CSRMatrix(indptr, take(columns, order), take(values, order), n_columns)
        return entries, indexing.inspect_columns(indptr, entries.indices, n_columns)[1]
    if sparse_format == "bsr":
        _read_compressed(name, matrix, n_rows // matrix.blocksize[0], n_columns // matrix.blocksize[1])
    by_row = matrix.tocsr(copy=True)
    by_row.eliminate_zeros()  # in the remaining formats, zeros are only padding of blocks and diagonals
    return _read_compressed(name, by_row, n_rows, n_columns)


def _read_compressed(name: str, matrix: Any, n_rows: int, n_columns: int) -> tuple[CSRMatrix, bool]:
    indptr, indices, data = matrix.indptr, matrix.indices, as_numbers(name, matrix.data)
    if (indptr.ndim, indices.ndim, data.ndim) != (1, 1, 3 if matrix.format == "bsr" else 1):
        raise InputError(f"{name} is corrupt: its indptr, indices or data has the wrong number of dimensions")
    indptr = as_contiguous(indptr, INT64)
    if len(indptr) != n_rows + 1 or not indexing.is_valid_indptr(indptr, min(len(indices), len(data))):
        raise InputError(
            f"{name} is corrupt: its offsets (indptr) must be non-decreasing from 0 to its number of entries"
        )
    stored = slice(0, indptr[-1])
    if indices.dtype == INT32:
        indices = as_contiguous(indices[stored], INT32)
    else:
        indices = as_indices(f"{name}.indices", indices[stored], n_columns)
    in_range, is_sorted = indexing.inspect_columns(indptr, indices, n_columns)
    if not in_range:
        as_indices(f"{name}.indices", indices, n_columns)  # raises an error that reports the index
    return CSRMatrix(indptr, indices, data[stored], n_columns), is_sorted
