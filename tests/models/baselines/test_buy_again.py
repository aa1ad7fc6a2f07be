import numpy as np
import pytest

import recfast as rf

DATA = rf.Interactions.from_arrays([1, 1, 1, 1, 2], list("aabcd"), weights=[3, 4, 1, 255, 1], times=[0, 20, 20, 0, 20])


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({}, {"c": 255 / 128, "a": 1.75, "b": 1}),
        ({"amounts": "raw"}, {"c": 255, "a": 7, "b": 1}),
        ({"amounts": "ignored"}, {"a": 1, "b": 1, "c": 1}),
        ({"half_life": 10}, {"a": 1.75, "b": 1, "c": 255 / 512}),
    ],
)
def test_scores_are_damped_amounts_decayed_by_age(params, expected):
    lists = rf.BuyAgain(**params).fit(DATA).recommend(1)
    assert lists[1] == list(expected)
    np.testing.assert_allclose(lists.scores(1), list(expected.values()))


def test_repeats_cannot_be_excluded():
    with pytest.raises(rf.InputError, match="repeats must be one of 'allow'"):
        rf.BuyAgain(repeats="exclude")
