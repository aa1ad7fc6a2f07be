"""Ids from files and from the command line."""

import argparse
import re
from typing import Literal

from recfast.cli.options.readers import ID_OPTIONS
from recfast.data import read_ids
from recfast.data.conversion.options import IdType
from recfast.data.ids import Id, Ids
from recfast.errors import InputTypeError


def add_id_file_options(parser: argparse.ArgumentParser) -> None:
    """Add the options of `read_id_file`."""
    ID_OPTIONS.add_options(parser.add_argument_group("id files", "One id per line, or a table with an id column."))


def read_id_file(path: str, role: Literal["user", "item"], id_type: IdType, options: argparse.Namespace) -> Ids:
    """Read the `role` ids in the file at `path` as `id_type`."""
    return ID_OPTIONS.call_reader(read_ids, path, role, id_type, **ID_OPTIONS.get_arguments(options))


def parse_ids(role: str, texts: list[str], known_ids: Ids) -> Ids:
    """Convert the command-line arguments `texts` to ids of the same type as `known_ids`."""
    ids: list[Id] = list(texts)
    if not known_ids.are_strings:
        for text in texts:
            if not re.fullmatch(r"-?[0-9]{1,20}(\.0)?", text):
                raise InputTypeError(f"the model's {role} ids are integers, but {text!r} is not an integer")
        ids = [int(text.removesuffix(".0")) for text in texts]
    return Ids.without_repeats(f"--{role}", ids)


def get_id_type(ids: Ids) -> type[str] | type[int]:
    """Return the type of `ids`: `str` or `int`."""
    return str if ids.are_strings else int
