from functools import partial

import numpy as np
from hypothesis import given, strategies as st

import recfast as rf
from recfast.kernels.linalg.matrices import CSRMatrix
from recfast.kernels.search.filters import Filters
from recfast.kernels.search.item_vectors import ItemVectors
from recfast.kernels.search.rerank import Diversity, GroupLimits, compute_pool_size, extend_lists
from recfast.kernels.search.results import TopK
from recfast.kernels.search.retriever import ExactRetriever
from recfast.reference.search.rerank import select_items

from support import generate_random_matrix, random_generators


@given(random_generators, st.sampled_from([1, 9, 150]), st.integers(1, 8), st.sampled_from([0, 0.25, 1]), st.booleans())
def test_extend_lists_matches_reference(level, tiny_chunks, rng, n_items, k, weight, is_sparse):
    queries, items = (generate_random_matrix(rng, n, 4, integer_valued=True) for n in (4, n_items))
    membership, limits = rng.random((n_items, 5)) < [0.97, 0.6, 0.3, 0.1, 0], rng.integers(1, 7, 5, np.int32)
    vectors = (generate_random_matrix(rng, n_items, 19, 0.3, integer_valued=True) / 4).astype(np.float32)
    similarity_vectors, allow = CSRMatrix.from_dense(vectors) if is_sparse else vectors, rng.random(n_items) < 0.9
    lists, group_limits = TopK.empty(4, k, np.dtype(float)), GroupLimits(CSRMatrix.from_dense(membership), limits)
    search = partial(ExactRetriever(ItemVectors(items)).search, threads=3)
    extend_lists(
        lists,
        k,
        search,
        queries,
        Filters(allow),
        group_limits,
        Diversity(weight, similarity_vectors, similarity_vectors),
        3,
    )

    groups_by_item, similarity = [np.flatnonzero(row).tolist() for row in membership], (vectors @ vectors.T).item
    for row, (order, scores, n) in enumerate(zip(*rf.top_k(queries, items, n_items, "dot", allow=allow), strict=True)):
        ranking = list(zip(order[:n].tolist(), scores[:n].tolist(), strict=True))
        expected = select_items(ranking, k, compute_pool_size(k, weight), groups_by_item, limits, weight, similarity)
        assert lists.indices[row, : lists.counts[row]].tolist() == expected
        assert lists.scores[row, : len(expected)].tolist() == [dict(ranking)[item] for item in expected]
        if not weight:
            assert expected == select_items(ranking, k, n_items, groups_by_item, limits, 0, similarity)
