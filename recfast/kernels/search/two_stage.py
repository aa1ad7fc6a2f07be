"""Retrieval for scores with a wide low-rank term: select candidates without that term, then add it for those alone."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any, cast

import numpy as np

from recfast.kernels.linalg.matrices import INT64, CSRMatrix, compute_offsets
from recfast.kernels.search.filters import NO_FILTERS, Filters, ItemSelection, build_full_bitmask
from recfast.kernels.search.item_vectors import (
    Blend,
    ItemVectors,
    Postings,
    QueryVectors,
    StackedQueries,
    count_items,
)
from recfast.kernels.search.layouts.tiled import PartLayouts
from recfast.kernels.search.results import TopK, allocate_top_k, convert_to_csr
from recfast.kernels.search.retriever import ExactRetriever, Retriever
from recfast.kernels.simd import get_kernels
from recfast.runtime.parallel import run_chunks
from recfast.runtime.validation import FLOAT32, Array, as_contiguous

MAX_FULL_SCAN_PRODUCTS = 1_000_000  # items x rank; up to this, a full scan is about as fast
MIN_CANDIDATES_PER_RESULT = 4
N_EXPANDED_CANDIDATES = 10


class TwoStageRetriever:
    """A `Retriever` whose scores are exact, and whose lists are the best of the first stage's candidates.

    The first stage applies the filters, so a list is short only if no eligible item remains, and it is exact if there
    are at most `n_candidates` eligible items.
    """

    dtype: np.dtype[Any] = FLOAT32

    def __init__(self, items: ItemVectors, first_stage: ExactRetriever, rank: int, n_candidates: int) -> None:
        self.items, self.n_candidates, self._rank = items, n_candidates, rank
        self._first_stage = first_stage
        self.has_positive_only_member = self._first_stage.has_positive_only_member
        self._n_items = count_items(items.vectors)
        self._all_allowed = build_full_bitmask(self._n_items)

    def search(self, queries: QueryVectors, k: int, filters: Filters, threads: int | None) -> TopK:
        """Return the top `k` candidates that pass `filters`, for each row of `queries`."""
        assert isinstance(queries, StackedQueries)
        top, kernels = allocate_top_k(len(queries), k, FLOAT32), get_kernels(FLOAT32).rescore
        pool_size = min(max(self.n_candidates, MIN_CANDIDATES_PER_RESULT * k), self._n_items)

        def search_batch(queries: StackedQueries, filters: Filters, top: TopK) -> None:
            pool = self._find_candidates(queries, pool_size, filters)
            starts = np.arange(0, pool.indices.size, pool.indices.shape[1], dtype=INT64)
            self._add_low_rank_terms(queries, starts, starts + pool.counts, pool.indices.ravel(), pool.scores.ravel())
            kernels.select_top(kernels.SearchContext(*top, self._all_allowed, NO_FILTERS), *pool)

        def search_chunk(rows: slice) -> None:
            search_batch(queries[rows], filters.select_queries(rows), top.select(rows))

        if len(queries) == 1:
            search_batch(queries, filters, top)
        else:
            run_chunks(search_chunk, len(queries), pool_size * (100 + self._rank / 5), threads, 48)
        return top

    def score_candidates(self, queries: QueryVectors, candidates: CSRMatrix, threads: int | None) -> Array:
        """Return one score per entry of `candidates`, bit-identical to that of `search`. See `Retriever`."""
        assert isinstance(queries, StackedQueries)
        scores = self._first_stage.score_candidates(self._drop_low_rank_queries(queries), candidates, threads)
        has_score = ~np.isnan(scores)
        scored = candidates.with_data(scores).filter_entries(has_score)

        def score_chunk(rows: slice) -> None:
            starts, stops = scored.indptr[:-1][rows], scored.indptr[1:][rows]
            self._add_low_rank_terms(queries[rows], starts, stops, scored.indices, scored.data)

        run_chunks(score_chunk, len(scored), 10 + scored.size / max(len(scored), 1) * self._rank / 5, threads)
        scores[has_score] = scored.data
        return scores

    def _drop_low_rank_queries(self, queries: StackedQueries) -> QueryVectors:
        """Return the first stage's part of `queries`."""
        raise NotImplementedError

    def _find_candidates(self, queries: StackedQueries, pool_size: int, filters: Filters) -> TopK:
        """Return at least `pool_size` candidates per query, or all eligible items, with their first-stage scores."""
        raise NotImplementedError

    def _add_low_rank_terms(self, queries: StackedQueries, *entries: Array) -> None:
        """Complete the first-stage scores in place. `entries` are each query's start and stop, items and scores."""
        raise NotImplementedError


class GraphRetriever(TwoStageRetriever):
    """For a `ScoreSum` of a positive item-item matrix and a low-rank term.

    The candidates are the items with the highest sparse term. If it reaches too few, the neighbors of the best ones
    follow, and then the items with the highest `popularity`.
    """

    def __init__(self, items: ItemVectors, n_candidates: int, popularity: Array) -> None:
        postings, basis = cast("tuple[Postings, Array]", items.vectors)
        self.neighbors, self.basis = postings.rows, as_contiguous(basis, FLOAT32)
        self.sparse_items = items._replace(vectors=postings)
        super().__init__(items, ExactRetriever(self.sparse_items), self.basis.shape[1], n_candidates)
        self._popular = ExactRetriever(ItemVectors(popularity.astype(np.float32)[:, np.newaxis], items.scoreable))

    def _drop_low_rank_queries(self, queries: StackedQueries) -> Any:
        return queries.components[0]

    def _find_candidates(self, queries: StackedQueries, pool_size: int, filters: Filters) -> TopK:
        def search_sparse_term(histories: Any, filters: Filters) -> TopK:
            return self._first_stage.search(histories, pool_size, filters.with_positive_only(), 1)

        def search_second_hop(short: TopK, filters: Filters) -> TopK:
            columns, counts = slice(N_EXPANDED_CANDIDATES), np.minimum(short.counts, N_EXPANDED_CANDIDATES)
            best = TopK(short.indices[:, columns], short.scores[:, columns], counts)
            return search_sparse_term(convert_to_csr(best, self._n_items), filters)

        def search_popular(short: TopK, filters: Filters) -> TopK:
            return self._popular.search(np.ones((len(short.counts), 1), np.float32), pool_size, filters, 1)

        pool = search_sparse_term(queries.components[0], filters)
        for search in search_second_hop, search_popular:
            if not len(rows := (pool.counts < pool_size).nonzero()[0]):
                break
            short = pool.select(rows)
            found = search(short, filters.select_queries(rows).with_exclusions(ItemSelection(short.indices)))
            is_free, is_taken = short.indices < 0, np.arange(pool_size) < pool_size - short.counts[:, np.newaxis]
            short.indices[is_free], short.scores[is_free] = found.indices[is_taken], 0
            np.minimum(short.counts + found.counts, pool_size, out=short.counts)
            pool.place(rows, short)
        return pool

    def _add_low_rank_terms(self, queries: StackedQueries, *entries: Array) -> None:
        get_kernels(FLOAT32).rescore.add_low_rank_terms(self.basis, queries.components[1], *entries, None, None, 0)


class BlendRetriever(TwoStageRetriever):
    """For a `Blend`, whose first stage omits the low-rank term of each of `graph_members`, which are by index.

    Such a member adds its own candidates where the first stage could miss them: if its sparse term reaches few items,
    or if other members have personalized scores, which can fill the first stage.
    """

    def __init__(self, blend: Blend, graph_members: dict[int, GraphRetriever], part_layouts: PartLayouts) -> None:
        self._graph_members = graph_members
        first_stage = [
            graph_members[index].sparse_items if index in graph_members else member
            for index, member in enumerate(blend.members)
        ]
        super().__init__(
            ItemVectors(blend),
            ExactRetriever(ItemVectors(blend._replace(members=tuple(first_stage))), part_layouts=part_layouts),
            sum(member.basis.shape[1] for member in graph_members.values()),
            max(member.n_candidates for member in graph_members.values()),
        )
        others = (member.vectors for index, member in enumerate(blend.members) if index not in graph_members)
        self._has_other_rankings = any(not isinstance(part, np.ndarray) or part.shape[1] > 1 for part in others)
        self._item_weights = np.ones((self._n_items, len(first_stage)), np.float32)
        for column, (member, weights) in zip(self._item_weights.T, zip_longest(*blend), strict=True):
            column *= (1 if weights is None else weights) * (1 if member.scoreable is None else member.scoreable)

    def _drop_low_rank_queries(self, queries: StackedQueries) -> StackedQueries:
        components = list(queries.components)
        for index in self._graph_members:
            components[index] = components[index].components[0]
        return StackedQueries(tuple(components))

    def _find_candidates(self, queries: StackedQueries, pool_size: int, filters: Filters) -> TopK:
        first_stage_queries = self._drop_low_rank_queries(queries)
        pool = self._first_stage.search(first_stage_queries, pool_size, filters, 1)
        for index, member in self._graph_members.items():
            is_incomplete = pool.counts >= pool_size
            if not self._has_other_rankings:
                is_incomplete &= first_stage_queries.components[index].count_product_terms(member.neighbors) < pool_size
            if len(rows := is_incomplete.nonzero()[0]):
                member_queries = queries.components[index][rows]
                found = member._find_candidates(member_queries, pool_size, filters.select_queries(rows))
                pool = self._merge_candidates(pool, rows, found.indices, first_stage_queries[rows])
        return pool

    def _merge_candidates(self, pool: TopK, rows: Array, items: Array, queries: StackedQueries) -> TopK:
        """Return `pool` with the new ones among `items` appended to `rows`, and scored for their `queries`."""
        row_keys = np.arange(len(rows), dtype=INT64)[:, np.newaxis] * (self._n_items + 1)
        known = (row_keys + np.sort(pool.indices[rows])).ravel()
        is_new = (items >= 0) & (known.take(known.searchsorted(row_keys + items), mode="clip") != row_keys + items)
        offsets, items = compute_offsets(is_new.sum(axis=1)), items[is_new]
        scores = self._first_stage.score_candidates(queries, CSRMatrix(offsets, items, items, self._n_items), 1)
        new = CSRMatrix(offsets, items, scores, self._n_items).filter_entries(~np.isnan(scores))
        new_rows, width = new.compute_row_indices(), pool.indices.shape[1]
        merged = TopK.empty(len(pool.counts), width + is_new.shape[1], FLOAT32)
        merged.indices[:, :width], merged.scores[:, :width], merged.counts[:] = pool
        targets = rows[new_rows], (pool.counts[rows] - new.indptr[:-1])[new_rows] + np.arange(new.size)
        merged.indices[targets], merged.scores[targets] = new.indices, new.data
        merged.counts[rows] += new.count_row_entries()
        return merged

    def _add_low_rank_terms(self, queries: StackedQueries, *entries: Array) -> None:
        add_terms, mix = get_kernels(FLOAT32).rescore.add_low_rank_terms, queries.components[-1]
        for index, member in self._graph_members.items():
            add_terms(member.basis, queries.components[index].components[1], *entries, mix, self._item_weights, index)


def build_graph_retriever(items: ItemVectors, n_candidates: int | None, popularity: Array) -> Retriever:
    """Return a `GraphRetriever`; or an exact retriever, if `n_candidates` is None or a full scan is cheap."""
    _, basis = cast("tuple[Postings, Array]", items.vectors)
    if n_candidates is None or basis.size <= MAX_FULL_SCAN_PRODUCTS or n_candidates >= len(basis):
        return ExactRetriever(items)
    return GraphRetriever(items, n_candidates, popularity)


def build_blend_retriever(blend: Blend, members: Sequence[Retriever], part_layouts: PartLayouts) -> Retriever:
    """Return a `BlendRetriever` if any of `members` is a `GraphRetriever`; or else an exact retriever."""
    graph_members = {index: member for index, member in enumerate(members) if isinstance(member, GraphRetriever)}
    if graph_members:
        return BlendRetriever(blend, graph_members, part_layouts)
    return ExactRetriever(ItemVectors(blend), part_layouts=part_layouts)
