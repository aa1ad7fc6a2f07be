"""Addresses in arrays that may be empty, where `&array[0]` would fail a bounds check though nothing is read."""
cimport cython
from libc.stdint cimport int32_t, uint8_t

from simd cimport real


cdef inline real* get_real_pointer(const real[::1] array) noexcept nogil:
    with cython.boundscheck(False):
        return <real*>&array[0]


cdef inline int32_t* get_int32_pointer(const int32_t[::1] array) noexcept nogil:
    with cython.boundscheck(False):
        return <int32_t*>&array[0]


cdef inline uint8_t* get_byte_pointer(const uint8_t[::1] array) noexcept nogil:
    with cython.boundscheck(False):
        return <uint8_t*>&array[0]


cdef inline real* get_row_pointer(const real[:, ::1] array, Py_ssize_t row) noexcept nogil:
    with cython.boundscheck(False):
        return <real*>&array[row, 0]


cdef inline real* get_panel_pointer(const real[:, :, ::1] array, Py_ssize_t panel) noexcept nogil:
    with cython.boundscheck(False):
        return <real*>&array[panel, 0, 0]
