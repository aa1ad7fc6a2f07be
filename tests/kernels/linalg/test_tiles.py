"""Tiled dense linear algebra against its reference implementation."""

import signal
import sys
import threading
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, strategies as st

import recfast as rf
from recfast.kernels.linalg import blas, tiles
from recfast.reference.linalg import tiles as reference

SEEDS = st.integers(0, 2**32 - 1)
ORDERS = st.sampled_from("CF")


def set_tile_size(monkeypatch, size):
    for name in ("PIVOT_SIZE", "PRODUCT_TILE_SIZE"):
        monkeypatch.setattr(tiles, name, size)
    monkeypatch.setattr(tiles, "MIN_FLOPS_FOR_THREADS", 0)


def make_matrix(seed, shape, dtype, order="C"):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype, order=order)


def make_positive_definite(seed, size, dtype):
    rows = make_matrix(seed, (size + 2, size), dtype)
    return rows.T @ rows + np.eye(size, dtype=dtype)


def assert_close(actual, expected):
    assert actual.shape == expected.shape
    tolerance = 200 * np.finfo(actual.dtype).eps * np.abs(expected).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


@given(seed=SEEDS, size=st.integers(0, 40), tile_size=st.integers(1, 9))
def test_inverse_matches_reference(monkeypatch, dtype, seed, size, tile_size):
    set_tile_size(monkeypatch, tile_size)
    matrix = make_positive_definite(seed, size, dtype)
    matrix[np.tril_indices(size, -1)] = np.nan
    expected, actual, threaded = matrix.astype(float), matrix.copy(), matrix.copy()
    assert reference.invert_in_place(expected)
    assert tiles.invert_in_place(actual, 1)
    assert tiles.invert_in_place(threaded, 5)
    assert_close(actual, expected)
    assert actual.tobytes() == threaded.tobytes() == actual.T.tobytes()


@pytest.mark.parametrize("value", [-1, 0, np.nan])
@pytest.mark.parametrize("index", [0, 7, 19])
def test_inverse_rejects_a_matrix_that_is_not_positive_definite(monkeypatch, dtype, index, value):
    set_tile_size(monkeypatch, 3)
    matrix = make_positive_definite(0, 20, dtype)
    matrix[index, index] = value
    assert not reference.invert_in_place(matrix.copy())
    assert not tiles.invert_in_place(matrix, 3)


def test_inverse_allocates_no_second_matrix(monkeypatch):
    monkeypatch.setattr(tiles, "PIVOT_SIZE", 64)
    matrix = np.eye(1500, dtype=np.float32)
    tiles.invert_in_place(matrix[:1, :1].copy(), 1)  # imports SciPy
    tracemalloc.start()
    try:
        assert tiles.invert_in_place(matrix, 2)
        assert tracemalloc.get_traced_memory()[1] < matrix.nbytes / 4
    finally:
        tracemalloc.stop()


@given(
    seed=SEEDS,
    shape=st.tuples(st.integers(0, 40), st.integers(0, 12), st.integers(0, 12)),
    orders=st.tuples(ORDERS, ORDERS),
    tile_size=st.integers(1, 7),
)
def test_product_matches_reference(monkeypatch, dtype, seed, shape, orders, tile_size):
    set_tile_size(monkeypatch, tile_size)
    left, right = make_matrix(seed, shape[:2], dtype, orders[0]), make_matrix(seed + 1, shape[1:], dtype, orders[1])
    actual = tiles.multiply_matrices(left, right, 1)
    assert_close(actual, reference.multiply_matrices(left, right))
    assert actual.tobytes() == tiles.multiply_matrices(left, right, 5).tobytes()


@given(seed=SEEDS, shape=st.tuples(st.integers(0, 150), st.integers(0, 12)), order=ORDERS, tile_size=st.integers(1, 7))
def test_gram_matches_reference(monkeypatch, dtype, seed, shape, order, tile_size):
    set_tile_size(monkeypatch, tile_size)
    matrix = make_matrix(seed, shape, dtype, order)
    actual = tiles.compute_gram(matrix, 1)
    assert_close(actual, reference.compute_gram(matrix))
    assert actual.tobytes() == tiles.compute_gram(matrix, 5).tobytes() == actual.T.tobytes()


@given(seed=SEEDS, size=st.integers(0, 8), max_inline_size=st.sampled_from([0, 8]))
def test_eigenpairs_match_reference(monkeypatch, dtype, seed, size, max_inline_size):
    monkeypatch.setattr(tiles, "MAX_INLINE_EIGH_SIZE", max_inline_size)
    matrix = make_positive_definite(seed, size, dtype)
    values, vectors = tiles.compute_eigenpairs(matrix)
    expected_values, expected_vectors = reference.compute_eigenpairs(matrix)
    assert_close(values, expected_values)
    np.testing.assert_allclose(np.abs(vectors.T @ expected_vectors), np.eye(size), atol=1e-8)


@pytest.mark.skipif(sys.platform == "win32", reason="needs pthread_kill")
def test_sigint_does_not_wait_for_a_large_eigendecomposition(monkeypatch):
    interrupted, finished = threading.Event(), threading.Event()

    class BlockingRoutines:
        def syevd(self, *_):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            interrupted.wait(30)
            finished.set()

    tiles.compute_eigenpairs(np.eye(1))  # caches the properties of the real libraries
    monkeypatch.setattr(blas, "_load_libraries", lambda: (BlockingRoutines(), []))
    monkeypatch.setattr(tiles, "MAX_INLINE_EIGH_SIZE", 2)
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            tiles.compute_eigenpairs(np.eye(3))
        assert not finished.is_set()
    finally:
        signal.signal(signal.SIGINT, previous_handler)
        interrupted.set()
        for thread in threading.enumerate():
            if thread.name.startswith("recfast"):
                thread.join()


@pytest.mark.parametrize("model_class", [rf.EASE, rf.GraphFilter])
@pytest.mark.parametrize("tile_size", [None, 24])
def test_fit_is_bit_identical_at_any_thread_count(monkeypatch, model_class, tile_size):
    if tile_size:
        set_tile_size(monkeypatch, tile_size)
    rng = np.random.default_rng(0)
    data = rf.Interactions.from_arrays(rng.integers(2500, size=20_000), rng.integers(700, size=20_000))
    scores = {model_class(threads=threads).fit(data).recommend(k=20).top.scores.tobytes() for threads in (1, 2, 7)}
    assert len(scores) == 1
