"""Exact top-K by normalized similarity, through an inverted index whose longest postings may be split off.

A *frequent* dimension keeps only its items with the smallest sizes in the postings. Its other values are in a dense
row, and are added to the items that the postings reach. All items are scanned only if a bound on the others fails.
"""
cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint64_t

from candidate_buffer cimport select_top_k
from collector cimport Collector, begin_query, filter_and_insert, finish_query
from postings cimport REVISIT_COST, Postings, add_postings, bind_postings, count_postings
from simd cimport LANES, add_scaled, real, s_fma, v_at_least, v_div, v_fma, v_load, v_mul, v_splat, v_store, vec
from views cimport get_int32_pointer, get_real_pointer

include "search_context.pxi"


cdef struct Normalizer:
    # A similarity is dot / (scale x size[item] + shift + overlap x dot).
    const real* sizes
    real scale, shift, overlap


cdef inline vec compute_denominators(Normalizer normalizer, Py_ssize_t index, vec dots) noexcept nogil:
    cdef vec base = v_fma(v_splat(normalizer.scale), v_load(normalizer.sizes + index), v_splat(normalizer.shift))
    return v_fma(v_splat(normalizer.overlap), dots, base)


cdef inline void collect_similarities(Collector* collector, real* scores, Normalizer normalizer) noexcept nogil:
    """Collect normalized `scores`. Division is slow, so words with no score near the threshold are skipped."""
    cdef Py_ssize_t word, v, index
    cdef vec dots, threshold
    cdef uint64_t mask
    for word in range(collector.n_words):
        threshold, mask = v_splat(<real>0.999 * collector.thresholds[0] if collector.thresholds[0] > 1e-20 else 0), 0
        for v in range(64 // LANES):
            dots = v_load(scores + 64 * word + v * LANES)
            mask |= v_at_least(dots, v_mul(threshold, compute_denominators(normalizer, 64 * word + v * LANES, dots)))
        if mask:
            threshold, mask = v_splat(collector.thresholds[0]), 0
            for v in range(64 // LANES):
                index = 64 * word + v * LANES
                dots = v_div(v_load(scores + index), compute_denominators(normalizer, index, v_load(scores + index)))
                mask |= v_at_least(dots, threshold) << (v * LANES)
                v_store(scores + index, dots)
            filter_and_insert(collector, 0, 64 * word, scores + 64 * word, mask)
        for v in range(64 // LANES):
            v_store(scores + 64 * word + v * LANES, v_splat(0))


cdef inline real compute_denominator(Normalizer normalizer, real size, real dot) noexcept nogil:
    return s_fma(normalizer.overlap, dot, s_fma(normalizer.scale, size, normalizer.shift))


@cython.final
cdef class FrequentTerms:
    """The dense rows of the frequent dimensions, and the terms that one query has in them."""

    cdef const int32_t[::1] row_by_dimension  # -1 for a dimension that is not frequent
    cdef const real[:, ::1] rows
    cdef const real[::1] max_values, min_sizes  # of each row's nonzero entries
    cdef int32_t[::1] term_rows
    cdef real[::1] term_values
    cdef Py_ssize_t n_terms

    def __init__(self, row_by_dimension, rows, max_values, min_sizes, term_rows, term_values):
        self.row_by_dimension, self.rows, self.max_values = row_by_dimension, rows, max_values
        self.min_sizes, self.term_rows, self.term_values = min_sizes, term_rows, term_values

    cdef inline void load_query(self, const int32_t* columns, const real* values, Py_ssize_t n) noexcept nogil:
        cdef Py_ssize_t i
        self.n_terms = 0
        for i in range(n if self.rows.shape[0] else 0):
            if self.row_by_dimension[columns[i]] >= 0:
                self.term_rows[self.n_terms] = self.row_by_dimension[columns[i]]
                self.term_values[self.n_terms] = values[i]
                self.n_terms += 1

    cdef inline void add_terms(self, Py_ssize_t first_item, Py_ssize_t n_items, real* scores) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.n_terms):
            add_scaled(scores, self.term_values[i], &self.rows[self.term_rows[i], first_item], scores, n_items)

    cdef inline bint can_change_list(self, Collector* collector, Normalizer normalizer) noexcept nogil:
        """Return whether an item that the postings do not reach could be more similar than the k-th that they do."""
        cdef real max_dot = 0, min_size = <real>INFINITY, denominator
        cdef Py_ssize_t i
        if self.n_terms == 0 or collector.buffers[0].size < collector.k:
            return self.n_terms > 0
        for i in range(self.n_terms):
            max_dot = s_fma(self.term_values[i], self.max_values[self.term_rows[i]], max_dot)
            min_size = min(min_size, self.min_sizes[self.term_rows[i]])
        select_top_k(&collector.buffers[0], collector.k)
        denominator = compute_denominator(normalizer, min_size, max_dot)
        return not (denominator > 0 and max_dot / denominator <= collector.buffers[0].cutoff.score)


cdef inline void collect_reached(Collector* collector, real* scores, Normalizer normalizer, Postings postings,
                                 const int32_t* columns, Py_ssize_t n_columns, FrequentTerms frequent) noexcept nogil:
    """Collect normalized `scores` by traversing the postings again, at a cost independent of the item count."""
    cdef Py_ssize_t i, index, item
    cdef real score
    for i in range(n_columns):
        for index in range(postings.offsets[columns[i]], postings.offsets[columns[i] + 1]):
            item = postings.items[index]
            score, scores[item] = scores[item], 0
            if frequent.n_terms and score != 0:
                frequent.add_terms(item, 1, &score)
            score /= compute_denominator(normalizer, normalizer.sizes[item], score)
            if score >= collector.thresholds[0]:
                filter_and_insert(collector, 0, item, &score, 1)


def search_similarities(SearchContext context, const int64_t[::1] offsets, const int32_t[::1] columns,
                        const real[::1] values, const int64_t[::1] posting_offsets, const int32_t[::1] posting_items,
                        const real[::1] posting_values, FrequentTerms frequent, const real[::1] sizes,
                        const real[::1] scales, const real[::1] shifts, double overlap):
    """Write each query's highest positive similarities, unsorted. If `posting_values` is None, all values are 1.

    `sizes` is per item, and padded to a multiple of 64. `scales` and `shifts` are per query.
    """
    cdef Collector* collector = &context.collector
    collector.allow_unsorted = True
    cdef real* scores = context.allocate_slots(1, 64 * collector.n_words)
    cdef Postings postings = bind_postings(posting_offsets, posting_items, posting_values)
    cdef Normalizer normalizer = Normalizer(&sizes[0], 0, 0, <real>overlap)
    cdef Py_ssize_t query, n
    cdef const int32_t* query_columns
    cdef const real* query_values
    cdef bint needs_scan
    with nogil:
        for query in range(context.n_queries):
            query_columns, n = get_int32_pointer(columns) + offsets[query], offsets[query + 1] - offsets[query]
            query_values = get_real_pointer(values) + offsets[query]
            normalizer.scale, normalizer.shift = scales[query], shifts[query]
            frequent.load_query(query_columns, query_values, n)
            needs_scan = count_postings(postings, query_columns, n) * REVISIT_COST > 64 * collector.n_words
            if not needs_scan:
                collector.is_index_ordered = False
                begin_query(collector, 0, query)
                add_postings(postings, query_columns, query_values, n, scores)
                collect_reached(collector, scores, normalizer, postings, query_columns, n, frequent)
                needs_scan = frequent.can_change_list(collector, normalizer)
            if needs_scan:
                collector.is_index_ordered = True
                begin_query(collector, 0, query)
                add_postings(postings, query_columns, query_values, n, scores)
                frequent.add_terms(0, 64 * collector.n_words, scores)
                collect_similarities(collector, scores, normalizer)
            finish_query(collector, 0, query)
