"""`ALS` and `BPR`: convergence, divergence and numerical stability."""

import itertools

import numpy as np
import pytest
from scipy import sparse

import recfast as rf

from model_cases import AMOUNTS, DAMPED_AMOUNTS, DATA, PURCHASES


def compute_als_loss(model):
    errors = (AMOUNTS > 0) - model.user_factors @ model.item_factors.T
    return ((1 + 2 * DAMPED_AMOUNTS) * errors**2).sum() + 3 * (
        (model.user_factors**2).sum() + (model.item_factors**2).sum()
    )


@pytest.mark.parametrize("factors", [1, 7, 64, 70])
def test_als_converges_to_exact_solution(factors):
    models = [
        rf.ALS(factors, epochs, regularization=3, alpha=2, repeats="allow").fit(PURCHASES) for epochs in (1, 2, 5, 200)
    ]
    assert all(later < earlier for earlier, later in itertools.pairwise(map(compute_als_loss, models)))
    item_factors = models[-1].item_factors.astype(float)
    for user, damped_amounts in enumerate(DAMPED_AMOUNTS):
        confidence = 1 + 2 * damped_amounts
        expected = np.linalg.solve(
            item_factors.T * confidence @ item_factors + 3 * np.eye(factors),
            confidence * (damped_amounts > 0) @ item_factors,
        )
        np.testing.assert_allclose(models[-1].user_factors[user], expected, atol=5e-3)
        recommended = models[-1].recommend_for(
            np.flatnonzero(damped_amounts), 25, weights=AMOUNTS[user][damped_amounts > 0]
        )
        np.testing.assert_allclose(recommended.scores, item_factors[recommended] @ expected, atol=1e-5)


def test_bpr_divergence_error_names_epoch_and_learning_rate():
    with pytest.raises(rf.DivergenceError, match=r"epoch \d+ at learning_rate=500"):
        rf.BPR(learning_rate=500).fit(DATA)


@pytest.mark.parametrize("model_type", [rf.ALS, rf.BPR])
def test_factors_stay_finite_and_zero_factors_raises(model_type):
    model = model_type(15, 100).fit(rf.Interactions.from_sparse(sparse.eye(10)))
    assert np.isfinite(model.user_factors).all()
    with pytest.raises(rf.InputError, match="factors must be at least 1"):
        model_type(0)
