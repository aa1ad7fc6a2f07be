import copy
import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import example, given, strategies as st
from sklearn.feature_extraction.text import TfidfVectorizer

import recfast as rf

TABLE = {
    "id": ["b", "a", "c"],
    "genres": ["Drama| comedy |drama", None, "COMEDY, War"],
    "listed": [["x", "y, z"], [], None],
    "year": [1990, None, 1990],
    "price": [10.0, None, 30.0],
}


@pytest.mark.parametrize("frame", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_tags_categories_and_numbers(frame):
    features = rf.ItemFeatures.from_frame(frame(TABLE), tags=["genres", "listed"], categories="year", numbers="price")
    assert list(features.ids) == ["b", "a", "c"]
    assert dict(zip(features.names, features.matrix.toarray().T.tolist(), strict=True)) == {
        "genres=comedy": [1, 0, 1],
        "genres=drama": [1, 0, 0],
        "genres=war": [0, 0, 1],
        "listed=x": [1, 0, 0],
        "listed=y, z": [1, 0, 0],
        "year=1990": [1, 0, 1],
        "price": [0, 0.5, 1],
    }
    np.testing.assert_array_equal(features.encode(frame(TABLE)).matrix.toarray(), features.matrix.toarray())


def test_text_features_match_scikit_learn_tf_idf():
    titles = ["The Star Wars", "Star Trek star wars", None, "Wars of the Roses", "the"]
    features = rf.ItemFeatures.from_frame({"id": range(5), "t": titles}, text="t")
    expected = TfidfVectorizer(ngram_range=(1, 2), stop_words="english").fit_transform(title or "" for title in titles)
    np.testing.assert_allclose(features.matrix.toarray(), expected.toarray(), atol=1e-15)


def test_max_terms_breaks_ties_alphabetically():
    table = {"id": [1, 2], "t": ["pear fig zebra", "zebra apple"]}
    assert rf.ItemFeatures.from_frame(table, text="t", longest_phrase=1, max_terms=3).names == [
        "t:apple",
        "t:fig",
        "t:zebra",
    ]


def test_unicode_and_case_variants_share_a_feature():
    table = {"id": [1, 2], "t": ["Caf\u00e9 किताब", "Cafe\u0301"], "g": ["['Drama', 'War']", "war|drama"]}
    names = rf.ItemFeatures.from_frame(table, text="t", tags="g", longest_phrase=1).names
    assert names == ["t:caf\u00e9", "t:किताब", "g=drama", "g=war"]


def test_stop_words_that_are_not_tokens_are_ignored():
    features = rf.ItemFeatures.from_frame({"id": [1], "t": ["don't look up"]}, text="t", stop_words=["don't", "Look"])
    assert features.names == ["t:don", "t:don up", "t:up"]


def parse_tags(cell, **options):
    features = rf.ItemFeatures.from_frame({"id": [1], "g": [cell]}, tags="g", **options)
    return {name.removeprefix("g=") for name in features.names}


@pytest.mark.parametrize("separator", [None, "/"])
@pytest.mark.parametrize(
    "cell",
    [
        "['red' 'blue']",
        "['red'\n None nan 'blue']",
        "[['red']\n ['blue']]",
        " [red, blue] ",
        "{red,blue}",
        '{{red,NULL},{"blue",red}}',
        '("red", "blue")',
        "{'red', 'blue'}",
        '["red", null, ["blue"], []]',
        "[('red',), ('blue', None)]",
    ],
)
def test_printed_lists_are_split_into_tags(cell, separator):
    assert parse_tags(cell, tag_separator=separator) == {"red", "blue"}


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("[]", set()),
        ("{}", set()),
        ("()", set()),
        ("[1.  2.5]", {"1", "2.5"}),
        ("{007,8}", {"007", "8"}),
        (
            "[children's, '80s, 2001 a space odyssey, tv (us)]",
            {"children's", "'80s", "2001 a space odyssey", "tv (us)"},
        ),
        ("(no genres listed)", {"(no genres listed)"}),
        ("(1995)", {"(1995)"}),
        ("[NEW] sale", {"[new] sale"}),
        ("[a]|[b]", {"[a]", "[b]"}),
        ("[a], [b]", {"[a]", "[b]"}),
        ("[0, 10)", {"[0", "10)"}),
        ("{'a': 1}", {"{'a': 1}"}),
    ],
)
def test_brackets_are_stripped_only_from_a_complete_list(cell, expected):
    assert parse_tags(cell) == expected


@pytest.mark.parametrize(
    "format_list", [str, json.dumps, lambda tags: str(tuple(tags)), lambda tags: str(np.array(tags))]
)
@given(tags=st.lists(st.text("a1 ,|'\"\\[]{}():\né😀", max_size=12), max_size=12))
def test_a_printed_list_has_the_tags_of_the_list(format_list, tags):
    assert parse_tags(format_list(tags)) == parse_tags(tags)


@given(st.text("[]{}()'\"\\, 1.e-x\0\n").map("[{}]".format))
@example("[" * 10_000 + "]" * 10_000)
@example(f"[{'9' * 10_000}]")
@example("[{[]}]")
def test_malformed_lists_give_trimmed_tags(cell):
    assert all(tag and tag == tag.strip() for tag in parse_tags(cell))


def test_deep_copy_accepts_items_encoded_by_the_original():
    features = rf.ItemFeatures.from_frame(TABLE, text="genres")
    assert len(copy.deepcopy(features).extended(features.encode({"id": ["z"], "genres": ["war"]}))) == 4


def test_text_without_any_term_gives_no_features():
    features = rf.ItemFeatures.from_frame({"id": [1, 2], "t": ["the", None]}, text="t")
    assert features.matrix.shape == (2, 0)
    assert rf.ContentBased(features).fit(rf.Interactions.from_arrays([1], [1])).recommend().is_fallback(1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rf.ItemFeatures.from_matrix(np.eye(2), ["a"]), "1 ids for 2 rows"),
        (lambda: rf.ItemFeatures.from_matrix(np.eye(2), ["a", "a"]), "lists 'a' more than once"),
        (lambda: rf.ItemFeatures.from_matrix([[1], [np.nan]]), "row 1 of features contains NaN"),
        (lambda: rf.ItemFeatures.from_frame({"id": "sku42", "g": "drama"}, tags="g"), "the scalar 'sku42'"),
        (lambda: rf.ItemFeatures.from_frame({"id": [1], "g": [[{"name": "x"}]]}, tags="g"), "contains a mapping"),
        (lambda: parse_tags('[{"name": "x"}]'), "contains a mapping"),
        (lambda: rf.ItemFeatures.from_frame(TABLE), "pass at least one"),
        (lambda: rf.ItemFeatures.from_frame(TABLE, text="plot"), "no columns named 'plot'"),
        (
            lambda: rf.ItemFeatures.from_frame(TABLE, numbers="genres"),
            "row 0, column 'genres': .* is not a finite number",
        ),
        (lambda: rf.ItemFeatures.from_frame(TABLE | {"id": [1]}, tags="genres"), "differ in length"),
    ],
)
def test_invalid_input_error_messages(call, message):
    with pytest.raises(rf.RecfastError, match=message):
        call()
