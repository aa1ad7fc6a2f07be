from unittest import mock

import numpy as np
from hypothesis import given, strategies as st
from scipy import sparse

from recfast.kernels import indexing
from recfast.kernels.linalg.conversion import as_sparse
from recfast.kernels.linalg.matrices import CSRMatrix
from recfast.reference import indexing as reference

from support import generate_random_matrix, random_generators


@given(random_generators, st.integers(0, 900), st.sampled_from([3, 500, 2**64]), st.sampled_from([np.int64, np.uint64]))
def test_factorize_matches_reference(tiny_chunks, rng, n, value_range, dtype):
    values = rng.integers(value_range, size=n, dtype=np.uint64).view(dtype)
    assert tuple(array.tolist() for array in indexing.factorize(values, 3)) == reference.factorize(values)


@given(random_generators, st.integers(0, 300), st.integers(1, 40), st.booleans())
def test_argsort_by_key_matches_reference(tiny_chunks, rng, n, n_keys, has_tie_order):
    keys, tie_order = rng.integers(n_keys, size=n, dtype=np.int32), rng.permutation(n) if has_tie_order else None
    result = indexing.argsort_by_key(keys, n_keys, tie_order=tie_order, threads=3)
    assert tuple(array.tolist() for array in result) == reference.argsort_by_key(keys, n_keys, tie_order=tie_order)


@given(random_generators, st.sampled_from([0, 0.2, 1]))
def test_contains_matches_reference(rng, density):
    matrix = sparse.csr_array(generate_random_matrix(rng, 6, 21, density))
    rows, columns = rng.integers(-1, 6, 99), rng.integers(-1, 21, 99)
    assert as_sparse("matrix", matrix, None).contains(rows, columns).tolist() == reference.contains_pairs(
        matrix, rows, columns
    )


@given(random_generators, st.sampled_from([0, 1, 40]), st.sampled_from(["bool", "int16", "float32", "float64"]))
def test_csr_indexing_and_transpose_match_numpy(tiny_chunks, rng, n_rows, value_type):
    matrix = (rng.integers(3, size=(n_rows, 5)) * (rng.random((n_rows, 1)) < 0.8)).astype(value_type)
    rows, row_indices = CSRMatrix.from_dense(matrix), rng.integers(-1, n_rows, 9)
    np.testing.assert_array_equal(rows.transpose(3).to_dense(), matrix.T)
    np.testing.assert_array_equal(rows[row_indices].to_dense(), np.vstack([matrix, np.zeros(5)])[row_indices])
    np.testing.assert_array_equal(rows.take_columns(np.array([1, 4])).to_dense(), matrix[:, [1, 4]])
    np.testing.assert_array_equal(
        rows.count_product_terms(rows.transpose()), (matrix != 0) @ np.count_nonzero(matrix, axis=0)
    )


@given(random_generators, st.sampled_from([0, 5, 700]), st.sampled_from([np.int32, np.int64]))
def test_factorize_strings_matches_reference(rng, n, value_type):
    """The strings differ in at most one byte, at any index and any length."""
    strings = [(b"a" * rng.integers(size + 1) + b"\0").ljust(size, b"a")[:size] for size in rng.integers(35, size=n)]
    chunks = [
        (np.cumsum([2, *map(len, part)]).astype(value_type), np.frombuffer(b"".join([b"..", *part]), np.uint8))
        for part in (strings[: n // 3], strings[n // 3 :])
    ]
    distinct, codes = indexing.factorize_strings(chunks)
    assert (distinct, codes.tolist()) == reference.factorize_strings(strings)


@given(st.text(max_size=12), st.lists(st.text("ab\xff\u0100", max_size=4)), st.integers(1, 4), st.booleans())
def test_factorize_strings_merges_partitions_and_presorts(prefix, suffixes, threads, presort):
    strings = [(prefix + suffix).encode() for suffix in suffixes]
    chunk = np.cumsum([0, *map(len, strings)]), np.frombuffer(b"".join(strings), np.uint8)
    with mock.patch.object(indexing, "MIN_ROWS_PER_PARTITION", 2):
        distinct, codes = indexing.factorize_strings([chunk, chunk], threads, presort)
    expected = reference.factorize_strings(strings)[0]
    assert distinct == (sorted(expected) if presort else expected)
    assert [distinct[code].encode() for code in codes] == strings * 2


@given(random_generators, st.integers(1, 200), st.sampled_from([np.float32, np.float64]))
def test_accumulate_amounts_matches_reference(rng, n_events, dtype):
    weights, is_last = (rng.integers(-8, 9, n_events) / 4).astype(dtype), rng.random(n_events) < 0.3
    is_last[-1] = True
    amounts, last_purchases = indexing.accumulate_amounts(weights, is_last)
    assert (amounts.tolist(), last_purchases.tolist()) == reference.accumulate_amounts(weights, is_last)
