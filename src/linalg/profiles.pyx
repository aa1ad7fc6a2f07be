"""Weighted sums of feature rows, and the L2 norms of rows."""
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.stdlib cimport calloc, free

from simd cimport CACHE_LINE, add_scaled, lowest_bit, norm, prefetch_bytes, real, s_fma, scale_to_unit
from views cimport get_int32_pointer, get_real_pointer, get_row_pointer


cdef enum:
    PREFETCH_DISTANCE = 4  # in history items


cdef inline double compute_norm(const real* row, Py_ssize_t n, real* normalized) noexcept nogil:
    """Return the L2 norm of `row`, and write the normalized row to `normalized` unless that is NULL."""
    cdef double row_norm = norm(row, n)
    if normalized:
        scale_to_unit(row, n, row_norm, normalized)
    return row_norm


def compute_dense_norms(const real[:, ::1] rows, double[::1] norms, real[:, ::1] normalized):
    cdef Py_ssize_t row
    cdef bint normalize = normalized is not None
    cdef double max_norm = 0
    with nogil:
        for row in range(rows.shape[0]):
            norms[row] = compute_norm(get_row_pointer(rows, row), rows.shape[1],
                                      get_row_pointer(normalized, row) if normalize else NULL)
            max_norm = max(max_norm, norms[row])
    return max_norm


def compute_sparse_norms(const int64_t[::1] offsets, const real[::1] values, double[::1] norms, real[::1] normalized):
    cdef Py_ssize_t row, start
    cdef bint normalize = normalized is not None
    cdef double max_norm = 0
    with nogil:
        for row in range(offsets.shape[0] - 1):
            start = offsets[row]
            norms[row] = compute_norm(get_real_pointer(values) + start, offsets[row + 1] - start,
                                      get_real_pointer(normalized) + start if normalize else NULL)
            max_norm = max(max_norm, norms[row])
    return max_norm


def accumulate_dense(const int64_t[::1] offsets, const int32_t[::1] items, const real[::1] weights,
                     const real[:, ::1] features, bint normalize, real[:, ::1] out, double[::1] norms):
    cdef Py_ssize_t user, event, i, width = features.shape[1], end = offsets[offsets.shape[0] - 1]
    cdef real* profile
    with nogil:
        for user in range(offsets.shape[0] - 1):
            profile = get_row_pointer(out, user)
            for i in range(width):
                profile[i] = 0
            for event in range(offsets[user], offsets[user + 1]):
                if event + PREFETCH_DISTANCE < end:
                    prefetch_bytes(get_row_pointer(features, items[event + PREFETCH_DISTANCE]), width * sizeof(real))
                add_scaled(profile, weights[event], get_row_pointer(features, items[event]), profile, width)
            norms[user] = compute_norm(profile, width, profile if normalize else NULL)


def count_sparse_entries(const int64_t[::1] offsets, const int32_t[::1] items, const int64_t[::1] feature_offsets,
                         const int32_t[::1] feature_columns, Py_ssize_t width, int64_t[::1] counts):
    """Write the number of stored entries of each profile to `counts`."""
    cdef Py_ssize_t event, i, count, end = offsets[offsets.shape[0] - 1]
    cdef int32_t user, item
    cdef int32_t* last_user = <int32_t*>calloc(width + 1, sizeof(int32_t))  # 1-based
    if last_user == NULL:
        raise MemoryError()
    with nogil:
        for user in range(1, <int32_t>offsets.shape[0]):
            count = 0
            for event in range(offsets[user - 1], offsets[user]):
                if event + PREFETCH_DISTANCE < end:
                    prefetch_bytes(
                        get_int32_pointer(feature_columns) + feature_offsets[items[event + PREFETCH_DISTANCE]],
                        3 * CACHE_LINE,
                    )
                item = items[event]
                for i in range(feature_offsets[item], feature_offsets[item + 1]):
                    count += last_user[feature_columns[i]] != user
                    last_user[feature_columns[i]] = user
            counts[user - 1] = count
    free(last_user)


cdef struct Accumulator:
    real* sums  # one per column, zero between users
    uint64_t* touched  # one bit per column
    uint64_t* touched_words  # one bit per word of `touched`, to skip long empty ranges
    Py_ssize_t n_summaries

cdef inline void flush_accumulator(Accumulator accumulator, int32_t* columns, real* values) noexcept nogil:
    """Move the touched entries to `columns` and `values` in ascending order, and reset the accumulator."""
    cdef Py_ssize_t summary, word, column, n = 0
    cdef uint64_t words, bits
    for summary in range(accumulator.n_summaries):
        words, accumulator.touched_words[summary] = accumulator.touched_words[summary], 0
        while words:
            word = summary * 64 + lowest_bit(words)
            words &= words - 1
            bits, accumulator.touched[word] = accumulator.touched[word], 0
            while bits:
                column = word * 64 + lowest_bit(bits)
                bits &= bits - 1
                columns[n], values[n] = <int32_t>column, accumulator.sums[column]
                accumulator.sums[column] = 0
                n += 1


def accumulate_sparse(const int64_t[::1] offsets, const int32_t[::1] items, const real[::1] weights,
                      const int64_t[::1] feature_offsets, const int32_t[::1] feature_columns,
                      const real[::1] feature_values, Py_ssize_t width, bint normalize, const int64_t[::1] out_offsets,
                      int32_t[::1] out_columns, real[::1] out_values, double[::1] norms):
    cdef Py_ssize_t user, event, i, start, end = offsets[offsets.shape[0] - 1]
    cdef size_t column
    cdef real weight
    cdef Accumulator accumulator
    accumulator.n_summaries = width // 4096 + 1
    accumulator.touched = <uint64_t*>calloc(accumulator.n_summaries * 65 * sizeof(uint64_t) + width * sizeof(real), 1)
    if accumulator.touched == NULL:
        raise MemoryError()
    accumulator.touched_words = accumulator.touched + accumulator.n_summaries * 64
    accumulator.sums = <real*>(accumulator.touched_words + accumulator.n_summaries)
    with nogil:
        for user in range(offsets.shape[0] - 1):
            for event in range(offsets[user], offsets[user + 1]):
                if event + PREFETCH_DISTANCE < end:
                    start = feature_offsets[items[event + PREFETCH_DISTANCE]]
                    prefetch_bytes(get_int32_pointer(feature_columns) + start, 3 * CACHE_LINE)
                    prefetch_bytes(get_real_pointer(feature_values) + start, 3 * CACHE_LINE)
                weight = weights[event]
                for i in range(feature_offsets[items[event]], feature_offsets[items[event] + 1]):
                    column = feature_columns[i]
                    accumulator.sums[column] = s_fma(weight, feature_values[i], accumulator.sums[column])
                    accumulator.touched[column >> 6] |= 1ull << (column & 63)
                    accumulator.touched_words[column >> 12] |= 1ull << (column >> 6 & 63)
            start = out_offsets[user]
            flush_accumulator(accumulator, get_int32_pointer(out_columns) + start, get_real_pointer(out_values) + start)
            norms[user] = compute_norm(get_real_pointer(out_values) + start, out_offsets[user + 1] - start,
                                       get_real_pointer(out_values) + start if normalize else NULL)
    free(accumulator.touched)
