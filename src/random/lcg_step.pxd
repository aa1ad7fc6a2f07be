"""The linear congruential generator: state = state * 1664525 + 1013904223, modulo 2^32."""
from libc.stdint cimport int64_t, uint32_t, uint64_t


cdef struct AffineMap:
    uint32_t multiplier
    uint32_t increment


cdef inline uint32_t apply_map(AffineMap jump, uint32_t state) noexcept nogil:
    return state * jump.multiplier + jump.increment


cdef inline AffineMap compute_jump(uint32_t steps) noexcept nogil:
    """Return the affine map that advances the state by `steps`, computed by repeated squaring."""
    cdef AffineMap total = AffineMap(1, 0), power = AffineMap(1664525, 1013904223)
    while steps:
        if steps & 1:
            total = AffineMap(total.multiplier * power.multiplier, apply_map(power, total.increment))
        power = AffineMap(power.multiplier * power.multiplier, apply_map(power, power.increment))
        steps >>= 1
    return total


cdef inline int64_t scale_to_range(uint32_t state, uint64_t high) noexcept nogil:
    """Return floor(high * state / 2^32), which uses the high bits of `state`: the low bits have short periods."""
    return <int64_t>((state * high) >> 32)
