"""Bulk generation from the linear congruential generator."""
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t

from lcg_step cimport AffineMap, apply_map, compute_jump, scale_to_range


cdef enum:
    STREAMS = 64  # consecutive states that a bulk fill advances in parallel, in vector registers

ctypedef fused draw:
    double
    int64_t

ctypedef fused row_index:
    int32_t
    int64_t


cdef inline void store_draw(draw* out, uint32_t state, uint64_t high) noexcept nogil:
    if draw is double:
        # state / 2^32, by way of the signed conversion that every SIMD level has
        out[0] = <int32_t>(state ^ 0x80000000u) * (1.0 / 4294967296.0) + 0.5
    else:
        out[0] = scale_to_range(state, high)


cdef void fill_draws(uint32_t state, uint64_t high, draw* out, Py_ssize_t n) noexcept nogil:
    cdef uint32_t[STREAMS] states
    cdef AffineMap step = compute_jump(1), stride = compute_jump(STREAMS)
    cdef Py_ssize_t i, n_written = 0
    for i in range(STREAMS):
        state = apply_map(step, state)
        states[i] = state
    while n_written + STREAMS <= n:
        for i in range(STREAMS):
            store_draw(out + n_written + i, states[i], high)
            states[i] = apply_map(stride, states[i])
        n_written += STREAMS
    for i in range(n - n_written):
        store_draw(out + n_written + i, states[i], high)


def advance(uint32_t state, uint32_t steps):
    return apply_map(compute_jump(steps), state)


def fill_random(uint32_t state, double[::1] out):
    with nogil:
        fill_draws(state, 0, &out[0], out.shape[0])


def fill_integers(uint32_t state, uint64_t high, int64_t[::1] out):
    with nogil:
        fill_draws(state, high, &out[0], out.shape[0])


def shuffle(uint32_t state, row_index[::1] values):
    """Shuffle `values` in place by forward Fisher-Yates, with one draw per value."""
    cdef AffineMap step = compute_jump(1)
    cdef Py_ssize_t i, other
    with nogil:
        for i in range(values.shape[0]):
            state = apply_map(step, state)
            other = scale_to_range(state, i + 1)
            values[i], values[other] = values[other], values[i]
