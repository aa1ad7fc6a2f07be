"""Exact top-K over sparse items. As in dense_topk, a score is one chain of multiply-adds over ascending dimensions."""
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint64_t

from collector cimport PANEL, Collector, begin_query, collect_panel, filter_and_insert, finish_query
from postings cimport REVISIT_COST, Postings, add_postings, bind_postings, count_postings
from simd cimport LANES, lowest_bit, real, v_at_least, v_fma, v_load, v_splat, v_store, vec
from threshold cimport seed_threshold
from views cimport get_int32_pointer, get_real_pointer

include "search_context.pxi"


cdef enum:
    QUERY_VECTORS = 2
    QUERY_LANES = QUERY_VECTORS * LANES  # queries that share one pass over the items

QUERIES_PER_PASS = QUERY_LANES


# Sparse items by row: one SIMD lane per query, one pass over the items per block of queries.

cdef void score_lanes(Collector* collector, const real* table, const int64_t* offsets, const int32_t* columns,
                      const real* values, Py_ssize_t n_items) noexcept nogil:
    cdef vec[QUERY_VECTORS] sums
    cdef real[QUERY_LANES] scores
    cdef Py_ssize_t item, i, v, slot
    cdef uint64_t slot_mask
    cdef const real* lanes
    for item in range(n_items):
        for v in range(QUERY_VECTORS):
            sums[v] = v_splat(0)
        for i in range(offsets[item], offsets[item + 1]):
            lanes = table + <Py_ssize_t>columns[i] * QUERY_LANES
            for v in range(QUERY_VECTORS):
                sums[v] = v_fma(v_splat(values[i]), v_load(lanes + v * LANES), sums[v])
        slot_mask = 0
        for v in range(QUERY_VECTORS):
            slot_mask |= v_at_least(sums[v], v_load(collector.thresholds + v * LANES)) << (v * LANES)
            v_store(scores + v * LANES, sums[v])
        while slot_mask:
            slot = lowest_bit(slot_mask)
            slot_mask &= slot_mask - 1
            filter_and_insert(collector, slot, item, scores + slot, 1)


def search_lanes(SearchContext context, const int64_t[::1] offsets, const int32_t[::1] columns, const real[::1] values,
                 const int64_t[::1] item_offsets, const int32_t[::1] item_columns, const real[::1] item_values,
                 Py_ssize_t width):
    cdef Collector* collector = &context.collector
    cdef real* table = context.allocate_slots(QUERY_LANES, width * QUERY_LANES)  # [column][slot]
    cdef Py_ssize_t slot, n_slots, i, first = 0
    with nogil:
        while first < context.n_queries:
            n_slots = min(collector.n_slots, context.n_queries - first)
            for slot in range(n_slots):
                begin_query(collector, slot, first + slot)
                for i in range(offsets[first + slot], offsets[first + slot + 1]):
                    table[<Py_ssize_t>columns[i] * QUERY_LANES + slot] = values[i]
            for slot in range(n_slots, QUERY_LANES):
                collector.thresholds[slot] = <real>INFINITY
            score_lanes(collector, table, &item_offsets[0], get_int32_pointer(item_columns),
                        get_real_pointer(item_values), item_offsets.shape[0] - 1)
            for slot in range(n_slots):
                finish_query(collector, slot, first + slot)
                for i in range(offsets[first + slot], offsets[first + slot + 1]):
                    table[<Py_ssize_t>columns[i] * QUERY_LANES + slot] = 0
            first += n_slots


# Sparse items by column: an inverted index, for short queries and single requests.

cdef inline void collect_all(Collector* collector, real* scores) noexcept nogil:
    cdef Py_ssize_t panel, v
    seed_threshold(collector, 0, scores, collector.n_words)
    for panel in range(64 * collector.n_words // PANEL):
        collect_panel(collector, 0, panel * PANEL, scores + panel * PANEL)
        for v in range(PANEL // LANES):
            v_store(scores + panel * PANEL + v * LANES, v_splat(0))


cdef inline void collect_zeros(Collector* collector, const real* scores) noexcept nogil:
    """Collect the items that score zero until the list is full. Later ones would lose the tie."""
    cdef Py_ssize_t index = 0
    cdef vec values
    while index < 64 * collector.n_words and collector.thresholds[0] < 0:
        values = v_load(scores + index)
        filter_and_insert(collector, 0, index, scores + index,
                          v_at_least(values, v_splat(0)) & v_at_least(v_splat(0), values))
        index += LANES


cdef inline void collect_postings(Collector* collector, real* scores, Postings postings, const int32_t* columns,
                                  Py_ssize_t n_columns) noexcept nogil:
    """Collect `scores` by traversing the postings again, so that the cost is independent of the catalogue size."""
    cdef Py_ssize_t i, index, item
    cdef real score
    for i in range(n_columns):
        for index in range(postings.offsets[columns[i]], postings.offsets[columns[i] + 1]):
            item = postings.items[index]
            score, scores[item] = scores[item], 0
            if (score >= collector.thresholds[0]) & (score != 0):
                filter_and_insert(collector, 0, item, &score, 1)


def search_postings(SearchContext context, const int64_t[::1] offsets, const int32_t[::1] columns,
                    const real[::1] values, const int64_t[::1] posting_offsets, const int32_t[::1] posting_items,
                    const real[::1] posting_values):
    cdef Collector* collector = &context.collector
    cdef real* scores = context.allocate_slots(1, 64 * collector.n_words)
    cdef Postings postings = bind_postings(posting_offsets, posting_items, posting_values)
    cdef Py_ssize_t query, start, n, n_postings
    with nogil:
        for query in range(context.n_queries):
            start, n = offsets[query], offsets[query + 1] - offsets[query]
            n_postings = count_postings(postings, get_int32_pointer(columns) + start, n)
            collector.is_index_ordered = n_postings * REVISIT_COST > 64 * collector.n_words
            begin_query(collector, 0, query)
            add_postings(postings, get_int32_pointer(columns) + start, get_real_pointer(values) + start, n, scores)
            if collector.is_index_ordered:
                collect_all(collector, scores)
            else:
                collect_zeros(collector, scores)
                collect_postings(collector, scores, postings, get_int32_pointer(columns) + start, n)
            finish_query(collector, 0, query)
