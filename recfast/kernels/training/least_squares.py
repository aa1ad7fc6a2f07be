"""One ridge regression per row of a sparse matrix: a half-step of ALS, or the factors of a new history."""

import numpy as np

from recfast.kernels.linalg.matrices import CSRMatrix, allocate_aligned, copy_padded
from recfast.kernels.simd import get_kernels
from recfast.kernels.training.whitening import Whitening
from recfast.runtime.parallel import run_uneven_chunks
from recfast.runtime.validation import Array, as_contiguous


def refine_rows(
    weights: CSRMatrix,
    targets: Array | None,
    factors: Array,
    shared_term: Whitening | Array,
    steps: int,
    solutions: Array,
    threads: int | None,
    scale: float = 1.0,
) -> None:
    """Take `steps` conjugate-gradient steps on `solutions`, in place. `solutions` and `factors` are padded.

    With y the factor rows of a row's entries, its system is `(M + sum(weight y y')) x = sum(target y)`. `shared_term`
    is the `Whitening` of M, or else one penalty per row, for M = penalty I. A weight is `scale` times its entry in
    `weights`. If `targets` is None, each target is its weight plus 1.
    """
    dtype, width = factors.dtype, factors.shape[1]
    solve, values = get_kernels(dtype).least_squares.solve_rows, as_contiguous(weights.data, dtype)
    target_values = None if targets is None else as_contiguous(targets, dtype)
    if isinstance(shared_term, Whitening):
        whitening, penalties = shared_term, np.ones(len(weights), dtype)
        factors = whitening.factors.multiply_rows(factors, threads)
    else:
        whitening, penalties = None, as_contiguous(shared_term, dtype)

    def refine_chunk(rows: slice) -> None:
        indptr, chunk = weights.indptr[rows.start : rows.stop + 1], solutions[rows]
        if whitening:
            whitening.solutions.multiply_rows(chunk, 1, in_place=True)
        solve(indptr, weights.indices, values, scale, target_values, factors, penalties[rows], steps, chunk)
        if whitening:
            whitening.inverse.multiply_rows(chunk, 1, in_place=True)

    passes = min(steps, 30) + 1
    row_cost = passes * (30 + width / 2) + (width**2 / 30 if whitening else 0)
    run_uneven_chunks(refine_chunk, weights.indptr, row_cost, passes * (1 + width / 32), threads)


def solve_rows(
    weights: CSRMatrix, targets: Array | None, factors: Array, shared_term: Whitening | Array, threads: int | None
) -> Array:
    """Solve the systems of `refine_rows` to rounding error. `factors` need not be padded."""
    width = factors.shape[1]
    if len(weights.indices) < len(factors):  # copy just the rows that are read
        factors = factors[weights.indices]
        weights = CSRMatrix(weights.indptr, np.arange(len(factors), dtype=np.int32), weights.data, len(factors))
    factors = copy_padded(factors)
    solutions = allocate_aligned((len(weights), factors.shape[1]), factors.dtype)
    refine_rows(weights, targets, factors, shared_term, 4 * width, solutions, threads)
    return np.ascontiguousarray(solutions[:, :width])
