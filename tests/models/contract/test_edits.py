"""`remove_users`, `remove_items` and `update_items`, for every model."""

import pickle

import numpy as np
import pytest

import recfast as rf
from recfast.persistence.container import read_container

import model_cases
from model_cases import (
    DATA,
    EVENTS,
    ITEMS,
    TABLE,
    build_item_table,
    collect_recommendations,
    fit_model,
    parametrize_all_models,
    parametrize_models_except,
    select_events,
)
from support import build_random_features


@parametrize_all_models
def test_remove_users_erases_user_data(name, tmp_path):
    times = np.where(EVENTS["users"] == "u007", EVENTS["times"] + 0.123, EVENTS["times"])
    model = fit_model(name, rf.Interactions.from_arrays(**EVENTS | {"times": times}), half_life=300)
    model.save(tmp_path / "before")
    model = rf.load(tmp_path / "before")
    assert model.remove_users(["u007", "unknown user"]) is model
    model.save(tmp_path / "after")
    for path, has_user in ((tmp_path / "before", True), (tmp_path / "after", False)):
        assert (b"u007" in path.read_bytes()) == has_user
        assert (times[EVENTS["users"] == "u007"][:1].tobytes() in path.read_bytes()) == has_user
        assert any(len(array) == DATA.n_users + 1 for array in read_container(path, 1)[1]) == has_user
    assert b"u007" not in pickle.dumps(model)
    for edited in (model, rf.load(tmp_path / "after")):
        assert list(edited.recommend()) == [user for user in DATA.users if user != "u007"]
        assert (
            collect_recommendations(edited, "u007")["u007"]
            == collect_recommendations(edited, "unknown user")["unknown user"]
        )


@parametrize_all_models
def test_remove_users_preserves_other_recommendations(name):
    model, other_users = fit_model(name, min_rating=3), [user for user in DATA.users if user != "u007"]
    before, after = model.recommend(other_users, 5), model.remove_users("u007").recommend(other_users, 5)
    assert np.mean([len(set(before[user]) & set(after[user])) / len(before[user]) for user in other_users]) > 0.7
    if name in model_cases.UPDATE_EQUALS_REFIT | {"item kNN", "user kNN"}:
        assert collect_recommendations(model) == collect_recommendations(
            fit_model(name, select_events(EVENTS["users"] != "u007"), min_rating=3)
        )


@parametrize_all_models
def test_remove_all_users_then_update_matches_fit(name, tmp_path):
    fit_model(name).remove_users(DATA.users).save(tmp_path / "model")
    model = rf.load(tmp_path / "model")
    assert (len(model.users), len(model.recommend("u001")["u001"])) == (0, 10)
    assert collect_recommendations(model.update(DATA)) == collect_recommendations(fit_model(name))


@parametrize_all_models
def test_removed_item_is_excluded_until_fit(name, tmp_path):
    model = fit_model(name, items=None if name in model_cases.WITH_FEATURES else ITEMS)
    item = model.recommend("u000")["u000"][0]
    expected = collect_recommendations(model, block=[item])
    assert collect_recommendations(model.remove_items([item]).remove_items("future item")) == expected
    new_events = rf.Interactions.from_arrays(
        np.repeat(np.arange(50), 2).astype(str), [item, "future item"] * 50, [5] * 100
    )
    model.update(new_events).save(tmp_path / "model")
    for edited in (model, rf.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        results = [edited.recommend(k=40), edited.recommend("unknown user", 40, diversity=0.3)]
        results += [edited.recommend(allow=[item, "future item"]), edited.recommend_for(DATA, 40)]
        results += [] if name in model_cases.WITHOUT_SIMILAR_ITEMS else [edited.similar_items(k=40)]
        assert not {item, "future item"} & {
            result_id for lists in results for key in lists for result_id in (key, *lists[key])
        }
        assert item not in edited.recommend_for(["i001"], 40)
    assert item in model.fit(DATA).recommend("u000")["u000"]


@parametrize_all_models
def test_invalid_or_empty_removal_leaves_model_unchanged(name):
    model = fit_model(name)
    before = collect_recommendations(model)
    for remove in (model.remove_users, model.remove_items):
        with pytest.raises(rf.InputTypeError, match="integer 1"):
            remove([1])
        remove([])
    assert collect_recommendations(model) == before


@parametrize_models_except(model_cases.WITH_FEATURES)
@pytest.mark.parametrize("with_events", [False, True])
def test_item_update_replaces_titles_and_groups(name, with_events):
    model, rows = (
        fit_model(name, items=ITEMS),
        build_item_table([1, 30]) | {"title": ["Renamed", "New"], "family": ["unique", "f0"]},
    )
    model.update(DATA.filter(users=[]), rows) if with_events else model.update_items(rows)
    assert model.items.titles_of(["i000", "i001", "i030"]) == ["Item 0", "Renamed", "New"]
    recommended = model.recommend_for([], allow=["i000", "i001", "i002"], max_per={"family": 1})
    assert ("i001" in recommended, len(recommended)) == (True, 2)
    with pytest.raises(rf.InputError, match="already has features: change them with update_items"):
        model.add_items(rows)


@pytest.mark.parametrize(
    "create_model", [rf.ContentBased, lambda items: rf.Hybrid([rf.EASE(), rf.ContentBased(items)])]
)
def test_item_update_with_new_labels_matches_refit(create_model, tmp_path):
    def build_features(table):
        return rf.ItemFeatures.from_frame(table, tags="tags", categories="family")

    rows = {"id": ["i003", "i030", "i031"], "tags": [["vegan"], ["vegan", "t1"], ["vegan"]], "family": ["a", "f0", "z"]}
    table = {name: [*TABLE[name][:3], rows[name][0], *TABLE[name][4:], *rows[name][1:]] for name in rows}
    expected = create_model(build_features(table)).fit(DATA).recommend(k=32).top
    for updated_items in (rows, build_features(rows)):
        create_model(build_features(TABLE)).fit(DATA).update_items(updated_items).save(tmp_path / "model")
        model = rf.load(tmp_path / "model")
        assert {"tags=vegan", "family=z"} < set(model.items.names)
        np.testing.assert_allclose(model.recommend(k=32).top.scores, expected.scores, atol=1e-5)


def test_add_items_creates_feature_for_new_label():
    model = rf.ContentBased(ITEMS).fit(DATA)
    earlier_encoding = ITEMS.encode(build_item_table([40]))
    model.add_items(build_item_table([30, 31]) | {"tags": ["vegan", "Vegan"]}).add_items(earlier_encoding)
    similar = model.similar_items(["i030", "i040"], 1)
    assert (similar["i030"], similar["i040"], similar.scores("i030")) == (["i031"], ["i004"], [1])


def test_update_items_replaces_feature_matrix_rows():
    features = build_random_features(DATA.catalogue)
    model = rf.ContentBased(features).fit(DATA).update_items(rf.ItemFeatures.from_matrix(features.matrix[:1], ["i009"]))
    assert model.similar_items("i000", 1)["i000"] == ["i009"]
