"""Detection of overlap (leakage) between test events and training data."""

from typing import NamedTuple

import numpy as np

from recfast.data.interactions import Interactions
from recfast.data.pairs import aggregate_events, drop_ignored_events
from recfast.feedback.time_decay import to_numeric_times
from recfast.feedback.training_data import TrainingData
from recfast.kernels.linalg.matrices import CSRMatrix
from recfast.runtime.validation import Array

MIN_UNTIMED_PAIRS = 30  # fewer test pairs than this may all be repeats by chance
MIN_UNTIMED_FRACTION = 0.95  # of the test pairs; above the repeat rate of real event logs


class MatchedPairs(NamedTuple):
    """The aggregated test events, in the test data's indices, with per-entry flags."""

    pairs: CSRMatrix
    is_known: Array
    """Whether the training data has the pair."""
    is_overlap: Array
    """Whether the test event is no later than the pair's last training event, and so is not a repeat to predict."""
    equal_times: Array
    """The timestamps that are equal in a pair's test event and last training event."""


def match_test_pairs(data: TrainingData, test: Interactions, threads: int | None) -> MatchedPairs:
    """Match `test` to the training `data` by id. Without timestamps, they overlap only if nearly all pairs match."""
    pairs, times, _ = aggregate_events(drop_ignored_events(test), threads)
    if test.ratings is None and not pairs.data.all():
        pairs, times = pairs.filter_entries(pairs.data > 0), None if times is None else times[pairs.data > 0]
    users = data.users.find("test", test.users)[pairs.compute_row_indices()]
    entries = data.matrix.find_entries(users, data.catalogue.find("test", test.catalogue)[pairs.indices])
    is_known = entries >= 0
    is_overlap, equal_times = np.zeros(pairs.size, np.bool_), np.empty(0)
    if times is None or data.user_items.times is None or data.has_dates != (times.dtype.kind == "M"):
        is_overlap[:] = is_known & (is_known.sum() >= max(MIN_UNTIMED_PAIRS, MIN_UNTIMED_FRACTION * pairs.size))
    else:
        time_deltas = to_numeric_times(times[is_known]) - data.user_items.times[entries[is_known]]
        is_overlap[is_known], equal_times = time_deltas <= 0, times[is_known][time_deltas == 0]
    return MatchedPairs(pairs, is_known, is_overlap, equal_times)


def describe_overlap(is_overlap: Array) -> str:
    """Return an error message prefix with the count of overlapping pairs in `is_overlap`."""
    return (
        f"the test events overlap the training events: the model has already seen "
        f"{np.count_nonzero(is_overlap):,} of the {len(is_overlap):,} (user, item) pairs"
    )
