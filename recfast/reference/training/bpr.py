"""Bayesian personalized ranking, with the kernel's random draws, one step at a time."""

import math
from typing import Any

import numpy as np

from recfast.kernels.training.bpr import compute_grid_size
from recfast.reference.linalg.vectors import Vector, to_row_vectors
from recfast.reference.random import LCG

MAX_DRAWS = 32
SHORT_HISTORY = 40


def run_bpr_epoch(
    positives: Any, candidates: Any, factors: Any, learning_rate: float, regularization: float, seed: int
) -> None:
    """Compute `kernels.training.bpr.run_bpr_epoch`, with `positives` given as a SciPy matrix."""
    rng, size, rows = LCG(seed), compute_grid_size(positives.nnz, len(candidates)), to_row_vectors(positives)
    users = np.array_split(rng.permutation(len(rows)), size)
    partitions = [
        partition.tolist() for partition in np.array_split(candidates[rng.permutation(len(candidates))], size)
    ]
    seeds = np.reshape(rng.integers(2**32, size * size), (size, size)).tolist()
    by_row, by_column, shifts = (rng.permutation(size) for _ in range(3))
    for shift in shifts:
        for step in range(size):
            row, column = by_row[step], by_column[(step + shift) % size]
            sampler = LCG(seeds[row][column])
            for user in users[row]:
                for triple in sample_triples(rows[user], partitions[column], sampler):
                    apply_gradient_step(
                        factors.users[user], factors.items, factors.item_bias, triple, learning_rate, regularization
                    )


def fit_bpr_users(
    positives: Any,
    candidates: Any,
    item_factors: Any,
    item_bias: Any,
    learning_rates: Any,
    regularization: float,
    seed: int,
) -> Any:
    """Compute `kernels.training.bpr.fit_bpr_users`, with `positives` given as a SciPy matrix."""
    users = np.zeros((positives.shape[0], item_factors.shape[1]))
    for user, history in zip(users, to_row_vectors(positives), strict=True):
        sampler, passes = LCG(seed), 1 + SHORT_HISTORY // (1 + len(history))
        for learning_rate in np.repeat(learning_rates, passes) / passes:
            for triple in sample_triples(history, candidates.tolist(), sampler):
                apply_gradient_step(user, item_factors.copy(), item_bias.copy(), triple, learning_rate, regularization)
    return users


def sample_triples(history: Vector, partition: list[int], sampler: LCG) -> list[tuple[int, int, float]]:
    """Return (positive, negative, weight) for each item of `history` in `partition`, in shuffled order."""
    partition_positives, triples = [item for item in history if item in partition], []
    for item in [partition_positives[index] for index in sampler.permutation(len(partition_positives))]:
        for _ in range(MAX_DRAWS if len(partition_positives) < len(partition) else 0):
            if (negative := partition[sampler.integers(len(partition))]) not in history:
                triples.append((item, negative, history[item]))
                break
    return triples


def apply_gradient_step(
    user: Any, items: Any, bias: Any, triple: tuple[int, int, float], learning_rate: float, penalty: float
) -> None:
    """Take one gradient step on weight x (-log sigmoid(margin) + the L2 penalty), from the old values."""
    positive, negative, weight = triple
    old_user, difference = user.copy(), items[positive] - items[negative]
    step = learning_rate * weight / (1 + math.exp(bias[positive] - bias[negative] + old_user @ difference))
    decay = 1 - learning_rate * weight * penalty
    user[:] = decay * old_user + step * difference
    items[positive], items[negative] = (
        decay * items[positive] + step * old_user,
        decay * items[negative] - step * old_user,
    )
    bias[positive], bias[negative] = decay * bias[positive] + step, decay * bias[negative] - step
