"""The Gram matrix of factor rows, its Cholesky factor, and products with triangular matrices.

Rows are padded to cache lines. These are not BLAS calls, so a row's bits depend neither on the batch nor on the
library, and serving does not import SciPy.
"""
from libc.math cimport sqrt

from simd cimport LANES, LINE_VECTORS, add_scaled, dot, real, v_add, v_fma, v_load, v_splat, v_store, vec


cdef enum:
    BLOCK_ROWS = 48  # rows that stay in the L1 cache while their products are summed
    LINE_VALUES = LINE_VECTORS * LANES
    TILE_ROWS = (12 + LINE_VECTORS - 1) // LINE_VECTORS  # about 12 registers hold the sums


def add_gram(const real[:, ::1] rows, real[:, ::1] out):
    """Add `rows.T @ rows` to the symmetric `out`, in register tiles of eight columns by one vector."""
    cdef Py_ssize_t block, row, a, b, i, width = rows.shape[1]
    cdef vec[8] sums
    cdef vec values
    with nogil:
        for block in range((rows.shape[0] + BLOCK_ROWS - 1) // BLOCK_ROWS):
            for a in range(width // 8):
                for b in range((a * 8 + 7) // LANES + 1):
                    for i in range(8):
                        sums[i] = v_splat(0)
                    for row in range(block * BLOCK_ROWS, min((block + 1) * BLOCK_ROWS, rows.shape[0])):
                        values = v_load(&rows[row, b * LANES])
                        for i in range(8):
                            sums[i] = v_fma(v_splat(rows[row, a * 8 + i]), values, sums[i])
                    for i in range(8):
                        v_store(&out[a * 8 + i, b * LANES], v_add(v_load(&out[a * 8 + i, b * LANES]), sums[i]))
        for a in range(width):
            for b in range(a):
                out[b, a] = out[a, b]


def factor_rows(real[:, ::1] matrix, real[:, ::1] inverse, Py_ssize_t start, Py_ssize_t stop, real min_pivot):
    """Replace rows `start` to `stop` of `matrix` by those of its Cholesky factor L, given the earlier rows.

    Write the same rows of L^-1 to the zero-initialized `inverse`. Rounding cannot take a pivot below `min_pivot`.
    """
    cdef Py_ssize_t i, j
    cdef real* row
    with nogil:
        for i in range(start, stop):
            row = &matrix[i, 0]
            for j in range(i):
                row[j] = (row[j] - dot(row, &matrix[j, 0], j)) / matrix[j, j]
            row[i] = <real>sqrt(max(row[i] - dot(row, row, i), min_pivot))
            for j in range(i + 1, matrix.shape[1]):
                row[j] = 0
            inverse[i, i] = 1 / row[i]
            for j in range(i):
                add_scaled(&inverse[i, 0], -row[j] / row[i], &inverse[j, 0], &inverse[i, 0], j + 1)


cdef inline void multiply_tile(const real* rows, const int n_rows, Py_ssize_t width, const real* panel,
                               Py_ssize_t start, Py_ssize_t stop, real* out) noexcept nogil:
    """Multiply columns `start` to `stop` of `rows` by those rows of `panel`. `n_rows` must be constant."""
    cdef vec[TILE_ROWS][LINE_VECTORS] sums
    cdef vec value
    cdef Py_ssize_t row, v, d
    for row in range(n_rows):
        for v in range(LINE_VECTORS):
            sums[row][v] = v_splat(0)
    for d in range(start, stop):
        for row in range(n_rows):
            value = v_splat(rows[row * width + d])
            for v in range(LINE_VECTORS):
                sums[row][v] = v_fma(value, v_load(panel + d * LINE_VALUES + v * LANES), sums[row][v])
    for row in range(n_rows):
        for v in range(LINE_VECTORS):
            v_store(out + row * width + v * LANES, sums[row][v])


def multiply_triangular(const real[:, ::1] rows, const real[:, :, ::1] panels, bint is_upper, real[:, ::1] out):
    """Set `out`, which may be `rows`, to `rows @ T`. `panels[p]` holds one cache line of the columns of T."""
    cdef Py_ssize_t block, step, panel, row, row_stop, start, stop, width = rows.shape[1]
    with nogil:
        for block in range((rows.shape[0] + BLOCK_ROWS - 1) // BLOCK_ROWS):
            row_stop = min((block + 1) * BLOCK_ROWS, rows.shape[0])
            for step in range(panels.shape[0]):
                panel = panels.shape[0] - 1 - step if is_upper else step  # no later panel reads its columns
                start, stop = 0 if is_upper else panel * LINE_VALUES, (panel + 1) * LINE_VALUES if is_upper else width
                row = block * BLOCK_ROWS
                while row + TILE_ROWS <= row_stop:
                    multiply_tile(&rows[row, 0], TILE_ROWS, width, &panels[panel, 0, 0], start, stop,
                                  &out[row, panel * LINE_VALUES])
                    row += TILE_ROWS
                for row in range(row, row_stop):
                    multiply_tile(&rows[row, 0], 1, width, &panels[panel, 0, 0], start, stop,
                                  &out[row, panel * LINE_VALUES])
