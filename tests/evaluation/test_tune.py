import json

import numpy as np
import pytest

import recfast as rf
from recfast.cli import main
from recfast.evaluation.tuning import tuner

from model_cases import DATA, MODELS, collect_recommendations, parametrize_all_models
from support import generate_rated_events

TRAIN, VALID = rf.split.by_time(DATA, 0.3)


@parametrize_all_models
def test_every_model_is_tunable_and_best_trial_is_returned(name):
    model = MODELS[name](DATA)
    tuned = rf.tune(model, TRAIN, VALID, trials=4)
    sign, scores = -1 if tuned.metric == "rmse" else 1, [trial.score for trial in tuned.trials]
    assert (len(scores), tuned.trials[0].settings, sign * tuned.score) == (4, {}, max(sign * score for score in scores))
    assert rf.evaluate(model.with_settings(**tuned.settings).fit(TRAIN), VALID)[tuned.metric] == tuned.score
    assert collect_recommendations(tuned.model) == collect_recommendations(tuned.model.with_settings().fit(TRAIN))
    with pytest.raises(rf.NotFittedError):
        model.recommend()


def test_search_is_deterministic_time_limited_and_logs_nothing(capfd):
    first, repeated, other = (rf.tune(rf.ItemKNN(), TRAIN, VALID, trials=13, seed=seed).trials for seed in (1, 1, 2))
    assert first == repeated != other
    assert len(rf.tune(rf.EASE(), TRAIN, VALID, trials=10**6, seconds=1e-9).trials) == 1
    assert capfd.readouterr() == ("", "")


def test_search_improves_initial_score_and_skips_diverged_trials():
    space = {"learning_rate": [0.05, 900], "epochs": (5, 30)}
    split = rf.split.at_random(rf.Interactions.from_arrays(**generate_rated_events(60, 60, 3000)))
    tuned = rf.tune(rf.BiasedMF(3, 1, learning_rate=1e-6), *split, trials=8, space=space)
    assert (tuned.score < tuned.trials[0].score, tuned.model.learning_rate) == (True, 0.05)
    assert any(np.isnan(trial.score) for trial in tuned.trials)


def sample_values(bounds, count=14):
    """Return `count` values sampled within `bounds`. The default exceeds Optuna's 10 random startup trials."""
    suggest, values = tuner._build_sampler(rf.EASE(), TRAIN, {"regularization": bounds}), []
    with tuner._create_study(0) as study:
        for score in range(count):
            values.append(suggest(trial := study.ask())["regularization"])
            study.tell(trial, score % 3)
    return values


@pytest.mark.parametrize(
    "bounds",
    [
        (1001.0, 1004.0),
        (100.0, 103),
        (-1004.0, -1001.0),
        (0.99991, 0.99999),
        (1e15, 1e15 + 1000),
        (1e-300, 3e-300),
        (0.0, 1e-20),
        (-1e308, 1e308),
        (np.float32(1001), np.float64(1004)),
        (np.int64(1), np.uint16(60_000)),
        (10**18, 10**18 + 10_000),
    ],
)
def test_range_samples_are_distinct_and_within_bounds(bounds):
    values = sample_values(bounds)
    assert all(bounds[0] <= value <= bounds[1] for value in values)
    assert len(set(values)) >= 12
    assert set(map(type, values)) == {int if isinstance(bounds[0], int | np.integer) else float}


@pytest.mark.parametrize("value", [1001.5, 0.0, -3, np.float32(0.1)])
def test_range_with_equal_bounds_is_constant(value):
    assert sample_values((value, value), 2) == [value, value]


def test_rounding_stays_within_bounds():
    assert tuner._round_within_range(1.2346, 1.2345, 9.0) == 1.2346


def test_tune_searches_a_narrow_range():
    trials = rf.tune(rf.EASE(), TRAIN, VALID, trials=6, space={"regularization": (1001.0, 1004.0)}).trials[1:]
    assert len({value for trial in trials if 1001 <= (value := trial.settings["regularization"]) <= 1004}) == 5


def test_hybrid_members_are_fitted_once(monkeypatch):
    fit_calls, fit_state = [], rf.EASE._fit_state
    monkeypatch.setattr(rf.EASE, "_fit_state", lambda *arguments: fit_calls.append(1) or fit_state(*arguments))
    tuned = rf.tune(rf.Hybrid([rf.EASE(), rf.Popularity()]), TRAIN, VALID, trials=6)
    assert (len(fit_calls), len({trial.score for trial in tuned.trials}) > 1) == (1, True)


def test_tuning_cannot_read_test_rows(tmp_path, monkeypatch, capsys):
    """`tune` receives no test row, and its trials are identical when every test row changes."""
    searches, tune = [], rf.tune

    def record_tune_call(model, train, valid, **options):
        searches.append((max(train.times.max(), valid.times.max()), tune(model, train, valid, **options)))
        return searches[-1][1]

    monkeypatch.setattr(rf, "tune", record_tune_call)
    events, first_test_time = DATA.to_frame("pandas"), rf.split.by_time(DATA)[1].times.min()
    is_test, rmse_values = events["time"] >= first_test_time, []
    for changed in (False, is_test, ~is_test):
        other = events.assign(item=events["item"].mask(changed & (events.index >= 0), events["item"].to_numpy()[::-1]))
        other.assign(rating=events["rating"].mask(changed & (events.index >= 0), events["time"] % 5)).to_csv(
            tmp_path / "events.csv", index=False
        )
        assert (
            main(
                ["evaluate", str(tmp_path / "events.csv"), "--model", "biased-mf", "--tune", "--trials", "5", "--json"]
            )
            == 0
        )
        rmse_values.append(json.loads(capsys.readouterr().out)["rmse"])
    assert all(latest < first_test_time for latest, _ in searches)
    assert searches[0][1].trials == searches[1][1].trials != searches[2][1].trials
    assert rmse_values[0] != rmse_values[1]


def test_fit_command_refits_on_all_events_after_tuning(tmp_path):
    DATA.to_frame("pandas").to_csv(tmp_path / "events.csv", index=False)
    assert main(["fit", str(tmp_path / "events.csv"), "--model", "ease", "--tune", "-o", str(tmp_path / "model")]) == 0
    best = rf.tune(rf.EASE(), *rf.split.by_time(DATA)).model
    assert best.regularization != rf.EASE().regularization
    assert collect_recommendations(rf.load(tmp_path / "model")) == collect_recommendations(best.fit(DATA))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"valid": TRAIN}, "the same object as train"),
        ({"metric": "ndcg"}, "as in 'ndcg@10'"),
        ({"metric": "rmse"}, "no metric 'rmse'"),
        ({"space": {"depth": [1]}}, "'depth', which is not a hyperparameter"),
        ({"space": {"regularization": 5}}, "tuple or a list"),
        ({"space": {"regularization": (1000.0002, 1000.0001)}, "trials": 1}, "at least 1000.0002, not 1000.0001"),
        ({"min_rating": 9}, "the tuning metric is undefined"),
        ({"trials": 0}, "trials must be"),
    ],
)
def test_invalid_arguments_raise(options, message):
    with pytest.raises(rf.RecfastError, match=message):
        rf.tune(rf.EASE(), TRAIN, **{"valid": VALID} | options)
