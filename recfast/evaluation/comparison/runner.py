"""Fits several models and evaluates them on the same users."""

import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from recfast.data.features.item_features import ItemFeatures
from recfast.data.interactions import Interactions, check_interactions
from recfast.errors import Argument, InputError, InputTypeError, LimitError, Parameter
from recfast.evaluation.bootstrap import Bootstrap
from recfast.evaluation.comparison.baselines import create_baselines, create_default_models
from recfast.evaluation.comparison.breakdowns import Breakdowns
from recfast.evaluation.comparison.result import Comparison, Row
from recfast.evaluation.comparison.samples import sample_users
from recfast.evaluation.evaluator import add_rating_errors
from recfast.evaluation.external_models import ItemListsByUser, Recommender, get_external_recommendations
from recfast.evaluation.ground_truth import GroundTruth
from recfast.evaluation.report import METRIC_LABELS, Report
from recfast.feedback.training_data import TrainingData
from recfast.models.base import Model, get_feature_tables
from recfast.models.catalogue import check_features
from recfast.models.requests import Repeats, is_fitted
from recfast.runtime.progress import open_progress_bar
from recfast.runtime.validation import check_choice, check_integer, check_threads
from recfast.serving.results import Recommendations

type ComparedModel = Model[Any] | Recommender | ItemListsByUser


class _ModelResult(NamedTuple):
    model: ComparedModel
    lists: Recommendations
    report: Report
    fit_seconds: float
    serve_seconds: float


def compare(
    models: Mapping[str, ComparedModel] | Sequence[ComparedModel] | None,
    train: Interactions,
    test: Interactions,
    k: int = 10,
    min_rating: float | None = None,
    *,
    metric: str = "ndcg",
    features: ItemFeatures | None = None,
    repeats: Repeats | None = None,
    seed: int = 0,
    threads: int | None = None,
) -> Comparison:
    """Fit each model and the baselines on `train`, and evaluate all of them on the same users of `test`.

    Args:
        models: A mapping from names to models, a list of models, or None for all that apply to the data. A recfast
            model is copied before fitting, an external `Recommender` is fitted in place, and a mapping from users to
            item lists is evaluated as given.
        train: The training events.
        test: The held-out events.
        k: The cutoff (list length).
        min_rating: The minimum relevant test rating, with the same default as in `evaluate`.
        metric: The metric that orders the models: "ndcg", "recall", "precision", "hit_rate", "map" or "mrr".
        features: Item titles, and the features for intra-list similarity. Defaults to those of one of `models`.
        repeats: Whether a user's training items can be relevant, and be recommended by every recfast model. Defaults
            to "allow" if any of `models` allows repeats.
        seed: The seed of the bootstrap resamples and the sample users.
        threads: The thread count for the baselines, the default models and the metrics.
    """
    k, threads, named_models = check_integer("k", k, 1), check_threads(threads), _assign_model_names(models)
    metric_key = f"{check_choice('metric', metric, tuple(METRIC_LABELS))}@{k}"
    allows_repeats = any(getattr(model, "repeats", None) == "allow" for model in named_models.values())
    repeats = check_choice("repeats", repeats or ("allow" if allows_repeats else "exclude"), ("exclude", "allow"))
    feature_tables = [
        table for model in named_models.values() if isinstance(model, Model) for table in get_feature_tables(model)
    ]
    item_tables = [
        model.items for model in named_models.values() if isinstance(model, Model) and is_fitted(model) and model.items
    ]
    features = (
        next(iter(feature_tables + item_tables), None) if features is None else check_features("features", features)
    )

    data = TrainingData.from_interactions(check_interactions("train", train), threads)
    for table in [*feature_tables, *([] if features is None else [features])]:
        data = data.with_items(table.ids)
    ground_truth = GroundTruth.from_test_events(data, test, min_rating, repeats, features, threads)
    if not len(ground_truth.users):
        raise InputError(
            "no test user has a relevant item outside their training history",
            hint=t"use a lower {Parameter('min_rating')}, or {Argument('repeats', 'allow')}",
        )

    default_models, skipped = create_default_models(data, features, repeats) if models is None else ({}, {})
    baselines = {
        f"{name} (baseline)" if name in named_models else name: model
        for name, model in create_baselines(train, repeats).items()
    }
    builtin_models = {
        name: model.with_settings(threads=threads) for name, model in (baselines | default_models).items()
    }
    results: dict[str, _ModelResult] = {}
    with open_progress_bar(len(builtin_models) + len(named_models)) as advance:
        for name, model in {**builtin_models, **named_models}.items():
            try:
                results[name] = _fit_and_evaluate(model, train, ground_truth, k, repeats)
            except LimitError as error:
                if name in baselines:
                    raise
                skipped[name] = str(error)
            advance()

    values = {name: result.report.per_user[metric_key] for name, result in results.items()}
    order = sorted(results, key=lambda name: -values[name].mean())  # on a tie, the baseline is first
    baseline = next(name for name in order if name in baselines)
    bootstrap, breakdowns = Bootstrap(len(ground_truth.users), seed), Breakdowns(ground_truth)
    rows = {}
    for name in order:
        result = results[name]
        rows[name] = Row(
            name in baselines,
            bootstrap.compute_interval(values[name]),
            bootstrap.compute_interval(values[name] - values[baseline]),
            result.report,
            result.fit_seconds,
            result.serve_seconds,
            breakdowns.compute_user_group_means(values[name]),
            *breakdowns.compute_item_group_metrics(result.lists, ground_truth.compute_hits(result.lists)),
            breakdowns.compute_exposure_curve(result.lists),
            result.model,
        )
    tied = [name for name in order if not bootstrap.is_significantly_positive(values[order[0]] - values[name], 1)]
    # Only a tie needs the Bonferroni correction: outperforming every other model is an intersection-union test.
    beats_baseline = bootstrap.is_significantly_positive(
        values[order[0]] - values[baseline], 1 if len(tied) == 1 else len(order) - 1
    )
    samples = sample_users(breakdowns, train, {name: results[name].lists for name in order}, seed)
    return Comparison(
        rows,
        metric,
        k,
        baseline,
        tied,
        beats_baseline,
        repeats,
        breakdowns.compute_group_sizes(),
        breakdowns.max_light_history_size,
        skipped,
        samples,
    )


def _assign_model_names(
    models: Mapping[str, ComparedModel] | Sequence[ComparedModel] | None,
) -> dict[str, ComparedModel]:
    if isinstance(models, Mapping):
        named_models = {str(name): model for name, model in models.items()}
    elif isinstance(models, list | tuple):
        type_names = [type(model).__name__ for model in models]
        labels = [
            f"{type_name} {type_names[: index + 1].count(type_name)}" if type_names.count(type_name) > 1 else type_name
            for index, type_name in enumerate(type_names)
        ]
        named_models = dict(zip(labels, models, strict=True))
    elif models is None:
        return {}
    else:
        raise InputTypeError(f"models must be a dict or a list of models, or None, not {type(models).__name__}")
    for name, model in named_models.items():
        if isinstance(model, type) or not isinstance(model, Recommender | Mapping):
            raise InputTypeError(
                f"{name!r} must be a model with fit and recommend, or a mapping of lists, not {model!r:.60}"
            )
    return named_models


def _fit_and_evaluate(
    model: ComparedModel, train: Interactions, ground_truth: GroundTruth, k: int, repeats: str
) -> _ModelResult:
    if isinstance(model, Mapping):
        lists = get_external_recommendations(model, ground_truth.users, k)
        return _ModelResult(model, lists, ground_truth.compute_report(lists, [k], False), np.nan, np.nan)
    if isinstance(model, Model):  # a model that excludes repeats could not match them in the ground truth
        model = model.with_settings(repeats=repeats)
    start = time.perf_counter()
    model.fit(train)
    fit_end = time.perf_counter()
    lists = (
        model.recommend(ground_truth.users, k)
        if isinstance(model, Model)
        else get_external_recommendations(model, ground_truth.users, k)
    )
    serve_end, report = time.perf_counter(), ground_truth.compute_report(lists, [k], False)
    if isinstance(model, Model):
        report = add_rating_errors(report, model, ground_truth, "popular")
        if model.items is None and ground_truth.features is not None:
            model.add_items(ground_truth.features)
    return _ModelResult(model, lists, report, fit_end - start, serve_end - fit_end)
