"""The top-K collector: it filters the scores of a search kernel, keeps the best k per query and writes the results.

A collector processes one block of queries at a time, each in a *slot*. Kernels identify an item by its *position*,
which is its index in the item layout.
"""
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint64_t

from candidate_buffer cimport (
    Candidate,
    CandidateBuffer,
    clear_buffer,
    count_above,
    drop_below,
    insert_top_score,
    is_better,
    select_top_k,
    sort_candidates,
)
from simd cimport LANES, TILE_VECTORS, lowest_bit, next_above, real, v_at_least, v_load, v_splat, vec


cdef struct ItemSelection:
    # For each query, a union of item sets. A set index of -1 selects nothing.
    const int32_t* set_indices  # [query][sets_per_query]
    Py_ssize_t sets_per_query
    const int64_t* offsets  # NULL when each set index is an item index
    const int32_t* items

cdef enum:
    MAX_EXCLUSIONS = 6
    PANEL = TILE_VECTORS * LANES  # scores that are collected together; divides 64

cdef struct Collector:
    Py_ssize_t k
    Py_ssize_t n_slots
    Py_ssize_t capacity  # a buffer is pruned at this size; 64 more entries are allocated
    CandidateBuffer* buffers
    real* thresholds  # per slot, the lowest score that can still enter the top k
    real initial_threshold
    bint is_index_ordered  # whether items arrive in ascending index order
    bint allow_unsorted  # whether a list may be written in any order

    const int32_t* position_to_item  # NULL when positions are item indices
    const int32_t* item_to_position
    Py_ssize_t n_words
    const uint64_t* allowed  # one bit per position
    uint64_t* excluded  # the same per slot, as [word][slot]; NULL without selections
    ItemSelection candidate_filter  # restricts each query that has a set index to that set
    ItemSelection[MAX_EXCLUSIONS] exclusions
    Py_ssize_t n_exclusions

    Py_ssize_t out_width
    int32_t* out_items
    real* out_scores
    int32_t* out_counts


cdef inline size_t get_position(Collector* collector, size_t item) noexcept nogil:
    return <size_t>collector.item_to_position[item] if collector.item_to_position else item


cdef inline void mark_item(Collector* collector, Py_ssize_t slot, size_t item, bint excluded) noexcept nogil:
    cdef size_t position = get_position(collector, item)
    cdef uint64_t* word = &collector.excluded[(position >> 6) * collector.n_slots + slot]
    word[0] = word[0] | 1ull << (position & 63) if excluded else word[0] & ~(1ull << (position & 63))


cdef inline void mark_selection(Collector* collector, Py_ssize_t slot, Py_ssize_t query, ItemSelection selection,
                                bint excluded) noexcept nogil:
    cdef Py_ssize_t index, i, set_index
    for index in range(query * selection.sets_per_query, (query + 1) * selection.sets_per_query):
        set_index = selection.set_indices[index]
        if set_index >= 0 and selection.offsets == NULL:
            mark_item(collector, slot, set_index, excluded)
        elif set_index >= 0:
            for i in range(selection.offsets[set_index], selection.offsets[set_index + 1]):
                mark_item(collector, slot, selection.items[i], excluded)


cdef inline void fill_exclusion_mask(Collector* collector, Py_ssize_t slot, uint64_t bits) noexcept nogil:
    cdef Py_ssize_t word, n_slots = collector.n_slots
    for word in range(collector.n_words):
        collector.excluded[word * n_slots + slot] = bits


cdef inline uint64_t get_eligible_mask(Collector* collector, Py_ssize_t slot, size_t first) noexcept nogil:
    """Return a mask whose bit i is set if position `first` + i passes the filters, within one 64-bit word."""
    cdef uint64_t eligible = collector.allowed[first >> 6]
    if collector.excluded:
        eligible &= ~collector.excluded[(first >> 6) * collector.n_slots + slot]
    return eligible >> (first & 63)


cdef inline void begin_query(Collector* collector, Py_ssize_t slot, Py_ssize_t query) noexcept nogil:
    cdef Py_ssize_t i
    clear_buffer(&collector.buffers[slot], collector.k)
    collector.thresholds[slot] = collector.initial_threshold
    if collector.candidate_filter.set_indices and collector.candidate_filter.set_indices[query] >= 0:
        fill_exclusion_mask(collector, slot, ~0ull)
        mark_selection(collector, slot, query, collector.candidate_filter, False)
    for i in range(collector.n_exclusions):
        mark_selection(collector, slot, query, collector.exclusions[i], True)


cdef inline void update_threshold(Collector* collector, Py_ssize_t slot) noexcept nogil:
    cdef CandidateBuffer* buffer = &collector.buffers[slot]
    if buffer.top_scores:
        drop_below(buffer, buffer.top_scores[collector.k - 1])
        if 2 * buffer.size <= collector.k + collector.capacity:
            return
    select_top_k(buffer, collector.k)
    # When items arrive in index order, a later one loses any tie.
    collector.thresholds[slot] = next_above(buffer.cutoff.score) if collector.is_index_ordered else buffer.cutoff.score


cdef inline void filter_and_insert(Collector* collector, Py_ssize_t slot, size_t first, const real* scores,
                                   uint64_t mask) noexcept nogil:
    """Insert `scores[i]` at position `first` + i for each bit i of `mask` that passes the filters, within one word."""
    insert_candidates(collector, slot, first, scores, mask & get_eligible_mask(collector, slot, first))


cdef inline void insert_candidates(Collector* collector, Py_ssize_t slot, size_t first, const real* scores,
                                   uint64_t mask) noexcept nogil:
    """Insert `scores[i]` at position `first` + i for each bit i of `mask`, without applying the filters."""
    cdef CandidateBuffer* buffer = &collector.buffers[slot]
    cdef Candidate candidate, cutoff = buffer.cutoff
    cdef Py_ssize_t i, size = buffer.size
    while mask:
        i = lowest_bit(mask)
        mask &= mask - 1
        candidate.score = scores[i]
        candidate.item = collector.position_to_item[first + i] if collector.position_to_item else <int32_t>(first + i)
        buffer.candidates[size] = candidate
        size += is_better(candidate, cutoff)
        if buffer.top_scores:
            insert_top_score(buffer.top_scores, collector.k, candidate.score)
    buffer.size = size
    if buffer.top_scores:
        collector.thresholds[slot] = max(collector.thresholds[slot], buffer.top_scores[collector.k - 1])
    if size >= collector.capacity:
        update_threshold(collector, slot)


cdef inline void collect_panel(Collector* collector, Py_ssize_t slot, Py_ssize_t first,
                               const real* scores) noexcept nogil:
    """Filter and insert those of the PANEL `scores` that reach the threshold of `slot`."""
    cdef vec threshold = v_splat(collector.thresholds[slot])
    cdef uint64_t mask = 0
    cdef Py_ssize_t v
    for v in range(TILE_VECTORS):
        mask |= v_at_least(v_load(scores + v * LANES), threshold) << (v * LANES)
    if mask:
        filter_and_insert(collector, slot, first, scores, mask)


cdef inline bint write_by_rank(CandidateBuffer* buffer, Py_ssize_t k, int32_t* items, real* scores) noexcept nogil:
    """Write each candidate at its rank in `items` (initially all -1) and `scores`. Return False on a tie."""
    cdef Py_ssize_t i, rank
    for i in range(buffer.size):
        rank = count_above(buffer.top_scores, k, buffer.candidates[i].score)
        if items[rank] >= 0:
            return False
        items[rank], scores[rank] = buffer.candidates[i].item, buffer.candidates[i].score
    return True


cdef inline void finish_query(Collector* collector, Py_ssize_t slot, Py_ssize_t query) noexcept nogil:
    cdef CandidateBuffer* buffer = &collector.buffers[slot]
    cdef int32_t* items = collector.out_items + query * collector.out_width
    cdef real* scores = collector.out_scores + query * collector.out_width
    cdef Py_ssize_t i
    for i in range(collector.out_width):
        items[i], scores[i] = -1, <real>-INFINITY
    if buffer.top_scores:
        drop_below(buffer, buffer.top_scores[collector.k - 1])
    if buffer.size > collector.k:
        select_top_k(buffer, collector.k)
    if not (buffer.top_scores and write_by_rank(buffer, collector.k, items, scores)):
        sort_candidates(buffer.candidates, 0 if collector.allow_unsorted else buffer.size)
        for i in range(buffer.size):
            items[i], scores[i] = buffer.candidates[i].item, buffer.candidates[i].score
    collector.out_counts[query] = <int32_t>buffer.size
    if collector.candidate_filter.set_indices != NULL or (collector.n_exclusions > 0 and collector.n_words <= 512):
        fill_exclusion_mask(collector, slot, 0)
    else:
        for i in range(collector.n_exclusions):
            mark_selection(collector, slot, query, collector.exclusions[i], False)
