"""Exact top-K over dense items, screened in int8, which multiplies faster and takes a quarter of the memory.

After the same rotation of both, an item is x = s (x' + e) and a query is q = t (q' + f), where x' and q' are 8-bit
integers. Then

    |q . x - s t q' . x'|  <=  s t (|q' + f| |e| + |f| |x'|)  <=  s t margin,

with the largest |e| and |x'| of any item. A buffer's `top_scores` are lower bounds, and it accepts any item whose upper
bound reaches the k-th. The remaining candidates are rescored as in dense_topk, so the results are bit-identical.
"""
from libc.math cimport sqrt
from libc.stdint cimport int32_t, uint8_t, uint64_t
from libc.string cimport memcpy

from candidate_buffer cimport (
    MAX_TOP_SCORES,
    Candidate,
    CandidateBuffer,
    clear_buffer,
    drop_below,
    insert_top_score,
    select_top_k,
)
from collector cimport PANEL, Collector, begin_query, finish_query, get_eligible_mask
from dense cimport (
    INTERLEAVED_ROWS,
    MAX_SLOTS,
    PanelScan,
    begin_scan,
    compute_rounding_bound,
    score_rows_interleaved,
    select_slots,
)
from simd cimport (
    LANES,
    TILE_VECTORS,
    lowest_bit,
    prefetch_bytes,
    real,
    v_add,
    v_at_least,
    v_fma,
    v_load,
    v_max,
    v_mul,
    v_splat,
    v_store,
    v_sum,
    vec,
)

include "search_context.pxi"


cdef extern from "simd.h" nogil:
    ctypedef struct ivec:
        pass

    enum:
        BYTE_PEAK
        BYTE_TILE_ROWS

    ivec i_load(const int32_t* address)
    ivec i_splat(int32_t a)
    ivec i_dot_bytes(ivec sums, ivec unsigned_bytes, ivec signed_bytes)
    vec i_to_real(ivec a)


cdef enum:
    MAX_WIDTH = 4096
    QUERY_MAX = 127
    ITEM_ZERO_POINT = BYTE_PEAK + 1  # items are stored unsigned

MAX_DIMENSIONS, MAX_K = MAX_WIDTH, MAX_TOP_SCORES

cdef struct QuantizedRow:
    real scale  # s or t
    real l2_norm  # |x'| or |q'|
    real error  # |e| or |f|
    int32_t total  # sum of the quantized values

cdef struct Query:
    const real* values
    const int32_t* bytes  # four per word
    real scale
    real bound_gap  # upper bound minus lower bound, divided by s
    int32_t initial_sum  # initial value of each sum, so that it ends as q' . x' + margin

cdef struct ScreeningState:
    Collector* collector
    Query[MAX_SLOTS] queries
    const real* items
    const real* scales  # by position
    Py_ssize_t width, n_words
    Py_ssize_t budget  # remaining number of exact scores before the search is abandoned


cdef inline void rotate_vector(real* values, Py_ssize_t n_vectors) noexcept nogil:
    """Apply a Hadamard-like rotation, which distributes large values over dimensions and preserves dot products."""
    cdef vec a, b, inv_sqrt2 = v_splat(0.7071067811865476), neg_inv_sqrt2 = v_splat(-0.7071067811865476)
    cdef Py_ssize_t i, step = 1
    for i in range(n_vectors):  # pseudorandom signs keep a common offset from concentrating in few dimensions
        if 0xD3A9E4C7B1865F28ull >> (i & 63) & 1:
            v_store(values + i * LANES, v_mul(v_load(values + i * LANES), v_splat(-1)))
    while step < n_vectors:
        i = 0
        while i + step < n_vectors:
            a, b = v_mul(v_load(values + i * LANES), inv_sqrt2), v_load(values + (i + step) * LANES)
            v_store(values + i * LANES, v_fma(b, inv_sqrt2, a))
            v_store(values + (i + step) * LANES, v_fma(b, neg_inv_sqrt2, a))
            i = (i + 1 + step) & ~step
        step *= 2


cdef QuantizedRow quantize_row(const real* row, Py_ssize_t width, int peak, int zero_point,
                               uint8_t* out) noexcept nogil:
    """Rotate `row` and quantize it to [-`peak`, `peak`] + `zero_point`. `out` is padded to a multiple of LANES."""
    cdef real[MAX_WIDTH] scratch
    cdef real[LANES] lanes
    cdef vec values, rounded, largest = v_splat(1e-20), squares = v_splat(0), errors = squares, total = squares
    cdef Py_ssize_t i, n_vectors = (width + LANES - 1) // LANES
    cdef real scale = 0
    v_store(scratch + (n_vectors - 1) * LANES, v_splat(0))
    memcpy(scratch, row, width * sizeof(real))
    rotate_vector(scratch, width // LANES)
    for i in range(n_vectors):
        values = v_load(scratch + i * LANES)
        largest = v_max(largest, v_max(values, v_mul(values, v_splat(-1))))
    v_store(lanes, largest)
    for i in range(LANES):
        scale = max(scale, lanes[i])
    scale /= peak
    for i in range(n_vectors):
        values = v_mul(v_load(scratch + i * LANES), v_splat(<real>1 / scale))
        rounded = v_add(v_add(values, v_splat(3 << 22)), v_splat(-(3 << 22)))  # rounds to an integer
        values = v_fma(rounded, v_splat(-1), values)
        squares, errors, total = v_fma(rounded, rounded, squares), v_fma(values, values, errors), v_add(total, rounded)
        v_store(scratch + i * LANES, rounded)
    for i in range(n_vectors * LANES):
        out[i] = <uint8_t>(<int32_t>scratch[i] + zero_point)
    return QuantizedRow(scale, <real>sqrt(v_sum(squares)), <real>sqrt(v_sum(errors)), <int32_t>v_sum(total))


def pack_int8_panels(const real[:, ::1] items, const int32_t[::1] position_to_item, int32_t[:, :, ::1] panels,
                     real[::1] scales):
    """Set `panels[p, w, i]` to four dimensions of the item at position p * PANEL + i. Return max |x'| and max |e|."""
    cdef int32_t[MAX_WIDTH >> 2] words
    cdef Py_ssize_t position, w, width = items.shape[1], n_words = panels.shape[1]
    cdef real l2_norm = 0, error = 0
    cdef QuantizedRow item
    cdef int32_t* lane
    with nogil:
        for position in range(position_to_item.shape[0]):
            if position + 4 < position_to_item.shape[0]:
                prefetch_bytes(&items[position_to_item[position + 4], 0], width * sizeof(real))
            item = quantize_row(&items[position_to_item[position], 0], width, BYTE_PEAK, ITEM_ZERO_POINT,
                                <uint8_t*>words)
            scales[position], l2_norm, error = item.scale, max(l2_norm, item.l2_norm), max(error, item.error)
            lane = &panels[position // PANEL, 0, position % PANEL]
            for w in range(n_words):
                lane[w * PANEL] = words[w]
    return l2_norm, error


cdef Query quantize_query(const real* values, Py_ssize_t width, double item_norm, double item_error,
                          int32_t* words) noexcept nogil:
    cdef QuantizedRow query = quantize_row(values, width, QUERY_MAX, 0, <uint8_t*>words)
    cdef double l2_norm = query.l2_norm + query.error
    cdef double rounding = 2 * compute_rounding_bound(l2_norm * (item_norm + item_error), width)
    cdef int32_t margin = <int32_t>(1.001 * (l2_norm * item_error + query.error * item_norm) + rounding) + 2
    return Query(values, words, query.scale, 2 * margin * query.scale, margin - ITEM_ZERO_POINT * query.total)


cdef void rescore_candidates(ScreeningState* state, Py_ssize_t slot) noexcept nogil:
    """Rebuild the buffer of `slot` from the exact scores of its candidates."""
    cdef Collector* collector = state.collector
    cdef CandidateBuffer* buffer = &collector.buffers[slot]
    cdef Candidate* candidates = buffer.candidates
    cdef const real* rows[INTERLEAVED_ROWS]
    cdef real[INTERLEAVED_ROWS] scores
    cdef Py_ssize_t i, n, first = 0, n_candidates = buffer.size, width = state.width
    state.budget -= n_candidates
    clear_buffer(buffer, collector.k)
    while first < n_candidates:
        n = min(<Py_ssize_t>INTERLEAVED_ROWS, n_candidates - first)
        for i in range(first + n if first else 0, min(first + n + INTERLEAVED_ROWS, n_candidates)):
            prefetch_bytes(state.items + candidates[i].item * width, width * sizeof(real))
        for i in range(n):
            rows[i] = state.items + candidates[first + i].item * width
        score_rows_interleaved(state.queries[slot].values, rows, n, width, scores)
        for i in range(n):
            if scores[i] >= collector.thresholds[slot]:
                candidates[buffer.size] = Candidate(scores[i], candidates[first + i].item)
                buffer.size += 1
                insert_top_score(buffer.top_scores, collector.k, scores[i])
        first += n


cdef void prune_buffer(ScreeningState* state, Py_ssize_t slot) noexcept nogil:
    cdef CandidateBuffer* buffer = &state.collector.buffers[slot]
    drop_below(buffer, state.collector.thresholds[slot])
    if 2 * buffer.size > state.collector.capacity:  # the bounds overlap too much to prune
        rescore_candidates(state, slot)
        if buffer.size > state.collector.k:
            select_top_k(buffer, state.collector.k)


cdef inline void collect_bounds(ScreeningState* state, Py_ssize_t slot, Py_ssize_t first, real* bounds) noexcept nogil:
    """Insert the items of a panel whose upper bound reaches the threshold. `bounds` are divided by t."""
    cdef Collector* collector = state.collector
    cdef CandidateBuffer* buffer = &collector.buffers[slot]
    cdef Query* query = &state.queries[slot]
    cdef vec threshold = v_splat(collector.thresholds[slot])
    cdef Py_ssize_t i, size = buffer.size
    cdef uint64_t mask = 0
    cdef real upper
    for i in range(TILE_VECTORS):
        mask |= v_at_least(v_mul(v_load(bounds + i * LANES), v_splat(query.scale)), threshold) << (i * LANES)
    mask &= get_eligible_mask(collector, slot, first)
    while mask:
        i = lowest_bit(mask)
        mask &= mask - 1
        buffer.candidates[size].score = upper = bounds[i] * query.scale
        insert_top_score(buffer.top_scores, collector.k, upper - query.bound_gap * state.scales[first + i])
        buffer.candidates[size].item = (
            collector.position_to_item[first + i] if collector.position_to_item else <int32_t>(first + i)
        )
        size += 1
    buffer.size = size
    collector.thresholds[slot] = max(collector.thresholds[slot], buffer.top_scores[collector.k - 1])
    if size >= collector.capacity:
        prune_buffer(state, slot)


cdef inline void screen_tile(ScreeningState* state, const int* slots, const int n_rows, const int32_t* panel,
                             Py_ssize_t first) noexcept nogil:
    """Screen `panel` for `n_rows` queries. `n_rows` must be constant, so that loops unroll into registers."""
    cdef ivec[BYTE_TILE_ROWS][TILE_VECTORS] sums
    cdef real[BYTE_TILE_ROWS][PANEL] bounds
    cdef ivec word
    cdef vec bound, best = v_splat(0)
    cdef Py_ssize_t row, v, w
    cdef uint64_t row_mask = 0
    for row in range(n_rows):
        for v in range(TILE_VECTORS):
            sums[row][v] = i_splat(state.queries[slots[row]].initial_sum)
    for w in range(state.n_words):
        for row in range(n_rows):
            word = i_splat(state.queries[slots[row]].bytes[w])
            for v in range(TILE_VECTORS):
                sums[row][v] = i_dot_bytes(sums[row][v], i_load(panel + w * PANEL + v * LANES), word)
    for row in range(n_rows):
        for v in range(TILE_VECTORS):
            bound = v_mul(i_to_real(sums[row][v]), v_load(state.scales + first + v * LANES))
            v_store(&bounds[row][v * LANES], bound)
            best = v_max(best, bound) if v else bound
        best = v_mul(best, v_splat(state.queries[slots[row]].scale))
        row_mask |= <uint64_t>(v_at_least(best, v_splat(state.collector.thresholds[slots[row]])) != 0) << row
    while row_mask:
        row = lowest_bit(row_mask)
        row_mask &= row_mask - 1
        collect_bounds(state, slots[row], first, bounds[row])


cdef void screen_panels(ScreeningState* state, const double* query_norms, Py_ssize_t n_slots, const int32_t* panels,
                        const double* panel_norm_bounds, Py_ssize_t n_panels) noexcept nogil:
    cdef PanelScan scan
    cdef Py_ssize_t panel, i
    cdef const int32_t* items
    begin_scan(&scan, n_slots)
    for panel in range(n_panels):
        if state.budget < 0:
            return
        if not select_slots(&scan, state.collector, panel, query_norms, panel_norm_bounds, state.width):
            return
        items = panels + panel * state.n_words * PANEL
        i = 0
        while i + BYTE_TILE_ROWS <= scan.n_selected:
            screen_tile(state, scan.selected + i, BYTE_TILE_ROWS, items, panel * PANEL)
            i += BYTE_TILE_ROWS
        while i + 2 <= scan.n_selected:
            screen_tile(state, scan.selected + i, 2, items, panel * PANEL)
            i += 2
        if i < scan.n_selected:
            screen_tile(state, scan.selected + i, 1, items, panel * PANEL)


def search_int8_panels(SearchContext context, const real[:, ::1] queries, const double[::1] query_norms,
                       Py_ssize_t budget, const real[:, ::1] items, const int32_t[:, :, ::1] panels,
                       const real[::1] scales, double item_norm, double item_error, const double[::1] panel_norm_bounds,
                       const int32_t[::1] position_to_item, const int32_t[::1] item_to_position):
    """Search with int8 screening. Return False, leaving the results incomplete, if the float kernel must be used.

    That is the case if queries need more than `budget` exact scores each, as with many ties, or if a query's norm is so
    small or large that its bounds could underflow or overflow.
    """
    cdef Collector* collector = &context.collector
    cdef Py_ssize_t slot, n_slots, first = 0, width = items.shape[1], stride = round_up_to_lanes(width) // 4
    cdef ScreeningState state
    if panels.shape[0] == 0:
        return False
    for slot in range(context.n_queries):
        if not 1e-12 < query_norms[slot] < 1e12:
            return False
    state.collector, state.items, state.scales = collector, &items[0, 0], &scales[0]
    state.width, state.n_words, state.budget = width, panels.shape[1], 0
    collector.capacity = 4 * collector.k + 192
    cdef int32_t* words = <int32_t*>context.allocate_slots(
        MAX_SLOTS, min(<Py_ssize_t>MAX_SLOTS, context.n_queries) * stride
    )
    if position_to_item is not None:
        collector.position_to_item, collector.item_to_position = &position_to_item[0], &item_to_position[0]
    with nogil:
        while first < context.n_queries and state.budget >= 0:
            n_slots = min(collector.n_slots, context.n_queries - first)
            state.budget += n_slots * budget
            for slot in range(n_slots):
                begin_query(collector, slot, first + slot)
                state.queries[slot] = quantize_query(
                    &queries[first + slot, 0], width, item_norm, item_error, words + slot * stride
                )
            screen_panels(&state, &query_norms[first], n_slots, &panels[0, 0, 0], &panel_norm_bounds[0],
                          panels.shape[0])
            for slot in range(n_slots if state.budget >= 0 else 0):
                drop_below(&collector.buffers[slot], collector.thresholds[slot])
                rescore_candidates(&state, slot)
                finish_query(collector, slot, first + slot)
            first += n_slots
    return state.budget >= 0
