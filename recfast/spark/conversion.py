"""Converting a partition with `Interactions.from_frame`, and checking the rules that depend on a whole column."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from recfast.data.arrow import to_text
from recfast.data.columns import ColumnChoice, ColumnRequest
from recfast.data.conversion.dates import get_default_grammars, parse_dates
from recfast.data.conversion.ids import convert_optional_ids
from recfast.data.conversion.options import ConversionOptions
from recfast.data.frames import Frame
from recfast.data.ids import Ids
from recfast.data.interactions import Interactions
from recfast.data.timestamps import UNIX_UNITS, estimate_typical_time, infer_unix_unit
from recfast.errors import Argument, InputError, RecfastError
from recfast.spark.dependencies import arrow, arrow_compute, arrow_types
from recfast.spark.row_order import POSITION, check_order_independent, sort_by_order_keys


@dataclass(frozen=True)
class Converter:
    """The arguments of `from_frame` for one DataFrame. A partition is an Arrow table with a column per role."""

    names: list[str]
    choices: Mapping[str, ColumnChoice]
    options: ConversionOptions

    @functools.cached_property
    def roles(self) -> dict[str, int]:
        """The index in `names` of each role's column."""
        return ColumnRequest(self.choices).find_column_indices(self.names, "the frame")

    def create_sample(self, frame: Any) -> Interactions:
        """Validate the arguments, and return one synthetic event with the id types that every partition must have."""
        types = {
            role: arrow_types.to_arrow_type(frame.schema[index].dataType, timezone="UTC")
            for role, index in self.roles.items()
        }
        self.options.check_na_columns([], [*self.names, *types])
        if "item" in types:
            self._convert_events(arrow.schema(types).empty_table())
        row: dict[str, Any] = {role: [1] for role in ("user", "item", "rating", "weight") if role in types}
        row |= {role: ["1"] for role in ("user", "item") if role in types and _is_text(types[role])}
        if "time" in types:
            is_dated = arrow.types.is_temporal(types["time"]) or "clock" in types or self.options.time_format
            row["time"] = np.array([1_700_000_000], "M8[s]" if is_dated else np.int64)
        return Interactions.from_frame({"item": [1]} | row, **self._get_id_arguments())

    def to_users(self, table: Any) -> Ids:
        """Return the distinct users of a partition without events."""
        name = self._get_name("user")
        with _add_partition_context():
            column = Frame({name: table["user"]}).read_table(ColumnRequest({"user": name})).columns["user"]
            users, _ = convert_optional_ids(column, self.options)
            self._check_id_range("user", users, table)
        return users

    def to_interactions(self, table: Any) -> Interactions:
        """Return a partition's events in source order. Without order keys, check that the order is irrelevant."""
        with _add_partition_context():
            self._check_date_order(table)
            events = self._convert_events(sort_by_order_keys(table))
            self._check_id_range("user", events.users, table)
            self._check_id_range("item", events.catalogue, table)
            self._check_item_markers(table)
            has_numeric_times = events.times is not None and events.times.dtype.kind != "M"
            for role in ("rating", "weight", *["time"] * has_numeric_times):
                self._check_decimal_mark(role, table)
        if POSITION not in table.column_names:
            check_order_independent(events)
        return events

    def _convert_events(self, table: Any) -> Interactions:
        # The source's column names make `from_frame` assign the same roles, and name them in its errors.
        frame = dict.fromkeys(self.names, arrow.nulls(len(table)))
        frame |= {self._get_name(role): _encode_objects(table[role]) for role in self.roles}
        arguments = {name: getattr(self.options, name) for name in ("na_values", "decimal", "time_format")}
        arguments |= {"event_weights": self.options.event_weights, **self.choices, **self._get_id_arguments()}
        if self.options.event_weights and "event_type" in self.roles:  # the column must then hold event types
            arguments["event_type"] = self._get_name("event_type")
        return Interactions.from_frame(frame, **arguments)

    def _get_name(self, role: str) -> str:
        return self.names[self.roles[role]]

    def _get_id_arguments(self) -> dict[str, Any]:
        return {f"{role}_type": id_type for role, id_type in self.options.id_types.items()}

    def _check_id_range(self, role: str, ids: Ids, table: Any) -> None:
        """One id outside int64 would change the type of the whole column."""
        id_type = self.options.id_types.get(role) or (str if _is_text(table[role].type) else int)
        if len(ids) and id_type is int and ids.values.dtype != np.int64:
            hint = t"pass {Argument(f'{role}_type', str)}"
            raise InputError(f"column {self._get_name(role)!r} has ids outside the range of int64", hint=hint)

    def _check_item_markers(self, table: Any) -> None:
        """Raise if the items that count as missing depend on whether another partition has a non-integer item."""
        if not _is_text(table["item"].type) or self.options.id_types.get("item") is int:
            return
        name, cells = self._get_name("item"), table["item"].unique().to_pylist()
        results = []
        for other_item in ("1", "item"):
            column = Frame({name: [*cells, other_item]}).read_table(ColumnRequest({"item": name})).columns["item"]
            results.append(convert_optional_ids(column, self.options)[1] < 0)
        if markers := [cells[index] for index in np.flatnonzero((results[0] != results[1])[:-1])]:
            hint = t"list the missing values, as in {Argument('na_values', {'item': markers})}"
            raise InputError(f"column {name!r}: {markers[0]!r} could be an id or a missing value", hint=hint)

    def _check_decimal_mark(self, role: str, table: Any) -> None:
        """A comma in one partition can change the value of "1.250" in another."""
        if self.options.decimal is None and role in self.roles and _is_text(table[role].type):
            with_commas = table[role].filter(arrow_compute.match_substring(table[role], ","))
            if len(with_commas):
                hint = t"pass {Argument('decimal', '.')} or {Argument('decimal', ',')}"
                raise InputError(f"column {self._get_name(role)!r}: {with_commas[0].as_py()!r} has a comma", hint=hint)

    def _check_date_order(self, table: Any) -> None:
        """One partition could read the day first, and another the month."""
        if self.options.time_format is None and "time" in self.roles and _is_text(table["time"].type):
            text = to_text(table["time"].unique().drop_null())
            _, is_ambiguous = parse_dates(text, get_default_grammars()[0])
            if is_ambiguous:
                hint = t"pass {Argument('time_format')}, such as '%d/%m/%Y'"
                raise InputError(f"column {self._get_name('time')!r} could have the day or the month first", hint=hint)


class InferredSchema(NamedTuple):
    """The properties that `from_frame` inferred from the values of a partition. All partitions of a fit must agree."""

    columns: dict[str, str]
    is_dated: bool
    time_unit: int | None
    has_unrated_events: bool
    has_returns: bool

    @classmethod
    def from_interactions(cls, events: Interactions) -> InferredSchema:
        """Return the schema of the partition `events`."""
        times, ratings, weights = events.times, events.ratings, events.weights
        is_dated = times is not None and times.dtype.kind == "M"
        time_unit = None if times is None or is_dated else infer_unix_unit(estimate_typical_time(times) or 0)
        has_unrated_events = ratings is not None and bool(np.isnan(ratings).any())
        has_returns = weights is not None and bool((weights < 0).any())
        return cls(events.columns, is_dated, time_unit, has_unrated_events, has_returns)

    def merge(self, other: InferredSchema) -> InferredSchema:
        """Return the combined schema of both partitions, or raise `InputError` if they conflict."""
        if self.columns != other.columns:
            name = (self.columns | other.columns)["event_type"]
            hint = t"pass {Argument('event_type', name)} or {Argument('event_type', False)}"
            raise InputError(f"column {name!r} has known event types in some partitions only", hint=hint)
        if self.is_dated != other.is_dated:
            hint = t"pass {Argument('time_format')}, such as '%Y%m%d'"
            message = f"column {self.columns['time']!r} has dates in some partitions and numbers in others"
            raise InputError(message, hint=hint)
        if self.time_unit and other.time_unit and self.time_unit != other.time_unit:
            units = " and in ".join(UNIX_UNITS[unit] for unit in sorted((self.time_unit, other.time_unit)))
            message = f"column {self.columns['time']!r} has Unix times in {units}"
            raise InputError(message, parameter="time", hint="convert them to one unit")
        has_unrated_events = self.has_unrated_events or other.has_unrated_events
        has_returns = self.has_returns or other.has_returns
        if has_unrated_events and has_returns:
            hint = t"pass {Argument('rating', False)} to learn from the weights, or drop the unrated rows"
            raise InputError(f"column {self.columns['rating']!r} has unrated rows, and the data has returns", hint=hint)
        return InferredSchema(
            self.columns, self.is_dated, self.time_unit or other.time_unit, has_unrated_events, has_returns
        )


def _is_text(arrow_type: Any) -> bool:
    return arrow_type in (arrow.string(), arrow.large_string(), arrow.binary(), arrow.large_binary())


def _encode_objects(column: Any) -> Any:
    """Dictionary-encode decimals and bytes, so that each distinct value becomes one Python object."""
    is_object_type = arrow.types.is_decimal(column.type) or arrow.types.is_binary(column.type)
    return column.combine_chunks().dictionary_encode() if is_object_type else column


@contextlib.contextmanager
def _add_partition_context() -> Iterator[None]:
    try:
        yield
    except RecfastError as error:
        raise error.with_context("in a Spark partition, ") from None
