"""BLAS and LAPACK calls on one tile, without the GIL, through function pointers that SciPy exports at run time.

A tile is a view with one unit stride. Fortran sees a row-major tile as its transpose, so "upper" here is "L" there.
"""
from cpython.pycapsule cimport PyCapsule_GetName, PyCapsule_GetPointer
from cython cimport floating
from libc.stdint cimport INT32_MAX, int32_t, int64_t

cdef enum:
    TRANSPOSE_BLOCK = 16

ctypedef union Integer:  # a Fortran INTEGER of either width
    int32_t lp64
    int64_t ilp64

ctypedef struct Tile:
    void* data
    Integer n_rows, n_columns, leading_dimension
    bint is_row_major

ctypedef const char* Option
ctypedef void (*Gemm)(
    Option, Option, Integer*, Integer*, Integer*, void*, void*, Integer*, void*, Integer*, void*, void*, Integer*
) noexcept nogil
ctypedef void (*Syrk)(Option, Option, Integer*, Integer*, void*, void*, Integer*, void*, void*, Integer*) noexcept nogil
ctypedef void (*Trmm)(
    Option, Option, Option, Option, Integer*, Integer*, void*, void*, Integer*, void*, Integer*
) noexcept nogil
ctypedef void (*Potrf)(Option, Integer*, void*, Integer*, Integer*) noexcept nogil  # also lauum
ctypedef void (*Trtri)(Option, Option, Integer*, void*, Integer*, Integer*) noexcept nogil
ctypedef void (*Syevd)(
    Option, Option, Integer*, void*, Integer*, void*, void*, Integer*, void*, Integer*, Integer*
) noexcept nogil


def get_signature(capsule):
    return PyCapsule_GetName(capsule).decode()


cdef inline Option get_transpose_option(bint transpose) noexcept nogil:
    return "T" if transpose else "N"


cdef class Routines:
    cdef dict capsules
    cdef bint is_ilp64

    def __init__(self, dict capsules, bint is_ilp64):
        self.capsules = capsules
        self.is_ilp64 = is_ilp64

    cdef void* get_function(self, str name, size_t item_size) except NULL:
        capsule = self.capsules[("s" if item_size == sizeof(float) else "d") + name]
        return PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule))

    cdef Integer to_integer(self, int64_t value) except *:
        cdef Integer integer
        integer.ilp64 = value
        if not self.is_ilp64:
            if value > INT32_MAX:
                raise OverflowError(f"{value} exceeds the 32-bit integers of SciPy's BLAS")
            integer.lp64 = <int32_t>value
        return integer

    cdef Tile to_tile(self, const floating[:, :] view, bint require_row_major) except *:
        cdef Tile tile
        cdef Py_ssize_t item_size = sizeof(floating)
        if view.shape[0] == 0 or view.shape[1] == 0:
            raise ValueError("a tile must not be empty")
        tile.is_row_major = view.shape[1] == 1 or view.strides[1] == item_size
        cdef int outer = 0 if tile.is_row_major else 1
        cdef Py_ssize_t n_outer = view.shape[outer], n_inner = view.shape[1 - outer]
        cdef Py_ssize_t stride = view.strides[outer] // item_size if n_outer > 1 else n_inner
        if stride < n_inner or (n_inner > 1 and view.strides[1 - outer] != item_size):
            raise ValueError("a tile must be row-major or column-major")
        if require_row_major and not tile.is_row_major:
            raise ValueError("an output tile or a Cholesky factor must be row-major")
        self.to_integer((n_outer - 1) * stride + n_inner)  # an LP64 library may compute offsets in 32 bits
        tile.data = <void*>&view[0, 0]
        tile.n_rows, tile.n_columns = self.to_integer(view.shape[0]), self.to_integer(view.shape[1])
        tile.leading_dimension = self.to_integer(stride)
        return tile

    cdef Tile to_square_tile(self, const floating[:, :] view, Py_ssize_t size) except *:
        if view.shape[0] != size or view.shape[1] != size:
            raise ValueError(f"expected a tile of shape ({size}, {size}), got ({view.shape[0]}, {view.shape[1]})")
        return self.to_tile(view, True)

    cdef bint run_cholesky_routine(self, str name, const floating[:, :] matrix) except -1:
        cdef Potrf routine = <Potrf>self.get_function(name, sizeof(floating))
        cdef Tile a = self.to_square_tile(matrix, matrix.shape[0])
        cdef Integer info = self.to_integer(0)
        with nogil:
            routine("L", &a.n_rows, a.data, &a.leading_dimension, &info)
        return info.ilp64 == 0

    def gemm(
        self, floating[:, :] out, const floating[:, :] left, const floating[:, :] right, double alpha, double beta
    ):
        if left.shape[0] != out.shape[0] or left.shape[1] != right.shape[0] or right.shape[1] != out.shape[1]:
            raise ValueError("the shapes of out, left and right do not match")
        cdef Gemm routine = <Gemm>self.get_function("gemm", sizeof(floating))
        cdef Tile a = self.to_tile(left, False), b = self.to_tile(right, False)
        cdef Tile c = self.to_tile[floating](out, True)
        cdef floating product_scale = <floating>alpha, out_scale = <floating>beta
        with nogil:  # out' = right' left'
            routine(
                get_transpose_option(not b.is_row_major), get_transpose_option(not a.is_row_major),
                &c.n_columns, &c.n_rows, &a.n_columns, &product_scale, b.data, &b.leading_dimension,
                a.data, &a.leading_dimension, &out_scale, c.data, &c.leading_dimension,
            )

    def syrk(self, floating[:, :] out, const floating[:, :] rows, double alpha):
        cdef Syrk routine = <Syrk>self.get_function("syrk", sizeof(floating))
        cdef Tile a = self.to_tile(rows, False), c = self.to_square_tile[floating](out, rows.shape[0])
        cdef floating product_scale = <floating>alpha, out_scale = 1
        with nogil:
            routine(
                "L", get_transpose_option(a.is_row_major), &a.n_rows, &a.n_columns,
                &product_scale, a.data, &a.leading_dimension, &out_scale, c.data, &c.leading_dimension,
            )

    def trmm(self, floating[:, :] rows, const floating[:, :] factor, bint transpose, double alpha):
        cdef Trmm routine = <Trmm>self.get_function("trmm", sizeof(floating))
        cdef Tile a = self.to_square_tile(factor, rows.shape[1]), b = self.to_tile[floating](rows, False)
        cdef floating scale = <floating>alpha
        with nogil:
            if b.is_row_major:
                routine(
                    "L", "L", get_transpose_option(transpose), "N", &b.n_columns, &b.n_rows,
                    &scale, a.data, &a.leading_dimension, b.data, &b.leading_dimension,
                )
            else:
                routine(
                    "R", "L", get_transpose_option(not transpose), "N", &b.n_rows, &b.n_columns,
                    &scale, a.data, &a.leading_dimension, b.data, &b.leading_dimension,
                )

    def potrf(self, floating[:, :] matrix):
        return self.run_cholesky_routine[floating]("potrf", matrix)

    def lauum(self, floating[:, :] factor):
        self.run_cholesky_routine[floating]("lauum", factor)

    def trtri(self, floating[:, :] factor):
        cdef Trtri routine = <Trtri>self.get_function("trtri", sizeof(floating))
        cdef Tile a = self.to_square_tile[floating](factor, factor.shape[0])
        cdef Integer info = self.to_integer(0)
        with nogil:
            routine("L", "N", &a.n_rows, a.data, &a.leading_dimension, &info)
        return info.ilp64 == 0

    def syevd(self, double[:, :] matrix, double[::1] values, double[::1] workspace, int64_t[::1] integer_workspace):
        cdef Syevd routine = <Syevd>self.get_function("syevd", sizeof(double))
        cdef Tile a = self.to_square_tile[double](matrix, values.shape[0])
        cdef Integer n_reals = self.to_integer(workspace.shape[0]), info = self.to_integer(0)
        cdef Integer n_integers = self.to_integer(integer_workspace.shape[0])
        with nogil:
            routine(
                "V", "L", &a.n_rows, a.data, &a.leading_dimension, &values[0],
                &workspace[0], &n_reals, &integer_workspace[0], &n_integers, &info,
            )
        return info.ilp64 == 0


def mirror_tile(floating[:, ::1] matrix, Py_ssize_t top, Py_ssize_t bottom, Py_ssize_t left, Py_ssize_t right):
    cdef Py_ssize_t block, row, column, first_row
    if not (0 <= top <= bottom <= right and 0 <= left <= right <= matrix.shape[0] == matrix.shape[1]):
        raise ValueError("the tile is outside the upper triangle of a square matrix")
    with nogil:
        for block in range((bottom - top + TRANSPOSE_BLOCK - 1) // TRANSPOSE_BLOCK):
            first_row = top + block * TRANSPOSE_BLOCK
            for column in range(left, right):
                for row in range(first_row, min(first_row + TRANSPOSE_BLOCK, bottom, column)):
                    matrix[column, row] = matrix[row, column]
