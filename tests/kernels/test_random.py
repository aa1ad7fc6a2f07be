import numpy as np
import pytest
from hypothesis import given, strategies as st

import recfast as rf

from support import boundary_sizes

seeds = st.integers(-(2**40), 2**40)
highs = st.one_of(st.integers(1, 2**32), st.sampled_from([1, 2, 2**31, 2**32]))


@given(seeds, boundary_sizes, highs, st.integers(-(2**70), 2**70))
def test_every_call_matches_reference(level, tiny_chunks, seed, n, high, steps):
    rng, reference = rf.LCG(seed, threads=3), rf.reference.LCG(seed)
    for method, arguments in [
        ("random", ()),
        ("random", (n,)),
        ("integers", (high,)),
        ("integers", (high, n)),
        ("advance", (steps,)),
        ("permutation", (n,)),
    ]:
        np.testing.assert_array_equal(
            getattr(rng, method)(*arguments), getattr(reference, method)(*arguments), strict=True
        )
        assert rng.state == reference.state


@given(seeds, st.integers(0, 3000))
def test_advance_equals_stepping_and_is_reversible(seed, n):
    advanced, stepped = rf.LCG(seed), rf.reference.LCG(seed)
    advanced.advance(n)
    stepped.random(n)
    assert advanced.state == stepped.state
    advanced.advance(-n)
    assert advanced.state == rf.LCG(seed).state


def test_small_integers_come_from_the_high_bits():
    bits = rf.LCG(1).integers(2, 10_000)  # the lowest bit would alternate strictly
    assert 0.47 < np.mean(bits[1:] == bits[:-1]) < 0.53


def test_permutations_are_uniform():
    rng = rf.LCG(2)
    _, counts = np.unique([rng.permutation(3) for _ in range(6000)], axis=0, return_counts=True)
    assert len(counts) == 6
    assert counts.min() > 900


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda rng: rng.random(-1), "n must be at least 0"),
        (lambda rng: rng.random(2.5), "n must be an integer"),
        (lambda rng: rng.integers(0), "high must be at least 1"),
        (lambda rng: rng.integers(2**32 + 1, 3), "high must be at most"),
        (lambda rng: rf.LCG("1"), "seed must be an integer"),
        (lambda rng: rf.LCG(threads=0), "threads must be at least 1"),
    ],
)
def test_invalid_arguments_raise_and_leave_the_state_unchanged(call, message):
    rng = rf.LCG(5)
    with pytest.raises(rf.RecfastError, match=message):
        call(rng)
    assert rng.state == rf.LCG(5).state
