"""Business rules, for every model. The reference implementations filter the model's full ranking."""

import re
from collections import Counter
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import recfast as rf
from recfast.kernels.search.results import convert_to_csr
from recfast.serving.item_lists import is_per_user

from model_cases import (
    DATA,
    ITEMS,
    SEEN_ITEMS_ONLY,
    SMALL_DATA,
    TABLE,
    fit_model,
    get_user_history,
    parametrize_all_models,
    parametrize_models_except,
)

USERS = [*DATA.users[:12], "unknown user"]
GROUPS = {
    item: {("family", family), *(("tags", tag) for tag in tags)} - {("family", None)}
    for item, family, tags in zip(TABLE["id"], TABLE["family"], TABLE["tags"], strict=True)
}


def apply_group_limits(ranking, max_per, k):
    selected, counts = [], Counter()
    for item in ranking:
        if all(counts[group] < max_per.get(group[0], 99) for group in GROUPS[item]):
            selected.append(item)
            counts.update(GROUPS[item])
    return selected[:k]


@parametrize_all_models
def test_global_allow_and_block_combine_and_apply_to_fallback(name, tiny_chunks):
    model, allow, block = fit_model(name), [*DATA.catalogue[::2], "no such item"], set(DATA.catalogue[::3])
    unconstrained, filtered = model.recommend(USERS, k=30), model.recommend(USERS, k=4, allow=allow, block=block)
    for user in USERS:
        assert filtered[user] == [item for item in unconstrained[user] if item in allow and item not in block][:4]
    assert not any(model.recommend(USERS, allow=[]).values())


@parametrize_models_except(SEEN_ITEMS_ONLY)
def test_block_takes_precedence_over_allow(name):
    assert fit_model(name, SMALL_DATA).recommend([2], k=5, allow=[2, 3], block=[3]) == {2: [2]}


@parametrize_all_models
@pytest.mark.parametrize("container", [list, set, np.array, pd.Series, "events"])
def test_per_user_allow_and_block_match_reference(name, container, tiny_chunks):
    rng, model = np.random.default_rng(0), fit_model(name)
    allow, block = (
        {user: rng.choice([*DATA.catalogue, "unknown"], n_items).tolist() for user in [*users, "not requested"]}
        for users, n_items in ((USERS[1:], 20), (USERS[::2], 8))
    )

    def convert_lists(lists):
        if container != "events":
            return {user: container(items) for user, items in lists.items()}
        return rf.Interactions.from_arrays(*zip(*[(user, item) for user in lists for item in lists[user]], strict=True))

    unconstrained, filtered = (
        model.recommend(USERS, k=30),
        model.recommend(USERS, 4, convert_lists(allow), convert_lists(block)),
    )
    for user in USERS:
        expected = [
            item for item in unconstrained[user] if item in allow.get(user, []) and item not in block.get(user, [])
        ]
        assert (
            filtered[user] == model.recommend(user, 4, convert_lists(allow), convert_lists(block))[user] == expected[:4]
        )


@parametrize_all_models
def test_global_and_per_user_lists_combine(name):
    model, in_stock = fit_model(name), DATA.catalogue[5:]
    allow, block = {None: in_stock, "u001": DATA.catalogue[:20]}, {None: "i010", "u002": DATA.catalogue[20:]}
    lists = model.recommend(["u000", "u001", "u002"], 30, allow, block)
    for user, items in (("u000", in_stock), ("u001", in_stock[:15]), ("u002", in_stock[:15])):
        assert lists[user] == model.recommend(user, 30, items, ["i010"])[user]


@parametrize_all_models
@pytest.mark.parametrize("max_per", [{"family": 1}, {"family": 2}, {"tags": 2}, {"family": 3, "tags": 1}])
def test_group_limits_match_reference(name, max_per, tiny_chunks):
    model, block = fit_model(name, items=ITEMS), {user: DATA.catalogue[index::7] for index, user in enumerate(USERS)}
    unconstrained = model.recommend(USERS, 30, DATA.catalogue[2:], block)
    lists = model.recommend(USERS, 4, DATA.catalogue[2:], block, max_per=max_per)
    for user in USERS:
        assert lists[user] == apply_group_limits(unconstrained[user], max_per, 4)
        assert lists.scores(user) == [
            unconstrained.scores(user)[unconstrained[user].index(item)] for item in lists[user]
        ]
    basket = get_user_history("u003")
    assert model.recommend_for(**basket, max_per=max_per) == apply_group_limits(
        model.recommend_for(**basket, k=30), max_per, 10
    )


@parametrize_all_models
@pytest.mark.parametrize("items", [ITEMS, None], ids=["by features", "by model features or co-occurrence"])
def test_diversity_preserves_length_and_reduces_intra_list_similarity(name, items):
    model = fit_model(name, items=items)
    baseline, diverse = (model.recommend(k=3, block=["i000"], diversity=weight) for weight in (0, 0.9))
    assert all(
        diverse[user][:1] == baseline[user][:1] and len(diverse[user]) == len(baseline[user]) for user in baseline
    )
    assert not any("i000" in recommended for recommended in diverse.values())
    vectors = model.items.matrix if model.items else (DATA.to_sparse() >= DATA.ratings.mean()).T.astype(float)
    cosines = convert_to_csr(rf.top_k(vectors, vectors, 30), 30).to_dense()
    similarity_sums = [
        sum(cosines[np.ix_(row, row)].sum() for row in lists.top.indices) for lists in (diverse, baseline)
    ]
    assert similarity_sums[0] < similarity_sums[1]


@parametrize_all_models
def test_allow_block_group_limits_and_diversity_combine(name):
    model, allow = fit_model(name, items=ITEMS), DATA.catalogue[3:]
    filtered = model.recommend(USERS, 30, allow, {"u000": ["i009"]})
    lists = model.recommend(USERS, 6, allow, {"u000": ["i009"]}, max_per={"family": 2}, diversity=0.5)
    for user in USERS:
        assert set(lists[user]) <= set(filtered[user])
        assert apply_group_limits(lists[user], {"family": 2}, 6) == lists[user]
        assert len(lists[user]) == len(apply_group_limits(filtered[user], {"family": 2}, 6))


@parametrize_all_models
@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"max_per": {"brand": 1}}, "'brand', which is not a group.*'tags', 'family'"),
        ({"max_per": {"family": 0}}, r"max_per\['family'\] must be at least 1"),
        ({"max_per": 2}, "max_per must map"),
        ({"diversity": 1.5}, "diversity must be at most 1"),
        ({"diversity": np.nan}, "diversity must be finite"),
        ({"block": {1: ["i000"]}}, "block's keys has the integer 1"),
        ({"block": {"u000": [1]}}, "block has the integer 1"),
        ({"allow": {"i000": True}}, "allow maps to booleans"),
        ({"allow": pd.DataFrame({"item": ["i000"]})}, "allow is a frame"),
    ],
)
def test_invalid_rule_error_names_parameter(name, rules, message):
    with pytest.raises(rf.RecfastError, match=message):
        fit_model(name, items=ITEMS).recommend(**rules)


PAIRS = pd.DataFrame({"user": [2, 1, 2, 0], "item": [13, 11, 12, 14]})


def recommend_with_rule(rule_name, rule, users=(0, 1, 2), format_user=int):
    """Return the items from 10 to 14 that `rule` leaves eligible for each of `users`, who have no events."""
    model = rf.Popularity().fit(rf.Interactions.from_arrays([format_user(9)] * 5, range(10, 15)))
    return dict(model.recommend(list(map(format_user, users)), **{rule_name: rule}))


@pytest.mark.parametrize("rule_name", ["allow", "block"])
@pytest.mark.parametrize(
    "rule",
    [
        PAIRS["item"],
        PAIRS[PAIRS["item"] != 12]["item"],
        PAIRS.sort_values("item")["item"],
        PAIRS.set_index("item")["user"].index,
        PAIRS.set_index("item", drop=False)["item"],
        PAIRS.set_index(pd.date_range("2024-01-01", periods=4))["item"],
        pd.Series([11, 12]),
        pd.Series([], dtype=int),
    ],
)
def test_item_column_is_global_list(rule_name, rule):
    assert not is_per_user(rule)
    assert recommend_with_rule(rule_name, rule) == recommend_with_rule(rule_name, list(rule))


@pytest.mark.parametrize("rule_name", ["allow", "block"])
@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (PAIRS.groupby("user")["item"].agg(list), {0: [14], 1: [11], 2: [12, 13]}),
        (PAIRS.groupby("user")["item"].unique().rename_axis("u"), {0: [14], 1: [11], 2: [12, 13]}),
        (PAIRS.set_index("user")["item"], {0: [14], 1: [11], 2: [12, 13]}),
        (pd.Series({1: [11], 2: {12, 13}}), {1: [11], 2: [12, 13]}),
        (pd.Series({"1": 11, "2": 12}), {"1": [11], "2": [12]}),
    ],
)
def test_series_indexed_by_user_is_per_user(rule_name, rule, expected):
    assert is_per_user(rule)
    assert is_per_user(expected)
    recommend = partial(recommend_with_rule, rule_name, format_user=type(next(iter(expected))))
    assert recommend(rule) == recommend(expected)


@pytest.mark.parametrize("rule_name", ["allow", "block"])
@pytest.mark.parametrize(
    "series",
    [
        pd.Series({1: 11}),
        pd.Series({1: 11, 2: 12}),
        pd.Series({0: 11, 1: 12, 2: 13}),
        pd.Series({2: 11, 0: 12, 1: 13}),
        pd.Series([[11], [12, 13]], name="items"),
        PAIRS.rename(columns={"user": "order"}).set_index("order")["item"],
    ],
)
def test_ambiguous_series_error_suggests_two_valid_expressions(rule_name, series):
    with pytest.raises(rf.InputTypeError, match="may hold user ids or row labels") as error:
        recommend_with_rule(rule_name, series)
    expressions = re.findall(rf"{rule_name}=(\S+)", str(error.value))
    shared, per_user = (eval(expression, {"series": series}) for expression in expressions)
    assert (is_per_user(shared), is_per_user(per_user)) == (False, True)
    assert recommend_with_rule(rule_name, shared) != recommend_with_rule(rule_name, per_user)


@pytest.mark.parametrize("rule_name", ["allow", "block"])
@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (pd.Series({11: True, 12: False}), "boolean Series"),
        (pd.Series([True, None], dtype="boolean"), "boolean Series"),
        (pd.Series([11], ["row"], name="item"), "user ids or row labels"),
        (PAIRS.set_index("user", append=True)["item"], "user ids or row labels"),
        (PAIRS.to_numpy(), "lists or pairs"),
        ([(1, 11), (2, 12)], "lists or pairs"),
        ({1: 11}.items(), "lists or pairs"),
        (sparse.csr_array([[0, 11]]), "sparse matrix"),
        (sparse.dok_array([[0, 11]]), "sparse matrix"),
        (sparse.coo_array([0, 11]), "sparse matrix"),
        ({1: sparse.coo_array([0, 11])}, "sparse matrix"),
        ({1: pd.DataFrame([[11]])}, "is a frame"),
        ({None: pd.DataFrame([[11]])}, "is a frame"),
        ({1: b"11"}, "ids are integers or strings"),
    ],
)
def test_containers_without_item_ids_raise(rule_name, rule, message):
    with pytest.raises(rf.InputTypeError, match=message):
        recommend_with_rule(rule_name, rule)


@pytest.mark.parametrize("rule_name", ["allow", "block"])
def test_polars_series_is_a_global_list(rule_name):
    pl = pytest.importorskip("polars")  # the wheel tests run without it
    assert recommend_with_rule(rule_name, pl.Series([11, 12])) == recommend_with_rule(rule_name, [11, 12])
    with pytest.raises(rf.InputTypeError, match="lists or pairs"):
        recommend_with_rule(rule_name, pl.Series([[11], [12, 13]]))
