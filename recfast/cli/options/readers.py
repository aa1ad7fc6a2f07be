"""The option for each parameter of the readers of events, item tables and id files."""

import argparse
import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from recfast.cli.options import values
from recfast.errors import RecfastError

type OptionSpecs = Mapping[str, dict[str, Any]]
"""The keywords of `add_argument`, by reader parameter."""

OPTIONAL_ROLES = ("rating", "weight", "time", "event_type", "session")
ROLES = ("user", "item", *OPTIONAL_ROLES)
FEATURE_TYPES = ("text", "tags", "categories", "numbers")


@dataclass(frozen=True)
class ReaderOptions:
    """The options of one reader. The file format options start with `prefix`."""

    name: str
    prefix: str
    file_specs: OptionSpecs
    content_specs: OptionSpecs

    def get_flag(self, parameter: str) -> str:
        """Return the option that sets `parameter`."""
        spec = self.file_specs.get(parameter, {})
        negation = "no-" if spec.get("action") == "store_false" else ""
        return f"--{self.prefix if spec else ''}{negation}{parameter.replace('_', '-')}"

    def get_dest(self, parameter: str) -> str:
        """Return the attribute of the parsed options that holds `parameter`."""
        return f"{self.name}_{parameter}"

    def add_options(self, group: Any, with_content: bool = True) -> None:
        """Add the options to a parser or an argument group."""
        for parameter, spec in {**(self.content_specs if with_content else {}), **self.file_specs}.items():
            group.add_argument(self.get_flag(parameter), dest=self.get_dest(parameter), default=None, **spec)

    def get_arguments(self, options: argparse.Namespace) -> dict[str, Any]:
        """Return the reader's arguments that are set in `options`."""
        parameters = (*self.content_specs, *self.file_specs)
        return {name: value for name in parameters if (value := vars(options).get(self.get_dest(name))) is not None}

    def call_reader[Result](self, reader: Callable[..., Result], *positional: Any, **arguments: Any) -> Result:
        """Call `reader`, and mark its errors as this reader's. A number that names no sheet is a sheet's index."""
        try:
            return reader(*positional, **arguments)
        except RecfastError as error:
            sheet = arguments.get("sheet")
            if error.parameter == "sheet" and isinstance(sheet, str) and sheet.isdecimal():
                return self.call_reader(reader, *positional, **arguments | {"sheet": int(sheet)})
            error.with_context(reader_options=self)
            raise


def select_arguments(function: Callable[..., Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of `arguments` that `function` accepts."""
    parameters: Collection[str] = inspect.signature(function).parameters
    return {name: value for name, value in arguments.items() if name in parameters}


def _build_spec(metavar: str, help: str | None = None, **keywords: Any) -> dict[str, Any]:
    return {"metavar": metavar, "help": help, **keywords}


_FILE_SPECS = {
    "sep": _build_spec("TEXT", "default: detected from the header", type=values.parse_separator),
    "encoding": _build_spec("NAME", "default: utf-8"),
    "names": _build_spec("NAMES", "the columns of a file without a header", type=values.parse_names),
    "sheet": _build_spec("SHEET", "a workbook's sheet: its name, or else its index from 0"),
    "quotes": {"action": "store_false", "help": 'treat " as a literal character'},
    "escape": _build_spec("CHAR", "the character that escapes a quote; default: a quote is doubled"),
    "escape_formulas": {"action": "store_false", "help": "keep an apostrophe before text such as =A1 or -x"},
    "na_values": _build_spec(
        "[COLUMN=]VALUE,...",
        "missing values, replacing the defaults; may be repeated",
        type=values.parse_na_values,
        action=values.MergeNaValues,
    ),
}
_TABLE_SPECS = _FILE_SPECS | {"decimal": _build_spec("MARK", ". or ,", choices=(".", ","))}
_ID_TYPE_SPEC = _build_spec("{int,str}", "default: int if every id is a plain integer", type=values.parse_id_type)
_COLUMNS_SPEC = _build_spec("COLUMNS", "comma-separated", type=values.parse_names, action="extend")

EVENT_OPTIONS = ReaderOptions(
    "events",
    "",
    _TABLE_SPECS,
    dict.fromkeys(ROLES, _build_spec("COLUMN", "default: detected by name"))
    | {
        "session": _build_spec("COLUMN", "an order or visit id; never inferred"),
        "event_weights": _build_spec(
            "LABEL=N,...",
            "the weights of event types, overriding the defaults or the model's",
            type=values.parse_event_weights,
            action=values.MergeEventWeights,
        ),
        "user_type": _ID_TYPE_SPEC,
        "item_type": _ID_TYPE_SPEC,
        "time_format": _build_spec("FORMAT", "for ambiguous dates, such as %%d/%%m/%%Y"),
        "catalogue": _build_spec("FILE", "a file of every item id, in the order that breaks ties"),
    },
)
ITEM_OPTIONS = ReaderOptions(
    "items",
    "items-",
    _TABLE_SPECS,
    {
        **dict.fromkeys(("id", "title"), _build_spec("COLUMN")),
        **dict.fromkeys((*FEATURE_TYPES, "groups"), _COLUMNS_SPEC),
        "id_type": _ID_TYPE_SPEC,
        "repeated": {"choices": ("commonest", "error"), "help": "for conflicting rows of one id; default: commonest"},
        "tag_separator": _build_spec("TEXT", "default: any of | , ;", type=values.parse_separator),
        "max_terms": _build_spec("N", "keep each text column's N most frequent terms", type=int),
        "min_items_per_term": _build_spec("N", "drop rarer terms; default: 2 from 1,000 items, else 1", type=int),
        "longest_phrase": _build_spec("N", "the maximum number of words in a term; default: 2", type=int),
        "stop_words": _build_spec("WORDS", "english (default), none, or comma-separated", type=values.parse_stop_words),
    },
)
ID_OPTIONS = ReaderOptions(
    "ids",
    "ids-",
    {"column": _build_spec("COLUMN", "default: the only column, or detected by name")} | _FILE_SPECS,
    {},
)
