"""The change of coordinates in which the term that all of ALS's rows share is the identity.

With Y'Y + penalty I = L L', the rows z = L^-1 y and the unknown u = L' x turn
(Y'Y + penalty I + sum(weight y y')) x = sum(target y) into (I + sum(weight z z')) u = sum(target z).
That removes a width x width product from each conjugate-gradient step, and is also a preconditioner.
"""

from typing import NamedTuple

import numpy as np

from recfast.kernels.linalg.matrices import allocate_aligned, copy_padded
from recfast.kernels.simd import get_kernels
from recfast.runtime.parallel import run_chunks, run_tasks
from recfast.runtime.validation import FLOAT64, Array

MAX_GRAM_BLOCKS = 64  # the count depends only on the shape, so that the order of the sums is fixed
MAX_GRAM_BYTES = 1 << 28


class TriangularMatrix(NamedTuple):
    """A triangular matrix, packed as panels of one cache line of columns."""

    panels: Array
    is_upper: bool

    @classmethod
    def from_dense(cls, matrix: Array, is_upper: bool, dtype: np.dtype[np.floating]) -> TriangularMatrix:
        """Pack the padded, square `matrix` as `dtype`."""
        columns = matrix.reshape(len(matrix), -1, 64 // dtype.itemsize).swapaxes(0, 1)
        panels = allocate_aligned(columns.shape, dtype)
        panels[:] = columns
        return cls(panels, is_upper)

    def multiply_rows(self, rows: Array, threads: int | None, *, in_place: bool = False) -> Array:
        """Return the product of the padded `rows` and this matrix, written over `rows` if `in_place`."""
        out = rows if in_place else allocate_aligned(rows.shape, rows.dtype)
        multiply, row_cost = get_kernels(rows.dtype).whitening.multiply_triangular, self.panels.size / 60
        run_chunks(lambda chunk: multiply(rows[chunk], *self, out[chunk]), len(rows), row_cost, threads, 48)
        return out


class Whitening(NamedTuple):
    """The matrices that map row vectors: y to z, x to u, and u back to x."""

    factors: TriangularMatrix
    solutions: TriangularMatrix
    inverse: TriangularMatrix

    @classmethod
    def from_gram(cls, gram: Array, penalty: float) -> Whitening:
        """Factor the padded `gram` plus `penalty` times the identity."""
        width, factor = len(gram), gram.astype(np.float64)
        inverse, factor_rows = np.zeros_like(factor), get_kernels(FLOAT64).whitening.factor_rows
        diagonal = factor.reshape(-1)[:: width + 1]
        # The relative term exceeds the rounding error of `gram`, which could make a singular one indefinite.
        diagonal += penalty + width**0.5 * float(np.finfo(gram.dtype).eps) * diagonal
        min_pivot = max(penalty, 1e-30)
        run_chunks(lambda rows: factor_rows(factor, inverse, rows.start, rows.stop, min_pivot), width, width**2 / 8, 1)
        matrices = (inverse.T, True), (factor, False), (inverse, False)
        return cls(*(TriangularMatrix.from_dense(*matrix, gram.dtype) for matrix in matrices))


def compute_padded_gram(factors: Array, threads: int | None) -> Array:
    """Return `factors.T @ factors` for padded `factors`."""
    width = factors.shape[1]
    n_blocks = 1 + min(MAX_GRAM_BLOCKS - 1, factors.size * width // 40_000_000, MAX_GRAM_BYTES // (4 * width**2))
    bounds = [len(factors) * block // n_blocks for block in range(n_blocks + 1)]
    sums = allocate_aligned((n_blocks, width, width), factors.dtype)
    add = get_kernels(factors.dtype).whitening.add_gram
    run_tasks(lambda block: add(factors[bounds[block] : bounds[block + 1]], sums[block]), n_blocks, threads)
    return copy_padded(sums.sum(axis=0))
