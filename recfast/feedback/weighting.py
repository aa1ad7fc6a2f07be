"""How a model's `min_rating`, `half_life` and `amounts` turn the user-item matrix into weights."""

import datetime
from dataclasses import dataclass
from typing import Literal

import numpy as np

from recfast.data.timestamps import infer_unix_unit
from recfast.errors import Argument, InputError
from recfast.feedback.time_decay import MIN_POPULARITY_DECAY, SECONDS_PER_UNIT, compute_decay, to_numeric_half_life
from recfast.feedback.time_outliers import TimeRange, compute_time_range, compute_typical_time
from recfast.feedback.training_data import TrainingData
from recfast.feedback.user_items import Reduce, UserItemMatrix
from recfast.kernels.linalg.matrices import CSRMatrix
from recfast.runtime.validation import FLOAT32, Array, as_contiguous

Amounts = Literal["damped", "ignored", "raw"]


@dataclass(frozen=True)
class FeedbackWeighting:
    """The hyperparameters, resolved for one data set. `half_life` is in the unit of its numeric timestamps."""

    min_rating: float | None = None
    half_life: float | None = None
    amounts: Amounts = "damped"
    time_range: TimeRange | None = None
    max_type_weight: float | None = None
    """For damped amounts of typed events, the largest type weight: amounts up to it are not damped."""

    @classmethod
    def from_data(
        cls,
        data: TrainingData,
        min_rating: float | None,
        half_life: float | datetime.timedelta | None,
        amounts: Amounts,
        reduce: Reduce | None = None,
    ) -> FeedbackWeighting:
        """Resolve the defaults and units against `data`. Pass `reduce` if its user rows are in partitions."""
        if min_rating is not None and data.mean_rating is None:
            raise InputError(
                t"{Argument('min_rating')} needs ratings, and the training data has none",
                hint=t"omit it, or name the rating column with {Argument('rating')}",
            )
        min_rating = data.positive_threshold if min_rating is None else min_rating
        max_weight = max(data.event_weights.values(), default=0) if amounts == "damped" else 0
        max_type_weight = max_weight if max_weight > 0 else None
        reduce = reduce or data.user_items.reduce
        if half_life is None or (typical_time := compute_typical_time(reduce)) is None:
            return cls(min_rating, None, amounts, None, max_type_weight)
        half_life = to_numeric_half_life(half_life, data.has_dates, typical_time)
        ticks_per_second = 1 if data.has_dates else infer_unix_unit(typical_time)
        ticks_per_year = ticks_per_second and ticks_per_second * SECONDS_PER_UNIT["year"]
        time_range = compute_time_range(reduce, half_life, ticks_per_year)
        return cls(min_rating, half_life, amounts, time_range, max_type_weight)

    def is_positive(self, user_items: UserItemMatrix) -> Array:
        """Return whether each entry is positive: its rating reaches `min_rating`, or its amount is above 0."""
        values = user_items.matrix.data
        return is_positive_rating(values, self.min_rating) if user_items.is_rated else values > 0

    def compute_user_decay(self, user_items: UserItemMatrix) -> Array | float:
        """Return each entry's decay by its age at its user's latest event, so an inactive user keeps a profile."""
        times = user_items.times
        if self.half_life is None or times is None or not len(times):
            return 1.0
        latest, row_sizes = user_items.compute_row_maxima(times), user_items.matrix.count_row_entries()
        if self.time_range is not None and (has_outlier := self.time_range.is_outlier(latest)).any():
            # An outlier counts as one half-life after the user's latest regular event, so that the rest keep weight.
            regular = user_items.compute_row_maxima(np.where(self.time_range.is_outlier(times), -np.inf, times))
            latest = np.where(has_outlier & (regular > -np.inf), np.minimum(latest, regular + self.half_life), latest)
        return compute_decay(np.repeat(latest, row_sizes[row_sizes > 0]) - times, self.half_life)

    def compute_weights(self, user_items: UserItemMatrix, decay: bool = True) -> CSRMatrix:
        """Return the float32 weight of each positive entry: 1 if rated, or else from the amount; decayed if `decay`."""
        matrix = user_items.matrix
        is_binary = not user_items.is_rated and matrix.is_binary()
        is_positive = None if is_binary else self.is_positive(user_items)
        matrix = matrix if is_positive is None else matrix.filter_entries(is_positive)
        weights = matrix.data
        if user_items.is_rated or self.amounts == "ignored":
            weights = np.ones(len(weights), np.float32)
        elif self.max_type_weight is not None:
            weights = np.minimum(weights, self.max_type_weight * _damp_amounts(weights, self.max_type_weight))
        elif self.amounts == "damped" and not is_binary:
            weights = _damp_amounts(weights, 1)
        decays = self.compute_user_decay(user_items) if decay and self.half_life is not None else None
        if isinstance(decays, np.ndarray):
            weights = weights * (decays if is_positive is None else decays[is_positive])
        return matrix.with_data(as_contiguous(weights, FLOAT32))


@dataclass(frozen=True, eq=False)
class Feedback:
    """Training data, and the weighting that one model applies to it. A hybrid's members share the data."""

    data: TrainingData
    weighting: FeedbackWeighting

    def compute_positives(self) -> CSRMatrix:
        """Return users x items: the weight of each positive interaction, without time decay."""
        return self.weighting.compute_weights(self.data.user_items, decay=False)

    def compute_user_weights(self, user: int) -> CSRMatrix:
        """Return one row: the decayed weight of each positive interaction of the user with index `user`."""
        return self.weighting.compute_weights(self.data.user_items[user : user + 1])

    def compute_decay_weights(self) -> Array | None:
        """Return each entry's decay by its age at the latest regular timestamp of all; None without a half-life."""
        times, half_life, time_range = self.data.user_items.times, self.weighting.half_life, self.weighting.time_range
        if times is None or half_life is None:
            return None
        latest = times.max(initial=-np.inf) if time_range is None else time_range.latest
        return compute_decay(latest - times, half_life, MIN_POPULARITY_DECAY)

    def compute_popularity(self, threads: int | None) -> Array:
        """Return the number of positive interactions of each item, each counted by its decay weight."""
        user_items, matrix, decays = self.data.user_items, self.data.matrix, self.compute_decay_weights()
        if decays is None and not user_items.is_rated and matrix.data.all():
            return self.data.item_counts[:-1].astype(np.float64)
        is_positive = self.weighting.is_positive(user_items)
        if decays is None:
            return matrix.count_column_entries(is_positive, threads).astype(np.float64)
        return np.bincount(matrix.indices, decays * is_positive, matrix.n_columns).astype(np.float64)


def is_positive_rating(ratings: Array, min_rating: float | None) -> Array:
    """Return whether each of `ratings` is NaN or reaches `min_rating`, with a tolerance for its rounding error."""
    if min_rating is None:
        return np.ones(len(ratings), np.bool_)
    return ~(ratings < min_rating - 1e-13 * abs(min_rating))


def _damp_amounts(amounts: Array, scale: float) -> Array:
    """Return 2x / (1 + x) for x = amounts / scale. It is at least x up to x = 1, and less than x beyond."""
    damped: Array = 2 * (amounts / (amounts + np.float64(scale)))
    return damped
