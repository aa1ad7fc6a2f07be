"""Matrix factorizations. They release the GIL, can be interrupted, and are bit-identical at any thread count."""

import numpy as np

from recfast.errors import Parameter
from recfast.kernels.linalg.blas import limit_blas_threads
from recfast.kernels.linalg.matrices import CSRMatrix, stack_rows, to_dense
from recfast.kernels.linalg.profiles import sum_weighted_rows
from recfast.kernels.linalg.tiles import compute_eigenpairs, compute_gram, multiply_matrices
from recfast.kernels.random import LCG
from recfast.runtime.progress import open_progress_bar
from recfast.runtime.resources import require_memory
from recfast.runtime.validation import Array

POWER_ITERATIONS = 6
OVERSAMPLING = 32
# No array has both a row per row of the matrix and a column per vector.
BLOCK_ROWS, BLOCK_COLUMNS = 32_768, 64


def compute_truncated_svd(matrix: CSRMatrix, rank: int, rng: LCG, threads: int | None) -> tuple[Array, Array]:
    """Return up to `rank` leading right singular vectors of a float32 `matrix`, and their squared singular values.

    The vectors are columns. Block power iteration finds their span, and LAPACK the vectors within it. The last ones are
    only approximate, which is enough for graph filters: SciPy's exact sparse SVD takes ten times as long, and its
    LOBPCG fails in float32.
    """
    width = min(rank + OVERSAMPLING, *matrix.shape)
    matrix = _merge_single_entry_rows(matrix)
    transposed, n_columns = matrix.transpose(threads), matrix.n_columns
    eigensolver_bytes = 28 * width**2  # the Gram matrix, its float64 copy and LAPACK's workspace
    n_bytes = 8 * width * n_columns + 4 * BLOCK_COLUMNS * (len(matrix) + 2 * n_columns) + eigensolver_bytes
    require_memory(n_bytes, "the low-rank term", t"use a lower {Parameter('rank')}")
    basis = np.empty((n_columns, width), np.float32)
    for start in range(0, n_columns, BLOCK_ROWS):
        block = basis[start : start + BLOCK_ROWS].reshape(-1)
        np.subtract(rng.random(len(block)), 0.5, out=block)

    def multiply_sparse(rows: CSRMatrix, columns: Array) -> Array:
        return to_dense(sum_weighted_rows(rows, columns, False, threads)[0])

    def compute_principal_axes(gram: Array) -> tuple[Array, Array]:
        """Return the eigenpairs of `gram` in descending order, except those at rounding level."""
        eigenvalues, axes = compute_eigenpairs(gram)
        kept = np.flatnonzero(eigenvalues > 1e-6 * eigenvalues.max(initial=0))[::-1]
        return eigenvalues[kept].astype(np.float32), axes[:, kept].astype(np.float32)

    with limit_blas_threads(), open_progress_bar(POWER_ITERATIONS) as advance:
        for _ in range(POWER_ITERATIONS):
            for start in range(0, basis.shape[1], BLOCK_COLUMNS):
                columns = basis[:, start : start + BLOCK_COLUMNS]
                columns[:] = multiply_sparse(transposed, multiply_sparse(matrix, np.ascontiguousarray(columns)))
            del columns  # a view, which would keep this basis allocated
            eigenvalues, axes = compute_principal_axes(compute_gram(basis, threads))
            basis = multiply_matrices(basis, axes / np.sqrt(eigenvalues), threads)
            advance()
        gram = np.zeros((basis.shape[1],) * 2)
        for start in range(0, len(matrix), BLOCK_ROWS):
            gram += compute_gram(multiply_sparse(matrix[start : start + BLOCK_ROWS], basis), threads)
        values, axes = compute_principal_axes(gram)
        if rank < len(values):  # drop eigenvalues tied at the cutoff: rounding alone would select their vectors
            rank = int(np.count_nonzero(values > values[rank] * (1 + 1e-5)))
        return multiply_matrices(basis, axes[:, :rank], threads), values[:rank]


def _merge_single_entry_rows(matrix: CSRMatrix) -> CSRMatrix:
    """Return a matrix with the same Gram matrix, no empty rows, and at most one single-entry row per column."""
    lengths = matrix.count_row_entries()
    singles = matrix[np.flatnonzero(lengths == 1)]
    squares = np.bincount(singles.indices, singles.data.astype(np.float64) ** 2)
    columns = np.flatnonzero(squares)
    merged = CSRMatrix.from_one_hot(columns, matrix.n_columns, matrix.dtype)
    merged.data[:] = np.sqrt(squares[columns])
    return stack_rows(matrix[np.flatnonzero(lengths > 1)], merged)
