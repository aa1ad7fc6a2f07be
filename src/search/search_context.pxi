# The Python wrapper of a collector. Each search module includes it, because builds cannot share a class.
cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.stdlib cimport calloc, free

from candidate_buffer cimport MAX_TOP_SCORES, Candidate, CandidateBuffer
from collector cimport MAX_EXCLUSIONS, Collector, ItemSelection
from simd cimport LANES, REAL_MIN, real


cdef enum:
    MAX_SLOT_BYTES = 32 << 20  # memory limit, which reduces the slot count for a large catalogue or k


cdef inline real* align_to_cache_line(real* address) noexcept:
    return <real*>((<size_t>address + 63) // 64 * 64)


cdef inline Py_ssize_t round_up_to_lanes(Py_ssize_t n) noexcept:
    return (n + LANES - 1) // LANES * LANES


@cython.boundscheck(False)  # a selection may be empty
cdef ItemSelection bind_selection(selection) except *:
    cdef const int32_t[:, ::1] set_indices = selection.set_indices
    if selection.sets is None:
        return ItemSelection(&set_indices[0, 0], set_indices.shape[1], NULL, NULL)
    cdef const int64_t[::1] offsets = selection.sets.indptr
    cdef const int32_t[::1] items = selection.sets.indices
    return ItemSelection(&set_indices[0, 0], set_indices.shape[1], &offsets[0], &items[0])


@cython.final
cdef class SearchContext:
    """A collector bound to the filters and output rows of one chunk of queries, for one search."""

    cdef Collector collector
    cdef Py_ssize_t n_queries
    cdef char* memory
    cdef readonly tuple arrays  # keeps the pointers valid

    def __cinit__(self, *arrays):
        cdef int32_t[:, ::1] items = arrays[0]
        cdef real[:, ::1] scores = arrays[1]
        cdef int32_t[::1] counts = arrays[2]
        cdef const uint64_t[::1] allowed = arrays[3]
        cdef Collector* collector = &self.collector
        filters = arrays[4]
        self.arrays, self.n_queries = arrays, counts.shape[0]
        collector.out_width = items.shape[1]
        collector.out_items, collector.out_scores, collector.out_counts = &items[0, 0], &scores[0, 0], &counts[0]
        collector.allowed, collector.n_words = &allowed[0], allowed.shape[0]
        collector.k = min(items.shape[1], 64 * collector.n_words)
        collector.capacity = collector.k + max(collector.k, 8)
        collector.initial_threshold = <real>REAL_MIN if filters.positive_only else <real>-INFINITY
        collector.is_index_ordered = True
        if filters.candidates is not None:
            collector.candidate_filter = bind_selection(filters.candidates)
        if len(filters.excluded) > MAX_EXCLUSIONS:
            raise ValueError(f"len(filters.excluded)={len(filters.excluded)} exceeds {MAX_EXCLUSIONS}")
        for selection in filters.excluded:
            collector.exclusions[collector.n_exclusions] = bind_selection(selection)
            collector.n_exclusions += 1

    def __dealloc__(self):
        free(self.memory)

    cdef real* allocate_slots(self, Py_ssize_t max_slots, Py_ssize_t scratch_length) except NULL:
        """Allocate up to `max_slots` slots, and return `scratch_length` zeroed, cache-aligned scratch values."""
        cdef Collector* collector = &self.collector
        cdef Py_ssize_t slot, buffer_size = collector.capacity + 64
        cdef bint has_selections = collector.n_exclusions > 0 or collector.candidate_filter.set_indices != NULL
        cdef Py_ssize_t n_words = collector.n_words if has_selections else 0
        cdef bint has_top_scores = collector.k <= (LANES if collector.allow_unsorted else MAX_TOP_SCORES)
        cdef Py_ssize_t top_stride = round_up_to_lanes(collector.k) + LANES if has_top_scores else 0
        cdef Py_ssize_t slot_bytes = (
            sizeof(CandidateBuffer) + buffer_size * sizeof(Candidate) + n_words * sizeof(uint64_t)
        )
        cdef Py_ssize_t n_slots = max(1, min(max_slots, self.n_queries, MAX_SLOT_BYTES // slot_bytes))
        cdef Py_ssize_t n_reals = max_slots + n_slots * top_stride + scratch_length
        self.memory = <char*>calloc(n_slots * slot_bytes + n_reals * sizeof(real) + 2 * 64, 1)
        if self.memory == NULL:
            raise MemoryError()
        collector.n_slots = n_slots
        collector.buffers = <CandidateBuffer*>self.memory
        cdef Candidate* candidates = <Candidate*>(collector.buffers + n_slots)
        collector.excluded = <uint64_t*>(candidates + n_slots * buffer_size) if n_words else NULL
        collector.thresholds = <real*>(self.memory + n_slots * slot_bytes)
        cdef real* top_scores = align_to_cache_line(collector.thresholds + max_slots)
        for slot in range(n_slots):
            collector.buffers[slot].candidates = candidates + slot * buffer_size
            if top_stride:
                top_scores[slot * top_stride + LANES - 1] = <real>INFINITY
                collector.buffers[slot].top_scores = top_scores + slot * top_stride + LANES
        return align_to_cache_line(top_scores + n_slots * top_stride)
