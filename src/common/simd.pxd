"""The primitives of simd.h, and the small vector routines that several kernels share."""
from libc.float cimport DBL_MIN
from libc.math cimport INFINITY, fabs, ldexp, sqrt
from libc.stdint cimport uint32_t, uint64_t


cdef extern from "simd.h" nogil:
    ctypedef float real  # or double in C. Declared as the narrower, so that Cython never narrows a double to it.
    ctypedef struct vec:
        pass

    enum:
        LANES
        LINE_VECTORS
        TILE_VECTORS
    const double REAL_EPSILON
    const double REAL_MIN

    vec v_load(const real* address)
    void v_store(real* address, vec a)
    vec v_splat(real a)
    vec v_add(vec a, vec b)
    vec v_mul(vec a, vec b)
    vec v_div(vec a, vec b)
    vec v_max(vec a, vec b)
    vec v_min(vec a, vec b)
    vec v_sqrt(vec a)
    vec v_fold(vec a, vec b)
    vec v_fma(vec a, vec b, vec c)
    vec v_select(vec a, vec b, vec x, vec y)
    real v_sum(vec a)
    uint64_t v_at_least(vec a, vec b)
    real s_fma(real a, real b, real c)
    real next_above(real a)
    int lowest_bit(uint64_t bits)
    void prefetch(const void* address)
    void cpuid(uint32_t leaf, uint32_t* registers)
    uint32_t saved_register_sets()


cdef enum:
    CACHE_LINE = 64


cdef inline void prefetch_bytes(const void* start, Py_ssize_t n_bytes) noexcept nogil:
    """Prefetch up to 8 cache lines from `start`; the hardware prefetcher continues a longer range."""
    cdef Py_ssize_t line
    for line in range(min((n_bytes + CACHE_LINE - 1) // CACHE_LINE, 8)):
        prefetch(<const char*>start + line * CACHE_LINE)


cdef inline void fold_pairs(vec* vectors, const Py_ssize_t n_pairs) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n_pairs):
        vectors[i] = v_fold(vectors[2 * i], vectors[2 * i + 1])


cdef inline vec sum_each(vec* vectors) noexcept nogil:
    """Return a vector whose lane i is the sum of `vectors[i]`, for LANES vectors, which are overwritten."""
    fold_pairs(vectors, LANES >> 1)
    fold_pairs(vectors, LANES >> 2)
    fold_pairs(vectors, LANES >> 3)
    fold_pairs(vectors, LANES >> 4)
    return vectors[0]


cdef inline real dot(const real* a, const real* b, Py_ssize_t n) noexcept nogil:
    cdef vec lanes = v_splat(0)
    cdef real tail = 0
    cdef Py_ssize_t i = 0
    while i + LANES <= n:
        lanes = v_fma(v_load(a + i), v_load(b + i), lanes)
        i += LANES
    while i < n:
        tail = s_fma(a[i], b[i], tail)
        i += 1
    return v_sum(lanes) + tail


cdef inline void add_scaled(const real* a, real scale, const real* b, real* out, Py_ssize_t n) noexcept nogil:
    """Compute `out = a + scale * b`. `out` may alias `a` or `b`."""
    cdef Py_ssize_t i = 0
    while i + LANES <= n:
        v_store(out + i, v_fma(v_splat(scale), v_load(b + i), v_load(a + i)))
        i += LANES
    while i < n:
        out[i] = s_fma(scale, b[i], a[i])
        i += 1


cdef inline double norm(const real* a, Py_ssize_t n) noexcept nogil:
    """Return the L2 norm of `a`, or infinity if a value is infinite or NaN."""
    cdef double squares = dot(a, a, n)
    if 1e-25 < squares < INFINITY:
        return sqrt(squares)
    return rescaled_norm(a, n)


cdef inline double rescaled_norm(const real* a, Py_ssize_t n) noexcept nogil:
    """Return the L2 norm of a vector whose squares overflow or underflow."""
    cdef double largest = 0, squares = 0
    cdef Py_ssize_t i
    for i in range(n):
        if not fabs(a[i]) < INFINITY:
            return INFINITY
        largest = max(largest, fabs(a[i]))
    if largest == 0:
        return 0
    for i in range(n):
        squares += (a[i] / largest) * (a[i] / largest)
    return largest * sqrt(squares)


cdef inline void scale_to_unit(const real* a, Py_ssize_t n, double length, real* out) noexcept nogil:
    """Compute `out = a / length`, where `length` is the L2 norm of `a`. A zero vector stays zero."""
    cdef Py_ssize_t i
    if length == 0:
        length = 1
    elif length < DBL_MIN:  # a subnormal norm has too few bits to divide by
        for i in range(n):
            out[i] = <real>ldexp(a[i], 1022)
        a, length = out, rescaled_norm(out, n)
    for i in range(n):
        out[i] = <real>(a[i] / length)
