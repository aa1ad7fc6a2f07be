"""Ids that differ only in padding, and item tables whose ids are formatted differently from the event ids."""

import sys

import numpy as np
import pytest

import recfast as rf
from recfast.data.ids import Ids
from recfast.data.packed_ids import PackedIds

from model_cases import DATA, EVENTS, collect_recommendations, fit_model, parametrize_all_models

PADDED = rf.Interactions.from_arrays(**EVENTS | {name: np.char.add(EVENTS[name], " ") for name in ("users", "items")})


@pytest.fixture(params=[False, True], ids=["decoded", "packed"])
def create_ids(request):
    def build_ids(strings):
        ids = Ids.distinct("ids", [*strings, *map(str, range(5000))])
        return PackedIds.from_ids(ids) if request.param else ids

    return build_ids


def test_padding_is_ignored_without_exact_match(create_ids):
    ids = create_ids(["a", " a", " b ", " c", "c "])
    assert ids.find("ids", ["a", " a", "a ", "b", "b\t", "c", "c ", "d", " d"]).tolist() == [
        0,
        1,
        0,
        2,
        2,
        -1,
        4,
        -1,
        -1,
    ]
    assert ids.find("ids", ["a ", "b", " a"], exact=True).tolist() == [-1, -1, 1]
    assert np.flatnonzero(ids.mask("ids", ["a", "b", "c"])).tolist() == [0, 2]
    assert ids.find_in_lists("ids", [["b", "d"], {"a "}] * 2000, 6000).tolist() == [2, -1, 0] * 2000


def test_distinct_ids_never_merge(create_ids):
    ids, other = create_ids(["a", "b", "c"]), Ids.distinct("other", [" a", "a", " b", "b ", " c"])
    assert ids.find("other", other).tolist() == [-1, 0, -1, -1, 2]
    assert ids.union("other", other)[len(ids) :] == [" a", " b", "b "]


def test_every_whitespace_character_is_padding(create_ids):
    spaces = [character for character in map(chr, range(sys.maxunicode + 1)) if character.isspace()]
    padded = [text for index, space in enumerate(spaces) for text in (f"{space}a{index}", f"b{index}{space}")]
    ids = create_ids([*padded, "", "à", "あ"])
    assert ids.find("ids", [text.strip() for text in padded]).tolist() == list(range(len(padded)))


def test_lookup_miss_does_not_decode_packed_ids():
    ids = PackedIds.from_ids(Ids.distinct("ids", [" padded", *(f"u{number}" for number in range(5000))]))
    assert ids.find("ids", ["unknown", " u0 ", "padded"]).tolist() == [-1, 1, 0]
    assert "values" not in vars(ids)


@parametrize_all_models
def test_padded_query_id_matches_trimmed_user(name):
    assert (
        collect_recommendations(model := fit_model(name), " u001 ")[" u001 "]
        == collect_recommendations(model, "u001")["u001"]
    )


@parametrize_all_models
@pytest.mark.parametrize("rule", ["allow", "block"])
def test_trimmed_lists_match_padded_catalogue(name, rule):
    model, items = fit_model(name, PADDED), DATA.catalogue[::2]
    expected = collect_recommendations(model, **{rule: PADDED.catalogue[::2]})
    assert expected != collect_recommendations(model)
    pairs = rf.Interactions.from_arrays(np.repeat(DATA.users, len(items)), items * DATA.n_users)
    for item_list in (items, dict.fromkeys(DATA.users, items), dict.fromkeys(DATA.users, np.array(items)), pairs):
        assert collect_recommendations(model, **{rule: item_list}) == expected


def test_trimmed_events_update_padded_ids():
    model = rf.Popularity().fit(PADDED).update(DATA)
    assert (model.users, model.catalogue) == (PADDED.users, PADDED.catalogue)


def test_ids_that_differ_in_padding_are_removed_separately():
    model = rf.Popularity().fit(rf.Interactions.from_arrays([1, 1, 1], ["a", " a", "b"]))
    assert model.remove_items("a").recommend_for([]) == [" a", "b"]
    assert model.remove_items(" a").recommend_for([]) == ["b"]


def fit_with_table(event_ids, table_ids):
    table = rf.ItemFeatures.from_matrix(np.ones((len(table_ids), 1)), table_ids)
    return rf.Popularity().fit(rf.Interactions.from_arrays([1] * len(event_ids), event_ids), items=table)


@pytest.mark.parametrize("template", ["00{}x", "{}X", " {}x", "{}x.0"])
def test_item_table_with_mismatched_id_format_raises(template):
    table_ids = [f"{number}x" for number in range(100, 200)]
    variants = [template.format(number) for number in range(100, 200)]
    with pytest.raises(
        rf.InputError, match=f"89 of the events' 100 item ids match .* 11 differ .*'{variants[0]}'.*'100x'"
    ):
        fit_with_table(variants[:11] + table_ids[11:], table_ids)
    assert len(fit_with_table(variants[:10] + table_ids[10:], table_ids).catalogue) == 110

    unknown = [f"other {number}" for number in range(100)]
    with pytest.raises(rf.InputError, match=r"2 of the events' 105 item ids match .* 3 differ"):
        fit_with_table(variants[:3] + table_ids[3:5] + unknown, table_ids)
    assert len(fit_with_table(variants[:2] + table_ids[3:5] + unknown, table_ids).catalogue) == 202


@pytest.mark.parametrize("days", ["*", "2010-12-01", "2010-12-0*", "2011-03-*"])
def test_online_retail_fits_despite_ids_that_differ_in_case(dataset_directory, days):
    events = rf.read_interactions(dataset_directory / "online-retail/*.csv", user="InvoiceNo")
    assert {"85123a", "85123A"} <= set(events.catalogue)
    table = rf.read_item_features(dataset_directory / f"online-retail/{days}.csv", repeated="commonest")
    assert set(rf.Popularity().fit(events, items=table).catalogue) == set(table.ids) | set(events.catalogue)


def test_update_with_mismatched_id_format_raises():
    model = rf.Popularity().fit(rf.Interactions.from_arrays([1] * 20, [f"{number:04}" for number in range(20)]))
    with pytest.raises(rf.InputError, match="0 of the events' 11 item ids match the model's catalogue, and 11 differ"):
        model.update(rf.Interactions.from_arrays([1] * 11, list(map(str, range(11)))))
    assert len(model.update(rf.Interactions.from_arrays([1], ["7"])).catalogue) == 21
