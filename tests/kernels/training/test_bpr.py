import copy

import numpy as np
from hypothesis import given, settings, strategies as st

from recfast.kernels.linalg.matrices import CSRMatrix
from recfast.kernels.training.bpr import fit_bpr_users, run_bpr_epoch
from recfast.kernels.training.sgd import Factors
from recfast.reference.training import bpr as reference

from support import random_generators


def make_problem(rng, width):
    """Each user's positives range from none to all of the candidates."""
    is_candidate = rng.random(30) < 0.9
    is_positive = (rng.random((8, 30)) < np.linspace(0, 1, 8)[:, np.newaxis]) & is_candidate
    users, items = (rng.normal(0, 0.3, (n, width)).astype(np.float32) for n in (8, 30))
    factors = Factors.from_unpadded(users, items, np.zeros(8), rng.normal(size=30))
    positives = CSRMatrix.from_dense((is_positive * rng.uniform(0.5, 2, is_positive.shape)).astype(np.float32))
    return positives, np.flatnonzero(is_candidate).astype(np.int32), factors


@settings(max_examples=25)
@given(random_generators, st.sampled_from([1, 20, 64]), st.integers(0, 2**32))
def test_an_epoch_matches_reference(level, tiny_chunks, rng, width, seed):
    positives, candidates, actual = make_problem(rng, width)
    expected, before = copy.deepcopy(actual), actual.users.copy()
    run_bpr_epoch(positives, candidates, actual, 0.1, 0.02, seed, 3)
    reference.run_bpr_epoch(positives.to_scipy(), candidates, expected, 0.1, 0.02, seed)
    for actual_array, expected_array in zip(actual.get_arrays(), expected.get_arrays(), strict=True):
        np.testing.assert_allclose(actual_array, expected_array, atol=1e-5)
    # A user whose positives are all the candidates has no negative, so is not updated.
    assert (actual.users[-1] == before[-1]).all() != (actual.users[3] == before[3]).all()


@settings(max_examples=15)
@given(random_generators, st.sampled_from([1, 20]))
def test_new_users_match_reference(level, tiny_chunks, rng, width):
    positives, candidates, factors = make_problem(rng, width)
    arguments = candidates, factors.items, factors.item_bias, np.array([0.1, 0.05]), 0.02, 5
    np.testing.assert_allclose(
        fit_bpr_users(positives, *arguments, 3), reference.fit_bpr_users(positives.to_scipy(), *arguments), atol=1e-5
    )
