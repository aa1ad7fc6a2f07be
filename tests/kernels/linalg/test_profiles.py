import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy import sparse

import recfast as rf

from support import TOLERANCE, X, boundary_sizes, generate_random_matrix, random_generators, to_dense

forms = st.sampled_from([np.asarray, sparse.csr_array])


@given(random_generators, st.integers(0, 9), st.integers(0, 40), boundary_sizes, forms, forms, st.booleans())
def test_accumulate_profiles_matches_reference(
    level, dtype, tiny_chunks, rng, n_users, n_items, width, weight_form, form, normalize
):
    weights = weight_form(generate_random_matrix(rng, n_users, n_items, 0.4))
    features = form(generate_random_matrix(rng, n_items, width, 0.5))
    result = rf.accumulate_profiles(weights, features, normalize, dtype=dtype, threads=3)
    expected = rf.reference.accumulate_profiles(weights, features, normalize)
    assert (result.dtype, sparse.issparse(result)) == (dtype, sparse.issparse(features))
    scale = 5 if normalize else 1 + np.abs(to_dense(expected)).max(initial=0)
    np.testing.assert_allclose(to_dense(result), to_dense(expected), rtol=0, atol=scale * TOLERANCE[dtype])
    serial = rf.accumulate_profiles(weights, features, normalize, dtype=dtype, threads=1)
    np.testing.assert_array_equal(to_dense(result), to_dense(serial))


def test_wide_sparse_profiles_have_sorted_indices(level, dtype):
    rng = np.random.default_rng(0)
    entries = rng.integers(1, 4, 900), (rng.integers(30, size=900), rng.integers(300_000, size=900))
    features, weights = (
        sparse.csr_array(entries, shape=(30, 300_000)),
        sparse.csr_array(rng.integers(2, size=(5, 30))),
    )
    result, expected = (
        rf.accumulate_profiles(weights, features, False, dtype=dtype),
        (weights @ features).sorted_indices(),
    )
    for name in ("indptr", "indices", "data"):
        np.testing.assert_array_equal(getattr(result, name), getattr(expected, name))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_empty_and_cancelled_profiles_stay_zero(form):
    weights = sparse.csr_array([[0, 0, 0], [1, -1, 0], [0, 0, 1]])
    assert not to_dense(rf.accumulate_profiles(weights, form([[1, 2], [1, 2], [0, 0]]))).any()


@pytest.mark.parametrize(
    ("dtype", "magnitude"), [("float32", 1e-30), ("float32", 1e30), ("float64", 1e-200), ("float64", 1e200)]
)
def test_normalization_handles_extreme_magnitudes(level, dtype, magnitude):
    result = rf.accumulate_profiles([[1]], [[3 * magnitude, 4 * magnitude]], dtype=dtype)
    np.testing.assert_allclose(result, [[0.6, 0.8]], rtol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X, np.ones((3, 2))), "4 columns but features has 3 rows"),
        ((X * np.nan, np.ones((4, 2))), "row 0 of weights contains NaN"),
        ((X, np.diag([1, 1, np.inf, 1])), "row 2 of features contains NaN, infinity"),
        ((X * 1e30, np.ones((4, 2)) * 1e30), "profile 0 overflows float32"),
        ((X, [["a"]] * 4), "features must hold real numbers"),
    ],
)
def test_invalid_input_raises(arguments, message):
    with pytest.raises(rf.RecfastError, match=message):
        rf.accumulate_profiles(*arguments)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("dtype", "weight", "magnitude"),
    [
        ("float32", 1e-30, 1e-30),
        ("float32", 1e-22, 1e-22),
        ("float32", 1e-60, 1),
        ("float32", 1, 1e-60),
        ("float64", 1e-200, 1e-200),
    ],
)
def test_underflow_does_not_change_a_normalized_profile(level, form, dtype, weight, magnitude):
    weights = [[0, 1], [weight, 0], [0, 0]]
    result = rf.accumulate_profiles(weights, form([[3 * magnitude, 4 * magnitude], [0, 2]]), dtype=dtype)
    assert result.dtype == dtype
    np.testing.assert_allclose(to_dense(result), [[0, 1], [0.6, 0.8], [0, 0]], rtol=1e-6)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("dtype", "weight", "magnitude"), [("float32", 1e-30, 1e-30), ("float32", 1, 1e-60), ("float64", 1e-200, 1e-200)]
)
def test_an_unnormalized_profile_that_underflows_to_zero_raises(form, dtype, weight, magnitude):
    with pytest.raises(rf.InputError, match=f"profile 2 underflows {dtype} to zero: scale"):
        rf.accumulate_profiles([[0, 0], [0, weight], [weight, 0]], form([[magnitude], [0]]), False, dtype=dtype)
