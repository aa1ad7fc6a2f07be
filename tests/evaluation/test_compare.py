import io
import json
import sys

import numpy as np
import pandas as pd
import pytest

import recfast as rf
from recfast.evaluation.bootstrap import Bootstrap
from recfast.evaluation.comparison.baselines import create_default_models
from recfast.feedback.training_data import TrainingData

from model_cases import DATA, ITEMS
from support import build_random_features

TRAIN, TEST = rf.split.at_random(DATA, 0.3)
EASE_REPORT = rf.evaluate(rf.EASE(5).fit(TRAIN), TEST, 10)
ORACLE = {user: [] for user in DATA.users} | TEST.filter(min_rating=EASE_REPORT.min_rating).to_frame("pandas").groupby(
    "user"
)["item"].agg(list).to_dict()


class ExternalModel:
    def fit(self, train):
        self.inner = rf.EASE(5).fit(train)

    def recommend(self, users, k):
        return dict(self.inner.recommend(users, k))


@pytest.mark.parametrize("n_users", [40, 300, 5000])
def test_confidence_intervals_have_nominal_coverage(n_users):
    """Each user has a hit with probability 0.3, or 0.4 for the better model. A hit has a mean gain of 2/7."""
    rng, bootstraps, covered = np.random.default_rng(0), [Bootstrap(n_users, seed) for seed in range(3)], []
    for trial in range(300):
        gains, hits = rng.beta(2, 5, (2, n_users)), rng.random((2, n_users)) < [[0.3], [0.4]]
        worse, better = gains * hits
        single, paired = (bootstraps[trial % 3].compute_interval(values) for values in (worse, better - worse))
        covered.append([single.low <= 0.3 * 2 / 7 <= single.high, paired.low <= 0.1 * 2 / 7 <= paired.high])
    np.testing.assert_allclose(np.mean(covered, axis=0), 0.95, atol=0.035)


def test_significance_test_false_positive_rate_and_power():
    rng, bootstrap = np.random.default_rng(0), Bootstrap(100, 0)

    def run_significance_tests(effect_size):
        values = rng.random((6, 100)) + np.array([[effect_size]] + [[0]] * 5)
        differences = values[values.mean(axis=1).argmax()] - values
        win_count = sum(bootstrap.is_significantly_positive(difference, 1) for difference in differences)
        return bootstrap.is_significantly_positive(differences[-1], 5), win_count == 5

    assert np.mean([run_significance_tests(0) for _ in range(200)], axis=0).max() < 0.05
    assert all(all(run_significance_tests(0.25)) for _ in range(20))


def test_all_model_types_and_baselines_are_evaluated_on_same_users():
    unfitted, lists = rf.EASE(5), rf.EASE(5).fit(TRAIN).recommend()
    content = rf.ContentBased(build_random_features(["new", *DATA.catalogue[::-1]]))
    result = rf.compare(
        {
            "builtin": unfitted,
            "external": ExternalModel(),
            "precomputed": lists,
            "content": content,
            "popularity": rf.ALS(),
        },
        TRAIN,
        TEST,
    )
    assert {name for name, row in result.items() if row.is_baseline} == {"popularity (baseline)", "trending"}
    assert all(row.report.users == EASE_REPORT.users for row in result.values())
    assert {result[name].accuracy.value for name in ("builtin", "external", "precomputed")} == {EASE_REPORT["ndcg@10"]}
    assert result["content"].accuracy.value == rf.evaluate(content.with_settings().fit(TRAIN), TEST)["ndcg@10"]
    assert result["builtin"].report["coverage@10"] == pytest.approx(EASE_REPORT["coverage@10"] * 30 / 31)
    assert result["builtin"].difference.value == pytest.approx(
        EASE_REPORT["ndcg@10"] - result[result.baseline].accuracy.value
    )
    assert result["builtin"].model.recommend() == lists
    with pytest.raises(rf.NotFittedError):
        unfitted.recommend()


def test_verdict_reports_winner_or_tie():
    assert rf.compare({"oracle": ORACLE}, TRAIN, TEST).verdict.startswith(
        "oracle is significantly best on nDCG@10: 1.000"
    )
    tie = rf.compare({"a": ORACLE, "b": ORACLE}, TRAIN, TEST)
    assert tie.winner is None
    assert tie.verdict.startswith("No statistically significant difference between a and b on nDCG@10; a is")
    assert "difference between the models" in rf.compare([rf.Popularity()], TRAIN, TEST).verdict
    one_user = rf.compare({"oracle": ORACLE}, TRAIN, TEST.filter(users=EASE_REPORT.users[:1]))
    assert (one_user.winner, np.isnan(one_user["oracle"].accuracy.low)) == (None, True)


def test_user_and_item_group_metrics():
    train = rf.Interactions.from_arrays([1, 2, 2, 2, 9], list("hhabh"))
    test = rf.Interactions.from_arrays([1, 1, 2, 3, 3], list("annhb"))
    result = rf.compare({"lists": {1: ["a", "b"], 2: ["n"], 3: ["a", "z"]}}, train, test, 2, metric="recall")
    row = result["lists"]
    assert result.group_sizes == {"cold": 1, "light": 1, "heavy": 1, "new": 2, "tail": 2, "head": 1}
    assert row.user_group_accuracy == {"cold": 0, "light": 0.5, "heavy": 1}
    assert (row.item_group_recall, row.item_group_exposure) == (
        {"new": 0.5, "tail": 0.5, "head": 0},
        {"new": 0.4, "tail": 0.6, "head": 0},
    )
    assert (row.exposure[33], row.exposure[100]) == (0, 0.6)
    assert result.samples[0] == (
        1,
        "light",
        1,
        ["h"],
        {"lists": [("a", True), ("b", False)], "popularity": [("a", True), ("b", False)]},
    )


def test_default_models_are_skipped_by_estimated_time():
    rng = np.random.default_rng(0)
    events = rf.Interactions.from_arrays(np.arange(60_000) // 20, rng.integers(24_000, size=60_000))
    models, skipped = create_default_models(TrainingData.from_interactions(events, 1), None, "exclude")
    assert set(models) == {"graph filter", "item kNN", "user kNN", "ALS", "BPR"}
    assert list(skipped) == ["EASE"]
    assert skipped["EASE"].startswith("it would take about 59 s on two cores, over the limit of 10 s")


def test_default_models_depend_on_data_and_available_memory(monkeypatch):
    assert {"biased MF", "content", "hybrid", "EASE"} < set(rf.compare(None, TRAIN, TEST, features=ITEMS))

    def raise_limit_error(*_):
        raise rf.LimitError("it requires 9 GB")

    monkeypatch.setattr("recfast.models.linear.ease.require_memory", raise_limit_error)
    implicit_split = rf.split.at_random(rf.Interactions.from_arrays(DATA.user_index, DATA.item_index))
    result = rf.compare(None, *implicit_split, repeats="allow")
    assert set(result) == {"popularity", "buy again", "graph filter", "item kNN", "user kNN", "ALS", "BPR", "hybrid"}
    assert "EASE was skipped: it requires 9 GB." in repr(result)


def test_table_frame_and_json_are_consistent():
    result = rf.compare([rf.BiasedMF(2), rf.BiasedMF(3), rf.EASE(5)], TRAIN, TEST)
    frame, parsed = result.to_frame("pandas"), json.loads(result.to_json(), parse_constant=pytest.fail)
    pd.testing.assert_frame_equal(
        frame, pd.read_json(io.StringIO(json.dumps(parsed["models"])))[frame.columns], check_dtype=False
    )
    assert frame["model"].tolist() == list(result)
    assert set(frame.dropna(subset="rmse")["model"]) == {"BiasedMF 1", "BiasedMF 2"}
    for output in (repr(result), result._repr_html_()):
        assert all(
            text in output
            for text in (f"{EASE_REPORT['ndcg@10']:.3f} [", "BiasedMF 2", "heavy (", "tail recall (", parsed["verdict"])
        )


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        (rf.EASE(), {}, "a dict or a list"),
        ([rf.EASE], {}, "must be a model with fit and recommend"),
        ([], {"metric": "auc"}, "metric must be"),
        ([], {"min_rating": 9}, "no test user has a relevant item"),
        ([{EASE_REPORT.users[0]: ["i001", "i001"]}], {}, "a duplicate item"),
        ([{EASE_REPORT.users[0]: {"i001"}}], {}, "best first"),
        ([{EASE_REPORT.users[0]: [1]}], {}, "integer 1"),
        ([{1: ["i001"]}], {}, "integer 1"),
        ([{"unknown": ["i001"]}], {}, "none of the test users"),
    ],
)
def test_invalid_arguments_raise(models, options, message):
    with pytest.raises(rf.RecfastError, match=message):
        rf.compare(models, TRAIN, TEST, **options)


def test_evaluate_accepts_external_models_and_precomputed_lists():
    (external := ExternalModel()).fit(TRAIN)
    assert rf.evaluate(external, TEST, 10, train=TRAIN) == EASE_REPORT
    assert rf.evaluate(ORACLE, TEST, train=TRAIN)["recall@20"] == 1
    with pytest.raises(rf.InputTypeError, match="pass train="):
        rf.evaluate(ORACLE, TEST)


@pytest.mark.skipif(sys.version_info >= (3, 15), reason="implicit has no build for this Python")
def test_implicit_example_outperforms_baseline(dataset_directory):
    from compare_with_implicit import run_comparison

    result = run_comparison(dataset_directory / "ml-100k")
    assert result["implicit's ALS"].difference.low > 0


def test_models_share_repeats_policy_and_retain_item_table():
    result = rf.compare([rf.BuyAgain(), rf.EASE(5)], TRAIN, DATA, features=ITEMS)
    assert result["EASE"].accuracy.value == rf.evaluate(rf.EASE(5, repeats="allow").fit(TRAIN), DATA)["ndcg@10"]
    assert result["EASE"].model.items is rf.tune(result["EASE"].model, TRAIN, TEST, trials=2).model.items is ITEMS
