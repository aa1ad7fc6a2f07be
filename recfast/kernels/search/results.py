"""One top-K search on validated input: allocation of the results, and partitioning of the queries among threads."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from recfast.errors import Parameter
from recfast.kernels.linalg.matrices import INT32, CSRMatrix, compute_offsets
from recfast.kernels.search.filters import Filters
from recfast.kernels.search.item_vectors import QueryVectors
from recfast.kernels.search.layouts.base import ItemLayout
from recfast.runtime.parallel import run_chunks
from recfast.runtime.resources import require_memory
from recfast.runtime.validation import Array, as_contiguous

RESULT_COST_NS = 40  # to select and sort one entry of a list
_MEMORY_HINT = t"use a lower {Parameter('k')}, or request fewer lists"


class TopK(NamedTuple):
    """Each query's top items, by descending score. After a row's count, indices are -1 and scores are -inf."""

    indices: NDArray[np.int32]
    scores: NDArray[np.floating[Any]]
    counts: NDArray[np.int32]

    @classmethod
    def empty(cls, n_queries: int, k: int, dtype: np.dtype[Any]) -> TopK:
        """Return `n_queries` empty lists of capacity `k`, with scores of `dtype`."""
        lists = allocate_top_k(n_queries, k, dtype)
        lists.indices[:], lists.scores[:], lists.counts[:] = -1, -np.inf, 0
        return lists

    def select(self, rows: slice | Array) -> TopK:
        """Return the lists at `rows`, a slice or an index array."""
        return TopK(self.indices[rows], self.scores[rows], self.counts[rows])

    def place(self, rows: slice | Array, lists: TopK) -> None:
        """Overwrite the lists at `rows` with `lists`."""
        self.counts[rows] = lists.counts
        for target, source in ((self.indices, lists.indices), (self.scores, lists.scores)):
            row_dtype = f"V{target.shape[1] * target.itemsize}"  # copies each row as one element
            target.view(row_dtype)[:, 0][rows] = as_contiguous(source, target.dtype).view(row_dtype)[:, 0]


def allocate_top_k(n_queries: int, k: int, dtype: np.dtype[Any]) -> TopK:
    """Allocate uninitialized `indices` and `scores` of shape (`n_queries`, `k`)."""
    require_memory(n_queries * k * (4 + dtype.itemsize), "the lists", _MEMORY_HINT)
    return TopK(np.empty((n_queries, k), INT32), np.empty((n_queries, k), dtype), np.empty(n_queries, INT32))


def convert_to_csr(top: TopK, n_items: int) -> CSRMatrix:
    """Return the queries x items matrix of the float32 scores in `top`."""
    # An item index and the bits of its float32 score sort as one integer, with -1 last.
    pairs = top.indices.view(np.uint32).astype(np.uint64) << np.uint64(32) | top.scores.view(np.uint32)
    pairs.sort(axis=1)
    pairs = pairs[top.indices >= 0]
    items, scores = (pairs >> np.uint64(32)).astype(np.int32), pairs.astype(np.uint32).view(np.float32)
    return CSRMatrix(compute_offsets(top.counts), items, scores, n_items)


def search_layout(layout: ItemLayout, queries: QueryVectors, k: int, filters: Filters, threads: int | None) -> TopK:
    """Return the top `k` items that pass `filters`, for each of `queries`."""
    n_queries = len(queries)
    top = allocate_top_k(n_queries, k, layout.dtype)
    if n_queries == 0:
        return top
    layout, allowed = layout.apply_filters(filters, n_queries, threads)
    plan = layout.plan_search(queries, k)
    kernels = plan.kernels or layout.kernels
    if n_queries == 1:
        plan.search(kernels.SearchContext(*top, allowed, filters), *layout.prepare_queries(queries, 0))
        return top

    def search_chunk(rows: slice) -> None:
        context = kernels.SearchContext(*top.select(rows), allowed, filters.select_queries(rows))
        plan.search(context, *layout.prepare_queries(queries[rows], rows.start))

    run_chunks(search_chunk, n_queries, plan.query_cost + RESULT_COST_NS * k, threads, plan.queries_per_pass)
    return top


def clip_cosines(top: TopK) -> TopK:
    """Clip the listed scores to [-1, 1] in place, and order the resulting ties by index."""
    if len(top.counts) == 1:
        _clip_row(top, 0)
        return top
    indices, scores = top.indices, top.scores
    rows = np.flatnonzero((scores[:, 0] > 1) | (get_last_scores(top) < -1))
    if len(rows):
        items, clipped = indices[rows], scores[rows]
        np.clip(clipped, -1, 1, out=clipped, where=items >= 0)
        is_unordered = ((clipped[:, :-1] == clipped[:, 1:]) & (items[:, :-1] > items[:, 1:])).any(axis=1)
        for row in rows[is_unordered].tolist():
            _clip_row(top, row)
        scores[rows] = clipped
    return top


def get_last_scores(top: TopK) -> Array:
    """Return each list's lowest score, or -inf for an empty list."""
    return top.scores[np.arange(len(top.counts)), top.counts - 1]


def _clip_row(top: TopK, row: int) -> None:
    """Clip one `row`. Scores are sorted, so only a prefix can exceed 1 and only a suffix can be below -1."""
    indices, scores, counts = top
    count = counts.item(row)
    if scores.item(row, 0) > 1:
        if count == 1 or scores.item(row, 1) < 1:
            scores[row, 0] = 1
        else:
            stop = scores.shape[1] - scores[row, ::-1].searchsorted(1)
            scores[row, :stop] = 1
            indices[row, :stop].sort()
    if count and scores.item(row, count - 1) < -1:
        start = np.count_nonzero(scores[row] > -1)
        scores[row, start:count] = -1
        indices[row, start:count].sort()
