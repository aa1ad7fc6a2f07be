"""Expanding paths, glob patterns and directories to files, and reading partition values from directory names."""

import glob
import os
import urllib.parse
from collections.abc import Iterable
from pathlib import Path

from recfast.errors import FileError, InputError, InputTypeError, MissingFileError
from recfast.runtime.atomic_file import PathLike

type Paths = PathLike | Iterable[PathLike]


def find_files(paths: Paths) -> list[Path]:
    """Return each file once, in the order listed. The files of a directory or a pattern are sorted."""
    # Frames and open files are iterable too, but are not lists of paths.
    may_be_list = not isinstance(paths, str | bytes) and not hasattr(paths, "read") and not hasattr(paths, "columns")
    files: dict[str, Path] = {}
    for path in paths if may_be_list and isinstance(paths, Iterable) else [paths]:
        if not isinstance(path, str | os.PathLike):
            raise InputTypeError(f"path must be a path, a glob pattern or a list of them, not {type(path).__name__}")
        name = os.path.expanduser(path)
        if os.path.isdir(name):
            if not (matches := _expand_pattern(os.path.join(glob.escape(name), "**"))):
                raise FileError(f"cannot read {name}: the directory has no files", file=name)
        elif not (matches := [Path(name)] if os.path.exists(name) else _expand_pattern(name)):
            pattern_note = ", and no file matches it as a pattern" if glob.escape(name) != name else ""
            raise MissingFileError(f"{name} does not exist{pattern_note}", file=name)
        for match in matches:
            files.setdefault(os.path.realpath(match), match)
    if not files:
        raise InputError("the list of files is empty")
    # Multi-part exports often include zero-byte files.
    return [file for file in files.values() if not file.is_file() or file.stat().st_size] or list(files.values())[:1]


def get_partition_values(path: Path) -> dict[str, str]:
    """Return the value of each `name=value` directory above `path`."""
    pairs = (urllib.parse.unquote(part).partition("=") for part in path.parent.parts)
    return {
        name: value.replace("__HIVE_DEFAULT_PARTITION__", "") for name, separator, value in pairs if separator and name
    }


def _expand_pattern(pattern: str) -> list[Path]:
    """Return the files that match `pattern`. Skip Spark and Hive metadata, such as _SUCCESS, unless it is named."""
    named_parts = set(Path(pattern).parts)

    def is_data(path: Path) -> bool:
        parts = path.parent.parts if path.suffix else path.parts
        metadata_parts = (part for part in parts if part.startswith("_") and "=" not in part)
        return path.is_file() and named_parts.issuperset(map(glob.escape, metadata_parts))

    return list(filter(is_data, map(Path, sorted(glob.glob(pattern, recursive=True)))))
