"""Dense or sparse vectors as dicts from column to value, in ascending column order."""

import math
from typing import Any

import numpy as np
from scipy import sparse

Vector = dict[int, float]


def to_row_vectors(matrix: Any) -> list[Vector]:
    """Return each row's entries: the stored ones of a sparse `matrix`, with duplicates summed, or the non-zeros."""
    array: Any = matrix if sparse.issparse(matrix) else np.atleast_2d(np.asarray(matrix, float))
    entries = sparse.coo_array(array)
    rows: list[Vector] = [{} for _ in range(entries.shape[0])]
    for row, column, value in sorted(
        zip(entries.row.tolist(), entries.col.tolist(), entries.data.tolist(), strict=True)
    ):
        rows[row][column] = rows[row].get(column, 0.0) + value
    return rows


def compute_dot_product(a: Vector, b: Vector) -> float:
    """Return the dot product of `a` and `b`. It uses a loop, because `sum` compensates for rounding."""
    total = 0.0
    for column, value in a.items():
        total += value * b.get(column, 0.0)
    return total


def normalize_vector(vector: Vector) -> Vector:
    """Return `vector` scaled to an L2 norm of 1. A zero vector stays zero."""
    exponent = math.frexp(max(map(abs, vector.values()), default=0.0))[1]
    vector = {column: math.ldexp(value, -exponent) for column, value in vector.items()}  # keeps the squares in range
    norm = math.sqrt(compute_dot_product(vector, vector)) or 1.0
    return {column: value / norm for column, value in vector.items()}
