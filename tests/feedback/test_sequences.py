"""`UserSequences`, through a minimal model that declares `needs_sequences`."""

from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, strategies as st

import recfast as rf
from recfast.feedback.sequences import UserSequences
from recfast.kernels.linalg.matrices import CSRMatrix
from recfast.kernels.search.item_vectors import ItemVectors
from recfast.models.requests import get_fitted_model
from recfast.persistence import schema
from recfast.serving.state import ModelState, Queries


@dataclass(frozen=True, eq=False)
class LastItemState(ModelState):
    """Scores 1 for the last item of each sequence."""

    def build_item_vectors(self):
        return ItemVectors(np.eye(len(self.data.catalogue), dtype=np.float32), positive_only=True)

    def encode_queries(self, batch, threads):
        sequences = batch.get_sequences()
        is_warm = np.diff(sequences.indptr) > 0
        last_items = sequences.items[sequences.indptr[1:][is_warm] - 1]
        vectors = CSRMatrix.from_one_hot(last_items, len(self.data.catalogue), np.dtype(np.float32))
        return Queries(is_warm, vectors.to_dense())


class LastItem(rf.Model):
    CAPABILITIES = rf.Capabilities(needs_sequences=True)

    def __init__(self, min_rating=None, half_life=None, repeats="allow", threads=None):
        super().__init__(min_rating=min_rating, half_life=half_life, repeats=repeats, threads=threads)

    def _fit_state(self, feedback):
        return LastItemState(feedback)


def build_events(rows):
    users, items, times = zip(*rows, strict=True)
    return rf.Interactions.from_arrays(users, items, times=times, catalogue=range(5))


def list_sequences(model):
    sequences = get_fitted_model(model).data.sequences
    events = list(zip(sequences.times.tolist(), sequences.items.tolist(), strict=True))
    return {
        user: events[start:stop]
        for user, start, stop in zip(model.users, sequences.indptr, sequences.indptr[1:], strict=False)
    }


event_rows = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 4), st.integers(0, 5)), min_size=1, max_size=12)


@given(event_rows, event_rows, st.integers(0, 3))
def test_sequences_follow_updates_and_removals(first_rows, later_rows, removed_user):
    model = LastItem().fit(build_events(first_rows)).update(build_events(later_rows)).remove_users(removed_user)
    expected = {}
    for user, item, time in sorted(first_rows + later_rows, key=lambda row: (row[2], row[1])):
        if user != removed_user:
            expected.setdefault(user, []).append((time, item))
    assert list_sequences(model) == expected
    assert model.recommend(list(expected)) == {user: [events[-1][1]] for user, events in expected.items()}


def test_events_with_equal_timestamps_form_one_basket():
    sequences = UserSequences.from_interactions(build_events([(1, 4, 7), (0, 3, 7), (0, 1, 7), (0, 3, 2)]))
    assert (sequences.items.tolist(), sequences.find_basket_starts().tolist()) == ([3, 1, 3, 4], [1, 1, 0, 1])


@pytest.mark.parametrize("create_model", [LastItem, lambda: rf.Hybrid([LastItem()])])
def test_recommend_for_orders_history_by_time(create_model):
    model = create_model().fit(build_events([(0, 1, 1)]))
    assert model.recommend_for([3, 2, 99], repeats="allow") == [2]
    assert model.recommend_for([2, 3], weights=[1, 1], repeats="allow") == [3]
    assert model.recommend_for([2, 3], times=[9, 8]) == [2]
    assert model.recommend_for(build_events([(7, 4, 2), (7, 0, 1), (8, 1, 1)])) == {7: [4], 8: [1]}


def test_sequences_are_stored_only_when_required():
    assert get_fitted_model(rf.Popularity().fit(build_events([(0, 1, 1)]))).data.sequences is None
    with pytest.raises(rf.InputError, match="require timestamps"):
        LastItem().fit(rf.Interactions.from_arrays([0], [1]))


def test_registered_model_saves_sequences(tmp_path, monkeypatch):
    for stored_type in (
        schema.StoredType("last_item", LastItem, "min_rating half_life repeats", takes_threads=True),
        schema.StoredType("last_item_state", LastItemState, "feedback"),
    ):
        monkeypatch.setitem(schema.TYPES_BY_TAG, stored_type.tag, stored_type)
        monkeypatch.setitem(schema.TYPES_BY_CLASS, stored_type.cls, stored_type)
    LastItem().fit(build_events([(0, 1, 5), (0, 2, 3), (0, 1, 1)])).save(tmp_path / "model")
    assert list_sequences(rf.load(tmp_path / "model")) == {0: [(1, 1), (3, 2), (5, 1)]}
