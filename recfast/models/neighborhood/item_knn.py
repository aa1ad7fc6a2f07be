"""Item-based k-nearest-neighbor collaborative filtering."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from recfast.feedback.partitions import Partitions, iter_product_blocks, sum_partitions
from recfast.feedback.weighting import Feedback
from recfast.kernels.linalg.matrices import CSRMatrix, stack_rows
from recfast.kernels.linalg.norms import compute_row_norms
from recfast.kernels.search.item_vectors import ItemVectors, Postings
from recfast.kernels.search.neighbors import NeighborIndex, average_residuals
from recfast.models.capabilities import Capabilities
from recfast.models.incremental import IncrementalState
from recfast.models.neighborhood.base import BiasBaseline, NeighborModel, compute_damping, find_related_items
from recfast.runtime.validation import FLOAT32, Array
from recfast.serving.queries import QueryBatch
from recfast.serving.similarities import SimilaritySpace
from recfast.serving.state import Contributions, Queries, Shapes, StateChanges


@dataclass(frozen=True, eq=False)
class ItemKNNState(IncrementalState):
    """score = history weights @ neighbors, where row i of `neighbors` has item i's largest similarities."""

    neighbors: CSRMatrix

    SHAPES: ClassVar[Shapes] = {"neighbors": ("items", "items")}
    STORED_QUERIES: ClassVar[tuple[str, ...]] = ("user", "item")

    def build_item_vectors(self) -> ItemVectors:
        """Return each item's column of `neighbors`."""
        return ItemVectors(Postings(self.neighbors), self.data.is_trained, positive_only=True)

    def has_parameters(self, items: Array) -> Array:
        """Return whether each of `items` has a neighbor."""
        return self.neighbors.count_row_entries()[items] > 0

    def encode_queries(self, batch: QueryBatch, threads: int | None) -> Queries:
        """Return the weights of each history. A query is cold unless one of its items has a neighbor."""
        weights = self.weighting.compute_weights(batch.get_user_items())
        return Queries.from_all_rows(weights.count_product_terms(self.neighbors) > 0, weights)

    def predict(self, users: Array, items: Array, threads: int | None) -> tuple[Array, Array]:
        """Return the bias baseline plus the weighted mean of the user's residuals for the item's neighbors."""
        baseline, damping = self._baseline
        adjustments = average_residuals(items, users, self.neighbors, baseline.residuals, damping, threads)
        return baseline.predict(users, items, adjustments)

    def explain(self, user: int, item: int, threads: int | None) -> Contributions:
        """Return each history item's weight times its similarity to `item`."""
        weights = self.feedback.compute_user_weights(user)
        return Contributions(weights.indices, weights.data * self.neighbors.gather_column(weights.indices, item))

    @cached_property
    def _baseline(self) -> tuple[BiasBaseline, float]:
        return BiasBaseline.from_data(self.data), compute_damping(self.neighbors)


class ItemKNN(NeighborModel[ItemKNNState]):
    """Item-based k-nearest-neighbor (kNN) collaborative filtering.

    An item's score is the weighted sum of its similarities to the user's positive items. Only the neighbors of those
    items are ranked. See `NeighborModel` for the parameters.
    """

    CAPABILITIES: ClassVar[Capabilities] = Capabilities(fits_on_partitions=True)
    SHRINKAGES: ClassVar[dict[str, float]] = {"rp3beta": 100.0, "cosine": 10.0, "jaccard": 20.0, "bm25": 3.0}

    def _fit_state(self, feedback: Feedback) -> ItemKNNState:
        space = self._build_space(feedback)
        all_items = np.arange(len(feedback.data.catalogue), dtype=np.int32)
        return ItemKNNState(feedback, space.find_nearest(space.rows, all_items, self.neighbors, self.threads))

    def _fit_partitioned_state(self, feedback: Feedback, partitions: Partitions, popularity: Array) -> ItemKNNState:
        measure, n_items = self._measure, len(feedback.data.catalogue)
        uses_norms = measure.name in ("cosine", "jaccard")

        def compute_item_totals(partition: Feedback) -> tuple[Array]:
            by_item = partition.compute_positives().transpose()
            return (compute_row_norms("the weights", by_item)[1] ** 2 if uses_norms else by_item.compute_row_sums(),)

        # A divisor reads only an item's L2 norm or sum, so a row of one value can represent all of its users.
        (totals,) = sum_partitions(partitions, compute_item_totals)
        summary_rows = CSRMatrix.from_dense((np.sqrt(totals) if uses_norms else totals)[:, np.newaxis])
        summary_space = SimilaritySpace(measure, summary_rows, summary_rows.transpose())

        def build_operands(partition: Feedback) -> tuple[CSRMatrix, CSRMatrix]:
            positives = partition.compute_positives()
            space = SimilaritySpace(measure, positives.transpose(), positives, n_nonempty_rows=summary_rows.size)
            return space.apply_column_weights(space.rows), positives

        blocks = []
        for rows, products in iter_product_blocks(partitions.map(build_operands), n_items):
            items = np.arange(rows.start, rows.stop, dtype=np.int32)
            identity = CSRMatrix.from_one_hot(items - rows.start, len(items), FLOAT32)
            index = NeighborIndex(CSRMatrix.from_dense(products), summary_space.row_sizes)
            normalizer = summary_space.compute_divisors(summary_rows[items])
            blocks.append(index.find_neighbors(identity, items, normalizer, self.neighbors, None))
        return ItemKNNState(feedback, stack_rows(*blocks))

    def _refresh_state(self, state: ItemKNNState, feedback: Feedback, changes: StateChanges) -> ItemKNNState:
        """Recompute the neighbors of the items with new events, and of those that co-occur with a stale item."""
        if changes.is_erasure:
            return self._fit_state(feedback)
        n_items, space = len(feedback.data.catalogue), self._build_space(feedback)
        neighbors = state.neighbors.with_shape(n_items, n_items)
        items = np.union1d(changes.items, find_related_items(changes.stale_items, feedback.data, space.columns))
        new_rows = space.find_nearest(space.rows[items], items, self.neighbors, self.threads)
        return ItemKNNState(feedback, neighbors.with_rows(items, new_rows))

    def _build_space(self, feedback: Feedback) -> SimilaritySpace:
        positives = feedback.compute_positives()
        return SimilaritySpace(self._measure, positives.transpose(self.threads), positives, self.threads)
