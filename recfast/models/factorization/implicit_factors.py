"""The base classes of `ALS` and `BPR`: one vector per user and per item, whose dot product is the score."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from recfast.feedback.user_items import UserItemMatrix
from recfast.feedback.weighting import Feedback
from recfast.kernels.linalg.matrices import CSRMatrix, as_read_only, gather_rows, pad_rows
from recfast.kernels.linalg.norms import compute_row_norms
from recfast.kernels.search.item_vectors import ItemVectors
from recfast.models.content.content_based import ProfileState
from recfast.models.incremental import IncrementalModel, IncrementalState
from recfast.runtime.validation import Array
from recfast.serving.queries import QueryBatch
from recfast.serving.state import ModelState, Queries, Shapes, StateChanges

MAX_FACTORS = 65_536


@dataclass(frozen=True, eq=False)
class FactorState(IncrementalState):
    """User and item factors. A user without a known positive interaction has zero factors, and is cold."""

    user_factors: Array
    vectors: Array
    """Each item's factors, and then any bias."""

    SHAPES: ClassVar[Shapes] = {
        "user_factors": ("users", "factors"),
        "item_factors": ("items", "factors"),
        "vectors": ("items", "dimensions"),
    }
    STORED_QUERIES: ClassVar[tuple[str, ...]] = ("user",)

    @property
    def item_factors(self) -> Array:
        """Each item's factors."""
        return self.vectors[:, : self.user_factors.shape[1]]

    def fold_in(self, user_items: UserItemMatrix, threads: int | None) -> Array:
        """Return the user factors for each row of `user_items`, with the item factors fixed."""
        raise NotImplementedError

    def compute_item_vectors(self, users_by_item: CSRMatrix, changes: StateChanges, threads: int | None) -> Array:
        """Return the vectors of the stale items of `changes`, whose positive interactions are `users_by_item`."""
        raise NotImplementedError

    def has_parameters(self, items: Array) -> Array:
        """Return whether each of `items` has nonzero factors."""
        has_factors: Any = self.item_factors[items].any(axis=1)
        return has_factors  # type: ignore[no-any-return]

    def build_item_vectors(self) -> ItemVectors:
        """Return `vectors`. Only the items that have events are scoreable."""
        return ItemVectors(self.vectors, self.data.is_trained)

    def encode_queries(self, batch: QueryBatch, threads: int | None) -> Queries:
        """Return the trained factors of training users, or else folded-in factors; and 1 for any item bias."""
        factors: Any
        if (users := batch.user_indices) is not None:
            factors = gather_rows(self.user_factors, users)
        else:
            factors = self.fold_in(batch.get_user_items(), threads)
        is_warm = compute_row_norms("the user factors", factors, threads=1)[1] > 0
        if self.vectors.shape[1] > factors.shape[1]:
            factors = np.column_stack([factors, np.ones(len(factors), np.float32)])
        return Queries.from_all_rows(is_warm, factors)

    def build_similarity_state(self, threads: int | None) -> ModelState:
        """Return the state that scores by the cosine of the item factors."""
        return ProfileState.from_vectors(self.feedback, np.ascontiguousarray(self.item_factors), threads)

    def compute_user_vectors(self, threads: int | None) -> Array:
        """Return the user factors."""
        return self.user_factors

    def refit_with_decay(self, threads: int | None) -> Self:
        """Return this state with every user refitted to time-decayed weights, if it has a half-life."""
        if self.weighting.half_life is None:
            return self
        return replace(self, user_factors=self.fold_in(self.data.user_items, threads))

    def apply_changes(self, feedback: Feedback, changes: StateChanges, threads: int | None) -> Self:
        """Return this state with the changed users of `changes` folded in, and its stale items refitted."""
        n_users, n_items = feedback.data.matrix.shape
        user_items = feedback.data.user_items[changes.users]
        users, vectors = pad_rows(self.user_factors, n_users), self.vectors
        if n_items > len(vectors) or len(changes.stale_items):
            vectors = pad_rows(vectors, n_items)
        updated = replace(self, feedback=feedback, user_factors=users, vectors=vectors)
        updated.reuse_indexes(self)
        users[changes.users] = updated.fold_in(user_items, threads)
        if len(stale_items := changes.stale_items):
            users_by_item = feedback.compute_positives().take_columns(stale_items).transpose(threads)
            vectors[stale_items] = updated.compute_item_vectors(users_by_item, changes, threads)
            updated = replace(updated)  # drops the cached properties, which depend on the item vectors
            users[changes.users] = updated.fold_in(user_items, threads)
        return updated


class FactorModel[State: FactorState](IncrementalModel[State]):
    """The base class of `ALS` and `BPR`, which score the items that have events."""

    @property
    def user_factors(self) -> Array:
        """The user factors: a read-only matrix with one row per id in `users`."""
        return as_read_only(self._require_fitted().state.user_factors)

    @property
    def item_factors(self) -> Array:
        """The item factors: a read-only matrix with one row per id in `catalogue`."""
        return as_read_only(self._require_fitted().state.item_factors)

    def _refresh_state(self, state: State, feedback: Feedback, changes: StateChanges) -> State:
        return state.apply_changes(feedback, changes, self.threads)
