"""Partitioned fits match single-table fits. tests/spark runs the same code on Spark."""

import functools
import pickle

import numpy as np
import pytest

import recfast as rf
from recfast.models import partitioned

from model_cases import DATA, EVENTS, ITEMS, build_item_table
from support import generate_rated_events

REPEATED_EVENTS = {
    name: np.concatenate([column, column[::3]]) for name, column in generate_rated_events(60, 30, 400, 1).items()
}
EVENTS_BY_TYPE = {
    "returns": {name: column for name, column in REPEATED_EVENTS.items() if name != "ratings"}
    | {"weights": np.append(REPEATED_EVENTS["ratings"][:400], np.full(134, -3))},
    "ratings": EVENTS,
    "amounts": {name.replace("ratings", "weights"): column for name, column in REPEATED_EVENTS.items()},
}
MODELS = [
    rf.ALS(4),
    rf.ALS(20, 2, alpha=3, half_life=300),
    rf.EASE(10),
    rf.EASE(50, amounts="raw"),
    *(rf.ItemKNN(similarity=name) for name in ("cosine", "jaccard", "bm25", "rp3beta")),
    rf.Popularity(),
    rf.Popularity(half_life=100),
]


class InMemoryPartitions(list):
    def map(self, transform):
        return InMemoryPartitions(pickle.loads(pickle.dumps(transform(partition))) for partition in self)

    def reduce(self, extract, combine):
        return functools.reduce(combine, map(extract, self))


def fit_on_partitions(model, events=EVENTS, items=None, n_partitions=7):
    partition_index = np.unique(events["users"], return_inverse=True)[1] % n_partitions
    partitions = (
        {name: column[partition_index == partition] for name, column in events.items()}
        for partition in range(n_partitions)
    )
    partitioned.fit_partitioned(
        model := model.with_settings(),
        InMemoryPartitions(rf.Interactions.from_arrays(**partition) for partition in partitions),
        items,
        {},
    )
    return model


def fit_on_frames(model, frame, n_partitions=7):
    partition_index = np.unique(frame["user"], return_inverse=True)[1] % n_partitions
    partitions = (
        {name: column[partition_index == partition] for name, column in frame.items()}
        for partition in range(n_partitions)
    )
    partitioned.fit_partitioned(
        model := model.with_settings(), InMemoryPartitions(map(rf.Interactions.from_frame, partitions)), None, {}
    )
    return model


def compute_history_scores(model, data):
    top = model.recommend_for(data, 31).top
    score_matrix = np.zeros((data.n_users, len(model.catalogue) + 1))
    np.put_along_axis(score_matrix, top.indices, np.where(top.indices < 0, 0, top.scores), axis=1)
    return score_matrix


@pytest.mark.parametrize("items", [None, rf.ItemFeatures.from_matrix(np.eye(3), ["new", "i020", "i003"])])
@pytest.mark.parametrize("feedback_type", EVENTS_BY_TYPE)
@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_scores_match_local_fit(monkeypatch, model, feedback_type, items):
    monkeypatch.setattr("recfast.feedback.partitions.PRODUCTS_PER_BLOCK", 200)
    data = rf.Interactions.from_arrays(**EVENTS_BY_TYPE[feedback_type])
    expected, actual = (
        compute_history_scores(model.with_settings().fit(data, items=items), data),
        compute_history_scores(fit_on_partitions(model, EVENTS_BY_TYPE[feedback_type], items), data),
    )
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-3 * expected.max())


FRAME = {"user": EVENTS["users"], "item": EVENTS["items"], "time": EVENTS["times"]}
IS_IN_FIRST_PARTITION = np.unique(EVENTS["users"], return_inverse=True)[1] % 7 == 0
IS_UNRATED = IS_IN_FIRST_PARTITION | (EVENTS["times"] % 3 == 0) | (EVENTS["items"] == "i004")
FRAMES = {
    "some ratings": FRAME | {"rating": np.where(IS_UNRATED, np.nan, EVENTS["ratings"])},
    "no ratings": FRAME | {"rating": np.full(len(DATA), np.nan)},
    "event types": FRAME | {"event_type": np.where(IS_UNRATED, "view", "purchase"), "quantity": EVENTS["ratings"]},
}


@pytest.mark.parametrize("feedback_type", FRAMES)
@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_scores_match_local_fit_when_partition_has_no_rating_or_purchase(model, feedback_type):
    data = rf.Interactions.from_frame(FRAMES[feedback_type])
    actual, expected = (
        fit_on_frames(model, FRAMES[feedback_type]),
        compute_history_scores(model.with_settings().fit(data), data),
    )
    np.testing.assert_allclose(compute_history_scores(actual, data), expected, rtol=0, atol=1e-3 * expected.max())
    assert actual.event_weights == data.event_weights


@pytest.mark.parametrize("half_life", [None, 200])
def test_mean_ratings_match_local_fit_with_unrated_events(half_life, tmp_path):
    model, frame = rf.Popularity("rating", damping=2, half_life=half_life), FRAMES["some ratings"]
    fit_on_frames(model, frame).save(tmp_path / "model")
    actual = rf.load(tmp_path / "model").predict("u001", DATA.catalogue, "skip")
    expected = model.fit(rf.Interactions.from_frame(frame)).predict("u001", DATA.catalogue, "skip")
    np.testing.assert_allclose(actual, expected)
    assert DATA.catalogue[np.flatnonzero(np.isnan(actual))] == ["i004"]


def test_truncated_neighbors_match_local_fit():
    actual, expected = fit_on_partitions(rf.ItemKNN(3)).similar_items().top, rf.ItemKNN(3).fit(DATA).similar_items().top
    np.testing.assert_allclose(actual.scores, expected.scores, rtol=1e-5)


@pytest.mark.parametrize("half_life", [None, 200])
def test_mean_ratings_match_local_fit(half_life):
    model, items = rf.Popularity("rating", damping=2, half_life=half_life), DATA.catalogue
    np.testing.assert_allclose(fit_on_partitions(model).predict("u000", items), model.fit(DATA).predict("u000", items))


def test_saved_model_round_trips_and_rejects_calls_that_require_users(tmp_path):
    fit_on_partitions(rf.ItemKNN()).save(tmp_path / "model")
    model = rf.load(tmp_path / "model")
    np.testing.assert_array_equal(
        compute_history_scores(model, DATA), compute_history_scores(fit_on_partitions(rf.ItemKNN()), DATA)
    )
    assert model.recommend("u000").is_fallback("u000")
    for call in (
        lambda: model.update(DATA),
        lambda: model.add_items(rf.ItemFeatures.from_matrix([[1]], ["new"])),
        lambda: model.recommend_for(["i001"], diversity=0.5),
        lambda: model.predict("u000", "i001"),
    ):
        with pytest.raises(rf.UnsupportedError):
            call()


def test_model_without_users_supports_removals_and_update_items():
    model = fit_on_partitions(rf.ItemKNN(), items=ITEMS).remove_users(["u000"]).remove_items(["i002"])
    model.update_items(build_item_table([1]) | {"title": ["Renamed"]})
    assert model.items.titles_of("i001") == ["Renamed"]
    assert set(DATA.catalogue) - set(model.recommend_for([], 30)) == {"i002"}


@pytest.mark.parametrize("model", [rf.Popularity(half_life=20), rf.Popularity("rating", damping=1, half_life=20)])
def test_time_outliers_and_rating_scale_match_local_fit(model):
    events = EVENTS | {"times": np.append(10**5, EVENTS["times"][1:]), "ratings": np.maximum(EVENTS["ratings"], 4)}
    actual, expected = (
        fit_on_partitions(model, events),
        model.with_settings().fit(rf.Interactions.from_arrays(**events)),
    )
    assert actual._require_fitted().state.weighting == expected._require_fitted().state.weighting
    assert actual.recommend_for([], 30).scores == pytest.approx(expected.recommend_for([], 30).scores)
