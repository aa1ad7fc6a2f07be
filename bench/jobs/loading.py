"""Jobs that build a data set from a frame or a file."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import numpy as np

import recfast as rf
from bench import peers, synthetic
from bench.jobs.registry import THREADS, Job, get_event_shape, register_job


def build_event_table(scale: float, string_ids: bool) -> Any:
    """Return 10M ratings, times `scale`, as an Arrow table."""
    import pyarrow as pa

    n_users, n_items, n_events = get_event_shape(scale)
    events = synthetic.generate_events(n_users, n_items, n_events)
    users, items = events["users"], events["items"]
    if string_ids:
        users = pa.array([f"user-{index}" for index in range(n_users)]).take(users)
        items = pa.array([f"SKU{index:06}" for index in range(n_items)]).take(items)
    return pa.table({"user": users, "item": items, "rating": events["ratings"]})


def format_counts(result: Any) -> str:
    """Format the user and item counts of `result`, from recfast or a peer."""
    if isinstance(result, rf.Interactions):
        result = result.n_users, result.n_items
    return "{:,} users, {:,} items".format(*result)


def load_with_pandas(frame: Any) -> tuple[int, ...]:
    """Factorize the ids in `frame` and return their counts. Unlike recfast, pandas does not sort or validate them."""
    return tuple(len(frame[name].factorize()[1]) for name in ("user", "item"))


def load_with_cornac(frame: Any) -> tuple[int, int]:
    """Build Cornac's data set from `frame`, and return its user and item counts."""
    data = peers.build_cornac_data(*(np.asarray(frame[name]) for name in ("user", "item", "rating")))
    return data.num_users, data.num_items


def load_with_lenskit(frame: Any) -> tuple[int, int]:
    """Build LensKit's data set from `frame`, and return its user and item counts."""
    from lenskit.data import from_interactions_df

    data = from_interactions_df(frame, user_col="user", item_col="item", rating_col="rating")
    return data.user_count, data.item_count


def build_frame_job(table: Any, convert: Callable[[Any], Any]) -> Job:
    """Build a job that loads `convert(table)`. The conversion is not timed, and the peers get a pandas frame."""
    frame, pandas_frame = convert(table), table.to_pandas()
    peer_calls = {
        "Cornac": lambda: load_with_cornac(pandas_frame),
        "pandas factorize": lambda: load_with_pandas(pandas_frame),
    }
    if find_spec("lenskit"):  # it depends on PyTorch, so only `make bench-peers` installs it
        peer_calls["LensKit"] = lambda: load_with_lenskit(pandas_frame)
    return Job(lambda: rf.Interactions.from_frame(frame, threads=THREADS), peer_calls, format_counts)


@register_job
def frame_integer_ids(scale: float) -> Job:
    """Building a data set from a 10M-row pandas frame with integer ids."""
    return build_frame_job(build_event_table(scale, False), lambda table: table.to_pandas())


@register_job
def frame_string_ids(scale: float) -> Job:
    """The same with string ids."""
    return build_frame_job(build_event_table(scale, True), lambda table: table.to_pandas())


@register_job
def polars_string_ids(scale: float) -> Job:
    """The same from polars."""
    import polars as pl

    return build_frame_job(build_event_table(scale, True), pl.from_arrow)


@register_job
def csv_string_ids(scale: float) -> Job:
    """Building a data set from a 10M-row CSV file with string ids."""
    import pandas as pd
    import polars as pl

    path = synthetic.CACHE_DIRECTORY / f"ratings-{get_event_shape(scale)[2]}.csv"
    if not path.exists():
        table, temporary_path = build_event_table(scale, True), path.with_suffix(".partial")
        pl.DataFrame(table).write_csv(temporary_path)
        temporary_path.rename(path)
    return Job(
        lambda: rf.read_interactions(path, threads=THREADS),
        {"pandas": lambda: load_with_pandas(pd.read_csv(path))},
        format_counts,
    )
