"""Reading events from files."""

from collections.abc import Mapping, Sequence
from typing import Any

from recfast.data.columns import ColumnChoice, ColumnRequest
from recfast.data.conversion.events import convert_events
from recfast.data.conversion.options import ConversionOptions, IdType, MissingValues
from recfast.data.ids import Ids, IdsLike
from recfast.data.interactions import Interactions
from recfast.data.readers.paths import Paths
from recfast.data.readers.source import FileOptions
from recfast.data.readers.table import read_table


def read_interactions(
    path: Paths,
    user: str | None = None,
    item: str | None = None,
    rating: ColumnChoice = None,
    weight: ColumnChoice = None,
    time: ColumnChoice = None,
    catalogue: IdsLike | None = None,
    *,
    event_type: ColumnChoice = None,
    event_weights: Mapping[Any, float] | None = None,
    session: ColumnChoice = None,
    na_values: MissingValues = None,
    user_type: IdType = None,
    item_type: IdType = None,
    sep: str | None = None,
    encoding: str = "utf-8",
    names: Sequence[str] | None = None,
    quotes: bool = True,
    escape: str | None = None,
    escape_formulas: bool = True,
    sheet: str | int | None = None,
    decimal: str | None = None,
    time_format: str | None = None,
    threads: int | None = None,
) -> Interactions:
    """Read one event per row of delimited text, JSON (either may be gzipped), Parquet or a spreadsheet.

    Rows without a user or an item id are dropped, and counted in `n_dropped` and `dropped`.

    Args:
        path: A file, a directory, a pattern such as "logs/*.csv", or a list of them.
        user, item, rating, weight, time, event_type: Column names. None detects the column by its recognized
            names, and False disables the role.
        event_weights: The weight of each event type, which extends or overrides the defaults.
        session: The column of an order, invoice or visit id. It is never auto-detected.
        na_values: The values that mean "missing", replacing the defaults: a list for every column, or a
            mapping from a column's name or role to a list.
        catalogue: Every item, in tie-breaking order. If these are strings, so are the file's item ids.
        user_type, item_type: `int` or `str`; by default ids are integers if all of them are plain integers.
        sep: The separator; by default whichever of tab, `::`, `;`, `,` and `|` matches the header.
        encoding: The text encoding, which is never auto-detected.
        names: The column names of a file that has no header.
        quotes: False if the file's double quotes are plain text, as in some tab-separated files.
        escape: The character that escapes a quote, such as a backslash; by default a quote is doubled.
        escape_formulas: Whether to remove the apostrophe that an export puts before text such as `=A1` or `-x`.
        sheet: The name of a sheet, or its index from 0, if a workbook has several with these columns.
        decimal: "." or ",", for ambiguous numbers such as 1,234.
        time_format: A `strptime` format, for ambiguous dates such as 03/04/2024.
        threads: The number of threads.
    """
    catalogue_ids = (
        catalogue if catalogue is None or isinstance(catalogue, Ids) else Ids.distinct("catalogue", catalogue)
    )
    if item_type is None and catalogue_ids is not None and catalogue_ids.are_strings:
        item_type = str
    id_types = {"user": user_type, "item": item_type}
    options = ConversionOptions(id_types, na_values, decimal, time_format, event_weights, threads)
    roles = {"user": user, "item": item, "rating": rating, "weight": weight, "time": time}
    request = ColumnRequest(roles | {"event_type": event_type, "session": session})
    file_options = FileOptions(sep, encoding, names, quotes, sheet, escape, escape_formulas)
    table = read_table(path, file_options, request, threads)
    data = Interactions(**convert_events(table, options))
    return data if catalogue_ids is None else data.with_catalogue(catalogue_ids)
