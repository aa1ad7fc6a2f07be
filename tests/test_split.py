import datetime
import hashlib

import numpy as np
import pytest
from hypothesis import given, strategies as st

import recfast as rf

from support import generate_rated_events, list_event_rows

EVENTS = generate_rated_events()
DATA = rf.Interactions.from_arrays(**EVENTS)
SPLITS = [rf.split.by_time, rf.split.leave_last_out, rf.split.at_random, lambda data: list(rf.split.k_fold(data))[2]]


@pytest.mark.parametrize("split", SPLITS)
def test_split_partitions_events_keeps_ids_and_ignores_row_order(split):
    train, test = split(DATA)
    assert sorted(list_event_rows(train) + list_event_rows(test)) == list_event_rows(DATA)
    assert len(train) > len(test) > 0
    assert train.users is test.users is DATA.users
    assert train.catalogue is test.catalogue is DATA.catalogue
    reversed_data = rf.Interactions.from_arrays(**{name: column[::-1] for name, column in EVENTS.items()})
    assert list_event_rows(split(reversed_data)[1]) == list_event_rows(test)


def test_by_time_keeps_equal_times_together():
    def get_test_rows(times, **options):
        _, test = rf.split.by_time(rf.Interactions.from_arrays(range(5), range(5), times=times), **options)
        return test.user_index.tolist()

    assert get_test_rows([1, 2, 3, 4, 5]) == [4]
    assert get_test_rows([1, 2, 4, 4, 4]) == [2, 3, 4]
    assert get_test_rows([1, 1, 1, 1, 2], test_fraction=0.5) == [4]
    assert get_test_rows([1, 2, 3, 4, 5], cutoff=2.5) == [2, 3, 4]
    assert get_test_rows([datetime.date(2024, 1, day) for day in range(1, 6)], cutoff="2024-01-04") == [3, 4]


def mix_bits(value):
    value = (value + 0x9E3779B97F4A7C15) % 2**64
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    value = (value ^ value >> 27) * 0x94D049BB133111EB % 2**64
    return value ^ value >> 31


def hash_pair(user, item, seed):
    """Compute the tie-breaking key in Python integers, independently of the platform and PYTHONHASHSEED."""
    user, item = (
        int.from_bytes(hashlib.blake2s(value.encode(), digest_size=8).digest(), "little")
        if isinstance(value, str)
        else value
        for value in (user, item)
    )
    return mix_bits(mix_bits(mix_bits(user) ^ mix_bits(seed)) + mix_bits(item))


@given(st.data(), st.integers(1, 3), st.sampled_from([0, 1, -1, 2**70]))
def test_leave_last_out(data, n, seed):
    id_sets = st.sampled_from([[-3, 0, 1, 2, 7], [1, 2, 2**64 - 1], ["a", "b", "é", "c"]])
    user_ids, item_ids = data.draw(id_sets), data.draw(id_sets.flatmap(st.permutations))
    event = st.tuples(st.sampled_from(user_ids), st.sampled_from(item_ids), st.integers(0, 2))
    rows = data.draw(st.lists(event, min_size=1))
    users, items, times = zip(*rows, strict=True)
    events = rf.Interactions.from_arrays(users, items, times=times, catalogue=item_ids)
    _, test = rf.split.leave_last_out(events, n, seed=seed)
    expected = []
    for user in set(users):
        user_rows = sorted((row for row in rows if row[0] == user), key=lambda row: (row[2], hash_pair(*row[:2], seed)))
        expected += user_rows[1:][-n:]
    assert list_event_rows(test) == sorted(expected)


@pytest.mark.parametrize(
    "split", [rf.split.leave_last_out, rf.split.at_random, lambda data, seed: next(rf.split.k_fold(data, seed=seed))]
)
@pytest.mark.parametrize("format_id", [int, "{:03}".format])
def test_held_out_items_are_independent_of_item_numbering(split, format_id):
    items = np.random.default_rng(0).random((1000, 100)).argsort()[:, :5].ravel()
    users, items = (list(map(format_id, ids)) for ids in (np.repeat(np.arange(1000), 5), items))
    data, hit_rates = rf.Interactions.from_arrays(users, items, times=np.zeros(5000)), []
    for train, test in (split(data, seed=seed) for seed in range(30)):
        most_popular = np.argsort(-np.bincount(train.item_index))[:10]
        hit_rates.append([np.isin(test.item_index, top).mean() for top in (range(10), range(90, 100), most_popular)])
    assert np.mean(hit_rates, axis=0) == pytest.approx([0.1, 0.1, 0.1], abs=0.02)


def test_a_return_is_not_held_out():
    data = rf.Interactions.from_arrays([1, 1, 1], list("abb"), weights=[1, 1, -1], times=[1, 2, 3])
    assert list_event_rows(rf.split.leave_last_out(data)[1]) == [(1, "b", 1, 2)]


def test_random_split_has_the_requested_size_and_depends_on_the_seed():
    first, repeated, other = (list_event_rows(rf.split.at_random(DATA, 0.3, seed=seed)[1]) for seed in (1, 1, 2))
    assert first == repeated != other
    assert len(first) == 150


def test_folds_test_every_event_once():
    test_sets = [list_event_rows(test) for _, test in rf.split.k_fold(DATA, 7)]
    assert sorted(row for test_set in test_sets for row in test_set) == list_event_rows(DATA)
    assert {len(test_set) for test_set in test_sets} == {71, 72}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rf.split.by_time(rf.Interactions.from_arrays([1, 2], [1, 2])), "needs times"),
        (
            lambda: rf.split.by_time(rf.Interactions.from_arrays([1, 2], [1, 2], times=[7, 7])),
            "training or test set empty",
        ),
        (lambda: rf.split.by_time(DATA, cutoff="2024-01-01"), "the data's times are int64"),
        (lambda: rf.split.at_random(DATA, 20), "between 0 and 1"),
        (lambda: rf.split.at_random(DATA, np.nan), "test_fraction must be finite"),
        (lambda: rf.split.leave_last_out(DATA, seed=0.5), "seed must be an integer"),
        (lambda: rf.split.k_fold(DATA, 501), "only 500 events"),
    ],
)
def test_invalid_argument_error_messages(call, message):
    with pytest.raises(rf.RecfastError, match=message):
        call()
