"""Dense linear algebra, one row or one rotation at a time."""

import itertools
import math
from typing import Any

import numpy as np

from recfast.reference.training.least_squares import compute_gram as compute_gram

__all__ = ["compute_eigenpairs", "compute_gram", "invert_in_place", "multiply_matrices"]

JACOBI_SWEEPS = 12


def invert_in_place(matrix: Any, threads: int | None = None) -> bool:
    """Reduce [A | I] to [I | A^-1]. A is positive definite if and only if every pivot is positive."""
    size = len(matrix)
    rows = np.hstack([np.triu(matrix) + np.triu(matrix, 1).T, np.eye(size)])
    for pivot in range(size):
        if not rows[pivot, pivot] > 0:
            return False
        rows[pivot] /= rows[pivot, pivot]
        for row in range(size):
            if row != pivot:
                rows[row] -= rows[row, pivot] * rows[pivot]
    matrix[:] = rows[:, size:]
    return True


def multiply_matrices(left: Any, right: Any, threads: int | None = None) -> Any:
    """Sum the outer products of each column of `left` and the matching row of `right`."""
    products = map(np.outer, left.T.astype(float), right.astype(float), strict=True)
    return sum(products, np.zeros((len(left), right.shape[1])))


def compute_eigenpairs(matrix: Any) -> tuple[Any, Any]:
    """Diagonalise `matrix` by cyclic Jacobi rotations."""
    matrix, vectors = matrix.astype(float), np.eye(len(matrix))
    for _, (i, j) in itertools.product(range(JACOBI_SWEEPS), itertools.combinations(range(len(matrix)), 2)):
        difference = matrix[j, j] - matrix[i, i]
        angle = math.atan2(math.copysign(2, difference) * matrix[i, j], abs(difference)) / 2
        rotation = np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])
        for columns in (matrix, matrix.T, vectors):
            columns[:, [i, j]] = columns[:, [i, j]] @ rotation
    order = np.argsort(matrix.diagonal())
    return matrix.diagonal()[order], vectors[:, order]
