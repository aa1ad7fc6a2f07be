"""Positive interactions: the effect of returns, and the default rating threshold."""

import numpy as np
import pytest

import recfast as rf


def aggregate_amounts(weights, times=None):
    return rf.Interactions.from_arrays([1] * len(weights), ["a"] * len(weights), None, weights, times).to_sparse().data


@pytest.mark.parametrize(
    ("weights", "times", "expected"),
    [
        ([5, -5], None, []),
        ([-5, 5], None, [5]),
        ([5, -5], [2, 1], [5]),
        ([-5, 5], [1, 1], []),
        ([5, -9, 2], [1, 2, 3], [2]),
        ([5, -2, 0], [1, 2, 3], [3]),
        ([0.1, 0.2, -0.3], None, []),
        (np.float32([0.1, 0.6, -0.7]), None, []),
        ([1_000_000, -999_999], None, [1]),
    ],
)
def test_amount_is_running_total_in_time_order(weights, times, expected):
    assert aggregate_amounts(weights, times).tolist() == expected


def test_returned_purchase_is_seen_and_not_positive():
    orders = rf.Interactions.from_arrays([1, 1, 1, 2, 2], ["mug", "mug", "tin", "mug", "tin"], weights=[5, -5, 1, 1, 1])
    assert rf.BuyAgain().fit(orders).recommend(1)[1] == ["tin"]
    assert rf.Popularity().fit(orders).recommend(3).scores(3) == [2, 1]
    assert rf.ItemKNN().fit(orders).recommend(1)[1] == []
    assert rf.BuyAgain().fit(orders).recommend_for(["mug", "tin", "mug"], weights=[5, 1, -5]) == ["tin"]
    assert rf.evaluate({1: ["mug"]}, orders.filter(users=[1]), 1, train=orders.filter(users=[2]))["precision@1"] == 0


def test_partial_return_does_not_update_purchase_time():
    orders = rf.Interactions.from_arrays([1] * 3, ["old", "new", "old"], weights=[2, 1, -1], times=[0, 10, 20])
    assert rf.BuyAgain(half_life=10).fit(orders).recommend(1).scores(1) == [1, 0.5]


def test_out_of_order_return_is_applied_in_time_order():
    def build_orders(weights, times):
        return rf.Interactions.from_arrays([1] * len(times), ["a"] * len(times), weights=weights, times=times)

    model = rf.BuyAgain(amounts="raw").fit(build_orders([1, 4], [10, 30]))
    assert model.update(build_orders([-3], [20])).recommend(1).scores(1) == [4]
    assert model.update(build_orders([5], [5])).recommend(1).scores(1) == [7]
    assert model.update(rf.Interactions.from_arrays([1], ["a"], weights=[-6])).recommend(1).scores(1) == [1]


def find_positive_ratings(ratings):
    events = rf.Interactions.from_arrays(range(len(ratings)), [str(rating) for rating in ratings], ratings)
    recommended = rf.Popularity().fit(events).recommend_for([], len(ratings))
    return {float(item) for item, score in zip(recommended, recommended.scores, strict=True) if score}


@pytest.mark.parametrize(
    ("ratings", "expected"),
    [
        ([4, 4, 4, 4, 5], {4, 5}),
        ([3, 4] + [5] * 50, {4, 5}),
        ([1] * 50 + [2, 4, 5], {4, 5}),
        ([1, 2, 3, 3, 4, 5, 5], {4, 5}),
        ([3.5, 4.5] + [5] * 9, {3.5, 4.5, 5}),
        ([6, 7, 8] + [10] * 20, {7, 8, 10}),
        ([60, 80] + [100] * 20, {80, 100}),
        ([3, 4, 55] + [5] * 99, {4, 5, 55}),
        ([3, 4, 55] + [5] * 9, {4, 5, 55}),
        ([1, 2, 4, 5] * 30 + [10], {4, 5, 10}),
        ([0] * 99 + [1], {1}),
        ([-1] + [1] * 99, {1}),
        ([-2, -1, 0, 1] + [2] * 20, {1, 2}),
        ([-5, -4, -2] + [-1] * 20, {-2, -1}),
        ([1] * 80 + [20] * 15 + [300] * 5, {20, 300}),
    ],
)
def test_default_threshold_depends_on_rating_scale(ratings, expected):
    assert find_positive_ratings(ratings) == expected


def test_four_stars_are_positive_in_update_and_evaluation():
    five_star_events, four_star_events = (
        rf.Interactions.from_arrays([1], ["b"], [5]),
        rf.Interactions.from_arrays(range(2, 6), ["a"] * 4, [4] * 4),
    )
    model = rf.Popularity().fit(five_star_events)
    assert rf.evaluate(model, four_star_events).n_users == 4
    assert model.update(four_star_events).recommend_for([]).scores == [4, 1]
