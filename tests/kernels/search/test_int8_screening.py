"""int8 screening must be bit-identical to the float kernel, including on data that loosens its bounds."""

import numpy as np
import pytest
from scipy import sparse

import recfast as rf
from recfast.kernels import simd
from recfast.kernels.search.layouts import dense as dense_layouts

N_ITEMS = 2600


def scale_one_dimension(rng, rows):
    rows[:, 3] *= 1e4
    return rows


DISTORTIONS = {
    "none": lambda rng, rows: rows,
    "varied norms": lambda rng, rows: rows * rng.lognormal(0, 2, (len(rows), 1)),
    "ties": lambda rng, rows: rows[rng.integers(5, size=len(rows))],
    "near ties": lambda rng, rows: rows[0] + rows * 1e-6,
    "some near ties": lambda rng, rows: rows[rng.integers(20, size=len(rows))] + rows * 1e-4,
    "a shared offset": lambda rng, rows: rows + 30,
    "an outlier dimension": scale_one_dimension,
    "zero rows": lambda rng, rows: rows * (rng.random((len(rows), 1)) < 0.5),
    "equal magnitudes": lambda rng, rows: np.sign(rows),
    "tiny": lambda rng, rows: rows * 1e-11,
    "underflowing": lambda rng, rows: rows * 10.0 ** rng.integers(-44, 1, (len(rows), 1)),
    "huge": lambda rng, rows: rows * 1e10,
}


@pytest.fixture
def assert_screening_is_exact(level, monkeypatch):
    if not simd.has_int8_kernels():
        pytest.skip("this SIMD level has no int8 kernels")
    monkeypatch.setattr(dense_layouts, "MIN_ITEMS_PER_RESULT_FOR_SCREENING", 8)
    monkeypatch.setattr("recfast.kernels.search.retriever.MIN_BATCH_SIZE_FOR_PACKING", 1)
    # Models search without the underflow check.
    monkeypatch.setattr("recfast.kernels.search.top_k._check_score_underflow", lambda *_: None)

    def compare_kernels(queries, items, *arguments, **options):
        arguments = np.float32(queries), np.float32(items), *arguments
        screened = rf.top_k(*arguments, **options)
        with monkeypatch.context() as patch:
            patch.setattr(dense_layouts, "MIN_DIMENSIONS_FOR_SCREENING", 10**6)
            for actual, expected in zip(screened, rf.top_k(*arguments, **options), strict=True):
                np.testing.assert_array_equal(actual, expected)

    return compare_kernels


@pytest.mark.parametrize("width", [24, 37, 200])
@pytest.mark.parametrize("name", DISTORTIONS)
def test_screened_results_are_bit_identical(assert_screening_is_exact, name, width):
    rng = np.random.default_rng(width)
    items, queries = rng.standard_normal((N_ITEMS, width)), rng.standard_normal((21, width))
    items = DISTORTIONS[name](rng, items)
    for query_rows in (queries, DISTORTIONS[name](rng, queries.copy())):
        for k, metric in ((1, "dot"), (10, "cosine"), (10, "dot"), (100, "dot")):
            assert_screening_is_exact(query_rows, items, k, metric)


@pytest.mark.parametrize("density", [0, 0.002, 0.5])
def test_screened_results_are_bit_identical_with_filters(assert_screening_is_exact, density):
    rng = np.random.default_rng(0)
    items, queries = rng.standard_normal((N_ITEMS, 32)), rng.standard_normal((21, 32))
    selection = sparse.csr_array(rng.random((21, N_ITEMS)) < density)
    assert_screening_is_exact(queries, items, 10, "dot", selection, allow=rng.random(N_ITEMS) < density)
    assert_screening_is_exact(queries, items, 10, "dot", allow=selection)


def test_random_data_is_screened_and_ties_fall_back_to_floats(assert_screening_is_exact):
    rng = np.random.default_rng(0)
    items, queries = rng.standard_normal((8 * N_ITEMS, 32)), rng.standard_normal((21, 32))
    for rows, layouts in (
        (items, {"_int8_panels"}),
        (DISTORTIONS["ties"](rng, items), {"_int8_panels", "_float_panels"}),
    ):
        index = rf.TopKIndex(rows, "dot")
        index.search(queries, 10)
        assert vars(index._layout).keys() & {"_int8_panels", "_float_panels"} == layouts
