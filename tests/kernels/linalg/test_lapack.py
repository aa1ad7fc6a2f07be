import tracemalloc

import numpy as np

from recfast.kernels.linalg.lapack import compute_truncated_svd
from recfast.kernels.linalg.matrices import CSRMatrix
from recfast.kernels.random import LCG


def test_svd_in_blocks_matches_numpy(monkeypatch):
    monkeypatch.setattr("recfast.kernels.linalg.lapack.BLOCK_ROWS", 17)
    monkeypatch.setattr("recfast.kernels.linalg.lapack.BLOCK_COLUMNS", 7)
    rng = np.random.default_rng(0)
    matrix = rng.random((400, 45), np.float32) * (rng.random((400, 45)) < 0.03)  # many rows have one entry or none
    vectors, values = compute_truncated_svd(CSRMatrix.from_dense(matrix), 5, LCG(), 2)
    _, expected_values, expected_vectors = np.linalg.svd(matrix, full_matrices=False)
    np.testing.assert_allclose(values, expected_values[:5] ** 2, rtol=1e-4)
    np.testing.assert_allclose(np.abs(expected_vectors[:5] @ vectors), np.eye(5), atol=1e-2)


def test_memory_does_not_scale_with_rows_times_rank():
    matrix = CSRMatrix.from_one_hot(np.random.default_rng(0).integers(500, size=500_000), 500, np.dtype(np.float32))
    compute_truncated_svd(matrix[:9], 1, LCG(), 1)  # imports SciPy
    tracemalloc.start()
    compute_truncated_svd(matrix, 100, LCG(), 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6  # rows x rank would be 200 MB
