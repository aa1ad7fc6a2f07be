"""Writing a table as CSV, JSON Lines or Parquet, in batches of rows, with pyarrow."""

import itertools
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, BinaryIO

import numpy as np

from recfast.data.arrow import to_arrow, to_text
from recfast.errors import InputError, import_optional
from recfast.runtime.atomic_file import PathLike, as_path, open_atomic
from recfast.runtime.parallel import run_chunks
from recfast.runtime.validation import Array

FORMATS = {".csv": "csv", ".tsv": "tsv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".parquet": "parquet"}
# Valid in both RE2 and `re`. SPACES is `re`'s \s, which in RE2 is only ASCII.
SPACES = "[\t-\r\x1c- \x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]*"
SIGNS, OPERATORS = "-+\uff0b\uff0d", "=@\uff1d\uff20"
FORMULA_START = f"'*(?:[\t\r]|{SPACES}[{SIGNS}{OPERATORS}])"
ESCAPED_FORMULA = f"^'({FORMULA_START})"  # group 1 replaces the match to unescape
# Text that a spreadsheet would evaluate, other than a plain number, or that a reader would unescape.
FORMULA = re.compile(rf"(?!(?![\t\r]){SPACES}[{SIGNS}]\d+(\.\d+)?\Z){FORMULA_START}")
ROW_COST = 300  # nanoseconds


@dataclass(frozen=True)
class DictionaryColumn:
    """A dictionary-encoded column: row `n` is `labels[codes[n]]`."""

    labels: Array
    codes: Array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self.labels.take(self.codes)


def infer_format(path: PathLike) -> str:
    """Return the output format for the suffix of `path`."""
    if (suffix := as_path(path).suffix.lower()) not in FORMATS:
        raise InputError(f"cannot infer the format of {path}: its suffix must be one of {', '.join(FORMATS)}")
    return FORMATS[suffix]


def write_table(
    batches: Iterable[dict[str, Any]], path: PathLike, format: str | None = None, *, escape_formulas: bool = True
) -> int:
    """Write `batches` to `path` atomically with `stream_table`, and return its result."""
    format = format or infer_format(path)
    with open_atomic(path) as stream:
        return stream_table(batches, stream, format, escape_formulas=escape_formulas)


def stream_table(
    batches: Iterable[dict[str, Any]], stream: BinaryIO, format: str, *, escape_formulas: bool = True
) -> int:
    """Write one or more `batches` of columns to `stream`. Return the number of cells escaped as formulas."""
    escaped_count, separator = 0, "\t" if format == "tsv" else ","
    try:
        if format == "parquet":
            _write_parquet(batches, stream)
        elif format == "jsonl":
            stream.writelines(itertools.chain.from_iterable(map(_format_json_lines, batches)))
        else:
            for index, columns in enumerate(batches):
                if index == 0:
                    stream.write(f"{separator.join(columns)}\n".encode())
                for name, column in _get_text_columns(columns).items() if escape_formulas else ():
                    if (is_formula := np.fromiter(map(FORMULA.match, column.labels), np.bool_)).any():
                        labels = np.where(is_formula, "'" + column.labels, column.labels)
                        columns = columns | {name: replace(column, labels=labels)}
                        escaped_count += int(is_formula[column.codes].sum())
                stream.writelines(_format_csv(columns, separator))
    except UnicodeEncodeError as error:
        invalid_character = error.object[error.start]
        raise InputError(f"an id or title contains {invalid_character!r}, which cannot be encoded as UTF-8") from None
    return escaped_count


def to_arrow_table(columns: dict[str, Any]) -> Any:
    """Convert one batch of `columns` to an Arrow table, with a dictionary array for each `DictionaryColumn`."""
    build_dictionary = _import_arrow().DictionaryArray.from_arrays
    arrays = [
        build_dictionary(to_arrow(column.codes), to_arrow(column.labels))
        if isinstance(column, DictionaryColumn)
        else to_arrow(column)
        for column in columns.values()
    ]
    return _import_arrow().Table.from_arrays(arrays, list(columns))


def _import_arrow(submodule: str = "") -> Any:
    return import_optional(f"pyarrow{submodule}", "pyarrow", "writing tables")


def _get_text_columns(columns: dict[str, Any]) -> dict[str, DictionaryColumn]:
    return {name: column for name, column in columns.items() if getattr(column, "labels", column).dtype == object}


def _write_parquet(batches: Iterable[dict[str, Any]], stream: BinaryIO) -> None:
    first = next(tables := map(to_arrow_table, batches))
    # Scores are rarely equal, and only the first column's statistics let a reader skip row groups.
    names = [name for name in first.column_names if name != "score"]
    options = {"store_schema": False, "use_dictionary": names, "write_statistics": names[:1], "write_batch_size": 2**16}
    with _import_arrow(".parquet").ParquetWriter(stream, first.schema, **options) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table)


def _format_csv(columns: dict[str, Any], separator: str) -> list[Any]:
    arrow, csv, table = _import_arrow(), _import_arrow(".csv"), to_arrow_table(columns)
    text = "".join("".join(column.labels) for column in _get_text_columns(columns).values())
    quoting = "needed" if any(character in text for character in f'"\r\n{separator}') else "none"
    options = csv.WriteOptions(include_header=False, delimiter=separator, quoting_style=quoting)

    def format_rows(rows: slice) -> Any:
        csv.write_csv(table[rows], buffer := arrow.BufferOutputStream(), options)
        return buffer.getvalue()

    return run_chunks(format_rows, len(table), ROW_COST, None)


def _format_json_lines(columns: dict[str, Any]) -> list[Any]:
    encode: Any = np.frompyfunc(json.encoder.encode_basestring, 1, 1)
    texts = {name: replace(column, labels=encode(column.labels)) for name, column in _get_text_columns(columns).items()}
    compute, table = _import_arrow(".compute"), to_arrow_table(columns | texts)
    *keys, end, empty = to_arrow(
        [*(f'{"," if index else "{"}"{name}":' for index, name in enumerate(columns)), "}\n", ""]
    )

    def format_rows(rows: slice) -> Any:
        values = (column.chunk(0)[rows].cast(empty.type) for column in table.columns)
        pieces = itertools.chain.from_iterable(zip(keys, values, strict=True))
        offsets, text = to_text(compute.binary_join_element_wise(*pieces, end, empty))
        return text[: offsets[-1]].data

    return run_chunks(format_rows, len(table), ROW_COST, None)
