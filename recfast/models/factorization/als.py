"""Alternating least squares for implicit feedback (Hu, Koren and Volinsky, 2008)."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import ClassVar, Self

import numpy as np

from recfast.errors import Argument, InputError, Parameter
from recfast.feedback.partitions import Partitions, count_item_positives
from recfast.feedback.time_decay import HalfLife
from recfast.feedback.user_items import UserItemMatrix
from recfast.feedback.weighting import Amounts, Feedback
from recfast.kernels.linalg.matrices import CSRMatrix, allocate_aligned, allocate_padded, copy_padded
from recfast.kernels.random import LCG, draw_initial_factors
from recfast.kernels.training.least_squares import refine_rows, solve_rows
from recfast.kernels.training.whitening import Whitening, compute_padded_gram
from recfast.models.capabilities import Capabilities
from recfast.models.factorization.als_partitioned import refine_items, refine_users
from recfast.models.factorization.implicit_factors import FactorModel, FactorState
from recfast.models.requests import Repeats
from recfast.models.training import run_epochs
from recfast.runtime.resources import require_memory
from recfast.runtime.validation import FLOAT32, Array, check_integer, check_number
from recfast.serving.state import Contributions, StateChanges

MAX_FACTORS = 4096  # each row is multiplied by factors x factors matrices
CG_STEPS = 2  # per row and epoch, from the previous solution; a third does not improve validation accuracy
INIT_STD = 0.1


@dataclass(frozen=True, eq=False)
class ALSState(FactorState):
    """A user's factors x solve (Y'Y + regularization I + sum(alpha weight y y')) x = sum((1 + alpha weight) y)."""

    alpha: float
    regularization: float

    def fold_in(self, user_items: UserItemMatrix, threads: int | None) -> Array:
        """Return the exact least-squares factors for each row of `user_items`."""
        return solve_rows(*self._compute_confidences(user_items), self.vectors, self._whitening, threads)

    def compute_item_vectors(self, users_by_item: CSRMatrix, changes: StateChanges, threads: int | None) -> Array:
        """Return the exact least-squares factors for each row of `users_by_item`, with the user factors fixed."""
        weights = users_by_item.with_data(self.alpha * users_by_item.data)
        gram = compute_padded_gram(copy_padded(self.user_factors), threads)
        return solve_rows(weights, None, self.user_factors, Whitening.from_gram(gram, self.regularization), threads)

    def reuse_indexes(self, previous: Self) -> None:
        """Also take the Gram matrix and its factors, if the item factors are the same."""
        super().reuse_indexes(previous)
        if self.vectors is previous.vectors:
            vars(self).update({name: vars(previous)[name] for name in vars(previous).keys() & {"_gram", "_whitening"}})

    def explain(self, user: int, item: int, threads: int | None) -> Contributions:
        """Return the terms of the exact solution, which training only approximates."""
        weights, targets = self._compute_confidences(self.data.user_items[user : user + 1])
        targets = weights.data + 1 if targets is None else targets
        history_factors, n_factors = self.vectors[weights.indices].astype(np.float64), self.vectors.shape[1]
        system = self._gram[:n_factors, :n_factors] + self.regularization * np.eye(n_factors)
        system = system + (history_factors.T * weights.data) @ history_factors
        values = targets * (history_factors @ np.linalg.solve(system, self.vectors[item]))
        return Contributions(weights.indices, values, exact=False)

    def _compute_confidences(self, user_items: UserItemMatrix) -> tuple[CSRMatrix, Array | None]:
        """Return each positive interaction's confidence minus 1 and, with a half-life, its decayed target."""
        weighting = self.weighting
        decayed_weights = weighting.compute_weights(user_items)
        weights = decayed_weights.with_data(self.alpha * decayed_weights.data)
        if weighting.half_life is None:
            return weights, None
        decays = np.broadcast_to(weighting.compute_user_decay(user_items), user_items.matrix.size)
        return weights, weights.data + decays[weighting.is_positive(user_items)]

    @cached_property
    def _whitening(self) -> Whitening:
        return Whitening.from_gram(self._gram, self.regularization)

    @cached_property
    def _gram(self) -> Array:
        return compute_padded_gram(copy_padded(self.vectors), None)


class ALS(FactorModel[ALSState]):
    """Alternating least squares for implicit feedback (Hu, Koren and Volinsky, 2008).

    The target is 1 for a positive interaction, with confidence 1 + `alpha` x its weight, and 0 for every other pair.

    Args:
        factors: The dimension of the user and item vectors.
        epochs: The number of iterations, each of which solves for the users and then for the items.
        regularization: The coefficient of the L2 penalty; by default 30, or less for very small data sets.
        alpha: The confidence scale of positive interactions; by default from 1 to 100, higher for sparser data.
        seed: The random seed of the initial factors.
        min_rating, half_life, amounts, repeats, threads: See `Model`.
    """

    CAPABILITIES: ClassVar[Capabilities] = Capabilities(fits_on_partitions=True)

    def __init__(
        self,
        factors: int = 64,
        epochs: int = 10,
        *,
        regularization: float | None = None,
        alpha: float | None = None,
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
        self.regularization = (
            None if regularization is None else check_number("regularization", regularization, above=0)
        )
        self.alpha = None if alpha is None else check_number("alpha", alpha, at_least=0, at_most=1e9)
        self.seed = check_integer("seed", seed)

    def _fit_state(self, feedback: Feedback) -> ALSState:
        by_user, threads = feedback.compute_positives(), self.threads
        alpha, regularization = self._resolve_hyperparameters(feedback, by_user.size)
        by_item, rng = by_user.transpose(threads), LCG(self.seed, threads=threads)
        items = draw_initial_factors(rng, by_item.count_row_entries() > 0, self.factors, INIT_STD, FLOAT32)
        description = f"factors={self.factors} for {len(by_user):,} users"
        require_memory(8 * len(by_user) * items.shape[1], description, t"reduce {Parameter('factors')}")
        users = allocate_aligned((len(by_user), items.shape[1]), FLOAT32)

        def train_epoch(epoch: int) -> None:
            for weights, solved, fixed in (by_user, users, items), (by_item, items, users):
                whitening = Whitening.from_gram(compute_padded_gram(fixed, threads), regularization)
                refine_rows(weights, None, fixed, whitening, CG_STEPS, solved, threads, alpha)

        run_epochs(train_epoch, range(self.epochs))
        return self._build_state(feedback, users, items, alpha, regularization).refit_with_decay(threads)

    def _fit_partitioned_state(self, feedback: Feedback, partitions: Partitions, popularity: Array) -> ALSState:
        n_positives, n_factors = count_item_positives(partitions), self.factors
        alpha, regularization = self._resolve_hyperparameters(feedback, int(n_positives.sum()))
        items = draw_initial_factors(LCG(self.seed), n_positives > 0, n_factors, INIT_STD, FLOAT32)
        partitions = partitions.map(
            lambda part: (part.compute_positives(), allocate_padded(len(part.data.users), n_factors, FLOAT32))
        )

        def train_epoch(epoch: int) -> None:
            nonlocal items, partitions
            partitions = partitions.map(partial(refine_users, items, alpha, regularization, CG_STEPS))
            items = refine_items(items, alpha, regularization, CG_STEPS, partitions)

        run_epochs(train_epoch, range(self.epochs))
        return self._build_state(feedback, items[:0], items, alpha, regularization)

    def _build_state(self, feedback: Feedback, users: Array, items: Array, alpha: float, penalty: float) -> ALSState:
        if not np.isfinite(items).all():
            raise InputError(
                f"the confidences are too large for finite factors at alpha={alpha:g}",
                hint=t"use a lower {Parameter('alpha')}, or {Argument('amounts', 'damped')}",
            )
        users, items = (np.ascontiguousarray(factors[:, : self.factors]) for factors in (users, items))
        return ALSState(feedback, users, items, alpha, penalty)

    def _resolve_hyperparameters(self, feedback: Feedback, n_positives: int) -> tuple[float, float]:
        """Return `alpha` and `regularization`, with None replaced by a default for the density of the data."""
        n_pairs = max(feedback.data.n_active_users * int(np.count_nonzero(feedback.data.is_trained)), 1)
        # This formula fits the best values on validation data, from 2% down to 0.06% density.
        default_alpha = min(max(0.15 * (n_pairs / max(n_positives, 1)) ** 0.75, 1), 100)
        alpha = default_alpha if self.alpha is None else self.alpha
        # A component whose singular value is below regularization / (1 + alpha) shrinks to zero. That of a cluster is
        # about the geometric mean of the positive interactions per user and per item.
        singular_value = max(n_positives, 1) / n_pairs**0.5
        return alpha, self.regularization or min(30, 0.25 * (1 + alpha) * singular_value)
