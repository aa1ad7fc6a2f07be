"""An initial threshold for a long list, from one pass over a row of scores. It spares most insertions."""
from libc.math cimport INFINITY
from libc.stdint cimport uint64_t

from candidate_buffer cimport Candidate, CandidateBuffer, clear_buffer, select_top_k
from collector cimport Collector, get_eligible_mask
from simd cimport LANES, lowest_bit, real, v_load, v_max, v_splat, v_store


cdef enum:
    MIN_SEEDED_K = 32
    MAX_GROUPS = 4096


cdef inline void seed_threshold(Collector* collector, Py_ssize_t slot, real* scores, Py_ssize_t n_words) noexcept nogil:
    """Raise the threshold of the empty `slot` to the k-th largest maximum of about 2k groups of the first scores.

    About 1.4 k of them reach it. The scores of ineligible items become -infinity.
    """
    cdef real[MAX_GROUPS] maxima
    cdef CandidateBuffer* buffer = &collector.buffers[slot]
    cdef Py_ssize_t word, i, group = 0, n_groups = (2 * collector.k + 63) // 64 * 64
    cdef uint64_t ineligible
    if collector.k < MIN_SEEDED_K or n_groups > MAX_GROUPS or 64 * n_words < 4 * n_groups:
        return
    for i in range(n_groups // LANES):
        v_store(maxima + i * LANES, v_splat(<real>-INFINITY))
    for word in range(n_words):
        ineligible = ~get_eligible_mask(collector, slot, 64 * word)
        while ineligible:
            scores[64 * word + lowest_bit(ineligible)] = <real>-INFINITY
            ineligible &= ineligible - 1
        for i in range(64 // LANES):
            v_store(maxima + group + i * LANES,
                    v_max(v_load(maxima + group + i * LANES), v_load(scores + 64 * word + i * LANES)))
        group = group + 64 if group + 64 < n_groups else 0
    for i in range(n_groups):
        buffer.candidates[buffer.size] = Candidate(maxima[i], <int>i)
        buffer.size += maxima[i] > collector.thresholds[slot]
    if buffer.size >= collector.k:
        select_top_k(buffer, collector.k)
        collector.thresholds[slot] = buffer.cutoff.score
    clear_buffer(buffer, collector.k)
