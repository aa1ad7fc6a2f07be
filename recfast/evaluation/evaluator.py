"""`evaluate`: the ranking metrics and rating errors of one model on test events."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from recfast.data.features.item_features import ItemFeatures
from recfast.data.interactions import Interactions, check_interactions
from recfast.data.pairs import has_ratings
from recfast.errors import InputError, InputTypeError
from recfast.evaluation import metrics
from recfast.evaluation.external_models import ItemListsByUser, Recommender, get_external_recommendations
from recfast.evaluation.ground_truth import GroundTruth
from recfast.evaluation.report import Report
from recfast.feedback.training_data import TrainingData
from recfast.models.base import Model
from recfast.models.catalogue import check_features
from recfast.models.requests import Repeats, get_fitted_model
from recfast.runtime.validation import check_choice, check_integer
from recfast.serving.cold_start import COLD_CHOICES, Cold


def evaluate(
    model: Model[Any] | Recommender | ItemListsByUser,
    test: Interactions,
    k: int | Iterable[int] = (10, 20),
    min_rating: float | None = None,
    cold: Cold = "popular",
    *,
    features: ItemFeatures | None = None,
    train: Interactions | None = None,
    repeats: Repeats | None = None,
) -> Report:
    """Compute a fitted model's ranking metrics at each cutoff `k` and, if it predicts ratings, its RMSE and MAE.

    Args:
        model: A fitted model; or, with `train`, a fitted `Recommender` or a mapping from users to item lists.
        test: Held-out events, matched to the model's users and items by id.
        k: One or more cutoffs (list lengths).
        min_rating: The minimum relevant test rating. Defaults to the threshold that `Model` derives from the training
            data, regardless of the model's `min_rating`, so that all models share one ground truth.
        cold: As in `recommend`. With "skip", cold users and ratings are excluded and counted.
        features: The item features for intra-list similarity. Defaults to `model.items`.
        train: The training events of an external model. A recfast model stores them.
        repeats: With "exclude", each user's training items are removed from the ground truth. Defaults to
            `model.repeats`.
    """
    k_values: Any = list(k) if np.iterable(k) else k
    cutoffs = sorted({check_integer("k", cutoff, 1) for cutoff in np.atleast_1d(k_values).tolist()})
    if not cutoffs:
        raise InputError("k must contain at least one cutoff, but it is empty")
    skip_cold = check_choice("cold", cold, COLD_CHOICES) == "skip"
    default_repeats: Repeats = "allow" if getattr(model, "repeats", None) == "allow" else "exclude"
    repeats = check_choice("repeats", repeats or default_repeats, ("exclude", "allow"))
    features = None if features is None else check_features("features", features)
    if isinstance(model, Model):
        features = model.items if features is None else features
        ground_truth = GroundTruth.from_test_events(
            get_fitted_model(model).data, test, min_rating, repeats, features, model.threads
        )
        lists = model.recommend(ground_truth.users, cutoffs[-1], cold=cold)
        return add_rating_errors(ground_truth.compute_report(lists, cutoffs, skip_cold), model, ground_truth, cold)
    if train is None or not isinstance(model, Recommender | Mapping):
        raise InputTypeError(
            f"model must be a fitted recfast model, not {type(model).__name__}; "
            "or pass train=, with a Recommender or a mapping from users to lists"
        )
    data = TrainingData.from_interactions(check_interactions("train", train), None)
    ground_truth = GroundTruth.from_test_events(data, test, min_rating, repeats, features, None)
    lists = get_external_recommendations(model, ground_truth.users, cutoffs[-1])
    return ground_truth.compute_report(lists, cutoffs, skip_cold)


def add_rating_errors(report: Report, model: Model[Any], ground_truth: GroundTruth, cold: Cold) -> Report:
    """Return `report` with RMSE and MAE over the last test rating of each pair that has no training rating."""
    test = ground_truth.test
    if not model.predicts_ratings or not has_ratings(test):
        return report
    is_rated = ~np.isnan(ground_truth.events.data)
    is_seen = ground_truth.is_known & is_rated
    if ground_truth.training_data.has_unrated_events:
        pairs = (
            ground_truth.user_indices[ground_truth.events.compute_row_indices()],
            ground_truth.item_indices[ground_truth.events.indices],
        )
        is_seen &= ground_truth.training_data.rated_data.matrix.contains(*pairs)
    events = ground_truth.events.filter_entries(is_rated & ~is_seen)
    fitted, rows = get_fitted_model(model), events.compute_row_indices()
    users, items = fitted.data.users.find("test", test.users), fitted.data.catalogue.find("test", test.catalogue)
    predicted, is_warm = fitted.state.predict(users[rows], items[events.indices], model.threads)
    if cold == "error" and not is_warm.all():
        index = np.argmin(is_warm)
        model.predict(test.users[rows[index]], test.catalogue[events.indices[index]], cold)  # raises ColdStartError
    errors = (predicted - events.data)[is_warm if cold == "skip" else slice(None)]
    all_metrics = report.metrics | {
        "rmse": math.sqrt(metrics.compute_mean(errors**2)),
        "mae": metrics.compute_mean(np.abs(errors)),
    }
    n_cold, n_seen = len(is_warm) - int(np.count_nonzero(is_warm)), int(np.count_nonzero(is_seen))
    return replace(report, metrics=all_metrics, n_ratings=len(errors), n_cold_ratings=n_cold, n_seen_ratings=n_seen)
