import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from recfast.kernels.linalg.matrices import CSRMatrix
from recfast.kernels.search.filters import Filters, ItemSelection
from recfast.kernels.search.item_vectors import Blend, DenseColumns, ItemVectors, Postings, ScoreSum, StackedQueries
from recfast.kernels.search.layouts.tiled import MemberLayout
from recfast.kernels.search.retriever import ExactRetriever
from recfast.reference.search import blend as reference

from support import generate_random_matrix, random_generators

PART_TYPES = st.lists(st.sampled_from(["dense", "sparse", "postings", "columns"]), min_size=1, max_size=2)
SHAPES = st.sampled_from([(1, 1), (3, 64), (7, 130), (50, 2200)])


def make_member(rng, part_types, n_queries, n_items):
    """Return item vectors, queries and their exact scores."""
    parts, components, scores = [], [], 0
    for part_type in part_types:
        queries, items = (
            generate_random_matrix(rng, n, 5, 0.6, integer_valued=True).astype(np.float32) for n in (n_queries, n_items)
        )
        kept = np.flatnonzero(rng.random(n_items) < rng.choice([0.5, 1])).astype(np.int32)
        items[np.setdiff1d(np.arange(n_items), kept)] = 0
        layouts = {
            "dense": items,
            "sparse": CSRMatrix.from_dense(items),
            "postings": Postings(CSRMatrix.from_dense(items.T)),
        }
        parts.append(layouts.get(part_type, DenseColumns(items[kept].T.copy(), kept, n_items)))
        components.append(queries if part_type == "dense" else CSRMatrix.from_dense(queries))
        scores = scores + queries @ items.T
    vectors, queries = (
        (ScoreSum(*parts), StackedQueries(tuple(components))) if len(part_types) == 2 else (parts[0], components[0])
    )
    return ItemVectors(vectors, rng.random(n_items) < 0.8, rng.random() < 0.3), queries, scores.tolist()


def assert_row_matches(top, row, expected, excluded):
    best = sorted((item for item in expected if item != excluded), key=lambda item: -expected[item])[:9]
    assert top.indices[row, : top.counts[row]].tolist() == best
    np.testing.assert_allclose(top.scores[row, : len(best)], [expected[item] for item in best], rtol=1e-6)


@settings(max_examples=25)
@given(random_generators, PART_TYPES, SHAPES)
def test_one_member_matches_reference(level, rng, part_types, shape):
    items, queries, scores = make_member(rng, part_types, *shape)
    top, moments = (
        ExactRetriever(items).search(queries, 9, Filters(), 2),
        MemberLayout(items, 1).compute_moments(queries, 2),
    )
    for row in (0, shape[0] - 1):
        assert_row_matches(
            top, row, reference.blend_scores([scores[row]], [items.scoreable], [items.positive_only], [(1, 0, 1)]), None
        )
        expected = reference.compute_moments(scores[row], items.scoreable)
        np.testing.assert_allclose(moments[row], expected, atol=1e-6)


@settings(max_examples=25)
@given(random_generators, st.lists(PART_TYPES, min_size=1, max_size=3), SHAPES)
def test_a_blend_matches_reference(level, rng, members, shape):
    items, queries, scores = zip(*(make_member(rng, part_types, *shape) for part_types in members), strict=True)
    mix = rng.integers([1, -3, 0], [4, 3, 3], (shape[0], len(members), 3)).astype(np.float32)
    excluded = rng.integers(shape[1], size=(shape[0], 1), dtype=np.int32)
    item_weights = tuple(rng.choice([0, 0.25, 1], shape[1]) if rng.random() < 0.5 else None for _ in members)
    retriever = ExactRetriever(ItemVectors(Blend(items, item_weights)))
    top = retriever.search(StackedQueries((*queries, mix)), 9, Filters(excluded=(ItemSelection(excluded),)), 2)
    _, scoreable, positive_only = zip(*items, strict=True)
    scoreable = [
        mask * (1 if weights is None else weights) for mask, weights in zip(scoreable, item_weights, strict=True)
    ]
    for row in (0, shape[0] - 1):
        expected = reference.blend_scores(
            [member_scores[row] for member_scores in scores], scoreable, positive_only, mix[row].tolist()
        )
        assert_row_matches(top, row, expected, excluded[row, 0])


def test_lanes_and_postings_are_bit_identical(level):
    rng = np.random.default_rng(0)
    queries, items = (
        CSRMatrix.from_dense(generate_random_matrix(rng, n, 70, 0.4).astype(np.float32)) for n in (107, 2500)
    )
    by_row, inverted = (ItemVectors(form) for form in (items, Postings(items.transpose())))
    assert MemberLayout(by_row, 1)._should_use_lanes(queries[:48])
    np.testing.assert_array_equal(*(MemberLayout(form, 1).compute_moments(queries, 1) for form in (by_row, inverted)))
    mixed = StackedQueries((queries, np.ones((len(queries), 1, 3), np.float32)))
    results = (
        ExactRetriever(ItemVectors(Blend((form,)))).search(mixed, 9, Filters(), 1) for form in (by_row, inverted)
    )
    np.testing.assert_equal(*results)


@given(st.lists(st.integers(0, 9999), min_size=1, max_size=6, unique=True))
def test_skipping_empty_tiles_does_not_change_moments(level, items):
    identity = CSRMatrix.from_one_hot(np.arange(10_000), 10_000, np.dtype(np.float32))
    member, queries = MemberLayout(ItemVectors(Postings(identity)), 1), np.zeros((2, 10_000), np.float32)
    queries[:, items] = 1 / np.arange(1, len(items) + 1)
    alone, batched = (member.compute_moments(CSRMatrix.from_dense(rows), 1) for rows in (queries[:1], queries))
    assert alone[0].tolist() == batched[0].tolist()
    assert alone[0][0] == pytest.approx(queries[0].mean(), abs=1e-6)
