"""Train/test splits.

The two sets are disjoint, their union is the input, and both keep its users and catalogue. The assignment of events
does not depend on row order, except among repeats of one (user, item) pair at one timestamp.
"""

import hashlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from recfast.data.ids import Ids
from recfast.data.interactions import Interactions, check_interactions
from recfast.data.pairs import sort_events
from recfast.data.timestamps import as_times
from recfast.errors import Alternative, InputError, InputTypeError, Parameter
from recfast.kernels.indexing import take
from recfast.kernels.random import LCG
from recfast.runtime.validation import Array, check_integer, check_number, check_threads

__all__ = ["at_random", "by_time", "k_fold", "leave_last_out"]

Split = tuple[Interactions, Interactions]


def by_time(data: Interactions, test_fraction: float = 0.2, *, cutoff: Any = None) -> Split:
    """Split `data` at a timestamp: earlier events go to the training set, and the rest to the test set.

    The timestamp is `cutoff` (a number or a date, like `data.times`), or else the one that puts about `test_fraction`
    of the events in the test set. Events with equal timestamps stay together.
    """
    times = _require_times(data, "by_time")
    if cutoff is None:
        first_test_index = len(data) - _compute_test_size(data, test_fraction)
        timestamp = np.partition(times, first_test_index)[first_test_index]
        if timestamp == times.min():  # the cutoff falls among the events that share the earliest timestamp
            timestamp = times[times > timestamp].min(initial=times.max())
    else:
        timestamp = as_times("cutoff", [cutoff])[0]
        if (timestamp.dtype.kind == "M") != (times.dtype.kind == "M"):
            raise InputTypeError(f"cutoff is {cutoff!r}, but the data's times are {times.dtype} values")
    is_test = times >= timestamp
    if is_test.all() or not is_test.any():
        span = f"times range from {times.min()} to {times.max()}" if len(data) else "data is empty"
        raise InputError(f"a split at {timestamp} would leave the training or test set empty: the {span}")
    return _split_by_mask(data, is_test)


def leave_last_out(data: Interactions, n: int = 1, *, seed: int = 0, threads: int | None = None) -> Split:
    """Hold out each user's last `n` events in `data` as the test set, leaving at least one for training.

    A user's events with equal timestamps are ordered by a hash of `seed`, the user id and the item id, so the split
    does not depend on catalogue order, row order, platform or `threads`. Events with a weight of 0 or less stay in
    the training set.
    """
    times, n = _require_times(data, "leave_last_out"), check_integer("n", n, 1)
    check_threads(threads)
    seed_hash = _mix_bits(np.array([check_integer("seed", seed) % 2**64], np.uint64))
    user_hashes, item_hashes = _IdHashes(data.users), _IdHashes(data.catalogue)
    is_test, timestamps = np.zeros(len(data), np.bool_), times.view(np.int64) if times.dtype.kind == "M" else times
    is_candidate = np.ones(len(data), np.bool_) if data.weights is None else data.weights > 0  # excludes returns
    n_remaining = np.bincount(data.user_index[is_candidate], minlength=data.n_users)
    for _ in range(min(n, int(n_remaining.max(initial=1)) - 1)):
        candidate_timestamps = (
            timestamps if is_candidate.all() else np.where(is_candidate, timestamps, timestamps.min())
        )
        latest = np.full(data.n_users, timestamps.min())
        np.maximum.at(latest, data.user_index, candidate_timestamps)
        rows = np.flatnonzero(is_candidate & (timestamps == take(latest, data.user_index, threads)))
        users = data.user_index[rows]
        is_tied = (np.bincount(users) > 1)[users]
        if is_tied.any():
            tied_users, tied_items = users[is_tied], data.item_index[rows[is_tied]]
            keys = _mix_bits(user_hashes.compute_hashes(tied_users) ^ seed_hash)
            keys = _mix_bits(keys + item_hashes.compute_hashes(tied_items))
            largest_keys = np.zeros(data.n_users, np.uint64)
            np.maximum.at(largest_keys, tied_users, keys)
            is_last = ~is_tied
            is_last[is_tied] = keys == largest_keys[tied_users]
            rows, users = rows[is_last], users[is_last]
        last_rows = np.full(data.n_users, -1)
        np.maximum.at(last_rows, users, rows)  # the last row among repeats of one pair at one timestamp
        held_out_rows = last_rows[n_remaining > 1]
        is_test[held_out_rows], is_candidate[held_out_rows] = True, False
        n_remaining -= 1
    return _split_by_mask(data, is_test)


def at_random(data: Interactions, test_fraction: float = 0.2, *, seed: int = 0, threads: int | None = None) -> Split:
    """Hold out a random `test_fraction` of the events in `data`. The result depends on `seed`, not on `threads`."""
    n_test_events = _compute_test_size(check_interactions("data", data), test_fraction)
    return _split_by_mask(data, _compute_random_ranks(data, seed, threads) < n_test_events)


def k_fold(data: Interactions, k: int = 5, *, seed: int = 0, threads: int | None = None) -> Iterator[Split]:
    """Yield `k` random splits of `data` lazily. Each event is in exactly one test set.

    The result depends on `seed`, not on `threads`.
    """
    k = check_integer("k", k, 2)
    if k > len(check_interactions("data", data)):
        raise InputError(f"k is {k}, but there are only {len(data)} events to divide among the folds")
    fold_index = _compute_random_ranks(data, seed, threads) * k // len(data)
    return (_split_by_mask(data, fold_index == fold) for fold in range(k))


class _IdHashes:
    """Platform-independent 64-bit hashes of id values. A string is hashed once, when it is first needed."""

    def __init__(self, ids: Ids) -> None:
        self._ids = ids
        self._hashes, self._is_hashed = np.zeros(len(ids), np.uint64), np.zeros(len(ids), np.bool_)

    def compute_hashes(self, indices: Array) -> Array:
        """Return the hash of the id at each of `indices`."""
        is_needed = np.zeros(len(self._ids), np.bool_)
        is_needed[indices] = True
        missing = np.flatnonzero(is_needed & ~self._is_hashed)
        values = self._ids.take(missing)
        if self._ids.are_strings:
            encoded = (value.encode("utf-8", "surrogatepass") for value in values.tolist())
            values = np.frombuffer(b"".join(hashlib.blake2s(text, digest_size=8).digest() for text in encoded), "<u8")
        self._hashes[missing], self._is_hashed[missing] = _mix_bits(values.astype(np.uint64)), True
        return take(self._hashes, indices)


def _mix_bits(values: Array) -> Array:
    """Apply one step of SplitMix64, a bijection on uint64, to `values`."""
    mixed = values + np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(multiplier)
    mixed ^= mixed >> np.uint64(31)
    return mixed


def _split_by_mask(data: Interactions, is_test: Array) -> Split:
    return data.select(~is_test), data.select(is_test)


def _require_times(data: Interactions, split: str) -> Array:
    times = check_interactions("data", data).times
    if times is None:
        raise InputError(
            t"{Alternative('split', split)} needs times, and this data has none",
            hint=t"use {Alternative('split', 'at_random')}",
        )
    return times


def _compute_test_size(data: Interactions, test_fraction: float) -> int:
    if not 0 < check_number("test_fraction", test_fraction) < 1:
        raise InputError(
            t"{Parameter('test_fraction')} must be between 0 and 1, not {test_fraction}", value=test_fraction
        )
    if len(data) < 2:
        raise InputError(f"a split needs at least 2 events, and this data has {len(data)}")
    return min(max(1, math.floor(test_fraction * len(data) + 0.5)), len(data) - 1)


def _compute_random_ranks(data: Interactions, seed: int, threads: int | None) -> Array:
    """Return each event's rank in a shuffle of the sorted events, which does not depend on row order."""
    order, _ = sort_events(data, check_threads(threads))
    ranks = np.empty(len(data), np.int64)
    ranks[order] = LCG(seed).permutation(len(data))
    return ranks
