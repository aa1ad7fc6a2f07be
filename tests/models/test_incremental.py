"""Repeated updates approximate a refit. bench/daily_updates.py measures the same on real datasets."""

import numpy as np
import pytest

import recfast as rf
from recfast.errors import LimitError

from model_cases import DATA, collect_recommendations, fit_model

N_OLD_ITEMS, N_DAYS = 200, 60


def generate_daily_events():
    """Return events with each user in one of 10 item clusters. Each day adds 2 items; newer items get more events."""
    rng, days = np.random.default_rng(0), np.repeat(np.arange(-60, N_DAYS + 10), 150)
    users = rng.integers(1000, size=len(days))
    newest = N_OLD_ITEMS + 2 * np.maximum(days, 0)
    items = np.where(days < 0, rng.integers(N_OLD_ITEMS, size=len(days)), newest - rng.geometric(1 / 50, len(days)))
    return rf.Interactions.from_arrays(users, (items.clip(10) - 10) // 10 * 10 + users % 10, times=days)


DAILY_EVENTS = generate_daily_events()


@pytest.mark.parametrize("model", [rf.GraphFilter(), rf.ALS(16), rf.BPR(16), rf.EASE(), rf.ItemKNN()], ids=repr)
def test_daily_updates_recommend_new_items_and_approximate_refit(model):
    model, results = model.with_settings().fit(DAILY_EVENTS.select(DAILY_EVENTS.times < 0)), []
    for day in range(N_DAYS):
        model.update(DAILY_EVENTS.select(DAILY_EVENTS.times == day))
        if day >= N_DAYS - 10:  # every phase between two refits
            test = DAILY_EVENTS.select((DAILY_EVENTS.times > day) & (DAILY_EVENTS.times <= day + 10))
            for candidate in (model, model.with_settings().fit(DAILY_EVENTS.select(DAILY_EVENTS.times <= day))):
                n_new_items = np.count_nonzero(np.unique(candidate.recommend().top.indices) >= N_OLD_ITEMS)
                results.append((rf.evaluate(candidate, test, 20)["ndcg@20"], n_new_items))
    (ndcg, n_recommended), (refit_ndcg, n_refit_recommended) = np.mean(np.reshape(results, (-1, 2, 2)), axis=0)
    assert ndcg > 0.95 * refit_ndcg
    assert n_recommended > 0.8 * n_refit_recommended > 20


def test_update_succeeds_when_refit_exceeds_memory(monkeypatch):
    def raise_limit_error(*_):
        raise LimitError("out of memory")

    model = fit_model("EASE", DATA.select(DATA.times < 500))
    with monkeypatch.context() as patch:
        patch.setattr("recfast.models.linear.ease.require_memory", raise_limit_error)
        model.update(DATA.select((DATA.times >= 500) & (DATA.times < 990)))
    assert model._require_fitted().data.matrix.size == np.count_nonzero(DATA.times < 990)
    assert collect_recommendations(model.update(DATA.select(DATA.times >= 990))) == collect_recommendations(
        fit_model("EASE")
    )


def test_refit_stops_at_best_validation_epoch():
    train, valid = rf.split.at_random(DATA)
    model = rf.BiasedMF(epochs=200).fit(train.select(train.times < 500), valid)
    best_epoch = min(model.loss_history, key=lambda loss: loss.validation_mse).epoch
    for start in (500, 750):
        model.update(train.select((train.times >= start) & (train.times < start + 250)))
        assert len(model.loss_history) == best_epoch < 200


@pytest.mark.parametrize("model", [rf.GraphFilter(), rf.ALS(16), rf.BPR(16), rf.EASE(), rf.ItemKNN()], ids=repr)
def test_returns_demote_most_popular_item(model):
    top_item = rf.Popularity().fit(DAILY_EVENTS).recommend_for([], 1)[0]
    buyers = DAILY_EVENTS.users.take(np.unique(DAILY_EVENTS.filter(items=[top_item]).user_index))
    model = model.with_settings(repeats="allow").fit(DAILY_EVENTS)
    n_before = np.count_nonzero(model.recommend().top.indices == top_item)
    for buyer_batch in np.array_split(buyers, 5):
        model.update(
            rf.Interactions.from_arrays(buyer_batch, [top_item] * len(buyer_batch), weights=[-99] * len(buyer_batch))
        )
    assert np.count_nonzero(model.recommend().top.indices == top_item) < 0.2 * n_before
