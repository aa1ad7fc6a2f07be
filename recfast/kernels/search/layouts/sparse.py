"""Layouts of sparse items for top-K search."""

from functools import cached_property
from typing import Any

import numpy as np

from recfast.kernels.linalg.matrices import CSRMatrix, Matrix, compute_offsets
from recfast.kernels.linalg.norms import compute_row_norms
from recfast.kernels.search.layouts.base import ItemLayout, SearchPlan
from recfast.kernels.simd import get_kernels
from recfast.runtime.validation import Array

CACHE_BYTES = 8 << 20


class SparseLayout(ItemLayout[Matrix]):
    """The base of the layouts whose kernels take the arrays of CSR queries."""

    kept_columns: Array | None = None  # the dimensions that the layout keeps, if not all

    def prepare_queries(self, queries: Matrix, first_row: int) -> tuple[Array, Array, Array]:
        """Return the `indptr`, `indices` and `data` of the queries, normalized for the cosine."""
        rows = queries if isinstance(queries, CSRMatrix) else CSRMatrix.from_dense(queries)
        rows, _, max_norm = compute_row_norms("queries", rows, normalize=self.is_cosine, first_row=first_row, threads=1)
        self._check_overflow(max_norm, self.max_item_norm)
        rows = rows if self.kept_columns is None else rows.take_columns(self.kept_columns)
        return rows.indptr, rows.indices, rows.data

    @staticmethod
    def select_prepared_row(prepared: tuple[Any, ...], row: int) -> tuple[Array, Array, Array]:
        """Return the offsets of one `row`, with the entries of all."""
        return prepared[0][row : row + 2], prepared[1], prepared[2]


class PostingsLayout(SparseLayout):
    """Sparse items as an inverted index, for short queries and single requests."""

    def __init__(self, postings: CSRMatrix, is_cosine: bool, allow: Array | None) -> None:
        super().__init__(postings.shape[::-1], postings.dtype, is_cosine, allow)
        self._postings, self.kernels = postings, get_kernels(self.dtype).sparse_topk

    def plan_search(self, queries: Matrix, k: int) -> SearchPlan:
        """Plan to accumulate each query's postings and scan the sums."""
        return SearchPlan(self._search, estimate_postings_cost(self._postings.indptr, self.n_items, queries))

    def _search(self, context: Any, *queries: Array) -> None:
        postings = self._postings
        self.kernels.search_postings(context, *queries, postings.indptr, postings.indices, postings.data)


class SparseRowLayout(SparseLayout):
    """Sparse items, searched by row for large batches of long queries, or else through an inverted index.

    With `is_normalized`, they are already L2-normalized for the cosine.
    """

    def __init__(
        self,
        items: CSRMatrix,
        is_cosine: bool,
        allow: Array | None,
        is_reused: bool,
        threads: int | None,
        is_normalized: bool = False,
    ) -> None:
        super().__init__(items.shape, items.dtype, is_cosine, allow)
        self._original_items, _, self.max_item_norm = compute_row_norms(
            "items", items, normalize=is_cosine and not is_normalized, threads=threads
        )
        self.kept_columns = items.find_used_columns()
        self._items = (
            self._original_items if self.kept_columns is None else self._original_items.take_columns(self.kept_columns)
        )
        self._inversion_cost = 0 if is_reused else 6 * len(items.indices)
        self._threads, self.kernels = threads, get_kernels(self.dtype).sparse_topk

    def __reduce__(self) -> tuple[Any, ...]:
        return SparseRowLayout, (self._original_items, self.is_cosine, self.allow_mask, True, self._threads, True)

    @cached_property
    def _posting_offsets(self) -> Array:
        return compute_offsets(self._items.count_column_entries())

    @cached_property
    def _postings_layout(self) -> PostingsLayout:
        inverted = PostingsLayout(self._items.transpose(self._threads), self.is_cosine, None)
        inverted.kernels = self.kernels
        return inverted

    def plan_search(self, queries: Matrix, k: int) -> SearchPlan:
        """Select the row kernel or the inverted index, by their estimated costs on a sample of `queries`."""
        per_pass = self.kernels.QUERIES_PER_PASS
        table_bytes = self._items.n_columns * per_pass * self.dtype.itemsize
        entry_cost = 1 if table_bytes < CACHE_BYTES else 5
        pass_cost = entry_cost * len(self._items.indices) + 3 * self.n_items + table_bytes / 50
        if (cost_budget := pass_cost * -(-len(queries) // per_pass) - self._inversion_cost) > 0:
            query_cost = estimate_postings_cost(self._posting_offsets, self.n_items, queries, self.kept_columns)
            if query_cost * len(queries) <= cost_budget:
                return SearchPlan(self._postings_layout._search, query_cost)
        return SearchPlan(self._search_lanes, pass_cost / per_pass, per_pass)

    def _search_lanes(self, context: Any, *queries: Array) -> None:
        items = self._items
        self.kernels.search_lanes(context, *queries, items.indptr, items.indices, items.data, items.n_columns)


def estimate_postings_cost(indptr: Array, n_items: int, queries: Matrix, kept_columns: Array | None = None) -> float:
    """Return the estimated nanoseconds per query through an inverted index, from a sample of `queries`."""
    if len(queries) == 1:  # a single query needs neither partitioning nor a choice of kernel
        return 1.0
    sample = queries[np.arange(64) * len(queries) // 64] if len(queries) > 64 else queries
    rows = sample if isinstance(sample, CSRMatrix) else CSRMatrix.from_dense(sample)
    columns = (rows if kept_columns is None else rows.take_columns(kept_columns)).indices
    n_entries = float((indptr[columns + 1] - indptr[columns]).sum())
    return 200 + (0.6 * n_entries + 10 * len(columns)) / len(sample) + n_items / 20
