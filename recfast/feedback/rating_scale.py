"""The default threshold for a positive rating: the mean, clipped to between 50% and 70% of the rating scale."""

import operator
from functools import partial

import numpy as np

from recfast.errors import InputError
from recfast.feedback.user_items import Reduce, UserItemMatrix
from recfast.runtime.parallel import compute_min_max, run_blocks

# Fractions of the rating scale: 2 of 5 is never positive, and 4 of 5 always is.
MIN_THRESHOLD_FRACTION, MAX_THRESHOLD_FRACTION = 0.5, 0.7
FIVE_STARS, TEN_STARS = 5.0, 10.0
MIN_RATING_FRACTION = 0.02  # a smaller fraction of the ratings at one end of the scale is treated as entry errors


def compute_mean_rating(user_items: UserItemMatrix, threads: int | None) -> float | None:
    """Return the mean of the ratings in `user_items` that are not NaN, or None if it holds amounts."""
    if not user_items.is_rated:
        return None
    ratings = user_items.matrix.data
    totals = run_blocks(lambda rows: float(ratings[rows].sum(dtype=np.float64)), len(ratings), threads)
    mean = sum(totals) / max(len(ratings), 1)
    if np.isnan(mean) and (rated := user_items.drop_unrated()) is not user_items:
        return compute_mean_rating(rated, threads)
    if not np.isfinite(mean):
        raise InputError(f"the ratings are too large: their mean is {mean}; rescale them")
    return mean


def compute_positive_threshold(mean: float, reduce: Reduce) -> float:
    """Return the lowest positive rating, for ratings with this `mean`.

    The scale runs from 0, or from the lowest rating if it extends as far below 0, to the highest rating. Above 10,
    the ratings may be long-tailed counts, so the threshold is never above the mean.
    """
    n_ratings, low, high = reduce(_summarize_ratings, lambda a, b: (a[0] + b[0], min(a[1], b[1]), max(a[2], b[2])))
    if not n_ratings:
        return mean
    min_count = MIN_RATING_FRACTION * n_ratings
    min_high_count = max(min_count, 2 if n_ratings >= 10 else 0)
    while high > FIVE_STARS:
        cutoff = MAX_THRESHOLD_FRACTION * high
        if reduce(partial(_count_at_least, cutoff), operator.add) >= min_high_count:
            break
        if (next_highest := reduce(partial(_find_max_below, cutoff), max)) <= max(low, 0):
            break
        high = next_highest
    is_signed = low < 0 and n_ratings - reduce(partial(_count_at_least, -0.49 * high), operator.add) >= min_count
    scale_min = low if is_signed else 0
    min_threshold = scale_min + MIN_THRESHOLD_FRACTION * (high - scale_min)
    max_threshold = scale_min + MAX_THRESHOLD_FRACTION * (high - scale_min)
    return float(min(max(mean, min_threshold) if high <= TEN_STARS else mean, max_threshold))


def _summarize_ratings(user_items: UserItemMatrix) -> tuple[int, float, float]:
    ratings = user_items.matrix.data
    return (len(ratings), *compute_min_max(ratings, None)) if len(ratings) else (0, np.inf, -np.inf)


def _count_at_least(bound: float, user_items: UserItemMatrix) -> int:
    return int(np.count_nonzero(user_items.matrix.data >= bound))


def _find_max_below(bound: float, user_items: UserItemMatrix) -> float:
    return float(user_items.matrix.data.max(initial=-np.inf, where=user_items.matrix.data < bound))
