import numpy as np
import pytest
from scipy import sparse

import recfast as rf

from support import to_dense

VECTORS = {
    "d": [0, 0, 2],
    "c": [0, 3, 0],
    "b": [4, 0, 0],
    "duplicate": [4, 0, 0],
    "zero": [0, 0, 0],
    "opposite": [-1, 0, 0],
}


@pytest.fixture(params=[np.asarray, sparse.csr_array])
def features(request):
    return rf.ItemFeatures.from_matrix(request.param(list(VECTORS.values())), list(VECTORS))


def build_events(items, ratings=None):
    return rf.Interactions.from_arrays([1] * len(items), items, ratings)


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({}, [1, 1, 0]),
        ({"weighting": "rating"}, [5, 4, 0]),
        ({"weighting": "rating", "min_rating": 5}, [5, 0, 0]),
        ({"weighting": "centered"}, [2, 1, -3]),
        ({"normalize_items": False}, [4, 3, 0]),
    ],
)
def test_profile_follows_weighting(features, params, expected):
    model = rf.ContentBased(features, **params).fit(build_events(["b", "c", "d"], [5, 4, 0]))
    assert to_dense(model.profiles(1, normalize=False)).tolist() == [expected]


def test_ranks_nonpositive_cosines_and_omits_items_without_features(features):
    lists = rf.ContentBased(features).fit(build_events(["b", "zero", "unlisted"])).recommend()
    assert (lists[1], lists.scores(1)) == (["duplicate", "d", "c", "opposite"], [1, 0, 0, -1])


@pytest.mark.parametrize(
    ("items", "ratings", "weighting"),
    [
        (["zero"], None, "uniform"),
        (["b", "opposite"], None, "uniform"),
        (["b", "c", "d"], [0.1] * 3, "centered"),
        (["b", "duplicate"], [0.3, 0.8], "centered"),
    ],
)
def test_zero_profile_is_cold(features, dtype, items, ratings, weighting):
    data = rf.Interactions.from_arrays([1] * len(items) + [2], [*items, "c"], ratings and [*ratings, 1])
    assert rf.ContentBased(features, weighting, dtype=dtype).fit(data).recommend(1).is_fallback(1)


def test_negative_valued_positive_rating_has_zero_weight(features):
    model = rf.ContentBased(features, "rating").fit(build_events(["b", "c", "d"], [-1, 2, -10]))
    assert to_dense(model.profiles(1)).tolist() == [[0, 1, 0]]


@pytest.mark.parametrize("to_matrix", [np.asarray, sparse.csr_array])
def test_add_items_matches_refit(features, to_matrix):
    data = build_events(["b", "late"])
    model = rf.ContentBased(features).fit(data)
    model.add_items(rf.ItemFeatures.from_matrix(to_matrix([[1, 1, 0], [0, 1, 0]]), ["new", "late"]))
    assert model.catalogue[-2:] == ["late", "new"]
    assert (
        model.recommend(k=3)[1]
        == ["new", "c", "duplicate"]
        == rf.ContentBased(model.features).fit(data).recommend(k=3)[1]
    )
    assert len(features) == len(VECTORS)


def test_add_items_encodes_text_with_fitted_vocabulary():
    features = rf.ItemFeatures.from_frame({"id": [1, 2], "title": ["Space opera", "Garden diary"]}, text="title")
    model = rf.ContentBased(features).fit(build_events([1])).add_items({"id": [3], "title": ["SPACE pirates"]})
    assert model.recommend()[1] == [3, 2]
    other_vocabulary_features = rf.ItemFeatures.from_frame(
        {"id": [4, 5], "title": ["Red wine", "Blue cheese"]}, text="title"
    )
    with pytest.raises(rf.InputError, match="pass the items as a frame"):
        model.add_items(other_vocabulary_features)


@pytest.mark.parametrize(
    ("matrix", "ids", "message"),
    [
        ([[1, 0, 0]], ["b"], "'b' already has features"),
        ([[1, 0]], ["x"], "2 features"),
        ([[1, 0, 0]], [7], "integer 7"),
    ],
)
def test_failed_add_items_leaves_model_unchanged(features, matrix, ids, message):
    model = rf.ContentBased(features).fit(build_events(["b"]))
    with pytest.raises(rf.RecfastError, match=message):
        model.add_items(rf.ItemFeatures.from_matrix(matrix, ids))
    assert model.features is features
    assert list(model.catalogue) == list(VECTORS)


def test_incompatible_training_data_raises(features):
    with pytest.raises(rf.InputError, match="no item of the training data"):
        rf.ContentBased(features).fit(build_events(["other", "another"]))
    with pytest.raises(rf.InputError, match="weighting='centered' needs ratings"):
        rf.ContentBased(features, "centered").fit(build_events(["b"]))
