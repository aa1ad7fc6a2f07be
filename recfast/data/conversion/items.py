"""Converting a table to the columns of an item table, with one row per id."""

import datetime
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from recfast.data.conversion.ids import convert_id_columns
from recfast.data.conversion.numbers import convert_numbers
from recfast.data.conversion.options import ConversionOptions
from recfast.data.ids import Ids, is_missing
from recfast.data.table import Column, Table, convert_to_objects, expand_values, to_objects
from recfast.errors import Argument
from recfast.runtime.validation import Array

MAPPING_SENTINEL = object()
"""Replaces a cell that is, or contains, a mapping."""


class ItemColumns(NamedTuple):
    """Lists of cells by column name, in the order of each id's first row. The id column holds `Ids`."""

    id_name: str
    columns: dict[Any, Any]
    n_dropped: int


def convert_items(
    table: Table, names: Sequence[str], numbers: Sequence[str], options: ConversionOptions, repeated: str
) -> ItemColumns:
    """Convert the extra columns of `table`, which are called `names`. Rows without an id are dropped and counted."""
    id_column, *extras = table.columns.values()
    options.check_na_columns(table.columns.values(), table.unused_columns)
    ((ids, index),), rows, dropped = convert_id_columns([id_column], options)
    first_rows = np.unique(index, return_index=True)[1]
    order, columns = np.argsort(first_rows), {}
    for name, column in zip(names, (replace(extra, rows=rows) for extra in extras), strict=True):
        if name in numbers:
            cells = [None if cell != cell else cell for cell in convert_numbers(column, options).tolist()]
        else:
            cells = convert_text(column, options.get_na_values(column))
            if MAPPING_SENTINEL in cells:
                column.reject(cells.index(MAPPING_SENTINEL), "contains a mapping", "pass a string or a list of strings")
        if len(ids) < len(index) and repeated == "commonest":
            item_values = _find_modes(cells, index, len(ids))
        else:
            item_values = [cells[row] for row in first_rows.tolist()]
            for row, first_row in enumerate(first_rows[index].tolist() if len(ids) < len(index) else ()):
                if cells[row] != cells[first_row]:
                    first_label = column.get_location(first_row).label
                    problem = f"differs from the value for item {ids[index[row]]!r} in {first_label}"
                    file_hint = (
                        t", or pass {Argument('repeated', 'commonest')}" if column.get_location(row).file else ""
                    )
                    column.reject(row, problem, t"keep one row per item{file_hint}")
        columns[name] = [item_values[item_index] for item_index in order.tolist()]
    return ItemColumns(id_column.name, columns | {id_column.name: Ids(ids.take(order))}, sum(dropped.values()))


def convert_text(column: Column, na_values: set[Any] | None = None) -> list[Any]:
    """Return the cells as trimmed strings, as tuples where they are lists, and as None where they are missing."""

    def convert_cell(cell: Any) -> Any:
        if isinstance(cell, str | bytes):
            return (cell if isinstance(cell, str) else cell.decode(errors="replace")).strip() or None
        if isinstance(cell, Mapping):
            return MAPPING_SENTINEL
        if isinstance(cell, Iterable):
            parts = tuple(part for part in map(convert_cell, cell) if part is not None)
            return MAPPING_SENTINEL if MAPPING_SENTINEL in parts else parts
        if isinstance(cell, float | np.floating) and float(cell).is_integer():  # an integer that was upcast to float
            return str(int(cell))
        if is_missing(cell):
            return None
        return cell.isoformat() if isinstance(cell, datetime.date) else str(cell)

    values, codes = column.to_dictionary(1)
    cells = [None if cell in (na_values or ()) else cell for cell in map(convert_cell, convert_to_objects(values))]
    return list(expand_values(to_objects(cells), codes, None))


def _find_modes(cells: list[Any], index: Array, n_ids: int) -> list[Any]:
    """Return each id's most frequent value. Ties are broken by sort order, independently of row order."""
    counts = Counter(pair for pair in zip(index.tolist(), cells, strict=True) if pair[1] is not None)
    item_values: list[Any] = [None] * n_ids
    for item_index, cell in sorted(counts, key=lambda pair: (-counts[pair], str(pair[1])), reverse=True):
        item_values[item_index] = cell
    return item_values
