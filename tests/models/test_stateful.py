"""After any sequence of changes, a count-based model has the same scores as a refit on the same events."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings, strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import recfast as rf

from support import build_random_features

N_USERS, N_ITEMS = 6, 5
FEATURES = build_random_features(np.arange(N_ITEMS))
EVENT_TYPES = np.array(["view", "cart", "purchase", "return"])
VALUE_STRATEGIES = {
    "ratings": st.integers(1, 5),
    "some ratings": st.sampled_from([1, 2, 4, 5, np.nan, np.nan, np.nan]),
    "event types": st.integers(0, len(EVENT_TYPES) - 1),
    "weights": st.sampled_from([1, 1, 2, 5, 0.1, 0, -1, -2, -5]),
    "counts": st.just(1),
}
# Few distinct times give ties and out-of-order events; the other values are low and high outliers.
TIMES = st.one_of(*[st.integers(0, 40)] * 6, st.sampled_from([-(10**6), 300, 10**5, 10**8]))


def create_models(feedback_type, has_times):
    models = [rf.Popularity(), rf.BuyAgain(amounts="raw"), rf.ContentBased(FEATURES)]
    if has_times:
        models += [rf.Popularity(half_life=10), rf.BuyAgain(half_life=10), rf.ContentBased(FEATURES, half_life=10)]
    if feedback_type == "event types":
        models += [rf.BuyAgain()]
    if feedback_type == "ratings":
        models += [rf.Popularity("rating", damping=2), rf.Popularity(min_rating=4)]
    if feedback_type == "some ratings":
        models += [rf.Popularity("rating", damping=2, half_life=10 if has_times else None), rf.Popularity(min_rating=4)]
        models += [rf.ContentBased(FEATURES, "rating")]
    return models


def collect_scores(model):
    lists = model.recommend(range(N_USERS + 1), N_ITEMS)
    return {(user, item): score for user in lists for item, score in zip(lists[user], lists.scores(user), strict=True)}


def create_state_machine(feedback_type, has_times):
    batches = st.lists(
        st.tuples(st.integers(0, N_USERS - 1), st.integers(0, N_ITEMS - 1), VALUE_STRATEGIES[feedback_type], TIMES),
        min_size=1,
        max_size=12,
    )

    def to_interactions(rows):
        users, items, values, times = np.array(rows, float).reshape(-1, 4).T
        if feedback_type in ("some ratings", "event types"):
            frame = {"user": users, "item": items} | ({"time": times} if has_times else {})
            frame |= (
                {"rating": values}
                if feedback_type == "some ratings"
                else {"event_type": EVENT_TYPES[values.astype(int)]}
            )
            return rf.Interactions.from_frame(frame, catalogue=range(N_ITEMS))
        columns = ({} if feedback_type == "counts" else {feedback_type: values}) | (
            {"times": times} if has_times else {}
        )
        return rf.Interactions.from_arrays(users, items, catalogue=range(N_ITEMS), **columns)

    class ModelMachine(RuleBasedStateMachine):
        @initialize(rows=batches)
        def initialize_models(self, rows):
            self.models = create_models(feedback_type, has_times)
            self.fit(rows)

        @rule(rows=batches)
        def fit(self, rows):
            if feedback_type == "some ratings":  # this user is never removed, so a rating always remains
                rows = [*rows, (N_USERS + 1, 0, 3, 0)]
            self.rows, self.removed_items = list(rows), []
            for model in self.models:
                model.fit(to_interactions(rows))

        @rule(rows=batches)
        def update(self, rows):
            self.rows += rows
            for model in self.models:
                model.update(to_interactions(rows))

        @rule(rows=batches, data=st.data())
        def update_existing_pairs(self, rows, data):
            if self.rows:
                self.update([(*data.draw(st.sampled_from(self.rows))[:2], *row[2:]) for row in rows])

        @precondition(lambda _: feedback_type != "event types")  # a model keeps the event types of removed users
        @rule(users=st.lists(st.integers(0, N_USERS), max_size=2))
        def remove_users(self, users):
            self.rows = [row for row in self.rows if row[0] not in users]
            for model in self.models:
                assert not set(model.remove_users(users).users) & set(users)

        @rule(item=st.integers(0, N_ITEMS - 1))
        def remove_item(self, item):
            self.removed_items.append(item)
            for model in self.models:
                model.remove_items(item)

        @rule()
        def save_and_load(self):
            with tempfile.TemporaryDirectory() as directory:
                for index, model in enumerate(self.models):
                    model.save(Path(directory, "model"))
                    self.models[index] = rf.load(Path(directory, "model"))

        @invariant()
        def check_scores_match_refit(self):
            events = to_interactions(self.rows)
            for model in self.models if self.rows else ():
                expected = collect_scores(model.with_settings().fit(events).remove_items(self.removed_items))
                assert collect_scores(model) == pytest.approx(expected, rel=1e-5, abs=0), model
                assert not {item for _, item in expected} & set(self.removed_items)

        @invariant()
        def check_ratings_match_reference(self):
            if feedback_type == "some ratings":
                rows = sorted(self.rows, key=lambda row: has_times and row[3])
                expected = {(user, item): rating for user, item, rating, _ in rows if not np.isnan(rating)}
                events = to_interactions(self.rows)
                entries = events.to_sparse().todok().items()
                assert {(events.users[row], item): rating for (row, item), rating in entries} == expected

        @invariant()
        def check_amounts_match_reference(self):
            if feedback_type == "weights":
                amounts = {}
                for user, item, weight, _ in sorted(self.rows, key=lambda row: has_times and (row[3], row[2] < 0)):
                    amounts[user, item] = max(round(amounts.get((user, item), 0) + weight, 9), 0)
                expected = {
                    pair: amount for pair, amount in amounts.items() if amount and pair[1] not in self.removed_items
                }
                lists = self.models[1].recommend(k=N_ITEMS, cold="skip")
                actual = {
                    (user, item): score
                    for user in lists
                    for item, score in zip(lists[user], lists.scores(user), strict=True)
                }
                assert actual == pytest.approx(expected)

    return ModelMachine


@pytest.mark.parametrize("has_times", [True, False])
@pytest.mark.parametrize("feedback_type", VALUE_STRATEGIES)
def test_count_based_models_match_refit(feedback_type, has_times, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)
    hypothesis_settings = settings(max_examples=max(settings().max_examples // 4, 1), stateful_step_count=12)
    run_state_machine_as_test(create_state_machine(feedback_type, has_times), settings=hypothesis_settings)
