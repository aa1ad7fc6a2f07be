import dataclasses
import itertools
import math

import numpy as np
import pandas as pd
import pytest
import pytrec_eval

import recfast as rf

from support import build_random_features, generate_rated_events, list_event_rows

TRAIN, TEST = rf.split.at_random(rf.Interactions.from_arrays(**generate_rated_events()), 0.4)
FEATURES = build_random_features(TRAIN.catalogue)
make_events = rf.Interactions.from_arrays


@pytest.mark.parametrize("k", [1, 3, 10, 40])
def test_ranking_metrics_match_trec_eval(k):
    model = rf.BiasedMF().fit(TRAIN)
    report, qrels = rf.evaluate(model, TEST, k=[1, 3, 10, 40], min_rating=3), {}
    for user, item, *_ in list_event_rows(TEST.filter(min_rating=3)):
        qrels.setdefault(user, {})[item] = 1
    run = {user: {item: -rank for rank, item in enumerate(items)} for user, items in model.recommend(qrels, k).items()}
    names = {"hit_rate": f"success_{k}", "precision": f"P_{k}", "recall": f"recall_{k}"}
    names |= {"ndcg": f"ndcg_cut_{k}", "map": f"map_cut_{k}", "mrr": "recip_rank"}
    expected = pytrec_eval.RelevanceEvaluator(qrels, set(names.values())).evaluate(run)
    assert set(report.users) == set(expected)
    for metric, trec_metric in names.items():
        values = [expected[user][trec_metric] for user in report.users]
        np.testing.assert_allclose(report.per_user[f"{metric}@{k}"], values, atol=1e-12)
        assert report[f"{metric}@{k}"] == pytest.approx(np.mean(values))


def test_beyond_accuracy_and_rating_metrics_match_formulas():
    model = rf.BiasedMF().fit(TRAIN)
    report = rf.evaluate(model, TEST, k=[2, 4], features=FEATURES)
    lists = model.recommend(report.users, 2).values(), model.recommend(report.users, 4).values()
    unit_vectors = dict(
        zip(FEATURES.ids, FEATURES.matrix / np.linalg.norm(FEATURES.matrix, axis=1)[:, None], strict=True)
    )
    train_items = [item for _, item, *_ in list_event_rows(TRAIN)]
    errors = np.array([model.predict(user, item)[0] - rating for user, item, rating, _ in list_event_rows(TEST)])
    expected = {
        "coverage@2": len(set().union(*lists[0])) / 30,
        "intra_list_similarity@4": np.mean(
            [unit_vectors[a] @ unit_vectors[b] for row in lists[1] for a, b in itertools.combinations(row, 2)]
        ),
        "novelty@2": np.mean([-math.log2((train_items.count(item) + 1) / 41) for row in lists[0] for item in row]),
        "rmse": np.sqrt(np.mean(errors**2)),
        "mae": np.mean(np.abs(errors)),
    }
    assert {name: report[name] for name in expected} == pytest.approx(expected)
    assert report.min_rating == pytest.approx(TRAIN.ratings.mean())


def test_single_relevant_item_at_rank_one():
    report = rf.evaluate(rf.Popularity().fit(make_events([1], ["x"])), make_events([2], ["x"]), k=5)
    assert (report["precision@5"], report["ndcg@5"]) == (0.2, 1.0)


@pytest.mark.parametrize(
    "model", [rf.Popularity("rating"), rf.BiasedMF(), rf.ContentBased(build_random_features(["x"]))]
)
def test_cold_users_and_items_are_counted(model):
    report = rf.evaluate(
        model.fit(make_events(["a"], ["x"], [4], times=[1])), make_events(["b", "a"], ["x", "y"], [4, 4], times=[2, 3])
    )
    assert (report.n_users, report.n_cold_users, report.n_cold_items, report["recall@10"]) == (2, 1, 1, 0.5)


@pytest.mark.parametrize(
    ("repeats", "recall", "n_dropped", "n_evaluated"), [("exclude", 0, 2, 1), ("allow", 0.75, 0, 2)]
)
def test_ground_truth_uses_model_repeats_policy(repeats, recall, n_dropped, n_evaluated):
    model = rf.Popularity(repeats=repeats).fit(make_events([1, 2], ["x", "x"]))
    report = rf.evaluate(model, make_events([1, 1, 1, 2], ["x", "x", "y", "x"]), k=5)
    assert (report["recall@5"], report.n_repeats_dropped, report.n_users) == (recall, n_dropped, n_evaluated)


def test_user_counts_sum_to_test_user_count():
    model = rf.BiasedMF().fit(make_events([1, 2, 2], list("aab"), [5, 1, 3]))
    test = make_events([1, 2, 3, 4], list("bcaa"), [5, 1, 5, 5])
    with_fallback, skipped = rf.evaluate(model, test), rf.evaluate(model, test, cold="skip")
    assert (with_fallback.n_users, with_fallback.n_fallback, with_fallback.n_left_out, with_fallback.n_ratings) == (
        3,
        2,
        1,
        4,
    )
    assert (skipped.n_users, skipped.n_skipped, skipped.n_without_relevant, skipped.n_ratings) == (1, 2, 1, 1)
    assert with_fallback["user_coverage"] == skipped["user_coverage"] == 1 / 3
    assert with_fallback.n_cold_ratings == skipped.n_cold_ratings == 3
    assert "3 of 4 test users evaluated, 2 of them by fallback" in str(with_fallback)
    with pytest.raises(rf.ColdStartError, match="user 3"):
        rf.evaluate(model, test, cold="error")
    with pytest.raises(rf.ColdStartError, match="item 'c'"):
        rf.evaluate(model, test.filter(users=[1, 2]), cold="error")


def test_test_data_is_matched_by_id():
    model, (users, items, ratings, _) = rf.ContentBased(FEATURES).fit(TRAIN), zip(*list_event_rows(TEST), strict=True)
    rebuilt = make_events(users, items, ratings, catalogue=["other", *TRAIN.catalogue[::-1]])
    assert dict(rf.evaluate(model, rebuilt)) == dict(rf.evaluate(model, TEST))


def test_metrics_are_nan_without_evaluated_users():
    report = rf.evaluate(rf.ContentBased(FEATURES).fit(TRAIN), TEST.filter(users=[]))
    assert report.n_users == 0
    assert math.isnan(report["ndcg@10"])
    assert math.isnan(report["coverage@10"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: rf.evaluate(model, TEST, k=[]), "at least one cutoff"),
        (lambda model: rf.evaluate(model, TEST, k=[5, 0]), "k must be at least 1"),
        (lambda model: rf.evaluate(model, make_events([1], [1])), "integer 1, but the known ids are strings"),
        (lambda model: rf.evaluate(model, make_events(["a"], ["b"]), min_rating=4), "the test data has none"),
        (lambda model: rf.evaluate(model, TEST)["rmse"], "no metric 'rmse'; available metrics: hit_rate@10"),
    ],
)
def test_invalid_arguments_raise(call, message):
    with pytest.raises(rf.RecfastError, match=message):
        call(rf.Popularity().fit(TRAIN))


def test_item_score_mapping_is_rejected_as_ranking():
    events = rf.Interactions.from_arrays([1], [7])
    with pytest.raises(rf.InputTypeError, match="best first"):
        rf.evaluate({1: {8: 0.1, 7: 0.9}}, events, 1, train=rf.Interactions.from_arrays([2, 2], [7, 8]))


def test_training_pairs_are_excluded_from_rating_errors_and_counted():
    rng = np.random.default_rng(0)
    users, items = np.divmod(rng.choice(200 * 200, 4000, replace=False), 200)
    duplicated = rf.Interactions.from_arrays(
        *(np.tile(column, 2) for column in (users, items, rng.integers(1, 6, 4000)))
    )
    train, test = rf.split.at_random(duplicated)
    report = rf.evaluate(rf.BiasedMF().fit(train), test)
    assert 1.35 < report["rmse"] < 1.6
    assert report.n_seen_ratings == train.to_sparse().multiply(test.to_sparse()).nnz > 1000
    assert report.n_seen_ratings + report.n_ratings == test.to_sparse().nnz
    assert f"Excluded as training pairs: {report.n_seen_ratings:,}" in repr(report)
    assert rf.compare([rf.BiasedMF()], train, test)["BiasedMF"].report["rmse"] == report["rmse"]
    assert min(loss.validation_mse for loss in rf.BiasedMF().fit(train, test).loss_history) > 1.35**2


@pytest.mark.parametrize("repeats", ["exclude", "allow"])
@pytest.mark.parametrize("has_times", [True, False])
def test_training_events_are_rejected_as_test_data(repeats, has_times):
    train = TRAIN if has_times else dataclasses.replace(TRAIN, times=None)
    for call in (
        lambda: rf.evaluate(rf.EASE(repeats=repeats).fit(train), train.filter(users=train.users[:20])),
        lambda: rf.compare([rf.EASE()], train, train, repeats=repeats),
    ):
        with pytest.raises(
            rf.InputError, match=r"overlap the training events: the model has already seen (\d+) of the \1"
        ):
            call()


def test_repeat_is_relevant_only_after_last_training_event():
    model = rf.BuyAgain().fit(make_events([1, 2, 3], ["x"] * 3, times=[5, 5, 5]))
    report = rf.evaluate(model, make_events([1, 2, 3], ["x"] * 3, times=[4, 5, 6]))
    assert (report.users[:], report.n_repeats_dropped) == ([3], 2)


def test_untimed_overlap_is_excluded_when_few_pairs_are_new():
    train = dataclasses.replace(TRAIN, times=None)
    test = rf.Interactions.from_frame(pd.concat([train.to_frame("pandas"), TEST.to_frame("pandas")[:5]]), time=False)
    report = rf.evaluate(rf.BuyAgain().fit(train), test, min_rating=1)
    assert (report["ndcg@10"], report.n_repeats_dropped) == (0, len(train))
