"""Readers for a command's inputs: the events, the item table and the saved model."""

import argparse
from typing import Any

import numpy as np

import recfast as rf
from recfast.cli.ids import add_id_file_options, get_id_type, read_id_file
from recfast.cli.options.readers import (
    EVENT_OPTIONS,
    FEATURE_TYPES,
    ITEM_OPTIONS,
    OPTIONAL_ROLES,
    ROLES,
    select_arguments,
)
from recfast.cli.output import print_message
from recfast.data import guess_item_columns
from recfast.data.columns import OptionalColumn, normalize_name
from recfast.data.readers.items import read_item_rows
from recfast.errors import InputError


def add_data_options(parser: argparse.ArgumentParser, with_item_columns: bool = True) -> None:
    """Add the options for the event files and the optional item table."""
    parser.add_argument("data", nargs="+", metavar="DATA", help="events: files, directories or patterns")
    events = parser.add_argument_group("events")
    EVENT_OPTIONS.add_options(events)
    roles = [role.replace("_", "-") for role in OPTIONAL_ROLES]
    events.add_argument("--without", choices=roles, action="append", default=[], help="ignore this column")
    items = parser.add_argument_group("item table", "Unspecified columns are inferred.")
    items.add_argument("--items", metavar="FILE", help="a table of titles, features and groups")
    ITEM_OPTIONS.add_options(items, with_item_columns)
    if not with_item_columns:
        items.description = "Its rows are inserted or updated, using the columns that the model was fitted with."
    add_id_file_options(parser)


def list_input_paths(options: argparse.Namespace) -> list[str | None]:
    """Return the paths passed to the options of `add_data_options`."""
    return [*options.data, options.items, options.events_catalogue]


def read_data(options: argparse.Namespace) -> tuple[rf.Interactions, rf.ItemFeatures | None]:
    """Read the events and the item table, with the same item id type for both."""
    id_type = options.events_item_type or options.items_id_type
    if options.items_id_type not in (None, id_type):
        raise InputError(
            "--item-type and --id-type differ: item ids must have the same type in the events and the item table"
        )
    columns = _resolve_item_columns(options)
    events, items = read_events(options, item_type=id_type), read_items(options, columns, id_type)
    if items is not None and len(events) and items.ids.are_strings != events.catalogue.are_strings:
        if items.ids.are_strings:
            events = read_events(options, item_type=str)
        else:
            items = read_items(options, columns, str)
    print_message(f"read {events!r}")
    if items is not None:
        column_summary = ", ".join(f"{name}={value!r}" for name, value in columns.items() if value)
        print_message(f"read {items!r}: {column_summary}; {describe_item_coverage(events, items)}")
    return events, items


def describe_item_coverage(events: rf.Interactions, items: rf.ItemFeatures) -> str:
    """Return a message with the number of item ids in `events` that have a row in `items`."""
    item_ids = events.catalogue.take(np.flatnonzero(np.bincount(events.item_index)))
    rows = items.ids.find("the events", item_ids)
    rows = rows[rows >= 0]
    summary = f"the item table describes {len(rows):,} of the events' {len(item_ids):,} item ids"
    n_empty = np.count_nonzero(abs(items.matrix).sum(axis=1)[rows] == 0) if items.n_features else 0
    return summary + f", of which {n_empty:,} have no features" * bool(n_empty)


def read_events_for_model(model: rf.Model[Any], options: argparse.Namespace, quiet: bool = False) -> rf.Interactions:
    """Read events with the model's id types and, by default, its columns, missing values and event weights."""
    id_types = {"user_type": get_id_type(model.users), "item_type": get_id_type(model.catalogue)}
    for name, id_type in id_types.items():
        if EVENT_OPTIONS.get_arguments(options).get(name, id_type) is not id_type:
            raise InputError(f"the model has {EVENT_OPTIONS.get_flag(name)} {id_type.__name__}: omit that option")
    defaults: dict[str, Any] = dict.fromkeys(ROLES, False) | model.columns if model.columns else {}
    if time_column := defaults.get("time"):  # separate date and time columns are detected and combined again
        defaults["time"] = None if " + " in time_column else OptionalColumn(time_column)
    defaults["na_values"] = model.na_values or None
    if model.event_weights:
        defaults["event_weights"] = model.event_weights
    else:
        defaults.setdefault("event_type", False)
    events = read_events(options, defaults, **id_types)
    if not quiet:
        print_message(f"read {events!r}")
    return events


def read_events(
    options: argparse.Namespace, defaults: dict[str, Any] | None = None, **id_types: Any
) -> rf.Interactions:
    """Read the events. `defaults` replace inferred arguments, and `options` override `defaults`."""
    explicit, defaults = EVENT_OPTIONS.get_arguments(options), defaults or {}
    arguments = defaults | explicit | id_types
    arguments |= {role.replace("-", "_"): False for role in options.without}
    weights = explicit.get("event_weights", {})
    if arguments.get("event_type") is not False:
        replaced = set(map(normalize_name, weights))  # as in the reader, labels are case-insensitive
        stored = defaults.get("event_weights", {})
        weights = {label: weight for label, weight in stored.items() if normalize_name(label) not in replaced} | weights
    arguments["event_weights"] = weights or None
    if "catalogue" in explicit:
        arguments["catalogue"] = read_id_file(explicit["catalogue"], "item", arguments.get("item_type"), options)
    with rf.show_progress("reading"):
        return EVENT_OPTIONS.call_reader(rf.read_interactions, options.data, **arguments, threads=options.threads)


def _resolve_item_columns(options: argparse.Namespace) -> dict[str, Any]:
    """Return the item table's columns. Specifying any feature column disables inference for all of them."""
    explicit = ITEM_OPTIONS.get_arguments(options)
    if options.items is None:
        if flags := [ITEM_OPTIONS.get_flag(name) for name in explicit if name in ITEM_OPTIONS.content_specs]:
            raise InputError(f"{flags[0]} applies to the item table: pass --items FILE")
        return {}
    guess_arguments = select_arguments(guess_item_columns, explicit)
    columns = ITEM_OPTIONS.call_reader(guess_item_columns, options.items, **guess_arguments, threads=options.threads)
    if explicit.keys() & FEATURE_TYPES:
        columns = {name: value for name, value in columns.items() if name not in FEATURE_TYPES}
    return columns | {name: explicit[name] for name in ("id", "title", *FEATURE_TYPES, "groups") if name in explicit}


def read_items(options: argparse.Namespace, columns: dict[str, Any], id_type: Any = None) -> rf.ItemFeatures | None:
    """Read the item table with `columns` and `id_type`, or return None without `--items`."""
    if options.items is None:
        return None
    arguments = {"repeated": "commonest", **ITEM_OPTIONS.get_arguments(options), **columns, "id_type": id_type}
    with rf.show_progress("reading items"):
        return ITEM_OPTIONS.call_reader(rf.read_item_features, options.items, **arguments, threads=options.threads)


def read_items_for_model(model: rf.Model[Any], options: argparse.Namespace) -> dict[str, Any] | None:
    """Read the rows of the item table, using the columns that `model` was fitted with."""
    if options.items is None:
        return None
    if model.items is None:
        raise InputError("the model was fitted without --items, so it has no item table: refit it with --items")
    return ITEM_OPTIONS.call_reader(read_item_rows, options.items, model.items, **ITEM_OPTIONS.get_arguments(options))


def add_load_options(parser: argparse.ArgumentParser) -> None:
    """Add the options of `load_model`."""
    parser.add_argument("--mmap", action="store_true", help="memory-map the model file instead of reading it")


def load_model(path: str, options: argparse.Namespace) -> rf.Model[Any]:
    """Load the model at `path`."""
    return rf.load(path, threads=options.threads, mmap=options.mmap)
