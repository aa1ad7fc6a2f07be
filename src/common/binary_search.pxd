"""Binary search for a column index in one row of a CSR matrix."""
from libc.stdint cimport int32_t, int64_t


cdef inline int64_t find_column(const int32_t* columns, int64_t start, int64_t stop, int32_t target) noexcept nogil:
    """Return the index of `target` in the ascending `columns[start:stop]`, or -1. The search is branchless."""
    cdef int64_t half, size = stop - start
    while size > 1:
        half = size >> 1
        start += half * (columns[start + half] <= target)
        size -= half
    return start if size == 1 and columns[start] == target else -1
