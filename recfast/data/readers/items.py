"""Reading item tables from files."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

from recfast.data.columns import ColumnRequest, normalize_name
from recfast.data.conversion.items import ItemColumns, convert_items
from recfast.data.conversion.options import ConversionOptions, IdType, MissingValues
from recfast.data.features.encoders import NumberEncoder
from recfast.data.features.item_features import ItemFeatures, as_column_list, get_encoders
from recfast.data.readers.guess import guess_columns
from recfast.data.readers.paths import Paths, find_files
from recfast.data.readers.source import FileOptions
from recfast.data.readers.table import read_table
from recfast.errors import Argument, InputError
from recfast.runtime.validation import check_choice


def read_item_features(
    path: Paths,
    id: str | None = None,
    text: str | Sequence[str] = (),
    tags: str | Sequence[str] = (),
    categories: str | Sequence[str] = (),
    numbers: str | Sequence[str] = (),
    *,
    title: str | None = None,
    groups: str | Sequence[str] = (),
    id_type: IdType = None,
    repeated: Literal["error", "commonest"] = "error",
    tag_separator: str | None = None,
    max_terms: int | None = None,
    min_items_per_term: int | None = None,
    longest_phrase: int = 2,
    stop_words: str | Sequence[str] | None = "english",
    na_values: MissingValues = None,
    sep: str | None = None,
    encoding: str = "utf-8",
    names: Sequence[str] | None = None,
    quotes: bool = True,
    escape: str | None = None,
    escape_formulas: bool = True,
    sheet: str | int | None = None,
    decimal: str | None = None,
    threads: int | None = None,
) -> ItemFeatures:
    """Read one item per row from `path`, in any format that `read_interactions` supports.

    If `text`, `tags`, `categories` and `numbers` are all empty, `guess_item_columns` selects the columns. Rows with a
    missing id are dropped, and counted in `n_dropped`. Identical rows of one id are merged. Conflicting rows raise an
    error, unless `repeated="commonest"`, which selects each column's most frequent non-missing value. `id_type` is
    `int` or `str`. The file arguments are those of `read_interactions`, and the rest those of
    `ItemFeatures.from_frame`.
    """
    conversion = ConversionOptions({"id": id_type}, na_values, decimal, threads=threads)
    check_choice("repeated", repeated, ("error", "commonest"))
    files, options = find_files(path), FileOptions(sep, encoding, names, quotes, sheet, escape, escape_formulas)
    source = f"{files[0]} and {len(files) - 1:,} more" if len(files) > 1 else str(files[0])
    if not any(map(as_column_list, (text, tags, categories, numbers))):
        inferred = guess_columns(files, id, options, threads)
        group_columns = set(map(normalize_name, as_column_list(groups)))
        text, tags, categories = (
            [name for name in inferred[column_type] if normalize_name(name) not in group_columns]
            for column_type in ("text", "tags", "categories")
        )
        title = title or inferred["title"]
        if not (text or tags or categories or title or groups):
            hint = t"select one with {Argument('text')}, {Argument('tags')} or {Argument('numbers')}"
            raise InputError(
                f"{source} has no column that is detected as text, tags or categories", file=str(files[0]), hint=hint
            )
    string_columns = [name for argument in (text, tags, categories, title, groups) for name in as_column_list(argument)]
    items = read_item_columns(files, id, string_columns, options, as_column_list(numbers), conversion, repeated)
    try:
        features = ItemFeatures.from_frame(
            items.columns,
            items.id_name,
            text,
            tags,
            categories,
            numbers,
            title=title,
            groups=groups,
            tag_separator=tag_separator,
            max_terms=max_terms,
            min_items_per_term=min_items_per_term,
            longest_phrase=longest_phrase,
            stop_words=stop_words,
        )
    except InputError as error:
        raise error.with_context(f"{source}: ", file=str(files[0])) from None
    return replace(features, n_dropped=items.n_dropped)


def read_item_columns(
    path: Paths,
    id: str | None,
    text: Sequence[str],
    options: FileOptions,
    numbers: Sequence[str] = (),
    conversion: ConversionOptions | None = None,
    repeated: str = "error",
) -> ItemColumns:
    """Read the `id`, `text` and `numbers` columns of an item table, in the order of each id's first row."""
    request = ColumnRequest({"id": id}, list(dict.fromkeys([*text, *numbers])))
    conversion = conversion or ConversionOptions()
    table = read_table(path, options, request, conversion.threads)
    return convert_items(table, request.extra_columns or (), numbers, conversion, repeated)


def read_item_rows(
    path: Paths,
    features: ItemFeatures,
    na_values: MissingValues = None,
    decimal: str | None = None,
    **file_options: Any,
) -> dict[str, Any]:
    """Read the columns that `features` was built from, as a frame for `update_items`."""
    if features.id_column is None:
        raise InputError("the features were built from a matrix, so a file cannot extend them")
    numbers = [encoder.column for encoder in get_encoders(features) if isinstance(encoder, NumberEncoder)]
    string_columns = [
        *(encoder.column for encoder in get_encoders(features)),
        *features.groups,
        *as_column_list(features.title_column),
    ]
    conversion = ConversionOptions({"id": str if features.ids.are_strings else int}, na_values, decimal)
    items = read_item_columns(
        path, features.id_column, string_columns, FileOptions(**file_options), numbers, conversion, "commonest"
    )
    return items.columns
