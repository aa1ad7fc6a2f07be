"""Stochastic gradient descent for biased matrix factorization, on a grid that depends only on the data."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from recfast.errors import DivergenceError, InputError, InputTypeError, Parameter
from recfast.kernels.indexing import argsort_by_key, count_keys, take
from recfast.kernels.linalg.matrices import copy_padded
from recfast.kernels.random import LCG, shuffle_segments
from recfast.kernels.simd import get_kernels
from recfast.kernels.training.grid import run_grid
from recfast.runtime.parallel import compute_min_max, run_blocks, run_chunks
from recfast.runtime.validation import (
    FLOAT32,
    FLOAT64,
    Array,
    as_column,
    as_indices,
    as_numbers,
    check_axes,
    check_finite,
    check_number,
    check_threads,
)

RATINGS_PER_BLOCK = 32_768
MAX_GRID_SIZE = 128
DIVERGENCE_THRESHOLD = 1e4  # the ratio of an epoch's squared error to its initial bound that indicates divergence


def sgd_epoch(
    users: ArrayLike,
    items: ArrayLike,
    ratings: ArrayLike,
    user_factors: Array,
    item_factors: Array,
    user_bias: Array,
    item_bias: Array,
    *,
    mean: float,
    learning_rate: float = 0.01,
    regularization: float = 0.05,
    seed: int = 0,
    threads: int | None = None,
) -> float:
    """Run one shuffled SGD epoch over the ratings, updating the four parameter arrays in place.

    The prediction is `mean + user_bias[u] + item_bias[i] + user_factors[u] @ item_factors[i]`. The parameter arrays are
    all float32 or all float64. Return the mean squared error, with each rating's error measured just before its update.
    On divergence, raise `DivergenceError` and leave the arrays unchanged.

    Args:
        users: Each rating's row index in `user_factors`.
        items: Each rating's row index in `item_factors`.
        ratings: The rating values.
        user_factors: A users x factors array.
        item_factors: An items x factors array.
        user_bias: One bias per user.
        item_bias: One bias per item.
        mean: The global mean rating.
        learning_rate: The step size.
        regularization: The L2 penalty on the factors and biases.
        seed: The seed of the shuffle.
        threads: The thread count, or None for `default_threads()`. It does not affect the result.
    """
    parameters = {
        "user_factors": user_factors,
        "item_factors": item_factors,
        "user_bias": user_bias,
        "item_bias": item_bias,
    }
    _check_parameters(parameters)
    mean, threads = check_number("mean", mean), check_threads(threads)
    learning_rate = check_number("learning_rate", learning_rate, above=0)
    regularization = check_number("regularization", regularization, at_least=0)
    users = as_indices("users", users, len(user_bias))
    items = as_indices("items", items, len(item_bias), len(users))
    ratings = as_column("ratings", ratings, len(users))

    rng = LCG(seed, threads=threads)
    factors = Factors.from_unpadded(user_factors, item_factors, user_bias, item_bias)
    grid = RatingGrid.from_ratings(users, items, ratings, (mean, 1.0), factors, rng, threads)
    error = grid.train_epoch(factors, learning_rate, regularization, rng)
    if not grid.is_stable(factors, error):
        raise DivergenceError(
            f"the epoch diverged at learning_rate={learning_rate:g}",
            value=learning_rate,
            hint=t"use a lower {Parameter('learning_rate')}",
        )
    width = user_factors.shape[1]
    user_factors[:], item_factors[:] = factors.users[:, :width], factors.items[:, :width]
    user_bias[:], item_bias[:] = factors.user_bias, factors.item_bias
    return error


@dataclass
class Factors:
    """The parameters of a matrix factorization."""

    users: Array
    items: Array
    user_bias: Array
    item_bias: Array

    @classmethod
    def from_unpadded(cls, users: Array, items: Array, user_bias: Array, item_bias: Array) -> Factors:
        """Return a padded copy for training. The padding stays zero under SGD."""
        return cls(copy_padded(users), copy_padded(items), user_bias.astype(users.dtype), item_bias.astype(users.dtype))

    def get_arrays(self) -> tuple[Array, Array, Array, Array]:
        """Return the user factors, item factors, user biases and item biases."""
        return self.users, self.items, self.user_bias, self.item_bias

    def score_pairs(self, users: Array, items: Array, threads: int | None) -> Array:
        """Return `b_u + b_i + p_u . q_i` for int32 pairs. A user or item of -1 is unknown, and its terms are zero."""
        scores, kernel = np.empty(len(users)), get_kernels(self.users.dtype).sgd.score_pairs
        run_chunks(
            lambda row_slice: kernel(users[row_slice], items[row_slice], *self.get_arrays(), scores[row_slice]),
            len(users),
            4 + self.users.shape[1] / 12,
            threads,
        )
        return scores


@dataclass
class RatingGrid:
    """Validated ratings, standardized, sorted into blocks and shuffled within each, for reuse across epochs."""

    _size: int
    _offsets: list[int]
    _ratings: tuple[Array, Array, Array]
    _max_error: float
    _threads: int | None

    @classmethod
    def from_ratings(
        cls,
        users: Array,
        items: Array,
        ratings: Array,
        mean_and_scale: tuple[float, float],
        initial_factors: Factors,
        rng: LCG,
        threads: int | None,
    ) -> RatingGrid:
        """Build the grid. This is the peak memory use of a fit, so each array is released or reused early."""
        size = min(max(1, math.isqrt(len(users) // RATINGS_PER_BLOCK)), MAX_GRID_SIZE)
        order, offsets = _argsort_by_block(users, items, initial_factors, size, threads)
        shuffle_segments(rng, order, offsets)
        users = take(users, order, threads)
        items = take(items, order, threads)
        dtype, (mean, scale) = initial_factors.users.dtype, mean_and_scale
        residuals = order.view(dtype) if order.itemsize == dtype.itemsize else np.empty(len(order), dtype)

        def standardize_chunk(row_slice: slice) -> None:
            with np.errstate(over="ignore"):
                np.divide(
                    np.subtract(take(ratings, order[row_slice], 1), mean, dtype=np.float64),
                    scale,
                    out=residuals[row_slice],
                )

        run_blocks(standardize_chunk, len(order), threads, 4)
        largest = [
            max(map(abs, compute_min_max(array, threads))) for array in (residuals, *initial_factors.get_arrays())
        ]
        error_bound = largest[0] + initial_factors.users.shape[1] * largest[1] * largest[2] + largest[3] + largest[4]
        return cls(
            size,
            offsets,
            (users, items, residuals),
            DIVERGENCE_THRESHOLD * max(error_bound * error_bound, 1e-30),
            threads,
        )

    def train_epoch(self, factors: Factors, learning_rate: float, regularization: float, rng: LCG) -> float:
        """Run one epoch on padded `factors`, and return its mean squared error."""
        size, offsets = self._size, self._offsets
        trainer = get_kernels(factors.users.dtype).sgd.Trainer(
            *self._ratings, *factors.get_arrays(), learning_rate, regularization
        )

        def train_block(row: int, column: int) -> float:
            return trainer.train_block(offsets[row * size + column], offsets[row * size + column + 1])

        return sum(run_grid(train_block, size, rng, self._threads)) / max(offsets[-1], 1)

    def is_stable(self, factors: Factors, error: float) -> bool:
        """Return whether the epoch's `error` and the resulting `factors` are within the divergence limits."""
        limit = max(self._max_error, DIVERGENCE_THRESHOLD)
        return (
            error <= self._max_error
            and math.isfinite(error)
            and all(
                abs(extreme) < limit
                for array in factors.get_arrays()
                for extreme in compute_min_max(array, self._threads)
            )
        )


def _argsort_by_block(
    users: Array, items: Array, initial_factors: Factors, size: int, threads: int | None
) -> tuple[Array, list[int]]:
    """Return the ratings' order and offsets by block. A partition is an index range of near-equal rating count."""
    counts = (
        count_keys(users, len(initial_factors.users), None, threads),
        count_keys(items, len(initial_factors.items), None, threads),
    )
    rows, columns = (
        ((side_counts.cumsum() - side_counts) * size // max(len(users), 1)).astype(np.int32) for side_counts in counts
    )
    rows *= size
    blocks = np.empty(len(users), np.int32)

    def assign_blocks(row_slice: slice) -> None:
        np.add(take(rows, users[row_slice], 1), take(columns, items[row_slice], 1), out=blocks[row_slice])

    run_blocks(assign_blocks, len(users), threads)
    order, offsets = argsort_by_key(blocks, size * size, threads=threads)
    return order, offsets.tolist()


def _check_parameters(parameters: dict[str, Any]) -> None:
    for name, array in parameters.items():
        if not isinstance(array, np.ndarray) or array.dtype not in (FLOAT32, FLOAT64):
            raise InputTypeError(f"{name} must be a float32 or float64 NumPy array: it is updated in place")
        if array.dtype != parameters["user_factors"].dtype:
            raise InputTypeError(f"{name} is {array.dtype}, but user_factors is {parameters['user_factors'].dtype}")
        if not array.flags.writeable:
            raise InputError(f"{name} is read-only, but is updated in place: pass a copy")
        check_finite(name, as_numbers(name, array))
    users, items, user_bias, item_bias = shapes = [array.shape for array in parameters.values()]
    if len(users) != 2 or len(items) != 2 or users[1] != items[1] or (user_bias, item_bias) != (users[:1], items[:1]):
        raise InputError(
            "the parameters need the shapes (users, factors), (items, factors), (users,) and (items,), "
            f"not {', '.join(map(str, shapes))}"
        )
    check_axes("the factors", *users, *items)
    names = list(parameters)
    for index, name in enumerate(names):
        for other in names[:index]:
            if np.shares_memory(parameters[name], parameters[other]):
                raise InputError(f"{name} and {other} share memory: pass separate arrays")
