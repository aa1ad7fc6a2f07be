"""Integer kernels: CSR validation, id factorization and counting sort."""
from cython cimport floating
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy

from binary_search cimport find_column
from simd cimport prefetch
from views cimport get_int32_pointer


cdef enum:
    PREFETCH_DISTANCE = 24

cdef double RETURN_TOLERANCE = 2.5e-7  # relative to the return: a smaller remainder is float32 rounding

ctypedef fused word:  # stands for any dtype of the same item size
    uint8_t
    int32_t
    int64_t

ctypedef fused row_index:
    int32_t
    int64_t


def get_address(const uint8_t[::1] memory):
    return <size_t>&memory[0]


def is_valid_indptr(const int64_t[::1] offsets, int64_t n_entries):
    """Return whether `offsets` starts at 0, is non-decreasing and ends within `n_entries`."""
    cdef Py_ssize_t row, n_rows = offsets.shape[0] - 1
    cdef bint has_decrease = False
    for row in range(n_rows):
        has_decrease |= offsets[row + 1] < offsets[row]
    return offsets[0] == 0 and not has_decrease and offsets[n_rows] <= n_entries


def inspect_columns(const int64_t[::1] offsets, const int32_t[::1] columns, int32_t width):
    """Return whether all `columns` are in range, and whether they are strictly ascending within each row."""
    cdef Py_ssize_t row, i, n = offsets[offsets.shape[0] - 1], inversions = 0
    cdef int out_of_range = 0
    with nogil:
        for i in range(n):
            out_of_range |= (columns[i] < 0) | (columns[i] >= width)
        for i in range(1, n):
            inversions += columns[i] <= columns[i - 1]
        for row in range(offsets.shape[0] - 1):  # an inversion across a row boundary is valid
            i = offsets[row]
            if 0 < i < offsets[row + 1]:
                inversions -= columns[i] <= columns[i - 1]
    return not out_of_range, inversions == 0


def find_pairs(const int64_t[::1] offsets, const int32_t[::1] columns, const int32_t[::1] query_rows,
               const int32_t[::1] query_columns, int64_t[::1] entries):
    """Write to `entries` the entry index of each (`query_rows`, `query_columns`) pair, or -1."""
    cdef Py_ssize_t i, row
    with nogil:
        for i in range(query_rows.shape[0]):
            row = query_rows[i]
            entries[i] = -1
            if 0 <= row < offsets.shape[0] - 1:
                entries[i] = find_column(get_int32_pointer(columns), offsets[row], offsets[row + 1], query_columns[i])


cdef struct Slot:
    int64_t value
    int64_t code_plus_one  # 0 while the slot is empty

cdef inline Slot* find_slot(Slot* table, int bits, uint64_t salt, int64_t value) noexcept nogil:
    cdef uint64_t mixed = (<uint64_t>value ^ salt) * 0x9E3779B97F4A7C15ull
    cdef uint64_t index = ((mixed ^ (mixed >> 32)) * 0xD6E8FEB86659FD93ull) >> (64 - bits)
    while table[index].code_plus_one and table[index].value != value:
        index = (index + 1) & ((1ull << bits) - 1)
    return table + index


def factorize(const int64_t[::1] values, uint64_t salt, int32_t[::1] codes, int64_t[::1] distinct):
    """Assign `codes` to `values` in order of first appearance, and return the number of distinct values."""
    cdef Py_ssize_t i, code, n_distinct = 0
    cdef int bits = 8
    cdef Slot* slot
    cdef Slot* table = <Slot*>calloc(1ull << bits, sizeof(Slot))
    with nogil:
        for i in range(values.shape[0]):
            if table == NULL:
                break
            slot = find_slot(table, bits, salt, values[i])
            if slot.code_plus_one == 0:
                distinct[n_distinct] = values[i]
                n_distinct += 1
                slot[0] = Slot(values[i], n_distinct)
            codes[i] = <int32_t>(slot.code_plus_one - 1)
            if <uint64_t>n_distinct * 4 > 1ull << bits:
                bits += 1
                free(table)
                table = <Slot*>calloc(1ull << bits, sizeof(Slot))
                for code in range(n_distinct if table else 0):
                    find_slot(table, bits, salt, distinct[code])[0] = Slot(distinct[code], code + 1)
    if table == NULL:
        raise MemoryError()
    free(table)
    return n_distinct


def mark_values(const int64_t[::1] values, int64_t minimum, int32_t[::1] codes, int32_t[::1] marks):
    """Write each value's offset from `minimum` to `codes`, and set that offset in `marks`."""
    cdef Py_ssize_t i
    with nogil:
        for i in range(values.shape[0]):
            codes[i] = <int32_t>(<uint64_t>values[i] - <uint64_t>minimum)
            marks[codes[i]] = 1


def gather_offsets(const int64_t[::1] offsets, const int32_t[::1] rows, int64_t[::1] out_offsets):
    """Write to `out_offsets` the CSR offsets of the gathered `rows`. Row -1 is empty."""
    cdef Py_ssize_t i
    out_offsets[0] = 0
    for i in range(rows.shape[0]):
        if not -1 <= rows[i] < offsets.shape[0] - 1:
            raise IndexError(f"row index {rows[i]} is out of range for {offsets.shape[0] - 1} rows")
        out_offsets[i + 1] = out_offsets[i] + (offsets[rows[i] + 1] - offsets[rows[i]] if rows[i] >= 0 else 0)


def sum_rows(const int64_t[::1] offsets, const floating[::1] values, double[::1] out):
    cdef Py_ssize_t row, i
    cdef double total
    with nogil:
        for row in range(out.shape[0]):
            total = 0
            for i in range(offsets[row], offsets[row + 1]):
                total += values[i]
            out[row] = total


def accumulate_amounts(const floating[::1] weights, const uint8_t[::1] is_last, double[::1] amounts,
                       int64_t[::1] last_purchases):
    """Write each segment's cumulative total, clamped at 0, and the index of its last non-negative weight, or -1."""
    cdef Py_ssize_t i, segment = 0, last_purchase = -1
    cdef double total = 0
    with nogil:
        for i in range(weights.shape[0]):
            total += weights[i]
            if weights[i] >= 0:
                last_purchase = i
            elif total <= -RETURN_TOLERANCE * weights[i]:
                total = 0
            if is_last[i]:
                amounts[segment], last_purchases[segment] = total, last_purchase
                segment, total, last_purchase = segment + 1, 0, -1


def sum_row_sizes(const int64_t[::1] offsets, const int32_t[::1] columns, const int64_t[::1] other_offsets,
                  int64_t[::1] out):
    """Write to `out`, for each row, the total size of the rows of `other_offsets` that its columns index."""
    cdef Py_ssize_t row, i
    cdef int64_t total
    with nogil:
        for row in range(out.shape[0]):
            total = 0
            for i in range(offsets[row], offsets[row + 1]):
                total += other_offsets[columns[i] + 1] - other_offsets[columns[i]]
            out[row] = total


def copy_rows(const int64_t[::1] offsets, const int32_t[::1] rows, const int64_t[::1] out_offsets,
              const uint8_t[::1] source, uint8_t[::1] out, Py_ssize_t entry_bytes):
    cdef Py_ssize_t i
    with nogil:
        for i in range(rows.shape[0]):
            if rows[i] >= 0 and out_offsets[i + 1] > out_offsets[i]:
                memcpy(&out[out_offsets[i] * entry_bytes], &source[offsets[rows[i]] * entry_bytes],
                       (out_offsets[i + 1] - out_offsets[i]) * entry_bytes)


def remap_codes(const int32_t[::1] table, int32_t[::1] codes):
    cdef Py_ssize_t i
    with nogil:
        for i in range(codes.shape[0]):
            codes[i] = table[codes[i]]


def take(const word[::1] values, const row_index[::1] rows, word[::1] out):
    cdef Py_ssize_t i, n = rows.shape[0]
    with nogil:
        for i in range(n):
            if i + 2 * PREFETCH_DISTANCE < n:
                prefetch(&values[rows[i + 2 * PREFETCH_DISTANCE]])
            out[i] = values[rows[i]]


def is_uniform(const word[::1] values):
    cdef Py_ssize_t block, i, n = values.shape[0]
    cdef word differences = 0
    with nogil:
        for block in range(n // 4096 + 1):
            for i in range(block * 4096, min((block + 1) * 4096, n)):
                differences |= values[i] ^ values[0]
            if differences:
                break
    return not differences


def are_pairs_ascending(const int32_t[::1] rows, const int32_t[::1] columns):
    """Return whether the (row, column) pairs are strictly ascending."""
    cdef Py_ssize_t block, i, n = rows.shape[0]
    cdef int inversions = 0
    with nogil:
        for block in range(n // 4096 + 1):
            for i in range(max(1, block * 4096), min((block + 1) * 4096, n)):
                inversions |= (rows[i] < rows[i - 1]) | ((rows[i] == rows[i - 1]) & (columns[i] <= columns[i - 1]))
            if inversions:
                break
    return not inversions


def flatten_id_lists(list lists, dict index_by_id, int64_t[::1] out):
    """Flatten `lists` of `int` ids into `out`, or of `str` ids mapped through `index_by_id` (-1 if absent).

    Return False if an id has another type or overflows int64, or if the id count differs from `len(out)`.
    """
    cdef Py_ssize_t n = 0
    cdef type id_type = int if index_by_id is None else str
    try:
        for ids in lists:
            for value in ids:
                if type(value) is not id_type or n == out.shape[0]:
                    return False
                out[n] = value if index_by_id is None else index_by_id.get(value, -1)
                n += 1
    except OverflowError:
        return False
    return n == out.shape[0]


def count_keys(const int32_t[::1] keys, int64_t[::1] counts, const uint8_t[::1] mask=None):
    cdef Py_ssize_t i
    cdef bint count_all = mask is None
    with nogil:
        for i in range(keys.shape[0]):
            counts[keys[i]] += 1 if count_all else mask[i]


def scatter_by_key(const int32_t[::1] keys, row_index[::1] out, const row_index[::1] rows, int64_t first_row,
                   int64_t[::1] cursors):
    """Run the scatter pass of a counting sort. If `rows` is None, row indices start at `first_row`."""
    cdef Py_ssize_t i, n = keys.shape[0]
    cdef bint is_sequential = rows is None
    with nogil:
        for i in range(n):
            if i + PREFETCH_DISTANCE < n:
                prefetch(&out[cursors[keys[i + PREFETCH_DISTANCE]]])
            out[cursors[keys[i]]] = <row_index>(first_row + i) if is_sequential else rows[i]
            cursors[keys[i]] += 1


def scatter_entries(const int64_t[::1] offsets, const int32_t[::1] columns, const word[::1] values, int32_t first_row,
                    int64_t[::1] cursors, int32_t[::1] out_rows, word[::1] out_values):
    """Run the scatter pass of a CSR transpose for a row range. If `out_values` is None, write only the pattern."""
    cdef Py_ssize_t row, i, index, end = offsets[offsets.shape[0] - 1]
    cdef bint has_values = out_values is not None
    with nogil:
        for row in range(offsets.shape[0] - 1):
            for i in range(offsets[row], offsets[row + 1]):
                if i + PREFETCH_DISTANCE < end:
                    prefetch(&out_rows[cursors[columns[i + PREFETCH_DISTANCE]]])
                    if has_values:
                        prefetch(&out_values[cursors[columns[i + PREFETCH_DISTANCE]]])
                index = cursors[columns[i]]
                out_rows[index], cursors[columns[i]] = <int32_t>(first_row + row), index + 1
                if has_values:
                    out_values[index] = values[i]
