"""An inverted index: for each dimension, the items that have it."""
from libc.stdint cimport int32_t, int64_t

from simd cimport CACHE_LINE, prefetch_bytes, real, s_fma
from views cimport get_int32_pointer, get_real_pointer


cdef enum:
    REVISIT_COST = 24  # cost of revisiting one posting, relative to scanning one score

cdef struct Postings:
    const int64_t* offsets
    const int32_t* items  # ascending within a dimension
    const real* values  # NULL when all values are 1


cdef inline Postings bind_postings(const int64_t[::1] offsets, const int32_t[::1] items, const real[::1] values):
    cdef Postings postings = Postings(&offsets[0], get_int32_pointer(items), NULL)
    if values is not None:
        postings.values = get_real_pointer(values)
    return postings


cdef inline int64_t count_postings(Postings postings, const int32_t* columns, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    cdef int64_t total = 0
    for i in range(n):
        total += postings.offsets[columns[i] + 1] - postings.offsets[columns[i]]
    return total


cdef inline void add_posting_range(Postings postings, int64_t index, int64_t stop, real value,
                                   real* scores) noexcept nogil:
    """Add `value` x each posting's value to `scores`. The items are distinct, so four are loaded before a store."""
    cdef const int32_t* items = postings.items
    cdef int32_t[4] batch
    cdef real[4] sums
    cdef Py_ssize_t i
    while index + 4 <= stop:
        for i in range(4):
            batch[i] = items[index + i]
            if postings.values:
                sums[i] = s_fma(value, postings.values[index + i], scores[batch[i]])
            else:
                sums[i] = value + scores[batch[i]]
        for i in range(4):
            scores[batch[i]] = sums[i]
        index += 4
    while index < stop:
        scores[items[index]] = s_fma(value, postings.values[index] if postings.values else 1, scores[items[index]])
        index += 1


cdef inline void add_postings(Postings postings, const int32_t* columns, const real* values, Py_ssize_t n,
                              real* scores) noexcept nogil:
    """Add the dot product of a sparse query with every item to `scores`."""
    cdef Py_ssize_t i
    cdef int64_t prefetch_offset
    for i in range(n):
        if i + 2 < n:
            prefetch_offset = postings.offsets[columns[i + 2]]
            prefetch_bytes(postings.items + prefetch_offset, 4 * CACHE_LINE)
            if postings.values:
                prefetch_bytes(postings.values + prefetch_offset, 4 * CACHE_LINE)
        add_posting_range(postings, postings.offsets[columns[i]], postings.offsets[columns[i] + 1], values[i], scores)
