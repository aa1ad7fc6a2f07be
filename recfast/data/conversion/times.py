"""Converting cells to timestamps: numbers, or dates in UTC. An ambiguous format raises an error."""

import datetime
import itertools
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from recfast.data.conversion.dates import NOT_A_TIME, Grammar, compile_time_format, get_default_grammars, parse_dates
from recfast.data.conversion.numbers import convert_numbers
from recfast.data.conversion.options import ConversionOptions
from recfast.data.ids import is_missing
from recfast.data.packed_ids import PackedStrings
from recfast.data.table import Column, Dictionary, Text, convert_to_objects, count_cells, expand_values, to_objects
from recfast.data.timestamps import UNIX_UNITS, estimate_typical_time, infer_unix_unit
from recfast.errors import Argument
from recfast.kernels.indexing import factorize
from recfast.runtime.parallel import run_tasks
from recfast.runtime.validation import Array

NUMBER = re.compile(r"[+-]?(\d*[.,]?\d+([eE][+-]?\d+)?|\d{1,3}([.,\s]\d{3})+([.,]\d+)?)")
COMPACT_FORMATS = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
COMPACT_YEARS = range(1970, 2100)  # as Unix seconds, ten such digits would start in 2032
ROWS_PER_TASK = 1 << 16
MISSING_TIME = t"is not a timestamp, which every event requires: supply one, or pass {Argument('time', False)}"


def convert_times(column: Column, options: ConversionOptions, source_starts: Sequence[int]) -> Array:
    """Return int64 or float64 numbers, or datetime64. `source_starts` has the first kept row of each file."""
    first_chunk = next(iter(column.chunks), None)
    is_datetime = isinstance(first_chunk, np.ndarray) and first_chunk.dtype.kind == "M"
    if is_datetime and (array := column.to_array()) is not None:
        if (is_null := np.ma.getmaskarray(array) | np.isnat(np.asarray(array))).any():
            column.reject(int(np.argmax(is_null)), MISSING_TIME)
        return np.asarray(array).astype(array.dtype if array.dtype == "M8[ns]" else "M8[us]", copy=False)
    if options.time_format is not None:
        return _parse_column(column, options.time_format, options.threads)
    first = column.get_cell(0)
    if first is None and (any(map(count_cells, column.chunks)) if column.rows is None else len(column.rows)):
        column.reject(0, MISSING_TIME)
    if isinstance(first, datetime.date) or (isinstance(first, str) and not NUMBER.fullmatch(first)):
        return _parse_column(column, None, options.threads)
    times = convert_numbers(column, options, keeps_integers=True)
    if times.dtype.kind == "f":
        if np.isnan(times).any():
            column.reject(int(np.argmax(np.isnan(times))), MISSING_TIME)
        is_integral = (times == np.floor(times)).all() and np.abs(times).max(initial=0) < 2**53
        times = times.astype(np.int64 if is_integral else np.float64, copy=False)
    if (dates := _read_compact_dates(column, times, options.threads)) is not None:
        return dates
    _check_single_unix_unit(column, times, source_starts)
    return times


def join_date_and_time(date: Column, time_of_day: Column, has_format: bool, threads: int | None) -> Column:
    """Return a column whose cells are `date`, a space and `time_of_day`."""
    dates, date_codes = _format_cells(date.to_dictionary(threads))
    time_strings, time_codes = _format_cells(time_of_day.to_dictionary(threads))
    pairs, codes = factorize((date_codes + 1).astype(np.int64) << 32 | (time_codes + 1), threads)
    days, times = ["", *(text.removesuffix("T00:00:00") for text in dates)], ["", *time_strings]
    # A time of day requires a colon, except for 093000 with a date like 20240131: a bare number may be a duration.
    if not has_format and all(re.fullmatch(r"(\d{8})?", day) for day in days) and max(map(len, times)) in (5, 6):
        times = [re.sub(r"^(\d\d)(\d\d)(\d\d)$", r"\1:\2:\3", text and text.zfill(6)) for text in times]
    times = [text if ":" in text or has_format else f"[{text}]" for text in times]
    joined = [f"{days[pair >> 32].strip()} {times[pair & 0xFFFFFFFF].strip()}" for pair in pairs.tolist()]
    return replace(date, name=f"{date.name} + {time_of_day.name}", chunks=[Dictionary(to_objects(joined), codes)])


def _format_cells(dictionary: Dictionary) -> tuple[list[str], Array]:
    def format_cell(cell: Any) -> str:
        if is_missing(cell):
            return ""
        if isinstance(cell, datetime.date | datetime.time):
            return cell.isoformat()
        return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)

    return list(map(format_cell, convert_to_objects(dictionary.values).tolist())), dictionary.codes


def _parse_column(column: Column, time_format: str | None, threads: int | None) -> Array:
    texts: list[Any] = column.chunks
    codes, is_typed = column.rows, np.zeros(0, np.bool_)
    if not all(isinstance(chunk, Text) for chunk in texts):
        dictionary = column.to_dictionary(threads)
        strings, codes = _format_cells(dictionary)
        is_typed = np.array([isinstance(cell, datetime.date) for cell in convert_to_objects(dictionary.values)], bool)
        packed = PackedStrings.from_strings(strings)
        texts = [Text(packed.offsets, packed.text)]
    batches = [
        Text(text.offsets[start : start + ROWS_PER_TASK + 1], text.data)
        for text in texts
        for start in range(0, len(text.offsets) - 1, ROWS_PER_TASK)
    ]

    starts = list(itertools.accumulate(map(count_cells, batches), initial=0))

    def parse_batches(grammar: Grammar) -> tuple[Array, bool]:
        times = np.empty(starts[-1], np.int64)

        def parse_batch(index: int) -> bool:
            times[starts[index] : starts[index + 1]], is_ambiguous = parse_dates(batches[index], grammar)
            return is_ambiguous

        return times, any(run_tasks(parse_batch, len(batches), threads))

    day_first, month_first = get_default_grammars()
    times, is_ambiguous = parse_batches(day_first if time_format is None else compile_time_format(time_format))
    if time_format is not None and is_typed.any():  # `time_format` applies to strings, not to date objects
        times[is_typed] = parse_batches(day_first)[0][is_typed]
    candidates = [times]
    if is_ambiguous and time_format is None:
        candidates.append(parse_batches(month_first)[0])
    candidates = [times if codes is None else expand_values(times, codes, NOT_A_TIME) for times in candidates]
    valid = [times for times in candidates if times.min(initial=0) != NOT_A_TIME]
    if not valid:
        _reject_date(column, max(int(np.argmin(times)) for times in candidates), time_format)
    if len(valid) > 1 and (differs := valid[0] != valid[1]).any():
        hint = t"pass {Argument('time_format')}, such as '%d/%m/%Y'"
        column.reject(int(np.argmax(differs)), "could have the day or the month first", hint)
    return valid[0].view("M8[us]")


def _reject_date(column: Column, index: int, time_format: str | None) -> None:
    if (cell := column.get_cell(index)) is None:
        column.reject(index, MISSING_TIME)
    if time_format is not None:
        column.reject(index, t"does not match {Argument('time_format', time_format)}")
    if re.search(r":\d\d\S* ([A-Z]{3,5}|\w+/\w+)$", str(cell)):
        column.reject(
            index, "has a time zone name or abbreviation, which is ambiguous", "write an offset, such as +01:00"
        )
    hint = t"pass {Argument('time_format')} as a strptime format, such as '%d/%m/%y' for 31/01/24"
    column.reject(index, "is not in a date format that can be detected unambiguously", hint)


def _read_compact_dates(column: Column, times: Array, threads: int | None) -> Array | None:
    """Return `times` as dates if all match one of `COMPACT_FORMATS`, such as 20240131; else None.

    If the column name contains "date" and at least half of the values match, any other value raises `InputError`.
    """
    if times.dtype.kind != "i" or not len(times):
        return None
    median = str(np.quantile(times[:: 1 + len(times) // 1000], 0.5, method="higher"))
    if len(median) not in COMPACT_FORMATS or int(median[:4]) not in COMPACT_YEARS:
        return None
    values, codes = factorize(times, threads)
    strings = [text if len(text) == len(median) else "" for text in map(str, values.tolist())]
    packed, time_format = PackedStrings.from_strings(strings), COMPACT_FORMATS[len(median)]
    dates, _ = parse_dates(Text(packed.offsets, packed.text), compile_time_format(time_format))
    dates = expand_values(dates, codes, 0, threads)
    if not (is_invalid := dates < 0).any():
        return dates.view("M8[us]")
    if "date" in column.name.lower() and is_invalid.mean() <= 0.5:
        column.reject(int(np.argmax(is_invalid)), f"does not match the date format {time_format} of the other rows")
    return None


def _check_single_unix_unit(column: Column, times: Array, source_starts: Sequence[int]) -> None:
    """Reject Unix times in two units: in two files, or each in at least 5% of the rows. Fewer count as outliers."""
    rows = [
        start + int(np.argmax(times[start:stop] == typical_time))
        for start, stop in zip(source_starts, [*source_starts[1:], len(times)], strict=True)
        if len(source_starts) > 1 and (typical_time := estimate_typical_time(times[start:stop])) is not None
    ]
    if len(times) > 3:
        step = 1 + len(times) // 1000
        order = np.argsort(times[::step], kind="stable") * step
        rows += [order[1 + len(order) // 20], order[-2 - len(order) // 20]]
    units = {unit: row for row in reversed(rows) if (unit := infer_unix_unit(times[row]))}
    if len(units) > 1:
        (unit, row), (other_unit, other_row) = sorted(units.items(), key=lambda pair: pair[1])[:2]
        problem = f"is in Unix {UNIX_UNITS[other_unit]}, but {times[row]} in {column.get_location(row).label} is in "
        column.reject(other_row, problem + UNIX_UNITS[unit], "convert them to one unit")
