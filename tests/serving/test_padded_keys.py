"""Requests and mappings whose user ids differ only in padding."""

import pytest

import recfast as rf

EVENTS = rf.Interactions.from_arrays(["u", "v", "v"], ["c", "a", "b"])


def test_request_accepts_padded_and_exact_id_of_same_user():
    assert dict(rf.Popularity().fit(EVENTS).recommend(["v", " v"])) == {"v": ["c"], " v": ["c"]}


def test_padded_key_does_not_override_exact_key():
    assert rf.Popularity().fit(EVENTS).recommend("u", block={"u": ["a"], " u": ["b"]})["u"] == ["b"]


def test_external_list_keys_require_exact_match():
    with pytest.raises(rf.InputError, match="none of the test users"):
        rf.evaluate({"u": ["a"]}, rf.Interactions.from_arrays(["u "], ["a"]), train=EVENTS)
