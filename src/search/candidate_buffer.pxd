"""The buffer of one query's best candidates.

Candidates are appended unsorted. When the buffer is full, a quickselect keeps the best k, and the k-th becomes the
cutoff for later candidates. Unlike a heap, this takes constant amortized time per candidate at any k.

For a small k, `top_scores` holds the best k scores in descending order, at a few vector operations per candidate. Its
last entry is the current threshold, and a score's index in it is its rank, so only ties need selection or sorting.
"""
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, uint32_t, uint64_t

from simd cimport LANES, lowest_bit, real, v_at_least, v_load, v_max, v_min, v_splat, v_store


cdef enum:
    MAX_TOP_SCORES = 16 * LANES

cdef struct Candidate:
    real score
    int32_t item

cdef struct CandidateBuffer:
    Candidate* candidates
    Py_ssize_t size
    Candidate cutoff  # k candidates are known to be at least this good
    real* top_scores  # padded to a multiple of LANES and preceded by one infinity; NULL for a large k


cdef inline bint is_better(Candidate a, Candidate b) noexcept nogil:
    """Compare by higher score, then lower index. Branchless, because the outcome is unpredictable."""
    return (a.score > b.score) | ((a.score == b.score) & (a.item < b.item))


cdef inline void clear_buffer(CandidateBuffer* buffer, Py_ssize_t k) noexcept nogil:
    cdef Py_ssize_t v
    buffer.size = 0
    buffer.cutoff = Candidate(<real>-INFINITY, 0)
    for v in range((k + LANES - 1) // LANES if buffer.top_scores else 0):
        v_store(buffer.top_scores + v * LANES, v_splat(<real>-INFINITY))


cdef inline void insert_top_score(real* top_scores, Py_ssize_t k, real score) noexcept nogil:
    """Insert `score`: each entry becomes the median of itself, `score` and the preceding entry."""
    cdef Py_ssize_t index = (k - 1) // LANES * LANES
    while index >= 0:
        v_store(top_scores + index,
                v_max(v_load(top_scores + index), v_min(v_load(top_scores + index - 1), v_splat(score))))
        index -= LANES


cdef inline Py_ssize_t count_above(const real* top_scores, Py_ssize_t k, real score) noexcept nogil:
    cdef Py_ssize_t v, count = 0
    for v in range((k + LANES - 1) // LANES):
        count += lowest_bit(v_at_least(v_splat(score), v_load(top_scores + v * LANES)) | 1ull << LANES)
    return count


cdef inline void drop_below(CandidateBuffer* buffer, real score) noexcept nogil:
    cdef Candidate candidate
    cdef Py_ssize_t i, n_kept = 0
    for i in range(buffer.size):
        candidate = buffer.candidates[n_kept] = buffer.candidates[i]
        n_kept += candidate.score >= score
    buffer.size = n_kept


cdef inline Py_ssize_t partition(Candidate* candidates, Py_ssize_t n, Py_ssize_t pivot_index) noexcept nogil:
    """Move the candidates that are better than the pivot to the front, then the pivot. Return the pivot's index."""
    cdef Candidate current, pivot = candidates[pivot_index]
    cdef Py_ssize_t i, n_better = 0
    candidates[pivot_index] = candidates[n - 1]
    for i in range(n - 1):
        current = candidates[i]
        candidates[i] = candidates[n_better]
        candidates[n_better] = current
        n_better += is_better(current, pivot)
    candidates[n - 1] = candidates[n_better]
    candidates[n_better] = pivot
    return n_better


cdef inline Py_ssize_t choose_pivot(const Candidate* candidates, Py_ssize_t n) noexcept nogil:
    """Return the median of three pseudorandom indices, so that ordered input is not a worst case."""
    cdef uint32_t hash = <uint32_t>(candidates[0].item + n) * 2654435761u
    cdef Py_ssize_t third = n // 3
    cdef Py_ssize_t a = <Py_ssize_t>((<uint64_t>hash * third) >> 32), b = a + third, c = b + third
    cdef bint is_a_better = is_better(candidates[a], candidates[b])
    if is_a_better == is_better(candidates[b], candidates[c]):
        return b
    return c if is_a_better == is_better(candidates[a], candidates[c]) else a


cdef inline void select_top_k(CandidateBuffer* buffer, Py_ssize_t k) noexcept nogil:
    """Reduce a `buffer` of at least `k` candidates to the best `k`, and update its cutoff."""
    cdef Candidate* candidates = buffer.candidates
    cdef Py_ssize_t index, low = 0, high = buffer.size
    while high - low > 1:
        index = low + partition(candidates + low, high - low, choose_pivot(candidates + low, high - low))
        if index == k - 1:
            break
        low, high = (index + 1, high) if index < k - 1 else (low, index)
    buffer.size = k
    buffer.cutoff = candidates[k - 1]


cdef inline void sort_candidates(Candidate* candidates, Py_ssize_t n) noexcept nogil:
    """Quicksort, best first. The longer partition is pushed on a stack, whose depth is at most log2(n)."""
    cdef Candidate* stack_starts[64]
    cdef Py_ssize_t[64] stack_sizes
    cdef Py_ssize_t index, stack_depth = 0
    while n > 1 or stack_depth:
        if n <= 1:
            stack_depth -= 1
            candidates, n = stack_starts[stack_depth], stack_sizes[stack_depth]
            continue
        index = partition(candidates, n, choose_pivot(candidates, n))
        if 2 * index < n:
            stack_starts[stack_depth], stack_sizes[stack_depth] = candidates + index + 1, n - index - 1
            n = index
        else:
            stack_starts[stack_depth], stack_sizes[stack_depth] = candidates, index
            candidates, n = candidates + index + 1, n - index - 1
        stack_depth += 1
