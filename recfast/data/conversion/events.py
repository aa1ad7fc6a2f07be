"""Converting a table to the fields of `Interactions`."""

from dataclasses import replace
from typing import Any

import numpy as np

from recfast.data.conversion.event_types import apply_event_weights, convert_event_types
from recfast.data.conversion.ids import convert_id_columns, convert_optional_ids
from recfast.data.conversion.numbers import convert_numbers
from recfast.data.conversion.options import ConversionOptions
from recfast.data.conversion.times import convert_times, join_date_and_time
from recfast.data.table import Table
from recfast.errors import Argument, InputError
from recfast.runtime.parallel import run_tasks

MIN_ROWS_FOR_THREADS = 50_000


def convert_events(table: Table, options: ConversionOptions) -> dict[str, Any]:
    """Return the arguments of `Interactions`. Rows without a user or an item are dropped, and counted."""
    columns, unused_columns = dict(table.columns), table.unused_columns
    options.check_na_columns(columns.values(), unused_columns)
    if "clock" in columns:
        columns["time"] = join_date_and_time(
            columns["time"], columns.pop("clock"), options.time_format is not None, options.threads
        )
    ids, rows, dropped = convert_id_columns([columns["user"], columns["item"]], options)
    (users, user_index), (catalogue, item_index) = ids
    columns = {role: replace(column, rows=rows) for role, column in columns.items()}
    starts = table.source_starts if rows is None else rows.searchsorted(table.source_starts).tolist()
    converters: dict[str, Any] = {
        "time": lambda column, options: convert_times(column, options, starts),
        "rating": convert_numbers,
        "weight": convert_numbers,
        "event_type": convert_event_types,
        "session": convert_optional_ids,
    }
    roles = [role for role in converters if role in columns]
    threads = options.threads if len(user_index) > MIN_ROWS_FOR_THREADS else 1
    results = run_tasks(lambda index: converters[roles[index]](columns[roles[index]], options), len(roles), threads)
    values = dict(zip(roles, results, strict=True))

    fields: dict[str, Any] = {
        "users": users,
        "catalogue": catalogue,
        "user_index": user_index,
        "item_index": item_index,
    }
    ratings, weights = values.get("rating"), values.get("weight")
    if (types := values.get("event_type")) is not None:
        fields |= dict(zip(("event_types", "event_type_index", "event_weights"), types, strict=True))
        weights = apply_event_weights(weights, *types[1:])
    elif options.event_weights:
        hint = t"select it with {Argument('event_type')}"
        raise InputError(t"{Argument('event_weights')} needs a column of event types", hint=hint)
    elif "event_type" in columns:
        unused_columns += (columns.pop("event_type").name,)
    if weights is not None and np.isnan(weights.min(initial=0)):
        hint = t"supply a value, or pass {Argument('weight', False)}"
        columns["weight"].reject(int(np.argmax(np.isnan(weights))), "is not a finite number", hint)
    if ratings is not None and weights is not None and weights.min(initial=0) < 0 and np.isnan(ratings).any():
        hint = t"pass {Argument('rating', False)} to learn from the weights, or drop the unrated rows"
        problem = "is not a rating, and the data has returns, which are ignored when there is a rating column"
        columns["rating"].reject(int(np.argmax(np.isnan(ratings))), problem, hint)
    if "session" in values:
        fields["sessions"], fields["session_index"] = values["session"]
    summary = {"n_dropped": sum(dropped.values()), "dropped": dropped, "unused_columns": unused_columns}
    names = {role: column.name for role, column in columns.items()}
    fields["na_values"] = options.list_na_values(names)
    return {**fields, "ratings": ratings, "weights": weights, "times": values.get("time"), "columns": names, **summary}
