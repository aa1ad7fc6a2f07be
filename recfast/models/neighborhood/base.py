"""The base class of `ItemKNN` and `UserKNN`, and their rating prediction from biases and neighbors' residuals."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from recfast.feedback.time_decay import HalfLife
from recfast.feedback.training_data import TrainingData
from recfast.feedback.weighting import Amounts
from recfast.kernels.linalg.matrices import CSRMatrix
from recfast.models.capabilities import Capabilities
from recfast.models.incremental import IncrementalModel, IncrementalState
from recfast.models.requests import Repeats
from recfast.runtime.validation import FLOAT32, Array, as_contiguous, check_choice, check_integer, check_number
from recfast.serving.similarities import SIMILARITIES, Similarity, SimilarityMeasure

BIAS_DAMPING = 5.0  # pseudo-ratings with zero bias, added to each user and item
BIAS_ITERATIONS = 4
NEIGHBOR_DAMPING = 2.0  # pseudo-neighbors with the mean similarity and zero residual, added to each prediction


class NeighborModel[State: IncrementalState](IncrementalModel[State]):
    """The base class of the k-nearest-neighbor models. If fitted on ratings, they also predict ratings.

    Args:
        neighbors: The number of nearest neighbors that are stored for each item or user.
        similarity: "cosine", "jaccard", "bm25" or "rp3beta", over the positive interactions. By default "rp3beta" for
            items and "bm25" for users.
        shrinkage: A constant that is added to the similarity's denominator, to discount small overlaps. The default
            depends on `similarity`.
        beta: For "rp3beta", the exponent of the neighbor's popularity in the denominator.
        min_rating, half_life, amounts, repeats, threads: See `Model`.
    """

    SHRINKAGES: ClassVar[dict[str, float]]
    """Each similarity's default shrinkage. The first is the default similarity."""

    def __init__(
        self,
        neighbors: int = 100,
        similarity: Similarity | None = None,
        *,
        shrinkage: float | None = None,
        beta: float = 0.5,
        min_rating: float | None = None,
        half_life: HalfLife = None,
        amounts: Amounts = "damped",
        repeats: Repeats = "exclude",
        threads: int | None = None,
    ) -> None:
        super().__init__(min_rating=min_rating, half_life=half_life, amounts=amounts, repeats=repeats, threads=threads)
        self.neighbors = check_integer("neighbors", neighbors, 1)
        self.similarity = similarity and check_choice("similarity", similarity, SIMILARITIES)
        self.shrinkage = None if shrinkage is None else check_number("shrinkage", shrinkage, at_least=0)
        self.beta = check_number("beta", beta, at_least=0, at_most=2)

    @property
    def capabilities(self) -> Capabilities:
        """The supported operations and required data. The model predicts ratings once it is fitted on ratings."""
        data = self._fitted and self._fitted.data
        if data and data.user_items.is_rated and not data.global_statistics:
            return super().capabilities._replace(predicts_ratings=True)
        return super().capabilities

    @property
    def _measure(self) -> SimilarityMeasure:
        name: str = self.similarity or next(iter(self.SHRINKAGES))
        return SimilarityMeasure(name, self.SHRINKAGES[name] if self.shrinkage is None else self.shrinkage, self.beta)


@dataclass(frozen=True, eq=False)
class BiasBaseline:
    """The predictor mean + user bias + item bias, and the residual of each rating. Index -1 has a bias of 0."""

    data: TrainingData
    user_bias: Array
    item_bias: Array
    residuals: CSRMatrix

    @classmethod
    def from_data(cls, data: TrainingData) -> BiasBaseline:
        """Estimate the biases from `data` as damped means, alternating between the items and the users."""
        data = data.rated_data
        matrix, users = data.matrix, data.matrix.compute_row_indices()
        centered = matrix.data.astype(np.float64) - data.require_ratings("predict")
        user_counts, item_counts = data.user_counts + BIAS_DAMPING, data.item_counts + BIAS_DAMPING
        user_bias = np.zeros(len(user_counts))
        for _ in range(BIAS_ITERATIONS):
            item_bias = np.bincount(matrix.indices, centered - user_bias[users], len(item_counts)) / item_counts
            user_bias = np.bincount(users, centered - item_bias[matrix.indices], len(user_counts)) / user_counts
        residuals = centered - user_bias[users] - item_bias[matrix.indices]
        return cls(data, user_bias, item_bias, matrix.with_data(as_contiguous(residuals, FLOAT32)))

    def predict(self, users: Array, items: Array, adjustments: Array) -> tuple[Array, Array]:
        """Return the baseline plus `adjustments`, clipped to the training range; and whether each pair is warm."""
        data = self.data
        ratings = data.require_ratings("predict") + self.user_bias[users] + self.item_bias[items] + adjustments
        return ratings.clip(*self._rating_range), data.are_pairs_trained(users, items)

    @cached_property
    def residuals_by_item(self) -> CSRMatrix:
        """The transpose of `residuals`."""
        return self.residuals.transpose()

    @cached_property
    def _rating_range(self) -> tuple[float, float]:
        return float(self.data.matrix.data.min()), float(self.data.matrix.data.max())


def compute_damping(neighbors: CSRMatrix) -> float:
    """Return `NEIGHBOR_DAMPING` times the mean similarity in `neighbors`."""
    return NEIGHBOR_DAMPING * float(neighbors.data.mean(dtype=np.float64)) if neighbors.size else 0.0


def find_related_items(items: Array, data: TrainingData, positives: CSRMatrix) -> Array:
    """Return `items` and their users' `positives` as ascending indices: the item-item rows that may contain `items`.

    A user who has returned an item, or lowered its rating, still counts as one of its users.
    """
    if not len(items):
        return items
    users = np.flatnonzero(data.matrix.take_columns(items).count_row_entries())
    related: Array = np.union1d(items, positives[users].indices)
    return related
