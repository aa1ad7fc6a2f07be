"""Conversion between Arrow and NumPy arrays through their buffers, because pyarrow's converters import pandas."""

import importlib
from typing import Any

import numpy as np

from recfast.data.table import Chunk, Dictionary, Text, build_chunk, convert_to_objects, to_objects
from recfast.kernels.linalg.matrices import compute_offsets
from recfast.runtime.validation import Array


def to_arrow(values: Array | list[str]) -> Any:
    """Convert numeric or string `values` to an Arrow array."""
    arrow = importlib.import_module("pyarrow")
    if not isinstance(values, list) and values.dtype != object:
        buffers = [None, arrow.py_buffer(np.ascontiguousarray(values))]
        return arrow.Array.from_buffers(arrow.from_numpy_dtype(values.dtype), len(values), buffers)
    encoded = list(map(str.encode, values))
    offsets = compute_offsets(np.fromiter(map(len, encoded), np.int64, len(encoded)))
    return arrow.LargeStringArray.from_buffers(len(encoded), *map(arrow.py_buffer, (offsets, b"".join(encoded))))


def to_numpy(array: Any) -> Array:
    """Return a view of a numeric or timestamp Arrow `array`, or a copy of a boolean one. Nulls are masked."""
    type_name, (validity, data), stop = str(array.type), array.buffers(), array.offset + len(array)
    if type_name == "bool":
        values = _unpack_bits(data, stop)
    elif type_name.startswith("timestamp"):
        values = np.frombuffer(data or b"", f"M8[{array.type.unit}]", stop)
    else:
        values = np.frombuffer(data or b"", {"float": "f4", "halffloat": "f2"}.get(type_name, type_name), stop)
    values = values[array.offset :]
    return np.ma.array(values, mask=~_unpack_bits(validity, stop)[array.offset :]) if array.null_count else values


def to_text(array: Any) -> Text:
    """Return a view of an Arrow array of strings that has no nulls."""
    _, offsets, data = array.buffers()
    dtype = np.int64 if str(array.type).startswith("large") else np.int32
    return Text(
        np.frombuffer(offsets, dtype, array.offset + len(array) + 1)[array.offset :],
        np.frombuffer(data or b"", np.uint8),
    )


def to_chunks(column: Any) -> list[Chunk]:
    """Return the chunks of an Arrow array or chunked array."""
    return [_to_chunk(array) for array in getattr(column, "chunks", [column]) if len(array)]


def _to_chunk(array: Any) -> Chunk:
    arrow = importlib.import_module("pyarrow")
    types = arrow.types
    if types.is_string_view(array.type) or types.is_date(array.type):
        array = array.cast(arrow.timestamp("us") if types.is_date(array.type) else arrow.large_string())
    if types.is_string(array.type) or types.is_large_string(array.type):
        return to_text(array.fill_null(to_arrow([""]).cast(array.type)[0]) if array.null_count else array)
    if any(check(array.type) for check in (types.is_integer, types.is_floating, types.is_boolean, types.is_timestamp)):
        return to_numpy(array)
    if types.is_dictionary(array.type):
        values = array.dictionary
        is_numeric = types.is_integer(values.type) or types.is_floating(values.type)
        objects = (
            convert_to_objects(to_numpy(values))
            if is_numeric and not values.null_count
            else to_objects(values.to_pylist())
        )
        return Dictionary(objects, np.ma.filled(to_numpy(array.indices).astype(np.int32), -1))
    return build_chunk(array.to_pylist())


def _unpack_bits(buffer: Any, count: int) -> Array:
    return np.unpackbits(np.frombuffer(buffer or b"", np.uint8), count=count, bitorder="little").view(np.bool_)
