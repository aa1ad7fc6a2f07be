"""Baskets, similar items and users, explanations, recency and weights, for every model."""

import datetime

import numpy as np
import pytest

import recfast as rf

import model_cases
from model_cases import (
    DATA,
    EVENTS,
    ITEMS,
    collect_recommendations,
    fit_model,
    get_user_history,
    parametrize_all_models,
    parametrize_models_except,
    parametrize_personalized_models,
)


@parametrize_models_except(model_cases.WITH_USER_STATE)
@pytest.mark.parametrize("half_life", [None, 300])
def test_recommend_for_training_history_matches_recommend(name, half_life):
    model = fit_model(name, half_life=half_life)
    for user, (items, scores) in collect_recommendations(model, DATA.users[:9]).items():
        recommended = model.recommend_for(**get_user_history(user), k=6)
        assert (recommended, recommended.scores) == (items, scores)


@parametrize_all_models
def test_recommend_for_serves_history_without_changing_model(name, tiny_chunks):
    model = fit_model(name)
    before, batch_result = collect_recommendations(model), model.recommend_for(DATA, k=4)
    for user in DATA.users[::5]:
        single_result = model.recommend_for(**get_user_history(user), k=4)
        assert (single_result, single_result.scores, single_result.is_fallback) == (
            batch_result[user],
            batch_result.scores(user),
            False,
        )
        assert (name in model_cases.SEEN_ITEMS_ONLY) == bool(
            set(single_result) & set(get_user_history(user)["history"])
        )
    assert sum(len(set(batch_result[user]) & set(before[user][0])) for user in before) > 2 * len(before)
    assert model.recommend_for(["i004", "unknown", "i009"]) == model.recommend_for(["i009", "i004"]) != []
    assert collect_recommendations(model) == before


@parametrize_personalized_models
@pytest.mark.parametrize("basket", [[], ["unknown"]])
def test_basket_without_known_items_is_cold(name, basket):
    model = fit_model(name)
    recommended = model.recommend_for(basket, 3, block=["i000"])
    assert recommended.is_fallback
    assert recommended == rf.Popularity().fit(DATA).recommend("unknown user", 3, block=["i000"])["unknown user"]
    assert model.recommend_for(basket, cold="skip") == []
    with pytest.raises(rf.ColdStartError, match="the basket"):
        model.recommend_for(basket, cold="error")
    with pytest.raises(rf.InputTypeError, match="integer 7"):
        model.recommend_for([7])


@parametrize_all_models
def test_similar_items_returns_neighbors_or_raises_unsupported(name):
    model = fit_model(name, items=ITEMS)
    if name in model_cases.WITHOUT_SIMILAR_ITEMS:
        with pytest.raises(rf.UnsupportedError, match="similar items"):
            model.similar_items("i000")
        return
    unfiltered, filtered = (
        model.similar_items(k=30),
        model.similar_items(["i005", "unknown"], 3, block=DATA.catalogue[:9]),
    )
    assert all(neighbors and item not in neighbors for item, neighbors in unfiltered.items())
    assert filtered == {"i005": [item for item in unfiltered["i005"] if item >= "i009"][:3], "unknown": []}
    assert list(filtered.to_frame(titles=True)) == ["item", "rank", "similar", "title", "score", "source"]
    assert len(model.similar_items("i005", 30, max_per={"family": 1})["i005"]) <= 4
    with pytest.raises(rf.ColdStartError, match="item 'unknown'"):
        model.similar_items("unknown", cold="error")


@parametrize_all_models
def test_similar_users_returns_neighbors_or_raises_unsupported(name):
    is_user_event = EVENTS["users"] == "u000"
    duplicate_events = {column: values[is_user_event] for column, values in EVENTS.items()} | {
        "users": np.full(is_user_event.sum(), "duplicate")
    }
    data = rf.Interactions.from_arrays(**{key: np.concatenate([EVENTS[key], duplicate_events[key]]) for key in EVENTS})
    if name in model_cases.WITHOUT_SIMILAR_USERS:
        with pytest.raises(rf.UnsupportedError, match="similar users"):
            fit_model(name).similar_users("u000")
        return
    similar = fit_model(name, data).similar_users(["u000", "unknown user"], k=3)
    assert ("duplicate" in similar["u000"], "u000" in similar["u000"], similar["unknown user"]) == (True, False, [])
    assert 0 < similar.scores("u000")[-1] <= similar.scores("u000")[0] < 1.0001


@parametrize_all_models
@pytest.mark.parametrize("half_life", [None, 300])
def test_explanation_sums_to_score_or_raises_unsupported(name, half_life):
    model = fit_model(name, half_life=half_life)
    if name in model_cases.NON_PERSONALIZED:
        with pytest.raises(rf.UnsupportedError, match="nothing to explain"):
            model.explain("u000", "i000")
        return
    for user, (items, scores) in collect_recommendations(model, DATA.users[:5]).items():
        explanation = model.explain(user, items[0])
        assert (
            explanation.score
            == scores[0]
            == pytest.approx(sum(explanation.items.values()) + sum(explanation.other.values()), abs=1e-4)
        )
        assert set() < set(explanation.items) <= set(get_user_history(user)["history"])
        assert list(explanation.items.values()) == sorted(explanation.items.values(), reverse=True)
        assert (
            explanation.exact
            == (name not in model_cases.APPROXIMATELY_EXPLAINED)
            == ("unexplained" not in explanation.other)
        )
        assert ("approximate" in repr(explanation)) != explanation.exact
        if name in model_cases.CONTENT:
            assert sum(explanation.features.values()) == pytest.approx(explanation.score, abs=1e-5)
    for pair in (("stranger", "i000"), ("u000", "unknown")):
        with pytest.raises(rf.ColdStartError, match=r"stranger|unknown"):
            model.explain(*pair)


@parametrize_personalized_models
def test_half_life_downweights_old_items(name):
    model, basket = fit_model(name, half_life=100), ["i003", "i020"]

    def compute_scores(history, **times):
        recommended = model.recommend_for(history, 30, ratings=[5] * len(history), **times)
        return dict(zip(recommended, recommended.scores, strict=True))

    decayed, undecayed, recent_only = (
        compute_scores(basket, times=[0, 2500]),
        compute_scores(basket, times=[9, 9]),
        compute_scores(basket[1:]),
    )
    assert undecayed == compute_scores(basket) != decayed
    distances = [
        sum(abs(other[item] - recent_only[item]) for item in recent_only if item in other)
        for other in (decayed, undecayed)
    ]
    assert distances[0] <= distances[1] * (0.4 if name == "BPR" else 1e-4)  # an old item still changes BPR's sampling
    assert collect_recommendations(model) != collect_recommendations(fit_model(name))


@parametrize_all_models
def test_half_life_is_invariant_to_time_unit(name):
    seconds = 1_700_000_000 + EVENTS["times"] * 3600
    expected = collect_recommendations(fit_model(name, half_life=48))
    for times, half_life in [
        (seconds, "2d"),
        (seconds * 1000, "48 hours"),
        (seconds.astype("datetime64[s]"), datetime.timedelta(days=2)),
        (seconds.astype("datetime64[s]").astype("datetime64[ns]"), np.timedelta64(2, "D")),
    ]:
        assert (
            collect_recommendations(
                fit_model(name, rf.Interactions.from_arrays(**EVENTS | {"times": times}), half_life=half_life)
            )
            == expected
        )
    for times, half_life, message in [
        (None, 2, "needs times"),
        (EVENTS["times"], "2d", "no known unit"),
        (seconds.astype("datetime64[s]"), 2, "no unit"),
    ]:
        with pytest.raises(rf.InputError, match=message):
            fit_model(name, rf.Interactions.from_arrays(**EVENTS | {"times": times}), half_life=half_life)


@parametrize_models_except(model_cases.REQUIRES_RATINGS)
def test_returns_are_not_positive_interactions(name):
    users, items, amounts = EVENTS["users"], EVENTS["items"], EVENTS["ratings"]
    purchases = rf.Interactions.from_arrays(users, items, weights=amounts)
    returns_first = (
        np.append(users[:50], users),
        np.append(items[50:100], items),
        None,
        np.append([0, -3] * 25, amounts),
    )
    assert collect_recommendations(
        fit_model(name, rf.Interactions.from_arrays(*returns_first))
    ) == collect_recommendations(fit_model(name, purchases))

    # A full return leaves the item seen but not positive, as a low rating does.
    is_returned = amounts < 3
    columns = (users, items, amounts * np.where(is_returned, -1, 1))
    returns = [column[is_returned] for column in columns]
    purchases_and_returns = rf.Interactions.from_arrays(
        *map(np.append, columns[:2], returns[:2], strict=True), None, np.append(amounts, returns[2])
    )
    params = {} if name in {"popularity", "dense content", "hybrid"} else {"amounts": "ignored"}
    if name != "hybrid":
        rated = rf.Interactions.from_arrays(users, items, ratings=amounts)
        assert collect_recommendations(fit_model(name, purchases_and_returns, **params)) == collect_recommendations(
            fit_model(name, rated, min_rating=3)
        )
    updated = fit_model(name, purchases).update(rf.Interactions.from_arrays(*returns[:2], weights=returns[2]))
    assert collect_recommendations(updated) == collect_recommendations(fit_model(name, purchases_and_returns))


@parametrize_models_except(model_cases.SEEN_ITEMS_ONLY)
def test_basket_items_are_excluded_despite_model_repeats_allow(name):
    model, basket = fit_model(name, repeats="allow"), ["i001", "i002"]
    for options in ({}, {"weights": [2, 1]}):
        assert set(model.recommend_for(basket, 30, **options)) == set(DATA.catalogue) - set(basket)
    assert set(basket) < set(model.recommend_for(basket, 30, repeats="allow"))
    assert set(basket) < set(model.recommend_for(basket, 30, ratings=[5, 5]))


@parametrize_all_models
def test_duplicate_query_id_gets_one_array_row_per_occurrence(name):
    model = fit_model(name)
    requests = [(model.recommend, ["u002", "u002", "unknown user", "u001", "u002"])]
    requests += [] if name in model_cases.WITHOUT_SIMILAR_ITEMS else [(model.similar_items, ["i002", "i001", "i002"])]
    requests += [] if name in model_cases.WITHOUT_SIMILAR_USERS else [(model.similar_users, ["u002", "u001", "u002"])]
    for request, ids in requests:
        lists, distinct = request(iter(ids), 3), request(list(dict.fromkeys(ids)), 3)
        assert (lists.users[:], len(lists.cold), len(lists.top.scores)) == (ids, len(ids), len(ids))
        assert [lists.catalogue[row[row >= 0]] for row in lists.top.indices] == [distinct[query_id] for query_id in ids]
        assert (list(lists.items()), repr(lists)) == (list(distinct.items()), repr(distinct))
        assert lists.to_frame("pandas").equals(distinct.to_frame("pandas"))


@pytest.mark.parametrize("name", ["dense content", "sparse content", "ALS", "item kNN"])
def test_cosine_scores_do_not_exceed_one(name):
    users, items = np.nonzero(np.arange(60)[:, np.newaxis] // 2 == np.repeat(np.arange(30), np.arange(2, 32)))
    data = rf.Interactions.from_arrays(users, items, np.full(len(users), 5))  # users 2n and 2n + 1 are identical
    params = {"similarity": "cosine", "shrinkage": 0} if name == "item kNN" else {}
    model = fit_model(name, data, **params)
    assert model.similar_users(k=1).top.scores.max() == 1
    assert model.similar_items(k=1).top.scores.max() <= 1
    assert max(model.recommend_for([item], 1, repeats="allow").scores[0] for item in range(50)) <= 1
