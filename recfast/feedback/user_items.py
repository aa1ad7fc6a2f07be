"""The user-item matrix: events aggregated to one entry per (user, item) pair."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from recfast.errors import InputError
from recfast.kernels.linalg.matrices import CSRMatrix
from recfast.runtime.validation import Array

type Reduce = Callable[[Callable[[UserItemMatrix], Any], Callable[[Any, Any], Any]], Any]
"""`reduce(read, combine)` reads a value from the matrix of each partition of the users, and combines the values."""


@dataclass(frozen=True, eq=False)
class UserItemMatrix:
    """Users x items. An entry holds the pair's last rating if `is_rated`, or else its amount.

    An amount of 0, after a full return, is a seen item that is not positive. A rating of NaN is an unrated pair,
    which is positive.
    """

    matrix: CSRMatrix
    is_rated: bool
    times: Array | None = None
    """The last timestamp of each entry, if the data has times."""

    def __post_init__(self) -> None:
        if self.times is not None and self.times.shape != self.matrix.indices.shape:
            raise InputError(f"times must have one element per entry ({self.matrix.size}), not {self.times.shape}")

    def __len__(self) -> int:
        return len(self.matrix)

    def __getitem__(self, rows: slice | Array) -> UserItemMatrix:
        times = None if self.times is None else self.matrix.with_data(self.times)[rows].data
        return UserItemMatrix(self.matrix[rows], self.is_rated, times)

    def drop_unrated(self) -> UserItemMatrix:
        """Return this matrix without the entries whose rating is NaN."""
        if not self.is_rated or not np.isnan(self.matrix.data.min(initial=0)):
            return self
        has_rating = ~np.isnan(self.matrix.data)
        times = None if self.times is None else self.times[has_rating]
        return UserItemMatrix(self.matrix.filter_entries(has_rating), True, times)

    def compute_row_maxima(self, values: Array) -> Array:
        """Return the maximum of `values`, which has one element per entry, in each nonempty row."""
        starts = self.matrix.indptr[:-1][self.matrix.count_row_entries() > 0]
        maxima: Array = np.maximum.reduceat(values, starts) if len(starts) else values
        return maxima

    def reduce(self, read: Callable[[UserItemMatrix], Any], combine: Callable[[Any, Any], Any]) -> Any:
        """Implement `Reduce` for data that is one partition."""
        return read(self)
