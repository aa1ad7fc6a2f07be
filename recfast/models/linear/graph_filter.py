"""Graph filtering on the item graph: a sparse one-hop term, plus a low-rank low-pass term.

It follows GF-CF (Shen et al., "How Powerful is Graph Convolution for Recommendation?", 2021), with a different
normalization. There is no gradient-based training.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from recfast.feedback.time_decay import HalfLife
from recfast.feedback.weighting import Amounts, Feedback
from recfast.kernels.linalg.lapack import compute_truncated_svd
from recfast.kernels.linalg.matrices import CSRMatrix, pad_rows, to_dense
from recfast.kernels.linalg.profiles import sum_weighted_rows
from recfast.kernels.random import LCG
from recfast.kernels.search.filters import Filters, ItemSelection
from recfast.kernels.search.item_vectors import ItemVectors, Postings, ScoreSum, StackedQueries
from recfast.kernels.search.neighbors import NeighborIndex, SimilarityNormalizer
from recfast.kernels.search.retriever import ExactRetriever, Retriever
from recfast.kernels.search.two_stage import build_graph_retriever
from recfast.models.incremental import IncrementalModel, IncrementalState
from recfast.models.neighborhood.base import find_related_items
from recfast.models.requests import Repeats
from recfast.runtime.validation import FLOAT32, Array, as_contiguous, check_integer, check_number
from recfast.serving.queries import QueryBatch
from recfast.serving.state import Contributions, Queries, Shapes, StateChanges

# With V and S the SVD of Du^-0.35 R Di^-0.4, the low-rank term is R Di^-0.4 V S^-1 V' Di^0.4.
SVD_USER_EXPONENT, SVD_ITEM_EXPONENT, IN_EXPONENT, OUT_EXPONENT = 0.35, 0.4, 0.4, 0.4
ROWS_PER_COMPONENT, MIN_RANK, MAX_RANK = 55, 4, 512  # of the default rank
N_SAMPLED_USERS, N_SAMPLED_SCORES = 256, 20  # for calibrating the scale of the low-rank term
# A history is subsampled above the larger of this length and a multiple of the 99th percentile of the lengths.
MAX_HISTORY_LENGTH, OUTLIER_FACTOR = 1000, 4


@dataclass(frozen=True, eq=False)
class GraphFilterState(IncrementalState):
    """score = history @ neighbors + (history x scales) @ basis @ basis'."""

    neighbors: CSRMatrix
    basis: Array
    scales: Array
    """0 for an item that has no event."""
    eigenvalues: Array | None = None
    """The squared singular values, by which an item is folded into the basis."""
    n_candidates: int | None = None
    """None for a full scan, which a model from format version 1 keeps until it is refitted."""

    SHAPES: ClassVar[Shapes] = {"neighbors": ("items", "items"), "basis": ("items", "rank"), "scales": ("items",)}

    @cached_property
    def retriever(self) -> Retriever:
        """The index over the item vectors, which has two stages for a large catalogue."""
        popularity = np.reciprocal(self.scales, out=np.zeros_like(self.scales), where=self.scales > 0)
        return build_graph_retriever(self.build_item_vectors(), self.n_candidates, popularity)

    def build_item_vectors(self) -> ItemVectors:
        """Return each item's column of `neighbors` and row of `basis`."""
        return ItemVectors(ScoreSum(Postings(self.neighbors), self.basis), self.scales > 0)

    def has_parameters(self, items: Array) -> Array:
        """Return whether each of `items` has a neighbor."""
        return self.neighbors.count_row_entries()[items] > 0

    def encode_queries(self, batch: QueryBatch, threads: int | None) -> Queries:
        """Return each history's weights and projection. A query is cold unless one of its items has a neighbor."""
        weights = self.weighting.compute_weights(batch.get_user_items())
        scaled = weights.with_data(weights.data * self.scales[weights.indices])
        projections, _ = sum_weighted_rows(scaled, self.basis, False, threads)
        is_warm = weights.count_product_terms(self.neighbors) > 0
        return Queries.from_all_rows(is_warm, StackedQueries((weights, projections)))

    def explain(self, user: int, item: int, threads: int | None) -> Contributions:
        """Return the sum of the sparse term and the low-rank term for each history item."""
        history = self.feedback.compute_user_weights(user)
        sparse_terms = self.neighbors.gather_column(history.indices, item)
        low_rank_terms = self.scales[history.indices] * (self.basis[history.indices] @ self.basis[item])
        return Contributions(history.indices, history.data * (sparse_terms + low_rank_terms))


class GraphFilter(IncrementalModel[GraphFilterState]):
    """Graph-filter collaborative filtering, a variant of GF-CF (Shen et al., 2021).

    It is the default model without item features: accurate, fast to fit and small. It scores the items with events.

    With R the weights of the positive interactions, and Du and Di their sums by user and by item,
    Rn = Du^-user_exponent R Di^-item_exponent. The sparse term is the largest entries of each row of Rn' Rn, each
    raised to `power`.

    Args:
        neighbors: The number of entries per item in the sparse term.
        rank: The number of singular vectors in the low-rank term; by default min(users, items) / 55, from 4 to 512.
        candidates: How many items get the low-rank term in a request: those with the highest sparse term that pass
            the filters, and at least 4 x `k`. None scores every item, as does any value if items x `rank` is at most
            a million.
        low_pass: The magnitude of the low-rank term relative to the sparse term, among the top scores.
        user_exponent: The exponent of the user degree normalization. A higher value discounts active users more.
        item_exponent: The exponent of the item degree normalization. A higher value discounts popular items more.
        power: The exponent of the sparse term's entries. A higher value gives the nearest neighbors more weight.
        seed: The random seed of the truncated SVD, of the user sample that calibrates `low_pass`, and of the sample
            of a history that is both longer than 1,000 items and 4 times the 99th percentile, such as a crawler's.
        min_rating, half_life, amounts, repeats, threads: See `Model`.
    """

    def __init__(
        self,
        neighbors: int = 1000,
        rank: int | None = None,
        *,
        candidates: int | None = 200,
        low_pass: float = 0.45,
        user_exponent: float = 0.45,
        item_exponent: float = 0.4,
        power: float = 0.8,
        seed: int = 0,
        min_rating: float | None = None,
        half_life: HalfLife = None,
        amounts: Amounts = "damped",
        repeats: Repeats = "exclude",
        threads: int | None = None,
    ) -> None:
        super().__init__(min_rating=min_rating, half_life=half_life, amounts=amounts, repeats=repeats, threads=threads)
        self.neighbors = check_integer("neighbors", neighbors, 1)
        self.rank = None if rank is None else check_integer("rank", rank, 0)
        self.candidates = None if candidates is None else check_integer("candidates", candidates, 1)
        self.low_pass = check_number("low_pass", low_pass, at_least=0, at_most=1e6)
        self.user_exponent = check_number("user_exponent", user_exponent, at_least=0, at_most=1)
        self.item_exponent = check_number("item_exponent", item_exponent, at_least=0, at_most=1)
        self.power = check_number("power", power, above=0, at_most=2)
        self.seed = check_integer("seed", seed)

    def _fit_state(self, feedback: Feedback) -> GraphFilterState:
        graph = _Graph.from_positives(feedback.compute_positives(), self.seed, self.threads)
        rng = LCG(self.seed, threads=self.threads)
        positives, by_item, _, item_sums = graph
        neighbors = self._find_neighbors(graph, np.arange(len(by_item), dtype=np.int32))

        rank = self.rank
        if rank is None:
            n_rows = min(int(np.count_nonzero(rows.count_row_entries())) for rows in (positives, by_item))
            rank = min(max(n_rows // ROWS_PER_COMPONENT, MIN_RANK), MAX_RANK)
        basis, eigenvalues = np.empty((len(by_item), 0), np.float32), np.empty(0, np.float32)
        if rank and self.low_pass and positives.size:
            basis, eigenvalues = compute_truncated_svd(graph.normalize_for_svd(), rank, rng, self.threads)
            basis *= _compute_power(eigenvalues, -0.25)
            basis *= _compute_power(item_sums, OUT_EXPONENT)[:, np.newaxis]
        scales = _compute_power(item_sums, -IN_EXPONENT - OUT_EXPONENT) * feedback.data.is_trained
        state = GraphFilterState(feedback, neighbors, basis, scales, eigenvalues, self.candidates)
        return self._scale_low_rank_term(state, rng)

    def _find_neighbors(self, graph: _Graph, items: Array) -> CSRMatrix:
        """Return the rows of the sparse term for `items`."""
        users, item_scales = graph.by_item[items], graph.item_sums**self.item_exponent
        queries = users.with_data(users.data * _compute_power(graph.user_sums, -2 * self.user_exponent)[users.indices])
        normalizer = SimilarityNormalizer(item_scales[items], np.zeros(len(items)))
        index = NeighborIndex(graph.positives, item_scales)
        neighbors = index.find_neighbors(queries, items, normalizer, self.neighbors, self.threads)
        neighbors.data **= np.float32(self.power)
        return neighbors

    def _scale_low_rank_term(self, state: GraphFilterState, rng: LCG) -> GraphFilterState:
        """Scale `state.basis` in place, so that its top unseen scores are `low_pass` times the sparse term's.

        Both are measured on a sample of users.
        """
        feedback = state.feedback
        active_users = np.flatnonzero(feedback.data.user_counts)
        users = active_users[rng.permutation(len(active_users))[:N_SAMPLED_USERS]].astype(np.int32)
        is_warm, queries, _ = state.encode_queries(QueryBatch.from_users(state.data, users), self.threads)
        assert isinstance(queries, StackedQueries)
        filters = Filters(excluded=(ItemSelection.from_rows(feedback.data.matrix, users[is_warm]),))

        def sum_top_scores(vectors: Any, queries: Any) -> float:
            top = ExactRetriever(ItemVectors(vectors)).search(queries, N_SAMPLED_SCORES, filters, self.threads)
            return float(np.abs(top.scores[top.indices >= 0]).sum(dtype=np.float64))

        sparse_queries, low_rank_queries = queries.components
        sparse_sum = sum_top_scores(Postings(state.neighbors), sparse_queries)
        low_rank_sum = sum_top_scores(state.basis, low_rank_queries)
        if sparse_sum and low_rank_sum:
            state.basis[:] *= (self.low_pass * sparse_sum / low_rank_sum) ** 0.5
        return state

    def _refresh_state(self, state: GraphFilterState, feedback: Feedback, changes: StateChanges) -> GraphFilterState:
        """Recompute both terms for the stale items, and the neighbors of the items that co-occur with them."""
        n_items, stale_items = len(feedback.data.catalogue), changes.stale_items
        is_current = n_items == len(state.scales) and (feedback.data.is_trained == (state.scales > 0)).all()
        if is_current and not len(stale_items):
            return replace(state, feedback=feedback)
        graph = _Graph.from_positives(feedback.compute_positives(), self.seed, self.threads)
        basis = pad_rows(state.basis, n_items)
        rows = stale_items if changes.is_erasure else find_related_items(stale_items, feedback.data, graph.positives)
        neighbors = state.neighbors.with_shape(n_items, n_items).with_rows(rows, self._find_neighbors(graph, rows))
        if state.eigenvalues is not None and len(state.eigenvalues):
            # One step of power iteration, V = Rn' Rn V / S^2, for the stale rows.
            normalized, item_scales = graph.normalize_for_svd(), _compute_power(graph.item_sums, OUT_EXPONENT)
            users = normalized.take_columns(stale_items).transpose(self.threads)
            active_users = np.unique(users.indices)
            histories = normalized[active_users]
            histories = histories.with_data(histories.data / item_scales[histories.indices])
            projections, _ = sum_weighted_rows(histories, basis, False, self.threads)
            products, _ = sum_weighted_rows(users.take_columns(active_users), projections, False, self.threads)
            basis[stale_items] = to_dense(products) / state.eigenvalues * item_scales[stale_items, np.newaxis]
        scales = _compute_power(graph.item_sums, -IN_EXPONENT - OUT_EXPONENT) * feedback.data.is_trained
        return GraphFilterState(feedback, neighbors, basis, scales, state.eigenvalues, state.n_candidates)


class _Graph(NamedTuple):
    """The positive interactions by user and by item, and their sums, with a sum of 0 replaced by 1.

    Outlier histories are subsampled, because a history of n items adds n^2 edges. The sums are of whole histories.
    """

    positives: CSRMatrix
    by_item: CSRMatrix
    user_sums: Array
    item_sums: Array

    @classmethod
    def from_positives(cls, positives: CSRMatrix, seed: int, threads: int | None) -> _Graph:
        by_item = positives.transpose(threads)
        user_sums, item_sums = positives.compute_row_sums(), by_item.compute_row_sums()
        if (sampled := _subsample_outliers(positives, seed)) is not positives:
            positives, by_item = sampled, sampled.transpose(threads)
        return cls(positives, by_item, np.where(user_sums > 0, user_sums, 1), np.where(item_sums > 0, item_sums, 1))

    def normalize_for_svd(self) -> CSRMatrix:
        user_scales = _compute_power(self.user_sums, -SVD_USER_EXPONENT)
        values = self.positives.data * np.repeat(user_scales, self.positives.count_row_entries())
        values *= _compute_power(self.item_sums, -SVD_ITEM_EXPONENT)[self.positives.indices]
        return self.positives.with_data(values)


def _subsample_outliers(histories: CSRMatrix, seed: int) -> CSRMatrix:
    """Keep about the maximum length of each longer history. Each item has one draw, so updates keep the sample."""
    lengths = histories.count_row_entries()
    if lengths.max(initial=0) <= MAX_HISTORY_LENGTH:
        return histories
    max_length = max(MAX_HISTORY_LENGTH, OUTLIER_FACTOR * np.percentile(lengths[lengths > 0], 99))
    draws = LCG(seed).random(histories.n_columns)
    return histories.filter_entries(draws[histories.indices] * np.repeat(lengths, lengths) < max_length)


def _compute_power(values: Array, exponent: float) -> Array:
    return as_contiguous(values**exponent, FLOAT32)
