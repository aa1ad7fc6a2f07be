"""One small ridge regression per row, by conjugate gradients. Factor rows are padded and aligned to cache lines.

For a row with entries j, it solves  (penalty I + sum_j weight_j y_j y_j') x = sum_j target_j y_j.
"""
from libc.stdint cimport int32_t, int64_t
from libc.stdlib cimport calloc, free

from simd cimport (
    LANES,
    REAL_EPSILON,
    REAL_MIN,
    add_scaled,
    dot,
    prefetch_bytes,
    real,
    sum_each,
    v_add,
    v_fma,
    v_load,
    v_mul,
    v_splat,
    v_store,
    v_sum,
    vec,
)
from views cimport get_int32_pointer, get_real_pointer, get_row_pointer


cdef enum:
    PREFETCH_DISTANCE = 16  # in entries
    MAX_CACHED_BYTES = 256 << 10  # a row's factors are prefetched in every pass if they are larger than this
    TILE_ENTRIES = 8  # entries whose products or coefficients are kept in registers
    GROUP_ENTRIES = (LANES + TILE_ENTRIES - 1) // TILE_ENTRIES * TILE_ENTRIES

    # What a pass over a row's entries computes, given a vector v.
    RESIDUAL = 0  # b - A v
    PRODUCT = 1  # A v
    CURVATURE = 2  # only v' A v

cdef struct System:
    const int32_t* columns
    const real* weights
    real weight_scale
    const real* targets  # NULL when each is its weight plus 1
    const real* factors
    Py_ssize_t width, start, stop, prefetch_stop
    real penalty


cdef inline void multiply_tile(const real** rows, const real* vector, Py_ssize_t width, vec* products) noexcept nogil:
    """Set each of `products` to the partial sums of the dot product of one of `rows` with `vector`."""
    cdef vec[TILE_ENTRIES] sums
    cdef vec values = v_load(vector)
    cdef Py_ssize_t i, d = LANES
    for i in range(TILE_ENTRIES):
        sums[i] = v_mul(v_load(rows[i]), values)
    while d < width:
        values = v_load(vector + d)
        for i in range(TILE_ENTRIES):
            sums[i] = v_fma(v_load(rows[i] + d), values, sums[i])
        d += LANES
    for i in range(TILE_ENTRIES):
        products[i] = sums[i]


cdef inline void add_tile(const real** rows, const real* coefficients, Py_ssize_t width, real* total) noexcept nogil:
    """Add each of `rows`, times its coefficient, to `total`."""
    cdef vec[TILE_ENTRIES] scales
    cdef const real* local_rows[TILE_ENTRIES]
    cdef vec sums
    cdef Py_ssize_t i, d = 0
    for i in range(TILE_ENTRIES):
        scales[i], local_rows[i] = v_splat(coefficients[i]), rows[i]
    while d < width:
        sums = v_load(total + d)
        for i in range(TILE_ENTRIES):
            sums = v_fma(scales[i], v_load(local_rows[i] + d), sums)
        v_store(total + d, sums)
        d += LANES


cdef inline vec load_partial(const real* values, Py_ssize_t n) noexcept nogil:
    """Load the first `n` lanes from `values`, and zero the rest."""
    cdef real[LANES] lanes
    cdef Py_ssize_t i
    if n >= LANES:
        return v_load(values)
    for i in range(LANES):
        lanes[i] = values[i] if i < n else 0
    return v_load(lanes)


cdef inline vec compute_terms(System system, const int mode, vec projections, Py_ssize_t start) noexcept nogil:
    """Return the terms of LANES entries: of the curvature, or else the coefficients of their factor rows."""
    cdef Py_ssize_t n = system.stop - start
    cdef vec weight = v_mul(load_partial(system.weights + start, n), v_splat(system.weight_scale))
    if mode != RESIDUAL:
        return v_mul(v_mul(weight, projections), projections) if mode == CURVATURE else v_mul(weight, projections)
    cdef vec target = load_partial(system.targets + start, n) if system.targets else v_add(weight, v_splat(1))
    return v_fma(v_mul(weight, projections), v_splat(-1), target)


cdef inline real multiply_system(System system, const int mode, const real* vector, real* out,
                                 const real* zeros) noexcept nogil:
    """Compute the `mode` product in one pass, a group of entries at a time, whose rows stay in the L1 cache."""
    cdef Py_ssize_t start = system.start, width = system.width, i, size, prefetch_stop = system.prefetch_stop
    cdef const real* rows[GROUP_ENTRIES]
    cdef vec[GROUP_ENTRIES] products
    cdef real[GROUP_ENTRIES] coefficients
    cdef vec terms, curvature = v_splat(0)
    if mode != RESIDUAL and (system.stop - start) * width * sizeof(real) <= MAX_CACHED_BYTES:
        prefetch_stop = 0
    add_scaled(zeros, -system.penalty if mode == RESIDUAL else system.penalty, vector, out, width)
    while start < system.stop:
        size = min(<Py_ssize_t>GROUP_ENTRIES, system.stop - start)
        for i in range(start, min(start + size, prefetch_stop)):
            prefetch_bytes(system.factors + system.columns[i + PREFETCH_DISTANCE] * width, width * sizeof(real))
        for i in range(GROUP_ENTRIES):
            rows[i] = system.factors + system.columns[start + i] * width if i < size else zeros
        for i in range(GROUP_ENTRIES // TILE_ENTRIES):
            multiply_tile(rows + i * TILE_ENTRIES, vector, width, products + i * TILE_ENTRIES)
        for i in range(GROUP_ENTRIES // LANES):
            terms = compute_terms(system, mode, sum_each(products + i * LANES), min(start + i * LANES, system.stop))
            v_store(coefficients + i * LANES, terms)
            curvature = v_add(curvature, terms)
        for i in range(0 if mode == CURVATURE else GROUP_ENTRIES // TILE_ENTRIES):
            add_tile(rows + i * TILE_ENTRIES, coefficients + i * TILE_ENTRIES, width, out)
        start += size
    return dot(vector, out, width) + (v_sum(curvature) if mode == CURVATURE else 0)


cdef inline void run_conjugate_gradient(System system, real* x, Py_ssize_t steps, real* scratch) noexcept nogil:
    cdef Py_ssize_t step, width = system.width
    cdef real* residual = scratch
    cdef real* direction = scratch + width
    cdef real* product = scratch + 2 * width
    cdef const real* zeros = scratch + 3 * width
    cdef real squared_norm, previous_squared_norm, tolerance, curvature
    multiply_system(system, RESIDUAL, x, residual, zeros)
    add_scaled(residual, 0, residual, direction, width)
    squared_norm = dot(residual, residual, width)
    tolerance = <real>(squared_norm * REAL_EPSILON * REAL_EPSILON * 16 + REAL_MIN / REAL_EPSILON)
    for step in range(steps):
        if not squared_norm > tolerance:
            return
        if step == steps - 1:
            curvature = multiply_system(system, CURVATURE, direction, product, zeros)
        else:
            curvature = multiply_system(system, PRODUCT, direction, product, zeros)
        if not curvature > 0:
            return
        # x += a d and r -= a A d, with a = r'r / d'Ad; then d = r + (r'r / the previous r'r) d
        add_scaled(x, squared_norm / curvature, direction, x, width)
        add_scaled(residual, -squared_norm / curvature, product, residual, width)
        squared_norm, previous_squared_norm = dot(residual, residual, width), squared_norm
        add_scaled(residual, squared_norm / previous_squared_norm, direction, direction, width)


def solve_rows(const int64_t[::1] offsets, const int32_t[::1] columns, const real[::1] weights, double weight_scale,
               const real[::1] targets, const real[:, ::1] factors, const real[::1] penalties, Py_ssize_t steps,
               real[:, ::1] solutions):
    """Refine each row of `solutions` by `steps` conjugate-gradient steps. A row without entries becomes zero."""
    cdef Py_ssize_t row, i, width = factors.shape[1], n_rows = solutions.shape[0]
    cdef System system
    system.columns, system.factors, system.width = get_int32_pointer(columns), get_row_pointer(factors, 0), width
    system.weights, system.weight_scale = get_real_pointer(weights), <real>weight_scale
    system.targets = NULL if targets is None else get_real_pointer(targets)
    system.prefetch_stop = offsets[n_rows] - PREFETCH_DISTANCE
    cdef void* memory = calloc(4 * width * sizeof(real) + 64, 1)
    if memory == NULL:
        raise MemoryError()
    cdef real* scratch = <real*>((<size_t>memory + 63) // 64 * 64)
    cdef real* x
    with nogil:
        for row in range(n_rows):
            system.start, system.stop, system.penalty = offsets[row], offsets[row + 1], penalties[row]
            x = get_row_pointer(solutions, row)
            if system.start < system.stop:
                run_conjugate_gradient(system, x, steps, scratch)
            else:
                for i in range(width):
                    x[i] = 0
    free(memory)
