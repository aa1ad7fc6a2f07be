import tracemalloc
from functools import partial

import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy import sparse

import recfast as rf
from recfast.kernels.linalg.norms import compute_row_norms
from recfast.kernels.search.filters import Filters
from recfast.kernels.search.item_vectors import ItemVectors
from recfast.kernels.search.layouts import sparse as sparse_layouts
from recfast.kernels.search.retriever import ExactRetriever

from support import TOLERANCE, X, boundary_sizes, generate_random_matrix, random_generators

FORMS = [np.asarray, sparse.csr_array]
forms, metrics = st.sampled_from(FORMS), st.sampled_from(["cosine", "dot"])


@st.composite
def draw_search_arguments(draw, integer_valued):
    rng, n_queries = draw(random_generators), draw(st.sampled_from([0, 1, 2, 7, 13, 35]))
    n_items, width, density = draw(boundary_sizes), draw(boundary_sizes), draw(st.sampled_from([0.1, 1.0]))
    return {
        "queries": draw(forms)(generate_random_matrix(rng, n_queries, width, density, integer_valued)),
        "items": draw(forms)(generate_random_matrix(rng, n_items, width, density, integer_valued)),
        "k": draw(st.sampled_from([1, 2, 5, 20, 140])),
        "exclude": sparse.csr_array(rng.random((n_queries, n_items)) < 0.3) if draw(st.booleans()) else None,
        "allow": rng.random(n_items) < 0.7 if draw(st.booleans()) else None,
    }


@given(draw_search_arguments(integer_valued=True), random_generators, st.sampled_from([0.02, 0.5]))
def test_allow_lists_per_query_and_per_search_match_reference(level, dtype, tiny_chunks, search, rng, density):
    items, mask = search.pop("items"), search.pop("allow")
    shape = search["queries"].shape[0], items.shape[0]
    index, reference_index = (
        rf.TopKIndex(items, "dot", allow=mask, dtype=dtype),
        rf.reference.TopKIndex(items, "dot", allow=mask),
    )
    for allow in (sparse.csr_array(rng.random(shape) < density), rng.random(shape[1]) < density):
        assert_results_equal(index.search(**search, allow=allow), reference_index.search(**search, allow=allow))


def assert_results_equal(actual, expected):
    for actual_array, expected_array in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(actual_array, expected_array)


@given(draw_search_arguments(integer_valued=True))
def test_exact_scores_and_ties_match_reference(level, dtype, tiny_chunks, search):
    expected = rf.reference.top_k(**search, metric="dot")
    assert_results_equal(rf.top_k(**search, metric="dot", dtype=dtype, threads=3), expected)
    items, allow = search["items"], search["allow"]
    for index in (
        rf.TopKIndex(items, "dot", allow=allow, dtype=dtype),
        rf.reference.TopKIndex(items, "dot", allow=allow),
    ):
        assert_results_equal(index.search(search["queries"], search["k"], search["exclude"]), expected)


@given(draw_search_arguments(integer_valued=False), metrics)
def test_rounded_scores_match_reference(level, dtype, search, metric):
    result = rf.top_k(**search, metric=metric, dtype=dtype)
    ranking = rf.reference.top_k(**search | {"k": 140}, metric=metric)
    assert result.scores.dtype == dtype
    np.testing.assert_array_equal(result.counts, np.minimum(ranking.counts, search["k"]))
    tolerance = TOLERANCE[dtype] * (1 + np.abs(ranking.scores[ranking.indices >= 0]).max(initial=0))
    np.testing.assert_allclose(result.scores, ranking.scores[:, : search["k"]], rtol=0, atol=tolerance)
    for row, count in enumerate(result.counts):
        score_by_item = dict(zip(ranking.indices[row], ranking.scores[row], strict=True))
        expected_scores = [score_by_item.pop(item) for item in result.indices[row, :count]]
        np.testing.assert_allclose(expected_scores, result.scores[row, :count], rtol=0, atol=tolerance)


@pytest.mark.parametrize("k", [1, 10, 300, 3001])
@pytest.mark.parametrize("form", FORMS)
def test_early_termination_is_exact(level, dtype, form, k):
    rng = np.random.default_rng(k)
    items = generate_random_matrix(rng, 3001, 9, integer_valued=True) * np.floor(rng.pareto(2, (3001, 1)) + 1)
    queries, seen = generate_random_matrix(rng, 205, 9, integer_valued=True), rng.random((205, 3001)) < 0.1
    scores = np.where(seen, -np.inf, queries @ items.T)
    best = np.argsort(-scores, kind="stable")[:, :k]
    best_scores = np.take_along_axis(scores, best, axis=1)
    result = rf.top_k(queries, form(items), k, "dot", sparse.csr_array(seen), dtype=dtype)
    assert_results_equal(result[:2], (np.where(best_scores > -np.inf, best, -1), best_scores))


@pytest.mark.parametrize("metric", ["cosine", "dot"])
@pytest.mark.parametrize("form", FORMS)
def test_results_are_bit_identical_across_batches_and_layouts(level, dtype, tiny_chunks, form, metric):
    rng = np.random.default_rng(0)
    queries, items = generate_random_matrix(rng, 70, 37), generate_random_matrix(rng, 700, 37, 0.5)
    items[400:] = items[:300] * (1 + np.finfo(dtype).eps * rng.integers(3, size=(300, 1)))  # within rounding
    items = form(items)
    batch, index = rf.top_k(queries, items, 9, metric, dtype=dtype, threads=1), rf.TopKIndex(items, metric, dtype=dtype)
    for threads in (2, 7):
        assert_results_equal(index.search(queries, 9, threads=threads), batch)
    for row, query in enumerate(queries):
        expected = [array[row : row + 1] for array in batch]
        assert_results_equal(index.search(query, 9), expected)
        assert_results_equal(rf.top_k(query, items, 9, metric, dtype=dtype), expected)


def test_short_queries_use_the_inverted_index_and_long_batches_do_not(level):
    items = rf.kernels.linalg.conversion.as_sparse(
        "items", sparse.random(5000, 200, 0.1, random_state=0), np.dtype("float32")
    )
    layout, queries = sparse_layouts.SparseRowLayout(items, True, None, True, 1), np.ones((64, 200), np.float32)
    assert layout.plan_search(np.eye(64, 200, dtype=np.float32), 10).queries_per_pass == 1
    assert layout.plan_search(queries, 10).queries_per_pass > 1


@pytest.mark.parametrize("metric", ["cosine", "dot"])
@pytest.mark.parametrize("form", FORMS)
def test_ties_are_broken_by_lower_index(level, form, metric):
    rng = np.random.default_rng(1)
    items = np.tile(generate_random_matrix(rng, 3, 19), (200, 1))
    result = rf.top_k(generate_random_matrix(rng, 20, 19), form(items), 50, metric)
    np.testing.assert_array_equal(result.indices, result.indices[:, :1] % 3 + 3 * np.arange(50))
    assert (result.scores == result.scores[:, :1]).all()


@pytest.mark.parametrize("k", [3, 6])
def test_seen_items_are_removed_and_the_rest_is_padding(k):
    result = rf.top_k(X, np.eye(4), k, exclude=sparse.csr_array(X))
    assert result.indices[0].tolist() == [3] + [-1] * (k - 1)
    assert result.scores[0].tolist() == [0] + [-np.inf] * (k - 1)
    assert result.counts.tolist() == [1, 1, 2]


def test_stored_zeros_and_duplicate_entries_are_excluded():
    seen = sparse.csr_array(([0.0, 1.0, -1.0], [0, 1, 1], [0, 3]), shape=(1, 3))
    assert rf.top_k([1], np.ones((3, 1)), 3, exclude=seen).indices.tolist() == [[2, -1, -1]]


@pytest.mark.parametrize("form", FORMS)
def test_orthogonal_vectors_score_zero(form):
    assert_results_equal(rf.top_k(form([[1, 0]]), form([[0, 1]]), 1), ([[0]], [[0]], [1]))


@pytest.mark.parametrize("metric", ["cosine", "dot"])
@pytest.mark.parametrize("form", FORMS)
def test_index_copies_its_items(form, metric):
    items = form(np.eye(3, dtype=np.float32))
    index = rf.TopKIndex(items, metric)
    (items.indices if sparse.issparse(items) else items)[:] = 10**6
    assert index.search([0, 1, 0], 1).indices.tolist() == [[1]]


@pytest.mark.parametrize("n_queries", [1, 20])
def test_cosine_is_correct_at_extreme_magnitudes(level, n_queries):
    items = np.array([[1, 0], [3e38, 3e38], [1e-40, 2e-40], [0, 0], [-3e38, -3e38]])
    result = rf.top_k(np.full((n_queries, 2), 1e-30), items, 5)
    assert result.indices[0].tolist() == [1, 2, 0, 3, 4]
    np.testing.assert_allclose(result.scores[0], [1, 0.9487, 0.7071, 0, -1], atol=1e-4)


def test_memory_scales_with_results_and_not_with_all_scores():
    rng = np.random.default_rng(0)
    queries, items = rng.random((3000, 2), np.float32), rng.random((100_000, 2), np.float32)
    tracemalloc.start()
    rf.top_k(queries, items, 10, "dot")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10e6  # the scores would take 1.2 GB


@pytest.mark.parametrize("n_queries", [1, 20])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("value", [np.nan, np.inf, -1e39])
def test_non_finite_values_raise_with_the_row_index(form, n_queries, value):
    finite, non_finite = np.ones((n_queries, 3)), np.ones((n_queries, 3))
    non_finite[-1, 1] = value
    with pytest.raises(rf.InputError, match=f"row {n_queries - 1} of queries"):
        rf.top_k(form(non_finite), form(finite), 1)
    with pytest.raises(rf.InputError, match=f"row {n_queries - 1} of items"):
        rf.top_k(form(finite), form(non_finite), 1)
    with pytest.raises(rf.InputError, match="can overflow float32"):
        rf.top_k(form(finite * 1e20), form(finite * 1e20), 1, "dot")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"k": 0}, "k must be at least 1"),
        ({"k": 2.0}, "k must be an integer"),
        ({"k": 2**31 - 200, "queries": np.ones((10_000, 4))}, "the lists would take"),
        ({"threads": 0}, "threads must be at least 1"),
        ({"metric": "euclid"}, "metric must be one of"),
        ({"dtype": "int32"}, "dtype must be float32 or float64"),
        ({"queries": np.ones((2, 3))}, "queries have 3 dimensions but items have 4"),
        ({"queries": np.ones((2, 2, 4))}, "queries must be a matrix"),
        ({"queries": [[1, 2], [3]]}, "queries is not an array of numbers"),
        ({"items": np.eye(4) * 1j}, "items must hold real numbers"),
        ({"items": sparse.coo_array((2**31 + 5, 4))}, "the limit is"),
        ({"exclude": X}, "exclude must be a SciPy sparse matrix"),
        ({"exclude": sparse.csr_array(X.T)}, "exclude has shape"),
        ({"allow": [0, 1, 2, 3]}, "one boolean per item"),
        ({"allow": [True]}, "allow has 1 values"),
    ],
)
def test_invalid_arguments_raise(overrides, message):
    with pytest.raises(rf.RecfastError, match=message):
        rf.top_k(**{"queries": X, "items": np.eye(4), "k": 2} | overrides)


def search_each_layout(queries, items, k, metric, dtype):
    """Yield a call for each way to search dense and sparse items: few queries, a packed batch, and an index."""
    queries, items = np.asarray(queries), np.asarray(items)
    for form in FORMS:
        yield partial(rf.top_k, form(queries), form(items), k, metric, dtype=dtype)
        yield partial(rf.top_k, np.tile(queries, (64, 1)), form(items), k, metric, dtype=dtype)
        yield partial(rf.TopKIndex(form(items), metric, dtype=dtype).search, queries, k)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("k", [1, 3, 45])
def test_cosines_are_bounded_and_clipped_ties_are_in_index_order(level, dtype, form, k):
    rng = np.random.default_rng(0)
    queries = rng.standard_normal((70, 37))
    items = np.repeat(queries, 40, axis=0) * rng.uniform(0.5, 2, (2800, 1)) * np.repeat([1, -1] * 35, 40)[:, None]
    allow = sparse.csr_array(np.repeat(np.eye(70), 40, axis=1))
    index = rf.TopKIndex(form(items), dtype=dtype)
    top = index.search(queries, k, allow=allow)
    indices, scores = top.indices[:, :40], top.scores[:, :40]
    assert (scores.max(), scores.min() >= -1, scores.min() < -0.999) == (1, True, True)
    assert (np.lexsort((indices, -scores)) == np.arange(min(k, 40))).all()
    assert (top.scores[:, 40:] == -np.inf).all()
    for row, query in enumerate(queries):
        assert_results_equal(index.search(query, k, allow=allow[[row]]), top.select(slice(row, row + 1)))
        assert_results_equal(
            rf.top_k(query, form(items), k, allow=allow[[row]], dtype=dtype), top.select(slice(row, row + 1))
        )


@pytest.mark.parametrize("form", FORMS)
def test_self_cosine_is_at_most_one(level, dtype, form):
    vectors = form(np.random.default_rng(0).standard_normal((200, 37)))
    assert rf.top_k(vectors, vectors, 2, dtype=dtype).scores.max() == 1
    assert max(rf.top_k(vectors[[row]], vectors, 2, dtype=dtype).scores.max() for row in range(200)) == 1
    assert rf.reference.top_k(vectors[:30], vectors[:30], 2).scores.max() == 1


def test_retriever_clips_only_cosines_and_accepts_underflow(level):
    vectors = compute_row_norms(
        "items", np.random.default_rng(0).standard_normal((200, 37), np.float32), normalize=True
    )[0]
    assert ExactRetriever(ItemVectors(vectors)).search(vectors, 2, Filters(), 1).scores.max() > 1
    assert ExactRetriever(ItemVectors(vectors), is_cosine=True).search(vectors, 2, Filters(), 1).scores.max() == 1
    tiny = vectors * np.float32(2**-100)
    assert not ExactRetriever(ItemVectors(tiny)).search(tiny, 2, Filters(), 1).scores.any()


@pytest.mark.parametrize(
    ("queries", "items", "k"),
    [
        (lambda tiny: [[tiny, tiny]], lambda tiny: [[tiny, 0], [2 * tiny, 0], [3 * tiny, 0]], 2),
        (lambda tiny: [[-tiny, 0]], lambda tiny: [[3 * tiny, 0], [2 * tiny, 0]], 1),
        (lambda tiny: [[1, 1], [0, 0], [tiny, 0]], lambda tiny: [[tiny, 0], [2 * tiny, 0]], 1),
        (lambda tiny: [[tiny, 0]], lambda tiny: [[1, 0], [-1, 0], [tiny, 0], [2 * tiny, 0]], 4),
        (lambda tiny: [[tiny, 0]], lambda tiny: [[0, 0], [0, 1], [tiny, 0]], 1),
        (lambda tiny: [[1, 0, tiny]], lambda tiny: [[0, 1, tiny], [0, 1, 2 * tiny]], 1),
    ],
    ids=["all", "negative", "one query", "some items", "unlisted item", "some dimensions"],
)
@pytest.mark.parametrize("padding", [0, 40])
def test_dot_product_underflow_raises(level, dtype, queries, items, k, padding):
    tiny = {"float32": 1e-30, "float64": 1e-200}[dtype]
    queries, items = (np.tile(build(tiny), (1, 1 + padding)) for build in (queries, items))
    for search in search_each_layout(queries, items, k, "dot", dtype):
        with pytest.raises(rf.InputError, match=f"row {len(queries) - 1} of queries underflow {dtype}.*scale"):
            search()


@pytest.mark.parametrize(
    ("queries", "items", "expected"),
    [
        ([[0, 0]], [[1e-30, 0], [2e-30, 0]], [0, 1]),
        ([[1e-30, 0]], [[0, 0], [0, 0]], [0, 1]),
        ([[1e-30, 0]], [[0, 1e-30], [0, 0], [1, 0]], [2, 0, 1]),
        ([[1e-30, 0]], [[1e-30, 0], [1, 0], [2, 0]], [2, 1]),
        ([[1e-20, 0]], [[1e-20, 0], [2e-20, 0]], [1, 0]),
        ([[1, 1e-60]], [[1e-60, 0], [1, 1e-60], [2, 0]], [2, 1]),
    ],
)
def test_zero_vectors_and_harmless_underflow_are_accepted(level, queries, items, expected):
    for search in search_each_layout(queries, items, len(expected), "dot", "float32"):
        assert search().indices[0].tolist() == expected


def test_an_excluded_item_cannot_underflow():
    exclude = sparse.csr_array([[0, 0, 0], [0, 0, 1]])
    top = rf.top_k([[1, 0], [1e-30, 0]], [[0, 1], [1, 0], [1e-30, 0]], 2, "dot", exclude)
    assert top.indices.tolist() == [[1, 2], [1, 0]]


def test_values_below_the_float32_range(level):
    normal, tiny = np.array([[1.0, 0], [3, 4]]), np.array([[1e-60, 0], [3e-45, 4e-45]])
    for search in search_each_layout(tiny[::-1], tiny, 2, "cosine", "float32"):
        np.testing.assert_allclose(search().scores[:2], [[1, 0.6], [1, 0.6]], rtol=1e-6)
    for name, queries, items in (("queries", tiny, normal), ("items", normal, tiny)):
        for search in search_each_layout(queries, items, 2, "dot", "float32"):
            with pytest.raises(rf.InputError, match=f"row 0 of {name} underflows float32.*dtype=np.float64"):
                search()


@pytest.mark.parametrize("size", [5e-324, 1e-320, 1e-310, 1e-200, 1e200])
def test_float64_cosine_is_independent_of_scale(level, size):
    queries, items = np.array([[1, 2]]) * size, np.array([[1, 0], [1, 1]]) * size
    for search in (
        *search_each_layout(queries, items, 2, "cosine", "float64"),
        partial(rf.reference.top_k, queries, items, 2),
    ):
        np.testing.assert_allclose(search().scores[0], [3 / 10**0.5, 1 / 5**0.5], rtol=1e-12)
