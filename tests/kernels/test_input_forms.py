"""Every entry point gives the same result for any matrix format, leaves it unmodified, and rejects corrupt input."""

import pickle

import numpy as np
import pytest
from scipy import sparse

import recfast as rf

from support import X, build_corrupt_matrices, build_sparse_variants, to_dense

VECTORS = np.random.default_rng(0).random((4, 4))
ENTRY_POINTS = {
    "queries": lambda matrix: rf.top_k(matrix, VECTORS, 3).scores,
    "items": lambda matrix: rf.top_k(VECTORS, matrix, 3).scores,
    "index": lambda matrix: rf.TopKIndex(matrix, "dot").search(VECTORS, 3).scores,
    "exclude": lambda matrix: rf.top_k(VECTORS[:3], VECTORS, 3, exclude=matrix).indices,
    "weights": lambda matrix: rf.accumulate_profiles(matrix, VECTORS),
    "features": lambda matrix: to_dense(rf.accumulate_profiles(VECTORS[:, :3], matrix)),
    "events": lambda matrix: rf.Interactions.from_sparse(matrix).to_sparse().toarray(),
    "item features": lambda matrix: to_dense(rf.ItemFeatures.from_matrix(matrix).matrix),
}


@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
def test_sparse_formats_give_equal_results(entry_point):
    call = ENTRY_POINTS[entry_point]
    for name, matrix in build_sparse_variants(X).items():
        before = pickle.dumps(matrix)
        np.testing.assert_array_equal(call(matrix), call(sparse.csr_array(X)), name)
        assert pickle.dumps(matrix) == before, name


@pytest.mark.parametrize("entry_point", sorted(set(ENTRY_POINTS) - {"exclude", "events"}))
def test_dense_formats_give_equal_results(entry_point, tmp_path):
    call, floats = ENTRY_POINTS[entry_point], X.astype(np.float32)
    np.save(tmp_path / "x.npy", floats)
    unaligned = np.frombuffer(b"." + floats.tobytes(), np.float32, offset=1).reshape(X.shape)
    forms = [X.tolist(), X > 0, np.asfortranarray(floats), np.repeat(floats, 2, axis=1)[:, ::2], unaligned]
    for matrix in [*forms, floats.astype(">f4"), floats.astype("f2"), np.load(tmp_path / "x.npy", mmap_mode="r")]:
        np.testing.assert_array_equal(call(matrix), call(floats))
        np.testing.assert_array_equal(matrix, X)


@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
def test_corrupt_index_arrays_are_rejected(entry_point):
    for matrix in build_corrupt_matrices().values():
        with pytest.raises(rf.InputError, match=r"out of range|offsets"):
            ENTRY_POINTS[entry_point](matrix)


def test_duplicate_entries_are_summed_without_overflow():
    weights = sparse.coo_array((np.array([100, 100], np.int8), ([0, 0], [0, 0])), shape=(1, 1))
    assert rf.accumulate_profiles(weights, [[1]], normalize=False).tolist() == [[200]]
