"""Bootstrap confidence intervals and significance tests for a mean over users."""

import math
from typing import NamedTuple

import numpy as np

from recfast.kernels.random import LCG
from recfast.runtime.validation import Array

CONFIDENCE = 0.95
RESAMPLE_COUNT = 2000
MAX_BUCKETS = 1000  # above this count, users are randomly assigned to buckets, which are resampled


class Interval(NamedTuple):
    """A point estimate and its 95% confidence interval. With fewer than two users, the bounds are NaN."""

    value: float
    low: float
    high: float


class Bootstrap:
    """One set of resamples shared by all metrics, so that differences between models are paired."""

    def __init__(self, n_users: int, seed: int) -> None:
        rng = LCG(seed)
        self._bucket_count = n = min(n_users, MAX_BUCKETS)
        self._user_buckets = rng.permutation(n_users) % max(n, 1)
        self._resampled_buckets = rng.integers(max(n, 1), RESAMPLE_COUNT * n).reshape(RESAMPLE_COUNT, n)
        self._resample_sizes = np.bincount(self._user_buckets)[self._resampled_buckets].sum(axis=1)

    def compute_interval(self, values: Array) -> Interval:
        """Return the expanded percentile interval (Hesterberg) of the mean of `values`, which corrects for small n."""
        if self._bucket_count < 2:
            return Interval(float(values.mean()), math.nan, math.nan)
        tail_probability = 0.5 * math.erfc(self._compute_critical_value(1 - CONFIDENCE) / math.sqrt(2))
        low, high = np.quantile(self._compute_resampled_means(values), [tail_probability, 1 - tail_probability])
        return Interval(float(values.mean()), float(low), float(high))

    def is_significantly_positive(self, differences: Array, n_comparisons: int) -> bool:
        """Return whether the mean of `differences` is significantly above 0, Bonferroni-corrected for `n_comparisons`.

        A few nonzero differences of one sign can have a small variance by chance, so a minimum count is required, as in
        a sign test.
        """
        alpha = (1 - CONFIDENCE) / max(n_comparisons, 1)
        if np.count_nonzero(differences) < math.log2(2 / alpha):
            return False
        standard_error = self._compute_resampled_means(differences).std()
        return bool(differences.mean() > self._compute_critical_value(alpha) * standard_error)

    def _compute_resampled_means(self, values: Array) -> Array:
        means: Array = (
            np.bincount(self._user_buckets, values)[self._resampled_buckets].sum(axis=1) / self._resample_sizes
        )
        return means

    def _compute_critical_value(self, alpha: float) -> float:
        """Return the half-width of a two-sided interval at significance level `alpha`, in bootstrap standard errors."""
        from scipy.special import stdtrit

        n = self._bucket_count
        return float(stdtrit(n - 1, 1 - alpha / 2)) * math.sqrt(n / (n - 1))
