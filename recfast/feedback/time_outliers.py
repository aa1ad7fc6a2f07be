"""The reference time of a half-life: the latest timestamp that is not an outlier.

Outliers, such as a pre-order or a placeholder date, are a minority of the pairs that follow a gap. They are found
from a histogram with bins of one half-life, which can be summed over partitions.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from recfast.data.timestamps import estimate_typical_time
from recfast.feedback.user_items import Reduce, UserItemMatrix
from recfast.kernels.indexing import count_keys, factorize
from recfast.runtime.validation import Array

PAIRS_PER_OUTLYING_USER = 20  # a gap is unusual if it exceeds the time span of this many earlier pairs per user
MAX_OUTLIER_FRACTION = 0.005  # of the pairs
LONG_GAP = 64  # in half-lives; for a few users, a longer gap is unusual at any event rate
FAR_YEARS, FAR_HALF_LIVES = 10, 1000  # after such a gap, any minority is an outlier; half-lives if the unit is unknown

type Histogram = tuple[Array, Array, Array]
"""The nonempty bins, ascending; the number of pairs in each; and the number of users whose latest pair is in each."""


@dataclass(frozen=True)
class TimeRange:
    """The latest regular timestamp of the training data, and which later ones are outliers."""

    latest: float
    first_outlier: float
    last_outlier: float
    horizon: float
    """Any later timestamp is an outlier too, also in a history that is passed with a request."""

    def is_outlier(self, times: Array) -> Array:
        """Return whether each of `times` is an outlier."""
        is_outlier: Array = ((times >= self.first_outlier) & (times <= self.last_outlier)) | (times > self.horizon)
        return is_outlier


def compute_typical_time(reduce: Reduce) -> float | None:
    """Return a timestamp whose magnitude shows the unit of the data, or None if there is no pair."""
    return estimate_typical_time(np.array(reduce(_sample_typical_time, lambda a, b: a + b)))


def compute_time_range(reduce: Reduce, half_life: float, ticks_per_year: float | None) -> TimeRange:
    """Return the outlier bounds of the timestamps that `reduce` reads. There must be at least one."""
    far_gap = FAR_HALF_LIVES * half_life if ticks_per_year is None else max(FAR_YEARS * ticks_per_year, half_life)
    bins, pair_counts, user_counts = reduce(partial(_build_histogram, half_life), _add_histograms)
    earlier_pairs, n_pairs = pair_counts.cumsum()[:-1], int(pair_counts.sum())
    later_users, gaps = user_counts.sum() - user_counts.cumsum()[:-1], np.diff(bins.astype(np.float64)) - 1
    window_starts = earlier_pairs - PAIRS_PER_OUTLYING_USER * later_users
    window_lengths = bins[:-1].astype(np.float64) - bins[earlier_pairs.searchsorted(window_starts, "right")]
    is_unusual = ((window_starts >= 0) & (gaps > window_lengths)) | (gaps > LONG_GAP)
    is_far = gaps * half_life > far_gap
    has_few_users = later_users <= max(1, math.sqrt(n_pairs) / 10)
    is_small = has_few_users | (n_pairs - earlier_pairs <= MAX_OUTLIER_FRACTION * n_pairs)
    for index in np.flatnonzero((2 * earlier_pairs > n_pairs) & (is_far | (is_unusual & is_small))):
        first, latest, first_outlier, last_outlier = _split_times((float(bins[index]) + 1.5) * half_life, reduce)
        if is_far[index] or first < latest:  # pairs that all share one timestamp show no event rate
            return TimeRange(latest, first_outlier, last_outlier, latest + far_gap)
    latest = _split_times(math.inf, reduce)[1]
    return TimeRange(latest, math.inf, -math.inf, latest + far_gap)


def _sample_typical_time(user_items: UserItemMatrix) -> list[float]:
    time = None if user_items.times is None else estimate_typical_time(user_items.times)
    return [] if time is None else [time]


def _build_histogram(half_life: float, user_items: UserItemMatrix) -> Histogram:
    def compute_bins(times: Array) -> Array:
        with np.errstate(over="ignore"):
            scaled = times / half_life
        bins: Array = np.floor(scaled.clip(-(2.0**61), 2.0**61, out=scaled), out=scaled).astype(np.int64)
        return bins

    assert user_items.times is not None
    bins, codes = factorize(compute_bins(user_items.times))
    user_bins = bins.searchsorted(compute_bins(user_items.compute_row_maxima(user_items.times)))
    return bins, count_keys(codes, len(bins), None, None), np.bincount(user_bins, minlength=len(bins))


def _add_histograms(first: Histogram, second: Histogram) -> Histogram:
    bins, pair_counts, user_counts = map(np.concatenate, zip(first, second, strict=True))
    bins, codes = np.unique(bins, return_inverse=True)
    return bins, np.bincount(codes, pair_counts, len(bins)), np.bincount(codes, user_counts, len(bins))


def _split_times(cutoff: float, reduce: Reduce) -> tuple[float, float, float, float]:
    """Return the minimum and maximum of the timestamps before `cutoff`, and of those at or after it."""

    def read_bounds(user_items: UserItemMatrix) -> list[float]:
        assert user_items.times is not None
        times = user_items.times
        is_before = times < cutoff
        parts = (times, times[:0]) if is_before.all() else (times.compress(is_before), times.compress(~is_before))
        return [float(bound) for part in parts for bound in (part.min(initial=np.inf), part.max(initial=-np.inf))]

    bounds = reduce(read_bounds, lambda a, b: [min(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), max(a[3], b[3])])
    return bounds[0], bounds[1], bounds[2], bounds[3]
