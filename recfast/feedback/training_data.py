"""The aggregated training events that a model stores. `Feedback` adds the weighting hyperparameters."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from recfast.data.ids import Ids
from recfast.data.interactions import Interactions
from recfast.data.pairs import (
    aggregate_events,
    align_rating_column,
    drop_ignored_events,
    has_ratings,
    has_unrated_events,
)
from recfast.data.timestamps import UNIX_UNITS, estimate_typical_time, infer_unix_unit
from recfast.errors import Argument, InputError, Message, UnsupportedError
from recfast.feedback.item_statistics import ItemStatistics
from recfast.feedback.merging import EventLog
from recfast.feedback.rating_scale import compute_mean_rating, compute_positive_threshold
from recfast.feedback.sequences import UserSequences
from recfast.feedback.time_decay import to_numeric_times
from recfast.feedback.user_items import UserItemMatrix
from recfast.kernels.linalg.matrices import CSRMatrix
from recfast.runtime.validation import Array


@dataclass(frozen=True, eq=False)
class TrainingData:
    """User and item ids, and the aggregated user-item matrix."""

    users: Ids
    catalogue: Ids
    user_items: UserItemMatrix
    has_dates: bool
    """Whether the timestamps were dates, and not plain numbers."""
    mean_rating: float | None
    """None for data without ratings."""
    global_statistics: ItemStatistics | None = None
    """The totals over all users, if `user_items` does not hold them."""
    event_log: EventLog | None = None
    """For weights with timestamps."""
    has_unrated_events: bool = False
    """Whether any event had a NaN rating. Only then can `matrix` hold NaN."""
    event_weights: dict[str, float] = field(default_factory=dict)
    """The weight of each event type that has occurred."""
    sequences: UserSequences | None = None

    def __post_init__(self) -> None:
        if self.matrix.shape != (shape := (len(self.users), len(self.catalogue))):
            raise InputError(f"user_items must have the shape {shape}, not {self.matrix.shape}")
        if statistics := self.global_statistics:
            for counts in (statistics.item_counts, statistics.rating_counts):
                if counts is not None and counts.shape != shape[1:]:
                    raise InputError(f"global_statistics must have {shape[1]} counts, not {counts.shape}")
        if not all(isinstance(label, str) and math.isfinite(weight) for label, weight in self.event_weights.items()):
            raise InputError("event_weights must map labels to finite numbers")

    @classmethod
    def from_interactions(
        cls, events: Interactions, threads: int | None, *, is_rated: bool | None = None, keeps_sequences: bool = False
    ) -> TrainingData:
        """Aggregate `events`. For one partition, `is_rated` says whether the whole data set has ratings."""
        has_unrated = has_unrated_events(events)
        events = drop_ignored_events(align_rating_column(events, has_ratings(events) if is_rated is None else is_rated))
        matrix, times, replayed_rows = aggregate_events(events, threads)
        times = None if times is None else to_numeric_times(times)
        user_items = UserItemMatrix(matrix, events.ratings is not None, times)
        return cls(
            events.users,
            events.catalogue,
            user_items,
            _has_dates(events),
            compute_mean_rating(user_items, threads),
            event_log=None if replayed_rows is None else EventLog.from_interactions(events, replayed_rows, threads),
            has_unrated_events=has_unrated,
            event_weights=dict(events.event_weights),
            sequences=UserSequences.from_interactions(events) if keeps_sequences else None,
        )

    @property
    def matrix(self) -> CSRMatrix:
        """Users x items: each pair's last rating (NaN if it has none), or else its amount."""
        return self.user_items.matrix

    @property
    def rated_data(self) -> TrainingData:
        """This data without its unrated pairs, for rating models."""
        return self._without_unrated if self.has_unrated_events else self  # caching `self` would be a reference cycle

    @cached_property
    def _without_unrated(self) -> TrainingData:
        statistics = self.global_statistics
        if statistics and statistics.rating_counts is not None:
            statistics = replace(statistics, item_counts=statistics.rating_counts)
        user_items = self.user_items.drop_unrated()
        return replace(self, user_items=user_items, global_statistics=statistics, has_unrated_events=False)

    @cached_property
    def positive_threshold(self) -> float | None:
        """The default `min_rating`, or None for data without ratings."""
        if self.mean_rating is None:
            return None
        if self.global_statistics and self.global_statistics.positive_threshold is not None:
            return self.global_statistics.positive_threshold
        return compute_positive_threshold(self.mean_rating, self.rated_data.user_items.reduce)

    @cached_property
    def user_counts(self) -> Array:
        """The number of items of each user, and a final 0 for the unknown user, -1."""
        return np.append(self.matrix.count_row_entries(), 0)

    @cached_property
    def item_counts(self) -> Array:
        """The number of users of each item, and a final 0 for the unknown item, -1."""
        statistics = self.global_statistics
        return np.append(statistics.item_counts if statistics else self.matrix.count_column_entries(), 0)

    @property
    def n_active_users(self) -> int:
        """The number of users with an event."""
        return self.global_statistics.n_users if self.global_statistics else int(np.count_nonzero(self.user_counts))

    @cached_property
    def is_trained(self) -> Array:
        """Whether each item has an event."""
        return self.item_counts[:-1] > 0

    def are_pairs_trained(self, users: Array, items: Array) -> Array:
        """Return whether each pair's user and item both have an event."""
        is_trained: Array = (self.user_counts[users] > 0) & (self.item_counts[items] > 0)
        return is_trained

    def find_indices(self, name: str, events: Interactions) -> tuple[Array, Array]:
        """Return the user index and item index of each of `events` in this data, or -1. `name` is for errors."""
        users = self.users.find(f"{name}'s users", events.users)
        items = self.catalogue.find(f"{name}'s items", events.catalogue)
        return users[events.user_index], items[events.item_index]

    def with_ids(self, users: Ids, catalogue: Ids) -> TrainingData:
        """Return this data under `users` and `catalogue`, which extend its current ids."""
        user_items = replace(self.user_items, matrix=self.matrix.with_shape(len(users), len(catalogue)))
        return replace(self, users=users, catalogue=catalogue, user_items=user_items)

    def with_items(self, items: Ids) -> TrainingData:
        """Return this data with the new ids among `items` at the end of the catalogue."""
        return self.with_ids(self.users, self.catalogue.union("the new items", items))

    def check_times(self, events: Interactions) -> bool:
        """Return whether both this data and `events` have timestamps. Raise `InputError` if their units differ."""
        if self.user_items.times is None or events.times is None:
            return False
        if len(events) and _has_dates(events) != self.has_dates:
            expected, actual = ("dates", "numbers") if self.has_dates else ("numbers", "dates")
            raise InputError(f"the model's times are {expected}, but the new events' times are {actual}")
        if not self.has_dates:
            unit = infer_unix_unit(estimate_typical_time(self.user_items.times) or 0)
            new_unit = infer_unix_unit(estimate_typical_time(events.times) or 0)
            if unit and new_unit and unit != new_unit:
                raise InputError(f"the model's times are in {UNIX_UNITS[unit]}, and these in {UNIX_UNITS[new_unit]}")
        return True

    def require_events(self, operation: str) -> None:
        """Raise `UnsupportedError` for `operation` if this data has only totals, and no user rows."""
        if self.global_statistics:
            raise UnsupportedError(
                f"{operation} needs the training events, which a model fitted on Spark does not hold"
            )

    def require_ratings(self, operation: Message) -> float:
        """Return the mean rating, or raise `InputError` that says that `operation` needs ratings."""
        if self.mean_rating is None:
            raise InputError(
                t"{operation} needs ratings, and the training data has none",
                hint=t"name their column with {Argument('rating')}; from_arrays takes ratings=, "
                t"and from_sparse values='ratings'",
            )
        if not self.rated_data.matrix.size and not self.global_statistics:
            problem = "has none" if self.matrix.size else "is empty"
            raise InputError(t"{operation} needs ratings, and the training data {problem}")
        return self.mean_rating


def _has_dates(events: Interactions) -> bool:
    return events.times is not None and events.times.dtype.kind == "M"
