"""Test data in which only some events have a rating."""

import numpy as np

import recfast as rf


def make_events(users, items, ratings):
    return rf.Interactions.from_frame({"user": users, "item": list(items), "rating": ratings})


TRAIN = make_events([1, 1, 1, 2, 2], "abcad", [4, 2, np.nan, 4, np.nan])


def test_unrated_pair_is_relevant():
    report = rf.evaluate({2: ["b", "c"]}, make_events([2, 2], "bc", [1, np.nan]), 2, train=TRAIN)
    assert (report["recall@2"], report["mrr@2"]) == (1, 0.5)


def test_rating_errors_exclude_pairs_rated_in_training():
    test = make_events([2, 2, 2, 2], "abcd", [1, 5, np.nan, 3])
    report = rf.evaluate(rf.Popularity("rating").fit(TRAIN), test)
    assert (report.n_ratings, report.n_seen_ratings) == (2, 1)
    np.testing.assert_allclose(report["mae"], (3 + 1 / 3) / 2)


def test_all_nan_ratings_require_no_threshold_and_omit_rmse():
    test = make_events([2], "b", [np.nan])
    for model in (rf.Popularity("rating").fit(TRAIN), rf.Popularity().fit(make_events([1], "b", [np.nan]))):
        report = rf.evaluate(model, test, 10)
        assert report["recall@10"] == 1
        assert "rmse" not in report.metrics


def test_compare_runs_on_partly_rated_data():
    rng = np.random.default_rng(0)
    ratings = rng.choice([1, 3, 5, np.nan], 600)
    train, test = rf.split.at_random(make_events(rng.integers(40, size=600), rng.integers(40, size=600), ratings))
    report = rf.compare(None, train, test)["biased MF"].report
    assert np.isfinite([report["rmse"], report["ndcg@10"]]).all()
