"""Each user's events in time order, for models whose capabilities declare `needs_sequences`."""

from dataclasses import dataclass

import numpy as np

from recfast.data.interactions import Interactions
from recfast.errors import InputError
from recfast.feedback.time_decay import to_numeric_times
from recfast.kernels.linalg.matrices import CSRMatrix, compute_offsets
from recfast.runtime.validation import FLOAT64, Array, as_indices


@dataclass(frozen=True, eq=False)
class UserSequences:
    """User `u`'s events are `indptr[u]` to `indptr[u + 1]` of the other arrays, by ascending time, with repeats.

    Events with one timestamp are one basket. They are sorted by item and value, so row order has no effect, and
    their order carries no information.
    """

    indptr: Array
    items: Array
    values: Array
    """Each event's rating (NaN if it is unrated), or else its weight, or else 1; as float64."""
    times: Array

    @classmethod
    def from_interactions(cls, events: Interactions) -> UserSequences:
        """Return one sequence per user of `events`, which must have times."""
        if events.times is None:
            raise InputError("this model learns from the order of events, so they require timestamps")
        values = events.weights if events.ratings is None else events.ratings
        values = np.ones(len(events)) if values is None else values.astype(np.float64)
        return _sort_events(
            events.n_users, events.user_index, events.item_index, values, to_numeric_times(events.times)
        )

    @classmethod
    def from_items(cls, items: Array) -> UserSequences:
        """Return the one sequence of `items`, which are indices, oldest first."""
        return cls(np.array([0, len(items)], np.int64), items, np.ones(len(items)), np.arange(float(len(items))))

    def __len__(self) -> int:
        return len(self.indptr) - 1

    def __getitem__(self, users: slice | Array) -> UserSequences:
        """Return the sequences of `users`. That of user -1 is empty."""
        values, times = (self._as_matrix(data)[users] for data in (self.values, self.times))
        return UserSequences(values.indptr, values.indices, values.data, times.data)

    def find_basket_starts(self) -> Array:
        """Return whether each event is its user's first with its timestamp."""
        is_start = np.ones(len(self.times) + 1, np.bool_)
        is_start[1:-1] = self.times[1:] != self.times[:-1]
        is_start[self.indptr] = True
        return is_start[:-1]

    def merge(self, other: UserSequences) -> UserSequences:
        """Return the events of both. `other` has the same user and item indices, and may have more users."""
        users = np.concatenate([np.repeat(np.arange(len(part)), np.diff(part.indptr)) for part in (self, other)])
        columns = zip((self.items, self.values, self.times), (other.items, other.values, other.times), strict=True)
        return _sort_events(len(other), users, *map(np.concatenate, columns))

    def validate(self, n_users: int, n_items: int) -> None:
        """Raise `InputError` unless the arrays describe `n_users` sequences of indices below `n_items`."""
        n_events = len(as_indices("the sequences' items", self.items, n_items))
        if any(column.shape != (n_events,) or column.dtype != FLOAT64 for column in (self.values, self.times)):
            raise InputError("the sequences must have one float64 value and time per event")
        has_shape = self.indptr.shape == (n_users + 1,) and self.indptr.dtype == np.int64
        if not has_shape or self.indptr[0] != 0 or self.indptr[-1] != n_events or (np.diff(self.indptr) < 0).any():
            raise InputError(f"the sequences' indptr must be {n_users + 1} int64 offsets from 0 to {n_events}")

    def _as_matrix(self, data: Array) -> CSRMatrix:
        return CSRMatrix(self.indptr, self.items, data, 0)  # only for copying rows


def _sort_events(n_users: int, users: Array, items: Array, values: Array, times: Array) -> UserSequences:
    order = np.lexsort((values, items, times, users))
    indptr = compute_offsets(np.bincount(users, minlength=n_users))
    return UserSequences(indptr, items[order], values[order], times[order])
