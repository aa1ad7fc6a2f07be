"""Inferring which columns of an item table are features."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from recfast.data.columns import COLUMN_ALIASES, ColumnRequest, normalize_name
from recfast.data.conversion.items import MAPPING_SENTINEL, convert_text
from recfast.data.readers.paths import Paths, find_files
from recfast.data.readers.source import FileOptions
from recfast.data.readers.table import read_table
from recfast.data.table import count_cells

SAMPLE_ROW_COUNT = 5000
NAME_PREFIX = "(?:item|product|movie|article|book|track|song|game|video|service|display|original|short|long|main|sub)?"
TITLE_PATTERNS = (
    f"{NAME_PREFIX}title",
    f"{NAME_PREFIX}name",
    "headline|label|item|product|movie|book|song",
    f"{NAME_PREFIX}desc(ription)?",
)
COLUMN_TYPE_PATTERNS = {
    "text": f"{NAME_PREFIX}(desc|description|summary|overview|synopsis|abstract|plot|text|body|details|tagline)",
    "tags": f"{NAME_PREFIX}(tags?|genres?|keywords?|labels|topics?|categories|authors|actors|cast)",
    "categories": f"{NAME_PREFIX}(category|brand|type|family|department|group|class|author|artist|director|colou?r)",
}
# Words in a column name that mark it as metadata, regardless of its values.
METADATA_NAME = re.compile(
    r"\b(id|ids|no|code|sku|url|uri|link|image|img|path|date|time|price|cost|stock|status|currency|unnamed)\b"
)
NON_TEXT_VALUE = re.compile(
    r"[\W\d_]*|\w+://\S+|www\.\S+|\S+@\S+|\S+\.(jpe?g|png|gif|webp)|true|false|yes|no|n/?a", re.I
)
AMOUNT_OR_DATE = re.compile(r"([A-Z]{3} ?)?[\W\d]+([^\W\d]{1,4}[\W\d]*)?|\w{3,9} \d\d?, \d{4}")


def guess_item_columns(
    path: Paths,
    id: str | None = None,
    *,
    sep: str | None = None,
    encoding: str = "utf-8",
    names: Sequence[str] | None = None,
    quotes: bool = True,
    escape: str | None = None,
    sheet: str | int | None = None,
    threads: int | None = None,
) -> dict[str, Any]:
    """Infer the `id`, `title`, `text`, `tags` and `categories` arguments of `read_item_features` for `path`.

    Columns are classified by their names and by the first rows of the first file. Numbers, dates, codes and URLs are
    never selected. In an event log, where most columns describe the event, only recognized names are used. `id` names
    the id column, and the other arguments are those of `read_interactions`.
    """
    return guess_columns(path, id, FileOptions(sep, encoding, names, quotes, sheet, escape), threads)


def guess_columns(path: Paths, id: str | None, options: FileOptions, threads: int | None) -> dict[str, Any]:
    """Implement `guess_item_columns`, with the file arguments in `options`."""
    table = read_table(find_files(path)[0], options, ColumnRequest({"id": id}, None), threads, SAMPLE_ROW_COUNT)
    rows = np.arange(min(SAMPLE_ROW_COUNT, sum(map(count_cells, table.columns["id"].chunks))))
    samples = {column.name: convert_text(replace(column, rows=rows)) for column in table.columns.values()}
    header, id_name = list(samples), table.columns["id"].name
    ids = samples.pop(id_name)
    user_aliases = {name for group in COLUMN_ALIASES["user"] for name in group}
    is_event_log = len(set(ids)) < 0.8 * len(ids) or any(normalize_name(name) in user_aliases for name in header)
    samples = {
        name: [cell for cell in cells if cell] for name, cells in samples.items() if MAPPING_SENTINEL not in cells
    }
    nonempty_columns = [name for name, cells in samples.items() if cells]

    title = next(
        (
            name
            for pattern in TITLE_PATTERNS
            for name in nonempty_columns
            if re.fullmatch(pattern, normalize_name(name))
        ),
        None,
    )
    column_types = {
        name: "text" if name == title else _infer_column_type(name, samples[name], is_event_log)
        for name in nonempty_columns
    }
    columns_by_type = {
        column_type: [name for name in nonempty_columns if column_types[name] == column_type]
        for column_type in COLUMN_TYPE_PATTERNS
    }
    return {"id": id_name, "title": title or next(iter(columns_by_type["text"]), None), **columns_by_type}


def _infer_column_type(name: str, cells: list[Any], is_event_log: bool) -> str | None:
    """Return "text", "tags", "categories" or None for the column `name`, given its non-missing `cells`."""
    type_by_name = next(
        (
            column_type
            for column_type, pattern in COLUMN_TYPE_PATTERNS.items()
            if re.fullmatch(pattern, normalize_name(name))
        ),
        None,
    )
    spaced_name = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name).casefold()
    if type_by_name is None and (is_event_log or METADATA_NAME.search(spaced_name)):
        return None
    if any(isinstance(cell, tuple) for cell in cells):
        strings = [part for cell in cells if isinstance(cell, tuple) for part in cell if isinstance(part, str)]
        if type_by_name == "text":
            return "text"
        return "tags" if type_by_name or strings else None
    has_list_syntax = sum("|" in cell or cell.startswith("['") for cell in cells) > 0.1 * len(cells)
    if type_by_name:
        return "tags" if type_by_name == "categories" and has_list_syntax else type_by_name
    if sum(bool(NON_TEXT_VALUE.fullmatch(cell) or AMOUNT_OR_DATE.fullmatch(cell)) for cell in cells) > 0.5 * len(cells):
        return None
    parts = [part.strip() for cell in cells for part in re.split("[|,;]", cell)]
    if has_list_syntax or (len(parts) > 1.3 * len(cells) and len(set(parts)) <= 0.5 * len(parts)):
        return "tags"
    if len(set(cells)) <= 0.5 * len(cells):
        return "categories" if len(set(cells)) > 1 else None
    return "text" if sum(" " in cell for cell in cells) > 0.5 * len(cells) else None
