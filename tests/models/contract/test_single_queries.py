"""Requests for one id take a shorter path, whose results must be those of the whole pipeline."""

import numpy as np
import pytest

import recfast as rf

from model_cases import DATA, WITHOUT_SIMILAR_ITEMS, fit_model, parametrize_all_models

ITEM_IDS, FIRST_USER = DATA.catalogue[:], DATA.users[0]
ARGUMENTS = [
    {},
    {"k": 1000},
    {"k": 3, "block": ITEM_IDS[::2]},
    {"allow": ITEM_IDS[:4]},
    {"allow": []},
    {"allow": ITEM_IDS[5:], "block": ITEM_IDS[:9], "cold": "skip"},
]


def assert_same_results(request, query_id, **arguments):
    actual, expected = request(query_id, **arguments), request([query_id], **arguments)
    assert actual.users == expected.users
    for actual_array, expected_array in zip((*actual.top, actual.cold), (*expected.top, expected.cold), strict=True):
        np.testing.assert_array_equal(actual_array, expected_array, strict=True)


@parametrize_all_models
def test_one_id_gives_the_result_of_a_list_of_it(name, tmp_path):
    fitted = fit_model(name)
    fitted.save(tmp_path / "model")
    for model in fitted, rf.load(tmp_path / "model").remove_items(ITEM_IDS[3:6]):
        for arguments in ARGUMENTS:
            for user in [*model.users[:8], FIRST_USER * 2 if isinstance(FIRST_USER, str) else -1]:
                assert_same_results(model.recommend, user, **arguments)
            for item in [] if name in WITHOUT_SIMILAR_ITEMS else ITEM_IDS[:8]:
                assert_same_results(model.similar_items, item, **arguments)
        for name_of_list in "allow", "block":
            assert_same_results(model.recommend, FIRST_USER, **{name_of_list: {FIRST_USER: ITEM_IDS[:12]}})


@pytest.mark.parametrize("ids", [[-(2**63), 0, 2**63 - 1], [0, 2**63, 2**64 - 1], ["a", " b", ""]])
def test_extreme_ids_and_invalid_arguments(ids):
    model = rf.ItemKNN().fit(rf.Interactions.from_arrays([*ids, *ids[:2]], [1, 1, 1, 2, 3]))
    for user in ids * 3:
        assert_same_results(model.recommend, user)
    for user, arguments in (ids[0], {"k": 0}), (ids[0], {"cold": "none"}), (1 if ids[0] == "a" else "a", {}):
        with pytest.raises((rf.InputError, rf.InputTypeError)):
            model.recommend(user, **arguments)


def test_one_known_user_is_not_encoded_again(monkeypatch):
    model = fit_model("ALS")
    expected = model.recommend(FIRST_USER)[FIRST_USER]
    model.recommend(FIRST_USER)
    monkeypatch.delattr("recfast.serving.state.Queries.from_all_rows")
    assert model.recommend(FIRST_USER)[FIRST_USER] == expected


@pytest.mark.parametrize("is_per_user", [False, True])
def test_an_iterator_of_items_is_read_once(is_per_user):
    model = fit_model("item kNN")
    for _ in range(3):
        block, allow = (iter(ITEM_IDS) for _ in range(2))
        if is_per_user:
            block, allow = {FIRST_USER: block}, {FIRST_USER: allow}
        assert model.recommend(FIRST_USER, block=block)[FIRST_USER] == []
        assert model.recommend(FIRST_USER, allow=allow)[FIRST_USER] == model.recommend([FIRST_USER])[FIRST_USER]
