import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from recfast.errors import InputError
from recfast.kernels.linalg.matrices import CSRMatrix, compute_offsets
from recfast.kernels.search.filters import Filters
from recfast.kernels.search.item_vectors import (
    Blend,
    DenseColumns,
    ItemVectors,
    Postings,
    ScoreSum,
    StackedQueries,
    count_items,
)
from recfast.kernels.search.retriever import ExactRetriever
from recfast.reference.search import candidates as reference

from support import generate_random_matrix, random_generators

FORMS = ["dense", "sparse", "postings", "columns"]
member_forms = st.lists(st.sampled_from(FORMS), min_size=1, max_size=2)
blend_forms = st.lists(member_forms, min_size=1, max_size=3)
# (n_queries, n_items). The large shapes select the packed layouts and span several tiles.
small_shapes = st.sampled_from([(0, 3), (1, 1), (2, 9), (4, 33)])
all_shapes = small_shapes | st.sampled_from([(1, 700), (7, 130), (50, 2200)])


def build_part(rng, form, shape, dtype, *, is_exact=False, is_compound=False):
    """Return a score part and its queries. With `is_exact`, values are small integers, so no sum is rounded."""
    n_dimensions = rng.choice([1, 5, 33])
    queries, items = (generate_random_matrix(rng, n, n_dimensions, rng.choice([0.2, 1]), is_exact) for n in shape)
    items = items if is_exact else items / 3  # not representable in float32
    queries, items = queries.astype(np.float32 if form == "columns" else dtype), items.astype(dtype)
    requires_sparse_queries = form == "columns" or (is_compound and form != "dense")
    if requires_sparse_queries or rng.random() < 0.5:
        queries = CSRMatrix.from_dense(queries)
    if form == "columns":
        stored_items = np.flatnonzero(rng.random(len(items)) < rng.choice([0, 0.5, 1])).astype(np.int32)
        return DenseColumns(items[stored_items].T.astype(np.float32, order="C"), stored_items, len(items)), queries
    if form == "postings":
        return Postings(CSRMatrix.from_dense(items.T)), queries
    if form == "sparse":
        return CSRMatrix.from_dense(items), queries
    return np.asfortranarray(items) if is_compound and rng.random() < 0.3 else items, queries


def build_item_vectors(rng, vectors):
    scoreable = rng.random(count_items(vectors)) < 0.8 if rng.random() < 0.7 else None
    return ItemVectors(vectors, scoreable, rng.random() < 0.3)


def build_member(rng, forms, shape, dtype, *, is_exact=False, is_compound=False):
    options = {"is_exact": is_exact, "is_compound": is_compound or len(forms) == 2}
    parts, queries = zip(*(build_part(rng, form, shape, dtype, **options) for form in forms), strict=True)
    if len(forms) == 1:
        return build_item_vectors(rng, parts[0]), queries[0]
    return build_item_vectors(rng, ScoreSum(*parts)), StackedQueries(queries)


def build_blend(rng, forms, shape, dtype, *, is_exact=False):
    members, queries = zip(
        *(build_member(rng, parts, shape, dtype, is_exact=is_exact, is_compound=True) for parts in forms), strict=True
    )
    divisor = 4 if is_exact else 7
    mix = (rng.integers([1, -3, 0], [4, 3, 3], (shape[0], len(members), 3)) / divisor).astype(np.float32)
    item_weights = tuple(rng.integers(5, size=shape[1]) / divisor if rng.random() < 0.6 else None for _ in members)
    blend = Blend(members, item_weights[: rng.integers(len(members) + 1)])
    return build_item_vectors(rng, blend), StackedQueries((*queries, mix))


def build_candidates(row_sizes, items):
    return CSRMatrix(compute_offsets(np.array(row_sizes, int)), np.array(items, np.int32), np.empty(0), 0)


def sample_candidates(rng, n_queries, n_items):
    """Return unsorted candidates with repeats, empty rows and out-of-range items."""
    row_sizes = rng.choice([0, 3, 60], n_queries, p=[0.1, 0.2, 0.7])
    return build_candidates(row_sizes, rng.integers(-1, n_items + 1, row_sizes.sum()))


def assert_matches_search(retriever, queries, candidates):
    n_items = count_items(retriever.items.vectors)
    top = retriever.search(queries, n_items, Filters(), 1)
    all_scores = np.full((len(queries), n_items + 2), np.nan, top.scores.dtype)
    np.put_along_axis(all_scores, top.indices, np.where(top.indices >= 0, top.scores, np.nan), axis=1)
    expected = all_scores[candidates.compute_row_indices(), candidates.indices]
    for threads in (1, 3):
        actual = retriever.score_candidates(queries, candidates, threads)
        assert actual.dtype == retriever.dtype
        np.testing.assert_array_equal(actual, expected, strict=True)
        np.testing.assert_array_equal(np.signbit(actual), np.signbit(expected))


@given(random_generators, member_forms, all_shapes, st.booleans())
def test_member_scores_are_bit_identical_to_search(level, dtype, tiny_chunks, rng, forms, shape, is_cosine):
    items, queries = build_member(rng, forms, shape, dtype)
    assert_matches_search(ExactRetriever(items, is_cosine=is_cosine), queries, sample_candidates(rng, *shape))


@given(random_generators, blend_forms, all_shapes)
def test_blend_scores_are_bit_identical_to_search(level, dtype, tiny_chunks, rng, forms, shape):
    items, queries = build_blend(rng, forms, shape, dtype)
    assert_matches_search(ExactRetriever(items), queries, sample_candidates(rng, *shape))


@settings(max_examples=25)
@given(random_generators, blend_forms, small_shapes, st.booleans())
def test_scores_match_reference(level, dtype, rng, forms, shape, is_blend):
    build_case = build_blend if is_blend else build_member
    items, queries = build_case(rng, forms if is_blend else forms[0], shape, dtype, is_exact=True)
    candidates = sample_candidates(rng, *shape)
    actual = ExactRetriever(items).score_candidates(queries, candidates, 2)
    np.testing.assert_allclose(actual, reference.score_candidates(items, queries, candidates), rtol=1e-6)


@pytest.mark.parametrize("positive_only", [False, True])
def test_underflow_matches_search(level, positive_only):
    vectors = np.array([[-1e-30], [1e-30], [1e-10], [1]], np.float32)
    retriever = ExactRetriever(ItemVectors(vectors, None, positive_only))
    assert_matches_search(retriever, vectors[1:2], build_candidates([4], range(4)))


def test_non_finite_values_match_search(level):
    vectors = np.array([[np.nan, 1], [np.inf, 1], [-np.inf, 1], [1, 1]], np.float32)
    queries = np.array([[1, 1], [0, 1]], np.float32)
    retriever = ExactRetriever(ItemVectors(ScoreSum(vectors, np.ones((4, 2), np.float16))))
    assert_matches_search(retriever, StackedQueries((queries, queries)), build_candidates([4, 4], [*range(4)] * 2))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("n_second_items", [0, 5, 30])
def test_parts_with_unequal_item_counts_match_search(level, form, n_second_items):
    rng = np.random.default_rng(0)
    first, first_queries = build_part(rng, "dense", (1, 20), "float32")
    second, second_queries = build_part(rng, form, (1, n_second_items), "float32", is_compound=True)
    candidates, mix = build_candidates([21], range(21)), np.ones((1, 2, 3), np.float32)
    retriever = ExactRetriever(ItemVectors(ScoreSum(first, second)))
    assert_matches_search(retriever, StackedQueries((first_queries, second_queries)), candidates)
    retriever = ExactRetriever(ItemVectors(Blend((ItemVectors(first), ItemVectors(second)))))
    assert_matches_search(retriever, StackedQueries((first_queries, second_queries, mix)), candidates)


@pytest.mark.parametrize("query_shape", [(1, 2), (1, 4), (2, 3)])
def test_mismatched_query_shape_raises(query_shape):
    retriever = ExactRetriever(ItemVectors(np.ones((5, 3), np.float32)))
    with pytest.raises(InputError, match="candidates has 1 rows and items have 3 dimensions"):
        retriever.score_candidates(np.ones(query_shape, np.float32), build_candidates([1], [0]), 1)


def test_allocation_is_independent_of_item_count(dtype):
    rng, n_items = np.random.default_rng(0), 100_000
    items, queries = build_blend(rng, [FORMS[:2], FORMS[2:]], (1, n_items), dtype)
    candidates = build_candidates([100], rng.integers(n_items, size=100))
    ExactRetriever(items).score_candidates(queries, candidates, 1)  # imports the compiled module
    tracemalloc.start()
    try:
        ExactRetriever(items).score_candidates(queries, candidates, 1)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < n_items / 2
