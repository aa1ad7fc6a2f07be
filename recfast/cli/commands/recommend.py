"""`recfast recommend` and `recfast similar`: top-K lists from a saved model."""

import argparse
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import recfast as rf
from recfast.cli.ids import add_id_file_options, get_id_type, parse_ids, read_id_file
from recfast.cli.inputs import add_load_options, load_model
from recfast.cli.options.models import parse_assignment
from recfast.cli.output import add_output_options, check_destination, print_message, write_rows
from recfast.data.ids import Ids
from recfast.errors import UnknownIdError
from recfast.models.requests import get_fitted_model
from recfast.runtime.progress import open_progress_bar
from recfast.serving.results import iter_column_batches

ROWS_PER_BATCH = 500_000


def register_commands(commands: Any) -> None:
    """Add the commands to the parser."""
    parser = commands.add_parser("recommend", help="recommend the top items; by default for all users")
    query_group = parser.add_mutually_exclusive_group()
    query_group.add_argument("--user", action="append", metavar="ID", help="may be repeated")
    query_group.add_argument("--users", action="append", metavar="FILE", help="a file of ids")
    query_group.add_argument(
        "--basket", nargs="+", action="extend", metavar="ITEM", help="recommend for these items instead of a user"
    )
    _add_list_options(parser, cold="popular")
    parser.set_defaults(run=run_recommend)

    parser = commands.add_parser("similar", help="list similar items; by default for every item")
    query_group = parser.add_mutually_exclusive_group()
    query_group.add_argument("--item", action="append", metavar="ID", help="may be repeated")
    query_group.add_argument(
        "--user", action="append", metavar="ID", help="list similar users; the item constraints do not apply"
    )
    _add_list_options(parser, cold="skip")
    parser.set_defaults(run=run_similar)


def run_recommend(options: argparse.Namespace) -> None:
    """Write the recommendations for users or for a basket."""
    model, constraints = _load_model_and_constraints(options)
    if options.basket:
        basket = parse_ids("item", options.basket, model.catalogue)
        if unknown := [item for item in basket if item not in model.catalogue]:
            print_message(f"ignored unknown items: {', '.join(map(repr, unknown))}")
        events = rf.Interactions.from_arrays(["basket"] * len(basket), basket)
        _write_recommendations(
            options, events.users, lambda _: model.recommend_for(events, options.k, repeats="exclude", **constraints)
        )
        return
    users = model.users
    if options.user:
        users = parse_ids("user", options.user, model.users)
    elif options.users:
        users = Ids.without_repeats(
            "users",
            [value for path in options.users for value in read_id_file(path, "user", get_id_type(users), options)],
        )
    _write_recommendations(options, users, lambda batch: model.recommend(batch, options.k, **constraints))


def run_similar(options: argparse.Namespace) -> None:
    """Write the nearest neighbors of items or users."""
    model, constraints = _load_model_and_constraints(options)
    role, known_ids = ("user", model.users) if options.user else ("item", model.catalogue)
    query_ids = get_fitted_model(model).listable_items
    if options.user or options.item:
        query_ids = parse_ids(role, options.user or options.item, known_ids)
        if unknown := [value for value in query_ids if value not in known_ids]:
            raise UnknownIdError(f"the model has no {role} {unknown[0]!r}")
    if options.user:
        _write_recommendations(options, query_ids, lambda batch: model.similar_users(batch, options.k))
    else:
        _write_recommendations(options, query_ids, lambda batch: model.similar_items(batch, options.k, **constraints))


def _add_list_options(parser: argparse.ArgumentParser, cold: str) -> None:
    parser.add_argument("saved", metavar="MODEL")
    parser.add_argument("-k", type=int, default=10, metavar="N", help="the maximum list length; default: 10")
    group = parser.add_argument_group("constraints")
    group.add_argument(
        "--allow",
        action="append",
        metavar="FILE",
        help="an allowlist of item ids; if repeated, the intersection applies",
    )
    group.add_argument("--block", action="append", metavar="FILE", help="a blocklist of item ids")
    group.add_argument("--max-per", type=parse_assignment, action="append", default=[], metavar="GROUP=N")
    group.add_argument("--diversity", type=float, default=0.0, metavar="WEIGHT", help="from 0 to 1")
    group.add_argument("--cold", choices=("popular", "skip", "error"), default=cold, help=f"default: {cold}")
    add_id_file_options(parser)
    add_output_options(parser)
    add_load_options(parser)


def _load_model_and_constraints(options: argparse.Namespace) -> tuple[rf.Model[Any], dict[str, Any]]:
    if options.output:
        check_destination(
            options.output,
            options.saved,
            *(path for name in ("allow", "block", "users") for path in getattr(options, name, None) or ()),
        )
    model = load_model(options.saved, options)
    catalogue = model.catalogue
    constraints = {"cold": options.cold, "max_per": dict(options.max_per), "diversity": options.diversity}
    for name, combine in (("allow", np.logical_and), ("block", np.logical_or)):
        if paths := getattr(options, name):
            id_lists = (read_id_file(path, "item", get_id_type(catalogue), options) for path in paths)
            mask = combine.reduce([catalogue.mask(name, ids) for ids in id_lists])
            constraints[name] = catalogue.take(np.flatnonzero(mask))
            print_message(f"{name}: {len(constraints[name]):,} of the model's {len(catalogue):,} items")
    return model, constraints


def _write_recommendations(
    options: argparse.Namespace, query_ids: Ids, compute_lists: Callable[[Ids], rf.Recommendations]
) -> None:
    """Compute and write the lists for `query_ids` in batches, so that memory use is bounded."""
    batch_size, n_cold = 1 + ROWS_PER_BATCH // max(options.k, 1), 0
    starts = range(0, max(len(query_ids), 1), batch_size)

    def iter_batches(advance: Callable[[], object]) -> Iterator[dict[str, Any]]:
        nonlocal n_cold
        for start in starts:
            lists = compute_lists(Ids(query_ids.values[start : start + batch_size]))
            n_cold += int(lists.cold.sum())
            yield from iter_column_batches(lists, titles=True)
            advance()

    with rf.show_progress("ranking"), open_progress_bar(len(starts)) as advance:
        write_rows(iter_batches(advance), options)
    if n_cold:
        fallback = "popular items" if options.cold == "popular" else "no list"
        print_message(f"{n_cold:,} of {len(query_ids):,} ids are cold, and received {fallback}")
