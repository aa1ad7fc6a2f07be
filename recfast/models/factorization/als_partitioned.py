"""One ALS epoch on partitions. Each holds (positives, user factors); an item's linear system spans all of them."""

import functools
from typing import Any

import numpy as np

from recfast.feedback.partitions import Partitions, sum_partitions
from recfast.kernels.linalg.matrices import CSRMatrix, copy_padded, to_dense
from recfast.kernels.linalg.profiles import sum_weighted_rows
from recfast.kernels.training.least_squares import refine_rows
from recfast.kernels.training.sgd import Factors
from recfast.kernels.training.whitening import Whitening, compute_padded_gram
from recfast.runtime.validation import Array


def refine_users(
    items: Array, alpha: float, penalty: float, n_steps: int, partition: tuple[CSRMatrix, Array]
) -> tuple[CSRMatrix, Array]:
    """Return `partition` after `n_steps` conjugate-gradient steps for each user, with the factors `items` fixed."""
    positives, users, items = partition[0], copy_padded(partition[1]), copy_padded(items)
    whitening = Whitening.from_gram(compute_padded_gram(items, None), penalty)
    refine_rows(positives, None, items, whitening, n_steps, users, None, alpha)
    return positives, users


def refine_items(items: Array, alpha: float, penalty: float, n_steps: int, partitions: Partitions) -> Array:
    """Return the factors `items` after the `n_steps` conjugate-gradient steps of `refine_rows`, all at once."""
    (gram,) = sum_partitions(partitions, _compute_user_gram)
    whitening = Whitening.from_gram(gram.astype(np.float32), penalty)

    def compute_row_dots(first: Array, second: Array) -> Any:
        return np.einsum("if,if->i", first, second)[:, np.newaxis]

    def divide_unconverged(numerator: Array, denominator: Array) -> Any:
        is_active = (denominator > 0) & (squared_norm > tolerance)
        return np.divide(numerator, denominator, out=np.zeros_like(numerator), where=is_active)

    def multiply_system(vectors: Array, subtracts_targets: bool) -> Any:
        original = whitening.inverse.multiply_rows(vectors, None)
        (sums,) = sum_partitions(partitions, functools.partial(_multiply_partition, original, alpha, subtracts_targets))
        return whitening.factors.multiply_rows(sums.astype(np.float32), None) + vectors

    items = whitening.solutions.multiply_rows(items, None)
    direction = residual = -multiply_system(items, True)
    squared_norm = compute_row_dots(residual, residual)
    tolerance = squared_norm * 16 * np.finfo(np.float32).eps ** 2
    for _ in range(n_steps):
        product = multiply_system(direction, False)
        step = divide_unconverged(squared_norm, compute_row_dots(direction, product))
        items, residual = items + step * direction, residual - step * product
        squared_norm, previous_squared_norm = compute_row_dots(residual, residual), squared_norm
        direction = residual + divide_unconverged(squared_norm, previous_squared_norm) * direction
    return whitening.inverse.multiply_rows(items, None)


def _compute_user_gram(partition: tuple[CSRMatrix, Array]) -> tuple[Array]:
    return (compute_padded_gram(copy_padded(partition[1]), None),)


def _multiply_partition(
    vectors: Array, alpha: float, subtracts_targets: bool, partition: tuple[CSRMatrix, Array]
) -> tuple[Array]:
    """Return this partition's sum(weight y y') v for each item's v in `vectors`, optionally minus sum(target y)."""
    by_item, users = partition[0].transpose(), copy_padded(partition[1])
    factors = Factors(users, vectors, np.zeros(len(users), np.float32), np.zeros(len(vectors), np.float32))
    confidences = np.float32(alpha) * by_item.data
    weights = confidences * factors.score_pairs(by_item.indices, by_item.compute_row_indices(), None).astype(np.float32)
    if subtracts_targets:
        weights -= confidences + 1
    return (to_dense(sum_weighted_rows(by_item.with_data(weights), users, False, None)[0]),)
