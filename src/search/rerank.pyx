"""Greedy selection from candidate pools, with per-group limits and a similarity penalty."""
cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint8_t

from simd cimport dot, real
from views cimport get_row_pointer


@cython.final
cdef class GreedySelector:
    """The constraints, and scratch arrays that are reset for each list. Not thread-safe."""

    cdef const int64_t[::1] group_offsets, left_offsets, right_offsets
    cdef const int32_t[::1] groups, left_columns, right_columns
    cdef const real[::1] left_values, right_values
    cdef const real[:, ::1] vectors
    cdef int32_t[::1] capacity  # remaining, per group
    cdef real[::1] dense_row
    cdef double[::1] max_similarity  # per candidate, its highest similarity to a selected item
    cdef uint8_t[::1] is_removed
    cdef double diversity
    cdef bint is_dense

    def __init__(self, membership, capacity, double diversity, left, right, dense_row, max_similarity, is_removed):
        self.group_offsets, self.groups, self.capacity = membership.indptr, membership.indices, capacity
        self.diversity, self.dense_row = diversity, dense_row
        self.max_similarity, self.is_removed = max_similarity, is_removed
        self.is_dense = not hasattr(left, "indptr")
        if self.is_dense:
            self.vectors = left
        else:
            self.left_offsets, self.left_columns, self.left_values = left.indptr, left.indices, left.data
            self.right_offsets, self.right_columns, self.right_values = right.indptr, right.indices, right.data

    cdef inline bint has_capacity(self, Py_ssize_t item) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.group_offsets[item], self.group_offsets[item + 1]):
            if self.capacity[self.groups[i]] <= 0:
                return False
        return True

    cdef void record_selection(self, Py_ssize_t item, const int32_t* pool, Py_ssize_t n) noexcept nogil:
        """Decrement the capacity of the groups of `item`, and update `max_similarity` for the `pool`."""
        cdef Py_ssize_t i, c
        cdef real similarity
        for i in range(self.group_offsets[item], self.group_offsets[item + 1]):
            self.capacity[self.groups[i]] -= 1
        if self.diversity == 0:
            return
        if self.is_dense:
            for c in range(n):
                similarity = dot(get_row_pointer(self.vectors, item), get_row_pointer(self.vectors, pool[c]),
                                 self.vectors.shape[1])
                self.max_similarity[c] = max(self.max_similarity[c], similarity)
            return
        for i in range(self.left_offsets[item], self.left_offsets[item + 1]):
            self.dense_row[self.left_columns[i]] = self.left_values[i]
        for c in range(n):
            similarity = 0
            for i in range(self.right_offsets[pool[c]], self.right_offsets[pool[c] + 1]):
                similarity += self.dense_row[self.right_columns[i]] * self.right_values[i]
            self.max_similarity[c] = max(self.max_similarity[c], similarity)
        for i in range(self.left_offsets[item], self.left_offsets[item + 1]):
            self.dense_row[self.left_columns[i]] = 0

    cdef Py_ssize_t find_best_candidate(self, const int32_t* pool, const double* scores, Py_ssize_t first,
                                        Py_ssize_t n) noexcept nogil:
        """Return the candidate with the highest (1 - diversity) x relevance - diversity x similarity, or -1.

        Relevance is the score, min-max scaled over the `pool`, which is sorted by descending score.
        """
        cdef Py_ssize_t c, best = -1
        cdef double relevance, best_value = -INFINITY
        for c in range(first, n):
            relevance = (scores[c] - scores[n - 1]) / (scores[0] - scores[n - 1]) if scores[0] > scores[n - 1] else 0
            relevance *= 1 - self.diversity
            if relevance <= best_value:
                break
            if not self.is_removed[c] and not self.has_capacity(pool[c]):
                self.is_removed[c] = True
            if not self.is_removed[c] and (
                best < 0 or relevance - self.diversity * self.max_similarity[c] > best_value
            ):
                best, best_value = c, relevance - self.diversity * self.max_similarity[c]
        return best

    def extend_lists(self, const int32_t[:, ::1] pools, const double[:, ::1] pool_scores, const int32_t[::1] pool_sizes,
                     Py_ssize_t k, int32_t[:, ::1] lists, double[:, ::1] scores, int32_t[::1] counts,
                     int32_t[:, ::1] full_groups):
        """Extend each of `lists` to at most `k` items, and write the groups at their limit to `full_groups`."""
        cdef Py_ssize_t row, n, c, i, rank, first, n_full
        with nogil:
            for row in range(pools.shape[0]):
                n, first, n_full = pool_sizes[row], 0, 0
                for c in range(n):
                    self.max_similarity[c], self.is_removed[c] = 0, False
                for rank in range(counts[row]):
                    self.record_selection(lists[row, rank], &pools[row, 0], n)
                while counts[row] < k:
                    while first < n and self.is_removed[first]:
                        first += 1
                    c = self.find_best_candidate(&pools[row, 0], &pool_scores[row, 0], first, n)
                    if c < 0:
                        break
                    lists[row, counts[row]], scores[row, counts[row]] = pools[row, c], pool_scores[row, c]
                    counts[row] += 1
                    self.is_removed[c] = True
                    self.record_selection(pools[row, c], &pools[row, 0], n)
                for rank in range(counts[row]):
                    for i in range(self.group_offsets[lists[row, rank]], self.group_offsets[lists[row, rank] + 1]):
                        if self.capacity[self.groups[i]] == 0:
                            full_groups[row, n_full] = self.groups[i]
                            n_full += 1
                        self.capacity[self.groups[i]] += 1
