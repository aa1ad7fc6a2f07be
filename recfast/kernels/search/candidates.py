"""Scores of given candidates, bit-identical to those of a search. The item vectors are read in place."""

from collections.abc import Callable
from functools import partial
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from recfast.errors import InputError
from recfast.kernels.linalg.conversion import as_matrix
from recfast.kernels.linalg.matrices import INT32, CSRMatrix
from recfast.kernels.search.item_vectors import (
    Blend,
    DenseColumns,
    ItemVectors,
    Postings,
    QueryVectors,
    ScorePart,
    ScoreSum,
    StackedQueries,
    count_items,
    get_parts,
    get_score_dtype,
)
from recfast.kernels.simd import get_kernels
from recfast.runtime.parallel import run_chunks
from recfast.runtime.validation import FLOAT32, FLOAT64, Array, as_contiguous

PAIR_COST_NS, DENSE_TERM_COST_NS, SPARSE_TERM_COST_NS = 30, 2, 10


class _Pairs(NamedTuple):
    """The query row and the item of each score to compute."""

    query_rows: Array
    items: Array
    n_queries: int


def score_candidates(items: ItemVectors, queries: QueryVectors, candidates: CSRMatrix, threads: int | None) -> Array:
    """Return one score per entry of `candidates`: NaN if an unfiltered search would not return that item."""
    vectors, scoreable, positive_only = items
    dtype, query_rows = get_score_dtype(vectors), candidates.compute_row_indices()
    entries = np.flatnonzero(_gather_mask(scoreable, candidates.indices, count_items(vectors)))
    pairs = _Pairs(query_rows[entries], as_contiguous(candidates.indices[entries], INT32), len(candidates))
    if isinstance(vectors, Blend):
        pair_scores = _score_blend(vectors, queries, pairs, threads)
    else:
        # A search adds dense products to +0 only in compound scores. Adding to -0 preserves the sign of a zero.
        pair_scores = np.full(len(entries), -0.0 if isinstance(vectors, np.ndarray) else 0.0, dtype)
        _add_parts(vectors, queries, pairs, pair_scores, threads)
    # A search returns neither NaN nor -inf, and does not count a subnormal score as positive.
    is_returned = pair_scores >= (np.finfo(dtype).smallest_normal if positive_only else np.finfo(dtype).min)
    scores = np.full(candidates.size, np.nan, dtype)
    scores[entries[is_returned]] = pair_scores[is_returned]
    return scores


def _gather_mask(mask: Array | None, items: Array, n_items: int) -> Array:
    """Return whether each of `items` is in `range(n_items)` and, unless `mask` is None, true in `mask`."""
    is_selected: Array = (items >= 0) & (items < n_items)
    if mask is not None:
        is_selected[is_selected] = mask[items[is_selected]]
    return is_selected


def _score_blend(blend: Blend, queries: QueryVectors, pairs: _Pairs, threads: int | None) -> Array:
    """Return each pair's weighted mean over the members of `blend`: NaN if no member would return the item."""
    assert isinstance(queries, StackedQueries)
    *member_queries, mix = queries.components
    n_pairs, add_member = len(pairs.items), get_kernels(FLOAT32).candidates.add_blend_member
    totals, weights, is_reached = np.zeros(n_pairs, FLOAT32), np.zeros(n_pairs, FLOAT32), np.zeros(n_pairs, np.uint8)
    for index, (member, item_weights) in enumerate(zip_longest(*blend)):
        assert not isinstance(member.vectors, Blend)
        scores = np.zeros(n_pairs, FLOAT32)
        _add_parts(member.vectors, member_queries[index], pairs, scores, threads)
        is_scoreable = _gather_mask(member.scoreable, pairs.items, count_items(member.vectors))
        factors = is_scoreable.astype(FLOAT32)
        if item_weights is not None:
            factors[is_scoreable] = item_weights[pairs.items[is_scoreable]]
        add_member(scores, factors, mix[pairs.query_rows, index], member.positive_only, totals, weights, is_reached)
    with np.errstate(all="ignore"):
        return np.where(is_reached, totals / weights, np.nan)


def _add_parts(
    vectors: ScorePart | ScoreSum, queries: QueryVectors, pairs: _Pairs, scores: Array, threads: int | None
) -> None:
    """Add each part of `vectors` to `scores`, in order, because rounding depends on it."""
    components = queries.components if isinstance(queries, StackedQueries) else (queries,)
    for part, part_queries in zip(get_parts(vectors), components, strict=True):
        _add_part(part, part_queries, pairs, scores, threads)


def _add_part(part: ScorePart, queries: QueryVectors, pairs: _Pairs, scores: Array, threads: int | None) -> None:
    """Add each pair's dot product with `part` to `scores`."""
    kernels, dtype = get_kernels(scores.dtype).candidates, scores.dtype
    add_products: Callable[..., None]
    is_sparse = isinstance(part, Postings | CSRMatrix)
    if isinstance(part, Postings | CSRMatrix):
        matrix = part.rows if isinstance(part, Postings) else part
        n_dimensions = len(matrix) if isinstance(part, Postings) else matrix.n_columns
        kernel = kernels.add_postings_products if isinstance(part, Postings) else kernels.add_sparse_products
        add_products = partial(kernel, matrix.with_data(_as_floats(matrix.data, dtype)))
    else:
        vectors, row_items = (part.rows.T, part.items) if isinstance(part, DenseColumns) else (part, None)
        n_dimensions = vectors.shape[1]
        add_products = partial(kernels.add_dense_products, _as_floats(vectors, dtype), row_items)
    query_matrix = as_matrix("queries", queries, dtype)
    if query_matrix.shape != (pairs.n_queries, n_dimensions):
        raise InputError(
            f"queries has shape {query_matrix.shape}, but candidates has {pairs.n_queries:,} rows and items have "
            f"{n_dimensions:,} dimensions"
        )
    if not isinstance(query_matrix, CSRMatrix):
        query_matrix = CSRMatrix.from_dense(query_matrix) if is_sparse else _as_full_csr(query_matrix)

    def score_chunk(chunk: slice) -> None:
        add_products(query_matrix, pairs.query_rows[chunk], pairs.items[chunk], scores[chunk])

    terms_per_pair = query_matrix.size / max(pairs.n_queries, 1)
    pair_cost = PAIR_COST_NS + terms_per_pair * (SPARSE_TERM_COST_NS if is_sparse else DENSE_TERM_COST_NS)
    run_chunks(score_chunk, len(scores), pair_cost, threads)


def _as_floats(values: Array, dtype: np.dtype[Any]) -> Array:
    """Return `values` if it is aligned float32 or float64, which the kernels read in place; else a `dtype` copy."""
    return values if values.dtype in (FLOAT32, FLOAT64) and values.flags.aligned else as_contiguous(values, dtype)


def _as_full_csr(matrix: Array) -> CSRMatrix:
    """Return `matrix` with its zeros stored, since a dense search multiplies them too (0 x infinity is NaN)."""
    n_rows, n_columns = matrix.shape
    indices = np.tile(np.arange(n_columns, dtype=np.int32), n_rows)
    return CSRMatrix(np.arange(n_rows + 1, dtype=np.int64) * n_columns, indices, matrix.reshape(-1), n_columns)
