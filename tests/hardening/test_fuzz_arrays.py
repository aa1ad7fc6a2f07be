"""For any input, the array functions return a valid result or raise a `RecfastError`."""

import contextlib
from collections import Counter

import numpy as np
import pytest
from hypothesis import event, given, settings, strategies as st
from scipy import sparse

import recfast as rf
from recfast.kernels import simd

SIZES = [0, 1, 1, 2, 3, 7, 16, 17, 33, 70]
EXTREMES = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-45, 1e-30, 1e19, -3e38, 1e39, 1e308]
DTYPES = ["float16", "int8", "uint64", "bool", "complex64", "object", ">f4", "longdouble", "U3", "M8[s]"]
INVALID_VALUES = [
    None,
    "x",
    b"x",
    -1,
    0,
    2**31,
    2**64,
    10**400,
    1.5,
    np.nan,
    True,
    [],
    [[]],
    [[1], []],
    {},
    np.empty((2, 2, 2)),
]


class InputGenerator:
    """Generates arguments, each of which is mutated with probability `mutation_rate`."""

    def __init__(self, seed, mutation_rate):
        self.rng, self.mutation_rate = np.random.default_rng(seed), mutation_rate

    def choose(self, choices):
        return choices[self.rng.integers(len(choices))]

    def should_mutate(self):
        return self.rng.random() < self.mutation_rate

    def draw_value(self, *choices):
        return self.choose(INVALID_VALUES if self.should_mutate() else choices)

    def draw_array(self, *shape, high=None, dtype="float32"):
        shape = [self.choose(SIZES) if self.should_mutate() else size for size in shape]
        if high is not None:
            array = self.rng.integers(-self.should_mutate(), max(high, 1) + self.should_mutate(), shape)
        else:
            array = self.rng.normal(size=shape) * (self.rng.random(shape) < self.choose([0.1, 1, 1]))
            if array.size and self.should_mutate():
                array.flat[:: self.choose([1, 7, 1000])] = self.choose(EXTREMES)
        with np.errstate(all="ignore"):
            array = array.astype(self.choose(DTYPES) if self.should_mutate() else dtype)
        if self.should_mutate():
            array = self.choose([np.asfortranarray, np.flip, np.ma.masked_array, misalign_array, np.ndarray.tolist])(
                array
            )
        return self.draw_value(array)

    def draw_sparse(self, n_rows, width):
        n_stored_columns = min(width, 70)
        values = self.rng.normal(size=(n_rows, n_stored_columns)) * (
            self.rng.random((n_rows, n_stored_columns)) < self.choose([0.05, 0.5])
        )
        matrix = sparse.csr_matrix(values)
        matrix = sparse.csr_matrix(
            (matrix.data, matrix.indices * (width // max(n_stored_columns, 1)), matrix.indptr), (n_rows, width)
        )
        matrix = matrix.asformat(
            self.choose(["csr", "coo", "csc", "bsr"] if width == n_stored_columns else ["csr", "coo"])
        )
        for name in ("data", "indices", "indptr", "row", "col"):
            if (array := getattr(matrix, name, None)) is not None and array.size and self.should_mutate():
                array.flat[self.rng.integers(array.size)] = self.choose(
                    EXTREMES if name == "data" else [-1, 0, 1, 70, 2**31 - 1, -(2**31)]
                )
            if array is not None and self.should_mutate() and name not in ("row", "col"):
                setattr(
                    matrix, name, self.choose([array[1:], array[:0], array[::-1], array[:, None], array.astype(float)])
                )
        return matrix

    def draw_matrix(self, n_rows, width):
        return (
            self.draw_sparse(n_rows, width) if width > 70 or self.rng.random() < 0.4 else self.draw_array(n_rows, width)
        )

    def draw_options(self):
        return {"dtype": self.draw_value("float32", "float64"), "threads": self.draw_value(None, 1, 3)}


def misalign_array(array):
    return (
        array
        if array.dtype == object
        else np.frombuffer(b"." + array.tobytes(), array.dtype, offset=1).reshape(array.shape)
    )


def fuzz_top_k(inputs, use_index=False):
    n_queries, n_items = inputs.choose(SIZES), inputs.choose([*SIZES, 400])
    width, k = inputs.choose([*SIZES, 2**31 - 200]), inputs.draw_value(1, 3, 40, 500)
    queries, items, metric = (
        inputs.draw_matrix(n_queries, width),
        inputs.draw_matrix(n_items, width),
        inputs.draw_value("dot", "cosine"),
    )
    exclude = inputs.draw_sparse(n_queries, n_items) if inputs.choose([True, False]) else inputs.draw_value(None)
    allow = inputs.choose(
        [lambda: None, lambda: inputs.draw_sparse(n_queries, n_items), lambda: inputs.draw_array(n_items, dtype=bool)]
    )()
    if not use_index:
        top = rf.top_k(queries, items, k, metric, exclude, allow=allow, **inputs.draw_options())
    else:
        top = rf.TopKIndex(items, metric, **inputs.draw_options()).search(queries, k, exclude, allow=allow)
    is_filled = np.arange(k) < top.counts[:, None]
    assert ((top.indices >= 0) == is_filled).all()
    assert np.isfinite(top.scores[is_filled]).all()
    assert metric == "dot" or (np.abs(top.scores[is_filled]) <= 1).all()
    assert (top.scores[:, :-1] >= top.scores[:, 1:]).all()
    sorted_indices = np.sort(top.indices)
    assert ((sorted_indices[:, 1:] != sorted_indices[:, :-1]) | (sorted_indices[:, 1:] < 0)).all()


def fuzz_index_search(inputs):
    fuzz_top_k(inputs, use_index=True)


def fuzz_accumulate_profiles(inputs):
    n_users, n_items, width = inputs.choose(SIZES), inputs.choose(SIZES), inputs.choose([*SIZES, 2**31 - 200])
    profiles = rf.accumulate_profiles(
        inputs.draw_matrix(n_users, n_items),
        inputs.draw_matrix(n_items, width),
        inputs.choose([True, False]),
        **inputs.draw_options(),
    )
    assert np.isfinite(profiles.data if sparse.issparse(profiles) else profiles).all()


def fuzz_sgd_epoch(inputs):
    (n, n_users, n_items, width), dtype = (
        (inputs.choose(SIZES) for _ in range(4)),
        inputs.choose(["float32", "float64"]),
    )
    shapes = (n_users, width), (n_items, width), (n_users,), (n_items,)
    parameters = [inputs.draw_array(*shape, dtype=dtype) for shape in shapes]
    error = rf.sgd_epoch(
        *(inputs.draw_array(n, high=size, dtype="int64") for size in (n_users, n_items)),
        inputs.draw_array(n),
        *parameters,
        mean=inputs.draw_value(0, 0, 3.5, 3.5, 3.5, 1e300),
        learning_rate=inputs.draw_value(0.01, 0.01, 0.001, 0.001, 0.001, 1e30),
        regularization=inputs.draw_value(0, 0.05),
        seed=inputs.draw_value(0, -5, 2**70),
    )
    assert all(np.isfinite(array).all() for array in (error, *parameters))


def fuzz_lcg(inputs):
    rng, high = rf.LCG(inputs.draw_value(0, -1, 2**70)), inputs.draw_value(1, 7, 2**32)
    n = inputs.choose([None, "x", -1, 1.5, 2**33, *SIZES])
    rng.advance(inputs.draw_value(0, -3, 2**40))
    assert np.all(rng.integers(high, n) < high)
    assert np.all(rng.random(n) < 1)
    assert sorted(rng.permutation(n)) == list(range(n))


def fuzz_interactions(inputs):
    n, high = inputs.choose(SIZES), inputs.choose([3, 2**62])
    if inputs.choose([True, False]):
        data = rf.Interactions.from_sparse(inputs.draw_sparse(n, inputs.choose(SIZES)))
    else:
        ids = [inputs.draw_array(n, high=high, dtype=inputs.choose(["int64", "U20"])) for _ in range(2)]
        data = rf.Interactions.from_arrays(*ids, *(inputs.choose([None, inputs.draw_array(n)]) for _ in range(3)))
    data.to_sparse().check_format()


FUZZ_TARGETS = [fuzz_top_k, fuzz_index_search, fuzz_accumulate_profiles, fuzz_sgd_epoch, fuzz_lcg, fuzz_interactions]
MIN_EXAMPLES_PER_TARGET = 60  # with fewer, the accepted fraction is too noisy to assert
MIN_ACCEPTED_FRACTION = 0.1


@pytest.fixture
def outcomes():
    """Count outcomes across a test's examples, and fail if too few inputs are accepted to exercise the kernels."""
    counts = Counter()
    yield counts
    assert counts["accepted"] >= MIN_ACCEPTED_FRACTION * counts.total(), counts


@pytest.mark.parametrize("target", FUZZ_TARGETS)
@settings(max_examples=max(settings().max_examples // len(FUZZ_TARGETS), MIN_EXAMPLES_PER_TARGET))
@given(
    st.builds(InputGenerator, st.integers(0, 2**64), st.sampled_from([0, 0.02, 0.05, 0.15])),
    st.sampled_from(rf.simd_levels()),
)
def test_fuzzed_input_returns_valid_result_or_raises(limit_resources, monkeypatch, outcomes, target, inputs, level):
    monkeypatch.setattr(simd, "_level", level)
    outcome = "rejected"
    with limit_resources(), contextlib.suppress(rf.RecfastError):
        target(inputs)
        outcome = "accepted"
    outcomes[outcome] += 1
    event(f"{target.__name__} {outcome}")
