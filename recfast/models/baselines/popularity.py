"""The non-personalized popularity baseline."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from recfast.feedback.partitions import Partitions, sum_partitions
from recfast.feedback.time_decay import HalfLife
from recfast.feedback.weighting import Feedback
from recfast.kernels.search.item_vectors import ItemVectors
from recfast.models.base import Model
from recfast.models.capabilities import Capabilities
from recfast.models.requests import Repeats
from recfast.runtime.validation import Array, check_choice, check_number
from recfast.serving.queries import QueryBatch
from recfast.serving.state import Contributions, ModelState, Queries, Shapes, StateChanges


@dataclass(frozen=True, eq=False)
class PopularityState(ModelState):
    """One score per item."""

    scores: Array

    SHAPES: ClassVar[Shapes] = {"scores": ("items",)}
    STORED_QUERIES: ClassVar[tuple[str, ...]] = ("user",)
    IS_PERSONALIZED: ClassVar[bool] = False

    def build_item_vectors(self) -> ItemVectors:
        """Return the scores as one-dimensional vectors."""
        return ItemVectors(self.scores[:, np.newaxis])

    def encode_queries(self, batch: QueryBatch, threads: int | None) -> Queries:
        """Return the constant 1 for every query."""
        return Queries(np.ones(len(batch), np.bool_), np.ones((len(batch), 1)))

    def predict(self, users: Array, items: Array, threads: int | None) -> tuple[Array, Array]:
        """Return the score of each of `items`, or the global mean if it has no rating; and whether it has one."""
        is_rated = self.data.rated_data.item_counts[items] > 0
        return np.where(is_rated, self.scores[items], self.data.require_ratings("predict")), is_rated

    def explain(self, user: int, item: int, threads: int | None) -> Contributions:
        """Return the score of `item` as one term, for a hybrid's explanation."""
        return Contributions(np.empty(0, np.int32), np.empty(0), other={"popularity": float(self.scores[item])})


class Popularity(Model[PopularityState]):
    """Popularity baseline: one ranking of the whole catalogue for all users, so no user is cold.

    Args:
        by: "count" scores an item by its number of users with a positive interaction; repeated events count once.
            "rating" scores it by its mean rating, and also predicts that. An unrated item has the global mean.
        damping: For "rating", the number of pseudo-ratings at the global mean that are added to each item, so that a
            single high rating cannot rank it first. With `math.inf`, every prediction is the global mean.
        min_rating, half_life, repeats, threads: See `Model`. With `half_life`, trending items rank first.
    """

    CAPABILITIES: ClassVar[Capabilities] = Capabilities(
        has_similar_items=False, has_similar_users=False, explains_scores=False, fits_on_partitions=True
    )

    def __init__(
        self,
        by: Literal["count", "rating"] = "count",
        *,
        damping: float = 0.0,
        min_rating: float | None = None,
        half_life: HalfLife = None,
        repeats: Repeats = "exclude",
        threads: int | None = None,
    ) -> None:
        super().__init__(min_rating=min_rating, half_life=half_life, repeats=repeats, threads=threads)
        self.by = check_choice("by", by, ("count", "rating"))
        self.damping = damping if damping == np.inf else check_number("damping", damping, at_least=0)

    @property
    def capabilities(self) -> Capabilities:
        """The supported operations and required data. With `by="rating"`, the model predicts ratings."""
        is_rating_model = self.by == "rating"
        return super().capabilities._replace(predicts_ratings=is_rating_model, optimizes_ratings=is_rating_model)

    def _fit_state(self, feedback: Feedback) -> PopularityState:
        if self.by == "count":
            return PopularityState(feedback, feedback.compute_popularity(self.threads))
        feedback.data.require_ratings("Popularity(by='rating')")
        return self._build_rating_state(feedback, *_sum_ratings(feedback))

    def _fit_partitioned_state(self, feedback: Feedback, partitions: Partitions, popularity: Array) -> PopularityState:
        if self.by == "count":
            return PopularityState(feedback, popularity)
        feedback.data.require_ratings("Popularity(by='rating')")
        return self._build_rating_state(feedback, *sum_partitions(partitions, _sum_ratings))

    def _update_state(self, state: PopularityState, feedback: Feedback, changes: StateChanges) -> PopularityState:
        data = feedback.data if self.by == "count" else feedback.data.rated_data
        if not data.matrix.size:
            return PopularityState(feedback, np.zeros(len(feedback.data.catalogue)))
        return self._fit_state(feedback)

    def _build_rating_state(self, feedback: Feedback, counts: Array, totals: Array) -> PopularityState:
        means = np.full(len(counts), feedback.data.mean_rating)
        if self.damping < np.inf:
            np.divide(totals + self.damping * means, counts + self.damping, out=means, where=counts > 0)
        return PopularityState(feedback, means)


def _sum_ratings(feedback: Feedback) -> tuple[Array, Array]:
    """Return the count and the sum of each item's ratings, both time-decayed if there is a half-life."""
    matrix, decays = feedback.data.rated_data.matrix, feedback.compute_decay_weights()
    if decays is not None and feedback.data.has_unrated_events:
        decays = decays[~np.isnan(feedback.data.matrix.data)]
    ratings = matrix.data if decays is None else matrix.data * decays
    counts = np.bincount(matrix.indices, decays, matrix.n_columns)
    return counts, np.bincount(matrix.indices, ratings, matrix.n_columns)
