"""`update` and `add_items`, for every model."""

import multiprocessing
import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import recfast as rf
from recfast.models.writer_locks import get_writer_lock

import model_cases
from model_cases import (
    DATA,
    EVENTS,
    ITEMS,
    MODELS,
    build_item_table,
    collect_recommendations,
    fit_model,
    parametrize_all_models,
    parametrize_models_except,
    select_events,
)
from support import build_random_features

IS_LATE = (EVENTS["times"] > 800) | (EVENTS["users"] == "u039") | (EVENTS["items"] == "i029")


def fit_on_early_events(name, **params):
    return MODELS[name](DATA, **params).fit(select_events(~IS_LATE))


@parametrize_all_models
@pytest.mark.parametrize("half_life", [None, 300])
def test_update_adds_users_items_and_events(name, half_life):
    model = fit_on_early_events(name, half_life=half_life, min_rating=3)
    assert "u039" not in model.users
    assert model.update(select_events(IS_LATE)) is model
    lists = model.recommend(k=30, cold="error")
    assert (set(lists), set(model.catalogue)) == (set(DATA.users), set(DATA.catalogue))
    assert any("i029" in recommended for recommended in lists.values())
    if name not in model_cases.SEEN_ITEMS_ONLY:
        assert not any(item in lists[user] for user, item in zip(EVENTS["users"], EVENTS["items"], strict=True))
    if name in model_cases.UPDATE_EQUALS_REFIT:
        assert collect_recommendations(model) == collect_recommendations(
            fit_model(name, half_life=half_life, min_rating=3)
        )


@parametrize_models_except(model_cases.NON_PERSONALIZED)
def test_updated_user_matches_recommend_for(name):
    model = fit_on_early_events(name).update(select_events(EVENTS["users"] == "u039"))
    assert model.recommend("u039")["u039"] == model.recommend_for(**model_cases.get_user_history("u039"))


@parametrize_all_models
def test_new_rating_replaces_old_rating(name):
    new_ratings = rf.Interactions.from_arrays(EVENTS["users"][:99], EVENTS["items"][:99], 6 - EVENTS["ratings"][:99])
    ratings = np.concatenate([new_ratings.ratings, EVENTS["ratings"][99:]])
    updated = fit_model(name).update(new_ratings)._require_fitted().data.matrix.to_dense()
    np.testing.assert_array_equal(
        updated, rf.Interactions.from_arrays(**EVENTS | {"ratings": ratings}).to_sparse().toarray()
    )


@parametrize_models_except(
    model_cases.NON_PERSONALIZED, model_cases.APPROXIMATELY_EXPLAINED - {"ALS", "BPR"}, {"hybrid"}
)
def test_new_users_ratings_do_not_change_existing_positives(name):
    new_user_events = rf.Interactions.from_arrays([f"new user {n}" for n in range(500)], ["low rated"] * 500, [1] * 500)
    model = fit_model(name)
    before = model.recommend(k=3)
    assert model.update(new_user_events).recommend(DATA.users, 3, block=["low rated"]) == before


@parametrize_all_models
def test_out_of_order_rating_does_not_replace_newer_rating(name):
    user, item, rating, time = (EVENTS[column][0] for column in ("users", "items", "ratings", "times"))
    model = fit_model(name)
    before = model._require_fitted().data.matrix.to_dense()
    model.update(rf.Interactions.from_arrays([user], [item], [rating % 5 + 1], times=[time - 1]))
    np.testing.assert_array_equal(model._require_fitted().data.matrix.to_dense(), before)


@parametrize_all_models
def test_new_item_is_scored_before_refit(name):
    positive_users = np.unique(EVENTS["users"][(EVENTS["items"] == "i003") & (EVENTS["ratings"] > 3)])
    model = fit_model(name, repeats="allow")
    rows = build_random_features(["new"]) if name in model_cases.WITH_FEATURES else None
    model.update(
        rf.Interactions.from_arrays(
            positive_users, ["new"] * len(positive_users), [5] * len(positive_users), times=[999] * len(positive_users)
        ),
        rows,
    )
    assert getattr(model._require_fitted().state, "n_changes", len(positive_users)) == len(positive_users)
    lists = model.recommend(positive_users, allow=["new"], cold="skip")
    assert all(lists[user] == ["new"] for user in positive_users)
    if name not in model_cases.NON_PERSONALIZED:
        explanation = model.explain(positive_users[0], "new")
        assert explanation.score == pytest.approx(
            sum(explanation.items.values()) + sum(explanation.other.values()), abs=1e-4
        )


@parametrize_models_except(model_cases.UPDATE_EQUALS_REFIT, model_cases.WITH_FEATURES)
def test_update_refits_after_ten_percent_of_pairs_change(name):
    model = MODELS[name](DATA).fit(DATA.select(DATA.times < 700))
    assert collect_recommendations(model.update(DATA.select(DATA.times >= 700))) == collect_recommendations(
        fit_model(name)
    )


@parametrize_all_models
def test_failed_or_empty_update_leaves_model_unchanged(name):
    model = fit_model(name, half_life=300)
    before = collect_recommendations(model)
    for events, items, message in [
        (rf.Interactions.from_arrays(["new"], ["new"], times=[1]), None, "fitted with ratings"),
        (rf.Interactions.from_arrays(["new"], ["new"], [5]), None, "needs times"),
        (rf.Interactions.from_arrays(["new"], ["new"], [5], times=["2024-01-01"]), None, "times are numbers"),
        (rf.Interactions.from_arrays([1], ["new"], [5], times=[1]), None, "integer 1"),
        (DATA, build_item_table([30]), "ItemFeatures"),
        (EVENTS, None, "must be Interactions"),
    ]:
        with pytest.raises(rf.RecfastError, match=message):
            model.update(events, items)
    model.update(select_events(np.zeros(len(DATA), bool)))
    assert (collect_recommendations(model), model.users, model.catalogue) == (before, DATA.users, DATA.catalogue)


@parametrize_models_except(model_cases.WITH_FEATURES)
def test_update_adds_titles_and_groups_of_new_items(name):
    events = rf.Interactions.from_arrays(["u000"] * 3, ["i030", "i031", "i038"], [5, 5, 5])
    model = fit_model(name, items=ITEMS).update(events, build_item_table([30, 31, 38]))
    assert model.items.titles_of(["i038", "i001"]) == ["Item 38", "Item 1"]
    recommended = model.recommend_for([], allow=["i000", "i030", "i031", "i038"], max_per={"family": 1})
    assert (len(recommended), "i038" in recommended) == (2, True)
    with pytest.raises(rf.InputError, match="no columns named 'family'"):
        model.add_items({"id": ["i040"], "tags": ["t1"]})


@parametrize_all_models
def test_concurrent_requests_and_updates_succeed(name):
    model = fit_model(name, min_rating=4)
    new_user_batches = [rf.Interactions.from_arrays([f"new{n}"] * 2, ["i001", "i002"], [5, 4]) for n in range(8)]

    def update_and_recommend(events):
        model.update(events)
        user = events.users[0]
        return model.recommend(user, 3, diversity=0.2, cold="error")[user]

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(update_and_recommend, new_user_batches))
    assert len(model.users) == DATA.n_users + 8


def test_large_update_runs_once_and_blocks_updates_but_not_requests():
    started, release, batch_sizes = threading.Event(), threading.Event(), []

    class BlockingPopularity(rf.Popularity):
        def _update_state(self, state, feedback, changes):
            batch_sizes.append(len(changes.users))
            started.set()
            assert release.wait(60)
            return super()._update_state(state, feedback, changes)

    model = BlockingPopularity().fit(rf.Interactions.from_arrays([0], ["a"]))
    with ThreadPoolExecutor(4) as pool:
        large_update = pool.submit(model.update, rf.Interactions.from_arrays(range(1, 101), ["b"] * 100))
        assert started.wait(60)
        small_updates = [pool.submit(model.update, rf.Interactions.from_arrays([200 + n], ["c"])) for n in range(3)]
        assert model.recommend(-1)[-1] == ["a"]
        release.set()
    assert [future.result() for future in (large_update, *small_updates)] == [model] * 4
    assert (batch_sizes, model.recommend(-1).scores(-1)) == ([100, 1, 1, 1], [100, 3, 1])


@pytest.mark.subprocess
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_child_forked_during_update_can_update():
    model = fit_model("popularity")
    with get_writer_lock(model):
        child = multiprocessing.get_context("fork").Process(target=model.update, args=(DATA,), daemon=True)
        child.start()
        child.join(60)
    assert child.exitcode == 0


@parametrize_all_models
def test_indexes_from_before_an_update_do_not_change_the_lists(name):
    model, users, items = fit_model(name), DATA.users[:], DATA.catalogue[:]
    for step in range(12):
        collect_recommendations(model)
        event = {"ratings": [1.0 + step % 5], "times": EVENTS["times"][-1:]}
        model.update(rf.Interactions.from_arrays([users[step]], [items[step % 3]], **event))
        assert collect_recommendations(model) == collect_recommendations(pickle.loads(pickle.dumps(model)))
