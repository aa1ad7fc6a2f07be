"""The Spark integration. Spark schedules and retries tasks, which run the same kernels as a single machine."""

import contextlib
import functools
from collections.abc import Iterator, KeysView, Mapping, ValuesView
from dataclasses import replace
from typing import Any

import numpy as np

from recfast.data.columns import ColumnChoice
from recfast.data.conversion.options import ConversionOptions, IdType, MissingValues
from recfast.data.features.item_features import ItemFeatures
from recfast.data.ids import Ids
from recfast.data.interactions import Interactions, get_event_columns
from recfast.data.writers import to_arrow_table
from recfast.errors import InputError, InputTypeError
from recfast.kernels.indexing import argsort_by_key, take
from recfast.models import Model
from recfast.models.partitioned import check_partitionable, fit_partitioned
from recfast.serving.cold_start import Cold
from recfast.serving.item_lists import ItemList
from recfast.serving.results import iter_column_batches
from recfast.spark.broadcast import BroadcastModel, BroadcastValue, release_unused_models
from recfast.spark.columns import resolve_serving_choices
from recfast.spark.conversion import Converter, InferredSchema
from recfast.spark.dependencies import arrow, arrow_types
from recfast.spark.partitions import RddPartitions, call_returning_errors, set_task_thread_count
from recfast.spark.row_order import AmbiguousOrderError, OrderedFrame
from recfast.spark.rows import (
    concatenate_batches,
    find_row_order,
    get_column_names,
    get_fixed_parallelism,
    partition_by_user,
)
from recfast.spark.serialization import serialize

__all__ = ["fit", "recommend"]

ENTRIES_PER_BATCH = 1_000_000  # list entries that a task holds in memory at once
ROWS_PER_RECORD_BATCH = 65_536  # output rows per Arrow batch sent to the JVM


def recommend(
    model: Model[Any],
    users_or_events: Any,
    k: int = 10,
    allow: ItemList = None,
    block: ItemList = None,
    cold: Cold = "popular",
    *,
    max_per: Mapping[str, int] | None = None,
    diversity: float = 0.0,
    user: str | None = None,
    item: ColumnChoice = None,
    rating: ColumnChoice = None,
    weight: ColumnChoice = None,
    time: ColumnChoice = None,
    event_type: ColumnChoice = None,
    event_weights: Mapping[Any, float] | None = None,
    session: ColumnChoice = None,
    na_values: MissingValues = None,
    user_type: IdType = None,
    item_type: IdType = None,
    decimal: str | None = None,
    time_format: str | None = None,
    partitions: int | None = None,
) -> Any:
    """Return a lazy DataFrame of user, rank, item, score and source. The call starts no Spark job.

    Args:
        model: A fitted model.
        users_or_events: A DataFrame. With an item column, it contains events, and its users are scored from those
            alone, as in `recommend_for`. Without one, or with `item=False`, it contains user ids known to `model`.
        k, allow, block, cold, max_per, diversity: As in `Model.recommend`.
        user, item, rating, weight, time, event_type: Column names, which default to `model.columns`.
        event_weights: Weights of event types, merged with `model.event_weights`.
        na_values: The missing-value markers. Defaults to `model.na_values`.
        session, user_type, item_type, decimal, time_format: As in `Interactions.from_frame`, which converts the rows.
        partitions: The number of partitions. By default it depends on the data size and the cluster.
    """
    names = get_column_names(users_or_events)
    choices = {"user": user, "item": item, "rating": rating, "weight": weight, "time": time}
    choices |= {"event_type": event_type, "session": session or False}
    choices = resolve_serving_choices(names, choices, model.columns, len(model.users) > 0)
    na_values = model.na_values or None if na_values is None else na_values
    options = ConversionOptions({"user": user_type, "item": item_type}, na_values, decimal, time_format, event_weights)
    converter = Converter(names, choices, options)
    roles, sample = converter.roles, converter.create_sample(users_or_events)
    if "event_type" in roles:
        options = replace(options, event_weights={**model.event_weights, **(event_weights or {})})
        converter = replace(converter, options=options)
    rows = partition_by_user(users_or_events, roles, find_row_order(users_or_events, roles), partitions, user_type)
    constraints: dict[str, Any] = {
        "k": k,
        "allow": _materialize_item_list(allow),
        "block": _materialize_item_list(block),
    }
    constraints |= {"max_per": max_per, "diversity": diversity}
    has_events = "item" in roles

    def compute_lists(fitted: Model[Any], queries: Any, cold: Cold, constraints: dict[str, Any]) -> Any:
        return (fitted.recommend_for if has_events else fitted.recommend)(queries, cold=cold, **constraints)

    # Validate the arguments on the driver with a synthetic row, instead of failing inside a job.
    model.recommend([], cold=cold)
    with _add_sample_context(users_or_events, roles):
        if sample.times is not None and sample.times.dtype.kind != "M":
            sample = replace(sample, times=None)  # the type and unit of numeric times depend on the real values
        scores = compute_lists(model, sample if has_events else sample.users, "skip", constraints).top.scores
    if model.catalogue.take(np.arange(0)).dtype == np.uint64:
        raise InputError("the model has item ids of 2^63 or more, which overflow Spark's bigint: use string ids")
    context, batch_size = rows.sparkSession.sparkContext, 1 + ENTRIES_PER_BATCH // min(k, len(model.catalogue) + 1)
    broadcast_model, broadcast_constraints = BroadcastModel(context, model), BroadcastValue(context, constraints)

    def recommend_partition(batches: Iterator[Any]) -> Iterator[Any]:
        set_task_thread_count()
        for table in concatenate_batches(batches):
            queries: Any = converter.to_interactions(table) if has_events else converter.to_users(table)
            fitted, task_constraints = broadcast_model.load(), broadcast_constraints.load()
            for batch in _iterate_user_batches(queries, batch_size):
                for columns in iter_column_batches(compute_lists(fitted, batch, cold, task_constraints), titles=False):
                    yield from to_arrow_table(columns).cast(arrow_schema).to_batches(ROWS_PER_RECORD_BATCH)

    user_sql_type, item_sql_type = (
        "string" if ids.are_strings else "bigint" for ids in (sample.users, model.catalogue)
    )
    score_type = "float" if scores.dtype == np.float32 else "double"
    schema = rows.sparkSession.createDataFrame(
        [], f"user {user_sql_type}, rank int, item {item_sql_type}, score {score_type}, source string"
    ).schema
    arrow_schema = arrow_types.to_arrow_schema(schema)
    return rows.mapInArrow(recommend_partition, schema)


def fit[Fitted: Model[Any]](
    model: Fitted,
    events: Any,
    *,
    items: ItemFeatures | None = None,
    user: str | None = None,
    item: str | None = None,
    rating: ColumnChoice = None,
    weight: ColumnChoice = None,
    time: ColumnChoice = None,
    event_type: ColumnChoice = None,
    event_weights: Mapping[Any, float] | None = None,
    session: ColumnChoice = None,
    na_values: MissingValues = None,
    user_type: IdType = None,
    item_type: IdType = None,
    decimal: str | None = None,
    time_format: str | None = None,
    partitions: int | None = None,
) -> Fitted:
    """Fit `ALS`, `ItemKNN`, `EASE` or `Popularity` on a DataFrame of events, without collecting it.

    The fitted model stores no user data, so serve it from histories: with `recommend_for`, or with `recommend` in this
    module on events. If the fit fails, `model` is unchanged.

    Args:
        model: The model, which is fitted in place and returned.
        events: A DataFrame with one event per row.
        items: As in `Model.fit`.
        user, item, rating, weight, time, event_type, session: Column names, as in `Interactions.from_frame`.
        event_weights, na_values, user_type, item_type, decimal, time_format: As in `from_frame`, which converts rows.
        partitions: The number of partitions. By default it depends on the data size and the cluster.
    """
    check_partitionable(model)
    choices = {"user": user, "item": item, "rating": rating, "weight": weight, "time": time}
    options = ConversionOptions({"user": user_type, "item": item_type}, na_values, decimal, time_format, event_weights)
    converter = Converter(get_column_names(events), choices | {"event_type": event_type, "session": session}, options)
    roles, sample = converter.roles, converter.create_sample(events)
    with _add_sample_context(events, roles):
        model.with_settings().fit(sample)  # validates the arguments on the driver

    def fit_rows(ordered: OrderedFrame | None) -> Fitted:
        rows = partition_by_user(events, roles, ordered, partitions, user_type)
        chunks = rows.mapInArrow(functools.partial(_serialize_partition, converter), "chunk binary").rdd
        if partitions is None and (parallelism := get_fixed_parallelism(events.sparkSession)):
            chunks = chunks.coalesce(parallelism)  # each task sends one item-sized result per pass
        with contextlib.closing(RddPartitions(chunks.map(lambda row: row.chunk))) as rdd_partitions:
            schema = rdd_partitions.reduce(InferredSchema.from_interactions, InferredSchema.merge)
            fit_partitioned(model, rdd_partitions, items, schema.columns, options.list_na_values(schema.columns))
        return model

    release_unused_models(events.sparkSession.sparkContext)
    ordered = find_row_order(events, roles)
    if ordered is not None and ordered.bypasses_cache:
        with contextlib.suppress(AmbiguousOrderError):  # the cache is enough unless a pair has conflicting values
            return fit_rows(None)
    return fit_rows(ordered)


def _serialize_partition(converter: Converter, batches: Iterator[Any]) -> Iterator[Any]:
    set_task_thread_count()
    results = (call_returning_errors(converter.to_interactions, table) for table in concatenate_batches(batches))
    for chunk in serialize(result for result in results if isinstance(result, Exception) or len(result)):
        yield arrow.record_batch({"chunk": arrow.array([bytes(chunk)])})


def _iterate_user_batches(queries: Any, batch_size: int) -> Iterator[Any]:
    """Split `queries`, which are distinct user ids or their events, into batches of `batch_size` users."""
    if not isinstance(queries, Interactions):
        yield from (queries.values[start : start + batch_size] for start in range(0, len(queries), batch_size))
        return
    order, offsets = argsort_by_key(queries.user_index // batch_size, -(-queries.n_users // batch_size))
    for index, rows in enumerate(np.split(order, offsets[1:-1]) if len(queries) else []):
        columns: dict[str, Any] = {name: take(column, rows) for name, column in get_event_columns(queries).items()}
        columns["user_index"] -= index * batch_size
        yield replace(
            queries, users=Ids(queries.users.values[index * batch_size : (index + 1) * batch_size]), **columns
        )


def _materialize_item_list(item_list: ItemList) -> Any:
    """Convert the iterators and dict views in `item_list` to lists, which are reusable and picklable."""
    if isinstance(item_list, Mapping):
        return {user: _materialize_item_list(items) for user, items in item_list.items()}
    return list(item_list) if isinstance(item_list, Iterator | KeysView | ValuesView) else item_list


@contextlib.contextmanager
def _add_sample_context(frame: Any, roles: dict[str, int]) -> Iterator[None]:
    """Add the column types of `frame` to an `InputTypeError` that the synthetic row causes."""
    try:
        yield
    except InputTypeError as error:
        types = {role: frame.dtypes[index][1] for role, index in roles.items()}
        raise InputTypeError(f"{error} (from a synthetic row with the frame's types, {types})") from None
