"""Kernels of item-item models: dense co-occurrence matrices, and rating prediction from neighbors."""
from libc.stdint cimport int32_t, int64_t

from binary_search cimport find_column
from postings cimport Postings, add_postings, bind_postings
from simd cimport real
from views cimport get_int32_pointer, get_real_pointer, get_row_pointer


def add_products(const int64_t[::1] offsets, const int32_t[::1] columns, const real[::1] values,
                 const int64_t[::1] posting_offsets, const int32_t[::1] posting_items, const real[::1] posting_values,
                 real[:, ::1] out):
    """Add the product of a CSR matrix and an inverted index to `out`."""
    cdef Postings postings = bind_postings(posting_offsets, posting_items, posting_values)
    cdef Py_ssize_t row, start
    with nogil:
        for row in range(out.shape[0]):
            start = offsets[row]
            add_postings(postings, get_int32_pointer(columns) + start, get_real_pointer(values) + start,
                         offsets[row + 1] - start, get_row_pointer(out, row))


def average_residuals(const int32_t[::1] neighbor_rows, const int32_t[::1] residual_rows,
                      const int64_t[::1] neighbor_offsets, const int32_t[::1] neighbors, const real[::1] similarities,
                      const int64_t[::1] offsets, const int32_t[::1] columns, const real[::1] residuals, double damping,
                      double[::1] out):
    """Write sum(similarity x residual) / (sum(similarity) + damping) for each pair to `out`.

    The sums are over the neighbors of `neighbor_rows[pair]` that are stored in row `residual_rows[pair]` of the
    residuals.
    """
    cdef Py_ssize_t pair, i, index
    cdef double total, weight
    with nogil:
        for pair in range(neighbor_rows.shape[0]):
            total, weight = 0, 0
            if neighbor_rows[pair] >= 0 and residual_rows[pair] >= 0:
                for i in range(neighbor_offsets[neighbor_rows[pair]], neighbor_offsets[neighbor_rows[pair] + 1]):
                    index = find_column(get_int32_pointer(columns), offsets[residual_rows[pair]],
                                        offsets[residual_rows[pair] + 1], neighbors[i])
                    if index >= 0:
                        total += <double>similarities[i] * residuals[index]
                        weight += similarities[i]
            out[pair] = total / (weight + damping) if weight > 0 else 0
