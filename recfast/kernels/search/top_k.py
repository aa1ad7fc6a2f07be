"""Exact top-K search by cosine or dot product."""

from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from recfast.errors import InputError, InputTypeError
from recfast.kernels.linalg.conversion import as_sparse, is_sparse
from recfast.kernels.linalg.matrices import CSRMatrix, Matrix
from recfast.kernels.linalg.norms import compute_row_norms
from recfast.kernels.linalg.underflow import (
    EPSILON,
    SMALLEST_NORMAL,
    convert_matrix,
    find_smallest_magnitude,
    format_underflow_hint,
    get_values,
    maximize_scale,
)
from recfast.kernels.search.filters import Filters, ItemSelection
from recfast.kernels.search.layouts.base import ItemLayout
from recfast.kernels.search.results import TopK, clip_cosines, get_last_scores, search_layout
from recfast.kernels.search.retriever import build_layout
from recfast.runtime.validation import (
    MAX_AXIS_SIZE,
    Array,
    as_numbers,
    check_choice,
    check_column_shape,
    check_dtype,
    check_integer,
    check_threads,
)

Metric = Literal["cosine", "dot"]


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
    """Return, for each row of `queries`, the `k` rows of `items` with the highest cosine or dot product.

    Ties are broken by the lower index. Cosines are in [-1, 1], and that of a zero vector is 0. Dot products that
    overflow `dtype`, or that underflow it and so change a result, raise `InputError`.

    Args:
        queries: A queries x dimensions matrix, dense or SciPy sparse.
        items: An items x dimensions matrix, dense or SciPy sparse.
        k: The maximum number of items per query.
        metric: "cosine" or "dot".
        exclude: A sparse queries x items matrix. Its stored entries, including zeros, are excluded.
        allow: One boolean per item, for every query, or a sparse queries x items matrix of each query's candidates.
        dtype: The precision of the computation and the scores: float32 or float64.
        threads: The thread count, or None for `default_threads()`.
    """
    dtype, threads = check_dtype(dtype), check_threads(threads)
    is_cosine = _is_cosine(metric)
    queries = _convert_queries(queries, dtype, is_cosine)
    items, underflowed_item = convert_matrix("items", items, dtype, rescale=is_cosine)
    layout = build_layout(items, is_cosine, None, len(queries), threads)
    return _search(layout, queries, k, exclude, allow, threads, underflowed_item)


class TopKIndex:
    """A thread-safe index for repeated `top_k` searches.

    Args:
        items: An items x dimensions matrix, dense or SciPy sparse. It is copied.
        metric: "cosine" or "dot".
        allow: One boolean per item, applied to every search.
        dtype: The precision of the computation and the scores: float32 or float64.
        threads: The default thread count of a search, or None for `default_threads()`.
    """

    def __init__(
        self,
        items: Any,
        metric: Metric = "cosine",
        *,
        allow: ArrayLike | None = None,
        dtype: DTypeLike = np.float32,
        threads: int | None = None,
    ) -> None:
        self._threads = check_threads(threads)
        rows, self._underflowed_item = convert_matrix("items", items, check_dtype(dtype), rescale=_is_cosine(metric))
        rows = rows if _is_cosine(metric) and not isinstance(rows, CSRMatrix) else rows.copy()  # normalization copies
        self._layout = build_layout(rows, _is_cosine(metric), _as_mask(allow, len(rows)), None, self._threads)

    def __len__(self) -> int:
        return int(self._layout.n_items)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The precision of the computation and the scores."""
        return self._layout.dtype

    def search(
        self, queries: Any, k: int, exclude: Any = None, *, allow: Any = None, threads: int | None = None
    ) -> TopK:
        """Return the result of `top_k` for the same `queries`, `k`, `exclude`, `allow` and `threads`.

        An item must pass both this `allow` and the index's.
        """
        queries = _convert_queries(queries, self._layout.dtype, self._layout.is_cosine)
        threads = check_threads(threads) or self._threads
        return _search(self._layout, queries, k, exclude, allow, threads, self._underflowed_item)


def _is_cosine(metric: str) -> bool:
    return check_choice("metric", metric, ("cosine", "dot")) == "cosine"


def _convert_queries(queries: Any, dtype: np.dtype[Any], is_cosine: bool) -> Matrix:
    converted, underflowed_row = convert_matrix("queries", queries, dtype, rescale=is_cosine)
    if underflowed_row is not None:
        raise InputError(
            f"row {underflowed_row} of queries underflows {dtype}: {format_underflow_hint(dtype, 'the queries')}"
        )
    return converted


def _as_mask(allow: ArrayLike | None, n_items: int) -> Array | None:
    if allow is None:
        return None
    mask = as_numbers("allow", allow)
    if mask.size and mask.dtype != np.bool_:
        raise InputTypeError(f"allow must contain one boolean per item, not {mask.dtype} values")
    check_column_shape("allow", mask, n_items)
    return mask.astype(np.bool_)


def _as_selection(name: str, matrix: Any, shape: tuple[int, int]) -> ItemSelection:
    rows = as_sparse(name, matrix, None)
    if rows.shape != shape:
        raise InputError(f"{name} has shape {rows.shape}, but needs one row per query and one column per item: {shape}")
    return ItemSelection.from_rows(rows)


def _search(
    layout: ItemLayout[Matrix],
    queries: Matrix,
    k: int,
    exclude: Any,
    allow: Any,
    threads: int | None,
    underflowed_item: int | None,
) -> TopK:
    k, (n_queries, width) = check_integer("k", k, 1, MAX_AXIS_SIZE), queries.shape
    if width != layout.n_dimensions:
        raise InputError(f"queries have {width:,} dimensions but items have {layout.n_dimensions:,}")
    shape = n_queries, layout.n_items
    excluded = () if exclude is None else (_as_selection("exclude", exclude, shape),)
    if allow is not None and is_sparse(allow):
        filters = Filters(None, excluded, _as_selection("allow", allow, shape))
    else:
        filters = Filters(_as_mask(allow, layout.n_items), excluded)
    top = search_layout(layout, queries, k, filters, threads)
    if layout.is_cosine:
        return clip_cosines(top)
    if underflowed_item is not None:
        _check_item_underflow(queries, top, underflowed_item)
    if n_queries != 1 or _may_request_underflow(layout, queries, top):
        _check_score_underflow(layout, queries, filters, top, threads)
    return top


def _check_item_underflow(queries: Matrix, top: TopK, item: int) -> None:
    """Raise if a score is below |query| x the smallest normal, which bounds the score of the subnormal `item`."""
    dtype = queries.dtype
    bounds = compute_row_norms("queries", queries)[1] * SMALLEST_NORMAL[dtype]
    if (np.abs(top.scores) < bounds[:, np.newaxis]).any():
        raise InputError(f"row {item} of items underflows {dtype}: {format_underflow_hint(dtype, 'the items')}")


def _check_score_underflow(
    layout: ItemLayout[Matrix], queries: Matrix, filters: Filters, top: TopK, threads: int | None
) -> None:
    """Repeat the searches that underflow may have changed with scaled-up queries, and raise if they differ."""
    dtype, smallest_normal = layout.dtype, SMALLEST_NORMAL[layout.dtype]
    rows = np.flatnonzero(get_last_scores(top) < smallest_normal)
    rows = rows[(np.abs(top.scores[rows]) < smallest_normal).any(axis=1)]
    if not len(rows) or not _may_underflow(layout, queries := queries[rows]):
        return
    actual, scaled = top.select(rows), maximize_scale(queries, layout.max_item_norm)
    expected = search_layout(layout, scaled, top.scores.shape[1], filters.select_queries(rows), threads)
    is_wrong = (actual.indices != expected.indices) | ((actual.scores == 0) & (expected.scores != 0))
    if len(wrong_rows := rows[(is_wrong & (np.abs(actual.scores) < smallest_normal)).any(axis=1)]):
        raise InputError(
            f"dot products of row {wrong_rows[0]} of queries underflow {dtype} (they are below {smallest_normal:.3g}), "
            f"so its items cannot be ranked: {format_underflow_hint(dtype, 'the queries or items')}"
        )


def _may_request_underflow(layout: ItemLayout[Matrix], query: Matrix, top: TopK) -> bool:
    """Return whether one `query` may have underflowed, using scalars, which are cheaper than the full check."""
    if top.scores.item(top.counts.item() - 1) >= SMALLEST_NORMAL[layout.dtype]:
        return False
    # |query| >= best score / largest item norm, so a large enough score shows that the query is not tiny.
    if top.scores.item(0) > EPSILON[layout.dtype] * max(layout.max_item_norm, 1):
        return False
    return _may_underflow(layout, query)


def _may_underflow(layout: ItemLayout[Matrix], queries: Matrix) -> bool:
    """Return whether scores near zero need verification. A normal value times at least epsilon never rounds to 0."""
    smallest = find_smallest_magnitude(get_values(queries))
    return smallest < EPSILON[layout.dtype] or smallest * layout.max_item_norm < SMALLEST_NORMAL[layout.dtype]
