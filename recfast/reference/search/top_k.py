"""Top-K: score every item, then sort."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy import sparse

from recfast.kernels.search.results import TopK
from recfast.kernels.search.top_k import Metric
from recfast.reference.linalg.vectors import compute_dot_product, normalize_vector, to_row_vectors


def top_k(
    queries: Any,
    items: Any,
    k: int,
    metric: Metric = "cosine",
    exclude: Any = None,
    *,
    allow: Any = None,
    dtype: DTypeLike = np.float32,
    threads: int | None = None,
) -> TopK:
    """Compute `recfast.top_k` by a full sort."""
    query_rows, item_rows = to_row_vectors(queries), to_row_vectors(items)
    if metric == "cosine":
        query_rows, item_rows = (
            [normalize_vector(row) for row in query_rows],
            [normalize_vector(row) for row in item_rows],
        )
    n = len(query_rows)
    excluded = [{}] * n if exclude is None else to_row_vectors(exclude)
    allowed = _list_candidates(allow, n, len(item_rows))
    top = TopK(np.full((n, k), -1, np.int32), np.full((n, k), -np.inf), np.zeros(n, np.int32))
    for row, query in enumerate(query_rows):
        scores = {
            item: compute_dot_product(item_rows[item], query) for item in allowed[row] if item not in excluded[row]
        }
        if metric == "cosine":
            scores = {item: max(-1.0, min(score, 1.0)) for item, score in scores.items()}
        best = sorted(scores.items(), key=lambda entry: (-entry[1], entry[0]))[:k]
        for rank, (item, score) in enumerate(best):
            top.indices[row, rank], top.scores[row, rank] = item, score
        top.counts[row] = len(best)
    return top


class TopKIndex:
    """Reference implementation of `recfast.TopKIndex`."""

    def __init__(
        self,
        items: Any,
        metric: Metric = "cosine",
        *,
        allow: ArrayLike | None = None,
        dtype: DTypeLike = np.float32,
        threads: int | None = None,
    ) -> None:
        self._items, self._metric = items, metric
        self._allow = np.ones(np.shape(items)[0], bool) if allow is None else np.asarray(allow)

    def search(
        self,
        queries: Any,
        k: int,
        exclude: Any = None,
        *,
        allow: Any = None,
        threads: int | None = None,
    ) -> TopK:
        """Return `top_k` over the items that pass both this `allow` and the index's."""
        shape = len(to_row_vectors(queries)), len(self._allow)
        combined_mask = np.zeros(shape, bool)
        for row, items in enumerate(_list_candidates(allow, *shape)):
            combined_mask[row, items] = self._allow[items]
        return top_k(queries, self._items, k, self._metric, exclude, allow=sparse.csr_array(combined_mask))


def _list_candidates(allow: Any, n_queries: int, n_items: int) -> list[list[int]]:
    if sparse.issparse(allow):
        return [list(row) for row in to_row_vectors(allow)]
    return [list(range(n_items)) if allow is None else np.flatnonzero(allow).tolist()] * n_queries
