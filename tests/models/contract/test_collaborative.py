"""Cluster recovery and degenerate data, for the collaborative models of every family."""

import numpy as np
import pytest
from scipy import sparse

import recfast as rf

COLLABORATIVE_MODELS = [rf.ItemKNN, rf.UserKNN, rf.ALS, rf.BPR, rf.EASE, rf.GraphFilter]


@pytest.mark.parametrize("model_type", COLLABORATIVE_MODELS)
@pytest.mark.parametrize("cluster_size", [6, 40])
def test_recovers_two_clusters_despite_user_with_all_items(model_type, cluster_size):
    blocks = np.kron(np.eye(2), 1 - np.eye(cluster_size))
    lists = (
        model_type()
        .fit(rf.Interactions.from_sparse(sparse.csr_array(np.vstack([blocks, np.ones(2 * cluster_size)]))))
        .recommend(k=1)
    )
    assert lists == {user: [user] for user in range(2 * cluster_size)} | {2 * cluster_size: []}


@pytest.mark.parametrize("model_type", COLLABORATIVE_MODELS)
@pytest.mark.parametrize("matrix", [np.eye(10), np.zeros((3, 4)), np.ones((1, 1)), np.zeros((0, 0))])
def test_degenerate_data_gives_finite_scores(model_type, matrix):
    model = model_type().fit(rf.Interactions.from_sparse(sparse.csr_array(matrix)))
    top = model.recommend().top
    assert np.isfinite(top.scores[top.indices >= 0]).all()
    assert model.recommend_for([]).is_fallback == bool(matrix.size)
    assert 99 in model.update(rf.Interactions.from_arrays([99, 99], [0, 50])).recommend()
