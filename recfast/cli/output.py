"""Command output: tables for terminals, data for files and pipes, and diagnostics on stderr."""

import argparse
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np

from recfast.data.readers.paths import find_files
from recfast.data.writers import FORMATS, stream_table, write_table
from recfast.errors import FileError, InputError
from recfast.evaluation.reporting.tables import Table, replace_control_characters
from recfast.persistence.container import is_saved_model
from recfast.runtime.path_lock import lock_for_writing


def print_message(message: str) -> None:
    """Print `message` to stderr as one line."""
    print(replace_control_characters(message), file=sys.stderr)


def add_output_options(parser: argparse.ArgumentParser) -> None:
    """Add the options for the output file and format."""
    parser.add_argument("-o", "--output", metavar="FILE", help="default: standard output")
    parser.add_argument(
        "--format",
        choices=("table", *dict.fromkeys(FORMATS.values())),
        help="default: by the file's suffix; a table on a terminal; CSV in a pipe",
    )
    parser.add_argument(
        "--no-escape-formulas",
        dest="escape_formulas",
        action="store_false",
        help="in CSV and TSV, write text such as =A1 or -x without a leading apostrophe",
    )


def check_destination(output: str, *sources: str | None) -> None:
    """Raise if `output` is a directory, has no parent directory, or is one of `sources`."""
    path = Path(output)
    if path.is_dir() or not path.parent.is_dir():
        reason = "it is a directory" if path.is_dir() else "its parent directory does not exist"
        raise FileError(f"cannot write {output}: {reason}")
    if path.exists() and any(path.samefile(file) for source in sources if source for file in find_files(source)):
        raise InputError(f"{output} is also an input: use another output path")


def check_replaceable(output: str, file_type: str, has_file_type: bool) -> None:
    """Raise if `output` is a non-empty file of another type, such as the first match of `-o logs/*.csv`."""
    if Path(output).is_file() and Path(output).stat().st_size and not has_file_type:
        raise InputError(f"{output} exists and is not {file_type}: use another output path, or delete it")


def check_model_destination(output: str, *sources: str | None) -> None:
    """Raise if saving a model to `output` would overwrite one of `sources` or a file of another type."""
    check_destination(output, *sources)
    check_replaceable(output, "a saved model", is_saved_model(output))


def lock_model(path: str) -> AbstractContextManager[None]:
    """Return a context manager that holds the exclusive write lock of the model at `path`."""
    return lock_for_writing(path, lambda: print_message(f"waiting for another command to finish writing {path}"))


def write_rows(batches: Iterator[dict[str, Any]], options: argparse.Namespace) -> None:
    """Write `batches` of columns to the destination and in the format that `options` specify."""
    escaped_count = 0
    if options.output not in (None, "-"):
        if options.format == "table":
            raise InputError("--format table requires standard output: use another --format for a file")
        escaped_count = write_table(batches, options.output, options.format, escape_formulas=options.escape_formulas)
    elif (format := options.format or ("table" if sys.stdout.isatty() else "csv")) == "table":
        for columns in batches:
            print(Table.from_columns({name: np.asarray(column).tolist() for name, column in columns.items()}))
    elif format == "parquet" and sys.stdout.isatty():
        raise InputError("--format parquet cannot be written to a terminal: pass -o FILE, or use a pipe")
    else:
        escaped_count = stream_table(batches, sys.stdout.buffer, format, escape_formulas=options.escape_formulas)
    if escaped_count:
        print_message(
            f"escaped {escaped_count:,} formula-like cells with an apostrophe; --no-escape-formulas disables this"
        )
