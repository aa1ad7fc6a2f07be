"""The register tile: up to six dense queries by one packed panel of items."""
from collector cimport PANEL
from simd cimport LANES, TILE_VECTORS, real, v_fma, v_load, v_splat, vec


cdef enum:
    TILE_ROWS = 6


cdef inline void multiply_panel(const real* queries, const int* slots, const int n_rows, const real* panel,
                                Py_ssize_t width, vec[][TILE_VECTORS] sums) noexcept nogil:
    """Multiply `n_rows` queries by `panel`. `n_rows` must be constant, so that loops unroll into registers."""
    cdef vec value
    cdef Py_ssize_t row, v, d
    for row in range(n_rows):
        for v in range(TILE_VECTORS):
            sums[row][v] = v_splat(0)
    for d in range(width):
        for row in range(n_rows):
            value = v_splat(queries[slots[row] * width + d])
            for v in range(TILE_VECTORS):
                sums[row][v] = v_fma(value, v_load(panel + d * PANEL + v * LANES), sums[row][v])
