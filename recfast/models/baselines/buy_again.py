"""The repeat-purchase baseline, for data in which users often interact with the same items again."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from recfast.feedback.time_decay import HalfLife
from recfast.feedback.weighting import Amounts, Feedback
from recfast.kernels.linalg.matrices import CSRMatrix
from recfast.kernels.search.item_vectors import ItemVectors, Postings
from recfast.models.base import Model
from recfast.models.capabilities import Capabilities
from recfast.runtime.validation import FLOAT32, check_choice
from recfast.serving.queries import QueryBatch
from recfast.serving.state import Contributions, ModelState, Queries


@dataclass(frozen=True, eq=False)
class BuyAgainState(ModelState):
    """An item's score is its weight in the user's history."""

    STORED_QUERIES: ClassVar[tuple[str, ...]] = ("user",)

    def build_item_vectors(self) -> ItemVectors:
        """Return the identity matrix."""
        n_items = len(self.data.catalogue)
        identity = CSRMatrix.from_one_hot(np.arange(n_items), n_items, FLOAT32)
        return ItemVectors(Postings(identity), self.data.is_trained, positive_only=True)

    def encode_queries(self, batch: QueryBatch, threads: int | None) -> Queries:
        """Return the weights of each history. A query without a positive interaction is cold."""
        weights = self.weighting.compute_weights(batch.get_user_items())
        return Queries.from_all_rows(weights.count_row_entries() > 0, weights)

    def explain(self, user: int, item: int, threads: int | None) -> Contributions:
        """Return one nonzero term: the weight of `item` in the history of `user`."""
        weights = self.feedback.compute_user_weights(user)
        return Contributions(weights.indices, weights.data * (weights.indices == item))


class BuyAgain(Model[BuyAgainState]):
    """Repeat-purchase baseline: ranks only a user's positive items, by amount and, with `half_life`, by recency.

    Args:
        repeats: Must be "allow".
        min_rating, half_life, amounts, threads: See `Model`.
    """

    CAPABILITIES: ClassVar[Capabilities] = Capabilities(has_similar_items=False, lists_only_seen_items=True)

    def __init__(
        self,
        *,
        min_rating: float | None = None,
        half_life: HalfLife = None,
        amounts: Amounts = "damped",
        repeats: str = "allow",
        threads: int | None = None,
    ) -> None:
        check_choice("repeats", repeats, ("allow",))
        super().__init__(min_rating=min_rating, half_life=half_life, amounts=amounts, repeats="allow", threads=threads)

    def _fit_state(self, feedback: Feedback) -> BuyAgainState:
        return BuyAgainState(feedback)
