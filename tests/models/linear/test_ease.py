"""`EASE`: the closed-form solution and the memory limit."""

import numpy as np
import pytest

import recfast as rf

from support import compute_score_matrix, generate_rated_events


@pytest.mark.parametrize(("n_users", "n_items"), [(300, 25), (300, 700), (30, 700)])
def test_ease_matches_zero_diagonal_ridge_regression(n_users, n_items):
    events = generate_rated_events(n_users, n_items, 5 * n_items)
    data = rf.Interactions.from_arrays(
        events["users"], events["items"], catalogue=[f"i{n:03}" for n in range(n_items + 9)][::-1]
    )
    positives = data.to_sparse().toarray().astype(float)
    inverse = np.linalg.inv(positives.T @ positives + 3 * np.eye(data.n_items))
    expected = np.where(
        positives.any(axis=0), positives @ (np.eye(data.n_items) - inverse / inverse.diagonal()), np.nan
    )
    for threads in (1, 2):
        actual = compute_score_matrix(rf.EASE(3, repeats="allow", threads=threads).fit(data))
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_ease_raises_limit_error_before_allocating():
    with pytest.raises(rf.LimitError, match=r"EASE on 900,000 items would take 3,240\.0 GB.*GraphFilter"):
        rf.EASE().fit(rf.Interactions.from_arrays(np.arange(900_000) // 2, np.arange(900_000)))
