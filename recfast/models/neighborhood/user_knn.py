"""User-based k-nearest-neighbor collaborative filtering."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from recfast.feedback.weighting import Feedback
from recfast.kernels.linalg.matrices import CSRMatrix
from recfast.kernels.search.item_vectors import ItemVectors, Postings
from recfast.kernels.search.neighbors import average_residuals
from recfast.models.incremental import IncrementalState
from recfast.models.neighborhood.base import BiasBaseline, NeighborModel, compute_damping
from recfast.runtime.validation import Array
from recfast.serving.queries import QueryBatch
from recfast.serving.similarities import SimilarityMeasure, SimilaritySpace
from recfast.serving.state import Contributions, Queries, Shapes, StateChanges


@dataclass(frozen=True, eq=False)
class UserKNNState(IncrementalState):
    """score = neighbors @ positives, where row u of `neighbors` has user u's largest similarities."""

    neighbors: CSRMatrix
    positives: CSRMatrix
    measure: SimilarityMeasure
    n_neighbors: int

    SHAPES: ClassVar[Shapes] = {"neighbors": ("users", "users"), "positives": ("users", "items")}
    STORED_QUERIES: ClassVar[tuple[str, ...]] = ("user",)

    def build_item_vectors(self) -> ItemVectors:
        """Return each item's column of `positives`."""
        return ItemVectors(Postings(self.positives), self.data.is_trained, positive_only=True)

    def has_parameters(self, items: Array) -> Array:
        """Return True for each of `items`, because every update recomputes all of `positives`."""
        return np.ones(len(items), np.bool_)

    def encode_queries(self, batch: QueryBatch, threads: int | None) -> Queries:
        """Return each query's similarities to its nearest training users. A query with none is cold."""
        if batch.user_indices is not None:
            neighbors = self.neighbors[batch.user_indices]
        else:
            weights = self.weighting.compute_weights(batch.get_user_items())
            excluded_rows = np.full(len(batch), -1, np.int32)
            neighbors = self._space.find_nearest(weights, excluded_rows, self.n_neighbors, threads)
        return Queries.from_all_rows(neighbors.count_row_entries() > 0, neighbors)

    def predict(self, users: Array, items: Array, threads: int | None) -> tuple[Array, Array]:
        """Return the bias baseline plus the weighted mean of the residuals of the user's neighbors for the item."""
        baseline, damping = self._baseline
        adjustments = average_residuals(users, items, self.neighbors, baseline.residuals_by_item, damping, threads)
        return baseline.predict(users, items, adjustments)

    def explain(self, user: int, item: int, threads: int | None) -> Contributions:
        """Return each neighbor's term, split among the history items in proportion to their part of the overlap."""
        history = self._space.apply_column_weights(self.feedback.compute_user_weights(user))
        neighbors = self.neighbors[user : user + 1]
        terms = neighbors.data * self.positives.gather_column(neighbors.indices, item)
        shared = self.positives[neighbors.indices].take_columns(history.indices).to_scipy().astype(np.float64)
        overlaps = shared @ history.data
        ratios = np.divide(terms, overlaps, out=np.zeros(len(terms)), where=overlaps > 0)
        is_exact = bool(overlaps[terms > 0].all())  # an update can remove the whole overlap with a stored neighbor
        return Contributions(history.indices, history.data * (shared.T @ ratios), exact=is_exact)

    @cached_property
    def _space(self) -> SimilaritySpace:
        return SimilaritySpace(self.measure, self.positives, self.positives.transpose())

    @cached_property
    def _baseline(self) -> tuple[BiasBaseline, float]:
        return BiasBaseline.from_data(self.data), compute_damping(self.neighbors)


class UserKNN(NeighborModel[UserKNNState]):
    """User-based k-nearest-neighbor (kNN) collaborative filtering.

    An item's score is the weighted sum of the similarities of the user's neighbors who have a positive interaction
    with it. Only those items are ranked. See `NeighborModel` for the parameters.
    """

    SHRINKAGES: ClassVar[dict[str, float]] = {"bm25": 0.0, "cosine": 0.0, "jaccard": 0.0, "rp3beta": 0.0}

    def _fit_state(self, feedback: Feedback) -> UserKNNState:
        positives, all_users = feedback.compute_positives(), np.arange(len(feedback.data.users), dtype=np.int32)
        neighbors = self._find_neighbors(feedback, positives, all_users)
        return UserKNNState(feedback, neighbors, positives, self._measure, self.neighbors)

    def _refresh_state(self, state: UserKNNState, feedback: Feedback, changes: StateChanges) -> UserKNNState:
        """Recompute all of `positives`, and the neighbors of the users with new events."""
        if changes.is_erasure:
            return self._fit_state(feedback)
        positives, n_users = feedback.compute_positives(), len(feedback.data.users)
        new_rows = self._find_neighbors(feedback, positives, changes.users)
        neighbors = state.neighbors.with_shape(n_users, n_users).with_rows(changes.users, new_rows)
        return UserKNNState(feedback, neighbors, positives, self._measure, self.neighbors)

    def _find_neighbors(self, feedback: Feedback, positives: CSRMatrix, users: Array) -> CSRMatrix:
        space = SimilaritySpace(self._measure, positives, positives.transpose(self.threads), self.threads)
        weights = feedback.weighting.compute_weights(feedback.data.user_items[users])
        return space.find_nearest(weights, users, self.neighbors, self.threads)
