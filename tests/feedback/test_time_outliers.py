"""Outlier timestamps do not change the decay weights of other events."""

import datetime

import numpy as np
import pytest

import recfast as rf
from recfast.evaluation.comparison.baselines import compute_training_period

import model_cases
from model_cases import DATA, EVENTS, fit_model, parametrize_models_except

START, DAY = 1_700_000_000, 86_400
RNG = np.random.default_rng(0)
USERS, ITEMS = RNG.integers(400, size=4000), RNG.zipf(1.3, 4000) % 60
TIMES = START + RNG.integers(90 * DAY, size=4000)
OUTLIER_TIMES = [START + 120 * DAY, START + 400 * DAY, 4_102_444_800, 253_402_214_400, 1000 * START, 0]


def build_events(outlier_times=(), outlier_users=None):
    users = np.append(USERS, np.arange(len(outlier_times)) if outlier_users is None else outlier_users).astype(int)
    items = np.append(ITEMS, 100 + np.arange(len(outlier_times)) % 30)
    return rf.Interactions.from_arrays(users, items, times=np.append(TIMES, outlier_times))


def get_trending_items(model):
    recommended = model.recommend_for([], 10, allow=range(60))
    return list(recommended), recommended.scores


@pytest.mark.parametrize("outlier_date", ["2024-12-01", "2099-12-01", "9999-12-31"])
def test_future_timestamp_preserves_ranking_of_other_items(outlier_date):
    items, dates = ["old"] * 4 + ["recent"] * 2 + ["preorder"], ["2024-01-01"] * 4 + ["2024-03-01"] * 2 + [outlier_date]
    trending = rf.Popularity(half_life="7d").fit(rf.Interactions.from_arrays(range(7), items, times=dates))
    assert trending.recommend_for([], block=["preorder"]) == ["recent", "old"]
    items += ["other"] * 3
    two_user_events = rf.Interactions.from_arrays([1] * 7 + [2] * 3, items, times=dates + ["2024-02-01"] * 3)
    assert rf.BuyAgain(half_life="7d").fit(two_user_events).recommend(1, block=["preorder"])[1] == ["recent", "old"]


@pytest.mark.parametrize("outlier_time", OUTLIER_TIMES)
@pytest.mark.parametrize("model", [rf.Popularity(half_life="7d"), rf.ItemKNN(half_life="1d")], ids=repr)
def test_single_outlier_does_not_change_trending_items(model, outlier_time):
    expected = get_trending_items(model.with_settings().fit(build_events()))
    assert get_trending_items(refitted := model.with_settings().fit(build_events([outlier_time]))) == expected
    assert refitted.recommend_for([], allow=[100]).scores[0] <= 1
    if outlier_time != 1000 * START:  # `update` rejects a batch in milliseconds
        outlier_event = rf.Interactions.from_arrays([0], [100], times=[outlier_time])
        assert get_trending_items(model.with_settings().fit(build_events()).update(outlier_event)) == expected


@pytest.mark.parametrize(
    ("outlier_times", "outlier_users"),
    [
        ([START + 150 * DAY] * 30, [7] * 30),
        (START + DAY * np.array([130, 200, 210, 900]), None),
        ([START + 400 * DAY] * 14, None),
        ([253_402_214_400] * 390, None),
    ],
    ids=["one order", "several pre-orders", "one release date", "a placeholder date"],
)
def test_outlier_group_does_not_change_trending_items(outlier_times, outlier_users):
    expected = get_trending_items(rf.Popularity(half_life="7d").fit(build_events()))
    assert get_trending_items(rf.Popularity(half_life="7d").fit(build_events(outlier_times, outlier_users))) == expected


def test_events_that_resume_after_gap_are_not_outliers():
    recommended = rf.Popularity(half_life="7d").fit(build_events([START + 200 * DAY] * 60)).recommend_for([], 30)
    assert (min(recommended), set(recommended.scores)) == (100, {2})


@pytest.mark.parametrize("outlier_time", OUTLIER_TIMES[:5])
def test_outlier_halves_weight_of_user_history(outlier_time):
    def get_scores(model):
        return np.array(model.recommend(0, 60, allow=range(60)).scores(0))

    baseline, model = (rf.BuyAgain(half_life="7d").fit(build_events(times)) for times in ([], [outlier_time]))
    np.testing.assert_allclose(get_scores(model), get_scores(baseline) / 2, 1e-6)
    assert model.recommend_for(build_events([outlier_time]).filter(users=[0]), 60)[0] == model.recommend(0, 60)[0]


@parametrize_models_except(model_cases.NON_PERSONALIZED)
def test_outlier_in_request_history_is_clamped(name):
    model, history = fit_model(name, half_life=300), model_cases.get_user_history("u001")

    def recommend_with_extra_event(timestamp):
        columns = zip(history.items(), ("i000", 5, timestamp), strict=True)
        return model.recommend_for(**{name: np.append(column, value) for (name, column), value in columns})

    assert "i000" not in history["history"]
    assert recommend_with_extra_event(10**9) == recommend_with_extra_event(history["times"].max() + 300)


@pytest.mark.parametrize("outlier_time", OUTLIER_TIMES[1:])
def test_outlier_does_not_extend_training_period(outlier_time):
    assert compute_training_period(build_events([outlier_time])) == compute_training_period(build_events())


def test_update_rejects_mismatched_time_type_without_half_life():
    model, date = fit_model("popularity"), datetime.date(2024, 1, 1)
    with pytest.raises(rf.InputError, match="times are numbers"):
        model.update(rf.Interactions.from_arrays(["u000"], ["i000"], [5], times=[date]))
    assert model.recommend_for(EVENTS["items"][:1], times=[date]) == model.recommend_for(
        DATA.catalogue[DATA.item_index[:1]]
    )
