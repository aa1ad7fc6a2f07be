import numpy as np
import pytest
from sklearn.preprocessing import normalize

import recfast as rf
from recfast.models.ensemble.defaults import build_default_hybrid

from model_cases import DATA, ITEMS, build_item_table, collect_recommendations
from support import build_random_features, compute_score_matrix, generate_rated_events

NEW_ITEMS = ["new a", "new b", "new c"]
FEATURES = build_random_features([*DATA.catalogue, *NEW_ITEMS])


def standardize_scores(scores):
    return (scores - np.nanmean(scores, axis=1, keepdims=True)) / np.nanstd(scores, axis=1, keepdims=True)


def test_scores_are_weighted_means_of_standardized_member_scores():
    members = [rf.EASE(5), rf.ContentBased(FEATURES), rf.BiasedMF(3), rf.ItemKNN(3)]
    member_scores = [
        compute_score_matrix(member.with_settings(repeats="allow").fit(DATA, items=FEATURES)) for member in members
    ]
    member_scores[3][:, : DATA.n_items] = np.nan_to_num(member_scores[3][:, : DATA.n_items])  # non-neighbors score 0
    z_scores = np.ma.masked_invalid([standardize_scores(scores) for scores in member_scores])
    actual = compute_score_matrix(rf.Hybrid(members, [3, 1, 0.5, 2], repeats="allow").fit(DATA))
    counts, unit_vectors = np.bincount(DATA.item_index, minlength=len(FEATURES)), normalize(FEATURES.matrix)
    scales = np.maximum(0.4 * ((unit_vectors @ unit_vectors.T) ** 3 * counts).max(axis=1), 3)
    evidence = counts**3 / (counts**3 + scales**3)
    weights = np.array([3 * evidence, np.ones(len(counts)), 0.5 * evidence, 2 * evidence])[:, np.newaxis]
    np.testing.assert_allclose(actual, np.ma.average(z_scores, 0, np.broadcast_to(weights, z_scores.shape)), atol=1e-4)
    np.testing.assert_allclose(actual[:, -3:], z_scores[1][:, -3:], atol=1e-4)


@pytest.mark.parametrize("member", [rf.ItemKNN(3), rf.ALS(4, regularization=1), rf.BuyAgain(), rf.Popularity()])
def test_single_member_hybrid_matches_member_and_leaves_it_unfitted(member):
    assert rf.Hybrid([member]).fit(DATA).recommend(k=30) == member.with_settings().fit(DATA).recommend(k=30)
    with pytest.raises(rf.NotFittedError):
        member.recommend()


def test_member_with_zero_variance_or_zero_weight_is_ignored():
    constant_model = rf.ContentBased(rf.ItemFeatures.from_matrix(np.ones((DATA.n_items, 3)), DATA.catalogue))
    expected = compute_score_matrix(rf.Hybrid([rf.EASE()]).fit(DATA))
    np.testing.assert_allclose(
        compute_score_matrix(rf.Hybrid([constant_model, rf.EASE(), rf.ALS()], [1, 1, 0]).fit(DATA)), expected, 1e-6
    )


def test_standardization_sample_is_seeded_and_independent_of_filters(monkeypatch):
    monkeypatch.setattr("recfast.models.ensemble.hybrid_state.SAMPLE_SIZE", 100)
    data = rf.Interactions.from_arrays(**generate_rated_events(60, 400, 4000))
    model = rf.Hybrid([rf.GraphFilter(rank=5), rf.ALS(4, regularization=1)]).fit(data)
    unfiltered, filtered = model.recommend(k=400), model.recommend(data.users[:5], 400, data.catalogue[::7])
    for user in filtered:
        assert set(zip(filtered[user], filtered.scores(user), strict=True)) < set(
            zip(unfiltered[user], unfiltered.scores(user), strict=True)
        )
    assert (
        collect_recommendations(model.with_settings().fit(data))
        == collect_recommendations(model)
        != collect_recommendations(model.with_settings(seed=1).fit(data))
    )


@pytest.mark.parametrize("rules", [{}, {"block": ["new a"]}, {"allow": DATA.catalogue}, {"diversity": 0.3}])
def test_slots_are_reserved_for_new_items(rules):
    model = rf.Hybrid([rf.EASE(), rf.ContentBased(FEATURES)], new_item_slots=2).fit(DATA)
    without_slots, lists = (
        model.with_settings(new_item_slots=0).fit(DATA).recommend(k=40, **rules),
        model.recommend(k=5, **rules),
    )
    for user in DATA.users:
        reserved = [item for item in without_slots[user] if item in NEW_ITEMS][:2]
        selected = reserved + [item for item in without_slots[user] if item not in reserved][: 5 - len(reserved)]
        if "diversity" in rules:
            assert (len(lists[user]), set(lists[user][-2:]) <= set(NEW_ITEMS)) == (5, True)
        else:
            assert lists[user] == [item for item in without_slots[user] if item in selected]


def test_with_weights_and_nested_hybrid_match_flat_fit():
    members = [rf.EASE(), rf.ItemKNN(), rf.Popularity()]
    expected = collect_recommendations(rf.Hybrid(members, [1, 3, 4]).fit(DATA))
    assert collect_recommendations(rf.Hybrid(members).fit(DATA).with_weights([1, 3, 4])) == expected
    assert collect_recommendations(rf.Hybrid([rf.Hybrid(members[:2], [2, 6]), members[2]]).fit(DATA)) == expected


def test_added_items_are_ranked_before_and_after_refit():
    member, new_features = rf.ContentBased(FEATURES), build_random_features(["later"])
    model = rf.Hybrid([rf.EASE(), member]).fit(DATA).add_items(new_features)
    assert (
        model.recommend("u000", allow=["later"])["u000"]
        == model.fit(DATA).recommend("u000", allow=["later"])["u000"]
        == ["later"]
    )
    assert member.features is FEATURES


def test_repeats_derives_from_members_and_invalid_arguments_raise():
    assert [rf.Hybrid([rf.EASE(), other]).repeats for other in (rf.BuyAgain(), rf.ALS())] == ["allow", "exclude"]
    for arguments, message in [
        (([],), "from 1 to 64"),
        (([rf.EASE],), "list of recfast models"),
        (([rf.EASE()], [1, 2]), "one number for each"),
        (([rf.EASE()], {1: 2}), "must list one number"),
        (([rf.EASE()], [-1]), "at least 0"),
        (([rf.EASE()], [0]), "not all zero"),
    ]:
        with pytest.raises(rf.RecfastError, match=message):
            rf.Hybrid(*arguments)


def test_add_items_routes_rows_to_each_feature_table():
    model = rf.Hybrid([rf.ContentBased(FEATURES), rf.ContentBased(ITEMS)]).fit(DATA, items=ITEMS)
    model.add_items([build_item_table([40]), build_random_features(["i040", "i041"])])
    assert set(model.recommend("u000", allow=["i040", "i041"])["u000"]) == {"i040", "i041"}
    assert model.items.titles_of(["i040"]) == ["Item 40"]


def test_items_without_events_do_not_dominate_default_hybrid(dataset_directory):
    movies = rf.datasets.movielens("latest-small", dataset_directory / "ml-latest-small")
    events = movies.interactions.select(movies.interactions.user_index < 60)
    lists = build_default_hybrid(movies.features).fit(events).recommend(events.users[:60]).to_frame("pandas")
    assert lists["item"].isin(events.to_frame("pandas")["item"]).mean() > 0.8


def generate_sales_with_new_item(n_sales):
    """Return events on 20 clusters of 10 items, `n_sales` events of new item 200, and the item features.

    Item 200 has the features of the most popular item of cluster 0.
    """
    rng = np.random.default_rng(0)
    users, clusters = (
        np.repeat(np.arange(1500), 6),
        np.repeat(rng.integers(20, size=1500) * (np.arange(1500) % 4 > 0), 6),
    )
    items = 10 * np.where(rng.random(9000) < 0.7, clusters, rng.integers(20, size=9000)) + rng.zipf(1.6, 9000) % 10
    vectors = np.repeat(np.eye(20), 10, axis=0) + 0.1 * rng.random((200, 20))
    features = rf.ItemFeatures.from_matrix(np.vstack([vectors, vectors[1]]))
    sales = rf.Interactions.from_arrays(np.arange(1, 1 + n_sales), np.full(n_sales, 200))
    return rf.Interactions.from_arrays(users, items), sales, features


def count_lists_with_new_item(model):
    return int(np.count_nonzero(model.recommend(k=10).top.indices == 200))


def test_new_item_exposure_persists_after_first_sales():
    counts = []
    for n_sales in (0, 1, 5, 20):
        events, sales, features = generate_sales_with_new_item(n_sales)
        counts.append(count_lists_with_new_item(build_default_hybrid(features).fit(events).update(sales)))
    assert counts[0] > 300
    assert min(counts) > 0.8 * counts[0]


@pytest.mark.parametrize("n_sales", [0, 1, 5, 20])
def test_reserved_slots_cover_items_with_few_events(n_sales):
    events, sales, features = generate_sales_with_new_item(n_sales)
    model = build_default_hybrid(features).with_settings(new_item_slots=1).fit(events).update(sales)
    lists = model.recommend(np.arange(100, 200), k=2, allow=[200, *range(1, 200, 10)])
    assert all(200 in items for items in lists.values())
