"""The SGD and full-batch solvers of `BiasedMF`."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from recfast.errors import InputError
from recfast.feedback.training_data import TrainingData
from recfast.kernels.linalg.matrices import copy_padded
from recfast.kernels.random import LCG, draw_initial_factors
from recfast.kernels.training.sgd import DIVERGENCE_THRESHOLD, Factors, RatingGrid
from recfast.models.training import build_divergence_error
from recfast.runtime.parallel import compute_min_max, run_blocks
from recfast.runtime.validation import Array

# For standardized ratings. `python -m bench.choose_mf_defaults` compares them with others on validation data.
SGD_RATE = 0.04
SGD_REGULARIZATION = 0.04
SGD_FINAL_RATE_FRACTION = 0.02  # of the initial learning rate
# Small initial factors learn the dominant components first, which regularizes them. A small data set has few SGD
# steps, so its initial standard deviation is larger, up to 0.1.
MIN_INIT_STD = 0.005

FULL_BATCH_RATE = 0.05
FULL_BATCH_REGULARIZATION = 0.02


class Loss(NamedTuple):
    """The mean squared errors of one epoch, on the rating scale. SGD measures each error just before its update."""

    epoch: int
    training_mse: float
    validation_mse: float | None = None
    objective: float | None = None
    """The full-batch solver's training error plus its penalty."""


@dataclass
class Solver:
    """The mutable state of one fit. Its targets are the ratings minus their mean, divided by `_scale`."""

    data: TrainingData
    initial_factors: tuple[Array, Array] | None
    n_epochs: int
    n_factors: int
    dtype: np.dtype[Any]
    learning_rate: float | None
    regularization: float | None
    rng: LCG
    threads: int | None

    FIRST_EPOCH: ClassVar[int] = 1

    def train_epoch(self, epoch: int) -> Loss:
        """Run `epoch`, and return its loss. Epochs run in order, from `FIRST_EPOCH` to `n_epochs`."""
        raise NotImplementedError

    def copy_factors(self) -> Factors:
        """Return a copy of the current parameters, converted to the rating scale."""
        factors, factor_scale = self._factors, math.sqrt(self._scale)
        users, items = (
            factors.users[:, : self.n_factors] * factor_scale,
            factors.items[:, : self.n_factors] * factor_scale,
        )
        return Factors(users, items, factors.user_bias * self._scale, factors.item_bias * self._scale)

    def _initialize_factors(self, scale: float) -> None:
        if not 1e-30 < scale < 1e30:
            raise InputError(
                f"the ratings' standard deviation must be between 1e-30 and 1e30, not {scale:.3g}: rescale them"
            )
        self._scale = scale
        init_std = min(max(MIN_INIT_STD, 1 / math.sqrt(len(self.data.matrix.data))), 0.1)
        matrices = []
        for axis, counts in enumerate((self.data.user_counts[:-1], self.data.item_counts[:-1])):
            if self.initial_factors is None:
                matrices.append(draw_initial_factors(self.rng, counts > 0, self.n_factors, init_std, self.dtype))
            else:
                rows = np.where(counts[:, np.newaxis] > 0, self.initial_factors[axis] / math.sqrt(scale), 0)
                matrices.append(copy_padded(rows.astype(self.dtype)))  # rows without ratings stay zero
        users, items = matrices
        self._factors = Factors(users, items, np.zeros(len(users), self.dtype), np.zeros(len(items), self.dtype))

    def __post_init__(self) -> None:
        ratings, self._mean = self.data.matrix.data, self.data.require_ratings("BiasedMF")

        def sum_squared_residuals(block: slice) -> float:
            with np.errstate(over="ignore"):
                residuals = np.subtract(ratings[block], self._mean, dtype=np.float64)
                return float(np.einsum("i,i", residuals, residuals))

        self.rating_range = compute_min_max(ratings, self.threads)
        variance = sum(run_blocks(sum_squared_residuals, len(ratings), self.threads, 4)) / len(ratings)
        self.rating_std = 1.0 if self.rating_range[0] == self.rating_range[1] else math.sqrt(variance)


class SGDSolver(Solver):
    """One update per rating, at a learning rate that decays linearly over the epochs."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._initialize_factors(self.rating_std)
        # Fitting a rating with z-score z requires |p|^2 + |q|^2 >= 2z, where only a rate below 1/z is stable.
        max_z_score = max(*(abs(bound - self._mean) / self._scale for bound in self.rating_range), 1)
        self._rate = self.learning_rate or min(SGD_RATE, 0.25 / max_z_score)
        self._penalty = SGD_REGULARIZATION if self.regularization is None else self.regularization
        matrix = self.data.matrix
        ratings = matrix.compute_row_indices(), matrix.indices, matrix.data
        self._grid = RatingGrid.from_ratings(*ratings, (self._mean, self._scale), self._factors, self.rng, self.threads)

    def train_epoch(self, epoch: int) -> Loss:
        """Run one pass over the ratings."""
        progress = (epoch - 1) / max(self.n_epochs - 1, 1)
        rate = self._rate * (1 - (1 - SGD_FINAL_RATE_FRACTION) * progress)
        error = self._grid.train_epoch(self._factors, rate, self._penalty, self.rng)
        if not self._grid.is_stable(self._factors, error):
            raise build_divergence_error(epoch, self._rate)
        return Loss(epoch, error * self._scale**2)


class FullBatchSolver(Solver):
    """Gradient descent on: mean squared error + regularization x the sum of each parameter array's mean square."""

    FIRST_EPOCH: ClassVar[int] = 0  # only measures the initial parameters

    def __post_init__(self) -> None:
        super().__post_init__()
        self._initialize_factors(1.0)
        self._rate = self.learning_rate or FULL_BATCH_RATE
        self._penalty = FULL_BATCH_REGULARIZATION if self.regularization is None else self.regularization
        factors, matrix = self._factors, self.data.matrix
        users, items = factors.users[:, : self.n_factors], factors.items[:, : self.n_factors]
        self._parameters = (users, items, factors.user_bias, factors.item_bias)
        self._rows, self._targets = matrix.compute_row_indices(), np.subtract(matrix.data, self._mean, dtype=np.float64)
        # The derivative of the mean squared error with respect to each prediction.
        self._derivatives = matrix.with_data(np.empty(matrix.size)).to_scipy()
        self._max_objective = math.inf

    def train_epoch(self, epoch: int) -> Loss:
        """Take one gradient step, except in epoch 0, and measure the result."""
        with np.errstate(over="ignore", invalid="ignore"):
            if epoch:
                self._apply_gradients()
            errors = self._factors.score_pairs(self._rows, self.data.matrix.indices, self.threads) - self._targets
            error = float(np.mean(errors**2))
            mean_squares = (float(np.mean(array**2)) for array in self._parameters if array.size)
            objective = error + self._penalty * sum(mean_squares)
        if not objective < self._max_objective:
            raise build_divergence_error(epoch, self._rate)
        if epoch == 0:
            self._max_objective = DIVERGENCE_THRESHOLD * (objective + 1e-30)
        self._derivatives.data[:] = 2 * errors / len(errors)
        return Loss(epoch, error, objective=objective)

    def _apply_gradients(self) -> None:
        (users, items, *_), derivatives = self._parameters, self._derivatives
        gradients = (derivatives @ items, derivatives.T @ users, derivatives.sum(axis=1), derivatives.sum(axis=0))
        for array, gradient in zip(self._parameters, gradients, strict=True):
            array -= self._rate * (gradient + 2 * self._penalty / max(array.size, 1) * array)
