import math

import pytest

import recfast as rf

DATA = rf.Interactions.from_arrays([1, 2, 3, 1, 2, 3], list("aaabbc"), [1, 1, 4, 4, 4, 5], catalogue=list("zcba"))


def fit_and_rank(model, data=DATA):
    lists = model.fit(data).recommend(99, cold="error")
    return list(zip(lists[99], lists.scores(99), strict=True))


def test_counts_positives_and_breaks_ties_by_catalogue_order():
    assert fit_and_rank(rf.Popularity()) == [("b", 2), ("c", 1), ("a", 1), ("z", 0)]
    assert fit_and_rank(rf.Popularity(min_rating=1)) == [("a", 3), ("b", 2), ("c", 1), ("z", 0)]


def test_mean_rating_scores_with_damping():
    assert fit_and_rank(rf.Popularity("rating")) == [("c", 5), ("b", 4), ("z", 19 / 6), ("a", 2)]
    assert fit_and_rank(rf.Popularity("rating", damping=12))[1] == ("b", pytest.approx((8 + 38) / 14))
    assert {score for _, score in fit_and_rank(rf.Popularity("rating", damping=math.inf))} == {19 / 6}


def test_counts_each_user_once_and_ignores_returns():
    data = rf.Interactions.from_arrays([1, 1, 1, 2, 3, 3], list("aaabbc"), weights=[90, 5, 5, 1, 1, -2])
    assert fit_and_rank(rf.Popularity(), data) == [("b", 2), ("a", 1), ("c", 0)]


@pytest.mark.parametrize("rating", [0.1, 0.7, -0.1, 0])
def test_equal_ratings_are_positive_despite_mean_rounding(rating):
    assert fit_and_rank(rf.Popularity(), rf.Interactions.from_arrays([1, 2, 3], ["a"] * 3, [rating] * 3)) == [("a", 3)]


def test_empty_training_data_gives_zero_scores():
    assert fit_and_rank(rf.Popularity(), rf.Interactions.from_arrays([], [])) == []
    assert fit_and_rank(rf.Popularity(), rf.Interactions.from_arrays([], [], catalogue=["a"])) == [("a", 0)]


def test_half_life_ranks_recent_items_first():
    data = rf.Interactions.from_arrays([1, 2, 3, 4], ["old", "old", "old", "new"], times=[0, 0, 0, 20])
    lists = rf.Popularity(half_life=10).fit(data).recommend(9)
    assert (lists[9], lists.scores(9)) == (["new", "old"], [1, 0.75])
    assert rf.BuyAgain(half_life=10).fit(data).recommend(9)[9] == ["new", "old"]  # the fallback also decays


def test_mismatched_time_unit_raises():
    def build_event(timestamp):
        return rf.Interactions.from_arrays([1], [7], times=[timestamp])

    model = rf.Popularity(half_life="7d").fit(build_event(1_537_799_250))
    for call in (model.update, model.recommend_for):
        with pytest.raises(rf.InputError, match="in seconds, and these in milliseconds"):
            call(build_event(1_537_799_250_000))
    with pytest.raises(rf.InputError, match="no known unit"):
        model.fit(build_event(2024_01_31_1200))
