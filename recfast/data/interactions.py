"""The event table: (user, item) interactions, each with an optional rating, weight and timestamp."""

from __future__ import annotations  # `help` would evaluate the names that only type checkers import

import operator
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from recfast.data.columns import ColumnChoice, ColumnRequest
from recfast.data.conversion.events import convert_events
from recfast.data.conversion.options import ConversionOptions, IdType, MissingValues
from recfast.data.frames import Frame, to_frame
from recfast.data.ids import Ids, IdsLike
from recfast.data.pairs import reduce_pairs
from recfast.data.table import expand_values
from recfast.data.timestamps import as_times
from recfast.errors import InputError, InputTypeError, LimitError
from recfast.kernels.indexing import take
from recfast.kernels.linalg.conversion import read_stored_entries
from recfast.runtime.resources import require_memory
from recfast.runtime.validation import (
    MAX_EVENTS,
    Array,
    as_column,
    check_choice,
    check_column_shape,
    check_number,
    check_threads,
)

if TYPE_CHECKING:
    from scipy import sparse


@dataclass(frozen=True, eq=False, repr=False)
class Interactions:
    """An immutable table of events. Build one with `from_arrays`, `from_frame` or `from_sparse`.

    A rating is explicit feedback and a weight is a quantity. Repeated (user, item) rows are all kept. Event `n` has
    the user `users[user_index[n]]` and the item `catalogue[item_index[n]]`; both id lists may contain ids without
    events. An unrated event has NaN in `ratings`.
    """

    users: Ids
    catalogue: Ids
    user_index: Array
    item_index: Array
    ratings: Array | None = None
    weights: Array | None = None
    times: Array | None = None
    columns: dict[str, str] = field(default_factory=dict)
    """For data from a frame or a file, the column name for each role."""
    n_dropped: int = 0
    """The number of source rows that were dropped for a missing user or item id."""
    dropped: dict[str, int] = field(default_factory=dict)
    """The number of dropped rows, by cause."""
    unused_columns: tuple[str, ...] = ()
    na_values: dict[str, list[str]] = field(default_factory=dict)
    """The `na_values` that the data was read with, by role."""
    event_types: Ids | None = None
    """Event `n` is of the type `event_types[event_type_index[n]]`, and `weights` includes the type's weight."""
    event_type_index: Array | None = None
    event_weights: dict[str, float] = field(default_factory=dict)
    """The weight of each of `event_types`."""
    sessions: Ids | None = None
    """Event `n` is in the order or visit `sessions[session_index[n]]`, or in none if that index is -1."""
    session_index: Array | None = None

    def __post_init__(self) -> None:
        _check_event_count(len(self))
        for column in get_event_columns(self).values():
            column.flags.writeable = False

    @classmethod
    def from_arrays(
        cls,
        users: IdsLike,
        items: IdsLike,
        ratings: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        times: Any = None,
        catalogue: IdsLike | None = None,
        *,
        threads: int | None = None,
    ) -> Interactions:
        """Build a table from parallel arrays with one element per event.

        Args:
            users, items: The ids: integers or strings.
            ratings, weights: Finite numbers.
            times: Numbers or dates.
            catalogue: Every item, including those without events, in tie-breaking order. The default is the sorted
                distinct `items`.
            threads: The number of threads.
        """
        threads = check_threads(threads)
        _check_event_count(operator.length_hint(users))
        user_ids, user_index = Ids.encode("users", users, threads)
        item_ids, item_index = Ids.encode("items", items, threads)
        check_column_shape("items", item_index, len(user_index))
        data = cls(
            user_ids,
            item_ids,
            user_index,
            item_index,
            None if ratings is None else _as_float_column("ratings", ratings, len(user_index)),
            None if weights is None else _as_float_column("weights", weights, len(user_index)),
            None if times is None else as_times("times", times, len(user_index)),
        )
        return data if catalogue is None else data.with_catalogue(catalogue)

    @classmethod
    def from_frame(
        cls,
        frame: Any,
        user: str | None = None,
        item: str | None = None,
        rating: ColumnChoice = None,
        weight: ColumnChoice = None,
        time: ColumnChoice = None,
        catalogue: IdsLike | None = None,
        *,
        event_type: ColumnChoice = None,
        event_weights: Mapping[Any, float] | None = None,
        session: ColumnChoice = None,
        na_values: MissingValues = None,
        user_type: IdType = None,
        item_type: IdType = None,
        decimal: str | None = None,
        time_format: str | None = None,
        threads: int | None = None,
    ) -> Interactions:
        """Build a table with one event per row of `frame`: a pandas, polars or Arrow frame, or a dict of columns.

        The other arguments, and the parsing rules, are those of `read_interactions`.
        """
        roles = {"user": user, "item": item, "rating": rating, "weight": weight, "time": time}
        table = Frame(frame).read_table(ColumnRequest(roles | {"event_type": event_type, "session": session}))
        id_types = {"user": user_type, "item": item_type}
        options = ConversionOptions(id_types, na_values, decimal, time_format, event_weights, check_threads(threads))
        data = cls(**convert_events(table, options))
        return data if catalogue is None else data.with_catalogue(catalogue)

    @classmethod
    def from_sparse(cls, matrix: Any, values: Literal["weights", "ratings"] = "weights") -> Interactions:
        """Build a table with one event per stored entry of a users x items `matrix`. Ids are row and column indices.

        The entries are weights, of which stored zeros are dropped, unless `values="ratings"`.
        """
        check_choice("values", values, ("weights", "ratings"))
        rows, _ = read_stored_entries("matrix", matrix)  # repeated entries stay separate events
        require_memory(8 * sum(rows.shape), "an id for each row and column", "use from_arrays")
        users, items, entries = rows.compute_row_indices(), rows.indices, rows.data
        user_ids, item_ids = (Ids(np.arange(size, dtype=np.int64)) for size in rows.shape)
        entries = _as_float_column("matrix.data", entries, len(users))
        if values == "ratings":
            return cls(user_ids, item_ids, users, items.copy(), ratings=entries)
        data = cls(user_ids, item_ids, users, items.copy(), weights=entries)
        return data if entries.all() else data.select(entries != 0)

    @property
    def n_users(self) -> int:
        """The number of known users. The result of a filter or a split keeps all users of its source."""
        return len(self.users)

    @property
    def n_items(self) -> int:
        """The size of the catalogue."""
        return len(self.catalogue)

    def __len__(self) -> int:
        return len(self.user_index)

    def filter(
        self, *, min_rating: float | None = None, users: IdsLike | None = None, items: IdsLike | None = None
    ) -> Interactions:
        """Return the events that meet every given condition, with the same users and catalogue.

        An event must have a rating of at least `min_rating`, a user in `users` and an item in `items`.
        """
        mask = np.ones(len(self), np.bool_)
        if min_rating is not None:
            if self.ratings is None:
                raise InputError("min_rating needs ratings, but the data has no rating column")
            mask &= self.ratings >= check_number("min_rating", min_rating)
        if users is not None:
            mask &= self.users.mask("users", users)[self.user_index]
        if items is not None:
            mask &= self.catalogue.mask("items", items)[self.item_index]
        return self.select(mask)

    def select(self, wanted: ArrayLike) -> Interactions:
        """Return the events for which the boolean mask `wanted` is true, with the same users and catalogue."""
        mask = np.asarray(wanted)
        if mask.size and mask.dtype != np.bool_:
            raise InputTypeError(f"wanted must hold one boolean per event, not {mask.dtype} values")
        check_column_shape("wanted", mask, len(self))
        rows = np.flatnonzero(mask)
        selected: dict[str, Any] = {name: take(column, rows) for name, column in get_event_columns(self).items()}
        return replace(self, **selected)

    def with_catalogue(self, catalogue: IdsLike) -> Interactions:
        """Return the same events indexed by `catalogue`, which must contain every item that has an event."""
        ids = catalogue if isinstance(catalogue, Ids) else Ids.distinct("catalogue", catalogue)
        item_index = ids.find("items", self.catalogue)[self.item_index]
        if item_index.min(initial=0) < 0:
            index = int(np.argmin(item_index))
            raise InputError(
                f"items[{index}] is {self.catalogue[self.item_index[index]]!r}, which is not in the catalogue"
            )
        return replace(self, catalogue=ids, item_index=item_index)

    def to_sparse(self) -> sparse.csr_array[Any]:
        """Return the users x items matrix that models fit: the last rating, else the amount, else the event count.

        A pair's amount is the running total of its weights in time order, floored at 0. An amount of 0 is omitted,
        and a rating of 0 is a stored entry.
        """
        return reduce_pairs(self, None).copy().to_scipy()

    def to_frame(self, backend: str | None = None) -> Any:
        """Return the events as a frame of `backend`: "pandas", "polars" or "pyarrow" (default: first installed)."""
        columns = {"user": self.users.values[self.user_index], "item": self.catalogue.values[self.item_index]}
        optional = {"rating": self.ratings, "weight": self.weights, "time": self.times}
        if self.event_types is not None and self.event_type_index is not None and self.weights is not None:
            type_weights = np.array([self.event_weights[label] for label in self.event_types[:]])[self.event_type_index]
            quantities = np.divide(self.weights, type_weights, out=np.ones(len(self)), where=type_weights != 0)
            optional["weight"] = None if (quantities == 1).all() else quantities
            optional["event_type"] = self.event_types.take(self.event_type_index)
        if self.sessions is not None and self.session_index is not None:
            has_missing = self.session_index.min(initial=0) < 0
            optional["session"] = expand_values(
                self.sessions.values.astype(object if has_missing else self.sessions.values.dtype),
                self.session_index,
                None,
            )
        return to_frame(columns | {name: values for name, values in optional.items() if values is not None}, backend)

    def __repr__(self) -> str:
        parts = [f"{len(self):,} events", f"{self.n_users:,} users", f"{self.n_items:,} items"]
        parts += [f"{role}={name!r}" for role, name in self.columns.items()] or list(get_event_columns(self))[2:]
        if self.event_weights:
            parts.append(f"event_weights={self.event_weights}")
        if self.unused_columns:
            parts.append(f"unused columns {list(self.unused_columns)}")
        if self.ratings is not None and (n_unrated := np.count_nonzero(np.isnan(self.ratings))):
            parts.append(f"{n_unrated:,} unrated")
        if self.n_dropped:
            parts.append(f"{self.n_dropped:,} dropped for a blank id")
        if self.weights is not None and (n_ignored := np.count_nonzero(self.weights <= 0)):
            parts.append(f"{n_ignored:,} with a weight of 0 or less")
        causes = ", ".join(f"{count:,} {cause}" for cause, count in self.dropped.items())
        return f"Interactions({', '.join(parts)}{f'; dropped rows: {causes}' if causes else ''})"


def get_event_columns(events: Interactions) -> dict[str, Array]:
    """Return the arrays of `events` that have one element per event, by field name."""
    names = ("user_index", "item_index", "ratings", "weights", "times", "event_type_index", "session_index")
    return {name: column for name in names if (column := getattr(events, name)) is not None}


def check_interactions(name: str, data: object) -> Interactions:
    """Return `data`, or raise `InputTypeError` for the parameter `name` unless it is `Interactions`."""
    if not isinstance(data, Interactions):
        raise InputTypeError(
            f"{name} must be Interactions, not {type(data).__name__}: "
            "build it with Interactions.from_arrays, from_frame or from_sparse"
        )
    return data


def _check_event_count(n_events: int) -> None:
    if n_events > MAX_EVENTS:
        raise LimitError(f"there are {n_events:,} events, and the limit is {MAX_EVENTS:,}")


def _as_float_column(name: str, values: ArrayLike, length: int) -> Array:
    column = as_column(name, values, length)
    return column.astype(np.float32 if column.dtype == np.float32 else np.float64)
