"""`score_pairs` against the scores of `recommend`."""

import numpy as np
import pytest

import recfast as rf

from model_cases import EVENTS, NON_PERSONALIZED, fit_model, parametrize_all_models, select_events


def assert_pairs_match_lists(model):
    users, items = [*model.users, "unknown"], [*model.catalogue, "unknown"]
    lists = model.recommend(users, k=len(items), cold="skip")
    expected = np.full((len(users), len(items)), np.nan, lists.top.scores.dtype)
    for row, (indices, scores, count) in enumerate(zip(*lists.top, strict=True)):
        expected[row, indices[:count]] = scores[:count]
    assert np.isfinite(expected).sum() > len(users)
    rows, columns = np.divmod(np.random.default_rng(0).integers(expected.size, size=3 * expected.size), len(items))
    actual = model.score_pairs(np.take(users, rows), np.take(items, columns))
    np.testing.assert_array_equal(actual, expected[rows, columns], strict=True)


@parametrize_all_models
@pytest.mark.parametrize("queries_per_batch", [7, 1000])
def test_scores_match_recommend(name, queries_per_batch, level, monkeypatch):
    monkeypatch.setattr("recfast.serving.pipeline.QUERIES_PER_BATCH", queries_per_batch)
    model = fit_model(name, select_events(EVENTS["times"] < 980), repeats="allow")
    assert_pairs_match_lists(model)
    assert_pairs_match_lists(model.update(select_events(EVENTS["times"] >= 980)).remove_items("i003"))


@parametrize_all_models
def test_single_id_is_broadcast_and_seen_items_are_scored(name):
    model, items = fit_model(name), list(fit_model(name).catalogue)
    expected = fit_model(name, repeats="allow").score_pairs(["u001"] * len(items), items)
    np.testing.assert_array_equal(model.score_pairs("u001", items), expected)
    assert np.isnan(model.score_pairs(["unknown"], "i001")).all() == (name not in NON_PERSONALIZED)
    assert model.score_pairs([], []).shape == (0,)


def test_invalid_arguments_raise():
    with pytest.raises(rf.NotFittedError):
        rf.ALS().score_pairs(1, 1)
    with pytest.raises(rf.InputError, match="2 users and 3 items"):
        fit_model("ALS").score_pairs(["u001", "u002"], ["i001"] * 3)
    with pytest.raises(rf.InputTypeError):
        fit_model("ALS").score_pairs(1, "i001")


@pytest.mark.parametrize("items", [{"i001", "i002"}, {"i001": 1}])
def test_unordered_collections_are_rejected(items):
    with pytest.raises(rf.InputTypeError, match="items must be one id or an ordered sequence"):
        fit_model("ALS").score_pairs("u001", items)
