"""Nearest neighbors among sparse rows, for a family of similarities, in O(rows x neighbors) memory."""

from typing import NamedTuple

import numpy as np

from recfast.errors import Parameter
from recfast.kernels.linalg.matrices import CSRMatrix, compute_offsets, stack_rows
from recfast.kernels.search.filters import Filters, ItemSelection, build_full_bitmask
from recfast.kernels.search.results import RESULT_COST_NS, allocate_top_k, convert_to_csr
from recfast.kernels.simd import get_kernels
from recfast.runtime.parallel import run_chunks, run_uneven_chunks
from recfast.runtime.resources import require_memory
from recfast.runtime.validation import FLOAT32, Array, as_contiguous

# A column is frequent if at least this fraction of the rows has it, which makes a dense row faster than postings.
MIN_FREQUENT_FRACTION, MIN_FREQUENT_COUNT = 0.2, 2048
N_KEPT_POSTINGS = 512


class SimilarityNormalizer(NamedTuple):
    """similarity(query, row) = dot / (scales[query] x the row's size + shifts[query] + overlap x dot)."""

    scales: Array
    shifts: Array
    overlap: float = 0.0
    max_similarity: float | None = None
    """The bound that similarities are clipped to: 1 for cosine and Jaccard, which rounding can exceed."""


class NeighborIndex:
    """An inverted index of float32 rows with positive values, and each row's size, for `SimilarityNormalizer`.

    The postings of a frequent column are truncated to the rows with the smallest sizes, and its other values are kept
    as a dense row. So a column that every row has does not make the search quadratic, and the results stay exact.
    """

    def __init__(self, postings: CSRMatrix, sizes: Array) -> None:
        n_rows = postings.n_columns
        self._all_allowed = build_full_bitmask(n_rows)
        self._sizes = np.ones(64 * len(self._all_allowed), np.float32)
        self._sizes[:n_rows] = sizes
        columns = np.flatnonzero(
            postings.count_row_entries() >= max(MIN_FREQUENT_FRACTION * n_rows, MIN_FREQUENT_COUNT)
        )
        row_by_column = np.full(len(postings) if len(columns) else 0, -1, np.int32)
        row_by_column[columns] = np.arange(len(columns))
        dense, min_sizes = np.zeros((len(columns), len(self._sizes)), np.float32), np.empty(len(columns), np.float32)
        if len(columns):
            is_kept, order = np.ones(postings.size, np.bool_), np.argsort(self._sizes, kind="stable")
            for index, column in enumerate(columns):
                entries = slice(*postings.indptr[column : column + 2])
                row, indices = dense[index], postings.indices[entries]
                row[indices] = postings.data[entries]
                smallest = order[row[order] > 0][: N_KEPT_POSTINGS + 1]
                row[smallest[:-1]], min_sizes[index] = 0, self._sizes[smallest[-1:]].min(initial=np.inf)
                is_kept[entries] = row[indices] == 0
            postings = postings.filter_entries(is_kept)
        self._postings, self._posting_values = postings, None if postings.is_binary() else postings.data
        self._frequent = row_by_column, dense, dense.max(axis=1), min_sizes

    def find_neighbors(
        self,
        queries: CSRMatrix,
        self_rows: Array,
        normalizer: SimilarityNormalizer,
        k: int,
        threads: int | None,
        column_weights: Array | None = None,
    ) -> CSRMatrix:
        """Return each query's `k` highest positive similarities, except to `self_rows[query]`, as queries x rows.

        With `column_weights`, each query value is first multiplied by the weight of its column.
        """
        postings, kernels, n_rows = self._postings, get_kernels(FLOAT32).similarity_topk, self._postings.n_columns
        k, work = max(1, min(k, n_rows)), queries.count_product_terms(postings, threads)
        if n_frequent := len(self._frequent[1]):  # such a query may reach every row, at a lower cost per row
            work += np.diff(compute_offsets(self._frequent[0][queries.indices] >= 0)[queries.indptr]) * (
                k + n_rows // 8
            )
        work_offsets = compute_offsets(work)
        require_memory(16 * int(np.minimum(work, k).sum()), "the neighbors", t"use fewer {Parameter('neighbors')}")
        scales, shifts = as_contiguous(normalizer.scales, FLOAT32), as_contiguous(normalizer.shifts, FLOAT32)
        filters = Filters(excluded=(ItemSelection(self_rows.reshape(-1, 1)),), positive_only=True)

        def search_chunk(rows: slice) -> CSRMatrix:
            max_postings = int(work[rows].max(initial=1))
            top = allocate_top_k(rows.stop - rows.start, min(k, max_postings), FLOAT32)
            chunk = queries[rows]
            values = chunk.data if column_weights is None else chunk.data * column_weights.take(chunk.indices)
            kernels.search_similarities(
                kernels.SearchContext(*top, self._all_allowed, filters.select_queries(rows)),
                *(chunk.indptr, chunk.indices, values),
                *(postings.indptr, postings.indices, self._posting_values),
                kernels.FrequentTerms(
                    *self._frequent, np.empty(n_frequent, np.int32), np.empty(n_frequent, np.float32)
                ),
                *(self._sizes, scales[rows], shifts[rows], normalizer.overlap),
            )
            if normalizer.max_similarity is not None:
                np.minimum(top.scores, normalizer.max_similarity, out=top.scores)
            return convert_to_csr(top, n_rows)

        chunks = run_uneven_chunks(
            search_chunk,
            work_offsets,
            100 + RESULT_COST_NS * min(k, work_offsets[-1] / max(len(queries), 1)),
            0.5,
            threads,
        )
        return stack_rows(*chunks) if chunks else CSRMatrix.from_dense(np.empty((0, n_rows), np.float32))


def compute_dot_products(queries: CSRMatrix, postings: CSRMatrix, threads: int | None) -> Array:
    """Return the dense float32 product of `queries` and the inverted index `postings`: queries x rows."""
    add, values = get_kernels(FLOAT32).neighbors.add_products, None if postings.is_binary() else postings.data
    out = np.zeros((len(queries), postings.n_columns), np.float32)

    def multiply_chunk(rows: slice) -> None:
        indptr = queries.indptr[rows.start : rows.stop + 1]
        add(indptr, queries.indices, queries.data, postings.indptr, postings.indices, values, out[rows])

    work_offsets = compute_offsets(queries.count_product_terms(postings, threads))
    run_uneven_chunks(multiply_chunk, work_offsets, postings.n_columns, 0.5, threads)
    return out


def average_residuals(
    neighbor_rows: Array,
    residual_rows: Array,
    neighbors: CSRMatrix,
    residuals: CSRMatrix,
    damping: float,
    threads: int | None,
) -> Array:
    """Return `sum(similarity x residual) / (sum(similarity) + damping)` for each pair, or 0 if either index is -1.

    The sums are over the entries of `neighbors[neighbor_rows[pair]]` that are also stored in
    `residuals[residual_rows[pair]]`.
    """
    out, average = np.empty(len(neighbor_rows)), get_kernels(FLOAT32).neighbors.average_residuals
    arrays = [array for rows in (neighbors, residuals) for array in (rows.indptr, rows.indices, rows.data)]
    cost = 5 + 8 * neighbors.size / max(len(neighbors), 1)

    def average_chunk(pairs: slice) -> None:
        average(neighbor_rows[pairs], residual_rows[pairs], *arrays, damping, out[pairs])

    run_chunks(average_chunk, len(out), cost, threads)
    return out
