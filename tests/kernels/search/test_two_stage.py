import numpy as np
from hypothesis import given, strategies as st
from scipy import sparse

import recfast as rf
from recfast.kernels.linalg.matrices import CSRMatrix
from recfast.kernels.search.filters import Filters, ItemSelection
from recfast.kernels.search.item_vectors import Blend, ItemVectors, Postings, ScoreSum, StackedQueries
from recfast.kernels.search.layouts.tiled import PartLayouts
from recfast.kernels.search.retriever import ExactRetriever
from recfast.kernels.search.two_stage import BlendRetriever, GraphRetriever
from recfast.reference.search import two_stage as reference
from recfast.reference.search.top_k import top_k as reference_top_k

from support import random_generators

N_ITEMS, N_QUERIES = 150, 5
ALL_PAIRS = CSRMatrix.from_dense(np.ones((N_QUERIES, N_ITEMS)))
ranks = st.sampled_from([1, 16, 37])


def draw_integers(rng, shape, low, density=1):
    """Return small integers as float32, so that every sum is exact and has many ties."""
    return (rng.integers(low, 4, shape) * (rng.random(shape) < density)).astype(np.float32)


def make_graph(rng, rank, density, n_candidates):
    neighbors, basis = draw_integers(rng, (N_ITEMS, N_ITEMS), 1, density), draw_integers(rng, (N_ITEMS, rank), -3)
    histories, projections = (
        draw_integers(rng, (N_QUERIES, N_ITEMS), 1, 0.02),
        draw_integers(rng, (N_QUERIES, rank), -3),
    )
    items = ItemVectors(ScoreSum(Postings(CSRMatrix.from_dense(neighbors)), basis), rng.random(N_ITEMS) < 0.9)
    popularity = draw_integers(rng, N_ITEMS, 1)
    queries = StackedQueries((CSRMatrix.from_dense(histories), projections))
    return GraphRetriever(items, n_candidates, popularity), queries, (neighbors, basis, popularity, histories)


@given(random_generators, ranks, st.sampled_from([0.005, 0.03, 0.5]), st.integers(1, 60), st.integers(1, 40))
def test_graph_search_matches_reference(level, tiny_chunks, rng, rank, density, n_candidates, k):
    retriever, queries, (*arrays, histories) = make_graph(rng, rank, density, n_candidates)
    allow, per_query = rng.random(N_ITEMS) < rng.choice([0.1, 1]), rng.random((N_QUERIES, N_ITEMS)) < rng.random() + 0.5
    seen, candidates = (ItemSelection.from_rows(CSRMatrix.from_dense(rows)) for rows in (histories, per_query))
    top = retriever.search(queries, k, Filters(allow, (seen,), candidates), 3)
    for row, count in enumerate(top.counts):
        eligible = allow & per_query[row] & (histories[row] == 0) & retriever.items.scoreable
        expected = reference.search_graph(
            *arrays, histories[row], queries.components[1][row], eligible, n_candidates, k
        )
        assert count == min(k, eligible.sum())
        assert list(zip(top.indices[row, :count], top.scores[row, :count], strict=True)) == list(expected.items())


@given(random_generators, ranks, st.booleans())
def test_scores_equal_those_of_a_full_scan(level, tiny_chunks, rng, rank, is_blend):
    retriever, queries, _ = make_graph(rng, rank, 0.1, 20)
    if is_blend:
        other = ItemVectors(draw_integers(rng, (N_ITEMS, 3), -3), rng.random(N_ITEMS) < 0.8)
        blend = Blend((other, retriever.items), (None, rng.random(N_ITEMS, np.float32)))
        mix = rng.random((N_QUERIES, 2, 3), np.float32)
        mix[0, 0, 2] = mix[1, 1, 2] = 0
        retriever = BlendRetriever(blend, {1: retriever}, PartLayouts())
        queries = StackedQueries((draw_integers(rng, (N_QUERIES, 3), -3), queries, mix))
    scores = retriever.score_candidates(queries, ALL_PAIRS, 3)
    expected = ExactRetriever(retriever.items).score_candidates(queries, ALL_PAIRS, 1)
    np.testing.assert_allclose(scores, expected, atol=1e-4)
    top = retriever.search(queries, 5, Filters(), 3)
    np.testing.assert_array_equal(top.scores, np.take_along_axis(scores.reshape(N_QUERIES, -1), top.indices, 1))


def test_another_member_cannot_displace_all_graph_candidates(level):
    neighbors, basis = np.zeros((N_ITEMS, N_ITEMS), np.float32), np.zeros((N_ITEMS, 1), np.float32)
    neighbors[0, 100:], neighbors[0, 120], basis[120] = 1, 2, 9
    graph = GraphRetriever(ItemVectors(ScoreSum(Postings(CSRMatrix.from_dense(neighbors)), basis)), 8, basis[:, 0])
    other = ItemVectors(np.float32([[3, 0]] * 100 + [[0, 0]] * 50))
    retriever = BlendRetriever(Blend((graph.items, other)), {0: graph}, PartLayouts())
    graph_query = StackedQueries((CSRMatrix.from_dense(np.eye(1, N_ITEMS, dtype=np.float32)), np.float32([[1]])))
    queries = StackedQueries((graph_query, np.float32([[1, 0]]), np.float32([[[1, 0, 1], [1, 0, 1]]])))
    top = retriever.search(queries, 2, Filters(), 1)
    assert (top.indices.tolist(), top.scores.tolist()) == ([[120, 0]], [[5.5, 1.5]])


def test_a_blend_reaches_the_second_hop_of_a_short_history(level):
    neighbors, basis = np.zeros((N_ITEMS, N_ITEMS), np.float32), np.zeros((N_ITEMS, 1), np.float32)
    neighbors[0, 100] = neighbors[100, 101] = 1
    basis[101] = basis[102] = 5  # only the first of these is within two hops
    graph = GraphRetriever(ItemVectors(ScoreSum(Postings(CSRMatrix.from_dense(neighbors)), basis)), 8, -basis[:, 0])
    retriever = BlendRetriever(Blend((graph.items,)), {0: graph}, PartLayouts())
    history = CSRMatrix.from_dense(np.eye(1, N_ITEMS, dtype=np.float32))
    queries = StackedQueries((StackedQueries((history, np.ones((1, 1), np.float32))), np.float32([[[1, 0, 1]]])))
    top = retriever.search(queries, 2, Filters(), 1)
    assert (top.indices.tolist(), top.scores.tolist()) == ([[101, 100]], [[5, 1]])


@given(random_generators, st.sampled_from(["postings", "blend", "dense lanes"]), st.sampled_from([0.01, 0.5]))
def test_long_lists_with_an_initial_threshold_match_reference(level, rng, layout, density):
    rows, queries = draw_integers(rng, (700, 4), -3, density), draw_integers(rng, (6, 4), -3)
    allow, seen = rng.random(700) < rng.choice([0.05, 0.9]), sparse.csr_array(rng.random((6, 700)) < 0.2)
    if layout == "dense lanes":
        top = rf.top_k(queries, rows, 40, "dot", seen, allow=allow)
    else:
        items, vectors = ItemVectors(Postings(CSRMatrix.from_dense(rows.T))), CSRMatrix.from_dense(queries)
        if layout == "blend":
            items, vectors = ItemVectors(Blend((items,))), StackedQueries((vectors, np.float32([[[1, 0, 1]]] * 6)))
        filters = Filters(allow, (ItemSelection.from_rows(CSRMatrix.from_dense(seen.toarray())),))
        top = ExactRetriever(items).search(vectors, 40, filters, 1)
    expected = reference_top_k(queries, rows, 40, "dot", seen, allow=allow)
    np.testing.assert_array_equal(top.indices, expected.indices)
    np.testing.assert_array_equal(top.scores, expected.scores)
