"""The SGD epoch, one rating at a time, in the order that the parallel kernel is equivalent to."""

import math
from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from recfast.kernels.training import sgd as kernel
from recfast.reference.random import LCG


def sgd_epoch(
    users: ArrayLike,
    items: ArrayLike,
    ratings: ArrayLike,
    user_factors: Any,
    item_factors: Any,
    user_bias: Any,
    item_bias: Any,
    *,
    mean: float,
    learning_rate: float = 0.01,
    regularization: float = 0.05,
    seed: int = 0,
    threads: int | None = None,
) -> float:
    """Compute `recfast.sgd_epoch` sequentially."""
    user_list, item_list, rating_list = (np.asarray(column).tolist() for column in (users, items, ratings))
    p, q, b_user, b_item = (array.tolist() for array in (user_factors, item_factors, user_bias, item_bias))
    squared_error = 0.0
    for n in compute_update_order(user_list, item_list, seed):
        u, i = user_list[n], item_list[n]
        error = rating_list[n] - (mean + score_pair(u, i, p, q, b_user, b_item))
        squared_error += error * error
        b_user[u] += learning_rate * (error - regularization * b_user[u])
        b_item[i] += learning_rate * (error - regularization * b_item[i])
        for f, (p_f, q_f) in enumerate(zip(p[u], q[i], strict=True)):
            p[u][f] = p_f + learning_rate * (error * q_f - regularization * p_f)
            q[i][f] = q_f + learning_rate * (error * p_f - regularization * q_f)
    for array, values in ((user_factors, p), (item_factors, q), (user_bias, b_user), (item_bias, b_item)):
        array[:] = np.reshape(values, array.shape)
    return squared_error / max(len(rating_list), 1)


def score_pair(user: int, item: int, user_factors: Any, item_factors: Any, user_bias: Any, item_bias: Any) -> float:
    """Return the prediction minus the mean. A user or item of -1 is unknown, and its terms are zero."""
    score: float = (user_bias[user] if user >= 0 else 0.0) + (item_bias[item] if item >= 0 else 0.0)
    if user >= 0 and item >= 0:
        for p_f, q_f in zip(user_factors[user], item_factors[item], strict=True):
            score += p_f * q_f
    return score


def compute_update_order(users: list[int], items: list[int], seed: int) -> list[int]:
    """Partition the ratings into a grid, shuffle each block, and traverse the grid's shifted diagonals."""
    size = min(max(1, math.isqrt(len(users) // kernel.RATINGS_PER_BLOCK)), kernel.MAX_GRID_SIZE)
    blocks: list[list[int]] = [[] for _ in range(size * size)]
    for n, (row, column) in enumerate(
        zip(_assign_partitions(users, size), _assign_partitions(items, size), strict=True)
    ):
        blocks[row * size + column].append(n)
    rng = LCG(seed)
    blocks = [[block[index] for index in rng.permutation(len(block))] for block in blocks]
    rows, columns, shifts = rng.permutation(size), rng.permutation(size), rng.permutation(size)
    return [
        n
        for shift in shifts
        for step in range(size)
        for n in blocks[rows[step] * size + columns[(step + shift) % size]]
    ]


def _assign_partitions(indices: list[int], size: int) -> list[int]:
    """Return each index's partition, which is set by the fraction of the ratings that have lower indices."""
    partition_by_index, n_preceding = {}, 0
    for index, count in sorted(Counter(indices).items()):
        partition_by_index[index] = n_preceding * size // len(indices)
        n_preceding += count
    return [partition_by_index[index] for index in indices]
