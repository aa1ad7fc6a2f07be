"""Content-based filtering: the cosine between item features and a user profile."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import DTypeLike

from recfast.data.features.item_features import ItemFeatures, get_encoders, get_feature_matrix
from recfast.data.ids import IdsLike
from recfast.errors import Argument, InputError
from recfast.feedback.time_decay import HalfLife
from recfast.feedback.user_items import UserItemMatrix
from recfast.feedback.weighting import Feedback
from recfast.kernels.linalg.conversion import as_matrix
from recfast.kernels.linalg.matrices import CSRMatrix, Matrix, gather_rows, to_dense
from recfast.kernels.linalg.norms import compute_row_norms
from recfast.kernels.linalg.profiles import sum_weighted_rows
from recfast.kernels.search.item_vectors import ItemVectors
from recfast.kernels.search.retriever import ExactRetriever, Retriever
from recfast.models.base import Model
from recfast.models.catalogue import check_features
from recfast.models.requests import Repeats
from recfast.runtime.validation import Array, as_contiguous, check_choice, check_dtype
from recfast.serving.queries import QueryBatch
from recfast.serving.state import Contributions, ModelState, Queries, Shapes, StateChanges


@dataclass(frozen=True, eq=False)
class ProfileState(ModelState):
    """Scores by the cosine to a profile, a weighted sum of item vectors. To save memory, profiles are not stored."""

    vectors: Matrix
    """L2-normalized."""
    norms: Array
    """The L2 norm that each vector has in a profile."""
    rating_weighting: str = "uniform"
    clips_negative_ratings: bool = False
    features: ItemFeatures | None = None

    SHAPES: ClassVar[Shapes] = {"vectors": ("items", "dimensions"), "norms": ("items",)}
    STORED_QUERIES: ClassVar[tuple[str, ...]] = ("item",)

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.vectors, CSRMatrix) and self.vectors.n_columns != getattr(self.features, "n_features", None):
            raise InputError(f"sparse vectors must have one column per feature, not {self.vectors.n_columns} columns")

    @classmethod
    def from_vectors(cls, feedback: Feedback, vectors: Matrix, threads: int | None) -> ProfileState:
        """Return the state that scores by the unweighted cosine between the item `vectors`."""
        unit_vectors, norms, _ = compute_row_norms("items", vectors, normalize=True, threads=threads)
        return cls(feedback, unit_vectors, np.sign(norms))

    @property
    def feature_vectors(self) -> Matrix | None:
        """The vectors, unless they are another model's factors."""
        return None if self.features is None else self.vectors

    def build_item_vectors(self) -> ItemVectors:
        """Return the L2-normalized vectors. An item whose vector is zero is not scoreable."""
        return ItemVectors(self.vectors, self.norms > 0)

    @cached_property
    def retriever(self) -> Retriever:
        """The index over the item vectors, whose scores stay within [-1, 1]."""
        return ExactRetriever(self.build_item_vectors(), is_cosine=True)

    def encode_queries(self, batch: QueryBatch, threads: int | None) -> Queries:
        """Return the L2-normalized profiles. That of an item query is the item's own vector."""
        if (items := batch.item_indices) is not None:
            return Queries.from_all_rows(self._has_vector.take(items), gather_rows(self.vectors, items))
        weights = self.compute_history_weights(batch.get_user_items())
        profiles, norms = sum_weighted_rows(weights, self.vectors, True, threads)
        # Where positive and negative weights cancel, the profile is only rounding error, so the query is cold.
        weight_sums = np.bincount(weights.compute_row_indices(), np.abs(weights.data), len(weights))
        return Queries.from_all_rows(norms > 8 * np.finfo(self.vectors.dtype).eps * weight_sums, profiles)

    @cached_property
    def _has_vector(self) -> Array:
        return np.append(self.norms > 0, False)  # the last is for the unknown item, -1

    def compute_history_weights(self, user_items: UserItemMatrix) -> CSRMatrix:
        """Return the weight that each entry of `user_items` gives its item's vector in the profile."""
        matrix, weighting = user_items.matrix, self.weighting
        weights = self.norms[matrix.indices] * weighting.compute_user_decay(user_items)
        if user_items.is_rated and self.rating_weighting != "uniform":
            rated = user_items.drop_unrated()
            multipliers = self._compute_rating_weights(rated.matrix)
            if rated is not user_items:
                rated_multipliers, multipliers = multipliers, np.full(matrix.size, self._unrated_weight)
                multipliers[~np.isnan(matrix.data)] = rated_multipliers
            if self.rating_weighting == "centered":
                return matrix.with_data(as_contiguous(weights * multipliers, self.vectors.dtype))
            weights *= multipliers
        weight_matrix = matrix.with_data(as_contiguous(weights, self.vectors.dtype))
        return weight_matrix.filter_entries(weighting.is_positive(user_items))

    def _compute_rating_weights(self, ratings: CSRMatrix) -> Array:
        if self.rating_weighting == "centered":
            return _center_ratings(ratings)
        return np.maximum(ratings.data, 0) if self.clips_negative_ratings else ratings.data

    @cached_property
    def _unrated_weight(self) -> float:
        """The mean of the positive weights of the training ratings, or 1 if there is none."""
        rated = self.data.user_items.drop_unrated()
        weights = self._compute_rating_weights(rated.matrix)
        is_positive = (weights > 0) & (self.rating_weighting == "centered" or self.weighting.is_positive(rated))
        return float(weights[is_positive].mean(dtype=np.float64)) if is_positive.any() else 1.0

    def compute_user_vectors(self, threads: int | None) -> Matrix:
        """Return the unnormalized profile of every user."""
        return sum_weighted_rows(self.compute_history_weights(self.data.user_items), self.vectors, False, threads)[0]

    def explain(self, user: int, item: int, threads: int | None) -> Contributions:
        """Return the terms of cosine = sum(weight x (history item . item)) / |profile| = sum(profile[f] x item[f])."""
        weights = self.compute_history_weights(self.data.user_items[user : user + 1])
        profile, norms = sum_weighted_rows(weights, self.vectors, True, threads)
        target, rows = to_dense(self.vectors[item : item + 1])[0], self.vectors[weights.indices]
        cosines = (rows.to_scipy() if isinstance(rows, CSRMatrix) else rows) @ target
        feature_terms, names = to_dense(profile)[0] * target, self.features and self.features.names
        features = {
            names[index] if names else f"feature {index}": float(feature_terms[index])
            for index in np.flatnonzero(feature_terms)
        }
        return Contributions(weights.indices, weights.data * cosines / norms[0], features=features)


class ContentBased(Model[ProfileState]):
    """Content-based filtering: ranks items by the cosine between their features and the user's profile.

    A profile is a weighted sum of feature rows, and a user whose profile is zero is cold. Every item with a nonzero
    feature is scored, with or without events. The catalogue is the items of `features` in order, followed by any
    others in the training data.

    Args:
        features: The item features.
        weighting: "uniform" gives each positive item the weight 1, and "rating" its last rating. "centered" gives
            every rated item its rating minus the user's mean, so low ratings have negative weights. With either of
            the last two, an unrated item has the mean of the positive weights of the training ratings.
        normalize_items: Whether feature rows are L2-normalized before they are summed.
        dtype: float32 or float64.
        min_rating, half_life, repeats, threads: See `Model`.
    """

    def __init__(
        self,
        features: ItemFeatures,
        weighting: Literal["uniform", "rating", "centered"] = "uniform",
        *,
        min_rating: float | None = None,
        normalize_items: bool = True,
        half_life: HalfLife = None,
        repeats: Repeats = "exclude",
        dtype: DTypeLike = np.float32,
        threads: int | None = None,
    ) -> None:
        super().__init__(min_rating=min_rating, half_life=half_life, repeats=repeats, threads=threads)
        self.features = check_features("features", features)
        if not features.n_features and not get_encoders(features):
            raise InputError("features has no columns: pass at least one as text, tags, categories or numbers")
        self.weighting = check_choice("weighting", weighting, ("uniform", "rating", "centered"))
        self.normalize_items = bool(normalize_items)
        self.dtype = check_dtype(dtype)

    def profiles(self, users: IdsLike, normalize: bool = True) -> Any:
        """Return one profile row per user, dense or sparse like `features`. An unknown user's profile is zero.

        Args:
            users: One id or many.
            normalize: Whether to L2-normalize each row.
        """
        state = self._require_fitted().state
        weights = state.compute_history_weights(state.data.user_items[state.data.users.find("users", users)])
        profiles, _ = sum_weighted_rows(weights, state.vectors, normalize, self.threads)
        return profiles.to_scipy() if isinstance(profiles, CSRMatrix) else profiles

    def _get_feature_tables(self) -> list[ItemFeatures]:
        return [self.features]

    def _fit_state(self, feedback: Feedback) -> ProfileState:
        if self.weighting != "uniform":
            feedback.data.require_ratings(t"{Argument('weighting', self.weighting)}")
        return self._build_state(self.features, feedback)

    def _update_state(self, state: ProfileState, feedback: Feedback, changes: StateChanges) -> ProfileState:
        features = changes.update_features(state.features or self.features)
        if features is state.features and len(feedback.data.catalogue) == len(state.norms):
            return replace(state, feedback=feedback)
        return self._build_state(features, feedback)

    def _sync_params(self, state: ProfileState) -> None:
        self.features = state.features or self.features

    def _build_state(self, features: ItemFeatures, feedback: Feedback) -> ProfileState:
        item_indices = features.ids.find("items", feedback.data.catalogue)
        rows = gather_rows(as_matrix("features", get_feature_matrix(features), self.dtype), item_indices)
        vectors, norms, _ = compute_row_norms("features", rows, normalize=True, threads=self.threads)
        norms = np.sign(norms) if self.normalize_items else norms
        # On a scale that crosses 0, a positive interaction can have a negative weight only if `min_rating` is set.
        return ProfileState(feedback, vectors, norms, self.weighting, self.min_rating is None, features)


def _center_ratings(ratings: CSRMatrix) -> Array:
    users = ratings.compute_row_indices()
    # Measured from each user's first rating, so that equal ratings give exactly zero.
    shifted = ratings.data.astype(np.float64) - ratings.data[ratings.indptr[users]]
    means = np.bincount(users, shifted, len(ratings)) / np.maximum(ratings.count_row_entries(), 1)
    centered: Array = shifted - means[users]
    return centered
