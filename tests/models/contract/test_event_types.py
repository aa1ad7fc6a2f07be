"""Event weights derived from event types."""

import numpy as np
import pytest

import recfast as rf

from model_cases import (
    DATA,
    EVENTS,
    REQUIRES_RATINGS,
    WITH_USER_STATE,
    collect_recommendations,
    fit_model,
    parametrize_models_except,
)
from support import assert_close

EVENT_TYPES = np.array(["view", "view", "view", "cart", "purchase"])[EVENTS["times"] % 5]
FRAME = {"user": EVENTS["users"], "item": EVENTS["items"], "event_type": EVENT_TYPES, "quantity": EVENTS["ratings"]}


def build_events(rows=slice(None)):
    return rf.Interactions.from_frame({name: column[rows] for name, column in FRAME.items()}, catalogue=DATA.catalogue)


def build_user_events(items, types, **options):
    return rf.Interactions.from_frame({"user": [1] * len(types), "item": list(items), "event_type": types}, **options)


def get_scores(lists):
    return dict(zip(lists[1], lists.scores(1), strict=True))


def test_only_amounts_above_the_largest_type_weight_are_damped():
    events = build_user_events("abcddeee", ["view", "cart", *["purchase"] * 3, *["view"] * 3])
    expected = {"a": 1, "b": 2, "c": 5, "d": np.float32(20 / 3), "e": 3}
    assert get_scores(rf.BuyAgain().fit(events).recommend(1)) == expected
    assert get_scores(rf.BuyAgain(amounts="raw").fit(events).recommend(1)) == expected | {"d": 10}
    assert get_scores(rf.BuyAgain(amounts="ignored").fit(events).recommend(1)) == dict.fromkeys(expected, 1)


def test_type_weights_below_one_are_not_damped():
    events = build_user_events("abcc", ["view", *["purchase"] * 3], event_weights={"view": 0.125, "purchase": 0.5})
    assert get_scores(rf.BuyAgain().fit(events).recommend(1)) == pytest.approx({"a": 0.125, "b": 0.5, "c": 2 / 3})


def test_update_and_history_use_training_weight_scale():
    model, views = rf.BuyAgain().fit(build_user_events("a", ["purchase"])), build_user_events("bbb", ["view"] * 3)
    assert get_scores(model.update(views).recommend(1)) == {"a": 5, "b": 3}
    assert get_scores(model.recommend_for(views)) == {"b": 3}
    assert model.event_weights == {"purchase": 5, "view": 1}


def test_update_rejects_changed_type_weight():
    model = rf.BuyAgain().fit(build_user_events("a", ["purchase"], event_weights={"purchase": 9}))
    with pytest.raises(rf.InputError, match=r"'purchase' has the weight 5, but 9 .* event_weights=\{'purchase': 9"):
        model.update(build_user_events("a", ["purchase"]))
    assert model.update(build_user_events("b", ["purchase"], event_weights=model.event_weights)).catalogue[:] == [
        "a",
        "b",
    ]


@parametrize_models_except(REQUIRES_RATINGS)
def test_event_weights_are_saved(name, tmp_path):
    (model := fit_model(name, build_events())).save(tmp_path / "model")
    loaded = rf.load(tmp_path / "model")
    assert loaded.event_weights == {"cart": 2, "purchase": 5, "view": 1}
    assert collect_recommendations(loaded) == collect_recommendations(model)
    assert fit_model(name).event_weights == {}


@parametrize_models_except(REQUIRES_RATINGS)
def test_update_with_larger_type_weight_matches_refit(name):
    initial_rows, update_rows = np.flatnonzero(EVENT_TYPES != "purchase"), np.flatnonzero(EVENT_TYPES == "purchase")[:1]
    model = fit_model(name, build_events(initial_rows)).update(build_events(update_rows))
    assert_close(
        collect_recommendations(model),
        collect_recommendations(fit_model(name, build_events(np.append(initial_rows, update_rows)))),
    )


@parametrize_models_except(REQUIRES_RATINGS, WITH_USER_STATE)
def test_history_scores_match_training_user_scores(name):
    model = fit_model(name, events := build_events())
    np.testing.assert_array_equal(model.recommend_for(events).top.scores, model.recommend().top.scores)


@pytest.mark.parametrize("model", [rf.ALS(4), rf.BPR(4)], ids=repr)
def test_factor_models_learn_clusters_from_typed_events(model):
    rng = np.random.default_rng(0)
    users = rng.integers(200, size=4000)
    frame = {"user": users, "item": 2 * rng.integers(40, size=4000) + users % 2}
    frame["event_type"] = rng.choice(["view", "cart", "purchase"], 4000, p=[0.8, 0.12, 0.08])
    events = rf.Interactions.from_frame(frame)
    model = model.with_settings().fit(events)
    for lists in (model.recommend(k=5), model.recommend_for(events, 5)):
        assert np.mean([item % 2 == user % 2 for user in lists for item in lists[user]]) > 0.95


def test_ease_regularization_scales_with_largest_type_weight():
    frame = {"user": EVENTS["users"], "item": EVENTS["items"]}
    typed_events = rf.Interactions.from_frame(frame | {"event_type": ["purchase"] * len(EVENT_TYPES)})
    untyped_model = rf.EASE(20, amounts="raw").fit(rf.Interactions.from_frame(frame))
    scores = rf.EASE(100).fit(typed_events).recommend().top.scores
    np.testing.assert_allclose(scores, 5 * untyped_model.recommend().top.scores, atol=1e-4)
