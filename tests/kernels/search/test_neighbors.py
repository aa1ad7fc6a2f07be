import tracemalloc
from functools import partial

import numpy as np
import pytest
from hypothesis import given, strategies as st

import recfast as rf
from recfast.evaluation.metrics import compute_intra_list_similarity
from recfast.kernels.linalg.matrices import CSRMatrix
from recfast.kernels.search.neighbors import (
    NeighborIndex,
    SimilarityNormalizer,
    average_residuals,
    compute_dot_products,
)
from recfast.reference.linalg.vectors import to_row_vectors
from recfast.reference.search import neighbors as reference

from support import random_generators


def make_count_matrix(rng, n_rows, width, density, max_count=3):
    return CSRMatrix.from_dense(
        (rng.integers(1, max_count + 1, (n_rows, width)) * (rng.random((n_rows, width)) < density)).astype(np.float32)
    )


def assert_neighbors_match_reference(rows, sizes, queries, self_rows, normalizer, k):
    actual = NeighborIndex(rows.transpose(), sizes).find_neighbors(queries, self_rows, normalizer, k, 3)
    expected = reference.find_neighbors(rows.to_scipy(), sizes, queries.to_scipy(), self_rows, normalizer, k)
    rounded = [{row: np.float32(similarity) for row, similarity in neighbors.items()} for neighbors in expected]
    assert to_row_vectors(actual.to_scipy()) == rounded


@given(
    random_generators,
    st.sampled_from([0, 1, 63, 64, 200]),
    st.sampled_from([0.005, 0.3]),
    st.integers(1, 70),
    st.integers(1, 2),
)
def test_neighbors_and_dot_products_match_reference(level, tiny_chunks, rng, n_rows, density, k, max_count):
    rows, queries = make_count_matrix(rng, n_rows, 20, density, max_count), make_count_matrix(rng, 4, 20, 0.3)
    self_rows = rng.integers(-1, n_rows, 4, np.int32)
    normalizer = SimilarityNormalizer(rng.integers(1, 3, 4), np.full(4, 200), rng.choice([0, -1]))
    assert_neighbors_match_reference(rows, rng.integers(1, 4, n_rows), queries, self_rows, normalizer, k)
    expected = reference.compute_dot_products(rows.to_scipy(), queries.to_scipy())
    assert compute_dot_products(queries, rows.transpose(), 3).tolist() == expected


@given(random_generators, st.integers(1, 3), st.sampled_from([0.5, 1]), st.integers(1, 2), st.integers(1, 12))
def test_frequent_columns_do_not_change_the_neighbors(level, monkeypatch, rng, n_frequent, fraction, max_count, k):
    monkeypatch.setattr("recfast.kernels.search.neighbors.MIN_FREQUENT_COUNT", 1)
    monkeypatch.setattr("recfast.kernels.search.neighbors.N_KEPT_POSTINGS", 6)
    blocks = [make_count_matrix(rng, 900, *shape, max_count) for shape in [(n_frequent, fraction), (60, 0.01)]]
    rows = CSRMatrix.from_dense(rng.permutation(np.hstack([block.to_dense() for block in blocks]), axis=1))
    normalizer = SimilarityNormalizer(rng.integers(1, 3, 6), np.full(6, 30), rng.choice([0, -1]))
    sizes = rng.permutation(900) * rng.choice([0.125, 8]) + 0.125
    assert_neighbors_match_reference(rows, sizes, rows[:6], np.arange(6, dtype=np.int32), normalizer, k)


@given(random_generators, st.sampled_from([0, 0.5]))
def test_average_residuals_matches_reference(level, tiny_chunks, rng, damping):
    neighbors, residuals = make_count_matrix(rng, 6, 30, 0.2), make_count_matrix(rng, 5, 30, 0.4)
    neighbor_rows, residual_rows = rng.integers(-1, 6, 40, np.int32), rng.integers(-1, 5, 40, np.int32)
    expected = reference.average_residuals(
        neighbor_rows, residual_rows, neighbors.to_scipy(), residuals.to_scipy(), damping
    )
    np.testing.assert_allclose(
        average_residuals(neighbor_rows, residual_rows, neighbors, residuals, damping, 3), expected
    )


def test_memory_scales_with_rows_times_neighbors():
    users = np.repeat(np.arange(150_000), 2)
    data = rf.Interactions.from_arrays(users, np.random.default_rng(0).integers(30_000, size=len(users)))
    tracemalloc.start()
    lists = rf.UserKNN(20).fit(data).recommend()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 120e6
    assert lists.top.counts.mean() > 9


@pytest.mark.parametrize("similarity", ["cosine", "jaccard"])
def test_similarities_are_clipped_to_max_similarity(level, similarity):
    vectors = np.random.default_rng(0).random((100, 37), np.float32)
    rows, norms = CSRMatrix.from_dense(vectors), np.linalg.norm(vectors, axis=1)
    sizes, normalizer = {
        "cosine": (norms, SimilarityNormalizer(norms, np.zeros(100))),
        "jaccard": (norms**2, SimilarityNormalizer(np.ones(100), norms**2, -1)),
    }[similarity]
    index = NeighborIndex(rows.transpose(), sizes)
    search = partial(index.find_neighbors, rows, np.full(100, -1, np.int32), k=2, threads=1)
    unclipped, clipped = search(normalizer).data, search(normalizer._replace(max_similarity=1)).data
    assert unclipped.max() > 1
    np.testing.assert_array_equal(clipped, np.minimum(unclipped, 1))


def test_intra_list_similarity_is_bounded(level):
    vectors = np.random.default_rng(0).standard_normal((100, 37))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    equal_items = np.arange(100, dtype=np.int32)[:, np.newaxis] + np.int32([0, 100])
    assert compute_intra_list_similarity(equal_items, np.vstack([vectors, vectors]), 1).max() == 1
