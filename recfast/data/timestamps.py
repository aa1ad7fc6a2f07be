"""Event timestamps: numbers in any unit, or dates."""

import datetime
from typing import Any

import numpy as np

from recfast.data.ids import is_missing
from recfast.errors import InputError
from recfast.runtime.validation import Array, as_column, check_column_shape, check_unmasked

UNIX_UNITS = {1: "seconds", 10**3: "milliseconds", 10**6: "microseconds", 10**9: "nanoseconds"}
TIME_SAMPLE_SIZE = 1000


def as_times(name: str, values: Any, length: int | None = None) -> Array:
    """Convert `values` to a new int64, float64 or UTC datetime64 array. Strings must be ISO 8601."""
    check_unmasked(name, values)
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"{name} is not an array of times: {error}") from None
    check_column_shape(name, array, length)
    if array.dtype.kind in "OUT" and (not len(array) or isinstance(array[0], str | datetime.date)):
        timestamps = [_to_utc(name, index, value) for index, value in enumerate(array.tolist())]
        return np.array(timestamps, "datetime64[us]")
    if array.dtype.kind == "M":
        if np.isnat(array).any():
            raise InputError(f"{name}[{np.argmax(np.isnat(array))}] is missing: every event requires a timestamp")
        return array.copy()
    array = as_column(name, array)
    return array.astype(np.int64 if array.dtype.kind in "iu" and array.max(initial=0) < 2**63 else np.float64)


def infer_unix_unit(time: float) -> int | None:
    """Infer the ticks per second of a Unix `time` from 1979 to 2286. Return None otherwise, as for 202401311200."""
    return next((ticks_per_second for ticks_per_second in UNIX_UNITS if 3e8 <= time / ticks_per_second < 1e10), None)


def estimate_typical_time(times: Array) -> float | None:
    """Return the upper quartile, which is robust to outliers, of a sample of numeric `times`; None if it is empty."""
    sample = np.sort(times[:: 1 + len(times) // TIME_SAMPLE_SIZE])
    return float(sample[(len(sample) - 1) * 3 // 4]) if len(sample) else None


def _to_utc(name: str, index: int, value: Any) -> datetime.date:
    if is_missing(value):
        raise InputError(f"{name}[{index}] is missing: every event requires a timestamp")
    timestamp = value
    if not isinstance(value, datetime.date):
        try:
            # Reject long digit strings: they are epoch times, which could be misparsed as ISO 8601's basic format.
            timestamp = datetime.datetime.fromisoformat("" if str(value)[:9].isdigit() and len(value) > 8 else value)
        except TypeError, ValueError:
            raise InputError(
                f"{name}[{index}] is {value!r}: times are numbers, dates or ISO 8601 strings such as '2024-03-31'"
            ) from None
    if isinstance(timestamp, datetime.datetime) and timestamp.tzinfo:
        return timestamp.astimezone(datetime.UTC).replace(tzinfo=None)
    return timestamp  # type: ignore[no-any-return]
