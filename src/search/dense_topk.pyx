"""Exact top-K over dense items.

Every kernel computes a score as the same chain of multiply-adds over ascending dimensions, so a result depends neither
on the kernel nor on the batch.
"""
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, uint64_t

from collector cimport (
    PANEL,
    Collector,
    ItemSelection,
    begin_query,
    collect_panel,
    filter_and_insert,
    finish_query,
    get_eligible_mask,
    insert_candidates,
    mark_item,
    mark_selection,
)
from dense cimport (
    INTERLEAVED_ROWS,
    MAX_SLOTS,
    PanelScan,
    begin_scan,
    compute_rounding_bound,
    score_rows_interleaved,
    select_slots,
)
from panels cimport TILE_ROWS, multiply_panel
from simd cimport (
    CACHE_LINE,
    LANES,
    TILE_VECTORS,
    dot,
    lowest_bit,
    norm,
    prefetch,
    prefetch_bytes,
    real,
    scale_to_unit,
    sum_each,
    v_at_least,
    v_fma,
    v_load,
    v_max,
    v_min,
    v_mul,
    v_splat,
    v_sqrt,
    v_store,
    vec,
)
from views cimport get_int32_pointer, get_panel_pointer, get_row_pointer

include "search_context.pxi"


cdef enum:
    PREFETCH_DISTANCE = 16

ITEMS_PER_PANEL = PANEL


# Dense items, packed: a register tile of six queries by one panel.

def pack_panels(const real[:, ::1] items, const int32_t[::1] position_to_item, real[:, :, ::1] panels):
    """Set `panels[p, d, i]` to dimension d of item `position_to_item[p * PANEL + i]`."""
    cdef Py_ssize_t position, d, width = items.shape[1]
    cdef const real* row
    cdef real* lane
    with nogil:
        for position in range(position_to_item.shape[0]):
            if position + 4 < position_to_item.shape[0]:
                prefetch_bytes(get_row_pointer(items, position_to_item[position + 4]), width * sizeof(real))
            row = get_row_pointer(items, position_to_item[position])
            lane = get_panel_pointer(panels, position // PANEL) + position % PANEL
            for d in range(width):
                lane[d * PANEL] = row[d]


cdef inline void score_tile(Collector* collector, const real* queries, const int* slots, const int n_rows,
                            const real* panel, Py_ssize_t first, Py_ssize_t width) noexcept nogil:
    cdef vec[TILE_ROWS][TILE_VECTORS] sums
    cdef real[TILE_ROWS][PANEL] scores
    cdef vec best
    cdef Py_ssize_t row, v
    cdef uint64_t row_mask = 0
    multiply_panel(queries, slots, n_rows, panel, width, sums)
    for row in range(n_rows):
        best = sums[row][0]
        for v in range(1, TILE_VECTORS):
            best = v_max(best, sums[row][v])
        row_mask |= <uint64_t>(v_at_least(best, v_splat(collector.thresholds[slots[row]])) != 0) << row
    if row_mask == 0:
        return
    for row in range(n_rows):
        for v in range(TILE_VECTORS):
            v_store(&scores[row][v * LANES], sums[row][v])
    while row_mask:
        row = lowest_bit(row_mask)
        row_mask &= row_mask - 1
        collect_panel(collector, slots[row], first, scores[row])


cdef void score_panels(Collector* collector, const real* queries, const double* query_norms, Py_ssize_t n_slots,
                       const real* panels, const double* panel_norm_bounds, Py_ssize_t n_panels,
                       Py_ssize_t width) noexcept nogil:
    cdef PanelScan scan
    cdef Py_ssize_t panel, i
    cdef const real* items
    begin_scan(&scan, n_slots)
    for panel in range(n_panels):
        if not select_slots(&scan, collector, panel, query_norms, panel_norm_bounds, width):
            return
        items = panels + panel * width * PANEL
        i = 0
        while i + TILE_ROWS <= scan.n_selected:
            score_tile(collector, queries, scan.selected + i, TILE_ROWS, items, panel * PANEL, width)
            i += TILE_ROWS
        while i + 2 <= scan.n_selected:
            score_tile(collector, queries, scan.selected + i, 2, items, panel * PANEL, width)
            i += 2
        if i < scan.n_selected:
            score_tile(collector, queries, scan.selected + i, 1, items, panel * PANEL, width)


def search_panels(SearchContext context, const real[:, ::1] queries, const double[::1] query_norms,
                  const real[:, :, ::1] panels, const double[::1] panel_norm_bounds,
                  const int32_t[::1] position_to_item, const int32_t[::1] item_to_position):
    cdef Collector* collector = &context.collector
    cdef Py_ssize_t slot, n_slots, first = 0
    context.allocate_slots(MAX_SLOTS, 0)
    if position_to_item is not None:
        collector.position_to_item = get_int32_pointer(position_to_item)
        collector.item_to_position = get_int32_pointer(item_to_position)
        collector.is_index_ordered = False
    with nogil:
        while first < context.n_queries:
            n_slots = min(collector.n_slots, context.n_queries - first)
            for slot in range(n_slots):
                begin_query(collector, slot, first + slot)
            score_panels(collector, get_row_pointer(queries, first), &query_norms[first], n_slots,
                         get_panel_pointer(panels, 0),
                         &panel_norm_bounds[0] if panels.shape[0] else NULL, panels.shape[0], queries.shape[1])
            for slot in range(n_slots):
                finish_query(collector, slot, first + slot)
            first += n_slots


# Dense items, with a short candidate list per query.

def search_candidates(SearchContext context, const real[:, ::1] queries, const double[::1] query_norms,
                      const real[:, ::1] items, double max_item_norm):
    """Search only the candidates of each query. Every query must have a set in `candidate_filter`."""
    cdef Collector* collector = &context.collector
    cdef ItemSelection candidate_filter = collector.candidate_filter
    cdef Py_ssize_t query, index, item, n, start, stop, width = queries.shape[1]
    cdef double tolerance
    cdef const real* rows[INTERLEAVED_ROWS]
    cdef Py_ssize_t[INTERLEAVED_ROWS] pending
    context.allocate_slots(1, 0)
    collector.candidate_filter.set_indices, collector.is_index_ordered = NULL, False
    with nogil:
        for query in range(context.n_queries):
            begin_query(collector, 0, query)
            tolerance = compute_rounding_bound(query_norms[query] * max_item_norm, width)
            n, start = 0, candidate_filter.offsets[candidate_filter.set_indices[query]]
            stop = candidate_filter.offsets[candidate_filter.set_indices[query] + 1]
            for index in range(start, stop):
                if index + PREFETCH_DISTANCE < stop:
                    prefetch_bytes(get_row_pointer(items, candidate_filter.items[index + PREFETCH_DISTANCE]),
                                   width * sizeof(real))
                item = candidate_filter.items[index]
                if not get_eligible_mask(collector, 0, item) & 1:
                    continue
                rows[n], pending[n] = get_row_pointer(items, item), item
                if dot(get_row_pointer(queries, query), rows[n], width) + tolerance < collector.thresholds[0]:
                    continue
                mark_item(collector, 0, item, True)  # skips duplicates
                n += 1
                if n == INTERLEAVED_ROWS:
                    score_and_insert(collector, 0, get_row_pointer(queries, query), rows, pending, n, width)
                    n = 0
            if n:
                score_and_insert(collector, 0, get_row_pointer(queries, query), rows, pending, n, width)
            finish_query(collector, 0, query)
            mark_selection(collector, 0, query, candidate_filter, False)


cdef void score_and_insert(Collector* collector, Py_ssize_t slot, const real* query, const real** rows,
                           const Py_ssize_t* items, Py_ssize_t n, Py_ssize_t width) noexcept nogil:
    cdef real[INTERLEAVED_ROWS] scores
    cdef Py_ssize_t i
    score_rows_interleaved(query, rows, n, width, scores)
    for i in range(n):
        if scores[i] >= collector.thresholds[slot]:
            insert_candidates(collector, slot, items[i], scores + i, 1)


# Dense items, row-major, with one SIMD lane per query: the same register tile, with only the queries packed.

cdef inline void score_lanes(Collector* collector, const real* items, Py_ssize_t first, const int n_rows,
                             const real* query_panel, Py_ssize_t width) noexcept nogil:
    cdef vec[TILE_ROWS][TILE_VECTORS] sums
    cdef real[TILE_ROWS][PANEL] scores
    cdef int[TILE_ROWS] rows
    cdef uint64_t[TILE_ROWS] slot_masks
    cdef uint64_t any_slots = 0
    cdef Py_ssize_t row, v, slot
    for row in range(n_rows):
        rows[row], slot_masks[row] = <int>row, 0
    multiply_panel(items + first * width, rows, n_rows, query_panel, width, sums)
    for row in range(n_rows):
        for v in range(TILE_VECTORS):
            slot_masks[row] |= v_at_least(sums[row][v], v_load(collector.thresholds + v * LANES)) << (v * LANES)
            v_store(&scores[row][v * LANES], sums[row][v])
        any_slots |= slot_masks[row]
    for row in range(n_rows if any_slots else 0):
        while slot_masks[row]:
            slot = lowest_bit(slot_masks[row])
            slot_masks[row] &= slot_masks[row] - 1
            filter_and_insert(collector, slot, first + row, &scores[row][slot], 1)


def search_lanes(SearchContext context, const real[:, ::1] queries, const real[:, ::1] items):
    cdef Collector* collector = &context.collector
    cdef Py_ssize_t slot, n_slots, d, item, first = 0, n_items = items.shape[0], width = items.shape[1]
    cdef real* query_panel = context.allocate_slots(PANEL, width * PANEL)
    with nogil:
        while first < context.n_queries:
            n_slots = min(collector.n_slots, context.n_queries - first)
            for slot in range(n_slots):
                begin_query(collector, slot, first + slot)
                for d in range(width):
                    query_panel[d * PANEL + slot] = queries[first + slot, d]
            for slot in range(n_slots, PANEL):
                collector.thresholds[slot] = <real>INFINITY
            for item in range(n_items // TILE_ROWS):
                score_lanes(collector, get_row_pointer(items, 0), item * TILE_ROWS, TILE_ROWS, query_panel, width)
            for item in range(n_items - n_items % TILE_ROWS, n_items):
                score_lanes(collector, get_row_pointer(items, 0), item, 1, query_panel, width)
            for slot in range(n_slots):
                finish_query(collector, slot, first + slot)
            first += n_slots


# Dense items, row-major: for batches so small that packing would cost more than the search.

cdef inline void multiply_rows(const real* rows, const int n_rows, Py_ssize_t width, const real* query,
                               const real* tail_mask, vec* out) noexcept nogil:
    """Multiply `rows` by `query`. A row's last vector overlaps the previous one; `tail_mask` is 1 in its new lanes."""
    cdef vec[TILE_VECTORS] sums
    cdef vec values
    cdef Py_ssize_t i, v, last = width - LANES
    for i in range(n_rows):
        values = v_load(rows + i * width + last)
        sums[i] = v_mul(values, v_mul(v_load(query + last) if query else values, v_load(tail_mask)))
    for v in range((width - 1) // LANES):
        for i in range(n_rows):
            values = v_load(rows + i * width + v * LANES)
            sums[i] = v_fma(values, v_load(query + v * LANES) if query else values, sums[i])
    for i in range(n_rows):
        out[i] = sums[i]


cdef inline vec compute_row_dots(const real* rows, Py_ssize_t width, const real* query,
                                 const real* tail_mask) noexcept nogil:
    """Return the dot products of LANES `rows` with `query`, or with themselves if `query` is NULL."""
    cdef vec[LANES] sums
    cdef Py_ssize_t group
    for group in range(LANES // TILE_VECTORS if LANES >= TILE_VECTORS else 1):
        multiply_rows(rows + group * TILE_VECTORS * width, min(<int>TILE_VECTORS, <int>LANES), width, query, tail_mask,
                      sums + group * TILE_VECTORS)
    return sum_each(sums)


cdef double collect_rows(Collector* collector, Py_ssize_t slot, const real* query, const real* items, Py_ssize_t first,
                         uint64_t mask, Py_ssize_t width, real* normalized) noexcept nogil:
    """Score the rows in `mask` exactly, and return their largest L2 norm.

    If the scratch buffer `normalized` is not NULL, the score is the cosine.
    """
    cdef const real* rows[INTERLEAVED_ROWS]
    cdef Py_ssize_t[INTERLEAVED_ROWS] pending
    cdef Py_ssize_t n = 0
    cdef uint64_t eligible = get_eligible_mask(collector, slot, first)
    cdef double row_norm, max_norm = 0
    while mask:
        pending[n] = first + lowest_bit(mask)
        mask &= mask - 1
        rows[n] = items + pending[n] * width
        row_norm = norm(rows[n], width)
        max_norm = max(max_norm, row_norm)
        if normalized:
            scale_to_unit(rows[n], width, row_norm, normalized + n * width)
            rows[n] = normalized + n * width
        n += eligible >> (pending[n] - first) & 1
        if n == INTERLEAVED_ROWS or (n and not mask):
            score_and_insert(collector, slot, query, rows, pending, n, width)
            n = 0
    return max_norm


def search_rows(SearchContext context, const real[:, ::1] queries, const double[::1] query_norms,
                const real[:, ::1] items, bint is_cosine):
    """Screen with fast dot products, then score the remaining items exactly. Return the largest item norm."""
    cdef Collector* collector = &context.collector
    cdef Py_ssize_t slot, n_slots, block, index, line, first = 0, n_items = items.shape[0], width = items.shape[1]
    cdef real* tail_mask = context.allocate_slots(MAX_SLOTS, LANES + INTERLEAVED_ROWS * width * is_cosine)
    cdef real[MAX_SLOTS] tolerance  # per unit of item norm
    cdef real[LANES] lanes
    cdef const real* rows
    cdef vec squares, norms = v_splat(0), max_norms = norms, upper_bounds, threshold
    cdef uint64_t in_range, mask
    cdef double max_norm = 0
    for index in range(LANES):
        tail_mask[index] = index >= (LANES - width % LANES) % LANES
    with nogil:
        while first < context.n_queries:
            n_slots = min(collector.n_slots, context.n_queries - first)
            for slot in range(n_slots):
                begin_query(collector, slot, first + slot)
                tolerance[slot] = <real>compute_rounding_bound(query_norms[first + slot] + 1e-12, width)
            for block in range((n_items + LANES - 1) // LANES):
                index, rows, in_range = block * LANES, get_row_pointer(items, block * LANES), 0
                if index + 3 * LANES <= n_items:
                    for line in range(LANES * width * <int>sizeof(real) // CACHE_LINE):
                        prefetch(<const char*>(rows + 2 * LANES * width) + line * CACHE_LINE)
                if width >= LANES and index + LANES <= n_items:
                    squares = compute_row_dots(rows, width, NULL, tail_mask)
                    in_range = v_at_least(squares, v_splat(1e-24)) & v_at_least(v_splat(1e24), squares)
                    norms = v_sqrt(v_min(squares, v_splat(1e24)))
                    max_norms = v_max(max_norms, norms)
                for slot in range(n_slots):
                    mask = (1ull << min(<Py_ssize_t>LANES, n_items - index)) - 1
                    if in_range:
                        upper_bounds = compute_row_dots(rows, width, get_row_pointer(queries, first + slot), tail_mask)
                        upper_bounds = v_fma(norms, v_splat(tolerance[slot]), upper_bounds)
                        threshold = v_splat(collector.thresholds[slot])
                        threshold = v_mul(threshold, norms) if is_cosine else threshold
                        mask &= ~(in_range & v_at_least(threshold, upper_bounds))
                    if mask:
                        max_norm = max(max_norm, collect_rows(
                            collector, slot, get_row_pointer(queries, first + slot), get_row_pointer(items, 0),
                            index, mask, width,
                            tail_mask + LANES if is_cosine else NULL
                        ))
            for slot in range(n_slots):
                finish_query(collector, slot, first + slot)
            first += n_slots
    v_store(lanes, max_norms)
    for index in range(LANES):
        max_norm = max(max_norm, lanes[index])
    return max_norm
