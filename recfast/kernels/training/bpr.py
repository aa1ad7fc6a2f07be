"""Bayesian personalized ranking by SGD, in conflict-free blocks.

Each epoch repartitions the items at random, and each positive is paired with a negative from its own partition. So a
block writes to only one partition's items, and across epochs every item is equally likely as a negative.
"""

import numpy as np

from recfast.kernels.linalg.matrices import CSRMatrix, allocate_aligned
from recfast.kernels.random import LCG, PERIOD
from recfast.kernels.simd import get_kernels
from recfast.kernels.training.grid import run_grid
from recfast.kernels.training.sgd import Factors
from recfast.runtime.parallel import run_uneven_chunks
from recfast.runtime.validation import FLOAT32, Array

POSITIVES_PER_CUBED_GRID_SIZE = 16_000  # each block scans its users' whole histories, so the grid grows slowly
MIN_ITEMS_PER_PARTITION = 32
MAX_GRID_SIZE = 64


def compute_grid_size(n_positives: int, n_candidates: int) -> int:
    """Return the number of partitions of the users, and of the items."""
    return max(
        1,
        min(
            round((n_positives / POSITIVES_PER_CUBED_GRID_SIZE) ** (1 / 3)),
            n_candidates // MIN_ITEMS_PER_PARTITION,
            MAX_GRID_SIZE,
        ),
    )


def run_bpr_epoch(
    positives: CSRMatrix,
    candidates: Array,
    factors: Factors,
    learning_rate: float,
    regularization: float,
    seed: int,
    threads: int | None,
) -> None:
    """Take one SGD step per entry of `positives`, in place on padded float32 `factors`.

    Negatives are sampled from `candidates`, which must include every positive item. Each block has its own generator,
    so that none approaches its period.
    """
    rng, size = LCG(seed, threads=1), compute_grid_size(positives.size, len(candidates))
    users = np.array_split(rng.permutation(len(positives)).astype(np.int32), size)
    partitions = np.array_split(candidates[rng.permutation(len(candidates))], size)
    item_to_partition = np.zeros(positives.n_columns, np.uint8)
    for index, partition in enumerate(partitions):
        item_to_partition[partition] = index
    seeds = rng.integers(PERIOD, size * size).reshape(size, size)
    trainer = get_kernels(FLOAT32).bpr.Trainer(
        positives, _compute_max_row_size(positives), factors.users, factors.items, factors.item_bias, regularization
    )

    def train_block(row: int, column: int) -> None:
        trainer.train_block(
            users[row], partitions[column], item_to_partition, column, learning_rate, LCG(int(seeds[row, column])).state
        )

    run_grid(train_block, size, rng, threads)


def fit_bpr_users(
    positives: CSRMatrix,
    candidates: Array,
    item_factors: Array,
    item_bias: Array,
    learning_rates: Array,
    regularization: float,
    seed: int,
    threads: int | None,
) -> Array:
    """Return user factors for the rows of `positives`, each trained independently from zero.

    `item_factors` is padded, and stays fixed.
    """
    users, state = allocate_aligned((len(positives), item_factors.shape[1]), FLOAT32), LCG(seed).state
    trainer = get_kernels(FLOAT32).bpr.Trainer(
        positives, _compute_max_row_size(positives), users, item_factors, item_bias, regularization
    )

    def fit_chunk(rows: slice) -> None:
        trainer.fit_users(rows.start, rows.stop, candidates, learning_rates, state)

    run_uneven_chunks(fit_chunk, positives.indptr, 10, len(learning_rates) * (20 + users.shape[1] / 8), threads)
    return users


def _compute_max_row_size(positives: CSRMatrix) -> int:
    return int(positives.count_row_entries().max(initial=0))
