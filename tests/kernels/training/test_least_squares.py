import numpy as np
import pytest
from hypothesis import given, strategies as st

from recfast.kernels.linalg.matrices import CSRMatrix, copy_padded
from recfast.kernels.training.least_squares import refine_rows, solve_rows
from recfast.kernels.training.whitening import Whitening, compute_padded_gram
from recfast.reference.training import least_squares as reference

from support import TOLERANCE, random_generators

widths = st.sampled_from([1, 7, 16, 32, 50, 64, 128, 130])


def make_problem(rng, width, dtype):
    weights = CSRMatrix.from_dense(rng.random((6, 40)) * (rng.random((6, 40)) < np.linspace(0, 1, 6)[:, np.newaxis]))
    return weights, (rng.normal(size=(40, width)) / width**0.5).astype(dtype), rng.uniform(1, 2, 6)


@given(random_generators, widths, st.integers(1, 3), st.booleans())
def test_refine_rows_matches_reference(level, dtype, tiny_chunks, rng, width, steps, implicit):
    weights, factors, penalties = make_problem(rng, width, dtype)
    factors, actual = copy_padded(factors), copy_padded(rng.normal(size=(6, width)).astype(dtype))
    targets, shared_term = rng.normal(size=weights.size), penalties
    if implicit:
        penalties[:] = penalties[0]
        targets, shared_term = None, Whitening.from_gram(compute_padded_gram(factors, 2), penalties[0])
    expected = actual.astype(float)
    refine_rows(weights, targets, factors, shared_term, steps, actual, 3)
    reference.refine_rows(
        weights, targets, factors, reference.compute_gram(factors) if implicit else None, penalties, steps, expected
    )
    np.testing.assert_allclose(actual, expected, rtol=0, atol=30 * TOLERANCE[dtype])
    assert not actual[:, width:].any()


@given(random_generators, widths)
def test_solutions_match_a_direct_solve(level, dtype, rng, width):
    weights, factors, penalties = make_problem(rng, width, dtype)
    penalty = penalties[0]
    whitening = Whitening.from_gram(compute_padded_gram(copy_padded(factors), 1), penalty)
    for rows in (slice(0, 6), slice(1, 2)):
        solutions = solve_rows(weights[rows], None, factors, whitening, 1)
        for solution, row in zip(solutions, weights[rows].to_dense(), strict=True):
            system = (factors.T * (1 + row)) @ factors + penalty * np.eye(width)
            exact = np.linalg.solve(system, (1 + row) * (row > 0) @ factors)
            np.testing.assert_allclose(solution, exact, rtol=0, atol=TOLERANCE[dtype])


def test_gram_matrix_is_bit_identical_at_any_thread_count(level):
    factors = copy_padded(np.random.default_rng(0).normal(size=(20_000, 64)).astype(np.float32))
    np.testing.assert_array_equal(compute_padded_gram(factors, 1), compute_padded_gram(factors, 7))
    np.testing.assert_allclose(compute_padded_gram(factors, 2), factors.T.astype(float) @ factors, atol=0.05)


@pytest.mark.parametrize("width", [8, 64, 200])
def test_singular_gram_matrix_with_a_tiny_penalty_gives_the_exact_scores(level, width):
    factors = np.random.default_rng(0).normal(size=(5, width)).astype(np.float32)
    whitening = Whitening.from_gram(compute_padded_gram(copy_padded(factors), 1), 1e-12)
    history = np.array([[3.0, 0, 1, 0, 0]])
    scores = solve_rows(CSRMatrix.from_dense(history), None, factors, whitening, 1) @ factors.T
    np.testing.assert_allclose(scores, history > 0, atol=1e-3)
