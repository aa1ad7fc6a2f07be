"""Reading and building data frames: pandas, polars or Arrow through narwhals, or a dict of columns."""

import functools
import importlib.util
from collections.abc import Mapping, Sized
from typing import Any

import numpy as np

from recfast.data.arrow import to_chunks
from recfast.data.columns import ColumnRequest
from recfast.data.table import Chunk, Column, Dictionary, Location, Table, Text, build_chunk
from recfast.errors import InputError, InputTypeError, import_optional
from recfast.kernels.linalg.matrices import compute_offsets
from recfast.runtime.validation import Array, check_choice, check_column_shape

BACKENDS = ("pandas", "polars", "pyarrow")


class Frame:
    """The columns of a data frame, or of a dict of equal-length columns."""

    def __init__(self, frame: Any) -> None:
        if isinstance(frame, Mapping):
            for name, column in frame.items():
                if isinstance(column, str | bytes) or not isinstance(column, Sized):
                    raise InputTypeError(
                        f"column {name!r} is the scalar {column!r}: pass a list with one value per row"
                    )
            lengths = {name: len(column) for name, column in frame.items()}
            if len(set(lengths.values())) > 1:
                raise InputError(f"the columns differ in length: {lengths}")
        elif type(frame).__name__ in ("RecordBatch", "RecordBatchReader"):
            frame = _wrap_frame(importlib.import_module("pyarrow").table(frame))
        else:
            frame = _wrap_frame(frame)
        self._frame, self.names = frame, list(frame) if isinstance(frame, Mapping) else frame.columns

    def read_table(self, request: ColumnRequest) -> Table:
        """Return the columns that `request` selects."""
        indices, columns = request.find_column_indices(self.names, "the frame"), {}
        for role, index in indices.items():
            name = self.names[index]
            cells = self._frame[name] if isinstance(self._frame, Mapping) else self._frame.get_column(name).to_native()
            locate = functools.partial(_locate_cell, role)
            chunks = _read_column_chunks(f"column {name!r}", cells)
            columns[role] = Column(str(name), role, chunks, locate, True, is_guessed=request.roles.get(role) is None)
        return Table(
            columns, tuple(str(name) for index, name in enumerate(self.names) if index not in indices.values())
        )


def _locate_cell(role: str, row: int) -> Location:
    return Location(f"{role}s[{row}]" if role.isalpha() else f"row {row}")


def _wrap_frame(frame: Any) -> Any:
    import narwhals.stable.v2 as nw  # deferred, to keep `import recfast` fast

    try:
        wrapped = nw.from_native(frame)
    except TypeError:
        message = f"expected a pandas, polars or Arrow frame, or a dict of columns, not {type(frame).__name__}"
        raise InputTypeError(message) from None
    except ValueError as error:
        raise InputError(" ".join(str(error).split())) from None
    return wrapped.collect() if isinstance(wrapped, nw.LazyFrame) else wrapped


def _read_column_chunks(name: str, cells: Any) -> list[Chunk]:
    library = type(cells).__module__.partition(".")[0]
    if library == "pyarrow":
        return to_chunks(cells)
    if library == "polars":
        return [_read_polars_series(cells)]
    if library == "pandas":
        backing_array = getattr(cells, "array", cells)
        if hasattr(backing_array, "categories"):
            return [Dictionary(np.asarray(backing_array.categories), backing_array.codes.astype(np.int32))]
        if getattr(backing_array, "tz", None):
            backing_array = backing_array.tz_convert(None)
        elif "Arrow" in type(backing_array).__name__:
            return to_chunks(backing_array.__arrow_array__())
        elif (
            hasattr(backing_array.dtype, "numpy_dtype")
            and backing_array.dtype.kind in "biuf"
            and backing_array.dtype.na_value is not np.nan
        ):
            return [
                np.ma.array(
                    backing_array.to_numpy(backing_array.dtype.numpy_dtype, na_value=0), mask=backing_array.isna()
                )
            ]
        cells = backing_array
    array = np.asanyarray(cells) if hasattr(cells, "__array__") else None
    if array is None or array.dtype.kind not in "biufM":
        return [build_chunk(list(cells) if array is None else array.tolist())]
    check_column_shape(name, array)
    return [array]


def _read_polars_series(series: Any) -> Chunk:
    """Convert `series` without pyarrow, which is optional for polars."""
    type_name = series.dtype.base_type().__name__
    if type_name in ("String", "Categorical", "Enum"):
        strings = series.cast(str).fill_null("")
        data = np.frombuffer(strings.str.join("").cast(bytes).item(), np.uint8)
        return Text(compute_offsets(strings.str.len_bytes().to_numpy()), data)
    if type_name in ("Datetime", "Date") or series.dtype.is_float():  # nulls become NaT or NaN, and times become UTC
        values: Array = series.to_numpy()
        return values
    if series.dtype.is_integer() and type_name not in ("Int128", "UInt128"):
        values = series.fill_null(0).to_numpy()
        return np.ma.array(values, mask=series.is_null().to_numpy()) if series.null_count() else values
    return build_chunk(series.to_list())


def to_frame(columns: dict[str, Array], backend: str | None) -> Any:
    """Build a `backend` frame from `columns`. The default is the first installed of pandas, polars and pyarrow."""
    import narwhals.stable.v2 as nw

    installed = (name for name in BACKENDS if importlib.util.find_spec(name))
    backend = check_choice("backend", backend or next(installed, "pandas"), BACKENDS)
    library = import_optional(backend, backend, "to_frame")
    return nw.from_dict({name: np.asarray(column) for name, column in columns.items()}, backend=library).to_native()
