"""Top-K for scores that have several parts, summed a cache-sized tile of queries x items at a time.

A *member's* score is the sum of its parts. A blend is the weighted mean of its members' scores, each shifted
and scaled per query, over the members that can score the item.
"""
cimport cython
from libc.math cimport INFINITY, sqrt
from libc.stdint cimport INT32_MAX, int32_t, int64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memset

from collector cimport PANEL, Collector, begin_query, collect_panel, finish_query
from panels cimport TILE_ROWS, multiply_panel
from postings cimport Postings, add_posting_range, bind_postings
from simd cimport (
    LANES,
    REAL_MIN,
    TILE_VECTORS,
    add_scaled,
    dot,
    next_above,
    real,
    v_add,
    v_div,
    v_fma,
    v_load,
    v_max,
    v_mul,
    v_select,
    v_splat,
    v_store,
    v_sum,
    vec,
)
from threshold cimport seed_threshold
from views cimport get_panel_pointer, get_row_pointer

include "search_context.pxi"


cdef enum:
    MAX_SLOTS = 48
    MAX_MEMBERS = 64
    SLOT_VECTORS = MAX_SLOTS // LANES
    TILE_SCORES = 52224  # slots x items; a full tile's rows of 1,088 fall in different cache sets

cdef struct Tile:
    Py_ssize_t first_query, n_slots
    Py_ssize_t first_item, n_items  # both are multiples of 64, so the last tile includes padding
    real* sums  # [slot][item]
    real* scratch  # one row

cdef struct BlendTerm:  # one member's part in one query's blend
    const real* scores
    const real* item_weights
    real scale, shift, weight
    bint positive_only


cdef class ScorePart:
    """Item vectors in one layout, with a chunk's queries."""

    cdef void add_scores(self, Tile tile) noexcept nogil:
        pass

    cdef Py_ssize_t find_next_item(self, Tile tile) noexcept nogil:
        """Return a lower bound on the first item, from the tile's on, with a nonzero score for one of its queries."""
        return tile.first_item


@cython.final
cdef class PanelPart(ScorePart):
    """Packed dense items, with dense queries."""

    cdef const real[:, :, ::1] panels
    cdef const real[:, ::1] queries

    def __init__(self, panels, queries):
        self.panels, self.queries = panels, queries

    cdef void add_scores(self, Tile tile) noexcept nogil:
        cdef int[MAX_SLOTS] slots
        cdef Py_ssize_t i, panel, stop = min((tile.first_item + tile.n_items) // PANEL, self.panels.shape[0])
        for i in range(tile.n_slots):
            slots[i] = <int>i
        for panel in range(tile.first_item // PANEL, stop):
            i = 0
            while i + TILE_ROWS <= tile.n_slots:
                self.add_panel(tile, slots + i, TILE_ROWS, panel)
                i += TILE_ROWS
            while i < tile.n_slots:
                self.add_panel(tile, slots + i, 1, panel)
                i += 1

    cdef inline void add_panel(self, Tile tile, const int* slots, const int n_rows, Py_ssize_t panel) noexcept nogil:
        cdef vec[TILE_ROWS][TILE_VECTORS] products
        cdef Py_ssize_t row, v
        cdef real* sums
        multiply_panel(get_row_pointer(self.queries, tile.first_query), slots, n_rows,
                       get_panel_pointer(self.panels, panel), self.queries.shape[1], products)
        for row in range(n_rows):
            sums = tile.sums + slots[row] * tile.n_items + panel * PANEL - tile.first_item
            for v in range(TILE_VECTORS):
                v_store(sums + v * LANES, v_add(v_load(sums + v * LANES), products[row][v]))


cdef class SparseQueryPart(ScorePart):
    cdef const int64_t[::1] offsets
    cdef const int32_t[::1] columns
    cdef const real[::1] values

    def __init__(self, queries):
        self.offsets, self.columns, self.values = queries.indptr, queries.indices, queries.data


@cython.final
cdef class PostingsPart(SparseQueryPart):
    """An inverted index. Tiles are visited in order, so each query entry keeps a cursor into its postings."""

    cdef object inverted  # keeps the pointers valid
    cdef Postings postings
    cdef int64_t[::1] cursors

    def __init__(self, inverted, queries):
        SparseQueryPart.__init__(self, queries)
        self.inverted, self.cursors = inverted, inverted.indptr[queries.indices]
        self.postings = bind_postings(inverted.indptr, inverted.indices, inverted.data)

    cdef void add_scores(self, Tile tile) noexcept nogil:
        cdef Py_ssize_t slot, i
        cdef int64_t index, end, item_stop = tile.first_item + tile.n_items
        for slot in range(tile.n_slots):
            for i in range(self.offsets[tile.first_query + slot], self.offsets[tile.first_query + slot + 1]):
                index, end = self.cursors[i], self.postings.offsets[self.columns[i] + 1]
                if index < end and self.postings.items[end - 1] < item_stop:
                    index = end
                while index + 8 < end and self.postings.items[index + 8] < item_stop:
                    index += 8
                while index < end and self.postings.items[index] < item_stop:
                    index += 1
                add_posting_range(self.postings, self.cursors[i], index, self.values[i],
                                  tile.sums + slot * tile.n_items - tile.first_item)
                self.cursors[i] = index

    cdef Py_ssize_t find_next_item(self, Tile tile) noexcept nogil:
        cdef Py_ssize_t i, item = INT32_MAX
        for i in range(self.offsets[tile.first_query], self.offsets[tile.first_query + tile.n_slots]):
            if self.cursors[i] < self.postings.offsets[self.columns[i] + 1]:
                item = min(item, self.postings.items[self.cursors[i]])
        return max(item, tile.first_item)


@cython.final
cdef class LanesPart(SparseQueryPart):
    """Sparse items by row, with one SIMD lane per query. As a member's only part, it gives PostingsPart's bits."""

    cdef const int64_t[::1] item_offsets
    cdef const int32_t[::1] item_columns
    cdef const real[::1] item_values
    cdef real[:, ::1] table  # [column][slot]
    cdef Tile loaded_tile  # the tile whose queries are in `table`

    def __init__(self, items, table, queries):
        SparseQueryPart.__init__(self, queries)
        self.item_offsets, self.item_columns, self.item_values = items.indptr, items.indices, items.data
        self.table = table

    cdef void add_scores(self, Tile tile) noexcept nogil:
        cdef vec[SLOT_VECTORS] sums
        cdef real[MAX_SLOTS] scores
        cdef const real* table = get_row_pointer(self.table, 0)
        cdef const real* lanes
        cdef Py_ssize_t item, slot, i, v
        if tile.first_item == 0:
            self.scatter_queries(self.loaded_tile, False)
            self.scatter_queries(tile, True)
            self.loaded_tile = tile
        for item in range(tile.first_item, min(tile.first_item + tile.n_items, self.item_offsets.shape[0] - 1)):
            for v in range(SLOT_VECTORS):
                sums[v] = v_splat(0)
            for i in range(self.item_offsets[item], self.item_offsets[item + 1]):
                lanes = table + <Py_ssize_t>self.item_columns[i] * MAX_SLOTS
                for v in range(SLOT_VECTORS):
                    sums[v] = v_fma(v_splat(self.item_values[i]), v_load(lanes + v * LANES), sums[v])
            for v in range(SLOT_VECTORS):
                v_store(scores + v * LANES, sums[v])
            for slot in range(tile.n_slots):
                tile.sums[slot * tile.n_items + item - tile.first_item] = scores[slot]

    cdef void scatter_queries(self, Tile tile, bint is_loading) noexcept nogil:
        cdef Py_ssize_t slot, i
        for slot in range(tile.n_slots):
            for i in range(self.offsets[tile.first_query + slot], self.offsets[tile.first_query + slot + 1]):
                self.table[self.columns[i], slot] = self.values[i] if is_loading else 0


@cython.final
cdef class DenseColumnsPart(SparseQueryPart):
    """One dense row per dimension, read in place. Column c belongs to item `items[c]`; `items` is ascending."""

    cdef const real[:, ::1] rows
    cdef const int32_t[::1] items
    cdef Py_ssize_t cursor

    def __init__(self, rows, items, queries):
        SparseQueryPart.__init__(self, queries)
        self.rows, self.items = rows, items

    cdef void add_scores(self, Tile tile) noexcept nogil:
        cdef Py_ssize_t slot, i, n = 0, first = self.cursor if tile.first_item else 0
        cdef real* sums
        while first + n < self.items.shape[0] and self.items[first + n] < tile.first_item + tile.n_items:
            n += 1
        self.cursor = first + n
        for slot in range(tile.n_slots if n else 0):
            memset(tile.scratch, 0, n * sizeof(real))
            for i in range(self.offsets[tile.first_query + slot], self.offsets[tile.first_query + slot + 1]):
                add_scaled(tile.scratch, self.values[i], &self.rows[self.columns[i], first], tile.scratch, n)
            sums = tile.sums + slot * tile.n_items - tile.first_item
            if self.items[first + n - 1] - self.items[first] == n - 1:
                add_scaled(sums + self.items[first], 1, tile.scratch, sums + self.items[first], n)
            else:
                for i in range(n):
                    sums[self.items[first + i]] += tile.scratch[i]


@cython.final
cdef class Member:
    """One member of a blend, in a linked list: its score parts, and `mix`, with one row per query.

    `scoreable` has a 0 or 1 per position or, in a blend, a multiplier in [0, 1] on the member's weight.
    """

    cdef ScorePart first, second
    cdef Member next_member
    cdef const real[::1] scoreable
    cdef const real[:, :] mix  # the score's scale, its shift, and the member's weight
    cdef bint positive_only, has_one_part
    cdef Py_ssize_t n_members  # from this one on

    def __init__(self, parts, scoreable=None, bint positive_only=False, mix=None, Member next_member=None):
        self.first, self.second = parts if len(parts) == 2 else (*parts, ScorePart())
        self.has_one_part, self.n_members = len(parts) == 1, 1 if next_member is None else 1 + next_member.n_members
        if self.n_members > MAX_MEMBERS:
            raise ValueError(f"a blend has more than {MAX_MEMBERS} members")
        self.scoreable, self.positive_only, self.mix, self.next_member = scoreable, positive_only, mix, next_member

    cdef inline void score_tile(self, Tile tile) noexcept nogil:
        memset(tile.sums, 0, tile.n_slots * tile.n_items * sizeof(real))
        self.first.add_scores(tile)
        self.second.add_scores(tile)

    cdef void score_tiles(self, Tile tile) noexcept nogil:
        """Score this member and its successors, into consecutive tiles from `tile.sums`."""
        self.score_tile(tile)
        if self.next_member is not None:
            tile.sums += tile.n_slots * tile.n_items
            self.next_member.score_tiles(tile)

    cdef Py_ssize_t list_terms(self, Tile tile, Py_ssize_t slot, BlendTerm* terms) noexcept nogil:
        """Write the terms of the members from this one on that have a weight for `slot`, and return their count."""
        cdef Py_ssize_t query = tile.first_query + slot, n_terms = self.mix[query, 2] != 0
        terms[0] = BlendTerm(tile.sums + slot * tile.n_items, &self.scoreable[tile.first_item], self.mix[query, 0],
                             self.mix[query, 1], self.mix[query, 2], self.positive_only)
        if self.next_member is None:
            return n_terms
        tile.sums += tile.n_slots * tile.n_items
        return n_terms + self.next_member.list_terms(tile, slot, terms + n_terms)


cdef inline void blend_terms(const BlendTerm* terms, Py_ssize_t n_terms, Py_ssize_t n_items, real* out) noexcept nogil:
    """Write the weighted mean of `terms` to `out`: -infinity for an item that no member may return."""
    cdef vec[TILE_VECTORS] totals, weights, eligibility
    cdef vec item_weights, scores, scale, shift, weight
    cdef Py_ssize_t panel, term, v, index
    for panel in range(n_items // PANEL):
        for v in range(TILE_VECTORS):
            totals[v] = weights[v] = eligibility[v] = v_splat(0)
        for term in range(n_terms):
            scale, shift, weight = v_splat(terms[term].scale), v_splat(terms[term].shift), v_splat(terms[term].weight)
            for v in range(TILE_VECTORS):
                index = panel * PANEL + v * LANES
                item_weights, scores = v_load(terms[term].item_weights + index), v_load(terms[term].scores + index)
                totals[v] = v_fma(v_mul(item_weights, weight), v_fma(scores, scale, shift), totals[v])
                weights[v] = v_fma(item_weights, weight, weights[v])
                if terms[term].positive_only:
                    item_weights = v_mul(item_weights, scores)
                eligibility[v] = v_max(item_weights, eligibility[v])
        for v in range(TILE_VECTORS):
            scores = v_div(totals[v], weights[v])
            v_store(out + panel * PANEL + v * LANES,
                    v_select(eligibility[v], v_splat(<real>REAL_MIN), scores, v_splat(<real>-INFINITY)))


cdef inline Py_ssize_t compute_tile_width(Py_ssize_t n_slots) noexcept nogil:
    return max(TILE_SCORES // n_slots // 64 * 64, 64)


def search_tiles(SearchContext context, Member members, Py_ssize_t max_slots):
    """Search the blend of the linked `members`. A single member without a `mix` is ranked by its raw score."""
    cdef Collector* collector = &context.collector
    cdef Py_ssize_t slot, panel, n_positions = 64 * collector.n_words, tiles_per_slot = (members.n_members + 1) // 2
    cdef Py_ssize_t n_slots = min(max_slots, <Py_ssize_t>MAX_SLOTS, context.n_queries)
    cdef Py_ssize_t width = min(compute_tile_width(n_slots * tiles_per_slot), n_positions)
    cdef real* memory = context.allocate_slots(n_slots, (1 + members.n_members * n_slots) * width)
    cdef Tile tile = Tile(0, 0, 0, 0, memory + width, memory)
    cdef BlendTerm[MAX_MEMBERS] terms
    cdef bint is_blend = members.mix is not None
    cdef real* scores
    collector.initial_threshold = max(collector.initial_threshold, next_above(<real>-INFINITY))
    with nogil:
        while tile.first_query < context.n_queries:
            tile.n_slots, tile.first_item = min(collector.n_slots, context.n_queries - tile.first_query), 0
            for slot in range(tile.n_slots):
                begin_query(collector, slot, tile.first_query + slot)
            while tile.first_item < n_positions:
                tile.n_items = min(width, n_positions - tile.first_item)
                members.score_tiles(tile)
                for slot in range(tile.n_slots):
                    scores = tile.sums + slot * tile.n_items
                    if is_blend:
                        blend_terms(terms, members.list_terms(tile, slot, terms), tile.n_items, scores)
                    if tile.first_item == 0:
                        seed_threshold(collector, slot, scores, tile.n_items // 64)
                    for panel in range(tile.n_items // PANEL):
                        collect_panel(collector, slot, tile.first_item + panel * PANEL, scores + panel * PANEL)
                tile.first_item += tile.n_items
            for slot in range(tile.n_slots):
                finish_query(collector, slot, tile.first_query + slot)
            tile.first_query += tile.n_slots


def compute_moments(Member member, Py_ssize_t n_items, Py_ssize_t max_slots, double[:, ::1] moments):
    """Write each query's mean and standard deviation over the scoreable items to the zero-initialized `moments`.

    Scores are shifted by the first item's and summed in blocks of fixed length, so the result is independent of the
    batch, and equal scores have a standard deviation of exactly zero.
    """
    cdef real* memory = <real*>calloc((MAX_SLOTS + 1) * compute_tile_width(MAX_SLOTS), sizeof(real))
    cdef Tile tile = Tile(0, 0, 0, 0, memory + compute_tile_width(MAX_SLOTS), memory)
    cdef real[MAX_SLOTS] origins
    cdef Py_ssize_t slot, v, query, n_positions = member.scoreable.shape[0], width = compute_tile_width(MAX_SLOTS)
    cdef vec deviations, total
    if memory == NULL:
        raise MemoryError()
    with nogil:
        while tile.first_query < moments.shape[0]:
            tile.n_slots = min(max_slots, <Py_ssize_t>MAX_SLOTS, moments.shape[0] - tile.first_query)
            tile.first_item = 0
            while tile.first_item < n_positions:
                tile.n_items = min(width, n_positions - tile.first_item)
                member.score_tile(tile)
                for slot in range(tile.n_slots):
                    if tile.first_item == 0:
                        origins[slot] = tile.sums[slot * tile.n_items]
                    total = v_splat(0)
                    for v in range(tile.n_items // LANES):
                        deviations = v_add(v_load(tile.sums + slot * tile.n_items + v * LANES), v_splat(-origins[slot]))
                        deviations = v_mul(deviations, v_load(&member.scoreable[tile.first_item + v * LANES]))
                        v_store(tile.scratch + v * LANES, deviations)
                        total = v_add(total, deviations)
                    moments[tile.first_query + slot, 0] += v_sum(total)
                    moments[tile.first_query + slot, 1] += dot(tile.scratch, tile.scratch, tile.n_items)
                tile.first_item += tile.n_items
                if tile.n_slots == 1 and origins[0] == 0 and member.has_one_part:  # a tile of zeros would add nothing
                    tile.first_item += (member.first.find_next_item(tile) - tile.first_item) // width * width
            for slot in range(tile.n_slots):
                query = tile.first_query + slot
                moments[query, 0] /= n_items
                moments[query, 1] = sqrt(max(moments[query, 1] / n_items - moments[query, 0] * moments[query, 0], 0))
                moments[query, 0] += origins[slot]
            tile.first_query += tile.n_slots
    free(memory)
