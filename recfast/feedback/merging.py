"""Merging new events into aggregated pairs, with the result that aggregating all the events at once would give."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from recfast.data.ids import Ids
from recfast.data.interactions import Interactions
from recfast.data.pairs import aggregate_events
from recfast.errors import Argument, InputError
from recfast.feedback.time_decay import to_numeric_times
from recfast.feedback.user_items import UserItemMatrix
from recfast.kernels.indexing import factorize, take
from recfast.kernels.linalg.matrices import CSRMatrix
from recfast.runtime.validation import FLOAT64, Array, as_contiguous, as_indices


@dataclass(frozen=True, eq=False)
class EventLog:
    """The weighted, timestamped events of the pairs that have several events or a return.

    A running total that is floored at 0 depends on the order, so a late event needs its pair's events replayed.
    """

    users: Array
    items: Array
    weights: Array
    times: Array

    @classmethod
    def from_interactions(cls, events: Interactions, rows: Array, threads: int | None) -> EventLog:
        """Copy `rows` of `events`, which must have weights and times."""
        assert events.weights is not None
        assert events.times is not None
        columns = events.user_index, events.item_index, events.weights, events.times
        users, items, weights, times = (take(column, rows, threads) for column in columns)
        return cls(users, items, as_contiguous(weights, FLOAT64), to_numeric_times(times))

    def validate(self, n_users: int, n_items: int) -> None:
        """Raise `InputError` unless the columns have one length, and the indices are in range."""
        n_events = len(as_indices("the event log's users", self.users, n_users))
        as_indices("the event log's items", self.items, n_items, n_events)
        if any(column.shape != (n_events,) or column.dtype != FLOAT64 for column in (self.weights, self.times)):
            raise InputError("the event log must have one float64 weight and time per event")

    def select(self, mask: Array) -> EventLog:
        """Return the events whose flag in `mask` is true."""
        return EventLog(self.users[mask], self.items[mask], self.weights[mask], self.times[mask])

    def concatenate(self, other: EventLog) -> EventLog:
        """Return these events, followed by those of `other`."""
        return EventLog(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))


EMPTY_LOG = EventLog(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0), np.empty(0))


def merge_events(
    user_items: UserItemMatrix, log: EventLog | None, events: Interactions, threads: int | None
) -> tuple[UserItemMatrix, EventLog | None, Array]:
    """Return `user_items` and `log` with `events` merged in, and the indices of the users of `events`.

    `events` must use the same indices. Unless both sides have timestamps, the new events follow the stored ones.
    """
    changed_users, rows = factorize(events.user_index.astype(np.int64), threads)
    changed_users = changed_users.astype(np.int32)
    old_rows = user_items[changed_users]
    has_times = user_items.times is not None and events.times is not None
    new_values = events.ratings if user_items.is_rated else events.weights
    new_values = np.ones(len(events), np.float32) if new_values is None else new_values
    old_keys = _pack_pairs(old_rows.matrix.compute_row_indices(), old_rows.matrix.indices)
    new_keys = _pack_pairs(rows, events.item_index)

    # Each stored pair represents one event, unless the log has its events.
    stored: list[Any] = [old_keys, old_rows.matrix.data, old_rows.times]
    if log is not None:
        is_changed = np.isin(log.users, changed_users)
        keys = _pack_pairs(changed_users.searchsorted(log.users[is_changed]), log.items[is_changed])
        if has_times:
            is_unlogged, logged = ~np.isin(old_keys, keys), (keys, log.weights[is_changed], log.times[is_changed])
            stored = [
                np.concatenate([stored_column[is_unlogged], logged_column])
                for stored_column, logged_column in zip(stored, logged, strict=True)
            ]
        else:
            is_changed[is_changed] = np.isin(keys, new_keys)
        log = log.select(~is_changed)
    elif has_times and not user_items.is_rated and events.weights is not None:
        log = EMPTY_LOG

    keys, values = np.concatenate([stored[0], new_keys]), np.concatenate([stored[1], new_values])
    times = None
    if events.times is not None:
        earlier_times = stored[2] if has_times else np.full(len(stored[0]), -np.inf)
        times = np.concatenate([earlier_times, to_numeric_times(events.times)])
    columns = (values, None, times) if user_items.is_rated else (None, values, times)
    combined = Interactions(
        Ids(changed_users), events.catalogue, (keys >> 32).astype(np.int32), keys.astype(np.int32), *columns
    )
    new_rows, times, replayed_rows = aggregate_events(combined, threads)

    if log is not None and has_times and replayed_rows is not None:
        replayed = EventLog.from_interactions(combined, replayed_rows, threads)
        log = log.concatenate(replace(replayed, users=changed_users[replayed.users]))
    if user_items.times is not None:
        if times is None:  # a stored pair keeps its timestamp, and a new one precedes every dated event
            times = np.full(new_rows.size, -np.inf)
            old_entries = new_rows.find_entries(old_rows.matrix.compute_row_indices(), old_rows.matrix.indices)
            times[old_entries] = old_rows.times
        times = user_items.matrix.with_data(user_items.times).with_rows(changed_users, new_rows.with_data(times)).data
    matrix = user_items.matrix.with_rows(changed_users, new_rows)
    return UserItemMatrix(matrix, user_items.is_rated, None if user_items.times is None else times), log, changed_users


def find_changed_items(before: CSRMatrix, after: CSRMatrix) -> Array:
    """Return the column of each entry that was added, removed or changed between `before` and `after`."""
    old_entries = before.find_entries(after.compute_row_indices(), after.indices)
    is_equal = old_entries >= 0
    old_entries = old_entries[is_equal]
    is_equal[is_equal] = _are_equal(before.data[old_entries], after.data[is_equal])
    return np.concatenate([np.delete(before.indices, old_entries), after.indices[~is_equal]])


def find_changed_rows(before: UserItemMatrix, after: UserItemMatrix) -> Array:
    """Return whether each row's items, values or times differ between `before` and `after`, of equal length."""
    is_changed: Array = before.matrix.count_row_entries() != after.matrix.count_row_entries()
    rows = np.flatnonzero(~is_changed).astype(np.int32)
    before, after = before[rows], after[rows]
    is_equal = (before.matrix.indices == after.matrix.indices) & _are_equal(before.matrix.data, after.matrix.data)
    if before.times is not None and after.times is not None:
        is_equal &= before.times == after.times
    is_changed[rows[after.matrix.compute_row_indices()[~is_equal]]] = True
    return is_changed


def merge_event_weights(known: dict[str, float], new: dict[str, float]) -> dict[str, float]:
    """Return the weights of the event types in `known` and `new`. Raise `InputError` if a type has two weights."""
    for label, weight in new.items():
        if known.get(label, weight) != weight:
            raise InputError(
                f"the event type {label!r} has the weight {weight:g}, but {known[label]:g} in the earlier events",
                value=weight,
                hint=t"read the events with {Argument('event_weights', known)}, or refit on all of them",
            )
    return dict(sorted((known | new).items()))


def _are_equal(first: Array, second: Array) -> Array:
    """Compare elementwise, with NaN equal to NaN."""
    is_equal: Array = (first == second) | (np.isnan(first) & np.isnan(second))
    return is_equal


def _pack_pairs(rows: Array, columns: Array) -> Array:
    keys: Array = rows.astype(np.int64) << 32 | columns
    return keys
