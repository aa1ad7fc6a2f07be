"""Parsing of decimal digits in contiguously stored strings. The caller validates the offsets."""
from libc.stdint cimport INT64_MAX, int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from views cimport get_byte_pointer

ctypedef fused offset:
    int32_t
    int64_t


cdef inline uint64_t read_digits(const uint8_t* text, Py_ssize_t count, Py_ssize_t available,
                                 uint64_t* invalid_bits) noexcept nogil:
    """Return the value of `count` (1 to 8) digits, combined in pairs within one little-endian word."""
    cdef uint64_t word = 0
    if available >= 8:
        memcpy(&word, text, 8)
    else:
        memcpy(&word, text, count)
    word = (word ^ 0x3030303030303030ull) << (64 - 8 * count)
    invalid_bits[0] |= (word | (word + 0x7676767676767676ull)) & 0x8080808080808080ull  # a byte above 9
    word = (word * 10 + (word >> 8)) & 0x00FF00FF00FF00FFull
    word = (word * 100 + (word >> 16)) & 0x0000FFFF0000FFFFull
    return (word * 10_000 + (word >> 32)) & 0xFFFFFFFFull


def parse_integers(const offset[::1] offsets, const uint8_t[::1] strings, int64_t[::1] values):
    """Parse into `values`, and return whether every string is a canonical int64 or empty (parsed as 0)."""
    cdef const uint8_t* text = get_byte_pointer(strings)
    cdef Py_ssize_t row, start, stop, count, size = strings.shape[0]
    cdef uint64_t value, invalid_bits = 0
    cdef bint is_negative
    with nogil:
        for row in range(values.shape[0]):
            start, stop, value = offsets[row], offsets[row + 1], 0
            is_negative = stop - start > 1 and text[start] == 45  # "-"
            start += is_negative
            if stop - start > 19 or (stop > start and (text[start] == 48) & (stop - start + is_negative > 1)):  # "0"
                invalid_bits = 1
                break
            count = ((stop - start - 1) & 7) + 1
            while start < stop:
                value = value * 100_000_000 + read_digits(text + start, count, size - start, &invalid_bits)
                start, count = start + count, 8
            invalid_bits |= value > <uint64_t>INT64_MAX
            if invalid_bits:
                break
            values[row] = -<int64_t>value if is_negative else <int64_t>value
    return not invalid_bits


def mask_digits(const uint8_t[::1] text, uint8_t[::1] masked):
    """Copy `text` to `masked`, replacing each digit by "0"."""
    cdef Py_ssize_t i
    cdef const uint8_t* source = get_byte_pointer(text)
    with nogil:
        for i in range(masked.shape[0]):
            masked[i] = 48 if <uint8_t>(source[i] - 48) <= 9 else source[i]


def read_field(const offset[::1] offsets, const uint8_t[::1] text, const int32_t[::1] codes,
               const int64_t[:, ::1] spans, int32_t[::1] values):
    """Write the number in each string's span, `spans[codes[row]]`, which holds up to 9 digits."""
    cdef Py_ssize_t row, i
    cdef int32_t value
    with nogil:
        for row in range(values.shape[0]):
            value = 0
            for i in range(offsets[row] + spans[codes[row], 0], offsets[row] + spans[codes[row], 1]):
                value = value * 10 + text[i] - 48
            values[row] = value
