"""Ridge regressions: build each row's full system, and take preconditioned conjugate-gradient steps."""

from typing import Any

import numpy as np


def compute_gram(factors: Any, threads: int | None = None) -> Any:
    """Return the sum of the outer products of the rows of `factors`."""
    return sum((np.outer(row, row) for row in factors.astype(float)), np.zeros((factors.shape[1],) * 2))


def refine_rows(
    weights: Any,
    targets: Any,
    factors: Any,
    gram: Any,
    penalties: Any,
    steps: int,
    solutions: Any,
    threads: int | None = None,
) -> None:
    """Compute `kernels.training.least_squares.refine_rows` with explicit matrices.

    A row's M, which is also its preconditioner, is `gram` (zero if None) plus its penalty times the identity.
    """
    for row, penalty in enumerate(penalties):
        entries = range(weights.indptr[row], weights.indptr[row + 1])
        system = penalty * np.eye(factors.shape[1]) + (0 if gram is None else gram)
        preconditioner = np.linalg.inv(system)
        right_hand_side = np.zeros(factors.shape[1])
        for entry in entries:
            factor_row = factors[weights.indices[entry]].astype(float)
            system += weights.data[entry] * np.outer(factor_row, factor_row)
            right_hand_side += (weights.data[entry] + 1 if targets is None else targets[entry]) * factor_row
        solution = solutions[row].astype(float) * bool(entries)
        residual = right_hand_side - system @ solution
        direction = preconditioner @ residual
        for _ in range(steps):
            squared_norm = residual @ preconditioner @ residual
            if squared_norm < 1e-28:
                break
            step_size = squared_norm / (direction @ system @ direction)
            solution, residual = solution + step_size * direction, residual - step_size * (system @ direction)
            direction = preconditioner @ residual + (residual @ preconditioner @ residual) / squared_norm * direction
        solutions[row] = solution
