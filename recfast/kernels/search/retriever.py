"""The retriever interface, and its exact implementation."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, Protocol

import numpy as np

from recfast.kernels.linalg.matrices import CSRMatrix, Matrix
from recfast.kernels.search.candidates import score_candidates
from recfast.kernels.search.filters import Filters, ItemSelection
from recfast.kernels.search.item_vectors import (
    Blend,
    DenseColumns,
    ItemVectors,
    Postings,
    QueryVectors,
    ScoreSum,
    get_score_dtype,
)
from recfast.kernels.search.layouts.base import ItemLayout
from recfast.kernels.search.layouts.dense import DenseLanesLayout, DensePanelLayout, DenseRowLayout
from recfast.kernels.search.layouts.sparse import PostingsLayout, SparseRowLayout
from recfast.kernels.search.layouts.tiled import PartLayouts, TiledLayout
from recfast.kernels.search.results import TopK, allocate_top_k, clip_cosines, search_layout
from recfast.runtime.validation import Array

MIN_QUERIES_FOR_PACKING = 8
# For one batch. With lanes, the cosine needs a normalized copy of the items, which takes more queries to amortize.
MIN_BATCH_SIZE_FOR_LANES, MIN_BATCH_SIZE_FOR_COSINE_LANES, MIN_BATCH_SIZE_FOR_PACKING = 5, 12, 160
MAX_ENTRIES_FOR_EAGER_LAYOUT = 4_000_000  # building the layout takes a few milliseconds
MAX_CACHED_PLANS = 16


class Retriever(Protocol):
    """Searches and scores a fixed set of item vectors."""

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of the scores."""

    @property
    def items(self) -> ItemVectors:
        """The item vectors."""

    @property
    def has_positive_only_member(self) -> bool:
        """Whether `items`, or any member of a blend, is `positive_only`."""

    def search(self, queries: QueryVectors, k: int, filters: Filters, threads: int | None) -> TopK:
        """Return the top `k` items that pass `filters`, for each row of `queries`."""

    def score_candidates(self, queries: QueryVectors, candidates: CSRMatrix, threads: int | None) -> Array:
        """Return one score per entry of `candidates`, without scanning the catalogue.

        `candidates` has one row per query. Its `indices` are items in any order, possibly repeated, with -1 for an
        unknown item; its `data` is ignored. A score is NaN if `search`, with no filters and `k` equal to the item
        count, would not return the item.
        """


class ExactRetriever:
    """An exhaustive, thread-safe `Retriever`. It shares the memory of `items`, which may be a memory-mapped file.

    Large matrices are searched in place until the query count amortizes building a packed layout.
    With `is_cosine`, items and queries are unit vectors, and scores are clipped to [-1, 1].
    """

    def __init__(self, items: ItemVectors, *, is_cosine: bool = False, part_layouts: PartLayouts | None = None) -> None:
        self.items, self.is_cosine, self._part_layouts = items, is_cosine, part_layouts
        self.dtype = get_score_dtype(items.vectors)
        members = items.vectors.members if isinstance(items.vectors, Blend) else (items,)
        self.has_positive_only_member = any(member.positive_only for member in members)
        self._layout: ItemLayout | None = None
        self._n_queries = 0

    def search(self, queries: QueryVectors, k: int, filters: Filters, threads: int | None) -> TopK:
        """Return the top `k` items that pass `filters`, for each row of `queries`."""
        filters = filters.with_positive_only() if self.items.positive_only else filters
        top = search_layout(self._layout or self._prepare_layout(len(queries), threads), queries, k, filters, threads)
        return clip_cosines(top) if self.is_cosine else top

    def score_candidates(self, queries: QueryVectors, candidates: CSRMatrix, threads: int | None) -> Array:
        """Return one score per entry of `candidates`, bit-identical to that of `search`. See `Retriever`."""
        scores = score_candidates(self.items, queries, candidates, threads)
        return scores.clip(-1, 1, out=scores) if self.is_cosine else scores

    def _prepare_layout(self, n_queries: int, threads: int | None) -> ItemLayout:
        """Build the layout for a batch of `n_queries`. A race only repeats work: all layouts give equal results."""
        vectors, scoreable, _ = self.items
        self._n_queries += n_queries
        if isinstance(vectors, np.ndarray):
            vectors = np.ascontiguousarray(vectors)
        if isinstance(vectors, ScoreSum | Blend | DenseColumns):
            self._layout = TiledLayout(self.items, threads, self._part_layouts)
        elif isinstance(vectors, Postings):
            self._layout = PostingsLayout(vectors.rows, False, scoreable)
        elif vectors.size > MAX_ENTRIES_FOR_EAGER_LAYOUT and self._n_queries < MIN_QUERIES_FOR_PACKING:
            return build_layout(vectors, False, scoreable, max(n_queries, 1), threads)
        else:
            self._layout = build_layout(vectors, False, scoreable, None, threads)
        return self._layout


class PreparedQueries:
    """Queries that are validated once for one `retriever`, and then searched one at a time with little overhead."""

    def __init__(self, retriever: ExactRetriever, queries: QueryVectors, threads: int | None) -> None:
        self._layout = retriever._layout or retriever._prepare_layout(MIN_QUERIES_FOR_PACKING, threads)
        self._prepared = self._layout.prepare_queries(queries, 0)
        self._is_cosine, self._positive_only = retriever.is_cosine, retriever.items.positive_only
        self._get_kernel = lru_cache(MAX_CACHED_PLANS)(partial(_select_kernel, self._layout, queries[:1]))

    def pack_mask(self, allow: Array | None) -> Array:
        """Return the `allowed` argument of `search` for one boolean per item, or for None, which allows all."""
        return self._layout.apply_filters(Filters(allow), 1, 1)[1]

    def search(self, row: int, k: int, allowed: Array, excluded: tuple[ItemSelection, ...]) -> TopK:
        """Return what the retriever's `search` returns for the query at `row`."""
        layout, (search, create_context) = self._layout, self._get_kernel(k)
        top = allocate_top_k(1, k, layout.dtype)
        context = create_context(*top, allowed, Filters(None, excluded, None, self._positive_only))
        search(context, *layout.select_prepared_row(self._prepared, row))
        return clip_cosines(top) if self._is_cosine else top


def _select_kernel(layout: ItemLayout, query: QueryVectors, k: int) -> tuple[Callable[..., None], Any]:
    plan = layout.plan_search(query, k)
    return plan.search, (plan.kernels or layout.kernels).SearchContext


def build_layout(
    items: Matrix, is_cosine: bool, allow_mask: Array | None, n_queries: int | None, threads: int | None
) -> ItemLayout:
    """Build a layout of `items` for one batch of `n_queries` or, if `n_queries` is None, for reuse."""
    if isinstance(items, CSRMatrix):
        return SparseRowLayout(items, is_cosine, allow_mask, n_queries is None, threads)
    if n_queries and n_queries < (MIN_BATCH_SIZE_FOR_COSINE_LANES if is_cosine else MIN_BATCH_SIZE_FOR_LANES):
        return DenseRowLayout(items, is_cosine, allow_mask)
    if n_queries and n_queries < MIN_BATCH_SIZE_FOR_PACKING:
        return DenseLanesLayout(items, is_cosine, allow_mask, threads)
    return DensePanelLayout(items, is_cosine, allow_mask, threads)
