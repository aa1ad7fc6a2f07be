"""Verify two outputs of more than 2^31 elements, on both sides of the 32-bit index limit. Each needs 18 GB."""

import time

import numpy as np
from scipy import sparse

import recfast as rf
from recfast.kernels.linalg.conversion import as_sparse
from recfast.kernels.linalg.profiles import sum_weighted_rows

N_ROWS, N_COLUMNS, PERIOD = 2_150_000, 1000, 7  # the rows repeat, so that every one can be checked


def assert_periodic(rows: np.ndarray, expected: np.ndarray) -> None:
    """Assert that row n of `rows` equals row n % `PERIOD` of `expected`."""
    for offset in range(PERIOD):
        for chunk in np.array_split(rows[offset::PERIOD], 100):
            assert (chunk == expected[offset]).all()


def check_top_k() -> int:
    """Verify the output of `top_k`, and return its element count."""
    rng = np.random.default_rng(0)
    queries, items = rng.normal(size=(PERIOD, 4)), rng.normal(size=(N_COLUMNS, 4))
    top, expected = rf.top_k(queries[np.arange(N_ROWS) % PERIOD], items, N_COLUMNS), rf.top_k(queries, items, N_COLUMNS)
    assert_periodic(top.indices, expected.indices)
    assert_periodic(top.scores, expected.scores)
    return top.indices.size


def check_profiles() -> int:
    """Verify a sparse profile matrix and its offsets, and return its entry count."""
    features = sparse.csr_array(np.random.default_rng(0).random((PERIOD, N_COLUMNS), np.float32) + 1)
    weights = sparse.csr_array((np.ones(N_ROWS), np.arange(N_ROWS) % PERIOD, np.arange(N_ROWS + 1)))
    profiles = sum_weighted_rows(
        *(as_sparse("matrix", matrix, np.dtype(np.float32)) for matrix in (weights, features)),
        False,
        None,
    )[0]  # a SciPy matrix would need 64-bit column indices and 50% more memory
    assert (profiles.indptr == np.arange(N_ROWS + 1) * N_COLUMNS).all()
    assert_periodic(profiles.data.reshape(N_ROWS, N_COLUMNS), features.toarray())
    assert_periodic(profiles.indices.reshape(N_ROWS, N_COLUMNS), np.tile(np.arange(N_COLUMNS), (PERIOD, 1)))
    np.testing.assert_array_equal(
        profiles[np.array([N_ROWS - 1, 0])].to_dense(), features.toarray()[[(N_ROWS - 1) % PERIOD, 0]]
    )
    return profiles.size


if __name__ == "__main__":
    for check in (check_top_k, check_profiles):
        start = time.perf_counter()
        print(f"{check.__name__}: {check():,} elements verified in {time.perf_counter() - start:.0f} s")
