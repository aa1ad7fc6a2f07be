"""`ItemKNN` and `UserKNN`: reference scores, cold users and rating predictions."""

import numpy as np
import pytest

import recfast as rf

from model_cases import DAMPED_AMOUNTS, PURCHASES
from support import compute_score_matrix


def compute_reference_similarities(rows, similarity, shrinkage, k):
    products, squared_norms, row_sums = rows @ rows.T, (rows**2).sum(axis=1, keepdims=True), rows.sum(1, keepdims=True)
    if similarity == "bm25":
        document_frequencies = (rows > 0).sum(axis=0)
        idf = np.log(1 + (len(rows) - document_frequencies + 0.5) / (document_frequencies + 0.5))
        length_factors = (1 + 1.2 * (0.25 + 0.75 * row_sums / row_sums.mean())) / 2.2
        products = rows * idf**2 @ rows.T
        denominators = length_factors * length_factors.T
    elif similarity == "rp3beta":
        products, denominators = rows / rows.sum(axis=0) @ rows.T, np.outer(rows.sum(axis=1), rows.sum(axis=1) ** 0.3)
    elif similarity == "cosine":
        denominators = np.sqrt(squared_norms * squared_norms.T)
    else:
        denominators = squared_norms + squared_norms.T - products
    similarities = products / (denominators + shrinkage) * (1 - np.eye(len(rows)))
    return similarities * (np.argsort(np.argsort(-similarities.astype(np.float32), kind="stable")) < k)


@pytest.mark.parametrize("similarity", ["cosine", "jaccard", "bm25", "rp3beta"])
@pytest.mark.parametrize(("shrinkage", "k"), [(0, 100), (7.3, 4)])
def test_knn_scores_match_reference(similarity, shrinkage, k):
    for model_type, expected in [
        (rf.ItemKNN, DAMPED_AMOUNTS @ compute_reference_similarities(DAMPED_AMOUNTS.T, similarity, shrinkage, k)),
        (rf.UserKNN, compute_reference_similarities(DAMPED_AMOUNTS, similarity, shrinkage, k) @ DAMPED_AMOUNTS),
    ]:
        model = model_type(k, similarity, shrinkage=shrinkage, beta=0.3, repeats="allow").fit(PURCHASES)
        np.testing.assert_allclose(compute_score_matrix(model), np.where(expected > 0, expected, np.nan), rtol=1e-5)


@pytest.mark.parametrize("model_type", [rf.ItemKNN, rf.UserKNN])
def test_users_without_neighbors_are_cold_and_counted(model_type):
    train = rf.Interactions.from_arrays([1, 1, 2, 3], ["a", "b", "a", "isolated"])
    report = rf.evaluate(model_type().fit(train), rf.Interactions.from_arrays([2, 3], ["b", "a"]), 1)
    assert (report.n_users, report.n_fallback, report["user_coverage"]) == (2, 1, 0.5)
    # User 1 has seen every item of its only neighbor. A list emptied by `block` does not make user 2 cold.
    lists = model_type().fit(train).recommend([1, 2], block=["b"])
    assert (lists, lists.cold.tolist()) == ({1: ["isolated"], 2: []}, [True, False])
    with pytest.raises(rf.UnsupportedError, match="predicts no ratings"):
        model_type().fit(train).predict(1, "a")


@pytest.mark.parametrize("model_type", [rf.ItemKNN, rf.UserKNN])
def test_knn_rmse_is_lower_than_bias_baseline(model_type, dataset_directory):
    train, test = rf.split.at_random(rf.datasets.movielens("100k", dataset_directory / "ml-100k").interactions)
    errors = [rf.evaluate(model.fit(train), test)["rmse"] for model in (model_type(), rf.BiasedMF(0))]
    assert errors[0] < errors[1] - 0.005
