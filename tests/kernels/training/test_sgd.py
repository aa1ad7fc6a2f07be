import numpy as np
import pytest
from hypothesis import given, strategies as st

import recfast as rf
from recfast.kernels.training.sgd import Factors
from recfast.reference.training.sgd import score_pair

from support import TOLERANCE, boundary_sizes, random_generators


def make_problem(rng, n_ratings, factors, dtype, n_users=11, n_items=7):
    ratings = (
        rng.integers(n_users, size=n_ratings),
        rng.integers(n_items, size=n_ratings),
        rng.integers(1, 6, n_ratings),
    )
    shapes = (n_users, factors), (n_items, factors), n_users, n_items
    return ratings, [rng.normal(0, 0.1, shape).astype(dtype) for shape in shapes]


def copy_arrays(arrays):
    return [array.copy() for array in arrays]


@given(random_generators, st.integers(0, 120), boundary_sizes, st.integers(0, 2**32))
def test_sgd_epoch_matches_reference(level, dtype, tiny_chunks, rng, n_ratings, factors, seed):
    ratings, parameters = make_problem(rng, n_ratings, factors, dtype)
    expected, hyperparameters = (
        copy_arrays(parameters),
        {"mean": 3, "learning_rate": 0.03, "regularization": 0.2, "seed": seed},
    )
    error = rf.sgd_epoch(*ratings, *parameters, **hyperparameters, threads=3)
    assert error == pytest.approx(rf.reference.sgd_epoch(*ratings, *expected, **hyperparameters), abs=TOLERANCE[dtype])
    for actual, expected_array in zip(parameters, expected, strict=True):
        np.testing.assert_allclose(actual, expected_array, rtol=0, atol=TOLERANCE[dtype])


@given(random_generators, boundary_sizes)
def test_pair_scores_match_reference(level, dtype, rng, factors):
    _, parameters = make_problem(rng, 0, factors, dtype)
    users, items = rng.integers(-1, 11, 40, np.int32), rng.integers(-1, 7, 40, np.int32)
    expected = [score_pair(user, item, *parameters) for user, item in zip(users, items, strict=True)]
    np.testing.assert_allclose(Factors(*parameters).score_pairs(users, items, 1), expected, atol=TOLERANCE[dtype])


def test_epoch_is_bit_identical_at_any_thread_count(level, dtype):
    ratings, initial_parameters = make_problem(np.random.default_rng(0), 540_000, 5, dtype, 900, 300)  # a 4 x 4 grid
    results = []
    for threads, seed in [(1, 0), (2, 0), (7, 0), (2, 1)]:
        parameters = copy_arrays(initial_parameters)
        error = rf.sgd_epoch(*ratings, *parameters, mean=3, seed=seed, threads=threads)
        results.append((error, *(array.tobytes() for array in parameters)))
    assert results[0] == results[1] == results[2] != results[3]


def test_strided_parameters_are_updated_in_place_and_unrated_rows_are_not():
    ratings, contiguous = make_problem(np.random.default_rng(0), 4, 3, "float32")
    strided, before = (
        [np.asfortranarray(np.repeat(array, 2, axis=0))[::2] for array in contiguous],
        contiguous[0].copy(),
    )
    assert rf.sgd_epoch(*ratings, *contiguous, mean=3) == rf.sgd_epoch(*ratings, *strided, mean=3)
    np.testing.assert_array_equal(contiguous[0], strided[0])
    assert np.flatnonzero((contiguous[0] != before).any(axis=1)).tolist() == sorted(set(ratings[0]))


@pytest.mark.parametrize("factors", [0, 8])
def test_divergence_raises_and_changes_nothing(dtype, factors):
    ratings, parameters = make_problem(np.random.default_rng(0), 100, factors, dtype)
    before = copy_arrays(parameters)
    with pytest.raises(rf.DivergenceError, match="learning_rate=3"):
        rf.sgd_epoch(*ratings, *parameters, mean=3, learning_rate=3)
    for actual, expected in zip(parameters, before, strict=True):
        np.testing.assert_array_equal(actual, expected)


SHARED = np.zeros(2)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"users": [0, 2]}, r"users\[1\] is 2, out of range"),
        ({"items": [-1, 0]}, r"items\[0\] is -1"),
        ({"items": [0]}, "items has 1 values"),
        ({"users": [0.5, 1]}, "integer indices"),
        ({"ratings": [1, np.nan]}, r"ratings\[1\] is nan"),
        ({"user_factors": [[0.0], [0.0]]}, "user_factors must be a float32 or float64 NumPy array"),
        ({"item_factors": np.zeros((2, 2))}, "shapes"),
        ({"item_bias": np.zeros(2, np.float32)}, "item_bias is float32"),
        ({"item_bias": np.full(2, np.inf)}, r"item_bias\[0\] is inf"),
        ({"user_bias": np.broadcast_to(0.0, 2)}, "user_bias is read-only"),
        ({"user_bias": SHARED, "item_bias": SHARED}, "share memory"),
        ({"mean": np.nan}, "mean must be finite"),
        ({"learning_rate": 0}, "learning_rate must be above 0"),
        ({"regularization": -1}, "regularization must be at least 0"),
        ({"threads": 0}, "threads must be at least 1"),
    ],
)
def test_invalid_arguments_raise(overrides, message):
    arguments = {"users": [0, 1], "items": [1, 0], "ratings": [1, 5], "mean": 3}
    arguments |= {f"{side}_factors": np.zeros((2, 1)) for side in ("user", "item")}
    arguments |= {f"{side}_bias": np.zeros(2) for side in ("user", "item")}
    with pytest.raises(rf.RecfastError, match=message):
        rf.sgd_epoch(**arguments | overrides)
