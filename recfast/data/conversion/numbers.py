"""Parsing numbers with a decimal point or comma. An ambiguous format raises an error that requests `decimal=`."""

import contextlib
import numbers
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any, NoReturn

import numpy as np

from recfast.data.conversion.options import MISSING_MARKERS, ConversionOptions, match_na_numbers
from recfast.data.ids import is_missing
from recfast.data.table import Column, convert_to_objects, expand_values
from recfast.errors import Argument, Message
from recfast.runtime.validation import Array

MISSING_NUMBER_MARKERS = MISSING_MARKERS | {"unknown", "?", "-", "--", "\u2013", "\u2014"}
# Each pattern applies to a column's distinct strings, joined with newlines.
CURRENCY = re.compile(r"^([+-]?)[$€£¥₹] ?(?=[+-]?[\d.,]*\d)|(?<=\d) ?[$€£¥₹]$", re.MULTILINE)
ACCOUNTING_NEGATIVE = re.compile(r"^\((\S?[\d.,]+)\)$|^([\d.,]+)-$", re.MULTILINE)
CHARACTER_REPLACEMENTS = str.maketrans(
    {"\u2212": "-", "\u2013": "-", "\u00a0": " ", "\u202f": " ", "\u2019": " ", "'": " "}
)
CHARACTER_REPLACEMENTS |= {0xFEE0 + ord(character): character for character in "0123456789+-.,"}  # full-width forms
NUMBER = (
    r"[+-]?(?:(?:\d+{point}?\d*|{point}\d+)(?:[eE][+-]?\d+)?|[1-9]\d{{0,2}}(?:[{group} ]\d{{3}})+(?:{point}\d*)?)|nan"
)
GROUPED_NUMBER = r"[+-]?[1-9]\d{{0,2}}(?:[{0}]\d{{3}})+(?:[^{0}\d\n]\d*)?"
BOOLEAN_LITERALS = {"true": "1", "false": "0"}

type RejectCallback = Callable[[int, str, Message | None], NoReturn]


def convert_numbers(column: Column, options: ConversionOptions, keeps_integers: bool = False) -> Array:
    """Return finite floats, with NaN for missing cells; or int64 if `keeps_integers` and every cell is an integer."""
    na_values, array = options.get_na_values(column), column.to_array()
    if array is None or array.dtype.kind not in "biuf":
        array = _convert_cells(column, options, na_values, keeps_integers)
    if keeps_integers and array.dtype.kind in "iu" and not (na_values or np.ma.is_masked(array)):
        return array.astype(np.int64 if array.max(initial=0) < 2**63 else np.float64, copy=False)
    is_finite = array.dtype.kind != "f"
    dtype = np.float32 if array.dtype == np.float32 else np.float64
    floats: Array = np.ma.filled(array.astype(dtype, copy=False), np.nan)
    if na_values:
        floats[match_na_numbers(floats, na_values)] = np.nan
    if not is_finite and np.isinf(floats).any():
        column.reject(int(np.argmax(np.isinf(floats))), "is not a finite number")
    return floats


def _convert_cells(
    column: Column, options: ConversionOptions, na_values: set[Any] | None, keeps_integers: bool
) -> Array:
    values, codes = column.to_dictionary(options.threads)

    def reject_value(index: int, problem: str, hint: Message | None = None) -> NoReturn:
        if column.role == "time" and problem == "is not a finite number":  # a timestamp cannot be missing
            hint = "write every time as a number, or every time as a date"
        column.reject(int(np.argmax(codes == index)), problem, hint)

    def normalize_literal(text: str) -> str:
        is_marker = text.casefold() in MISSING_NUMBER_MARKERS if na_values is None else text in na_values
        return "nan" if is_marker or not text else BOOLEAN_LITERALS.get(text.casefold(), text).replace("nan", "?")

    cells: list[Any] = convert_to_objects(values).tolist()
    non_strings = {index: cell for index, cell in enumerate(cells) if not isinstance(cell, str)}
    for index, cell in non_strings.items():
        if not (is_missing(cell) or isinstance(cell, numbers.Real | Decimal | np.bool_)):
            reject_value(index, "is not a finite number")
        cells[index] = "0"
    strings = [
        text if text[-1:].isdigit() and not na_values else normalize_literal(text) for text in map(str.strip, cells)
    ]
    text = "\n".join(strings)
    if text.count("\n") >= max(len(strings), 1):
        reject_value(next(index for index, cell in enumerate(strings) if "\n" in cell), "is not a finite number")
    text = _normalize_numbers(text, options.decimal, column.separator, reject_value)
    parsed = text.split("\n") if strings else []
    for index, cell in non_strings.items():
        if is_missing(cell):
            parsed[index] = "nan"
        else:
            parsed[index] = str(int(cell) if isinstance(cell, numbers.Integral | np.bool_) else float(cell))
    if keeps_integers and codes.min(initial=0) >= 0:
        with contextlib.suppress(ValueError, OverflowError):
            return expand_values(np.array(list(map(int, parsed)), np.int64), codes, 0, options.threads)
    return expand_values(np.fromiter(map(float, parsed), np.float64, len(parsed)), codes, np.nan, options.threads)


def _normalize_numbers(text: str, decimal: str | None, separator: str | None, reject: RejectCallback) -> str:
    """Rewrite `text`, which has one number per line, in the format that `float` parses."""

    def find_line(pattern: str) -> int | None:
        match = re.search(pattern, text, re.MULTILINE | re.ASCII)
        return text.count("\n", 0, match.start()) if match else None

    if ")" in text or "-\n" in text or text.endswith("-"):
        text = ACCOUNTING_NEGATIVE.sub(r"-\1\2", text)
    if not text.isascii() or "'" in text or "$" in text:
        text = CURRENCY.sub(r"\1", text.translate(CHARACTER_REPLACEMENTS))
    for mark, other in (".,", ",.") if decimal is None else ():
        if mark in text and other not in text and find_line(f"^[^{mark}\n]*[{mark}][^{mark}\n]*$") is None:
            decimal = other  # `mark` never occurs just once in a number, so it separates thousands
    # The default decimal mark is a point, except in semicolon-separated files, which come from decimal-comma locales.
    if decimal is None and (ambiguous_line := find_line("," if "," in text or separator != ";" else r"\.")) is not None:
        decimal = next(
            (mark for mark in ".," if find_line(f"^(?!{GROUPED_NUMBER.format(mark)}$).*[{mark}]") is not None), None
        )
        # One cell that contradicts the file's convention must not scale the others by 1,000.
        is_unconventional = (separator, decimal) in ((";", "."), (",", ","))
        if is_unconventional and (grouped_line := find_line(r"^[+-]?[1-9]\d{0,2},\d{3}$")) is not None:
            decimal, ambiguous_line = None, grouped_line
        if decimal is None:
            hint = t"pass {Argument('decimal', '.')} or {Argument('decimal', ',')}"
            reject(ambiguous_line, "has an ambiguous decimal mark or thousands separator", hint)
    point, group = (",", ".") if decimal == "," else (".", ",")
    if (
        text
        and (invalid_line := find_line(f"^(?!(?:{NUMBER.format(point=re.escape(point), group=group)})$)")) is not None
    ):
        reject(
            invalid_line, "is not a finite number", t"if it marks a missing value, add it to {Argument('na_values')}"
        )
    return text.replace(group, "").replace(" ", "").replace(point, ".")
