"""The fitted state of `BiasedMF`: scoring, and fold-in of users and items that are added after the fit."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from recfast.feedback.merging import find_changed_rows
from recfast.feedback.user_items import UserItemMatrix
from recfast.feedback.weighting import Feedback
from recfast.kernels.linalg.matrices import CSRMatrix, pad_rows
from recfast.kernels.search.item_vectors import ItemVectors
from recfast.kernels.training.least_squares import solve_rows
from recfast.kernels.training.sgd import Factors
from recfast.models.content.content_based import ProfileState
from recfast.models.factorization.biased_mf_solvers import Loss
from recfast.models.incremental import IncrementalState
from recfast.runtime.validation import Array
from recfast.serving.queries import QueryBatch
from recfast.serving.state import Contributions, ModelState, Queries, Shapes, StateChanges

# The penalty on a history of n ratings is PENALTY + PENALTY_PER_RATING x n, for standardized ratings.
# `python -m bench.choose_blend` compares them with others.
PENALTY = 4.0
PENALTY_PER_RATING = 0.01


@dataclass(frozen=True, eq=False)
class BiasedMFState(IncrementalState):
    """rating = mean + user bias + item bias + user factors . item factors."""

    user_factors: Array
    user_bias: Array
    vectors: Array
    """Each item's factors and then its bias."""
    mean: float
    rating_std: float
    """The standard deviation of the training ratings."""
    rating_range: tuple[float, float]
    clip: bool
    losses: tuple[Loss, ...] = ()

    SHAPES: ClassVar[Shapes] = {
        "user_factors": ("users", "factors"),
        "user_bias": ("users",),
        "item_factors": ("items", "factors"),
        "vectors": ("items", "dimensions"),
    }
    STORED_QUERIES: ClassVar[tuple[str, ...]] = ("user",)

    @property
    def item_factors(self) -> Array:
        """Each item's factors."""
        return self.vectors[:, :-1]

    def build_item_vectors(self) -> ItemVectors:
        """Return each item's factors and bias. Only the items that have a rating are scoreable."""
        return ItemVectors(self.vectors, self.data.rated_data.is_trained)

    def has_parameters(self, items: Array) -> Array:
        """Return whether each of `items` has a rating."""
        has_rating: Array = self.data.rated_data.item_counts[items] > 0
        return has_rating

    def encode_queries(self, batch: QueryBatch, threads: int | None) -> Queries:
        """Return the trained factors and bias of training users, or else those that best fit each history."""
        if (users := batch.user_indices) is not None:
            is_warm = self.data.rated_data.user_counts[users] > 0
            factors, bias = self.user_factors.take(users[is_warm], axis=0), self.user_bias[users[is_warm]]
        else:
            weights, residuals = self._compute_residuals(batch.get_user_items())
            is_warm = weights.count_row_entries() > 0
            factors, bias = self._solve_ridge(weights, residuals, self.item_factors, threads)
            factors, bias = factors[is_warm], bias[is_warm]
        vectors = np.ones((len(factors), self.vectors.shape[1]), self.vectors.dtype)  # the last 1 is for the item bias
        vectors[:, :-1] = factors
        return Queries(is_warm, vectors, bias + self.mean)

    def predict(self, users: Array, items: Array, threads: int | None) -> tuple[Array, Array]:
        """Return each pair's rating, and whether it is warm. An unknown user or item has zero factors and bias."""
        ratings = self._factors.score_pairs(users, items, threads)
        ratings += self.mean
        if self.clip:
            ratings.clip(*self.rating_range, out=ratings)
        return ratings, self.data.rated_data.are_pairs_trained(users, items)

    def build_similarity_state(self, threads: int | None) -> ModelState:
        """Return the state that scores by the cosine of the item factors."""
        return ProfileState.from_vectors(self.feedback, self.item_factors.copy(), threads)

    def compute_user_vectors(self, threads: int | None) -> Array:
        """Return the user factors."""
        return self.user_factors

    def explain(self, user: int, item: int, threads: int | None) -> Contributions:
        """Return the terms of the least-squares fit to the user's ratings, which approximates their trained factors."""
        weights, residuals = self._compute_residuals(self.data.user_items[user : user + 1])
        items = np.append(weights.indices, np.int32(item))
        design = self._build_design_matrix(self.item_factors[items]).astype(np.float64)
        history_rows, target = design[:-1], design[-1]
        system = (history_rows.T * weights.data) @ history_rows + self._compute_penalties(weights)[0] * np.eye(
            len(target)
        )
        values = weights.data * residuals * (history_rows @ np.linalg.solve(system, target))
        other = {"mean rating": self.mean, "item bias": float(self.vectors[item, -1])}
        return Contributions(weights.indices, values, exact=False, other=other)

    def apply_changes(self, feedback: Feedback, changes: StateChanges, threads: int | None) -> BiasedMFState:
        """Return this state with the changed users and the stale items of `changes` refitted."""
        n_users, n_items = feedback.data.matrix.shape
        changes_items = n_items > len(self.vectors) or len(changes.stale_items)
        updated = replace(
            self,
            feedback=feedback,
            user_factors=pad_rows(self.user_factors, n_users),
            user_bias=pad_rows(self.user_bias, n_users),
            vectors=pad_rows(self.vectors, n_items) if changes_items else self.vectors,
        )
        users = changes.users
        if feedback.data.has_unrated_events:  # a user whose new events are all unrated keeps the trained factors
            old_users = np.where(users < len(self.data.users), users, np.int32(-1))
            before, after = self.data.user_items[old_users], feedback.data.user_items[users]
            users = users[find_changed_rows(before.drop_unrated(), after.drop_unrated())]
        user_items = feedback.data.user_items[users].drop_unrated()
        updated.refit_users(users, user_items, threads)
        if len(stale_items := changes.stale_items):
            ratings = feedback.data.rated_data.matrix.take_columns(stale_items).transpose(threads)
            residuals = ratings.data - self.mean - updated.user_bias[ratings.indices]
            weights = ratings.with_data(np.ones(len(residuals)))
            factors, bias = self._solve_ridge(weights, residuals, updated.user_factors, threads)
            updated.vectors[stale_items] = np.column_stack([factors, bias])
            updated.refit_users(users, user_items, threads)
        low = user_items.matrix.data.min(initial=self.rating_range[0])
        high = user_items.matrix.data.max(initial=self.rating_range[1])
        return replace(updated, rating_range=(float(low), float(high)))

    def refit_users(self, users: Array, user_items: UserItemMatrix, threads: int | None) -> None:
        """Fit `users` to their rows, `user_items`, in place. The state must not be shared yet."""
        weights, residuals = self._compute_residuals(user_items)
        factors, bias = self._solve_ridge(weights, residuals, self.item_factors, threads)
        self.user_factors[users], self.user_bias[users] = factors, bias

    def _compute_residuals(self, user_items: UserItemMatrix) -> tuple[CSRMatrix, Array]:
        """Return the weight of each rating of a trained item, and the rating minus the mean and the item bias."""
        user_items = user_items.drop_unrated()
        matrix = user_items.matrix
        ratings = matrix.data if user_items.is_rated else np.full(len(matrix.indices), self.rating_range[1])
        residuals = ratings.astype(np.float64) - self.mean - self.vectors[matrix.indices, -1]
        is_trained = self.data.rated_data.item_counts[matrix.indices] > 0
        weights = matrix.with_data(np.ones(len(ratings)) * self.weighting.compute_user_decay(user_items))
        return weights.filter_entries(is_trained), residuals[is_trained]

    def _solve_ridge(
        self, weights: CSRMatrix, residuals: Array, fixed_factors: Array, threads: int | None
    ) -> tuple[Array, Array]:
        """Return each row's factors and bias, by weighted ridge regression of `residuals` on `fixed_factors`."""
        used_columns, columns = np.unique(weights.indices, return_inverse=True)
        weights = CSRMatrix(weights.indptr, columns.astype(np.int32), weights.data, len(used_columns))
        targets = weights.data * residuals / self.rating_std
        design = self._build_design_matrix(fixed_factors[used_columns])
        solutions = solve_rows(weights, targets, design, self._compute_penalties(weights), threads)
        return solutions[:, :-1] * self.rating_std**0.5, solutions[:, -1] * self.rating_std

    def _build_design_matrix(self, factors: Array) -> Array:
        """Return `factors` in standardized units, with a column of ones for the bias."""
        return np.column_stack([factors / self.rating_std**0.5, np.ones(len(factors), factors.dtype)])

    def _compute_penalties(self, weights: CSRMatrix) -> Array:
        return PENALTY + PENALTY_PER_RATING * np.bincount(weights.compute_row_indices(), weights.data, len(weights))

    @cached_property
    def _factors(self) -> Factors:
        return Factors(self.user_factors, self.item_factors, self.user_bias, self.vectors[:, -1])
