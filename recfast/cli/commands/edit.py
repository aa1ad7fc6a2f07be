"""The commands that change a saved model: `update`, `update-items`, `remove-users` and `remove-items`."""

import argparse
import contextlib
import itertools
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

import recfast as rf
from recfast.cli import inputs
from recfast.cli.batches import find_duplicate_batch, record_digests
from recfast.cli.ids import add_id_file_options, get_id_type, parse_ids, read_id_file
from recfast.cli.options.readers import ITEM_OPTIONS
from recfast.cli.output import check_model_destination, lock_model, print_message
from recfast.data.columns import find_column_index
from recfast.data.ids import Ids
from recfast.data.readers.paths import find_files
from recfast.errors import InputError


def register_commands(commands: Any) -> None:
    """Add the commands to the parser."""
    parser = _add_parser(commands, "update", "add events to a saved model")
    parser.add_argument("--force", action="store_true", help="add events even if they are detected as duplicates")
    inputs.add_data_options(parser, with_item_columns=False)
    parser.set_defaults(run=run_update)

    parser = _add_parser(commands, "update-items", "update or insert rows of a saved model's item table")
    parser.add_argument("items", metavar="FILE", help="a table with the columns that the model was fitted with")
    ITEM_OPTIONS.add_options(parser, with_content=False)
    parser.set_defaults(run=run_update_items)

    for role, summary, handler in (
        ("user", "erase users' ids and histories from a saved model", run_remove_users),
        ("item", "exclude items from all recommendations", run_remove_items),
    ):
        parser = _add_parser(commands, f"remove-{role}s", summary)
        parser.add_argument("ids", nargs="*", metavar="ID")
        parser.add_argument(
            f"--{role}s", dest="id_files", action="append", default=[], metavar="FILE", help="a file of ids"
        )
        add_id_file_options(parser)
        parser.set_defaults(run=handler)


def run_update(options: argparse.Namespace) -> None:
    """Add events, and apply the item table if there is one."""
    with _edit_model(options, *inputs.list_input_paths(options)) as model:
        n_users, n_items, events = len(model.users), len(model.catalogue), inputs.read_events_for_model(model, options)
        cause, digests = find_duplicate_batch(model, events, options)
        if cause and not options.force:
            raise InputError(
                f"{cause}, so they would be counted twice: pass only new events, or --force to add them anyway"
            )
        rows, n_known = inputs.read_items_for_model(model, options), len(model.items or ())
        if rows and not set(find_files(options.items)).isdisjoint(find_files(options.data)):
            rows = _select_new_rows(model, rows)
        with rf.show_progress("updating"):
            model.update(events, rows)
        record_digests(model, digests)
        print_message(f"added {len(model.users) - n_users:,} users and {len(model.catalogue) - n_items:,} items")
        _print_row_counts(model, rows, n_known)
        if model.items is not None:
            print_message(inputs.describe_item_coverage(events, model.items))


def run_update_items(options: argparse.Namespace) -> None:
    """Apply the rows of an item table."""
    with _edit_model(options, options.items) as model:
        rows, n_known = inputs.read_items_for_model(model, options), len(model.items or ())
        model.update_items(rows)
        _print_row_counts(model, rows, n_known)


def run_remove_users(options: argparse.Namespace) -> None:
    """Delete users from the model."""
    with _edit_model(options, *options.id_files) as model:
        ids, n_users = _collect_ids("user", model.users, options), len(model.users)
        n_removed = n_users - len(model.remove_users(ids).users)
        print_message(f"removed {n_removed:,} users; {len(ids) - n_removed:,} of the ids are unknown to the model")


def run_remove_items(options: argparse.Namespace) -> None:
    """Exclude items from all recommendations."""
    with _edit_model(options, *options.id_files) as model:
        ids = _collect_ids("item", model.catalogue, options)
        n_unknown = np.count_nonzero(model.remove_items(ids).catalogue.find("ids", ids) < 0)
        print_message(f"removed {len(ids):,} items from all lists; {n_unknown:,} of the ids are unknown to the model")


def _select_new_rows(model: rf.Model[Any], rows: dict[str, Any]) -> dict[str, Any]:
    """Return the `rows` of new items only: in an event log, known items' descriptions may be missing or unreliable."""
    assert model.items is not None
    id_cells = list(rows.values())[find_column_index(list(rows), model.items.id_column, "the item table")]
    is_new = model.items.ids.find("the items", id_cells) < 0
    return {name: list(itertools.compress(cells, is_new)) for name, cells in rows.items()}


def _print_row_counts(model: rf.Model[Any], rows: dict[str, Any] | None, n_known: int) -> None:
    if rows:
        n_rows, n_added = len(next(iter(rows.values()))), len(model.items or ()) - n_known
        print_message(f"replaced the rows of {n_rows - n_added:,} items, and added {n_added:,} rows")


def _add_parser(commands: Any, name: str, summary: str) -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = commands.add_parser(name, help=summary, description=summary)
    parser.add_argument("saved", metavar="MODEL")
    parser.add_argument("-o", "--output", metavar="MODEL", help="default: replace the model")
    inputs.add_load_options(parser)
    return parser


@contextlib.contextmanager
def _edit_model(options: argparse.Namespace, *sources: str | None) -> Iterator[rf.Model[Any]]:
    """Load the model, and save it if the block succeeds, holding the write lock throughout."""
    output = options.output or options.saved
    if options.output:
        check_model_destination(output, *sources)
    with lock_model(output):
        model = inputs.load_model(options.saved, options)
        yield model
        model.save(output)


def _collect_ids(role: Literal["user", "item"], known_ids: Ids, options: argparse.Namespace) -> Ids:
    if not options.ids and not options.id_files:
        raise InputError(f"no {role}s to remove: pass their ids, or --{role}s FILE")
    groups = [
        parse_ids(role, options.ids, known_ids),
        *(read_id_file(path, role, get_id_type(known_ids), options) for path in options.id_files),
    ]
    return Ids.without_repeats("ids", [value for group in groups for value in group])
