"""Converting cells to ids: integers if all of them are plain integers, or else trimmed strings."""

import decimal
import functools
import itertools
import operator
import re
import uuid
from collections import Counter
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from recfast.data.conversion.options import MISSING_MARKERS, ConversionOptions, IdType, match_na_numbers
from recfast.data.ids import Ids, is_missing
from recfast.data.table import Column, Dictionary, Text, convert_to_objects, expand_values, to_objects
from recfast.errors import Argument, Message
from recfast.runtime.validation import Array

type IndexedIds = tuple[Ids, Array]
"""The sorted distinct ids, and each row's index into them; -1 where it is missing."""

PLAIN_INTEGER = re.compile(r"(?:0|-?[1-9][0-9]{0,19})(?:[.,]00?)?")  # 17850.0 is how spreadsheets export 17850
ANY_INTEGER = re.compile(r"[+-]?[0-9]{1,30}(?:[.,]00?)?")
ROUNDED_INTEGER = re.compile(r"[1-9][.,][0-9]+[eE]\+[0-9][0-9]")
TOTALS_LABEL = re.compile("(grand |sub)?(totals?|sum):?", re.IGNORECASE)
ITEM_MARKERS = frozenset(("NULL", "\\N", "#N/A", "<NA>"))  # a product may be called "nan", "NA" or "null"


def convert_id_columns(
    columns: list[Column], options: ConversionOptions
) -> tuple[list[IndexedIds], Array | None, dict[str, int]]:
    """Return the ids of the rows with no missing id in `columns`, those rows (None for all), and the drop counts."""
    cleaned = [_clean_cells(column, options) for column in columns]
    dictionaries, is_kept, dropped = [], None, Counter[str]()
    for column, (dictionary, causes) in zip(columns, cleaned, strict=True):
        if causes or dictionary.codes.min(initial=0) < 0:
            codes = dictionary.codes if is_kept is None else dictionary.codes[is_kept]
            counts = np.bincount(codes + 1, minlength=len(dictionary.values) + 1)
            for index, cause in [(-1, "blank"), *causes.items()]:
                dropped[f"{cause} {column.role}"] += int(counts[index + 1])
            has_id = _mask_values(dictionary, causes).codes >= 0
            is_kept = has_id if is_kept is None else is_kept & has_id
        dictionaries.append(dictionary)
    rows = None if is_kept is None else np.flatnonzero(is_kept)
    ids = [
        _encode_ids(replace(column, rows=rows), dictionary if rows is None else dictionary.select(rows), options)
        for column, dictionary in zip(columns, dictionaries, strict=True)
    ]
    return ids, rows, dict(+dropped)


def convert_optional_ids(column: Column, options: ConversionOptions) -> IndexedIds:
    """Return the ids of `column`, which may have missing values."""
    dictionary, causes = _clean_cells(column, options)
    return _encode_ids(column, _mask_values(dictionary, causes).select(None), options)


def _mask_values(dictionary: Dictionary, indices: dict[int, str]) -> Dictionary:
    codes = np.arange(len(dictionary.values), dtype=np.int32)
    codes[list(indices)] = -1
    return dictionary._replace(codes=expand_values(codes, dictionary.codes, -1))


def _clean_cells(column: Column, options: ConversionOptions) -> tuple[Dictionary, dict[int, str]]:
    """Return the cells with their strings trimmed, and the text of each missing value by its dictionary index."""
    values, codes = column.to_dictionary(options.threads, presort=True)
    na_values = options.get_na_values(column)
    if values.dtype.kind in "iuf":
        missing = np.flatnonzero(np.isnan(values) | match_na_numbers(values, na_values)).tolist()
        causes = {index: "blank" if np.isnan(values[index]) else f"{values[index]:g}" for index in missing}
        return Dictionary(values, codes), causes
    cells: list[Any] = convert_to_objects(values).tolist()
    are_strings = all(isinstance(chunk, Text) for chunk in column.chunks)
    cells = list(map(str.strip if are_strings else _clean_object, cells))
    keys = cells if are_strings else list(map(_make_hashable, cells))
    if na_values is None:
        na_values = set(_get_marker_case_variants().intersection(keys))
        if na_values and column.role in ("item", "id"):
            unmarked = [str(cell) for cell, key in zip(cells, keys, strict=True) if key != "" and key not in na_values]
            if not unmarked or _find_non_integers(unmarked, options.id_types.get(column.role)):
                na_values &= ITEM_MARKERS if column.role == "item" else set()
    present_markers = {"", *na_values}.intersection(keys)
    missing = list(
        itertools.compress(itertools.count(), map(present_markers.__contains__, keys if present_markers else ()))
    )
    return Dictionary(to_objects(cells), codes), {index: str(cells[index]) or "blank" for index in missing}


@functools.cache
def _get_marker_case_variants() -> frozenset[str]:
    """Return the markers in every letter case, which is cheaper than lowercasing every id."""
    cases = (itertools.product(*zip(marker, marker.upper(), strict=True)) for marker in MISSING_MARKERS)
    return frozenset(map("".join, itertools.chain.from_iterable(cases)))


def _make_hashable(cell: Any) -> Any:
    return cell if isinstance(cell, str | int | float) else None


def _clean_object(cell: Any) -> Any:
    if isinstance(cell, bytes | uuid.UUID):
        cell = cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell)
    if isinstance(cell, str):
        return str.strip(cell)
    if isinstance(cell, np.integer) or (isinstance(cell, decimal.Decimal) and cell.is_finite() and cell == int(cell)):
        return int(cell)
    return "" if is_missing(cell) else cell


def _find_non_integers(strings: Any, id_type: IdType) -> list[str]:
    """Return up to two of `strings` that are not integers."""
    pattern = ANY_INTEGER if id_type is int else PLAIN_INTEGER
    return list(itertools.islice(itertools.filterfalse(pattern.fullmatch, strings), 2))


def _encode_ids(column: Column, dictionary: Dictionary, options: ConversionOptions) -> IndexedIds:
    values, codes = dictionary
    id_type = options.id_types.get(column.role)
    cells: Any = values
    if values.dtype.kind not in "iu" or id_type is str:
        cells = _convert_values(column, dictionary, id_type)
    if len(cells) and isinstance(cells[0], str) and all(itertools.starmap(operator.lt, itertools.pairwise(cells))):
        return Ids(to_objects(cells)), codes
    ids, indices = Ids.encode(column.role, cells, options.threads)
    is_identity = np.array_equal(indices, np.arange(len(indices)))
    return ids, codes if is_identity else expand_values(indices, codes, -1, options.threads)


def _convert_values(column: Column, dictionary: Dictionary, id_type: IdType) -> list[Any]:
    def reject_value(index: int, problem: str, hint: Message | None = None) -> NoReturn:
        column.reject(int(np.argmax(dictionary.codes == index)), problem, hint)

    cells: list[Any] = convert_to_objects(dictionary.values).tolist()
    types = set(map(type, cells))
    for index, cell in enumerate(cells if types - {str, int} else ()):
        if isinstance(cell, float | np.floating):
            if not (float(cell).is_integer() and abs(cell) < 2 ** (np.finfo(type(cell)).nmant + 1)):
                reject_value(index, "is a float, and not an exact integer", "store the ids as integers or strings")
            cells[index] = int(cell)
        elif type(cell) not in (str, int):
            reject_value(index, "is not a scalar id", "ids are integers or strings")
    strings = cells if types == {str} else list(map(str, cells))
    if id_type is str or (id_type is None and column.has_string_type and str in types):
        return strings
    if not (non_integers := _find_non_integers(strings, id_type)):
        integers = [int(text) if text.isdigit() else int(re.split("[.,]", text)[0]) for text in strings]
        low, high = min(integers, default=0), max(integers, default=0)
        if (low >= -(2**63) and high < 2**63) or (low >= 0 and high < 2**64):
            return integers
        non_integers = [strings[integers.index(high if high >= 2**63 else low)]]
    index = strings.index(non_integers[0])
    # A header or a totals row that was parsed as data would turn a column of integers into strings.
    if len(non_integers) == 1 and len(strings) > 1:
        if TOTALS_LABEL.fullmatch(non_integers[0]):
            reject_value(index, "looks like a row of totals", "remove it")
        if column.is_headerless and dictionary.codes[0] == index and not re.search(r"\d", non_integers[0]):
            reject_value(
                index, "looks like a header", t"omit {Argument('names')}, and use the column names in the file"
            )
    if id_type is int:
        reject_value(index, "is not a 64-bit integer, which the id type requires")
    if "+" in "".join(strings) and (rounded := next(filter(ROUNDED_INTEGER.fullmatch, strings), None)):
        hint = t"export the ids again as text; if this is the literal id, pass {Argument(f'{column.role}_type', str)}"
        reject_value(strings.index(rounded), "looks like a long id that lost digits", hint)
    return strings
