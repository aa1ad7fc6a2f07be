"""The second stage of a two-stage search: add a low-rank term to the scores of candidates, and select the top k."""
from libc.stdint cimport int32_t, int64_t

from collector cimport Collector, begin_query, finish_query, insert_candidates
from simd cimport LANES, LINE_VECTORS, prefetch, real, s_fma, v_fma, v_load, v_splat, v_sum, vec
from views cimport get_row_pointer

include "search_context.pxi"


cdef enum:
    BLOCK_ROWS = 4  # rows that are multiplied together, which hides the latency of dependent multiply-adds
    LINE_VALUES = LINE_VECTORS * LANES


cdef inline void multiply_rows(const real* query, const real** rows, Py_ssize_t width, real* products) noexcept nogil:
    """Multiply `query` by the first BLOCK_ROWS `rows`, and prefetch the next BLOCK_ROWS at the same rate."""
    cdef vec[BLOCK_ROWS] sums
    cdef Py_ssize_t i, v, d, start = 0
    for i in range(BLOCK_ROWS):
        sums[i] = v_splat(0)
    while start + LINE_VALUES <= width:
        for i in range(BLOCK_ROWS):
            prefetch(rows[BLOCK_ROWS + i] + start)
            for v in range(LINE_VECTORS):
                sums[i] = v_fma(v_load(query + start + v * LANES), v_load(rows[i] + start + v * LANES), sums[i])
        start += LINE_VALUES
    for i in range(BLOCK_ROWS):
        products[i] = v_sum(sums[i])
        for d in range(start, width):
            products[i] = s_fma(query[d], rows[i][d], products[i])


cdef inline real compute_coefficient(const real* mix, const real* item_weights, Py_ssize_t n_members,
                                     Py_ssize_t member) noexcept nogil:
    """Return the derivative of a blend's weighted mean by the score of `member`."""
    cdef real total = 0
    cdef Py_ssize_t i
    for i in range(n_members):
        total = s_fma(item_weights[i], mix[3 * i + 2], total)
    return item_weights[member] * mix[3 * member + 2] / total * mix[3 * member]


def add_low_rank_terms(const real[:, ::1] vectors, const real[:, ::1] queries, const int64_t[::1] starts,
                       const int64_t[::1] stops, const int32_t[::1] items, real[::1] scores,
                       const real[:, :, ::1] mix, const real[:, ::1] item_weights, Py_ssize_t member):
    """Add `queries[q] . vectors[items[i]]` to `scores[i]`, for each query q and each i from `starts[q]` to `stops[q]`.

    With a `mix`, the scores are a blend's, and the product is a term of the score of its `member`.
    """
    cdef const real* rows[2 * BLOCK_ROWS]
    cdef real[BLOCK_ROWS] products
    cdef Py_ssize_t query, first, i
    cdef real coefficient = 1
    cdef bint is_blend = mix is not None
    with nogil:
        for query in range(queries.shape[0]):
            first = starts[query]
            while first < stops[query]:
                for i in range(2 * BLOCK_ROWS):
                    rows[i] = get_row_pointer(vectors, items[min(first + i, stops[query] - 1)])
                multiply_rows(get_row_pointer(queries, query), rows, vectors.shape[1], products)
                for i in range(min(<Py_ssize_t>BLOCK_ROWS, stops[query] - first)):
                    if is_blend:
                        coefficient = compute_coefficient(&mix[query, 0, 0], &item_weights[items[first + i], 0],
                                                          mix.shape[1], member)
                    scores[first + i] = s_fma(coefficient, products[i], scores[first + i])
                first += BLOCK_ROWS


def select_top(SearchContext context, const int32_t[:, ::1] items, const real[:, ::1] scores,
               const int32_t[::1] counts):
    """Write the best of each row's first `counts[row]` `items` to the results of `context`."""
    cdef Collector* collector = &context.collector
    cdef Py_ssize_t query, i
    collector.is_index_ordered = False
    context.allocate_slots(1, 0)
    with nogil:
        for query in range(context.n_queries):
            begin_query(collector, 0, query)
            for i in range(counts[query]):
                if scores[query, i] >= collector.thresholds[0]:
                    insert_candidates(collector, 0, items[query, i], &scores[query, i], 1)
            finish_query(collector, 0, query)
