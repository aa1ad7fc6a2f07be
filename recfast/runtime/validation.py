"""Argument validation and conversion. `name` is always the parameter name to use in an error message."""

import math
import numbers
import sys
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from recfast.errors import InputError, InputTypeError, LimitError, Parameter, RecfastError
from recfast.runtime.resources import require_memory

type Array = NDArray[Any]

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
MAX_AXIS_SIZE = 2**31 - 128  # row and column indices are int32, with a margin for padding
MAX_EVENTS = 2**32  # a shuffle uses one draw per event, within the generator's period
MAX_THREADS = 4096


def _build_error(
    name: str, value: object, requirement: str, error_type: type[RecfastError] = InputError
) -> RecfastError:
    """Build the error for a scalar argument. `name` may have a subscript, as in `max_per['family']`."""
    return error_type(t"{Parameter(name)} must be {requirement}", parameter=name.partition("[")[0], value=value)


def check_integer(name: str, value: object, low: int | None = None, high: int | None = None) -> int:
    """Return `value` as an `int`, or raise unless it is an integer from `low` to `high` inclusive."""
    if type(value) is not int and (isinstance(value, bool) or not isinstance(value, int | np.integer)):
        raise _build_error(name, value, f"an integer, not {value!r}", InputTypeError)
    if low is not None and value < low:
        raise _build_error(name, value, f"at least {low}, not {value}")
    if high is not None and value > high:
        raise _build_error(name, value, f"at most {high:,}, not {value:,}")
    return int(value)


def check_number(
    name: str, value: object, *, at_least: float = -math.inf, above: float = -math.inf, at_most: float = math.inf
) -> float:
    """Return `value` as a `float`, or raise unless it is a finite number within the given bounds."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise _build_error(name, value, f"a number, not {value!r}", InputTypeError)
    number = math.inf if isinstance(value, int) and abs(value) > sys.float_info.max else float(value)
    if not math.isfinite(number):
        raise _build_error(name, value, f"finite, not {number}")
    if number < at_least:
        raise _build_error(name, value, f"at least {at_least:g}, not {number:g}")
    if number > at_most:
        raise _build_error(name, value, f"at most {at_most:g}, not {number:g}")
    if number <= above:
        raise _build_error(name, value, f"above {above:g}, not {number:g}")
    return number


def check_choice[Choice: str](name: str, value: Choice, choices: tuple[str, ...]) -> Choice:
    """Return `value`, or raise unless it is one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise _build_error(name, value, f"one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def check_threads(threads: object) -> int | None:
    """Return `threads`, or raise unless it is a valid thread count or None (the default)."""
    return None if threads is None else check_integer("threads", threads, 1, MAX_THREADS)


def check_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    """Return `dtype` as a NumPy dtype, or raise unless it is float32 or float64."""
    try:
        if dtype is not None and (precision := np.dtype(dtype)) in (FLOAT32, FLOAT64):
            return precision
    except TypeError:
        pass
    raise _build_error("dtype", dtype, f"float32 or float64, not {dtype!r}")


def check_axes(name: str, *sizes: int) -> None:
    """Raise `LimitError` if any of `sizes` exceeds `MAX_AXIS_SIZE`."""
    if max(sizes) > MAX_AXIS_SIZE:
        raise LimitError(
            f"{name} has {max(sizes):,} rows or columns, and the limit is {MAX_AXIS_SIZE:,}",
            parameter=name,
            value=max(sizes),
        )


def check_unmasked(name: str, values: object) -> None:
    """Raise if `values` has masked elements, which conversion to an array would silently unmask."""
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        raise InputError(f"{name} has masked values", parameter=name, hint="fill or drop them first")


def as_numbers(name: str, values: object) -> Array:
    """Convert `values` to an array of booleans, integers or floats, of any shape."""
    check_unmasked(name, values)
    try:
        array = np.asarray(values)
        if array.dtype.kind == "O" and not any(isinstance(value, str | bytes) for value in array.flat):
            array = array.astype(np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} is not an array of numbers: {error}", parameter=name) from None
    if array.dtype.kind not in "biuf":
        example = f", such as {array.flat[0]!r}" if array.size else ""
        raise InputTypeError(f"{name} must hold real numbers, not {array.dtype} values{example}", parameter=name)
    return array


def as_column(name: str, values: object, length: int | None = None) -> Array:
    """Convert `values` to a one-dimensional array of finite numbers, of size `length` if that is given."""
    array = as_numbers(name, values)
    check_column_shape(name, array, length)
    check_finite(name, array)
    return array


def check_column_shape(name: str, array: Array, length: int | None = None) -> None:
    """Raise unless `array` is one-dimensional, and of size `length` if that is given."""
    if array.ndim != 1:
        raise InputError(f"{name} must be one-dimensional, but has shape {array.shape}", parameter=name)
    if length is not None and len(array) != length:
        raise InputError(f"{name} has {len(array):,} values, but {length:,} are required: one per row", parameter=name)


def check_finite(name: str, array: Array) -> None:
    """Raise if `array` contains NaN or infinity."""
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        index = np.argwhere(~np.isfinite(array))[0].tolist()
        value = array[tuple(index)]
        raise InputError(f"{name}{index} is {value}: every value must be finite", parameter=name, value=float(value))


def as_indices(name: str, values: object, size: int, length: int | None = None) -> Array:
    """Convert `values` to contiguous int32 indices, or raise unless each is in `range(size)`."""
    array = as_numbers(name, values)
    check_column_shape(name, array, length)
    if array.size and array.dtype.kind not in "iu":
        raise InputTypeError(f"{name} must hold integer indices, not {array.dtype} values", parameter=name)
    if array.size and (array.min() < 0 or array.max() >= size):
        index = int(np.argmax((array < 0) | (array >= size)))
        raise InputError(
            f"{name}[{index}] is {array[index]}, out of range for a size of {size:,}",
            parameter=name,
            value=int(array[index]),
        )
    return as_contiguous(array, np.dtype(np.int32))


def check_ascending(name: str, indices: Array, size: int, length: int) -> None:
    """Raise unless `indices` is `length` strictly ascending int32 indices in `range(size)`."""
    if as_indices(name, indices, size, length) is not indices or (np.diff(indices) <= 0).any():
        raise InputError(f"{name} must be strictly ascending int32 indices", parameter=name)


def is_all_true(flags: Array) -> bool:
    """Return `flags.all()`, at a third of its cost for the small arrays of a single request."""
    return bool(flags.item() if flags.size == 1 else np.count_nonzero(flags) == flags.size)


def as_contiguous(array: Array, dtype: np.dtype[Any]) -> Array:
    """Return `array` as an aligned, C-contiguous array of `dtype`, copying only if necessary. Overflow gives inf."""
    flags = array.flags
    if array.dtype == dtype and flags.c_contiguous and flags.aligned:
        return array
    require_memory(array.size * dtype.itemsize, "a converted copy of an array", "process the data in batches")
    with np.errstate(over="ignore"):
        return array.astype(dtype, order="C")
