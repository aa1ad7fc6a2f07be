"""Input generators and assertions shared by the test modules."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import strategies as st
from scipy import sparse

import recfast as rf

FIXTURES = Path(__file__).parent / "fixtures"
X = np.array([[1, 1, 1, 0], [0, 1, 1, 1], [1, 0, 0, 1]])
TOLERANCE = {"float32": 2e-5, "float64": 1e-13}

random_generators = st.integers(0, 2**32).map(np.random.default_rng)
# Sizes just below and above every vector and panel width.
boundary_sizes = st.sampled_from([0, 1, 2, 3, 5, 7, 9, 15, 16, 17, 31, 33, 63, 64, 65, 131])


def generate_random_matrix(rng, n_rows, n_columns, density=1.0, integer_valued=False):
    """Return a float64 matrix of values exact in float32. `integer_valued` gives exact sums and many ties."""
    shape = n_rows, n_columns
    values = rng.integers(-2, 3, shape) if integer_valued else rng.normal(size=shape) * rng.lognormal(size=(n_rows, 1))
    return (values * (rng.random(shape) < density)).astype(np.float32).astype(np.float64)


def to_dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def build_sparse_variants(matrix):
    """Return `matrix` in every SciPy sparse format, and with various dtypes, index types and memory layouts."""
    csr = sparse.csr_matrix(matrix)
    formats = ("csr", "csc", "coo", "lil", "dok", "dia", "bsr")
    variants = {name: csr.asformat(name, copy=True) for name in formats}
    variants |= {"csr_array": sparse.csr_array(csr)} | {
        dtype: csr.astype(dtype) for dtype in ("bool", "int8", "float32")
    }
    variants["64-bit"], variants["unsorted"], variants["read-only"], variants["strided"] = (
        csr.copy() for _ in range(4)
    )
    for name in ("indptr", "indices"):
        setattr(variants["64-bit"], name, getattr(csr, name).astype(np.int64))
    for name in ("indptr", "indices", "data"):
        getattr(variants["read-only"], name).flags.writeable = False
        setattr(variants["strided"], name, np.repeat(getattr(csr, name), 2)[::2])
    for start, stop in zip(csr.indptr, csr.indptr[1:], strict=False):
        variants["unsorted"].indices[start:stop] = csr.indices[start:stop][::-1]
        variants["unsorted"].data[start:stop] = csr.data[start:stop][::-1]
    return variants


def build_corrupt_matrices():
    """Return sparse copies of `X` with corrupt index arrays, keyed by format and defect."""
    matrices = {}
    for sparse_format in ("csr", "csc", "bsr"):
        for defect, attribute, index, value in [
            ("index out of range", "indices", 1, 4),
            ("negative index", "indices", 1, -1),
            ("decreasing indptr", "indptr", 1, 7),
            ("indptr exceeds nnz", "indptr", -1, 99),
            ("nonzero first indptr", "indptr", 0, 1),
        ]:
            matrix = (
                sparse.bsr_matrix(X, blocksize=(1, 1))
                if sparse_format == "bsr"
                else sparse.csr_matrix(X).asformat(sparse_format)
            )
            getattr(matrix, attribute)[index] = value
            matrices[f"{sparse_format}: {defect}"] = matrix
    matrices["coo"], matrices["int32 overflow"] = sparse.coo_matrix(X), sparse.csr_matrix(X)
    matrices["coo"].row[0] = 3
    matrices["int32 overflow"].indices = matrices["int32 overflow"].indices.astype(np.int64) + 2**32
    return matrices


def list_event_rows(data):
    """Return the events of `data` as a sorted list of tuples."""
    columns = [data.users[data.user_index], data.catalogue[data.item_index]]
    has_datetimes = data.times is not None and data.times.dtype.kind == "M"
    times = data.times.astype("datetime64[us]") if has_datetimes else data.times  # `tolist` turns ns into integers
    columns += [column.tolist() for column in (data.ratings, data.weights, times) if column is not None]
    return sorted(zip(*columns, strict=True))


def generate_rated_events(n_users=40, n_items=30, n_events=500, seed=0):
    """Return the columns of `n_events` distinct pairs, with string ids, ratings from 1 to 5 and timestamps."""
    rng = np.random.default_rng(seed)
    users, items = np.divmod(rng.choice(n_users * n_items, n_events, replace=False), n_items)
    ratings = np.clip(np.rint(3 + 1.5 * np.cos(users) * np.cos(items) + rng.normal(0, 0.7, n_events)), 1, 5)
    return {
        "users": np.array([f"u{user:03}" for user in users]),
        "items": np.array([f"i{item:03}" for item in items]),
        "ratings": ratings,
        "times": rng.integers(1000, size=n_events),
    }


def build_random_features(catalogue, to_matrix=np.asarray):
    return rf.ItemFeatures.from_matrix(to_matrix(np.random.default_rng(1).random((len(catalogue), 5)) + 0.1), catalogue)


def compute_score_matrix(model):
    """Return the users x items score matrix, with NaN for items that `model` does not recommend."""
    top = model.recommend(k=len(model.catalogue), cold="skip").top
    scores = np.full((len(top.counts), len(model.catalogue) + 1), np.nan)
    np.put_along_axis(scores, top.indices, top.scores, axis=1)
    return scores[:, :-1]


def assert_close(actual, expected):
    if isinstance(expected, dict | list):
        assert len(actual) == len(expected)
        for key in expected if isinstance(expected, dict) else range(len(expected)):
            assert_close(actual[key], expected[key])
    else:
        assert actual == (pytest.approx(expected, abs=2e-4) if isinstance(expected, float) else expected)
