"""Scores of (query, item) pairs, with the operations of the top-K kernels in the same order.

Pair `i` is row `query_rows[i]` of the CSR matrix `queries` and item `items[i]`. Each `add_*_products` function adds
the pair's dot product to `scores[i]`. An item or a dimension outside the item matrix contributes nothing.
"""
cimport cython
from libc.stdint cimport int32_t, int64_t

from binary_search cimport find_column
from simd cimport REAL_MIN, real, s_fma
from views cimport get_int32_pointer


@cython.final
cdef class ValueReader:
    """Reads a float32 or float64 matrix with any strides as `real`, without a converted copy."""

    cdef const float[:, :] float32_values
    cdef const double[:, :] float64_values
    cdef bint is_float64

    def __init__(self, values):
        self.is_float64 = values.itemsize == 8
        if self.is_float64:
            self.float64_values = values
        else:
            self.float32_values = values

    cdef inline real get_value(self, Py_ssize_t row, Py_ssize_t column) noexcept nogil:
        if self.is_float64:
            return <real>self.float64_values[row, column]
        return self.float32_values[row, column]


@cython.final
cdef class CSRReader:
    """Typed views of a `CSRMatrix`."""

    cdef const int64_t[::1] indptr
    cdef const int32_t[::1] indices
    cdef ValueReader data

    def __init__(self, matrix):
        self.indptr, self.indices, self.data = matrix.indptr, matrix.indices, ValueReader(matrix.data[None])

    cdef inline bint has_row(self, Py_ssize_t row) noexcept nogil:
        return 0 <= row < self.indptr.shape[0] - 1

    cdef inline int64_t count_entries(self, Py_ssize_t row) noexcept nogil:
        return self.indptr[row + 1] - self.indptr[row]

    cdef inline real get_value(self, int64_t entry) noexcept nogil:
        return self.data.get_value(0, entry)


def add_dense_products(vectors, const int32_t[::1] row_items, queries, const int32_t[::1] query_rows,
                       const int32_t[::1] items, real[::1] scores):
    """Sum each product from zero, then add it. Row `r` of `vectors` is item `row_items[r]`, or `r` if that is None."""
    cdef CSRReader query_matrix = CSRReader(queries)
    cdef ValueReader item_matrix = ValueReader(vectors)
    cdef Py_ssize_t pair, entry, row, dimension, n_rows = vectors.shape[0], n_dimensions = vectors.shape[1]
    cdef real product
    with nogil:
        for pair in range(scores.shape[0]):
            row, product = items[pair], 0
            if row_items is not None:
                row = find_column(get_int32_pointer(row_items), 0, row_items.shape[0], items[pair])
            if not 0 <= row < n_rows:
                continue
            for entry in range(query_matrix.indptr[query_rows[pair]], query_matrix.indptr[query_rows[pair] + 1]):
                dimension = query_matrix.indices[entry]
                if 0 <= dimension < n_dimensions:
                    product = s_fma(query_matrix.get_value(entry), item_matrix.get_value(row, dimension), product)
            scores[pair] += product


cdef inline real add_row_product(CSRReader shorter, Py_ssize_t shorter_row, CSRReader longer, Py_ssize_t longer_row,
                                 real score) noexcept nogil:
    """Return `score` plus the dot product of two rows, by one binary search per entry of `shorter_row`."""
    cdef const int32_t* keys = get_int32_pointer(longer.indices)
    cdef int64_t entry, match
    for entry in range(shorter.indptr[shorter_row], shorter.indptr[shorter_row + 1]):
        match = find_column(keys, longer.indptr[longer_row], longer.indptr[longer_row + 1], shorter.indices[entry])
        if match >= 0:
            score = s_fma(shorter.get_value(entry), longer.get_value(match), score)
    return score


def add_sparse_products(vectors, queries, const int32_t[::1] query_rows, const int32_t[::1] items, real[::1] scores):
    """Accumulate each term directly into `scores`. `vectors` is a CSR matrix with one row per item."""
    cdef CSRReader query_matrix = CSRReader(queries), item_matrix = CSRReader(vectors)
    cdef Py_ssize_t pair, query, item
    with nogil:
        for pair in range(scores.shape[0]):
            query, item = query_rows[pair], items[pair]
            if not item_matrix.has_row(item):
                continue
            if query_matrix.count_entries(query) <= item_matrix.count_entries(item):
                scores[pair] = add_row_product(query_matrix, query, item_matrix, item, scores[pair])
            else:
                scores[pair] = add_row_product(item_matrix, item, query_matrix, query, scores[pair])


def add_postings_products(postings, queries, const int32_t[::1] query_rows, const int32_t[::1] items,
                          real[::1] scores):
    """Accumulate each term directly into `scores`. `postings` is a CSR matrix with one row per dimension."""
    cdef CSRReader query_matrix = CSRReader(queries), index = CSRReader(postings)
    cdef const int32_t* keys = get_int32_pointer(index.indices)
    cdef Py_ssize_t pair, dimension
    cdef int64_t entry, match
    with nogil:
        for pair in range(scores.shape[0]):
            for entry in range(query_matrix.indptr[query_rows[pair]], query_matrix.indptr[query_rows[pair] + 1]):
                dimension = query_matrix.indices[entry]
                if not index.has_row(dimension):
                    continue
                match = find_column(keys, index.indptr[dimension], index.indptr[dimension + 1], items[pair])
                if match >= 0:
                    scores[pair] = s_fma(query_matrix.get_value(entry), index.get_value(match), scores[pair])


def add_blend_member(const real[::1] scores, const real[::1] item_weights, const real[:, :] mix, bint positive_only,
                     real[::1] totals, real[::1] weights, unsigned char[::1] is_reached):
    """Add one member's terms to the weighted mean `totals / weights`. `mix` is pairs x (scale, shift, weight)."""
    cdef Py_ssize_t pair
    cdef real item_weight, weight, standardized
    with nogil:
        for pair in range(scores.shape[0]):
            item_weight, weight = item_weights[pair], mix[pair, 2]
            if weight == 0:
                continue
            standardized = s_fma(scores[pair], mix[pair, 0], mix[pair, 1])
            totals[pair] = s_fma(item_weight * weight, standardized, totals[pair])
            weights[pair] = s_fma(item_weight, weight, weights[pair])
            is_reached[pair] |= (item_weight * scores[pair] if positive_only else item_weight) >= REAL_MIN
