"""Data in which only some events have a rating."""

import numpy as np
import pytest

import recfast as rf
from recfast.feedback.merging import find_changed_items
from recfast.kernels.linalg.matrices import CSRMatrix

from model_cases import (
    DATA,
    EVENTS,
    REQUIRES_RATINGS,
    UPDATE_EQUALS_REFIT,
    collect_recommendations,
    fit_model,
    parametrize_all_models,
    parametrize_models_except,
)
from support import assert_close, compute_score_matrix

IS_UNRATED = (EVENTS["times"] % 3 == 0) | (EVENTS["users"] == "u005") | (EVENTS["items"] == "i004")
RATINGS = np.where(IS_UNRATED, np.nan, EVENTS["ratings"])
NO_RATINGS = np.full(len(DATA), np.nan)
IS_EARLY = EVENTS["times"] < 960


def build_events(ratings=RATINGS, rows=slice(None)):
    frame = {"user": EVENTS["users"], "item": EVENTS["items"], "time": EVENTS["times"]}
    frame |= {} if ratings is None else {"rating": ratings}
    return rf.Interactions.from_frame({name: column[rows] for name, column in frame.items()}, catalogue=DATA.catalogue)


MIXED = build_events()
RATED_ONLY = MIXED.select(~IS_UNRATED)


def assert_finite_scores(lists):
    scores = [score for user in lists for score in lists.scores(user)]
    assert scores
    assert np.isfinite(scores).all()


@parametrize_all_models
@pytest.mark.parametrize("half_life", [None, 300])
def test_scores_are_finite_after_fit_update_and_load(name, half_life, tmp_path):
    model = fit_model(name, build_events(rows=IS_EARLY), half_life=half_life).update(build_events(rows=~IS_EARLY))
    assert_finite_scores(model.recommend(k=30))
    assert_finite_scores(model.recommend_for(MIXED, 30))
    if model.predicts_ratings:
        assert np.isfinite(model.predict(EVENTS["users"], EVENTS["items"])).all()
    model.save(tmp_path / "model")
    assert b'"nan"' not in (tmp_path / "model").read_bytes()
    assert collect_recommendations(rf.load(tmp_path / "model")) == collect_recommendations(model)


@parametrize_models_except({"buy again"})
def test_unrated_pair_is_seen(name):
    recommended = fit_model(name, MIXED).recommend("u005", 30)["u005"]
    assert recommended
    assert not set(recommended) & set(EVENTS["items"][EVENTS["users"] == "u005"])


@parametrize_models_except(REQUIRES_RATINGS)
def test_unrated_pair_is_positive(name):
    expected = fit_model(name, build_events(np.where(IS_UNRATED, 5, RATINGS)), min_rating=4)
    assert collect_recommendations(fit_model(name, MIXED, min_rating=4)) == collect_recommendations(expected)


@parametrize_all_models
def test_all_nan_ratings_equal_no_ratings(name):
    if name in REQUIRES_RATINGS:
        with pytest.raises(rf.InputError, match="needs ratings"):
            fit_model(name, build_events(NO_RATINGS))
    else:
        actual, expected = fit_model(name, build_events(NO_RATINGS)), fit_model(name, build_events(None))
        assert collect_recommendations(actual) == collect_recommendations(expected)
        assert dict(actual.recommend_for(build_events(NO_RATINGS))) == dict(expected.recommend_for(build_events(None)))


@parametrize_all_models
def test_batch_without_ratings_equals_nan_ratings(name):
    actual, expected = (fit_model(name, build_events(rows=IS_EARLY)) for _ in range(2))
    actual.update(build_events(None, ~IS_EARLY))
    assert collect_recommendations(actual) == collect_recommendations(
        expected.update(build_events(NO_RATINGS, ~IS_EARLY))
    )
    if name in UPDATE_EQUALS_REFIT:
        assert_close(
            collect_recommendations(actual),
            collect_recommendations(fit_model(name, build_events(np.where(IS_EARLY, RATINGS, np.nan)))),
        )


@parametrize_all_models
def test_update_accepts_nan_ratings(name):
    batch = rf.Interactions.from_frame({"user": ["new"], "item": ["i001"], "rating": [np.nan]})
    for ratings in [EVENTS["ratings"]] + [None] * (name not in REQUIRES_RATINGS):
        model = fit_model(name, build_events(ratings)).update(batch)
        assert "new" in model.users
        assert_finite_scores(model.recommend(k=30))


@parametrize_models_except(REQUIRES_RATINGS)
def test_first_ratings_in_update_match_refit(name):
    model = fit_model(name, build_events(NO_RATINGS, IS_EARLY)).update(build_events(rows=~IS_EARLY))
    assert_close(
        collect_recommendations(model),
        collect_recommendations(fit_model(name, build_events(np.where(IS_EARLY, np.nan, RATINGS)))),
    )


@parametrize_all_models
def test_scores_are_finite_after_removing_all_rated_users(name):
    model = fit_model(name, MIXED).remove_users(set(MIXED.users) - {"u005"})
    assert_finite_scores(model.recommend(["u005", "new"], 30))


@pytest.mark.parametrize(
    "model", [rf.Popularity("rating", damping=2), rf.BiasedMF(3), rf.BiasedMF(3, solver="full_batch")], ids=repr
)
@pytest.mark.parametrize("cold", ["popular", "skip"])
def test_unrated_pairs_do_not_change_predictions(model, cold):
    def predict_ratings(events):
        updated = model.with_settings().fit(events.select(events.times < 960))
        return updated.update(events.select(events.times >= 960)).predict(EVENTS["users"], EVENTS["items"], cold)

    np.testing.assert_array_equal(predict_ratings(MIXED), predict_ratings(RATED_ONLY))


@pytest.mark.parametrize("model_type", [rf.ItemKNN, rf.UserKNN])
def test_unrated_pairs_do_not_change_knn_biases(model_type):
    actual, expected = (model_type().fit(data) for data in (MIXED, RATED_ONLY))
    for pairs in (("u005", DATA.catalogue), (DATA.users, "i004")):  # u005 and i004 have no ratings
        assert np.isnan(actual.predict(*pairs, "skip")).all()
    np.testing.assert_array_equal(actual.predict("new", DATA.catalogue), expected.predict("new", DATA.catalogue))


def test_unrated_pairs_do_not_change_positive_threshold():
    actual, expected = (rf.Popularity().fit(data)._require_fitted().state.weighting for data in (MIXED, RATED_ONLY))
    assert actual == expected


def test_biased_mf_ignores_unrated_pairs_in_valid_and_fold_in():
    is_early = MIXED.times < 800
    actual = rf.BiasedMF(3, half_life=300).fit(MIXED.select(is_early), MIXED.select(~is_early))
    expected = actual.with_settings().fit(MIXED.select(is_early & ~IS_UNRATED), MIXED.select(~is_early & ~IS_UNRATED))
    assert actual.loss_history == expected.loss_history
    lists = [actual.recommend_for(data, cold="skip", repeats="allow") for data in (MIXED, RATED_ONLY)]
    np.testing.assert_array_equal(lists[0].top.scores, lists[1].top.scores)
    assert lists[0]["u005"] == []
    with pytest.raises(rf.InputError, match="valid needs ratings"):
        actual.fit(MIXED, build_events(NO_RATINGS))


@pytest.mark.parametrize(("weighting", "expected"), [("rating", [5, 0, 4.5, 4]), ("centered", [2, -3, 1.5, 1])])
def test_unrated_item_has_mean_positive_weight(weighting, expected):
    frame = {"user": [1] * 4, "item": list("abcd"), "rating": [5, 0, np.nan, 4]}
    features = rf.ItemFeatures.from_matrix(np.eye(4), list("abcd"))
    model = rf.ContentBased(features, weighting).fit(rf.Interactions.from_frame(frame))
    assert model.profiles(1, normalize=False)[0].tolist() == expected


@pytest.mark.parametrize("times", [{}, {"time": [1, 2, 3, 4]}])
def test_later_unrated_event_preserves_rating(times):
    frame = {"user": [1] * 4, "item": list("aaab"), "rating": [5, 2, np.nan, np.nan]} | times
    events = rf.Interactions.from_frame(frame)
    assert events.to_sparse().data.tolist() == [2]
    assert events.filter(min_rating=0).ratings.tolist() == [5, 2]
    assert np.isnan(compute_score_matrix(rf.BuyAgain(min_rating=3).fit(events))).tolist() == [[True, False]]


def test_find_changed_items_ignores_pair_that_stays_unrated():
    before, after = (CSRMatrix.from_dense(np.array([row])) for row in ([np.nan, np.nan, 3], [np.nan, 4, 3]))
    assert find_changed_items(before, after).tolist() == [1]
