"""Detection of underflow, and the exact rescaling by powers of two that avoids it."""

import math
from typing import Any

import numpy as np

from recfast.kernels.linalg.conversion import as_matrix
from recfast.kernels.linalg.matrices import CSRMatrix, Matrix
from recfast.kernels.linalg.norms import compute_row_norms
from recfast.runtime.validation import FLOAT32, FLOAT64, Array, as_contiguous

SMALLEST_NORMAL = {dtype: float(np.finfo(dtype).smallest_normal) for dtype in (FLOAT32, FLOAT64)}
EPSILON = {dtype: float(np.finfo(dtype).eps) for dtype in (FLOAT32, FLOAT64)}
MAX_SCALAR_SCAN_SIZE = 12  # up to this size, a Python loop is faster than NumPy calls


def get_values(matrix: Matrix) -> Array:
    """Return the stored values of a dense or sparse `matrix`, without a copy."""
    return matrix.data if isinstance(matrix, CSRMatrix) else matrix


def find_smallest_magnitude(values: Array) -> float:
    """Return the smallest non-zero absolute value of `values`, or infinity."""
    if values.size <= MAX_SCALAR_SCAN_SIZE:
        return min(map(abs, filter(None, values.ravel().tolist())), default=math.inf)
    return float(np.abs(values[values != 0]).min(initial=np.inf))


def convert_matrix(name: str, matrix: Any, dtype: np.dtype[Any], *, rescale: bool = False) -> tuple[Matrix, int | None]:
    """Return `as_matrix`'s result, and the first row that lost precision to a subnormal norm in `dtype`, or None.

    With `rescale`, such rows are scaled up before the conversion, which preserves their direction.
    """
    if getattr(matrix, "dtype", None) is dtype or dtype.itemsize == 8:
        return as_matrix(name, matrix, dtype), None
    try:
        return _convert_or_raise(name, matrix, dtype), None
    except FloatingPointError:
        source = as_matrix(name, matrix, FLOAT64)
    converted, norms = as_matrix(name, source, dtype), compute_row_norms(name, source)[1]
    # Exactly representable rows are not rescaled, so that a row's result does not depend on its batch.
    errors = _replace_values(source, get_values(source) - get_values(converted))
    is_underflowed = (norms < SMALLEST_NORMAL[dtype]) & (compute_row_norms(name, errors)[1] > 0)
    if not is_underflowed.any():
        return converted, None
    if rescale:
        return as_matrix(name, _scale_rows(source, np.where(is_underflowed, -np.frexp(norms)[1], 0)), dtype), None
    return converted, int(np.argmax(is_underflowed))


@np.errstate(under="raise")  # reads the CPU's status flag, so it takes no extra pass
def _convert_or_raise(name: str, matrix: Any, dtype: np.dtype[Any]) -> Matrix:
    return as_matrix(name, matrix, dtype)


def maximize_scale[MatrixType: Matrix](matrix: MatrixType, other_norm: float) -> MatrixType:
    """Scale each row up by a power of two, as far as its dot product with a vector of `other_norm` cannot overflow."""
    largest_exponent = np.finfo(matrix.dtype).maxexp - 3 - max(math.frexp(other_norm)[1], 0)
    return _scale_rows(matrix, np.maximum(largest_exponent - np.frexp(compute_row_norms("rows", matrix)[1])[1], 0))


def format_underflow_hint(dtype: np.dtype[Any], operands: str) -> str:
    """Return the hint that ends an underflow error about `operands`."""
    return f"scale {operands} up{', or pass dtype=np.float64' if dtype == FLOAT32 else ''}"


def _scale_rows[MatrixType: Matrix](matrix: MatrixType, exponents: Array) -> MatrixType:
    per_value = (
        np.repeat(exponents, matrix.count_row_entries()) if isinstance(matrix, CSRMatrix) else exponents[:, np.newaxis]
    )
    return _replace_values(matrix, as_contiguous(np.ldexp(get_values(matrix), per_value), matrix.dtype))


def _replace_values[MatrixType: Matrix](matrix: MatrixType, values: Array) -> MatrixType:
    result: Any = matrix.with_data(values) if isinstance(matrix, CSRMatrix) else values
    return result  # type: ignore[no-any-return]
