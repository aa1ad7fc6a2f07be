"""Unconstrained recommendations, predictions and fitting, for every model."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import recfast as rf

from model_cases import (
    DATA,
    EVENTS,
    MODELS,
    SEEN_ITEMS_ONLY,
    SMALL_DATA,
    collect_recommendations,
    fit_model,
    parametrize_all_models,
    parametrize_models_except,
    parametrize_personalized_models,
)
from support import X


@parametrize_models_except(SEEN_ITEMS_ONLY)
@pytest.mark.parametrize("k", [3, 6, 10**12])
def test_lists_exclude_seen_items_duplicates_and_padding(name, k):
    lists = fit_model(name, SMALL_DATA).recommend(k=k)
    assert {user: sorted(items) for user, items in lists.items()} == {0: [3], 1: [0], 2: [1, 2]}


@parametrize_all_models
def test_lists_are_sorted_and_smaller_k_is_prefix(name):
    model = fit_model(name)
    top_3, top_12 = model.recommend(k=3), model.recommend(k=12)
    for user in DATA.users:
        assert top_3[user] == top_12[user][:3]
        assert top_12.scores(user) == sorted(top_12.scores(user), reverse=True)


@parametrize_models_except(SEEN_ITEMS_ONLY)
def test_low_rated_items_count_as_seen_unless_repeats_are_allowed(name):
    seen_items = set(EVENTS["items"][EVENTS["users"] == "u000"])
    assert set(fit_model(name).recommend("u000", k=30)["u000"]) == set(DATA.catalogue) - seen_items
    assert set(fit_model(name, repeats="allow").recommend("u000", k=30)["u000"]) == set(DATA.catalogue)


@parametrize_personalized_models
def test_cold_users_follow_cold_policy(name):
    data = DATA.filter(users=DATA.users[1:])  # u000 is known, but has no events
    model, users = fit_model(name, data), ["u000", "u001", "unknown user"]
    lists, popular = model.recommend(users, k=4), rf.Popularity().fit(data).recommend(users, k=4)
    assert [lists.is_fallback(user) for user in users] == [True, False, True]
    assert (lists["u000"], lists["unknown user"]) == (popular["u000"], popular["unknown user"])
    assert lists.to_frame()["source"].tolist() == ["fallback"] * 4 + ["model"] * 4 + ["fallback"] * 4
    assert model.recommend(users, k=4, cold="skip") == {"u000": [], "u001": lists["u001"], "unknown user": []}
    with pytest.raises(rf.ColdStartError, match="user 'u000'"):
        model.recommend(users, cold="error")


@parametrize_all_models
def test_wrong_id_type_raises(name):
    model = fit_model(name, SMALL_DATA)
    for arguments in ({"users": ["1"]}, {"users": "1", "cold": "skip"}, {"allow": ["1"]}, {"block": ["1"]}):
        with pytest.raises(rf.InputTypeError, match="string '1', but the known ids are integers"):
            model.recommend(**arguments)


@parametrize_models_except(SEEN_ITEMS_ONLY)
@pytest.mark.parametrize(
    "ids", [[-(2**63), 0, 2**53 + 1, 2**63 - 1], [0, 2**63, 2**64 - 2, 2**64 - 1], ["", "007", "7", "é\0"]]
)
def test_ids_round_trip(name, ids):
    users, items = ([ids[index] for index in axis_indices] for axis_indices in X.nonzero())
    lists = fit_model(name, rf.Interactions.from_arrays(users, items, np.ones(8))).recommend(ids[:2])
    assert dict(lists) == {ids[0]: [ids[3]], ids[1]: [ids[0]]}
    assert type(lists[ids[0]][0]) is type(ids[0])


@parametrize_all_models
def test_results_are_independent_of_threads_batches_and_row_order(name, tiny_chunks):
    expected = collect_recommendations(fit_model(name, threads=1))
    reversed_events = rf.Interactions.from_arrays(**{column: values[::-1] for column, values in EVENTS.items()})
    model = fit_model(name, threads=2)
    assert (
        collect_recommendations(model)
        == collect_recommendations(fit_model(name, reversed_events, threads=7))
        == expected
    )
    assert collect_recommendations(model, DATA.users[::-3]) == {user: expected[user] for user in DATA.users[::-3]}
    with ThreadPoolExecutor(8) as pool:
        per_user_results = pool.map(collect_recommendations, [fit_model(name)] * DATA.n_users, DATA.users)
        assert {user: result for user_result in per_user_results for user, result in user_result.items()} == expected


@parametrize_all_models
def test_latest_rating_of_pair_takes_precedence(name):
    earlier_events = EVENTS | {"ratings": 6 - EVENTS["ratings"], "times": EVENTS["times"] - 1}
    combined = rf.Interactions.from_arrays(
        **{key: np.concatenate([EVENTS[key], earlier_events[key][:99]]) for key in EVENTS}
    )
    assert collect_recommendations(fit_model(name, combined)) == collect_recommendations(fit_model(name))


@parametrize_all_models
def test_empty_user_list_returns_empty_result(name):
    lists = fit_model(name).recommend([])
    assert (len(lists), len(lists.to_frame())) == (0, 0)


@parametrize_all_models
def test_failed_fit_leaves_model_unchanged(name):
    model = fit_model(name, min_rating=4)
    before = collect_recommendations(model)
    for invalid_data in (rf.Interactions.from_arrays(EVENTS["users"], EVENTS["items"]), EVENTS):
        with pytest.raises(rf.RecfastError, match=r"needs ratings|must be Interactions"):
            model.fit(invalid_data)
    assert collect_recommendations(model) == before


@parametrize_all_models
def test_invalid_argument_error_names_parameter(name):
    with pytest.raises(rf.NotFittedError):
        MODELS[name](DATA).recommend()
    for params in ({"threads": 0}, {"min_rating": np.nan}, {"repeats": "yes"}, {"half_life": "soon"}):
        with pytest.raises(rf.InputError, match=next(iter(params))):
            MODELS[name](DATA, **params)
    for arguments in ({"k": 0}, {"cold": "guess"}):
        with pytest.raises(rf.InputError, match=f"{next(iter(arguments))} must be"):
            fit_model(name).recommend(**arguments)


@parametrize_all_models
def test_predict_returns_ratings_or_raises_unsupported(name):
    model, users, items = fit_model(name), ["u000", "u000"], ["i000", "unheard of"]
    if not model.predicts_ratings:
        with pytest.raises(rf.UnsupportedError, match="predicts no ratings"):
            model.predict(users, items)
        return
    ratings = model.predict(users, items)
    assert ((ratings >= 1) & (ratings <= 5)).all()
    np.testing.assert_array_equal(model.predict("u000", items, cold="skip"), [ratings[0], np.nan])
    assert model.predict("unknown user", "unheard of") == pytest.approx(EVENTS["ratings"].mean())
    assert model.predict([], []).shape == (0,)
    with pytest.raises(rf.ColdStartError, match="'unheard of'"):
        model.predict(users, items, cold="error")
    with pytest.raises(rf.InputError, match="3 users and 2 items"):
        model.predict(["u000"] * 3, items)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="this platform cannot fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@parametrize_all_models
def test_forked_child_can_refit(name, tiny_chunks):
    expected = collect_recommendations(fit_model(name, threads=2))

    def refit_and_compare():
        assert collect_recommendations(fit_model(name, threads=2)) == expected

    child = multiprocessing.get_context("fork").Process(target=refit_and_compare, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
