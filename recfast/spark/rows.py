"""Partitioning of a DataFrame by user, so that each user's rows are in one partition."""

from collections.abc import Iterator
from typing import Any

from recfast.data.conversion.options import IdType
from recfast.errors import InputTypeError
from recfast.runtime.validation import check_integer
from recfast.spark.dependencies import arrow, functions, pyspark
from recfast.spark.row_order import FILE, ORDER_KEYS, OrderedFrame, add_order_keys, depends_on_row_order

WHITESPACE = "".join(filter(str.isspace, map(chr, range(0x3001))))  # what `str.strip` removes


def get_column_names(frame: Any) -> list[str]:
    """Return the column names of a classic Spark DataFrame, and raise for any other object."""
    if not isinstance(frame, pyspark.sql.DataFrame):
        raise InputTypeError(f"expected a Spark DataFrame, not {type(frame).__name__}")
    if not hasattr(frame, "_jdf"):
        raise InputTypeError("the DataFrame belongs to a Spark Connect session; recfast.spark requires a classic one")
    return list(frame.columns)


def find_row_order(frame: Any, roles: dict[str, int]) -> OrderedFrame | None:
    """Return the frame with order keys, or None if its row order is irrelevant or unknown."""
    if not depends_on_row_order(roles):
        return None
    return add_order_keys(frame, [roles[role] for role in ("rating", "weight", "event_type") if role in roles])


def get_fixed_parallelism(session: Any) -> int | None:
    """Return the cluster's task slots, or None if executors are added on demand."""
    context = session.sparkContext
    is_dynamic = context.getConf().get("spark.dynamicAllocation.enabled", "false").lower() == "true"
    return None if is_dynamic else int(context.defaultParallelism)


def partition_by_user(
    frame: Any, roles: dict[str, int], ordered: OrderedFrame | None, partitions: int | None, user_type: IdType = None
) -> Any:
    """Select the `roles` columns, renamed to their roles, and any order keys, and repartition `frame` by user."""
    aliases = [f"c{index}" for index in range(len(frame.columns))]
    renamed = frame.toDF(*aliases) if ordered is None else ordered.frame.toDF(*aliases, *ORDER_KEYS)
    columns = (renamed[aliases[index]].alias(role) for role, index in roles.items())
    rows = renamed.select(*columns, *(ordered.keys if ordered else ()))
    rows = rows.where(rows["user"].isNotNull())  # null users would skew one partition
    key = _build_partition_key(rows, user_type)
    if partitions is None and "item" not in roles:  # ids are small, so their size understates the scoring work
        partitions = get_fixed_parallelism(frame.sparkSession)
    if partitions is None:
        return rows.repartition(key)  # adaptive execution sizes the partitions when the job runs
    return rows.repartition(check_integer("partitions", partitions, 1), key)


def _build_partition_key(rows: Any, user_type: IdType) -> Any:
    """Return an expression that is equal for all text representations of one user id."""
    if rows.schema["user"].dataType.typeName() not in ("string", "binary"):
        return rows["user"]
    text = functions.make_valid_utf8(rows["user"].cast("string"))
    if user_type is int:
        return functions.regexp_extract(text, "[1-9][0-9]*", 0)  # "007", "+7" and "7.0" are one integer
    return functions.btrim(text, functions.lit(WHITESPACE))


def concatenate_batches(batches: Iterator[Any]) -> Iterator[Any]:
    """Yield `batches` as one Arrow table, or nothing if they are all empty."""
    if non_empty := [_encode_file_paths(batch) for batch in batches if len(batch)]:
        yield arrow.Table.from_batches(non_empty)


def _encode_file_paths(batch: Any) -> Any:
    index = batch.schema.get_field_index(FILE)
    return batch if index < 0 else batch.set_column(index, FILE, batch[FILE].dictionary_encode())
