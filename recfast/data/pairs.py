"""Aggregating events, in any row order and with repeats, into one entry per (user, item) pair."""

from __future__ import annotations  # `help` would evaluate the names that only type checkers import

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from recfast.kernels._native import indexing
from recfast.kernels.indexing import accumulate_amounts, argsort_by_key, take
from recfast.kernels.linalg.matrices import CSRMatrix
from recfast.runtime.parallel import run_uneven_chunks
from recfast.runtime.validation import Array

if TYPE_CHECKING:
    from recfast.data.interactions import Interactions


class AggregatedPairs(NamedTuple):
    """One entry per pair: its last rating (NaN if it has none), else its amount, else its event count."""

    pairs: CSRMatrix
    times: Array | None
    """The timestamp of each pair's last event that is not a return; for a rated pair, that of its rating."""
    replayed_rows: Array | None
    """For weights with timestamps, the rows of the pairs that have several events or a return."""


def sort_events(data: Interactions, threads: int | None) -> tuple[Array, CSRMatrix]:
    """Return the row order by user, item, time and row; and a CSR matrix that flags each pair's last event.

    At one timestamp, a pair's returns follow its other events. Its rated events follow all of its unrated ones.
    """
    is_rated = ~np.isnan(data.ratings) if data.ratings is not None and has_unrated_events(data) else None
    by_rated = None if is_rated is None else argsort_by_key(is_rated.astype(np.int32), 2, threads=threads)[0]
    by_item, _ = argsort_by_key(data.item_index, data.n_items, tie_order=by_rated, threads=threads)
    order, offsets = argsort_by_key(data.user_index, data.n_users, tie_order=by_item, threads=threads)
    del by_item, by_rated
    items = take(data.item_index, order, threads)
    is_last = np.ones(len(data), np.bool_)
    np.not_equal(items[:-1], items[1:], out=is_last[:-1])
    is_last[offsets[offsets > 0] - 1] = True
    if data.times is not None and not is_last.all():
        times = data.times
        weights = data.weights if data.weights is not None and data.weights.min() < 0 else None

        def sort_repeats(users: slice) -> None:
            event_slice = slice(offsets[users.start], offsets[users.stop])
            repeated = event_slice.start + np.flatnonzero(~(is_last[event_slice] & np.roll(is_last[event_slice], 1)))
            rows, ends = order[repeated], is_last[repeated]
            keys = (times[rows], *(() if is_rated is None else (is_rated[rows],)), ends.cumsum() - ends)
            order[repeated] = rows[np.lexsort(keys if weights is None else (weights[rows] < 0, *keys))]

        run_uneven_chunks(sort_repeats, offsets, 0, 2 + 100 * (1 - np.count_nonzero(is_last) / len(data)), threads)
    return order, CSRMatrix(offsets, items, is_last, data.n_items)


def reduce_pairs(data: Interactions, threads: int | None) -> CSRMatrix:
    """Return each rated pair's last rating; without ratings, each pair's amount if positive, else its event count."""
    pairs = aggregate_events(drop_ignored_events(data), threads).pairs
    if has_unrated_events(data):
        return pairs.filter_entries(~np.isnan(pairs.data))
    return pairs.filter_entries(pairs.data > 0) if data.ratings is None and data.weights is not None else pairs


def has_ratings(data: Interactions) -> bool:
    """Return whether `data` has a rating column, other than one that holds only NaN."""
    if data.ratings is None:
        return False
    return not (np.isnan(data.ratings[:1]).any() and np.isnan(data.ratings).all())


def has_unrated_events(data: Interactions) -> bool:
    """Return whether the rating column of `data` holds a NaN."""
    return data.ratings is not None and bool(np.isnan(data.ratings.min(initial=0)))


def align_rating_column(data: Interactions, is_rated: bool) -> Interactions:
    """Return `data` with a rating column if `is_rated`, which is all NaN if it had none; or else without one."""
    if is_rated == (data.ratings is not None):
        return data
    return replace(data, ratings=np.full(len(data), np.nan, np.float32) if is_rated else None)


def drop_ignored_events(data: Interactions) -> Interactions:
    """Return the events without those of weight 0 and, if `data` has ratings, without returns."""
    if data.weights is None or data.weights.min(initial=1) > 0:
        return data
    return data.select(data.weights != 0 if data.ratings is None else data.weights > 0)


def aggregate_events(data: Interactions, threads: int | None) -> AggregatedPairs:
    """Reduce the events to pairs. An amount is the running total of the weights in time order, floored at 0.

    A pair that was returned in full has the amount 0, and one that has only returns has no entry.
    """
    weights = data.weights if data.ratings is None else None
    needs_replay = weights is not None and data.times is not None
    has_returns = weights is not None and weights.min(initial=0) < 0
    if not has_returns and indexing.are_pairs_ascending(data.user_index, data.item_index):  # nothing to sort or add
        offsets = data.user_index.searchsorted(np.arange(data.n_users + 1, dtype=np.int32))
        values = weights if data.ratings is None else data.ratings
        values = np.ones(len(data), np.float32) if values is None else values
        pairs = CSRMatrix(offsets, data.item_index, values, data.n_items)
        return AggregatedPairs(pairs, data.times, np.empty(0, np.int64) if needs_replay else None)

    order, events = sort_events(data, threads)
    is_last = events.data
    pairs, replayed_rows = events.filter_entries(is_last), np.empty(0, np.int64) if needs_replay else None
    last_rows = order if pairs is events or (data.ratings is None and data.times is None) else order[is_last]
    if data.ratings is not None:
        pairs = pairs.with_data(take(data.ratings, last_rows, threads))
    else:
        values = np.ones(len(data), np.float32) if weights is None else take(weights, order, threads)
        if pairs is events and not has_returns:
            pairs = pairs.with_data(values)
        else:
            amounts, last_purchases = accumulate_amounts(values, is_last)
            pairs = pairs.with_data(amounts).filter_entries(last_purchases >= 0)
            if has_returns:
                last_rows = order[last_purchases[last_purchases >= 0]]
            if needs_replay:
                replayed_rows = order[~(is_last & np.roll(is_last, 1)) | (values < 0)]
    return AggregatedPairs(pairs, None if data.times is None else take(data.times, last_rows, threads), replayed_rows)
