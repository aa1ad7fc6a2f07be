"""The L2 norms of a matrix's rows. Computing them also validates that its values are finite."""

import math
from typing import Any

import numpy as np

from recfast.errors import InputError
from recfast.kernels.linalg.matrices import CSRMatrix, Matrix
from recfast.kernels.simd import get_kernels
from recfast.runtime.parallel import run_chunks
from recfast.runtime.validation import Array


def compute_row_norms[MatrixType: Matrix](
    name: str, matrix: MatrixType, *, normalize: bool = False, first_row: int = 0, threads: int | None = None
) -> tuple[MatrixType, Array, float]:
    """Return `matrix` (a row-normalized copy if `normalize`), the L2 norms of its original rows, and their maximum.

    A non-finite row raises `InputError`, which reports `name` and the row's index plus `first_row`.
    """
    kernels, n_rows = get_kernels(matrix.dtype).profiles, len(matrix)
    values: Array = matrix.data if isinstance(matrix, CSRMatrix) else matrix
    norms, scaled = np.empty(n_rows), np.empty_like(values) if normalize else None

    def compute_chunk(rows: slice) -> float:
        if isinstance(matrix, CSRMatrix):
            return kernels.compute_sparse_norms(matrix.indptr[rows.start : rows.stop + 1], values, norms[rows], scaled)
        return kernels.compute_dense_norms(values[rows], norms[rows], None if scaled is None else scaled[rows])

    if n_rows < 2:
        max_norm = compute_chunk(slice(0, n_rows))
    else:
        max_norm = max(
            run_chunks(compute_chunk, n_rows, 3 + values.size / n_rows * (0.4 if normalize else 0.06), threads)
        )
    if max_norm == math.inf:
        row = first_row + int(np.argmax(norms))
        raise InputError(f"row {row} of {name} contains NaN, infinity or a value too large for {matrix.dtype}")
    result: Any = matrix
    if scaled is not None:
        result = matrix.with_data(scaled) if isinstance(matrix, CSRMatrix) else scaled
    return result, norms, max_norm
