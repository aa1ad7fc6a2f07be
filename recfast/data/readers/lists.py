"""Reading a list of ids from a file."""

from collections.abc import Sequence
from typing import Literal

from recfast.data.columns import ColumnRequest
from recfast.data.conversion.ids import convert_id_columns
from recfast.data.conversion.options import ConversionOptions, IdType, MissingValues
from recfast.data.ids import Ids
from recfast.data.readers.paths import Paths
from recfast.data.readers.source import FileOptions
from recfast.data.readers.table import read_table
from recfast.runtime.validation import check_choice


def read_ids(
    path: Paths,
    role: Literal["item", "user"] = "item",
    id_type: IdType = None,
    *,
    column: str | None = None,
    na_values: MissingValues = None,
    sep: str | None = None,
    encoding: str = "utf-8",
    names: Sequence[str] | None = None,
    quotes: bool = True,
    escape: str | None = None,
    escape_formulas: bool = True,
    sheet: str | int | None = None,
) -> Ids:
    """Read the distinct ids of a one-column file, or of a table's id column, in order of first appearance.

    A one-column file needs no header: its first line is an id unless it is `column` or a recognized name for `role`.
    Missing values are skipped. `id_type` is `int` or `str`. The other arguments are those of `read_interactions`.
    """
    key = "id" if check_choice("role", role, ("item", "user")) == "item" else "user"
    options = ConversionOptions({key: id_type}, na_values)
    file_options = FileOptions(sep, encoding, names, quotes, sheet, escape, escape_formulas)
    table = read_table(path, file_options, ColumnRequest({key: column}, is_id_list=True), None)
    ((ids, index),), _, _ = convert_id_columns([table.columns[key]], options)
    return Ids.without_repeats(key, ids.values[index])
