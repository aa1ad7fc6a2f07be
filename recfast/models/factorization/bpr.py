"""Bayesian personalized ranking (Rendle et al., 2009)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from recfast.feedback.time_decay import HalfLife
from recfast.feedback.user_items import UserItemMatrix
from recfast.feedback.weighting import Amounts, Feedback
from recfast.kernels.linalg.matrices import CSRMatrix, copy_padded
from recfast.kernels.random import LCG, PERIOD, draw_initial_factors
from recfast.kernels.training.bpr import fit_bpr_users, run_bpr_epoch
from recfast.kernels.training.sgd import Factors
from recfast.models.factorization.implicit_factors import MAX_FACTORS, FactorModel, FactorState
from recfast.models.requests import Repeats
from recfast.models.training import build_divergence_error, run_epochs
from recfast.runtime.validation import FLOAT32, Array, check_integer, check_number
from recfast.serving.state import Contributions, StateChanges

INIT_STD = 0.03
FINAL_RATE_FRACTION = 0.1  # of the initial learning rate
FOLD_IN_EPOCHS = 30
# For refreshing stale items. `python -m bench.daily_updates` measures the result.
REFRESH_EPOCHS = 5
REFRESH_RATE_FRACTION = 0.5  # of the initial learning rate
MAX_REFRESH_STEP = 0.2
DIVERGENCE_THRESHOLD = 1e6  # far above any factor of a converging fit


@dataclass(frozen=True, eq=False)
class BPRState(FactorState):
    """score = user factors . item factors + item bias."""

    learning_rate: float
    regularization: float
    seed: int

    def fold_in(self, user_items: UserItemMatrix, threads: int | None) -> Array:
        """Return factors for each row of `user_items`, trained independently by SGD with the item factors fixed."""
        factors, bias, is_fitted, candidates = self._fold_in_inputs
        positives = self.weighting.compute_weights(user_items)
        positives = positives.filter_entries(is_fitted[positives.indices])
        rates = compute_learning_rates(self.learning_rate, FOLD_IN_EPOCHS)
        users = fit_bpr_users(positives, candidates, factors, bias, rates, self.regularization, self.seed, threads)
        return np.ascontiguousarray(users[:, : self.user_factors.shape[1]])

    def compute_item_vectors(self, users_by_item: CSRMatrix, changes: StateChanges, threads: int | None) -> Array:
        """Return the vectors of the stale items after `REFRESH_EPOCHS` more epochs on their users.

        An erasure only zeroes the items that have no positive interaction left.
        """
        items, has_positives = changes.stale_items, users_by_item.count_row_entries()[:, np.newaxis] > 0
        if changes.is_erasure:
            return np.where(has_positives, self.vectors[items], np.float32(0))
        users, rng = np.unique(users_by_item.indices), LCG(self.seed)
        positives = self.weighting.compute_weights(self.data.user_items[users], decay=False)
        max_weight = float(positives.data.max(initial=1))
        rate = min(REFRESH_RATE_FRACTION * self.learning_rate, MAX_REFRESH_STEP / max_weight)
        factors = Factors(
            copy_padded(self.user_factors[users]),
            copy_padded(self.item_factors),
            np.empty(0, np.float32),
            self.vectors[:, -1].copy(),
        )
        candidates = np.flatnonzero(self.data.is_trained).astype(np.int32)
        for epoch_rate in compute_learning_rates(rate, REFRESH_EPOCHS):
            seed = rng.integers(PERIOD)
            run_bpr_epoch(positives, candidates, factors, epoch_rate, self.regularization, seed, threads)
        return np.column_stack([factors.items[items, : self.user_factors.shape[1]], factors.item_bias[items]])

    def explain(self, user: int, item: int, threads: int | None) -> Contributions:
        """Return the terms of a ridge regression of the user's factors on those of their history items."""
        indices = self.feedback.compute_user_weights(user).indices
        history, user_factors = self.item_factors[indices].astype(np.float64), self.user_factors[user]
        n_items, n_factors = history.shape
        penalty = 0.1 * np.square(history).sum() / n_factors + 1e-30
        if n_items < n_factors:  # the dual system is the smaller one
            coefficients = np.linalg.solve(history @ history.T + penalty * np.eye(n_items), history @ user_factors)
        else:
            coefficients = history @ np.linalg.solve(history.T @ history + penalty * np.eye(n_factors), user_factors)
        values = coefficients * (history @ self.item_factors[item])
        return Contributions(indices, values, exact=False, other={"item bias": float(self.vectors[item, -1])})

    @cached_property
    def _fold_in_inputs(self) -> tuple[Array, Array, Array, Array]:
        """The padded item factors, the item biases, and the mask and indices of the items that have factors."""
        is_fitted: Any = self.item_factors.any(axis=1)
        candidates = np.flatnonzero(is_fitted).astype(np.int32)
        return copy_padded(self.item_factors), self.vectors[:, -1].copy(), is_fitted, candidates


class BPR(FactorModel[BPRState]):
    """Bayesian personalized ranking (Rendle et al., 2009).

    Matrix factorization that is trained by SGD to score each positive item above a randomly sampled negative item.

    Args:
        factors: The dimension of the user and item vectors. Items also have a bias.
        epochs: The number of passes over the positive interactions.
        learning_rate: The initial step size for the interaction with the largest weight. It decays linearly to a tenth.
        regularization: The coefficient of the L2 penalty.
        seed: The random seed of the initial factors, the order of the interactions and the negative samples.
        min_rating, half_life, amounts, repeats, threads: See `Model`.
    """

    def __init__(
        self,
        factors: int = 64,
        epochs: int = 30,
        *,
        learning_rate: float = 0.2,
        regularization: float = 0.01,
        seed: int = 0,
        min_rating: float | None = None,
        half_life: HalfLife = None,
        amounts: Amounts = "damped",
        repeats: Repeats = "exclude",
        threads: int | None = None,
    ) -> None:
        super().__init__(min_rating=min_rating, half_life=half_life, amounts=amounts, repeats=repeats, threads=threads)
        self.factors = check_integer("factors", factors, 1, MAX_FACTORS)
        self.epochs = check_integer("epochs", epochs, 1)
        self.learning_rate = check_number("learning_rate", learning_rate, above=0)
        self.regularization = check_number("regularization", regularization, at_least=0)
        self.seed = check_integer("seed", seed)

    def _fit_state(self, feedback: Feedback) -> BPRState:
        positives, rng = feedback.compute_positives(), LCG(self.seed, threads=self.threads)
        users = draw_initial_factors(rng, positives.count_row_entries() > 0, self.factors, INIT_STD, FLOAT32)
        items = draw_initial_factors(rng, feedback.data.is_trained, self.factors, INIT_STD, FLOAT32)
        factors = Factors(users, items, np.empty(0, np.float32), np.zeros(len(items), np.float32))
        candidates = np.flatnonzero(feedback.data.is_trained).astype(np.int32)
        initial_rate = self.learning_rate / float(positives.data.max(initial=1))
        rates = compute_learning_rates(initial_rate, self.epochs)

        def train_epoch(epoch: int) -> None:
            rate, seed = rates[epoch - 1], rng.integers(PERIOD)
            run_bpr_epoch(positives, candidates, factors, rate, self.regularization, seed, self.threads)
            if not -DIVERGENCE_THRESHOLD < items.min(initial=0) <= items.max(initial=0) < DIVERGENCE_THRESHOLD:
                raise build_divergence_error(epoch, self.learning_rate)

        run_epochs(train_epoch, range(1, self.epochs + 1))
        user_factors = np.ascontiguousarray(users[:, : self.factors])
        vectors = np.column_stack([items[:, : self.factors], factors.item_bias])
        state = BPRState(feedback, user_factors, vectors, initial_rate, self.regularization, self.seed)
        return state.refit_with_decay(self.threads)


def compute_learning_rates(initial_rate: float, epochs: int) -> Array:
    """Return one learning rate for each of `epochs`, decaying linearly from `initial_rate`."""
    return np.linspace(initial_rate, FINAL_RATE_FRACTION * initial_rate, epochs)
